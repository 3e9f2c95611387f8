"""Regions of interest found without labels: multi-level Otsu, and a Gaussian mixture under a Markov random field."""

import kornia
import torch
from torch import Tensor, nn

from medkin.errors import UserError
from medkin.imaging.colour import luminance
from medkin.imaging.grey import quantise
from medkin.imaging.otsu import brightest_class, otsu_thresholds
from medkin.imaging.pixels import as_number, chunks
from medkin.precision import full_float32

VARIANCE_FLOOR = 255**-2  # one grey level, so that a class of one value keeps a finite likelihood


class OtsuRegion(nn.Module):
    """The brightest of `classes` Otsu classes: images (B, C, H, W) in [0, 1] → bool (B, 1, H, W).

    RGB is reduced to its luminance, and other channels to their mean. Pixels that are exactly 0 belong to no class.
    """

    def __init__(self, classes: int = 3) -> None:
        super().__init__()
        if not 2 <= classes <= 16:
            raise UserError(f"{type(self).__name__} got classes={classes}: choose from 2 to 16.")
        self.classes = classes

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim != 4 or not images.is_floating_point():
            raise UserError(
                f"{type(self).__name__} got {images.dtype} of shape {tuple(images.shape)}: "
                "give floats in [0, 1] of shape (B, C, H, W)."
            )
        region = torch.empty_like(images[:, :1], dtype=torch.bool, memory_format=torch.contiguous_format)
        with torch.no_grad(), full_float32(), torch.autocast(images.device.type, enabled=False):
            for rows in chunks(images):
                grey = luminance(images[rows].float().contiguous())
                region[rows] = self.segment(grey, grey > 0)
        return region

    def segment(self, grey: Tensor, foreground: Tensor) -> Tensor:
        return brightest_class(grey, self.classes, foreground)


class MRFRegion(OtsuRegion):
    """The brightest class of a Gaussian mixture with a Potts prior, fitted by mean-field EM from Otsu's classes.

    Each of a pixel's eight neighbours adds `smoothness` to the log-odds of its own class. Channels and background are
    treated as in `OtsuRegion`.
    """

    def __init__(self, classes: int = 3, smoothness: float = 0.7, iterations: int = 10) -> None:
        super().__init__(classes)
        if smoothness < 0 or iterations < 1:
            raise UserError(
                f"MRFRegion got smoothness={smoothness} and iterations={iterations}: give at least 0 and at least 1."
            )
        self.smoothness, self.iterations = smoothness, iterations

    def segment(self, grey: Tensor, foreground: Tensor) -> Tensor:
        inside = as_number(foreground)
        thresholds = otsu_thresholds(grey, self.classes, foreground)[..., None, None]
        above = as_number(quantise(grey) > thresholds) * inside
        posterior = torch.cat([inside, above], 1) - torch.cat([above, torch.zeros_like(inside)], 1)
        ring = grey.new_tensor([[[1, 1, 1], [1, 0, 1], [1, 1, 1]]])
        for _ in range(self.iterations):
            mass = posterior.sum((2, 3), keepdim=True)
            absent = mass < 0.5
            mass = mass.clamp(min=0.5)
            mean = (posterior * grey).sum((2, 3), keepdim=True) / mass
            squares = (grey - mean).square_()
            variance = ((posterior * squares).sum((2, 3), keepdim=True) / mass).clamp(min=VARIANCE_FLOOR)
            scale = (-variance.log() / 2).masked_fill(absent, -torch.inf)
            planes = posterior.flatten(0, 1)[None]  # A depthwise convolution is vectorised across its channels.
            neighbours = kornia.filters.filter2d(planes, ring, "constant").view_as(posterior)
            logits = squares.div_(-2 * variance).add_(scale).add_(neighbours, alpha=self.smoothness)
            # The floor keeps the posterior clear of denormal numbers, which are slow.
            odds = logits.sub_(logits.amax(1, keepdim=True)).clamp_(min=-30).exp_()
            posterior = odds.mul_(inside / odds.sum(1, keepdim=True))
        brightest = mean.masked_fill(absent, -1).argmax(1, keepdim=True)
        chosen = posterior.gather(1, brightest.expand_as(grey))
        return foreground & (chosen == posterior.amax(1, keepdim=True))
