"""Multi-level Otsu thresholds, by a search of every possible cut."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from medkin.imaging.compiled import compiled_loops
from medkin.imaging.grey import quantise
from medkin.imaging.pixels import histogram

BAND = 64  # ends tried at once: a band stays in cache, and skips the starts that lie past it
HISTOGRAMS = 32  # searched at once on the CPU, for the same reason


def otsu_thresholds(grey: Tensor, classes: int = 3, mask: Tensor | None = None) -> Tensor:
    """Grey images (B, 1, H, W) → rising 8-bit thresholds (B, classes − 1), each the last level of its class.

    With fewer distinct levels than classes, darker classes stay empty, and their threshold may be −1.
    """
    return _first_levels(_levels_and_histogram(grey, mask)[1], classes).int() - 1


def brightest_class(grey: Tensor, classes: int = 3, mask: Tensor | None = None) -> Tensor:
    """The pixels of the mask above the last Otsu threshold, as bool (B, 1, H, W)."""
    levels, counts = _levels_and_histogram(grey, mask)
    first = _first_levels(counts, classes)[:, -1, None, None, None]
    region = levels.ge_(first.byte()).view(torch.bool)  # Comparing in place is vectorised, and into bools is not.
    return region if mask is None else region.logical_and_(mask)


def _levels_and_histogram(grey: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    if loops := compiled_loops(grey):
        return loops.levels_and_histogram(grey, mask)
    levels = quantise(grey)
    return levels.byte(), histogram(levels, 256, mask)


def _first_levels(counts: Tensor, classes: int) -> Tensor:
    """From histograms (B, 256), the level at which each class but the darkest begins.

    Between-class variance is a sum of moment² / mass over the classes, so dynamic programming maximises it:
    best[k][end] is the greatest sum for the levels below `end`, cut into k + 1 classes.
    """
    if counts.is_cpu and len(counts) > HISTOGRAMS:
        return torch.cat([_first_levels(part, classes) for part in counts.split(HISTOGRAMS)])
    counts, levels = counts.double(), torch.arange(256, device=counts.device)
    total = counts.sum(1, keepdim=True)
    # Centred on the mean, the moments of all levels sum to 0, and float32 holds their differences well.
    centred = levels - (counts * levels).sum(1, keepdim=True) / total.clamp(min=1)
    below = pad(torch.stack([counts, counts * centred]).cumsum(2), (1, -1))
    brightest = (below[1] ** 2 / (total - below[0])).masked_fill(below[0] == total, -torch.inf)
    below = below.float()
    best = [below[1] ** 2 / below[0].clamp(min=1)]
    for _ in range(classes - 2):
        bands = [
            _with_class(best[-1][:, :stop], below[..., :stop], below[..., stop - BAND : stop])
            .tril_(stop - BAND)
            .amax(2)
            for stop in range(BAND, 257, BAND)
        ]
        best.append(torch.cat(bands, dim=1))
    cuts = [(best.pop() + brightest).argmax(1, keepdim=True)]
    while best:
        sums = _with_class(best.pop(), below, below.take_along_dim(cuts[0][None], dim=2))[:, 0]
        cuts.insert(0, (sums * (levels <= cuts[0])).argmax(1, keepdim=True))
    return torch.cat(cuts, dim=1)


def _with_class(best: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """(B, ends, starts): the best sum below a start, plus one class from there to an end.

    Starts and ends are each the mass and moment below them, (2, B, N).
    """
    mass, moment = ends[..., None] - starts[:, :, None]
    return moment.square_().div_(mass.clamp_(min=1)).add_(best[:, None])
