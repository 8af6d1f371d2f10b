"""Run jobs by the cheapest way that finishes them: the index, then the dense product, then every logit in float64."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from softdraw._base.lazy import cached
from softdraw._base.threads import blas_threads, map_threads
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import MAX_NORM
from softdraw._engine.added import AddedRows
from softdraw._engine.envelope import NO_ROWS, Bounds, DenseBounds, Query, Scratch, product_rounding, tile_bias
from softdraw._engine.job import Job, RowFilter
from softdraw._engine.pool import EnvelopePool
from softdraw._engine.scheduler import RoundScheduler, row_cost
from softdraw._kernels.masses import LISTED, Envelope, drop_masked, fill_from_products
from softdraw._kernels.scoring import RowTable, list_rows, products, score, score_range

# Bounds are float32, so past these sizes only float64 logits will do.
_MAX_MAGNITUDE, _MIN_SCALE = 1e20, 1e-10
_PRODUCTS_AT_ONCE = 1 << 26
# If the index does not pay on a batch's first few queries, the others do not try it.
_TRIAL_QUERIES = 4
# Below about this cost in bytes, a query is mostly Python, and a second thread would only wait for the GIL.
_WORTH_A_THREAD = 1 << 21
# BLAS is slow on rows narrower than this.
_NARROW = 24
_INDEX_ONLY = contextvars.ContextVar("index_only", default=False)


@dataclass(frozen=True)
class Execution:
    """How a model may spend its effort. Tests forbid `dense_fallback`, to be sure that they reach the index."""

    threads: int
    dense_fallback: bool = True


@contextlib.contextmanager
def index_only() -> Iterator[None]:
    """Keep this thread's calls on the index, even where the dense product would be quicker. For testing an index."""
    token = _INDEX_ONLY.set(True)
    try:
        yield
    finally:
        _INDEX_ONLY.reset(token)


