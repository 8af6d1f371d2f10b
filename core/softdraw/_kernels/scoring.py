"""Exact logits of stored rows, in float64."""

import math
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.jit import bare, bare_inline, kernel
from softdraw._base.types import Float32, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._kernels import lanes
from softdraw._kernels.masses import TILE, Envelope, round_up, update_block_mass, update_tile_mass

_LINE = 16  # float32 values in a cache line
_LINES_AHEAD = 64


class RowTable(NamedTuple):
    """A catalogue's rows: first those of `features`, then those of `added`."""

    features: Float32
    added: Float32
    bias: Float64  # by row, −inf for a removed one; empty if there is none
    shift: float  # taken from every bias, so that a large common part costs no precision

    @classmethod
    def of(cls, features: Float32, bias: Float64 | None = None) -> "RowTable":
        """Return the table of rows that have had no changes."""
        features = read_only(features)
        return cls(features, features[:0], read_only(np.empty(0) if bias is None else bias), 0.0)


@bare_inline
def dot(matrix: Float32, row: int, vector: Float64) -> float:
    """Return matrix[row] · vector, summed in float64 in an order that depends on the width alone."""
    width = matrix.shape[1]
    start, column, result = row * width, 0, 0.0
    if width >= 16:
        wide = lanes.splat(0.0, 16)
        while column + 16 <= width:
            values = lanes.convert(lanes.load(matrix, start + column, 16), np.float64)
            wide = lanes.multiply_add(values, lanes.load(vector, column, 16), wide)
            column += 16
        result = lanes.total(wide)
    if column + 4 <= width:
        narrow = lanes.splat(0.0, 4)
        while column + 4 <= width:
            values4 = lanes.convert(lanes.load(matrix, start + column, 4), np.float64)
            narrow = lanes.multiply_add(values4, lanes.load(vector, column, 4), narrow)
            column += 4
        result += lanes.total(narrow)
    while column < width:
        result += matrix[row, column] * vector[column]
        column += 1
    return result


@bare_inline
def _logit(table: RowTable, row: int, theta: Float64, scale: float) -> float:
    n_base = len(table.features)
    product = dot(table.features, row, theta) if row < n_base else dot(table.added, row - n_base, theta)
    return (product + (table.bias[row] - table.shift) if len(table.bias) else product) * scale


@bare_inline
def fetch_row(table: RowTable, row: int) -> None:
    width = table.features.shape[1]
    if 0 <= row < len(table.features):
        for column in range(0, width + _LINE - 1, _LINE):
            lanes.prefetch(table.features, row * width + column)
        if len(table.bias):
            lanes.prefetch(table.bias, row)


@bare_inline
def fetch_ahead(matrix: Float32, row: int) -> None:
    """Fetch a row's worth of what a pass in order will soon read. The hardware alone stops at each page."""
    width = matrix.shape[1]
    for column in range(0, width, _LINE):
        lanes.prefetch(matrix, row * width + column + _LINES_AHEAD * _LINE)


@bare
def score_into(table: RowTable, rows: Int64, theta: Float64, scale: float, logits: Float64) -> None:
    """Write each row's logit, or −inf for row −1. Rows are fetched well ahead, since waiting for them is the cost."""
    ahead = 1 + _LINES_AHEAD // (1 + table.features.shape[1] // _LINE)
    for at in range(-ahead, len(rows)):
        if at + ahead < len(rows):
            fetch_row(table, rows[at + ahead])
        if at >= 0:
            logits[at] = _logit(table, rows[at], theta, scale) if rows[at] >= 0 else -np.inf


@kernel
def score(table: RowTable, rows: Int64, theta: Float64, scale: float) -> Float64:
    """Return (θ·x + b − shift) · scale for each of `rows`."""
    logits = np.empty(len(rows))
    score_into(table, rows, theta, scale, logits)
    return logits


