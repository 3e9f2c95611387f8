"""Retrieval scores from ranks, one value a query. A gallery item is relevant if it has the query's label."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from medkin.errors import UserError
from medkin.retrieval.arrays import Array, as_tensor
from medkin.retrieval.eligible import counts
from medkin.retrieval.hits import TILE, spans
from medkin.retrieval.inputs import Embedded, checked, require_count, require_finite
from medkin.retrieval.ranking import Ranking


def score_queries(
    ranking: Ranking, queries: Embedded, gallery: Embedded, ks: Sequence[int] = (10,), full: bool = False
) -> dict[str, Tensor]:
    """Float64 (Q,) `chance`, and `precision@K`, `recall@K`, `f@K`, `ceiling@K`; with `full`, `map` and `map@r`.

    A query with nothing relevant to find scores 0. One with a negative label has none: it is NaN throughout.
    """
    require_count(min(ks, default=0))
    queries, gallery = checked(queries, gallery)
    asked, _ = labels_of(queries, gallery)
    eligible, relevant = counts(queries, gallery)
    found = {k: torch.zeros_like(relevant) for k in ks}
    deep = {name: torch.zeros_like(relevant) for name in ("map", "map@r") if full}
    for span, correct in _correct(ranking, queries, gallery, None if full else max(ks)):
        for k in found:
            found[k][span] = correct[:, :k].sum(1)
        if full:
            precisions, ranks = _at_each_relevant(correct)
            count = relevant[span].clamp(min=1)
            deep["map"][span] = precisions.sum(1) / count
            deep["map@r"][span] = (precisions * (ranks <= count[:, None])).sum(1) / count
    scores = {"chance": relevant / eligible.clamp(min=1), **deep}
    for k, hits in found.items():
        scores |= at_depth(k, hits, relevant)
        scores[f"ceiling@{k}"] = relevant.clamp(max=k) / k
    return {name: values.masked_fill(asked < 0, torch.nan) for name, values in scores.items()}


def at_depth(k: int, hits: Tensor, relevant: Tensor) -> dict[str, Tensor]:
    """The scores of finding `hits` of the `relevant` items in the first `k` places."""
    return {
        f"precision@{k}": hits / k,
        f"recall@{k}": hits / relevant.clamp(min=1),
        f"f@{k}": 2 * hits / (k + relevant),
    }


def precision_recall_curve(ranking: Ranking, queries: Embedded, gallery: Embedded) -> Tensor:
    """Float64 (11,): the mean over queries of the best precision at or beyond recall 0, 0.1, … 1."""
    queries, gallery = checked(queries, gallery)
    asked, _ = labels_of(queries, gallery)
    tenths = torch.arange(11, device=asked.device)
    curves = asked.new_zeros(len(asked), 11, dtype=torch.float64)
    for span, correct in _correct(ranking, queries, gallery, None):
        best_beyond = _at_each_relevant(correct)[0].flip(1).cummax(1).values.flip(1)
        needed = (correct.sum(1, keepdim=True) * tenths + 9) // 10
        curves[span] = best_beyond.gather(1, (needed - 1).clamp(min=0))
    return curves[asked >= 0].mean(0)


def by_class(values: Array, labels: Array) -> dict[int, float]:
    """The mean of each class's values, leaving out NaN and items with no label."""
    values = as_tensor(values, "values")
    labels = as_tensor(labels, "labels").to(values.device, torch.int64)
    return {label: float(values[labels == label].double().nanmean()) for label in labels[labels >= 0].unique().tolist()}


def labels_of(queries: Embedded, gallery: Embedded) -> tuple[Tensor, Tensor]:
    if queries.labels is None or gallery.labels is None:
        raise UserError("Retrieval cannot be scored without labels: give them for the queries and the gallery.")
    return queries.labels, gallery.labels


def _correct(ranking: Ranking, queries: Embedded, gallery: Embedded, k: int | None) -> Iterator[tuple[slice, Tensor]]:
    """For some queries at a time, whether the hit at each rank is relevant, down to rank `k` or to the end."""
    asked, held = labels_of(queries, gallery)
    if not len(held):
        return
    if k is None:
        orders = ranking.whole_orders(queries, gallery)
    else:
        require_finite(queries.embeddings, "queries")  # Here, so that a refusal counts rows from the first query.
        orders = ((span, ranking.top_k(queries.take(span), gallery, k)[1]) for span in spans(len(asked), TILE // k))
    for span, rows in orders:
        yield span, (held[rows] == asked[span, None]) & (rows >= 0)


def _at_each_relevant(correct: Tensor) -> tuple[Tensor, Tensor]:
    """The precision at, and the rank of, each query's first, second, … relevant hit; past its last, 0 and infinity."""
    totals = correct.sum(1, keepdim=True)
    found = torch.arange(1, max(1, int(totals.max())) + 1, device=correct.device, dtype=torch.float64)
    ranks = found.new_full((len(correct), len(found)), torch.inf)
    ranks.masked_scatter_(found <= totals, correct.nonzero()[:, 1].double() + 1)
    return found / ranks, ranks
