"""The fewest likeliest items whose probability reaches `top_p`, found without sorting them all."""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._jit.decorators import kernel
from softdraw._jit.elementary import vector_exp

_BANDS = 1024
_AT_ONCE = 1024


def nucleus(logits: Float64, top_p: float) -> Int64:
    """Return the items' places, increasing, for a `top_p` under 1. Among equals at the edge, the first are kept.

    The logits are put in bands, from the largest down, and only the band in which the edge lies is sorted.
    """
    peak = float(logits.max())
    # The items below this depth hold under 1 − top_p together.
    depth = max(min(peak - logits.min(), math.log(len(logits) / (1 - top_p))), 1e-300)
    bands, masses = _band_masses(logits, peak, depth)
    reached = masses.cumsum()
    wanted = top_p * reached[-1] * (1 - 1e-12)
    edge = min(int(reached.searchsorted(wanted)), _BANDS)

    in_edge = np.flatnonzero(bands == edge)
    weights = np.exp(logits[in_edge] - peak)
    order = np.argsort(-weights, kind="stable")
    before = reached[edge - 1] if edge else 0.0
    n_kept = int(weights[order].cumsum().searchsorted(wanted - before)) + 1
    is_kept = bands < edge
    is_kept[in_edge[order[:n_kept]]] = True
    return np.flatnonzero(is_kept)


@kernel
def _band_masses(logits: Float64, peak: float, depth: float) -> tuple[Array, Float64]:
    """Return each logit's band, and each band's Σ exp(logit − peak). The last band has all from `depth` down."""
    bands = np.empty(len(logits), np.uint16)
    masses = np.zeros(_BANDS + 1)
    weights = np.empty(_AT_ONCE)
    for first in range(0, len(logits), _AT_ONCE):
        some_logits = logits[first : first + _AT_ONCE]
        some_bands = bands[first : first + _AT_ONCE]
        # Only the first of these loops can be compiled to vectors.
        for at in range(len(some_logits)):
            gap = peak - some_logits[at]
            some_bands[at] = np.int32((gap if gap < depth else depth) / depth * _BANDS)
            weights[at] = vector_exp(-gap)
        for at in range(len(some_logits)):
            masses[some_bands[at]] += weights[at]
    return bands, masses
