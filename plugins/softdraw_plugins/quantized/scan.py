"""Bound each row of a block by its sign code, rounded up to a byte.

For the rotated query q and a code of m signs, a row's logit is at most its centre's plus
row scale · (q·signs + C |q| √m). The constant C, `CodeLengths.slack`, makes the chance that this fails negligible;
docs/guarantee.md derives it.
"""

from typing import Any, NamedTuple

import numpy as np

from softdraw.plugin import Array, Int64
from softdraw.plugin.provisional import bare, bare_inline, lanes
from softdraw.plugin.provisional.envelopes import (
    COARSE_STEPS,
    ROUNDING,
    TILE,
    Envelope,
    coarse_step,
    screen,
    step_units,
    weigh_coarse_block,
    write_coarse_tile,
)
from softdraw_plugins.quantized.codes import LINE
from softdraw_plugins.quantized.state import (
    QUEUE_STEP,
    Setup,
    Workspace,
)
from softdraw_plugins.quantized.tables import sign_sums

# A queue is read at this many places in turn, since memory serves several stretches at once faster than one.
# They are taken in pairs, so the number must be even.
_N_STRETCHES = 4
_BYTES_AHEAD = 2048
_BLOCKS_AT_ONCE = 32
_COUNTING = np.arange(QUEUE_STEP)
_LOW_HALF = 0xFFFFFFFF
_LANES = np.arange(TILE, dtype=np.int32)


class _Terms(NamedTuple):
    """One query's numbers for one code length: see `fill_tables`."""

    sum_step: np.float32
    offset: np.float32
    scale: np.float32  # 1 / temperature


@bare_inline
def discount(slack: np.float32, leeway: np.float32) -> np.float32:
    """Return what leeway takes from bounds with this slack."""
    return min(leeway, slack * np.float32(1 - screen.LEAST_SLACK))


@bare
def price_of_wanted(setup: Setup, work: Workspace, envelope: Envelope) -> float:
    """Return the time to scan the wanted blocks, in bytes."""
    price = 0.0
    costs = setup.code_lengths.cost
    block_tiles = envelope.block_tiles
    for block in range(len(work.wanted)):
        price += costs[np.uint64(work.wanted[block])] * (block_tiles[block + 1] - block_tiles[block])
    return price * TILE


@bare
def choose_grids(setup: Setup, work: Workspace) -> None:
    """Choose each block's bytes. No row is over their ceiling, by Cauchy-Schwarz; under their floor none matters."""
    radii = setup.blocks.radius
    spreads = setup.blocks.bias_spread
    tops = work.tops
    floors = work.grids.floor
    steps = work.grids.step
    starts = work.grids.start
    per_steps = work.grids.per_step
    units = work.grids.units
    norm = np.float32(work.terms.norm)
    scale = np.float32(work.terms.scale)
    depth = np.float32(work.terms.depth)
    for block in range(len(tops)):
        reach = norm * radii[block]
        span = reach + spreads[block] * scale + depth
        step = coarse_step(span) if depth else span * np.float32(1 / (COARSE_STEPS - 1)) + np.float32(1e-9)
        span = step * np.float32(COARSE_STEPS)
        floors[block] = tops[block] + (reach - span * np.float32(1 - ROUNDING))
        steps[block] = step
        per_steps[block] = np.float32(1) / step
        units[block] = step_units(step)
        starts[block] = np.float32(COARSE_STEPS + 1.001) - reach * per_steps[block]


@bare
def _queue(wanted: Array, block_tiles: Int64, first: int, stop: int, queues: Int64, start: int) -> None:
    """List the wanted blocks from `first` up to `stop`, and then each code length's tiles, from column `start` + 1 on.

    Column `start` gets the end of each list. A tile's entry has its block in the upper half.
    """
    blocks = queues[0]
    end = start + 1
    width = queues.shape[1]
    for some in range(first, stop, _BLOCKS_AT_ONCE):
        # A query has several scans, and most of them want very few blocks.
        if some + _BLOCKS_AT_ONCE <= stop and not lanes.largest(lanes.load(wanted, some, _BLOCKS_AT_ONCE)):
            continue
        for block in range(some, min(some + _BLOCKS_AT_ONCE, stop)):
            blocks[np.uint64(end)] = block
            end += wanted[np.uint64(block)] > 0
    for code_index in range(len(queues)):
        queues[code_index, start] = start + 1 if code_index else end
    for at in range(start + 1, end):
        block = blocks[np.uint64(at)]
        code_index = wanted[np.uint64(block)]
        tile = block_tiles[np.uint64(block)]
        last = block_tiles[np.uint64(block + 1)]
        place = queues[np.uint64(code_index), np.uint64(start)]
        queues[np.uint64(code_index), np.uint64(start)] = place + last - tile
        while tile < last:
            lanes.store(queues, code_index * width + place, lanes.load(_COUNTING, 0, QUEUE_STEP) + (tile | block << 32))
            tile += QUEUE_STEP
            place += QUEUE_STEP


