"""Whether a few files' pixels are a mask's or a picture's."""

from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path

import numpy as np

from medkin.errors import UserError
from medkin.io.formats import reading
from medkin.io.readers import read

SAMPLES = 6
FEW_VALUES = 16
MOST_SLICES = 8


class Content(Enum):
    MASK = auto()
    PICTURE = auto()
    UNCLEAR = auto()
    FLAT = auto()
    UNREADABLE = auto()


def content_of(paths: Sequence[Path]) -> Content:
    """What a few of the files hold, spread evenly over them. Masks and pictures outvote the other kinds."""
    chosen = np.unique(np.linspace(0, len(paths) - 1, min(SAMPLES, len(paths))).astype(int))
    found = {_content(paths[i]) for i in chosen}
    if {Content.MASK, Content.PICTURE} <= found:
        return Content.UNCLEAR
    return next((content for content in Content if content in found), Content.UNREADABLE)


def _content(path: Path) -> Content:
    try:
        with reading(path):
            (stored, *_), format = read([path], by_position=False)
    except UserError:
        return Content.UNREADABLE
    values = stored.values
    # Most slices of a mask are blank, and those say nothing.
    varied = np.flatnonzero((values != values[:, :1, :1]).any((1, 2, 3)))
    if not len(varied):
        return Content.FLAT
    values = np.nan_to_num(values[varied[:: -(-len(varied) // MOST_SLICES)]].astype(np.float32)).sum(-1)
    if _is_mask(values):
        return Content.MASK
    return Content.UNCLEAR if format == "jpeg" and _has_few_tones(values) else Content.PICTURE


def _has_few_tones(values: np.ndarray) -> bool:
    """JPEG gives a label map many values, but leaves its background flat and the rest near its labels."""
    counts = np.histogram(values, 32)[0][3:]
    return bool((values == np.median(values)).mean() > 0.5 and np.sort(counts)[-6:].sum() > 0.6 * counts.sum())


def _is_mask(values: np.ndarray) -> bool:
    """Whether frames (S, H, W) have few values, or flat regions of many, or two tones with soft or JPEG edges."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) <= min(FEW_VALUES, max(2, values.size // 8)):
        return True
    inner = values[:, :-1, :-1]
    flat = (inner == values[:, 1:, :-1]) & (inner == values[:, :-1, 1:])
    foreground = inner != levels[counts.argmax()]
    if flat[foreground].sum() > 0.75 * foreground.sum():
        return True
    shade = (values - levels[0]) / (levels[-1] - levels[0])
    dark, bright = (shade < 0.15).sum(), (shade > 0.85).sum()
    return flat.sum() > 0.3 * flat.size and values.size - dark - bright < min(dark, bright) / 2
