"""Which sources each table's rows describe."""

import os
from collections.abc import Collection, Sequence

from medkin.data.tables.column import Joined
from medkin.data.tables.finest import confined, confining, may_confine, narrowed
from medkin.data.tables.key_column import Candidate, choose_key
from medkin.data.tables.keys import Keys, is_identifier, normalise_name
from medkin.data.tables.match import Match
from medkin.data.tables.path_words import match_words
from medkin.data.tables.patient_columns import PLAIN, plain_patients
from medkin.data.tables.table import Table, normalise_header
from medkin.errors import UserError


def join(
    tables: list[Table],
    keys: Keys,
    id_column: str | None,
    patient_names: Sequence[str],
    never_keys: Sequence[str],
    exact: bool,
    never_finer: Sequence[str] | None,
) -> list[Joined]:
    """Join each table to the sources, directly or else through an identifier that another table gives.

    Args:
        patient_names: The headers that a column of patients may have.
        never_keys: Headers of labels and measurements, whose 1 and 2 are not the files 1.png and 2.png.
        exact: A row that names another existing file is not about its namesake here, as it may be for a resized copy.
        never_finer: Headers of the target and inputs, whose words confine no row. With None, no column's words do.
    """
    excluded = set(map(normalise_header, never_keys))
    searches = [_KeySearch(table, keys, id_column, patient_names, excluded) for table in tables]
    results = {search: Joined(search.table, None, [None] * len(search.table.rows)) for search in searches}
    # Tables keyed by file go first, as they may say who the patients are.
    waiting = sorted(searches, key=_KeySearch.precedence, reverse=True)

    def attempt(search: _KeySearch, names_only: bool) -> bool:
        if not (candidates := search.candidates()):
            return False
        best = max(candidates, key=lambda candidate: candidate.rank)
        first = len(waiting) == len(searches)
        if names_only and (best.by_chance or (first and search.is_patient(best.position))):
            return False
        if not (key := best if search.named is not None else choose_key(candidates, search.ignored, keys)):
            return False
        table, joined = search.table, results[search]
        _refuse_ambiguous(key, keys)
        matches = _within_root(key.matches, keys)
        if exact:
            matches = {cell: match for cell, match in matches.items() if not _names_other_file(cell, match, keys)}
        if not matches:
            return False
        joined.key, joined.matches = key.position, list(map(matches.get, key.cells))
        joined.key_matches = joined.matches
        for other in search.matching():
            if (finer := narrowed(key, joined.matches, other)) is not None:
                joined.matches, joined.finer = finer, (*joined.finer, other.position)
        if never_finer is not None and search.named is None:
            _confine_by_words(joined, search.ignored | {table.find(name) for name in never_finer}, keys)
        waiting.remove(search)
        for i, role in enumerate(search.roles):
            if waiting and (is_identifier(role) or search.is_patient(i) or i == search.named):
                keys.learn(role, table.columns[i], joined.matches_of(i))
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
        # With a column such as lesion_id standing in for the patient, subject 7 is not patient 7.
        self._plain = plain_patients(table) if PLAIN.fullmatch(normalise_header(patient_names[0])) else []
        self.named = table.find(id_column) if id_column else None
        self.ignored = {i for i, role in enumerate(self.roles) if role in excluded} | set(table.implied.values())
        positions = [i for i in range(len(self.roles)) if i not in self.ignored] if self.named is None else [self.named]
        self._direct = {i: self._candidate(i, keys.match(self.roles[i], table.columns[i])) for i in positions}

    def is_patient(self, position: int) -> bool:
        return self.roles[position] == "patient" or position in self._plain

    def precedence(self) -> tuple[int, int]:
        own = (one for i, one in self._direct.items() if one and not self.is_patient(i) and one.is_plausible())
        return max(((one.evidence, len(one.matches)) for one in own), default=(-1, 0))

    def matching(self) -> list[Candidate]:
        return [one for one in map(self._read, self._direct) if one]

    def candidates(self) -> list[Candidate]:
        """Folders that every patient has, such as `visit1`, are no key beside a column that names the patients."""
        found = [one for one in self.matching() if self.named is not None or one.is_plausible()]
        clear = [one for one in found if not one.has_ambiguous_folders]
        return clear if any(not one.by_chance for one in clear) else found

    def _candidate(self, position: int, matches: dict[str, Match], linked: bool = False) -> Candidate | None:
        return Candidate(self.table, position, matches, len(self._keys.sources), linked) if matches else None

    def _read(self, position: int) -> Candidate | None:
        """Patient 7 is not the file 7.png where patients are known, nor is study 7 where a table gives the studies."""
        role, cells, direct = self.roles[position], self.table.columns[position], self._direct[position]
        is_patient = self.is_patient(position)
        names_files = direct and not direct.by_chance and not is_patient
        if names_files or not (is_identifier(role) or is_patient or position == self.named):
            return direct
        links = self._keys.match_by_header(role, cells)
        if not links and position in self._plain:
            links = self._keys.match_as_patients(cells, PLAIN)
        if not links:
            numbered = self._keys.folders.match_by_number(normalise_header(self.table.headers[position]), cells)
            if numbered and (not direct or len(numbered) > len(direct.matches) or is_patient):
                return self._candidate(position, numbered, linked=True)
            found = direct or self._candidate(position, self._keys.match_by_any_header(cells))
            if found or position != self.named:
                return found
            words = match_words(self.table, [position], self._keys.sources)
            return self._candidate(position, words.get(position, {}), linked=True)
        if direct and not is_patient:
            both = (cell for cell in cells if cell in links and cell in direct.matches)
            differing = next((c for c in both if list(links[c].sources) != list(direct.matches[c].sources)), None)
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


