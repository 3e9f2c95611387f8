"""Which sources each table's rows describe."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from medkin.console import listing
from medkin.data.tables.cells import BadCell, is_number, spelling
from medkin.data.tables.key_column import Candidate, choose_key
from medkin.data.tables.keys import Keys, Match, is_identifier, normalise_name
from medkin.data.tables.table import Table, normalise_header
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

    def strays(self) -> dict[int, str]:
        """The name in each row that matches nothing, by the row's number."""
        rows = zip(self.table.rows, self.table.columns[self.key or 0], self.matches, strict=True)
        return {number: cell for number, cell, match in rows if not match}

    def summary(self) -> str:
        table, rows = self.table, len(self.matches)
        if self.key is None:
            return f"{table.name}: none of its {rows:,} rows names a file or case here, so it is not used."
        header = table.headers[self.key] or "row names"
        line = f"{table.name}: {rows - self.unmatched:,} of {rows:,} rows match on {header}"
        if not (strays := self.strays()):
            return f"{line}."
        names = listing((cell or "a blank" for cell in strays.values()), 3)
        noun = "rows" if len(strays) > 1 else "row"
        return f"{line}; {len(strays):,} unmatched ({names}), in {noun} {listing(strays, 3)}."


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


def gather(
    columns: list[Column],
    read: Callable[[str, Table], str | None] = lambda cell, _: cell,
    compared_as: Callable[[str], str] = spelling,
    blanks: bool = False,
) -> Values:
    """The value that the matched rows give each place. Rows that disagree are refused. `blanks` reads those too."""
    values: Values = {}
    origins: dict[Place, tuple[Column, int]] = {}

    def check(place: Place, value: str, column: Column, row: int) -> None:
        if not _agree(values.get(place, value), value, compared_as):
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
                if (place := (source, match.slice)) in values:
                    check(place, value, column, row)
                else:
                    values[place], origins[place] = value, (column, row)
    for place, value in values.items():
        if place[1] is not None:
            check((place[0], None), value, *origins[place])
    return values


def _agree(one: str, other: str, compared_as: Callable[[str], str]) -> bool:
    """One table may give an age as 60.463, and another as 60.4630137."""
    if one == other or compared_as(one) == compared_as(other):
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
    excluded = set(map(normalise_header, never_keys))
    searches = [_KeySearch(table, keys, id_column, patient_names, excluded) for table in tables]
    results = {search: Joined(search.table, None, [None] * len(search.table.rows)) for search in searches}
    # Tables keyed by file go first, as they may say who the patients are.
    waiting = sorted(searches, key=_KeySearch.precedence, reverse=True)

    def attempt(search: _KeySearch, names_only: bool) -> bool:
        if not (candidates := search.candidates()):
            return False
        best = max(candidates, key=lambda candidate: candidate.merit)
        first = len(waiting) == len(searches)
        if names_only and (best.by_chance or (first and search.roles[best.position] == "patient")):
            return False
        if not (key := best if search.named is not None else choose_key(candidates, search.ignored, keys)):
            return False
        table, joined = search.table, results[search]
        _check_key(table, key.position, key.matches, keys)
        joined.key, joined.matches = key.position, list(map(_within_root(key.matches, keys).get, key.cells))
        waiting.remove(search)
        for i, role in enumerate(search.roles if waiting else ()):
            if is_identifier(role) or i == search.named:
                keys.learn(role, table.columns[i], joined.matches)
        return True

    # Bare numbers come last, as a table that joins before them may give their table a link.
    while any(attempt(search, names_only) for names_only in (True, False) for search in waiting):
        pass
    return list(results.values())


class _KeySearch:
    """What each column of one table matches, directly or through the tables joined so far."""

    def __init__(
        self, table: Table, keys: Keys, id_column: str | None, patient_names: Sequence[str], excluded: set[str]
    ) -> None:
        self.table, self._keys = table, keys
        self.roles = list(map(normalise_header, table.headers))
        if (patient := table.find(*patient_names)) is not None:
            self.roles[patient] = "patient"
        self.named = table.find(id_column) if id_column else None
        self.ignored = {i for i, role in enumerate(self.roles) if role in excluded}
        positions = [i for i in range(len(self.roles)) if i not in self.ignored] if self.named is None else [self.named]
        self._direct = {i: self._candidate(i, keys.match(self.roles[i], table.columns[i])) for i in positions}

    def precedence(self) -> tuple[int, int]:
        own = (one for i, one in self._direct.items() if one and self.roles[i] != "patient" and one.is_plausible())
        return max(((one.evidence, len(one.matches)) for one in own), default=(-1, 0))

    def candidates(self) -> list[Candidate]:
        return [one for one in map(self._read, self._direct) if one and (self.named is not None or one.is_plausible())]

    def _candidate(self, position: int, matches: dict[str, Match], linked: bool = False) -> Candidate | None:
        return Candidate(self.table, position, matches, len(self._keys.sources), linked) if matches else None

    def _read(self, position: int) -> Candidate | None:
        """Patient 7 is not the file 7.png where patients are known, nor is study 7 where a table gives the studies."""
        role, cells, direct = self.roles[position], self.table.columns[position], self._direct[position]
        if not (is_identifier(role) or position == self.named) or (
            direct and not direct.by_chance and role != "patient"
        ):
            return direct
        if not (links := self._keys.match_by_header(role, cells)):
            return direct or self._candidate(position, self._keys.match_by_any_header(cells))
        if direct and role != "patient":
            both = (cell for cell in cells if cell in links and cell in direct.matches)
            differing = next(
                (cell for cell in both if list(links[cell].sources) != list(direct.matches[cell].sources)), None
            )
            if differing is None and links.keys() <= direct.matches.keys():
                return direct
            # Many tables call their own row counter id, so the shared header proves nothing.
            if differing and role == "id" and not self._has_names():
                own, linked = (self._keys.sources[one[differing].sources[0]].id for one in (direct.matches, links))
                raise UserError(
                    f"In {self.table.name}, {direct.header} {differing} may be the file {own}, or {linked} as another "
                    "table has it. Call the column file if it names files, or else case_id in both tables; "
                    "--data.id_column cannot tell the two apart."
                )
        return self._candidate(position, links, linked=True)

    def _has_names(self) -> bool:
        others = (self._read(i) for i in self._direct if self.roles[i] != "id")
        return any(other and not other.by_chance for other in others)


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
        return bool(above) and normalise_name(above[-1]) == match.folder.rpartition("/")[2]

    samples = {match.folder: match for match in matches.values() if match.folder}
    here = {folder for folder, match in samples.items() if under_root(match)}
    if not here or here == samples.keys():
        return matches
    return {cell: match for cell, match in matches.items() if not match.folder or match.folder in here}
