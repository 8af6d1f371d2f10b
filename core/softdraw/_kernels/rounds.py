"""One round of the lazy race, the step that draws, estimates and top-k are all made of.

At a *level* ℓ, a row with bound u has rate exp(u − ℓ). Rows with a rate above 1 are *heavy*, and are all scored.
The *light* rest are proposed at their rates, in one sweep from the first slot to the last.
"""

import math
from typing import NamedTuple

import numpy as np

from softdraw._base.jit import bare, helper, kernel
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._kernels import lanes
from softdraw._kernels.masses import (
    MAX_BLOCK_TILES,
    TILE,
    Envelope,
    exp_above,
    expand_flat_block,
    load_before,
    log_mass,
    round_up,
    row_in,
    update_block_mass,
    update_tile_mass,
)
from softdraw._kernels.scoring import RowTable, score_into
from softdraw._kernels.streams import exponential, uniform

# How light rows are proposed: as a Poisson process, once in each unit of rate, or not at all.
POISSON, STRATIFIED, HEAVY_ONLY = 0, 1, 2


class Aim(NamedTuple):
    """How to choose a round's level."""

    mode: int
    level: float  # the level wanted
    budget: float  # the level rises until about this many rows are scored
    reach: float  # how far to try below the level that is sure to fit the budget
    log_demand: float  # the level also rises if heavy rows alone would arrive more than exp(this) times
    stratum: int  # the number of independent proposals in each stratum


@bare
def _list_heavy(envelope: Envelope, level: np.float32, slots: Int64) -> int:
    """List the heavy slots in order, and return their number; −1 if they do not fit."""
    count = 0
    for block in range(len(envelope.block_flat)):
        if not envelope.block_mass[block] > level or envelope.block_flat[block] <= level:
            continue
        if envelope.block_flat[block] > level:
            expand_flat_block(envelope, block)
        for tile in range(envelope.block_tiles[block], envelope.block_tiles[block + 1]):
            if (
                envelope.tile_mass[tile] > level
                and lanes.largest(lanes.load(envelope.upper, tile * TILE, TILE)) > level
            ):
                if count + TILE > len(slots):
                    return -1
                for slot in range(tile * TILE, (tile + 1) * TILE):
                    slots[count] = slot
                    count += envelope.upper[slot] > level
    return count


@bare
def _choose_level(envelope: Envelope, deepest: float, safe: float, slots: Int64) -> tuple[np.float32, int]:
    """List the heavy slots at level `deepest`; if they do not fit, bisect towards `safe`, where they do."""
    low, high, trial = deepest, safe, deepest
    while True:
        level = round_up(trial)
        count = _list_heavy(envelope, level, slots)
        if count >= 0 and (trial <= low or 8 * count >= len(slots) or not high - low > 0.1 + 1e-6 * abs(high)):
            return level, count
        low, high = (trial, high) if count < 0 else (low, trial)
        if high - low > 0.1 + 1e-6 * abs(high):
            trial = (low + high) / 2
        else:
            trial = high = high if low < high else low + 1 + 1e-6 * abs(low)


@bare
def _update_masses(envelope: Envelope, slots: Int64) -> None:
    """Renew the sums above these slots, which are in order."""
    block = 0
    for at in range(len(slots)):
        tile = slots[at] // TILE
        following = slots[at + 1] // TILE if at + 1 < len(slots) else envelope.block_tiles[-1]
        if following != tile:
            update_tile_mass(envelope, tile)
            while envelope.block_tiles[block + 1] <= tile:
                block += 1
            if following >= envelope.block_tiles[block + 1]:
                update_block_mass(envelope, block)


@bare
def _write_rates(masses: Float32, start: int, stop: int, level: np.float32, rates: Float32) -> None:
    for at in range(start, stop, 8):
        lanes.store(rates, at - start, exp_above(load_before(masses, at, stop) - level))


