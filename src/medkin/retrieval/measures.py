"""The measures. Each is one total over a pair's places, and a formula that closes it into a score.

The formulas are plain arithmetic, so that the same lines run on tensors and write the CPU kernels. They take
the pair's total, the sizes `a` and `b` of its two vectors, the count `s` of places where both are non-zero, and the
length `n`. Adding `(x == 0)` to a denominator makes 0/0 give 0.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

from medkin.errors import UserError


class Total(IntEnum):
    PRODUCTS = 0  # Σ xy
    RELATIVE_GAPS = 1  # Σ |x − y| / (|x| + |y|), where 0/0 is 0
    GAPS = 2  # Σ |x − y|
    SQUARED_GAPS = 3  # Σ (x − y)²
    LARGEST_GAP = 4  # max |x − y|


class Size(IntEnum):
    UNUSED = 0
    NON_ZEROS = 1  # The only size that comes with `s`.
    MAGNITUDES = 2  # Σ |x|
    SQUARES = 3  # Σ x²
    NORM = 4  # √Σ x²


def rdbsm(canberra: Any, a: Any, b: Any, s: Any, n: Any) -> Any:
    ts = (a + b - s) * s
    return (s / n + ts / (ts + 2 * canberra + (s == 0))) / 2


def tanimoto(dot: Any, a: Any, b: Any, s: Any, n: Any) -> Any:
    return dot / (a + b - dot + (a + b == 0))


def jaccard(gaps: Any, a: Any, b: Any, s: Any, n: Any) -> Any:
    return (a + b - gaps) / (a + b + gaps + (a + b == 0))


def cosine(dot: Any, a: Any, b: Any, s: Any, n: Any) -> Any:
    return dot / (a * b + (a * b == 0))


def negated(distance: Any, a: Any, b: Any, s: Any, n: Any) -> Any:
    return 0 - distance


def negated_root(squares: Any, a: Any, b: Any, s: Any, n: Any) -> Any:
    return 0 - squares**0.5


class Measure(NamedTuple):
    total: Total
    size: Size
    formula: Callable[..., Any]
    centred: bool = False  # Each vector first loses its own mean.


MEASURES = {
    "rdbsm": Measure(Total.RELATIVE_GAPS, Size.NON_ZEROS, rdbsm),
    "tanimoto": Measure(Total.PRODUCTS, Size.SQUARES, tanimoto),
    "jaccard": Measure(Total.GAPS, Size.MAGNITUDES, jaccard),
    "cosine": Measure(Total.PRODUCTS, Size.NORM, cosine),
    "canberra": Measure(Total.RELATIVE_GAPS, Size.UNUSED, negated),
    "chebyshev": Measure(Total.LARGEST_GAP, Size.UNUSED, negated),
    "euclidean": Measure(Total.SQUARED_GAPS, Size.UNUSED, negated_root),
    "pearson": Measure(Total.PRODUCTS, Size.NORM, cosine, centred=True),
}


def measure_name(name: str) -> str:
    """`name` as `MEASURES` spells it."""
    if str(name).lower() not in MEASURES:
        raise UserError(f"There is no measure called {name!r}: choose from {', '.join(MEASURES)}.")
    return name.lower()
