"""Read the codes that format 1 saved, with no pass over the features and no kernel to compile.

It kept four *planes* of bits by tile, uint8 (4, T, D / 8, 32), the first being the signs; and float32 factors, as in a
record, for the codes of 1, 2 and 4 bits, in shape (3, T, 32). Only the whole sign code can be made from these.
"""

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64
from softdraw.plugin.provisional import row_chunks
from softdraw.plugin.provisional.envelopes import TILE, screen
from softdraw_plugins.quantized.codes import LINE, NO_FIT, PADDING, SCALE_ROUNDING, blank_codes, runs_of
from softdraw_plugins.quantized.lengths import MISS_RATE, slacks_for

N_PLANES = 4
N_DEPTHS = 3
# Each of a byte's bits, moved to the last place of a half byte.
_SPREAD = np.array([sum((byte >> bit & 1) << 4 * bit for bit in range(8)) for byte in range(256)], np.uint32)


def from_planes(planes: Array, factors: Float32, block_tiles: Int64, block_clusters: Array) -> dict[str, Array]:
    """Return the arrays of `Codes` that format 1 lacks."""
    _, n_tiles, n_bytes, _ = planes.shape
    lengths = np.array([8 * n_bytes])
    slacks = slacks_for(lengths, MISS_RATE)
    signs, records = blank_codes(lengths, n_tiles)
    (runs,) = runs_of(signs, lengths)
    clusters = np.repeat(block_clusters.astype(np.uint16), np.diff(block_tiles))
    # A tile's slots as two halves of 16, which is how they alternate in a line.
    by_slot = records[:-LINE].reshape(n_tiles, 2, TILE // 2, -1)
    for tiles in row_chunks(n_tiles, 16 * TILE * n_bytes):
        runs[tiles, LINE:] = planes[0, tiles].reshape(-1, TILE * n_bytes)
        scales = _scales(factors[0, tiles], slacks).reshape(-1, 2, TILE // 2)
        runs[tiles, :LINE].view(np.uint16)[:] = scales.swapaxes(1, 2).reshape(-1, TILE)
        packed = np.zeros(planes[0, tiles].shape, np.uint32)
        for plane in range(N_PLANES):
            packed |= (_SPREAD << N_PLANES - 1 - plane).take(planes[plane, tiles])
        by_slot[tiles, ..., :-2].view(np.uint32)[..., :-1] = packed.reshape(-1, n_bytes, TILE // 2, 2).transpose(
            0, 3, 2, 1
        )
        by_slot[tiles, ..., -screen.TRAILER : -2].view(np.float32)[:] = factors[-1, tiles].reshape(-1, 2, TILE // 2, 1)
        by_slot[tiles, ..., -2:].view(np.uint16)[:] = clusters[tiles, None, None, None]
    return {"lengths": lengths, "slacks": slacks, "signs": signs, "records": records}


def _scales(factors: Float32, slacks: Float64) -> Array:
    """Do as `sign_scale`, from 1-bit factors. Their errors were rounded up, so each term takes its worse end."""
    units = np.arange(screen.ERROR_BITS + 1)
    cosines = np.sqrt(1 - (np.maximum(units - 1, 0) / screen.ERROR_BITS) ** 2)
    rooms = np.sqrt(np.maximum(slacks[0] ** 2 - (slacks[1] * units / screen.ERROR_BITS) ** 2, 0))
    fits = (rooms > 0) & ((cosines - rooms) * SCALE_ROUNDING < cosines + rooms)
    ratios = (cosines / (cosines + rooms) * (1 + screen.SCALE_ERROR + 1e-6)).astype(np.float32)
    own = factors.view(np.int32) & screen.ERROR_BITS
    rounded = ((factors * ratios[own]).view(np.uint32) + 0xFFFF) >> 16
    return np.where(np.isnan(factors), PADDING, np.where(fits[own], rounded, NO_FIT))
