"""Run jobs by the cheapest way that finishes them: the index, then the dense product, then every logit in float64."""

import contextlib
import contextvars
import copy
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from softdraw._base.lazy import cached
from softdraw._base.threads import blas_threads, map_threads
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import MAX_NORM, read_only
from softdraw._race.added import AddedRows
from softdraw._race.biases import BIAS_HEADROOM, BIAS_RANGE, pinned_among, shifted_bias
from softdraw._race.bounds import NO_ROWS, Bounds, DenseBounds, Need, Query, Scratch, product_rounding, tile_bias
from softdraw._race.job import Job, RowFilter, finish_exactly, is_among
from softdraw._race.kernels.dense import fill_from_products
from softdraw._race.kernels.ledger import LIKELY_LOG_Z
from softdraw._race.kernels.masks import drop_masked
from softdraw._race.kernels.masses import LISTED, Envelope
from softdraw._race.kernels.scoring import RowTable, list_rows, products, score, score_all
from softdraw._race.pool import EnvelopePool
from softdraw._race.scheduler import RoundScheduler, row_cost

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


class _BaseBiases:
    """The base rows' biases in the forms that jobs need. All versions of a catalogue share them."""

    def __init__(self, table: RowTable) -> None:
        self._table = table

    @cached
    def above(self) -> Float32:
        return tile_bias(shifted_bias(self._table.bias, self._table.shift) if len(self._table.bias) else None)

    @cached
    def usual(self) -> tuple[Array, int, bool]:
        """Which rows have a bias within range of the shift, how many do, and whether any possible row is below it."""
        if not len(self._table.bias):
            return np.broadcast_to(True, self._table.n_base), self._table.n_base, False
        shifted = shifted_bias(self._table.bias, self._table.shift)
        usual = shifted >= -BIAS_RANGE
        return usual, int(np.count_nonzero(usual)), bool((~usual & (shifted > -np.inf)).any())

    @cached
    def nearest(self) -> Float32:
        shifted = shifted_bias(self._table.bias, self._table.shift)
        return np.where(shifted < -1e17, -np.inf, shifted).astype(np.float32)


