"""Draw from one query's weighed tiles, and estimate its Z.

A row is picked in three steps: a block of 32 tiles, a tile, and then, from the tile computed again, the row. The chance
of that path is known exactly, however rough the masses were, and every acceptance and weight divides by it.
"""

import math
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._jit import lanes
from softdraw._jit.decorators import bare, helper
from softdraw._race.kernels.dense import precise_exp
from softdraw._race.kernels.masks import places_among
from softdraw._race.kernels.masses import TILE, log_mass
from softdraw._race.kernels.proposals import find_place, sum_rates
from softdraw._race.kernels.scoring import RowTable, score_into
from softdraw._race.kernels.streams import uniform
from softdraw._race.passes.tiles import Reader, n_tiles_for, read_tile, row_at, weigh_tiles

BLOCK = 32
"""The number of tiles in a block."""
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
    sums: Float64  # scratch for running sums
    logits: Float32  # scratch for one tile


@bare
def sum_blocks(tree: Tree, first: int, stop: int) -> None:
    for block in range(first, stop):
        tree.blocks[block] = log_mass(tree.tiles, block * BLOCK, (block + 1) * BLOCK)


@bare
def log_total(tree: Tree) -> float:
    """Return a little over the log of the whole mass."""
    return float(np.float64(log_mass(tree.blocks, 0, len(tree.tiles) // BLOCK)))


@helper
def bar_rows(reader: Reader, rows: Int64) -> None:
    """Mark rows as barred, if they are listed."""
    row_slots = reader.codes.row_slots
    listing = reader.listing
    slots = np.empty(len(rows), np.int64)
    for at in range(len(rows)):
        slots[at] = row_slots[rows[at]] if rows[at] < len(row_slots) else -1
    first_uncoded = n_tiles_for(listing.n_coded) * TILE
    among_coded = places_among(slots, listing.entries[: listing.n_coded])
    uncoded = listing.entries[first_uncoded : first_uncoded + listing.n_uncoded]
    is_own_place = len(uncoded) > 0 and uncoded[-1] == len(uncoded) - 1
    among_uncoded = rows if is_own_place else places_among(rows, uncoded)
    for at in range(len(rows)):
        is_uncoded = 0 <= among_uncoded[at] < len(uncoded)
        place = first_uncoded + among_uncoded[at] if is_uncoded else among_coded[at]
        if place >= 0:
            reader.barred[place // TILE] |= 1 << place % TILE


@bare
def bar_place(weighed: Weighed, place: int) -> None:
    """Take a row out. Its tile is weighed afresh, since subtracting its weight could cancel."""
    tile = place // TILE
    weighed.reader.barred[tile] |= 1 << place % TILE
    weigh_tiles(weighed.reader, tile, tile + 1, weighed.guessed.tiles, weighed.bounded.tiles)
    sum_blocks(weighed.guessed, tile // BLOCK, tile // BLOCK + 1)
    sum_blocks(weighed.bounded, tile // BLOCK, tile // BLOCK + 1)


@bare
def _pick(
    masses: Float32, start: int, stop: int, log_whole: float, share: float, sums: Float64
) -> tuple[int, float, float]:
    """Return the entry that lies a `share` of the way along some log masses, the share within it, and its chance."""
    total = sum_rates(masses, start, stop, np.float32(log_whole), 0.0, sums)
    if not 0 < total < np.inf:
        return start, 0.0, 0.0
    point = min(share, _ALMOST_ONE) * total
    at = min(find_place(sums, 0, point), stop - start - 1)
    rate = sums[at + 1] - sums[at]
    if not (rate > 0 and masses[start + at] > -np.inf):  # the point fell in the rounding of the sums
        return start, 0.0, 0.0
    return start + at, max(point - sums[at], 0.0) / rate, rate / total


@bare
def _pick_tile(tree: Tree, log_whole: float, share: float, sums: Float64) -> tuple[int, float, float]:
    """Do as `_pick`, over all tiles."""
    block, share, block_chance = _pick(tree.blocks, 0, len(tree.tiles) // BLOCK, log_whole, share, sums)
    tile, share, tile_chance = _pick(tree.tiles, block * BLOCK, (block + 1) * BLOCK, tree.blocks[block], share, sums)
    return tile, share, block_chance * tile_chance


@bare
def propose(weighed: Weighed, log_whole: float, stream: Array) -> tuple[int, float]:
    """Pick a place in proportion to exp(bound), and return it with its chance. That is 0 if none was found."""
    tile, share, tile_chance = _pick_tile(weighed.bounded, log_whole, uniform(stream), weighed.sums)
    lanes.store(weighed.logits, 0, read_tile(weighed.reader, tile, tile)[1])
    lane, _, row_chance = _pick(weighed.logits, 0, TILE, weighed.bounded.tiles[tile], share, weighed.sums)
    return tile * TILE + lane, tile_chance * row_chance


@bare
def sum_guesses(weighed: Weighed) -> float:
    """Return log Σ exp(guess), to float32's precision."""
    peak = log_total(weighed.guessed)
    sums = lanes.splat(0.0, 8)
    for tile in range(len(weighed.reader.barred)):
        weights = precise_exp(read_tile(weighed.reader, tile, tile)[0] - peak)
        sums = sums + lanes.convert(lanes.fold(lanes.fold(weights)), np.float64)
    return peak + math.log(lanes.total(sums))


@helper
def sample_mass(
    weighed: Weighed, table: RowTable, theta: Float64, scale: float, stream: Array, n_samples: int, variance: float
) -> tuple[float, float]:
    """Return log Ẑ and the log of its standard error, from one row of each of `n_samples` strata of the guesses' mass.

    `variance` is the one expected of a sample, relative to Z².
    """
    log_whole = log_total(weighed.guessed)
    rows, chances = _sample_rows(weighed, log_whole, stream, n_samples)
    logits = np.empty(n_samples)
    score_into(table, rows, theta, scale, logits)
    total = 0.0
    squared_steps = 0.0
    previous = 0.0
    for at in range(n_samples):
        weight = math.exp(min(logits[at] - log_whole, 300.0)) / chances[at] if rows[at] >= 0 else 0.0
        total += weight
        squared_steps += (weight - previous) * (weight - previous) if at else 0.0
        previous = weight
    mean = total / n_samples
    summed_variance = squared_steps / 2 * n_samples / (n_samples - 1) + _UNSEEN_SAMPLES * variance * mean * mean
    return log_whole + math.log(mean), log_whole + math.log(summed_variance) / 2 - math.log(n_samples)


@helper
def _sample_rows(weighed: Weighed, log_whole: float, stream: Array, n_samples: int) -> tuple[Int64, Float64]:
    """Return a row from each stratum, or −1, and the chance that a single sample of the whole would give it."""
    reader = weighed.reader
    tiles = np.empty(n_samples, np.int64)
    shares = np.empty(n_samples)
    chances = np.empty(n_samples)
    for at in range(n_samples):
        share = (at + uniform(stream)) / n_samples
        tiles[at], shares[at], chances[at] = _pick_tile(weighed.guessed, log_whole, share, weighed.sums)
        lanes.prefetch(reader.listing.entries, tiles[at] * TILE)
        lanes.prefetch(reader.listing.entries, tiles[at] * TILE + TILE - 1)
        lanes.prefetch(reader.listing.bias, tiles[at] * TILE)
        lanes.prefetch(reader.listing.bias, tiles[at] * TILE + TILE - 1)

    rows = np.empty(n_samples, np.int64)
    for at in range(n_samples):
        tile = tiles[at]
        if at == 0 or tile != tiles[at - 1]:
            following = tiles[min(at + 1, n_samples - 1)]
            ahead = following if following * TILE < reader.listing.n_coded else tile
            lanes.store(weighed.logits, 0, read_tile(reader, tile, ahead)[0])
        lane, _, chance = _pick(weighed.logits, 0, TILE, weighed.guessed.tiles[tile], shares[at], weighed.sums)
        chances[at] *= chance
        rows[at] = row_at(reader.codes, reader.listing, tile * TILE + lane) if chances[at] > 0 else -1
    return rows, chances
