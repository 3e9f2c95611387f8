"""Image gradients and their directions."""

import math

import kornia
import torch
from torch import Tensor


def central_differences(planes: Tensor) -> tuple[Tensor, Tensor]:
    """Planes (..., H, W) → the gradient downwards and rightwards, each (..., H, W). Edges repeat."""
    # Kornia's 3-D gradient subtracts slices, where its 2-D one convolves: it is exact, and far quicker on the CPU.
    right, down, _ = kornia.filters.spatial_gradient3d(planes.flatten(0, -3)[None, None])[0, 0]
    return down.view_as(planes), right.view_as(planes)


def orientation_bins(down: Tensor, right: Tensor, count: int, start: float = 0) -> Tensor:
    """Each gradient's bin, as int32, among `count` equal bins of half a turn. Bin 0 begins `start` bins from 0°."""
    # The 2 makes every angle positive; the nudge keeps an angle that lies on an edge in the upper bin.
    half_turns = torch.atan2(down, right).div_(math.pi).add_(2 + 1e-5 - start / count).frac_()
    return half_turns.mul_(count).clamp_(max=count - 1).int()
