"""Colour moments of the HSV channels."""

import torch
from torch import Tensor

from medkin.features.descriptor import Descriptor
from medkin.features.moments import central_moments
from medkin.imaging.colour import HSV_CHANNELS, to_hsv

MOMENTS = ("mean", "variance", "std", "skew", "kurtosis", "smoothness")


class ColourMoments(Descriptor):
    """Six moments of each HSV channel. `skew` and `kurtosis` are roots of the central moments, not ratios."""

    def __init__(self) -> None:
        super().__init__()
        self.names = [f"moments_{channel}_{moment}" for channel in HSV_CHANNELS for moment in MOMENTS]

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        mean, variance, third, fourth = central_moments(to_hsv(images), mask)
        skew = third.sign() * third.abs() ** (1 / 3)
        smoothness = variance / (1 + variance)
        return torch.stack([mean, variance, variance.sqrt(), skew, fourth**0.25, smoothness], dim=2).flatten(1)
