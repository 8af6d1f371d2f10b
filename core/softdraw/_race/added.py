"""The rows added since the index was built, with a copy at one byte a value from which they are bounded."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import read_only, row_chunks
from softdraw._jit.decorators import kernel
from softdraw._race.bounds import Query
from softdraw._race.kernels.byte_rows import ByteRows, products_above


class GrowingRows:
    """Read-only rows at the start of a larger buffer, so that appending seldom copies them."""

    def __init__(self, buffer: Array, size: int, claims: dict[int, object] | None = None) -> None:
        self.rows = read_only(buffer[:size])
        self._buffer = buffer
        self._claims = {} if claims is None else claims

    @classmethod
    def of(cls, rows: Array) -> "GrowingRows":
        return cls(rows, len(rows))

    def extended(self, more: Array) -> "GrowingRows":
        if not len(more):
            return self
        start = len(self.rows)
        stop = len(self.rows) + len(more)
        claim = object()
        # Copies of a model share the buffer, and only the first to append at this place may write there.
        if stop <= len(self._buffer) and self._claims.setdefault(start, claim) is claim:
            self._buffer[start:stop] = more
            return GrowingRows(self._buffer, stop, self._claims)
        buffer = np.empty((stop + stop // 4, *more.shape[1:]), more.dtype)
        buffer[:start] = self.rows
        buffer[start:stop] = more
        return GrowingRows(buffer, stop)


@dataclass(frozen=True, eq=False)
class AddedRows:
    """Immutable. A bound adds |θ| times the length of the copy's error, so by Cauchy-Schwarz it always holds."""

    _features: GrowingRows
    _bytes: GrowingRows
    _row_scales: GrowingRows
    _errors: GrowingRows
    _bias: GrowingRows
    _grid: ByteRows  # with no rows
    _grid_sample: Float32

    @classmethod
    def none(cls, sample: Float32) -> "AddedRows":
        """Return no rows, with a grid for the bytes that suits rows like those of `sample`."""
        values = sample.astype(np.float64)
        spreads = values.std(axis=0)
        column_scales = np.maximum(spreads / (spreads.max() or 1.0), 1e-3)
        grid = ByteRows.on_grid(sample[:0], values.mean(axis=0), column_scales)
        return cls(
            _features=GrowingRows.of(sample[:0].copy()),
            _bytes=GrowingRows.of(grid.values),
            _row_scales=GrowingRows.of(grid.row_scales),
            _errors=GrowingRows.of(np.empty(0)),
            _bias=GrowingRows.of(np.empty(0)),
            _grid=grid,
            _grid_sample=sample,
        )

    def __len__(self) -> int:
        return len(self.bias)

    @property
    def features(self) -> Float32:
        return self._features.rows

    @property
    def bias(self) -> Float64:
        return self._bias.rows

    def extended(self, features: Float32, bias: Float64) -> "AddedRows":
        """Return these rows and more. Only the new ones are coded."""
        values = self._bytes
        scales = self._row_scales
        errors = self._errors
        for rows in row_chunks(*features.shape):
            rounded = ByteRows.on_grid(features[rows], self._grid.origin, self._grid.column_scales)
            values = values.extended(rounded.values)
            scales = scales.extended(rounded.row_scales)
            errors = errors.extended(np.linalg.norm(rounded.decoded() - features[rows], axis=1))
        all_features = self._features.extended(features)
        return AddedRows(all_features, values, scales, errors, self._bias.extended(bias), self._grid, self._grid_sample)

    def with_bias(self, bias: Float64) -> "AddedRows":
        return replace(self, _bias=GrowingRows.of(bias))

    def on_grid_for(self, sample: Float32) -> "AddedRows":
        """Return these rows with the grid for `sample`. They are coded again if that is a new one."""
        if not len(sample) or np.array_equal(sample, self._grid_sample):
            return self
        return AddedRows.none(sample).extended(self.features, self.bias)

    def only(self, kept: Int64) -> "AddedRows":
        columns = ("_features", "_bytes", "_row_scales", "_errors", "_bias")
        shorter: dict[str, Any] = {name: GrowingRows.of(getattr(self, name).rows[kept]) for name in columns}
        return replace(self, **shorter)

    def bounds(self, query: Query, bias: Float64) -> Float64:
        """Return a bound on each row's logit, given the biases as a race sees them."""
        rounded = self._grid._replace(row_scales=self._row_scales.rows, values=self._bytes.rows)
        return _bounds(rounded, self._errors.rows, bias, *query)


@kernel
def _bounds(rows: ByteRows, errors: Float64, bias: Float64, theta: Float64, scale: float, magnitude: float) -> Float64:
    bounds = np.empty(len(errors))
    square = 0.0
    products_above(rows, theta, scale, np.empty(rows.values.shape[1], np.float32), bounds)
    for value in theta:
        square += (value * scale) ** 2
    length = square**0.5
    for row in range(len(bounds)):
        bounds[row] += length * errors[row] + bias[row] * scale + 1e-9 * magnitude
    return bounds
