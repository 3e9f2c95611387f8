"""How unlike the training items a picture is, judged from the features that no training changes.

An embedding keeps what tells the classes or the neighbours apart, and so can put a photograph among X-rays.
"""

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from medkin.networks.fitted import Fitted
from medkin.precision import full_float32

FEWEST_ITEMS, FOLDS = 20, 5
# This share of the training items, each judged out of fold, is within a novelty of 1.
USUAL = 0.99
# The highest of n values is passed by one new item in n + 1, so the threshold is raised by this many n-ths.
MARGIN = 4.0
# Longer features are summed into this many values, with random signs (a count sketch), which keeps distances.
SKETCH = 256
# The share of the mean variance that every direction is given.
RIDGE = 0.03
# No one feature counts for more standard deviations, and none has under this share of the median deviation.
CLIP, QUIET = 20.0, 0.01


class Novelty(Fitted):
    """(B, F) → (B,): the Mahalanobis distance from the training items, scaled so that above 1 is far.

    It holds a mean, a scale and a small covariance, and no item. Until it is fitted it gives NaN.
    """

    mean: Tensor
    scale: Tensor
    whitening: Tensor

    def __init__(self) -> None:
        super().__init__("mean", "scale", "whitening")

    def forward(self, features: Tensor) -> Tensor:
        if not self.whitening.numel():
            return features.new_full((len(features),), torch.nan)
        return distances(features, self.mean, self.scale, self.whitening)

    @full_float32()
    def fit(self, features: Tensor, patients: Tensor) -> None:
        """Too few items or patients, or items that do not differ, leave it not fitted."""
        # The items come in the order of their ids, of which a checkpoint must show nothing.
        device, order = self.mean.device, features.cpu().sum(1).argsort()
        features, folds = features.cpu()[order], torch.tensor(pd.factorize(patients.cpu()[order].numpy())[0]) % FOLDS
        self.mean, self.scale, self.whitening = (torch.empty(0, device=device) for _ in range(3))
        if len(features) < FEWEST_ITEMS or len(folds.unique()) < FOLDS or not features.sum().isfinite():
            return
        held_out = [distances(features[folds == fold], *gaussian(features[folds != fold])) for fold in range(FOLDS)]
        if (threshold := torch.cat(held_out).quantile(USUAL) * (1 + MARGIN / len(features))) > 0:
            mean, scale, whitening = gaussian(features)
            self.mean, self.scale, self.whitening = (x.to(device) for x in (mean, scale, whitening / threshold))


def sketch(features: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    """(B, F) → (B, up to `SKETCH`). The signs are in `scale`."""
    standard, width = (features - mean).mul_(scale).clamp_(-CLIP, CLIP), min(SKETCH, len(mean))
    return F.pad(standard, (0, -len(mean) % width)).unflatten(1, (-1, width)).sum(1)


def distances(features: Tensor, mean: Tensor, scale: Tensor, whitening: Tensor) -> Tensor:
    return (sketch(features, mean, scale) @ whitening).norm(dim=1)


def gaussian(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, scale and whitening that `distances` takes."""
    mean = features.mean(0)
    std = (features - mean).square_().mean(0).sqrt()
    # Anything less is rounding.
    varying = std > 1e-5 * mean.abs() + 1e-7
    signs = 2 * torch.randint(2, mean.shape, generator=torch.Generator().manual_seed(0)) - 1
    if not varying.any():
        return mean, torch.zeros_like(mean), torch.eye(min(SKETCH, len(mean)))
    scale = signs / torch.maximum(std, (QUIET * std[varying].median()).maximum(1e-4 * mean.abs()))
    values = sketch(features, mean, scale).double()
    covariance = values.T @ values / len(values)
    covariance.diagonal().add_(RIDGE * covariance.diagonal().mean())
    return mean, scale, torch.linalg.inv(torch.linalg.cholesky(covariance)).T.float().contiguous()


class Outline(nn.Module):
    """(B, C, H, W) → (B, F): brightness and edges on a coarse grid, and the logarithm of the detail at four scales.

    Descriptors alone miss much that is plainly another kind of picture, so `Novelty` reads this too where no frozen
    network describes it.
    """

    GRID, SIDES = 6, (64, 32, 16, 8)

    def __init__(self) -> None:
        super().__init__()
        self.names = [f"outline_{i}" for i in range(3 * self.GRID**2 + 4 * len(self.SIDES))]

    def forward(self, images: Tensor, mask: Tensor | None = None) -> Tensor:
        finest = F.adaptive_avg_pool2d(images.mean(1, keepdim=True), self.SIDES[0])
        planes = [finest, finest.diff(dim=2).abs(), finest.diff(dim=3).abs()]
        levels = [F.adaptive_avg_pool2d(finest, side) for side in self.SIDES]
        detail = [level.diff(order, axis).abs().mean((2, 3)) for level in levels for axis in (2, 3) for order in (1, 2)]
        grids = [F.adaptive_avg_pool2d(plane, self.GRID).flatten(1) for plane in planes]
        return torch.cat([*grids, (torch.cat(detail, 1) + 1e-4).log()], 1)
