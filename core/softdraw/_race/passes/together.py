"""Weigh the coded tiles for many queries at once.

A batch is bound by arithmetic, so a tile's half bytes are unpacked only once, and the queries lie in the lanes of the
vectors. Every step is then lane by lane. A tile's two masses are those of `weigh_tiles`, bit for bit, so that a query's
draws and Z need not depend on its batch. For E[x] the powers are written too, and that estimate does depend on it.
"""

from typing import Any, NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32
from softdraw._jit import lanes
from softdraw._jit.byte_products import RUN_STEPS, add_to_run, end_run, start_long_run
from softdraw._jit.decorators import bare, bare_inline, helper
from softdraw._race.kernels.masses import TILE
from softdraw._race.kernels.screen import ERROR_BITS, LINE
from softdraw._race.passes.codes import GROUP, CodedQueries, ShortCodes, aligned_bytes, record_size
from softdraw._race.passes.powers import WORDS_OF_POWERS, pack_powers
from softdraw._race.passes.tiles import (
    HALF_BYTES,
    Listing,
    guesses_and_bounds,
    log_masses,
    n_tiles_for,
    read_trailer,
    record_start,
    whole_weights,
)

LEAST_TOGETHER = GROUP // 5
"""With fewer queries than this, each is quicker alone than in a group of empty lanes."""
_WORDS_IN_LINE = LINE // 4


class _Tile(NamedTuple):
    """An unpacked tile. A *word* is four bytes, and holds four coordinates of a code."""

    low: Array  # int32 (32, words): the low half bytes
    high: Array
    factors: Float32
    centres: Array  # int32
    guesses: Float32  # (32, GROUP), for one group of queries
    bounds: Float32
    powers: Array  # int32 (words, GROUP)


