"""Rows that a second column confines to some of their key's images, as a session does a patient's."""

from medkin.data.tables.key_column import Candidate
from medkin.data.tables.keys import is_identifier
from medkin.data.tables.match import Match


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
