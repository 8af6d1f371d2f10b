"""Weigh a block whose bounds have just been written. This is a large part of any scan, so the sums are rough.

A float whose bits are a linear function of y is the piecewise linear function just above 2^y, so no exponential is
taken. Open tiles go four together, since the wait for one's sum and its log would take longer than filling it.
"""

import math
from typing import Any

import numpy as np

from softdraw._base.types import Float32
from softdraw._jit import lanes
from softdraw._jit.decorators import bare, bare_inline
from softdraw._race.kernels.masses import (
    ROUNDING,
    TILE,
    Envelope,
    add_log,
    coarse_peak,
    exp_above,
    tile_bounds,
    update_block_mass,
    update_tile_mass,
)

COARSE_STEPS = 255
"""A coarse block's bounds are its floor plus up to this many steps."""
# One in the last place of a 16-bit float, as a log. With more than _MOST_UNITS of them to a step, a sum would overflow.
_UNIT = math.log(2) / 128
_MOST_UNITS = 120
# Covers the most by which the tiles' logs were rounded up.
_OVER_TILES = 1.014
# Covers the rounding in a float32 sum of a block's shares.
_OVER_SHARES = 1.00001


@bare_inline
def logs_above(values: Any) -> Any:
    """Return the log of each lane, plus between 0.001 and 0.013."""
    bits = lanes.reinterpret(values, np.int32)
    part = lanes.convert(bits & 0x7FFFFF, np.float32) * 2.0**-23
    linear = lanes.multiply_add(lanes.convert(bits, np.float32), 0.6931472 * 2.0**-23, 0.007 - 127 * 0.6931472)
    return lanes.multiply_add(lanes.multiply_add(part, -0.24024, 0.24024), part, linear)


