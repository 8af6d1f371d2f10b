"""The index's arrays, and the kernel that codes rows into them.

A row's rotated residual y has two kinds of code. Its *signs* are kept at a few lengths, each a prefix of the next, and
lie 32 rows to a tile, for scanning. Its *record* has four bits a coordinate and lies alone, for the sampler's screen.
docs/guarantee.md derives both bounds.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64
from softdraw.plugin.provisional import aligned_zeros, bare, kernel, read_only
from softdraw.plugin.provisional.envelopes import TILE, ByteRows, ShortCodes, screen

LINE = screen.LINE
BITS_A_LINE = 8 * LINE // TILE
# In standard deviations: about the best step for four bits. A code is then at most (2 / _STEP + 1) √D long, which must
# not exceed `screen.LONGEST_CODE`.
_STEP = 0.3
# Scales are 16-bit floats. These two put a bound at its block's ceiling, and at its floor.
NO_FIT = 0x7FC0
PADDING = 0xF100
# Rounding a scale up multiplies it by less than this, even when it comes from format 1's rounded ones.
SCALE_ROUNDING = 1.012


class Codes(NamedTuple):
    """All that the index stores. K is the number of clusters, T of tiles, and D is `padded_width(d)`.

    `signs` has T runs for each length in turn. A run is a line of the tile's scales and then a line for each 16 bits,
    in which a byte holds 8 signs of one row.
    """

    query_map: Float32  # (D, d)
    centres: ByteRows  # K of them
    block_tiles: Int64  # each block's first tile, then T
    block_clusters: Array  # int32
    block_radii: Float32  # the longest rotated residual in each block
    slot_rows: Array  # int32 (32 T,), −1 in padding
    lengths: Int64  # of the sign codes, in bits: increasing, and ending with D
    slacks: Float64  # C for each length, and then the tail share t
    signs: Array  # uint8, flat
    records: Array  # uint8, flat, by slot

    def arrays(self) -> dict[str, Array]:
        """Return every array under the name of its file."""
        centres = {f"centre_{name}": array for name, array in self.centres._asdict().items()}
        return {name: array for name, array in self._asdict().items() if name != "centres"} | centres

    @classmethod
    def of_arrays(cls, fetch: Callable[[str], Array]) -> "Codes":
        centres = ByteRows(*(fetch(f"centre_{name}") for name in ByteRows._fields))
        return cls(centres=centres, **{name: fetch(name) for name in cls._fields if name != "centres"})


def short_codes(codes: Codes, records: Array, slot_rows: Array, row_slots: Array) -> ShortCodes:
    """Return some records of `codes`, or all of them, as passes read them."""
    return ShortCodes(
        records=read_only(records),
        slot_rows=read_only(slot_rows),
        row_slots=read_only(row_slots),
        query_map=codes.query_map,
        centres=codes.centres,
        tail=float(codes.slacks[-1]),
        usual_radius=float(np.median(codes.block_radii)),
    )


def run_lines(lengths: Int64) -> Int64:
    """Return the number of lines in a tile's run, for each length."""
    return 1 + lengths // BITS_A_LINE


