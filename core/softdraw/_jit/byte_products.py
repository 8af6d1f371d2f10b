"""Sums of products of bytes, on the best instructions that the CPU has. Every CPU gives the same integers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target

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


def _vector(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _by_vnni(builder: Any, sums: Any, pairs: list[tuple[Any, Any]]) -> Any:
    for codes, weights in pairs:
        sums = call(builder, f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}", sums.type, sums, codes, weights)
    return sums


def _by_short_sums(builder: Any, sums: Any, pairs: list[tuple[Any, Any]]) -> Any:
    """Sum in 16 bits, and then widen. The codes are small enough that four products cannot overflow."""
    count = sums.type.count
    if count == 16:
        multiply_bytes = "llvm.x86.avx512.pmaddubs.w.512"
        multiply_shorts = "llvm.x86.avx512.pmaddw.d.512"
    else:
        multiply_bytes = "llvm.x86.avx2.pmadd.ub.sw"
        multiply_shorts = "llvm.x86.avx2.pmadd.wd"
    shorts = _vector(16, 2 * count)
    products = []
    for pair in pairs:
        codes, weights = (builder.bitcast(one, _vector(8, 4 * count)) for one in pair)
        products.append(call(builder, multiply_bytes, shorts, codes, weights))
    ones = ir.Constant(shorts, [1] * 2 * count)
    return builder.add(sums, call(builder, multiply_shorts, sums.type, builder.add(*products), ones))


def _by_widening(builder: Any, sums: Any, pairs: list[tuple[Any, Any]]) -> Any:
    """Take each of a lane's four bytes in turn, by shifts that any CPU has."""

    def byte(words: Any, place: int) -> Any:
        at_top = builder.shl(words, ir.Constant(sums.type, [24 - 8 * place] * sums.type.count))
        return builder.ashr(at_top, ir.Constant(sums.type, [24] * sums.type.count))

    for codes, weights in pairs:
        for place in range(4):
            sums = builder.add(sums, builder.mul(byte(codes, place), byte(weights, place)))
    return sums


@intrinsic
def add_byte_products(_: Any, sums: Any, low: Any, low_weights: Any, high: Any, high_weights: Any) -> Any:
    """Add to each lane of `sums` the eight products of its bytes in `low` and `high` with those in their weights.

    All five are int32 lanes, a multiple of 16. The weights' bytes are signed. Those of `low` and `high` are from 0 to
    63, so that sums of four products fit in 16 bits.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        add = _by_vnni if HAS_VNNI else _by_short_sums if HAS_BYTE_PRODUCTS else _by_widening
        step = 8 if HAS_VNNI and not _HAS_WIDE_VNNI else REGISTER_LANES
        parts = []
        for start in range(0, sums.count, step):
            own_sums, *operands = (shuffle(builder, whole, range(start, start + step)) for whole in values)
            parts.append(add(builder, own_sums, [(operands[0], operands[1]), (operands[2], operands[3])]))
        return join(builder, parts)

    due = Lanes(types.int32, sums.count)
    return due(due, due, due, due, due), emit
