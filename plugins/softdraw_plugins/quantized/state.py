"""What the kernels that bound a query read and write."""

import math
from dataclasses import dataclass, replace

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64
from softdraw.plugin.provisional import Bundle, aligned_zeros, read_only, sharing
from softdraw.plugin.provisional.envelopes import TILE, ByteRows, bias_above, screen, screen_cost
from softdraw_plugins.quantized.codes import LINE, Codes, run_lines
from softdraw_plugins.quantized.lengths import usual_scales

# Rows of `Setup.blocks`. The usual bias is log mean exp, and the spread is how far the others lie under the top one.
RADIUS, LOG_SIZE, TOP_BIAS, USUAL_BIAS, BIAS_SPREAD = range(5)
# Rows of `Setup.ladder`, which has a column for no code and then for each length: a *rung*. For a row of length 1 and
# a query of length 1, a rung's bounds are about RISE above the centre's logit, give or take SPREAD. Going up from a
# rung pays once a row there has the log rate THRESHOLD.
LINES, FIRST_LINE, SLACK, RISE, SPREAD, COST, THRESHOLD = range(7)
# Places in `Workspace.numbers`.
N_NUMBERS = 6
LENGTH, SCALE, STEP, LEEWAY, DEPTH, MARGIN = range(N_NUMBERS)
# Besides reading its run, a scan spends about this many bytes' time on a row.
_ROW_OVERHEAD, _BIAS_BYTES = 8.0, 4.0
# Codes mostly stay in the cache, so a byte of them takes this share of the time of a byte of features.
_CODE_BYTE = 0.6
# Biases further than this under their block's top one are taken for masks.
_WIDEST_BIAS_SPREAD = 40.0
_PROBE_ROWS = 64
QUEUE_STEP = 16
"""A queue is written this many places at a time, so it has as many to spare for each block."""


@dataclass(frozen=True, eq=False)
class Setup(Bundle):
    """One index with one bias and one setting. Read-only."""

    query_map: Float32
    centres: ByteRows
    block_clusters: Array
    signs: Array
    bias: Float32  # by slot, rounded up; empty if there is none
    removed: Array  # int32 by tile, with a bit for each slot whose row is removed; empty if none is
    blocks: Float32
    ladder: Float64
    probe: Float32  # a few of the features
    probe_bias: Float64
    tail: float
    tolerable_length: float  # a rotated query up to this long never makes the bounds useless
    share: float  # of the rows to scan, if `tuned` chose it; otherwise 1
    spread: float  # in a tuned model, the number of standard deviations that covers an unscanned block


@dataclass(frozen=True, eq=False)
class Workspace(Bundle):
    rotated: Float64  # (D,)
    weights: Float32  # (D,)
    tables: Array  # uint8 (D / 16, 2, 64): for each line, the tables of its low and of its high half bytes
    numbers: Float64
    offsets: Float64  # by rung: what turns a sum of table entries into the bracket of a bound
    tops: Float32  # by block: the centre's logit with the top bias, rounded up
    middles: Float32  # likewise, with the usual bias
    grids: Float32  # (4, blocks): how each block's bounds are rounded to bytes
    units: Array  # int32 by block: the `step_units` of its grid
    scores: Float32  # by block: scratch
    rungs: Array  # int32 by block: which code it was bounded by
    wanted: Array  # int32 by block: the rung to scan it at, or 0
    queues: Int64  # a row of the wanted blocks, and one of the wanted tiles for each rung
    board: Int64  # for `sharing`
    screen: screen.Screen

    @classmethod
    def of(cls, codes: Codes, setup: Setup) -> "Workspace":
        width, n_blocks, n_rungs = len(codes.query_map), len(codes.block_clusters), len(codes.lengths) + 1
        return cls(
            rotated=np.empty(width),
            weights=aligned_zeros(width, np.float32),
            tables=aligned_zeros(8 * width, np.uint8),
            numbers=np.zeros(N_NUMBERS),
            offsets=np.zeros(n_rungs),
            tops=np.zeros(n_blocks, np.float32),
            middles=np.zeros(n_blocks, np.float32),
            grids=np.zeros((4, n_blocks), np.float32),
            units=np.zeros(n_blocks, np.int32),
            scores=np.zeros(n_blocks + 8, np.float32),
            rungs=np.zeros(n_blocks, np.int32),
            wanted=np.zeros(n_blocks, np.int32),
            queues=np.zeros((n_rungs, codes.block_tiles[-1] + QUEUE_STEP * n_blocks + LINE), np.int64),
            board=sharing.new_board(),
            screen=screen.Screen.over(codes.records, width, setup.bias, len(codes.centres.values)),
        )


