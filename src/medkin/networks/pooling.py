"""From the features of a case's or patient's items to one row for the unit."""

import torch
from torch import Tensor, nn

STATISTICS = ("mean", "max", "min")


def pool_mean(features: Tensor, weights: Tensor) -> Tensor:
    """One unit's (N, F) → (F,), with `weights` (N,) from 0 to 1."""
    return weights / weights.sum() @ features


def pool_statistics(features: Tensor, weights: Tensor) -> Tensor:
    """One unit's (N, F) → (3 F,): each feature's `STATISTICS`, side by side.

    An item departs from the mean only by its weight, or the slices at a volume's ends would give most extremes.
    """
    mean = pool_mean(features, weights)
    departures = (features - mean).mul_(weights[:, None])
    return torch.stack([mean, mean + departures.amax(0), mean + departures.amin(0)], 1).flatten()


def with_one_item(pooled: Tensor, features: Tensor, weights: Tensor, total: Tensor) -> Tensor:
    """A row for each of some items (N, F): their unit's `pooled` mean or statistics, had only that item left the mean.

    `total` is the weight of all the unit's items.
    """
    mean = pooled.view(features.shape[1], -1)[:, 0]
    departures = (features - mean) * weights[:, None]
    moves = torch.stack([departures / total, departures.clamp_min(0), departures.clamp_max(0)], 2)
    return (mean[:, None] + moves[..., : len(pooled) // len(mean)]).flatten(1)


class Attention(nn.Module):
    """Gated attention (Ilse et al. 2018). It starts as the weighted mean."""

    def __init__(self, width: int, hidden: int = 64) -> None:
        super().__init__()
        self.inner = nn.Linear(width, 2 * hidden)
        self.score = nn.Parameter(torch.zeros(hidden))

    def forward(self, features: Tensor, weights: Tensor) -> Tensor:
        """Each item's share of each unit, (B, N), from the items' features (N, F) and `weights`, 0 outside the unit."""
        values, gates = self.inner(features).chunk(2, 1)
        return (((values.tanh() * gates.sigmoid()) @ self.score).float() + weights.log()).softmax(1)
