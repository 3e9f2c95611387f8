"""Joining the code that `Lanes` writes to Numba's loops, and keeping the result between runs."""

import inspect
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from medkin.retrieval import inputs, measures
from medkin.retrieval.cpu.lanes import I64, Lanes

BY_NUMBER = list(measures.MEASURES.values())  # Numba can pass a constant integer, but not a `Measure`.


class KernelArray:
    """A C-ordered array of the program."""

    def __init__(self, context: Any, builder: ir.IRBuilder, kind: types.Array, value: ir.Value) -> None:
        array = context.make_array(kind)(context, builder, value)
        self.builder, self.data, self.shape = builder, array.data, cgutils.unpack_tuple(builder, array.shape)

    def at(self, *index: Any) -> ir.Value:
        offset = I64(0)
        for length, place in zip(self.shape, index, strict=True):
            offset = self.builder.add(self.builder.mul(offset, length), I64(place) if isinstance(place, int) else place)
        return self.builder.gep(self.data, [offset])

    def lanes(self, count: int, *index: Any) -> Lanes:
        return Lanes.load(self.builder, self.at(*index), count)

    def repeated(self, count: int, *index: Any) -> Lanes:
        return Lanes.filled(self.builder, self.builder.load(self.at(*index)), count)


def step(returns: types.Type) -> Callable[[Callable[..., Any]], Any]:
    """Make a function that writes code from `(builder, measure, *values)` callable as `(number, *values)` in Numba."""

    def decorate(write: Callable[..., Any]) -> Any:
        def typed(typing: Any, number: Any, *kinds: Any) -> Any:
            def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: list[ir.Value]) -> ir.Value:
                arguments = (_wrapped(context, builder, *pair) for pair in zip(kinds, values[1:], strict=True))
                result = write(builder, BY_NUMBER[number.literal_value], *arguments)
                return context.get_dummy_value() if result is None else result

            return (returns(number, *kinds), generate) if isinstance(number, types.IntegerLiteral) else None

        typed.__signature__ = inspect.signature(write)  # type: ignore[attr-defined]
        return intrinsic(prefer_literal=True)(typed)

    return decorate


def _wrapped(context: Any, builder: ir.IRBuilder, kind: Any, value: ir.Value) -> Any:
    if isinstance(kind, types.NamedTuple):
        members = zip(kind.fields, kind.types, cgutils.unpack_tuple(builder, value), strict=True)
        return SimpleNamespace(**{name: _wrapped(context, builder, *member) for name, *member in members})
    return KernelArray(context, builder, kind, value) if isinstance(kind, types.Array) else value


@cache
def compiled(
    build: Callable[[int], Callable[..., Any]], measure: measures.Measure, allocates: bool = False
) -> Callable[..., Any]:
    """The kernel that `build` gives for this measure, from Numba's cache if it is there."""
    number = BY_NUMBER.index(measure)
    kernel = build(number)
    # Numba notices changes to the kernel's own file alone, so its name in the cache stands for the other sources.
    sources = [Path(inputs.__file__), Path(measures.__file__), *sorted(Path(__file__).parent.glob("*.py"))]
    kernel.__qualname__ = f"{build.__name__}_{number}_{zlib.crc32(b''.join(map(Path.read_bytes, sources))):x}"
    # Without its runtime, which only allocating needs, Numba counts no references to arrays.
    jitted = numba.njit(nogil=True, no_cfunc_wrapper=True, _nrt=allocates)(kernel)  # type: ignore[call-overload]
    with suppress(RuntimeError):  # Raised if neither the package's folder nor the user's cache can be written.
        jitted.enable_caching()
    return jitted