@bare_inline
def _four_sums(first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Return the sums of four vectors of 8 lanes."""
    joined = lanes.concatenate(lanes.concatenate(first, second), lanes.concatenate(third, fourth))
    return lanes.pair_sums(lanes.pair_sums(lanes.pair_sums(joined)))


@bare_inline
def _open_rates(upper: Float32, tile: int, near: np.float32) -> Any:
    """Return 8 lanes that sum to between 1 and 1.07 times a tile's Σ exp(bound − near), if that is an ordinary size."""
    bits = lanes.multiply_add(lanes.load(upper, tile * TILE, TILE) - near, 1.442695041 * 2.0**23, 127 * 2.0**23 + 1024)
    bits = lanes.minimum(lanes.maximum(bits, 2.0**23), 240 * 2.0**23)
    return lanes.fold(lanes.fold(lanes.reinterpret(lanes.convert(bits, np.int32), np.float32)))


@bare_inline
def update_fresh_block_masses(envelope: Envelope, block: int, near: np.float32) -> None:
    """Make a block open and weigh it: quickly, if its bounds are within about 60 of `near`."""
    first = envelope.block_tiles[block]
    last = envelope.block_tiles[block + 1] - 1
    upper = envelope.upper
    raised = near + abs(near) * np.float32(ROUNDING / 2)
    sums = lanes.splat(np.float32(0), 4)
    least = lanes.splat(np.float32(1), 4)
    for tile in range(first, last + 1, 4):
        rates = _four_sums(
            _open_rates(upper, tile, near),
            _open_rates(upper, min(tile + 1, last), near),
            _open_rates(upper, min(tile + 2, last), near),
            _open_rates(upper, min(tile + 3, last), near),
        )
        masses = lanes.first_of(logs_above(rates) + raised, last + 1 - tile, lanes.load(envelope.tile_mass, tile, 4))
        lanes.store(envelope.tile_mass, tile, masses)
        sums = sums + lanes.first_of(rates, last + 1 - tile, 0.0)
        least = lanes.minimum(rates, least)
    envelope.block_flat[block] = np.nan
    envelope.block_step[block] = 0
    total = lanes.total(sums)
    if total < np.float32(1e30) and lanes.largest(least * -1.0) < np.float32(-1e-30):
        envelope.block_mass[block] = add_log(near + abs(near) * np.float32(ROUNDING), total * np.float32(_OVER_TILES))
    else:
        for tile in range(first, last + 1):
            update_tile_mass(envelope, tile)
        update_block_mass(envelope, block)


@bare_inline
def coarse_step(span: np.float32) -> np.float32:
    """Return a step with which a coarse block spans at least `span` nats, and is weighed to within 8%."""
    return np.float32(np.floor(span * np.float32(1 / (COARSE_STEPS * _UNIT)) + np.float32(1)) * np.float32(_UNIT))


@bare_inline
def step_units(step: np.float32) -> np.int32:
    """Return a step as `write_coarse_tile` takes it."""
    return np.int32(min(step * np.float32(1 / _UNIT) + np.float32(0.9999), np.float32(_MOST_UNITS)))


@bare_inline
def write_coarse_tile(envelope: Envelope, tile: int, steps: Any, units: np.int32) -> None:
    """Write a tile's bytes, given as uint16 lanes. Its share is just over 2^−126 Σ exp(byte · units · _UNIT)."""
    # The `minimum` changes no value. It makes LLVM choose a quicker instruction to narrow the lanes to bytes.
    lanes.store(envelope.coarse, tile * TILE, lanes.convert(lanes.minimum(steps, COARSE_STEPS), np.uint8))
    # Each lane is a 16-bit float, and so the upper half of a float32.
    pairs = lanes.reinterpret(steps * units + 128, np.int32)
    share = lanes.total(lanes.reinterpret(pairs, np.float32) + lanes.reinterpret(pairs << 16, np.float32))
    envelope.tile_shares[np.uint64(tile)] = share


@bare
def _weigh_wide_block(envelope: Envelope, block: int) -> None:
    """Its bounds span more than a float32 can, so measure from the largest."""
    peak = coarse_peak(envelope, block)
    total = 0.0
    rounding = np.float32((abs(envelope.block_floor[block]) + abs(peak)) * ROUNDING)
    for tile in range(envelope.block_tiles[block], envelope.block_tiles[block + 1]):
        share = lanes.total(exp_above(lanes.minimum(tile_bounds(envelope, block, tile) - peak, 0.0)))
        envelope.tile_shares[tile] = share
        total += share
    envelope.block_shares[block] = max(total, 1.0) * _OVER_SHARES
    envelope.block_mass[block] = add_log(peak + rounding, envelope.block_shares[block])


@bare_inline
def weigh_coarse_block(envelope: Envelope, block: int, floor: np.float32, step: np.float32) -> None:
    """Make a block coarse, once its tiles are written, and weigh it. Other threads may be doing so for other blocks."""
    own = np.uint64(block)
    shares = envelope.tile_shares
    envelope.block_flat[own] = np.nan
    envelope.block_floor[own] = floor
    envelope.block_step[own] = step
    if step > np.float32(_MOST_UNITS * _UNIT):
        _weigh_wide_block(envelope, block)
        return
    at = envelope.block_tiles[own]
    stop = envelope.block_tiles[np.uint64(block + 1)]
    sums = lanes.splat(np.float32(0), 16)
    while at < stop:
        sums = sums + lanes.first_of(lanes.load(shares, at, 16), stop - at, 0.0)
        at += 16
    envelope.block_shares[own] = total = lanes.total(sums) * np.float32(_OVER_SHARES)
    origin = floor + (abs(floor) * np.float32(ROUNDING / 2) + np.float32(126 * math.log(2)))
    envelope.block_mass[own] = add_log(origin, total)


@bare_inline
def lower_coarse_block(envelope: Envelope, block: int, amount: np.float32) -> None:
    """Take `amount` from all of a coarse block's bounds."""
    floor = envelope.block_floor[block]
    rounding = (abs(floor) + envelope.block_step[block] * np.float32(COARSE_STEPS)) * np.float32(ROUNDING / 2)
    envelope.block_floor[block] = floor - amount
    envelope.block_mass[block] -= amount - rounding
