"""Batched steps over pixels that regions and descriptors share, each in the form that torch runs fastest."""

import torch
from torch import Tensor
from torch.nn.functional import pad

# Pixels worked on at once. A CPU makes many passes quickest over a chunk that fits its cache, and a few passes quickest
# over a chunk large enough to outweigh the cost of the calls. A GPU needs enough to fill it.
MANY_PASSES, FEW_PASSES, ACCELERATOR = 2**17, 2**20, 2**22
# The most images at once, since each has tables of grey levels however small it is.
CPU_IMAGES, ACCELERATOR_IMAGES = 32, 512


def chunk_pixels(device: torch.device, on_cpu: int = MANY_PASSES) -> int:
    return on_cpu if device.type == "cpu" else ACCELERATOR


def chunks(images: Tensor, on_cpu: int = MANY_PASSES) -> list[slice]:
    """Runs of a batch (B, C, H, W) that bound the working memory."""
    most = CPU_IMAGES if images.device.type == "cpu" else ACCELERATOR_IMAGES
    step = max(1, min(most, chunk_pixels(images.device, on_cpu) // (images.shape[2] * images.shape[3])))
    return [slice(start, start + step) for start in range(0, len(images), step)]


def as_number(mask: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """A bool tensor as 0 and 1. Casts from bytes are vectorised on the CPU, and casts from bools are not."""
    return mask.view(torch.uint8).to(dtype)


def exceeds(left: Tensor, right: Tensor | float) -> Tensor:
    """`left > right` as 0 and 1 in the type and shape of `left`, which the CPU vectorises."""
    return torch.gt(left, right, out=torch.empty_like(left))


def histogram(bins: Tensor, size: int, mask: Tensor | None = None) -> Tensor:
    """Counts (B, size) of each image's int32 bins (B, ...), within the mask."""
    batch = len(bins)
    if mask is not None:
        return histogram((bins + 1).mul_(as_number(mask, torch.int32)), size + 1)[:, 1:]
    bins = bins.flatten(1)
    if batch > 1:
        bins = bins + torch.arange(0, batch * size, size, dtype=torch.int32, device=bins.device)[:, None]
    return torch.bincount(bins.flatten(), minlength=batch * size).view(batch, size)


def shares(bins: Tensor, size: int, mask: Tensor | None = None) -> Tensor:
    """The histogram as shares of the counted pixels: all 0 where there is none."""
    counts = histogram(bins, size, mask).double()
    return counts / counts.sum(1, keepdim=True).clamp(min=1)


def box_sum(padded: Tensor) -> Tensor:
    """The sum of every 3×3 window: (..., H + 2, W + 2) → (..., H, W)."""
    rows = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    return (rows[..., :-2] + rows[..., 1:-1]).add_(rows[..., 2:])


def neighbour_sums(planes: Tensor) -> tuple[Tensor, Tensor]:
    """The sums of each pixel's four neighbours at its sides, and of the four at its corners. Outside is 0."""
    padded = pad(planes, (1, 1, 1, 1))
    across = padded[..., :-2] + padded[..., 2:]
    sides = (padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1]).add_(across[..., 1:-1, :])
    return sides, across[..., :-2, :] + across[..., 2:, :]
