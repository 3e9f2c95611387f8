"""The colour histogram over a k-means palette."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from medkin.errors import UserError
from medkin.features.descriptor import Descriptor, check_images
from medkin.imaging.grey import quantise
from medkin.imaging.pixels import chunk_pixels, shares

MOST_COLOURS = 64
SAMPLE, ROUNDS = 2**16, 100  # pixels that k-means sees, and its most rounds


class ColourClusters(Descriptor):
    """The share of pixels nearest each colour of an 8-bit RGB palette, which `fit` learns by k-means.

    Until then the palette is fixed: black, then each time the colour of a 5×5×5 grid farthest from those before it.
    """

    needs_colour = True
    palette: Tensor

    def __init__(self, colours: int = 16) -> None:
        super().__init__()
        if not 2 <= colours <= MOST_COLOURS:
            raise UserError(f"ColourClusters got colours={colours}: choose from 2 to {MOST_COLOURS}.")
        self.names = [f"cluster_{index:02}" for index in range(colours)]
        steps = torch.linspace(0, 255, 5).round()
        self.register_buffer("palette", _seed(torch.cartesian_prod(steps, steps, steps), colours, torch.argmax))

    def fit(self, inputs: Tensor, labels: Tensor | None = None) -> None:
        """Learn the palette from training images (N, C, H, W), and order it from dark to bright."""
        check_images("ColourClusters", inputs)
        if not len(inputs):
            raise UserError("ColourClusters got no images to fit: give it some training images.")
        generator = torch.Generator().manual_seed(0)
        image, row, column = (torch.randint(inputs.shape[axis], (SAMPLE,), generator=generator) for axis in (0, 2, 3))
        pixels = quantise(inputs.detach()[image, :, row, column].float().cpu()).expand(-1, 3).float()
        # k-means++, whose draw needs some weight even when every colour is already in the palette.
        palette = _seed(pixels, len(self.palette), lambda far: torch.multinomial(far + 1e-9, 1, generator=generator)[0])
        with torch.autocast("cpu", enabled=False):
            for _ in range(ROUNDS):
                members = nearest(pixels.T, palette).long()[:, None].expand(-1, 3)
                means = palette.scatter_reduce(0, members, pixels, "mean", include_self=False).round()
                if torch.equal(means, palette):
                    break
                palette = means
        self.palette.copy_(palette[palette.sum(1).argsort(stable=True)])

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        pixels = quantise(images).float().transpose(0, 1).flatten(1).expand(3, -1)
        return shares(nearest(pixels, self.palette.float()).view_as(images[:, :1]), len(self.palette), mask)


def nearest(pixels: Tensor, palette: Tensor) -> Tensor:
    """8-bit pixels (3, N) → the first of the nearest palette colours (K, 3), as int32 (N,)."""
    # Centred, 64·(|c|² − 2c·x) + k is a whole number below 2²⁴, so it is exact in float32. Its least value carries k
    # in the low bits, and a minimum is many times quicker than an argmin.
    pixels, palette = pixels - 128, palette - 128
    offsets = MOST_COLOURS * palette.square().sum(1) + torch.arange(len(palette), device=palette.device)
    tile_size = chunk_pixels(pixels.device) // len(palette)
    weights = torch.cat([-2 * MOST_COLOURS * palette, offsets[:, None]], dim=1)
    least = [(weights @ tile).amin(0) for tile in pad(pixels, (0, 0, 0, 1), value=1).split(tile_size, dim=1)]
    return torch.cat(least).int() & (MOST_COLOURS - 1)


def _seed(pixels: Tensor, count: int, pick: Callable[[Tensor], Tensor]) -> Tensor:
    """The first pixel, then each time the one that `pick` takes by squared distance from those already chosen."""
    chosen, far = [pixels[0]], torch.full_like(pixels[:, 0], torch.inf)
    while len(chosen) < count:
        far = far.minimum((pixels - chosen[-1]).square().sum(1))
        chosen.append(pixels[pick(far)])
    return torch.stack(chosen)
