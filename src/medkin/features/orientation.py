"""Gradient directions, binned."""

import math

import torch
from torch import Tensor


def orientation_bins(down: Tensor, right: Tensor, count: int, start: float = 0) -> Tensor:
    """Each gradient's bin, as int32, among `count` equal bins of half a turn. Bin 0 begins `start` bins from 0°."""
    # The 2 makes every angle positive; the nudge keeps an angle that lies on an edge in the upper bin.
    half_turns = torch.atan2(down, right).div_(math.pi).add_(2 + 1e-5 - start / count).frac_()
    return half_turns.mul_(count).clamp_(max=count - 1).int()
