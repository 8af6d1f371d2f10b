"""Compare an envelope with the true logits."""

import math

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw._jit import lanes
from softdraw._jit.decorators import kernel
from softdraw._race.kernels.masses import TILE, Envelope, open_block, row_in, tile_bounds
from softdraw._race.kernels.screen import Screen, screen_into


@kernel
def uncovered(envelope: Envelope, logits: Float64, tile_peaks: Float64, found: Float64) -> int:
    """Write the logit and the bound of each row that exceeds its bound to found[0] and found[1]; return how many.

    `logits` are by slot, for the index's slots, and `tile_peaks` their largest in each tile.
    """
    count = 0
    for block in range(len(envelope.block_flat)):
        if envelope.block_step[block] > 0:
            open_block(envelope, block)
        flat = envelope.block_flat[block]
        for tile in range(envelope.block_tiles[block], min(envelope.block_tiles[block + 1], len(tile_peaks))):
            if tile_peaks[tile] <= flat:
                continue
            for slot in range(tile * TILE, (tile + 1) * TILE):
                bound = np.float64(envelope.upper[slot] if math.isnan(flat) else flat)
                if logits[slot] > bound and row_in(envelope, slot) >= 0:
                    found[0, count] = logits[slot]
                    found[1, count] = bound
                    count += 1
    return count


@kernel
def screen_slots(screen: Screen, slots: Int64, bounds: Float64) -> None:
    """Write the screen's bound for each of `slots`."""
    screen_into(screen, slots, slots, bounds)


@kernel
def write_slot_bounds(envelope: Envelope, bounds: Float64) -> None:
    """Write the bound of each of the first slots, as the sampler reads it."""
    for block in range(len(envelope.block_flat)):
        flat = envelope.block_flat[block]
        for tile in range(envelope.block_tiles[block], min(envelope.block_tiles[block + 1], len(bounds) // TILE)):
            own = tile_bounds(envelope, block, tile) if math.isnan(flat) else lanes.splat(flat, TILE)
            lanes.store(bounds, tile * TILE, lanes.convert(own, np.float64))
