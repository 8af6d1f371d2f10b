"""Keep the mask of rows that a query may not return."""

import math

import numpy as np

from softdraw._base.types import Array, Int64
from softdraw._jit import lanes
from softdraw._jit.decorators import bare, kernel
from softdraw._race.kernels.masses import (
    EXCLUDED,
    TILE,
    Envelope,
    row_in,
    total_mass,
    update_block_mass,
    update_tile_mass,
)
from softdraw._race.kernels.weighing import step_units, weigh_coarse_block, write_coarse_tile

# Blocks that together hold under this share of the mass keep their masked rows, since few proposals reach them.
_NEGLIGIBLE_SHARE = 0.1
# So does a block that would get under one of about this many proposals, which cost what clearing it would.
_USUAL_PROPOSALS = 1500
# A bit of the mask that is set only within one call.
_NOTED = 0x80


@kernel
def change_bits(mask: Array, rows: Int64, kept: int, added: int) -> None:
    """In each of `rows`, keep the bits `kept` and set the bits `added`."""
    for row in rows:
        mask[row] = mask[row] & kept | added


@kernel
def extend_mask(mask: Array, was_masked: Int64, masked: Int64) -> bool:
    """Mark the rows `masked` as EXCLUDED if they include all that `was_masked`, and say whether they do."""
    for row in masked:
        mask[row] |= _NOTED
    includes_all = True
    for row in was_masked:
        includes_all &= mask[row] & _NOTED != 0
    for row in masked:
        mask[row] = mask[row] & ~_NOTED | (EXCLUDED if includes_all else 0)
    return includes_all


@kernel
def places_among(rows: Int64, ascending: Int64) -> Int64:
    """Return the place of each of `rows` in `ascending`, or −1. The searches go in step, so their waits overlap."""
    places = np.zeros(len(rows), np.int64)
    size = len(ascending)
    while size > 1:
        half = size // 2
        for at in range(len(rows)):
            places[at] += half * (ascending[np.uint64(places[at] + half)] <= rows[at])
        size -= half
    for at in range(len(rows)):
        places[at] = places[at] if size and ascending[places[at]] == rows[at] else -1
    return places


@kernel
def order_by_bits(numbers: Int64, limit: int) -> Int64:
    """Return the distinct `numbers`, which are from 0 up to `limit`, in order, by setting a bit for each."""
    words = np.zeros(limit // 64 + 1, np.uint64)
    for number in numbers:
        words[np.uint64(number >> 6)] |= np.uint64(1) << np.uint64(number & 63)
    return places_of_bits(words, len(numbers))


@kernel
def places_of_bits(words: Array, most: int) -> Int64:
    """Return the places, in order, of the bits that are set in some uint64 words. There are at `most` so many."""
    ordered = np.empty(most, np.int64)
    count = 0
    for at in range(len(words)):
        word = words[at]
        while word:
            ordered[np.uint64(count)] = 64 * at + np.int64(lanes.trailing_zeros(word))
            count += 1
            word &= word - np.uint64(1)
    return ordered[:count]


@kernel
def drop_masked(envelope: Envelope, allowed_share: float) -> None:
    """Take masked rows out of the heavier blocks' bounds now. In the others, each leaves only when it is proposed."""
    n_blocks = len(envelope.block_flat)
    n_used = 1
    above = np.inf
    for block in range(n_blocks):
        n_used += envelope.block_mass[block] > -np.inf  # so that spare room for added rows changes no draw
    log_share = math.log(max(_NEGLIGIBLE_SHARE / n_used, allowed_share / _USUAL_PROPOSALS))
    done = np.zeros(n_blocks, np.uint8)
    barred = np.empty(TILE, np.uint8)
    while True:
        # If the masked rows held most of the mass, blocks that were light are so no longer.
        least = total_mass(envelope) + log_share
        if not least < above - 1:
            return
        for block in range(n_blocks):
            if envelope.block_mass[block] > least and math.isnan(envelope.block_flat[block]) and not done[block]:
                _drop_in_block(envelope, block, barred)
                done[block] = 1
        above = least


@bare
def _drop_in_block(envelope: Envelope, block: int, barred: Array) -> None:
    slot_rows = envelope.slot_rows
    mask = envelope.mask
    floor = envelope.block_floor[block]
    step = envelope.block_step[block]
    for tile in range(envelope.block_tiles[block], envelope.block_tiles[block + 1]):
        first = tile * TILE
        if first + TILE <= len(slot_rows):  # the common case, with no branch to mispredict
            for lane in range(TILE):
                barred[lane] = mask[np.uint64(max(slot_rows[np.uint64(first + lane)], 0))] != 0
        else:
            for lane in range(TILE):
                barred[lane] = row_in(envelope, first + lane) < 0
        if step > 0:  # down to the floor, since a byte cannot say −inf
            kept = lanes.load(envelope.coarse, first, TILE) & (lanes.load(barred, 0, TILE) - 1)
            write_coarse_tile(envelope, tile, lanes.convert(kept, np.uint16), step_units(step))
            continue
        # −inf where barred, and otherwise far above any bound.
        limits = (lanes.convert(lanes.load(barred, 0, TILE), np.float32) * -3e38 + 1e38) * 3.0
        lanes.store(envelope.upper, first, lanes.minimum(lanes.load(envelope.upper, first, TILE), limits))
        update_tile_mass(envelope, tile)
    if step > 0:
        weigh_coarse_block(envelope, block, floor, step)
    else:
        update_block_mass(envelope, block)
