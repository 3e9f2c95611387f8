"""Moments of the values in a region, and of positions along an axis. An empty region gives zeros."""

import torch
from torch import Tensor

from medkin.imaging.pixels import as_number


def masked_mean(maps: Tensor, mask: Tensor | None) -> Tensor:
    """Maps (B, K, H, W) → their means (B, K) within the mask."""
    if mask is None:
        return maps.mean((2, 3))
    inside = as_number(mask)
    return (maps * inside).sum((2, 3)) / inside.sum((2, 3)).clamp(min=1)


def central_moments(maps: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Maps (B, K, H, W) → the mean and the second, third and fourth central moments, each (B, K)."""
    mean = masked_mean(maps, mask)
    centred = maps - mean[..., None, None]
    # A second pass removes the mean's rounding error, so that a flat region has moments of exactly 0.
    error = masked_mean(centred, mask)
    centred -= error[..., None, None]
    squares = centred * centred
    second, third = masked_mean(squares, mask), masked_mean(centred.mul_(squares), mask)
    return mean + error, second, third, masked_mean(squares.mul_(squares), mask)


def centre_and_variance(profile: Tensor) -> tuple[Tensor, Tensor]:
    """Pixel counts along an axis (..., N) → the mean and variance of their position, in float64."""
    profile = profile.double()
    weights = profile / profile.sum(-1, keepdim=True).clamp(min=1)
    position = torch.arange(profile.shape[-1], device=profile.device)
    centre = (weights * position).sum(-1)
    return centre, (weights * (position - centre[..., None]) ** 2).sum(-1)