class Solver:
    """One version of a catalogue with one source of bounds. Any number of threads may use it.

    Attributes
    ----------
    pinned
        The rows whose bias is too large for the engine, in order; see `biases.py`.
    hidden
        The rows that no job sees, in order: those that are pinned or removed.
    largest_score
        A temperature that would take this past 1e300 counts as 0, since logits could overflow.
    """

    def __init__(self, table: RowTable, bounds: Bounds, max_norm: float) -> None:
        self.table, self.bounds, self._max_norm = table, bounds, max_norm
        self._n_base, self.n_rows, self._width = table.n_base, table.n_rows, table.features.shape[1]
        self._added: AddedRows | None = None
        self._removed_base = NO_ROWS
        self._added_rows, self._added_bias, self._has_low_added = NO_ROWS, np.empty(0), False
        self.pinned = self.hidden = pinned_among(table.bias, table.shift) if len(table.bias) else NO_ROWS
        self._indexed, self._dense = EnvelopePool(bounds), EnvelopePool(DenseBounds(self._n_base))
        self._base_biases, self._lone_cost = _BaseBiases(table), self._dense_cost(1)
        self.largest_score = self._largest_score(table.bias[self.pinned])

    def changed(self, added: AddedRows, removed: Int64, max_norm: float) -> "Solver":
        """Return the solver of these base rows with changes. It shares all that depends on the base alone."""
        other, shift = copy.copy(self), self.table.shift
        other.table = replace(self.table, added=added.features, added_bias=read_only(added.bias))
        other._added, other._max_norm, other.n_rows = added, max(self._max_norm, max_norm), other.table.n_rows
        other._added_rows, other._added_bias = self._n_base + np.arange(len(added)), shifted_bias(added.bias, shift)
        other._has_low_added = bool(((other._added_bias < -BIAS_RANGE) & (other._added_bias > -np.inf)).any())
        # No bound may depend on a removed row, whose features a saved copy does not have.
        removed_base, removed_added = np.split(removed, [removed.searchsorted(self._n_base)])
        other._removed_base = removed_base
        other._added_bias[removed_added - self._n_base] = -np.inf
        if len(removed_base):
            other.bounds = self.bounds.without(removed_base)
        pinned = np.concatenate([self.pinned, self._n_base + pinned_among(added.bias, shift)])
        other.pinned = pinned[~is_among(pinned, removed)]
        other.hidden = np.union1d(removed, pinned) if len(pinned) else removed
        other.largest_score = other._largest_score(other.table.bias_of(pinned))
        return other

    def query(self, theta: Float64, scale: float) -> Query:
        return Query(theta, scale, math.sqrt(theta.dot(theta)) * self._max_norm * scale)

    def solve(self, jobs: Sequence[Job], execution: Execution, independent: bool) -> None:
        """Finish every job and its successor. If `independent`, no result depends on the others or on the threads."""
        if not jobs:
            return
        together, threads, allowance = 1 if independent else len(jobs), execution.threads, math.inf
        if execution.dense_fallback and not _INDEX_ONLY.get():
            allowance = (self._lone_cost if together == 1 else self._dense_cost(together)) * jobs[0].dense_passes
        if threads > 1 and min(self.bounds.fill_cost or math.inf, allowance) <= _WORTH_A_THREAD:
            threads = 1
        if len(jobs) == 1 and not self._needs_float64(jobs[0]):
            unfinished = self._attempt(jobs[0], allowance, threads) if self.bounds.fill_cost < allowance else jobs[0]
            if unfinished is not None:
                self._solve_densely([unfinished], execution.threads, independent)
            return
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
        scratch = self._indexed.take(len(self._added_rows), self.hidden, RowFilter(), NO_ROWS)
        listed = self.bounds.fill(*scratch, query, 0.0) if self.fits_float32(query) else None
        if listed is not None:
            self._list(scratch.envelope, self.bounds, listed, query)
        yield None if listed is None else scratch.envelope
        self._indexed.give_back(scratch, self.hidden, RowFilter(), NO_ROWS if listed is None else listed)

    @property
    def has_usual_biases(self) -> bool:
        """Whether the engine holds every row's bias precisely."""
        return not (len(self.pinned) or self._has_low_added or self._base_biases.usual[2])

    def is_precise(self, row_filter: RowFilter, needed: int) -> bool:
        """Say whether a query's first `needed` draws are sure to be rows whose biases the engine holds precisely."""
        usual, n_usual, has_low = self._base_biases.usual
        if not has_low and not self._has_low_added:
            return True
        if (allowed := row_filter.allowed) is not None:
            in_base = allowed[: self._n_base] if allowed.dtype == bool else allowed[allowed < self._n_base]
            n_usual = int(np.count_nonzero(usual[in_base]))
        barred = np.concatenate([row_filter.excluded, self.hidden])
        return n_usual - int(np.count_nonzero(usual[barred[barred < self._n_base]])) >= needed

    def fits_float32(self, query: Query) -> bool:
        _, scale, magnitude = query
        return _MIN_SCALE < scale < _MAX_MAGNITUDE > magnitude and magnitude / (self._max_norm or 1.0) < _MAX_MAGNITUDE

    def _largest_score(self, pinned_biases: Float64) -> float:
        largest_bias = max(abs(self.table.shift), float(np.abs(pinned_biases).max(initial=0.0)))
        return largest_bias * BIAS_HEADROOM + MAX_NORM * math.sqrt(self._width) * self._max_norm

    def _dense_cost(self, together: int) -> float:
        """The cost in bytes of one query's share of a dense product: reading alone, or arithmetic in a batch."""
        per_row = min(4.0 * self._width, 6.0 * self._width / together + 0.45 * self._width)
        gathering = 4.0 * self._width / together if len(self.table.stored) else 0.0
        return float(self._n_base * (per_row + gathering + 12))

    def _needs_float64(self, job: Job) -> bool:
        """Say whether to score every row that the job may return: because it must, or because they are few."""
        if job.needs_every_row or not self.fits_float32(job.query):
            return True
        if job.row_filter.allowed is None:
            return False
        by_index = 2 * (self.bounds.fill_cost or math.inf) + 4 * self._n_base
        return job.row_filter.n_allowed() * row_cost(self._width) < min(by_index, self._lone_cost)

    def _try_index(self, jobs: list[Job], allowance: float, threads: int, independent: bool) -> list[Job]:
        """Return the jobs that the index could not finish."""
        alone = independent and self.bounds.depends_on_batch
        size = 1 if alone else max(1, min(self.bounds.together, len(jobs) // threads))
        groups = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        results = map_threads(functools.partial(self._attempt_together, allowance=allowance), groups, threads)
        return [job for left in results for job in left if job is not None]

    def _attempt_together(self, jobs: list[Job], allowance: float) -> list[Job | None]:
        shared = self.bounds.prepare([job.query for job in jobs]) if len(jobs) > 1 else [None]
        return [self._attempt(job, allowance, 1, prepared) for job, prepared in zip(jobs, shared, strict=True)]

    def _attempt(self, job: Job, allowance: float, threads: int, prepared: Any = None) -> Job | None:
        """Play a job and then its successor on one envelope. Return the one that is left unfinished, if any."""
        bounds, row_filter, demand = self.bounds, job.row_filter, job.demand
        scratch = self._indexed.take(len(self._added_rows), self.hidden, row_filter, job.barred())
        if row_filter.allowed is not None:  # the index guesses Z for all rows, so the rounds will go that much lower
            demand *= self._n_base / max(row_filter.n_allowed(), 1)
        listed = bounds.fill_for(scratch, job.query, Need(job.leeway, demand, threads, prepared))
        unfinished: Job | None = job
        if listed is not None:
            self._list(scratch.envelope, bounds, listed, job.query)
            scheduler = self._scheduler(job, bounds, scratch, allowance)
            unfinished = job.successor if job.play_rounds(scheduler) else job
            job.cost = scheduler.cost
        if unfinished is not None and unfinished is not job and not unfinished.needs_every_row:
            bounds.relax(scratch.envelope, scratch.workspace, unfinished.leeway)
            scheduler = self._scheduler(unfinished, bounds, scratch, allowance - job.cost)
            unfinished = None if unfinished.play_rounds(scheduler) else unfinished
            job.cost += scheduler.cost
        barred = (job.successor or job).barred()
        self._indexed.give_back(scratch, self.hidden, row_filter, barred, NO_ROWS if listed is None else listed)
        return unfinished

    def _scheduler(self, job: Job, bounds: Bounds, scratch: Scratch, allowance: float) -> RoundScheduler:
        if job.row_filter.allowed is not None:
            drop_masked(scratch.envelope, job.row_filter.n_allowed() / self._n_base)
        return RoundScheduler(bounds, scratch, self.table, job.query, job.leeway, allowance)

    def _list(self, envelope: Envelope, bounds: Bounds, listed: Int64, query: Query) -> None:
        """Bound the rows that the index's slots do not stand for: those that a search found, and added ones."""
        if not len(envelope.listed_rows):
            return
        rows, upper = self._added_rows, self._added.bounds(query, self._added_bias) if self._added else np.empty(0)
        if len(listed):
            envelope.mask[listed] |= LISTED
            rows = np.concatenate([listed, rows])
            upper = np.concatenate([score(self.table, listed, query.theta, query.scale), upper])
        list_rows(envelope, bounds.layout.n_blocks, rows, upper)

    def _solve_densely(self, jobs: list[Job], threads: int, independent: bool) -> None:
        is_small = self._width < _NARROW or 4 * self._n_base * self._width < _WORTH_A_THREAD
        # BLAS rounds differently in different batches and on different numbers of threads.
        if independent or (len(jobs) == 1 and (threads == 1 or is_small)):
            map_threads(functools.partial(self._finish_alone, independent=independent), jobs, threads)
            return
        step = max(1, _PRODUCTS_AT_ONCE // self._n_base)
        for start in range(0, len(jobs), step):
            self._finish_by_blas(jobs[start : start + step], threads)

    def _finish_by_blas(self, jobs: list[Job], threads: int) -> None:
        thetas = np.array([job.query.theta * job.query.scale for job in jobs], np.float32)
        found = np.empty((len(jobs), self._n_base), np.float32)
        with blas_threads(threads):
            for rows, features in self.table.base_chunks(self._n_base):
                np.matmul(thetas, features.T, out=found[:, rows])
        spread = threads if self._n_base * 16 > _WORTH_A_THREAD else 1
        map_threads(lambda pair: self._finish(*pair), list(zip(jobs, found, strict=True)), spread)

    def _finish_alone(self, job: Job, independent: bool) -> None:
        # A second pass, for E[x], would use BLAS.
        if len(self.table.stored) or job.needs_every_row or (independent and job.dense_passes > 1):
            self._finish_in_float64(job)
        else:
            self._finish(job, products(self.table.features, *job.query[:2]))

    def _finish(self, job: Job, found: Float32) -> None:
        """Finish a job from its float32 products, which it may overwrite."""
        if job.rounding_allowed is not None:
            self._finish_from_products(job, found, job.rounding_allowed)
            return
        # Products plus their worst rounding are bounds like any others, so the draws' law has no float32 error.
        query, pool, bias = job.query, self._dense, self._base_biases.above
        scratch = pool.take(len(self._added_rows), self.hidden, job.row_filter, job.barred())
        envelope = scratch.envelope
        if len(self._removed_base):
            found[self._removed_base] = -np.inf
        fill_from_products(envelope, pool.bounds.layout.n_blocks, found, bias, query.scale, product_rounding(query))
        self._list(envelope, pool.bounds, NO_ROWS, query)
        envelope.forecast[LIKELY_LOG_Z] = np.inf  # as much as the bounds allow
        finished = job.play_rounds(self._scheduler(job, pool.bounds, scratch, math.inf))
        pool.give_back(scratch, self.hidden, job.row_filter, (job.successor or job).barred())
        if not finished:
            self._finish_in_float64(job)
        elif job.successor is not None:
            self._finish(job.successor, found)

    def _finish_from_products(self, job: Job, logits: Float32, rounding_allowed: float) -> None:
        theta, scale, magnitude = job.query
        if len(self.table.bias):
            logits += self._base_biases.nearest * np.float32(scale)
        if len(self._added_rows):
            logits = np.append(logits, score(self.table, self._added_rows, theta, scale).clip(-1e37, 1e37).astype("f4"))
        if (allowed := job.row_filter.allowed) is not None:
            kept = logits[allowed]
            logits.fill(-np.inf)
            logits[allowed] = kept
        logits[job.barred()] = -np.inf
        if len(self.hidden):
            logits[self.hidden] = -np.inf
        rounding = 2.0**-23 * (magnitude + abs(float(logits[logits.argmax()])) + 4)
        if rounding < rounding_allowed:
            job.finish(None, logits, rounding)
        else:
            self._finish_in_float64(job)

    def _finish_in_float64(self, job: Job) -> None:
        (theta, scale, _), rows = job.query, job.row_filter.allowed_rows()
        if rows is None:
            logits = score_all(self.table, theta, scale)
            logits[self.hidden] = -np.inf
        else:
            rows = rows[~is_among(rows, self.hidden)] if len(self.hidden) else rows
            logits = score(self.table, rows, theta, scale)
        finish_exactly(job, rows, logits)
