"""Keep an envelope's sums: the log mass of each tile of rows, and of each block of tiles.

Every stored mass is rounded up, by enough that a parent's rate is never less than the sum of its children's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.jit import bare, bare_inline, kernel
from softdraw._base.types import Array, Float32, Int64
from softdraw._kernels import lanes

TILE = 32
MAX_BLOCK_TILES = 256
# Bits of `Envelope.mask`. HIDDEN holds for a whole version of the catalogue, and the others for one query.
EXCLUDED, LISTED, HIDDEN = 1, 2, 4
# Covers a handful of float32 roundings of a term, relative to its size.
ROUNDING = 2.0**-20

_TAIL = np.repeat(np.array([np.inf, -np.inf], np.float32), 8)


class Envelope(NamedTuple):
    """Upper bounds on one query's logits, held in slots: 32 slots make a tile, and a run of tiles makes a block.

    An index fills the first slots. The rest are *listed*: they hold rows that were bounded outside the index.
    """

    slot_rows: Array  # int32: the row in each of the index's slots, −1 in padding; empty if slot i holds row i
    n_indexed: int  # the number of rows that the index covers
    first_listed: int  # the first listed slot
    listed_rows: Int64
    block_tiles: Int64  # block b is the tiles from block_tiles[b] up to block_tiles[b + 1]
    upper: Float32  # a bound for each slot, meaningless in a flat block
    tile_mass: Float32  # likewise
    block_mass: Float32
    block_flat: Float32  # one bound for all of a block's slots, or NaN if they have their own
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
def _add_log(peak: np.float32, total: np.float32) -> np.float32:
    """Return a little over peak + log(total), for a positive total. A peak of −inf stays so."""
    bits = np.float32(total).view(np.int32)
    part = np.float32(bits & 0x7FFFFF) * np.float32(2.0**-23)
    log2 = np.float32((bits >> 23) - 127) + part * (np.float32(1.3466) - np.float32(0.3466) * part)
    inflated = peak * np.float32(1 + ROUNDING / 2 if peak > 0 else 1 - ROUNDING / 2)
    return inflated + (log2 * np.float32(0.6931472) + np.float32(0.007))


@bare_inline
def tile_log_mass(bounds: Any) -> np.float32:
    """Return a little over log Σ exp of one tile's lanes."""
    peak = lanes.largest(bounds)
    return _add_log(peak, lanes.total(exp_above(bounds - peak)))


@bare_inline
def load_before(values: Float32, start: int, stop: int) -> Any:
    """Read 8 lanes, with −inf from `stop` on. `values` has 8 spare places at its end for this."""
    return lanes.minimum(lanes.load(values, start, 8), lanes.load(_TAIL, max(8 - (stop - start), 0), 8))


@bare
def log_mass(values: Float32, start: int, stop: int) -> np.float32:
    """Return a little over log Σ exp(values[start:stop])."""
    peaks = lanes.splat(np.float32(-np.inf), 8)
    for at in range(start, stop, 8):
        peaks = lanes.maximum(load_before(values, at, stop), peaks)
    peak = lanes.largest(peaks)
    sums = lanes.splat(np.float32(0), 8)
    for at in range(start, stop, 8):
        sums = sums + exp_above(load_before(values, at, stop) - peak)
    return _add_log(peak, lanes.total(sums))


@bare_inline
def update_tile_mass(envelope: Envelope, tile: int) -> None:
    envelope.tile_mass[tile] = tile_log_mass(lanes.load(envelope.upper, tile * TILE, TILE))


@bare_inline
def update_block_mass(envelope: Envelope, block: int) -> None:
    """Sum a block's tiles, which makes it a block with bounds by row."""
    first, stop = envelope.block_tiles[block], envelope.block_tiles[block + 1]
    envelope.block_mass[block] = log_mass(envelope.tile_mass, first, stop)
    envelope.block_flat[block] = np.nan


@bare_inline
def _rough_rates(upper: Float32, tile: int, near: np.float32) -> Any:
    """Return 8 lanes that sum to between 1 and 1.07 times a tile's Σ exp(bound − near), if that is an ordinary size.

    A float32 whose bits are a linear function of y is the piecewise linear function just above 2^y.
    """
    bits = lanes.multiply_add(lanes.load(upper, tile * TILE, TILE) - near, 1.442695041 * 2.0**23, 127 * 2.0**23 + 1024)
    bits = lanes.minimum(lanes.maximum(bits, 2.0**23), 240 * 2.0**23)
    return lanes.fold(lanes.fold(lanes.reinterpret(lanes.convert(bits, np.int32), np.float32)))


@bare_inline
def _logs_above(values: Any) -> Any:
    """Return the log of each lane, plus between 0.001 and 0.013."""
    bits = lanes.reinterpret(values, np.int32)
    part = lanes.convert(bits & 0x7FFFFF, np.float32) * 2.0**-23
    linear = lanes.multiply_add(lanes.convert(bits, np.float32), 0.6931472 * 2.0**-23, 0.007 - 127 * 0.6931472)
    return lanes.multiply_add(lanes.multiply_add(part, -0.24024, 0.24024), part, linear)


