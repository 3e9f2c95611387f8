"""An index's items, read a few rows or one column at a time, so that opening millions costs little."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from threading import Lock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

# A part is what a change rewrites, and a group is what a hit reads.
PART_ROWS, GROUP_ROWS = 2**16, 2**11
KEPT_GROUPS = 128
TEXT = pa.large_string()
DTYPES = {pa.string(): pd.StringDtype(), TEXT: pd.StringDtype(), pa.int64(): pd.Int64Dtype()}
# The first indexes lack these columns.
LATER_COLUMNS = ("sketch", "frame", "inputs")

Rows = Sequence[int] | np.ndarray


def as_frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=DTYPES.get, ignore_metadata=True, use_threads=False)


def as_text(values: Iterable[object]) -> pa.Array:
    return pa.array(pd.Series(values, dtype="string").dropna(), TEXT)


def open_part(path: Path) -> pq.ParquetFile:
    """The map outlasts the file's name, so a reader keeps its own version while a writer replaces it."""
    with path.open("rb") as file:
        return pq.ParquetFile(pa.BufferReader(pa.py_buffer(np.memmap(file, np.uint8, "r"))), pre_buffer=False)


class ItemTable:
    """The rows of some Parquet files in turn. Any number of threads may read it."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.parts = list(map(open_part, files))
        self.schema = self.parts[0].schema_arrow.remove_metadata()
        self.stored = set(self.schema.names)
        for name in LATER_COLUMNS:
            self.schema = self.schema if name in self.stored else self.schema.append(pa.field(name, TEXT))
        self.names: list[str] = self.schema.names
        self.part_starts = np.cumsum([0, *(part.metadata.num_rows for part in self.parts)])
        self.groups = [(n, group) for n, part in enumerate(self.parts) for group in range(part.num_row_groups)]
        self.group_starts = np.cumsum([0, *(self.parts[n].metadata.row_group(i).num_rows for n, i in self.groups)])
        self.lock = Lock()
        self.kept_groups: dict[tuple[int, tuple[str, ...]], pa.Table] = {}
        self.kept_columns: dict[str, pa.ChunkedArray] = {}
        self.kept_codes: dict[str, tuple[np.ndarray, pa.Array]] = {}

    def __len__(self) -> int:
        return int(self.part_starts[-1])

    def close(self) -> None:
        self.parts.clear()

    def read(self, part: int, names: Sequence[str], group: int | None = None) -> pa.Table:
        """Some columns of a whole part, or of one of its groups."""
        file, present = self.parts[part], [name for name in names if name in self.stored]
        with self.lock:
            table = file.read(present) if group is None else file.read_row_group(group, present, use_threads=False)
        for name in names:
            table = table if name in self.stored else table.append_column(name, pa.nulls(len(table), TEXT))
        return table.select(list(names))

    def group(self, number: int, names: tuple[str, ...]) -> pa.Table:
        if (table := self.kept_groups.get((number, names))) is None:
            part, group = self.groups[number]
            table = self.read(part, names, group)
            with self.lock:
                self.kept_groups[number, names] = table
                if len(self.kept_groups) > KEPT_GROUPS:
                    del self.kept_groups[next(iter(self.kept_groups))]
        return table

    def gather(self, rows: Rows, columns: Sequence[str] | None = None) -> pa.Table:
        """These rows, in the order given."""
        names, rows = tuple(self.names if columns is None else columns), np.asarray(rows, np.int64)
        if not len(rows):
            return self.schema.empty_table().select(list(names))
        order = rows.argsort(kind="stable")
        groups, starts = np.unique(np.searchsorted(self.group_starts, rows[order], "right") - 1, return_index=True)
        pieces = []
        for number, own in zip(groups.tolist(), np.split(rows[order], starts[1:]), strict=True):
            group, places = self.group(number, names), own - self.group_starts[number]
            pieces.append(group.slice(places[0], 1) if len(own) == 1 else group.take(places))
        return pa.concat_tables(pieces).take(order.argsort())

    def take(self, rows: Rows, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """These rows, in the order given, under their numbers."""
        return as_frame(self.gather(rows, columns)).set_axis(np.asarray(rows, np.int64))

    def frame(self, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """Every row."""
        return as_frame(pa.concat_tables([self.read(n, columns or self.names) for n in range(len(self.parts))]))

    def column(self, name: str) -> pa.ChunkedArray:
        if name not in self.kept_columns:
            self.kept_columns[name] = pa.concat_tables([self.read(n, [name]) for n in range(len(self.parts))])[name]
        return self.kept_columns[name]

    def codes(self, name: str) -> tuple[np.ndarray, pa.Array]:
        """Each row's place among the column's distinct values, or -1 for a gap, and those values as text."""
        if name not in self.kept_codes:
            coded = self.column(name).cast(TEXT).combine_chunks().dictionary_encode()
            self.kept_codes[name] = coded.indices.fill_null(-1).to_numpy(), coded.dictionary
        return self.kept_codes[name]

    def has(self, name: str, values: Iterable[object]) -> np.ndarray:
        """For each row, whether its text in this column is one of the values."""
        if not len(wanted := as_text(values)):
            return np.zeros(len(self), bool)
        return pc.is_in(self.column(name), wanted).to_numpy()

    def find(self, name: str, values: Iterable[object]) -> np.ndarray:
        return np.flatnonzero(self.has(name, values))
