"""Tamura's coarseness and directionality."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from medkin.features.descriptor import Descriptor
from medkin.features.gradients import central_differences, orientation_bins
from medkin.features.moments import masked_mean
from medkin.imaging.colour import luminance
from medkin.imaging.pixels import exceeds, normalised_histogram

WINDOWS = (1, 2, 4, 8, 16, 32)
DIRECTIONS = 16
EDGE = 11.75 / 255  # a gradient of 12 grey levels or more, with room for rounding
TIE = 1e-6  # differences between windows that are closer than this are equal but for rounding


class Tamura(Descriptor):
    """Coarseness, in pixels, and directionality, which is 1 when every edge runs one way."""

    def __init__(self) -> None:
        super().__init__()
        self.names = ["tamura_coarseness", "tamura_directionality"]

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        grey = luminance(images)
        return torch.stack([masked_mean(best_window(grey), mask)[:, 0], directionality(grey, mask)], dim=1)


def best_window(grey: Tensor) -> Tensor:
    """At each pixel, the largest window size at which the means of two windows that meet there differ most."""
    (height, width), margin = grey.shape[2:], WINDOWS[-1]
    sums = pad(grey, (margin,) * 4, mode="replicate")  # of the window whose top left corner is at each place
    strongest, best = torch.zeros_like(grey), torch.zeros_like(grey)
    for size in WINDOWS:
        if size > 1:
            sums = sums[:, :, : -size // 2] + sums[:, :, size // 2 :]
            sums = sums[..., : -size // 2] + sums[..., size // 2 :]
        before, centred = margin - size, margin - size // 2
        rows, columns = sums.narrow(2, centred, height), sums.narrow(3, centred, width)
        across = (rows.narrow(3, margin, width) - rows.narrow(3, before, width)).abs_()
        down = (columns.narrow(2, margin, height) - columns.narrow(2, before, height)).abs_()
        difference = across.clamp_(min=down).div_(size**2)
        best.clamp_(min=exceeds(difference, strongest - TIE).mul_(size))
        strongest.clamp_(min=difference)
    return best


def directionality(grey: Tensor, mask: Tensor | None) -> Tensor:
    """One less the mean squared angle from each edge to the commonest direction, in right angles; 0 with no edge."""
    down, right = central_differences(pad(grey, (1, 1, 1, 1), mode="replicate"))
    down = (down[..., 1:-1, :-2] + down[..., 1:-1, 2:]).add_(down[..., 1:-1, 1:-1])  # half of Prewitt's operator
    right = (right[..., :-2, 1:-1] + right[..., 2:, 1:-1]).add_(right[..., 1:-1, 1:-1])
    edges = down.abs().add_(right.abs()) > EDGE
    bins = orientation_bins(down, right, DIRECTIONS, start=-0.5)
    frequencies = normalised_histogram(bins, DIRECTIONS, edges if mask is None else edges & mask)
    steps = (torch.arange(DIRECTIONS, device=grey.device) - frequencies.argmax(1, keepdim=True)).abs()
    angle = torch.minimum(steps, DIRECTIONS - steps) / (DIRECTIONS / 2)
    return (frequencies * (1 - angle**2)).sum(1)
