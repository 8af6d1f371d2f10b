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
            if not envelope.tile_mass[tile] > level:
                continue
            heavy_lanes = lanes.bits_above(lanes.load(envelope.upper, tile * TILE, TILE), level)
            if heavy_lanes and count + TILE > len(slots):
                return -1
            while heavy_lanes:
                slots[count] = tile * TILE + lanes.trailing_zeros(heavy_lanes)
                count += 1
                heavy_lanes &= heavy_lanes - 1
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
def _list_within_budget(envelope: Envelope, aim: Aim, mass: float) -> tuple[Int64, np.float32]:
    """Return the heavy slots, and their level: the one wanted or, if they would be too many, one found by bisection."""
    listed = np.empty(int(min(2 * aim.budget, len(envelope.upper))) + 2 * TILE, np.int64)
    # A slot above a level holds at least exp(level) of the mass, so at `high` the heavy slots are sure to fit.
    high = mass - math.log(aim.budget)
    low = max(high - aim.reach, aim.level)
    trial = low
    while True:
        level = round_up(trial)
        count = _list_heavy(envelope, level, listed)
        fits = count >= 0
        is_full_enough = 8 * count >= len(listed)
        if fits and (trial <= low or is_full_enough or not _is_worth_halving(low, high)):
            return listed[:count], level
        if fits:
            high = trial
        else:
            low = trial
        if _is_worth_halving(low, high):
            trial = (low + high) / 2
        else:
            if not low < high:  # rounding let too many slots above even `high`
                high = low + 1 + 1e-6 * abs(low)
            trial = high


@bare
def _is_worth_halving(low: float, high: float) -> bool:
    return high - low > 0.1 + 1e-6 * abs(high)


@helper
def _screen_heavy(
    envelope: Envelope, screen: Screen, listed: Int64, level: np.float32, lift: float
) -> tuple[Int64, Int64, Float64]:
    """Lower the listed slots to their screen's bounds, and take those still above `level + lift` out of the envelope.

    Returns the slots that were taken out, their rows and their bounds.
    """
    slots = np.empty(len(listed), np.int64)
    rows = np.empty(len(listed), np.int64)
    bounds = np.empty(len(listed))
    rows_in(envelope, listed, rows)
    screen_into(screen, listed, rows, bounds)
    n_kept = 0
    for at in range(len(listed)):
        slot = listed[at]
        bound = bounds[at]
        if lift == 0 or bound == np.inf:
            bound = min(bound, np.float64(envelope.upper[slot]))
        is_heavy = bound > level + lift
        envelope.upper[slot] = round_up(-np.inf if is_heavy else bound)
        # With no branch: a slot that is not heavy is overwritten by the next.
        slots[n_kept] = slot
        rows[n_kept] = rows[at]
        bounds[n_kept] = bound
        n_kept += is_heavy
    _update_masses(envelope, listed)
    return slots[:n_kept], rows[:n_kept], bounds[:n_kept]


@helper
def take_heavy(
    envelope: Envelope, screen: Screen, table: RowTable, theta: Float64, scale: float, aim: Aim, mass: float
) -> Heavy:
    """Score the rows whose bounds are above the level, and choose the level at which to propose the others.

    `mass` is the envelope's `total_mass`.
    """
    listed, level = _list_within_budget(envelope, aim, mass)
    slots, rows, bounds = _screen_heavy(envelope, screen, listed, level, aim.lift)
    logits = np.empty(len(rows))
    score_into(table, rows, theta, scale, logits)

    log_z = log_sum(logits)
    light_mass = total_mass(envelope) if len(listed) else mass
    light_level = max(level, round_up(max(light_mass - math.log(aim.budget), log_z - aim.log_demand)))
    if light_mass == -np.inf:
        light_level = np.float32(-np.inf)
    return Heavy(slots, rows, logits, bounds, log_z, len(listed), np.float64(level), np.float64(light_level))


@bare
def put_back(envelope: Envelope, heavy: Heavy) -> None:
    """Return the scored rows to the envelope, with their logits for bounds."""
    for at in range(len(heavy.slots)):
        envelope.upper[heavy.slots[at]] = round_up(min(heavy.bounds[at], heavy.logits[at]))
    _update_masses(envelope, heavy.slots)
