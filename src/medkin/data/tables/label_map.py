"""`--data.label_map`: new names for label cells and class folders."""

from collections.abc import Mapping

from medkin.data.tables.cells import class_key
from medkin.errors import UserError
from medkin.tasks.multilabel import BAR


class LabelMap:
    """Renames each label once, so two may swap. The empty string is no label, both before and after."""

    def __init__(self, names: Mapping[str, str | None]) -> None:
        self._old: dict[str, str] = {}
        self._new: dict[str, str] = {}
        for old, given in names.items():
            key, new = label_key(old), "" if given is None else str(given).strip()
            if self._new.setdefault(key, new) != new:
                raise UserError(
                    f"--data.label_map gives {self._old[key]!r} and {old!r} different names, but they are one label. "
                    "Keep one of them."
                )
            self._old[key] = old
        self.new_names = set(self._new.values())
        self.seen: set[str] = set()

    def __contains__(self, label: str) -> bool:
        return label_key(label) in self._new

    def rename(self, label: str) -> str:
        """The label's new name, or else its own. `seen` keeps all that were ever given."""
        self.seen.add(label)
        return self._new.get(label_key(label), label) if self._new else label

    def rename_each(self, labels: str) -> str:
        """Of `A|B` as a whole if a key matches it, and otherwise of each label."""
        return BAR.join(filter(None, map(self.rename, [labels] if labels in self else labels.split(BAR))))

    def unused(self) -> list[str]:
        """The keys that have matched no label."""
        seen = set(map(label_key, self.seen)) if self._old else set()
        return [old for key, old in self._old.items() if key not in seen]


def label_key(label: str) -> str:
    """As `class_key`, for each of a cell's labels in any order. A lone full stop has no class key, but is no blank."""
    return BAR.join(sorted({class_key(part) or part.strip() for part in label.split(BAR)}))
