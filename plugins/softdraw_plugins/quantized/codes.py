"""The index's arrays, and the kernel that codes rows into them.

Each rotated coordinate is cut into 16 even steps. The four bits of its step lie in four *planes*, so the first
plane is a 1-bit code and the first two a 2-bit code. With bits as ±1, a code of depth p has the odd values
Σ_k ±2^(p−1−k), and is scaled so that its error is orthogonal to the row (Gao and Long, 2024).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64
from softdraw.plugin.provisional import kernel
from softdraw.plugin.provisional.envelopes import TILE, ByteRows

DEPTHS = (1, 2, 4)
N_PLANES = 4
# In standard deviations: between the best step for four bits and a quarter of the best for two.
_STEP = 0.28
# A factor is a code's float32 scale, whose last bits hold the length of its error, in units of
# scale · (2^depth − 1) · √D / ERROR_BITS. They change the scale by less than SCALE_ERROR of itself.
ERROR_BITS = 0x3FF
SCALE_ERROR = 1.3e-4


class Codes(NamedTuple):
    """All that the index stores. K is the number of clusters, T of tiles, and D is `padded_width(d)`."""

    query_map: Float32  # (D, d)
    centres: ByteRows  # K of them
    block_tiles: Int64  # each block's first tile, then T
    block_clusters: Array  # int32
    block_radii: Float32  # the longest rotated residual in each block
    slot_rows: Array  # int32 (32 T,), −1 in padding
    planes: Array  # uint8 (4, T, D / 8, 32): a byte holds one bit of 8 coordinates of one row
    factors: Float32  # (3, T, 32), by depth
    code_lengths: Float64  # (3,): the longest unscaled code of each depth

    def arrays(self) -> dict[str, Array]:
        """Return every array under the name of its file."""
        centres = {f"centre_{name}": array for name, array in self.centres._asdict().items()}
        return {name: array for name, array in self._asdict().items() if name != "centres"} | centres

    @classmethod
    def of_arrays(cls, fetch: Callable[[str], Array]) -> "Codes":
        centres = ByteRows(*(fetch(f"centre_{name}") for name in ByteRows._fields))
        return cls(centres=centres, **{name: fetch(name) for name in cls._fields if name != "centres"})

    def error_lengths(self, level: int, tiles: slice) -> Float32:
        """Return the stored length of each code's error at depth DEPTHS[level]."""
        factors = self.factors[level, tiles]
        unit = ((1 << DEPTHS[level]) - 1) * math.sqrt(len(self.query_map)) / ERROR_BITS
        return np.asarray(factors * (factors.view(np.int32) & ERROR_BITS) * unit, np.float32)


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
        if square < 1e-60:  # its scale would underflow; the margin on every bound covers it
            factors[:, tile, lane] = 0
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
            # An error is shorter than its scaled code, so it never needs more than ERROR_BITS units.
            units = min(math.ceil(error / (scale * middle * math.sqrt(width)) * ERROR_BITS), ERROR_BITS)
            bits = np.int32((np.float32(scale).view(np.int32) & ~ERROR_BITS) | units)
            factors[level, tile, lane] = bits.view(np.float32)
            longest[level] = max(longest[level], math.sqrt(code_square))
