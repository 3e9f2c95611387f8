"""The IBSI's morphological features (3.1) and, beyond them, local thickness."""

import math

import torch
from torch import Tensor

from medkin.features.radiomics.mesh import volume_and_surface
from medkin.features.radiomics.region import Region

THICKNESS = ("thickness_mean", "thickness_sd", "thickness_maximum")
NAMES = {
    2: (
        *("area", "pixel_area", "perimeter", "perimeter_to_area", "sphericity", "maximum_diameter"),
        *("major_axis_length", "minor_axis_length", "elongation", *THICKNESS),
    ),
    3: (
        *("volume", "voxel_volume", "surface_area", "surface_to_volume", "sphericity", "maximum_diameter"),
        *("major_axis_length", "minor_axis_length", "least_axis_length", "elongation", "flatness", *THICKNESS),
    ),
}
POSITIVE = {*NAMES[2], *NAMES[3]}
EXTENTS = {*NAMES[2][:2], *NAMES[3][:2]}  # An absent region has none of these, and no other feature at all.
THICK_SLICES = 1.5  # times the finest spacing
DISTANCES_AT_ONCE = 2**22


def shape(region: Region, spacing: Tensor) -> Tensor:
    """(F), in the units of `spacing`."""
    dimensions, points = len(spacing), region.inside.nonzero().double().mul_(spacing)
    volume, surface = volume_and_surface(region.inside, spacing)
    ball = (36 * math.pi * volume**2) ** (1 / 3) if dimensions == 3 else (4 * math.pi * volume).sqrt()
    sizes = volume, len(points) * spacing.prod(), surface, surface / volume, ball / surface
    centred = points.sub_(points.mean(0))
    # On the host, as cases are measured side by side, and two threads cannot load CUDA's solvers at once.
    covariance = (centred.T @ centred / max(len(points) - 1, 1)).cpu()
    axes = 4 * torch.linalg.eigvalsh(covariance).flip(0).clamp(min=0).sqrt().to(points.device)
    ratios = torch.where(axes[0] > 0, axes[1:] / axes[0], 1)
    diameter = _diameter(region, centred, spacing)
    return torch.cat([torch.stack([*sizes, diameter]), axes, ratios, _thickness(region, spacing.tolist())])


def _diameter(region: Region, points: Tensor, spacing: Tensor) -> Tensor:
    """The greatest distance between the mesh's vertices, which lie half a step beyond two voxels along one axis."""
    flat = region.inside.view(torch.uint8).flatten()
    between = torch.zeros_like(flat)  # A voxel that lies between two others is no corner of the convex hull.
    for step in region.steps:
        between |= flat.roll(step) & flat.roll(-step)
    corners = points[between.index_select(0, region.places) == 0]
    ends = corners + spacing.diag()[:, None]
    rows = max(1, DISTANCES_AT_ONCE // ends.numel())
    return torch.stack([torch.cdist(some, ends.flatten(0, 1)).max() for some in corners.split(rows)]).max()


def _thickness(region: Region, spacing: list[float]) -> Tensor:
    """Twice the depth where that peaks. Between thick slices the edge is unknown, so it is measured within them."""
    axes = sorted(range(len(spacing)), key=lambda axis: spacing[axis])
    if len(axes) == 3 and spacing[axes[2]] > THICK_SLICES * spacing[axes[0]]:
        axes.pop()
    squares = _squared_depth(region.inside, {axis: spacing[axis] for axis in axes})
    highest = squares
    for axis in axes:
        highest = torch.maximum(highest, torch.maximum(highest.roll(1, axis), highest.roll(-1, axis)))
    squares, highest = (own.flatten().index_select(0, region.places) for own in (squares, highest))
    # Depth runs between voxels' centres. Twice that is right for an even width, and a voxel too much for an odd one.
    widths = 2 * squares[squares >= highest * (1 - 1e-6)].double().sqrt() - spacing[axes[0]] / 2
    return torch.stack([widths.mean(), widths.std(correction=0), widths.max()])


def _squared_depth(inside: Tensor, spacing: dict[int, float]) -> Tensor:
    """The exact squared distance to the background, which is a minimum along each of these axes in turn."""
    squares = inside.view(torch.uint8).float() * 1e30
    for axis, step in spacing.items():
        before, length = squares.clone(), squares.shape[axis]
        for shift in range(1, (length + 1) // 2):
            if shift % 4 == 0 and (shift * step) ** 2 >= squares.max():
                break
            moved = before + (shift * step) ** 2
            for here, there in ((0, shift), (shift, 0)):
                squares.narrow(axis, here, length - shift).clamp_(max=moved.narrow(axis, there, length - shift))
    return squares
