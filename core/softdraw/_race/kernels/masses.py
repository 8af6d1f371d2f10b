"""Keep an envelope's sums: the log mass of each tile of rows, and of each block of tiles.

Every stored mass is rounded up, by enough that a parent's rate is never less than the sum of its children's.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from softdraw._base.types import Array, Float32, Int64
from softdraw._jit import lanes
from softdraw._jit.bundles import Bundle
from softdraw._jit.decorators import bare, bare_inline, kernel
from softdraw._race.kernels.state import Forecast, Progress

TILE = 32
MAX_BLOCK_TILES = 256
# Bits of `Envelope.mask`. HIDDEN holds for a whole version of the catalogue, and the others for one query.
EXCLUDED = 1
LISTED = 2
HIDDEN = 4
# Covers a handful of float32 roundings of a term, relative to its size.
ROUNDING = 2.0**-20
# Bounds are float32, so past these sizes only float64 logits will do.
MAX_MAGNITUDE = 1e20
MIN_SCALE = 1e-10
# Levels are float32 too, and a round would search for ever for one above a bound that is much higher than this.
_HIGHEST_BOUND = np.float32(1e36)

_TAIL = np.repeat(np.array([np.inf, -np.inf], np.float32), 8)


@dataclass(frozen=True, eq=False)
class Envelope(Bundle):
    """Upper bounds on one query's logits, held in slots: 32 slots make a tile, and a run of tiles makes a block.

    An index fills the first slots. The rest are *listed*: they hold rows that were bounded outside the index.
    A block is *flat*, with one bound; *coarse*, with a byte for each slot; or *open*, with a float for each.
    """

    slot_rows: Array  # int32: the row in each of the index's slots, −1 in padding; empty if slot i holds row i
    n_indexed: int  # the number of rows that the index covers
    first_listed: int  # the first listed slot
    listed_rows: Int64
    block_tiles: Int64  # block b is the tiles from block_tiles[b] up to block_tiles[b + 1]
    upper: Float32  # by slot, in open blocks
    coarse: Array  # uint8, by slot, in coarse blocks: the bound is block_floor + block_step · this
    tile_mass: Float32  # in open blocks
    tile_shares: Float32  # in coarse blocks: the tiles' masses, in a unit that each block chooses
    block_shares: Float32  # their totals
    block_mass: Float32
    block_flat: Float32  # one bound for all of a block's slots, or NaN if they have their own
    block_floor: Float32
    block_step: Float32  # 0 unless the block is coarse
    forecast: Forecast
    progress: Progress
    mask: Array  # uint8, by row


@bare_inline
def exp_above(x: Any) -> Any:
    """Return between 1.00002 and 1.0003 times exp(x) in each float32 lane; 0 below −88 and for NaN."""
    power = lanes.minimum(lanes.maximum(x * 1.442695041, -127.0), 126.0)
    whole = lanes.floor(power)
    part = power - whole
    cubic = lanes.multiply_add(lanes.multiply_add(part, 0.07803388, 0.22609429), part, 0.69591705)
    scale = lanes.reinterpret((lanes.convert(whole, np.int32) + 127) << 23, np.float32)
    return lanes.multiply_add(cubic, part, 1.00004521) * scale


@bare_inline
def round_up(value: float) -> np.float32:
    """Return a float32 that is at least `value`, and finite unless `value` is −inf."""
    if value == -np.inf:
        return np.float32(-np.inf)
    value = min(max(value, -1e37), 1e37)
    return np.float32(value + abs(value) * 2.0**-23 + 1e-30)


@bare_inline
def add_log(peak: np.float32, total: np.float32) -> np.float32:
    """Return a little over peak + log(total), for a positive total. A peak of −inf stays so."""
    bits = np.float32(total).view(np.int32)
    part = np.float32(bits & 0x7FFFFF) * np.float32(2.0**-23)
    log2 = np.float32((bits >> 23) - 127) + part * (np.float32(1.3466) - np.float32(0.3466) * part)
    inflated = peak * np.float32(1 + ROUNDING / 2 if peak > 0 else 1 - ROUNDING / 2)
    return inflated + (log2 * np.float32(0.6931472) + np.float32(0.007))


@bare
def log_add(first: float, second: float) -> float:
    """Return log(exp(first) + exp(second))."""
    larger = max(first, second)
    smaller = min(first, second)
    return larger + math.log1p(math.exp(smaller - larger)) if smaller > -np.inf else larger


@bare_inline
def tile_log_mass(bounds: Any) -> np.float32:
    """Return a little over log Σ exp of one tile's lanes."""
    peak = lanes.largest(bounds)
    return add_log(peak, lanes.total(exp_above(bounds - peak)))


