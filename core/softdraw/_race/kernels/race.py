"""Play a draw's rounds in one call. Each is a window of time, in which light rows are proposed as a Poisson process."""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import helper, kernel
from softdraw._race.kernels.arrivals import append_arrivals
from softdraw._race.kernels.heavy import Aim, put_back, take_heavy
from softdraw._race.kernels.ledger import (
    BOUND_BROKEN,
    CLOCK,
    FINISHED,
    GAVE_UP,
    LEAST_ROWS,
    LEVEL,
    LIKELY_LOG_Z,
    LOG_Z,
    LOOKED_AT,
    NEEDS_TIGHTENING,
    REACH,
    ROUNDS,
    ROWS_BEFORE_TIGHTENING,
    STRETCH,
    budget_from,
    may_play,
    needs_tightening,
    note_round,
)
from softdraw._race.kernels.masses import EXCLUDED, Envelope, log_add, total_mass
from softdraw._race.kernels.proposals import block_rates, propose, thin
from softdraw._race.kernels.scoring import RowTable, score_into
from softdraw._race.kernels.screen import Screen
from softdraw._race.kernels.streams import exponential

# About how much of its screen's bound a row's weight is.
_SCREENED_SHARE = 0.5


@helper
def _poisson_points(stream: Array, length: float) -> Float64:
    points, count, position = np.empty(int(length) + 16), 0, exponential(stream)
    while position < length:
        if count == len(points):
            full, points = points, np.empty(2 * count)
            for at in range(count):
                points[at] = full[at]
        points[count], count, position = position, count + 1, position + exponential(stream)
    return points[:count]


@kernel
def race(
    envelope: Envelope,
    screen: Screen,
    table: RowTable,
    theta: Float64,
    scale: float,
    stream: Array,
    ledger: Float64,
    distinct: bool,
    taken: int,
    drawn: Int64,
    results: Float64,
) -> tuple[int, int]:
    """Go on drawing into `drawn` and `results`, as `append_arrivals` does. Return `taken` and why it stopped."""
    first_round = ledger[ROUNDS]
    if first_round == 0:
        ledger[LOG_Z] = envelope.forecast[LIKELY_LOG_Z]
    while may_play(ledger):
        need, mass = len(drawn) - taken, total_mass(envelope)
        # A window is as long as the draws need on average; where proposals are few, long enough to be nearly sure.
        log_z, ample = min(ledger[LOG_Z], mass) - ledger[STRETCH], math.log(need + 1.5 * math.sqrt(need) + 1)
        wanted = ledger[LEVEL] = min(max(mass - math.log(ledger[LEAST_ROWS]), log_z - ample), log_z - math.log(need))
        budget = budget_from(ledger, 4 * ledger[LEAST_ROWS] + 6 * need)
        aware = ledger[ROUNDS] > first_round and ledger[LOOKED_AT] >= ROWS_BEFORE_TIGHTENING
        if aware and needs_tightening(envelope, ledger, mass, budget):
            return taken, NEEDS_TIGHTENING
        most = np.inf if distinct and need > 1 else ample + ledger[STRETCH]
        heavy = take_heavy(envelope, screen, table, theta, scale, Aim(wanted, budget, ledger[REACH], most, 0.0), mass)
        level, n_heavy = heavy.light_level, len(heavy.rows)
        sums, total = block_rates(envelope, level)
        found = propose(envelope, screen, level, sums, _poisson_points(stream, total))
        put_back(envelope, heavy)

        light = _SCREENED_SHARE * thin(found, level, 0.0, stream, found.rows, found.screened)
        size, n_looked_at = n_heavy, heavy.n_listed + len(found.rows)
        rows, logits, bounds = np.empty(n_looked_at + 1, np.int64), np.empty(n_looked_at), np.empty(n_looked_at + 1)
        for at in range(len(found.rows)):
            rows[size], bounds[size] = found.rows[at], found.screened[at]
            size += found.rows[at] >= 0
        rows = rows[:size]
        score_into(table, rows[n_heavy:], theta, scale, logits[n_heavy:])
        for at in range(size):
            if at < n_heavy:
                rows[at], logits[at], bounds[at] = heavy.rows[at], heavy.logits[at], heavy.bounds[at]
            else:
                light += math.exp(min(logits[at] - bounds[at], 600.0))
        if not note_round(ledger, level, budget, n_looked_at, rows, logits, bounds):
            return taken, BOUND_BROKEN

        clock, before = ledger[CLOCK], taken
        taken = append_arrivals(
            rows, logits, bounds, n_heavy, level, stream, envelope.mask, distinct, clock, taken, drawn, results
        )
        if taken == len(drawn):
            ledger[CLOCK] = results[1, taken - 1]
            return taken, FINISHED
        if level == -np.inf:
            break
        ledger[CLOCK], ledger[LOG_Z] = log_add(clock, -level), level + math.log(light) if light else -np.inf
        for at in range(n_heavy):
            if not envelope.mask[rows[at]] & EXCLUDED:
                ledger[LOG_Z] = log_add(ledger[LOG_Z], logits[at])
        # If a window of the full length gave few draws, the likeliest rows arrived repeatedly: lengthen the next.
        if level <= wanted + 0.1 and 2 * (taken - before) < need:
            ledger[STRETCH] = min(1.5 * ledger[STRETCH] + 0.35, 1e6)
    return taken, GAVE_UP


@kernel
def race_on_logits(
    logits: Float64,
    stream: Array,
    mask: Array,
    distinct: bool,
    clock: float,
    taken: int,
    drawn: Int64,
    results: Float64,
) -> int:
    """Do as `race`, given every logit. What is drawn, and masked, is places in `logits`."""
    places = np.empty(len(logits), np.int64)
    for at in range(len(logits)):
        places[at] = at
    return append_arrivals(
        places, logits, logits, len(logits), -np.inf, stream, mask, distinct, clock, taken, drawn, results
    )
