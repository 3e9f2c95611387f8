"""What a random order scores on average, and what a perfect order scores."""

from collections.abc import Sequence

import torch
from torch import Tensor

from medkin.retrieval.eligible import counts
from medkin.retrieval.inputs import Embedded, checked, require_count
from medkin.retrieval.scores import at_depth, labels_of


def score_limits(
    queries: Embedded, gallery: Embedded, ks: Sequence[int] = (10,), full: bool = False
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Each query's chance level and its ceiling, under the names of `score_queries`' scores."""
    require_count(min(ks, default=0))
    queries, gallery = checked(queries, gallery)
    unlabelled = labels_of(queries, gallery)[0] < 0
    eligible, relevant = counts(queries, gallery)
    chance, ceiling = {}, {}
    if full:
        for name, depth in {"map": eligible, "map@r": relevant}.items():
            ceiling[name] = (relevant > 0).double()
            chance[name] = _random_average_precision(eligible, relevant, depth).clamp(max=1) * ceiling[name]
    for k in ks:
        chance |= at_depth(k, relevant * eligible.clamp(max=k) / eligible.clamp(min=1), relevant)
        ceiling |= at_depth(k, relevant.clamp(max=k), relevant)
    chance, ceiling = (
        {name: values.masked_fill(unlabelled, torch.nan) for name, values in limit.items()}
        for limit in (chance, ceiling)
    )
    return chance, ceiling


def _random_average_precision(eligible: Tensor, relevant: Tensor, depth: Tensor) -> Tensor:
    """Rank i is relevant with probability R/E, and its precision then averages (1 + (i − 1)(R − 1)/(E − 1)) / i."""
    harmonic = (depth + 1).digamma() - torch.ones_like(depth).digamma()
    others = (relevant - 1) / (eligible - 1).clamp(min=1)
    return (harmonic + others * (depth - harmonic)) / eligible.clamp(min=1)
