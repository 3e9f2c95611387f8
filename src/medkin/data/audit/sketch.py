"""A few numbers by which a picture is known again after re-encoding or resizing."""

import base64
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.imaging.grey import to_grey

# The lowest terms of the cosine transform. Each is weighted by its frequency, so that detail counts for more than the
# outline that all scans of one organ share.
DCT_SIZE = 16
FREQUENCY = np.hypot(*np.indices((DCT_SIZE, DCT_SIZE), np.float32)).ravel()[1:]
LEAST_PEAK = 1e-6

# Terms up to this frequency are the shading. A difference under SPOT standard deviations is never taken for a lesion.
COARSE, SPOT = 4, 0.25


class Tolerance(NamedTuple):
    """How alike two sketches must be.

    Two scans of one shape can have a high cosine, from a few large terms or edges. Signs give every term, and every
    place, an equal vote, and so tell them apart by their own noise and texture.

    Attributes:
        cosine, term_signs, detail_signs: The least agreement of the terms, their signs, and the detail's signs.
        shading: The greatest difference in shading, as a fraction of the contrast.
        spot: How far a spot may stand out from the rest of the difference. One beyond that is a lesion.
    """

    cosine: float
    term_signs: float
    detail_signs: float
    shading: float
    spot: float


# What re-encoding and resizing keep; and what is left of a speckled scan after resizing with no antialiasing.
STRICT, LOOSE = Tolerance(0.975, 0.88, 0.85, 0.07, 5), Tolerance(0.93, 0.65, 0.72, 0.13, 9)


@lru_cache(256)
def dct_rows(length: int) -> Tensor:
    """(DCT_SIZE, length): the first rows of the cosine transform, scaled so that no term depends on the length."""
    order = torch.arange(DCT_SIZE)[:, None]
    rows = torch.cos(torch.pi * order * (torch.arange(length) + 0.5) / length) * (order < length) / length
    return torch.where(order == 0, 1, 2**0.5) * rows


def sketch(pictures: Tensor) -> list[str | None]:
    """(S, C, H, W) → as text, each picture's 255 terms and 3 bytes of its size. None for a flat one."""
    grey = to_grey(pictures)[:, 0]
    terms = (dct_rows(grey.shape[1]) @ grey @ dct_rows(grey.shape[2]).T).flatten(1)[:, 1:].numpy() * FREQUENCY
    peaks = np.abs(terms).max(1, keepdims=True)
    # Square roots give the small terms their share of a byte.
    packed = np.rint(127 * np.sign(terms) * np.sqrt(np.abs(terms) / peaks.clip(LEAST_PEAK))).astype(np.int8)
    size = (grey.shape[1] % 4096 * 4096 + grey.shape[2] % 4096).to_bytes(3)
    return [
        base64.b64encode(row.tobytes() + size).decode() if peak > LEAST_PEAK else None
        for row, peak in zip(packed, peaks, strict=True)
    ]


def sketch_bytes(sketches: pd.Series) -> np.ndarray:
    """int8 (N, 258), of which the last 3 are the size."""
    return np.frombuffer(base64.b64decode("".join(sketches.tolist())), np.int8).reshape(-1, len(FREQUENCY) + 3)


def directions(packed: np.ndarray) -> np.ndarray:
    """The weighted terms as float32 unit vectors."""
    terms = packed[:, :-3].astype(np.float32)
    return _unit(terms * np.abs(terms))


def are_copies(one: np.ndarray, other: np.ndarray, within: Tolerance) -> np.ndarray:
    """Whether each pair of rows of `directions` shows one picture."""
    difference = _unit(one / FREQUENCY) - _unit(other / FREQUENCY)
    gaps = np.abs(_inverse_transform(difference)) * DCT_SIZE**2
    details = _inverse_transform(one * FREQUENCY), _inverse_transform(other * FREQUENCY)
    return (
        ((one * other).sum(1) >= within.cosine)
        & (_sign_agreement(one, other) >= within.term_signs)
        & (_sign_agreement(*details) >= within.detail_signs)
        & (np.linalg.norm(difference[:, FREQUENCY <= COARSE], axis=1) <= within.shading)
        & (gaps.max(1) <= np.maximum(SPOT, within.spot * np.sqrt(np.square(gaps).mean(1))))
    )


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


def _inverse_transform(terms: np.ndarray) -> np.ndarray:
    """The flattened DCT_SIZE × DCT_SIZE pictures that have these terms."""
    rows = dct_rows(DCT_SIZE).numpy()
    return terms @ np.kron(rows, rows)[1:]


def _sign_agreement(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The cosine of the signs. A value under a twentieth of the usual size has too little sign to count fully."""
    signs = [_unit(side / (np.abs(side) + 0.05 / DCT_SIZE)) for side in (_unit(one), _unit(other))]
    return (signs[0] * signs[1]).sum(1)
