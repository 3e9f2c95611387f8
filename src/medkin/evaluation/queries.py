"""Which items query in each epoch, and what the intervals of their scores rest on."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from medkin.evaluation.intervals import estimate
from medkin.tasks.statistics import Basis, effective_count, means

MOST_QUERIES = 2000
# A patient who is in the gallery too moves the others' scores about as far as their own, and their mAP further.
MUTUAL_REACH, MUTUAL_MAP_REACH = 2.0, 2.4


def sample_rows(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def is_sampled(count: int) -> bool:
    return count > MOST_QUERIES


def sample_queries(labels: Tensor) -> tuple[Tensor, Tensor]:
    """The rows of at most `MOST_QUERIES` labelled items, and how many items of its class each stands for.

    Half of the places go to the classes equally and half by their sizes, so that both a mean over classes and a mean
    over items are precise. The rows depend on `labels` alone. An item of several labels counts under its rarest.
    """
    if labels.ndim == 2:
        labels = torch.where(labels.any(1), (labels / labels.sum(0).clamp_min(1)).argmax(1), -1)
    rows = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    rows = rows[labels[rows] >= 0]
    rows = rows[labels[rows].argsort(stable=True)]
    _, classes, sizes = labels[rows].unique(return_inverse=True, return_counts=True)
    turns = torch.arange(len(rows)) - (sizes.cumsum(0) - sizes)[classes]
    shares = sizes.double() / len(rows) + 1 / max(1, len(sizes))
    chosen = (turns / shares[classes]).argsort(stable=True)[:MOST_QUERIES]
    chosen = chosen[rows[chosen].argsort()]
    return rows[chosen], (sizes.double() / classes[chosen].bincount(minlength=len(sizes)))[classes[chosen]]


def query_bases(
    values: Mapping[str, Tensor], ceilings: Mapping[str, Tensor], patients: Tensor, mutual: bool
) -> dict[str, Basis]:
    """The basis of each score's mean, from each query's value and ceiling. `mutual` queries are in the gallery too."""
    bases = {}
    for name, found in values.items():
        score = name.rpartition("/")[2]
        reach = MUTUAL_MAP_REACH if score in ("map", "map@r") else MUTUAL_REACH
        most = estimate(means({score: ceilings[score]}), patients)[score]
        # A query of a rare class has a high ceiling in recall, so a few patients can hold most of the room.
        count, short = (
            effective_count(patients, room.nan_to_num().clamp_min(0))
            for room in (ceilings[score], ceilings[score] - found)
        )
        bases[name] = Basis(count, 0.0, most, reach if mutual else 1.0, short)
    return bases
