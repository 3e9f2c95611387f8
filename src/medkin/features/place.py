"""Where a region lies in its picture, and how large it is."""

import torch
from torch import Tensor

from medkin.errors import UserError
from medkin.features.descriptor import Descriptor
from medkin.features.moments import centre_and_variance
from medkin.imaging.pixels import as_number
from medkin.imaging.regions import OtsuRegion


class Place(Descriptor):
    """A mask's centre, the logarithms of its width and height, and a coarse map of it, all as shares of the picture.

    The map is the mask's lowest cosine waves (its DCT), so two regions' maps agree about as far as they overlap.
    With no mask it measures `OtsuRegion`'s region.

    Args:
        waves: How many waves the map has along each side. 0 leaves it out.
    """

    def __init__(self, waves: int = 8) -> None:
        super().__init__()
        if not 0 <= waves <= 32:
            raise UserError(f"Place got waves={waves}: choose from 0 to 32.")
        self.waves, self.region = waves, OtsuRegion()
        self.names = [f"place_{name}" for name in ("x", "y", "log_width", "log_height")]
        self.names += [f"place_wave_{down}_{across}" for down in range(waves) for across in range(waves)][1:]

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        mask = self.region(images) if mask is None else mask
        inside = as_number(mask)[:, 0]
        centres, extents, waves = [], [], []
        for profile in (inside.sum(1), inside.sum(2)):
            side, (centre, variance) = profile.shape[1], centre_and_variance(profile)
            centres.append((centre + 0.5) / side)
            extents.append(((12 * variance + 1).sqrt() / side).log())  # A box's side, from its variance.
            places = (torch.arange(side, device=mask.device) + 0.5) / side
            waves.append((torch.pi * torch.arange(self.waves, device=mask.device)[:, None] * places).cos())
        means = (waves[1] @ inside @ waves[0].T).flatten(1)[:, 1:] / inside.sum((1, 2)).clamp_min(1)[:, None]
        return torch.cat([torch.stack([*centres, *extents], 1).float(), means], 1)
