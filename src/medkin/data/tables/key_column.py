"""Which of a table's columns names its images.

Where the files are 1.png, 2.png and so on, any column of small numbers matches them, and a row counter matches best of
all. So the number of matches decides only between columns that agree, or that are equally likely to be names.
"""

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

from medkin.data.tables.keys import Keys, is_identifier
from medkin.data.tables.match import Match
from medkin.data.tables.table import Table, header_words, normalise_header
from medkin.errors import UserError
from medkin.io.formats import IMAGE_SUFFIXES

WHOLE_NUMBER = re.compile(r"(\d{1,18})(?:\.0)?")
LAST_NUMBER = re.compile(r"(?<![\d.,])(\d{1,18})\D*$")
UNNAMED = re.compile(r"(unnamed:?\d*)?")
COUNTER = re.compile(r"(s|sl|sr|row|line|serial)?(#|n|no|nr|num|number|id?x|index)|rows?(id)?|line|serial|level0")
PATIENT = re.compile(r"patient|subject|participant|mrn|^pid$")
FILE = re.compile(r"(file|path|image|img|scan|picture|photo)s?(name|id)?$|^f?name$")
FOLDER = re.compile(r"patient|subject|participant|case|study|series|session|visit|scan|folder|dir|path")
MEASURE = re.compile(r"age|years?|months?|days?|height|weight|width|size|bmi|count|score|grade|stage|fold|sex|x|y")
REMEDY = "name the right column with --data.id_column."


class Evidence(IntEnum):
    """How likely a column is to name images, from row numbers up."""

    UNNAMED_NUMBERS = 0
    OTHER_NUMBERS = 1
    ID_NUMBERS = 2
    FILE_NUMBERS = 3
    SHARED_NAMES = 4
    NAMES = 5
    FILE_NAMES = 6


@dataclass(eq=False)
class Candidate:
    """A column in which some cells match.

    Attributes:
        matches: For each distinct cell that names something, what it names.
        images: How many sources there are.
        linked: The cells are known under this very header, as patients or from another table.
    """

    table: Table
    position: int
    matches: dict[str, Match]
    images: int
    linked: bool = False

    @property
    def header(self) -> str:
        return self.table.headers[self.position]

    @property
    def title(self) -> str:
        return self.header or "the unnamed column"

    @property
    def cells(self) -> tuple[str, ...]:
        return self.table.columns[self.position]

    @cached_property
    def distinct(self) -> int:
        return len(set(self.cells) - {""})

    @cached_property
    def numbers(self) -> list[int]:
        return [int(number[1]) for cell in self.cells if (number := WHOLE_NUMBER.fullmatch(cell))]

    @cached_property
    def is_increasing(self) -> bool:
        """Whether the numbers rise from row to row, as a counter's do even after some rows are deleted."""
        return self.numbers == sorted(set(self.numbers))

    @property
    def is_counter(self) -> bool:
        return any(pattern.fullmatch(normalise_header(self.header)) for pattern in (UNNAMED, COUNTER))

    @cached_property
    def by_chance(self) -> bool:
        """Whether the matches are bare numbers, and so close together that a counter or an age would match too."""
        if 2 * sum(bool(WHOLE_NUMBER.fullmatch(cell)) for cell in self.matches) <= len(self.matches):
            return False
        if self.linked:
            return normalise_header(self.header) == "id"
        scattered = max(self.numbers) - min(self.numbers) > 10 * max(self.distinct, self.images)
        mostly_match = 2 * len(self.matches) > min(self.distinct, self.images)
        return not (scattered and is_identifier(self.header) and mostly_match)

    @cached_property
    def sources_per_cell(self) -> float:
        """How many sources a cell names, on average."""
        return sum(len(match.sources) for match in self.matches.values()) / len(self.matches)

    @cached_property
    def evidence(self) -> Evidence:
        header = normalise_header(self.header)
        if not self.by_chance:
            if all(match.shared or match.is_folder for match in self.matches.values()):
                return Evidence.SHARED_NAMES
            return Evidence.FILE_NAMES if FILE.search(header) or header == "id" else Evidence.NAMES
        if UNNAMED.fullmatch(header):
            return Evidence.UNNAMED_NUMBERS
        if FILE.search(header):
            return Evidence.FILE_NUMBERS
        identifies = is_identifier(header) and not PATIENT.search(header) and not self.is_counter
        return Evidence.ID_NUMBERS if identifies else Evidence.OTHER_NUMBERS

    @property
    def rank(self) -> tuple[Evidence, int, float, bool]:
        return self.evidence, len(self.matches), -self.sources_per_cell, is_identifier(self.header)

    @property
    def has_ambiguous_folders(self) -> bool:
        return any(match.is_folder and match.is_ambiguous for match in self.matches.values())

    def is_plausible(self) -> bool:
        """A measurement is no key, nor is a column of remarks such as `duplicate of`, which is mostly blank.

        Nor is a column of classes or views, though folders have the same names.
        """
        header = normalise_header(self.header)
        if all(match.is_folder for match in self.matches.values()) and not FOLDER.search(header):
            are_names = self.position == 0 or any(re.search(r"\d", cell) for cell in self.matches)
            if not are_names or 2 * self.distinct <= len(self.cells):
                return False
        if FILE.search(header):
            return True
        if self.by_chance and any(map(MEASURE.fullmatch, header_words(self.header))):
            return False
        return is_identifier(self.header) or self.position == 0 or 2 * self.cells.count("") <= len(self.cells)


