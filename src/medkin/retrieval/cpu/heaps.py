"""Each query's hits as a heap with the worst in place 0: the lowest score, and of those the highest row."""

from collections.abc import Callable
from typing import Any

from numba.extending import register_jitable

SHORT = 32  # So short a heap is quicker kept wholly in order, worst first.


@register_jitable(_nrt=False)
def _is_worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return (score < other_score) | ((score == other_score) & (row > other_row))


@register_jitable(_nrt=False)
def replace_worst(scores: Any, rows: Any, query: int, score: float, row: int) -> None:
    """Rows come in order, so this one loses any tie."""
    k = scores.shape[1]
    if k > SHORT:
        _sink(scores, rows, query, score, row, k)
        return
    place = 0
    for better in range(1, k):
        if scores[query, better] >= score:
            break
        scores[query, better - 1], rows[query, better - 1] = scores[query, better], rows[query, better]
        place = better
    scores[query, place], rows[query, place] = score, row


@register_jitable(_nrt=False)
def _sink(scores: Any, rows: Any, query: int, score: float, row: int, k: int) -> None:
    """Replace the worst of the heap that fills the query's first `k` places."""
    place = 0
    while 2 * place + 1 < k:
        child = 2 * place + 1
        if child + 1 < k:
            child += _is_worse(
                scores[query, child + 1], rows[query, child + 1], scores[query, child], rows[query, child]
            )
        if not _is_worse(scores[query, child], rows[query, child], score, row):
            break
        scores[query, place], rows[query, place] = scores[query, child], rows[query, child]
        place = child
    scores[query, place], rows[query, place] = score, row


@register_jitable(_nrt=False)
def put_best_first(scores: Any, rows: Any) -> None:
    count, k = scores.shape
    for query in range(count):
        for last in range(k - 1, 0 if k > SHORT else (k - 1) // 2, -1):
            worst = 0 if k > SHORT else k - 1 - last
            score, row = scores[query, last], rows[query, last]
            scores[query, last], rows[query, last] = scores[query, worst], rows[query, worst]
            if k > SHORT:
                _sink(scores, rows, query, score, row, last)
            else:
                scores[query, worst], rows[query, worst] = score, row


def ordering(measure: int) -> Callable[..., None]:
    def kernel(scores: Any, rows: Any) -> None:
        put_best_first(scores, rows)

    return kernel
