"""Exact logits of stored rows, in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._jit import lanes
from softdraw._jit.bundles import Bundle
from softdraw._jit.decorators import bare, bare_inline, kernel
from softdraw._race.kernels.masses import TILE, Envelope, round_up, update_block_mass, update_tile_mass
from softdraw._race.kernels.stored_features import (
    StoredFeatures,
    half_at,
    load_halves,
    n_in_order,
    n_stored,
    widen_place,
)

_LINE = 16  # float32 values in a cache line
_LINES_AHEAD = 64
_ROWS_IN_CACHE = 64
_PAGES_AT_ONCE = 16
_GATHERED_VALUES = 1 << 18  # few enough to stay in the cache


@dataclass(frozen=True, eq=False)
class RowTable(Bundle):
    """A catalogue's rows: first the base rows, which an index covers, and then those of `added`."""

    features: StoredFeatures  # of the base rows
    bias: Float64  # likewise; empty if there is none
    added: Float32
    added_bias: Float64
    shift: float  # taken from every bias, so that a large common part costs no precision

    @classmethod
    def of(cls, features: Float32 | StoredFeatures, bias: Float64 | None = None, shift: float = 0.0) -> "RowTable":
        """Return the table of rows that have had no changes."""
        none = read_only(np.empty(0))
        no_rows = read_only(np.empty((0, features.shape[1]), np.float32))
        return cls(StoredFeatures.of(features), none if bias is None else read_only(bias), no_rows, none, float(shift))

    @property
    def n_base(self) -> int:
        return len(self.features)

    @property
    def n_rows(self) -> int:
        return self.n_base + len(self.added)

    def base_chunks(self, most: int | None = None) -> Iterator[tuple[slice, Float32]]:
        """Yield runs of base rows with their features: the `most` at a time, or fewer if they must be copied."""
        size = most or self.n_base
        if not self.features.is_plain:
            size = min(size, 1 + _GATHERED_VALUES // self.features.shape[1])
        for start in range(0, self.n_base, size):
            rows = slice(start, min(start + size, self.n_base))
            yield rows, read_only(self.features[rows])

    def features_of(self, rows: Int64) -> Float32:
        base = np.minimum(rows, self.n_base - 1)
        found = self.features[base]
        if len(self.added):
            found[rows > base] = self.added[rows[rows > base] - self.n_base]
        return found

    def bias_of(self, rows: Int64) -> Float64:
        base = np.minimum(rows, self.n_base - 1)
        found = self.bias[base] if len(self.bias) else np.zeros(rows.shape)
        if len(self.added):
            found[rows > base] = self.added_bias[rows[rows > base] - self.n_base]
        return found


@bare_inline
def _locate(table: RowTable, row: int) -> tuple[Float32, int, bool]:
    """Return the matrix that holds a row, its place there, and whether it is in the table's `halves` instead."""
    features = table.features
    n_base = n_stored(features)
    if row >= n_base:
        return table.added, row - n_base, False
    place = features.places[row] if len(features.places) else row
    n_first = len(features.floats) + len(features.halves)
    if place >= n_first:
        return features.extra, place - n_first, False
    return features.floats, place, len(features.halves) > 0


@bare_inline
def locate_floats(table: RowTable, row: int, scratch: Float32, spare: int) -> tuple[Float32, int]:
    """Return a matrix that holds a row as float32, and its place there: if need be, the place `spare` of `scratch`.

    Row −1 gives the first row.
    """
    matrix, place, is_half = _locate(table, max(row, 0))
    if is_half:
        widen_place(table.features, place, scratch[spare])
        return scratch, spare
    return matrix, place


@bare_inline
def _bias(table: RowTable, row: int) -> float:
    n_base = n_stored(table.features)
    if row >= n_base:
        return float(table.added_bias[row - n_base])
    return float(table.bias[row]) if len(table.bias) else 0.0


@bare_inline
def dot(matrix: Float32, row: int, vector: Float64) -> float:
    """Return matrix[row] · vector, summed in float64 in an order that depends on the width alone."""
    width = matrix.shape[1]
    wide = lanes.splat(0.0, 16)
    column = 0
    while column + 16 <= width:
        values = lanes.convert(lanes.load(matrix, row * width + column, 16), np.float64)
        wide = lanes.multiply_add(values, lanes.load(vector, column, 16), wide)
        column = lanes.opaque(column + 16)
    return _finish_dot(matrix, row, vector, lanes.total(wide))


@bare
def _dot_halves(features: StoredFeatures, place: int, vector: Float64) -> float:
    """Do as `dot`, for a place of `halves`."""
    width = features.halves.shape[1]
    wide = lanes.splat(0.0, 16)
    column = 0
    while column + 16 <= width:
        values = lanes.convert(load_halves(features, place * width + column), np.float64)
        wide = lanes.multiply_add(values, lanes.load(vector, column, 16), wide)
        column = lanes.opaque(column + 16)
    result = lanes.total(wide)
    while column < width:
        result += half_at(features, place, column) * vector[column]
        column = lanes.opaque(column + 1)
    return float(result)


@bare_inline
def _add_sixteen(sums: Any, matrix: Float32, at: int, weights: Any) -> Any:
    return lanes.multiply_add(lanes.convert(lanes.load(matrix, at, 16), np.float64), weights, sums)


@bare_inline
def _dot_four_rows(matrix: Float32, first: int, vector: Float64, found: Float64) -> None:
    """Write `dot` for four rows in a row, from `first` on, to their places in `found`. Meanwhile fetch later ones."""
    width = matrix.shape[1]
    start = first * width
    one = two = three = four = lanes.splat(0.0, 16)
    column = 0
    while column + 16 <= width:
        for line in range(4):  # the hardware alone stops at each page
            lanes.prefetch(matrix, start + 4 * column + (line + _LINES_AHEAD) * _LINE)
        weights = lanes.load(vector, column, 16)
        one = _add_sixteen(one, matrix, start + column, weights)
        two = _add_sixteen(two, matrix, start + width + column, weights)
        three = _add_sixteen(three, matrix, start + 2 * width + column, weights)
        four = _add_sixteen(four, matrix, start + 3 * width + column, weights)
        column = lanes.opaque(column + 16)
    for number, total in enumerate((lanes.total(one), lanes.total(two), lanes.total(three), lanes.total(four))):
        found[np.uint64(first + number)] = _finish_dot(matrix, first + number, vector, total)


@bare_inline
def _add_to_four(sums: Any, matrix: Float32, at: int, weights: Any) -> Any:
    values = lanes.convert(lanes.load(matrix, at, 16), np.float64)
    return (
        lanes.multiply_add(values, weights[0], sums[0]),
        lanes.multiply_add(values, weights[1], sums[1]),
        lanes.multiply_add(values, weights[2], sums[2]),
        lanes.multiply_add(values, weights[3], sums[3]),
    )


@bare_inline
def _dot_block(matrix: Float32, row: int, vectors: Float64, first: int, found: Float64) -> None:
    """Write `dot` of two rows with four vectors, from `row` and `first` on. Each value is loaded and widened once."""
    width = matrix.shape[1]
    zeros = lanes.splat(0.0, 16)
    upper = lower = (zeros, zeros, zeros, zeros)
    column = 0
    while column + 16 <= width:
        weights = (
            lanes.load(vectors, first * width + column, 16),
            lanes.load(vectors, (first + 1) * width + column, 16),
            lanes.load(vectors, (first + 2) * width + column, 16),
            lanes.load(vectors, (first + 3) * width + column, 16),
        )
        upper = _add_to_four(upper, matrix, row * width + column, weights)
        lower = _add_to_four(lower, matrix, (row + 1) * width + column, weights)
        column = lanes.opaque(column + 16)
    for number in range(4):
        vector = vectors[first + number]
        found[first + number, row] = _finish_dot(matrix, row, vector, lanes.total(upper[number]))
        found[first + number, row + 1] = _finish_dot(matrix, row + 1, vector, lanes.total(lower[number]))


@bare
def _dot_rows(matrix: Float32, first: int, stop: int, vector: Float64, found: Float64) -> None:
    """Write `dot` for a run of rows, to their places in `found`."""
    n_left_over = (stop - first) % 4
    for row in range(first, stop - n_left_over, 4):
        _dot_four_rows(matrix, row, vector, found)
    for row in range(stop - n_left_over, stop):
        found[row] = dot(matrix, row, vector)


@bare_inline
def _finish_dot(matrix: Float32, row: int, vector: Float64, result: float) -> float:
    """Add the columns after the last whole 16."""
    width = matrix.shape[1]
    start = row * width
    column = width // 16 * 16
    if column + 4 <= width:
        narrow = lanes.splat(0.0, 4)
        while column + 4 <= width:
            values4 = lanes.convert(lanes.load(matrix, start + column, 4), np.float64)
            narrow = lanes.multiply_add(values4, lanes.load(vector, column, 4), narrow)
            column = lanes.opaque(column + 4)
        result += lanes.total(narrow)
    while column < width:
        result += matrix[row, column] * vector[column]
        column = lanes.opaque(column + 1)
    return result


@bare_inline
def _fetch(matrix: Array, row: int, line: int) -> None:
    """`line` is the number of the matrix's values in a cache line."""
    column = 0
    while column < matrix.shape[1] + line - 1:
        lanes.prefetch(matrix, row * matrix.shape[1] + column)
        column = lanes.opaque(column + line)


@bare_inline
def fetch_row(table: RowTable, row: int) -> None:
    if row >= 0:
        matrix, place, is_half = _locate(table, row)
        if is_half:
            _fetch(table.features.halves, place, 2 * _LINE)
        else:
            _fetch(matrix, place, _LINE)
        if row < len(table.bias):
            lanes.prefetch(table.bias, row)


@bare_inline
def rows_ahead(table: RowTable) -> int:
    """Return how many places ahead of the row in use to fetch one."""
    return int(1 + _LINES_AHEAD // (1 + table.added.shape[1] // _LINE))


@bare_inline
def fetch_ahead(table: RowTable, rows: Int64, at: int) -> None:
    """Fetch `rows[at]`, if there is one. Call this for each place in turn.

    Now and then it touches the next few rows as well, so that their misses in the page tables' cache (TLB) overlap.
    """
    if at % _PAGES_AT_ONCE == 0:
        for later in range(at, min(at + _PAGES_AT_ONCE, len(rows))):
            matrix, place, is_half = _locate(table, max(rows[later], 0))
            if not is_half:
                lanes.prefetch(matrix, place * matrix.shape[1])
    if at < len(rows):
        fetch_row(table, rows[at])


@bare
def multiply_into(matrix: Float32, vectors: Float64, found: Float64) -> None:
    """Write `vectors @ matrix.T`. Each entry is that of `dot`, whatever the number of vectors."""
    n_in_blocks = len(vectors) // 4 * 4 if len(matrix) % 2 == 0 else 0
    for top in range(0, len(matrix), _ROWS_IN_CACHE):
        bottom = min(top + _ROWS_IN_CACHE, len(matrix))
        for first in range(0, n_in_blocks, 4):
            for row in range(top, bottom, 2):
                _dot_block(matrix, row, vectors, first, found)
        for number in range(n_in_blocks, len(vectors)):
            _dot_rows(matrix, top, bottom, vectors[number], found[number])


@bare_inline
def _product(table: RowTable, row: int, theta: Float64) -> float:
    matrix, place, is_half = _locate(table, row)
    return _dot_halves(table.features, place, theta) if is_half else dot(matrix, place, theta)


@bare_inline
def logit_of(table: RowTable, row: int, theta: Float64, scale: float) -> float:
    """Return one row's logit, without fetching it first."""
    return (_product(table, row, theta) + (_bias(table, row) - table.shift)) * scale


@bare
def products_into(table: RowTable, rows: Int64, theta: Float64, found: Float64) -> None:
    """Write θ·x for each row but −1. Rows are fetched well ahead, since waiting for them is the main cost."""
    ahead = rows_ahead(table)
    for at in range(-ahead, len(rows)):
        fetch_ahead(table, rows, at + ahead)
        if at >= 0 and rows[at] >= 0:
            found[at] = _product(table, rows[at], theta)


@bare
def score_into(table: RowTable, rows: Int64, theta: Float64, scale: float, logits: Float64) -> None:
    """Write each row's logit, or −inf for row −1."""
    products_into(table, rows, theta, logits)
    for at in range(len(rows)):
        logits[at] = (logits[at] + (_bias(table, rows[at]) - table.shift)) * scale if rows[at] >= 0 else -np.inf


@kernel
def score(table: RowTable, rows: Int64, theta: Float64, scale: float) -> Float64:
    """Return (θ·x + b − shift) · scale for each of `rows`."""
    logits = np.empty(len(rows))
    score_into(table, rows, theta, scale, logits)
    return logits


@kernel
def score_parts(table: RowTable, rows: Int64, theta: Float64, scale: float) -> tuple[Float64, Float64]:
    """Return θ·x · scale and the bias for each of `rows`: 0 and −inf for row −1."""
    products = np.empty(len(rows))
    biases = np.empty(len(rows))
    n_first = 0
    while n_first < min(len(rows), n_in_order(table.features)) and rows[n_first] == n_first:
        n_first += 1
    _dot_rows(table.features.floats, 0, n_first, theta, products)
    products_into(table, rows[n_first:], theta, products[n_first:])
    for at in range(len(rows)):
        products[at], biases[at] = (products[at] * scale, _bias(table, rows[at])) if rows[at] >= 0 else (0.0, -np.inf)
    return products, biases


@kernel
def score_rows(features: Float32, rows: Int64, query: Float64) -> Float64:
    """Return `features[rows] @ query`, without copying the rows."""
    scores = np.empty(len(rows))
    ahead = 1 + _LINES_AHEAD // (1 + features.shape[1] // _LINE)
    for at in range(-ahead, len(rows)):
        if at + ahead < len(rows):
            _fetch(features, rows[at + ahead], _LINE)
        if at >= 0:
            scores[at] = dot(features, rows[at], query)
    return scores


@kernel
def score_all(table: RowTable, theta: Float64, scale: float) -> Float64:
    """Return `score` for every row."""
    n_first = n_in_order(table.features)
    n_rows = n_stored(table.features) + len(table.added)
    logits = np.empty(n_rows)
    _dot_rows(table.features.floats, 0, n_first, theta, logits)
    for row in range(n_first):
        logits[row] = (logits[row] + (_bias(table, row) - table.shift)) * scale
    score_into(table, np.arange(n_first, n_rows), theta, scale, logits[n_first:])
    return logits


@kernel
def products(features: Float32, theta: Float64, scale: float) -> Float32:
    """Return features · θ · scale in float32.

    Unlike BLAS, this rounds the same way whatever the batch and the threads, and is quick on narrow rows.
    """
    n_rows, width = features.shape
    found = np.empty(n_rows, np.float32)
    weights = np.zeros(width + 8, np.float32)
    for column in range(width):
        weights[column] = theta[column] * scale
    # A load may run on into the next rows, where it meets weights of 0. The last rows have none after them.
    n_quick = max(n_rows - 8, 0) // 4 * 4
    for row in range(0, n_quick, 4):
        first = second = third = fourth = lanes.splat(np.float32(0), 8)
        column = 0
        while column < width:
            at = row * width + column
            some = lanes.load(weights, column, 8)
            for line in (0, _LINE):
                lanes.prefetch(features, (row + 4) * width + 4 * column + line + _LINES_AHEAD * _LINE)
            first = lanes.multiply_add(lanes.load(features, at, 8), some, first)
            second = lanes.multiply_add(lanes.load(features, at + width, 8), some, second)
            third = lanes.multiply_add(lanes.load(features, at + 2 * width, 8), some, third)
            fourth = lanes.multiply_add(lanes.load(features, at + 3 * width, 8), some, fourth)
            column = lanes.opaque(column + 8)
        sums = lanes.concatenate(lanes.concatenate(first, second), lanes.concatenate(third, fourth))
        lanes.store(found, row, lanes.pair_sums(lanes.pair_sums(lanes.pair_sums(sums))))
    for row in range(n_quick, n_rows):
        found[row] = dot(features, row, theta) * scale
    return found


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
