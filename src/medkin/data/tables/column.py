"""A joined table's columns, and the value that they give each source or slice."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache

from medkin.console import listing
from medkin.data.tables.cells import BadCell, is_number, spelling
from medkin.data.tables.keys import Match
from medkin.data.tables.table import Table
from medkin.errors import UserError

# A source's position and a slice's number, or None for the whole source.
Address = tuple[int, int | None]
Values = dict[Address, str]


@dataclass(eq=False)
class Joined:
    """A table, the column that it joins on if any does, and each row's match."""

    table: Table
    key: int | None
    matches: list[Match | None]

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
        header = table.headers[self.key] or "row names"
        line = f"{table.name}: {rows - self.unmatched:,} of {rows:,} rows match on {header}"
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
) -> Values:
    """The value that the matched rows give each address. Rows that disagree are refused. `blanks` reads those too."""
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
        key = column.joined.table.columns[column.joined.key or 0]
        for row, (cell, match) in enumerate(zip(column.cells, column.joined.matches, strict=True)):
            if not match or not (cell or blanks) or (match.shared and (key[row], cell) in done):
                continue
            if match.shared:
                done.add((key[row], cell))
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
    return values


def _agree(one: str, other: str, compared_as: Callable[[str], str]) -> bool:
    """One table may give an age as 60.463, and another as 60.4630137."""
    if one == other or compared_as(one) == compared_as(other):
        return True
    fractions = all(is_number(text) and "." in text for text in (one, other))
    return fractions and math.isclose(float(one), float(other), rel_tol=1e-4)
