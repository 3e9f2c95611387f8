"""The position, size and outline of a region."""

import math

import kornia
import torch
from torch import Tensor

from medkin.features.descriptor import Descriptor
from medkin.features.moments import centre_and_variance
from medkin.imaging.pixels import as_number, histogram, neighbour_sums
from medkin.imaging.regions import OtsuRegion

CROSS = ((0, 1, 0), (1, 1, 1), (0, 1, 0))
# The outline that a border pixel stands for, by its numbers of border neighbours (at its sides, at its corners):
# the estimator that scikit-image's `perimeter` uses.
OUTLINE = {
    **{(sides, corners): 1.0 for sides in (2, 3) for corners in (0, 1, 2)},
    **dict.fromkeys([(0, 2), (1, 3)], math.sqrt(2)),
    **dict.fromkeys([(1, 1), (1, 2)], (1 + math.sqrt(2)) / 2),
}


class RegionShape(Descriptor):
    """Centroid, area and perimeter in pixels, and eccentricity, of the mask or else of `OtsuRegion`'s region.

    The region is measured as one, however many pieces it has.
    """

    outline: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.names = [f"shape_{name}" for name in ("centroid_x", "centroid_y", "area", "perimeter", "eccentricity")]
        self.region = OtsuRegion()
        lengths = [OUTLINE.get((sides, corners), 0.0) for sides in range(5) for corners in range(5)]
        self.register_buffer("outline", torch.tensor(lengths), persistent=False)

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        region = self.region(images) if mask is None else mask
        inside = as_number(region)
        row_counts = inside[:, 0].sum(2).double()
        area = row_counts.sum(1)
        x, xx = centre_and_variance(inside[:, 0].sum(1))
        y, yy = centre_and_variance(row_counts)
        rows, columns = (torch.arange(size, device=images.device) for size in region.shape[2:])
        xy = ((rows - y[:, None]) * (inside[:, 0] @ columns.float() - x[:, None] * row_counts)).sum(1)
        # The eigenvalues of the covariance are (xx + yy ± gap) / 2, and eccentricity² is 1 − minor / major.
        gap = torch.hypot(xx - yy, 2 * xy / area.clamp(min=1))
        eccentricity = (2 * gap / (xx + yy + gap).clamp(min=1e-12)).sqrt()
        return torch.stack([x, y, area, self._perimeter(inside), eccentricity], dim=1)

    def _perimeter(self, inside: Tensor) -> Tensor:
        interior = kornia.morphology.erosion(inside, inside.new_tensor(CROSS), border_type="constant")
        border = (inside - interior).to(torch.uint8)
        sides, corners = neighbour_sums(border)
        kinds = corners.add_(sides, alpha=5).int()
        counts = histogram(kinds, len(self.outline), border.view(torch.bool))
        return (counts * self.outline.to(inside.device, torch.float64)).sum(1)
