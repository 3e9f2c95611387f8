"""The one rule by which stored values become 0 to 1."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from medkin.io.source import Depth, Intensity

BIT_DEPTHS = (8, 10, 12, 14, 16)
# Up to this fraction of a picture's non-zero pixels may be hot, and say nothing of its detector's depth.
HOT_FRACTION = 0.002


class GuessedWhite(int):
    """A white level judged from one file's values, which the data set's depth should replace."""


@dataclass(frozen=True, slots=True)
class Stored:
    """What a reader finds in a file or a series.

    Attributes:
        values: (S, H, W, C) of any number type, where C is 1 or 3.
        white: The value at the top of the file's scale, which starts at 0. None where it has no scale.
        channels: The channels in the file.
        inverted: Whether 0 is white.
        padding: bool (S, H, W, 1), the pixels that are no part of the picture.
        affine: From (column, row, slice) to RAS millimetres, where the slices have a place in the patient.
        frames: For DICOM, a digest of each frame's stored values, which no window changes.
        depth: The bits that its values need, once `at_depth` has judged them.
        header_window: For DICOM, puts values through the header's window, and gives their white. None if it has none.
        modality: DICOM's, such as CT.
        hounsfield: Whether the header says that the values are Hounsfield units. None where it leaves that open.
        spacing: Millimetres between columns and between rows, where there is no affine and the header says.
        heights: Each slice's distance from the first in millimetres, if the gaps are uneven.
    """

    values: np.ndarray
    white: float | None
    channels: int = 1
    inverted: bool = False
    padding: np.ndarray | None = None
    affine: np.ndarray | None = None
    frames: list[str] | None = None
    depth: Depth | None = None
    header_window: Callable[[np.ndarray], tuple[np.ndarray, float] | None] | None = None
    modality: str | None = None
    hounsfield: bool | None = None
    spacing: tuple[float, float] | None = None
    heights: np.ndarray | None = None


def white_level(values: np.ndarray) -> float | None:
    """The top of the scale, for a file that says only how wide its numbers are.

    Detectors of 10 to 14 bits are saved in 16, and would be all but black on the scale of their container.
    """
    if values.dtype.kind == "b":
        return 1
    if values.dtype == np.uint8:
        return 255
    low, high = values.min(), values.max()
    if values.dtype.kind == "f":
        finite = values[np.isfinite(values)]
        low, high = finite.min(initial=0), finite.max(initial=0)
        if low >= 0 and high <= 1:
            return 1
        if (finite % 1).any():
            return None
        values = finite
    if low < 0 or high > 65535:
        return None
    if int(high) % 257 == 0 and not (values.astype(np.uint16) % 257).any():  # An 8-bit picture, widened.
        return 65535
    return GuessedWhite(next(2**bits - 1 for bits in BIT_DEPTHS if int(high) < 2**bits))


def bits_for(depth: Depth, bit_depth: int) -> int:
    """The depth that a file is read at. One that is deeper than its data set keeps its own, or it would turn white."""
    return max(bit_depth, depth.bulk) if bit_depth else depth.whole


def at_depth(stored: Stored, intensity: Intensity, bit_depth: int | None) -> Stored:
    """With the white of that depth, if the file states none. 0 is the file's own, and None that less its hot pixels."""
    if intensity != "viewer" or not isinstance(stored.white, GuessedWhite):
        return stored
    whole = bulk = stored.white.bit_length()
    nonzero = np.count_nonzero(stored.values)
    hot = max(HOT_FRACTION * nonzero, stored.values.shape[-1] if nonzero >= 100 else 0)
    while bulk > BIT_DEPTHS[0] and np.count_nonzero(stored.values >= 2 ** (bulk - 2)) <= hot:
        bulk -= 2
    white = 2 ** bits_for(depth := Depth(whole, bulk), bulk if bit_depth is None else bit_depth) - 1
    values = np.minimum(stored.values, white) if white < stored.white else stored.values
    return replace(stored, values=values, white=white, depth=depth)


def to_unit(stored: Stored, intensity: Intensity) -> np.ndarray:
    """float32 (S, H, W, C) in [0, 1], on one scale for all slices. Padding, NaN and infinity are black."""
    values, absent = stored.values, stored.padding
    if values.shape[-1] == 3 and _is_grey(values):
        values = values[..., :1]
    if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
        absent = ~finite if absent is None else absent | ~finite
    present = values if absent is None else values[~np.broadcast_to(absent, values.shape)]
    if not present.size:
        return np.zeros(values.shape, np.float32)

    if intensity == "viewer" and stored.white:
        low, high = 0.0, float(stored.white)
    else:
        low, high = float(present.min()), float(present.max())
    if absent is not None:
        values = np.where(absent, present.min(), values)
    # Subtracting before dividing keeps whole numbers exact, and 32-bit ones need float64 to survive a large offset.
    exact = np.result_type(values.dtype, np.float32)
    if stored.inverted:
        values = np.subtract(high, values, dtype=exact)
    elif low:
        values = np.subtract(values, low, dtype=exact)
    unit = np.empty(values.transpose(0, 3, 1, 2).shape, np.float32)  # Laid out as the tensor that it becomes.
    np.divide(values.transpose(0, 3, 1, 2), (high - low) or 1, out=unit, dtype=exact)
    unit = unit.transpose(0, 2, 3, 1)
    if absent is not None:
        unit *= ~absent
    return unit


def _is_grey(rgb: np.ndarray) -> bool:
    # One row settles it for nearly every colour picture.
    parts = (rgb[0, rgb.shape[1] // 2], rgb)
    return all(np.array_equal(part[..., 0], part[..., c], rgb.dtype.kind == "f") for part in parts for c in (1, 2))