@kernel
def score_parts(table: RowTable, rows: Int64, theta: Float64, scale: float) -> tuple[Float64, Float64]:
    """Return θ·x · scale and the bias for each of `rows`: 0 and −inf for row −1."""
    products, biases = np.empty(len(rows)), np.zeros(len(rows))
    score_into(RowTable(table.features, table.added, table.bias[:0], 0.0), rows, theta, scale, products)
    for at in range(len(rows)):
        if rows[at] < 0:
            products[at], biases[at] = 0.0, -np.inf
        elif len(table.bias):
            biases[at] = table.bias[rows[at]]
    return products, biases


@kernel
def score_rows(features: Float32, rows: Int64, query: Float64) -> Float64:
    """Return `features[rows] @ query`, without copying the rows."""
    scores = np.empty(len(rows))
    score_into(RowTable(features, features[:0], scores[:0], 0.0), rows, query, 1.0, scores)
    return scores


@kernel
def score_range(table: RowTable, start: Any, stop: int, theta: Float64, scale: float) -> Float64:
    """Return `score` for a run of rows."""
    logits = np.empty(stop - start)
    for row in range(start, stop):
        fetch_ahead(table.features, row)
        logits[row - start] = _logit(table, row, theta, scale)
    return logits


@kernel
def products(features: Float32, theta: Float64, scale: float) -> Float32:
    """Return features · θ · scale in float32.

    Unlike BLAS, this rounds the same way whatever the batch and the threads, and is quick on narrow rows.
    """
    n_rows, width = features.shape
    found, weights = np.empty(n_rows, np.float32), np.zeros(width + 8, np.float32)
    for column in range(width):
        weights[column] = theta[column] * scale
    # A load may run on into the next rows, where it meets weights of 0. The last rows have none after them.
    n_quick = max(n_rows - 8, 0) // 4 * 4
    for row in range(0, n_quick, 4):
        first = second = third = fourth = lanes.splat(np.float32(0), 8)
        for column in range(0, width, 8):
            at, some = row * width + column, lanes.load(weights, column, 8)
            for line in (0, _LINE):
                lanes.prefetch(features, (row + 4) * width + 4 * column + line + _LINES_AHEAD * _LINE)
            first = lanes.multiply_add(lanes.load(features, at, 8), some, first)
            second = lanes.multiply_add(lanes.load(features, at + width, 8), some, second)
            third = lanes.multiply_add(lanes.load(features, at + 2 * width, 8), some, third)
            fourth = lanes.multiply_add(lanes.load(features, at + 3 * width, 8), some, fourth)
        sums = lanes.concatenate(lanes.concatenate(first, second), lanes.concatenate(third, fourth))
        lanes.store(found, row, lanes.pair_sums(lanes.pair_sums(lanes.pair_sums(sums))))
    for row in range(n_quick, n_rows):
        found[row] = dot(features, row, theta) * scale
    return found


@kernel
def logit_spread(table: RowTable, theta: Float64, scale: float) -> float:
    """Return the standard deviation of the logits of a few rows."""
    logits = score_range(table, np.int64(0), len(table.features), theta, scale)
    mean, square = 0.0, 0.0
    for logit in logits:
        mean += logit / len(logits)
    for logit in logits:
        square += (logit - mean) ** 2 / len(logits)
    return math.sqrt(square)


@kernel
def list_rows(envelope: Envelope, first_block: int, rows: Int64, bounds: Float64) -> None:
    """Fill the listed slots, from `first_block` on, with these rows and their bounds."""
    for at in range(len(envelope.listed_rows)):
        envelope.listed_rows[at] = rows[at] if at < len(rows) else -1
        envelope.upper[envelope.first_listed + at] = round_up(bounds[at] if at < len(rows) else -np.inf)
    for tile in range(envelope.first_listed // TILE, envelope.block_tiles[-1]):
        update_tile_mass(envelope, tile)
    for block in range(first_block, len(envelope.block_flat)):
        update_block_mass(envelope, block)
