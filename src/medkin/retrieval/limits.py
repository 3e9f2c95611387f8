"""What a random order scores on average, and what a perfect order scores."""

from collections.abc import Sequence

import torch
from torch import Tensor

from medkin.retrieval.eligible import eligible_counts
from medkin.retrieval.inputs import Embedded, checked, is_multilabel, labels_of, require_count
from medkin.retrieval.scores import nan_if_unlabelled, ndcg, scores_at_k, summed_discounts


def score_limits(
    queries: Embedded, gallery: Embedded, ks: Sequence[int] = (10,), full: bool = False
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Each query's chance level and its ceiling, under the names of `score_queries`' scores."""
    require_count(min(ks, default=0))
    queries, gallery = checked(queries, gallery)
    labels, _ = labels_of(queries, gallery)
    counts = eligible_counts(queries, gallery)
    eligible, relevant = counts[:, 0], counts[:, 1]
    chance, ceiling = {}, {}
    if full:
        for name, depth in {"map": eligible, "map@r": relevant}.items():
            ceiling[name] = (relevant > 0).double()
            chance[name] = _random_average_precision(eligible, relevant, depth).clamp(max=1) * ceiling[name]
    for k in ks:
        chance |= scores_at_k(k, relevant * eligible.clamp(max=k) / eligible.clamp(min=1), relevant)
        ceiling |= scores_at_k(k, relevant.clamp(max=k), relevant)
        if is_multilabel(labels):
            mean_gain = counts[:, 1:].sum(1) / eligible.clamp(min=1)
            chance[f"ndcg@{k}"] = ndcg(k, mean_gain * summed_discounts(eligible.clamp(max=k)), counts)
            ceiling[f"ndcg@{k}"] = (relevant > 0).double()
    return nan_if_unlabelled(chance, labels), nan_if_unlabelled(ceiling, labels)


def _random_average_precision(eligible: Tensor, relevant: Tensor, depth: Tensor) -> Tensor:
    """Rank i is relevant with probability R/E, and its precision then averages (1 + (i − 1)(R − 1)/(E − 1)) / i."""
    harmonic = (depth + 1).digamma() - torch.ones_like(depth).digamma()
    others = (relevant - 1) / (eligible - 1).clamp(min=1)
    return (harmonic + others * (depth - harmonic)) / eligible.clamp(min=1)
