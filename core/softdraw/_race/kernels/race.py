"""Play a draw's rounds in one call. Each is a window of time, in which light rows are proposed as a Poisson process."""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import bare, helper, kernel
from softdraw._race.kernels.arrivals import Drawn, append_arrivals
from softdraw._race.kernels.heavy import Aim, Heavy, put_back, take_heavy
from softdraw._race.kernels.masses import EXCLUDED, Envelope, log_add, total_mass
from softdraw._race.kernels.progress import (
    BOUND_BROKEN,
    FINISHED,
    GAVE_UP,
    NEEDS_TIGHTENING,
    ROWS_BEFORE_TIGHTENING,
    Round,
    may_play,
    needs_tightening,
    note_round,
    round_budget,
)
from softdraw._race.kernels.proposals import Proposals, block_rates, propose, thin
from softdraw._race.kernels.scoring import RowTable, score_into
from softdraw._race.kernels.screen import Screen
from softdraw._race.kernels.state import Progress
from softdraw._race.kernels.streams import exponential

# About how much of its screen's bound a row's weight is.
_SCREENED_SHARE = 0.5


@kernel
def race(
    envelope: Envelope,
    screen: Screen,
    table: RowTable,
    theta: Float64,
    scale: float,
    stream: Array,
    distinct: bool,
    n_drawn: int,
    rows: Int64,
    logits: Float64,
    noise: Float64,
) -> tuple[int, int]:
    """Fill `rows`, `logits` and `noise` with arrivals, from place `n_drawn` on.

    Returns the new `n_drawn`, and why it stopped.
    """
    progress = envelope.progress
    drawn = Drawn(rows, logits, noise)
    first_round = progress.n_rounds
    if first_round == 0:
        progress.log_z = envelope.forecast.likely_log_z
    while may_play(envelope):
        n_needed = len(rows) - n_drawn
        mass = total_mass(envelope)
        aim = _choose_window(progress, n_needed, mass, distinct)
        has_z_estimate = progress.n_rounds > first_round and progress.n_looked_at >= ROWS_BEFORE_TIGHTENING
        if has_z_estimate and needs_tightening(envelope, progress, mass, aim.budget):
            return n_drawn, NEEDS_TIGHTENING

        heavy = take_heavy(envelope, screen, table, theta, scale, aim, mass)
        light = _propose_light(envelope, screen, heavy.light_level, stream)
        put_back(envelope, heavy)
        window = _score_window(heavy, light, table, theta, scale, stream)
        if not note_round(progress, window, window.level, aim.budget):
            return n_drawn, BOUND_BROKEN

        n_before = n_drawn
        n_drawn, last_time = append_arrivals(window, stream, envelope.mask, distinct, progress.clock, n_drawn, drawn)
        if n_drawn == len(rows):
            progress.clock = last_time
            return n_drawn, FINISHED
        if window.level == -np.inf:  # every possible row has been drawn
            break
        _close_window(progress, window, envelope.mask, n_drawn - n_before, n_needed)
    return n_drawn, GAVE_UP


@kernel
def race_on_logits(
    all_logits: Float64,
    stream: Array,
    mask: Array,
    distinct: bool,
    clock: float,
    n_drawn: int,
    places: Int64,
    logits: Float64,
    noise: Float64,
) -> tuple[int, float]:
    """Do as `append_arrivals`, given every logit. What is drawn, and masked, is places in `all_logits`."""
    n_rows = len(all_logits)
    every_place = np.empty(n_rows, np.int64)
    for at in range(n_rows):
        every_place[at] = at
    # One window of infinite length, in which every row is heavy.
    window = Round(every_place, all_logits, all_logits, n_rows, -np.inf, -np.inf, n_rows, 0.0)
    return append_arrivals(window, stream, mask, distinct, clock, n_drawn, Drawn(places, logits, noise))


