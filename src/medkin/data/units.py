"""Cases and patients: several items that get one embedding and one prediction."""

import numpy as np
import pandas as pd

from medkin.console import listing
from medkin.data.items import BOX
from medkin.errors import UserError
from medkin.tasks import Task

# A unit whose items have several splits counts under the one that its model knows best.
BEST_KNOWN_FIRST = {"train": 0, "val": 1, "inherited": 2, "excluded": 3, "test": 4}


def with_unit_labels(items: pd.DataFrame, task: Task, unit: str, strict: bool) -> tuple[pd.DataFrame, list[str]]:
    """Every item with its unit's label, and notes. Without `strict`, a unit whose labels conflict has none."""
    if unit == "item":
        return items, []
    notes, column = [], task.column
    if unit == "patient" and len(unknown := items["case"][~items["known_patient"]].unique()):
        if strict and not items["known_patient"].any():
            raise UserError(
                "--data.unit patient needs patients, and none is known. Give --data.table with a patient column, or "
                "--data.patient_pattern."
            )
        notes.append(f"With no patient, so pooled with no other file: {len(unknown):,} ({listing(unknown, 3)}).")
    pairs = items[[unit, column]].dropna().drop_duplicates()
    several = pairs[unit].duplicated(keep=False)
    merged = {name: task.merged(labels.tolist()) for name, labels in pairs[several].groupby(unit)[column]}
    if conflicting := [name for name, label in merged.items() if label is None]:
        problem = f"The {task.target} differs within {len(conflicting):,} {unit}s ({listing(conflicting, 3)})"
        if strict:
            raise UserError(
                f"{problem}, and --data.unit {unit} needs one for each. Give a target that describes the whole {unit}, "
                "or a finer --data.unit."
            )
        notes.append(f"{problem}, which so have none.")
    elif merged:
        notes.append(f"{len(merged):,} {unit}s' items differ in their labels. A {unit} has those that any item has.")
    labels = items[unit].map(dict(zip(pairs[unit], pairs[column], strict=True)) | merged).astype(items[column].dtype)
    return items.assign(**{column: labels.where(labels.notna(), None)}), notes


def units_of(items: pd.DataFrame, unit: str) -> pd.DataFrame:
    """A row a unit, in the order met: its first item's, under the unit's own `id`, `split` and `copy`."""
    if unit == "item":
        return items
    units = items.drop_duplicates(unit).reset_index(drop=True)
    names = units[unit]
    if "split" in items:
        known_first = items[[unit, "split"]].sort_values("split", key=lambda splits: splits.map(BEST_KNOWN_FIRST))
        units["split"] = names.map(known_first.drop_duplicates(unit).set_index(unit)["split"])
    if "copy" in items:
        # A unit is a copy of another only if they hold the same pictures: a shared blank slice does not tie them.
        whole = items[~items[unit].isin(items[unit][items["copy"].isna()])]
        copies = whole["copy"].astype(str).groupby(whole[unit]).agg(lambda own: "|".join(sorted(set(own))))
        units["copy"] = names.map(copies)
    return units.assign(id=names).drop(columns=BOX, errors="ignore")


def members_of(items: pd.DataFrame, unit: str) -> list[np.ndarray]:
    """Each unit's rows among the items, in the order of `units_of`."""
    owners = pd.factorize(items[unit])[0]
    return np.split(owners.argsort(kind="stable"), np.bincount(owners).cumsum()[:-1])