@bare_inline
def load_before(values: Float32, start: int, stop: int) -> Any:
    """Read 8 lanes, with −inf from `stop` on. `values` has 8 spare places at its end for this."""
    return lanes.minimum(lanes.load(values, start, 8), lanes.load(_TAIL, max(8 - (stop - start), 0), 8))


@bare_inline
def _peak_of_tiles(values: Float32, start: int, stop: int) -> np.float32:
    """Return the largest of some values, whose number is a multiple of TILE. As in `load_before`, NaN counts as inf."""
    peaks = lanes.splat(np.float32(-np.inf), TILE)
    for at in range(start, stop, TILE):
        peaks = lanes.maximum(lanes.minimum(lanes.load(values, at, TILE), np.inf), peaks)
    return np.float32(lanes.largest(peaks))


@bare
def log_mass(values: Float32, start: int, stop: int) -> np.float32:
    """Return a little over log Σ exp(values[start:stop])."""
    end_of_tiles = stop - (stop - start) % TILE
    peaks = lanes.splat(np.float32(-np.inf), 8)
    if end_of_tiles > start:
        peaks = lanes.splat(_peak_of_tiles(values, start, end_of_tiles), 8)
    for at in range(end_of_tiles, stop, 8):
        peaks = lanes.maximum(load_before(values, at, stop), peaks)
    peak = lanes.largest(peaks)

    sums = lanes.splat(np.float32(0), 8)
    for at in range(start, end_of_tiles, 8):
        sums = sums + exp_above(lanes.load(values, at, 8) - peak)
    for at in range(end_of_tiles, stop, 8):
        sums = sums + exp_above(load_before(values, at, stop) - peak)
    return add_log(peak, lanes.total(sums))


@bare
def total_mass(envelope: Envelope) -> float:
    """Return a little over log Σ exp of all bounds."""
    return float(np.float64(log_mass(envelope.block_mass, 0, len(envelope.block_flat))))


@bare_inline
def tile_bounds(envelope: Envelope, block: int, tile: int) -> Any:
    """Return the bounds of a tile in a block that is not flat."""
    step = envelope.block_step[np.uint64(block)]
    if step > 0:
        steps = lanes.convert(lanes.load(envelope.coarse, tile * TILE, TILE), np.float32)
        return lanes.multiply_add(steps, step, envelope.block_floor[np.uint64(block)])
    return lanes.load(envelope.upper, tile * TILE, TILE)


@bare
def update_tile_mass(envelope: Envelope, tile: int) -> None:
    envelope.tile_mass[tile] = tile_log_mass(lanes.load(envelope.upper, tile * TILE, TILE))


@bare
def update_block_mass(envelope: Envelope, block: int) -> None:
    """Sum a block's tiles, which makes it an open block."""
    first, stop = envelope.block_tiles[block], envelope.block_tiles[block + 1]
    envelope.block_mass[block] = log_mass(envelope.tile_mass, first, stop)
    envelope.block_flat[block] = np.nan
    envelope.block_step[block] = 0


@bare_inline
def flatten_block(envelope: Envelope, block: int, bound: float) -> None:
    """Cover a block with one bound."""
    n_slots = (envelope.block_tiles[block + 1] - envelope.block_tiles[block]) * TILE
    envelope.block_flat[block] = round_up(bound)
    envelope.block_step[block] = 0
    envelope.block_mass[block] = add_log(envelope.block_flat[block], np.float32(n_slots))


