"""SIMD vectors with Python's operators: running a formula on them writes its machine code.

Numba's own vectoriser keeps neither a block of accumulators in registers nor a fixed order of summation. LLVM splits
these vectors into whatever registers the processor has.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils, codegen, config

F32, F64, I32, I64 = ir.FloatType(), ir.DoubleType(), ir.IntType(32), ir.IntType(64)
CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
FEATURES = (codegen.get_host_cpu_features() if CHOSEN is None else CHOSEN).split(",")
AVX, AVX512 = "+avx" in FEATURES, "+avx512f" in FEATURES
LANES = 16
RECIPROCAL_ERROR = 2.0**-14 if AVX512 else 1.5 * 2.0**-12


def _operator(instruction: str, reflected: bool = False) -> Callable[[Lanes, Any], Lanes]:
    def apply(self: Lanes, other: Any) -> Lanes:
        left, right = (self.like(other), self) if reflected else (self, self.like(other))
        name = instruction.removeprefix("f") if isinstance(self.element, ir.IntType) else instruction
        return Lanes(self.builder, getattr(self.builder, name)(left.value, right.value))

    return apply


class Lanes:
    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value
        self.count, self.element = value.type.count, value.type.element

    @classmethod
    def filled(cls, builder: ir.IRBuilder, scalar: ir.Value, count: int) -> Lanes:
        single = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
        return cls(builder, single).pick([0] * count)

    @classmethod
    def load(cls, builder: ir.IRBuilder, pointer: ir.Value, count: int, valid: ir.Value | None = None) -> Lanes:
        """`count` values from `pointer`. With `valid`, only that many are read, and the rest are 0."""
        kind = ir.VectorType(pointer.type.pointee, count)
        pointer = builder.bitcast(pointer, kind.as_pointer())
        if valid is None:
            return cls(builder, builder.load(pointer, align=4))
        limit = cls.filled(builder, builder.trunc(valid, I32), count)
        mask = builder.icmp_signed("<", _places(range(count)), limit.value)
        name = f"llvm.masked.load.{_suffix(kind)}.p0"
        return cls(builder, _call(builder, name, kind, pointer, I32(4), mask, kind(None)))

    def store(self, pointer: ir.Value) -> None:
        self.builder.store(self.value, self.builder.bitcast(pointer, self.value.type.as_pointer()), align=4)

    def like(self, other: Any) -> Lanes:
        """A number, a scalar of the program or other lanes, as lanes of this width."""
        if isinstance(other, Lanes):
            return other
        return Lanes.filled(self.builder, other if isinstance(other, ir.Value) else self.element(other), self.count)

    def pick(self, lanes: Sequence[int]) -> Lanes:
        return Lanes(self.builder, self.builder.shuffle_vector(self.value, self.value, _places(lanes)))

    def double(self) -> Lanes:
        convert = self.builder.sitofp if isinstance(self.element, ir.IntType) else self.builder.fpext
        return Lanes(self.builder, convert(self.value, ir.VectorType(F64, self.count)))

    def call(self, name: str, *others: Any) -> Lanes:
        """One of LLVM's lane-by-lane functions, such as `sqrt`."""
        values = [self.value, *(self.like(other).value for other in others)]
        kind = self.value.type
        return Lanes(self.builder, _call(self.builder, f"llvm.{name}.{_suffix(kind)}", kind, *values))

    def compare(self, relation: str, other: Any) -> ir.Value:
        """One bit a lane, which is set for NaN too."""
        return self.builder.fcmp_unordered(relation, self.value, self.like(other).value)

    def bits(self, relation: str, other: Any) -> ir.Value:
        return self.builder.bitcast(self.compare(relation, other), ir.IntType(self.count))

    def where(self, condition: ir.Value, otherwise: Any) -> Lanes:
        return Lanes(self.builder, self.builder.select(condition, self.value, self.like(otherwise).value))

    def larger(self, other: Lanes) -> Lanes:
        return self.where(self.compare(">", other), other)

    def lane(self, index: int) -> ir.Value:
        return self.builder.extract_element(self.value, I32(index))

    def reciprocal(self) -> Lanes:
        """1/x in float32, off by up to `RECIPROCAL_ERROR`, for a fraction of a division's time."""
        if not AVX:
            return self.like(1) / self
        kind = ir.VectorType(F32, width := 16 if AVX512 else 8)
        if self.count > width:
            return joined([self.pick(range(at, at + width)).reciprocal() for at in range(0, self.count, width)])
        name = "llvm.x86.avx512.rcp14.ps.512" if AVX512 else "llvm.x86.avx.rcp.ps.256"
        unmasked = (kind(None), ir.IntType(16)(-1)) if AVX512 else ()
        return Lanes(self.builder, _call(self.builder, name, kind, self.value, *unmasked))

    __add__ = _operator("fadd")
    __sub__, __rsub__ = _operator("fsub"), _operator("fsub", reflected=True)
    __mul__, __rmul__ = _operator("fmul"), _operator("fmul", reflected=True)
    __truediv__ = _operator("fdiv")
    __and__ = _operator("and_")

    def __abs__(self) -> Lanes:
        return self.call("fabs")

    def __pow__(self, exponent: float) -> Lanes:
        return self.call({0.5: "sqrt"}[exponent])

    def __eq__(self, other: Any) -> Lanes:  # type: ignore[override]
        return self.like(0).where(self.compare("!=", other), 1)


def joined(parts: Sequence[Lanes]) -> Lanes:
    """The parts end to end. They are equally wide, and their number is a power of 2."""
    if len(parts) == 1:
        return parts[0]
    low, high = joined(parts[: len(parts) // 2]), joined(parts[len(parts) // 2 :])
    return Lanes(low.builder, low.builder.shuffle_vector(low.value, high.value, _places(range(2 * low.count))))


def folded(parts: Sequence[Lanes], combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """One lane for each part: its own lanes combined, by halves."""
    lanes = joined(parts)
    while half := lanes.count // len(parts) // 2:
        lows = [lane for lane in range(lanes.count) if not lane & half]
        lanes = combine(lanes.pick(lows), lanes.pick([lane + half for lane in lows]))
    return lanes


def accumulate(
    builder: ir.IRBuilder,
    steps: ir.Value,
    start: Sequence[Lanes],
    step: Callable[[ir.Value, list[Lanes]], Sequence[Lanes]],
) -> list[Lanes]:
    """A loop of the program: `state = step(index, state)`, `steps` times."""
    slots = [cgutils.alloca_once_value(builder, lanes.value) for lanes in start]
    with cgutils.for_range(builder, steps) as loop:
        state = step(loop.index, [Lanes(builder, builder.load(slot)) for slot in slots])
        for slot, lanes in zip(slots, state, strict=True):
            builder.store(lanes.value, slot)
    return [Lanes(builder, builder.load(slot)) for slot in slots]


def prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    """Ask for memory that will soon be read. Any address is safe."""
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, I32.as_pointer()), *map(I32, (0, 3, 1)))


def _places(lanes: Sequence[int]) -> ir.Constant:
    return ir.VectorType(I32, len(lanes))(list(lanes))


def _suffix(kind: ir.VectorType) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *values: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)
