"""`--data.label_map`: new names for label cells and class folders."""

from collections.abc import Iterable, Mapping

from medkin.data.tables.cells import class_key
from medkin.errors import UserError


class LabelMap:
    """Renames each label once, so two may swap. The empty string is no label, both before and after."""

    def __init__(self, names: Mapping[str, str | None]) -> None:
        self._keys: dict[str, str] = {}
        self._new: dict[str, str] = {}
        for old, new in names.items():
            key, new = _key(old), (new or "").strip()
            if self._new.setdefault(key, new) != new:
                raise UserError(
                    f"--data.label_map gives {self._keys[key]!r} and {old!r} different names, but they are one label. "
                    "Keep one of them."
                )
            self._keys[key] = old
        self.labels: set[str] = set()

    @property
    def new_names(self) -> set[str]:
        return set(self._new.values())

    def rename(self, labels: Iterable[str]) -> dict[str, str]:
        """Each distinct label's new name, or else its own. `labels` keeps all that were ever given."""
        distinct = set(labels)
        self.labels |= distinct
        return {label: self._new.get(_key(label), label) if self._new else label for label in distinct}

    def unused(self) -> list[str]:
        """The keys that have matched no label."""
        seen = set(map(_key, self.labels)) if self._keys else set()
        return [old for key, old in self._keys.items() if key not in seen]


def _key(label: str) -> str:
    # A lone full stop has an empty class key, and is not a blank.
    return class_key(label) or label.strip()