@bare
def _scan_code_length(setup: Setup, work: Workspace, envelope: Envelope, code_index: int, start: int) -> None:
    """Scan all tiles that want one code length. A loop for each block would end in a mispredicted branch."""
    signs = setup.signs
    queue = work.queues[code_index]
    size = setup.code_lengths.n_lines[code_index] * LINE
    base = setup.code_lengths.first_line[code_index] * LINE
    terms = _Terms(np.float32(work.terms.step), np.float32(work.offsets[code_index]), np.float32(work.terms.scale))
    lead = 1 + _BYTES_AHEAD // size
    last = queue[start] - 1
    stretch = (last - start + _N_STRETCHES - 1) // _N_STRETCHES
    for turn in range(0, stretch * _N_STRETCHES, 2):
        # A tile from each of two stretches. Where those overshoot the queue, its last tile is harmlessly scanned again.
        one = min(start + 1 + turn % _N_STRETCHES * stretch + turn // _N_STRETCHES, last)
        other = min(one + stretch, last)
        entries = (queue[np.uint64(one)], queue[np.uint64(other)])
        # Past the queue's end these are stale, but they are only prefetched.
        ahead = (queue[np.uint64(one + lead)] & _LOW_HALF, queue[np.uint64(other + lead)] & _LOW_HALF)
        runs = (base + (entries[0] & _LOW_HALF) * size, base + (entries[1] & _LOW_HALF) * size)
        later = (base + ahead[0] * size, base + ahead[1] * size)
        sums = sign_sums(signs, runs, size, work.tables, later)
        _bound_tile(setup, work, envelope, terms, entries[0], runs[0], sums[0], ahead[0])
        _bound_tile(setup, work, envelope, terms, entries[1], runs[1], sums[1], ahead[1])


@bare_inline
def _bound_tile(
    setup: Setup, work: Workspace, envelope: Envelope, terms: _Terms, entry: int, run: int, sums: Any, ahead: int
) -> None:
    """Write the bounds of a queue's `entry`, from its `sign_sums` and the scales at `run`.

    Meanwhile fetch the biases of the tile `ahead`.
    """
    tile = entry & _LOW_HALF
    block = np.uint64(entry >> 32)
    grids = work.grids
    pairs = lanes.reinterpret(lanes.load(setup.signs, run, LINE), np.int32)
    row_scales = lanes.reinterpret(lanes.concatenate(pairs << 16, pairs & -0x10000), np.float32)
    per_step = grids.per_step[block]
    brackets = lanes.multiply_add(sums, terms.sum_step, terms.offset)
    steps = lanes.multiply_add(brackets, row_scales * per_step, grids.start[block])
    if len(setup.bias):
        lanes.prefetch(setup.bias, ahead * TILE)
        lanes.prefetch(setup.bias, ahead * TILE + TILE // 2)
        gaps = lanes.load(setup.bias, tile * TILE, TILE) - setup.blocks.top_bias[block]
        steps = lanes.multiply_add(gaps, terms.scale * per_step, steps)
    whole = lanes.convert(lanes.maximum(lanes.minimum(steps, COARSE_STEPS), 0), np.int32)
    if len(setup.removed):  # a removed row goes to the floor, whatever its code
        is_removed = (lanes.splat(setup.removed[np.uint64(tile)], TILE) >> lanes.load(_LANES, 0, TILE)) & 1
        whole = whole & (is_removed - 1)
    write_coarse_tile(envelope, tile, lanes.convert(whole, np.uint16), grids.units[block])


@bare
def scan_wanted(setup: Setup, work: Workspace, envelope: Envelope, own_slice: int, n_slices: int) -> None:
    """Scan the wanted blocks in one of `n_slices` equal slices of the index. Other threads may scan the others."""
    first, stop = len(work.wanted) * own_slice // n_slices, len(work.wanted) * (own_slice + 1) // n_slices
    if first == stop:
        return
    start = envelope.block_tiles[first] + QUEUE_STEP * first
    leeway = np.float32(work.terms.leeway)
    _queue(work.wanted, envelope.block_tiles, first, stop, work.queues, start)
    for code_index in range(1, len(work.queues)):
        _scan_code_length(setup, work, envelope, code_index, start)
    for block in work.queues[0, start + 1 : work.queues[0, start]]:
        own = np.uint64(block)
        work.code_indexes[own] = code_index = work.wanted[own]
        slack = np.float32(setup.code_lengths.rise[np.uint64(code_index)] * work.terms.norm) * setup.blocks.radius[own]
        weigh_coarse_block(envelope, block, work.grids.floor[own] - discount(slack, leeway), work.grids.step[own])
