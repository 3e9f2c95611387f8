"""SIFT's Gaussian pyramid, and the patches of gradients that are read from it."""

import math
from collections.abc import Iterator
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

STEPS = 3  # levels over which the blur doubles
LEVELS = STEPS + 3  # keypoints lie on levels 1 to STEPS, and each needs a difference of levels on either side
# The blur of level 0, in its octave's pixels. Lowe doubles the image and takes 1.6; starting one level finer than 1.6
# finds small keypoints with a quarter of the pixels.
SIGMA = 1.27
CAMERA_SIGMA = 0.5  # the blur that an image is taken to have already
REACH = 13  # of a blur, in pixels: over 3σ of the widest
BLOCK = 16  # outputs of one banded product
SMALLEST_OCTAVE = 8
SPACING = 0.75  # between a patch's samples, in units of its keypoint's scale


class ScaleSpace:
    """Grey images (B, 1, H, W) blurred to SIGMA · 2^(level / STEPS), and halved each time that the blur doubles.

    All the octaves share one sheet a level, so that one pass finds every extremum and one call samples every patch.

    Attributes:
        sheets: (B, LEVELS, rows, columns). The first octave is on the left, and the others run down beside it.
        boxes: (octaves, 4): each one's left, top, width and height.
    """

    def __init__(self, grey: Tensor) -> None:
        batch, _, height, width = grey.shape
        boxes, left, top = [(0, 0, width, height)], width, 0
        while min(width := (width + 1) // 2, height := (height + 1) // 2) >= SMALLEST_OCTAVE:
            boxes.append((left, top, width, height))
            top += height
        self.boxes = torch.tensor(boxes, device=grey.device)
        self.sheets = grey.new_zeros(batch, LEVELS, max(grey.shape[2], top), left + (left + 1) // 2)

        images, present = grey[:, 0], CAMERA_SIGMA
        for left, top, width, height in boxes:
            octave = self.sheets[..., top : top + height, left : left + width]
            _blur(images, present, octave)
            images, present = octave[:, STEPS, ::2, ::2].contiguous(), SIGMA

    def gradients(self, points: Tensor, angles: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """The magnitude and direction, each (B, K, size²), of gradients on a square grid turned by each angle.

        Args:
            points: (B, K, 5): x, y and scale in an octave's pixels, that octave, and the level.
            angles: (B, K) in radians. Directions are counted from them, in turns.
        """
        x, y, scale, octave, level = points[..., None, None].unbind(2)
        left, top, width, height = self.boxes[octave.long()].float().unbind(-1)
        steps = torch.arange(size + 2, device=points.device) - (size + 1) / 2
        turn = angles[..., None, None]
        cos, sin = SPACING * scale * turn.cos() * steps, SPACING * scale * turn.sin() * steps
        columns = (x + cos - sin.mT).clamp_min_(0).clamp_max_(width - 1).add_(left + 0.5)
        rows = (y + sin + cos.mT).clamp_min_(0).clamp_max_(height - 1).add_(top + level * self.sheets.shape[2] + 0.5)

        sheet = self.sheets.flatten(1, 2)[:, None]
        grid = torch.complex(columns.mul_(2 / sheet.shape[3]), rows.mul_(2 / sheet.shape[2]))
        patches = F.grid_sample(sheet, torch.view_as_real(grid).sub_(1).flatten(2, 3), align_corners=False).view_as(
            rows
        )
        dx = (patches[..., 1:-1, 2:] - patches[..., 1:-1, :-2]).flatten(2)
        dy = (patches[..., 2:, 1:-1] - patches[..., :-2, 1:-1]).flatten(2)
        return torch.hypot(dx, dy), torch.atan2(dy, dx).div_(math.tau)


def soft_bins(directions: Tensor, weights: Tensor, bins: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Share each weight between the two bins nearest its direction, in turns: (bin, share) below, then above."""
    place = (directions + 1).frac_().mul_(bins)
    share = place.frac().mul_(weights)
    yield place.long(), weights - share
    yield place.floor_().add_(1).fmod_(bins).long(), share


def _blur(images: Tensor, present: float, levels: Tensor) -> None:
    """Fill `levels` (B, LEVELS, h, w) from images (B, h, w) whose blur is `present`, by banded matrix products."""
    batch, height, width = images.shape
    across = images.new_empty(batch, LEVELS, height, width)
    for outputs, inputs, filters in _blocks(width, present, images.device):
        block = images[..., inputs].flatten(0, 1) @ filters.flatten(0, 1).T
        across[..., outputs] = block.view(batch, height, LEVELS, -1).transpose(1, 2)
    for outputs, inputs, filters in _blocks(height, present, images.device):
        levels[:, :, outputs] = filters @ across[:, :, inputs]


@lru_cache(maxsize=64)
def _blocks(length: int, present: float, device: torch.device) -> list[tuple[slice, slice, Tensor]]:
    """For each block along an axis: its outputs, its inputs, and the filters (LEVELS, outputs, inputs) between them."""
    sigmas = SIGMA * 2 ** (torch.arange(LEVELS) / STEPS)
    taps = torch.arange(-REACH, REACH + 1)
    kernels = torch.softmax(-(taps**2) / (2 * (sigmas**2 - present**2).clamp_min(1e-6)[:, None]), 1)
    kernels *= kernels > 1e-8  # denormal numbers are slow
    blocks = []
    for start in range(0, length, BLOCK):
        sources = (torch.arange(start, min(start + BLOCK, length))[:, None] + taps).clamp(0, length - 1)
        first, last = int(sources.min()), int(sources.max())
        filters = (kernels @ F.one_hot(sources - first).float()).transpose(0, 1).contiguous()
        blocks.append((slice(start, start + BLOCK), slice(first, last + 1), filters.to(device)))
    return blocks
