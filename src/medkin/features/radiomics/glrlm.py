"""The IBSI's features of the grey-level run-length matrix (3.7)."""

import torch
from torch import Tensor

from medkin.features.radiomics.sizes import size_features, size_names

NAMES = size_names("run", "short", "long", "length")
POSITIVE = set(NAMES)


def glrlm(lines: Tensor, repeats: Tensor, histogram: Tensor) -> Tensor:
    """(P, F) from rows (P, M) of grey levels, and the counts (P, levels from 1) of each row's levels.

    `repeats` are the places, in the flattened rows, of the voxels whose successor has the same level.
    """
    rows, size = histogram.shape
    # Most runs are of one voxel. Only the longer ones are sought, and the rest is what they leave of the histogram.
    firsts = (repeats.diff(prepend=repeats.new_tensor([-2])) != 1).nonzero()[:, 0]
    extra = firsts.diff(append=firsts.new_tensor([len(repeats)]))
    starts, longest = repeats.index_select(0, firsts), 1 + (int(extra.max()) if len(extra) else 0)
    cells = (starts // lines.shape[1] * size + lines.flatten().index_select(0, starts) - 1) * longest + extra
    counts = torch.bincount(cells, minlength=rows * size * longest).view(rows, size, longest).double()
    lengths = torch.arange(1, longest + 1, dtype=counts.dtype, device=counts.device)
    counts[..., 0] = histogram - counts @ lengths
    return size_features(counts, lengths)
