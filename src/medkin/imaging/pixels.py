"""Batched steps over pixels that regions and descriptors share, each in the form that torch runs fastest."""

import torch
from torch import Tensor
from torch.nn.functional import pad

# Pixels worked on at once. A CPU is quickest while the work stays in its cache; a GPU needs enough to fill it.
CPU_CHUNK, ACCELERATOR_CHUNK = 2**18, 2**22
MIN_IMAGE_PIXELS = 2**13  # below this many pixels, an image's tables of grey levels outweigh it


def chunk_pixels(device: torch.device, on_cpu: int | None = None) -> int:
    return (on_cpu or CPU_CHUNK) if device.type == "cpu" else ACCELERATOR_CHUNK


def chunks(images: Tensor, on_cpu: int | None = None) -> list[slice]:
    """Runs of a batch (B, C, H, W) that bound the working memory."""
    step = max(1, chunk_pixels(images.device, on_cpu) // max(images.shape[2] * images.shape[3], MIN_IMAGE_PIXELS))
    return [slice(start, start + step) for start in range(0, len(images), step)]


def as_number(mask: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """A bool tensor as 0 and 1. Casts from bytes are vectorised on the CPU, and casts from bools are not."""
    return mask.view(torch.uint8).to(dtype)


def exceeds(left: Tensor, right: Tensor | float) -> Tensor:
    """`left > right` as 0 and 1 in the type and shape of `left`, which the CPU vectorises."""
    return torch.gt(left, right, out=torch.empty_like(left))


def positive(values: Tensor) -> Tensor:
    """`values > 0`. On the CPU, NumPy vectorises a comparison into bools, and torch does not."""
    return torch.from_numpy(values.detach().numpy() > 0) if values.is_cpu else values > 0


def for_scattering(values: Tensor) -> Tensor:
    """The values in a type whose scattered sums, once back in float32, are the same on every call.

    A GPU's threads add in no fixed order. In float32 the rounding would vary, and could swap two close peaks.
    """
    return values.double() if values.is_cuda else values


def count_bins(bins: Tensor, mask: Tensor | None, min_length: int = 0) -> Tensor:
    """The count of each bin within the mask, up to the last that occurs, and for at least `min_length` bins."""
    if mask is None:
        return torch.bincount(bins.flatten(), minlength=min_length)
    # Sending the other pixels to a spare bin is far quicker than selecting by the mask.
    return count_bins((bins + 1).mul_(as_number(mask, bins.dtype)), None, min_length + 1)[1:]


def histogram(bins: Tensor, size: int, mask: Tensor | None = None) -> Tensor:
    """Counts (B, size) of each image's int32 bins (B, 1, H, W), within the mask."""
    starts = torch.arange(0, len(bins) * size, size, dtype=torch.int32, device=bins.device)
    return count_bins(bins + starts.view(-1, 1, 1, 1), mask, len(bins) * size).view(-1, size)


def normalised_histogram(bins: Tensor, size: int, mask: Tensor | None = None) -> Tensor:
    """The histogram as fractions of the counted pixels: all 0 where there is none."""
    counts = histogram(bins, size, mask).double()
    return counts / counts.sum(1, keepdim=True).clamp(min=1)


def neighbour_sums(planes: Tensor) -> tuple[Tensor, Tensor]:
    """The sums of each pixel's four neighbours at its sides, and of the four at its corners. Outside is 0."""
    # On one channel, slices are several times quicker than a convolution, and they also take bytes.
    padded = pad(planes, (1, 1, 1, 1))
    across = padded[..., :-2] + padded[..., 2:]
    sides = (padded[..., :-2, 1:-1] + padded[..., 2:, 1:-1]).add_(across[..., 1:-1, :])
    return sides, across[..., :-2, :] + across[..., 2:, :]
