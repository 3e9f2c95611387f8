"""A few numbers by which a picture is known again after re-encoding or resizing."""

import base64
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from medkin.imaging.grey import to_grey

# The lowest terms of the cosine transform. Each is weighted by its frequency, so that detail counts for more than the
# outline that all scans of one organ share.
SIDE = 16
FREQUENCY = np.hypot(*np.indices((SIDE, SIDE), np.float32)).ravel()[1:]
FLAT = 1e-6

# What re-encoding and resizing keep, and other pictures do not have: see `are_copies`.
MIN_COSINE, MIN_SIGNS_IN_TERMS, MIN_SIGNS_IN_DETAIL = 0.975, 0.88, 0.85
# Terms up to this frequency are the shading, which a copy keeps to within this share of its contrast.
COARSE, MAX_SHADING_GAP = 4, 0.07
# A difference above this, in standard deviations, that also stands this far out from the rest is a lesion, not noise.
SPOT, SPOT_OVER_NOISE = 0.25, 5.0


@lru_cache(256)
def cosines(length: int) -> Tensor:
    """(SIDE, length): the first rows of the cosine transform, scaled so that a term does not depend on the length."""
    order = torch.arange(SIDE)[:, None]
    rows = torch.cos(torch.pi * order * (torch.arange(length) + 0.5) / length) * (order < length) / length
    return torch.where(order == 0, 1, 2**0.5) * rows


def sketch(pictures: Tensor) -> list[str | None]:
    """(S, C, H, W) → each picture's 255 terms as text, without brightness or contrast. None for a flat one."""
    grey = to_grey(pictures)[:, 0]
    terms = (cosines(grey.shape[1]) @ grey @ cosines(grey.shape[2]).T).flatten(1)[:, 1:].numpy() * FREQUENCY
    peaks = np.abs(terms).max(1, keepdims=True)
    # Square roots give the small terms their share of a byte.
    packed = np.rint(127 * np.sign(terms) * np.sqrt(np.abs(terms) / peaks.clip(FLAT))).astype(np.int8)
    return [
        base64.b64encode(row.data).decode() if peak > FLAT else None for row, peak in zip(packed, peaks, strict=True)
    ]


def unpack(sketches: Iterable[str]) -> np.ndarray:
    """int8 (N, 255)."""
    return np.frombuffer(base64.b64decode("".join(sketches)), np.int8).reshape(-1, len(FREQUENCY))


def directions(packed: np.ndarray) -> np.ndarray:
    """The weighted terms as float32 unit vectors."""
    terms = packed.astype(np.float32)
    return _unit(terms * np.abs(terms))


def are_copies(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Whether each pair of rows of `directions` shows one picture.

    Two scans of one shape can have a high cosine, from a few large terms or edges. Signs give every term, and every
    place, an equal vote, and so tell them apart by their own noise and texture.
    """
    difference = _unit(one / FREQUENCY) - _unit(other / FREQUENCY)
    gaps = np.abs(_drawn(difference)) * SIDE**2
    return (
        ((one * other).sum(1) >= MIN_COSINE)
        & (_sign_agreement(one, other) >= MIN_SIGNS_IN_TERMS)
        & (_sign_agreement(_drawn(one * FREQUENCY), _drawn(other * FREQUENCY)) >= MIN_SIGNS_IN_DETAIL)
        & (np.linalg.norm(difference[:, FREQUENCY <= COARSE], axis=1) <= MAX_SHADING_GAP)
        & (gaps.max(1) <= np.maximum(SPOT, SPOT_OVER_NOISE * np.sqrt(np.square(gaps).mean(1))))
    )


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]


def _drawn(terms: np.ndarray) -> np.ndarray:
    """The flattened SIDE × SIDE pictures that have these terms."""
    rows = cosines(SIDE).numpy()
    return terms @ np.kron(rows, rows)[1:]


def _sign_agreement(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The cosine of the signs. A value under a twentieth of the usual size has too little sign to count fully."""
    signs = [_unit(side / (np.abs(side) + 0.05 / SIDE)) for side in (_unit(one), _unit(other))]
    return (signs[0] * signs[1]).sum(1)
