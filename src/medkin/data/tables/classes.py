"""A target's classes: one spelling for each, and only those that `--data.classes` chooses."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from medkin.console import listing
from medkin.data.tables.cells import class_key, usual_spellings
from medkin.data.tables.label_map import LabelMap
from medkin.tasks import Task
from medkin.tasks.multilabel import join_labels, split_labels


@dataclass
class Target:
    """The thing to predict.

    Attributes:
        values: The labels or numbers as text, by `Address` or, if `from_segmentation`, by the reader's own label.
        unwanted: The classes whose items `--data.classes` leaves out.
    """

    task: Task
    values: dict[Any, str]
    from_segmentation: bool = False
    from_table: bool = True
    unwanted: set[str] = field(default_factory=set)


@dataclass
class ClassChooser:
    """`wanted` is `--data.classes`. The other fields are as in `TargetReader`."""

    wanted: list[str] | None
    label_map: LabelMap
    notes: list[str]
    report_missing: Callable[[str], None]

    def with_chosen_classes(self, target: Target) -> Target:
        """With one spelling for each class."""
        usual = usual_spellings(target.values.values(), "Labels", self.notes, class_key, self.label_map.new_names)
        values, labels = {key: usual[label] for key, label in target.values.items()}, set(usual.values())
        return replace(target, values=values, unwanted=labels - set(self._chosen(labels)))

    def with_chosen_labels(self, target: Target) -> Target:
        """With one spelling for each label, and no value for an item of which nothing is known."""
        parts = {text: split_labels(text) for text in set(target.values.values())}
        usual = {name: name for name in target.task.classes}
        if not usual:
            names = (name for text in target.values.values() for side in parts[text] for name in side)
            usual = usual_spellings(names, "Labels", self.notes, class_key, self.label_map.new_names)
        classes = self._chosen(target.task.classes or sorted(set(usual.values())))
        texts = {}
        for text, sides in parts.items():
            present, unknown = ({usual[name] for name in side}.intersection(classes) for side in sides)
            if not classes or len(unknown - present) < len(classes):
                texts[text] = join_labels(present, unknown - present)
        values = {key: texts[text] for key, text in target.values.items() if text in texts}
        return replace(target, task=replace(target.task, classes=classes), values=values)

    def _chosen(self, labels: Collection[str]) -> tuple[str, ...]:
        """Those of `--data.classes` as the data spells them, or else all."""
        known, wanted = {class_key(label): label for label in labels}, self.wanted or labels
        if absent := [name for name in wanted if class_key(name) not in known]:
            self.report_missing(f"--data.classes: no item has the class {listing(absent)}. {choice(labels)}.")
        return tuple(dict.fromkeys(name if name in labels else known.get(class_key(name), name) for name in wanted))


def choice(labels: Collection[str]) -> str:
    return f"Choose from {listing(sorted(labels), 20)}" if labels else "Give labels by folder or by table"
