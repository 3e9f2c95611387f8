"""Random changes to a batch, on its own device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

# The largest changes at strength 1: radians, log scale, half-widths of the picture, log gamma, log gain.
TURN, ZOOM, SHIFT, GAMMA, GAIN = math.radians(15), 0.15, 0.12, 0.25, 0.15


def augment(images: Tensor, strength: float, flip: bool, side: int, colour: bool) -> Tensor:
    """(B, C, H, W) → (B, C, side, side), by one affine warp and one change of tone. Each MRI modality has its own."""
    count, channels = images.shape[:2]

    def draw(most: float, *shape: int) -> Tensor:
        return strength * most * (2 * torch.rand(count, *shape, device=images.device) - 1)

    with torch.autocast(images.device.type, enabled=False):
        turn, zoom = draw(TURN), draw(ZOOM).exp()
        mirror = torch.where(flip & (torch.rand(count, device=images.device) < 0.5), -1, 1)
        cos, sin = zoom * turn.cos(), zoom * turn.sin()
        affine = torch.stack([mirror * cos, -sin, draw(SHIFT), mirror * sin, cos, draw(SHIFT)], 1).view(count, 2, 3)
        axis = torch.linspace(1 / side - 1, 1 - 1 / side, side, device=images.device)
        down, across = torch.meshgrid(axis, axis, indexing="ij")
        points = torch.stack([across, down, torch.ones_like(down)], 2).flatten(0, 1)
        grid = (points @ affine.mT).view(count, side, side, 2)
        warped = F.grid_sample(images, grid, align_corners=False)
        tones = (1 if colour else channels, 1, 1)
        return warped.clamp_min_(1e-6).log_().mul_(draw(GAMMA, *tones).exp()).add_(draw(GAIN, *tones)).exp_()
