"""Exact search under one measure, by whichever path suits the job."""

from functools import partial

import torch
from torch import Tensor

from medkin.retrieval import tiles
from medkin.retrieval.hits import Hits, tiled_top_k
from medkin.retrieval.inputs import Embedded, checked, require_count, require_finite
from medkin.retrieval.measures import MEASURES, Measure, measure_name


def similarity(queries: Tensor, gallery: Tensor, measure: str = "rdbsm") -> Tensor:
    """(Q, D) and (N, D) → float64 (Q, N). Larger is closer, so distances come negated."""
    chosen = MEASURES[measure_name(measure)]
    asked, searched = checked(Embedded(queries), Embedded(gallery))
    require_finite(asked.embeddings, "queries")
    require_finite(searched.embeddings, "gallery")
    return all_scores(asked.embeddings, searched.embeddings, chosen)


def top_k(queries: Tensor, gallery: Tensor, k: int = 10, measure: str = "rdbsm") -> Hits:
    """Each query's best float64 scores and their rows, both (Q, min(k, N)). Exact; ties go to the lower row."""
    chosen = MEASURES[measure_name(measure)]
    require_count(k)
    asked, searched = checked(Embedded(queries), Embedded(gallery))
    require_finite(asked.embeddings, "queries")
    return best_among(asked, searched, min(k, len(gallery)), torch.arange(len(gallery), device=gallery.device), chosen)


def all_scores(queries: Tensor, gallery: Tensor, measure: Measure) -> Tensor:
    return tiles.scores(queries, gallery, measure)


def best_among(queries: Embedded, gallery: Embedded, k: int, among: Tensor, measure: Measure) -> Hits:
    """The best `k` of the gallery's rows `among`, less the query's own patient. Refuses a gallery that has NaN."""
    require_finite(gallery.embeddings, "gallery")
    return tiled_top_k(partial(all_scores, measure=measure), queries, gallery, k, among)
