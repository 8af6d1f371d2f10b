"""Lower a query's bounds where that costs less than the rows it saves: scan covered blocks, and read deeper codes."""

import math
from typing import Any

import numpy as np

from softdraw.plugin.provisional import bare_inline, kernel, lanes
from softdraw.plugin.provisional.envelopes import (
    TILE,
    Envelope,
    flatten_block,
    round_up,
    tile_cost,
    tile_log_mass,
    update_block_mass,
)
from softdraw_plugins.quantized.codes import DEPTHS, Codes
from softdraw_plugins.quantized.scan import scan_blocks
from softdraw_plugins.quantized.tiles import (
    COVERED,
    LEAST_SLACK,
    LEEWAY,
    MARGIN,
    SCANNED,
    TIGHTENED,
    BoundInputs,
    Workspace,
    centre_bound,
    depth_terms,
    plane_sums,
    tile_bounds,
    tile_slack,
)

# The wait for a tile's first line, in bytes of reading.
_TILE_LATENCY = 1500.0
# Raising a tile's bounds by less than this is not worth the pass over them.
_LEAST_RAISE = 0.5
# After a step cheaper than this, in bytes, planning another would cost more than it could save.
_LEAST_PRICE_TO_GO_ON = 1e6
_DEEPEST = len(DEPTHS) - 1


@kernel
def _plan(
    codes: Codes, inputs: BoundInputs, work: Workspace, envelope: Envelope, level: float, worth: float
) -> tuple[int, int, float]:
    """List the blocks to scan and the tiles to deepen, if a row is `worth` so many bytes. Return counts and price."""
    tile_bytes, rounded = codes.planes.shape[2] * TILE + 8 * TILE, round_up(level)
    least = rounded + math.log((2 * tile_bytes + _TILE_LATENCY) / worth)
    n_blocks, n_tiles, price, terms = 0, 0, 0.0, depth_terms(codes, inputs, work, 0)
    for block in range(len(codes.block_clusters)):
        if not envelope.block_mass[block] > min(least, rounded):
            continue
        first, stop = codes.block_tiles[block], codes.block_tiles[block + 1]
        if work.block_states[block] == COVERED:
            cost = (stop - first) * tile_bytes + _TILE_LATENCY
            if min(math.exp(envelope.block_mass[block] - rounded), (stop - first) * TILE) * worth >= cost:
                work.blocks[n_blocks] = block
                n_blocks, price = n_blocks + 1, price + cost
            continue
        if work.block_states[block] == SCANNED:
            work.block_states[block] = TIGHTENED
            for tile in range(first, stop):
                work.tile_levels[tile] = 0
        for tile in range(first, stop):
            if not envelope.tile_mass[tile] > least or work.tile_levels[tile] == _DEEPEST:
                continue
            deeper = work.tile_levels[tile] + 1
            if tile_cost(envelope, tile, rounded) * worth < DEPTHS[deeper] * tile_bytes + _TILE_LATENCY:
                continue
            # Two bits halve the slack. If that would leave the tile heavy still, go straight to four.
            gain = 0.6 * lanes.total(tile_slack(lanes.load(codes.factors, tile * TILE, 1), terms))
            if tile_cost(envelope, tile, round_up(level + gain)) * worth > DEPTHS[-1] * tile_bytes + _TILE_LATENCY:
                deeper = _DEEPEST
            work.plan[n_tiles, 0], work.plan[n_tiles, 1], work.plan[n_tiles, 2] = block, tile, deeper
            n_tiles, price = n_tiles + 1, price + DEPTHS[deeper] * tile_bytes + _TILE_LATENCY
    return n_blocks, n_tiles, price


