"""The inner loops for one query: its scores in float64, and quicker bounds on them from float32."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from medkin.retrieval.cpu.bridge import KernelArray, step
from medkin.retrieval.cpu.lanes import F32, F64, I32, I64, LANES, RECIPROCAL_ERROR, Lanes, accumulate, folded, prefetch
from medkin.retrieval.inputs import LARGEST
from medkin.retrieval.measures import Measure, Size, Total

ROWS = 4  # Gallery rows taken at once.
AHEAD = 1024  # Values between the reading and the prefetching.
SIZE, NORM = 0, 1  # The columns of `facts`.
TINY = 1e-37  # Just above float32's smallest normal number.


def add_term(kind: Total, total: Lanes, x: Lanes, y: Lanes) -> Lanes:
    """`total` with one more place. In float32, a relative gap may come out too small, which a bound allows."""
    if kind == Total.PRODUCTS:
        return x.call("fmuladd", y, total)
    gap = abs(x - y)
    if kind == Total.RELATIVE_GAPS and x.element == F32:
        return gap.call("fmuladd", (abs(x) + (abs(y) + TINY)).reciprocal(), total)
    if kind == Total.RELATIVE_GAPS:
        return total + (gap / (abs(x) + abs(y))).where(gap.compare("!=", 0), 0)
    if kind == Total.SQUARED_GAPS:
        return gap.call("fmuladd", gap, total)
    return total + gap if kind == Total.GAPS else gap.larger(total)


def _rounding(n: Lanes) -> Lanes:
    """Twice the relative error that `n` float32 additions, and the steps within a term, can build up."""
    return (n + 8) * 2.0**-23


def least_distance(kind: Total, total: Lanes, n: Lanes) -> Lanes:
    """The smallest true total that float32 can have turned into `total`."""
    error = _rounding(n) + (RECIPROCAL_ERROR if kind == Total.RELATIVE_GAPS else 0)
    least = total.double() * (1 - error) - n * TINY
    return least.like(0).where((least + (least - least)).compare("<", 0), least)  # Also 0 after an overflow.


def places_from(builder: ir.IRBuilder, top: ir.Value, count: ir.Value, many: int = ROWS) -> list[ir.Value]:
    """`many` places from `top` on. Past `count`, the last place stands in."""
    last = builder.sub(count, I64(1))
    places = (builder.add(top, I64(offset)) for offset in range(many))
    return [builder.select(builder.icmp_signed("<", place, last), place, last) for place in places]


def rows_from(builder: ir.IRBuilder, gallery: KernelArray, top: ir.Value) -> list[ir.Value]:
    return places_from(builder, top, gallery.shape[0])


def over_places(
    builder: ir.IRBuilder, starts: list[ir.Value], n: ir.Value, state: list[Lanes], add: Callable[..., list[Lanes]]
) -> list[Lanes]:
    """`state = add(state, index, *values)` along vectors of `n` values, `LANES` at a time and padded with zeros."""

    def run(index: ir.Value, state: list[Lanes], valid: ir.Value | None = None) -> list[Lanes]:
        place = builder.mul(index, I64(LANES))
        return add(state, index, *(Lanes.load(builder, builder.gep(start, [place]), LANES, valid) for start in starts))

    whole, rest = builder.udiv(n, I64(LANES)), builder.urem(n, I64(LANES))
    tails = builder.zext(builder.icmp_signed(">", rest, I64(0)), I64)
    return accumulate(builder, tails, accumulate(builder, whole, state, run), lambda _, state: run(whole, state, rest))


def _sums(
    measure: Measure, query: ir.Value, gallery: KernelArray, rows: list[ir.Value], wide: bool = True
) -> list[Lanes]:
    """With one lane a row: the total, the row's size, its sum of squares, and `s`. LLVM drops what goes unused."""
    builder = gallery.builder

    def add_row(x: Lanes, y: Lanes, total: Lanes, *sums: Lanes) -> list[Lanes]:
        magnitudes, squares, b, s = sums
        filled = y.compare("!=", 0)
        b, s = (b + 1).where(filled, b), (s + 1).where(builder.and_(filled, x.compare("!=", 0)), s)
        x, y = (x.double(), y.double()) if wide else (x, y)
        return [add_term(measure.total, total, x, y), magnitudes + abs(y), y.call("fmuladd", y, squares), b, s]

    def add(state: list[Lanes], index: ir.Value, x: Lanes, *ys: Lanes) -> list[Lanes]:
        # Reading several rows at once hides from the processor that the gallery is read in order.
        ahead = builder.gep(gallery.at(rows[-1], gallery.shape[1]), [builder.mul(index, I64(LANES * len(rows)))])
        for row in range(len(rows)):
            prefetch(builder, builder.gep(ahead, [I64(AHEAD + LANES * row)]))
        return [lanes for row, y in enumerate(ys) for lanes in add_row(x, y, *state[5 * row : 5 * row + 5])]

    zeros = [Lanes.filled(builder, F64(0) if wide else F32(0), LANES)] * 3 + [Lanes.filled(builder, I32(0), LANES)] * 2
    starts = [query, *(gallery.at(row, 0) for row in rows)]
    state = over_places(builder, starts, gallery.shape[1], zeros * len(rows), add)
    total = folded(state[::5], Lanes.larger if measure.total == Total.LARGEST_GAP else operator.add)
    magnitudes, squares, count, shared = (folded(state[first::5], operator.add).double() for first in range(1, 5))
    sizes = {Size.NON_ZEROS: count, Size.MAGNITUDES: magnitudes, Size.SQUARES: squares, Size.NORM: squares**0.5}
    return [total, sizes.get(measure.size, count.like(0)), squares, shared]