@helper
def weigh_together(
    codes: ShortCodes, listing: Listing, queries: CodedQueries, guessed: Float32, bounded: Float32, powers: Array
) -> None:
    """Write each coded tile's log masses, in shape (B, tiles), and its `powers` if that array has room for any.

    `queries` has columns for whole groups.
    """
    weights = _weights_by_word(queries, len(codes.query_map) // 8)
    n_words = queries.weights.shape[2] // 4
    unpacked = _Tile(
        low=aligned_bytes(4 * TILE * n_words).view(np.int32).reshape(TILE, n_words),
        high=aligned_bytes(4 * TILE * n_words).view(np.int32).reshape(TILE, n_words),
        factors=np.empty(TILE, np.float32),
        centres=np.empty(TILE, np.int32),
        guesses=aligned_bytes(4 * TILE * GROUP).view(np.float32),
        bounds=aligned_bytes(4 * TILE * GROUP).view(np.float32),
        powers=np.empty((WORDS_OF_POWERS, GROUP), np.int32),
    )
    masses = np.empty(2 * GROUP, np.float32)
    _weigh_every_tile(codes, listing, queries, weights, unpacked, masses, guessed, bounded, powers)


@helper
def _weights_by_word(queries: CodedQueries, n_words: int) -> Array:
    """Return the weights as int32 words, in shape (groups, words, low or high, GROUP)."""
    n_columns = len(queries.weights)
    by_query = queries.weights.view(np.int32)
    by_word = aligned_bytes(8 * n_columns * n_words).view(np.int32).reshape(n_columns // GROUP, n_words, 2, GROUP)
    for at in range(n_columns):
        for word in range(n_words):
            for half in range(2):
                by_word[at // GROUP, word, half, at % GROUP] = by_query[at, half, word]
    return by_word


@bare
def _weigh_every_tile(
    codes: ShortCodes,
    listing: Listing,
    queries: CodedQueries,
    weights: Array,
    unpacked: _Tile,
    masses: Float32,
    guessed: Float32,
    bounded: Float32,
    powers: Array,
) -> None:
    n_tiles = n_tiles_for(listing.n_coded)
    for tile in range(n_tiles):
        _unpack(codes, listing.entries, tile, unpacked)
        for group in range(len(weights)):
            ahead = min(tile + 1, n_tiles - 1) if group == 0 else -1
            _multiply(codes, listing, queries, weights, group, tile, ahead, unpacked)
            peaks = _column_peaks(unpacked.guesses)
            if powers.size:
                _keep_powers(unpacked, peaks, powers[group * GROUP :], tile)
            lanes.store(masses, 0, _column_masses(unpacked.guesses, peaks))
            lanes.store(masses, GROUP, _column_masses(unpacked.bounds, _column_peaks(unpacked.bounds)))
            for lane in range(min(GROUP, len(guessed) - group * GROUP)):
                at = np.uint64(group * GROUP + lane)
                guessed[at, np.uint64(tile)] = masses[np.uint64(lane)]
                bounded[at, np.uint64(tile)] = masses[np.uint64(GROUP + lane)]


@bare_inline
def _keep_powers(unpacked: _Tile, peaks: Any, powers: Array, tile: int) -> None:
    """Write the tile's powers for one group of queries, which are the first in `powers`."""
    pack_powers(unpacked.guesses, peaks, unpacked.powers)
    for lane in range(min(GROUP, len(powers))):
        for word in range(WORDS_OF_POWERS):
            powers[np.uint64(lane), np.uint64(tile), np.uint64(word)] = unpacked.powers[word, np.uint64(lane)]


@bare
def _unpack(codes: ShortCodes, entries: Array, tile: int, unpacked: _Tile) -> None:
    n_words = unpacked.low.shape[1]
    for word in range(0, n_words, _WORDS_IN_LINE):
        for row in range(TILE):
            line = lanes.load(codes.records, record_start(codes, entries, tile * TILE + row) + 4 * word, LINE)
            packed = lanes.reinterpret(line, np.int32)
            lanes.store(unpacked.low, row * n_words + word, packed & HALF_BYTES)
            lanes.store(unpacked.high, row * n_words + word, (packed >> 4) & HALF_BYTES)
    for row in range(TILE):
        start = record_start(codes, entries, tile * TILE + row)
        unpacked.factors[row], unpacked.centres[row] = read_trailer(codes, start)


@bare_inline
def _fetch_records(codes: ShortCodes, entries: Array, first: int, count: int) -> None:
    """Fetch the records at `count` places."""
    last = record_size(codes) - 1
    offset = 0
    while True:
        for place in range(first, first + count):
            lanes.prefetch(codes.records, record_start(codes, entries, place) + offset)
        if offset == last:
            return
        offset = min(offset + LINE, last)


@bare_inline
def _add_word(run: Any, unpacked: _Tile, row: int, word: int, low_weights: Any, high_weights: Any) -> Any:
    low = lanes.splat(unpacked.low[np.uint64(row), np.uint64(word)], GROUP)
    high = lanes.splat(unpacked.high[np.uint64(row), np.uint64(word)], GROUP)
    return add_to_run(run, low, low_weights, high, high_weights)


@bare
def _multiply(
    codes: ShortCodes,
    listing: Listing,
    queries: CodedQueries,
    weights: Array,
    group: int,
    tile: int,
    ahead: int,
    unpacked: _Tile,
) -> None:
    """Write one group's guesses and bounds for the unpacked tile. Meanwhile fetch the tile `ahead`, unless it is −1."""
    n_words = weights.shape[1]
    for row in range(0, TILE, 4):
        if ahead >= 0:
            _fetch_records(codes, listing.entries, ahead * TILE + row, 4)
        one = two = three = four = lanes.splat(np.int32(0), GROUP)
        word = 0
        while word < n_words:
            run_one = start_long_run(one)
            run_two = start_long_run(two)
            run_three = start_long_run(three)
            run_four = start_long_run(four)
            stop = min(word + RUN_STEPS, n_words)
            while word < stop:
                low = lanes.load(weights, (group * n_words + word) * 2 * GROUP, GROUP)
                high = lanes.load(weights, (group * n_words + word) * 2 * GROUP + GROUP, GROUP)
                run_one = _add_word(run_one, unpacked, row, word, low, high)
                run_two = _add_word(run_two, unpacked, row + 1, word, low, high)
                run_three = _add_word(run_three, unpacked, row + 2, word, low, high)
                run_four = _add_word(run_four, unpacked, row + 3, word, low, high)
                word = lanes.opaque(word + 1)
            one = end_run(one, run_one)
            two = end_run(two, run_two)
            three = end_run(three, run_three)
            four = end_run(four, run_four)
        _write_row(one, listing, queries, group, tile, row, unpacked)
        _write_row(two, listing, queries, group, tile, row + 1, unpacked)
        _write_row(three, listing, queries, group, tile, row + 2, unpacked)
        _write_row(four, listing, queries, group, tile, row + 3, unpacked)


@bare_inline
def _write_row(
    sums: Any, listing: Listing, queries: CodedQueries, group: int, tile: int, row: int, unpacked: _Tile
) -> None:
    first = group * GROUP
    terms = (
        lanes.load(queries.step, first, GROUP),
        lanes.load(queries.offset, first, GROUP),
        lanes.load(queries.scale, first, GROUP),
        lanes.load(queries.slack, first, GROUP),
        lanes.load(queries.query_error, first, GROUP),
    )
    factor = unpacked.factors[np.uint64(row)]
    error = lanes.splat(np.float32(np.float32(factor).view(np.int32) & ERROR_BITS), GROUP)
    centre = lanes.load(queries.centre_logits, unpacked.centres[np.uint64(row)] * len(queries.step) + first, GROUP)
    bias = lanes.splat(listing.bias[np.uint64(tile * TILE + row)], GROUP)
    guesses, bounds = guesses_and_bounds(sums, factor, error, centre, bias, terms)
    lanes.store(unpacked.guesses, row * GROUP, guesses)
    lanes.store(unpacked.bounds, row * GROUP, bounds)


@bare_inline
def _column_peaks(logits: Float32) -> Any:
    peaks = lanes.load(logits, 0, GROUP)
    for row in range(1, TILE):
        peaks = lanes.maximum(lanes.load(logits, row * GROUP, GROUP), peaks)
    return peaks


@bare_inline
def _column_masses(logits: Float32, peaks: Any) -> Any:
    """Return the log mass of each column of a tile's logits, given its largest."""
    totals = lanes.splat(np.int32(0), GROUP)
    for row in range(TILE):
        totals = totals + whole_weights(lanes.load(logits, row * GROUP, GROUP), peaks)
    return log_masses(totals, peaks)
