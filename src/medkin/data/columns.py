"""Table columns, such as age, as numbers for the fusion."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.console import listing, say
from medkin.data.items import COLUMN_PREFIX
from medkin.data.tables.cells import is_number, spelling
from medkin.errors import UserError

MAX_CATEGORIES = 32
# Being missing gives the label away if it goes with a class this strongly, and chance would seldom do the same.
LEAKY_GAP = 0.25
LEAKY_CHANCE = 0.01

Coding = dict[str, dict[str, Any]]


def fit_columns(training_items: pd.DataFrame) -> Coding:
    """How to encode each `column:<name>`, as plain values: a mean and a deviation, or categories and their shares.

    A missing value becomes the training mean, with no flag, so that the model has as little as possible to tell it by.
    """
    cases = _cases(training_items)
    coding: Coding = {}
    for header in cases.columns[cases.columns.str.startswith(COLUMN_PREFIX)]:
        name, cells = header.removeprefix(COLUMN_PREFIX), cases[header].dropna()
        if cells.empty:
            raise UserError(f"--data.columns {name} has no value for any training item. Fill it in, or leave it out.")
        _refuse_telling_gaps(name, cases[header].isna(), cases["label"])
        if all(map(is_number, cells.unique())):
            numbers = cells.astype(float)
            coding[name] = {"mean": float(numbers.mean()), "deviation": float(numbers.std(ddof=0)) or 1.0}
            continue
        shares = cells.map(spelling).value_counts(normalize=True).sort_index()
        # One category a patient is an identifier, which the checkpoint would then list.
        people = cases["patient"][cells.index].nunique() if "patient" in cases else len(cells)
        if len(shares) > MAX_CATEGORIES or len(shares) >= people > 4:
            raise UserError(
                f"--data.columns {name} has {len(shares):,} categories in {len(cells):,} training cases, too many to "
                f"learn from. Group them into at most {MAX_CATEGORIES} that recur, or leave it out."
            )
        coding[name] = {"categories": shares.index.tolist(), "shares": shares.tolist()}
    return coding


def encode_columns(items: pd.DataFrame, coding: Coding) -> Tensor:
    """float32 (N, F): numbers standardised and categories one-hot. A category not met in training counts as missing."""
    blocks = [np.empty((len(items), 0))]
    for name, code in coding.items():
        if COLUMN_PREFIX + name not in items:
            raise UserError(f"The model takes the column {name} as an input. Give a --data.table that has it.")
        # A missing cell has the position -1, which picks the last row.
        positions, cells = pd.factorize(items[COLUMN_PREFIX + name])
        if "categories" in code:
            one_hot = dict(zip(code["categories"], np.eye(len(code["categories"])), strict=True))
            if strange := [cell for cell in cells if spelling(cell) not in one_hot]:
                say(f"Training met no {name} of {listing(strange)}, only {listing(one_hot)}, so it counts as missing.")
            rows = [*(one_hot.get(spelling(cell), code["shares"]) for cell in cells), code["shares"]]
        elif text := [cell for cell in cells if not is_number(cell)]:
            raise UserError(
                f"The column {name} holds {text[0]!r}, but was numeric in training. Write a number or leave it blank."
            )
        else:
            rows = [*([(float(cell) - code["mean"]) / code["deviation"]] for cell in cells), [0.0]]
        blocks.append(np.array(rows)[positions])
    return torch.from_numpy(np.hstack(blocks)).float()


def _cases(items: pd.DataFrame) -> pd.DataFrame:
    """A volume's slices repeat one row of the table, and count once."""
    if "source" not in items:
        return items
    return items.drop_duplicates(["source", "label", *items.columns[items.columns.str.startswith(COLUMN_PREFIX)]])


def _refuse_telling_gaps(name: str, missing: pd.Series, labels: pd.Series) -> None:
    counts = pd.crosstab(labels, missing)
    if min(counts.shape) < 2:
        return
    from scipy.stats import fisher_exact

    totals = counts.sum()
    findings = []
    for label, inside in counts.iterrows():
        outside = totals - inside
        gap = inside[True] / inside.sum() - outside[True] / outside.sum()
        chance = fisher_exact([inside.tolist(), outside.tolist()]).pvalue * (len(counts) - 1)
        # A class with no value at all is refused however few its cases, since the model can learn just that.
        if (not inside[False] and gap >= 0.5) or (abs(gap) >= LEAKY_GAP and chance < LEAKY_CHANCE):
            here, elsewhere = (f"{part[True]:,} of {part.sum():,}" for part in (inside, outside))
            findings.append((gap, f"{here} training cases of {label}, and {elsewhere} others"))
    if findings:
        raise UserError(
            f"--data.columns {name} is missing for {max(findings)[1]}, so its absence gives the label away. "
            "Fill it in, or leave it out."
        )
