"""The weighted mean of sampled rows and its variance, in one pass over them; and other moments."""

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._jit import lanes
from softdraw._jit.decorators import bare, kernel
from softdraw._race.kernels.scoring import RowTable, fetch_row, locate_floats

ROUGH_MEAN_ERROR = 1.5
"""Unless E[x] must be precise, its error is at most about this many times `rtol` of the rows' spread around it."""


@bare
def add_weighted_row(table: RowTable, row: int, weight: float, sums: Float64, scratch: Float32) -> None:
    """Add weight · x to `sums`. `scratch` has room for one row."""
    matrix, place = locate_floats(table, row, scratch, 0)
    values = matrix[place]
    column = 0
    while column + 16 <= len(values):
        some = lanes.convert(lanes.load(values, column, 16), np.float64)
        lanes.store(sums, column, lanes.multiply_add(some, weight, lanes.load(sums, column, 16)))
        column = lanes.opaque(column + 16)
    while column < len(values):
        sums[column] += weight * values[column]
        column = lanes.opaque(column + 1)


@bare
def _add_one(table: RowTable, row: int, weight: float, origin: Float64, sums: Float64, scratch: Float32) -> None:
    matrix, place = locate_floats(table, row, scratch, 0)
    values = matrix[place]
    for column in range(len(values)):
        sums[column] += weight * (values[column] - origin[column])


@bare
def _add_pair(
    table: RowTable,
    rows: tuple[int, int],
    weights: tuple[float, float],
    origin: Float64,
    parts: Float64,
    scratch: Float32,
) -> None:
    """Row −1, whose weight is 0, reads the first row."""
    sums = parts[0]
    squares = parts[1]
    crossed = parts[2]
    one_matrix, one_place = locate_floats(table, rows[0], scratch, 0)
    other_matrix, other_place = locate_floats(table, rows[1], scratch, 1)
    one = one_matrix[one_place]
    other = other_matrix[other_place]
    rise = weights[0] - weights[1]
    n_whole = len(origin) // 8 * 8
    for column in range(0, n_whole, 8):
        centre = lanes.load(origin, column, 8)
        firsts = (lanes.convert(lanes.load(one, column, 8), np.float64) - centre) * weights[0]
        seconds = (lanes.convert(lanes.load(other, column, 8), np.float64) - centre) * weights[1]
        steps = firsts - seconds
        lanes.store(sums, column, lanes.load(sums, column, 8) + (firsts + seconds))
        lanes.store(squares, column, lanes.multiply_add(steps, steps, lanes.load(squares, column, 8)))
        lanes.store(crossed, column, lanes.multiply_add(steps, rise, lanes.load(crossed, column, 8)))
    for column in range(n_whole, len(origin)):
        first = weights[0] * (one[column] - origin[column])
        second = weights[1] * (other[column] - origin[column])
        sums[column] += first + second
        squares[column] += (first - second) ** 2
        crossed[column] += (first - second) * rise


@kernel
def weighted_mean(table: RowTable, rows: Int64, weights: Float64, n_exact: int) -> tuple[Float64, Float64]:
    """Return m = Σ w x / Σ w, and by column the variance of Σ w (x − m) over the rows after the first `n_exact`.

    Each of those is the one sample of its stratum, so the variance is the sum of squared differences within pairs.
    Rows are measured from the heaviest one, which is near m, so that little cancels when m is taken off at the end.
    """
    width = table.added.shape[1]
    scratch = np.empty((2, width), np.float32)
    mean = np.zeros(width)
    variance = np.zeros(width)
    parts = np.zeros((3, width))
    heaviest = 0
    total = 0.0
    squares = 0.0
    for at in range(len(rows)):
        heaviest = at if weights[at] > weights[heaviest] else heaviest
        total += weights[at]
    if total == 0:
        return mean, variance
    _add_one(table, rows[heaviest], 1.0, variance, mean, scratch)
    for at in range(n_exact):
        fetch_row(table, rows[min(at + 3, len(rows) - 1)])
        if weights[at] != 0:
            _add_one(table, rows[at], weights[at], mean, parts[0], scratch)
    for at in range(n_exact, len(rows), 2):
        for ahead in range(at + 4, min(at + 6, len(rows))):
            fetch_row(table, rows[ahead])
        other = min(at + 1, len(rows) - 1)
        both = weights[at], weights[other] if other > at else 0.0
        _add_pair(table, (rows[at], rows[other]), both, mean, parts, scratch)
        squares += (both[0] - both[1]) ** 2
    for column in range(width):
        offset = parts[0, column] / total
        mean[column] += offset
        variance[column] = max(parts[1, column] - offset * (2 * parts[2, column] - offset * squares), 0.0)
    return mean, variance


@kernel
def gap_moments(logits: Array, weights: Array, top: float) -> tuple[float, float, float]:
    """Return Σ w, and the weighted mean and variance of top − logit, in float64. Rows of weight 0 count for nothing."""
    total = 0.0
    gaps = 0.0
    squares = 0.0
    for at in range(len(logits)):
        weight = np.float64(weights[at])
        gap = top - np.float64(logits[at]) if weight > 0 else 0.0
        total += weight
        gaps += weight * gap
        squares += weight * gap * gap
    if total == 0:
        return 0.0, 0.0, 0.0
    mean = gaps / total
    return total, mean, max(squares / total - mean * mean, 0.0)


@kernel
def column_powers(features: Float32, origin: Float64) -> Float64:
    """Return Σ (x − origin)^p over the rows, for p = 1, 2 and 4: shape (3, d)."""
    sums = np.zeros((3, features.shape[1]))
    firsts = sums[0]
    seconds = sums[1]
    fourths = sums[2]
    for row in range(len(features)):
        for column in range(features.shape[1]):
            gap = features[row, column] - origin[column]
            firsts[column] += gap
            seconds[column] += gap * gap
            fourths[column] += (gap * gap) * (gap * gap)
    return sums
