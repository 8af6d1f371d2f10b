"""Refuse features whose differences would be lost when they are rounded to float32.

float32 keeps about seven digits. That is plenty, unless a column's values share a large offset, as timestamps do.
"""

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Float64, RowSource

_SAMPLE_ROWS = 256
_CHUNK_VALUES = 1 << 20
# A useful weight makes a column's spread worth a few nats, so this keeps a logit's error under about 0.001.
_MAX_ROUNDING_SHARE = 1e-4
# With fewer distinct values than this, they may lie close together by chance.
_ENOUGH_VALUES = 8
# Rounding under this is harmless among so few values, unless the query's weight is in the thousands.
_SLIGHT_ROUNDING = 1e-6
# A column that varies by less than this share of its size is a constant with float64's own rounding.
_FLOAT64_NOISE = 1e-14
# From here on float32 loses whole units, such as seconds.
_LARGE = 2.0**24
# A column lies far from 0 if its median is this many times its spread.
_FAR_FROM_ZERO = 4
# Among a few hundred values that are spread out, this many hardly ever round to a neighbour's float32.
_MANY_MERGED = 4


class PrecisionCheck:
    """Looks at blocks of finite rows, in their own type, as they arrive. It keeps only a sample of them."""

    def __init__(self) -> None:
        self._usual = _SpacedSample()
        # Sampled apart, since only a few rows may have a value in the column at fault.
        self._large = _SpacedSample()

    def add(self, rows: Array) -> None:
        if np.can_cast(rows.dtype, np.float32):
            return
        self._usual.add(rows)
        step = 1 + _CHUNK_VALUES // rows.shape[1]
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            if chunk.max() >= _LARGE or chunk.min() <= -_LARGE:
                self._large.add(chunk[(np.abs(chunk.astype(np.float64)) >= _LARGE).any(axis=1)])

    def require_precision(self, name: str, others: RowSource | None = None) -> None:
        """Raise an error if float32 would blur a column. `others` are rows that these will be compared with."""
        for sample in (self._usual, self._large):
            if len(sample.rows):
                _require_precision(sample.rows, name, others)


class _SpacedSample:
    """Evenly spaced rows, as float64, from blocks that arrive one after another."""

    def __init__(self) -> None:
        self.rows: Float64 = np.empty((0, 0))
        self._n_seen = 0
        self._step = 1

    def add(self, block: Array) -> None:
        while (self._n_seen + len(block)) // self._step >= _SAMPLE_ROWS:
            self._step *= 2
            self.rows = self.rows[::2]
        taken = np.array(block[-self._n_seen % self._step :: self._step], np.float64)
        if len(taken):
            self.rows = np.concatenate([self.rows, taken]) if len(self.rows) else taken
        self._n_seen += len(block)


def _require_precision(values: Float64, name: str, others: RowSource | None) -> None:
    rounding = np.abs(values - values.astype(np.float32)).max(axis=0)
    if others is not None:
        values = np.concatenate([values, others[:: 1 + others.shape[0] // _SAMPLE_ROWS]])
    ordered = np.sort(values, axis=0)
    n_distinct, middle, spread = _distinct_quartiles(ordered)
    has_enough = n_distinct >= _ENOUGH_VALUES
    # Outliers are rounded by more, but they also lie far from all other values.
    usual_rounding = np.minimum(rounding, 2.0**-23 * np.abs(middle))
    is_blurred = usual_rounding > _MAX_ROUNDING_SHARE * spread
    is_blurred &= has_enough | (usual_rounding > _SLIGHT_ROUNDING * np.maximum(spread, 1))
    # Dates over many years have a wide spread, and yet a weight may tell the latest ones apart by the minute.
    loses_units = has_enough & (usual_rounding >= 1) & (np.abs(middle) > _FAR_FROM_ZERO * spread)
    varies = spread > _FLOAT64_NOISE * np.abs(middle)
    gaps = np.diff(ordered, axis=0)
    is_merged = (np.diff(ordered.astype(np.float32), axis=0) == 0) & (
        gaps > 1e-3 + _FLOAT64_NOISE * np.abs(ordered[1:])
    )
    faulty = np.flatnonzero((varies & (is_blurred | loses_units)) | (is_merged.sum(axis=0) >= _MANY_MERGED))
    if len(faulty):
        column = faulty[0]
        raise InputError(
            f"{name} column {column} has values near {middle[column]:.10g}, but they are stored as float32, which "
            f"rounds them by up to {rounding[column]:.3g} and blurs their differences: centre the column by "
            "subtracting a constant from it, which changes no probability"
        )


def _distinct_quartiles(ordered: Float64) -> tuple[Array, Float64, Float64]:
    """Return the number, the median and the interquartile range of the distinct values in each sorted column.

    Distinct, so that a placeholder such as 0 for a missing date counts only once.
    """
    ranks = np.cumsum(np.diff(ordered, axis=0, prepend=ordered[:1]) > 0, axis=0)
    last_rank = ranks[-1]

    def value_at(rank: Array) -> Float64:
        return np.asarray(ordered[(ranks >= rank).argmax(axis=0), np.arange(ordered.shape[1])])

    spread = value_at(last_rank - last_rank // 4) - value_at(last_rank // 4)
    return last_rank + 1, value_at(last_rank // 2), spread
