"""The loops over queries and gallery rows. Each function here builds its kernel for the measure of that number.

The kernels release the GIL and start no threads, so a process that has used them can still fork. Those that search
return the place of the first row that cannot be ranked, or -1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable

from medkin.retrieval.cpu.heaps import replace_worst
from medkin.retrieval.cpu.pairs import NORM, ROWS, exact_score, exact_scores, may_pass, write_facts
from medkin.retrieval.cpu.screen import WIDTH, screen
from medkin.retrieval.inputs import LARGEST


class Queries(NamedTuple):
    """One row a query; or, as panels, with each `WIDTH` queries moved to a last axis."""

    vectors: np.ndarray
    facts: np.ndarray
    marks: np.ndarray
    patients: np.ndarray


class Slab(NamedTuple):
    vectors: np.ndarray
    patients: np.ndarray
    first: int  # The place of its first row among all that are searched.


class Work(NamedTuple):
    """One thread's own memory. `facts` and `marks` describe a block of gallery rows, whose length is a power of 2."""

    scores: np.ndarray
    rows: np.ndarray
    floors: np.ndarray
    facts: np.ndarray
    marks: np.ndarray
    passed: np.ndarray


@register_jitable(_nrt=False)
def is_other(own: Any, query: int, patients: Any, row: int) -> bool:
    """Whether the row is not of the query's patient. Both arrays are empty where patients do not count."""
    return len(patients) == 0 or own[query] != patients[row]


def describing(measure: int) -> Callable[..., None]:
    def kernel(queries: Queries) -> None:
        for query in range(len(queries.vectors)):
            write_facts(measure, queries.vectors, query, queries.facts, queries.marks, query)

    return kernel


def scoring(measure: int) -> Callable[..., None]:
    def kernel(queries: Queries, gallery: np.ndarray, out: np.ndarray, column: int) -> None:
        count, block = len(gallery), ROWS * (1 + 2**13 // gallery.shape[1])
        for first in range(0, count, block):
            for query in range(len(out)):
                for top in range(first, min(first + block, count), ROWS):
                    scores = exact_scores(measure, queries, query, gallery, top)
                    for offset in range(ROWS):
                        out[query, column + min(top + offset, count - 1)] = scores[offset]

    return kernel


def searching_pairs(measure: int) -> Callable[..., int]:
    def kernel(queries: Queries, slab: Slab, work: Work) -> int:
        count, block = len(slab.vectors), len(work.facts)
        for first in range(0, count, block):
            for query in range(len(queries.vectors)):
                for top in range(first, min(first + block, count), ROWS):
                    if not may_pass(measure, queries, query, slab.vectors, top, work.scores[query, 0]):
                        continue
                    scores = exact_scores(measure, queries, query, slab.vectors, top)
                    for offset in range(ROWS):
                        row, score = top + offset, scores[offset]
                        if score <= work.scores[query, 0] or row >= count:
                            continue
                        if score != score:
                            return slab.first + row
                        if is_other(queries.patients, query, slab.patients, row):
                            replace_worst(work.scores, work.rows, query, score, slab.first + row)
        return -1

    return kernel


def searching_panels(measure: int) -> Callable[..., int]:
    def kernel(queries: Queries, slab: Slab, work: Work, panels: Queries) -> int:
        count, block = len(slab.vectors), len(work.facts)
        for first in range(0, count, block):
            stop = min(first + block, count)
            for row in range(first, stop):
                write_facts(measure, slab.vectors, row, work.facts, work.marks, row - first)
                if not work.facts[row - first, NORM] < LARGEST:
                    return slab.first + row
            for panel in range(len(work.floors)):
                for top in range(first, stop, ROWS):
                    screen(measure, panels, panel, slab.vectors, top, work)
                    for row in range(top, min(top + ROWS, stop)):
                        bits = work.passed[row - top]
                        while bits:
                            lane = trailing_zeros(bits)  # type: ignore[call-arg, var-annotated]
                            bits &= bits - 1
                            query = panel * WIDTH + lane
                            if query < len(queries.vectors) and is_other(queries.patients, query, slab.patients, row):
                                score = exact_score(measure, queries, query, slab.vectors, row)
                                if score > work.scores[query, 0]:
                                    replace_worst(work.scores, work.rows, query, score, slab.first + row)
                                    work.floors[panel, lane] = work.scores[query, 0]
        return -1

    return kernel
