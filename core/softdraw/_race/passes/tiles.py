"""One query's guesses and bounds for a tile of 32 listed rows, and the masses of tiles."""

from typing import Any, NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32, Float64
from softdraw._jit import lanes
from softdraw._jit.byte_products import RUN_STEPS, add_byte_products, add_to_run, end_run, start_run
from softdraw._jit.decorators import bare, bare_inline, helper, kernel
from softdraw._race.kernels.byte_rows import merge_sums
from softdraw._race.kernels.masses import TILE
from softdraw._race.kernels.screen import ERROR_BITS, LINE, TRAILER
from softdraw._race.kernels.weighing import logs_above
from softdraw._race.passes.codes import CodedQueries, ShortCodes, aligned_bytes, code_queries, record_size

HALF_BYTES = 0x0F0F0F0F
# A tile's heaviest row weighs 2 to this power, so that 32 whole weights fit in an int32.
_WEIGHT_BITS = 25
_N_PARTIAL_SUMS = 4 * TILE
NOT_INTERLEAVED = np.empty((0, 0, TILE), np.int32)
_LANES = np.arange(TILE, dtype=np.int32)


class Listing(NamedTuple):
    """The rows of a pass, each at a *place*: first the coded rows, and from the next tile on those with no code.

    Each of the two runs is padded to whole tiles.
    """

    entries: Array  # int32 by place: a coded row's slot, or another's row. They increase within each run
    bias: Float32  # by place; −inf in padding, and for a row that no query may return
    n_coded: int
    n_uncoded: int
    interleaved: Array  # what `interleave` gives; or empty, and then the records are read where they lie


class TileScratch(NamedTuple):
    partial_sums: Array  # int32: four for each row of a tile
    factors: Float32
    centre_logits: Float32


class Reader(NamedTuple):
    """All that it takes to compute one query's tiles."""

    codes: ShortCodes
    listing: Listing
    queries: CodedQueries
    at: int  # the query's column in `queries`
    scale: np.float32
    products: Float32  # θ·x · scale for the rows with no code
    barred: Array  # int32 by tile: a bit for each place that is excluded or drawn
    scratch: TileScratch


@helper
def tile_scratch() -> TileScratch:
    return TileScratch(np.zeros(_N_PARTIAL_SUMS, np.int32), np.zeros(TILE, np.float32), np.zeros(TILE, np.float32))


@bare_inline
def n_tiles_for(n_rows: int) -> int:
    return (n_rows + TILE - 1) // TILE


@bare_inline
def row_at(codes: ShortCodes, listing: Listing, place: int) -> int:
    entry = listing.entries[place]
    return int(codes.slot_rows[entry] if place < listing.n_coded else entry)


@bare_inline
def record_start(codes: ShortCodes, entries: Array, place: int) -> int:
    return int(entries[np.uint64(place)]) * record_size(codes)


@bare_inline
def read_trailer(codes: ShortCodes, start: int) -> tuple[np.float32, np.uint64]:
    """Return the factor and the centre of the record at `start`."""
    trailer = start + record_size(codes) - TRAILER
    factor = lanes.lane(lanes.reinterpret(lanes.load(codes.records, trailer, 4), np.float32), 0)
    centre = lanes.lane(lanes.reinterpret(lanes.load(codes.records, trailer + 4, 2), np.uint16), 0)
    last_centre = np.uint64(len(codes.centres.row_scales) - 1)
    return factor, min(np.uint64(centre), last_centre)  # a damaged file may name any


@bare_inline
def _add_line(sums: Any, records: Array, at: int, ahead: int, low_weights: Any, high_weights: Any) -> Any:
    """Add the products of one line of a record, and fetch the line at `ahead`. Past the code, weights are 0."""
    lanes.prefetch(records, ahead)
    packed = lanes.reinterpret(lanes.load(records, at, LINE), np.int32)
    return add_byte_products(sums, packed & HALF_BYTES, low_weights, (packed >> 4) & HALF_BYTES, high_weights)


@bare_inline
def _four_starts(codes: ShortCodes, entries: Array, place: int) -> tuple[int, int, int, int]:
    return (
        record_start(codes, entries, place),
        record_start(codes, entries, place + 1),
        record_start(codes, entries, place + 2),
        record_start(codes, entries, place + 3),
    )


