"""Multiple-kernel SIFT, after Bhatt and Mankodia, "Deep Recurrent Neural Network with Tanimoto Similarity and MKSIFT
Features for Medical Image Search and Retrieval"."""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from medkin.errors import UserError
from medkin.features.descriptor import Descriptor
from medkin.features.scale_space import SPACING, ScaleSpace
from medkin.features.sift_keypoints import in_image_pixels, strongest_keypoints
from medkin.imaging.colour import luminance

CELLS, BINS = 4, 8
LENGTH = CELLS**2 * BINS
CELL_WIDTH = 3  # In units of the keypoint's scale.
GRID = round(CELLS * CELL_WIDTH / SPACING)  # Samples along the descriptor's side.
CLIP = 0.2  # On each value of a unit descriptor, so that no one edge rules it.
MAX_KEYPOINTS = 8192

# The weight at a distance r from the keypoint, in units of half the descriptor's width.
WINDOWS = {
    "mixed": lambda r: 0.5 * torch.exp(-r) + 0.5 * (1 - torch.tanh(r**2 / 2)),
    "gaussian": lambda r: torch.exp(-(r**2) / 2),
}


class Keypoints(NamedTuple):
    """Each image's keypoints, the strongest first, padded with zeros.

    Attributes:
        positions: (B, K, 2): x and y in pixels, from the centre of the top left pixel.
        scales: (B, K): the Gaussian's σ in pixels.
        angles: (B, K): radians from 0 to 2π, clockwise on the screen from the x axis.
        descriptors: (B, K, 128), each of unit length.
        lengths: (B,): how many of the K are valid.
    """

    positions: Tensor
    scales: Tensor
    angles: Tensor
    descriptors: Tensor
    lengths: Tensor


class MKSIFT(Descriptor):
    """SIFT descriptors of the strongest keypoints. A mask keeps only the keypoints whose centres are inside it.

    Args:
        keypoints: The most that are kept for an image.
        window: `mixed` is the paper's exponential and tangential kernels; `gaussian` is plain SIFT.
        pooled: Give the descriptors' mean and standard deviation, 256 values, rather than their padded sequence
            flattened. An image with no keypoints gives zeros either way.
    """

    cpu_chunk = 2**19  # Enough to outweigh the cost of the many small calls.

    def __init__(
        self, keypoints: int = 128, window: Literal["mixed", "gaussian"] = "mixed", pooled: bool = True
    ) -> None:
        super().__init__()
        if not isinstance(keypoints, int) or not 1 <= keypoints <= MAX_KEYPOINTS:
            raise UserError(f"MKSIFT got keypoints={keypoints!r}: give a whole number from 1 to {MAX_KEYPOINTS}.")
        if window not in WINDOWS:
            raise UserError(f"MKSIFT has no window {window!r}: choose {' or '.join(WINDOWS)}.")
        self.keypoints, self.window, self.pooled = keypoints, window, pooled
        rows = ["mean", "std"] if pooled else [f"keypoint{rank}" for rank in range(keypoints)]
        self.names = [f"mksift_{row}_{value}" for row in rows for value in range(LENGTH)]

    def describe(self, images: Tensor, mask: Tensor | None) -> Tensor:
        *_, descriptors, lengths = _unpacked(self._table(images, mask))
        if not self.pooled:
            return descriptors.flatten(1)
        valid = torch.arange(self.keypoints, device=images.device) < lengths[:, None]
        count = lengths.clamp_min(1)[:, None]
        mean = descriptors.sum(1) / count
        variance = ((descriptors - mean[:, None]) * valid[..., None]).square().sum(1) / count
        return torch.cat([mean, variance.sqrt()], 1)

    def sequence(self, images: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The descriptors (B, K, 128), the strongest first and padded with zeros, and their true lengths (B,)."""
        found = self.detect(images, mask)
        return found.descriptors.contiguous(), found.lengths

    def detect(self, images: Tensor, mask: Tensor | None = None) -> Keypoints:
        """The keypoints' places, scales and angles, beside their descriptors."""
        return _unpacked(self._in_chunks(self._table, self.keypoints * (4 + LENGTH), images, mask))

    @torch.inference_mode()  # The steps are many and small, and this trims the cost of each.
    def _table(self, images: Tensor, mask: Tensor | None) -> Tensor:
        """A row a keypoint, flattened: x, y, scale, angle and descriptor."""
        space = ScaleSpace(luminance(images))
        points, angles, valid = strongest_keypoints(space, self.keypoints, mask)
        rows = images.new_zeros(*valid.shape, 4 + LENGTH)
        if valid.any():
            descriptors = _histograms(*space.gradients(points, angles, valid, GRID), self.window)
            rows[valid] = torch.cat([in_image_pixels(points[valid]), angles[valid][:, None], descriptors], 1)
        return F.pad(rows, (0, 0, 0, self.keypoints - rows.shape[1])).flatten(1)


def _unpacked(table: Tensor) -> Keypoints:
    rows = table.unflatten(1, (-1, 4 + LENGTH))
    return Keypoints(rows[..., :2], rows[..., 2], rows[..., 3], rows[..., 4:], rows[..., 2].count_nonzero(1))


def _histograms(magnitudes: Tensor, directions: Tensor, window: str) -> Tensor:
    """Gradients (N, GRID²) → unit descriptors (N, 128), by the cell's row, its column, then direction."""
    bins = torch.arange(BINS, dtype=directions.dtype, device=directions.device)[:, None, None]
    # A gradient votes for the two bins nearest its direction, by 1 − the distance round the circle.
    gaps = ((directions + 1).frac_().mul_(BINS) - bins).abs_()
    votes = gaps.sub_(BINS / 2).abs_().sub_(BINS / 2 - 1).relu_().mul_(magnitudes)

    samples = (torch.arange(GRID, device=votes.device) - (GRID - 1) / 2) * SPACING / CELL_WIDTH
    centres = torch.arange(CELLS, device=votes.device) - (CELLS - 1) / 2
    nearness = (1 - (samples[:, None] - centres).abs()).clamp_min(0)
    distance = torch.hypot(samples[:, None], samples).view(-1, 1) / (CELLS / 2)
    histograms = (votes @ (torch.kron(nearness, nearness) * WINDOWS[window](distance))).permute(1, 2, 0).flatten(1)
    return F.normalize(F.normalize(histograms).clamp_max(CLIP))
