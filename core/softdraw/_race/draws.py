"""Draws and slates, as the first arrivals of a race; and the best rows, as its limit at temperature 0."""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._race.bounds import NO_ROWS, Query
from softdraw._race.job import Job, RowFilter
from softdraw._race.kernels.race import race_on_logits
from softdraw._race.scheduler import RoundScheduler

# A kernel cannot be interrupted, so none makes more than this many draws.
DRAWS_AT_ONCE = 1 << 19


class DrawJob(Job):
    """Draw `count` rows. If fewer are possible, `taken` ends up short.

    Attributes
    ----------
    rows, logits, log_times
        The draws in order, and their arrival times on a clock where row i has rate exp(logits[i]).
    """

    def __init__(self, query: Query, row_filter: RowFilter, key: int, count: int, distinct: bool) -> None:
        super().__init__(query, row_filter, key)
        self.rows, self._results = np.empty(count, np.int64), np.empty((2, count))
        self.logits, self.log_times = self._results[0], self._results[1]
        self.taken, self._distinct, self._clock = 0, distinct, -math.inf
        self.demand = count + 0.7 * math.sqrt(count)

    def barred(self) -> Int64:
        excluded = self.row_filter.excluded
        return np.concatenate([excluded, self.rows[: self.taken]]) if self._distinct and self.taken else excluded

    def play_rounds(self, scheduler: RoundScheduler) -> bool:
        while self.taken < len(self.rows):
            room = self.rows[: self.taken + DRAWS_AT_ONCE]
            self.taken, self._clock = scheduler.race(
                self.stream, self._distinct, self.taken, self._clock, room, self._results
            )
            if self.taken < len(room):
                return False
        return True

    def finish(self, rows: Int64 | None, logits: Float64 | Array, rounding: float) -> None:
        mask, first = np.zeros(len(logits), np.uint8), self.taken
        while self.taken < len(self.rows):
            room = self.rows[: self.taken + DRAWS_AT_ONCE]
            self.taken = race_on_logits(
                logits, self.stream, mask, self._distinct, self._clock, self.taken, room, self._results
            )
            if self.taken < len(room):
                break
            self._clock = float(self.log_times[self.taken - 1])
        if rows is not None:
            self.rows[first : self.taken] = rows[self.rows[first : self.taken]]


class TopJob(Job):
    """Find the k best rows, and any that tie with the last of them; but none more than `margin` below the best.

    Attributes
    ----------
    rows, logits
        Best first, and by row among equals. Shorter than k if fewer rows are possible.
    """

    def __init__(self, query: Query, row_filter: RowFilter, k: int, margin: float = math.inf) -> None:
        super().__init__(query, row_filter, 0)
        self._k, self._margin, self.rows, self.logits = k, margin, NO_ROWS, np.empty(0)
        self._cutoff = -math.inf

    def play_rounds(self, scheduler: RoundScheduler) -> bool:
        wanted, least = -math.inf, 64 + 4 * (self._k if self._margin == math.inf else min(self._k, 16))
        while played := scheduler.play_near(self.stream, 0, wanted, least, math.inf):
            self.finish(played.rows, played.logits, 0.0)
            if self._cutoff > played.level or played.level == -math.inf:
                return self._cutoff > -math.inf
            wanted = self._cutoff - abs(self._cutoff) * 1e-6 - 1e-20
        return False

    def finish(self, rows: Int64 | None, logits: Float64 | Array, rounding: float) -> None:
        last = np.partition(logits, -self._k)[-self._k] if len(logits) >= self._k else -np.inf
        self._cutoff = float(max(last, logits.max(initial=-np.inf) - self._margin))
        kept = np.flatnonzero((logits >= self._cutoff) & (logits > -np.inf))
        rows = kept if rows is None else rows[kept]
        order = np.lexsort((rows, -logits[kept]))
        self.rows, self.logits = rows[order], logits[kept][order]


class ColdDrawJob(TopJob):
    """`DrawJob` at temperature 0: the best rows, with ties broken at random. `log_times` orders equal logits."""

    def __init__(self, query: Query, row_filter: RowFilter, key: int, count: int, distinct: bool) -> None:
        super().__init__(query, row_filter, count if distinct else 1)
        self._key, self._count, self._distinct = key, count, distinct
        self.taken, self.log_times = 0, np.empty(0)

    def finish(self, rows: Int64 | None, logits: Float64 | Array, rounding: float) -> None:
        super().finish(rows, logits, rounding)
        if (n_found := len(self.rows)) == 0:
            return
        rng = np.random.default_rng(self._key)
        if self._distinct:
            times = rng.standard_exponential(n_found)
            order = np.lexsort((times, -self.logits))[: self._count]
            times = times[order]
        else:
            order = rng.integers(n_found, size=self._count)
            times = rng.standard_exponential(self._count).cumsum() / n_found
        self.rows, self.logits, self.log_times = self.rows[order], self.logits[order], np.log(times + 1e-300)
        self.taken = len(order)