@bare
def _multiply_tile(
    codes: ShortCodes, entries: Array, queries: CodedQueries, at: int, tile: int, ahead: int, scratch: TileScratch
) -> None:
    """Fill `scratch` for a coded tile. Meanwhile fetch the records of the tile `ahead`."""
    records = codes.records
    n_bytes = queries.weights.shape[2]
    for row in range(0, TILE, 4):
        starts = _four_starts(codes, entries, tile * TILE + row)
        later = _four_starts(codes, entries, ahead * TILE + row)
        one = two = three = four = lanes.splat(np.int32(0), 16)
        line = 0
        while line < n_bytes:
            low = lanes.reinterpret(lanes.load(queries.weights, 2 * at * n_bytes + line, LINE), np.int32)
            high = lanes.reinterpret(lanes.load(queries.weights, (2 * at + 1) * n_bytes + line, LINE), np.int32)
            one = _add_line(one, records, starts[0] + line, later[0] + line, low, high)
            two = _add_line(two, records, starts[1] + line, later[1] + line, low, high)
            three = _add_line(three, records, starts[2] + line, later[2] + line, low, high)
            four = _add_line(four, records, starts[3] + line, later[3] + line, low, high)
            line = lanes.opaque(line + LINE)
        lanes.store(scratch.partial_sums, 4 * row, merge_sums(merge_sums(one, two), merge_sums(three, four)))
        for step in range(4):
            lanes.prefetch(records, later[step] + record_size(codes) - 1)
            factor, centre = read_trailer(codes, starts[step])
            scratch.factors[np.uint64(row + step)] = factor
            scratch.centre_logits[np.uint64(row + step)] = queries.centre_logits[centre, np.uint64(at)]


