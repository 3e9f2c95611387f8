"""Ranking patients, each a set of items."""

import torch
from torch import Tensor

from medkin.retrieval.hits import TILE, Hits, best_first, spans
from medkin.retrieval.inputs import Embedded
from medkin.retrieval.ranking import Ranking


def top_patients(
    ranking: Ranking, queries: Embedded, gallery: Embedded, k: int, weights: tuple[Tensor, Tensor] | None = None
) -> Hits:
    """For each query patient, the best `k` gallery patients' scores and the row of each one's item that counted most.

    A pair's score is the mean, over the query's items, of the best score with any of the other's items. Each side's
    `patients` are numbered from 0, apart from the other side's. `weights` are the two sides' items', from 0 to 1.
    """
    assert queries.patients is not None and gallery.patients is not None
    owners, count = gallery.patients, int(gallery.patients.max()) + 1
    asking, found = weights or (torch.ones_like(queries.patients), torch.ones_like(owners))
    hits = []
    for patient in range(int(queries.patients.max()) + 1):
        own, say = (values[queries.patients == patient] for values in (queries.embeddings, asking))
        best = own.new_full((len(own), count), -torch.inf, dtype=torch.float64)
        for span in spans(len(owners), TILE // max(own.shape)):
            tile = ranking.scores(own, gallery.embeddings[span])
            best.scatter_reduce_(1, owners[span].expand_as(tile), tile, "amax")
        order = best_first(best.mean(0, keepdim=True))[0, :k]
        members = ((owners == owner).nonzero()[:, 0] for owner in order)
        rows = [some[counted_most(ranking.scores(own, gallery.embeddings[some]), say, found[some])] for some in members]
        hits.append((best.mean(0)[order], torch.stack(rows)))
    return torch.stack([scores for scores, _ in hits]), torch.stack([rows for _, rows in hits])


def counted_most(scores: Tensor, asking: Tensor, found: Tensor) -> Tensor:
    """The column of (Q, G) that is the best match for the most weight of rows, and of those the closest.

    The closest pair alone would be two nearly empty slices, which look alike in any two patients.
    """
    matches = scores.argmax(1, keepdim=True) == torch.arange(scores.shape[1], device=scores.device)
    votes = (matches * (asking[:, None] * found).square()).sum(0)
    return scores.amax(0).masked_fill(votes < votes.max(), -torch.inf).argmax()
