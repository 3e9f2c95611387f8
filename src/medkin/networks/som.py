"""Feature weights from a self-organising map, without labels."""

import torch
from torch import Tensor

from medkin.precision import full_float32


def som_weights(features: Tensor, side: int = 6, epochs: int = 20) -> Tensor:
    """(N, F) standardised → (F,): the fraction of each feature's variance that the best-matching units explain.

    The map is `side` × `side`, trained by Kohonen's batch rule with a shrinking Gaussian neighbourhood.
    """
    # With a unit for every few items the map would explain noise as well as structure.
    side = max(2, min(side, int((len(features) / 10) ** 0.5)))
    grid = torch.cartesian_prod(*[torch.arange(side, device=features.device)] * 2).to(features.dtype)
    grid_distances = (grid[:, None] - grid).square().sum(2)
    start = torch.randint(len(features), (side * side,), generator=torch.Generator().manual_seed(0))
    units = features[start]
    with full_float32(), torch.autocast(features.device.type, enabled=False):
        for epoch in range(epochs):
            radius = side / 2 * (0.6 / side) ** (epoch / (epochs - 1))
            neighbourhood = torch.exp(-grid_distances / (2 * radius**2))[torch.cdist(features, units).argmin(1)]
            units = neighbourhood.T @ features / neighbourhood.sum(0).clamp_min(1e-30)[:, None]
        residual = (features - units[torch.cdist(features, units).argmin(1)]).square().mean(0)
    variance = features.var(0, correction=0)
    return torch.where(variance > 0, 1 - residual / variance, 0).clamp(0, 1)
