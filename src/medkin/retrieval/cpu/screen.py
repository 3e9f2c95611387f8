"""Ruling pairs out by their gaps in float32, for a panel of queries and a few gallery rows at a time.

A panel is `WIDTH` queries stored place by place, so that one query sits in each lane and the gallery is read where it
lies. A pair passes if a bound on its score is above the query's floor, its k-th best score so far. A tie does not
pass, since rows come in order.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from medkin.retrieval.cpu.bridge import KernelArray, step
from medkin.retrieval.cpu.lanes import AVX512, F32, F64, I32, I64, Lanes, accumulate
from medkin.retrieval.cpu.pairs import ROWS, SIZE, add_term, least_distance, rows_from
from medkin.retrieval.measures import Measure, Size

WIDTH = 64 if AVX512 else 16  # WIDTH × ROWS totals fit in the registers.
FEW = WIDTH * ROWS // 16  # So few pairs cost less in float64 than all of them do in float32.


class Screen:
    """Writes the code for one panel and `ROWS` rows. Lists run over the rows; lanes run over the queries."""

    def __init__(
        self, builder: Any, measure: Measure, panels: Any, panel: Any, gallery: KernelArray, top: Any, work: Any
    ):
        self.builder, self.measure, self.panels, self.panel, self.gallery = builder, measure, panels, panel, gallery
        self.marks, self.passed = work.marks, work.passed
        self.rows = rows_from(builder, gallery, top)
        self.slots = [builder.and_(row, builder.sub(work.facts.shape[0], I64(1))) for row in self.rows]
        self.a = panels.facts.lanes(WIDTH, panel, SIZE, 0)
        self.bs = [work.facts.repeated(WIDTH, slot, SIZE) for slot in self.slots]
        self.n = self.a.like(builder.sitofp(gallery.shape[1], F64))
        self.floors = work.floors

    def totals(self) -> list[Lanes]:
        def add(place: ir.Value, totals: list[Lanes]) -> list[Lanes]:
            x = self.panels.vectors.lanes(WIDTH, self.panel, place, 0)
            ys = (self.gallery.repeated(WIDTH, row, place) for row in self.rows)
            return [add_term(self.measure.total, total, x, y) for total, y in zip(totals, ys, strict=True)]

        return accumulate(self.builder, self.gallery.shape[1], [Lanes.filled(self.builder, F32(0), WIDTH)] * ROWS, add)

    def shared(self) -> list[Lanes]:
        """`s`, from the bits that mark the non-zero places."""

        def add(word: ir.Value, counts: list[Lanes]) -> list[Lanes]:
            x = self.panels.marks.lanes(WIDTH, self.panel, word, 0)
            ys = (self.marks.repeated(WIDTH, slot, word) for slot in self.slots)
            return [count + (x & y).call("ctpop") for count, y in zip(counts, ys, strict=True)]

        counts = accumulate(self.builder, self.marks.shape[1], [Lanes.filled(self.builder, I32(0), WIDTH)] * ROWS, add)
        return [count.double() for count in counts]

    def passing(self, total: Lanes, b: Lanes, s: Lanes) -> ir.Value:
        bound = self.measure.formula(total, self.a, b, s, self.n)
        return self.builder.zext(bound.bits(">", self.floors.lanes(WIDTH, self.panel, 0)), I64)

    def record(self, passed: list[ir.Value]) -> None:
        for offset, bits in enumerate(passed):
            self.builder.store(bits, self.passed.at(offset))

    def by_totals(self, totals: list[Lanes], shared: list[Lanes]) -> None:
        best = [least_distance(self.measure.total, total, self.n) for total in totals]
        self.record(list(map(self.passing, best, self.bs, shared, strict=True)))

    def by_zeros_first(self) -> None:
        """Each place where just one vector is zero adds 1 to the total. That alone rules out most sparse pairs."""
        shared = self.shared()
        passed = [self.passing(self.a + b - 2 * s, b, s) for b, s in zip(self.bs, shared, strict=True)]
        self.record(passed)
        count = reduce(self.builder.add, map(self.builder.ctpop, passed))
        with self.builder.if_then(self.builder.icmp_signed(">", count, I64(FEW))):
            self.by_totals(self.totals(), shared)

    def by_nearest_first(self) -> None:
        """Rows with no zeros differ in their totals alone, so one bound, on the nearest, usually settles them all."""
        totals = self.totals()
        nearest = reduce(lambda x, y: x.call("minimum", y), totals)
        passed = self.passing(least_distance(self.measure.total, nearest, self.n), self.n, self.a)
        self.record([passed] * ROWS)
        with self.builder.if_then(self.builder.icmp_signed("!=", passed, I64(0)), likely=False):
            self.by_totals(totals, [self.a] * ROWS)


@step(types.none)
def screen(builder: Any, measure: Measure, panels: Any, panel: Any, gallery: KernelArray, top: Any, work: Any) -> None:
    """Set a bit in `work.passed[i]` for each query of the panel that row `top + i` could be a hit for."""
    code = Screen(builder, measure, panels, panel, gallery, top, work)
    if measure.size != Size.NON_ZEROS:
        code.by_totals(code.totals(), [code.a] * ROWS)
        return
    zeros = reduce(builder.or_, (builder.fcmp_ordered("<", b.lane(0), code.n.lane(0)) for b in code.bs))
    with builder.if_else(zeros) as (sparse, dense):
        with sparse:
            code.by_zeros_first()
        with dense:
            code.by_nearest_first()
