"""Draws across shards: each runs its own race, and the earliest arrivals of all are draws from the whole.

Item i arrives at rate exp(a_i) wherever it is held, so no shard needs to know any Z.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softdraw._base.seeds import derive
from softdraw._base.types import Array, Float64, Int64
from softdraw._engine.job import RowFilter
from softdraw._loglinear import inference
from softdraw._loglinear.request import Request
from softdraw.distributed._calls import Call, ShardRequest
from softdraw.distributed._shard import Shard

# Past this logit, rounding in a float64 log time is over 1e-8, and in the end it leaves nothing of the noise.
_LARGEST_TIMED_LOGIT = 1e8


@dataclass(frozen=True, eq=False)
class Arrivals:
    """A shard's first arrivals, each array of shape (B, k). A logit of −inf pads a query that had too few.

    An arrival's log time is `noise − logits`, kept in two parts so that a huge logit does not swallow the noise.
    At temperature 0, `noise` only orders equal logits.
    """

    ids: Array
    logits: Float64
    noise: Float64


def race(shard: Shard, call: Call, count: int, distinct: bool) -> tuple[Arrivals, dict[str, Array]]:
    asked = ShardRequest(shard, call)
    request = asked.request
    jobs = request.draw(count, distinct)
    shape = (len(jobs), max((job.taken for job in jobs), default=0))
    rows, logits, noise = np.zeros(shape, np.int64), np.full(shape, -np.inf), np.zeros(shape)
    for at, job in enumerate(jobs):
        if not (taken := job.taken):
            continue
        drawn, own, log_times = job.rows[:taken], job.logits[:taken], job.log_times[:taken]
        rows[at, :taken], logits[at, :taken] = drawn, asked.shared_logits(at, drawn)
        if request.cold:
            noise[at, :taken] = log_times
        elif np.abs(own).max() < _LARGEST_TIMED_LOGIT:
            noise[at, :taken] = log_times + own
        else:
            noise[at, :taken] = _fresh_noise(request.only(at), drawn, own, distinct)
    return Arrivals(asked.ids_of(rows), logits, noise), asked.known


def _fresh_noise(request: Request, rows: Int64, logits: Float64, distinct: bool) -> Float64:
    """Time given draws afresh. Whatever was drawn, each gap is exponential with the rate of the items that remain."""
    (excluded, allowed), random = request.row_filters[0], np.random.default_rng(derive(request.keys[0], "gaps"))
    others = RowFilter(np.concatenate([excluded, rows]) if distinct else excluded, allowed)
    (rest,) = inference.weighted_samples(dataclasses.replace(request, row_filters=[others]), 0.0)
    gaps = random.standard_exponential(len(rows)) + 1e-300
    with np.errstate(divide="ignore"):
        log_rest = (rest.log_scale - logits) + np.log(rest.weights.sum())  # in units of each draw's own rate
    if not distinct:
        return np.asarray(np.log(gaps.cumsum()) - log_rest)
    steps, log_rates = np.diff(logits), np.zeros(len(rows))
    for slot in reversed(range(len(rows) - 1)):
        log_rates[slot] = np.logaddexp(0.0, log_rates[slot + 1] + steps[slot])
    noise = np.log(gaps) - np.logaddexp(log_rates, log_rest)
    for slot in range(1, len(rows)):
        noise[slot] = np.logaddexp(noise[slot], noise[slot - 1] + steps[slot - 1])
    return np.asarray(noise)


def earliest(parts: Sequence[Arrivals], count: int, cold: bool, id_type: np.dtype[np.generic]) -> tuple[Array, Float64]:
    """Return the ids and logits of each query's first `count` arrivals, padded like the parts; fewer if all are."""
    logits, noise = np.hstack([part.logits for part in parts]), np.hstack([part.noise for part in parts])
    if cold:
        first, second = -logits, noise
    else:
        # The rounded sum and its exact error (Knuth's two-sum) sort as the true sum does.
        with np.errstate(invalid="ignore"):
            first = noise - logits
            kept = first + logits
            second = (noise - kept) - (logits + (first - kept))
    order = np.lexsort((second, first))[:, :count]
    ids = np.hstack([part.ids.astype(id_type, copy=False) for part in parts])
    return np.take_along_axis(ids, order, axis=1), np.take_along_axis(logits, order, axis=1)
