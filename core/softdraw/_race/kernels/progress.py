"""Keep a query's `Progress`: what each round may cost, what it did cost, and when to stop for tighter bounds."""

import math
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw._jit.decorators import bare, kernel
from softdraw._race.kernels.masses import Envelope, has_overflowed, rows_at
from softdraw._race.kernels.state import Progress

MAX_ROUNDS = 60
ROWS_BEFORE_TIGHTENING = 200
"""Tightening needs a rough Z, which this many rows give."""
LEAST_DESCENT = 0.7
"""Bounds that were made for one level also serve levels up to this much lower."""
FIRST_REACH = 2.0
"""See `Aim.reach`."""
_LONG_REACH = 40.0

# Why a kernel stopped. After NEEDS_TIGHTENING, a second call plays the round at `Progress.level` and goes on.
FINISHED, GAVE_UP, NEEDS_TIGHTENING, BOUND_BROKEN = range(4)


class Round(NamedTuple):
    """The rows that one round scored, with the heavy ones first."""

    rows: Int64  # −1 for a sample that found no row
    logits: Float64
    bounds: Float64
    n_heavy: int
    level: float  # −inf if no light row was left, so that the heavy rows are all that there are
    log_z: float  # an estimate; for a draw, of the light rows alone
    n_looked_at: int  # including the rows that the screen or the mask turned away unscored
    size_variance: float  # the variance that a first, screened sample adds to the size of the scored one


@kernel
def may_play(envelope: Envelope) -> bool:
    """Say whether another round is within the query's limits, and has bounds that it can use."""
    progress = envelope.progress
    return progress.n_rounds < MAX_ROUNDS and progress.spent <= progress.allowance and not has_overflowed(envelope)


@bare
def round_budget(allowance: float, look_cost: float, n_looked_at: float, least: float) -> float:
    """Return how many rows a round may look at: `least`, or twice as many as all earlier rounds did.

    Early estimates of Z can be far too low. A round at such a level would otherwise score most of the catalogue.
    """
    affordable = allowance / look_cost / 16
    return float(max(max(min(least, affordable), 2 * n_looked_at), 16.0))


@bare
def needs_tightening(envelope: Envelope, progress: Progress, mass: float, budget: float) -> bool:
    """Say whether the next round is over `budget` with bounds that were not made for its level, or is unaffordable."""
    level = progress.level
    limit = progress.allowance / progress.look_cost
    if level < envelope.forecast.tight_to - LEAST_DESCENT:
        limit = min(limit, budget)
    return bool(level > -np.inf and math.exp(mass - level) > limit and rows_at(envelope, level) > limit)


@bare
def note_round(progress: Progress, played: Round, level: float, budget: float) -> bool:
    """Add the cost of a round that looked at rows down to `level`. Say whether its bounds held as they must."""
    n_looked_at = played.n_looked_at
    progress.n_rounds += 1
    progress.n_looked_at += n_looked_at
    progress.spent += (n_looked_at + progress.min_rows) * progress.look_cost + len(played.rows) * progress.score_cost

    # If the round used little of its budget yet stopped above the wanted level, search lower next time.
    underspent = level > progress.level + 0.1 and n_looked_at < budget / 4
    progress.reach = 2 * progress.reach + 1 if underspent else max(progress.reach / 2, 1.0)
    if underspent and (n_looked_at == 0 or progress.reach > _LONG_REACH):
        # Too many rows share one bound for any level to fit the budget, so let the budget grow.
        progress.n_looked_at = max(progress.n_looked_at, budget)

    for at in range(len(played.rows)):
        progress.n_scored += played.rows[at] >= 0
        bound = played.bounds[at]
        if played.logits[at] > bound + progress.allowed_excess + 1e-6 * (1 + abs(bound)):
            progress.broken_row = played.rows[at]
            progress.broken_by = played.logits[at] - bound
            return False
    return True
