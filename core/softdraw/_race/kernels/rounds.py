"""One round of the lazy race, for an estimate or a search. `race.py` plays those of draws.

At a *level* ℓ, a row with bound u has rate exp(u − ℓ). Rows with a rate above 1 are *heavy*, and are all scored.
The *light* rest are sampled at their rates.
"""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import bare, helper, kernel
from softdraw._race.kernels.heavy import Aim, log_sum, put_back, take_heavy
from softdraw._race.kernels.masses import Envelope, log_add, total_mass
from softdraw._race.kernels.progress import Round, note_round
from softdraw._race.kernels.proposals import Proposals, block_rates, propose, thin
from softdraw._race.kernels.scoring import RowTable, score_into
from softdraw._race.kernels.screen import Screen
from softdraw._race.kernels.streams import uniform

# A sample whose screen puts it this many nats under its bound is scored only now and then, which adds little variance.
_GRACE = 1.5
# However wrong an approximate bound is, its sample is scored at most this many times.
_MOST_PICKS = 16.0


@helper
def _strata(stream: Array, length: float, stratum: int) -> Float64:
    """Return increasing points from 0 to about `length`: `stratum` independent ones in each run of that length."""
    points = np.empty(math.ceil(length / stratum) * stratum)
    if stratum == 1:
        for at in range(len(points)):
            points[at] = at + uniform(stream)
        return points
    for first in range(0, len(points), stratum):
        # Uniforms in order, from the largest down: each is the largest of those below the last.
        share = 1.0
        for rank in range(stratum, 0, -1):
            share *= uniform(stream) ** (1 / rank) if rank > 1 else uniform(stream)
            points[first + rank - 1] = first + stratum * share
    return points


@bare
def _reweigh(found: Proposals, level: float, lift: float) -> tuple[float, float]:
    """Turn each rate into the weight that its screen's bound gives it, in units of exp(level + lift).

    Return their sum, and its variance from the differences between neighbours.
    """
    total = 0.0
    squares = 0.0
    previous = 0.0
    for at in range(len(found.rows)):
        weight = math.exp(found.screened[at] - level - lift) / found.rates[at] if found.rows[at] >= 0 else 0.0
        if weight > _MOST_PICKS:
            weight = _MOST_PICKS if found.screened[at] < np.inf else math.exp(-lift)
            found.screened[at] = level + lift + math.log(weight * found.rates[at])
        found.rates[at] = weight
        total += weight
        squares += (weight - previous) ** 2
        previous = weight
    return total, (squares + previous**2) / 2


@bare
def _pick(found: Proposals, points: Float64, rows: Int64, bounds: Float64) -> None:
    """Write the row and the screen's bound at each point along the proposals' weights."""
    at = 0
    before = 0.0
    for number in range(len(points)):
        while at < len(found.rows) and before + found.rates[at] <= points[number]:
            before += found.rates[at]
            at += 1
        rows[number], bounds[number] = (found.rows[at], found.screened[at]) if at < len(found.rows) else (-1, 0.0)


@helper
def sample_round(
    envelope: Envelope,
    screen: Screen,
    table: RowTable,
    theta: Float64,
    scale: float,
    stream: Array,
    aim: Aim,
    stratum: int,
    mass: float,
) -> Round:
    """Score the heavy rows, sample the light ones, and lower the heavy rows' bounds to their logits.

    Each stratum of the light rows' mass has `stratum` independent samples; with 0, none is taken. With `aim.lift`,
    they are only screened, and those to score are a second, smaller sample of them, weighted by the screen's bounds.
    """
    heavy = take_heavy(envelope, screen, table, theta, scale, aim, mass)
    level = heavy.light_level if stratum or heavy.light_level == -np.inf else heavy.level
    n_heavy = len(heavy.rows)
    sums, total = block_rates(envelope, level if stratum else np.inf)
    found = propose(envelope, screen, level, sums, _strata(stream, total, max(stratum, 1)))
    points = found.rates
    variance = 0.0
    if aim.lift:
        total, variance = _reweigh(found, level, aim.lift)
        points = _strata(stream, total, 1)
    size = n_heavy + len(points)
    rows = np.empty(size, np.int64)
    logits = np.empty(size)
    bounds = np.empty(size)
    log_weights = np.empty(len(points))
    if aim.lift:
        _pick(found, points, rows[n_heavy:], bounds[n_heavy:])
    else:
        thin(found, level, _GRACE, stream, rows[n_heavy:], bounds[n_heavy:])
    score_into(table, rows[n_heavy:], theta, scale, logits[n_heavy:])
    for at in range(n_heavy):
        rows[at] = heavy.rows[at]
        logits[at] = heavy.logits[at]
        bounds[at] = heavy.bounds[at]
    for at in range(n_heavy, size):
        log_weights[at - n_heavy] = logits[at] - bounds[at] + level + aim.lift
    put_back(envelope, heavy)
    log_z = log_add(heavy.log_z, log_sum(log_weights))
    return Round(rows, logits, bounds, n_heavy, level + aim.lift, log_z, heavy.n_listed + len(found.rows), variance)


@kernel
def play_round(
    envelope: Envelope,
    screen: Screen,
    table: RowTable,
    theta: Float64,
    scale: float,
    stream: Array,
    budget: float,
    stratum: int,
) -> tuple[Round, bool]:
    """Play one `sample_round` at `progress.level`. Return it, and whether its bounds held."""
    progress = envelope.progress
    aim = Aim(progress.level, budget, progress.reach, np.inf, 0.0)
    played = sample_round(envelope, screen, table, theta, scale, stream, aim, stratum, total_mass(envelope))
    return played, note_round(progress, played, played.level, budget)
