"""Statistics of a region's intensities (IBSI 3.3), and of their histogram (3.4)."""

import numpy as np
import torch
from torch import Tensor

NAMES = (
    *("mean", "variance", "skewness", "kurtosis", "minimum", "percentile_10", "median", "percentile_90", "maximum"),
    *("interquartile_range", "range", "mean_absolute_deviation", "robust_mean_absolute_deviation"),
    *("energy", "root_mean_square", "entropy", "uniformity"),
)
POSITIVE = {"variance", *NAMES[NAMES.index("interquartile_range") :]} - {"entropy"}


def first_order(values: Tensor, histogram: Tensor) -> Tensor:
    """(C, F) from the voxels' values (C, N), and the counts (C, levels) of their grey levels."""
    # NumPy's sort is vectorised on the CPU, and torch's is not.
    values = (torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values).double()
    ranks = values.new_tensor([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1]) * (values.shape[1] - 1)
    low, p10, p25, median, p75, p90, high = values[:, ranks.long()].lerp(values[:, ranks.ceil().long()], ranks.frac()).T
    mean = values.mean(1)
    centred = values - mean[:, None]
    squares = centred.square()
    variance, varied = squares.mean(1), high > low
    skewness = torch.where(varied, (squares * centred).mean(1) / variance**1.5, 0)
    kurtosis = torch.where(varied, squares.square().mean(1) / variance**2 - 3, 0)
    middle = ((values >= p10[:, None]) & (values <= p90[:, None])).double()
    middle /= middle.sum(1, keepdim=True).clamp(min=1)
    robust = ((values - (values * middle).sum(1, keepdim=True)).abs_() * middle).sum(1)
    mean_square, shares = variance + mean**2, histogram / values.shape[1]
    spread = p75 - p25, high - low, centred.abs_().mean(1), robust
    sizes = mean_square * values.shape[1], mean_square.sqrt(), entropy(shares), shares.square().sum(1)
    return torch.stack([mean, variance, skewness, kurtosis, low, p10, median, p90, high, *spread, *sizes], 1)


def entropy(shares: Tensor) -> Tensor:
    """In bits, along the last axis."""
    return (shares * shares.clamp(min=1e-300).reciprocal().log2()).sum(-1)
