"""How far each row lies from its copy. Reading the copy would double the time, so a hash shows which rows are equal.

The hash is NH (Black et al., 1999) under two random keys. Two different rows share it with a chance of at most 2⁻⁶⁴.
"""

from typing import Any, NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32, Float64
from softdraw._jit import lanes
from softdraw._jit.decorators import bare, bare_inline, kernel

_VALUES_AHEAD = 1024


class RowHashes(NamedTuple):
    """The hashes of some rows, and the keys that made them."""

    values: Array  # uint64 (N, 2)
    keys: Array  # uint32 (2, padded width)

    @classmethod
    def of(cls, rows: Float32, random: np.random.Generator) -> "RowHashes":
        keys = random.integers(2**32, size=(2, rows.shape[1] + 16), dtype=np.uint32)
        return cls(_hashes(rows, keys), keys)


NO_HASHES = RowHashes(np.empty((0, 2), np.uint64), np.empty((2, 0), np.uint32))


def squared_distances(copy: Float32, rows: Float32, hashes: RowHashes) -> Float64:
    """Return |copy[i] − rows[i]|² for each i. `hashes` are those of the copy, or `NO_HASHES`."""
    return _squared_distances(copy, rows, hashes.values, hashes.keys)


@kernel
def _hashes(rows: Float32, keys: Array) -> Array:
    hashes = np.empty((len(rows), 2), np.uint64)
    last_values = np.zeros(16, np.float32)
    for row in range(len(rows)):
        hashes[row, 0], hashes[row, 1] = _hash(rows, row, keys, last_values)
    return hashes


@kernel
def _squared_distances(copy: Float32, rows: Float32, hashes: Array, keys: Array) -> Float64:
    distances = np.zeros(len(rows))
    last_values = np.zeros(16, np.float32)
    for row in range(len(rows)):
        if not len(hashes) or _hash(rows, row, keys, last_values) != (hashes[row, 0], hashes[row, 1]):
            distances[row] = _squared_distance(copy, rows, row)
    return distances


@bare
def _hash(rows: Float32, row: int, keys: Array, last_values: Float32) -> tuple[np.uint64, np.uint64]:
    """`last_values` is scratch that starts as zeros, which pad the row to a multiple of 16."""
    width = rows.shape[1]
    n_whole = width // 16 * 16
    first = second = lanes.splat(np.uint64(0), 8)
    for column in range(0, n_whole, 16):
        lanes.prefetch(rows, row * width + column + _VALUES_AHEAD)
        values = lanes.load(rows, row * width + column, 16)
        first = first + _keyed_products(values, keys, 0, column)
        second = second + _keyed_products(values, keys, 1, column)
    if n_whole < width:
        for column in range(n_whole, width):
            last_values[column - n_whole] = rows[row, column]
        values = lanes.load(last_values, 0, 16)
        first = first + _keyed_products(values, keys, 0, n_whole)
        second = second + _keyed_products(values, keys, 1, n_whole)
    return lanes.total(first), lanes.total(second)


@bare_inline
def _keyed_products(values: Any, keys: Array, key: int, column: int) -> Any:
    """Add the key to the values' bits, and multiply each pair of neighbours."""
    keyed = lanes.reinterpret(values, np.uint32) + lanes.load(keys, key * keys.shape[1] + column, 16)
    pairs = lanes.reinterpret(keyed, np.uint64)
    return (pairs & 0xFFFFFFFF) * (pairs >> 32)


@bare
def _squared_distance(first: Float32, second: Float32, row: int) -> float:
    width = first.shape[1]
    n_whole = width // 16 * 16
    squares = lanes.splat(0.0, 16)
    for at in range(row * width, row * width + n_whole, 16):
        gaps = lanes.convert(lanes.load(first, at, 16) - lanes.load(second, at, 16), np.float64)
        squares = lanes.multiply_add(gaps, gaps, squares)
    total = lanes.total(squares)
    for column in range(n_whole, width):
        total += np.float64(first[row, column] - second[row, column]) ** 2
    return float(total)
