"""Draw from one query's weighed tiles, and estimate its Z.

A row is picked in three steps: a block of 32 tiles, a tile, and a row. For the last, the tile is computed again, unless
the pass kept its rows' powers. The chance of that path is known exactly, however rough the masses were, and every
acceptance and weight divides by it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._jit import lanes
from softdraw._jit.decorators import bare, bare_inline, helper
from softdraw._race.kernels.dense import precise_exp
from softdraw._race.kernels.masks import places_among
from softdraw._race.kernels.masses import TILE, log_mass, tile_log_mass
from softdraw._race.kernels.moments import add_weighted_row
from softdraw._race.kernels.proposals import SPARE_SUMS, find_place, sum_rates
from softdraw._race.kernels.scoring import RowTable, fetch_ahead, logit_of, rows_ahead
from softdraw._race.kernels.streams import uniform
from softdraw._race.passes.codes import ShortCodes, aligned_bytes
from softdraw._race.passes.powers import read_powers
from softdraw._race.passes.tiles import Listing, Reader, n_tiles_for, read_tile, row_at, weigh_tiles

BLOCK = 32
"""The number of tiles in a block."""
_SAMPLES_AT_ONCE = 256
_ALMOST_ONE = 1 - 2.0**-50
# A sample may miss the few rows that hold its variance, so the standard error allows for this many more samples' worth.
_UNSEEN_SAMPLES = 3


class Tree(NamedTuple):
    """The log masses of one query's tiles, padded with −inf to whole blocks, and those of the blocks."""

    tiles: Float32
    blocks: Float32


class Weighed(NamedTuple):
    """One query after the pass. Draws follow the masses of its bounds, and estimates those of its guesses."""

    reader: Reader
    guessed: Tree
    bounded: Tree
    powers: Array  # see `powers.py`; empty if the pass kept none


class Picks(NamedTuple):
    """Scratch for picking rows. With it the steps below allocate nothing, and so count no references."""

    block_sums: Float64  # the running sums of the blocks' rates
    tile_sums: Float64  # those of one block's tiles
    row_sums: Float64  # those of one tile's rows
    tile_logits: Float32
    mean: Float64  # the samples' weighted mean, which starts as zeros; empty if it is not wanted
    row_floats: Float32  # room for one row
    tiles: Int64  # from here on, an entry for each of some picks
    shares: Float64
    chances: Float64
    rows: Int64
    weights: Float64


@helper
def picks_for(n_blocks: int, mean_width: int) -> Picks:
    return Picks(
        block_sums=np.empty(n_blocks + SPARE_SUMS),
        tile_sums=np.empty(BLOCK + SPARE_SUMS),
        row_sums=np.empty(TILE + SPARE_SUMS),
        tile_logits=np.empty(TILE + 8, np.float32),
        mean=aligned_bytes(8 * mean_width).view(np.float64),
        row_floats=np.empty((1, mean_width), np.float32),
        tiles=np.empty(_SAMPLES_AT_ONCE, np.int64),
        shares=np.empty(_SAMPLES_AT_ONCE),
        chances=np.empty(_SAMPLES_AT_ONCE),
        rows=np.empty(_SAMPLES_AT_ONCE, np.int64),
        weights=np.empty(_SAMPLES_AT_ONCE),
    )


@bare
def sum_blocks(tree: Tree, first: int, stop: int) -> None:
    for block in range(first, stop):
        tree.blocks[block] = tile_log_mass(lanes.load(tree.tiles, block * BLOCK, BLOCK))


