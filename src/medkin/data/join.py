"""Which sources each table's rows describe."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from medkin.console import listing
from medkin.data.cells import BadCell, is_number, spelling
from medkin.data.keys import Keys, Match, fold, is_identifier
from medkin.data.tables import Table, plain
from medkin.errors import UserError

# A source's position and a slice's number, or None for the whole source.
Place = tuple[int, int | None]
Values = dict[Place, str]


@dataclass(eq=False)
class Joined:
    """A table, the column that it joins on if any does, and each row's match."""

    table: Table
    key: int | None
    matches: list[Match | None]

    @property
    def unmatched(self) -> int:
        return self.matches.count(None)

    def summary(self) -> str:
        table, rows = self.table, len(self.matches)
        if self.key is None:
            return f"{table.name}: none of its {rows:,} rows names a file or case here, so it is not used."
        header = table.headers[self.key] or "row names"
        line = f"{table.name}: {rows - self.unmatched:,} of {rows:,} rows match on {header}"
        strays = [
            cell or "a blank" for cell, match in zip(table.columns[self.key], self.matches, strict=True) if not match
        ]
        return line + (f"; {len(strays):,} unmatched ({listing(strays, 3)})." if strays else ".")


@dataclass
class Column:
    """One column of a joined table."""

    joined: Joined
    position: int

    @property
    def header(self) -> str:
        return self.joined.table.headers[self.position]

    @property
    def cells(self) -> tuple[str, ...]:
        return self.joined.table.columns[self.position]

    def where(self, row: int) -> str:
        return f"{self.joined.table.name}, row {self.joined.table.rows[row]}, column {self.header}"


def find_columns(tables: list[Joined], *names: str) -> list[Column]:
    """From each table that has one, the column with one of these names."""
    return [Column(joined, position) for joined in tables if (position := joined.table.find(*names)) is not None]


def gather(columns: list[Column], read: Callable[[str, Table], str | None] = lambda cell, _: cell) -> Values:
    """The value that the matched rows give each place. Blank cells give none, and rows that disagree are refused."""
    values: Values = {}
    origins: dict[Place, tuple[Column, int]] = {}

    def check(place: Place, value: str, column: Column, row: int) -> None:
        if not _agree(values.get(place, value), value):
            earlier, earlier_row = origins[place]
            name = column.joined.table.columns[column.joined.key or 0][row]
            raise UserError(
                f"Two rows disagree about {name}: {values[place]!r} ({earlier.where(earlier_row)}) and {value!r} "
                f"({column.where(row)}). Correct or delete one, or join on another column with --data.id_column."
            )

    for column in columns:
        read_once = cache(lambda cell, table=column.joined.table: read(cell, table))
        done = set()  # A patient's rows may be as many as their files, and must not each visit them all.
        key = column.joined.table.columns[column.joined.key or 0]
        for row, (cell, match) in enumerate(zip(column.cells, column.joined.matches, strict=True)):
            if not (cell and match) or (match.shared and (key[row], cell) in done):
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
                if (place := (source, match.slice)) in values:
                    check(place, value, column, row)
                else:
                    values[place], origins[place] = value, (column, row)
    for place, value in values.items():
        if place[1] is not None:
            check((place[0], None), value, *origins[place])
    return values


def _agree(one: str, other: str) -> bool:
    """BraTS gives one age as 60.463 in one year's table and 60.4630137 in another's."""
    if one == other or spelling(one) == spelling(other):
        return True
    fractions = all(is_number(text) and "." in text for text in (one, other))
    return fractions and math.isclose(float(one), float(other), rel_tol=1e-4)


def join(
    tables: list[Table], keys: Keys, id_column: str | None, patient_names: Sequence[str], never_keys: Sequence[str]
) -> list[Joined]:
    """Join each table to the sources, directly or else through an identifier that another table gives.

    Args:
        patient_names: The headers that a column of patients may have.
        never_keys: Headers of labels and measurements, whose 1 and 2 are not the files 1.png and 2.png.
    """
    results = [Joined(table, None, [None] * len(table.rows)) for table in tables]
    excluded = set(map(plain, never_keys))

    def attempt(joined: Joined, patients: bool, links: bool) -> bool:
        table = joined.table
        roles = dict(enumerate(map(plain, table.headers)))
        if (patient := table.find(*patient_names)) is not None:
            roles[patient] = "patient"
        named = table.find(id_column) if id_column else None
        candidates = [i for i in roles if roles[i] not in excluded] if named is None else [named]
        if links:
            candidates = [i for i in candidates if i == named or is_identifier(roles[i])]
        match = keys.match_through_links if links else keys.match
        found = {i: matches for i in candidates if (matches := match(roles[i], table.columns[i]))}
        if not found or ((key := _best_key(table, found)) == patient and not patients):
            return False
        _check_key(table, key, found[key], keys)
        joined.key, joined.matches = key, list(map(_within_root(found[key], keys).get, table.columns[key]))
        if len(tables) > 1:
            for i, role in roles.items():
                if is_identifier(role) or (id_column and role == plain(id_column)):
                    keys.learn(role, table.columns[i], joined.matches)
        return True

    # Tables keyed by file go first, as they may say who the patients are.
    for patients in (False, True):
        for joined in results:
            if joined.key is None:
                attempt(joined, patients, links=False)
    while any(attempt(joined, patients=True, links=True) for joined in results if joined.key is None):
        pass
    return results


def _best_key(table: Table, found: dict[int, dict[str, Match]]) -> int:
    """The column with the most distinct names that match. Row numbers in an unnamed column are the last resort."""

    def merit(i: int) -> tuple[bool, int, int, bool]:
        header, matches = table.headers[i], found[i].values()
        named = bool(header) and not plain(header).startswith("unnamed:")
        single = sum(not match.shared and len(match.sources) == 1 for match in matches)
        return named, len(matches), single, is_identifier(header)

    def targets(i: int) -> list[list[int]]:
        return [list(found[i][cell].sources[:2]) if cell in found[i] else [] for cell in table.columns[i]]

    best = max(found, key=merit)
    for other in found:
        if other != best and merit(other) == merit(best) and targets(other) != targets(best):
            raise UserError(
                f"In {table.name}, the columns {table.headers[best]} and {table.headers[other]} match equally many "
                "files, but not the same ones. Name the right one with --data.id_column."
            )
    return best


def _check_key(table: Table, key: int, matches: dict[str, Match], keys: Keys) -> None:
    header = table.headers[key]
    if not header.isalpha() and keys.match("", [header]):
        raise UserError(f"{table.name} starts with {header}, which names a file. Add a header row, such as id,label.")
    for cell, match in matches.items():
        if len(match.sources) > 1 and not match.shared:
            raise UserError(
                f"{table.name}, column {header}: {cell!r} is ambiguous, as it names both "
                f"{' and '.join(keys.sources[i].id for i in match.sources[:2])}. "
                "Give each file's path under --data.root."
            )


def _within_root(matches: dict[str, Match], keys: Keys) -> dict[str, Match]:
    """Where the root is `train`, and rows name `train/1.png`, the row for `test/2.png` is not about its `2.png`."""

    def under_root(match: Match) -> bool:
        source = keys.sources[match.sources[0]]
        above = source.path.parts[: -source.id.count("/") - 1]
        return bool(above) and fold(above[-1]) == match.folder.rpartition("/")[2]

    samples = {match.folder: match for match in matches.values() if match.folder}
    here = {folder for folder, match in samples.items() if under_root(match)}
    if not here or here == samples.keys():
        return matches
    return {cell: match for cell, match in matches.items() if not match.folder or match.folder in here}
