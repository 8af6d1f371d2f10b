"""Turn codes into bounds, 32 rows at a time.

The rotated query is rounded to small integers. For each four coordinates a table holds their sum under all 16
patterns of bits, and one byte shuffle looks 32 rows up in it (the fast scan of André et al., 2015).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from softdraw._jit import bare, bare_inline, kernel
from softdraw._kernels import lanes
from softdraw._kernels.masses import (
    ROUNDING,
    TILE,
    Envelope,
    flatten_block,
    round_up,
    tile_cost,
    tile_log_mass,
    weigh_block,
)
from softdraw._kernels.scoring import dot
from softdraw._types import Array, Float32, Float64, Int64
from softdraw_plugins.quantized.codes import DEPTHS, Codes

# Places in `Workspace.numbers`.
LENGTH, _STEP, _TOTAL, _RESIDUE, _SCALE, _LEEWAY, _MARGIN = range(7)
N_NUMBERS = 7
_BYTES_AHEAD = 2048
# Sums are 16-bit, and a byte adds at most 255.
_BYTES_AT_ONCE = 256
# With leeway, a bound keeps at least this share of its slack: about one standard deviation of the code's error.
_LEAST_SLACK = 0.2
# Blocks are ranked by the logit this many standard deviations above their centre: about their best row's.
_PROMISE_SPREAD = 3.0
# The wait for a tile's first line, in bytes of reading.
_TILE_LATENCY = 1500.0


class Extras(NamedTuple):
    """What the bounds need besides the codes."""

    bias: Float32  # by slot, rounded up; empty if there is none
    block_bias: Float32  # each block's largest
    tail: float  # the share of an error's length that may lie along the query


class Workspace(NamedTuple):
    rotated: Float64  # (D,)
    tables: Array  # uint8 (D / 4, 16)
    numbers: Float64
    centre_logits: Float64
    promises: Float32  # by block: which to scan first
    block_scanned: Array  # bool
    tile_levels: Array  # uint8: a place in DEPTHS


@kernel
def prepare(codes: Codes, work: Workspace, theta: Float64, scale: float, magnitude: float, leeway: float) -> None:
    """Rotate the query, score the centres and fill the tables."""
    rotated, square, widest = work.rotated, 0.0, 0.0
    for byte in range(len(rotated) // 8):
        spread = 0.0
        for column in range(8 * byte, 8 * byte + 8):
            rotated[column] = dot(codes.query_map, column, theta) * scale
            square += rotated[column] ** 2
            spread += abs(rotated[column])
        widest = max(widest, spread)
    for centre in range(len(codes.centres)):
        work.centre_logits[centre] = dot(codes.centres, centre, theta) * scale
    # Rounding adds at most 4 to a byte's eight magnitudes, so its two lookups never sum past 255.
    step, total, missed = max(widest / 251, 1e-30), 0, 0.0
    for group in range(len(work.tables)):
        for pattern in range(16):
            work.tables[group, pattern] = 0
        for bit in range(4):
            value = int(np.rint(rotated[4 * group + bit] / step))
            total += abs(value)
            missed += (rotated[4 * group + bit] - value * step) ** 2
            for pattern in range(16):
                work.tables[group, pattern] += max(value if pattern >> bit & 1 else -value, 0)
    numbers = work.numbers
    numbers[LENGTH], numbers[_STEP], numbers[_TOTAL] = math.sqrt(square), step, total
    # What the integers miss of the query, plus the float32 rounding of the sums, meets the code by Cauchy-Schwarz.
    numbers[_RESIDUE] = math.sqrt(missed) + 16 * ROUNDING * numbers[LENGTH]
    numbers[_SCALE], numbers[_LEEWAY], numbers[_MARGIN] = scale, leeway, 1e-6 + 1e-9 * magnitude


@bare_inline
def _plane_sums(planes: Array, start: int, tables: Array, ahead: int) -> Any:
    """Return Σ of the table entries that each of a tile's rows picks, from the plane at flat index `start`."""
    n_bytes, sums = planes.shape[2], lanes.splat(np.float32(0), TILE)
    for first in range(0, n_bytes, _BYTES_AT_ONCE):
        both = odd = lanes.splat(np.uint16(0), 16)
        for pair in range(first // 2, min(first + _BYTES_AT_ONCE, n_bytes) // 2):
            lanes.prefetch(planes, start + 2 * pair * TILE + ahead)
            for half in range(2):
                byte = 2 * pair + half
                packed = lanes.load(planes, start + byte * TILE, TILE)
                shifted = lanes.reinterpret(lanes.reinterpret(packed, np.uint16) >> 4, np.uint8)
                low = lanes.lookup(lanes.load(tables, byte * 32, 16), packed & 15)
                high = lanes.lookup(lanes.load(tables, byte * 32 + 16, 16), shifted & 15)
                words = lanes.reinterpret(low + high, np.uint16)
                both, odd = both + words, odd + (words >> 8)
        sums = sums + lanes.concatenate(lanes.convert(both - (odd << 8), np.float32), lanes.convert(odd, np.float32))
    return sums


@bare_inline
def _terms(
    codes: Codes, extras: Extras, work: Workspace, block: int, level: int
) -> tuple[Any, Any, Any, Any, Any, Any]:
    numbers, centre = work.numbers, work.centre_logits[codes.block_clusters[block]]
    offset = (
        numbers[_RESIDUE] * codes.code_lengths[level] - ((1 << DEPTHS[level]) - 1) * numbers[_TOTAL] * numbers[_STEP]
    )
    return (
        np.float32(2 * numbers[_STEP]),
        np.float32(offset),
        np.float32(centre + abs(centre) * ROUNDING + numbers[_MARGIN]),
        np.float32(extras.tail * numbers[LENGTH]),
        np.float32(numbers[_LEEWAY]),
        np.float32(numbers[_SCALE]),
    )


@bare_inline
def _bounds(sums: Any, factors: Float32, at: int, bias: Float32, slot: int, terms: Any) -> Any:
    """Return centre + scale · (code · query) + slack + bias for a tile whose factors start at flat index `at`."""
    step, offset, centre, spread, leeway, bias_scale = terms
    estimates = lanes.multiply_add(lanes.multiply_add(sums, step, offset), lanes.load(factors, at, TILE), centre)
    slack = lanes.load(factors, at + TILE, TILE) * spread
    if leeway > 0:
        slack = lanes.maximum(slack - leeway, slack * _LEAST_SLACK)
    bounds = estimates + slack
    if len(bias):
        bounds = lanes.multiply_add(lanes.load(bias, slot, TILE), bias_scale, bounds)
    return lanes.maximum(bounds, -np.inf)


@bare
def _scan_block(codes: Codes, extras: Extras, work: Workspace, envelope: Envelope, block: int) -> None:
    """Bound a block's rows by their 1-bit codes."""
    planes, factors, bias, tables, upper = codes.planes, codes.factors, extras.bias, work.tables, envelope.upper
    tile_mass, tile_levels = envelope.tile_mass, work.tile_levels
    terms, tile_bytes = _terms(codes, extras, work, block, 0), planes.shape[2] * TILE
    for tile in range(codes.block_tiles[block], codes.block_tiles[block + 1]):
        for line in range(4):
            lanes.prefetch(factors, (tile + 4) * 2 * TILE + 16 * line)
        sums = _plane_sums(planes, tile * tile_bytes, tables, _BYTES_AHEAD)
        bounds = _bounds(sums, factors, tile * 2 * TILE, bias, tile * TILE, terms)
        lanes.store(upper, tile * TILE, bounds)
        tile_mass[np.uint64(tile)], tile_levels[np.uint64(tile)] = tile_log_mass(bounds), 0
    work.block_scanned[block] = True
    weigh_block(envelope, block)


@bare
def _deepen(
    codes: Codes, extras: Extras, work: Workspace, envelope: Envelope, block: int, tile: int, level: int
) -> None:
    """Lower a tile's bounds to those of the codes of depth DEPTHS[level], where these are lower."""
    n_tiles, tile_bytes = codes.planes.shape[1], codes.planes.shape[2] * TILE
    at = (level * n_tiles + tile) * 2 * TILE
    for line in range(4):
        lanes.prefetch(codes.factors, at + 16 * line)
    sums = lanes.splat(np.float32(0), TILE)
    for plane in range(DEPTHS[level]):
        # While one plane is summed, the next one's copy of this tile is fetched.
        ahead = n_tiles * tile_bytes if plane + 1 < DEPTHS[level] else tile_bytes * (1 - plane * n_tiles)
        sums = sums + sums + _plane_sums(codes.planes, (plane * n_tiles + tile) * tile_bytes, work.tables, ahead)
    bounds = _bounds(sums, codes.factors, at, extras.bias, tile * TILE, _terms(codes, extras, work, block, level))
    bounds = lanes.minimum(bounds, lanes.load(envelope.upper, tile * TILE, TILE))
    lanes.store(envelope.upper, tile * TILE, bounds)
    envelope.tile_mass[tile], work.tile_levels[tile] = tile_log_mass(bounds), level


@bare
def _quantile(promises: Float32, block_tiles: Int64, share: float) -> float:
    """Return a threshold above which lie the blocks of nearly `share` of the tiles."""
    low, high = np.float32(np.inf), np.float32(-np.inf)
    for promise in promises:
        high = max(high, promise)
        low = min(low, promise if promise > -np.inf else low)
    wanted = share * block_tiles[-1]
    for _ in range(40):
        middle, n_tiles = np.float32((low + high) / 2), 0
        for block in range(len(promises)):
            n_tiles += (block_tiles[block + 1] - block_tiles[block]) * (promises[block] > middle)
        low, high = (middle, high) if n_tiles > wanted else (low, middle)
        if 0.97 * wanted <= n_tiles <= wanted or not high - low > 0.01:
            break
    return float(high)


@kernel
def fill(codes: Codes, extras: Extras, work: Workspace, envelope: Envelope, share: float, spread: float) -> None:
    """Scan the blocks that hold the most promising `share` of the rows, and cover each of the others with one bound.

    That bound is `spread` standard deviations above the centre, were the block's longest row to point at random.
    """
    threshold = -np.inf
    if share < 1:
        deviation = work.numbers[LENGTH] / math.sqrt(len(work.rotated))
        for block in range(len(codes.block_clusters)):
            middle = work.centre_logits[codes.block_clusters[block]] + extras.block_bias[block] * work.numbers[_SCALE]
            flatten_block(envelope, block, middle + spread * deviation * codes.block_radii[block])
            work.promises[block] = middle + _PROMISE_SPREAD * deviation * codes.block_radii[block]
            work.block_scanned[block] = False
        threshold = _quantile(work.promises, codes.block_tiles, share) if share > 0 else np.inf
    for block in range(len(codes.block_clusters)):
        if share >= 1 or work.promises[block] > threshold:
            _scan_block(codes, extras, work, envelope, block)


@kernel
def tighten(
    codes: Codes, extras: Extras, work: Workspace, envelope: Envelope, level: float, row_cost: float, dry_run: bool
) -> float:
    """Scan covered blocks and deepen tiles wherever that costs less than the rows it saves; return the cost."""
    tile_bytes, rounded, paid = codes.planes.shape[2] * TILE + 12 * TILE, round_up(level), 0.0
    worth = 0.8 * row_cost
    least = rounded + math.log((2 * tile_bytes + _TILE_LATENCY) / worth)
    for block in range(len(codes.block_clusters)):
        first, stop = codes.block_tiles[block], codes.block_tiles[block + 1]
        if not envelope.block_mass[block] > min(least, rounded):
            continue
        if not work.block_scanned[block]:
            price = (stop - first) * tile_bytes + _TILE_LATENCY
            if min(math.exp(envelope.block_mass[block] - rounded), (stop - first) * TILE) * worth < price:
                continue
            paid += price
            if dry_run:
                continue
            _scan_block(codes, extras, work, envelope, block)
        before = paid
        for tile in range(first, stop):
            while envelope.tile_mass[tile] > least and work.tile_levels[tile] < len(DEPTHS) - 1:
                deeper = work.tile_levels[tile] + 1
                if tile_cost(envelope, tile, rounded) * worth < DEPTHS[deeper] * tile_bytes + _TILE_LATENCY:
                    break
                # Two bits halve the slack. If that would leave the tile heavy still, go straight to four.
                gain = 0.6 * extras.tail * work.numbers[LENGTH] * codes.factors[0, tile, 1, 0]
                if tile_cost(envelope, tile, round_up(level + gain)) * worth > DEPTHS[-1] * tile_bytes + _TILE_LATENCY:
                    deeper = len(DEPTHS) - 1
                paid += DEPTHS[deeper] * tile_bytes + _TILE_LATENCY
                if dry_run:
                    break
                _deepen(codes, extras, work, envelope, block, tile, deeper)
        if paid > before and not dry_run:
            weigh_block(envelope, block)
    return paid