def _confine_by_words(joined: Joined, ignored: Collection[int | None], keys: Keys) -> None:
    table, taken = joined.table, {joined.key, *joined.finer, *ignored}
    if not any(match and match.shared for match in joined.matches):
        return
    free = [i for i, header in enumerate(table.headers) if i not in taken and may_confine(header)]
    words = match_words(table, free, keys.sources)
    for position in confining(table, joined.matches, words):
        joined.matches = confined(table, joined.matches, position, words[position])
        joined.finer += (position,)


def _refuse_ambiguous(key: Candidate, keys: Keys) -> None:
    for cell, match in key.matches.items():
        if match.is_ambiguous:
            first, last = (keys.sources[match.sources[i]].id for i in (0, -1))
            raise UserError(
                f"{key.table.name}, column {key.header}: {cell!r} is ambiguous, as it names both {first} and {last}. "
                f"Give each {'folder' if match.is_folder else 'file'}'s path under --data.root."
            )


def _names_other_file(cell: str, match: Match, keys: Keys) -> bool:
    own = keys.sources[match.sources[0]].path
    named = (folder / cell.replace("\\", "/") for folder in own.parents if match.folder)
    found = [path for path in named if os.path.exists(path)]  # noqa: PTH110  Path.exists raises on a very long name.
    places = [own, *own.parents] if match.is_folder else [own]
    return bool(found) and not any(place.samefile(path) for place in places for path in found)


def _within_root(matches: dict[str, Match], keys: Keys) -> dict[str, Match]:
    """Where the root is `train`, and rows name `train/1.png`, the row for `test/2.png` is not about its `2.png`."""

    def under_root(match: Match) -> bool:
        source = keys.sources[match.sources[0]]
        is_among_others = source.kind == "series" and not source.id.endswith(source.path.name)
        above = source.path.parts[: -source.id.count("/") - 1 + is_among_others]
        return bool(above) and normalise_name(above[-1]) == match.folder.rpartition("/")[2]

    samples = {match.folder: match for match in matches.values() if match.folder}
    here = {folder for folder, match in samples.items() if under_root(match)}
    if not here or here == samples.keys():
        return matches
    return {cell: match for cell, match in matches.items() if not match.folder or match.folder in here}
