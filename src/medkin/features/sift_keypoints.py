"""SIFT's keypoints, after Lowe, "Distinctive Image Features from Scale-Invariant Keypoints", sections 3 to 5."""

import math

import kornia
import torch
from torch import Tensor

from medkin.features.scale_space import SIGMA, SPACING, STEPS, ScaleSpace
from medkin.imaging.pixels import for_scattering

# The least |difference of Gaussians|. Lowe's 0.03 leaves next to nothing in an X-ray, and only the strongest are kept.
CONTRAST = 0.001
EDGE_RATIO = 10  # The greatest ratio of principal curvatures.
BORDER = 2
CPU_PIECE = 2**17  # places on the sheets searched at once, to stay in the cache
ANGLE_BINS = 36
ANGLE_GRID = 11
ANGLE_SIGMA = 1.5  # In units of the keypoint's scale.
SECOND_PEAK = 0.8


def strongest_keypoints(space: ScaleSpace, count: int, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """Each image's strongest keypoints, in order, padded to the most that any image has, which is at most `count`.

    Returns the points (B, K, 5) as `ScaleSpace.gradients` takes them, their angles (B, K), and which are valid (B, K).
    """
    image, level, row, column = _extrema(space.sheets)
    octave = torch.searchsorted(space.boxes[1:, 1].contiguous(), row, right=True) * (column >= space.boxes[0, 2])
    left, top, width, height = space.boxes[octave].T
    x, y = column - left, row - top
    inside = (x >= BORDER) & (x < width - BORDER) & (y >= BORDER) & (y < height - BORDER)

    offset, strength, stable = _refined(_cubes(space.sheets, image, level, row, column))
    scale = SIGMA * torch.exp2((level + offset[0]) / STEPS)
    points = torch.stack([x + offset[2], y + offset[1], scale, octave, level], 1)
    kept = (inside & stable).nonzero()[:, 0]
    if mask is not None:
        x, y, _ = in_image_pixels(points[kept]).round().long().T
        kept = kept[mask[image[kept], 0, y, x]]

    points, valid = _by_image(points[kept], strength[kept], image[kept], len(space.sheets), count)
    angles, is_peak = points.new_zeros(*valid.shape, 2), valid.new_zeros(*valid.shape, 2)
    if valid.any():
        angles[valid], is_peak[valid] = _angles(*space.gradients(points, angles[..., 0], valid, ANGLE_GRID))
    valid = is_peak.flatten(1)
    order = valid.argsort(dim=1, descending=True, stable=True)[:, : min(count, int(valid.sum(1).max()))]
    return points.take_along_dim(order[..., None] // 2, 1), angles.flatten(1).gather(1, order), valid.gather(1, order)


def in_image_pixels(points: Tensor) -> Tensor:
    """(..., 5) points → (..., 3): x, y and scale."""
    return points[..., :3] * torch.exp2(points[..., 3:4])


def _extrema(sheets: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The image, level, row and column wherever the |difference of Gaussians| exceeds its 26 neighbours."""
    width = sheets.shape[3]
    # On a flat sheet each neighbour is a fixed stride away. What wraps round an edge lies in no octave's interior.
    flat, reach = sheets.flatten(2), width + 1
    piece = CPU_PIECE // len(flat) if sheets.device.type == "cpu" else flat.shape[2]
    found = [torch.zeros(3, 0, dtype=torch.long, device=sheets.device)]
    for start in range(reach, flat.shape[2] - reach, piece):
        levels = flat[:, None, :, None, start - reach : start + piece + reach]
        size = kornia.feature.dog_response(levels)[:, 0, :, 0].abs_()
        greatest = torch.maximum(size[:, :-2], size[:, 2:]).clamp_min_(size[:, 1:-1])
        for stride in (width, 1):
            beside = torch.maximum(greatest[..., : -2 * stride], greatest[..., 2 * stride :])
            greatest = beside.clamp_min_(greatest[..., stride:-stride])
        maxima = greatest.clamp_min_(CONTRAST / 2).le_(size[:, 1:-1, reach:-reach])
        # `nonzero` is slow, so it looks at all the levels together first.
        image, place = maxima.sum(1).nonzero().T
        which, level = maxima[image, :, place].nonzero().T
        found.append(torch.stack([image[which], level + 1, place[which] + start]))
    image, level, place = torch.cat(found, 1)
    return image, level, place // width, place % width


def _cubes(sheets: Tensor, image: Tensor, level: Tensor, row: Tensor, column: Tensor) -> Tensor:
    """The differences of Gaussians (27, N) around each place, by level, then row, then column."""
    per_image, per_level, per_row, _ = sheets.stride()
    steps = torch.arange(-1, 3, device=sheets.device)
    around = steps[:, None, None] * per_level + steps[:3, None] * per_row + steps[:3]
    index = around.view(-1, 1) + (image * per_image + level * per_level + row * per_row + column)
    values = sheets.flatten().index_select(0, index.flatten()).view_as(index)
    return values[9:] - values[:-9]


def _refined(cubes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Fit a quadratic to each cube: its extremum's offset (3, N), its strength, and whether it is worth keeping."""

    def at(steps: Tensor) -> Tensor:
        return cubes.index_select(0, 13 + steps.flatten()).unflatten(0, steps.shape)

    centre, step = cubes[13], torch.tensor([9, 3, 1], device=cubes.device)
    along, against = (step[:, None] + step).fill_diagonal_(0), step[:, None] - step
    gradient = (at(step) - at(-step)) / 2
    hessian = (at(along) + at(-along) - at(against) - at(-against)) / 4
    hessian.diagonal().T.copy_(at(step) + at(-step) - 2 * centre)

    second, third = hessian.roll(-1, 0), hessian.roll(-2, 0)
    adjugate = second.roll(-1, 1) * third.roll(-2, 1) - second.roll(-2, 1) * third.roll(-1, 1)
    offset = -(adjugate * gradient).sum(1) / (adjugate[0] * hessian[0]).sum(0)
    strength = (centre + (gradient * offset).sum(0) / 2).abs()
    on_edge = (hessian[1, 1] + hessian[2, 2]) ** 2 * EDGE_RATIO >= (EDGE_RATIO + 1) ** 2 * adjugate[0, 0]
    first_of_equals = centre.abs() > cubes[:13].abs().amax(0)
    return offset, strength, first_of_equals & (offset.abs().amax(0) < 1) & (strength >= CONTRAST) & ~on_edge


def _by_image(points: Tensor, strength: Tensor, image: Tensor, images: int, count: int) -> tuple[Tensor, Tensor]:
    """Group (N, 5) points by image, the strongest first: (B, K, 5), and which of those are valid."""
    order = strength.argsort(descending=True, stable=True)
    order = order[image[order].argsort(stable=True)]
    totals = torch.bincount(image, minlength=images)[:, None]
    rank = torch.arange(min(count, int(totals.max())), device=points.device)
    valid = rank < totals
    return points[order[(totals.cumsum(0) - totals + rank) * valid]], valid


def _angles(magnitudes: Tensor, directions: Tensor) -> tuple[Tensor, Tensor]:
    """The two highest peaks (N, 2) in each patch's histogram of directions, and which of them make a keypoint."""
    steps = (torch.arange(ANGLE_GRID, device=magnitudes.device) - ANGLE_GRID // 2) * SPACING
    window = torch.exp(-(steps[:, None] ** 2 + steps**2) / (2 * ANGLE_SIGMA**2)).flatten()
    votes = for_scattering(magnitudes.new_zeros(len(magnitudes), ANGLE_BINS))
    # Each gradient is split between the two bins nearest its direction.
    position, weights = (directions + 1).frac_().mul_(ANGLE_BINS), magnitudes * window
    lower, upper_weights = position.long(), position.frac().mul_(weights)
    votes.scatter_add_(1, lower, for_scattering(weights - upper_weights))
    votes += torch.zeros_like(votes).scatter_add_(1, lower, for_scattering(upper_weights)).roll(1, 1)
    votes = votes.float()
    for _ in range(2):
        votes = votes.roll(1, 1) + 2 * votes + votes.roll(-1, 1)

    before, after = votes.roll(1, 1), votes.roll(-1, 1)
    heights, peaks = (votes * ((votes > before) & (votes >= after))).topk(2)
    before, after = before.gather(1, peaks), after.gather(1, peaks)
    is_peak = (heights > 0) & (heights >= SECOND_PEAK * heights[:, :1])
    vertex = peaks + torch.where(is_peak, (before - after) / (2 * (before + after - 2 * heights)), 0)
    return vertex * (math.tau / ANGLE_BINS) % math.tau, is_peak
