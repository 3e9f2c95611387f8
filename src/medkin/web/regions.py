"""From a box drawn on the page to the box that a query takes."""

from collections.abc import Sequence

import numpy as np

from medkin.errors import UserError
from medkin.io.decode import read_stacks
from medkin.io.formats import reading
from medkin.io.source import Rules, Source
from medkin.io.volume import PLANES, Volume
from medkin.web.study import Study

# Left, top, right and bottom, in shares of the picture as it is shown.
Shares = tuple[float, float, float, float]


def checked(box: Sequence[float]) -> Shares:
    if len(box) != 4 or not (0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1):
        raise UserError("A box is its left, top, right and bottom, in shares of the picture.")
    return box[0], box[1], box[2], box[3]


def own_box(study: Study, shares: Shares) -> list[float]:
    """x, y, width and height in the file's own pixels. A volume may be stored turned or mirrored."""
    corners = np.reshape(shares, (2, 2))
    if study.plane and not study.source.reader:
        corners = as_stored(corners, study.source, study.rules, study.plane)
    else:
        corners = corners * study.greys.shape[:1:-1]
    start, end = np.rint(corners.min(0)), np.rint(corners.max(0))
    return [*start.tolist(), *np.maximum(end - start, 2).tolist()]


def as_stored(corners: np.ndarray, source: Source, rules: Rules, plane: str) -> np.ndarray:
    with reading(source.path):
        stored = read_stacks(source, rules)[0][0]
    assert stored.affine is not None
    shown = Volume(stored.values, stored.affine).turned(PLANES[plane])
    # An affine places voxels' centres, and a box runs along their edges.
    centres = np.column_stack([corners * shown.values.shape[2:0:-1] - 0.5, np.zeros(2), np.ones(2)])
    return np.linalg.solve(stored.affine, shown.affine @ centres.T).T[:, :2] + 0.5
