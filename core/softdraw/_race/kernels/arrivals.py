"""Turn a round into draws. Row i arrives as a Poisson process of rate exp(a_i); the draws are the first arrivals."""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import bare, helper
from softdraw._race.kernels.masses import EXCLUDED, log_add
from softdraw._race.kernels.streams import exponential, uniform


@bare
def _sift(times: Float64, who: Int64, at: int, size: int) -> None:
    """Restore a heap, earliest first, below place `at`."""
    time, item = times[at], who[at]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        child += child + 1 < size and times[child + 1] < times[child]
        if times[child] >= time:
            break
        times[at], who[at], at = times[child], who[child], child
    times[at], who[at] = time, item


@bare
def _pick(running: Float64, stream: Array) -> int:
    """Return the first place whose running sum exceeds a uniform share of the last: never one that adds nothing."""
    target, low, high = uniform(stream) * running[-1], 0, len(running) - 1
    while low < high:
        middle = (low + high) // 2
        if running[middle] > target or running[middle] == running[-1]:
            high = middle
        else:
            low = middle + 1
    return low


@helper
def append_arrivals(
    rows: Int64,
    logits: Float64,
    bounds: Float64,
    n_heavy: int,
    level: float,
    stream: Array,
    mask: Array,
    distinct: bool,
    clock: float,
    taken: int,
    drawn: Int64,
    results: Float64,
) -> int:
    """Append the arrivals of a window exp(−level) long, which opens at log time `clock`, and return the new `taken`.

    `drawn` gets their rows, results[0] their logits and results[1] their log times. With `distinct`, a row arrives
    once and is then masked. A row above its bound arrives at the bound's rate, heavy or not, so that an approximate
    envelope has one law however the rounds fall.
    """
    peak = -np.inf
    for at in range(n_heavy):
        peak = max(peak, min(logits[at], bounds[at]))
    # Log times are relative to this, where float64 resolves them best.
    origin = level if level > -np.inf else peak
    if origin == -np.inf:
        return taken
    closing = origin - level

    times, who, size = np.empty(len(rows)), np.empty(len(rows), np.int64), 0
    for at in range(0 if distinct else n_heavy, len(rows)):
        if at < n_heavy:
            time = math.log(exponential(stream)) - (min(logits[at], bounds[at]) - origin)
        else:
            time = math.log(uniform(stream)) if uniform(stream) < math.exp(logits[at] - bounds[at]) else np.inf
        if time < closing:
            times[size], who[size] = time, at
            size += 1
    for at in range(size // 2 - 1, -1, -1):
        _sift(times, who, at, size)

    # With replacement, the heavy rows arrive as one merged process, generated only as far as it is needed.
    running, total, elapsed, merged = np.empty(n_heavy), 0.0, 0.0, np.inf
    if not distinct and peak > -np.inf:
        for at in range(n_heavy):
            total += math.exp(min(logits[at], bounds[at]) - peak)
            running[at] = total
        elapsed = exponential(stream) / total
        merged = math.log(elapsed) - (peak - origin)

    while taken < len(drawn):
        if size and times[0] <= merged:
            time, at = times[0], who[0]
            size -= 1
            times[0], who[0] = times[size], who[size]
            _sift(times, who, 0, size)
        elif merged < closing:
            time, at = merged, _pick(running, stream)
            elapsed += exponential(stream) / total
            merged = math.log(elapsed) - (peak - origin)
        else:
            break
        if distinct:
            if mask[rows[at]] & EXCLUDED:
                continue
            mask[rows[at]] |= EXCLUDED
        drawn[taken], results[0, taken], results[1, taken] = rows[at], logits[at], log_add(clock, time - origin)
        taken += 1
    return taken
