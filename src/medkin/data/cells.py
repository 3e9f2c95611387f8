"""What a cell's text means: a number, nothing, or another spelling of a known class."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable

from medkin.data.tables import COMMA_NUMBER, GROUPED, Table
from medkin.spreadsheet import NUMBER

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
    numbers = [cell for cell in present if is_number(cell) or COMMA_NUMBER.fullmatch(cell)]
    return numbers if len(numbers) >= 0.75 * len(present) else []


def read_number(cell: str, table: Table) -> str | None:
    """The cell with a decimal point, or None if it is missing."""
    if is_missing(cell) or cell.casefold() == "none":
        return None
    if GROUPED.fullmatch(cell) and ("," in cell) != table.decimal_comma:
        raise BadCell("could hold a decimal mark or a thousands separator. Write numbers as 1234.5")
    number = cell.replace(",", ".").replace("−", "-")
    if not is_number(number):
        raise BadCell("is not a number. Write a plain number such as 1234.5, or leave the cell blank")
    return number


def spelling(text: str) -> str:
    """What is left of a class's name without letter case, stray spaces, or the .0 that pandas adds to whole numbers."""
    text = " ".join(unicodedata.normalize("NFC", text).casefold().split())
    return text[:-2] if text.endswith(".0") and is_number(text) else text


def usual_spellings(texts: Iterable[str]) -> dict[str, str]:
    """Each text's commonest spelling."""
    counts = Counter(texts)
    usual: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], len(text), text)):
        usual.setdefault(spelling(text), text)
    return {text: usual[spelling(text)] for text in counts}