@bare
def _choose_window(progress: Progress, n_needed: int, mass: float, distinct: bool) -> Aim:
    """Choose the next window's level. It lasts exp(−level), and so holds about Z · exp(−level) arrivals.

    It is at least as long as the draws need on average. It grows until they are nearly sure to fit, as far as its
    proposals stay within a round's fixed cost.
    """
    log_z = min(progress.log_z, mass) - progress.stretch
    log_arrivals_wanted = math.log(n_needed + 1.5 * math.sqrt(n_needed) + 1)
    free_level = mass - math.log(progress.min_rows)
    progress.level = min(max(free_level, log_z - log_arrivals_wanted), log_z - math.log(n_needed))
    least_rows = 4 * progress.min_rows + 6 * n_needed
    budget = round_budget(progress.allowance, progress.look_cost, progress.n_looked_at, least_rows)
    # In a slate a heavy row arrives only once, so its mass says nothing of how soon the slate fills.
    log_arrival_cap = np.inf if distinct and n_needed > 1 else log_arrivals_wanted + progress.stretch
    return Aim(progress.level, budget, progress.reach, log_arrival_cap, 0.0)


@helper
def _propose_light(envelope: Envelope, screen: Screen, level: float, stream: Array) -> Proposals:
    """Propose each row that is left in the envelope a Poisson number of times, with the mean exp(bound − level)."""
    running_rates, total_rate = block_rates(envelope, level)
    return propose(envelope, screen, level, running_rates, _poisson_points(stream, total_rate))


@helper
def _poisson_points(stream: Array, length: float) -> Float64:
    """Return the points, up to `length`, of a Poisson process of rate 1."""
    points = np.empty(int(length) + 16)
    points[0] = exponential(stream)
    count = _extend_points(points, 0, length, stream)
    while points[count] < length:  # they did not all fit
        full = points
        points = np.empty(2 * len(full))
        for at in range(len(full)):
            points[at] = full[at]
        count = _extend_points(points, count, length, stream)
    return points[:count]


@bare
def _extend_points(points: Float64, last: int, length: float, stream: Array) -> int:
    """Add points after the one at `last`, until one passes `length` or the array is full. Return the new `last`."""
    while points[last] < length and last + 1 < len(points):
        points[last + 1] = points[last] + exponential(stream)
        last += 1
    return last


@helper
def _score_window(
    heavy: Heavy, light: Proposals, table: RowTable, theta: Float64, scale: float, stream: Array
) -> Round:
    """Thin the light proposals by the screen, score those that are left, and list them after the heavy rows."""
    level = heavy.light_level
    n_heavy = len(heavy.rows)
    n_looked_at = heavy.n_listed + len(light.rows)
    light_weight = _SCREENED_SHARE * thin(light, level, 0.0, stream, light.rows, light.screened)

    rows = np.empty(n_looked_at + 1, np.int64)
    logits = np.empty(n_looked_at)
    bounds = np.empty(n_looked_at + 1)
    for at in range(n_heavy):
        rows[at] = heavy.rows[at]
        logits[at] = heavy.logits[at]
        bounds[at] = heavy.bounds[at]
    size = n_heavy
    for at in range(len(light.rows)):
        # With no branch: a proposal that was turned away is overwritten by the next.
        rows[size] = light.rows[at]
        bounds[size] = light.screened[at]
        size += light.rows[at] >= 0

    score_into(table, rows[n_heavy:size], theta, scale, logits[n_heavy:])
    for at in range(n_heavy, size):
        light_weight += math.exp(min(logits[at] - bounds[at], 600.0))
    light_log_z = level + math.log(light_weight) if light_weight else -np.inf
    return Round(rows[:size], logits, bounds, n_heavy, level, light_log_z, n_looked_at, 0.0)


@bare
def _close_window(progress: Progress, window: Round, mask: Array, n_arrived: int, n_needed: int) -> None:
    """Move the clock to the end of a window that gave too few draws, and estimate the Z that is left for the next."""
    progress.clock = log_add(progress.clock, -window.level)
    progress.log_z = window.log_z
    for at in range(window.n_heavy):
        if not mask[window.rows[at]] & EXCLUDED:
            progress.log_z = log_add(progress.log_z, window.logits[at])
    # If a window of the full length gave few draws, the likeliest rows arrived repeatedly: lengthen the next.
    if window.level <= progress.level + 0.1 and 2 * n_arrived < n_needed:
        progress.stretch = min(1.5 * progress.stretch + 0.35, 1e6)
