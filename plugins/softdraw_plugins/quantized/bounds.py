"""The envelopes of the `quantized` index."""

import copy
import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from softdraw.plugin import Float32, Float64, Guarantee, Int64
from softdraw.plugin.provisional import aligned_zeros, cached, run_parts
from softdraw.plugin.provisional.envelopes import (
    NO_ROWS,
    TILE,
    Bounds,
    Envelope,
    Layout,
    Query,
    RowTable,
    Scratch,
    bias_above,
    score_all,
)
from softdraw_plugins.quantized import scan, tightening, tiles
from softdraw_plugins.quantized.codes import DEPTHS, Codes
from softdraw_plugins.quantized.subsets import gathered_codes

MISS_RATE = 0.99e-6
"""The chance, over the rotation, that any of a row's bounds is too low."""
_PROBE_ROWS = 64
# A thread must scan about this much to repay waking it.
_BYTES_A_THREAD = 2.5e6
# A scan rewrites the masses of up to three tiles past its end, so this many blocks between two threads wait for both.
_SEAM = 3
# With less slack than this at the deepest code, bounds are never useless.
_HARMLESS_SLACK = 4.0


@functools.cache
def tail_share(n_dimensions: int, miss_rate: float) -> float:
    """Return t such that a uniform unit vector's first coordinate exceeds t with probability at most `miss_rate`.

    Its density is c (1 − s²)^((n−3)/2). Multiplying that by s / t ≥ 1 bounds the tail by
    c (1 − t²)^((n−1)/2) / ((n−1) t).
    """
    n = n_dimensions
    log_c = math.lgamma(n / 2) - math.lgamma((n - 1) / 2) - math.log(math.pi) / 2
    low, high = 0.0, 1.0
    for _ in range(40):
        t = (low + high) / 2
        log_tail = log_c + (n - 1) / 2 * math.log1p(-t * t) - math.log((n - 1) * t)
        low, high = (t, high) if log_tail > math.log(miss_rate) else (low, t)
    return high


