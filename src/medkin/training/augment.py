"""Random changes to a batch, on its own device."""

import math

import kornia
import torch
from torch import Tensor

# The largest changes at strength 1: radians, log scale, half-widths of the picture, log gamma, log gain.
ROTATION, ZOOM, SHIFT, GAMMA, GAIN = math.radians(15), 0.15, 0.12, 0.25, 0.15


def augment(images: Tensor, strength: float, flip: bool, side: int, colour: bool) -> Tensor:
    """(B, C, H, W) → (B, C, side, side), by one affine warp and a change of tone: per channel, unless `colour`."""
    count, channels = images.shape[:2]

    def draw(limit: float, *shape: int) -> Tensor:
        return strength * limit * (2 * torch.rand(count, *shape, device=images.device) - 1)

    with torch.autocast(images.device.type, enabled=False):
        angle, zoom = draw(ROTATION), draw(ZOOM).exp()
        mirror = torch.where(flip & (torch.rand(count, device=images.device) < 0.5), -1, 1)
        cos, sin = zoom * angle.cos(), zoom * angle.sin()
        affine = torch.stack([mirror * cos, -sin, draw(SHIFT), mirror * sin, cos, draw(SHIFT)], 1)
        per_column, per_row, shift = affine.view(count, 2, 3, 1, 1).unbind(2)
        axis = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device)
        map_x, map_y = (per_column * axis + shift + per_row * axis[:, None]).unbind(1)
        logs = kornia.geometry.remap(images, map_x, map_y, normalized_coordinates=True).clamp_min_(1e-6).log_()
        # Gamma and gain are the logarithm's contrast and brightness. `adjust_gamma` is slower, and clips at 1.
        tones = 1 if colour else channels
        logs = kornia.enhance.adjust_contrast(logs, draw(GAMMA, tones).exp(), clip_output=False)
        return kornia.enhance.adjust_brightness(logs, draw(GAIN, tones), clip_output=False).exp_()
