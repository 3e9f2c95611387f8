"""Dates as tables spell them."""

import re
from calendar import month_abbr
from collections.abc import Iterable
from datetime import date

import numpy as np

from medkin.errors import UserError

TIME = re.compile(r"[ t]+\d{1,2}:\d\d.*")
YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)|((?:19|20)\d\d)(\d\d)(\d\d)")
YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4})")
NAMED = re.compile(r"(?:(\d\d?)[-. ]*([a-z]{3})[a-z]*|([a-z]{3})[a-z]*[-. ]+(\d\d?))[-,. ]*(\d{4})")
MONTHS = [name.lower() for name in month_abbr]


def read_dates(cells: Iterable[str], origin: str) -> np.ndarray:
    """Each cell's day as a number, or NaN. The cells together must tell whether 03/04/2024 is in March or April."""
    texts = [TIME.sub("", cell.lower()) for cell in cells]
    distinct = set(texts)
    day_first = is_day_first([found for text in distinct if (found := YEAR_LAST.fullmatch(text))], origin)
    days = {text: day_of(text, day_first) for text in distinct}
    return np.array([days[text] for text in texts], float)


def is_day_first(dates: list[re.Match[str]], origin: str) -> bool:
    first, second = (any(int(found[place]) > 12 for found in dates) for place in (1, 3))
    doubtful = sorted(found[0] for found in dates if int(found[1]) != int(found[3]))
    if doubtful and first == second and (first or any(found[2] != "." for found in dates)):
        raise UserError(f"In {origin}, {doubtful[0]} could have the day or the month first. Write it as 2024-01-31.")
    return not second


def day_of(text: str, day_first: bool) -> float:
    if found := YEAR_FIRST.fullmatch(text):
        year, month, day = map(int, filter(None, found.groups()))
    elif found := YEAR_LAST.fullmatch(text):
        day, month, year = (int(found[place]) for place in ((1, 3, 4) if day_first else (3, 1, 4)))
    elif (found := NAMED.fullmatch(text)) and (name := found[2] or found[3]) in MONTHS:
        day, month, year = int(found[1] or found[4]), MONTHS.index(name), int(found[5])
    else:
        return np.nan
    try:
        return date(year, month, day).toordinal()
    except ValueError:
        return np.nan
