"""The second half of a round: propose light rows at their rates, in one sweep from the first slot to the last."""

import math
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._jit import lanes
from softdraw._jit.decorators import bare, bare_inline, helper
from softdraw._race.kernels.masses import MAX_BLOCK_TILES, TILE, Envelope, exp_above, rows_in, tile_bounds
from softdraw._race.kernels.screen import Screen, screen_into
from softdraw._race.kernels.streams import uniform

# Room after a list of running sums, which is written and searched 8 at a time.
SPARE_SUMS = 16


class Proposals(NamedTuple):
    rows: Int64  # −1 where a point found none
    rates: Float64  # those at which they were really proposed
    screened: Float64  # the screen's bounds


@bare
def sum_rates(values: Float32, start: int, stop: int, level: np.float32, unit: float, sums: Float64) -> float:
    """Write the running sums of exp(value − level), or with a `unit` of value · unit, to sums[1:]. Return the last."""
    total = sums[0] = 0.0
    at = start
    while at < stop:
        some = lanes.load(values, at, 8)
        rates = lanes.convert(some, np.float64) * unit if unit else lanes.convert(exp_above(some - level), np.float64)
        running = lanes.running_sums(lanes.first_of(rates, stop - at, 0.0)) + total
        lanes.store(sums, 1 + at - start, running)
        total = lanes.lane(running, 7)
        at = lanes.opaque(at + 8)
    lanes.store(sums, 1 + stop - start, lanes.splat(np.inf, 8))
    return float(sums[stop - start])


@bare_inline
def find_place(sums: Float64, start: int, point: float) -> int:
    """Return the last place, from `start` on, whose running sum is at most `point`."""
    # A branch, which the CPU runs ahead of. Adding each step's count would make the next step wait for it.
    while sums[np.uint64(start + 8)] <= point:
        start = lanes.opaque(start + 8)
    return start + int(lanes.count_at_most(lanes.load(sums, start + 1, 8), point))


@helper
def block_rates(envelope: Envelope, level: float) -> tuple[Float64, float]:
    """Return the running sums of the blocks' rates, with scratch space after them for `propose`; and their total."""
    n_blocks = len(envelope.block_flat)
    sums = np.empty(n_blocks + MAX_BLOCK_TILES + 2 * SPARE_SUMS)
    return sums, sum_rates(envelope.block_mass, 0, n_blocks, np.float32(level), 0.0, sums)


@bare
def _find_tiles(
    envelope: Envelope, level: np.float32, sums: Float64, points: Float64, blocks: Int64, slots: Int64
) -> None:
    """Follow each point through the blocks' rates and then its block's tiles.

    A point in a tile gets its block and the tile's first slot, and becomes its offset in that tile. One in a flat block
    gets block −1 and its own slot, and becomes that slot's rate. One in the rounding at the end of a sum gets −1 twice.
    """
    n_blocks = len(envelope.block_flat)
    block = 0
    entered = -1
    tile = 0
    tile_sums = sums[n_blocks + SPARE_SUMS :]
    for at in range(len(points)):
        blocks[at] = block = find_place(sums, block, points[at])
        lanes.prefetch(envelope.tile_shares, envelope.block_tiles[np.uint64(block)])
    for at in range(len(points)):
        block = blocks[at]
        blocks[at] = -1
        slots[at] = -1
        if block == n_blocks:
            continue
        own = np.uint64(block)
        first = envelope.block_tiles[own]
        stop = envelope.block_tiles[own + np.uint64(1)]
        offset = points[at] - sums[own]
        if not math.isnan(envelope.block_flat[own]):
            points[at] = math.exp(np.float64(envelope.block_flat[own]) - level)
            if offset / points[at] < (stop - first) * TILE:
                slots[at] = first * TILE + int(offset / points[at])
            continue
        if entered != block:
            values = envelope.tile_mass
            unit = 0.0
            entered = block
            tile = 0
            if envelope.block_step[own] > 0:
                values = envelope.tile_shares
                unit = (sums[own + np.uint64(1)] - sums[own]) / envelope.block_shares[own]
            sum_rates(values, first, stop, level, unit, tile_sums)
        tile = find_place(tile_sums, tile, offset)
        if first + tile < stop:
            blocks[at] = block
            slots[at] = (first + tile) * TILE
            points[at] = offset - tile_sums[np.uint64(tile)]
            if envelope.block_step[own] > 0:
                lanes.prefetch(envelope.coarse, slots[at])
            else:
                lanes.prefetch(envelope.upper, slots[at])
                lanes.prefetch(envelope.upper, slots[at] + TILE - 1)


@bare
def _find_slots(
    envelope: Envelope, level: np.float32, sums: Float64, points: Float64, blocks: Int64, slots: Int64
) -> None:
    """Finish `_find_tiles`: find each point's slot in its tile, and make it that slot's rate."""
    sums[0] = 0
    for at in range(len(points)):
        if blocks[at] < 0:
            continue
        point = points[at]
        first = slots[at]
        rates = lanes.convert(exp_above(tile_bounds(envelope, blocks[at], first // TILE) - level), np.float64)
        # The slots are taken as 8 columns of 4, so that a search is short.
        columns = lanes.running_sums(lanes.fold(lanes.fold(rates)))
        lanes.store(sums, 1, columns)
        lanes.store(sums, SPARE_SUMS, rates)
        lane = column = lanes.count_at_most(columns, point)
        before = sums[np.uint64(column)]
        for step in range(3):
            before += sums[np.uint64(SPARE_SUMS + column + 8 * step)]
            lane += 8 * (before <= point)
        slots[at] = first + lane if column < 8 else -1
        points[at] = sums[np.uint64(SPARE_SUMS + lane)]
        lanes.prefetch(envelope.slot_rows, first + lane)


@helper
def propose(envelope: Envelope, screen: Screen, level: float, sums: Float64, points: Float64) -> Proposals:
    """Find and screen the row at each of some increasing points, along the `sums` that `block_rates` gave."""
    slots = np.empty(len(points), np.int64)
    rows = np.empty(len(points), np.int64)
    screened = np.empty(len(points))
    _find_tiles(envelope, np.float32(level), sums, points, rows, slots)
    _find_slots(envelope, np.float32(level), sums, points, rows, slots)
    rows_in(envelope, slots, rows)
    screen_into(screen, slots, rows, screened)
    return Proposals(rows, points, screened)


@bare
def thin(found: Proposals, level: float, grace: float, stream: Array, rows: Int64, bounds: Float64) -> float:
    """Keep each proposal as often as if its bound were at most its screen's plus `grace`, and write that bound.

    The others get row −1. Return the sum of their chances.
    """
    dropped = 0.0
    for at in range(len(rows)):
        rows[at] = found.rows[at]
        bounds[at] = found.screened[at] + grace
        chance = math.exp(bounds[at] - level) / found.rates[at] if rows[at] >= 0 else 0.0
        if chance >= 1:
            bounds[at] = level + math.log(found.rates[at])
        elif not uniform(stream) < chance:
            rows[at] = -1
            bounds[at] = 0.0
            dropped += chance
    return dropped
