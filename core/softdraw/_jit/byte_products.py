"""Sums of products of bytes, on the best instructions that the CPU has. Every CPU gives the same integers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target

from softdraw._jit.decorators import bare_inline
from softdraw._jit.lanes import Lanes, call, intrinsic, join, shuffle

_FEATURES = frozenset(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
_HAS_AVX512 = "+avx512bw" in _FEATURES
_HAS_WIDE_VNNI = _HAS_AVX512 and "+avx512vnni" in _FEATURES

HAS_VNNI = _HAS_WIDE_VNNI or "+avxvnni" in _FEATURES
"""Whether one instruction multiplies bytes and adds them to 32-bit sums."""
HAS_BYTE_PRODUCTS = HAS_VNNI or "+avx2" in _FEATURES
"""Whether bytes are multiplied as bytes at all. Otherwise LLVM widens them first."""
REGISTER_LANES = 16 if _HAS_AVX512 else 8
"""The number of 32-bit lanes in a vector register."""
_SUMS_IN_16_BITS = HAS_BYTE_PRODUCTS and not HAS_VNNI
RUN_STEPS = 4 if _SUMS_IN_16_BITS else 256
"""See `add_to_run`."""


def _vector(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _by_vnni(builder: Any, sums: Any, pairs: list[tuple[Any, Any]]) -> Any:
    for codes, weights in pairs:
        sums = call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}", sums.type, sums, codes, weights)
    return sums


def _by_short_sums(builder: Any, run: Any, pairs: list[tuple[Any, Any]]) -> Any:
    """Each 32-bit lane of `run` holds two 16-bit sums."""
    count = run.type.count
    multiply_bytes = "llvm.x86.avx512.pmaddubs.w.512" if count == 16 else "llvm.x86.avx2.pmadd.ub.sw"
    shorts = _vector(16, 2 * count)
    products = []
    for pair in pairs:
        codes, weights = (builder.bitcast(one, _vector(8, 4 * count)) for one in pair)
        products.append(call(builder, multiply_bytes, shorts, codes, weights))
    return builder.bitcast(builder.add(builder.bitcast(run, shorts), builder.add(*products)), run.type)


def _widened(builder: Any, run: Any) -> Any:
    """Add the two 16-bit sums of each lane."""
    count = run.type.count
    multiply_shorts = "llvm.x86.avx512.pmaddw.d.512" if count == 16 else "llvm.x86.avx2.pmadd.wd"
    shorts = _vector(16, 2 * count)
    return call(builder, multiply_shorts, run.type, builder.bitcast(run, shorts), ir.Constant(shorts, [1] * 2 * count))


def _by_widening(builder: Any, sums: Any, pairs: list[tuple[Any, Any]]) -> Any:
    """Take each of a lane's four bytes in turn, by shifts that any CPU has."""

    def byte(words: Any, place: int) -> Any:
        at_top = builder.shl(words, ir.Constant(sums.type, [24 - 8 * place] * sums.type.count))
        return builder.ashr(at_top, ir.Constant(sums.type, [24] * sums.type.count))

    for codes, weights in pairs:
        for place in range(4):
            sums = builder.add(sums, builder.mul(byte(codes, place), byte(weights, place)))
    return sums


def _halves(builder: Any, whole: Any) -> tuple[Any, Any]:
    count = whole.type.count
    return shuffle(builder, whole, range(count // 2)), shuffle(builder, whole, range(count // 2, count))


def _by_register(builder: Any, values: Any, operate: Callable[..., Any]) -> Any:
    """Apply `operate` to as many lanes of the `values` at a time as one instruction takes."""
    step = 8 if HAS_VNNI and not _HAS_WIDE_VNNI else REGISTER_LANES
    parts = []
    for start in range(0, values[0].type.count, step):
        parts.append(operate(*(shuffle(builder, whole, range(start, start + step)) for whole in values)))
    return join(builder, parts)


@intrinsic
def start_run(_: Any, sums: Any) -> Any:
    """Start a *run* of products that `end_run` will add to `sums`, which are int32 lanes, a multiple of 16.

    Without VNNI a run is summed in 16 bits, which spares a third of the multiplications.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.Constant(values[0].type, None) if _SUMS_IN_16_BITS else values[0]

    return sums(sums), emit


@intrinsic
def start_long_run(_: Any, sums: Any) -> Any:
    """Do as `start_run`, for a loop in which each product would wait for the one before it.

    Where there are registers to spare, the run is twice as wide, and sums the `low` and the `high` products apart.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        zeros = ir.Constant(values[0].type, None)
        if _HAS_WIDE_VNNI:
            return join(builder, [values[0], zeros])
        return zeros if _SUMS_IN_16_BITS else values[0]

    return Lanes(types.int32, 2 * sums.count if _HAS_WIDE_VNNI else sums.count)(sums), emit


@intrinsic
def add_to_run(_: Any, run: Any, low: Any, low_weights: Any, high: Any, high_weights: Any) -> Any:
    """Add to each lane of a run the eight products of its bytes in `low` and `high` with those in their weights.

    The weights' bytes are from −127 to 127. So that 16 bits hold the sums, a run takes `RUN_STEPS` of these steps if
    the other bytes are from 0 to 15, and one if they are from 0 to 63.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        add = _by_vnni if HAS_VNNI else _by_short_sums if HAS_BYTE_PRODUCTS else _by_widening
        if run.count == low.count:
            return _by_register(builder, values, lambda own, *operands: add(builder, own, [operands[:2], operands[2:]]))
        first, second = _halves(builder, values[0])
        sums = [
            _by_register(builder, own_values, lambda own, *operands: add(builder, own, [operands]))
            for own_values in ([first, *values[1:3]], [second, *values[3:]])
        ]
        return join(builder, sums)

    due = Lanes(types.int32, low.count)
    return run(run, due, due, due, due), emit


@intrinsic
def end_run(_: Any, sums: Any, run: Any) -> Any:
    """Return `sums` plus the products of a run that was started from them."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if run.count > sums.count:
            return builder.add(*_halves(builder, values[1]))
        if not _SUMS_IN_16_BITS:
            return values[1]
        return _by_register(builder, values, lambda own, own_run: builder.add(own, _widened(builder, own_run)))

    return sums(sums, run), emit


@bare_inline
def add_byte_products(sums: Any, low: Any, low_weights: Any, high: Any, high_weights: Any) -> Any:
    """Add a run of one step to `sums`."""
    return end_run(sums, add_to_run(start_run(sums), low, low_weights, high, high_weights))
