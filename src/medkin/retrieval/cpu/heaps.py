"""Each query's hits as a heap with the worst in place 0: the lowest score, and of those the highest row."""

from collections.abc import Callable
from typing import Any

from numba.extending import register_jitable


@register_jitable(_nrt=False)
def _is_worse(score: float, row: int, other_score: float, other_row: int) -> bool:
    return (score < other_score) | ((score == other_score) & (row > other_row))


@register_jitable(_nrt=False)
def replace_worst(scores: Any, rows: Any, query: int, score: float, row: int, k: int) -> None:
    """In the heap that fills the query's first `k` places."""
    place = 0
    while 2 * place + 1 < k:
        child = 2 * place + 1
        if child + 1 < k:
            child += _is_worse(scores[query, child + 1], rows[query, child + 1], scores[query, child], rows[query, child])
        if not _is_worse(scores[query, child], rows[query, child], score, row):
            break
        scores[query, place], rows[query, place] = scores[query, child], rows[query, child]
        place = child
    scores[query, place], rows[query, place] = score, row


@register_jitable(_nrt=False)
def put_best_first(scores: Any, rows: Any) -> None:
    for query in range(len(scores)):
        for last in range(scores.shape[1] - 1, 0, -1):
            score, row = scores[query, last], rows[query, last]
            scores[query, last], rows[query, last] = scores[query, 0], rows[query, 0]
            replace_worst(scores, rows, query, score, row, last)


def ordering(measure: int) -> Callable[..., None]:
    def kernel(scores: Any, rows: Any) -> None:
        put_best_first(scores, rows)

    return kernel
