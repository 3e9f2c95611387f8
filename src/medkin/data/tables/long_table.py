"""A table that is matched row for row, and so may have millions of rows."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from medkin.data.tables.carried import plain_numbers, typed
from medkin.data.tables.table import SEPARATORS, Table, read_tables, read_top
from medkin.errors import UserError
from medkin.spreadsheet import unescape

# From this size on, Arrow reads the rows under the header that the top of the file shows.
LONG_BYTES = 2**22


def read_long_table(file: str) -> tuple[Table, list[pd.Series]]:
    """The table's headers, with its top rows at least, and each column whole, as text with gaps."""
    path = Path(file).expanduser()
    try:
        if path.suffix.lower() == ".parquet":
            whole = pq.read_table(path)
            names = [name for name in whole.column_names if not name.startswith("__index_level_")]
            columns = [whole[name].cast(pa.large_string()) for name in names]
            top = Table(file, path, names, [tuple(column[:1].fill_null("").to_pylist()) for column in columns], [2])
        elif path.suffix.lower() in (".csv", ".tsv") and path.is_file() and path.stat().st_size > LONG_BYTES:
            columns = read_rows(top := read_top(file))
        else:
            top, *others = read_tables(file)
            if others:
                raise UserError(f"{file} has several sheets, and only one can match row for row. Save that one alone.")
            columns = [pa.array(cells, pa.large_string()) for cells in top.columns]
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"Cannot read the table {file}: {error}. Mend it, or check --data.table.") from error
    texts = [pd.Series(pd.array(column, "string")) for column in columns]
    return top, [cells.mask(cells == "") for cells in texts]


def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(SEPARATORS + " ") else "skip"


def read_rows(top: Table) -> list[pa.ChunkedArray]:
    names = [str(place) for place in range(len(top.headers))]
    whole = pyarrow.csv.read_csv(
        top.path,
        pyarrow.csv.ReadOptions(skip_rows=max(top.top), column_names=names),
        pyarrow.csv.ParseOptions(delimiter=top.separator, newlines_in_values=True, invalid_row_handler=skip_if_blank),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    columns = [pc.utf8_trim_whitespace(column) for column in whole.columns]
    filled = sum(pc.binary_length(column).to_numpy() for column in columns) > 0
    for place, column in enumerate(columns):
        if pc.any(pc.starts_with(column, "'")).as_py():
            columns[place] = pa.chunked_array([list(map(unescape, column.to_pylist()))], pa.large_string())
    return [column.filter(filled) for column in columns]


def with_plain_numbers(cells: pd.Series, table: Table) -> pd.Series:
    """A column of numbers with decimal points and true gaps. Any other stays as it is."""
    if plain_numbers(["0", *cells[:100].dropna()], table) is None:
        return cells
    if not table.decimal_comma and typed(cells).dtype != "string":
        return cells
    numbers = plain_numbers(distinct := cells.dropna().unique().tolist(), table)
    return cells if numbers is None else cells.map(dict(zip(distinct, numbers, strict=True))).astype("string")
