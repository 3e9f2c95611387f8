"""The rows that meet some conditions. A cell is read as a number or a date only when a condition compares it so."""

import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from medkin.console import listing
from medkin.data.tables.carried import BAR
from medkin.data.tables.cells import MISSING, is_number, short_number
from medkin.data.tables.dates import read_dates
from medkin.errors import UserError
from medkin.index.columns import RENAMED
from medkin.index.table import TEXT, ItemTable
from medkin.index.where import Condition, parse

ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
ROLES = ("id", "label", "patient", "split")
OWN = (*ROLES, "case", "path", "slice", "predicted", "value", "predicted_value", "known_patient", "key_item")
MOST_CONDITIONS = 100


class Selection(NamedTuple):
    """`mask` has a truth value for each row, and `notes` what the user should know of it."""

    mask: np.ndarray
    notes: list[str]


def select(table: ItemTable, carried: Sequence[str], where: Sequence[str]) -> Selection:
    """The rows that meet every condition. `carried` are the columns that came from the user's tables."""
    if len(where) > MOST_CONDITIONS:
        raise UserError(f"--where takes at most {MOST_CONDITIONS} conditions. List values as in 'site in A, B'.")
    columns = {name: name for name in table.names if name in (*OWN, *carried) or name.startswith("p:")}
    # A table's own `slice` or `score` is what its author means by the word.
    renamed = {name.removeprefix(RENAMED): name for name in carried if name.removeprefix(RENAMED) not in carried}
    columns |= {word: name for word, name in renamed.items() if word.casefold() not in ROLES}
    selection = Selection(np.ones(len(table), bool), [])
    for condition in [parse(text, columns) for text in where]:
        selection.mask[:] &= meets(table, condition, selection.notes)
    return selection


def meets(table: ItemTable, condition: Condition, notes: list[str]) -> np.ndarray:
    kind = table.schema.field(condition.column).type
    is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    if is_numeric and condition.operator != "contains" and not np.isnan(numbers := as_numbers(condition.values)).any():
        cells = table.column(condition.column).to_numpy()
        return compared(
            cells.astype(float), condition.operator, numbers.astype(cells.dtype if cells.dtype == "f4" else float)
        )
    if is_numeric and condition.operator != "contains" and np.isnan(read_dates(condition.values, condition.text)).any():
        raise UserError(f"--where {condition.text!r:.80}: {condition.column} holds numbers. Compare it with a number.")
    codes, distinct = table.codes(condition.column)
    return np.append(texts_meeting(distinct, condition, notes), condition.operator == "is missing")[codes]


def as_numbers(texts: Iterable[str]) -> np.ndarray:
    return np.array([float(number) if is_number(number := short_number(text)) else np.nan for text in texts])


def compared(cells: np.ndarray, sign: str, values: np.ndarray) -> np.ndarray:
    """A gap, NaN, meets no condition but `is missing`."""
    if sign in ORDERS:
        return ORDERS[sign](cells, values[0])
    if sign == "is missing":
        return np.isnan(cells)
    return np.isin(cells, values, invert=sign != "=") & ~np.isnan(cells)


def texts_meeting(cells: pa.Array, condition: Condition, notes: list[str]) -> np.ndarray:
    """For each of a column's distinct cells. One such as `A|B` meets a condition if either part does."""
    sign, plain = condition.operator, pc.utf8_lower(pc.replace_substring_regex(cells, r"\s+", " "))
    values = pc.utf8_lower(pa.array(condition.values, TEXT))
    if sign == "contains":
        return np.asarray(pc.match_substring(plain, values[0].as_py()))
    blank = np.asarray(pc.is_in(plain, pa.array(MISSING - set(values.to_pylist()), TEXT)))
    if sign.endswith("missing"):
        return blank == (sign == "is missing")
    lists = pc.split_pattern(plain, BAR)
    parts, owners = pc.utf8_trim_whitespace(lists.flatten()), np.asarray(pc.list_parent_indices(lists))
    if sign in ORDERS:
        met = in_order(parts, blank[owners], condition, notes)
    else:
        met, days = np.array(pc.is_in(parts, values)), read_dates(condition.values, condition.text)
        if not np.isnan(days).any() and condition.column not in OWN:
            met |= np.isin(read_dates(parts.to_pylist(), condition.column), days)
    found = np.bincount(owners[met], minlength=len(cells)) > 0
    if sign in ORDERS:
        return found
    found |= np.asarray(pc.is_in(plain, values))
    if not found.any():
        others = f" It has {listing(cells[:6].to_pylist(), 6)}{' and others' if len(cells) > 6 else ''}."
        if any("," in value for value in condition.values):
            others += f" For any of several, write '{condition.column} in A, B'."
        notes.append(f"No item has {condition.column} {listing(condition.values)}.{others if len(cells) else ''}")
    return found if sign == "=" else ~found & ~blank


def in_order(parts: pa.Array, blank: np.ndarray, condition: Condition, notes: list[str]) -> np.ndarray:
    """As numbers or as dates, whichever the value is. 20240131 is either, and the cells then decide."""
    texts, name = parts.to_pylist(), condition.column
    readings = {}
    if not np.isnan(number := as_numbers(condition.values)):
        readings["numbers"] = as_numbers(texts), number
    if not np.isnan(day := read_dates(condition.values, condition.text)):
        readings["dates"] = read_dates(texts, name), day
    kind = min(readings, key=lambda kind: np.isnan(readings[kind][0]).sum(), default=None)
    if kind is None or (np.isnan(readings[kind][0]).all() and not blank.all()):
        raise UserError(
            f"--where {condition.text!r:.80}: {condition.operator} compares numbers with a number, or dates with one "
            f"such as 2024-01-31, and {name} has {listing(texts[:3]) or 'no value'}."
        )
    cells, value = readings[kind]
    if len(unread := np.flatnonzero(np.isnan(cells) & ~blank)):
        examples = listing(dict.fromkeys(texts[place] for place in unread), 3)
        notes.append(
            f"Left out by {condition.text!r}, as their {name} cannot be read as {kind}: items with {examples}."
        )
    return compared(cells, condition.operator, value)