@bare_inline
def update_fresh_block_masses(envelope: Envelope, block: int, near: np.float32) -> None:
    """Weigh a block's tiles and then the block: quickly, if its bounds are within about 60 of `near`.

    Four tiles go together, since the wait for one tile's sum and its log would take longer than scanning it.
    """
    first, stop, upper = envelope.block_tiles[block], envelope.block_tiles[block + 1], envelope.upper
    raised = near + abs(near) * np.float32(ROUNDING / 2)
    sums, least = lanes.splat(np.float32(0), 4), lanes.splat(np.float32(1), 4)
    for tile in range(first, stop, 4):
        low = lanes.concatenate(_rough_rates(upper, tile, near), _rough_rates(upper, min(tile + 1, stop - 1), near))
        high = lanes.concatenate(
            _rough_rates(upper, min(tile + 2, stop - 1), near), _rough_rates(upper, min(tile + 3, stop - 1), near)
        )
        rates = lanes.pair_sums(lanes.pair_sums(lanes.pair_sums(lanes.concatenate(low, high))))
        masses = lanes.first_of(_logs_above(rates) + raised, stop - tile, lanes.load(envelope.tile_mass, tile, 4))
        lanes.store(envelope.tile_mass, tile, masses)
        sums, least = sums + lanes.first_of(rates, stop - tile, 0.0), lanes.minimum(rates, least)
    total = lanes.total(sums)
    if total < np.float32(1e30) and lanes.largest(least * -1.0) < np.float32(-1e-30):
        # The factor covers the most by which the tiles' logs were rounded up.
        envelope.block_mass[block] = _add_log(near + abs(near) * np.float32(ROUNDING), total * np.float32(1.014))
        envelope.block_flat[block] = np.nan
    else:
        for tile in range(first, stop):
            update_tile_mass(envelope, tile)
        update_block_mass(envelope, block)


@bare_inline
def flatten_block(envelope: Envelope, block: int, bound: float) -> None:
    """Cover a block with one bound."""
    n_slots = (envelope.block_tiles[block + 1] - envelope.block_tiles[block]) * TILE
    envelope.block_flat[block] = round_up(bound)
    envelope.block_mass[block] = _add_log(envelope.block_flat[block], np.float32(n_slots))


@bare
def expand_flat_block(envelope: Envelope, block: int) -> None:
    """Give each slot of a flat block its own copy of the bound."""
    bounds = lanes.splat(envelope.block_flat[block], TILE)
    mass = tile_log_mass(bounds)
    for tile in range(envelope.block_tiles[block], envelope.block_tiles[block + 1]):
        lanes.store(envelope.upper, tile * TILE, bounds)
        envelope.tile_mass[tile] = mass
    update_block_mass(envelope, block)


@bare_inline
def tile_cost(envelope: Envelope, tile: int, level: np.float32) -> float:
    """Return Σ min(1, exp(bound − level)): how many of a tile's rows a round at `level` expects to score."""
    rates = exp_above(lanes.load(envelope.upper, tile * TILE, TILE) - level)
    return float(lanes.total(lanes.minimum(rates, 1.0)))


@kernel
def cost_at(envelope: Envelope, level: float, enough: float) -> float:
    """Return about how many rows a round at `level` would score; or a quick bound on that, if it is under `enough`."""
    bound = math.exp(log_mass(envelope.block_mass, 0, len(envelope.block_flat)) - level)
    if bound < enough and bound < 1e4:
        return bound
    cost, rounded = 0.0, round_up(level)
    for block in range(len(envelope.block_flat)):
        first, stop = envelope.block_tiles[block], envelope.block_tiles[block + 1]
        excess = envelope.block_mass[block] - rounded
        if not excess > 1:
            cost += math.exp(excess) if excess > -20 else 0.0
        elif not math.isnan(envelope.block_flat[block]):
            cost += min(math.exp(excess), (stop - first) * TILE)
        else:
            for tile in range(first, stop):
                cost += tile_cost(envelope, tile, rounded) if envelope.tile_mass[tile] > rounded - 5 else 0.0
    return cost


@kernel
def fill_flat(envelope: Envelope, n_blocks: int, bound: float) -> None:
    """Cover the first `n_blocks` blocks with one flat bound."""
    for block in range(n_blocks):
        flatten_block(envelope, block, bound)


@kernel
def fill_from_products(
    envelope: Envelope, n_blocks: int, products: Float32, bias: Float32, scale: float, margin: float
) -> None:
    """Bound row i, in slot i, by products[i] + scale · bias[i] + margin. `bias` is empty, or padded to whole tiles."""
    n_rows, lift, factor = len(products), round_up(margin), np.float32(scale)
    last = n_rows // TILE * TILE
    for slot in range(last, envelope.first_listed):
        envelope.upper[slot] = products[slot] if slot < n_rows else -np.inf
    near = np.float32(0)
    for block in range(n_blocks):
        for tile in range(envelope.block_tiles[block], envelope.block_tiles[block + 1]):
            slot = tile * TILE
            whole = slot < last
            bounds = (lanes.load(products, slot, TILE) if whole else lanes.load(envelope.upper, slot, TILE)) + lift
            if len(bias):
                bounds = lanes.multiply_add(lanes.load(bias, slot, TILE), factor, bounds)
            lanes.store(envelope.upper, slot, bounds)
        update_fresh_block_masses(envelope, block, near)
        near = envelope.block_mass[block]


@bare_inline
def row_in(envelope: Envelope, slot: int) -> int:
    """Return the row in a slot, or −1 if the slot is padding or the row is masked there."""
    if slot >= envelope.first_listed:
        row, barred = envelope.listed_rows[slot - envelope.first_listed], EXCLUDED
    elif len(envelope.slot_rows):
        row, barred = np.int64(envelope.slot_rows[slot]), EXCLUDED | LISTED
    else:
        row, barred = slot if slot < envelope.n_indexed else -1, EXCLUDED | LISTED
    return -1 if row < 0 or envelope.mask[row] & (barred | HIDDEN) else row
