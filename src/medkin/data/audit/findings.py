"""What `check` finds in a set of items."""

from collections import defaultdict
from typing import Any

import pandas as pd

from medkin.data.audit.shortcuts import find_shortcuts
from medkin.tasks import Task

NO_SPLIT, NO_LABEL = "unassigned", "(no label)"


def audit(items: pd.DataFrame, task: Task) -> dict[str, Any]:
    """The findings, as plain JSON values.

    `items` has the columns id, source, label, patient, split, pixels, copy, format, stored_channels, width and height.
    """
    train, held_out = items[items["split"] == "train"], items["split"].isin(["val", "test"])
    same_pixels = items["pixels"].isin(train["pixels"])
    same_patient = items["patient"].notna() & items["patient"].isin(train["patient"])
    versions_in_train = items["copy"].map(train.groupby("copy")["pixels"].nunique()).fillna(0)
    splits_of_patient = items.groupby("patient")["split"].nunique()
    return {
        "duplicates": _groups(items, "pixels", differing="id"),
        "conflicting_labels": _groups(items, "pixels", differing="label"),
        "leaked": items["id"][held_out & (same_pixels | same_patient)].tolist(),
        "near_duplicates": _groups(items, "copy", differing="pixels"),
        # An exact copy in train is one of the versions, and is already listed as leaked.
        "near_leaked": items["id"][held_out & (versions_in_train > same_pixels)].tolist(),
        "patients_in_two_splits": splits_of_patient.index[splits_of_patient > 1].tolist(),
        "class_counts": _class_counts(items),
        "shortcuts": find_shortcuts(items),
    }


def _groups(items: pd.DataFrame, same: str, differing: str) -> list[list[str]]:
    """The ids of each set of items that share one column's value and do not all share another's."""
    chosen = items[items.groupby(same)[differing].transform("nunique") > 1]
    groups = defaultdict(list)
    for key, name in zip(chosen[same].tolist(), chosen["id"].tolist(), strict=True):
        groups[key].append(name)
    return list(groups.values())


def _class_counts(items: pd.DataFrame) -> dict[str, dict[str, int]]:
    """Every split lists every class, so that one it lacks shows as 0."""
    splits, labels = items["split"].astype(object).fillna(NO_SPLIT), items["label"].astype(object).fillna(NO_LABEL)
    counts = pd.crosstab(splits, labels)
    return {split: counts.loc[split].to_dict() for split in ("train", "val", "test", NO_SPLIT) if split in counts.index}
