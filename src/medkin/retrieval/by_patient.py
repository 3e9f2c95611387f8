"""Ranking patients, each a set of items."""

import torch
from torch import Tensor

from medkin.retrieval.hits import TILE, Hits, best_first, spans
from medkin.retrieval.inputs import Embedded
from medkin.retrieval.ranking import Ranking


def top_patients(
    ranking: Ranking,
    query: Tensor,
    gallery: Embedded,
    k: int,
    weights: tuple[Tensor, Tensor] | None = None,
    barred: Tensor | None = None,
) -> Hits:
    """For one patient's embeddings, up to `k` patients' scores and the row of each one's item that counted most.

    A pair's score is the mean, over the query's items, of the best score with any of the other's items. The gallery's
    `patients` are numbered from 0. `weights` are the two sides' items', from 0 to 1. No `barred` row counts.
    """
    assert gallery.patients is not None
    nobody = int(gallery.patients.max()) + 1
    owners = gallery.patients if barred is None else gallery.patients.masked_fill(barred, nobody)
    asking, found = weights or (query.new_ones(len(query)), torch.ones_like(owners))
    best = query.new_full((len(query), nobody + 1), -torch.inf, dtype=torch.float64)
    for span in spans(len(owners), TILE // max(query.shape)):
        tile = ranking.scores(query, gallery.embeddings[span])
        best.scatter_reduce_(1, owners[span].expand_as(tile), tile, "amax")
    scores = best[:, :nobody].mean(0)
    order = best_first(scores[None])[0, :k]
    order = order[scores[order].isfinite()]
    members = ((owners == owner).nonzero()[:, 0] for owner in order)
    rows = [
        some[counted_most(ranking.scores(query, gallery.embeddings[some]), asking, found[some])] for some in members
    ]
    return scores[order], torch.stack(rows) if rows else order


def counted_most(scores: Tensor, asking: Tensor, found: Tensor) -> Tensor:
    """The column of (Q, G) that is the best match for the most weight of rows, and of those the closest.

    The closest pair alone would be two nearly empty slices, which look alike in any two patients.
    """
    matches = scores.argmax(1, keepdim=True) == torch.arange(scores.shape[1], device=scores.device)
    votes = (matches * (asking[:, None] * found).square()).sum(0)
    return scores.amax(0).masked_fill(votes < votes.max(), -torch.inf).argmax()
