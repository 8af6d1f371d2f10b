"""The first pass of a query: bound blocks by their 1-bit codes, or cover them unread."""

import math

import numpy as np

from softdraw.plugin import Float32, Int64
from softdraw.plugin.provisional import bare, bare_inline, kernel, lanes
from softdraw.plugin.provisional.envelopes import TILE, Envelope, flatten_block, update_fresh_block_masses
from softdraw_plugins.quantized.codes import Codes
from softdraw_plugins.quantized.tiles import (
    COVERED,
    LENGTH,
    SCALE,
    SCANNED,
    BoundInputs,
    Workspace,
    centre_bound,
    depth_terms,
    four_plane_sums,
    plane_sums,
    tile_bounds,
)

TOGETHER = 4
"""The number of queries that share one reading of the codes."""
_BYTES_AHEAD = 6144
# Blocks are ranked by the logit this many standard deviations above their centre: about their best row's.
_PRIORITY_SPREAD = 3.0


@bare_inline
def _fetch_tile(values: Float32, tile: int) -> None:
    lanes.prefetch(values, tile * TILE)
    lanes.prefetch(values, tile * TILE + TILE // 2)


@bare_inline
def _fetch_inputs(codes: Codes, inputs: BoundInputs, tile: int) -> None:
    _fetch_tile(codes.factors, tile)
    if len(inputs.bias):
        _fetch_tile(inputs.bias, tile)


@bare_inline
def _finish_block(inputs: BoundInputs, work: Workspace, envelope: Envelope, block: int, centre: np.float32) -> None:
    work.block_states[block] = SCANNED
    update_fresh_block_masses(envelope, block, centre + inputs.block_bias[block] * np.float32(work.numbers[SCALE]))


@kernel
def scan_blocks(codes: Codes, inputs: BoundInputs, work: Workspace, envelope: Envelope, blocks: Int64) -> None:
    """Bound the rows of these blocks, which are in order."""
    terms, tile_bytes = depth_terms(codes, inputs, work, 0), codes.planes.shape[2] * TILE
    lead = 1 + _BYTES_AHEAD // tile_bytes
    for at in range(len(blocks)):
        block = blocks[at]
        first, stop = codes.block_tiles[block], codes.block_tiles[block + 1]
        gap = codes.block_tiles[blocks[at + 1]] - stop if at + 1 < len(blocks) else 0
        centre = centre_bound(codes, work, block)
        for tile in range(first, stop):
            ahead = tile + lead + (gap if tile + lead >= stop else 0)
            _fetch_tile(envelope.upper, ahead)
            _fetch_inputs(codes, inputs, ahead)
            sums = plane_sums(codes.planes, tile * tile_bytes, work.tables, ahead * tile_bytes)
            factors = lanes.load(codes.factors, tile * TILE, TILE)
            lanes.store(envelope.upper, tile * TILE, tile_bounds(sums, factors, centre, inputs.bias, tile, terms))
        _finish_block(inputs, work, envelope, block, centre)


@bare
def _quantile(priorities: Float32, block_tiles: Int64, share: float) -> float:
    """Return a threshold above which lie the blocks of nearly `share` of the tiles."""
    low, high = np.float32(np.inf), np.float32(-np.inf)
    for priority in priorities:
        high = max(high, priority)
        low = min(low, priority if priority > -np.inf else low)
    wanted = share * block_tiles[-1]
    for _ in range(40):
        middle, n_tiles = np.float32((low + high) / 2), 0
        for block in range(len(priorities)):
            n_tiles += (block_tiles[block + 1] - block_tiles[block]) * (priorities[block] > middle)
        low, high = (middle, high) if n_tiles > wanted else (low, middle)
        if 0.97 * wanted <= n_tiles <= wanted or not high - low > 0.01:
            break
    return float(high)


@kernel
def cover_blocks(
    codes: Codes, inputs: BoundInputs, work: Workspace, envelope: Envelope, share: float, spread: float
) -> int:
    """Cover each block with one bound. List those that hold the most promising `share` of the rows, and count them.

    That bound is `spread` standard deviations above the centre, were the block's longest row to point at random.
    """
    deviation, count = work.numbers[LENGTH] / math.sqrt(len(work.rotated)), 0
    for block in range(len(codes.block_clusters)):
        middle = work.centre_logits[codes.block_clusters[block]] + inputs.block_bias[block] * work.numbers[SCALE]
        flatten_block(envelope, block, middle + spread * deviation * codes.block_radii[block])
        work.priorities[block] = middle + _PRIORITY_SPREAD * deviation * codes.block_radii[block]
        work.block_states[block] = COVERED
    threshold = _quantile(work.priorities, codes.block_tiles, share) if share > 0 else np.inf
    for block in range(len(codes.block_clusters)):
        work.blocks[count] = block
        count += work.priorities[block] > threshold
    return count


@kernel
def fill_together(
    codes: Codes, inputs: BoundInputs, works: tuple[Workspace, ...], envelopes: tuple[Envelope, ...]
) -> None:
    """Scan every block for TOGETHER queries, reading the codes once. The bounds are those of `scan_blocks`."""
    _scan_together(codes, inputs, works, envelopes)


@bare
def _scan_together(
    codes: Codes, inputs: BoundInputs, works: tuple[Workspace, ...], envelopes: tuple[Envelope, ...]
) -> None:
    planes, bias, tile_bytes = codes.planes, inputs.bias, codes.planes.shape[2] * TILE
    lead = 1 + _BYTES_AHEAD // tile_bytes
    a, b, c, d = works
    terms_a, terms_b = depth_terms(codes, inputs, a, 0), depth_terms(codes, inputs, b, 0)
    terms_c, terms_d = depth_terms(codes, inputs, c, 0), depth_terms(codes, inputs, d, 0)
    uppers = envelopes[0].upper, envelopes[1].upper, envelopes[2].upper, envelopes[3].upper
    for block in range(len(codes.block_clusters)):
        centre_a, centre_b = centre_bound(codes, a, block), centre_bound(codes, b, block)
        centre_c, centre_d = centre_bound(codes, c, block), centre_bound(codes, d, block)
        for tile in range(codes.block_tiles[block], codes.block_tiles[block + 1]):
            for values in uppers:
                _fetch_tile(values, tile + lead)
            _fetch_inputs(codes, inputs, tile + lead)
            sums = four_plane_sums(planes, tile * tile_bytes, works, (tile + lead) * tile_bytes)
            factors = lanes.load(codes.factors, tile * TILE, TILE)
            lanes.store(uppers[0], tile * TILE, tile_bounds(sums[0], factors, centre_a, bias, tile, terms_a))
            lanes.store(uppers[1], tile * TILE, tile_bounds(sums[1], factors, centre_b, bias, tile, terms_b))
            lanes.store(uppers[2], tile * TILE, tile_bounds(sums[2], factors, centre_c, bias, tile, terms_c))
            lanes.store(uppers[3], tile * TILE, tile_bounds(sums[3], factors, centre_d, bias, tile, terms_d))
        _finish_block(inputs, a, envelopes[0], block, centre_a)
        _finish_block(inputs, b, envelopes[1], block, centre_b)
        _finish_block(inputs, c, envelopes[2], block, centre_c)
        _finish_block(inputs, d, envelopes[3], block, centre_d)
