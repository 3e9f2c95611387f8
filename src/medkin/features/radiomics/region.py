"""One region in its bounding box, and the lines of voxels that cross it."""

import math
from itertools import product

import torch
from torch import Tensor
from torch.nn.functional import pad


class Region:
    """A bool mask, 2-D or 3-D, that is not empty.

    Attributes:
        inside: The mask within its bounding box, with one voxel of background all round.
        places: Where its N voxels lie in `inside`, once that is flattened.
        steps: For each of the 4 or 13 directions, how far apart two neighbours' places are.
    """

    def __init__(self, mask: Tensor) -> None:
        self._box = []
        for axis in range(mask.ndim):
            others = [other for other in range(mask.ndim) if other != axis]
            first, last = mask.view(torch.uint8).amax(others).nonzero()[[0, -1], 0].tolist()
            mask = mask.narrow(axis, first, last - first + 1)
            self._box.append(slice(first, last + 1))
        self.inside = pad(mask, (1, 1) * mask.ndim).contiguous()
        self.places = self.inside.flatten().nonzero()[:, 0]
        moves = product(*((-stride, 0, stride) for stride in self.inside.stride()))
        self.steps = [step for step in map(sum, moves) if step > 0]

    def select(self, values: Tensor) -> Tensor:
        """(C, N): the voxels' values, from channels of the whole mask's shape."""
        boxes = (own[*self._box].to(torch.promote_types(values.dtype, torch.float32)) for own in values)
        return torch.stack([pad(box, (1, 1) * box.ndim).flatten().index_select(0, self.places) for box in boxes])

    def lines(self, steps: list[int]) -> Tensor:
        """(directions, M): the voxels' numbers, from 1, along one line after another. 0 stands for each break.

        Neighbours in a direction are neighbours in its row, so pairs, runs and zones are found alike in 2-D and 3-D,
        at a cost that follows the region's size and not its box's.
        """
        flat, places = self.inside.view(torch.uint8).flatten(), self.places
        positions = []
        for step in steps:
            # In rows of `step` places, each column runs along the direction. A voxel makes room for a break after it.
            kept = flat.new_zeros(math.ceil(len(flat) / step) * step)
            kept[: len(flat)] = flat
            kept[step : len(flat)] |= flat[:-step]
            ranks = kept.view(-1, step).cumsum(0, dtype=torch.int32)
            ranks += ranks[-1].cumsum(0, dtype=torch.int32) - ranks[-1]
            positions.append(ranks.flatten().index_select(0, places))
        at = torch.stack(positions).long()
        numbers = torch.arange(1, len(places) + 1, dtype=torch.int32, device=at.device)
        return numbers.new_zeros(len(steps), int(at.max()) + 2).scatter_(1, at, numbers.expand_as(at))
