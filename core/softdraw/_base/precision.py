"""Refuse features whose differences would be lost when they are rounded to float32.

float32 keeps about seven digits. That is plenty, unless a column's values share a large offset, as timestamps do.
"""

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Float32, Float64

_SAMPLE_ROWS = 256
# A query tells a column's values apart by a few nats, so rounding must be a tiny share of their spread.
_MAX_ROUNDING_SHARE = 1e-4
# With fewer distinct values than this, they may lie close together by chance.
_ENOUGH_VALUES = 8
# Rounding under this is harmless among so few values, unless the query's weight is in the thousands.
_SLIGHT_ROUNDING = 1e-6
# From 2²⁴ on, float32 loses whole units, such as seconds, however widely the column's values spread.
_WHOLE_UNIT_ROUNDING = 1.0
# A column that varies by less than this share of its size is a constant with float64's own rounding.
_FLOAT64_NOISE = 1e-14


class SpacedSample:
    """Evenly spaced rows, in their own type, from blocks that arrive one after another."""

    def __init__(self) -> None:
        self.rows: Array = np.empty((0, 0), np.float32)
        self._n_seen = 0
        self._step = 1

    def add(self, block: Array) -> None:
        while (self._n_seen + len(block)) // self._step >= _SAMPLE_ROWS:
            self._step *= 2
            self.rows = self.rows[::2]
        taken = np.array(block[-self._n_seen % self._step :: self._step])
        if len(taken):
            self.rows = np.concatenate([self.rows, taken]) if len(self.rows) else taken
        self._n_seen += len(block)


def require_float32_precision(source: Array, name: str, others: Float32 | None = None) -> None:
    """Check a sample of the finite rows `source`, shape (N, d). They will be compared with `others`, if given."""
    if np.can_cast(source.dtype, np.float32):
        return
    values = _sample(source)
    rounding = np.abs(values - values.astype(np.float32))
    if others is not None:
        values = np.concatenate([values, _sample(others)])
    n_distinct, middle, spread = _distinct_quartiles(values)
    # Outliers are rounded by more, but they also lie far from all other values.
    usual_rounding = np.minimum(rounding.max(axis=0), 2.0**-23 * np.abs(middle))
    is_blurred = usual_rounding > _MAX_ROUNDING_SHARE * spread
    is_blurred &= (n_distinct >= _ENOUGH_VALUES) | (usual_rounding > _SLIGHT_ROUNDING * np.maximum(spread, 1))
    loses_units = (n_distinct >= _ENOUGH_VALUES) & (usual_rounding >= _WHOLE_UNIT_ROUNDING)
    loses_units &= np.abs(middle) > 4 * spread
    varies = spread > _FLOAT64_NOISE * np.abs(middle)
    faulty = np.flatnonzero(varies & (is_blurred | loses_units))
    if len(faulty):
        column = faulty[0]
        raise InputError(
            f"{name} column {column} has values near {middle[column]:.10g} that differ by about {spread[column]:.3g}, "
            f"but they are stored as float32, which rounds them by up to {usual_rounding[column]:.3g}: centre the "
            "column by subtracting a constant from it, which changes no probability"
        )


def _sample(rows: Array) -> Float64:
    return rows[:: 1 + len(rows) // _SAMPLE_ROWS].astype(np.float64)


def _distinct_quartiles(values: Float64) -> tuple[Array, Float64, Float64]:
    """Return the number, the median and the interquartile range of each column's distinct values.

    Distinct, so that a placeholder such as 0 for a missing date counts only once.
    """
    ordered = np.sort(values, axis=0)
    ranks = np.cumsum(np.diff(ordered, axis=0, prepend=ordered[:1]) > 0, axis=0)
    last_rank = ranks[-1]

    def value_at(rank: Array) -> Float64:
        return np.asarray(ordered[(ranks >= rank).argmax(axis=0), np.arange(ordered.shape[1])])

    spread = value_at(last_rank - last_rank // 4) - value_at(last_rank // 4)
    return last_rank + 1, value_at(last_rank // 2), spread
