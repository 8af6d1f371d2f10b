"""The kernel that serves a batch by one pass: weigh the tiles, then make each query's draws and estimates."""

import math
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._jit.decorators import bare, helper, kernel
from softdraw._race.kernels.arrivals import Drawn
from softdraw._race.kernels.masses import MAX_MAGNITUDE, MIN_SCALE, ROUNDING, TILE, log_add
from softdraw._race.kernels.moments import ROUGH_MEAN_ERROR
from softdraw._race.kernels.scoring import RowTable, fetch_row, logit_of, products, products_into
from softdraw._race.kernels.stored_features import n_in_order
from softdraw._race.kernels.streams import exponential, uniform
from softdraw._race.passes.codes import GROUP, CodedQueries, ShortCodes, code_queries
from softdraw._race.passes.powers import POWER_VARIANCE, empty_powers
from softdraw._race.passes.sampling import (
    BLOCK,
    Picks,
    Tree,
    Weighed,
    bar_place,
    bar_rows,
    log_total,
    picks_for,
    propose,
    sample_mass,
    sum_blocks,
    sum_guesses,
)
from softdraw._race.passes.state import DECLINED, FINISHED, NO_ESTIMATE, UNFINISHED, Goal, Races
from softdraw._race.passes.tiles import Listing, Reader, n_tiles_for, row_at, tile_scratch, weigh_tiles
from softdraw._race.passes.together import LEAST_TOGETHER, weigh_together

# A query is declined if its bounds' usual slack, or their margin for float32, is over this many nats. Most proposals
# would then be wasted on rows that rounds would score once and set aside.
_MOST_SLACK = 2.0
# Within this log mass, `_MARGIN` covers float32's rounding of logits and masses, and the errors of `exp_above`.
_LARGEST_LOG_MASS = 1e4
_MARGIN = 0.02
_LEAST_SAMPLES = 24
_VARIANCE_MARGIN = 1.3
# What a sample's variance gains from the roughness of the tiles' masses.
_WEIGHING_VARIANCE = 4e-4


class _Query(NamedTuple):
    """One of the `Races`, and what it wants."""

    at: int
    theta: Float64
    scale: float
    magnitude: float  # as in `Query`
    stream: Array
    drawn: Drawn


