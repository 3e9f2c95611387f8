"""The IBSI's features of the grey-level co-occurrence matrix (3.6)."""

import math

import torch
from torch import Tensor

from medkin.features.glcm import Pairs, count_pairs
from medkin.features.radiomics.first_order import entropy

NAMES = (
    *("joint_maximum", "joint_average", "joint_variance", "joint_entropy"),
    *("difference_average", "difference_variance", "difference_entropy", "sum_average", "sum_entropy"),
    *("angular_second_moment", "contrast", "inverse_difference", "inverse_difference_normalised"),
    *("inverse_difference_moment", "inverse_difference_moment_normalised", "inverse_variance"),
    *("correlation", "autocorrelation", "cluster_tendency", "cluster_shade", "cluster_prominence"),
    *("information_correlation_1", "information_correlation_2"),
)
POSITIVE = {
    *("joint_maximum", "joint_variance", "difference_average", "difference_variance", "angular_second_moment"),
    *("contrast", "autocorrelation", "cluster_tendency", "cluster_prominence"),
}


def glcm(lines: Tensor, highest: Tensor, size: int) -> Tensor:
    """(P, F) from rows (P, M) of grey levels below `size`, where 0 is a break. `highest` (P) is the IBSI's Ng."""
    pairs = Pairs(count_pairs(lines[:, None], size, [(0, 1)], lines[:, None].bool()))
    gaps, total = pairs.gaps, pairs.total.T
    folded, by_gap = pairs.counts[0].transpose(0, 1) / total[..., None], pairs.by_gap[0].T / total
    low, gap = torch.arange(size, device=lines.device), torch.arange(len(gaps), device=lines.device)[:, None]

    def shares_of(value: Tensor) -> Tensor:
        cells = value.flatten().expand(len(lines), -1)
        return folded.new_zeros(len(lines), 3 * size).scatter_add_(1, cells, folded.flatten(1))

    by_sum, by_level = shares_of(2 * low + gap), (shares_of(low + gap)[:, :size] + folded.sum(1)) / 2
    sums = torch.arange(3 * size, dtype=gaps.dtype, device=gaps.device)
    sum_average, difference_average, contrast = by_sum @ sums, pairs.dissimilarity()[0], pairs.contrast()[0]
    tendency, shade, prominence = ((by_sum * (sums - sum_average[:, None]) ** power).sum(1) for power in (2, 3, 4))
    joint_entropy, level_entropy = pairs.entropy()[0] / math.log(2), entropy(by_level)
    information = (2 * level_entropy - joint_entropy).clamp(min=0)
    relative = gaps / highest[:, None]
    features = {
        # A share off the diagonal is split between two cells of the whole matrix.
        "joint_maximum": torch.maximum(folded[:, 0].amax(1), folded.amax((1, 2)) / 2),
        "joint_average": sum_average / 2,
        "joint_variance": (tendency + contrast) / 4,
        "joint_entropy": joint_entropy,
        "difference_average": difference_average,
        "difference_variance": (by_gap * (gaps - difference_average[:, None]) ** 2).sum(1),
        "difference_entropy": entropy(by_gap),
        "sum_average": sum_average,
        "sum_entropy": entropy(by_sum),
        "angular_second_moment": pairs.asm()[0],
        "contrast": contrast,
        "inverse_difference": pairs.inverse_difference()[0],
        "inverse_difference_normalised": (by_gap / (1 + relative)).sum(1),
        "inverse_difference_moment": pairs.homogeneity()[0],
        "inverse_difference_moment_normalised": (by_gap / (1 + relative**2)).sum(1),
        "inverse_variance": by_gap[:, 1:] @ gaps[1:] ** -2,
        "correlation": pairs.correlation()[0],
        "autocorrelation": (sum_average**2 + tendency - contrast) / 4,
        "cluster_tendency": tendency,
        "cluster_shade": shade,
        "cluster_prominence": prominence,
        "information_correlation_1": torch.where(level_entropy > 0, -information / level_entropy, 0),
        "information_correlation_2": (1 - (-2 * information).exp()).sqrt(),
    }
    return torch.stack([features[name] for name in NAMES], 1)
