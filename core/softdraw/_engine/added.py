"""Bounds on the rows added since the index was built, from a copy of them at one byte a value."""

import numpy as np

from softdraw._base.jit import kernel
from softdraw._base.types import Float64
from softdraw._base.validate import read_only
from softdraw._engine.envelope import Query
from softdraw._kernels.byte_rows import ByteRows, products_above
from softdraw._kernels.scoring import RowTable


class AddedRows:
    """Each bound adds |θ| times the length of the copy's rounding error, so by Cauchy-Schwarz it always holds."""

    def __init__(self, table: RowTable) -> None:
        rounded = ByteRows.nearest(table.added)
        self._rounded = ByteRows(*(read_only(array) for array in rounded._asdict().values()))
        errors = rounded.decoded()
        errors -= table.added
        self._errors = np.sqrt(np.einsum("ij,ij->i", errors, errors))
        with np.errstate(over="ignore"):
            self._bias = table.bias[len(table.features) :] - table.shift

    def bounds(self, query: Query) -> Float64:
        return _bounds(self._rounded, self._errors, self._bias, *query)


@kernel
def _bounds(rows: ByteRows, errors: Float64, bias: Float64, theta: Float64, scale: float, magnitude: float) -> Float64:
    bounds, square = np.empty(len(errors)), 0.0
    products_above(rows, theta, scale, np.empty(rows.values.shape[1], np.float32), bounds)
    for value in theta:
        square += (value * scale) ** 2
    length = square**0.5
    for row in range(len(bounds)):
        bounds[row] += length * errors[row] + bias[row] * scale + 1e-9 * magnitude
    return bounds
