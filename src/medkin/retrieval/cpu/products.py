"""Search under the measures that are a dot product: cosine, Pearson and Tanimoto.

A float32 matrix product estimates the scores of a block of rows, all to within one margin. So a query's k-th best
score is nearly known before any is exact, and little more than `k` rows are scored in float64.
"""

import operator
from collections.abc import Callable
from itertools import product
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
from medkin.retrieval.cpu.lanes import AVX512, F32, I64, LANES, Lanes, accumulate, folded, joined, prefetch
from medkin.retrieval.cpu.pairs import NORM, ROWS, listed_scores, over_places, places_from, rows_from, write_facts
from medkin.retrieval.cpu.screen import WIDTH
from medkin.retrieval.inputs import LARGEST
from medkin.retrieval.measures import MEASURES, Measure, Size

BLOCK = 2048  # Gallery rows estimated at once.
GROUPS = 64  # Estimates read at once.
RUN = 64  # Places summed apart from the rest, which keeps the rounding of a long vector small.
REGISTER = 16 if AVX512 else 8  # Float32 values.
TEAM = WIDTH // LANES  # Queries multiplied at once where they lie.
FEW = WIDTH // 2  # So few queries are not worth a panel.
LOW, HIGH = np.float32(1e-25), np.float32(1e25)  # Sums of squares that float32 neither underflows nor overflows near.
PRODUCT = BY_NUMBER.index(MEASURES["cosine"])  # Any of these measures stands for all while multiplying.
NO_MARKS = np.empty((0, 0), np.int32)


def _parts(builder: ir.IRBuilder, count: ir.Value, size: int) -> ir.Value:
    return builder.udiv(builder.add(count, I64(size - 1)), I64(size))


def _prefetch_next_rows(builder: Any, gallery: KernelArray, rows: list[ir.Value], place: ir.Value, count: int) -> None:
    """Ask for as large a share of the next `ROWS` rows as the `count` places from `place` on are of these."""
    share = builder.gep(gallery.at(rows[-1], gallery.shape[1]), [builder.mul(place, I64(ROWS))])
    for line in range(0, ROWS * count, 16):
        prefetch(builder, builder.gep(share, [I64(line)]))


@step(types.none)
def multiply_first(
    builder: Any, measure: Measure, queries: Any, gallery: Any, top: Any, out: Any, squares: Any
) -> None:
    """Write the first query's products with `ROWS` rows, and the rows' sums of squares."""
    rows = rows_from(builder, gallery, top)

    def add(sums: list[Lanes], index: ir.Value, x: Lanes, *ys: Lanes) -> list[Lanes]:
        _prefetch_next_rows(builder, gallery, rows, builder.mul(index, I64(LANES)), LANES)
        pairs = [(x, y) for y in ys] + [(y, y) for y in ys]
        for part in (range(at, at + REGISTER) for at in range(0, LANES, REGISTER)):
            sums = [
                a.pick(part).call("fmuladd", b.pick(part), total) for (a, b), total in zip(pairs, sums, strict=True)
            ]
        return sums

    starts = [queries.at(0, 0), *(gallery.at(row, 0) for row in rows)]
    zeros = [Lanes.filled(builder, F32(0), REGISTER)] * (2 * ROWS)
    sums = folded(over_places(builder, starts, gallery.shape[1], zeros, add), operator.add)
    sums.pick(range(ROWS)).store(out.at(0, top))
    sums.pick(range(ROWS, 2 * ROWS)).store(squares.at(top))


