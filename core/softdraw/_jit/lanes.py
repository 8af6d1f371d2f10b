"""Short vectors as Numba values, so that hot loops are vector code by construction and not by the optimiser's grace.

They are LLVM's portable vectors, which it splits to fit any CPU; only `lookup` and `byte_products.py` name
instructions. Arithmetic operators work lane by lane, and a scalar on their right is spread over the lanes. Arrays are
C-ordered and indexed flat, with no bounds checks.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

_I32 = ir.IntType(32)


class Lanes(types.Type):  # type: ignore[misc]
    """The Numba type of `count` values of one `dtype`."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype = dtype
        self.count = count
        super().__init__(f"Lanes({dtype}, {count})")


class _LanesModel(extending.models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


extending.register_model(Lanes)(_LanesModel)


def intrinsic(define: Callable[..., Any]) -> Any:
    return extending.intrinsic(prefer_literal=True)(define)


def shuffle(builder: Any, first: Any, picks: Any, second: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(_I32, len(picks)), list(picks))
    return builder.shuffle_vector(first, first if second is None else second, mask)


def join(builder: Any, parts: list[Any]) -> Any:
    """Concatenate vectors of one type, whose number is a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [shuffle(builder, low, range(2 * low.type.count), high) for low, high in pairs]
    return parts[0]


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    if isinstance(kind, Lanes):
        return value
    empty = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, kind, lanes.dtype), _I32(0))
    return shuffle(builder, first, [0] * lanes.count)


def _address(context: Any, builder: Any, signature: Any, values: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    index = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@intrinsic
def load(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Read `count` values, a constant, from `array` at a flat index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_address(context, builder, signature, values, vector), align=1)

    if isinstance(count, types.IntegerLiteral):
        return Lanes(array.dtype, count.literal_value)(array, index, count), emit
    return None


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write `lanes` to `array` at a flat index."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, signature, values, values[2].type), align=1)

    return (types.void(array, index, lanes), emit) if array.mutable and array.dtype == lanes.dtype else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching the cache line at a flat index. An index past the end is harmless."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, ir.IntType(8))
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return types.void(array, index), emit


@intrinsic
def opaque(_: Any, counter: Any) -> Any:
    """Return a loop's counter, hidden from LLVM so that it leaves the loop as it is.

    It would unroll the loop eight times, and for a handful of steps the set-up takes longer than they do.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = values[0].type
        return builder.asm(ir.FunctionType(kind, [kind]), "", "=r,0", values, side_effect=False)

    return types.int64(types.int64), emit


@intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """Return the place of the lowest bit that is set in an integer, which must not be 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(1))

    return word(word), emit


@intrinsic
def splat(_: Any, value: Any, count: Any) -> Any:
    """Repeat a scalar `count` times."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(context, builder, values[0], value, signature.return_type)

    if isinstance(count, types.IntegerLiteral):
        return Lanes(types.unliteral(value), count.literal_value)(value, count), emit
    return None


@intrinsic
def convert(_: Any, lanes: Any, dtype: Any) -> Any:
    """Convert by value: a float to the other float or to int32, or an integer to float32 or to another width."""
    target = Lanes(dtype.instance_type, lanes.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        vector = context.get_value_type(target)
        if isinstance(lanes.dtype, types.Float):
            if isinstance(target.dtype, types.Integer):
                return builder.fptosi(value, vector)
            return (builder.fpext if target.dtype == types.float64 else builder.fptrunc)(value, vector)
        if isinstance(target.dtype, types.Integer):
            widen = builder.sext if lanes.dtype.signed else builder.zext
            return (widen if target.dtype.bitwidth > lanes.dtype.bitwidth else builder.trunc)(value, vector)
        return builder.sitofp(value, vector) if lanes.dtype.signed else builder.uitofp(value, vector)

    return target(lanes, dtype), emit


@intrinsic
def reinterpret(_: Any, lanes: Any, dtype: Any) -> Any:
    """View the same bits as another dtype."""
    target = Lanes(dtype.instance_type, lanes.count * lanes.dtype.bitwidth // dtype.instance_type.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(target))

    return target(lanes, dtype), emit


@intrinsic
def lane(_: Any, lanes: Any, index: Any) -> Any:
    """Return one of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return lanes.dtype(lanes, index), emit


@intrinsic
def concatenate(_: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return shuffle(builder, values[0], range(2 * first.count), values[1])

    return Lanes(first.dtype, 2 * first.count)(first, second), emit


@intrinsic
def floor(_: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return call(builder, f"llvm.floor.v{lanes.count}f{lanes.dtype.bitwidth}", values[0].type, values[0])

    return lanes(lanes), emit


@intrinsic
def multiply_add(_: Any, lanes: Any, factor: Any, term: Any) -> Any:
    """Return lanes · factor + term, fused where the CPU can."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        spread = [_spread(context, builder, *pair, lanes) for pair in zip(values, signature.args, strict=True)]
        return call(builder, f"llvm.fmuladd.v{lanes.count}f{lanes.dtype.bitwidth}", values[0].type, *spread)

    return lanes(lanes, factor, term), emit


def _byte_shuffle(context: Any) -> tuple[str, int] | None:
    """Name the CPU's widest table lookup, and the number of bytes that it takes."""
    triple, _, features = context.codegen().magic_tuple()
    enabled = features.split(",")
    for feature, name, width in (
        ("+avx512bw", "llvm.x86.avx512.pshuf.b.512", 64),
        ("+avx2", "llvm.x86.avx2.pshuf.b", 32),
        ("+ssse3", "llvm.x86.ssse3.pshuf.b.128", 16),
    ):
        if feature in enabled:
            return name, width
    return ("llvm.aarch64.neon.tbl1.v16i8", 16) if triple.startswith(("aarch64", "arm64")) else None


@intrinsic
def lookup(_: Any, tables: Any, indices: Any) -> Any:
    """Look 64 byte indices, each under 16, up in 64 bytes: every run of 16 indices has its own table."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entries, picks = values
        if (instruction := _byte_shuffle(context)) is None:
            found = picks
            for lane in range(64):
                place = builder.add(builder.extract_element(picks, _I32(lane)), ir.IntType(8)(lane // 16 * 16))
                found = builder.insert_element(found, builder.extract_element(entries, place), _I32(lane))
            return found
        name, width = instruction
        parts = []
        for start in range(0, 64, width):
            table, some = (shuffle(builder, whole, range(start, start + width)) for whole in values)
            parts.append(call(builder, name, some.type, table, some))
        return join(builder, parts)

    return indices(tables, indices), emit


@intrinsic
def fold(_: Any, lanes: Any) -> Any:
    """Add the second half of the lanes to the first."""
    half = lanes.count // 2

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        low, high = (shuffle(builder, values[0], range(start, start + half)) for start in (0, half))
        return builder.fadd(low, high) if isinstance(lanes.dtype, types.Float) else builder.add(low, high)

    return Lanes(lanes.dtype, half)(lanes), emit


@intrinsic
def pair_sums(_: Any, lanes: Any) -> Any:
    """Add neighbouring lanes, which halves their number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        even, odd = (shuffle(builder, values[0], range(start, lanes.count, 2)) for start in (0, 1))
        return builder.fadd(even, odd) if isinstance(lanes.dtype, types.Float) else builder.add(even, odd)

    return Lanes(lanes.dtype, lanes.count // 2)(lanes), emit


@intrinsic
def running_sums(_: Any, lanes: Any) -> Any:
    """Return in each float lane the sum of the lanes up to it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        shift = 1
        while shift < lanes.count:
            picks = range(lanes.count - shift, 2 * lanes.count - shift)
            value = builder.fadd(value, shuffle(builder, value.type(None), picks, value))
            shift = 2 * shift
        return value

    return lanes(lanes), emit


@intrinsic
def count_at_most(_: Any, lanes: Any, limit: Any) -> Any:
    """Return how many float lanes are at most `limit`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        passing = builder.fcmp_ordered("<=", values[0], _spread(context, builder, values[1], limit, lanes))
        return builder.ctpop(builder.zext(builder.bitcast(passing, ir.IntType(lanes.count)), ir.IntType(64)))

    return types.int64(lanes, limit), emit


@intrinsic
def bits_above(_: Any, lanes: Any, limit: Any) -> Any:
    """Return an integer with the bit set for each float lane, of up to 32, that is above `limit`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        passing = builder.fcmp_ordered(">", values[0], _spread(context, builder, values[1], limit, lanes))
        return builder.zext(builder.bitcast(passing, ir.IntType(lanes.count)), ir.IntType(64))

    return types.int64(lanes, limit), emit


@intrinsic
def first_of(_: Any, lanes: Any, count: Any, other: Any) -> Any:
    """Return the first `count` of the lanes, and `other` in the rest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = ir.Constant(ir.VectorType(_I32, lanes.count), list(range(lanes.count)))
        kept = builder.icmp_signed(
            "<", places, _spread(context, builder, values[1], count, Lanes(types.int32, lanes.count))
        )
        return builder.select(kept, values[0], _spread(context, builder, values[2], other, lanes))

    return lanes(lanes, count, other), emit


def _lanewise(combine: Callable[[Any, Any, Any, bool], Any]) -> Any:
    def define(_: Any, lanes: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            second = _spread(context, builder, values[1], other, lanes)
            return combine(builder, values[0], second, isinstance(lanes.dtype, types.Float))

        return lanes(lanes, other), emit

    return intrinsic(define)


def _reduction(combine: Callable[[Any, Any, Any, bool], Any]) -> Any:
    def define(_: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = values[0]
            half = lanes.count // 2
            while half:
                low, high = shuffle(builder, value, range(half)), shuffle(builder, value, range(half, 2 * half))
                value = combine(builder, low, high, isinstance(lanes.dtype, types.Float))
                half = half // 2
            return builder.extract_element(value, _I32(0))

        return lanes.dtype(lanes), emit

    return intrinsic(define)


def _instruction(on_floats: str, on_integers: str) -> Callable[[Any, Any, Any, bool], Any]:
    return lambda builder, first, second, real: getattr(builder, on_floats if real else on_integers)(first, second)


def _choice(comparison: str) -> Callable[[Any, Any, Any, bool], Any]:
    def choose(builder: Any, first: Any, second: Any, real: bool) -> Any:
        compare = builder.fcmp_ordered if real else builder.icmp_unsigned
        return builder.select(compare(comparison, first, second), first, second)

    return choose


def _define_operator(symbol: Any, on_floats: str, on_integers: str) -> None:
    """Lower it directly. An overload would be compiled as a function, once for each pair of types."""

    def result(lanes, other):  # type: ignore[no-untyped-def]
        return lanes if isinstance(lanes, Lanes) else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes, other = signature.args
        second = _spread(context, builder, values[1], other, lanes)
        return _instruction(on_floats, on_integers)(builder, values[0], second, isinstance(lanes.dtype, types.Float))

    extending.type_callable(symbol)(lambda _: result)
    extending.lower_builtin(symbol, Lanes, types.Any)(emit)


# Where the first argument is NaN, these two return the second. They take integers as unsigned.
maximum = _lanewise(_choice(">"))
minimum = _lanewise(_choice("<"))
largest = _reduction(_choice(">"))
total = _reduction(_instruction("fadd", "add"))

_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.and_, "", "and_")
_define_operator(operator.lshift, "", "shl")
_define_operator(operator.rshift, "", "lshr")
