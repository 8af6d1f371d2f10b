"""64-bit hashes of items. Saved folders and users' logs hold their sums, so these functions must never change."""

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._jit.decorators import inline, kernel


@inline
def _mix(bits: np.uint64) -> np.uint64:
    """The finaliser of SplitMix64."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@kernel
def hash_rows(features: Float32) -> Array:
    """Return a uint64 hash of each row. −0.0 counts as 0.0."""
    n_rows, width = features.shape
    flips = np.empty(width, np.uint32)
    factors = np.empty(width, np.uint32)
    hashes = np.empty(n_rows, np.uint64)
    for column in range(width):
        key = _mix(np.uint64(column))
        flips[column] = np.uint32(key >> np.uint64(32))
        factors[column] = np.uint32(key | np.uint64(1))
    for row in range(n_rows):
        combined = np.uint64(0)
        for column in range(width):
            bits = np.float32(features[row, column] + np.float32(0)).view(np.uint32)
            combined += np.uint64(np.uint32(bits ^ flips[column])) * np.uint64(factors[column])
        hashes[row] = _mix(combined)
    return hashes


@kernel
def sum_of_hashes(row_hashes: Array, bias: Float64, ids: Array) -> int:
    """Return the sum, modulo 2^64, of a hash of each row's hash with its bias and its uint64 id."""
    total = np.uint64(0)
    for row in range(len(row_hashes)):
        total += _mix(_mix(row_hashes[row] ^ np.float64(bias[row] + 0.0).view(np.uint64)) ^ ids[row])
    return total  # type: ignore[return-value]


@kernel
def sum_of_value_hashes(values: Array, salt: np.uint64, ids: Array) -> int:
    """Return the sum, modulo 2^64, of a hash of each uint64 value with `salt` and its uint64 id."""
    total = np.uint64(0)
    for row in range(len(values)):
        total += _mix(_mix(_mix(values[row]) ^ salt) ^ ids[row])
    return total  # type: ignore[return-value]


@kernel
def text_hashes(text: Array, offsets: Int64) -> Array:
    """Return a uint64 hash of each run of bytes `text[offsets[i]:offsets[i + 1]]`."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        state = np.uint64(0xCBF29CE484222325)
        for at in range(offsets[row], offsets[row + 1]):
            state = _mix(state ^ np.uint64(text[at]))
        hashes[row] = state
    return hashes
