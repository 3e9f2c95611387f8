"""Eigenvalues of the Gaussian Hessian, by banded matrix products.

A filter along an axis is a matrix. Applied a block of rows at a time it touches only its band, and runs at the speed of
a matrix product, about twice that of a convolution. It also holds scikit-image's symmetric edges, which Kornia lacks.
"""

import math
from collections.abc import Iterator
from functools import lru_cache

import kornia
import torch
from torch import Tensor

BLOCK = 32  # outputs of one product: fewer waste less outside the band, and more cost fewer calls
REACH = 5  # in σ; the weights beyond it sum to about 1e-5


def hessian_eigenvalues(grey: Tensor, sigma: float) -> tuple[Tensor, Tensor]:
    """Grey images (B, 1, H, W) → the greater and lesser eigenvalue of σ² times the Hessian, each (B, 1, H, W)."""
    batch, _, height, width = grey.shape
    # Centring makes a flat image exactly 0. In the order (H, B, W), either axis is filtered by a plain 2-D product.
    middle = (grey.amin((2, 3), keepdim=True) + grey.amax((2, 3), keepdim=True)) / 2
    planes = (grey - middle).permute(2, 0, 1, 3).reshape(height, batch * width)
    halfway, hessian = torch.empty_like(planes), planes.new_empty(3, height * batch, width)
    downs, acrosses = list(_blocks(height, sigma, grey.device)), list(_blocks(width, sigma, grey.device))
    for entry, (down, across) in zip(hessian, [(0, 3), (1, 2), (3, 0)], strict=True):
        for outputs, inputs, filters in downs:
            torch.mm(filters[down], planes[inputs], out=halfway[outputs])
        rows = halfway.view(height * batch, width)
        for outputs, inputs, filters in acrosses:
            torch.mm(rows[:, inputs], filters[across].T, out=entry[:, outputs])
    yy, xy, xx = hessian.view(3, height, batch, 1, width).permute(0, 2, 3, 1, 4)
    mean = torch.lerp(yy, xx, 0.5)
    radius = yy.sub_(mean).square_().addcmul_(xy, xy).sqrt_()
    return mean + radius, mean.sub_(radius)


def _blocks(length: int, sigma: float, device: torch.device) -> Iterator[tuple[slice, slice, tuple[Tensor, ...]]]:
    """For each block along an axis: its outputs, the inputs that reach them, and the filters between the two."""
    reach = math.ceil(REACH * sigma) + 1
    for start in range(0, length, BLOCK):
        stop = min(start + BLOCK, length)
        first, last = max(start - reach, 0), min(stop + reach, length)
        yield slice(start, stop), slice(first, last), _filters(last - first, start - first, stop - first, sigma, device)


@lru_cache(maxsize=512)
def _filters(length: int, start: int, stop: int, sigma: float, device: torch.device) -> tuple[Tensor, ...]:
    """Rows of the four products of a derivative and a blur, with reflected edges: DD, GD, DG and GG.

    Like scikit-image, the Hessian takes two passes of σ/√2, and reflects at the edges before each.
    """
    reach = math.ceil(REACH * sigma)
    offsets = torch.arange(-reach, reach + 1)
    weights = kornia.filters.get_gaussian_kernel1d(len(offsets), sigma / math.sqrt(2), dtype=torch.float64)[0]
    sources = (torch.arange(length)[:, None] + offsets) % (2 * length)
    sources = torch.minimum(sources, 2 * length - 1 - sources)
    derivative, blur = (
        weights.new_zeros(length, length).scatter_add_(1, sources, kernel.expand_as(sources))
        for kernel in (weights * offsets * 2 / sigma, weights)
    )
    products = (second[start:stop] @ first for first in (derivative, blur) for second in (derivative, blur))
    # Dropping the least weights keeps denormal numbers, which are slow, out of the products.
    return tuple((product * (product.abs() > 1e-10)).to(device, torch.float32) for product in products)