@step(types.none)
def multiply_team(builder: Any, measure: Measure, queries: Any, head: Any, gallery: Any, top: Any, out: Any) -> None:
    """Write the products of `TEAM` queries from `head` on with `ROWS` rows."""
    team, rows = places_from(builder, head, queries.shape[0], TEAM), rows_from(builder, gallery, top)

    def add(totals: list[Lanes], index: ir.Value, *values: Lanes) -> list[Lanes]:
        pairs = product(values[:TEAM], values[TEAM:])
        return [x.call("fmuladd", y, total) for (x, y), total in zip(pairs, totals, strict=True)]

    starts = [queries.at(query, 0) for query in team] + [gallery.at(row, 0) for row in rows]
    zeros = [Lanes.filled(builder, F32(0), LANES)] * (TEAM * ROWS)
    totals = folded(over_places(builder, starts, gallery.shape[1], zeros, add), operator.add)
    for member, query in enumerate(team):
        totals.pick(range(member * ROWS, (member + 1) * ROWS)).store(out.at(query, top))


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
        _prefetch_next_rows(builder, gallery, rows, start, RUN)
        left = builder.sub(n, start)
        steps = builder.select(builder.icmp_signed("<", left, I64(RUN)), left, I64(RUN))
        return list(map(operator.add, totals, accumulate(builder, steps, zeros, add), strict=True))

    totals = joined(accumulate(builder, _parts(builder, n, RUN), zeros, add_run))
    for lane in range(WIDTH):
        totals.pick(range(lane, totals.count, WIDTH)).store(out.at(lane, top))


@step(types.none)
def estimate(builder: Any, measure: Measure, out: Any, top: Any, size: Any, sizes: Any) -> None:
    """Turn `GROUPS` products into scores."""
    totals = out.lanes(GROUPS, top)
    measure.formula(totals, totals.like(size), sizes.lanes(GROUPS, top), None, None).store(out.at(top))


@step(types.float32)
def reached_by(builder: Any, measure: Measure, out: Any, count: Any, k: Any) -> ir.Value:
    """A score that at least `k` estimates reach: the k-th highest of the maxima of `GROUPS` interleaved groups."""
    lowest, slot = Lanes.filled(builder, F32(-np.inf), GROUPS), cgutils.alloca_once(builder, F32, GROUPS)

    def widen(index: ir.Value, state: list[Lanes]) -> list[Lanes]:
        return [state[0].larger(out.lanes(GROUPS, builder.mul(index, I64(GROUPS))))]

    def rank(index: ir.Value, state: list[Lanes]) -> list[Lanes]:
        return [(state[0] + 1).where(maxima.compare("<=", builder.load(builder.gep(slot, [index]))), state[0])]

    [maxima] = accumulate(builder, _parts(builder, count, GROUPS), [lowest], widen)
    maxima.store(slot)
    [ranks] = accumulate(builder, I64(GROUPS), [lowest.like(0)], rank)
    return folded([maxima.where(ranks.compare(">=", builder.sitofp(k, F32)), lowest)], Lanes.larger).lane(0)


@step(types.int64)
def above(builder: Any, measure: Measure, out: Any, top: Any, floor: Any) -> ir.Value:
    """A bit for each of `GROUPS` estimates that is above `floor`, or NaN."""
    return out.lanes(GROUPS, top).bits(">", floor)


@register_jitable(_nrt=False)
def _rough_size(squares: float, root: bool) -> Any:
    """NaN where float32 cannot be trusted, which sends every pair of the vector to float64."""
    size = np.float32(squares)
    return (np.sqrt(size) if root else size) if (size > LOW) & (size < HIGH) else np.float32(np.nan)


