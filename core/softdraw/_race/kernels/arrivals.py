"""Turn a round into draws. Row i arrives as a Poisson process of rate exp(a_i); the draws are the first arrivals."""

import math
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import bare, helper
from softdraw._race.kernels.masses import EXCLUDED, log_add
from softdraw._race.kernels.progress import Round
from softdraw._race.kernels.streams import exponential, uniform


class Drawn(NamedTuple):
    """Room for a query's draws, in the order of their arrival; or, with a leading axis, for a batch's."""

    rows: Int64
    logits: Float64
    noise: Float64  # an arrival's log time plus its logit, as in `Arrivals`


@bare
def _sift(times: Float64, who: Int64, at: int, size: int) -> None:
    """Restore a heap, earliest first, below place `at`."""
    time = times[at]
    item = who[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and times[child + 1] < times[child]
        if times[child] >= time:
            break
        times[at] = times[child]
        who[at] = who[child]
        at = child
    times[at] = time
    who[at] = item


@bare
def _pick(running: Float64, stream: Array) -> int:
    """Return the first place whose running sum exceeds a uniform share of the last: never one that adds nothing."""
    target = uniform(stream) * running[-1]
    low = 0
    high = len(running) - 1
    while low < high:
        middle = (low + high) // 2
        if running[middle] > target or running[middle] == running[-1]:
            high = middle
        else:
            low = middle + 1
    return low


@bare
def _heap_of_arrivals(window: Round, first: int, origin: float, stream: Array, times: Float64, who: Int64) -> int:
    """Time one arrival for each of the window's rows from place `first` on, and heap those that fall inside it.

    `times` gets their log times plus `origin`, and `who` their places in the window. Returns the size of the heap.
    """
    closing = origin - window.level
    size = 0
    for at in range(first, len(window.rows)):
        logit = window.logits[at]
        bound = window.bounds[at]
        if at < window.n_heavy:
            time = math.log(exponential(stream)) - (min(logit, bound) - origin)
        else:
            # A proposal is accepted with chance exp(logit − bound), and then lies anywhere in the window.
            time = math.log(uniform(stream)) if uniform(stream) < math.exp(logit - bound) else np.inf
        if time < closing:
            times[size] = time
            who[size] = at
            size += 1
    for at in range(size // 2 - 1, -1, -1):
        _sift(times, who, at, size)
    return size


@helper
def append_arrivals(
    window: Round, stream: Array, mask: Array, distinct: bool, clock: float, n_drawn: int, drawn: Drawn
) -> tuple[int, float]:
    """Append the arrivals of a window exp(−level) long, which opens at log time `clock`.

    With `distinct`, a row arrives once and is then masked. A row above its bound arrives at the bound's rate, heavy or
    not, so that an approximate envelope gives one distribution however the rounds fall.

    Returns the new `n_drawn`, and the log time of the last arrival: `clock` if there was none.
    """
    peak = -np.inf
    for at in range(window.n_heavy):
        peak = max(peak, min(window.logits[at], window.bounds[at]))
    # Log times are relative to this, where float64 resolves them best.
    origin = window.level if window.level > -np.inf else peak
    if origin == -np.inf:
        return n_drawn, clock
    closing = origin - window.level

    times = np.empty(len(window.rows))
    who = np.empty(len(window.rows), np.int64)
    size = _heap_of_arrivals(window, 0 if distinct else window.n_heavy, origin, stream, times, who)

    # With replacement, the heavy rows arrive as one merged process, generated only as far as it is needed.
    running_rates = np.empty(window.n_heavy)
    heavy_rate = 0.0
    elapsed = 0.0
    next_heavy_time = np.inf
    if not distinct and peak > -np.inf:
        for at in range(window.n_heavy):
            heavy_rate += math.exp(min(window.logits[at], window.bounds[at]) - peak)
            running_rates[at] = heavy_rate
        elapsed = exponential(stream) / heavy_rate
        next_heavy_time = math.log(elapsed) - (peak - origin)

    last_time = clock
    while n_drawn < len(drawn.rows):
        if size and times[0] <= next_heavy_time:
            time = times[0]
            at = who[0]
            size -= 1
            times[0] = times[size]
            who[0] = who[size]
            _sift(times, who, 0, size)
        elif next_heavy_time < closing:
            time = next_heavy_time
            at = _pick(running_rates, stream)
            elapsed += exponential(stream) / heavy_rate
            next_heavy_time = math.log(elapsed) - (peak - origin)
        else:
            break
        row = window.rows[at]
        if distinct:
            if mask[row] & EXCLUDED:
                continue
            mask[row] |= EXCLUDED
        drawn.rows[n_drawn] = row
        drawn.logits[n_drawn] = window.logits[at]
        last_time = log_add(clock, time - origin)
        drawn.noise[n_drawn] = last_time + window.logits[at]
        n_drawn += 1
    return n_drawn, last_time
