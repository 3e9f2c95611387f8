"""The IBSI's features of the grey-level size-zone matrix (3.8)."""

import torch
from torch import Tensor

from medkin.features.radiomics.sizes import size_features, size_names

NAMES = size_names("zone", "small", "large", "size")
POSITIVE = set(NAMES)


def join(zones: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """`zones` gives each voxel the lowest number in its zone. Returns that, once these pairs of voxels are joined."""
    while True:
        first, second = zones.index_select(0, first), zones.index_select(0, second)
        if not len(apart := (first != second).nonzero()[:, 0]):
            return zones
        first, second = first.index_select(0, apart), second.index_select(0, apart)
        # Each zone hooks onto its lowest neighbour, and the chains are then halved until they are one link long.
        zones.scatter_reduce_(0, torch.maximum(first, second), torch.minimum(first, second), "amin")
        while not (shorter := zones.index_select(0, zones)).equal(zones):
            zones = shorter


def glszm(zones: Tensor, levels: Tensor, size: int) -> Tensor:
    """(C, F) from `join`'s zones of the flattened grey levels (C, N), which are below `size`. Level 0 is no voxel."""
    voxels = torch.bincount(zones, minlength=len(zones))
    roots = voxels.nonzero()[:, 0]
    voxels = voxels.index_select(0, roots)
    occurs = torch.bincount(voxels).bool()
    sizes, columns = occurs.nonzero()[:, 0], (occurs.cumsum(0) - 1).index_select(0, voxels)
    cells = (roots // levels.shape[1] * size + levels.flatten().index_select(0, roots)) * len(sizes) + columns
    counts = torch.bincount(cells, minlength=len(levels) * size * len(sizes)).view(len(levels), size, -1)
    return size_features(counts[:, 1:].double(), sizes.double())
