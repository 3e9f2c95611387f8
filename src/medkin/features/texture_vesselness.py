"""Co-occurrence texture and ridge statistics of the brightest region."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from medkin.features.descriptor import Descriptor
from medkin.features.glcm import GLCM
from medkin.features.moments import central_moments
from medkin.features.ridges import SIGMAS, check_sigmas, frangi_response, meijering_response, sato_response, scale_space
from medkin.imaging.grey import to_grey
from medkin.imaging.otsu import brightest_class

RESPONSES = {"frangi": frangi_response, "sato": sato_response, "meijering": meijering_response}
PERCENTILES = {"p5": 5, "p10": 10, "median": 50, "p90": 90, "p95": 95}
STATISTICS = ("mean", "std", "skewness", "kurtosis", *PERCENTILES)
FLAT = 1e-6  # a map that varies less than this holds only rounding error, which has no shape worth reporting


class TextureVesselness(Descriptor):
    """After a 3×3 median: 5 GLCM properties, and 9 statistics of each of the Frangi, Sato and Meijering maps.

    They are taken within the mask, or else within the brightest of three Otsu classes.
    """

    def __init__(self, sigmas: Sequence[float] = SIGMAS, dark: bool = True) -> None:
        super().__init__()
        check_sigmas("TextureVesselness", sigmas)
        self.sigmas, self.dark = list(sigmas), dark
        self.texture = GLCM(256, ["homogeneity", "energy", "correlation", "dissimilarity", "entropy"], angles=[0])
        self.names = [f"texture_{name}" for name in self.texture.properties]
        self.names += [f"{ridge}_{statistic}" for ridge in RESPONSES for statistic in STATISTICS]

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        grey = median_3x3(to_grey(images))
        region = brightest_class(grey) if mask is None else mask
        scales = scale_space(grey, self.sigmas, self.dark)
        maps = torch.cat([response(scales) for response in RESPONSES.values()], dim=1)
        mean, variance, third, fourth = central_moments(maps, region)
        varies = variance > FLAT**2
        skewness = torch.where(varies, third / variance**1.5, 0)
        kurtosis = torch.where(varies, fourth / variance**2 - 3, 0)
        moments = torch.stack([mean, variance.sqrt(), skewness, kurtosis], dim=2)
        statistics = torch.cat([moments, percentiles(maps, region, list(PERCENTILES.values()))], dim=2)
        return torch.cat([self.texture.describe(grey, region), statistics.flatten(1)], dim=1)


def median_3x3(grey: Tensor) -> Tensor:
    """Sort each column of three; the median of nine is then the middle of three candidates. Edges repeat."""
    above, centre, below = _thirds(pad(grey, (1, 1, 1, 1), mode="replicate"), 2)
    lows = _thirds(above.minimum(centre).minimum(below), 3)
    highs = _thirds(above.maximum(centre).maximum(below), 3)
    middles = _thirds(_middle(above, centre, below), 3)
    greatest_low, least_high = lows[0].maximum(lows[1]).maximum(lows[2]), highs[0].minimum(highs[1]).minimum(highs[2])
    return _middle(greatest_low, _middle(*middles), least_high)


def percentiles(maps: Tensor, region: Tensor, percents: list[int]) -> Tensor:
    """Percentiles (B, K, P) of non-negative maps (B, K, H, W) within a region, interpolated as NumPy does."""
    batch, count = maps.shape[:2]
    image, place = region.flatten(1).nonzero().unbind(1)
    if not len(image):
        return maps.new_zeros(batch, count, len(percents))
    # Non-negative floats order as their bits do. With each map's number above those bits, one sort of integers, which
    # is a radix sort, orders every map of every image.
    numbers = image * count + torch.arange(count, device=maps.device)[:, None]
    values = maps.flatten().index_select(0, (numbers * region[0].numel() + place).flatten())
    keys = values.abs_().view(torch.int32).long().add_(numbers.flatten(), alpha=2**31).sort().values
    sizes = torch.bincount(image, minlength=batch).repeat_interleave(count)[:, None]
    ranks = (sizes - 1).clamp(min=0) * torch.tensor(percents, dtype=torch.float64, device=maps.device) / 100
    starts = sizes.cumsum(0) - sizes
    below, above = (
        (keys[(starts + rank.long()).clamp(max=len(keys) - 1)] % 2**31).int().view(torch.float32)
        for rank in (ranks.floor(), ranks.ceil())
    )
    return (torch.lerp(below, above, ranks.frac().float()) * (sizes > 0)).view(batch, count, -1)


def _thirds(padded: Tensor, axis: int) -> list[Tensor]:
    return [padded.narrow(axis, start, padded.shape[axis] - 2) for start in range(3)]


def _middle(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    return a.maximum(b).clamp_(max=c).clamp_(min=a.minimum(b))
