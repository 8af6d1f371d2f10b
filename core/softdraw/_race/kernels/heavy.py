"""The first half of a round: choose its level, and score the rows whose bounds are above it."""

import math
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw._jit import lanes
from softdraw._jit.decorators import bare, helper
from softdraw._race.kernels.masses import (
    TILE,
    Envelope,
    coarse_peak,
    open_block,
    round_up,
    rows_in,
    total_mass,
    update_block_mass,
    update_tile_mass,
)
from softdraw._race.kernels.scoring import RowTable, score_into
from softdraw._race.kernels.screen import Screen, screen_into


class Aim(NamedTuple):
    """How to choose a round's level."""

    level: float  # the level wanted
    budget: float  # the level rises until about this many rows are looked at
    reach: float  # how far to try below the level that is sure to fit the budget
    log_demand: float  # the level also rises if heavy rows alone would arrive more than exp(this) times
    lift: float  # if above 0, rows are screened down to the level, but scored only from this far above it


class Heavy(NamedTuple):
    """The scored rows, which are out of the envelope until `put_back`."""

    slots: Int64
    rows: Int64
    logits: Float64
    bounds: Float64
    log_z: float
    n_listed: int  # including those that the screen or the mask turned away
    level: float  # that of the listing
    light_level: float  # that for proposing the other rows; −inf if there are none


@bare
def _list_heavy(envelope: Envelope, level: np.float32, slots: Int64) -> int:
    """List the heavy slots in order, and return their number; −1 if they do not fit."""
    count = 0
    block = -1
    n_blocks = len(envelope.block_flat)
    while (block := block + 1) < n_blocks:
        if lanes.count_at_most(lanes.load(envelope.block_mass, block, 8), level) == 8:
            block += 7
            continue
        if not envelope.block_mass[block] > level or envelope.block_flat[block] <= level:
            continue
        is_coarse = envelope.block_step[block] > 0
        if is_coarse and coarse_peak(envelope, block) <= level:
            continue
        if is_coarse or envelope.block_flat[block] > level:
            open_block(envelope, block)
        for tile in range(envelope.block_tiles[block], envelope.block_tiles[block + 1]):
            if (
                envelope.tile_mass[tile] > level
                and lanes.largest(lanes.load(envelope.upper, tile * TILE, TILE)) > level
            ):
                if count + TILE > len(slots):
                    return -1
                for slot in range(tile * TILE, (tile + 1) * TILE):
                    slots[count] = slot
                    count += envelope.upper[np.uint64(slot)] > level
    return count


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
def log_sum(values: Float64) -> float:
    peak = -np.inf
    total = 0.0
    for at in range(len(values)):
        peak = max(peak, values[at])
    for at in range(len(values)):
        total += math.exp(values[at] - peak)
    return peak + math.log(total) if peak > -np.inf else peak


@helper
def take_heavy(
    envelope: Envelope, screen: Screen, table: RowTable, theta: Float64, scale: float, aim: Aim, mass: float
) -> Heavy:
    """List the slots above the level, lower them to their screen's bounds, and score those that are still above it.

    `mass` is the envelope's `total_mass`.
    """
    listed = np.empty(int(min(2 * aim.budget, len(envelope.upper))) + 2 * TILE, np.int64)
    # At `high` the heavy slots fit. If they do not at the level wanted, bisect.
    high = mass - math.log(aim.budget)
    low = trial = max(high - aim.reach, aim.level)
    while True:
        level = round_up(trial)
        count = _list_heavy(envelope, level, listed)
        if count >= 0 and (trial <= low or 8 * count >= len(listed) or not high - low > 0.1 + 1e-6 * abs(high)):
            break
        low, high = (trial, high) if count < 0 else (low, trial)
        if high - low > 0.1 + 1e-6 * abs(high):
            trial = (low + high) / 2
        else:
            trial = high = high if low < high else low + 1 + 1e-6 * abs(low)
    listed = listed[:count]
    slots = np.empty(count, np.int64)
    rows = np.empty(count, np.int64)
    bounds = np.empty(count)
    rows_in(envelope, listed, rows)
    screen_into(screen, listed, rows, bounds)
    kept = 0
    for at in range(count):
        slot = listed[at]
        bound = bounds[at]
        if aim.lift == 0 or bound == np.inf:
            bound = min(bound, np.float64(envelope.upper[slot]))
        envelope.upper[slot] = round_up(-np.inf if bound > level + aim.lift else bound)
        slots[kept] = slot
        rows[kept] = rows[at]
        bounds[kept] = bound
        kept += bound > level + aim.lift
    _update_masses(envelope, listed)
    rows = rows[:kept]
    logits = np.empty(kept)
    score_into(table, rows, theta, scale, logits)
    log_z = log_sum(logits)
    light = total_mass(envelope) if count else mass
    light_level = max(level, round_up(max(light - math.log(aim.budget), log_z - aim.log_demand)))
    light_level = np.float32(-np.inf) if light == -np.inf else light_level
    return Heavy(slots[:kept], rows, logits, bounds[:kept], log_z, count, np.float64(level), np.float64(light_level))


@bare
def put_back(envelope: Envelope, heavy: Heavy) -> None:
    """Return the scored rows to the envelope, with their logits for bounds."""
    for at in range(len(heavy.slots)):
        envelope.upper[heavy.slots[at]] = round_up(min(heavy.bounds[at], heavy.logits[at]))
    _update_masses(envelope, heavy.slots)
