"""The pilot that sizes every estimate, and the estimate of Z alone.

With a screen, a large sample is only screened, and a small second sample of it is scored. The screen's bounds are then
a control variate: they carry most of the variance, at a fraction of the cost of the rows' floats.
"""

import math

import numpy as np

from softdraw._base.types import Array, Float64
from softdraw._jit.decorators import bare, kernel
from softdraw._race.kernels.heavy import Aim
from softdraw._race.kernels.masses import Envelope, log_add, total_mass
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
from softdraw._race.kernels.rounds import sample_round
from softdraw._race.kernels.scoring import RowTable
from softdraw._race.kernels.screen import Screen
from softdraw._race.kernels.state import Progress

MAX_UNDERSHOOT_NATS = 2.5
"""Estimates lower the bounds by up to this much, to follow the logits more closely. A row's weight is then at most
exp(this) times that of a row that meets its bound."""
PILOT_VARIANCE = 0.05
"""The relative variance above which a pilot is too noisy to size the last round, and is played again."""
PILOT_GROWTH = math.log(4)
"""The log of how much larger it is then."""
VARIANCE_MARGIN = 1.15
"""The last round allows for this many times the variance that the pilot saw."""
_PILOT_SAMPLES = 96.0
# The two samples' shares of the variance allowed. The rest is for rows that the second never met.
_FIRST_SHARE = 0.8
_SECOND_SHARE = 0.2
_PILOT_LIFT = 0.7
_LEAST_LIFT = 0.2
# No row of a second sample stands for more than this share of the error allowed.
_LARGEST_UNIT = 0.2


@kernel
def play_pilot(
    envelope: Envelope,
    screen: Screen,
    table: RowTable,
    theta: Float64,
    scale: float,
    stream: Array,
    rtol: float,
    known: float,
) -> tuple[Round, int]:
    """Play small rounds until one knows Z well enough to size the last round. Return it, and why the rounds stopped.

    `known` is the log of a mass that the caller will add to Z, which makes the rest matter less.
    """
    progress = envelope.progress
    played = Round(np.empty(0, np.int64), np.empty(0), np.empty(0), 0, np.inf, -np.inf, 0, 0.0)
    first_round = progress.n_rounds
    if first_round == 0:
        progress.log_z = envelope.forecast.likely_log_z
    while may_play(envelope):
        mass = total_mass(envelope)
        log_samples = math.log(_PILOT_SAMPLES) + progress.stretch
        progress.level = log_add(min(progress.log_z, mass), known) - log_samples
        budget = _pilot_budget(progress)
        has_z_estimate = progress.n_rounds > first_round and progress.n_looked_at >= ROWS_BEFORE_TIGHTENING
        if has_z_estimate and needs_tightening(envelope, progress, mass, budget):
            return played, NEEDS_TIGHTENING

        aim = Aim(progress.level, budget, progress.reach, log_samples, progress.lift)
        played = sample_round(envelope, screen, table, theta, scale, stream, aim, 1, mass)
        if not _note_estimate(progress, played, budget):
            return played, BOUND_BROKEN
        if played.level == -np.inf:  # every row was scored
            return played, FINISHED

        log_whole = log_add(played.log_z, known)
        if played.level - progress.lift > log_whole - log_samples + 0.7:  # under half of the samples that were wanted
            continue
        if math.exp(2 * (progress.log_error - log_whole)) <= max(PILOT_VARIANCE, rtol * rtol):
            return played, FINISHED
        progress.stretch += PILOT_GROWTH
    return played, GAVE_UP


@kernel
def estimate_mass(
    envelope: Envelope,
    screen: Screen,
    table: RowTable,
    theta: Float64,
    scale: float,
    stream: Array,
    rtol: float,
    known: float,
) -> int:
    """Estimate Z to `rtol`, into `progress.log_z` and `progress.log_error`. Return why it stopped.

    The result comes from a fresh round after the pilot, since stopping on a running error would bias it.
    """
    progress = envelope.progress
    if progress.n_rounds == 0 and len(screen.records):
        progress.lift = _PILOT_LIFT
    # A call that resumes after tightening for the last round goes straight to that round.
    needs_pilot = not progress.is_last
    if needs_pilot:
        pilot, outcome = play_pilot(envelope, screen, table, theta, scale, stream, rtol, known)
        if outcome != FINISHED or pilot.level == -np.inf:
            return outcome
        progress.log_z = log_add(pilot.log_z, known)
        _choose_last_round(progress, pilot, rtol)

    mass = total_mass(envelope)
    if needs_pilot and needs_tightening(envelope, progress, mass, _pilot_budget(progress)):
        return NEEDS_TIGHTENING
    aim = Aim(progress.level, np.inf, progress.reach, np.inf, progress.lift)
    played = sample_round(envelope, screen, table, theta, scale, stream, aim, 1, mass)
    return FINISHED if _note_estimate(progress, played, _pilot_budget(progress)) else BOUND_BROKEN


@bare
def _pilot_budget(progress: Progress) -> float:
    return round_budget(progress.allowance, progress.look_cost, progress.n_looked_at, 4 * _PILOT_SAMPLES)


@bare
def _note_estimate(progress: Progress, played: Round, budget: float) -> bool:
    """Do as `note_round`, and keep the round's estimate with its error."""
    first, second = _variances(played)
    progress.log_z = played.log_z
    # One unit of variance allows for a row that was never sampled.
    progress.log_error = played.level + math.log(first + second + 1) / 2
    return note_round(progress, played, played.level - progress.lift, budget)


@bare
def _variances(played: Round) -> tuple[float, float]:
    """Return what the first, screened sample and the scored one add to the variance of Ẑ, in units of exp(level)²."""
    total = 0.0
    squared_steps = 0.0
    previous = 0.0
    for at in range(played.n_heavy, len(played.rows)):
        weight = math.exp(min(played.logits[at] - played.bounds[at], 300.0))
        total += weight
        squared_steps += (weight - previous) * (weight - previous)
        previous = weight
    mean = total / (len(played.rows) - played.n_heavy) if total else 1.0
    return played.size_variance * mean * mean, (squared_steps + previous * previous) / 2


@bare
def _choose_last_round(progress: Progress, pilot: Round, rtol: float) -> None:
    """Set the level and the lift that meet `rtol`. The pilot's variances fall at least as fast as exp(level)."""
    first, second = _variances(pilot)
    log_z = progress.log_z
    lift = progress.lift
    log_allowed = 2 * (math.log(rtol) + log_z - pilot.level) - math.log(VARIANCE_MARGIN)
    # At this level, any row that holds a share rtol of Z is certain to be looked at.
    highest = min(pilot.level - lift, log_z + math.log(rtol) - progress.undershoot)
    screened_level = min(highest, pilot.level - lift + log_allowed - math.log(first / _FIRST_SHARE + 1e-300))
    # The ends of the sample add half a unit, which falls faster than the rest, and which _LARGEST_UNIT sees to.
    scored_level = pilot.level + log_allowed - math.log(max(second - 0.5, 1e-300) / _SECOND_SHARE)
    scored_level = min(min(pilot.level, scored_level), log_z + math.log(_LARGEST_UNIT * rtol))

    progress.is_last = True
    if lift and scored_level >= screened_level + _LEAST_LIFT:
        progress.level = screened_level
        progress.lift = scored_level - screened_level
    else:
        # A second sample would be nearly as large as the first, so take just one.
        one_sample_level = pilot.level - lift + log_allowed - math.log(first + (second + 1) * math.exp(-lift))
        progress.level = min(highest, one_sample_level)
        progress.lift = 0.0