class QuantizedBounds(Bounds):
    """Certified bounds on every row; or, with settings, on the best blocks, and one likely bound on each other."""

    guarantee: Guarantee = "certified"
    rows_per_query = 64

    def __init__(
        self,
        codes: Codes,
        features: Float32,
        bias: Float64 | None,
        miss_rate: float = MISS_RATE,
        stored: Int64 | None = None,
    ) -> None:
        """`stored` says where in `features` each coded row is, if the codes are for only some."""
        self._codes, self._features, self._bias, self._miss_rate = codes, features, bias, miss_rate
        self._stored = stored
        self.layout = Layout(len(features if stored is None else stored), codes.slot_rows, codes.block_tiles)
        self._share, self._spread, self._all_blocks = 1.0, 0.0, np.arange(len(codes.block_clusters))
        self.together = scan.TOGETHER if codes.planes.shape[2] <= 2 * tiles.LINES_AT_ONCE else 1
        self._scan_cost = 0.55 * codes.planes[0].nbytes + (12 if bias is None else 15) * len(codes.slot_rows)
        self._fixed_cost = 0.8 * (codes.query_map.nbytes + codes.centres.values.nbytes)
        self.fill_cost = self._scan_cost + self._fixed_cost
        errors = codes.error_lengths(-1, slice(None, None, 1 + codes.factors.shape[1] // 64))[:, 0]
        self._deepest_error = float(np.median(errors))

    @cached
    def _inputs(self) -> tiles.BoundInputs:
        """Made on first use, so that a saved model opens without a pass over its bias."""
        codes = self._codes
        tail = tail_share(len(codes.query_map) - 1, self._miss_rate / len(DEPTHS))
        if self._bias is None:
            return tiles.BoundInputs(np.empty(0, np.float32), np.zeros(len(codes.block_clusters), np.float32), tail)
        by_slot = aligned_zeros(len(codes.slot_rows), np.float32)
        np.take(np.append(bias_above(self._bias), np.float32(-np.inf)), codes.slot_rows, out=by_slot, mode="wrap")
        return tiles.BoundInputs(by_slot, np.maximum.reduceat(by_slot, codes.block_tiles[:-1] * TILE), tail)

    def workspace(self) -> tiles.Workspace:
        codes, width = self._codes, len(self._codes.query_map)
        return tiles.Workspace(
            rotated=np.empty(width),
            weights=aligned_zeros(width, np.float32),
            tables=aligned_zeros(8 * width, np.uint8).reshape(-1, 2, tiles.LINE),
            numbers=np.empty(tiles.N_NUMBERS),
            centre_logits=np.empty(len(codes.centres.values)),
            priorities=np.zeros(len(codes.block_clusters), np.float32),
            block_states=np.zeros(len(codes.block_clusters), np.uint8),
            tile_levels=np.zeros(codes.planes.shape[1], np.uint8),
            blocks=np.zeros(len(codes.block_clusters), np.int64),
            plan=np.zeros((codes.planes.shape[1], 3), np.int32),
        )

    def fill(self, envelope: Envelope, workspace: tiles.Workspace, query: Query, leeway: float) -> Int64 | None:
        return self._scan(envelope, workspace) if self._prepare(workspace, query, leeway) else None

    def fill_on_threads(self, scratch: Scratch, query: Query, leeway: float, threads: int) -> Int64 | None:
        return self._scan(*scratch, threads) if self._prepare(scratch.workspace, query, leeway) else None

    def fill_together(
        self, scratches: Sequence[Scratch], queries: Sequence[Query], leeway: float
    ) -> list[Int64 | None]:
        if not len(queries) == self.together == scan.TOGETHER:
            return super().fill_together(scratches, queries, leeway)
        useful = [self._prepare(one.workspace, query, leeway) for one, query in zip(scratches, queries, strict=True)]
        if not all(useful):
            return [self._scan(*one) if wanted else None for one, wanted in zip(scratches, useful, strict=True)]
        envelopes, workspaces = zip(*scratches, strict=True)
        scan.fill_together(self._codes, self._inputs, workspaces, envelopes)
        return [NO_ROWS] * scan.TOGETHER

    def tighten(self, envelope: Envelope, workspace: Any, level: float, row_cost: float, allowance: float) -> float:
        return tightening.tighten(self._codes, self._inputs, workspace, envelope, level, row_cost, allowance)

    def relax(self, envelope: Envelope, workspace: Any, leeway: float) -> float:
        return tightening.relax(self._codes, self._inputs, workspace, envelope, leeway)

    def restricted(self, rows: Int64) -> "QuantizedBounds":
        codes = gathered_codes(self._codes, rows, self.layout.n_rows)
        bias = None if self._bias is None else self._bias[rows]
        subset = QuantizedBounds(codes, self._features, bias, self._miss_rate, rows)
        return subset if self._share == 1 else subset.with_settings({"scan": self._share, "spread": self._spread})

    def depths(self, envelope: Envelope, workspace: Any, query: Query) -> Iterator[None]:
        for level in range(1, len(DEPTHS)):
            tightening.deepen_all(self._codes, self._inputs, workspace, envelope, level)
            yield

    def settings(self) -> list[dict[str, Any]]:
        return [
            {"scan": share, "spread": spread}
            for share in (0.0, 0.003, 0.01, 0.02, 0.035, 0.06, 0.1, 0.15, 0.22, 0.33, 0.5)
            for spread in (3.0, 4.0, 5.0, 6.0, 7.0)
        ]

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        changed._share, changed._spread = float(settings["scan"]), float(settings["spread"])
        changed.fill_cost = self._fixed_cost + changed._share * self._scan_cost
        changed.guarantee, changed.together = "approximate", 1
        return changed

    def _prepare(self, workspace: tiles.Workspace, query: Query, leeway: float) -> bool:
        """Make the query's tables, and say whether its bounds could be of any use."""
        length = tiles.prepare(self._codes, workspace, *query, leeway)
        # The query's own rounding adds about half as much again.
        slack = 1.5 * self._inputs.tail * length * self._deepest_error
        return slack <= _HARMLESS_SLACK or slack <= self._useless_slack(query)

    def _scan(self, envelope: Envelope, workspace: tiles.Workspace, threads: int = 1) -> Int64:
        given, blocks = (self._codes, self._inputs, workspace, envelope), self._all_blocks
        if self._share < 1:
            blocks = workspace.blocks[: scan.cover_blocks(*given, self._share, self._spread)]
        n_parts = min(threads, int(self._share * self._scan_cost / _BYTES_A_THREAD), len(blocks) // (4 * _SEAM))
        if n_parts < 2:
            scan.scan_blocks(*given, blocks)
            return NO_ROWS
        edges = [len(blocks) * part // n_parts for part in range(n_parts + 1)]
        inner = [blocks[start + _SEAM * (start > 0) : stop] for start, stop in itertools.pairwise(edges)]
        run_parts([functools.partial(scan.scan_blocks, *given, part) for part in inner])
        for start in edges[1:-1]:
            scan.scan_blocks(*given, blocks[start : start + _SEAM])
        return NO_ROWS

    def _useless_slack(self, query: Query) -> float:
        """Guess, from a few rows, the slack at which one row in twenty would have to be scored anyway."""
        deviation = float(score_all(self._probe, query.theta, query.scale).std())
        log_n = math.log(self.layout.n_rows)
        # log Z above the mean, for normal logits: the best row decides it once they spread widely.
        edge = math.sqrt(2 * log_n)
        log_z = log_n + deviation**2 / 2 if deviation < edge else edge * deviation
        return log_z - 2 * deviation - 3

    @cached
    def _probe(self) -> RowTable:
        spaced = slice(None, None, 1 + self.layout.n_rows // _PROBE_ROWS)
        rows = self._features[spaced if self._stored is None else self._stored[spaced]].copy()
        bias = np.empty(0) if self._bias is None else np.maximum(self._bias[spaced], -1e4)
        return RowTable.of(rows, bias)
