"""What a cell's text means: a number, nothing, or another spelling of a known class."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable

from medkin.console import listing
from medkin.data.tables.table import GROUPED, Table
from medkin.spreadsheet import NUMBER

# Thousands that are beyond doubt: beside a decimal mark, or set apart by spaces.
THOUSANDS = re.compile(r"[+-]?\d{1,3}([,. '])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+|[+-]?\d{1,3}( )\d{3}(?: \d{3})*")
WORD_GAP = re.compile(r"(?<=[^\W_])[ _-]+(?=([^\W_]))")
MISSING = {"", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "-", "–", "—", "?", "."}


class BadCell(ValueError):
    """The cause and the remedy, to which the caller adds the file, row and column."""


def is_missing(cell: str) -> bool:
    """For measurements only: as a label or an id, NA is text like any other."""
    return cell.casefold() in MISSING


def is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell)) and math.isfinite(float(cell))


def numeric_cells(cells: Iterable[str]) -> list[str]:
    """A column's numbers if it is mostly numbers, else none, so that one `>90` does not turn ages into categories."""
    present = [cell for cell in cells if not is_missing(cell)]
    numbers = list(filter(is_number, map(_with_point, present)))
    return numbers if len(numbers) >= 0.75 * len(present) else []


def read_number(cell: str, table: Table) -> str | None:
    """The cell with a decimal point, or None if it is missing."""
    if is_missing(cell) or cell.casefold() == "none":
        return None
    if GROUPED.fullmatch(cell) and ("," in cell) != table.decimal_comma:
        raise BadCell("could hold a decimal mark or a thousands separator. Write numbers as 1234.5")
    number = _with_point(cell)
    if not is_number(number):
        raise BadCell("is not a number. Write a plain number such as 1234.5, or leave the cell blank")
    return number


def short_number(cell: str) -> str:
    """-1 for -1.0, −1,0 and -1E+00. Any other text stays as it is."""
    return f"{float(number):.15g}" if is_number(number := _with_point(cell)) else cell


def _with_point(cell: str) -> str:
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    if grouped := THOUSANDS.fullmatch(cell):
        cell = cell.replace(grouped[1] or grouped[2], "")
    return cell.replace(",", ".")


def spelling(text: str) -> str:
    """A name without letter case, stray spaces, a full stop, or the .0 that pandas adds to whole numbers."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
    return text[:-2] if text.endswith(".0") and is_number(text) else text


def class_key(text: str) -> str:
    """A label as it is compared: its `spelling`, with one space for whatever separates two words or numbers.

    A hyphen that may be a sign stays, as in `HER2-`, `CD4- cells`, `-1` and `grade -1`.
    """

    def separator(run: re.Match[str]) -> str:
        if run[0] == "- ":
            return run[0]
        return " -" if run[0].endswith((" -", "_-")) and run[1].isdecimal() else " "

    return WORD_GAP.sub(separator, spelling(text))


def usual_spellings(
    texts: Iterable[str], what: str, notes: list[str], key: Callable[[str], str] = spelling, best: Collection[str] = ()
) -> dict[str, str]:
    """For each text, its spelling among the `best`, or else its commonest. Adds a note if any differs."""
    counts, by_key = Counter(texts), dict[str, str]()
    order = sorted(counts, key=lambda text: (text not in best, -counts[text], len(text), text))
    usual = {text: by_key.setdefault(key(text), text) for text in order}
    if changes := [f"{text!r} as {first!r}" for text, first in usual.items() if text != first]:
        notes.append(f"{what} that differ only in how they are typed count as one: {listing(changes)}.")
    return usual
