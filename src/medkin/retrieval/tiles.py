"""Scores in float64 with torch alone, a tile at a time: the path for CUDA, and for small jobs on the CPU."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from medkin.retrieval.measures import Measure, Size, Total


def relative_gaps(x: Tensor, y: Tensor) -> Tensor:
    return (x - y).abs_().div_((x.abs() + y.abs()).clamp_(min=torch.finfo(x.dtype).tiny)).sum(-1)


# No matrix products: they round by position, so equal rows would not tie.
TOTALS: dict[Total, Callable[[Tensor, Tensor], Tensor]] = {
    Total.PRODUCTS: lambda x, y: (x * y).sum(-1),
    Total.RELATIVE_GAPS: relative_gaps,
    Total.GAPS: lambda x, y: (x - y).abs_().sum(-1),
    Total.SQUARED_GAPS: lambda x, y: (x - y).square_().sum(-1),
    Total.LARGEST_GAP: lambda x, y: (x - y).abs_().amax(-1),
}
SIZES: dict[Size, Callable[[Tensor], Tensor]] = {
    Size.UNUSED: lambda x: x.new_zeros(len(x)),
    Size.NON_ZEROS: lambda x: x.sign().abs_().sum(1),
    Size.MAGNITUDES: lambda x: x.abs().sum(1),
    Size.SQUARES: lambda x: x.square().sum(1),
    Size.NORM: lambda x: x.square().sum(1).sqrt(),
}


def prepared(vectors: Tensor, measure: Measure) -> Tensor:
    """The float64 vectors that the measure's totals run over."""
    vectors = vectors.double().contiguous()
    if not measure.centred:
        return vectors
    vectors = vectors - vectors[:, :1]  # A constant vector becomes exactly zero, however its mean rounds.
    return vectors.sub_(vectors.mean(1, keepdim=True))


@cache
def fused(total: Total) -> Callable[[Tensor, Tensor], Tensor]:
    """The total as one kernel, which never stores the queries × gallery × values terms."""
    kernel = torch.compile(TOTALS[total], dynamic=True)

    def run(x: Tensor, y: Tensor) -> Tensor:
        # torch compiles again for each grad mode, autocast state, kind of view and axis of length 1, and gives up
        # after eight. So the kernel sees one state, and fresh tensors of at least two rows.
        with torch.inference_mode(), torch.autocast(y.device.type, enabled=False):
            return kernel(_fresh(x), _fresh(y))[: len(x), : len(y)]

    return run


def _fresh(rows: Tensor) -> Tensor:
    return rows.new_empty(2 if len(rows) == 1 else len(rows), *rows.shape[1:]).copy_(rows)


def own_scores(vectors: Tensor, measure: Measure) -> Tensor:
    """(Q,): each vector's score with itself. NaN for zeros, under a measure that divides by their size."""
    x = prepared(vectors, measure)
    size = SIZES[measure.size](x)
    own = measure.formula(TOTALS[measure.total](x, x), size, size, size, x.shape[1])
    return own if measure.size == Size.UNUSED else own.masked_fill(size == 0, torch.nan)


def scores(queries: Tensor, gallery: Tensor, measure: Measure, fuse: bool = False) -> Tensor:
    """(Q, N) scores. Autocast leaves float64 alone, so it has no effect here."""
    n = gallery.shape[1]
    total = fused(measure.total) if fuse else TOTALS[measure.total]
    terms = 2**17 if gallery.is_cpu else 2**26
    width = max(1, min(len(gallery), terms // n // (1 if gallery.is_cpu else 16)))
    height = max(1, terms // (n * width))
    queries = prepared(queries, measure)
    a = SIZES[measure.size](queries)[:, None]
    out = queries.new_empty(len(queries), len(gallery))
    for columns, part in zip(out.split(width, 1), gallery.split(width), strict=True):
        y = prepared(part, measure)
        # Totals kept in a list would each pin a freed tile in the heap, which then grows by gigabytes.
        for totals, x in zip(columns.split(height), queries.split(height), strict=True):
            totals.copy_(total(x[:, None], y))
        s = queries.sign().abs_() @ y.sign().abs_().T if measure.size == Size.NON_ZEROS else None
        columns.copy_(measure.formula(columns, a, SIZES[measure.size](y), s, n))
    return out
