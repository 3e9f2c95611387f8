"""The surface of a region by marching cubes, or its outline by marching squares (Lorensen and Cline 1987).

Vertices lie halfway between a voxel inside and one outside. Voxels that meet only at an edge or a corner stay apart,
in every cell alike, so the mesh is always closed.
"""

import math
from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor

Point = tuple[float, ...]
Facet = tuple[Point, ...]
SQUARE = ((0, 0), (1, 0), (1, 1), (0, 1))


def volume_and_surface(inside: Tensor, spacing: Tensor) -> tuple[Tensor, Tensor]:
    """Of a bool region that has background all round it. In 2-D these are the area and the perimeter."""
    cells = inside.view(torch.uint8)
    for axis in range(inside.ndim):  # A cell's number has a bit for each of its corners.
        length = cells.shape[axis] - 1
        cells = torch.add(cells.narrow(axis, 0, length), cells.narrow(axis, 1, length), alpha=2**2**axis)
    volumes, normals = (table.to(inside.device) for table in _tables(inside.ndim))
    counts = torch.bincount(cells.flatten(), minlength=len(volumes)).double()
    voxel = spacing.prod()
    return counts @ volumes * voxel, counts @ (normals * (voxel / spacing)).norm(dim=2).sum(1)


@cache
def _tables(dimensions: int) -> tuple[Tensor, Tensor]:
    """For each kind of unit cell, the volume inside, and its facets' outward normals, as long as their areas."""
    corners = [corner[::-1] for corner in product((0, 1), repeat=dimensions)]
    volumes, normals = np.zeros(2 ** len(corners)), np.zeros((2 ** len(corners), 5, dimensions))
    for number in range(len(volumes)):
        inside: set[Point] = {corner for bit, corner in enumerate(corners) if number >> bit & 1}
        facets = _segments(SQUARE, inside) if dimensions == 2 else _triangles(inside)
        # By Gauss's theorem for the field (x, 0, 0), which leaves through the facets and through the side x = 1.
        side = sum(1 << bit for bit, corner in enumerate(corners[1::2]) if corner in inside)
        volumes[number] = side.bit_count() / 2 if dimensions == 2 else _tables(2)[0][side]
        for row, facet in enumerate(facets):
            normals[number, row] = normal = _normal(facet)
            volumes[number] += normal[0] * sum(point[0] for point in facet) / dimensions
    return torch.from_numpy(volumes), torch.from_numpy(normals)


def _segments(square: Facet, inside: set[Point]) -> Iterator[Facet]:
    """The cuts that part each run of a square's inside corners from the rest, with the inside to their left."""
    sides = list(zip(square, (*square[1:], square[0]), strict=True))
    crossed = [
        (a in inside, tuple((p + q) / 2 for p, q in zip(a, b, strict=True)))
        for a, b in sides
        if len({a, b} & inside) == 1
    ]
    return ((point, crossed[i - 1][1]) for i, (leaving, point) in enumerate(crossed) if leaving)


def _triangles(inside: set[Point]) -> Iterator[Facet]:
    """The cuts on a cube's six faces join into loops. Each is spanned by its largest triangulation."""
    following: dict[Point, Point] = {}
    for axis, far in product(range(3), (0, 1)):
        face = tuple((far, *corner, far, *corner)[3 - axis : 6 - axis] for corner in SQUARE)
        following |= {end: start for start, end in _segments(face if far else face[::-1], inside)}
    while following:
        loop = [min(following)]
        while (point := following.pop(loop[-1])) != loop[0]:
            loop.append(point)
        yield from _spanned(tuple(loop))[1]


@cache
def _spanned(loop: Facet) -> tuple[float, tuple[Facet, ...]]:
    """The area and the triangles."""
    choices = []
    for i in range(1, len(loop) - 1):
        triangle = loop[0], loop[i], loop[-1]
        (left_area, left), (right_area, right) = _spanned(loop[: i + 1]), _spanned(loop[i:])
        choices.append((round(left_area + right_area + math.hypot(*_normal(triangle)), 9), (*left, triangle, *right)))
    return max(choices, default=(0, ()))


def _normal(facet: Facet) -> Point:
    u, v = ([b - a for a, b in zip(facet[0], point, strict=True)] for point in (facet[1], facet[-1]))
    return (u[1], -u[0]) if len(u) == 2 else tuple((u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2]) / 2 for i in range(3))
