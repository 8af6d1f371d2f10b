"""Rows at one byte a value, for the few thousand that every query must read: cluster centres and added rows."""

from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32, Float64
from softdraw._jit import lanes
from softdraw._jit.decorators import bare, bare_inline

STEP = 16
_WIDE = 32
_BYTES_AHEAD = 2048


class ByteRows(NamedTuple):
    """Row i is origin + column_scales · row_scales[i] · values[i]. `values` is padded with zeros to whole steps."""

    origin: Float64
    column_scales: Float64
    row_scales: Float32
    values: Array  # int8

    @classmethod
    def nearest(cls, rows: Float32) -> "ByteRows":
        """Round rows to a grid that suits them. A median and powers of two give no single row away."""
        origin = np.median(rows, axis=0).astype(np.float64)
        reach = np.abs(rows - origin).max(axis=0, initial=1e-300)
        return cls.on_grid(rows, origin, np.exp2(np.ceil(np.log2(reach))))

    @classmethod
    def on_grid(cls, rows: Float32, origin: Float64, column_scales: Float64) -> "ByteRows":
        centred = (rows - origin) / column_scales
        row_scales = (np.abs(centred).max(axis=1, initial=1e-30) / 127).astype(np.float32)
        values = np.zeros((len(rows), padded_width(rows.shape[1])), np.int8)
        values[:, : rows.shape[1]] = np.rint(centred / row_scales[:, None])
        return cls(origin, column_scales, row_scales, values)

    def decoded(self) -> Float64:
        steps = self.values[:, : len(self.origin)] * self.row_scales[:, None].astype(np.float64)
        return np.asarray(self.origin + self.column_scales * steps)


def padded_width(width: int) -> int:
    return -(-width // STEP) * STEP


@bare_inline
def _product(values: Array, start: int, weights: Float32) -> float:
    width = values.shape[1]
    column = 0
    wide = lanes.splat(np.float32(0), _WIDE)
    while column + _WIDE <= width:
        lanes.prefetch(values, start + column + _BYTES_AHEAD)
        some = lanes.convert(lanes.load(values, start + column, _WIDE), np.float32)
        wide = lanes.multiply_add(some, lanes.load(weights, column, _WIDE), wide)
        column += _WIDE
    narrow = lanes.fold(wide)
    if column < width:
        last = lanes.convert(lanes.load(values, start + column, STEP), np.float32)
        narrow = lanes.multiply_add(last, lanes.load(weights, column, STEP), narrow)
    return float(lanes.total(narrow))


@bare
def products_above(rows: ByteRows, theta: Float64, scale: float, weights: Float32, products: Float64) -> None:
    """Write scale · θ·row for each row, plus its worst float32 rounding. `weights` is scratch, one padded row long."""
    common = 0.0
    size = 0.0
    for column in range(len(weights)):
        weights[column] = 0
    for column in range(len(theta)):
        common += theta[column] * scale * rows.origin[column]
        weights[column] = theta[column] * scale * rows.column_scales[column]
        size += abs(weights[column])
    # A term goes through one rounding for each pass of its lane, and a few more.
    rounding = (len(weights) // STEP + 10) * 2.0**-24 * 127 * size
    values = rows.values
    row_scales = rows.row_scales
    for row in range(len(row_scales)):
        products[row] = common + (_product(values, row * len(weights), weights) + rounding) * row_scales[row]
