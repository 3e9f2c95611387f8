"""Exact search under one measure, by whichever path suits the job."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from medkin.console import say
from medkin.errors import UserError
from medkin.retrieval import tiles
from medkin.retrieval.arrays import Array, as_tensor
from medkin.retrieval.hits import Candidates, Hits, tiled_top_k
from medkin.retrieval.inputs import Embedded, checked, require_count, require_finite
from medkin.retrieval.measures import MEASURES, Measure, measure_name

PLAIN_TERMS = {"cpu": 3e8, "cuda": 1e11}  # A term is one place of one pair.
COMPILERS = {"cpu": "Numba", "cuda": "torch.compile"}
_plain_terms: Counter[str] = Counter()
_failures: dict[str, object] = {}  # The kinds of device whose compiler has failed in this process.


def similarity(queries: Array, gallery: Array, measure: str = "rdbsm") -> Tensor:
    """(Q, D) and (N, D) → float64 (Q, N). Larger is closer, so distances come negated."""
    chosen = MEASURES[measure_name(measure)]
    queries, gallery = _checked_vectors(queries, gallery)
    require_finite(gallery, "gallery")
    return all_scores(queries, gallery, chosen)


def top_k(queries: Array, gallery: Array, k: int = 10, measure: str = "rdbsm") -> Hits:
    """Each query's best float64 scores and their rows, both (Q, min(k, N)). Exact; ties go to the lower row."""
    chosen = MEASURES[measure_name(measure)]
    require_count(k)
    threads = sys.modules.get("medkin.retrieval.cpu.threads")  # Even a repeated import would take a microsecond.
    if threads and _plain_terms["cpu"] > PLAIN_TERMS["cpu"] and "cpu" not in _failures:
        try:
            if hits := threads.top_k_at_once(queries, gallery, k, chosen):
                return hits
        except Exception:  # The general path meets the same fault, and names it or works around it.
            pass
    queries, gallery = _checked_vectors(queries, gallery)
    return best_candidates(Embedded(queries), Candidates(Embedded(gallery)), min(k, len(gallery)), chosen)


def _checked_vectors(queries: Array, gallery: Array) -> tuple[Tensor, Tensor]:
    sides = checked(Embedded(as_tensor(queries, "queries")), Embedded(as_tensor(gallery, "gallery")))
    queries, gallery = (side.embeddings for side in sides)
    require_finite(queries, "queries")
    return queries, gallery


def all_scores(queries: Tensor, gallery: Tensor, measure: Measure) -> Tensor:
    if _worth_compiling(queries, len(gallery)):
        with _compiler_fallback(queries.device.type):
            if not gallery.is_cpu:
                return tiles.scores(queries, gallery, measure, fuse=True)
            from medkin.retrieval.cpu import threads

            return threads.scores(queries, gallery, measure)
    _plain_terms[queries.device.type] += queries.numel() * len(gallery)
    return tiles.scores(queries, gallery, measure)


def best_candidates(queries: Embedded, candidates: Candidates, k: int, measure: Measure) -> Hits:
    """The best `k`, less the query's own patient. Refuses a gallery that has NaN."""
    # For a large part of the gallery, sorting beats keeping a heap.
    few = 0 < k <= max(64, candidates.length // 16)
    if few and queries.embeddings.is_cpu and _worth_compiling(queries.embeddings, candidates.length):
        with _compiler_fallback("cpu"):
            from medkin.retrieval.cpu import threads

            return threads.best_candidates(queries, candidates, k, measure)
    require_finite(candidates.gallery.embeddings, "gallery")
    return tiled_top_k(partial(all_scores, measure=measure), queries, candidates, k)


def expect_many_searches() -> None:
    """The next search on the CPU compiles its kernel. A server should pay for that as it starts."""
    _plain_terms["cpu"] += int(min(PLAIN_TERMS["cpu"], 1e18))


def _worth_compiling(queries: Tensor, rows: int) -> bool:
    """Plain torch serves a process until its work adds up to about what loading a compiler costs."""
    kind, terms = queries.device.type, queries.numel() * rows
    if terms and kind not in _failures and _plain_terms[kind] + terms > PLAIN_TERMS[kind]:
        _plain_terms[kind] += terms  # Once paid for, the compiler serves every later job.
        return True
    return False


@contextmanager
def _compiler_fallback(kind: str) -> Iterator[None]:
    """If the compiler fails inside, carry on after the block, and leave it alone for the rest of the process.

    Both compilers work anew for each type or shape, so any call can fail, and their errors have no common class.
    """
    try:
        yield
    except UserError, MemoryError, torch.OutOfMemoryError:
        raise
    except Exception as error:
        mine = object()
        if _failures.setdefault(kind, mine) is mine:  # Atomic, so that one thread alone reports.
            reason = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
            say(f"{COMPILERS[kind]} does not work here ({reason}), so plain torch finds the same hits, more slowly.")
