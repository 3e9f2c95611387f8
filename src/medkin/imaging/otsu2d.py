"""Two-dimensional Otsu: a threshold on each pixel's grey level and another on the mean of its 3×3 window."""

import kornia
import torch
from torch import Tensor

from medkin.imaging.grey import quantise
from medkin.imaging.pixels import histogram

PARTICLES, ITERATIONS = 32, 40
INERTIA, PULL = 0.7298, 1.4962  # the usual constriction coefficients, under which a swarm converges


def otsu_2d(grey: Tensor, mask: Tensor | None = None, swarm: bool = False) -> tuple[Tensor, Tensor]:
    """Grey images (B, 1, H, W) → 8-bit thresholds (B, 2), and the pixels above either as bool (B, 1, H, W).

    The search is exact, or by a particle swarm with a fixed seed.
    """
    levels = quantise(grey)
    means = quantise(kornia.filters.box_blur(grey, 3, "replicate", separable=False))
    scatter = between_class_scatter(histogram(means.add(levels, alpha=256), 256 * 256, mask).view(-1, 256, 256))
    best = (_swarm(scatter) if swarm else scatter.flatten(1).argmax(1)).int()
    level, mean = best // 256, best % 256
    bright = (levels > level[:, None, None, None]) | (means > mean[:, None, None, None])
    return torch.stack([level, mean], dim=1), bright if mask is None else bright & mask


def between_class_scatter(counts: Tensor) -> Tensor:
    """The trace of the between-class scatter, up to a factor, for each pair of thresholds of a joint histogram."""
    counts = counts.double()
    steps = torch.arange(counts.shape[1], dtype=counts.dtype, device=counts.device)
    mass = counts.cumsum(2).cumsum_(1)
    total = mass[:, -1:, -1:]
    scatter = torch.zeros_like(mass)
    for position in (steps[:, None], steps):
        moment = (counts * position).cumsum_(2).cumsum_(1)
        gap = (moment * total).sub_(mass * moment[:, -1:, -1:])
        scatter.addcmul_(gap, gap)
    return scatter.div_((total - mass).mul_(mass).clamp_(min=1))


def _swarm(scatter: Tensor) -> Tensor:
    """The flat index of the best place that a swarm finds. Every image's swarm draws the same random numbers."""
    generator = torch.Generator().manual_seed(0)
    draws = torch.rand(ITERATIONS + 1, 2, PARTICLES, 2, generator=generator).to(scatter.device)
    position = (255 * draws[0, 0]).expand(len(scatter), -1, -1)
    velocity, own_best = torch.zeros_like(position), position
    own_score = scatter.new_full(position.shape[:2], -1)
    for own_pull, shared_pull in PULL * draws[1:]:
        score = scatter.flatten(1).gather(1, _index(position))
        own_best = torch.where((score > own_score)[..., None], position, own_best)
        own_score = own_score.maximum(score)
        swarm_best = own_best.take_along_dim(own_score.argmax(1)[:, None, None], dim=1)
        velocity = INERTIA * velocity + own_pull * (own_best - position) + shared_pull * (swarm_best - position)
        position = (position + velocity).clamp(0, 255)
    return _index(swarm_best)[:, 0]


def _index(position: Tensor) -> Tensor:
    row, column = position.round().long().unbind(-1)
    return 256 * row + column
