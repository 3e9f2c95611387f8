"""What a branch sees of an item: the whole picture, its region, or the region with its surroundings."""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from medkin.imaging.resize import resize

WHOLE, REGION, SURROUNDINGS = VIEWS = ("whole", "region", "surroundings")
# A view is a square. Its side is this many of the region's longer sides, plus this share of the picture's.
SIDES = {REGION: (1.3, 0.0), SURROUNDINGS: (2.0, 3 / 16)}


def bounding_box(mask: Tensor) -> tuple[int, int, int, int] | None:
    """The left, top, right and bottom edges of a bool (1, H, W) on the CPU, unless it is empty."""
    plane = mask[0].numpy()
    columns, rows = np.flatnonzero(plane.any(0)), np.flatnonzero(plane.any(1))
    return (int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1) if len(rows) else None


def cut_view(planes: Tensor, box: tuple[int, int, int, int] | None, view: str, size: int) -> Tensor:
    """(C, H, W) → (C, size, size), centred on the box and black past the picture. With no box it is the whole."""
    if box:
        (left, top, right, bottom), (height, width), (boxes, share) = box, planes.shape[1:], SIDES[view]
        side = round(boxes * max(right - left, bottom - top) + share * max(height, width))
        x, y = (left + right - side) // 2, (top + bottom - side) // 2
        planes = F.pad(planes, (-x, x + side - width, -y, y + side - height))  # Padding by less than 0 crops.
    return resize(planes[None], size)[0]
