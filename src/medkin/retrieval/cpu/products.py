"""Search under the measures that are a dot product: cosine, Pearson and Tanimoto.

A float32 matrix product estimates the scores of a block of rows, all to within one margin. So a query's k-th best
score is nearly known before any is exact, and little more than `k` rows are scored in float64.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable

from medkin.retrieval.cpu.bridge import BY_NUMBER, KernelArray, step
from medkin.retrieval.cpu.heaps import put_best_first, replace_worst
from medkin.retrieval.cpu.kernels import Queries, is_other
from medkin.retrieval.cpu.lanes import F32, I64, Lanes, accumulate, folded, joined
from medkin.retrieval.cpu.pairs import NORM, ROWS, SIZE, listed_scores, rows_from, sums, write_facts
from medkin.retrieval.cpu.screen import WIDTH
from medkin.retrieval.inputs import LARGEST
from medkin.retrieval.measures import Measure, Size

BLOCK = 2048  # Gallery rows estimated at once.
GROUPS = 64  # Estimates read at once.
RUN = 64  # Places summed apart from the rest, which keeps the rounding of a long vector small.
LOW, HIGH = 1e-25, 1e25  # The sums of squares between which float32 neither underflows nor overflows.


@step(types.none)
def multiply_one(
    builder: Any, measure: Measure, queries: Any, query: Any, gallery: Any, top: Any, out: Any, lane: Any, squares: Any
) -> None:
    """Write one query's products with `ROWS` rows into `out[lane]`, and the rows' sums of squares."""
    total, _, squared, _ = sums(measure, queries.at(query, 0), gallery, rows_from(builder, gallery, top), wide=False)
    total.store(out.at(lane, top))
    squared.single().store(squares.at(top))


@step(types.none)
def multiply_panel(builder: Any, measure: Measure, panel: Any, gallery: KernelArray, top: Any, out: Any) -> None:
    """Write the products of `WIDTH` queries, stored place by place, with `ROWS` rows."""
    rows, n, zeros = rows_from(builder, gallery, top), gallery.shape[1], [Lanes.filled(builder, F32(0), WIDTH)] * ROWS

    def add_run(run: ir.Value, totals: list[Lanes]) -> list[Lanes]:
        def add(offset: ir.Value, parts: list[Lanes]) -> list[Lanes]:
            place = builder.add(start, offset)
            x = panel.lanes(WIDTH, builder.mul(place, I64(WIDTH)))
            return [x.call("fmuladd", gallery.repeated(WIDTH, r, place), p) for r, p in zip(rows, parts, strict=True)]

        start = builder.mul(run, I64(RUN))
        left = builder.sub(n, start)
        steps = builder.select(builder.icmp_signed("<", left, I64(RUN)), left, I64(RUN))
        return list(map(operator.add, totals, accumulate(builder, steps, zeros, add)))

    totals = joined(accumulate(builder, builder.udiv(builder.add(n, I64(RUN - 1)), I64(RUN)), zeros, add_run))
    for lane in range(WIDTH):
        totals.pick(range(lane, totals.count, WIDTH)).store(out.at(lane, top))


@step(types.none)
def estimate(builder: Any, measure: Measure, out: Any, lane: Any, top: Any, size: Any, sizes: Any) -> None:
    """Turn `GROUPS` products into scores."""
    totals = out.lanes(GROUPS, lane, top)
    measure.formula(totals, totals.like(size), sizes.lanes(GROUPS, top), None, None).store(out.at(lane, top))


@step(types.float32)
def reached_by(builder: Any, measure: Measure, out: Any, lane: Any, count: Any, k: Any) -> ir.Value:
    """A score that at least `k` estimates reach: the k-th highest of the maxima of `GROUPS` interleaved groups."""
    lowest, slot = Lanes.filled(builder, F32(-np.inf), GROUPS), cgutils.alloca_once(builder, F32, GROUPS)

    def widen(index: ir.Value, state: list[Lanes]) -> list[Lanes]:
        return [state[0].larger(out.lanes(GROUPS, lane, builder.mul(index, I64(GROUPS))))]

    def rank(index: ir.Value, state: list[Lanes]) -> list[Lanes]:
        return [(state[0] + 1).where(maxima.compare("<=", builder.load(builder.gep(slot, [index]))), state[0])]

    [maxima] = accumulate(builder, builder.udiv(count, I64(GROUPS)), [lowest], widen)
    maxima.store(slot)
    [ranks] = accumulate(builder, I64(GROUPS), [lowest.like(0)], rank)
    return folded([maxima.where(ranks.compare(">=", builder.sitofp(k, F32)), lowest)], Lanes.larger).lane(0)


@step(types.int64)
def above(builder: Any, measure: Measure, out: Any, lane: Any, top: Any, floor: Any) -> ir.Value:
    """A bit for each of `GROUPS` estimates that is above `floor`, or NaN."""
    return out.lanes(GROUPS, lane, top).bits(">", floor)


@register_jitable(_nrt=False)
def _rough_size(squares: float, root: bool) -> Any:
    """NaN where float32 cannot be trusted, which sends every pair of the vector to float64."""
    size = np.float32(squares)
    return (np.sqrt(size) if root else size) if (size > np.float32(LOW)) & (size < np.float32(HIGH)) else np.float32(np.nan)


@register_jitable
def _aligned(count: int) -> np.ndarray:
    """Float32 memory that starts on a cache line."""
    memory = np.empty(count + 16, np.float32)
    start = -np.int64(memory.ctypes.data) % 64 // 4
    return memory[start : start + count]


def searching_products(measure: int) -> Callable[..., int]:
    root = BY_NUMBER[measure].size == Size.NORM
    # If a sum is off by ε of its terms' magnitudes, a cosine is off by at most 1.5 ε, and a Tanimoto by 3.1 ε.
    rounding = (2 if root else 4) * 2.0**-24

    def kernel(
        vectors: Any, own: Any, gallery: Any, patients: Any, first: int, scores: Any, rows: Any, whole: bool
    ) -> int:
        """Empty `patients` exclude nothing. The hits are heaps, unless the gallery is `whole`: they are then final."""
        (count, n), k = vectors.shape, scores.shape[1]
        margin = rounding * (min(n, RUN) + n / 16 + 16)
        queries = Queries(vectors, np.empty((count, 2)), np.empty((0, 0), np.int32), own)
        for query in range(count):
            write_facts(measure, vectors, query, queries.facts, queries.marks, query)
            if not queries.facts[query, NORM] < LARGEST:
                return first
            for place in range(k * whole):
                scores[query, place], rows[query, place] = -np.inf, -1
        # The 16 keeps the queries' estimates from competing for the same lines of the cache.
        stride, height = min(BLOCK, len(gallery) + -len(gallery) % GROUPS) + 16, min(count, WIDTH)
        out = _aligned((height + 2) * stride if 2 * count <= WIDTH else (WIDTH + 2) * stride).reshape(-1, stride)
        squares, sizes, pending = out[-1], out[-2], np.empty(2 * GROUPS, np.int64)
        panel, rough_queries = _aligned(n * WIDTH * (2 * count > WIDTH)), np.asarray(vectors, np.float32)

        for start in range(0, len(gallery), BLOCK):
            block, others = gallery[start : start + BLOCK], patients[start : start + BLOCK]
            rough, padded = np.asarray(block, np.float32), len(block) + -len(block) % GROUPS
            for head in range(0, count, WIDTH):
                lanes = min(WIDTH, count - head)
                together = 2 * lanes > WIDTH
                for place in range(n * together):
                    for lane in range(WIDTH):
                        panel[np.uint64(place * WIDTH + lane)] = rough_queries[np.uint64(head + min(lane, lanes - 1)), place]
                alone = int(head == 0) if together else lanes  # One query alone brings the sums of squares.
                for top in range(0, len(block), ROWS):
                    for lane in range(alone):
                        multiply_one(measure, rough_queries, head + lane, rough, top, out, lane, squares)
                    if together:
                        multiply_panel(measure, panel, rough, top, out)
                for row in range(len(block) * (head == 0)):
                    sizes[row] = _rough_size(squares[row], root)

                for lane in range(lanes):
                    query = head + lane
                    size = _rough_size(queries.facts[query, NORM] ** 2, root)
                    for top in range(0, padded, GROUPS):
                        estimate(measure, out, lane, top, size, sizes)
                    for row in range(len(block), padded):
                        out[lane, np.uint64(row)] = -np.inf
                    for row in range(len(others)):
                        if (others[row] == own[query]) & (out[lane, row] == out[lane, row]):
                            out[lane, row] = -np.inf
                    reached, held = reached_by(measure, out, lane, padded, k) - margin, 0
                    for top in range(0, padded, GROUPS):
                        bits = above(measure, out, lane, top, np.float32(max(reached, scores[query, 0]) - margin))
                        while bits:
                            pending[held] = top + trailing_zeros(bits)
                            bits, held = bits & (bits - 1), held + 1
                        if held < GROUPS and top + GROUPS < padded:
                            continue
                        for at in range(0, held, ROWS):
                            exact = listed_scores(measure, queries, query, block, pending, at, held)
                            for offset in range(min(ROWS, held - at)):
                                row, score = pending[at + offset], exact[offset]
                                if score != score:
                                    return first + start + row
                                if score > scores[query, 0] and is_other(own, query, others, row):
                                    replace_worst(scores, rows, query, score, first + start + row, k)
                        held = 0
        if whole:
            put_best_first(scores, rows)
        return -1

    return kernel
