"""Estimate Z alone, with its pilot, in one call.

With a screen, a large sample is only screened, and a small second sample of it is scored. The screen's bounds are then
a control variate: they carry most of the variance, at a fraction of the cost of the rows' floats.
"""

import math

import numpy as np

from softdraw._base.types import Array, Float64
from softdraw._jit.decorators import bare, kernel
from softdraw._race.kernels.heavy import Aim
from softdraw._race.kernels.ledger import (
    BOUND_BROKEN,
    FINISHED,
    GAVE_UP,
    IS_LAST,
    LEVEL,
    LIFT,
    LIKELY_LOG_Z,
    LOG_ERROR,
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
from softdraw._race.kernels.masses import Envelope, log_add, total_mass
from softdraw._race.kernels.rounds import sample_round
from softdraw._race.kernels.scoring import RowTable
from softdraw._race.kernels.screen import Screen

LEEWAY = 2.5
"""Estimates lower the bounds by up to this many nats, to follow the logits more closely. That caps a weight at
exp(LEEWAY) times that of a row that meets its bound."""
PILOT_DEMAND, PILOT_VARIANCE, VARIANCE_MARGIN = 96.0, 0.05, 1.15
# The two samples' shares of the variance allowed. The rest is for rows that the second never met.
_FIRST_SHARE, _SECOND_SHARE = 0.8, 0.2
_PILOT_LIFT, _LEAST_LIFT = 0.7, 0.2
# No row of a second sample stands for more than this share of the error allowed.
_LARGEST_UNIT = 0.2


@bare
def _variances(logits: Float64, bounds: Float64, size_variance: float) -> tuple[float, float]:
    """Return what a first sample and the scored one add to the variance of Ẑ, in units of exp(level)²."""
    total, squares, previous = 0.0, 0.0, 0.0
    for at in range(len(logits)):
        weight = math.exp(min(logits[at] - bounds[at], 300.0))
        total, squares, previous = total + weight, squares + (weight - previous) * (weight - previous), weight
    mean = total / len(logits) if total else 1.0
    return size_variance * mean * mean, (squares + previous * previous) / 2


@bare
def _choose_last_round(ledger: Float64, rtol: float, level: float, lift: float, first: float, second: float) -> None:
    """Size it from a pilot that scored at `level`, and its `_variances`. They fall at least as fast as exp(level)."""
    log_z = ledger[LOG_Z]
    log_allowed = 2 * (math.log(rtol) + log_z - level) - math.log(VARIANCE_MARGIN)
    # At this level, any row that holds a share rtol of Z is certain to be looked at.
    highest = min(level - lift, log_z + math.log(rtol) - LEEWAY)
    screened = min(highest, level - lift + log_allowed - math.log(first / _FIRST_SHARE + 1e-300))
    # The ends of the sample add half a unit, which falls faster than the rest, and which _LARGEST_UNIT sees to.
    scored = level + log_allowed - math.log(max(second - 0.5, 1e-300) / _SECOND_SHARE)
    scored = min(min(level, scored), log_z + math.log(_LARGEST_UNIT * rtol))
    ledger[IS_LAST], ledger[LEVEL], ledger[LIFT] = 1, screened, scored - screened
    if not lift or scored < screened + _LEAST_LIFT:
        alone = level - lift + log_allowed - math.log(first + (second + 1) * math.exp(-lift))
        ledger[LEVEL], ledger[LIFT] = min(highest, alone), 0


@kernel
def estimate_mass(
    envelope: Envelope,
    screen: Screen,
    table: RowTable,
    theta: Float64,
    scale: float,
    stream: Array,
    ledger: Float64,
    rtol: float,
    known: float,
) -> int:
    """Write log Ẑ and the log of its standard error to the ledger, and return why it stopped.

    `known` is the log of a mass that the caller will add, which makes the rest matter less.
    """
    first_round = ledger[ROUNDS]
    if first_round == 0:
        ledger[LOG_Z], ledger[LIFT] = envelope.forecast[LIKELY_LOG_Z], _PILOT_LIFT if len(screen.records) else 0.0
    while ledger[IS_LAST] or may_play(ledger):
        mass, lift, is_last = total_mass(envelope), ledger[LIFT], ledger[IS_LAST] > 0
        log_demand, budget = math.log(PILOT_DEMAND) + ledger[STRETCH], budget_from(ledger, 4 * PILOT_DEMAND)
        if not is_last:
            ledger[LEVEL] = log_add(min(ledger[LOG_Z], mass), known) - log_demand
        aware = ledger[ROUNDS] > first_round and (is_last or ledger[LOOKED_AT] >= ROWS_BEFORE_TIGHTENING)
        if aware and needs_tightening(envelope, ledger, mass, budget):
            return NEEDS_TIGHTENING
        aim = Aim(ledger[LEVEL], np.inf if is_last else budget, ledger[REACH], np.inf if is_last else log_demand, lift)
        rows, logits, bounds, n_heavy, level, log_z, n_looked_at, size_variance = sample_round(
            envelope, screen, table, theta, scale, stream, aim, 1, mass
        )
        if not note_round(ledger, level - lift, budget, n_looked_at, rows, logits, bounds):
            return BOUND_BROKEN
        first, second = _variances(logits[n_heavy:], bounds[n_heavy:], size_variance)
        # One unit of variance allows for a row that was never sampled.
        ledger[LOG_Z], ledger[LOG_ERROR] = log_z, level + math.log(first + second + 1) / 2
        if is_last or level == -np.inf:
            return FINISHED
        whole = log_add(log_z, known)
        if level - lift > whole - log_demand + 0.7:
            continue
        if math.exp(2 * (ledger[LOG_ERROR] - whole)) > max(PILOT_VARIANCE, rtol * rtol):
            ledger[STRETCH] += math.log(4)
            continue
        ledger[LOG_Z] = whole
        _choose_last_round(ledger, rtol, level, lift, first, second)
    return GAVE_UP
