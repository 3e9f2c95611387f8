"""A joined table's columns, and the value that they give each source or slice."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache

from medkin.console import listing
from medkin.data.tables.cells import BadCell, is_number, spelling
from medkin.data.tables.match import Match
from medkin.data.tables.table import Table, normalise_header
from medkin.errors import UserError

# A source's position and a slice's number, or None for the whole source.
Address = tuple[int, int | None]
Values = dict[Address, str]
FINER = re.compile(r"study|series|session|visit|accession|scan|file|path|image")


@dataclass(eq=False)
class Joined:
    """A table, the column that it joins on if any does, each row's match, and the columns that narrow those."""

    table: Table
    key: int | None
    matches: list[Match | None]
    finer: tuple[int, ...] = ()
    key_matches: list[Match | None] = field(default_factory=list)

    def matches_of(self, position: int) -> list[Match | None]:
        """What a column's cells describe. A patient's name holds for all their images, though the row is about one."""
        return self.key_matches if position == self.key and self.finer else self.matches

    @property
    def unmatched(self) -> int:
        return self.matches.count(None)

    def unmatched_names(self) -> dict[int, str]:
        """The name in each row that matches nothing, by the row's number."""
        rows = zip(self.table.rows, self.table.columns[self.key or 0], self.matches, strict=True)
        return {number: cell for number, cell, match in rows if not match}

    def summary(self) -> str:
        table, rows = self.table, len(self.matches)
        if self.key is None:
            return f"{table.name}: none of its {rows:,} rows names a file or case here, so it is not used."
        header = " and ".join(table.headers[i] or "row names" for i in (self.key, *self.finer))
        line = f"{table.name}: {rows - self.unmatched:,} of {rows:,} rows match on {header}"
        if stale := sum(match.stale for match in self.matches if match):
            line += f", {stale:,} of them only by a UID or folder in a path that does not exist"
        if not table.top:
            line += "".join(
                [
                    ", as it has no header",
                    *(f" and {table.headers[i]} is the {role}" for role, i in table.implied.items()),
                ]
            )
        if not (unmatched := self.unmatched_names()):
            return f"{line}."
        names = listing((cell or "a blank" for cell in unmatched.values()), 3)
        noun = "rows" if len(unmatched) > 1 else "row"
        return f"{line}; {len(unmatched):,} unmatched ({names}), in {noun} {listing(unmatched, 3)}."


@dataclass
class Column:
    """One column of a joined table, and the cells that stand in for its own if they are `renamed`."""

    joined: Joined
    position: int
    renamed: tuple[str, ...] = ()

    @property
    def header(self) -> str:
        return self.joined.table.headers[self.position]

    @property
    def cells(self) -> tuple[str, ...]:
        return self.renamed or self.joined.table.columns[self.position]

    def matched(self) -> Iterator[tuple[int, str]]:
        """The position and cell of each row that names a source."""
        return ((row, cell) for row, cell in enumerate(self.cells) if self.joined.matches[row])

    def where(self, row: int) -> str:
        return f"{self.joined.table.name}, row {self.joined.table.rows[row]}, column {self.header}"


def read_values(
    columns: list[Column],
    read: Callable[[str, Table], str | None] = lambda cell, _: cell,
    compared_as: Callable[[str], str] = spelling,
    blanks: bool = False,
    finest: bool = False,
) -> Values:
    """The value that the matched rows give each address. Rows that disagree are refused.

    Args:
        blanks: Read blank cells too.
        finest: A blank cell stays blank, whatever a row about more images gives.
    """
    values: Values = {}
    origins: dict[Address, tuple[Column, int]] = {}

    def check(address: Address, value: str, column: Column, row: int) -> None:
        if not _agree(values.get(address, value), value, compared_as):
            earlier, earlier_row = origins[address]
            name = column.joined.table.columns[column.joined.key or 0][row]
            raise UserError(
                f"Two rows disagree about {name}: {values[address]!r} ({earlier.where(earlier_row)}) and {value!r} "
                f"({column.where(row)}). Correct or delete one, or join on another column with --data.id_column."
            )

    for column in columns:
        read_once = cache(lambda cell, table=column.joined.table: read(cell, table))
        done = set()  # A patient's rows may be as many as their files, and must not each visit them all.
        for row, (cell, match) in enumerate(zip(column.cells, column.joined.matches_of(column.position), strict=True)):
            if not match or not (cell or blanks) or (match.shared and (id(match), cell) in done):
                continue
            if match.shared:
                done.add((id(match), cell))
            try:
                value = read_once(cell)
            except BadCell as error:
                raise UserError(f"{column.where(row)}: {cell!r} {error}.") from error
            if value is None:
                continue
            for source in match.sources:
                if (address := (source, match.slice)) in values:
                    check(address, value, column, row)
                else:
                    values[address], origins[address] = value, (column, row)
    for address, value in values.items():
        if address[1] is not None:
            check((address[0], None), value, *origins[address])
    overruled = {address for column in columns for address in _blanked(column, origins)} if finest else ()
    return {address: value for address, value in values.items() if address not in overruled}


def _blanked(column: Column, origins: dict[Address, tuple[Column, int]]) -> Iterator[Address]:
    """The addresses that have a blank cell here, and a value from a coarser row."""
    matches = column.joined.matches
    blank = {id(match): (row, match) for row, cell in column.matched() if not cell and (match := matches[row])}
    for row, match in blank.values():
        for address in ((source, match.slice) for source in match.sources):
            if address not in origins:
                continue
            other, other_row = origins[address]
            given = other.joined.matches[other_row]
            if given is match and match.shared:
                _refuse_finer_rows(column, row, other_row)
                break
            if given and (given.shared, len(given.sources)) > (match.shared, len(match.sources)):
                yield address


def _refuse_finer_rows(column: Column, blank: int, filled: int) -> None:
    """Two rows of one patient may be about two studies, of which only one has the label."""
    table = column.joined.table
    for header, cells in zip(table.headers, table.columns, strict=True):
        if FINER.search(normalise_header(header)) and cells[blank] and cells[blank] != cells[filled]:
            raise UserError(
                f"{column.where(blank)} is blank and row {table.rows[filled]} is not, but {header} names no image, so "
                f"the two cannot be told apart. Add a table that gives each file's {header}, or delete one row."
            )


def _agree(one: str, other: str, compared_as: Callable[[str], str]) -> bool:
    """One table may give an age as 60.463, and another as 60.4630137."""
    if one == other or compared_as(one) == compared_as(other):
        return True
    fractions = all(is_number(text) and "." in text for text in (one, other))
    return fractions and math.isclose(float(one), float(other), rel_tol=1e-4)
