"""Which items `top_p` and `min_p` keep."""

import math

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw._queries.arguments import Truncation


def kept_places(logits: Float64, truncation: Truncation, cold: bool) -> Int64:
    """Return the places, in order, of the logits that are kept. Among equals at the edge, the first are."""
    if not len(logits):
        return np.arange(0)
    relative = logits - logits.max()
    if cold and (truncation.top_p < 1 or truncation.min_p > 0):  # the best items have all the probability
        relative = np.where(relative == 0, 0.0, -np.inf)
    kept = relative >= (math.log(truncation.min_p) if truncation.min_p else -np.inf)
    if truncation.top_p < 1:
        weights = np.exp(relative)
        total = weights.sum()
        # Items lighter than this hold under 1 − top_p together, so they need not be sorted.
        falling = np.sort(weights[weights >= (1 - truncation.top_p) * total / len(weights)])[::-1]
        size = min(int(falling.cumsum().searchsorted(truncation.top_p * total * (1 - 1e-12))) + 1, len(falling))
        nucleus = weights > falling[size - 1]
        nucleus[np.flatnonzero(weights == falling[size - 1])[: size - np.count_nonzero(nucleus)]] = True
        kept &= nucleus
    return np.flatnonzero(kept)