@bare
def _find_tiles(
    envelope: Envelope, level: np.float32, rates: Float32, points: Float64, slots: Int64, bounds: Float64
) -> None:
    """Follow each point through the blocks' rates, which start `rates`, and then its block's tiles.

    A point in a flat block gets its slot and bound. One in a tile gets the tile's first slot and a NaN bound, and
    becomes its offset in that tile. One that falls in the rounding at the end of a sum gets slot −1.
    """
    n_blocks = len(envelope.block_flat)
    tile_rates = rates[n_blocks + 8 :]
    block, before, entered = 0, 0.0, -1
    tile, tiles_before = 0, 0.0
    for at in range(len(points)):
        while block < n_blocks and before + rates[block] <= points[at]:
            before += rates[block]
            block += 1
        slots[at], bounds[at] = -1, np.nan
        if block == n_blocks:
            continue
        first, stop = envelope.block_tiles[block], envelope.block_tiles[block + 1]
        offset = points[at] - before
        if not math.isnan(envelope.block_flat[block]):
            bounds[at] = envelope.block_flat[block]
            place = offset / math.exp(bounds[at] - level)
            if place < (stop - first) * TILE:
                slots[at] = first * TILE + int(place)
            continue
        if entered != block:
            _write_rates(envelope.tile_mass, first, stop, level, tile_rates)
            entered, tile, tiles_before = block, 0, 0.0
        while first + tile < stop and tiles_before + tile_rates[tile] <= offset:
            tiles_before += tile_rates[tile]
            tile += 1
        if first + tile < stop:
            slots[at], points[at] = (first + tile) * TILE, offset - tiles_before


@bare
def _find_slots(
    envelope: Envelope, level: np.float32, rates: Float32, sums: Float64, points: Float64, slots: Int64, bounds: Float64
) -> None:
    """Finish `_find_tiles`: find each point's slot in its tile, and the bound that its rate really stood for."""
    for at in range(len(points)):
        if at + 4 < len(points):
            lanes.prefetch(envelope.upper, slots[at + 4])
            lanes.prefetch(envelope.upper, slots[at + 4] + TILE - 1)
        first = slots[at]
        if first < 0 or not math.isnan(bounds[at]):
            continue
        own_rates = exp_above(lanes.load(envelope.upper, first, TILE) - level)
        lanes.store(rates, 0, own_rates)
        # The slots are taken as 8 columns of 4, so that a search is 12 additions long and not 32.
        lanes.store(sums, 0, lanes.fold(lanes.fold(lanes.convert(own_rates, np.float64))))
        column, reached, before = 0, 0.0, 0.0
        for step in range(8):
            reached += sums[step]
            column += reached <= points[at]
            before = reached if reached <= points[at] else before
        lane = column if column < 8 else TILE
        for step in range(4):
            before += rates[column % 8 + 8 * step]
            lane += 8 * (before <= points[at])
        if lane < TILE:
            slots[at], bounds[at] = first + lane, level + math.log(np.float64(rates[lane]))
            lanes.prefetch(envelope.slot_rows, first + lane)
        else:
            slots[at] = -1


@bare
def _to_rows(envelope: Envelope, slots: Int64, rows: Int64) -> None:
    for at in range(len(slots)):
        rows[at] = row_in(envelope, slots[at]) if slots[at] >= 0 else -1


@bare
def _log_sum(values: Float64) -> float:
    peak, total = -np.inf, 0.0
    for value in values:
        peak = max(peak, value)
    for value in values:
        total += math.exp(value - peak)
    return peak + math.log(total) if peak > -np.inf else peak


@helper
def _points(stream: Array, length: float, mode: int, stratum: int) -> Float64:
    """Return increasing points from 0 to about `length`, one for each unit of length on average."""
    if mode == STRATIFIED:
        points = np.empty(math.ceil(length / stratum) * stratum)
        for first in range(0, len(points), stratum):
            # Independent uniforms in order, from the largest down: each is the largest of those below the last.
            share = 1.0
            for rank in range(stratum, 0, -1):
                share *= uniform(stream) ** (1 / rank) if rank > 1 else uniform(stream)
                points[first + rank - 1] = first + stratum * share
        return points
    points, count, position = np.empty(int(length) + 16), 0, 0.0
    while mode == POISSON:
        position += exponential(stream)
        if position >= length:
            break
        if count == len(points):
            full, points = points, np.empty(2 * count)
            for at in range(count):
                points[at] = full[at]
        points[count] = position
        count += 1
    return points[:count]


