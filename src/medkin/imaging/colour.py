"""Colour conversions for descriptors and regions, with scikit-image's weights and ranges."""

import math

import kornia
from torch import Tensor

from medkin.imaging.grey import LUMINANCE_WEIGHTS, to_grey

HSV_CHANNELS = ("hue", "saturation", "value")


def luminance(images: Tensor) -> Tensor:
    """(B, C, H, W) → (B, 1, H, W): the luminance of RGB, and the mean of any other number of channels."""
    if images.shape[1] != 3:
        return to_grey(images)
    green = images[:, 1:2]  # Measured from green, three equal channels come back unchanged, to the last bit.
    return kornia.color.rgb_to_grayscale(images - green, images.new_tensor(LUMINANCE_WEIGHTS)).add_(green)


def to_hsv(images: Tensor) -> Tensor:
    """(B, 1 or 3, H, W) → (B, 3, H, W), each channel in [0, 1]. Grey has hue 0 and saturation 0."""
    hsv = kornia.color.rgb_to_hsv(images.expand(-1, 3, -1, -1), eps=0)
    hsv[:, 0].div_(math.tau)
    hsv[:, 1].clamp_(0, 1)  # Resampling can leave a channel just below 0.
    return hsv
