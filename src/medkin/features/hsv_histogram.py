"""The 32-bin HSV histogram."""

import torch
from torch import Tensor

from medkin.features.descriptor import Descriptor
from medkin.imaging.colour import to_hsv
from medkin.imaging.pixels import exceeds, normalised_histogram

HUE_CUTS = (20, 40, 75, 155, 190, 270, 295, 315)
# Many 8-bit colours lie exactly on a cut. These margins, finer than such colours' steps, keep rounding from deciding.
HUE_MARGIN, HALF = 2e-3, 0.5 + 1e-6


class HSVHistogram(Descriptor):
    """The fraction of pixels in bin 4H + 2S + V, of 8 unequal hues and the halves of saturation and value."""

    hue_bins: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.names = [f"hsv_h{h}_s{s}_v{v}" for h in range(8) for s in range(2) for v in range(2)]
        hue_bins = torch.bucketize(torch.arange(361), torch.tensor(HUE_CUTS), right=True) % 8
        self.register_buffer("hue_bins", hue_bins, persistent=False)

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        hue, saturation, value = to_hsv(images).split(1, dim=1)
        # Counting whole degrees and merging them afterwards spares a search of the cuts for every pixel.
        degrees = (hue * 360).add_(HUE_MARGIN).floor_()
        fine = exceeds(value, HALF).add_(exceeds(saturation, HALF), alpha=2).add_(degrees, alpha=4)
        by_degree = normalised_histogram(fine.int(), 361 * 4, mask).view(-1, 361, 4)
        hue_bins = self.hue_bins.to(images.device)
        return by_degree.new_zeros(len(images), 8, 4).index_add_(1, hue_bins, by_degree).flatten(1)
