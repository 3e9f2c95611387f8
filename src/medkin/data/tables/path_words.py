"""Cells that are whole words of paths, as `left` is of `p1_left.png` and `1000001` of `10000_1000001_t2w.png`."""

import re
from collections import defaultdict
from collections.abc import Iterable

from medkin.data.tables.folder_keys import LONG_NUMBER
from medkin.data.tables.keys import EXTENSION, normalise_name
from medkin.data.tables.match import Match
from medkin.data.tables.table import Table, normalise_header
from medkin.io.source import Source

DATE = re.compile(r"(?<!\d)(\d{4})-(\d\d)-(\d\d)(?!\d)")
OCCASION = re.compile(r"study|series|session|visit|exam|time|date")
MOST_WORDS = 6


def match_words(table: Table, positions: Iterable[int], sources: list[Source]) -> dict[int, dict[str, Match]]:
    """For each of these columns in which any cell does so, the sources whose paths hold the cell's words in a row."""
    wanted: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for position in positions:
        header = normalise_header(table.headers[position])
        for cell in set(table.columns[position]):
            for phrase in _phrases(cell, header):
                wanted[phrase].append((position, cell))
    lengths = {length for phrase in wanted if (length := phrase.count(" ") + 1) <= MOST_WORDS}
    found: dict[int, dict[str, list[int]]] = defaultdict(dict)
    for i, source in enumerate(sources if wanted else ()):
        path = EXTENSION.sub("", normalise_name(source.id))
        words = _words(path)
        phrases = {" ".join(words[start : start + length]) for length in lengths for start in range(len(words))}
        phrases.update(re.findall(r"/\d+(?=/)", f"/{path}")[-1:])
        for position, cell in {place for phrase in phrases for place in wanted.get(phrase, ())}:
            found[position].setdefault(cell, []).append(i)
    return {at: {cell: Match(own, shared=True) for cell, own in found[at].items()} for at in sorted(found)}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", DATE.sub(r"\1\2\3", name))


def _phrases(cell: str, header: str) -> list[str]:
    """A small number fits `1.png` by chance, so only visit 1 and the like count, as `v1`, `visit_1` or a folder."""
    words = _words(normalise_name(cell).removesuffix(".0"))
    if not all(word.isdecimal() and len(word) < LONG_NUMBER for word in words):
        return [" ".join(words)]
    if len(words) != 1 or not OCCASION.match(header):
        return []
    return [f"/{words[0]}", *(header[: end + 1] + gap + words[0] for end in range(len(header)) for gap in ("", " "))]
