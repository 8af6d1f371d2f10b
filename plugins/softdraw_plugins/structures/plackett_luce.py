"""The log-probability of rankings and its gradient, with no list of races and one exp for each item."""

import math

import numpy as np

from softdraw.plugin import Array, Float64, Int64
from softdraw.plugin.provisional import kernel, lanes
from softdraw.plugin.provisional.structures import Batch, impossible_trace, vector_exp

# Over this range of scores no rate, and no ratio of rates, comes near underflow.
WIDEST_SPAN = 500.0
_LANES = 16


def ranking_log_prob(batch: Batch, traces: Int64, gradient: Array | None, *, exhaustive: bool) -> Float64:
    """Do the work of `log_prob_batch`, for scores that span at most `WIDEST_SPAN`."""
    log_prob = np.empty(len(traces))
    rates = np.zeros(-(-batch.n // _LANES) * _LANES)
    slopes = np.empty((0, 0)) if gradient is None else gradient
    row = _score(batch.scores, batch.top, traces, exhaustive, rates, np.empty((3, traces.shape[1])), log_prob, slopes)
    if row >= 0:
        raise impossible_trace(batch, traces, row)
    return log_prob


@kernel
def _score(
    scores: Float64,
    top: Float64,
    traces: Int64,
    exhaustive: bool,
    rates: Float64,
    scratch: Float64,
    log_prob: Float64,
    gradient: Array,
) -> int:
    """Fill in log p, and the gradient unless it has no rows. Return a row that is no ranking, or −1.

    Race s has the total Λ_s = Λ_{s+1} + its winner's rate. Item k's gradient is 1[k won] − λ_k Σ_{races of k} 1 / Λ_s.
    """
    n = scores.shape[1]
    length = traces.shape[1]
    n_samples = len(traces) // max(len(scores), 1)
    taken = scratch[0]
    totals = scratch[1]
    chances = scratch[2]
    for row in range(len(traces)):
        index, sample = divmod(row, n_samples)
        if sample == 0:
            best = top[index]
            for item in range(n):
                rates[item] = vector_exp(scores[index, item] - best)

        # Winners are set to 0 and the rest summed, since subtracting them from a total would cancel.
        count = 0
        for step in range(length):
            if traces[row, step] < 0:
                break
            key = np.uint64(traces[row, step])
            if rates[key] == 0:  # forbidden, or drawn twice
                return row
            taken[step] = rates[key]
            rates[key] = 0.0
            count += 1
        sums = lanes.splat(0.0, _LANES)
        for start in range(0, len(rates), _LANES):
            sums = sums + lanes.load(rates, start, _LANES)
        total = lanes.total(sums)
        if total > 0 if exhaustive else count < length:
            return row
        for step in range(count):
            back = np.uint64(count - 1 - step)
            total += taken[back]
            totals[back] = total
        for step in range(count):
            chances[step] = taken[step] / totals[step]
        logs = 0.0
        product = 1.0
        for step in range(count):
            product *= chances[step]
            if product < 1e-60:
                logs += math.log(product)
                product = 1.0
        log_prob[row] = logs + math.log(product)

        if len(gradient):
            for step in range(count):
                totals[step] = 1 / totals[step]
            exposure = 0.0
            for step in range(count):
                exposure += totals[step]
                totals[step] = exposure
            for item in range(n):
                gradient[row, item] = 0.0 - rates[item] * exposure
            for step in range(count):
                gradient[row, np.uint64(traces[row, step])] = 1 - taken[step] * totals[step]
        if sample < n_samples - 1:
            for step in range(count):
                rates[traces[row, step]] = taken[step]
    return -1
