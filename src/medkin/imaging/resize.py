"""The one resize rule."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor


@lru_cache(256)
def taps(length: int, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each of `size` new rows, the old rows that it covers and their weights: a triangle, widened to antialias."""
    reach = max(1.0, length / size)
    centres = (torch.arange(size, dtype=torch.float64)[:, None] + 0.5) * length / size - 0.5
    rows = (centres - reach).floor() + 1 + torch.arange(math.ceil(2 * reach))
    weights = (1 - (rows - centres).abs() / reach).clamp_min(0) * ((rows >= 0) & (rows < length))
    weights /= weights.sum(1, keepdim=True)
    return rows.clamp(0, length - 1).to(device, torch.long), weights.to(device, torch.float32)


def resize(images: Tensor, size: int) -> Tensor:
    """Resample the whole of each picture, (B, C, H, W), to size × size: bilinear, antialiased, nothing cut or added.

    On the CPU, summing whole rows is up to three times as quick as `F.interpolate`, which it equals.
    """
    if images.shape[-2:] == (size, size):
        return images

    def down(plane: Tensor) -> Tensor:
        rows, weights = taps(len(plane), size, plane.device)
        return F.embedding_bag(rows, plane.contiguous(), mode="sum", per_sample_weights=weights).T

    return torch.stack([down(down(plane)) for plane in images.flatten(0, 1)]).unflatten(0, images.shape[:2])


def resize_mask(masks: Tensor, size: int) -> Tensor:
    """A pixel is in the new mask if at least half of what it covers was in the old."""
    return resize(masks.float(), size) >= 0.5
