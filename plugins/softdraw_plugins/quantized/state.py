"""What the kernels that bound a query read and write."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from softdraw.plugin import Array, Float32, Float64, Int64
from softdraw.plugin.provisional import Bundle, Record, aligned_zeros, read_only, record
from softdraw.plugin.provisional.envelopes import TILE, ByteRows, StoredFeatures, bias_above, screen, screen_cost
from softdraw_plugins.quantized import sharing
from softdraw_plugins.quantized.codes import LINE, Codes, run_lines
from softdraw_plugins.quantized.lengths import usual_scales

# Besides reading its run, a scan spends about this many bytes' time on a row.
_ROW_OVERHEAD = 8.0
_BIAS_BYTES = 4.0
# Codes mostly stay in the cache, so a byte of them takes this share of the time of a byte of features.
_CODE_BYTE = 0.6
# Biases further than this under their block's top one are taken for masks.
_WIDEST_BIAS_SPREAD = 40.0
_PROBE_ROWS = 64
QUEUE_STEP = 16
"""A queue is written this many places at a time, so it has as many to spare for each block."""


class Blocks(NamedTuple):
    """What is known of each block's rows before any query."""

    radius: Float32  # the greatest distance of a row from its centre
    log_size: Float32
    top_bias: Float32
    usual_bias: Float32  # the log of the mean of exp(bias)
    bias_spread: Float32  # how far the other biases lie under the top one


class CodeLengths(NamedTuple):
    """The sign codes that a block can be bounded by. *Code index* 0 is no code, and the lengths follow, shortest first.

    `rise` and `spread` are for a row at distance 1 from its centre, and a query of norm 1.
    """

    n_lines: Int64  # the cache lines that one tile's code takes
    first_line: Int64  # where the codes of this length start in `Setup.signs`
    slack: Float64  # the constant C of the bound in `scan.py`
    rise: Float64  # about how far the bounds lie above the centre's logit
    spread: Float64  # their standard deviation
    cost: Float64  # the time to scan one row, in bytes
    threshold: Float64  # the next longer code pays once a row's log rate of being proposed is above this


class ByteGrids(NamedTuple):
    """For each block, how one query's bounds are rounded to bytes: a bound is `floor + step * byte`."""

    floor: Float32
    step: Float32
    per_step: Float32  # 1 / step
    start: Float32  # the byte of a row whose bound is its block's top
    units: Array  # int32: the `step_units` of the step


@record
class QueryTerms(Record):
    norm: float  # of the rotated query
    scale: float  # 1 / temperature
    step: float  # the value of one unit in `Workspace.tables`
    leeway: float  # see `Need`
    depth: float  # how far under a block's centre its bytes reach
    margin: float  # added to every bound, for rounding


@dataclass(frozen=True, eq=False)
class Setup(Bundle):
    """One index with one bias and one setting. Read-only."""

    query_map: Float32
    centres: ByteRows
    block_clusters: Array
    signs: Array
    bias: Float32  # by slot, rounded up; empty if there is none
    removed: Array  # int32 by tile, with a bit for each slot whose row is removed; empty if none is
    blocks: Blocks
    code_lengths: CodeLengths
    probe: Float32  # a few of the features
    probe_bias: Float64
    tail: float
    tolerable_norm: float  # a rotated query up to this norm never makes the bounds useless
    share: float  # of the rows to scan, if `tuned` chose it; otherwise 1
    spread: float  # in a tuned model, the number of standard deviations that covers an unscanned block


@dataclass(frozen=True, eq=False)
class Workspace(Bundle):
    rotated: Float64  # (D,)
    weights: Float32  # (D,)
    tables: Array  # uint8 (D / 16, 2, 64): for each line, the tables of its low and of its high half bytes
    terms: QueryTerms
    offsets: Float64  # by code index: what turns a sum of table entries into the bracket of a bound
    block_centres: Float64  # by block: its centre's logit
    tops: Float32  # by block: that with the top bias, rounded up
    middles: Float32  # likewise, with the usual bias
    grids: ByteGrids
    scores: Float32  # by block: scratch
    code_indexes: Array  # int32 by block: the code that it was bounded by
    wanted: Array  # int32 by block: the code index to scan it with, or 0
    queues: Int64  # a row of the wanted blocks, and one of the wanted tiles for each code length
    board: Int64  # for `sharing`
    screen: screen.Screen

    @classmethod
    def of(cls, codes: Codes, setup: Setup) -> "Workspace":
        width = len(codes.query_map)
        n_blocks = len(codes.block_clusters)
        n_codes = len(codes.lengths) + 1
        return cls(
            rotated=np.empty(width),
            weights=aligned_zeros(width, np.float32),
            tables=aligned_zeros(8 * width, np.uint8),
            terms=QueryTerms(),
            offsets=np.zeros(n_codes),
            block_centres=np.zeros(n_blocks),
            tops=np.zeros(n_blocks, np.float32),
            middles=np.zeros(n_blocks, np.float32),
            grids=ByteGrids(
                floor=np.zeros(n_blocks, np.float32),
                step=np.zeros(n_blocks, np.float32),
                per_step=np.zeros(n_blocks, np.float32),
                start=np.zeros(n_blocks, np.float32),
                units=np.zeros(n_blocks, np.int32),
            ),
            scores=np.zeros(n_blocks + TILE, np.float32),
            code_indexes=np.zeros(n_blocks, np.int32),
            wanted=np.zeros(n_blocks, np.int32),
            queues=np.zeros((n_codes, codes.block_tiles[-1] + QUEUE_STEP * n_blocks + LINE), np.int64),
            board=sharing.new_board(),
            screen=screen.Screen.over(codes.records, width, setup.bias, len(codes.centres.values)),
        )


