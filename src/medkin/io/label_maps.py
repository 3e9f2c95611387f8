"""What the values in a mask's file mean as labels."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from medkin.errors import UserError
from medkin.io.intensity import Stored

MOST_LABELS = 64
WHITES = (255, 65535)


def as_labels(stored: Stored, format: str) -> np.ndarray:
    """Integers (S, H, W, 1). A white or soft-edged mask, a JPEG and a map of probabilities are all the one label 1."""
    values = stored.values
    if stored.inverted:
        values = (stored.white or values.max()) - values.astype(np.float32)
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
    if values.min() < 0:
        raise UserError("the mask has negative values; save labels from 1 up, on a background of 0")
    if values.shape[-1] == 3:
        values = _one_colour(values, 0.05 if format == "jpeg" else 0.001)
    top = float(values.max())
    if format == "jpeg":  # It rings round each edge, so only an even area shows another label.
        low, high = _extremes(values)
        if ((low > 0.15 * top) & (high < 0.85 * top) & (high - low <= 0.08 * top)).any():
            raise UserError("the mask has several tones, which JPEG has blurred; save its labels as PNG")
        return (values > top / 2).view(np.uint8)
    if top <= 1:
        return (values > 0.5).view(np.uint8)
    tones = np.unique(values[values != 0])
    if top > MOST_LABELS and (top in WHITES if len(tones) == 1 else _has_soft_edges(values, top)):
        return (values > top / 2).view(np.uint8)
    if (tones % 1).any():
        raise UserError("the mask has fractions above 1, as if resampled smoothly; resample by the nearest neighbour")
    if len(tones) > MOST_LABELS:
        raise UserError(f"the mask has {len(tones):,} values; save one of at most {MOST_LABELS} labels")
    return values.astype(np.uint8 if top < 256 else np.int32)


def merged(maps: Sequence[np.ndarray]) -> np.ndarray:
    """Several maps of one image as one. They may not give a voxel different labels."""
    whole = reduce(np.maximum, maps)
    if len(maps) > 1 and any(((own != whole) & (own != 0)).any() for own in maps):
        raise UserError("its masks give one place different labels; merge them, or name one with --data.mask_pattern")
    return whole


def _one_colour(rgb: np.ndarray, strays: float) -> np.ndarray:
    """Grey as it is, and a single colour as white. Several colours have no order that could number them."""
    brightest = rgb.max(-1, keepdims=True)
    bright = brightest[..., 0] > brightest.max() / 4
    hues = rgb[bright] / brightest[bright].astype(np.float32)
    if (hues == 1).all():
        return brightest
    if (np.abs(hues - np.median(hues, 0)).max(1) > 0.3).mean() > strays:
        raise UserError("the mask has several colours; save it in grey, with the labels 1, 2, 3 and so on")
    return np.rint(brightest * np.float32(255 / brightest.max()))


def _has_soft_edges(values: np.ndarray, top: float) -> bool:
    """Whether the tones between black and the brightest only fringe the brightest, and fill no areas of their own."""
    bright = values > 0.95 * top
    between = values[(values > 0) & ~bright]
    if len(np.unique(between)) < 2 or len(between) > 10 * np.count_nonzero(bright):
        return False
    low, high = _extremes(values)
    return bool(np.count_nonzero((low == high) & (low > 0) & (low <= 0.95 * top)) < 0.1 * len(between))


def _extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of every 3 × 3 pixels in each slice."""
    height, width = (max(side - 2, 0) for side in values.shape[1:3])
    shifted = [values[:, y : y + height, x : x + width] for y, x in np.ndindex(3, 3)]
    return reduce(np.minimum, shifted), reduce(np.maximum, shifted)