@kernel
def interleave(codes: ShortCodes, entries: Array, n_coded: int) -> Array:
    """Copy the listed records to int32, in shape (tiles, words + 2, 32): each code's words, its factor and its centre.

    A vector then holds one word of many rows, so that no row's products need be added across lanes.
    """
    n_words = len(codes.query_map) // 8
    n_tiles = n_tiles_for(n_coded)
    tiles = aligned_bytes(4 * n_tiles * (n_words + 2) * TILE).view(np.int32).reshape(n_tiles, n_words + 2, TILE)
    for place in range(n_tiles * TILE):
        start = record_start(codes, entries, place)
        for word in range(n_words + 1):  # the factor follows the code
            tiles[place // TILE, word, place % TILE] = _word_at(codes.records, start + 4 * word)
        tiles[place // TILE, n_words + 1, place % TILE] = read_trailer(codes, start)[1]
    return tiles


@bare_inline
def _word_at(values: Array, at: int) -> Any:
    return lanes.lane(lanes.reinterpret(lanes.load(values, at, 4), np.int32), 0)


@bare_inline
def _fetch_word(tiles: Array, tile: int, word: int) -> None:
    start = (tile * tiles.shape[1] + word) * TILE
    lanes.prefetch(tiles, start)
    lanes.prefetch(tiles, start + LINE // 4)


@bare_inline
def _add_word(run: Any, tiles: Array, start: int, weights: Array, at: int, word: int) -> Any:
    """Add the products of one word of each row, in the interleaved tile at the flat index `start`."""
    n_bytes = weights.shape[2]
    packed = lanes.load(tiles, start + word * TILE, TILE)
    low = lanes.splat(_word_at(weights, 2 * at * n_bytes + 4 * word), TILE)
    high = lanes.splat(_word_at(weights, (2 * at + 1) * n_bytes + 4 * word), TILE)
    return add_to_run(run, packed & HALF_BYTES, low, (packed >> 4) & HALF_BYTES, high)


@bare_inline
def _multiply_interleaved(
    tiles: Array, queries: CodedQueries, at: int, tile: int, ahead: int, centre_logits: Float32
) -> Any:
    """Return a tile's sums of products and its factors, and write its rows' `centre_logits`. Fetch the tile `ahead`."""
    n_words = tiles.shape[1] - 2
    _fetch_word(tiles, ahead, n_words)
    _fetch_word(tiles, ahead, n_words + 1)
    for row in range(TILE):
        centre = np.uint64(tiles[np.uint64(tile), np.uint64(n_words + 1), np.uint64(row)])
        centre_logits[np.uint64(row)] = queries.centre_logits[centre, np.uint64(at)]
    start = tile * (n_words + 2) * TILE
    sums = lanes.splat(np.int32(0), TILE)
    word = 0
    while word < n_words:
        # Each product must wait for the one before it in its run, so two runs take turns. Words come in pairs.
        even = start_run(sums)
        odd = start_run(lanes.splat(np.int32(0), TILE))
        stop = min(word + 2 * RUN_STEPS, n_words)
        while word < stop:
            _fetch_word(tiles, ahead, word)
            _fetch_word(tiles, ahead, word + 1)
            even = _add_word(even, tiles, start, queries.weights, at, word)
            odd = _add_word(odd, tiles, start, queries.weights, at, word + 1)
            word = lanes.opaque(word + 2)
        sums = end_run(sums, even) + end_run(lanes.splat(np.int32(0), TILE), odd)
    return sums, lanes.reinterpret(lanes.load(tiles, start + n_words * TILE, TILE), np.float32)


@bare_inline
def guesses_and_bounds(
    sums: Any, factor: Any, error: Any, centre: Any, bias: Any, terms: tuple[Any, Any, Any, Any, Any]
) -> tuple[Any, Any]:
    """Apply the formulas of `codes.py`. The lanes may be rows or queries, and either way give the same floats."""
    step, offset, scale, slack, query_error = terms
    products = lanes.multiply_add(lanes.convert(sums, np.float32), step, offset)
    guesses = lanes.multiply_add(bias, scale, lanes.multiply_add(products, factor, centre))
    return guesses, lanes.multiply_add(lanes.multiply_add(error, slack, query_error), factor, guesses)


@bare_inline
def read_tile(reader: Reader, tile: int, ahead: int) -> tuple[Any, Any]:
    """Return a tile's guesses and bounds, with −inf where it is barred.

    While a coded tile is read, the coded tile `ahead` is fetched. For any other tile, `ahead` is not used.
    """
    listing = reader.listing
    bias = lanes.load(listing.bias, tile * TILE, TILE)
    if reader.barred[tile]:
        is_barred = (lanes.splat(reader.barred[tile], TILE) >> lanes.load(_LANES, 0, TILE)) & 1
        bias = bias + lanes.convert(is_barred, np.float32) * -3e38 * 2.0  # which overflows to −inf
    n_coded_tiles = n_tiles_for(listing.n_coded)
    if tile >= n_coded_tiles:
        products = lanes.load(reader.products, (tile - n_coded_tiles) * TILE, TILE)
        logits = lanes.multiply_add(bias, reader.scale, products)
        return logits, logits

    queries = reader.queries
    at = reader.at
    scratch = reader.scratch
    if len(listing.interleaved):
        sums, factors = _multiply_interleaved(listing.interleaved, queries, at, tile, ahead, scratch.centre_logits)
    else:
        _multiply_tile(reader.codes, listing.entries, queries, at, tile, ahead, scratch)
        sums = lanes.pair_sums(lanes.pair_sums(lanes.load(scratch.partial_sums, 0, _N_PARTIAL_SUMS)))
        factors = lanes.load(scratch.factors, 0, TILE)
    errors = lanes.convert(lanes.reinterpret(factors, np.int32) & ERROR_BITS, np.float32)
    terms = (queries.step[at], queries.offset[at], reader.scale, queries.slack[at], queries.query_error[at])
    return guesses_and_bounds(sums, factors, errors, lanes.load(scratch.centre_logits, 0, TILE), bias, terms)


@bare_inline
def whole_weights(logits: Any, peak: Any) -> Any:
    """Return integers in proportion to exp(logits − peak), each up to 7% too high. They add up alike in any order.

    A float whose bits are a linear function of y is the piecewise linear function just above 2^y. If every logit is
    −inf, the bits are NaN, and `maximum` makes them 0.
    """
    bits = lanes.multiply_add(logits - peak, 1.442695041 * 2.0**23, (127 + _WEIGHT_BITS) * 2.0**23)
    return lanes.convert(lanes.reinterpret(lanes.convert(lanes.maximum(bits, 0.0), np.int32), np.float32), np.int32)


@bare_inline
def log_masses(totals: Any, peaks: Any) -> Any:
    """Turn sums of `whole_weights` into logs of masses, rounded up."""
    return logs_above(lanes.convert(totals, np.float32) * 2.0**-_WEIGHT_BITS) + peaks


@bare_inline
def _log_mass(logits: Any) -> np.float32:
    peak = lanes.largest(logits)
    return np.float32(lanes.lane(log_masses(lanes.splat(lanes.total(whole_weights(logits, peak)), 4), peak), 0))


@bare
def weigh_tiles(reader: Reader, first: int, stop: int, following: int, guessed: Float32, bounded: Float32) -> None:
    """Write the log masses of some tiles' guesses and bounds. `following` is the tile that will be read after them."""
    n_coded_tiles = n_tiles_for(reader.listing.n_coded)
    for tile in range(first, stop):
        ahead = tile + 2 if tile + 2 < stop else following
        guesses, bounds = read_tile(reader, tile, min(ahead, n_coded_tiles - 1))
        guessed[tile] = _log_mass(guesses)
        bounded[tile] = _log_mass(bounds) if tile < n_coded_tiles else guessed[tile]


@kernel
def product_bounds(codes: ShortCodes, listing: Listing, thetas: Float64, scales: Float64, found: Float32) -> float:
    """For the one query given, write a bound on θ·x · scale for each coded row, by row. Return their usual slack."""
    n_tiles = n_tiles_for(listing.n_coded)
    no_bias = aligned_bytes(4 * TILE * n_tiles).view(np.float32)
    unbiased = Listing(listing.entries, no_bias, listing.n_coded, 0, listing.interleaved)
    queries = code_queries(codes, thetas, scales, 1)
    no_products = np.empty(0, np.float32)
    barred = np.zeros(n_tiles, np.int32)
    reader = Reader(codes, unbiased, queries, 0, np.float32(scales[0]), no_products, barred, tile_scratch())
    bounds = np.empty(TILE, np.float32)
    for tile in range(n_tiles):
        lanes.store(bounds, 0, read_tile(reader, tile, min(tile + 2, n_tiles - 1))[1])
        for place in range(tile * TILE, min((tile + 1) * TILE, listing.n_coded)):
            found[row_at(codes, listing, place)] = bounds[place - tile * TILE]
    return float(queries.usual_slack[0])
