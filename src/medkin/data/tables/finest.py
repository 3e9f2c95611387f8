"""Rows that a second column confines to some of their key's images, as a session does a patient's."""

import re
from itertools import combinations

from medkin.data.tables.key_column import MEASURE, Candidate
from medkin.data.tables.keys import is_identifier
from medkin.data.tables.match import Match
from medkin.data.tables.path_words import OCCASION
from medkin.data.tables.table import Table, header_words, normalise_header

# The last word of a header that plainly holds labels, and any word of one that says what a patient is like.
LABEL = re.compile(r"(label|finding|target|disease|grade)s?|class(es)?|dx|diagnos[ie]s|pathology|category|truth")
TRAIT = re.compile(rf"{MEASURE.pattern}|gender|race|handed(ness)?|dominan(t|ce)")


def narrowed(key: Candidate, rows: list[Match | None], other: Candidate) -> list[Match | None] | None:
    """Each row's match within the other column's, or None if that column is no finer.

    A row whose finer cell names nothing here matches nothing, so that one study's label never reaches another.
    """
    if other is key or other.by_chance or not any(match and match.shared for match in rows):
        return None
    pairs = {(id(match), cell): match for match, cell in zip(rows, other.cells, strict=True) if match and cell}
    within: dict[tuple[int, str], Match] = {}
    for (row, cell), match in pairs.items():
        if (named := other.matches.get(cell)) and (common := list(match.common(named))):
            within[row, cell] = match._replace(sources=common)
    tells_images_apart = any(len(match.sources) < len(pairs[pair].sources) for pair, match in within.items())
    tells_rows_apart = bool(within) and len(pairs) > len({row for row, _ in pairs})
    if tells_images_apart + tells_rows_apart + is_identifier(other.header) < 2:
        return None
    return [within.get((id(match), cell)) if cell else match for match, cell in zip(rows, other.cells, strict=True)]


def is_label_header(header: str) -> bool:
    return any(map(LABEL.fullmatch, header_words(header)[-1:]))


def may_confine(header: str) -> bool:
    return not (is_label_header(header) or any(map(TRAIT.fullmatch, header_words(header))))


def confining(table: Table, rows: list[Match | None], words: dict[int, dict[str, Match]]) -> list[int]:
    """The columns whose cells are words of most patients' paths, and tell a patient's images or rows apart.

    Two that mostly name different images, as those of a left and a right picture do, show that a row is about both.
    """
    within = {position: confined(table, rows, position, named) for position, named in words.items()}

    def confines(position: int) -> bool:
        every = zip(rows, within[position], table.columns[position], strict=True)
        parts = {(id(whole), cell): (whole, part) for whole, part, cell in every if whole and part is not whole}
        fitting = {id(whole) for whole, part in parts.values() if part}
        wholes = {row for row, _ in parts}
        tells_images_apart = any(part and len(part.sources) < len(whole.sources) for whole, part in parts.values())
        return (tells_images_apart or len(parts) > len(wholes)) and 2 * len(fitting) >= len(wholes)

    def are_rivals(pair: tuple[int, int]) -> bool:
        every = zip(within[pair[0]], within[pair[1]], strict=True)
        both = {(id(one), id(other)): (one, other) for one, other in every if one and other}
        return 2 * sum(one.overlaps(other) for one, other in both.values()) < len(both)

    found = list(filter(confines, words))
    rivals = {position for pair in filter(are_rivals, combinations(found, 2)) for position in pair}
    return [position for position in found if position not in rivals]


def confined(table: Table, rows: list[Match | None], position: int, named: dict[str, Match]) -> list[Match | None]:
    """Each row's match within what its cell names. A word of no path, such as `both`, leaves it whole."""
    header, cells = table.headers[position], table.columns[position]
    holds_ids = is_identifier(header) or OCCASION.search(normalise_header(header))
    pairs = {(id(match), cell): match for match, cell in zip(rows, cells, strict=True) if match}
    within = {}
    for (row, cell), match in pairs.items():
        if cell in named and (common := list(match.common(named[cell]))):
            within[row, cell] = match._replace(sources=common)
        elif cell not in named and not (cell and (holds_ids or re.search(r"\d", cell))):
            within[row, cell] = match
    return [within.get((id(match), cell)) for match, cell in zip(rows, cells, strict=True)]
