"""Prepare a query, and sum its products with the signs of 32 rows at a time.

The rotated query is rounded to small integers. For each four coordinates a table holds their sum under all 16
patterns of bits, and one byte shuffle looks many rows up in it (the fast scan of André et al., 2015).
"""

import math
from typing import Any

import numpy as np

from softdraw.plugin import Array, Float32, Float64
from softdraw.plugin.provisional import bare, bare_inline, lanes, multiply_into
from softdraw.plugin.provisional.envelopes import ROUNDING, TILE
from softdraw_plugins.quantized.codes import BITS_A_LINE, LINE
from softdraw_plugins.quantized.state import CodeLengths

# For each bit, a mask of the 16 patterns that lack it, and one of those that have it.
_HAS_BIT = np.array([255 * (at >> bit & 1 == has) for bit in range(4) for has in (0, 1) for at in range(16)], np.uint8)


@bare
def rotate(matrix: Float32, theta: Float64, known: Float64, scale: float, products: Float64) -> float:
    """Write matrix · θ · scale, and return its norm. `known` is matrix · θ, or empty."""
    if not len(known):
        multiply_into(matrix, theta[None], products[None])
    square = 0.0
    for row in range(len(matrix)):
        products[row] = (known[row] if len(known) else products[row]) * scale
        square += products[row] * products[row]
    return math.sqrt(square)


@bare
def fill_tables(rotated: Float64, norm: float, code_lengths: CodeLengths, tables: Array, offsets: Float64) -> float:
    """Fill the tables and each code's offset. Return the step: a bracket is a sum of entries · step + offset."""
    widest = 0.0
    size = 0.0
    for byte in range(len(rotated) // 8):
        spread = 0.0
        for column in range(8 * byte, 8 * byte + 8):
            spread += abs(rotated[column])
        widest = max(widest, spread)
        size += spread
    # Rounding adds at most 4 to a byte's eight magnitudes, so its two lookups never sum past 255; nor do all of a row's
    # pass 16 bits.
    step = max(widest / 251, size / (0xFFFF - len(rotated)), 1e-30)
    total = 0
    missed = 0.0
    code_index = 1
    for group in range(len(rotated) // 4):
        table = lanes.splat(np.uint8(0), 16)
        for bit in range(4):
            value = int(np.rint(rotated[4 * group + bit] * (1 / step)))
            error = rotated[4 * group + bit] - value * step
            total += abs(value)
            missed += error * error
            table = table + (lanes.load(_HAS_BIT, 16 * (2 * bit + (value > 0)), 16) & abs(value))
        at = group // 4 * 2 * LINE + group % 2 * LINE + group // 2 % 2 * TILE
        lanes.store(tables, at, lanes.concatenate(table, table))
        if 4 * (group + 1) == (code_lengths.n_lines[code_index] - 1) * BITS_A_LINE:
            # By Cauchy-Schwarz, the query's rounding and that of float32 sums each change a product by at most their
            # norm times the code's.
            allowed = math.sqrt(missed) + (code_lengths.slack[code_index] + 16 * ROUNDING) * norm
            offsets[code_index] = allowed * math.sqrt(4 * (group + 1)) - total * step
            code_index += 1
    return 2 * step


@bare_inline
def sign_sums(signs: Array, runs: tuple[int, int], size: int, tables: Array, later: tuple[int, int]) -> Any:
    """For each of two tiles, return Σ of the table entries that each row picks. They share the loads of the tables.

    `runs` are the flat indices of their codes, each `size` bytes long. Meanwhile fetch the two runs `later`.
    """
    zeros = lanes.splat(np.uint16(0), TILE)
    first = second = (zeros, zeros)
    lanes.prefetch(signs, later[0])
    lanes.prefetch(signs, later[1])
    at = LINE  # past a run's line of scales
    while True:
        lanes.prefetch(signs, later[0] + at)
        lanes.prefetch(signs, later[1] + at)
        low_table = lanes.load(tables, 2 * (at - LINE), LINE)
        high_table = lanes.load(tables, 2 * (at - LINE) + LINE, LINE)
        first = _add_line(first, lanes.load(signs, runs[0] + at, LINE), low_table, high_table)
        second = _add_line(second, lanes.load(signs, runs[1] + at, LINE), low_table, high_table)
        at = lanes.opaque(at + LINE)
        if at == size:
            return _row_sums(first), _row_sums(second)


@bare_inline
def _add_line(sums: Any, packed: Any, low_table: Any, high_table: Any) -> Any:
    """Add a line's entries to two running sums: of whole 16-bit words, and of their odd bytes."""
    whole, odd = sums
    words = lanes.reinterpret(lanes.lookup(low_table, packed & 15) + lanes.lookup(high_table, packed >> 4), np.uint16)
    return whole + words, odd + (words >> 8)


@bare_inline
def _row_sums(sums: Any) -> Any:
    """Turn the sums of `_add_line` into one float for each row."""
    whole, odd = sums
    odd_rows = lanes.fold(odd)
    return lanes.convert(lanes.concatenate(lanes.fold(whole) - (odd_rows << 8), odd_rows), np.float32)