class Solver:
    """One version of a catalogue with one source of bounds. Any number of threads may use it."""

    def __init__(self, table: RowTable, bounds: Bounds, max_norm: float) -> None:
        self.table, self.bounds, self._max_norm = table, bounds, max_norm
        self._n_base, self._width = table.features.shape
        self._added_rows = np.arange(self._n_base, self._n_base + len(table.added))
        # Base rows' shifted biases are at most 0, but an added row's may be anything.
        self._top_bias = float(table.bias[self._n_base :].max(initial=table.shift)) - table.shift
        self.largest_score = abs(table.shift) + self._top_bias + MAX_NORM * math.sqrt(self._width) * max_norm
        self._indexed, self._dense = EnvelopePool(bounds, table), EnvelopePool(DenseBounds(self._n_base), table)

    def query(self, theta: Float64, scale: float) -> Query:
        return Query(theta, scale, math.sqrt(np.vdot(theta, theta)) * self._max_norm * scale)

    def solve(self, jobs: Sequence[Job], execution: Execution, independent: bool) -> None:
        """Finish every job. If `independent`, no job's result depends on the others or on the threads."""
        if not jobs:
            return
        together = 1 if independent else len(jobs)
        may_fall_back = execution.dense_fallback and not _INDEX_ONLY.get()
        allowance = self._dense_cost(together) * jobs[0].dense_passes if may_fall_back else math.inf
        threads = execution.threads if min(self.bounds.fill_cost or math.inf, allowance) > _WORTH_A_THREAD else 1
        exact, left = list[Job](), list[Job]()
        for job in jobs:
            (exact if self._needs_float64(job) else left).append(job)
        if exact:
            map_threads(self._finish_in_float64, exact, threads)
        if self.bounds.fill_cost < allowance:
            trial, rest = (left[:_TRIAL_QUERIES], left[_TRIAL_QUERIES:]) if together > 1 else (left, [])
            left = self._try_index(trial, allowance, threads, independent)
            if rest:
                # A query that the index failed still has its share of the dense product to pay.
                paid = sum(self.bounds.fill_cost + job.cost for job in trial) + sum(allowance for _ in left)
                pays = paid <= len(trial) * allowance
                left += self._try_index(rest, allowance, threads, independent) if pays else rest
        if left:
            self._solve_densely(left, execution.threads, independent)

    @contextlib.contextmanager
    def envelope(self, query: Query) -> Iterator[Envelope | None]:
        """Lend the index's envelope for a query, before any tightening; None if the index declines."""
        scratch = self._indexed.take(RowFilter(), NO_ROWS)
        listed = self.bounds.fill(*scratch, query, 0.0) if self._fits_float32(query) else None
        if listed is not None:
            self._list(scratch.envelope, self.bounds, listed, query)
        yield None if listed is None else scratch.envelope
        self._indexed.give_back(scratch, RowFilter(), NO_ROWS if listed is None else listed)

    def _dense_cost(self, together: int) -> float:
        """The cost in bytes of one query's share of a dense product: reading alone, or arithmetic in a batch."""
        per_row = min(4.0 * self._width, 6.0 * self._width / together + 0.45 * self._width)
        return float(self._n_base * (per_row + 12))

    def _fits_float32(self, query: Query) -> bool:
        _, scale, magnitude = query
        largest = max(magnitude, magnitude / (self._max_norm or 1.0), scale, scale * self._top_bias)
        return largest < _MAX_MAGNITUDE and scale > _MIN_SCALE

    def _needs_float64(self, job: Job) -> bool:
        """Say whether to score every row that the job may return: because it must, or because they are few."""
        if job.needs_every_row or not self._fits_float32(job.query):
            return True
        if (allowed := job.row_filter.allowed) is None:
            return False
        by_index = 2 * (self.bounds.fill_cost or math.inf) + 4 * self._n_base
        return len(allowed) * row_cost(self._width) < min(by_index, self._dense_cost(1))

    def _try_index(self, jobs: list[Job], allowance: float, threads: int, independent: bool) -> list[Job]:
        """Return the jobs that the index could not finish."""
        if len(jobs) < 2:
            return jobs and self._attempt(jobs, allowance)
        alone = len(jobs) < self.bounds.together * threads or (independent and self.bounds.depends_on_batch)
        size = 1 if alone else self.bounds.together
        groups = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        results = map_threads(functools.partial(self._attempt, allowance=allowance), groups, threads)
        return [job for left in results for job in left]

    def _attempt(self, jobs: list[Job], allowance: float) -> list[Job]:
        scratches = [self._indexed.take(job.row_filter, job.barred()) for job in jobs]
        filled = self.bounds.fill_together(scratches, [job.query for job in jobs], jobs[0].leeway)
        left = []
        for job, scratch, listed in zip(jobs, scratches, filled, strict=True):
            if listed is not None:
                self._list(scratch.envelope, self.bounds, listed, job.query)
            if listed is None or not self._play_rounds(job, self._indexed, scratch, allowance):
                left.append(job)
            self._indexed.give_back(scratch, job.row_filter, job.barred(), NO_ROWS if listed is None else listed)
        return left

    def _list(self, envelope: Envelope, bounds: Bounds, listed: Int64, query: Query) -> None:
        """Bound the rows that the index's slots do not stand for: those that a search found, and added ones."""
        if not len(envelope.listed_rows):
            return
        rows, upper = self._added_rows, self._added.bounds(query) if len(self._added_rows) else np.empty(0)
        if len(listed):
            envelope.mask[listed] |= LISTED
            rows = np.concatenate([listed, rows])
            upper = np.concatenate([score(self.table, listed, query.theta, query.scale), upper])
        list_rows(envelope, bounds.layout.n_blocks, rows, upper)

    def _play_rounds(self, job: Job, pool: EnvelopePool, scratch: Scratch, allowance: float) -> bool:
        if job.row_filter.allowed is not None:
            drop_masked(scratch.envelope)
        scheduler = RoundScheduler(scratch.envelope, pool.bounds, scratch.workspace, self.table, job.query, allowance)
        if pool is self._indexed and self.bounds.guarantee == "exact":
            scheduler.allowed_excess = job.leeway * self.bounds.uses_leeway
        finished, job.cost = job.play_rounds(scheduler), scheduler.cost
        return finished

    def _solve_densely(self, jobs: list[Job], threads: int, independent: bool) -> None:
        features = self.table.features
        if independent:
            map_threads(self._finish_alone, jobs, threads)
        elif len(jobs) == 1 and (threads == 1 or self._width < _NARROW or features.nbytes < _WORTH_A_THREAD):
            self._finish(jobs[0], products(features, *jobs[0].query[:2]))
        else:
            step = max(1, _PRODUCTS_AT_ONCE // self._n_base)
            for start in range(0, len(jobs), step):
                self._finish_by_blas(jobs[start : start + step], threads)

    def _finish_by_blas(self, jobs: list[Job], threads: int) -> None:
        thetas, features = np.array([job.query.theta * job.query.scale for job in jobs], "f4"), self.table.features
        with blas_threads(threads):
            found = [features @ thetas[0]] if len(jobs) == 1 else thetas @ features.T
        spread = threads if self._n_base * 16 > _WORTH_A_THREAD else 1
        map_threads(lambda pair: self._finish(*pair), list(zip(jobs, found, strict=True)), spread)

    def _finish_alone(self, job: Job) -> None:
        """Finish a job without BLAS, whose rounding depends on the batch and the threads."""
        if job.rounding_allowed is not None:
            self._finish_in_float64(job)
        else:
            self._finish(job, products(self.table.features, *job.query[:2]))

    def _finish(self, job: Job, found: Float32) -> None:
        """Finish a job from its float32 products, which it may overwrite."""
        query = job.query
        if job.rounding_allowed is not None:
            self._finish_from_products(job, found, job.rounding_allowed)
            return
        # Products plus their worst rounding are bounds like any others, so the draws' law has no float32 error.
        margin = product_rounding(query)
        scratch = self._dense.take(job.row_filter, job.barred())
        bounds = self._dense.bounds
        fill_from_products(scratch.envelope, bounds.layout.n_blocks, found, self._bias_above, query.scale, margin)
        self._list(scratch.envelope, bounds, NO_ROWS, query)
        finished = self._play_rounds(job, self._dense, scratch, math.inf)
        self._dense.give_back(scratch, job.row_filter, job.barred())
        if not finished:
            self._finish_in_float64(job)

    def _finish_from_products(self, job: Job, logits: Float32, rounding_allowed: float) -> None:
        theta, scale, magnitude = job.query
        if len(self.table.bias):
            logits += self._bias_nearest * np.float32(scale)
        if len(self._added_rows):
            logits = np.append(logits, score(self.table, self._added_rows, theta, scale).clip(-1e37, 1e37).astype("f4"))
        if (allowed := job.row_filter.allowed) is not None:
            kept = logits[allowed]
            logits.fill(-np.inf)
            logits[allowed] = kept
        if len(barred := job.barred()):
            logits[barred] = -np.inf
        rounding = 2.0**-23 * (magnitude + abs(float(logits.max())) + 4)
        if rounding < rounding_allowed:
            job.finish(None, logits, rounding)
        else:
            self._finish_in_float64(job)

    def _finish_in_float64(self, job: Job) -> None:
        theta, scale, _ = job.query
        rows, barred = job.row_filter.allowed, job.barred()
        if rows is None:
            logits = score_range(self.table, 0, self._n_base + len(self._added_rows), theta, scale)
            logits[barred] = -np.inf
        else:
            rows = rows[~np.isin(rows, barred)] if len(barred) else rows
            logits = score(self.table, rows, theta, scale)
        job.finish(rows, logits, 0.0)

    @cached
    def _added(self) -> AddedRows:
        return AddedRows(self.table)

    @cached
    def _bias_above(self) -> Float32:
        return tile_bias(self.table.bias[: self._n_base] - self.table.shift if len(self.table.bias) else None)

    @cached
    def _bias_nearest(self) -> Array:
        shifted = self.table.bias[: self._n_base] - self.table.shift
        return np.where(shifted < -1e17, -np.inf, shifted).astype(np.float32)