def setup_for(codes: Codes, features: StoredFeatures, bias: Float64 | None, stored: Int64 | None) -> Setup:
    """`stored` says where in `features` each coded row is, if the codes are for only some."""
    by_slot = np.empty(0, np.float32)
    if bias is not None:
        by_slot = aligned_zeros(len(codes.slot_rows), np.float32)
        np.take(np.append(bias_above(bias), np.float32(-np.inf)), codes.slot_rows, out=by_slot, mode="wrap")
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
        blocks=_describe_blocks(codes, by_slot),
        code_lengths=_describe_lengths(codes, features.shape[1], bias is not None),
        probe=read_only(probe),
        probe_bias=probe_bias,
        tail=float(codes.slacks[-1]),
        tolerable_norm=_tolerable_norm(codes),
        share=1.0,
        spread=0.0,
    )


def probed_rows(n_rows: int) -> slice:
    """Return the rows in `Setup.probe`."""
    return slice(None, None, 1 + n_rows // _PROBE_ROWS)


def tuned_setup(setup: Setup, share: float, spread: float) -> Setup:
    """A block's cover is then under most short codes' bounds, so only the whole code is worth reading."""
    lengths = setup.code_lengths
    threshold = np.full(len(lengths.cost), np.inf)
    threshold[0] = math.log(lengths.cost[-1] / screen_cost(setup.query_map.shape[1]))
    rise = lengths.rise.copy()
    rise[0] = 0
    return replace(setup, code_lengths=lengths._replace(threshold=threshold, rise=rise), share=share, spread=spread)


def row_scan_costs(codes: Codes, has_bias: bool) -> Float64:
    """Return the time to scan one row at each length, in bytes of sequential reading."""
    return np.asarray(_CODE_BYTE * (run_lines(codes.lengths) * LINE / TILE + _ROW_OVERHEAD + _BIAS_BYTES * has_bias))


def _describe_blocks(codes: Codes, bias_by_slot: Float32) -> Blocks:
    starts = codes.block_tiles[:-1] * TILE
    sizes = np.diff(codes.block_tiles) * TILE
    blocks = Blocks(*np.zeros((len(Blocks._fields), len(starts)), np.float32))
    blocks.radius[:] = codes.block_radii * np.float32(1 + 1e-6)
    blocks.log_size[:] = np.log(sizes)
    if len(bias_by_slot):
        blocks.top_bias[:] = np.maximum.reduceat(bias_by_slot, starts)
        gaps = np.repeat(np.nan_to_num(blocks.top_bias, neginf=0), sizes) - bias_by_slot
        blocks.bias_spread[:] = np.maximum.reduceat(np.where(gaps < _WIDEST_BIAS_SPREAD, gaps, 0), starts)
        blocks.usual_bias[:] = blocks.top_bias + np.log(np.add.reduceat(np.exp(-gaps), starts).clip(1) / sizes)
    return blocks


def _describe_lengths(codes: Codes, width: int, has_bias: bool) -> CodeLengths:
    """Each array starts with its entry for no code."""
    n_lines = run_lines(codes.lengths).astype(np.int64)
    scales = usual_scales(codes.lengths, codes.slacks)
    slacks = codes.slacks[:-1]  # the last is the screen's
    cost = np.append(0.0, row_scan_costs(codes, has_bias))
    return CodeLengths(
        n_lines=np.append(0, n_lines),
        first_line=np.append(0, (n_lines.cumsum() - n_lines) * codes.block_tiles[-1]),
        slack=np.append(0.0, slacks),
        rise=np.append(1.0, scales * slacks),
        spread=np.append(0.0, scales / math.sqrt(codes.lengths[-1])),
        cost=cost,
        threshold=np.append(np.log(np.diff(cost) / screen_cost(width)), np.inf),
    )


def _tolerable_norm(codes: Codes) -> float:
    """Return the norm of a rotated query at which the screen's slack is about 1 nat for a usual row."""
    return 1 / max(float(codes.slacks[-1] * 0.12 * np.median(codes.block_radii)), 1e-30)
