"""Keep biases of very different sizes from rounding each other's logits away.

The engine works on b − shift, and is precise only for biases within `BIAS_RANGE` of the shift. Rows far above it are
*pinned*: the engine never sees them, and their model scores them apart. Rows far below it, such as those masked with
−1e30, matter only when a filter leaves too few others, and the model then scores every row apart.
"""

import numpy as np

from softdraw._base.types import Float64, Int64

BIAS_RANGE = 1e5
# A bias is kept apart from the products, so over the temperature it may reach float64's largest value, not just 1e300.
BIAS_HEADROOM = 5.5e-9
_MOST_PINNED = 256


def usual_shift(bias: Float64) -> float:
    """Return the largest bias, leaving out a few that are far above the rest."""
    top, possible = float(bias.max()), bias[bias > -np.inf]
    rank = min(_MOST_PINNED, len(possible) // 2) + 1
    if not len(possible) or np.count_nonzero(possible >= top - BIAS_RANGE) >= rank:
        return top if len(possible) else 0.0
    usual = np.partition(possible, -rank)[-rank]
    return float(possible[possible <= usual + BIAS_RANGE].max())


def shifted_bias(bias: Float64, shift: float) -> Float64:
    """Return b − shift, with −inf for a pinned row."""
    with np.errstate(over="ignore"):
        shifted = bias - shift
    shifted[shifted > BIAS_RANGE] = -np.inf
    return shifted


def pinned_among(bias: Float64, shift: float) -> Int64:
    with np.errstate(over="ignore"):
        return np.flatnonzero(bias - shift > BIAS_RANGE)
