"""Tables whose first row is data."""

import re
from collections.abc import Collection
from dataclasses import replace

from medkin.data.layouts.folders import split_of
from medkin.data.tables.keys import Keys
from medkin.data.tables.table import TOP_ROWS, Table, normalise_header
from medkin.errors import UserError
from medkin.io.formats import IMAGE_SUFFIXES


def with_header(table: Table, keys: Keys, claimed: Collection[str]) -> Table:
    """The table as it is or, if it starts with data, under the headers column1, column2 and so on.

    A lone column beside the key holds the labels, unless it holds splits or files, or an option has `claimed` it.
    """
    used = [i for i, cells in enumerate(table.columns) if any(cells)] or [0]
    files = [i for i, header in enumerate(table.headers) if header.lower().endswith(IMAGE_SUFFIXES)]
    if not files and not _is_data(table.headers[used[0]], table.columns[used[0]], keys):
        return table
    top = [row + [""] * len(table.headers) for row in table.top.values()]
    columns = [(*(row[i] for row in top), *cells) for i, cells in enumerate(table.columns)]
    headers = [f"column{i + 1}" if any(cells) else "" for i, cells in enumerate(columns)]
    others = [i for i, header in enumerate(headers) if header and i not in (files or used[:1])]
    if sum(map(bool, headers)) == 1:
        raise UserError(f"{table.name} only lists names, and says nothing of them. Add a column, or leave it out.")
    implied = {}
    if sum(map(bool, headers)) == 2 and others and headers[others[0]] not in map(normalise_header, claimed):
        are_splits = all(split_of((cell,)) for cell in set(columns[others[0]]) - {""})
        implied = {"split" if are_splits else "label": others[0]}
    return replace(table, headers=headers, columns=columns, rows=[*table.top, *table.rows], top={}, implied=implied)


def _is_data(header: str, cells: tuple[str, ...], keys: Keys) -> bool:
    """Whether the first column's header names an image, or differs from a cell below it only in its numbers."""
    if header.isalpha() or not header:
        return False
    match = keys.match("", [header]).get(header)
    if match and (not match.is_folder or "/" in header.replace("\\", "/")):
        return True
    shape, *shapes = (re.sub(r"\d+", "0", cell) for cell in (header, *cells[:TOP_ROWS]))
    return "0" in shape and shape in shapes
