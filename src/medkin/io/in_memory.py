"""Pictures that a program holds in memory: PIL images, arrays and tensors."""

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from medkin.errors import UserError
from medkin.io.intensity import at_depth, to_unit
from medkin.io.raster import without_alpha
from medkin.io.source import Intensity

Picture = Image.Image | np.ndarray | Tensor
# Resampling and rounding may leave values this far outside [0, 1].
SLACK = 1e-2


def require_axes(pixels: np.ndarray | Tensor, axes: str) -> None:
    if pixels.ndim != len(axes) or 0 in pixels.shape:
        raise UserError(f"The images have shape {tuple(pixels.shape)}. Give ({', '.join(axes)}), adding any axis of 1.")


def as_pixels(picture: Picture, intensity: Intensity, bit_depth: int | None, axes: str = "CHW") -> Tensor:
    """float32 in [0, 1], with those axes. A PIL image is read as its file would be."""
    if isinstance(picture, Image.Image):
        image = ImageOps.exif_transpose(picture)
        if image.mode not in ("1", "L", "LA", "RGB", "RGBA", "I", "F") and not image.mode.startswith("I;16"):
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        values = np.atleast_3d(np.asarray(image))[None]
        stored = at_depth(without_alpha(values, values.shape[-1]), intensity, bit_depth)
        return torch.from_numpy(to_unit(stored, intensity)[0].transpose(2, 0, 1).copy())

    if not isinstance(picture, np.ndarray | Tensor):
        raise UserError(f"An image cannot be a {type(picture).__name__}. Give a path, PIL image, array or tensor.")
    # A subclass of Tensor, such as MONAI's, would follow the pixels through every later step.
    pixels = picture.detach().as_subclass(Tensor) if isinstance(picture, Tensor) else torch.tensor(picture.copy())
    require_axes(pixels, axes)
    if not pixels.is_floating_point():
        raise UserError(f"The images are {pixels.dtype}. Give floats from 0 to 1, as by dividing 8-bit values by 255.")
    least, most = map(float, pixels.aminmax())
    if not -SLACK <= least <= most <= 1 + SLACK:
        raise UserError(
            f"The images run from {least:.3g} to {most:.3g}. Give values from 0 to 1, and leave normalising to medkin."
        )
    pixels = pixels.float().clamp(0, 1)
    if intensity == "minmax":
        low, high = (extreme(pixels, (-3, -2, -1), keepdim=True) for extreme in (torch.amin, torch.amax))
        return (pixels - low) / (high - low).clamp_min(1e-12)
    return pixels