@bare
def log_total(tree: Tree) -> float:
    """Return a little over the log of the whole mass."""
    return float(np.float64(log_mass(tree.blocks, 0, len(tree.tiles) // BLOCK)))


@helper
def bar_rows(codes: ShortCodes, listing: Listing, rows: Int64, barred: Array) -> None:
    """Mark rows in a reader's `barred`, if they are listed."""
    slots = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        slots[at] = codes.row_slots[rows[at]] if rows[at] < len(codes.row_slots) else -1
    first_uncoded = n_tiles_for(listing.n_coded) * TILE
    among_coded = _places(slots, listing.entries[: listing.n_coded])
    among_uncoded = _places(rows, listing.entries[first_uncoded : first_uncoded + listing.n_uncoded])
    for at in range(len(rows)):
        if 0 <= among_uncoded[at] < listing.n_uncoded:
            place = first_uncoded + among_uncoded[at]
        elif 0 <= among_coded[at] < listing.n_coded:
            place = among_coded[at]
        else:
            continue
        barred[place // TILE] |= 1 << place % TILE


@helper
def _places(wanted: Int64, entries: Array) -> Int64:
    """Return each one's place among increasing entries. One that is not there gets a place outside them."""
    counts_from_zero = len(entries) == 0 or entries[-1] == len(entries) - 1
    return wanted if counts_from_zero else places_among(wanted, entries)


@bare
def bar_place(weighed: Weighed, place: int) -> None:
    """Take a row out. Its tile is weighed afresh, since subtracting its weight could cancel."""
    tile = place // TILE
    weighed.reader.barred[tile] |= 1 << place % TILE
    weigh_tiles(weighed.reader, tile, tile + 1, tile, weighed.guessed.tiles, weighed.bounded.tiles)
    sum_blocks(weighed.guessed, tile // BLOCK, tile // BLOCK + 1)
    sum_blocks(weighed.bounded, tile // BLOCK, tile // BLOCK + 1)


@bare_inline
def _sum_blocks_rates(tree: Tree, log_whole: float, sums: Float64) -> None:
    sum_rates(tree.blocks, 0, len(tree.tiles) // BLOCK, np.float32(log_whole), 0.0, sums)


@bare_inline
def _sum_tiles_rates(tree: Tree, block: int, sums: Float64) -> None:
    sum_rates(tree.tiles, block * BLOCK, (block + 1) * BLOCK, tree.blocks[block], 0.0, sums)


@bare
def _pick(masses: Float32, start: int, count: int, sums: Float64, share: float) -> tuple[int, float, float]:
    """Return the entry that lies a `share` of the way along some log masses, the share within it, and its chance.

    `sums` has the running sums of their rates.
    """
    total = sums[count]
    if not 0 < total < np.inf:
        return start, 0.0, 0.0
    point = min(share, _ALMOST_ONE) * total
    at = min(find_place(sums, 0, point), count - 1)
    rate = sums[at + 1] - sums[at]
    if not (rate > 0 and masses[start + at] > -np.inf):  # the point fell in the rounding of the sums
        return start, 0.0, 0.0
    return start + at, max(point - sums[at], 0.0) / rate, rate / total


@bare_inline
def propose(weighed: Weighed, log_whole: float, stream: Array, picks: Picks) -> tuple[int, float]:
    """Pick a place in proportion to exp(bound), and return it with its chance. That is 0 if none was found."""
    tree = weighed.bounded
    _sum_blocks_rates(tree, log_whole, picks.block_sums)
    block, share, block_chance = _pick(tree.blocks, 0, len(tree.tiles) // BLOCK, picks.block_sums, uniform(stream))
    _sum_tiles_rates(tree, block, picks.tile_sums)
    tile, share, tile_chance = _pick(tree.tiles, block * BLOCK, BLOCK, picks.tile_sums, share)
    lanes.store(picks.tile_logits, 0, read_tile(weighed.reader, tile, tile)[1])
    sum_rates(picks.tile_logits, 0, TILE, tree.tiles[tile], 0.0, picks.row_sums)
    lane, _, row_chance = _pick(picks.tile_logits, 0, TILE, picks.row_sums, share)
    return tile * TILE + lane, block_chance * tile_chance * row_chance


@bare
def sum_guesses(weighed: Weighed) -> float:
    """Return log Σ exp(guess), to float32's precision."""
    peak = log_total(weighed.guessed)
    sums = lanes.splat(0.0, 8)
    for tile in range(len(weighed.reader.barred)):
        weights = precise_exp(read_tile(weighed.reader, tile, tile)[0] - peak)
        sums = sums + lanes.convert(lanes.fold(lanes.fold(weights)), np.float64)
    return peak + math.log(lanes.total(sums))


@bare
def sample_mass(
    weighed: Weighed,
    table: RowTable,
    theta: Float64,
    scale: float,
    stream: Array,
    n_samples: int,
    variance: float,
    picks: Picks,
) -> tuple[float, float]:
    """Return log Ẑ and the log of its standard error, from one row of each of `n_samples` strata of the guesses' mass.

    `variance` is the one expected of a sample, relative to Z². If E[x] is wanted, the same rows give `picks.mean`.
    """
    log_whole = log_total(weighed.guessed)
    _sum_blocks_rates(weighed.guessed, log_whole, picks.block_sums)
    total = 0.0
    squared_steps = 0.0
    previous = 0.0
    for first in range(0, n_samples, _SAMPLES_AT_ONCE):
        count = min(_SAMPLES_AT_ONCE, n_samples - first)
        for at in range(count):
            picks.shares[at] = (first + at + uniform(stream)) / n_samples
        _pick_tiles(weighed, count, picks)
        _pick_rows(weighed, count, picks)
        _weigh_picks(table, theta, scale, log_whole, count, picks)
        for at in range(count):
            weight = picks.weights[at]
            total += weight
            squared_steps += (weight - previous) * (weight - previous) if first + at else 0.0
            previous = weight
    for column in range(len(picks.mean) if total else 0):
        picks.mean[column] /= total
    mean = total / n_samples
    summed_variance = squared_steps / 2 * n_samples / (n_samples - 1) + _UNSEEN_SAMPLES * variance * mean * mean
    return log_whole + math.log(mean), log_whole + math.log(summed_variance) / 2 - math.log(n_samples)


@bare
def _pick_tiles(weighed: Weighed, count: int, picks: Picks) -> None:
    """Follow some increasing `shares` of the whole mass to their tiles. Each becomes its share within that tile."""
    tree = weighed.guessed
    listing = weighed.reader.listing
    summed_block = -1
    for at in range(count):
        block, share, block_chance = _pick(tree.blocks, 0, len(tree.tiles) // BLOCK, picks.block_sums, picks.shares[at])
        if block != summed_block:
            _sum_tiles_rates(tree, block, picks.tile_sums)
            summed_block = block
        tile, share, tile_chance = _pick(tree.tiles, block * BLOCK, BLOCK, picks.tile_sums, share)
        picks.tiles[at] = tile
        picks.shares[at] = share
        picks.chances[at] = block_chance * tile_chance
        if tile < len(weighed.powers):
            lanes.prefetch(weighed.powers, tile * weighed.powers.shape[1])
            continue
        for place in (tile * TILE, tile * TILE + TILE - 1):
            lanes.prefetch(listing.entries, place)
            lanes.prefetch(listing.bias, place)


@bare
def _pick_rows(weighed: Weighed, count: int, picks: Picks) -> None:
    """Finish `_pick_tiles`: write each row, or −1, and the chance that a single sample of the whole would give it."""
    reader = weighed.reader
    for at in range(count):
        tile = picks.tiles[at]
        if at == 0 or tile != picks.tiles[at - 1]:
            following = picks.tiles[min(at + 1, count - 1)]
            lanes.store(picks.tile_logits, 0, _tile_guesses(weighed, tile, following))
            sum_rates(picks.tile_logits, 0, TILE, weighed.guessed.tiles[tile], 0.0, picks.row_sums)
        lane, _, row_chance = _pick(picks.tile_logits, 0, TILE, picks.row_sums, picks.shares[at])
        picks.chances[at] *= row_chance
        picks.rows[at] = tile * TILE + lane  # a place, for now
        lanes.prefetch(reader.listing.entries, picks.rows[at])
    # Apart from the picking, so that the waits for these overlap.
    for at in range(count):
        picks.rows[at] = row_at(reader.codes, reader.listing, picks.rows[at]) if picks.chances[at] > 0 else -1


@bare
def _weigh_picks(table: RowTable, theta: Float64, scale: float, log_whole: float, count: int, picks: Picks) -> None:
    """Write each pick's exp(logit − log_whole) / chance, and add its row to `picks.mean` with that weight."""
    rows = picks.rows[:count]
    ahead = rows_ahead(table)
    for at in range(ahead):
        fetch_ahead(table, rows, at)
    weight = 0.0
    n_repeats = 0
    for at in range(count):
        fetch_ahead(table, rows, at + ahead)
        # Picks are in order, so those of a heavy row follow one another, and it is read once.
        if n_repeats == 0:
            weight = 0.0
            if rows[at] >= 0:  # a logit reaches the cap only if its code is damaged, and would overflow the sums
                weight = math.exp(min(logit_of(table, rows[at], theta, scale) - log_whole, 300.0)) / picks.chances[at]
        picks.weights[at] = weight
        n_repeats += 1
        if at + 1 == count or rows[at + 1] != rows[at]:
            if len(picks.mean) and weight:
                add_weighted_row(table, rows[at], n_repeats * weight, picks.mean, picks.row_floats)
            n_repeats = 0


@bare_inline
def _tile_guesses(weighed: Weighed, tile: int, following: int) -> Any:
    """Return a tile's guesses, or logits that are roughly in step with them. The tile `following` will be next."""
    reader = weighed.reader
    # Powers were taken before any row was barred. If a heavy row is, the others may all have the least power.
    if tile < len(weighed.powers) and not reader.barred[tile]:
        return read_powers(weighed.powers, tile) + weighed.guessed.tiles[tile]
    is_read_next = following * TILE < reader.listing.n_coded and not len(weighed.powers)
    return read_tile(reader, tile, following if is_read_next else tile)[0]
