"""Ranking patients, each a set of items."""

import torch

from medkin.retrieval.hits import TILE, Hits, best_first, spans
from medkin.retrieval.inputs import Embedded
from medkin.retrieval.ranking import Ranking


def top_patients(ranking: Ranking, queries: Embedded, gallery: Embedded, k: int) -> Hits:
    """For each query patient, the best `k` gallery patients' scores and the row of each one's closest item.

    A pair's score is the mean, over the query's items, of the best score with any of the other's items. Each side's
    `patients` are numbered from 0, apart from the other side's.
    """
    assert queries.patients is not None and gallery.patients is not None
    owners, count = gallery.patients, int(gallery.patients.max()) + 1
    everything = torch.arange(len(owners), device=owners.device)
    hits = []
    for patient in range(int(queries.patients.max()) + 1):
        own = queries.embeddings[queries.patients == patient]
        best = own.new_full((len(own), count), -torch.inf, dtype=torch.float64)
        closest = best.new_empty(len(owners))
        for span in spans(len(owners), TILE // max(own.shape)):
            tile = ranking.scores(own, gallery.embeddings[span])
            best.scatter_reduce_(1, owners[span].expand_as(tile), tile, "amax")
            closest[span] = tile.amax(0)
        peaks = closest == best.amax(0)[owners]
        rows = everything.new_full((count,), len(owners)).scatter_reduce_(0, owners[peaks], everything[peaks], "amin")
        order = best_first(best.mean(0, keepdim=True))[0, :k]
        hits.append((best.mean(0)[order], rows[order]))
    return torch.stack([scores for scores, _ in hits]), torch.stack([rows for _, rows in hits])
