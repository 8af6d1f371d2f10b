"""Keep the mask of rows that a query may not return."""

import math

import numpy as np

from softdraw._base.jit import kernel
from softdraw._base.types import Array, Float64, Int64
from softdraw._kernels.masses import EXCLUDED, TILE, Envelope, log_mass, row_in, update_block_mass, update_tile_mass

# Blocks that together hold under this share of the mass keep their masked rows, since few proposals reach them.
_NEGLIGIBLE_SHARE = 0.1


@kernel
def change_bits(mask: Array, rows: Int64, kept: int, added: int) -> None:
    """In each of `rows`, keep the bits `kept` and set the bits `added`."""
    for row in rows:
        mask[row] = mask[row] & kept | added


@kernel
def exclude_scored(mask: Array, rows: Int64, logits: Float64) -> tuple[Int64, float]:
    """Exclude those of `rows` that are not yet. Return them, each once, and the log of their total mass."""
    found, count, peak, total = np.empty(len(rows), np.int64), 0, -np.inf, 0.0
    for at in range(len(rows)):
        if logits[at] > -np.inf and not mask[rows[at]] & EXCLUDED:
            mask[rows[at]] |= EXCLUDED
            found[count] = rows[at]
            count += 1
            if logits[at] > peak:
                peak, total = logits[at], total * math.exp(peak - logits[at])
            total += math.exp(logits[at] - peak)
    return found[:count], peak + math.log(total) if count else peak


@kernel
def drop_masked(envelope: Envelope) -> None:
    """Take masked rows out of the bounds now. Otherwise each leaves only when it is proposed."""
    n_blocks, n_used, above = len(envelope.block_flat), 1, np.inf
    for block in range(n_blocks):
        n_used += envelope.block_mass[block] > -np.inf  # so that spare room for added rows changes no draw
    while True:
        least = float(log_mass(envelope.block_mass, 0, n_blocks)) + math.log(_NEGLIGIBLE_SHARE / n_used)
        if not least < above - 1:
            return
        for block in range(n_blocks):
            if envelope.block_mass[block] > least and math.isnan(envelope.block_flat[block]):
                for tile in range(envelope.block_tiles[block], envelope.block_tiles[block + 1]):
                    for slot in range(tile * TILE, (tile + 1) * TILE):
                        barred = row_in(envelope, slot) < 0
                        envelope.upper[slot] = np.float32(-np.inf) if barred else envelope.upper[slot]
                    update_tile_mass(envelope, tile)
                update_block_mass(envelope, block)
        # If the masked rows held most of the mass, blocks that were negligible are so no longer.
        above = least - 1
