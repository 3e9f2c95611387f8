"""Whether DICOM slices form a volume, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

SAME_PLACE_MM = 0.01


@dataclass(frozen=True, slots=True)
class Plane:
    """A slice's first pixel (3,), and its steps to the next column and the next row (2, 3), in LPS millimetres."""

    position: np.ndarray
    steps: np.ndarray

    def is_parallel(self, other: "Plane") -> bool:
        return bool(np.abs(self.steps - other.steps).max() < 0.01 * np.abs(self.steps).max())


def stack(planes: Sequence[Plane | None]) -> tuple[np.ndarray, np.ndarray] | None:
    """The planes' order along their normal and their affine to RAS, or None if they form no volume."""
    known = [plane for plane in planes if plane]
    if len(known) < max(len(planes), 2) or not all(plane.is_parallel(known[0]) for plane in known):
        return None
    normal = np.cross(*known[0].steps)
    if not normal.any():
        return None
    positions = np.array([plane.position for plane in known])
    heights = positions @ normal / np.linalg.norm(normal)
    order = np.argsort(heights)
    heights = heights[order]
    gaps = np.diff(heights)
    if not gaps.min() > SAME_PLACE_MM:
        return None

    first, last = positions[order[[0, -1]]]
    # Axial slices are kept as they are. Others are cut across, so the nearest slice fills in for a missing one.
    if np.abs(normal).argmax() != 2:
        count = min(round(gaps.sum() / np.median(gaps)) + 1, 4 * len(order))
        places = np.linspace(heights[0], heights[-1], count)
        order = order[np.interp(places, heights, np.arange(len(order))).round().astype(int)]
    affine = np.eye(4)
    affine[:3] = np.column_stack([*known[0].steps, (last - first) / (len(order) - 1), first])
    return order, np.diag([-1, -1, 1, 1]) @ affine
