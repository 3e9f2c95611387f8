"""Where DICOM slices lie, whether they form a volume, and in what order."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SAME_PLACE_MM = 0.01
# Steps may differ by this share of their length, and slices lie this share of a gap off an even grid.
PARALLEL, EVEN = 0.01, 0.1


class Plane(NamedTuple):
    """A slice's first pixel (3), and its steps to the next column (3) and the next row (3), in LPS millimetres."""

    position: tuple[float, ...]
    steps: tuple[float, ...]

    @property
    def normal(self) -> np.ndarray:
        """The steps' cross product, which is 0 if they span no plane."""
        a, b, c, d, e, f = self.steps
        return np.array([b * f - c * e, c * d - a * f, a * e - b * d])

    def moved(self, height: float, columns: float = 0, rows: float = 0) -> Plane:
        shift = height * self.normal / (np.linalg.norm(self.normal) or 1) + np.array([columns, rows]) @ np.reshape(
            self.steps, (2, 3)
        )
        return Plane(tuple((self.position + shift).tolist()), self.steps)


class Stack(NamedTuple):
    """Planes' order along their normal, their affine to RAS and, if uneven, their distances from the first."""

    order: np.ndarray
    affine: np.ndarray
    heights: np.ndarray | None


def parallel_groups(planes: Sequence[Plane]) -> list[list[int]]:
    """Each plane joins the earliest group to whose first plane it is parallel."""
    alike: dict[tuple[float, ...], list[int]] = defaultdict(list)
    for index, plane in enumerate(planes):
        alike[plane.steps].append(index)
    members = list(alike.values())
    if len(members) < 2:
        return members
    from scipy.spatial import KDTree  # Few series need it.

    steps = np.array(list(alike))
    tree, free, groups = KDTree(steps), np.ones(len(steps), bool), []
    for first, own in enumerate(steps):
        if free[first]:
            near = np.array(tree.query_ball_point(own, 1.1 * PARALLEL * np.abs(own).max(), p=np.inf))
            near = near[free[near] & (_are_parallel(steps[near], own) | (near == first))]
            free[near] = False
            groups.append(sorted(index for other in near for index in members[other]))
    return groups


def heights_of(planes: Sequence[Plane]) -> np.ndarray:
    """Millimetres along the first one's normal."""
    normal = planes[0].normal
    # Dividing last keeps the rounding by which version 1 chooses between two equally near slices.
    return np.array([plane.position for plane in planes]) @ normal / (np.linalg.norm(normal) or 1)


def is_even(heights: np.ndarray) -> bool:
    """Whether two or more rising heights lie on an even grid."""
    gap = (heights[-1] - heights[0]) / (len(heights) - 1)
    return bool(np.abs(heights - heights[0] - gap * np.arange(len(heights))).max() < EVEN * gap)


def nearest_on_even_grid(heights: np.ndarray) -> np.ndarray:
    """For each place of a grid at the usual gap, the nearest of these rising heights."""
    gaps = np.diff(heights)
    count = min(round(gaps.sum() / np.median(gaps)) + 1, 4 * len(heights))
    return np.interp(np.linspace(heights[0], heights[-1], count), heights, np.arange(len(heights))).round().astype(int)


def stack(planes: Sequence[Plane | None], fill: bool) -> Stack | None:
    """None if the planes form no volume. With `fill`, the nearest slice stands in for a missing one, unless axial."""
    known = [plane for plane in planes if plane]
    if len(known) < max(len(planes), 2):
        return None
    steps, heights = np.array([plane.steps for plane in known]), heights_of(known)
    order = np.argsort(heights)
    heights = heights[order]
    gaps = np.diff(heights)
    if not (_are_parallel(steps, steps[0]).all() and gaps.min() > SAME_PLACE_MM):
        return None

    first = np.array(known[order[0]].position)
    span = known[order[-1]].position - first  # Under a tilted gantry, this is not along the normal.
    uneven = None if fill or is_even(heights) else (heights - heights[0]) * np.linalg.norm(span) / gaps.sum()
    if fill and np.abs(known[0].normal).argmax() != 2:
        order = order[nearest_on_even_grid(heights)]
    affine = np.eye(4)
    affine[:3] = np.column_stack([*steps[0].reshape(2, 3), span / (len(order) - 1), first])
    return Stack(order, np.diag([-1, -1, 1, 1]) @ affine, uneven)


def _are_parallel(steps: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.abs(steps - other).max(1) < PARALLEL * np.abs(steps).max(1)
