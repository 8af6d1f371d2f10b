"""Stand in for many queries' softmax distributions with a few rows each, so that a setting's error is cheap to measure.

A query's sketch holds every row of probability p ≥ τ, and any other with chance p / τ, which then weighs τ. Sums over
it are unbiased, and a total variation v has a standard error of about √(τ v). One pass over the features makes all.
"""

import math
from typing import NamedTuple

import numpy as np

from softdraw._base.progress import progress
from softdraw._base.threads import blas_threads
from softdraw._base.types import Array, Float64, Int64
from softdraw._catalogue.row_set import RowSet
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Query
from softdraw._race.kernels.masses import TILE
from softdraw._race.kernels.scoring import score
from softdraw._race.kernels.shortfall import uncovered

_QUERIES_A_PASS = 256
_ROWS_AT_ONCE = 4096
# Up to this size of logit, float32 products give the rows' chances to within about 1%.
_LARGEST_FLOAT32_LOGIT = 1e4


class _Sketch(NamedTuple):
    """The indexed rows' slots and exact logits. A row weighs exp(max(logit, `log_floor`) − `log_total`)."""

    query: Query
    slots: Array
    logits: Float64
    log_floor: float
    log_total: float


class Sketches:
    """The sketches of some queries, with τ = `resolution`. For one thread at a time."""

    def __init__(self, row_set: RowSet, queries: list[Query], resolution: float) -> None:
        bounded = row_set.bounded
        threads = row_set.threads
        layout = bounded.bounds.layout
        n_slots = int(layout.block_tiles[-1]) * TILE
        slot_of = np.arange(layout.n_rows, dtype=np.int32)
        used = np.flatnonzero(layout.slot_rows >= 0)
        slot_of[layout.slot_rows[used]] = used
        self._sketches: list[_Sketch] = []
        for start in range(0, len(queries), _QUERIES_A_PASS):
            some = queries[start : start + _QUERIES_A_PASS]
            with blas_threads(threads):
                chosen, log_floors = _chosen_rows(bounded, some, resolution)
            for query, rows, log_floor in zip(some, chosen, log_floors.tolist(), strict=True):
                logits = score(bounded.table, rows, query.theta, query.scale)
                indexed = rows < layout.n_rows
                log_total = float(np.logaddexp.reduce(np.maximum(logits, log_floor), initial=-np.inf))
                self._sketches.append(_Sketch(query, slot_of[rows[indexed]], logits[indexed], log_floor, log_total))
        self._by_slot = np.full(n_slots, -np.inf)
        self._tile_peaks = np.full(n_slots // TILE, -np.inf)
        self._found = np.empty((2, max(len(sketch.slots) for sketch in self._sketches)))

    def total_variation(self, position: int, bounded: BoundedRows) -> float:
        """Return one query's error under the envelope of `bounded`, which must be over the same index."""
        query, slots, logits, log_floor, log_total = self._sketches[position]
        self._by_slot[slots] = logits
        self._tile_peaks[slots // TILE] = logits.max(initial=-np.inf)
        with bounded.envelope(query) as envelope:
            count = 0 if envelope is None else uncovered(envelope, self._by_slot, self._tile_peaks, self._found)
        self._by_slot[slots] = self._tile_peaks[slots // TILE] = -np.inf
        above, bounds = self._found[:, :count]
        due = np.exp(np.maximum(above, log_floor) - log_total)
        got = due * np.exp(bounds - above)
        # If the bounds cut nearly all of the mass, rows too light for the sketch may take it. So allow τ for them.
        kept = max(1 - float(due.sum()), math.exp(min(log_floor - log_total, 0.0))) + float(got.sum())
        return min(float(np.maximum(due - got / kept, 0).sum()), 1.0)


def _chosen_rows(bounded: BoundedRows, queries: list[Query], resolution: float) -> tuple[list[Int64], Float64]:
    """Return the rows of each query's sketch, and its log(τ Z). The queries share one temperature."""
    table = bounded.table
    scale = queries[0].scale
    rng = np.random.default_rng(0)
    small = all(query.magnitude < _LARGEST_FLOAT32_LOGIT and bounded.fits_float32(query) for query in queries)
    dtype = np.float32 if small else np.float64
    thetas: Array = np.array([query.theta * scale for query in queries], dtype)
    offsets = (table.bias_of(np.arange(table.n_rows)) - table.shift) * scale
    offsets[bounded.hidden] = -np.inf
    if (top := float(offsets.max())) == -math.inf:
        return [np.arange(0)] * len(queries), np.zeros(len(queries))
    offsets = np.where(offsets - top > np.finfo(dtype).min / 2, offsets - top, -np.inf).astype(dtype)
    # A row belongs if its key, the logit plus an exponential variable, is above log(τ Z). The Z so far lets in more.
    log_zs = np.full(len(queries), -np.inf)
    log_resolution = math.log(resolution)
    held: list[tuple[Array, Array, Array]] = []
    n_held = 0
    room = 2 * len(queries) / resolution
    for start in progress(range(0, table.n_rows, _ROWS_AT_ONCE), "scoring rows"):
        stop = min(start + _ROWS_AT_ONCE, table.n_rows)
        if offsets[start:stop].max() == -np.inf:
            continue
        in_place = stop <= table.n_base
        features = table.features[start:stop] if in_place else table.features_of(np.arange(start, stop))
        logits = thetas @ features.T
        logits += offsets[start:stop]
        keys = logits + rng.standard_exponential(stop - start, dtype)
        peaks = logits.max(axis=1)
        logits -= peaks[:, None]
        np.maximum(logits, -60, out=logits)  # exp is slow where it underflows
        log_zs = np.logaddexp(log_zs, peaks + np.log(np.exp(logits, out=logits).sum(axis=1), dtype=np.float64))
        places = np.flatnonzero(keys >= (log_zs + log_resolution).astype(dtype)[:, None])
        owners, rows = np.divmod(places, stop - start)
        held.append((owners.astype(np.uint8), start + rows, keys.ravel()[places]))
        if (n_held := n_held + len(places)) > room:
            held = [_above(held, log_zs + log_resolution)]
            n_held = len(held[0][0])
            room = max(room, 2 * n_held)
    owners, rows, _ = _above(held, log_zs + log_resolution)
    ends = np.bincount(owners, minlength=len(queries)).cumsum()
    return np.split(rows[np.argsort(owners, kind="stable")], ends[:-1]), log_zs + log_resolution + top


def _above(held: list[tuple[Array, Array, Array]], floors: Float64) -> tuple[Array, Array, Array]:
    """Join lists of queries, rows and keys, keeping the keys that reach their query's floor."""
    owners, rows, keys = (np.concatenate(column) for column in zip(*held, strict=True))
    kept = keys >= floors[owners]
    return owners[kept], rows[kept], keys[kept]