def setup_for(codes: Codes, features: Float32, bias: Float64 | None, stored: Int64 | None) -> Setup:
    """`stored` says where in `features` each coded row is, if the codes are for only some."""
    by_slot, blocks = np.empty(0, np.float32), np.zeros((5, len(codes.block_clusters)), np.float32)
    starts, sizes = codes.block_tiles[:-1] * TILE, np.diff(codes.block_tiles) * TILE
    blocks[RADIUS], blocks[LOG_SIZE] = codes.block_radii * np.float32(1 + 1e-6), np.log(sizes)
    if bias is not None:
        by_slot = aligned_zeros(len(codes.slot_rows), np.float32)
        np.take(np.append(bias_above(bias), np.float32(-np.inf)), codes.slot_rows, out=by_slot, mode="wrap")
        blocks[TOP_BIAS] = np.maximum.reduceat(by_slot, starts)
        gaps = np.repeat(np.nan_to_num(blocks[TOP_BIAS], neginf=0), sizes) - by_slot
        blocks[BIAS_SPREAD] = np.maximum.reduceat(np.where(gaps < _WIDEST_BIAS_SPREAD, gaps, 0), starts)
        blocks[USUAL_BIAS] = blocks[TOP_BIAS] + np.log(np.add.reduceat(np.exp(-gaps), starts).clip(1) / sizes)
    spaced = probed_rows(len(features if stored is None else stored))
    probe = features[spaced if stored is None else stored[spaced]].copy()
    probe_bias = np.zeros(len(probe)) if bias is None else np.maximum(bias[spaced], -1e4)
    return Setup(
        query_map=codes.query_map,
        centres=codes.centres,
        block_clusters=codes.block_clusters,
        signs=codes.signs,
        bias=read_only(by_slot),
        removed=read_only(np.empty(0, np.int32)),
        blocks=blocks,
        ladder=_ladder(codes, features.shape[1], bias is not None),
        probe=read_only(probe),
        probe_bias=probe_bias,
        tail=float(codes.slacks[-1]),
        tolerable_length=_tolerable_length(codes),
        share=1.0,
        spread=0.0,
    )


def probed_rows(n_rows: int) -> slice:
    """Return the rows in `Setup.probe`."""
    return slice(None, None, 1 + n_rows // _PROBE_ROWS)


def tuned_setup(setup: Setup, share: float, spread: float) -> Setup:
    """A block's cover is then under most short codes' bounds, so only the whole code is worth reading."""
    ladder = setup.ladder.copy()
    ladder[THRESHOLD] = np.inf
    ladder[THRESHOLD, 0] = math.log(ladder[COST, -1] / screen_cost(setup.query_map.shape[1]))
    ladder[RISE, 0] = 0
    return replace(setup, ladder=ladder, share=share, spread=spread)


def row_scan_costs(codes: Codes, has_bias: bool) -> Float64:
    """Return the time to scan one row at each length, in bytes of sequential reading."""
    return np.asarray(_CODE_BYTE * (run_lines(codes.lengths) * LINE / TILE + _ROW_OVERHEAD + _BIAS_BYTES * has_bias))


def _ladder(codes: Codes, width: int, has_bias: bool) -> Float64:
    ladder, lines = np.zeros((THRESHOLD + 1, len(codes.lengths) + 1)), run_lines(codes.lengths)
    scales = usual_scales(codes.lengths, codes.slacks)
    ladder[LINES, 1:], ladder[FIRST_LINE, 1:] = lines, (lines.cumsum() - lines) * codes.block_tiles[-1]
    ladder[SLACK, 1:], ladder[SPREAD, 1:] = codes.slacks[:-1], scales / math.sqrt(codes.lengths[-1])
    ladder[RISE] = 1, *(scales * codes.slacks[:-1])
    ladder[COST, 1:] = row_scan_costs(codes, has_bias)
    ladder[THRESHOLD] = *np.log(np.diff(ladder[COST]) / screen_cost(width)), np.inf
    return ladder


def _tolerable_length(codes: Codes) -> float:
    """Return the length of a rotated query at which the screen's slack is about 1 nat for a usual row."""
    return 1 / max(float(codes.slacks[-1] * 0.12 * np.median(codes.block_radii)), 1e-30)