@helper
def _propose(envelope: Envelope, stream: Array, aim: Aim, level: np.float32) -> tuple[Int64, Float64]:
    """Propose light rows at their rates. Return the rows, −1 where a proposal found none, and their bounds."""
    n_blocks, total_rate = len(envelope.block_flat), 0.0
    rates = np.empty(n_blocks + 16 + MAX_BLOCK_TILES, np.float32)
    if aim.mode != HEAVY_ONLY:
        _write_rates(envelope.block_mass, 0, n_blocks, level, rates)
        for block in range(n_blocks):
            total_rate += rates[block]
    points = _points(stream, total_rate, aim.mode, aim.stratum)
    slots, rows, bounds = np.empty(len(points), np.int64), np.empty(len(points), np.int64), np.empty(len(points))
    _find_tiles(envelope, level, rates, points, slots, bounds)
    _find_slots(envelope, level, rates, np.empty(8), points, slots, bounds)
    _to_rows(envelope, slots, rows)
    return rows, bounds


@kernel
def play_round(
    envelope: Envelope, table: RowTable, theta: Float64, scale: float, stream: Array, aim: Aim
) -> tuple[Int64, Float64, Float64, int, float, float]:
    """Score the heavy rows, propose light ones, and lower the heavy rows' bounds to their logits.

    Returns rows (−1 for a proposal that found none), their logits and their bounds, with the heavy ones first;
    the number of heavy ones; the level, −inf if no light row is left; and an estimate of log Z.
    """
    n_blocks = len(envelope.block_flat)
    safe = np.float64(log_mass(envelope.block_mass, 0, n_blocks)) - math.log(aim.budget)
    heavy = np.empty(int(min(2 * aim.budget, len(envelope.upper))) + 2 * TILE, np.int64)
    level, n_heavy = _choose_level(envelope, max(safe - aim.reach, aim.level), safe, heavy)
    heavy = heavy[:n_heavy]
    heavy_rows, heavy_logits, heavy_bounds = np.empty(n_heavy, np.int64), np.empty(n_heavy), np.empty(n_heavy)
    _to_rows(envelope, heavy, heavy_rows)
    score_into(table, heavy_rows, theta, scale, heavy_logits)
    for at in range(n_heavy):
        heavy_bounds[at], envelope.upper[heavy[at]] = envelope.upper[heavy[at]], -np.inf
    _update_masses(envelope, heavy)

    heavy_mass, light_mass = _log_sum(heavy_logits), np.float64(log_mass(envelope.block_mass, 0, n_blocks))
    if light_mass == -np.inf:
        level = np.float32(-np.inf)
    elif aim.mode != HEAVY_ONLY:
        level = max(level, round_up(max(light_mass - math.log(aim.budget), heavy_mass - aim.log_demand)))
    light_rows, light_bounds = _propose(envelope, stream, aim, level)

    size = n_heavy + len(light_rows)
    rows, logits, bounds = np.empty(size, np.int64), np.empty(size), np.empty(size)
    score_into(table, light_rows, theta, scale, logits[n_heavy:])
    log_weights = np.empty(len(light_rows))
    for at in range(n_heavy, size):
        rows[at] = light_rows[at - n_heavy]
        bounds[at] = light_bounds[at - n_heavy] if rows[at] >= 0 else 0.0
        log_weights[at - n_heavy] = logits[at] - bounds[at] + level
    for at in range(n_heavy):
        rows[at], logits[at], bounds[at] = heavy_rows[at], heavy_logits[at], heavy_bounds[at]
        envelope.upper[heavy[at]] = min(np.float32(bounds[at]), round_up(logits[at]))
    _update_masses(envelope, heavy)
    return rows, logits, bounds, n_heavy, np.float64(level), np.logaddexp(heavy_mass, _log_sum(log_weights))
