"""Data as a fitted model knows it: its own items in their own splits, and its own names for the classes."""

from dataclasses import replace

import pandas as pd
import torch

from medkin.commands.restore import Restored
from medkin.console import listing
from medkin.data.catalogue import Catalogue, read_catalogue
from medkin.data.options import DataOptions
from medkin.data.run_items import RunItems, split_digest
from medkin.data.splits import assign_splits
from medkin.data.tables.cells import class_key

NO_RECORD = (
    "The run's record is not beside this checkpoint, so medkin cannot tell whether the model was trained on any of "
    "these images or patients. If it was, scores flatter. Use the checkpoint in the run's own folder."
)


def read_known(
    restored: Restored, device: torch.device, options: DataOptions | None = None, strict: bool = False
) -> tuple[Catalogue, RunItems | None]:
    """The data and the run's history, if that can be had. Items gain `own` and `named_split`, the data's own."""
    checkpoint, record, settings = restored
    catalogue = read_catalogue(options or settings.options, strict, device)
    items = catalogue.items
    items = items.assign(named_split=items["split"], label=as_known(items["label"], checkpoint.model.recipe.classes))
    history = record.history
    if history is None:
        # A split follows from the data alone, so the run's own data gives the run's own split again.
        again = items.assign(split=assign_splits(items, catalogue.options)[0])
        history = RunItems.of(again) if split_digest(again) == checkpoint.split_digest else None
    if history is None:
        return replace(
            catalogue, items=items.assign(own=False, run_split=None), notes=[*catalogue.notes, NO_RECORD]
        ), None
    known, notes = history.recognise(items, relabel=not catalogue.options.tables), catalogue.notes
    overruled = items["label"].isin(checkpoint.model.recipe.classes) & known["label"].ne(items["label"])
    if overruled.any():
        notes = [
            *notes,
            f"{overruled.sum():,} items keep the labels that the run's table gave, though their folders say otherwise "
            f"({listing(items['id'][overruled], 3)}). Give --data.table to correct them.",
        ]
    return replace(catalogue, items=known, notes=notes), history


def as_known(labels: pd.Series, classes: list[str]) -> pd.Series:
    """Labels that are only typed differently from one of the model's classes, as that class."""
    known = {class_key(name): name for name in classes}
    changes = {name: known.get(class_key(name), name) for name in labels.dropna().unique() if name not in classes}
    return labels.replace(changes) if changes else labels
