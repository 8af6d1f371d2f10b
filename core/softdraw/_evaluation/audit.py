"""Measure a model against the dense one. The error is computed from the bounds, so it has no sampling noise."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.only_route import forced_route
from softdraw._base.progress import progress
from softdraw._base.threads import blas_threads, wait_until_idle
from softdraw._base.types import Float64
from softdraw._base.validate import as_queries
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.row_set import RowSet
from softdraw._queries.queries import check_queries
from softdraw._race import routes
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Bounds, Query
from softdraw._race.inspection import lowest_bounds
from softdraw._race.kernels.masses import TILE
from softdraw._race.kernels.scoring import score_all
from softdraw._race.kernels.shortfall import uncovered
from softdraw._race.planning import Execution
from softdraw._race.row_filter import NO_FILTER
from softdraw._race.top import Top

_RECALL_AT = 100
_TIMED_QUERIES = 24
_TIMED_ROUNDS = 3
_DENSE_BLOCK = 1024


@dataclass(frozen=True)
class AuditReport:
    """How a model compares with the dense one on some queries.

    Attributes
    ----------
    mean_tv, max_tv
        The total variation between the softmax and the distribution min(exp a_i, exp u_i) of draws, where u_i is the
        lowest bound that row i could get. A query that turns to the dense product comes nearer to the softmax.
    additive_error
        The paper's c: the most by which the best logit found fell short of the true maximum.
    envelope_excess
        The most by which a logit exceeded its bound. Every probability is within a factor exp(±this) of the truth.
    recall
        The mean share of the true 100 best items that `top` found.
    seconds_per_draw, speedup
        The time of one draw for one query, and how many times faster that is than dense NumPy.
    break_even_queries
        The number of queries whose savings repay the build; inf if they save nothing.
    """

    mean_tv: float
    max_tv: float
    additive_error: float
    envelope_excess: float
    recall: float
    seconds_per_draw: float
    speedup: float
    break_even_queries: float


class Errors(NamedTuple):
    """One model's errors, by query."""

    tv: Float64
    envelope_excess: Float64
    additive_error: Float64
    recall: Float64


class ExactLogits:
    """One query's exact logits, against which any bounds over the same index can be measured."""

    def __init__(self, bounded: BoundedRows, query: Query) -> None:
        table = bounded.table
        layout = bounded.bounds.layout
        self._query = query
        self.logits = score_all(table, query.theta, query.scale)
        self.logits[bounded.hidden] = -np.inf
        self.peak = float(self.logits.max())
        self._log_z = self.peak + math.log(np.exp(self.logits - self.peak).sum()) if self.peak > -math.inf else 0.0
        indexed = self.logits[: layout.n_rows]
        # Padding gets some row's logit, which `uncovered` ignores.
        n_slots = int(layout.block_tiles[-1]) * TILE
        self._by_slot = indexed[layout.slot_rows] if len(layout.slot_rows) else np.resize(indexed, n_slots)
        self._tile_peaks = self._by_slot.reshape(-1, TILE).max(axis=1)
        self._found = np.empty((2, n_slots))

    def law_error(self, bounded: BoundedRows) -> tuple[float, float]:
        """Return the total variation of draws under the envelope of `bounded` before tightening, and its excess."""
        with bounded.envelope(self._query) as envelope:
            count = 0 if envelope is None else uncovered(envelope, self._by_slot, self._tile_peaks, self._found)
        return self._error(*self._found[:, :count])

    def worst_error(self, bounded: BoundedRows, untuned: Bounds) -> tuple[float, float]:
        """Return `law_error` for the lowest bound that each row could get, at any depth of tightening."""
        if not bounded.fits_float32(self._query) or (bounds := lowest_bounds(bounded.bounds, self._query)) is None:
            return 0.0, 0.0
        if untuned is not bounded.bounds and type(untuned).tighten is not Bounds.tighten:
            others = lowest_bounds(untuned, self._query)
            bounds = bounds if others is None else np.minimum(bounds, others)
        logits = self.logits[: len(bounds)]
        return self._error(logits[logits > bounds], bounds[logits > bounds])

    def _error(self, logits: Float64, bounds: Float64) -> tuple[float, float]:
        """Return the total variation and the excess, given the rows that exceed their bounds."""
        due = np.exp(logits - self._log_z)
        got = np.exp(bounds - self._log_z)
        kept = max(1 - float(due.sum()), 0.0) + float(got.sum())
        tv = float(np.maximum(due - got / max(kept, 1e-300), 0).sum())
        return min(tv, 1.0), float((logits - bounds).max(initial=0.0))


