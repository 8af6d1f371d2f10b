"""The index's arrays, and the kernel that codes rows into them.

Each rotated coordinate is cut into 16 even steps. The four bits of its step lie in four *planes*, so the first
plane is a 1-bit code and the first two a 2-bit code. With bits as ±1, a code of depth p has the odd values
Σ_k ±2^(p−1−k), and is scaled so that its error is orthogonal to the row (Gao and Long, 2024).
"""

import math
from typing import NamedTuple

import numpy as np

from softdraw._jit import kernel
from softdraw._kernels.masses import ROUNDING, TILE
from softdraw._types import Array, Float32, Float64, Int64

DEPTHS = (1, 2, 4)
N_PLANES = 4
# Rotated rows are padded to a multiple of this many coordinates: one cache line of a tile's plane.
WIDTH_STEP = 16
# In standard deviations: between the best step for four bits and a quarter of the best for two.
_STEP = 0.28


class Codes(NamedTuple):
    """All that the index stores. K is the number of clusters, T of tiles, and D the padded width."""

    query_map: Float32  # (D, d)
    centres: Float32  # (K, d)
    block_tiles: Int64  # each block's first tile, then T
    block_clusters: Array  # int32
    block_radii: Float32  # the longest rotated residual in each block
    slot_rows: Array  # int32 (32 T,), −1 in padding
    planes: Array  # uint8 (4, T, D / 8, 32): a byte holds one bit of 8 coordinates of one row
    factors: Float32  # (3, T, 2, 32): for each depth, the code's scale and the length of its error
    code_lengths: Float64  # (3,): the longest unscaled code of each depth


@kernel
def encode(rotated: Float64, slots: Array, planes: Array, factors: Float32, radii: Float32, longest: Float64) -> None:
    """Code the rotated residuals into their slots. `longest` gathers each depth's longest unscaled code."""
    width = rotated.shape[1]
    steps = np.empty(width, np.int32)
    for row in range(len(rotated)):
        residual, tile, lane = rotated[row], slots[row] // TILE, slots[row] % TILE
        square = 0.0
        for column in range(width):
            square += residual[column] ** 2
        radii[slots[row]] = math.sqrt(square)
        if square < 1e-80:  # its scale would underflow; the margin on every bound covers it
            factors[:, tile, :, lane] = 0
            continue
        inverse_step = 1 / (_STEP * math.sqrt(square / width))
        for column in range(width):
            steps[column] = np.int32(min(max(residual[column] * inverse_step + 8, 0.0), 15.0))
        # Scanning widens even and odd bytes apart, so rows 0 to 15 of a tile take the even ones.
        place = 2 * (lane % 16) + lane // 16
        for byte in range(width // 8):
            packed = 0
            for bit in range(8):
                packed |= ((steps[8 * byte + bit] * 0x204081) & 0x1010101) << bit
            for plane in range(N_PLANES):
                planes[plane, tile, byte, place] = (packed >> (8 * (N_PLANES - 1 - plane))) & 0xFF
        for level in range(len(DEPTHS)):
            shift, middle = N_PLANES - DEPTHS[level], (1 << DEPTHS[level]) - 1
            overlap, code_square = 0.0, 0
            for column in range(width):
                value = 2 * (steps[column] >> shift) - middle
                overlap += value * residual[column]
                code_square += value * value
            scale = square / overlap
            error = math.sqrt(max(scale * scale * code_square - square, 0.0) + square * 1e-12)
            factors[level, tile, 0, lane], factors[level, tile, 1, lane] = scale, error * (1 + ROUNDING)
            longest[level] = max(longest[level], math.sqrt(code_square))
