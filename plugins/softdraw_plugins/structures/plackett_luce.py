"""The log-probability of rankings and its gradient, with no list of races and one exp for each item."""

import math

import numpy as np

from softdraw.plugin import Array, Float64, Int64
from softdraw.plugin.provisional import bare_inline, kernel, lanes
from softdraw.plugin.provisional.structures import Batch, impossible_trace, vector_exp

# Over this range of scores no rate, and no ratio of rates, comes near underflow.
WIDEST_SPAN = 500.0
_LANES = 16


def ranking_log_prob(batch: Batch, traces: Int64, gradient: Array | None, *, pad: bool) -> Float64:
    """Do the work of `log_prob_batch`, for scores that span at most `WIDEST_SPAN`."""
    log_prob = np.empty(len(traces))
    rates = np.zeros(-(-batch.n // _LANES) * _LANES)
    slopes = np.empty((0, 0)) if gradient is None else gradient
    row = _score(batch.scores, batch.top, traces, pad, rates, np.empty((3, traces.shape[1])), log_prob, slopes)
    if row >= 0:
        raise impossible_trace(batch, traces, row)
    return log_prob


@kernel
def _score(
    scores: Float64,
    top: Float64,
    traces: Int64,
    pad: bool,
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
        trace = traces[row]
        count = _take_winners(trace, rates, taken)
        rest = _sum(rates)
        may_end_early = pad and rest == 0
        if count < 0 or (count < length and not may_end_early):
            return row
        log_prob[row] = _log_prob(count, taken, rest, totals, chances)
        if len(gradient):
            _write_gradient(trace, count, rates, taken, totals, gradient[row])
        if sample < n_samples - 1:  # the next sample of this input starts from the same rates
            for step in range(count):
                rates[trace[step]] = taken[step]
    return -1


@bare_inline
def _take_winners(trace: Int64, rates: Float64, taken: Float64) -> int:
    """Move each winner's rate to `taken`, and count them. Return −1 if one is forbidden, or is drawn twice."""
    for step in range(len(trace)):
        if trace[step] < 0:
            return step
        key = np.uint64(trace[step])
        if rates[key] == 0:
            return -1
        taken[step] = rates[key]
        rates[key] = 0.0
    return len(trace)


@bare_inline
def _sum(rates: Float64) -> float:
    sums = lanes.splat(0.0, _LANES)
    for start in range(0, len(rates), _LANES):
        sums = sums + lanes.load(rates, start, _LANES)
    return float(lanes.total(sums))


@bare_inline
def _log_prob(count: int, taken: Float64, rest: float, totals: Float64, chances: Float64) -> float:
    """Write each race's total rate, and return the sum of the logs of the winners' chances."""
    total = rest
    for step in range(count):
        back = np.uint64(count - 1 - step)
        total += taken[back]
        totals[back] = total
    for step in range(count):
        chances[step] = taken[step] / totals[step]
    # A log is slow, so take one only when the product nears underflow.
    logs = 0.0
    product = 1.0
    for step in range(count):
        product *= chances[step]
        if product < 1e-60:
            logs += math.log(product)
            product = 1.0
    return logs + math.log(product)


@bare_inline
def _write_gradient(trace: Int64, count: int, rates: Float64, taken: Float64, totals: Float64, gradient: Array) -> None:
    """An item's *exposure* is Σ 1 / Λ_s over its races. `totals` is overwritten with those of the winners."""
    for step in range(count):
        totals[step] = 1 / totals[step]
    exposure = 0.0
    for step in range(count):
        exposure += totals[step]
        totals[step] = exposure
    for item in range(len(gradient)):
        gradient[item] = 0.0 - rates[item] * exposure
    for step in range(count):
        gradient[np.uint64(trace[step])] = 1 - taken[step] * totals[step]
