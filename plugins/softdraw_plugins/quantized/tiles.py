"""Turn one tile's codes into bounds, 32 rows at a time.

The rotated query is rounded to small integers. For each four coordinates a table holds their sum under all 16
patterns of bits, and one byte shuffle looks many rows up in it (the fast scan of André et al., 2015).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64
from softdraw.plugin.provisional import bare_inline, dot, fetch_ahead, kernel, lanes
from softdraw.plugin.provisional.envelopes import ROUNDING, TILE, products_above
from softdraw_plugins.quantized.codes import DEPTHS, ERROR_BITS, SCALE_ERROR, Codes

# Places in `Workspace.numbers`.
LENGTH, SCALE, _STEP, _TOTAL, _RESIDUE, LEEWAY, MARGIN = range(7)
N_NUMBERS = 7
# Values of `Workspace.block_states`.
COVERED, SCANNED, TIGHTENED = range(3)
LINE = 64  # bytes: two for each of a tile's rows
# Sums are 16-bit, and a line adds at most 2 × 255.
LINES_AT_ONCE = 128
# With leeway, a bound keeps at least this share of its slack: about one standard deviation of the code's error.
LEAST_SLACK = 0.2
# For each bit, a mask of the 16 patterns that lack it, and one of those that have it.
_HAS_BIT = np.array([255 * (at >> bit & 1 == has) for bit in range(4) for has in (0, 1) for at in range(16)], np.uint8)


class BoundInputs(NamedTuple):
    """What the bounds need besides the codes."""

    bias: Float32  # by slot, rounded up; empty if there is none
    block_bias: Float32  # each block's largest
    tail: float  # the share of an error's length that may lie along the query


class Workspace(NamedTuple):
    rotated: Float64  # (D,)
    weights: Float32  # (D,)
    tables: Array  # uint8 (D / 16, 2, 64): for each line, the tables of its low and of its high half bytes
    numbers: Float64
    centre_logits: Float64
    priorities: Float32  # by block: which to scan first
    block_states: Array  # uint8
    tile_levels: Array  # uint8: a place in DEPTHS; stale unless the block is TIGHTENED
    blocks: Int64  # a list of blocks to scan
    plan: Array  # int32 (T, 3): the block, tile and level of each tile to deepen


@kernel
def prepare(codes: Codes, work: Workspace, theta: Float64, scale: float, magnitude: float, leeway: float) -> float:
    """Rotate the query, score the centres and fill the tables. Return the rotated query's length."""
    rotated, square, widest = work.rotated, 0.0, 0.0
    for byte in range(len(rotated) // 8):
        spread = 0.0
        for column in range(8 * byte, 8 * byte + 8):
            fetch_ahead(codes.query_map, column)
            rotated[column] = dot(codes.query_map, column, theta) * scale
            square += rotated[column] ** 2
            spread += abs(rotated[column])
        widest = max(widest, spread)
    products_above(codes.centres, theta, scale, work.weights, work.centre_logits)
    # Rounding adds at most 4 to a byte's eight magnitudes, so its two lookups never sum past 255.
    step, total, missed = max(widest / 251, 1e-30), 0, 0.0
    for group in range(len(rotated) // 4):
        table = lanes.splat(np.uint8(0), 16)
        for bit in range(4):
            value = int(np.rint(rotated[4 * group + bit] / step))
            total += abs(value)
            missed += (rotated[4 * group + bit] - value * step) ** 2
            table = table + (lanes.load(_HAS_BIT, 16 * (2 * bit + (value > 0)), 16) & abs(value))
        at = group // 4 * 2 * LINE + group % 2 * LINE + group // 2 % 2 * TILE
        lanes.store(work.tables, at, lanes.concatenate(table, table))
    numbers = work.numbers
    numbers[LENGTH], numbers[_STEP], numbers[_TOTAL] = math.sqrt(square), step, total
    # Three errors: the query's rounding to integers, the bits taken from the scale, and float32 sums. By
    # Cauchy-Schwarz each changes a product by at most its length times the code's.
    numbers[_RESIDUE] = math.sqrt(missed) + (3 * SCALE_ERROR + 16 * ROUNDING) * numbers[LENGTH]
    numbers[SCALE], numbers[LEEWAY], numbers[MARGIN] = scale, leeway, 1e-6 + 1e-9 * magnitude
    return math.sqrt(square)


@bare_inline
def _half_bytes(planes: Array, at: int) -> tuple[Any, Any]:
    packed = lanes.load(planes, at, LINE)
    return packed & 15, lanes.reinterpret(lanes.reinterpret(packed, np.uint16) >> 4, np.uint8) & 15


@bare_inline
def _add_line(running: tuple[Any, Any], tables: Array, line: int, halves: tuple[Any, Any]) -> tuple[Any, Any]:
    """Add a line's lookups to two running sums: of whole 16-bit words, and of their odd bytes."""
    low = lanes.lookup(lanes.load(tables, 2 * line * LINE, LINE), halves[0])
    high = lanes.lookup(lanes.load(tables, (2 * line + 1) * LINE, LINE), halves[1])
    words = lanes.reinterpret(low + high, np.uint16)
    return running[0] + words, running[1] + (words >> 8)


@bare_inline
def _by_row(running: tuple[Any, Any]) -> Any:
    odd = lanes.fold(running[1])
    return lanes.convert(lanes.concatenate(lanes.fold(running[0]) - (odd << 8), odd), np.float32)


@bare_inline
def plane_sums(planes: Array, start: int, tables: Array, fetch_at: int) -> Any:
    """Return Σ of the table entries that each of a tile's rows picks, from the plane at flat index `start`.

    Meanwhile fetch as much of the planes from `fetch_at` on.
    """
    n_lines, sums, zeros = planes.shape[2] // 2, lanes.splat(np.float32(0), TILE), lanes.splat(np.uint16(0), TILE)
    for first in range(0, n_lines, LINES_AT_ONCE):
        running = zeros, zeros
        for line in range(first, min(first + LINES_AT_ONCE, n_lines)):
            lanes.prefetch(planes, fetch_at + line * LINE)
            running = _add_line(running, tables, line, _half_bytes(planes, start + line * LINE))
        sums = sums + _by_row(running)
    return sums


@bare_inline
def four_plane_sums(planes: Array, start: int, works: tuple[Workspace, ...], fetch_at: int) -> tuple[Any, ...]:
    """Return `plane_sums` for four queries, unpacking each line once. A tile has at most LINES_AT_ONCE lines."""
    zeros = lanes.splat(np.uint16(0), TILE)
    first = second = third = fourth = zeros, zeros
    for line in range(planes.shape[2] // 2):
        lanes.prefetch(planes, fetch_at + line * LINE)
        halves = _half_bytes(planes, start + line * LINE)
        first = _add_line(first, works[0].tables, line, halves)
        second = _add_line(second, works[1].tables, line, halves)
        third = _add_line(third, works[2].tables, line, halves)
        fourth = _add_line(fourth, works[3].tables, line, halves)
    return _by_row(first), _by_row(second), _by_row(third), _by_row(fourth)


@bare_inline
def depth_terms(codes: Codes, inputs: BoundInputs, work: Workspace, level: int) -> tuple[Any, Any, Any, Any, Any]:
    """Return what `tile_bounds` needs for the codes of depth DEPTHS[level]."""
    numbers, largest = work.numbers, (1 << DEPTHS[level]) - 1
    return (
        np.float32(2 * numbers[_STEP]),
        np.float32(numbers[_RESIDUE] * codes.code_lengths[level] - largest * numbers[_TOTAL] * numbers[_STEP]),
        np.float32(inputs.tail * numbers[LENGTH] * largest * math.sqrt(len(work.rotated)) / ERROR_BITS),
        np.float32(numbers[LEEWAY]),
        np.float32(numbers[SCALE]),
    )


@bare_inline
def centre_bound(codes: Codes, work: Workspace, block: int) -> np.float32:
    centre = work.centre_logits[codes.block_clusters[block]]
    return np.float32(centre + abs(centre) * ROUNDING + work.numbers[MARGIN])


@bare_inline
def tile_slack(factors: Any, terms: Any) -> Any:
    return lanes.convert(lanes.reinterpret(factors, np.int32) & ERROR_BITS, np.float32) * terms[2] * factors


@bare_inline
def tile_bounds(sums: Any, factors: Any, centre: np.float32, bias: Float32, tile: int, terms: Any) -> Any:
    """Return centre + scale · (code · query) + slack + bias for each of a tile's rows; −inf in padding."""
    step, offset, _, leeway, bias_scale = terms
    slack = tile_slack(factors, terms)
    if leeway > 0:
        slack = lanes.maximum(slack - leeway, slack * LEAST_SLACK)
    bounds = lanes.multiply_add(lanes.multiply_add(sums, step, offset), factors, centre) + slack
    if len(bias):
        bounds = lanes.multiply_add(lanes.load(bias, tile * TILE, TILE), bias_scale, bounds)
    return lanes.maximum(bounds, -np.inf)
