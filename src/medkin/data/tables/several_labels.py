"""Several labels an item, from columns of 0 and 1 or from cells such as `A|B`, as `join_labels` writes them."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache, lru_cache

from medkin.data.tables.cells import BadCell, class_key, is_missing, short_number
from medkin.data.tables.column import Column, Values, read_values
from medkin.data.tables.label_map import LabelMap, label_key
from medkin.errors import UserError
from medkin.tasks.multilabel import BAR, NAME_RULE, NONE, UNKNOWN, is_label_name, join_labels

YES_OR_NO = {"1": "yes", "true": "yes", "yes": "yes", "0": "no", "false": "no", "no": "no"}


@lru_cache
def _flag(cell: str) -> str | None:
    return YES_OR_NO.get(short_number(cell).casefold())


def read_flags(columns: dict[str, list[Column]]) -> Values:
    """From each label's columns. A label is unknown wherever they give neither 0 nor 1."""

    def read(cell: str, _: object) -> str | None:
        if (flag := _flag(cell)) or is_missing(cell):
            return flag
        remedy = json.dumps({short_number(cell): None}, ensure_ascii=False)
        raise BadCell(f"is not 0 or 1. Give it one of these, or null for unknown, as in --data.label_map '{remedy}'")

    @cache
    def text(*flags: str | None) -> str:
        names = ([name for name, flag in zip(columns, flags, strict=True) if flag == kind] for kind in ("yes", None))
        return join_labels(*names)

    if name := next((name for name in columns if not is_label_name(name)), None):
        raise UserError(f"--data.target: {name!r} {NAME_RULE}. Rename the column.")
    found = [read_values(own, read, finest=True) for own in columns.values()]
    addresses = {address for flags in found for address in flags}
    return {at: text(*(flags.get(at) or flags.get((at[0], None)) for flags in found)) for at in addresses}


def is_one_hot(columns: dict[str, list[Column]]) -> bool:
    """Whether every row has one 1 and the rest 0, matched or not, in each table that has all the columns."""
    every = [column for own in columns.values() for column in own]
    tables = [[column.cells for column in every if column.joined is joined] for joined in {c.joined for c in every}]
    rows = {row for cells in tables if len(cells) == len(columns) for row in zip(*cells, strict=True)}
    return all(Counter(map(_flag, row)) == {"yes": 1, "no": len(columns) - 1} for row in rows)


def blank_notes(columns: list[Column], label_map: LabelMap, given: dict[str, str | None]) -> list[str]:
    """A note on the blank and NA cells that the map, as `given`, does not settle."""
    cells = Counter(cell for column in columns for _, cell in column.matched())
    blanks = sorted(cell for cell in cells if is_missing(cell) and cell not in label_map)
    if not blanks:
        return []
    return [
        f"Blank or NA, so unknown and neither learned nor scored: {sum(cells[cell] for cell in blanks):,} of "
        f"{cells.total():,} label cells. If they mean no, pass "
        f"--data.label_map '{json.dumps(given | dict.fromkeys(blanks, 0), ensure_ascii=False)}'."
    ]


def bar_parts(cell: str) -> list[str]:
    return [part.strip() for part in cell.split(BAR) if part.strip()]


def comma_parts(cell: str) -> list[str]:
    """Also of a list as Python prints it."""
    return [name for part in re.split("[,;]", cell) if (name := part.strip(" []'\""))]


def comma_lists(labels: Collection[str]) -> set[str]:
    """The labels that are lists, unlike `Pneumonia, viral`, since a part is also a label on its own."""
    keys = set(map(class_key, labels))
    return {label for label in labels if re.search("[,;]", label) and keys & set(map(class_key, comma_parts(label)))}


def read_lists(columns: list[Column], label_map: LabelMap, commas: bool) -> Values:
    """From cells that list their labels. With `commas`, commas and semicolons separate them too."""
    cells = {cell for column in columns for cell in column.cells}
    parts = {part for cell in cells if cell not in label_map for part in bar_parts(cell)}
    # Where bars separate the labels, a comma may well belong to a name.
    lists = parts if commas and not any(BAR in cell for cell in cells) else comma_lists(parts)
    lists = {part for part in lists if part not in label_map}

    def names_in(cell: str) -> Iterable[str]:
        for part in [cell] if cell in label_map else bar_parts(cell):
            for name in comma_parts(part) if part in lists else [part]:
                mark = UNKNOWN if name.startswith(UNKNOWN) and name != UNKNOWN and name not in label_map else ""
                yield from (mark + new for new in bar_parts(label_map.rename(name.removeprefix(mark).strip())))

    # Every row is renamed, so that a key of the map is in use whichever images are at hand.
    names = {cell: set(names_in(cell)) - {NONE} for cell in cells}

    def read(cell: str, _: object) -> str | None:
        if not label_map.rename(cell):
            return None
        if not commas and lists & set(bar_parts(cell)) and cell not in label_map:
            raise BadCell("holds labels between commas or semicolons. To split it there, pass --data.task multilabel")
        if not all(is_label_name(name.removeprefix(UNKNOWN)) for name in names[cell]):
            raise BadCell(f"has a name that {NAME_RULE}. Rename it with --data.label_map")
        return BAR.join(sorted(names[cell])) or NONE

    return read_values(columns, read, label_key, blanks=True, finest=True)