def queries_for(rows: RowSet, queries: ArrayLike, temperature: float) -> list[Query]:
    """Check the queries of an audit. They serve any settings over the same catalogue."""
    thetas = as_queries(queries, rows.catalogue.width, "queries")[0]
    if len(thetas) == 0:
        raise InputError("queries is empty")
    checked = check_queries(thetas, {"temperature": temperature}, None, "audit", rows)
    checked.require_positive_temperature()
    return [rows.bounded.query(theta, scale) for theta, scale in zip(thetas, checked.scales.tolist(), strict=True)]


def best_logits(rows: RowSet, query: Query, k: int) -> Float64:
    """Return the logits that `top` finds for one query, asked alone: a batch might turn to the dense product."""
    task = Top(query, NO_FILTER, k)
    routes.run([task], rows.bounded, Execution(rows.threads, forced_route=forced_route()))
    return task.logits[:k]


def measure_errors(rows: RowSet, queries: ArrayLike, temperature: float = 1.0) -> Errors:
    """Measure a model's rows, with one dense pass for each query."""
    checked = queries_for(rows, queries, temperature)
    k = min(_RECALL_AT, rows.n_rows)
    errors = Errors(*np.zeros((4, len(checked))))
    for at in progress(range(len(checked)), "auditing"):
        truth = ExactLogits(rows.bounded, checked[at])
        if truth.peak == -math.inf:  # every possible row is pinned, and so is scored exactly
            errors.recall[at] = 1.0
            continue
        best = np.partition(truth.logits, -k)[-k:]
        best = best[best > -np.inf]
        errors.tv[at], errors.envelope_excess[at] = truth.worst_error(rows.bounded, rows.catalogue.base.bounds)
        found = best_logits(rows, checked[at], len(best))
        errors.additive_error[at] = truth.peak - found[0]
        errors.recall[at] = np.count_nonzero(found >= best.min()) / len(best)
    return errors


def seconds_per_call(
    functions: Sequence[Callable[[Float64], object]], queries: Float64, blas_may_spin: bool = False
) -> list[float]:
    """Time functions in alternating rounds, so that a change in the machine's load meets them all."""
    seconds = np.empty((_TIMED_ROUNDS, len(functions)))
    timed = np.resize(queries, (_TIMED_ROUNDS, _TIMED_QUERIES // _TIMED_ROUNDS, queries.shape[1]))
    for number, some in enumerate(timed):
        for at, function in enumerate(functions):
            if blas_may_spin:
                wait_until_idle()
            function(queries[-1])
            started = time.perf_counter()
            for theta in some:
                function(theta)
            seconds[number, at] = (time.perf_counter() - started) / len(some)
    return list(np.median(seconds, axis=0).tolist())


def audit(rows: RowSet, sample: Callable[..., object], queries: ArrayLike, temperature: float) -> AuditReport:
    """Measure a model's rows, and time its `sample` method."""
    errors = measure_errors(rows, queries, temperature)
    thetas = as_queries(queries, rows.catalogue.width, "queries")[0]
    with blas_threads(rows.threads):
        ours, dense = seconds_per_call(
            [
                lambda theta: sample(theta, temperature=temperature),
                dense_drawer(rows.catalogue, temperature, np.random.default_rng()),
            ],
            thetas,
            blas_may_spin=rows.threads > 1,
        )
    build_seconds = rows.catalogue.base.build_seconds
    return AuditReport(
        mean_tv=float(errors.tv.mean()),
        max_tv=float(errors.tv.max()),
        additive_error=float(errors.additive_error.max()),
        envelope_excess=float(errors.envelope_excess.max()),
        recall=float(errors.recall.mean()),
        seconds_per_draw=ours,
        speedup=dense / ours,
        break_even_queries=math.ceil(build_seconds / (dense - ours)) if dense > ours else math.inf,
    )


def dense_drawer(catalogue: Catalogue, temperature: float, rng: np.random.Generator) -> Callable[[Float64], int]:
    """Return the baseline: one draw by NumPy alone, in float32, in place, and with no cumulative sum over all rows."""
    features = catalogue.base.features[:] if catalogue.changes is None else catalogue.features_of(catalogue.order)
    bias = catalogue.bias
    offsets = np.maximum((bias - bias.max()) / temperature, -1e30).astype(np.float32) if bias.any() else None
    starts = np.arange(0, len(features), _DENSE_BLOCK)

    def draw(theta: Float64) -> int:
        weights = features @ (theta / temperature).astype(np.float32)
        if offsets is not None:
            weights += offsets
        weights -= weights.max()
        np.exp(weights, out=weights)
        running = np.add.reduceat(weights, starts).cumsum(dtype=np.float64)
        start = starts[running[:-1].searchsorted(rng.random() * running[-1])]
        within = weights[start : start + _DENSE_BLOCK].cumsum(dtype=np.float64)
        return int(start + within[:-1].searchsorted(rng.random() * within[-1]))

    return draw
