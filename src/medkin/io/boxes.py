"""Boxes as masks."""

import math
from collections.abc import Sequence

import numpy as np

from medkin.errors import UserError
from medkin.io.source import Box
from medkin.io.volume import Volume

# A box that was drawn by hand may spill over the picture's edge by this share of the picture.
SPILL = 0.05


def draw_box(box: Box, height: int, width: int) -> np.ndarray:
    """bool (H, W): every pixel that the box touches."""
    spans = []
    for start, length, side in ((box.y, box.height, height), (box.x, box.width, width)):
        first, last = max(0, math.floor(start + 1e-6)), min(side, math.ceil(start + length - 1e-6))
        if first >= last or max(-start, start + length - side) > max(1, SPILL * side):
            raise UserError(
                f"its box {' '.join(f'{value:g}' for value in box[:4])} does not lie within its {width} x {height} "
                "pixels; give x, y, width and height in the file's own pixels"
            )
        spans.append(slice(first, last))
    mask = np.zeros((height, width), bool)
    mask[tuple(spans)] = True
    return mask


def draw_boxes(
    boxes: Sequence[Box], shape: tuple[int, ...], stored: Volume | None = None, axes: tuple = ()
) -> np.ndarray:
    """bool (S, H, W, 1) for this shape. A volume's boxes are drawn as it is `stored`, then turned to `axes`."""
    masks = np.zeros((*shape[:3], 1), bool)
    for box in boxes:
        plane = draw_box(box, *(stored.values.shape if stored else shape)[1:3])[None, ..., None]
        if stored and (plane := Volume(plane, stored.affine).turned(axes).values).shape[:3] != (1, *shape[1:3]):
            raise UserError("its boxes lie in the plane in which it was acquired; set --data.plane acquired")
        if box.slice is not None and not 0 <= box.slice < len(masks):
            raise UserError(f"it has no slice {box.slice}, for which the table gives a box; count slices from 0")
        masks[slice(None) if box.slice is None else box.slice] |= plane[0]
    return masks
