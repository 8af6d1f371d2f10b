"""The fewest likeliest items whose probability reaches `top_p`, found without sorting them all."""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import bare_inline, kernel

_BANDS = 1024
# A weight this many nats below the largest adds nothing to a float64 sum, even 2³¹ times over.
_NEGLIGIBLE_NATS = 60.0


def nucleus(logits: Float64, top_p: float) -> Int64:
    """Return the items' places, in order. Among equals at the edge, the first are kept.

    The logits are put in bands, from the largest down, and only the band in which the edge lies is sorted.
    """
    peak = float(logits.max())
    # The items below this depth hold under 1 − top_p together.
    depth = max(min(peak - logits.min(), math.log(len(logits) / (1 - top_p))), 1e-300)
    reached = _band_masses(logits, peak, depth).cumsum()
    wanted = top_p * reached[-1] * (1 - 1e-12)
    edge = min(int(reached.searchsorted(wanted)), _BANDS)
    places, is_in_edge = _down_to_band(logits, peak, depth, edge)

    in_edge = np.flatnonzero(is_in_edge)
    weights = np.exp(logits[places[in_edge]] - peak)
    order = np.argsort(-weights, kind="stable")
    before = reached[edge - 1] if edge else 0.0
    n_kept = int(weights[order].cumsum().searchsorted(wanted - before)) + 1
    return np.delete(places, in_edge[order[n_kept:]])


@bare_inline
def _band(gap: float, depth: float) -> int:
    """Return the band of a logit that is `gap` below the largest. The last band has all from `depth` down."""
    return int(min(gap, depth) / depth * _BANDS)


@kernel
def _band_masses(logits: Float64, peak: float, depth: float) -> Float64:
    masses = np.zeros(_BANDS + 1)
    for logit in logits:
        gap = peak - logit
        if gap < _NEGLIGIBLE_NATS:
            masses[_band(gap, depth)] += math.exp(-gap)
    return masses


@kernel
def _down_to_band(logits: Float64, peak: float, depth: float, last: int) -> tuple[Int64, Array]:
    """Return the places of the logits in the bands up to `last`, and which of them are in that one."""
    places = np.empty(len(logits), np.int64)
    is_in_last = np.empty(len(logits), np.bool_)
    count = 0
    for place in range(len(logits)):
        band = _band(peak - logits[place], depth)
        places[count] = place
        is_in_last[count] = band == last
        count += band <= last
    return places[:count], is_in_last[:count]
