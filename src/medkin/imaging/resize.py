"""The one resize rule."""

import torch.nn.functional as F
from torch import Tensor


def resize(images: Tensor, size: int) -> Tensor:
    """Resample the whole of each picture, (B, C, H, W), to size × size: bilinear, antialiased, nothing cut or added."""
    if images.shape[-2:] == (size, size):
        return images
    return F.interpolate(images, (size, size), mode="bilinear", antialias=True)


def resize_mask(masks: Tensor, size: int) -> Tensor:
    """A pixel is in the new mask if at least half of what it covers was in the old."""
    return resize(masks.float(), size) >= 0.5
