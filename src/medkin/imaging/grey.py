"""Grey images and grey levels, defined once for descriptors and regions."""

import torch
from torch import Tensor


def to_grey(images: Tensor) -> Tensor:
    """(B, C, H, W) → (B, 1, H, W): scikit-image's luminance for RGB, and the mean of any other number of channels."""
    if images.shape[1] == 1:
        return images
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    red, green, blue = images.split(1, dim=1)
    # Written around green so that three equal channels come back unchanged, to the last bit.
    return green + 0.2125 * (red - green) + 0.0721 * (blue - green)


def quantise(values: Tensor, levels: int) -> Tensor:
    """Cut [0, 1] into equal bins, as int32. With 256 levels, v / 255 falls in bin v."""
    return (values * levels).clamp_(0, levels - 1).to(torch.int32)