def runs_of(signs: Array, lengths: Int64) -> list[Array]:
    """Return each length's part of `signs`, in shape (T, bytes of a run)."""
    sizes = LINE * run_lines(lengths)
    parts = np.split(signs, (sizes.cumsum() * (len(signs) // sizes.sum()))[:-1])
    return [part.reshape(-1, size) for part, size in zip(parts, sizes, strict=True)]


def record_size(width: int) -> int:
    return int(width // 2 + screen.TRAILER)


def blank_codes(lengths: Int64, n_tiles: int) -> tuple[Array, Array]:
    """Return `signs` and `records` in which every slot is padding."""
    signs = aligned_zeros(n_tiles * LINE * run_lines(lengths).sum(), np.uint8)
    for runs in runs_of(signs, lengths):
        runs.view(np.uint16)[:, :TILE] = PADDING
    return signs, aligned_zeros(n_tiles * TILE * record_size(lengths[-1]) + LINE, np.uint8)


@bare
def place_in_line(slot: int) -> int:
    """Scanning widens even and odd places apart, so rows 0 to 15 of a tile take the even ones."""
    return 2 * (slot % 16) + slot % TILE // 16


@bare
def sign_scale(norm: float, cosine: float, sine: float, slack: float, tail: float, n_bits: int) -> int:
    """Return, as the bits of a 16-bit float, the least scale at which a row's signs bound it with this `slack`.

    `cosine` and `sine` are those of the angle between the row and its signs.
    """
    room = math.sqrt(max(slack * slack - tail * tail * sine * sine, 0.0))
    # A scale holds from norm / (cosine + room) up to norm / (cosine − room). A very few rows fit none.
    if (cosine - room) * SCALE_ROUNDING >= cosine + room or room == 0:
        return NO_FIT
    scale = norm / (cosine + room) / math.sqrt(n_bits)
    return int(np.float32(scale * (1 + 1e-6)).view(np.int32) + 0xFFFF) >> 16


@bare
def _write_trailer(records: Array, end: int, factor: int, cluster: int) -> None:
    """Finish the record that ends at `end`. `factor` is the bits of a float32."""
    trailer = factor | cluster << 32
    for byte in range(screen.TRAILER):
        records[end - screen.TRAILER + byte] = (trailer >> 8 * byte) & 0xFF


@bare
def _write_signs(residual: Float64, norm: float, slot: int, lengths: Int64, slacks: Float64, signs: Array) -> None:
    n_lines = 0
    place = place_in_line(slot)
    for length in lengths:
        n_lines += 1 + length // BITS_A_LINE
    n_tiles = len(signs) // (n_lines * LINE)
    first_line = 0
    for at in range(len(lengths)):
        n_lines = 1 + lengths[at] // BITS_A_LINE
        overlap = 0.0
        start = (first_line + slot // TILE * n_lines) * LINE
        for byte in range(lengths[at] // 8):
            packed = 0
            for bit in range(8):
                value = residual[np.uint64(8 * byte + bit)]
                packed = packed | (value >= 0) << bit
                overlap += abs(value)
            signs[start + LINE + byte * TILE + place] = packed
        scale = 0  # for a row so short that its scale would underflow; the margin on every bound covers it
        if norm > 1e-30:
            cosine = overlap / (norm * math.sqrt(lengths[at]))
            sine = math.sqrt(max(1 - cosine * cosine, 0.0) + 1e-12)
            scale = sign_scale(norm, cosine, sine, slacks[at], slacks[-1], lengths[at])
        signs[start + 2 * place] = scale & 0xFF
        signs[start + 2 * place + 1] = scale >> 8
        first_line += n_tiles * n_lines


@bare
def _write_code(residual: Float64, norm: float, steps: Array, records: Array, start: int) -> int:
    """Write a record's code, and return its factor. That makes its error orthogonal to the row (Gao and Long, 2024)."""
    width = len(residual)
    overlap = 0.0
    code_square = 0
    inverse_step = math.sqrt(width) / (_STEP * norm)
    for column in range(width):
        steps[column] = np.int32(min(max(residual[column] * inverse_step + 8, 0.0), 15.0))
    for column in range(width):
        value = 2 * steps[column] - screen.LARGEST_VALUE
        overlap += value * residual[column]
        code_square += value * value
    for byte in range(width // 2):
        records[np.uint64(start + byte)] = steps[2 * byte] | steps[2 * byte + 1] << 4
    scale = norm * norm / overlap
    error = math.sqrt(max(scale * scale * code_square - norm * norm, 0.0) + norm * norm * 1e-12)
    # An error is shorter than its scaled code, so it never needs more than ERROR_BITS units.
    units = math.ceil(error / (scale * screen.LARGEST_VALUE * math.sqrt(width)) * screen.ERROR_BITS)
    return int((np.float32(scale).view(np.int32) & ~screen.ERROR_BITS) | min(units, screen.ERROR_BITS))


@kernel
def encode(
    rotated: Float64,
    slots: Array,
    clusters: Array,
    lengths: Int64,
    slacks: Float64,
    signs: Array,
    records: Array,
    radii: Float32,
) -> None:
    """Code the rotated residuals into their slots."""
    width = rotated.shape[1]
    steps = np.empty(width, np.int32)
    size = width // 2 + screen.TRAILER
    for row in range(len(rotated)):
        residual = rotated[row]
        slot = int(slots[row])
        square = 0.0
        for column in range(width):
            square += residual[column] * residual[column]
        radii[slot] = norm = math.sqrt(square)
        _write_signs(residual, norm, slot, lengths, slacks, signs)
        factor = _write_code(residual, norm, steps, records, slot * size) if norm > 1e-30 else 0
        _write_trailer(records, (slot + 1) * size, factor, int(clusters[row]))
