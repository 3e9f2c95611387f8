"""Data as a fitted model knows it: its own items in their own splits, and its own names for the classes."""

from dataclasses import replace

import pandas as pd
import torch

from medkin.commands.restore import Restored
from medkin.console import listing
from medkin.data.catalogue import Catalogue, read_catalogue
from medkin.data.options import DataOptions
from medkin.data.run_items import RunItems, digest_of_split
from medkin.data.splits import assign_splits
from medkin.data.tables.cells import class_key
from medkin.data.tables.masks import refuse_segmentation_masks
from medkin.tasks import Task

NO_RECORD = (
    "The run's record is not beside this checkpoint, so medkin cannot tell whether the model was trained on any of "
    "these images or patients. If it was, scores flatter. Use the checkpoint in the run's own folder."
)
NO_EARLIER_RECORD = (
    "This run started from a checkpoint whose record was not at hand, so medkin cannot tell whether those weights were "
    "trained on any of these images or patients. If they were, scores flatter."
)


def read_known(
    restored: Restored, device: torch.device, options: DataOptions | None = None, strict: bool = False
) -> tuple[Catalogue, RunItems | None]:
    """The data and the run's items, if those can be had. Items gain `run_split` and `named_split`, the data's own."""
    checkpoint, record, settings = restored
    task = checkpoint.model.task
    catalogue = read_catalogue(options or settings.options, strict, device, "keep" if task.classes else "drop")
    items = catalogue.items
    refuse_segmentation_masks(catalogue.sources, task, catalogue.options)
    labels, targets = as_known(items["label"], task), catalogue.options.targets
    if asked := set(map(class_key, catalogue.options.classes or (targets if len(targets) > 1 else ()))):
        # The data says nothing of a label that the options leave out.
        unread = [name for name in task.classes if class_key(name) not in asked]
        labels = task.restated(labels, unread, pd.Series(None, labels.index, object))
    items = items.assign(named_split=items["split"], label=labels)
    run_items = record.run_items
    if run_items is None:
        # A split follows from the data alone, so the run's own data gives the run's own split again.
        again = items.assign(split=assign_splits(items, catalogue.task, catalogue.options)[0])
        run_items = RunItems.of(again) if digest_of_split(again) == checkpoint.split_digest else None
    if run_items is None:
        return replace(catalogue, items=items.assign(run_split=None), notes=[*catalogue.notes, NO_RECORD]), None
    known, notes = run_items.recognise(items, relabel=not catalogue.options.tables), list(catalogue.notes)
    if not run_items.is_whole:
        notes.append(NO_EARLIER_RECORD)
    of_known_class = items.index.isin((members := task.memberships(items)).index[members.isin(task.classes)])
    overruled = of_known_class & known["label"].ne(items["label"])
    if overruled.any():
        notes.append(
            f"{overruled.sum():,} items keep the labels that the run's table gave, though their folders say otherwise "
            f"({listing(items['id'][overruled], 3)}). Give --data.table to correct them."
        )
    return replace(catalogue, items=known, notes=notes), run_items


def as_known(labels: pd.Series, task: Task) -> pd.Series:
    """Labels that are only typed differently from one of the model's classes, as that class."""
    known = {class_key(name): name for name in task.classes}

    def rename(name: str) -> str:
        return name if name in task.classes else known.get(class_key(name), name)

    changes = {label: new for label in labels.dropna().unique() if (new := task.renamed(label, rename)) != label}
    return labels.replace(changes) if changes else labels
