"""Grey levels counted by compiled loops on the CPU. Importing this imports Numba, so go through `compiled_loops`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Neighbours are alike, and a count must wait for the last one in the same place. So they take turns among tables.
TABLES = 8
PIXELS_PER_BIN = 16  # the fewest that pay for clearing and adding up several tables


def levels_and_histogram(grey: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Grey images (B, 1, H, W) → their levels as bytes, and the counts (B, 256) within the mask."""
    levels, counts = _levels(grey, 256), np.zeros((len(grey), TABLES, 1 + 256), np.int64)
    _count_levels(levels[:, 0], None if mask is None else _array(mask.expand_as(grey)[:, 0]), counts)
    return torch.from_numpy(levels), torch.from_numpy(counts[..., 1:].sum(1))


def count_pairs(planes: Tensor, size: int, offsets: list[tuple[int, int]], mask: Tensor | None) -> Tensor:
    """Planes (P, H, W) → counts (offsets, |i − j|, P, min(i, j)) of `size` levels, up to the widest gap that occurs."""
    tables = TABLES if planes[0].numel() >= PIXELS_PER_BIN * size**2 else 1
    counts = np.zeros((len(offsets), len(planes), tables, 1 + size**2), np.uint32)
    last = _count_pairs(_levels(planes, size), None if mask is None else _array(mask), size, np.array(offsets), counts)
    gaps = max(1, -(-last // size))
    used = counts[..., 1 : 1 + gaps * size].sum(2, dtype=np.float64)
    return torch.from_numpy(used).unflatten(2, (gaps, size)).transpose(1, 2).contiguous()


def _array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().contiguous().numpy()


def _levels(values: Tensor, size: int) -> NDArray[np.uint8]:
    levels = np.empty(values.shape, np.uint8)
    _quantise(_array(values).ravel(), size, levels.ravel())
    return levels


def _compiled(loop: Callable[..., Any]) -> Any:
    jitted = numba.njit(nogil=True)(loop)
    with suppress(RuntimeError):  # Raised if neither the package's folder nor the user's cache can be written.
        jitted.enable_caching()
    return jitted


@_compiled
def _quantise(values: Any, size: int, levels: Any) -> None:
    for i in range(len(values)):
        byte = min(np.float32(255), max(np.float32(0), values[i] * np.float32(255) + np.float32(0.5)))
        levels[i] = np.int32(byte) * size >> 8


@_compiled
def _count_levels(levels: Any, mask: Any, counts: Any) -> None:
    cells = np.empty(levels.shape[2], np.uint16)
    for image, y in np.ndindex(levels.shape[:2]):
        for x in range(len(cells)):
            cells[x] = (1 + levels[image, y, x]) * (True if mask is None else mask[image, y, x])
        _tally(cells, counts[image])


@_compiled
def _count_pairs(levels: Any, mask: Any, size: int, offsets: Any, counts: Any) -> int:
    """Returns the last bin that it has used."""
    planes, height, width = levels.shape
    row, last = np.empty(width, np.uint16), np.uint16(0)
    for plane, turn, y in np.ndindex(planes, len(offsets), height):
        down, right = offsets[turn, 0], offsets[turn, 1]
        if not 0 <= y + down < height or abs(right) >= width:
            continue
        here, there, cells = max(-right, 0), max(right, 0), row[abs(right) :]
        first, second = levels[plane, y, here:], levels[plane, y + down, there:]
        for x in range(len(cells)):
            low, high = min(first[x], second[x]), max(first[x], second[x])
            cells[x] = 1 + low + (high - low) * size
        if mask is not None:
            first_in, second_in = mask[plane, y, here:], mask[plane, y + down, there:]
            for x in range(len(cells)):
                cells[x] *= first_in[x] & second_in[x]
        for x in range(len(cells)):
            last = max(last, cells[x])
        _tally(cells, counts[turn, plane])
    return int(last)


@_compiled
def _tally(cells: Any, tables: Any) -> None:
    """Count the cells in `TABLES` tables, or in one. Bin 0 takes what is outside the mask."""
    rounds = len(cells) // TABLES
    for i in range(rounds):
        for table in range(TABLES):
            tables[table if len(tables) > 1 else 0, cells[TABLES * i + table]] += 1
    for i in range(TABLES * rounds, len(cells)):
        tables[0, cells[i]] += 1
