"""Keep biases of very different sizes from rounding each other's logits away.

A race works on b − shift, and is precise only for *usual* biases, which are within `BIAS_RANGE` of the shift. Rows far
above it are *pinned*: no race sees them, and they are scored one by one. *Low* rows, such as those masked with −1e30,
matter only when a filter leaves too few others, and every row is then scored one by one.
"""

import numpy as np

from softdraw._base.lazy import cached
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._race.bounds import tile_bias
from softdraw._race.kernels.scoring import RowTable

BIAS_RANGE = 1e5
# A bias is kept apart from the products, so over the temperature it may reach float64's largest value, not just 1e300.
BIAS_HEADROOM = 5.5e-9
_MOST_PINNED = 256


def usual_shift(bias: Float64) -> float:
    """Return the largest bias, leaving out a few that are far above the rest."""
    top = float(bias.max())
    possible = bias[bias > -np.inf]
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


def has_low_rows(shifted: Float64) -> bool:
    """Say whether any possible row has a shifted bias far below the usual ones."""
    return bool(((shifted < -BIAS_RANGE) & (shifted > -np.inf)).any())


def nearest_float32(shifted: Float64) -> Float32:
    """Round shifted biases to float32. One that is too low to matter at any temperature becomes −inf."""
    return np.where(shifted < -1e17, -np.inf, shifted).astype(np.float32)


class BaseBiases:
    """The base rows' shifted biases, in forms that are made on first use. All versions of a catalogue share them."""

    def __init__(self, table: RowTable) -> None:
        self._table = table

    @cached
    def above(self) -> Float32:
        """Rounded up, for bounds."""
        return tile_bias(self._shifted() if len(self._table.bias) else None)

    @cached
    def nearest(self) -> Float32:
        """Rounded to the nearest float32, for sums."""
        return nearest_float32(self._shifted())

    @cached
    def has_low_rows(self) -> bool:
        return has_low_rows(self._shifted())

    @cached
    def is_usual(self) -> Array:
        if not len(self._table.bias):
            return np.broadcast_to(True, self._table.n_base)
        return self._shifted() >= -BIAS_RANGE

    @cached
    def n_usual(self) -> int:
        return int(np.count_nonzero(self.is_usual))

    def _shifted(self) -> Float64:
        return shifted_bias(self._table.bias, self._table.shift)
