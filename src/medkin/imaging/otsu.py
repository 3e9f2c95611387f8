"""Multi-level Otsu thresholds, found exactly."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from medkin.imaging.grey import quantise
from medkin.imaging.pixels import histogram


def otsu_thresholds(grey: Tensor, classes: int = 3, mask: Tensor | None = None) -> Tensor:
    """Grey images (B, 1, H, W) → rising 8-bit thresholds (B, classes − 1), each the last level of its class.

    With fewer distinct levels than classes, darker classes stay empty, and their threshold may be −1.
    """
    counts = histogram(quantise(grey), 256, mask).double()
    mass = pad(counts.cumsum(1), (1, 0))
    moment = pad((counts * torch.arange(256, device=grey.device)).cumsum(1), (1, 0))

    # Between-class variance is a sum of moment² / mass over the classes, so dynamic programming maximises it:
    # best[end] is the greatest sum for the levels below `end`, cut into the classes placed so far.
    best, starts = _spread(moment, mass), []
    if classes > 2:
        spans = _spread(moment[:, :, None] - moment[:, None], mass[:, :, None] - mass[:, None])
        spans += torch.full_like(spans[0], -torch.inf).triu_(1)  # no class starts past its end
        for _ in range(classes - 2):
            best, start = (spans + best[:, None]).max(2)
            starts.append(start)
    above = mass[:, -1:] - mass
    total = (best + _spread(moment[:, -1:] - moment, above)).masked_fill(above == 0, -torch.inf)
    cuts = [total.argmax(1, keepdim=True)]
    for start in reversed(starts):
        cuts.append(start.gather(1, cuts[-1]))
    return torch.cat(cuts[::-1], dim=1).int() - 1


def brightest_class(grey: Tensor, classes: int = 3, mask: Tensor | None = None) -> Tensor:
    """The pixels of the mask above the last Otsu threshold, as bool (B, 1, H, W)."""
    region = quantise(grey) > otsu_thresholds(grey, classes, mask)[:, -1, None, None, None]
    return region if mask is None else region & mask


def _spread(moment: Tensor, mass: Tensor) -> Tensor:
    return moment.square().div_(mass.clamp(min=1))
