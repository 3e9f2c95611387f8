"""Which rows each process gets, batch by batch."""

import math
from collections.abc import Iterator

import numpy as np
from torch.utils.data import DistributedSampler

from medkin.distributed import rank, world_size
from medkin.inference.extracted import batches

# Batches shrink, on many devices or little data, so that an epoch still has this many steps.
FEWEST_STEPS = 6


def batch_per_device(items: int, batch_size: int, devices: int) -> int:
    """At least 2, which batch norm needs."""
    return max(2, min(batch_size, math.ceil(items / (FEWEST_STEPS * devices))))


class TrainingBatches(DistributedSampler):
    """Full batches of one shuffle that all processes share. Lightning leaves a `DistributedSampler` as it is.

    With `labels`, an epoch draws every class equally often, repeating a small class's items evenly.
    """

    def __init__(self, items: int, batch_size: int, seed: int, labels: np.ndarray | None = None) -> None:
        self.rank, self.num_replicas, self.seed, self.epoch = rank(), world_size(), seed, 0
        self.batch_size = batch_per_device(items, batch_size, self.num_replicas)
        self.steps = math.ceil(items / (self.batch_size * self.num_replicas))
        self.pools = [np.arange(items)] if labels is None else [np.flatnonzero(labels == c) for c in np.unique(labels)]

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[np.ndarray]:
        random = np.random.default_rng([self.seed, self.epoch])
        total = self.steps * self.num_replicas * self.batch_size
        drawn = [np.resize(random.permutation(pool), math.ceil(total / len(self.pools))) for pool in self.pools]
        order = random.permutation(np.concatenate(drawn))[:total]
        return iter(order.reshape(self.steps, self.num_replicas, self.batch_size)[:, self.rank])


class EvaluationBatches(DistributedSampler):
    """The same batches whatever the number of processes, which take them in turn. Repeats even out the last turn."""

    def __init__(self, items: int, batch_size: int) -> None:
        everything = batches(np.arange(items), batch_size)
        places = range(rank(), math.ceil(len(everything) / world_size()) * world_size(), world_size())
        self.batches = [everything[place % len(everything)] for place in places]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.batches)
