"""Rows at one byte a value, for the few thousand that every query must read: cluster centres and added rows."""

from typing import Any, NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32, Float64
from softdraw._jit import lanes
from softdraw._jit.decorators import bare, bare_inline

STEP = 16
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
def merge_sums(first: Any, second: Any) -> Any:
    """Return one vector like each of these. Its first half sums to the total of `first`, and the rest to `second`'s."""
    return lanes.pair_sums(lanes.concatenate(first, second))


@bare_inline
def _add_step(sums: Any, values: Array, at: int, weights: Any) -> Any:
    return lanes.multiply_add(lanes.convert(lanes.load(values, at, STEP), np.float32), weights, sums)


@bare_inline
def _four_products(values: Array, first_row: int, weights: Float32) -> Any:
    """Return the products of four rows, from `first_row` on. The last row stands in for any past the end."""
    width = values.shape[1]
    last = (len(values) - 1) * width
    start = first_row * width
    one = two = three = four = lanes.splat(np.float32(0), STEP)
    column = 0
    while True:
        lanes.prefetch(values, start + 4 * column + _BYTES_AHEAD)
        some = lanes.load(weights, column, STEP)
        one = _add_step(one, values, start + column, some)
        two = _add_step(two, values, min(start + width, last) + column, some)
        three = _add_step(three, values, min(start + 2 * width, last) + column, some)
        four = _add_step(four, values, min(start + 3 * width, last) + column, some)
        column = lanes.opaque(column + STEP)
        if column == width:
            return lanes.pair_sums(lanes.pair_sums(merge_sums(merge_sums(one, two), merge_sums(three, four))))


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
    row_scales = rows.row_scales
    n_in_fours = len(row_scales) // 4 * 4
    for first in range(0, len(row_scales), 4):
        found = lanes.convert(_four_products(rows.values, first, weights), np.float64) + rounding
        if first < n_in_fours:
            lanes.store(products, first, found * lanes.convert(lanes.load(row_scales, first, 4), np.float64) + common)
            continue
        for row in range(first, len(row_scales)):
            products[row] = lanes.lane(found, row - first) * row_scales[row] + common
