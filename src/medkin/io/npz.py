"""Single rows of the arrays in a NumPy archive, which may be far larger than memory."""

import math
import threading
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from medkin.errors import UserError
from medkin.io.formats import CUT_SHORT
from medkin.io.intensity import Stored, white_level
from medkin.io.limits import check_size

BLOCK_BYTES = 2**24
_ONE_AT_A_TIME = threading.Lock()


class Array(NamedTuple):
    """An open array, whose first row starts at `start`."""

    stream: IO[bytes]
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def frame_shape(self) -> tuple[int, ...]:
        """A row's (S, H, W, C). A last axis of 1 or 3 is its channels."""
        row = self.shape[1:]
        row = row if len(row) > 2 and row[-1] in (1, 3) else (*row, 1)
        return row if len(row) == 4 else (1, *row)


def open_array(path: Path, name: str) -> Array:
    with zipfile.ZipFile(path) as archive:
        stream = archive.open(f"{name}.npy")
    version = np.lib.format.read_magic(stream)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read_header(stream)
    array = Array(stream, stream.tell(), shape, dtype)
    if fortran_order or dtype.kind not in "buif" or len(shape) < 3 or len(array.frame_shape) != 4:
        raise UserError(f"its {name} is no stack of pictures or volumes; save numbers of shape (N, H, W), in C order")
    check_size(*array.frame_shape[1:3], array.frame_shape[0])
    return array


def read_row(path: Path, name: str, row: int) -> Stored:
    status = path.stat()
    with _ONE_AT_A_TIME:
        array = _kept_open(path, name, (status.st_size, status.st_ctime_ns))
        block, place = divmod(row, _rows_in_a_block(array))
        values = _block(array, block)[place : place + 1]
    if not len(values):
        raise UserError(CUT_SHORT)
    return Stored(values[0], white_level(values), values.shape[-1])


@lru_cache(maxsize=2)
def _kept_open(path: Path, name: str, stamp: tuple[int, int]) -> Array:
    """A compressed array can only be read from its start, so the next block goes on where the last one ended."""
    return open_array(path, name)


def _rows_in_a_block(array: Array) -> int:
    return max(1, BLOCK_BYTES // array.row_bytes)


@lru_cache(maxsize=4)
def _block(array: Array, block: int) -> np.ndarray:
    size = _rows_in_a_block(array) * array.row_bytes
    array.stream.seek(array.start + block * size)
    return np.frombuffer(array.stream.read(size), array.dtype).reshape(-1, *array.frame_shape)
