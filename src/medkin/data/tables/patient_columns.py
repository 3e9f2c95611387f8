"""The columns that hold patients, plainly or only likely, though no option names them."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from medkin.console import listing
from medkin.data.options import DataOptions
from medkin.data.tables.cells import is_missing, spelling
from medkin.data.tables.column import Column, Values, read_values
from medkin.data.tables.table import Table, normalise_header
from medkin.errors import UserError

USUAL = ("patient", "patient id")
_ID = "(id|uid|identifier|no|nr|num|number|code|#)"
PLAIN = re.compile(
    rf"(anon\w*|deid\w*|unique)?((patient|subject|participant){_ID}?|(pat|pt|subj|sub|person){_ID}|mrn|pid)"
    rf"|medicalrecord{_ID}"
)
LESION = re.compile(rf"lesion{_ID}")
LIKELY = re.compile(rf"\w*{_ID}|(patient|subject)name|case|study|exam|scan|accession|series|folder|lesion|column\d+")
MOST_OFFERS, MANY_GROUPS = 3, 20


def plain_patients(table: Table) -> list[int]:
    return [i for i, header in enumerate(table.headers) if PLAIN.fullmatch(normalise_header(header))]


def is_lesion(column: Column) -> bool:
    return bool(LESION.fullmatch(normalise_header(column.header)))


class TablePatients:
    """The patients that the tables give.

    Args:
        named: The columns that `--data.patient_column` names, or else those with a `USUAL` header.
        every: All the tables' columns.
        file_patients: Each source's patient without the tables.
        classes: How many classes there are. Rows that name about as many folders name classes, not patients.
        from_paths: Whether `file_patients` are only what names suggest, so that one patient may count as several.

    Attributes:
        columns: The columns that the `values` come from.
        notes: Which those are, and which others may hold patients.
    """

    def __init__(
        self,
        named: list[Column],
        every: list[Column],
        options: DataOptions,
        file_patients: list[str | None],
        classes: int,
        from_paths: bool,
    ) -> None:
        self.columns, self.values, self.notes = list(named), read_values(named), list[str]()
        if options.patient_column or options.reader_version < 2:  # A released run's split rests on its patients.
            return
        taken = set(map(normalise_header, [*options.targets, *options.columns]))
        free = [column for column in every if normalise_header(column.header) not in taken and column not in named]
        if not options.patient_pattern and self._add_plain(free):
            self.values = _with_unlisted_files(self.values, file_patients)
        if self.values:
            headers = listing(dict.fromkeys(column.header for column in self.columns))
            self.notes.append(f"The column {headers} gives {_count(self.values):,} patients.")
        elif from_paths and any(file_patients):
            groups = [one for one in _likely_groups(free) if not all(file_patients) or _ties(one[1], file_patients)]
            if groups and is_lesion(groups[0][0]):
                self._merge(*groups.pop(0), file_patients)
            self._offer(groups, classes, may_stand_in=False)
        elif not all(file_patients):
            self._offer(_likely_groups(free), classes, may_stand_in=not any(file_patients))

    def _add_plain(self, columns: list[Column]) -> bool:
        """Tables may number their patients differently, so a column that contradicts an earlier one is passed over."""
        before = len(self.values)
        plain = [column for column in columns if PLAIN.fullmatch(normalise_header(column.header))]
        for column, values in _readable(sorted(plain, key=_gaps)):
            agrees = all(spelling(self.values.get(at, name)) == spelling(name) for at, name in values.items())
            if agrees and values.keys() - self.values.keys() and len(set(column.cells)) > 1:
                self.values = values | self.values
                self.columns.append(column)
        return len(self.values) > before

    def _merge(self, column: Column, lesions: Values, file_patients: list[str | None]) -> None:
        """Patients who share a lesion are one, under the first of their names."""
        from scipy.cluster.hierarchy import DisjointSet  # Few tables need it.

        own = {(i, None): ("in a path", name) for i, name in enumerate(file_patients) if name}
        tied = {address: ("lesion", spelling(name)) for address, name in lesions.items()}
        groups = DisjointSet([*own.values(), *tied.values()])
        for (i, _), lesion in tied.items():
            groups.merge(lesion, own.get((i, None), lesion))
        names = {groups[min(group)]: min(group)[1] for group in groups.subsets()}
        if len(names) < 3:  # Each patient's lesions are numbered from 1, and so tie them all.
            return
        self.columns, self.values = [column], {at: names[groups[member]] for at, member in (tied | own).items()}
        self.notes.append(
            f"The paths give {len(set(own.values())):,} patients, and {column.header} ties their files into "
            f"{len(names):,} groups, which stand in. To name the true ones, pass --data.patient_column or "
            "--data.patient_pattern."
        )

    def _offer(self, groups: list[tuple[Column, Values]], classes: int, may_stand_in: bool) -> None:
        """Grouping by lesion, or by the folder that a row names, can only make a split safer, so it may stand in."""
        for column, values in groups[:MOST_OFFERS]:
            option, count = f"--data.patient_column {shlex.quote(column.header)}", _count(values)
            names_cases = column.position == column.joined.key and count > classes
            if may_stand_in and (is_lesion(column) or names_cases) and not self.values:
                self.columns, self.values = [column], values
                self.notes.append(
                    f"No patient is known, so the {count:,} groups of {column.header} stand in, as with {option}. "
                    "A patient with several of them may still be in two splits."
                )
            else:
                self.notes.append(
                    f"{column.header} puts {len(values):,} files in {count:,} groups. If they may be patients, keep "
                    f"each in one split with {option}."
                )


def _count(values: Values) -> int:
    return len(set(map(spelling, set(values.values()))))


def _ties(values: Values, file_patients: list[str | None]) -> bool:
    """Whether any value is shared by the files of two patients."""
    return len({(spelling(name), file_patients[i]) for (i, _), name in values.items()}) > _count(values)


def _gaps(column: Column) -> float:
    return sum(map(is_missing, column.cells)) / len(column.cells)


def _likely_groups(columns: list[Column]) -> list[tuple[Column, Values]]:
    """The identifiers whose values each recur over a few files: lesions, then those with the fewest groups.

    Tables that share a header, as those of the training and the test set do, are read as one.
    """
    by_header: dict[str, list[Column]] = defaultdict(list)
    for column in columns:
        header, joined = normalise_header(column.header), column.joined
        is_key = column.position == joined.key
        if any(match.shared for match in joined.matches if match) if is_key else LIKELY.fullmatch(header):
            by_header[header].append(column)
    found = []
    for own in by_header.values():
        values = {at: name for _, some in _readable(own) for at, name in some.items()}
        # A few large groups are sites, scanners or classes.
        groups, files = _count(values), len({source for source, _ in values})
        if 2 < groups < files and groups >= min(files / groups, MANY_GROUPS):
            found.append((own[0], values))
    return sorted(found, key=lambda one: (not is_lesion(one[0]), _count(one[1])))


def _with_unlisted_files(patients: Values, file_patients: list[str | None]) -> Values:
    """A file with no row takes the table's name for its patient, who would otherwise count as two."""
    names: dict[str | None, set[str]] = defaultdict(set)
    for i, own in enumerate(file_patients):
        if own and (name := patients.get((i, None))):
            names[own].add(name)
    unlisted: Values = {(i, None): min(names[own]) for i, own in enumerate(file_patients) if len(names[own]) == 1}
    return unlisted | patients


def _readable(columns: list[Column]) -> Iterator[tuple[Column, Values]]:
    """A column that gives one image two values holds no patients."""
    for column in columns:
        with suppress(UserError):
            yield column, read_values([column], lambda cell, _: None if is_missing(cell) else cell)
