"""embeddings.npy: mapping it, and changing a few of its rows where they lie."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

BYTES_AT_ONCE = 2**24


def npy_header(count: int, width: int) -> bytes:
    """NumPy pads it, so that its length does not depend on `count`."""
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (count, width)})
    return header.getvalue()


def rows_at_once(width: int) -> int:
    return max(1, BYTES_AT_ONCE // (4 * width))


def create(path: Path, count: int, width: int) -> None:
    """A file whose rows are still to be written."""
    with path.open("wb") as file:
        file.truncate(file.write(npy_header(count, width)) + 4 * count * width)


@contextmanager
def editing(path: Path) -> Iterator[BinaryIO]:
    with path.open("r+b") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_rows(file: BinaryIO, rows: np.ndarray, values: np.ndarray) -> None:
    """Each run of consecutive `rows` is one write. Several processes may write different rows of one file."""
    width, values = values.shape[1], np.ascontiguousarray(values, "<f4")
    starts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
    offset = len(npy_header(0, width))
    for first, run in zip(rows[starts].tolist(), np.split(values, starts)[1:], strict=True):
        file.seek(offset + 4 * width * first)
        file.write(run.data)


def copy_rows(source: Path, rows: np.ndarray, file: BinaryIO, places: np.ndarray) -> None:
    """Write these rows of the `source` file as the rows `places`."""
    values = np.load(source, mmap_mode="r")
    step = rows_at_once(values.shape[1])
    for start in range(0, len(rows), step):
        write_rows(file, places[start : start + step], values[rows[start : start + step]])


def can_be_edited(path: Path, count: int, width: int) -> bool:
    """Not through a link, whose other name may be a backup, and not in a layout that another program has chosen."""
    header = npy_header(count, width)
    with path.open("rb") as file:
        return file.read(len(header)) == header and not path.is_symlink() and path.stat().st_nlink == 1


def write_patch(path: Path, count: int, rows: np.ndarray, values: np.ndarray) -> None:
    """A patch says how many rows the file is to have, and which get new values."""
    with path.open("wb") as file:
        np.savez(file, count=count, rows=rows, values=values)


def read_patch(path: Path) -> tuple[int, np.ndarray, np.ndarray]:
    with np.load(path) as patch:
        return int(patch["count"]), patch["rows"], patch["values"]


def apply_patch(path: Path, patch: Path) -> None:
    """It may be applied any number of times."""
    count, rows, values = read_patch(patch)
    with path.open("r+b") as file:
        write_rows(file, rows, values)
        file.seek(0)
        file.write(npy_header(count, values.shape[1]))


def mapped(path: Path, patch: Path) -> np.ndarray:
    """The rows as they are once the patch, if there is one, is applied.

    Copy-on-write gives torch the writable array that it expects, and leaves the file as it is.
    """
    if not patch.exists():
        return np.load(path, mmap_mode="c")
    count, rows, values = read_patch(patch)
    shape = count, values.shape[1]
    embeddings = np.memmap(path, "<f4", "c", len(npy_header(*shape)), shape)
    embeddings[rows] = values
    return embeddings