@bare
def coarse_peak(envelope: Envelope, block: int) -> np.float32:
    """Return the largest bound in a coarse block, give or take its last place."""
    most = lanes.splat(np.uint8(0), TILE)
    for tile in range(envelope.block_tiles[block], envelope.block_tiles[block + 1]):
        most = lanes.maximum(lanes.load(envelope.coarse, tile * TILE, TILE), most)
    return np.float32(envelope.block_floor[block] + np.float64(envelope.block_step[block]) * lanes.largest(most))


@bare
def open_block(envelope: Envelope, block: int) -> None:
    """Give each slot of a flat or coarse block a float of its own."""
    first = envelope.block_tiles[block]
    stop = envelope.block_tiles[block + 1]
    flat = envelope.block_flat[block]
    for tile in range(first, stop):
        bounds = tile_bounds(envelope, block, tile) if math.isnan(flat) else lanes.splat(flat, TILE)
        lanes.store(envelope.upper, tile * TILE, bounds)
        update_tile_mass(envelope, tile)
    update_block_mass(envelope, block)


@bare
def rows_at(envelope: Envelope, level: float) -> float:
    """Return about how many rows a round at `level` would look at."""
    count = 0.0
    for block in range(len(envelope.block_flat)):
        first, stop = envelope.block_tiles[block], envelope.block_tiles[block + 1]
        excess = envelope.block_mass[block] - level
        if not excess > 3 or not math.isnan(envelope.block_flat[block]):
            count += min(math.exp(excess), (stop - first) * TILE) if excess > -8 else 0.0
            continue
        for tile in range(first, stop):
            count += lanes.total(lanes.minimum(exp_above(tile_bounds(envelope, block, tile) - np.float32(level)), 1.0))
    return count


@kernel
def cost_at(envelope: Envelope, level: float, enough: float) -> float:
    """Return `rows_at`; or a quick bound on that, if it is under `enough`."""
    bound = math.exp(total_mass(envelope) - level)
    return bound if bound < enough and bound < 1e4 else rows_at(envelope, level)


@kernel
def has_overflowed(envelope: Envelope) -> bool:
    """Say whether a bound is NaN, or above any level that a round can have, as one from damaged codes may be."""
    masses = envelope.block_mass
    n_usable = 0
    for block in range(len(envelope.block_flat)):
        n_usable += masses[block] < _HIGHEST_BOUND
    return n_usable < len(envelope.block_flat)


@kernel
def fill_flat(envelope: Envelope, n_blocks: int, bound: float) -> None:
    """Cover the first `n_blocks` blocks with one flat bound."""
    for block in range(n_blocks):
        flatten_block(envelope, block, bound)


@bare_inline
def row_in(envelope: Envelope, slot: int) -> int:
    """Return the row in a slot, or −1 if the slot is padding or the row is masked there."""
    if slot >= envelope.first_listed:
        row = envelope.listed_rows[slot - envelope.first_listed]
        barred = EXCLUDED
    elif len(envelope.slot_rows):
        row = np.int64(envelope.slot_rows[slot])
        barred = EXCLUDED | LISTED
    else:
        row = slot if slot < envelope.n_indexed else -1
        barred = EXCLUDED | LISTED
    return -1 if row < 0 or envelope.mask[row] & (barred | HIDDEN) else row


@bare
def rows_in(envelope: Envelope, slots: Int64, rows: Int64) -> None:
    """Write `row_in` for each slot, and −1 for slot −1."""
    for at in range(len(slots)):
        if at + 16 < len(slots) and 0 <= slots[at + 16] < len(envelope.slot_rows):
            lanes.prefetch(envelope.mask, envelope.slot_rows[slots[at + 16]])
        rows[at] = row_in(envelope, slots[at]) if slots[at] >= 0 else -1