def _scores(measure: Measure, queries: Any, query: ir.Value, gallery: KernelArray, rows: list[ir.Value]) -> Lanes:
    total, b, squares, s = _sums(measure, queries.vectors.at(query, 0), gallery, rows)
    a, n = queries.facts.repeated(len(rows), query, SIZE), gallery.builder.sitofp(gallery.shape[1], F64)
    return a.like(float("nan")).where(squares.compare(">=", LARGEST**2), measure.formula(total, a, b, s, n))


@step(types.float64)
def exact_score(builder: Any, measure: Measure, queries: Any, query: Any, gallery: KernelArray, row: Any) -> ir.Value:
    """The float64 score, or NaN if the gallery's row cannot be ranked."""
    return _scores(measure, queries, query, gallery, [row]).lane(0)


@step(types.UniTuple(types.float64, ROWS))
def exact_scores(builder: Any, measure: Measure, queries: Any, query: Any, gallery: KernelArray, top: Any) -> ir.Value:
    """`exact_score` for `ROWS` rows."""
    scores = _scores(measure, queries, query, gallery, rows_from(builder, gallery, top))
    return cgutils.pack_array(builder, [scores.lane(offset) for offset in range(ROWS)])


@step(types.UniTuple(types.float64, ROWS))
def listed_scores(
    builder: Any, measure: Measure, queries: Any, query: Any, gallery: KernelArray, listed: Any, at: Any, count: Any
) -> ir.Value:
    """`exact_score` for `ROWS` of the first `count` rows that are `listed`."""
    rows = [builder.load(listed.at(place)) for place in places_from(builder, at, count)]
    scores = _scores(measure, queries, query, gallery, rows)
    return cgutils.pack_array(builder, [scores.lane(offset) for offset in range(ROWS)])


@step(types.boolean)
def may_pass(
    builder: Any, measure: Measure, queries: Any, query: Any, gallery: KernelArray, top: Any, floor: Any
) -> Any:
    """False if none of `ROWS` rows scores above `floor`. Only divisions are slow enough in float64 to ask first."""
    if measure.total != Total.RELATIVE_GAPS or gallery.data.type.pointee != F32:
        return cgutils.true_bit
    total, b, _, s = _sums(measure, queries.vectors.at(query, 0), gallery, rows_from(builder, gallery, top), wide=False)
    a, n = queries.facts.repeated(ROWS, query, SIZE), b.like(builder.sitofp(gallery.shape[1], F64))
    bound = measure.formula(least_distance(measure.total, total, n), a, b, s, n)
    passed = (bound + (total - total).double()).bits(">", floor)  # NaN passes, to be refused.
    return cgutils.is_not_null(builder, passed)


@step(types.none)
def write_facts(
    builder: Any, measure: Measure, vectors: KernelArray, row: Any, facts: KernelArray, marks: KernelArray, slot: Any
) -> None:
    """Write a vector's size and norm into `facts[slot]`, and one bit for each non-zero place into `marks[slot]`."""
    start, n = vectors.at(row, 0), vectors.shape[1]
    _, size, squares, _ = _sums(measure, start, vectors, [row])
    size.store(facts.at(slot, SIZE))
    (squares**0.5).store(facts.at(slot, NORM))

    def mark(state: list[Lanes], index: ir.Value, values: Lanes) -> list[Lanes]:
        words = builder.bitcast(marks.at(slot, 0), ir.IntType(LANES).as_pointer())
        builder.store(values.bits("!=", 0), builder.gep(words, [index]))
        return state

    if measure.size == Size.NON_ZEROS:
        over_places(builder, [start], n, [], mark)
