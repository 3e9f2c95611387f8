"""Conditions on an index's columns, such as `age > 60`. They are parsed, and nothing in them is ever run."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from medkin.data.tables.table import normalise_header
from medkin.errors import UserError, nearest

QUOTED = r""""(?:[^"]|"")*"|'(?:[^']|'')*'"""
SIGNS = r"<=|>=|!=|<>|==|[=<>≤≥≠]"
OPERATOR = re.compile(rf"{SIGNS}|\s(?:(?:not in|in|contains)(?=\s)|is (?:not )?missing$)", re.IGNORECASE)
SPELLINGS = {"==": "=", "<>": "!=", "≠": "!=", "≤": "<=", "≥": ">="}
LISTED = re.compile(rf"(?:^|,)\s*({QUOTED}|[^,]*?)\s*(?=,|$)")
ANOTHER = re.compile(rf"\sor\s|(\sand\s|[&|,;]).*({SIGNS}|\s(in|is|contains)\s)|^[=<>]", re.IGNORECASE)
LONGEST_NAME, LONGEST_VALUE = 300, 1000
FORMS = "'sex = F', 'age > 60', 'site in A, B', 'report contains effusion' or 'age is missing'"


class Condition(NamedTuple):
    """`operator` is =, !=, <, <=, >, >=, contains, is missing or is not missing. = and != may have several values."""

    text: str
    column: str
    operator: str
    values: tuple[str, ...]


def unquoted(text: str) -> str:
    return text[1:-1].replace(text[0] * 2, text[0]) if re.fullmatch(QUOTED, text := text.strip()) else text


def parse(text: str, columns: Mapping[str, str]) -> Condition:
    """`columns` gives the stored column for each name that the user may type."""
    if not isinstance(text, str):
        raise UserError(f"--where cannot be {text!r:.80}. Give text such as {FORMS}.")
    text = " ".join(text.split())
    known = {normalise_header(name): column for name, column in columns.items()}
    # A column's own name may hold an operator, as `days in hospital` does.
    cuts = list(OPERATOR.finditer(text, 0, len(text) if len(text) <= LONGEST_NAME else LONGEST_NAME))
    names = [unquoted(text[: cut.start()]) for cut in cuts]
    if not any(names):
        raise UserError(f"--where {text!r:.80} is no condition. Write each one in quotes, as in {FORMS}.")
    for cut, name in zip(cuts, names, strict=True):
        if column := columns.get(name) or known.get(normalise_header(name)):
            operator = SPELLINGS.get(cut[0], cut[0].strip().lower())
            values = read_values(text, operator, text[cut.end() :].strip())
            return Condition(text, column, {"in": "=", "not in": "!="}.get(operator, operator), values)
    raise UserError(f"--where {text!r:.80}: the index has no column {names[0]!r}. {nearest(names[0], columns)}")


def read_values(text: str, operator: str, rest: str) -> tuple[str, ...]:
    if operator.endswith("missing"):
        return ()
    values: Iterable[str] = [rest]
    if operator.endswith("in"):
        values = LISTED.findall(rest[1:-1] if rest[:1] + rest[-1:] in ("[]", "()") else rest)
    for value in values:
        if not 0 < len(value) <= LONGEST_VALUE:
            raise UserError(f"--where {text!r:.80} needs values of 1 to {LONGEST_VALUE:,} characters, as in {FORMS}.")
        if not re.fullmatch(QUOTED, value) and ANOTHER.search(value):
            raise UserError(
                f"--where {text!r:.80} is not one plain condition. Give each by itself, as in 'sex = F' 'age > 60', "
                "and all must hold. For either of two values write 'site in A, B', and quote a value like this one."
            )
    return tuple(map(unquoted, values))