def choose_key(candidates: list[Candidate], ignored: set[int], keys: Keys) -> Candidate | None:
    """The column to join on, if any. A doubt is refused. `ignored` columns have another meaning, such as masks."""
    candidates = sorted(candidates, key=lambda candidate: candidate.rank, reverse=True)
    key, *others = candidates
    agreeing = []
    for other in others:
        if (row := _first_conflict(key, other)) is None:
            agreeing.append(other)
        elif not _outweighs(key, other):
            one, two = sorted((key, other), key=lambda candidate: candidate.position)
            raise UserError(
                f"In {key.table.name}, the columns {one.title} and {two.title} both name images, but not the same "
                f"ones: row {key.table.rows[row]} has {one.cells[row]!r} and {two.cells[row]!r}. "
                f"{REMEDY.capitalize()}"
            )
    key = max([key, *(other for other in agreeing if _is_finer(other, key))], key=lambda one: len(one.matches))
    if key.by_chance and not key.linked:
        _refuse_unmatched_names(key, ignored, keys)
        _refuse_offset(key, keys)
        # Under a header that says nothing, numbers count only as the first column or as one for each image.
        says_nothing = not (is_identifier(key.header) or key.is_counter or key.evidence == Evidence.FILE_NUMBERS)
        if says_nothing and key.position and len(key.matches) < 0.9 * key.images:
            return None
    return key


def _first_conflict(one: Candidate, other: Candidate) -> int | None:
    """The first row whose two cells name different images. Columns that never both match cannot be said to agree."""
    agreed = set()
    for row, pair in enumerate(zip(one.cells, other.cells, strict=True)):
        if pair not in agreed and (first := one.matches.get(pair[0])) and (second := other.matches.get(pair[1])):
            if not first.overlaps(second):
                return row
            agreed.add(pair)
    return None if agreed else next(row for row, cell in enumerate(other.cells) if cell in other.matches)


def _outweighs(key: Candidate, other: Candidate) -> bool:
    """Whether `other`, which ranks no higher and names other images, can be set aside."""
    if key.evidence > other.evidence:
        if key.evidence >= Evidence.FILE_NUMBERS:
            counts_rows = other.by_chance and (other.is_counter or other.is_increasing)
            if 2 * key.distinct >= other.distinct or (counts_rows and not key.by_chance):
                return True
        elif not _far_fewer(len(key.matches), len(other.matches)) and (other.is_counter or not key.is_increasing):
            return True
    filled = len(other.cells) - other.cells.count("")
    repeats = _far_fewer(other.distinct, min(filled, key.distinct)) and _far_fewer(len(other.matches), len(key.matches))
    return repeats or (2 * len(other.matches) <= len(key.matches) and not key.is_counter)


def _far_fewer(count: int, than: int) -> bool:
    """Fewer than a typing mistake or two would explain."""
    return count < min(0.9 * than, than - 1)


def _is_finer(other: Candidate, key: Candidate) -> bool:
    """Whether a column that agrees with the key tells more images apart, as files do beside their patients."""
    if other.sources_per_cell > key.sources_per_cell:
        return False
    return not other.by_chance or key.evidence == Evidence.SHARED_NAMES or len(other.matches) > 2 * len(key.matches)


def _refuse_unmatched_names(key: Candidate, ignored: set[int], keys: Keys) -> None:
    """Numbers are no key beside a column that is meant to name the files, unless its names hold the same numbers."""
    table = key.table
    for position, cells in enumerate(table.columns):
        if position in (key.position, *ignored) or not _is_meant_as_key(table.headers[position], cells, key, keys):
            continue
        for row, (own, cell) in enumerate(zip(key.cells, cells, strict=True)):
            number = WHOLE_NUMBER.fullmatch(own) if own in key.matches else None
            if number and cell and int(number[1]) not in map(int, re.findall(r"\d{1,18}", cell)):
                raise UserError(
                    f"In {table.name}, {key.title} may match the images only by chance, as "
                    f"{table.headers[position] or 'the unnamed column'} names others: row {table.rows[row]} has "
                    f"{cell!r}, and {own!r} would be {keys.sources[key.matches[own].sources[0]].id}. "
                    f"Correct the names, or {REMEDY}"
                )


def _is_meant_as_key(header: str, cells: tuple[str, ...], key: Candidate, keys: Keys) -> bool:
    if 3 * sum(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells) > len(cells):
        return True
    if key.evidence == Evidence.FILE_NUMBERS:
        return False
    numbered = {cell: number[1] for cell in set(cells) if (number := LAST_NUMBER.search(cell))}
    if FILE.search(normalise_header(header)):
        return 10 * len(numbered) > len(cells)  # A file may have a row for each of its lesions.
    if normalise_header(header) == "id" or (key.is_counter and is_identifier(header)):
        return 2 * len(numbered) > len(cells)
    if PATIENT.search(normalise_header(header)) or _far_fewer(len(numbered), len(cells) - cells.count("")):
        return False
    # Under any other header, one name a row such as img_7 or 007, whose numbers are the images' own.
    numbers = {str(int(number)) for cell, number in numbered.items() if cell[0] == "0" or cell[0].isalpha()}
    return 2 * len(keys.match("", numbers)) > len(key.matches)


def _refuse_offset(key: Candidate, keys: Keys) -> None:
    """Rows 0 to 39 match all but one of the files 1 to 40, and each the wrong one."""
    first, last = key.numbers[0], key.numbers[-1]
    consecutive = key.is_increasing and last - first + 1 == key.distinct
    if not (consecutive and key.distinct == key.images == len(key.matches) + 1):
        return
    shifted = (
        step
        for step, end, beyond in ((1, 0, last + 1), (-1, -1, first - 1))
        if key.cells[end] not in key.matches and keys.match("", [str(beyond)])
    )
    if step := next(shifted, 0):
        raise UserError(
            f"In {key.table.name}, {key.title} counts from {first} to {last}, and the images from {first + step} to "
            f"{last + step}, so each row may be one off. Add a column of file names, or {REMEDY}"
        )
