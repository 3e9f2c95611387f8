"""How much of a gallery is ever found. A ranking can be precise while a few items answer every query."""

import torch

from medkin.retrieval.eligible import eligible_counts
from medkin.retrieval.hits import TILE, spans
from medkin.retrieval.inputs import Embedded, checked, require_count
from medkin.retrieval.ranking import Ranking


def coverage(ranking: Ranking, queries: Embedded, gallery: Embedded, k: int = 10) -> float:
    """The share of the gallery that is among some query's first `k` hits."""
    require_count(k)
    queries, gallery = checked(queries, gallery)
    found = torch.zeros(len(gallery.embeddings) + 1, dtype=torch.bool)  # An empty place, -1, marks the last.
    for span in spans(len(queries.embeddings), TILE // k):
        found[ranking.top_k(queries.take(span), gallery, k)[1].cpu()] = True
    return found[:-1].double().mean().item()


def chance_coverage(queries: Embedded, gallery: Embedded, k: int = 10) -> float:
    """The mean coverage of random orders, in which an item is missed by each other patient's query independently."""
    assert queries.patients is not None and gallery.patients is not None
    misses = (1 - k / eligible_counts(queries, gallery)[:, 0].cpu()).clamp_min(1e-300).log()
    asking, owners = queries.patients.cpu(), gallery.patients.cpu()
    own = asking.bincount(misses, minlength=int(owners.max()) + 1)[owners]
    return (1 - (misses.sum() - own).exp()).mean().item()