@register_jitable(_nrt=False)
def _multiply(queries: Any, block: Any, panel: Any, out: Any, squares: Any, with_squares: bool) -> None:
    """`out = queries @ block.T`, for at most `WIDTH` queries."""
    count, n = queries.shape
    if count > FEW:
        for place in range(n):
            for lane in range(WIDTH):
                panel[place * WIDTH + lane] = queries[lane, place] if lane < count else 0
    cached = ROWS * (1 + 2**11 // n)
    for start in range(0, len(block), cached):
        stop = min(start + cached, len(block))
        if with_squares:
            for top in range(start, stop, ROWS):
                multiply_first(PRODUCT, queries, block, top, out, squares)
        if count > FEW:
            for top in range(start, stop, ROWS):
                multiply_panel(PRODUCT, panel, block, top, out)
        else:
            for head in range(int(with_squares), count, TEAM):
                for top in range(start, stop, ROWS):
                    multiply_team(PRODUCT, queries, head, block, top, out)


@register_jitable(_nrt=False)
def _exclude(estimates: Any, count: int, patients: Any, own: Any, query: int) -> None:
    """Rule out the places past `count`, and the query's own patient. NaN stays, as its row may have to be refused."""
    for row in range(np.uint64(count), np.uint64(count + -count % GROUPS)):
        estimates[row] = -np.inf
    for row in range(len(patients)):
        if (patients[row] == own[query]) & (estimates[row] == estimates[row]):
            estimates[row] = -np.inf


@register_jitable
def _room(count: int, length: int, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Float32 memory, on cache lines, for a block's estimates with two rows to spare, and for a panel."""
    height, places = (WIDTH + 2, n * WIDTH) if count > FEW else (count + 2, 0)
    width = min(BLOCK, length + -length % GROUPS) + 16  # At a power of 2, the rows would compete for the cache.
    memory = np.empty(height * width + places + 16, np.float32)
    memory = memory[-np.int64(memory.ctypes.data) % 64 // 4 :]
    return memory[: height * width].reshape(height, width), memory[height * width :]


def searching_products(measure: int) -> Callable[..., int]:
    root = BY_NUMBER[measure].size == Size.NORM
    # If a sum is off by ε of its terms' magnitudes, a cosine is off by at most 1.5 ε, and a Tanimoto by 3.1 ε.
    rounding = (2 if root else 4) * 2.0**-24

    def kernel(
        vectors: Any, own: Any, gallery: Any, patients: Any, first: int, scores: Any, rows: Any, whole: bool
    ) -> int:
        """The hits come and go as heaps, unless the gallery is `whole`: they then start empty and end in order."""
        (count, n), k = vectors.shape, scores.shape[1]
        margin = rounding * (min(n, RUN) + n / REGISTER + 16)  # A term meets fewer roundings than these.
        queries = Queries(vectors, np.empty((count, 2)), NO_MARKS, own)
        for query in range(count):
            write_facts(measure, vectors, query, queries.facts, queries.marks, query)
            if not queries.facts[query, NORM] < LARGEST:
                return first  # Only `top_k_at_once` leaves queries unchecked, and it asks for no row.
        if whole:
            scores[:], rows[:] = -np.inf, -1
        out, panel = _room(count, len(gallery), n)
        squares, sizes, listed = out[-1], out[-2], np.empty(2 * GROUPS, np.int64)
        rough_queries = np.asarray(vectors, np.float32)

        for start in range(0, len(gallery), BLOCK):
            block, others = gallery[start : start + BLOCK], patients[start : start + BLOCK]
            rough = np.asarray(block, np.float32)
            for query in range(count):
                lane = query % WIDTH
                if lane == 0:
                    _multiply(rough_queries[query : query + WIDTH], rough, panel, out, squares, query == 0)
                if query == 0:
                    for row in range(len(block)):
                        sizes[row] = _rough_size(squares[row], root)
                estimates, size = out[lane], _rough_size(queries.facts[query, NORM] ** 2, root)
                for top in range(0, len(block), GROUPS):
                    estimate(measure, estimates, top, size, sizes)
                _exclude(estimates, len(block), others, own, query)

                reached, held = reached_by(measure, estimates, len(block), k) - margin, 0
                for top in range(0, len(block), GROUPS):
                    bits = above(measure, estimates, top, np.float32(max(reached, scores[query, 0]) - margin))
                    while bits:
                        listed[held] = top + trailing_zeros(bits)  # type: ignore[call-arg]
                        bits, held = bits & (bits - 1), held + 1
                    if held < GROUPS and top + GROUPS < len(block):
                        continue
                    for at in range(0, held, ROWS):
                        exact = listed_scores(measure, queries, query, block, listed, at, held)
                        for offset in range(min(ROWS, held - at)):
                            row, score = listed[at + offset], exact[offset]
                            if score != score:
                                return first + start + row
                            if score > scores[query, 0] and is_other(own, query, others, row):
                                replace_worst(scores, rows, query, score, first + start + row)
                    held = 0
        if whole:
            put_best_first(scores, rows)
        return -1

    return kernel