@kernel
def serve(
    codes: ShortCodes,
    table: RowTable,
    listing_fields: Any,
    goal_fields: Any,
    races_fields: Any,
    drawn_fields: Any,
    start: int,
    stop: int,
    all_products: Float32,
) -> None:
    """Take the races from `start` up to `stop` as far as a pass can.

    `all_products` has their products with the rows that have no code, in shape (B, whole tiles); or it is empty, and
    those are computed here.
    """
    listing = Listing(*listing_fields)
    goal = Goal(*goal_fields)
    races = Races(*races_fields)
    drawn = Drawn(*drawn_fields)
    n_queries = stop - start
    is_together = listing.n_coded > 0 and n_queries >= LEAST_TOGETHER
    n_columns = -(-n_queries // GROUP) * GROUP if is_together else n_queries
    queries, magnitudes, n_admitted = _admit(codes, goal, races, start, stop, n_columns)

    # Together, all queries' tiles are weighed at once. Otherwise one row of masses serves each query in turn.
    n_tiles = n_tiles_for(listing.n_coded) + n_tiles_for(listing.n_uncoded)
    n_blocks = n_tiles // BLOCK + 1
    masses = np.empty((2, n_queries if is_together else 1, n_blocks * BLOCK), np.float32)
    powers = empty_powers(masses.shape[1], n_tiles_for(listing.n_coded) if is_together and len(races.means) else 0)
    if is_together and n_admitted:
        weigh_together(codes, listing, queries, masses[0], masses[1], powers)

    for at in range(start, stop):
        if races.outcomes[at] == DECLINED:
            continue
        column = at - start
        position = races.places[at] if drawn.rows.size else 0
        own_drawn = Drawn(drawn.rows[position], drawn.logits[position], drawn.noise[position])
        query = _Query(at, races.thetas[at], races.scales[at], magnitudes[column], races.streams[at:], own_drawn)
        own_products = all_products[column] if len(all_products) else _products(table, listing, query)
        reader = _reader(codes, listing, queries, column, query, own_products)
        own = column if is_together else 0
        n_weighed = n_tiles_for(listing.n_coded) if is_together else 0
        _serve_one(reader, masses[0, own], masses[1, own], powers[own], n_weighed, table, query, goal, races)


@kernel
def serve_listings(
    codes: ShortCodes, table: RowTable, entries: Array, bias: Float32, sizes: Int64, goal_fields: Any, races_fields: Any
) -> None:
    """Do as `serve` for estimates of one query, which is prepared once, but each over a listing of its own.

    `entries` and `bias` have those of each listing in turn, and `sizes` has a row of its `n_coded` and `n_uncoded`.
    """
    goal = Goal(*goal_fields)
    races = Races(*races_fields)
    queries, magnitudes, n_admitted = _admit(codes, goal, races, 0, 1, 1)
    no_draws = Drawn(np.empty(0, np.int64), np.empty(0), np.empty(0))
    not_interleaved = np.empty((0, 0, TILE), np.int32)
    no_powers = empty_powers(1, 0)[0]
    stop = 0
    for at in range(len(sizes)):
        races.outcomes[at] = UNFINISHED if n_admitted else DECLINED
        n_tiles = n_tiles_for(sizes[at, 0]) + n_tiles_for(sizes[at, 1])
        start = stop
        stop += n_tiles * TILE
        if n_admitted:
            listing = Listing(entries[start:stop], bias[start:stop], sizes[at, 0], sizes[at, 1], not_interleaved)
            query = _Query(at, races.thetas[0], races.scales[0], magnitudes[0], races.streams[at:], no_draws)
            reader = _reader(codes, listing, queries, 0, query, _products(table, listing, query))
            masses = np.empty((2, (n_tiles // BLOCK + 1) * BLOCK), np.float32)
            _serve_one(reader, masses[0], masses[1], no_powers, 0, table, query, goal, races)


@helper
def _reader(
    codes: ShortCodes, listing: Listing, queries: CodedQueries, column: int, query: _Query, own_products: Float32
) -> Reader:
    barred = np.zeros(n_tiles_for(listing.n_coded) + n_tiles_for(listing.n_uncoded), np.int32)
    return Reader(codes, listing, queries, column, np.float32(query.scale), own_products, barred, tile_scratch())


@helper
def _serve_one(
    reader: Reader,
    guessed: Float32,
    bounded: Float32,
    powers: Array,
    n_weighed: int,
    table: RowTable,
    query: _Query,
    goal: Goal,
    races: Races,
) -> None:
    """Finish one race. The masses of its first `n_weighed` tiles are in `guessed` and `bounded` already."""
    at = query.at
    races.n_scored[at] += reader.listing.n_uncoded
    entry = at % (len(races.masked_starts) - 1)  # one list may serve all of the queries
    masked = races.masked[races.masked_starts[entry] : races.masked_starts[entry + 1]]
    bar_rows(reader.codes, reader.listing, masked, reader.barred)

    n_blocks = len(guessed) // BLOCK
    blocks = np.zeros((2, n_blocks + 8), np.float32)
    weighed = Weighed(reader, Tree(guessed, blocks[0]), Tree(bounded, blocks[1]), powers)
    _finish_weighing(weighed, n_weighed)

    picks = picks_for(n_blocks, races.means.shape[1])
    if not _draw(weighed, table, query, goal, races, picks):
        return
    drawn_rows = query.drawn.rows
    # If the draws fell short, no row is left to estimate.
    if goal.rtol != NO_ESTIMATE and races.n_drawn[at] == len(drawn_rows):
        if len(drawn_rows) and not goal.distinct:  # a slate has barred its own
            bar_rows(reader.codes, reader.listing, drawn_rows, reader.barred)
            _finish_weighing(weighed, len(reader.barred))
        if not _estimate(weighed, table, query, goal, races, picks):
            return
    races.outcomes[at] = FINISHED


@helper
def _admit(
    codes: ShortCodes, goal: Goal, races: Races, start: int, stop: int, n_columns: int
) -> tuple[CodedQueries, Float64, int]:
    """Decline the queries whose bounds would be too loose. Return all of them coded, their magnitudes, and a count."""
    magnitudes = np.empty(stop - start)
    scales = np.empty(stop - start)
    for at in range(start, stop):
        scale = races.scales[at]
        square = 0.0
        for value in races.thetas[at]:
            square += value * value
        length = math.sqrt(square) * scale
        magnitudes[at - start] = length * goal.max_norm
        fits_float32 = MIN_SCALE < scale < MAX_MAGNITUDE and length < MAX_MAGNITUDE
        is_precise = fits_float32 and _margin(length * goal.max_norm, races.thetas.shape[1]) < _MOST_SLACK
        scales[at - start] = scale if is_precise else 0.0

    queries = code_queries(codes, races.thetas[start:stop], scales, n_columns)
    n_admitted = 0
    for at in range(start, stop):
        is_admitted = scales[at - start] > 0 and queries.usual_slack[at - start] < _MOST_SLACK
        races.outcomes[at] = UNFINISHED if is_admitted else DECLINED
        n_admitted += is_admitted
    return queries, magnitudes, n_admitted


@bare
def _margin(magnitude: float, width: int) -> float:
    """Return what all bounds gain to cover float32: in a product with a row or a centre, and in the steps after it."""
    return _MARGIN + magnitude * ((width + 8) * 2.0**-24 + ROUNDING)


@helper
def _products(table: RowTable, listing: Listing, query: _Query) -> Float32:
    """Return θ·x · scale for the rows with no code, padded to whole tiles."""
    found = np.zeros(n_tiles_for(listing.n_uncoded) * TILE, np.float32)
    entries = listing.entries[n_tiles_for(listing.n_coded) * TILE :]
    # Rows that lie one after another are read fastest, and without their numbers.
    n_first = n_in_order(table.features)
    if n_first and (listing.n_uncoded < n_first or entries[n_first - 1] != n_first - 1):
        n_first = 0
    in_order = products(table.features.floats[:n_first], query.theta, query.scale)
    for at in range(n_first):
        found[at] = in_order[at]

    rows = np.empty(listing.n_uncoded - n_first, np.int64)
    for at in range(len(rows)):
        rows[at] = entries[n_first + at]
    others = np.empty(len(rows))
    products_into(table, rows, query.theta, others)
    for at in range(len(rows)):
        found[n_first + at] = others[at] * query.scale
    return found


@bare
def _finish_weighing(weighed: Weighed, n_weighed: int) -> None:
    """Sum a query's trees. Its first `n_weighed` tiles have been weighed already, but with no row barred."""
    reader = weighed.reader
    guessed = weighed.guessed
    bounded = weighed.bounded
    n_tiles = len(reader.barred)
    tile = _next_barred(reader.barred, 0, n_weighed)
    while tile < n_weighed:
        following = _next_barred(reader.barred, tile + 1, n_weighed)
        weigh_tiles(reader, tile, tile + 1, following, guessed.tiles, bounded.tiles)
        tile = following
    weigh_tiles(reader, n_weighed, n_tiles, n_tiles, guessed.tiles, bounded.tiles)
    for tile in range(n_tiles, len(guessed.tiles)):
        guessed.tiles[tile] = bounded.tiles[tile] = -np.inf
    sum_blocks(guessed, 0, len(guessed.tiles) // BLOCK)
    sum_blocks(bounded, 0, len(bounded.tiles) // BLOCK)


@bare
def _next_barred(barred: Array, tile: int, stop: int) -> int:
    """Return the first tile from this one on that has a barred row, or `stop`."""
    while tile < stop and not barred[tile]:
        tile += 1
    return tile


@bare
def _draw(weighed: Weighed, table: RowTable, query: _Query, goal: Goal, races: Races, picks: Picks) -> bool:
    """Run the race by thinning proposals, one at a time. Say whether it made all of the draws that are possible."""
    at = query.at
    drawn = query.drawn
    n_proposals = 0
    log_whole = log_total(weighed.bounded)
    while races.n_drawn[at] < len(drawn.rows) and log_whole != -np.inf:
        if not abs(log_whole) < _LARGEST_LOG_MASS or n_proposals > goal.budget:
            return False
        n_proposals += 1
        # Proposals come at this rate in all, so a row's come at its chance times this, which is over exp(its bound).
        log_rate = log_whole + _margin(query.magnitude, len(query.theta))
        races.clocks[at] = log_add(races.clocks[at], math.log(exponential(query.stream)) - log_rate)
        place, chance = propose(weighed, log_whole, query.stream, picks)
        if chance == 0:
            continue
        row = row_at(weighed.reader.codes, weighed.reader.listing, place)
        fetch_row(table, row)
        logit = logit_of(table, row, query.theta, query.scale)
        races.n_scored[at] += 1
        if uniform(query.stream) * chance < math.exp(logit - log_rate):
            slot = races.n_drawn[at]
            drawn.rows[slot] = row
            drawn.logits[slot] = logit
            drawn.noise[slot] = races.clocks[at] + logit
            races.n_drawn[at] += 1
            if goal.distinct:
                bar_place(weighed, place)
                log_whole = log_total(weighed.bounded)
    return True


@bare
def _estimate(weighed: Weighed, table: RowTable, query: _Query, goal: Goal, races: Races, picks: Picks) -> bool:
    """Estimate the mass of the rows that are neither barred nor drawn, and their mean if it is wanted.

    Return false to leave that to another route.
    """
    at = query.at
    reader = weighed.reader
    # Besides that mass, every slot's Z holds the last draw of a slate, or the likeliest of draws with replacement.
    known = races.known[at]
    for logit in query.drawn.logits:
        known = logit if goal.distinct else max(known, logit)

    log_guess = log_total(weighed.guessed)
    if not abs(log_guess) < _LARGEST_LOG_MASS:
        return False
    rounding = 2.0**-23 * (query.magnitude + abs(log_guess) + 4)
    wants_mean = len(races.means) > 0
    if reader.listing.n_coded == 0 and not wants_mean and rounding < min(goal.rtol / 10, 1e-3):
        races.log_z[at] = sum_guesses(weighed)
        races.log_error[at] = races.log_z[at] + math.log(rounding)
        return True

    # The bounds say how far off the guesses may be, so the sample needs no pilot to size it.
    slack = max(log_total(weighed.bounded) - log_guess, 0.0)
    deviation = slack * reader.queries.deviation_per_slack[reader.at] + rounding
    variance = math.expm1(deviation * deviation) + _WEIGHING_VARIANCE + (POWER_VARIANCE if len(weighed.powers) else 0.0)
    share = math.exp(log_guess - log_add(log_guess, known))
    n_wanted = _VARIANCE_MARGIN * variance * (share / goal.rtol) ** 2
    if wants_mean:  # however well the guesses follow the logits, E[x] is only an average of the samples
        n_wanted = max(n_wanted, (1 + variance) * (share / (ROUGH_MEAN_ERROR * goal.rtol)) ** 2)
    if not (goal.may_sample and goal.rtol > 0 and n_wanted <= goal.budget):
        return False
    n_samples = max(math.ceil(n_wanted), _LEAST_SAMPLES)
    if n_samples >= reader.listing.n_coded + reader.listing.n_uncoded:  # scoring them all is quicker, and exact
        return False
    found = sample_mass(weighed, table, query.theta, query.scale, query.stream, n_samples, variance, picks)
    races.log_z[at], races.log_error[at] = found
    for column in range(len(picks.mean)):
        races.means[at, column] = picks.mean[column]
    races.n_scored[at] += n_samples
    return True
