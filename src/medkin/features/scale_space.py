"""SIFT's Gaussian pyramid, and the patches of gradients that are read from it."""

import math
from functools import lru_cache

import kornia
import torch
from torch import Tensor

from medkin.features.gradients import central_differences

STEPS = 3  # levels over which the blur doubles
LEVELS = STEPS + 3  # keypoints lie on levels 1 to STEPS, and each needs a difference of levels on either side
# The blur of level 0, in its octave's pixels. Lowe doubles the image and takes 1.6; starting one level finer than 1.6
# finds small keypoints with a quarter of the pixels.
SIGMA = 1.27
CAMERA_SIGMA = 0.5  # the blur that an image is taken to have already
REACH = 13  # of a blur, in pixels: over 3σ of the widest
BLOCK = 16  # outputs of one banded product
MIN_OCTAVE_SIDE = 8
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
        while min(width := (width + 1) // 2, height := (height + 1) // 2) >= MIN_OCTAVE_SIDE:
            boxes.append((left, top, width, height))
            top += height
        self.boxes = torch.tensor(boxes, device=grey.device)
        self.sheets = grey.new_empty(batch, LEVELS, max(grey.shape[2], top), left + (left + 1) // 2)
        self.sheets[..., left:].zero_()  # The first octave fills the rest.
        self.sheets[:, :, grey.shape[2] :].zero_()

        images, initial_sigma = grey[:, 0], CAMERA_SIGMA
        for left, top, width, height in boxes:
            octave = self.sheets[..., top : top + height, left : left + width]
            _blur(images, initial_sigma, octave)
            images, initial_sigma = octave[:, STEPS, ::2, ::2].contiguous(), SIGMA

    def gradients(self, points: Tensor, angles: Tensor, valid: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """The magnitude and direction, each (N, size²), of gradients on a square grid turned by each angle.

        Args:
            points: (B, K, 5): x, y and scale in an octave's pixels, that octave, and the level.
            angles: (B, K) in radians. Directions are counted from them, in turns.
            valid: (B, K): the N points that are not padding.
        """
        sheet = self.sheets.flatten(1, 2)[:, None]
        corner, extent = self.boxes[points[..., 3].long()].float().split(2, -1)
        corner[..., 1] += points[..., 4] * self.sheets.shape[2]
        # From here on, (x, y) pairs are in units that run from −1 to 1 across the sheet.
        pixel = 2 / points.new_tensor([sheet.shape[3], sheet.shape[2]])
        least = (corner + 0.5) * pixel - 1
        centre, greatest = least + points[..., :2] * pixel, least + (extent - 1) * pixel
        spacing, cos, sin = SPACING * points[..., 2:3] * pixel, angles.cos(), angles.sin()
        steps = torch.arange(size + 2, device=points.device) - (size + 1) / 2
        along = (spacing * torch.stack([cos, sin], 2))[..., None] * steps
        across = (spacing * torch.stack([-sin, cos], 2))[..., None] * steps
        grid = (along[..., None, :] + across[..., None]).flatten(3).add_(centre[..., None])
        map_x, map_y = grid.clamp_min_(least[..., None]).clamp_max_(greatest[..., None]).unbind(2)
        patches = kornia.geometry.remap(sheet, map_x, map_y, normalized_coordinates=True)
        patches = patches[:, 0][valid].unflatten(1, (size + 2, size + 2))
        down, right = (gradient[:, 1:-1, 1:-1].flatten(1) for gradient in central_differences(patches))
        return down.square().addcmul_(right, right).sqrt_(), torch.atan2(down, right).div_(math.tau)


def _blur(images: Tensor, initial_sigma: float, levels: Tensor) -> None:
    """Fill `levels` (B, LEVELS, h, w) from images (B, h, w) whose blur is `initial_sigma`.

    Kornia's filters are applied as banded matrices, all levels at once: about twice as quick as convolving on the CPU.
    """
    batch, height, width = images.shape
    columns, across = images.flatten(0, 1).T, images.new_empty(width, LEVELS, batch * height)
    for outputs, inputs, filters in _blocks(width, initial_sigma, images.device):
        torch.mm(filters.flatten(0, 1), columns[inputs], out=across[outputs].flatten(0, 1))
    rows = across.view(width, LEVELS, batch, height).permute(1, 2, 3, 0)
    for outputs, inputs, filters in _blocks(height, initial_sigma, images.device):
        levels[:, :, outputs] = (filters.transpose(0, 1)[:, None] @ rows[:, :, inputs]).transpose(0, 1)


@lru_cache(maxsize=64)
def _blocks(length: int, initial_sigma: float, device: torch.device) -> list[tuple[slice, slice, Tensor]]:
    """For each block along an axis: its outputs, its inputs, and the filters (outputs, LEVELS, inputs) between them."""
    variances = (SIGMA * 2 ** (torch.arange(LEVELS) / STEPS)) ** 2 - initial_sigma**2
    kernels = kornia.filters.get_gaussian_kernel1d(2 * REACH + 1, variances.clamp_min(1e-6).sqrt()[:, None])
    kernels[kernels < 1e-8] = 0  # denormal numbers are slow
    blocks = []
    for start in range(0, length, BLOCK):
        first, last = max(start - REACH, 0), min(start + BLOCK + REACH, length)
        impulses = torch.eye(last - first).expand(LEVELS, 1, -1, -1)
        responses = kornia.filters.filter2d(impulses, kernels[..., None], "replicate")[:, 0].transpose(0, 1)
        filters = responses[start - first :][:BLOCK].contiguous()
        blocks.append((slice(start, start + BLOCK), slice(first, last), filters.to(device)))
    return blocks
