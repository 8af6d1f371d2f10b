"""The rows added since the index was built, with a copy at one byte a value from which they are bounded."""

from dataclasses import dataclass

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

    def extended(self, more: Array) -> "GrowingRows":
        start = len(self.rows)
        stop = len(self.rows) + len(more)
        claim = object()
        # Copies of a model share the buffer, and only the first to append at this place may write there.
        if stop <= len(self._buffer) and self._claims.setdefault(start, claim) is claim:
            self._buffer[start:stop] = more
            return GrowingRows(self._buffer, stop, self._claims)
        buffer = np.empty((stop + stop // 4, more.shape[1]), more.dtype)
        buffer[:start] = self.rows
        buffer[start:stop] = more
        return GrowingRows(buffer, stop)


@dataclass(frozen=True, eq=False)
class AddedRows:
    """Immutable. A bound adds |θ| times the length of the copy's error, so by Cauchy-Schwarz it always holds."""

    _features: GrowingRows
    _bytes: GrowingRows
    _rounded: ByteRows
    _errors: Float64
    bias: Float64
    _grid_sample: Float32

    @classmethod
    def none(cls, sample: Float32) -> "AddedRows":
        """Return no rows, with a grid for the bytes that suits rows like those of `sample`."""
        values = sample.astype(np.float64)
        spreads = values.std(axis=0)
        column_scales = np.maximum(spreads / (spreads.max() or 1.0), 1e-3)
        rounded = ByteRows.on_grid(sample[:0], values.mean(axis=0), column_scales)
        return cls(
            GrowingRows(sample[:0], 0), GrowingRows(rounded.values, 0), rounded, np.empty(0), np.empty(0), sample
        )

    def __len__(self) -> int:
        return len(self.bias)

    @property
    def features(self) -> Float32:
        return self._features.rows

    def extended(self, features: Float32, bias: Float64) -> "AddedRows":
        """Return these rows and more. Only the new ones are coded."""
        values = self._bytes
        scales = [self._rounded.row_scales]
        errors = [self._errors]
        for rows in row_chunks(*features.shape):
            rounded = ByteRows.on_grid(features[rows], self._rounded.origin, self._rounded.column_scales)
            values = values.extended(rounded.values)
            scales.append(rounded.row_scales)
            errors.append(np.linalg.norm(rounded.decoded() - features[rows], axis=1))
        rounded = self._rounded._replace(row_scales=np.concatenate(scales), values=values.rows)
        all_features = self._features.extended(features) if len(features) else self._features
        all_bias = np.concatenate([self.bias, bias])
        return AddedRows(all_features, values, rounded, np.concatenate(errors), all_bias, self._grid_sample)

    def on_grid_for(self, sample: Float32) -> "AddedRows":
        """Return these rows with the grid for `sample`. They are coded again if that is a new one."""
        if not len(sample) or np.array_equal(sample, self._grid_sample):
            return self
        return AddedRows.none(sample).extended(self.features, self.bias)

    def only(self, kept: Int64) -> "AddedRows":
        features, values = (GrowingRows(rows[kept], len(kept)) for rows in (self.features, self._bytes.rows))
        rounded = self._rounded._replace(row_scales=self._rounded.row_scales[kept], values=values.rows)
        return AddedRows(features, values, rounded, self._errors[kept], self.bias[kept], self._grid_sample)

    def bounds(self, query: Query, bias: Float64) -> Float64:
        """Return a bound on each row's logit, given the biases as a race sees them."""
        return _bounds(self._rounded, self._errors, bias, *query)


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