@kernel
def deepen(codes: Codes, inputs: BoundInputs, work: Workspace, envelope: Envelope, count: int) -> None:
    """Lower the planned tiles' bounds to those of their deeper codes, fetching each tile during the one before."""
    planes, plan = codes.planes, work.plan
    n_tiles, tile_bytes = planes.shape[1], planes.shape[2] * TILE
    for at in range(count):
        block, tile, level = plan[at, 0], plan[at, 1], plan[at, 2]
        following, its_level = plan[min(at + 1, count - 1), 1], plan[min(at + 1, count - 1), 2]
        for half in (0, TILE // 2):
            lanes.prefetch(codes.factors, (its_level * n_tiles + following) * TILE + half)
            lanes.prefetch(inputs.bias, following * TILE + half)
        sums = lanes.splat(np.float32(0), TILE)
        for plane in range(DEPTHS[level]):
            # Two planes ahead, which for the last two are the following tile's first.
            later = plane + 2 - DEPTHS[level]
            ahead = (plane + 2) * n_tiles + tile if later < 0 else later * n_tiles + following
            start = (plane * n_tiles + tile) * tile_bytes
            sums = sums + sums + plane_sums(planes, start, work.tables, ahead * tile_bytes)
        factors = lanes.load(codes.factors, (level * n_tiles + tile) * TILE, TILE)
        terms = depth_terms(codes, inputs, work, level)
        bounds = tile_bounds(sums, factors, centre_bound(codes, work, block), inputs.bias, tile, terms)
        bounds = lanes.minimum(bounds, lanes.load(envelope.upper, tile * TILE, TILE))
        lanes.store(envelope.upper, tile * TILE, bounds)
        envelope.tile_mass[tile], work.tile_levels[tile] = tile_log_mass(bounds), level
        if at + 1 == count or plan[at + 1, 0] != block:
            update_block_mass(envelope, block)


def tighten(
    codes: Codes,
    inputs: BoundInputs,
    work: Workspace,
    envelope: Envelope,
    level: float,
    row_cost: float,
    allowance: float,
) -> float:
    """Tighten for a round at `level`, and return the cost; infinity if even the first step is over `allowance`."""
    paid = 0.0
    for _ in DEPTHS:
        n_blocks, n_tiles, price = _plan(codes, inputs, work, envelope, level, 0.8 * row_cost)
        if price == 0 or paid + price > allowance:
            return paid if paid or price == 0 else math.inf
        if n_blocks:
            scan_blocks(codes, inputs, work, envelope, work.blocks[:n_blocks])
        if n_tiles:
            deepen(codes, inputs, work, envelope, n_tiles)
        paid += price
        if price < _LEAST_PRICE_TO_GO_ON and not n_blocks:
            break
    return paid


def deepen_all(codes: Codes, inputs: BoundInputs, work: Workspace, envelope: Envelope, level: int) -> None:
    """Lower the bounds of every scanned block to those of the codes of depth DEPTHS[level]."""
    blocks = np.repeat(np.arange(len(codes.block_clusters)), np.diff(codes.block_tiles))
    tiles = np.flatnonzero(work.block_states[blocks] != COVERED)
    work.plan[: len(tiles)] = np.column_stack([blocks[tiles], tiles, np.full(len(tiles), level)])
    deepen(codes, inputs, work, envelope, len(tiles))


@bare_inline
def _discount(codes: Codes, terms: Any, level: int, tile: int, leeway: float) -> float:
    """Return what leeway would take from the bound of a tile's first row. Its other rows have much the same slack."""
    factor = lanes.load(codes.factors, (level * codes.planes.shape[1] + tile) * TILE, 1)
    return min(leeway, float(lanes.total(tile_slack(factor, terms))) * (1 - LEAST_SLACK))


@kernel
def relax(codes: Codes, inputs: BoundInputs, work: Workspace, envelope: Envelope, leeway: float) -> float:
    """Return what leeway would take from the heaviest block, having raised the tiles from which it would take less."""
    heaviest, terms = 0, depth_terms(codes, inputs, work, 0)
    for block in range(len(codes.block_clusters)):
        lanes.prefetch(codes.factors, codes.block_tiles[block] * TILE)
        heaviest = block if envelope.block_mass[block] > envelope.block_mass[heaviest] else heaviest
    offset = _discount(codes, terms, 0, codes.block_tiles[heaviest], leeway)
    for block in range(len(codes.block_clusters)):
        first, state = codes.block_tiles[block], work.block_states[block]
        if state == COVERED and not math.isnan(envelope.block_flat[block]):
            flatten_block(envelope, block, envelope.block_flat[block] + offset)
        if state == COVERED or (state == SCANNED and offset - _discount(codes, terms, 0, first, leeway) < _LEAST_RAISE):
            continue
        for tile in range(first, codes.block_tiles[block + 1]):
            level = work.tile_levels[tile] if state == TIGHTENED else 0
            rise = np.float32(offset - _discount(codes, depth_terms(codes, inputs, work, level), level, tile, leeway))
            if rise >= _LEAST_RAISE:
                lanes.store(envelope.upper, tile * TILE, lanes.load(envelope.upper, tile * TILE, TILE) + rise)
                envelope.tile_mass[tile] = tile_log_mass(lanes.load(envelope.upper, tile * TILE, TILE))
        update_block_mass(envelope, block)
    work.numbers[LEEWAY] = leeway
    work.numbers[MARGIN] += offset
    return offset
