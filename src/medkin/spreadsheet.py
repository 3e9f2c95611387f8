"""Tables written so that a spreadsheet shows the user's text and never runs it."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from medkin.atomic import replacing
from medkin.errors import UserError

NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
# Text that only looks escaped gets an apostrophe too, so that `unescape` undoes `escape` exactly.
FORMULA = re.compile(r"'*([\t\r]|\s*[=+\-@])")
NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
CELLS_AT_ONCE = 4_000_000


def escape(text: str) -> str:
    return "'" + text if FORMULA.match(text) and not NUMBER.fullmatch(text) else text


def unescape(text: str) -> str:
    return text[1:] if text.startswith("'") and escape(text[1:]) == text else text


def check_table_path(path: str | Path) -> None:
    """Refuse a name that `write_table` would refuse, for use before long work."""
    if Path(path).suffix.lower() not in (".csv", ".parquet"):
        raise UserError(f"Cannot write a table to {path}. Give a name that ends in .csv or .parquet.")


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write `frame`, without its index, as CSV or Parquet according to the suffix."""
    check_table_path(path)
    with replacing(path) as draft:
        if draft.suffix.lower() == ".parquet":
            frame.to_parquet(draft, index=False)
        else:
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(csv_lines(frame))


def csv_lines(frame: pd.DataFrame) -> Iterator[str]:
    """Arrow formats numbers far more quickly than pandas, but its own CSV writer quotes all text or none."""
    step = CELLS_AT_ONCE // max(frame.shape[1], 1) + 1
    yield ",".join(map(_field, frame.columns)) + "\n"
    for start in range(0, len(frame), step):
        columns = [_fields(column) for _, column in frame.iloc[start : start + step].items()]
        lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
        yield from ((line or '""') + "\n" for line in lines.to_pylist())


def _fields(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "iuf":
        return pa.array(column).cast(pa.string())
    missing = column.isna().tolist()
    return pa.array(
        [None if gap else _field(cell) for cell, gap in zip(column.tolist(), missing, strict=True)], "string"
    )


def _field(cell: object) -> str:
    text = escape(str(cell))
    return '"' + text.replace('"', '""') + '"' if NEEDS_QUOTES.search(text) else text
