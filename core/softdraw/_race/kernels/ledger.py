"""What a kernel that plays many rounds knows and has spent. Costs are in bytes of sequential reading."""

import math

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw._jit.decorators import bare
from softdraw._race.kernels.masses import Envelope, rows_at

MAX_ROUNDS = 60
ROWS_BEFORE_TIGHTENING = 200
"""Tightening needs a rough Z, which this many rows give."""
LEAST_DESCENT = 0.7
"""Bounds that suit one level are kept for levels up to this much lower."""
FIRST_REACH = 2.0
"""See `Aim.reach`."""
_LONG_REACH = 40.0
# Places in `Envelope.forecast`.
LIKELY_LOG_Z, TIGHT_TO = range(2)
# Why a kernel stopped. After NEEDS_TIGHTENING, for the round at LEVEL, a second call plays that round and goes on.
FINISHED, GAVE_UP, NEEDS_TIGHTENING, BOUND_BROKEN = range(4)
# Places in a ledger. First come the terms: a round looks at LEAST_ROWS in about the time that it takes to start.
ALLOWANCE, LOOK_COST, SCORE_COST, LEAST_ROWS, ALLOWED_EXCESS = range(5)
SPENT, LOOKED_AT, ROUNDS, REACH, LOG_Z, LEVEL, BROKEN_ROW, BROKEN_BY = range(5, 13)
# How much longer than planned a window or a pilot is; a draw's log time; and what an estimate's pilot chose.
STRETCH, CLOCK, IS_LAST, LIFT, LOG_ERROR = range(13, 18)
_N_PLACES = 18


def new_ledger(look_cost: float, score_cost: float, least_rows: float) -> Float64:
    ledger = np.zeros(_N_PLACES)
    ledger[: ALLOWED_EXCESS + 1], ledger[REACH] = (math.inf, look_cost, score_cost, least_rows, math.inf), FIRST_REACH
    return ledger


@bare
def may_play(ledger: Float64) -> bool:
    return bool(ledger[ROUNDS] < MAX_ROUNDS and ledger[SPENT] <= ledger[ALLOWANCE])


@bare
def budget_from(ledger: Float64, least: float) -> float:
    """Return the rows that a round may look at. That guards against a level that is far too low, as early ones are."""
    return float(max(max(min(least, ledger[ALLOWANCE] / ledger[LOOK_COST] / 16), 2 * ledger[LOOKED_AT]), 16.0))


@bare
def needs_tightening(envelope: Envelope, ledger: Float64, mass: float, budget: float) -> bool:
    """Say whether a round at LEVEL is over `budget` with bounds that were not made for it, or is unaffordable."""
    level, limit = ledger[LEVEL], ledger[ALLOWANCE] / ledger[LOOK_COST]
    if level < envelope.forecast[TIGHT_TO] - LEAST_DESCENT:
        limit = min(limit, budget)
    return bool(level > -np.inf and math.exp(mass - level) > limit and rows_at(envelope, level) > limit)


@bare
def note_round(
    ledger: Float64, level: float, budget: float, n_looked_at: int, rows: Int64, logits: Float64, bounds: Float64
) -> bool:
    """Enter a round that was meant for LEVEL, with its scored rows. Say whether their bounds held as they must."""
    ledger[ROUNDS] += 1
    ledger[LOOKED_AT] += n_looked_at
    ledger[SPENT] += (n_looked_at + ledger[LEAST_ROWS]) * ledger[LOOK_COST] + len(rows) * ledger[SCORE_COST]
    # If the round used little of its budget yet stopped above the wanted level, search lower next time.
    underspent = level > ledger[LEVEL] + 0.1 and n_looked_at < budget / 4
    ledger[REACH] = 2 * ledger[REACH] + 1 if underspent else max(ledger[REACH] / 2, 1.0)
    if underspent and (n_looked_at == 0 or ledger[REACH] > _LONG_REACH):  # too many rows have one bound
        ledger[LOOKED_AT] = max(ledger[LOOKED_AT], budget)
    for at in range(len(rows)):
        if logits[at] > bounds[at] + ledger[ALLOWED_EXCESS] + 1e-6 * (1 + abs(bounds[at])):
            ledger[BROKEN_ROW], ledger[BROKEN_BY] = rows[at], logits[at] - bounds[at]
            return False
    return True
