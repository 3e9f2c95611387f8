"""Ridge regression in closed form, with its penalty chosen by cross-validation over patients."""

from typing import NamedTuple

import torch
from torch import Tensor

FOLDS = 10
# For features whose squares add up to about 1 an item. Of equally good penalties, the first is kept.
PENALTIES = (100.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
# The weights lie in the span of this many items' features (Nyström). Up to that many items, the solution is exact.
LANDMARKS = 2048
ROWS_AT_ONCE = 2048


class LinearHead(NamedTuple):
    """`features @ weight + bias` predicts. `held_out` (N, K) is each item's prediction from the other folds."""

    weight: Tensor
    bias: Tensor
    held_out: Tensor
    penalty: Tensor


def spread_rows(count: int, most: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))[:most]


def deal_folds(patients: Tensor) -> Tensor:
    """Each item's fold. A patient is in one."""
    distinct, owners = patients.unique(return_inverse=True)
    return (spread_rows(len(distinct), len(distinct)) % FOLDS).to(patients.device)[owners]


def fit_ridge(features: Tensor, wanted: Tensor, folds: Tensor) -> LinearHead:
    """(N, F) → (N, K), with the least squared error on held-out folds. An unknown, NaN, counts for nothing."""
    basis = span(features)
    reduced = features if basis is None else torch.cat([x @ basis for x in features.split(ROWS_AT_ONCE)])
    weight, held_out = (wanted.new_zeros(size, wanted.shape[1]) for size in (reduced.shape[1], len(wanted)))
    bias, penalty = wanted.new_zeros(2, wanted.shape[1])
    patterns, columns = wanted.isfinite().unique(dim=1, return_inverse=True)
    for place, known in enumerate(patterns.T):
        if known.any():
            own = (columns == place).nonzero()[:, 0]
            found = solve(reduced[known].double(), wanted[known][:, own].double(), folds[known])
            weight[:, own], bias[own], held_out[known.nonzero(), own], penalty[own] = (x.to(wanted) for x in found)
    return LinearHead(weight if basis is None else basis @ weight, bias, held_out, penalty)


def span(features: Tensor) -> Tensor | None:
    """Orthonormal columns (F, R) that span the landmarks. None where there are no more features than those."""
    if features.shape[1] <= min(len(features), LANDMARKS):
        return None
    landmarks = features[spread_rows(len(features), LANDMARKS)]
    gram = (landmarks @ landmarks.T).double()
    gram.diagonal().add_(1e-6 * gram.trace().clamp_min(1e-6) / len(gram) ** 0.5)  # Above float32's rounding.
    return torch.linalg.solve_triangular(torch.linalg.cholesky(gram).to(features), landmarks, upper=False).T


def solve(features: Tensor, wanted: Tensor, folds: Tensor) -> LinearHead:
    """One decomposition serves every penalty and fold: a fold's held-out errors are (I − H_ff)⁻¹ times its own."""
    count, centre, mean = len(features), features.mean(0), wanted.mean(0)
    centred = features - centre
    strengths, axes = torch.linalg.eigh(centred.T @ centred)
    scores = centred @ axes
    moments = scores.T @ (wanted - mean)
    members = [(folds == fold).nonzero()[:, 0] for fold in folds.unique()]

    def with_penalty(penalty: float) -> LinearHead:
        shrink = 1 / (strengths.clamp_min(0) + penalty)
        fitted = shrink[:, None] * moments
        errors, held_out = wanted - mean - scores @ fitted, mean.repeat(count, 1)
        for rows in members if len(members) > 1 else ():
            held_out[rows] = wanted[rows] - unlearned(scores[rows] * shrink.sqrt(), errors[rows], count)
        return LinearHead(axes @ fitted, mean - centre @ axes @ fitted, held_out, mean.new_tensor(penalty))

    return min(map(with_penalty, PENALTIES), key=lambda ridge: float((ridge.held_out - wanted).square().sum()))


def unlearned(roots: Tensor, errors: Tensor, count: int) -> Tensor:
    """(I − H)⁻¹ errors, where H = roots rootsᵀ + 1 / count, through whichever of its two forms is the smaller."""
    roots = torch.cat([roots, roots.new_full((len(roots), 1), count**-0.5)], 1)
    identity = torch.eye(min(roots.shape), dtype=roots.dtype, device=roots.device)
    if len(roots) <= roots.shape[1]:
        return torch.linalg.solve(identity - roots @ roots.T, errors)
    return errors + roots @ torch.linalg.solve(identity - roots.T @ roots, roots.T @ errors)
