"""The first pass of a query: bound blocks by their 1-bit codes, or cover them unread."""

import math
from typing import Any

import numpy as np

from softdraw._jit import bare, kernel
from softdraw._kernels import lanes
from softdraw._kernels.masses import TILE, Envelope, flatten_block, weigh_fresh_block
from softdraw._types import Float32, Int64
from softdraw_plugins.quantized.codes import Codes
from softdraw_plugins.quantized.tiles import (
    LENGTH,
    LINE,
    SCALE,
    Extras,
    Workspace,
    centre_bound,
    depth_terms,
    plane_sums,
    tile_bounds,
)

TOGETHER = 4
"""The number of queries that share one reading of the codes."""
_BYTES_AHEAD = 6144
# The queries of a group take turns over runs this long, which stay in the nearest caches.
_RUN_BYTES = 65536
# Blocks are ranked by the logit this many standard deviations above their centre: about their best row's.
_PROMISE_SPREAD = 3.0


@bare
def scan_blocks(
    codes: Codes, extras: Extras, work: Workspace, envelope: Envelope, blocks: Int64, turn: Any, n_turns: Any
) -> None:
    """Bound the rows of these blocks. Queries that take turns over them each fetch a share of the codes to come."""
    planes, factors, bias, tables, upper = codes.planes, codes.factors, extras.bias, work.tables, envelope.upper
    block_tiles, tile_levels = codes.block_tiles, work.tile_levels
    terms, tile_bytes = depth_terms(codes, extras, work, 0), planes.shape[2] * TILE
    lead = 1 + (_BYTES_AHEAD if n_turns == 1 else 2 * _RUN_BYTES) // tile_bytes
    share, fetch_step = turn * tile_bytes // n_turns, LINE // n_turns
    for at in range(len(blocks)):
        block = blocks[at]
        first, stop = block_tiles[block], block_tiles[block + 1]
        gap = block_tiles[blocks[at + 1]] - stop if at + 1 < len(blocks) else 0
        centre = centre_bound(codes, work, block)
        for tile in range(first, stop):
            ahead = tile + lead + (gap if tile + lead >= stop else 0)
            for half in (0, TILE // 2):
                lanes.prefetch(factors, ahead * TILE + half)
                lanes.prefetch(upper, ahead * TILE + half)
                if len(bias):
                    lanes.prefetch(bias, ahead * TILE + half)
            sums = plane_sums(planes, tile * tile_bytes, tables, ahead * tile_bytes + share, fetch_step)
            bounds = tile_bounds(sums, lanes.load(factors, tile * TILE, TILE), centre, bias, tile, terms)
            lanes.store(upper, tile * TILE, bounds)
            tile_levels[np.uint64(tile)] = 0
        work.block_scanned[block] = True
        weigh_fresh_block(envelope, block, centre + extras.block_bias[block] * terms[-1])


@bare
def _quantile(promises: Float32, block_tiles: Int64, share: float) -> float:
    """Return a threshold above which lie the blocks of nearly `share` of the tiles."""
    low, high = np.float32(np.inf), np.float32(-np.inf)
    for promise in promises:
        high = max(high, promise)
        low = min(low, promise if promise > -np.inf else low)
    wanted = share * block_tiles[-1]
    for _ in range(40):
        middle, n_tiles = np.float32((low + high) / 2), 0
        for block in range(len(promises)):
            n_tiles += (block_tiles[block + 1] - block_tiles[block]) * (promises[block] > middle)
        low, high = (middle, high) if n_tiles > wanted else (low, middle)
        if 0.97 * wanted <= n_tiles <= wanted or not high - low > 0.01:
            break
    return float(high)


@kernel
def fill(codes: Codes, extras: Extras, work: Workspace, envelope: Envelope, share: float, spread: float) -> None:
    """Scan the blocks that hold the most promising `share` of the rows, and cover each of the others with one bound.

    That bound is `spread` standard deviations above the centre, were the block's longest row to point at random.
    """
    threshold, count = -np.inf, 0
    if share < 1:
        deviation = work.numbers[LENGTH] / math.sqrt(len(work.rotated))
        for block in range(len(codes.block_clusters)):
            middle = work.centre_logits[codes.block_clusters[block]] + extras.block_bias[block] * work.numbers[SCALE]
            flatten_block(envelope, block, middle + spread * deviation * codes.block_radii[block])
            work.promises[block] = middle + _PROMISE_SPREAD * deviation * codes.block_radii[block]
            work.block_scanned[block] = False
        threshold = _quantile(work.promises, codes.block_tiles, share) if share > 0 else np.inf
    for block in range(len(codes.block_clusters)):
        work.blocks[count] = block
        count += share >= 1 or work.promises[block] > threshold
    # With plain literals, Numba would compile the scan once more.
    scan_blocks(codes, extras, work, envelope, work.blocks[:count], np.int64(0), np.int64(1))


@kernel
def fill_together(codes: Codes, extras: Extras, works: tuple[Workspace, ...], envelopes: tuple[Envelope, ...]) -> None:
    """Scan every block for several queries, reading the codes from memory once. The bounds are those of `fill`."""
    blocks, run_tiles, start = works[0].blocks, _RUN_BYTES // (codes.planes.shape[2] * TILE), 0
    for block in range(len(blocks)):
        blocks[block] = block
        if block + 1 == len(blocks) or codes.block_tiles[block + 1] - codes.block_tiles[start] >= run_tiles:
            for turn in range(len(works)):
                scan_blocks(codes, extras, works[turn], envelopes[turn], blocks[start : block + 1], turn, len(works))
            start = block + 1
