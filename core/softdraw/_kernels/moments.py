"""The weighted mean of sampled rows and its variance, in one pass over them."""

import numpy as np

from softdraw._jit import bare, kernel
from softdraw._kernels.scoring import Table, fetch_row
from softdraw._types import Float32, Float64, Int64


@bare
def _add_exact(values: Float32, weight: float, origin: Float64, sums: Float64) -> None:
    for column in range(len(values)):
        sums[column] += weight * (values[column] - origin[column])


@bare
def _add_sampled(values: Float32, weight: float, rise: float, origin: Float64, sums: Float64, parts: Float64) -> None:
    previous, squares, crossed = parts[0], parts[1], parts[2]
    for column in range(len(values)):
        term = weight * (values[column] - origin[column])
        step = term - previous[column]
        sums[column] += term
        previous[column] = term
        squares[column] += step * step
        crossed[column] += step * rise


@kernel
def weighted_mean(table: Table, rows: Int64, weights: Float64, n_exact: int) -> tuple[Float64, Float64]:
    """Return m = Σ w x / Σ w, and by column the variance of Σ w (x − m) over the rows after the first `n_exact`.

    Each of those is the one sample of its stratum, so the variance is half the sum of squared successive steps. Rows
    are measured from the heaviest one, which is near m, so that little cancels when m is taken off at the end.
    """
    n_base, width = table.features.shape
    origin, sums, parts = np.zeros(width), np.zeros(width), np.zeros((3, width))
    heaviest, total = 0, 0.0
    for at in range(len(rows)):
        heaviest, total = at if weights[at] > weights[heaviest] else heaviest, total + weights[at]
    if total == 0:
        return origin, sums
    row = rows[heaviest]
    values = table.features[row] if row < n_base else table.added[row - n_base]
    for column in range(width):
        origin[column] = values[column]
    last, rises = 0.0, 0.0
    for at in range(len(rows) + 1):  # the steps start from nothing and end at nothing
        if at + 3 < len(rows):
            fetch_row(table, rows[at + 3])
        weight = weights[at] if at < len(rows) else 0.0
        if weight != 0:
            values = table.features[rows[at]] if rows[at] < n_base else table.added[rows[at] - n_base]
        if at < n_exact:
            _add_exact(values, weight, origin, sums)
        else:
            _add_sampled(values, weight, weight - last, origin, sums, parts)
            last, rises = weight, rises + (weight - last) ** 2
    for column in range(width):
        offset = sums[column] / total
        origin[column] += offset
        sums[column] = max(0.5 * (parts[1, column] - offset * (2 * parts[2, column] - offset * rises)), 0.0)
    return origin, sums
