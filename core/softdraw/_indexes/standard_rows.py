"""Move and scale rows to where search libraries work best, without changing which rows a query prefers."""

import math

import numpy as np

from softdraw._base.types import Float32, Float64, Int64
from softdraw._base.validate import row_chunks

_OUTLIER_DISTANCE = 16  # times the median distance
_MEDIAN_SAMPLE = 1024


def outlying_rows(features: Float32) -> Int64:
    """Return the rows, √N at most, that lie very far from the others.

    One such row can drag the mean so far that float32 no longer tells the centred rows apart.
    """
    middle = np.median(features[:: max(1, len(features) // _MEDIAN_SAMPLE)], axis=0)
    squares = np.concatenate([_squares(features[chunk] - middle) for chunk in row_chunks(*features.shape)])
    far = np.flatnonzero(squares > _OUTLIER_DISTANCE**2 * np.median(squares))
    return np.sort(far[np.argsort(-squares[far], kind="stable")[: math.isqrt(len(features))]])


def standard_rows(features: Float32, outliers: Int64) -> Float32 | None:
    """Return a copy with the outliers at 0, and the rest centred and scaled to a mean squared length of 1.

    Return None if the rest are all the same.
    """
    rows = features.copy()
    n_kept = len(features) - len(outliers)
    rows[outliers] = 0
    rows -= (rows.sum(axis=0, dtype=np.float64) / n_kept).astype(np.float32)
    rows[outliers] = 0
    if (total := float(_squares(rows).sum())) == 0:
        return None
    rows *= np.float64(math.sqrt(n_kept / total))  # for tiny rows the factor exceeds float32's range
    return rows


def _squares(rows: Float32) -> Float64:
    squares: Float64 = np.einsum("ij,ij->i", rows, rows, dtype=np.float64)
    return squares
