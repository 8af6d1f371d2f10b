"""Choose the lengths of an index's sign codes and the slack of each, from its width alone."""

import functools
import math

import numpy as np

from softdraw.plugin import Float64, Int64
from softdraw_plugins.quantized.codes import BITS_A_LINE, record_size

MISS_RATE = 0.99e-6
"""The chance, over the rotation, that any of a row's bounds is too low."""
# Shares of the width, the most useful first. They are taken while the index stays within a quarter of the features.
_SHARES = (3 / 8, 5 / 8, 1 / 4, 1 / 8)
# The share of the index's memory that is left for slots' bytes, after padding, centres and the rotation.
_SLOTS_SHARE = 0.91
# Bounds are tightest for rows whose signs agree with the query by this many standard deviations, as proposed ones do.
_USUAL_AGREEMENT = 1.5
# A slack suits rows whose signs fit them worse than usual by up to this many standard deviations.
_POOR_FIT = 4.5
_LEAST_ROOM = 0.01


@functools.cache
def tail_share(n_dimensions: int, miss_rate: float) -> float:
    """Return t such that a uniform unit vector's first coordinate exceeds t with probability at most `miss_rate`.

    Its density is c (1 − s²)^((n−3)/2). Multiplying that by s / t ≥ 1 bounds the tail by
    c (1 − t²)^((n−1)/2) / ((n−1) t).
    """
    n = n_dimensions
    log_c = math.lgamma(n / 2) - math.lgamma((n - 1) / 2) - math.log(math.pi) / 2
    low, high = 0.0, 1.0
    for _ in range(40):
        t = (low + high) / 2
        log_tail = log_c + (n - 1) / 2 * math.log1p(-t * t) - math.log((n - 1) * t)
        low, high = (t, high) if log_tail > math.log(miss_rate) else (low, t)
    return high


def lengths_for(width: int, padded: int) -> Int64:
    """Return the lengths, in bits, for features of this width, whose codes have the `padded` one."""
    lengths = {padded}
    room = _SLOTS_SHARE * width - record_size(padded) - 4 - (padded // 8 + 2)
    for share in _SHARES:
        length = BITS_A_LINE * round(share * padded / BITS_A_LINE)
        if length and length not in lengths and length // 8 + 2 <= room:
            lengths.add(length)
            room -= length // 8 + 2
    return np.array(sorted(lengths))


def slacks_for(lengths: Int64, miss_rate: float) -> Float64:
    """Return `Codes.slacks`. Any values give true bounds; these give tight ones."""
    width = int(lengths[-1])
    tail = tail_share(width - 1, miss_rate / (len(lengths) + 1))
    slacks = []
    for length in lengths.tolist():
        cosine = _usual_cosine(length, width)
        rooms = np.linspace(_LEAST_ROOM, 1, 200)
        tried = np.hypot(rooms, tail * math.sqrt(1 - cosine**2))
        best = tried[np.argmin((tried + _USUAL_AGREEMENT / math.sqrt(width)) / (cosine + rooms))]
        poor = max(cosine - _POOR_FIT * math.sqrt((1 - 2 / math.pi - length / width / math.pi) / width), 0)
        slacks.append(max(best, math.hypot(_LEAST_ROOM, tail * math.sqrt(1 - poor**2))))
    return np.array([*slacks, tail])


def usual_scales(lengths: Int64, slacks: Float64) -> Float64:
    """Return each length's scale B for a usual row of length 1."""
    cosines = np.array([_usual_cosine(length, lengths[-1]) for length in lengths])
    return np.asarray(1 / (cosines + np.sqrt(np.maximum(slacks[:-1] ** 2 - slacks[-1] ** 2 * (1 - cosines**2), 0))))


def _usual_cosine(length: int, width: int) -> float:
    """That between a random vector and the first `length` of its signs."""
    return math.sqrt(2 / math.pi * length / width)
