"""Grey images and grey levels. Decoding uses these, so they do without Kornia, which is slow to import."""

from torch import Tensor

LUMINANCE_WEIGHTS = (0.2125, 0.7154, 0.0721)


def to_grey(images: Tensor) -> Tensor:
    """(B, C, H, W) → (B, 1, H, W): the luminance of RGB, and the mean of any other number of channels."""
    if images.shape[1] != 3:
        return images if images.shape[1] == 1 else images.mean(1, keepdim=True)
    red, green, blue = images.split(1, dim=1)
    return green + LUMINANCE_WEIGHTS[0] * (red - green) + LUMINANCE_WEIGHTS[2] * (blue - green)


def quantise(values: Tensor, levels: int = 256) -> Tensor:
    """[0, 1] → int32 levels: round to 8 bits as scikit-image does, then merge runs of 256 / `levels` values."""
    byte = (values * 255).add_(0.5).clamp_(0, 255).int()
    return byte if levels == 256 else byte.mul_(levels).bitwise_right_shift_(8)
