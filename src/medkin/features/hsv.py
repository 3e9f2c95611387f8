"""Hue, saturation and value, each in [0, 1] as in scikit-image."""

import torch
from torch import Tensor

from medkin.imaging.pixels import exceeds

HSV_CHANNELS = ("hue", "saturation", "value")


def to_hsv(images: Tensor) -> Tensor:
    """(B, 1 or 3, H, W) → (B, 3, H, W). Grey has hue 0 and saturation 0."""
    if images.shape[1] == 1:
        zeros = torch.zeros_like(images)
        return torch.cat([zeros, zeros, images], dim=1)
    red, green, blue = images.split(1, dim=1)
    value, least = images.amax(1, keepdim=True), images.amin(1, keepdim=True)
    chroma = value - least
    # The way round the colour hexagon from red, by the shorter side, is this one sum in all six sectors.
    arc = (green - least).add_(blue - least).add_(value - red).div_(chroma.clamp(min=1e-12).mul_(6))
    hue = exceeds(blue, green).sub_(arc).abs_()
    return torch.cat([hue, chroma.div_(torch.maximum(value, chroma).clamp_(min=1e-12)), value], dim=1)
