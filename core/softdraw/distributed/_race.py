"""Draws across shards: each runs its own race, and the earliest arrivals of all are draws from the whole.

Item i arrives at rate exp(a_i) wherever it is held, so no shard needs to know any Z.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array, Float64, Int64
from softdraw._engine.estimates import EstimateJob
from softdraw._kernels.scoring import score_parts
from softdraw._loglinear.request import Drawn
from softdraw.distributed._calls import Found, ShardCall, ShardRequest
from softdraw.distributed._shard import Shard

# Past this logit, rounding in a float64 log time is over 1e-8, and in the end it leaves nothing of the noise.
_LARGEST_TIMED_LOGIT = 1e8
_NUMBERS = ("products", "biases", "noise")


@dataclass(frozen=True, eq=False)
class Arrivals:
    """A shard's first arrivals, each array of shape (B, k). A bias of −inf pads a query that had too few.

    An arrival's log time is `noise − products − biases · scale`, kept in parts so that a huge one does not swallow
    the others. At temperature 0, `noise` only orders equal logits.
    """

    ids: Array
    products: Float64
    biases: Float64
    noise: Float64


def race(shard: Shard, call: ShardCall, count: int, distinct: bool) -> tuple[Arrivals, Found]:
    request, found = ShardRequest(shard, call), []
    for at, job in enumerate(request.race(count, distinct)):
        rows, logits, log_times = job.rows[: job.taken], job.logits[: job.taken], job.log_times[: job.taken]
        if request.cold:
            found.append((rows, log_times))
        elif np.abs(logits).max(initial=0.0) < _LARGEST_TIMED_LOGIT:
            found.append((rows, log_times + logits))
        else:
            found.append((rows, _fresh_noise(request, at, rows, logits, distinct)))
    return _arrivals(request, found), request.found


def rank(shard: Shard, call: ShardCall, k: int) -> tuple[Arrivals, Found]:
    request = ShardRequest(shard, call)
    return _arrivals(request, [(job.rows[:k], np.zeros(1)) for job in request.rank(k)]), request.found


def _arrivals(request: ShardRequest, found: list[tuple[Int64, Float64]]) -> Arrivals:
    shape = (len(found), max((len(rows) for rows, _ in found), default=0))
    all_rows, (products, noise), biases = np.zeros(shape, np.int64), np.zeros((2, *shape)), np.full(shape, -np.inf)
    for at, ((rows, own_noise), query) in enumerate(zip(found, request.queries, strict=True)):
        filled = at, slice(len(rows))
        all_rows[filled], noise[filled] = rows, own_noise
        products[filled], biases[filled] = score_parts(request.solver.table, np.array(rows), *query[:2])
    return Arrivals(request.ids_of(all_rows), products, biases, noise)


def _fresh_noise(request: ShardRequest, position: int, rows: Int64, logits: Float64, distinct: bool) -> Float64:
    """Time given draws afresh. Whatever was drawn, each gap is exponential with the rate of the items that remain."""
    others, key = request.row_filters[position], derive_seed(request.arguments.keys[position], "gaps")
    if distinct:
        others = others._replace(excluded=np.concatenate([others.excluded, rows]))
    job = EstimateJob(request.queries[position], others, key, 0.0, lambda sample: sample)
    request.solve([job])
    rest, random = job.results[0], np.random.default_rng(key)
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


def earliest(parts: Sequence[Arrivals], count: int, scale: float, cold: bool, id_type: np.dtype[np.generic]) -> Drawn:
    """Return each query's first `count` arrivals; fewer if no query has so many."""
    products, biases, noise = (np.hstack([getattr(part, name) for part in parts]) for name in _NUMBERS)
    # Without the largest bias, a large common one costs no precision.
    logits = products + (biases - biases.max(axis=1, keepdims=True, initial=-np.finfo(float).max)) * scale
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
    ids, products, biases = (np.take_along_axis(part, order, axis=1) for part in (ids, products, biases))
    return Drawn(ids, products + biases * scale, np.count_nonzero(biases > -np.inf, axis=1))
