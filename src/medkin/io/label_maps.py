"""What the values in a mask's file mean as labels."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from medkin.errors import UserError
from medkin.io.intensity import Stored

MOST_LABELS = 64


def as_labels(stored: Stored, format: str) -> np.ndarray:
    """Integers (S, H, W, 1). A mask of one tone or colour is label 1, unless that tone is itself a small label."""
    values = stored.values
    if stored.inverted:
        values = (stored.white or values.max()) - values.astype(np.float32)
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, posinf=0, neginf=0)
    if values.min() < 0:
        raise UserError("the mask has negative values; save labels from 1 up, on a background of 0")
    if values.shape[-1] == 3:
        values = _one_colour(values)
    top = values.max()
    tones = np.unique(values[values != 0])
    whole = not (tones % 1).any()
    if format != "jpeg" and whole and top <= MOST_LABELS:
        return values.astype(np.uint8)
    if format == "jpeg" or len(tones) == 1 or top <= 1 or _has_soft_edges(values[..., 0], len(tones)):
        if format == "jpeg" and _has_middle_tone(values[..., 0]):
            raise UserError("the mask has several tones, which JPEG has blurred; save its labels as PNG")
        # One tone above 64 is a label where it is no white, as 205 is in a map of the heart's chambers.
        if format != "jpeg" and whole and len(tones) == 1 and top not in (255, 65535) and stored.affine is not None:
            return values.astype(np.int32)
        return (values > (0.5 if top <= 1 and len(tones) > 1 else top / 2)).view(np.uint8)
    if not whole:
        raise UserError("the mask has fractions above 1, as if resampled smoothly; resample by the nearest neighbour")
    if len(tones) > MOST_LABELS:
        raise UserError(f"the mask has {len(tones):,} values; save one of at most {MOST_LABELS} labels")
    return values.astype(np.int32)


def merged(maps: Sequence[np.ndarray]) -> np.ndarray:
    """Several maps of one image as one. They may not give a voxel different labels."""
    whole = reduce(np.maximum, maps)
    if len(maps) > 1 and any(((own != whole) & (own != 0)).any() for own in maps):
        raise UserError("its masks give one place different labels; merge them, or name one with --data.mask_pattern")
    return whole


def _one_colour(rgb: np.ndarray) -> np.ndarray:
    """The brightest channel, if all that is bright has one hue. Colours have no order that could number them."""
    brightest = rgb.max(-1, keepdims=True)
    bright = brightest[..., 0] > brightest.max() / 4
    hues = rgb[bright] / brightest[bright].astype(np.float32)
    if len(hues) and (np.abs(hues - np.median(hues, 0)).max(1) > 0.3).mean() > 0.001:
        raise UserError("the mask has several colours; save it in grey, with the labels 1, 2, 3 and so on")
    return brightest if (hues == 1).all() else brightest * np.float32(255 / brightest.max())


def _has_soft_edges(values: np.ndarray, tones: int) -> bool:
    """Whether the tones between black and the brightest lie only round the edge of the brightest, and fill no area."""
    if tones <= 2 or values.max() not in (255, 65535) or _has_middle_tone(values):
        return False
    between = np.count_nonzero(values) - (white := np.count_nonzero(values >= 0.9 * values.max()))
    return tones <= MOST_LABELS or between < 10 * white


def _has_middle_tone(values: np.ndarray) -> bool:
    """Whether some 3 x 3 pixels are all of about one tone that is neither black nor the brightest."""
    top = float(values.max())
    if min(values.shape[1:]) < 3:
        return False
    low = high = values
    for _ in range(2):
        low, high = (
            pick(pick(own[:, :-2], own[:, 1:-1]), own[:, 2:]).swapaxes(1, 2)
            for pick, own in ((np.minimum, low), (np.maximum, high))
        )
    return bool(((low > 0.15 * top) & (high < 0.85 * top) & (high - low <= 0.01 * top)).any())
