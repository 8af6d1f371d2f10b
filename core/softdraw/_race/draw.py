"""Draws and slates, as the first arrivals of a race."""

import math

import numpy as np

from softdraw._base.types import Float32, Float64, Int64
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import NO_ROWS, Query
from softdraw._race.estimate import Sum, samples_for
from softdraw._race.kernels.race import race_on_logits
from softdraw._race.rounds import Rounds
from softdraw._race.row_filter import RowFilter
from softdraw._race.task import Task

# A kernel cannot be interrupted, so none makes more than this many draws.
DRAWS_AT_ONCE = 1 << 19


class Draw(Task):
    """Fill `rows` with draws; with `rtol`, go on to estimate the mass of all the rows that were not drawn.

    The race keeps its clock, so another route can continue it: arrivals after that time owe nothing to those before.
    The estimate takes fresh numbers from where the draws left their stream, so given the draws it is unbiased.

    Attributes
    ----------
    rows, logits, log_times
        The caller's arrays. They get the draws in order, on a clock where row i arrives at the rate exp(logit i).
    n_drawn
        How many of their places are filled. It ends up short if too few rows are possible.
    rest
        The estimate, once the draws are over.
    """

    n_drawn = 0
    rest: Sum | None = None
    _clock = -math.inf

    def __init__(
        self,
        query: Query,
        row_filter: RowFilter,
        key: int,
        distinct: bool,
        rtol: float | None,
        rows: Int64,
        logits: Float64,
        log_times: Float64,
    ) -> None:
        super().__init__(query, row_filter, key)
        self.rows = rows
        self.logits = logits
        self.log_times = log_times
        self.demand = len(rows) + 0.7 * math.sqrt(len(rows))
        self._distinct = distinct
        self._rtol = rtol

    def bound_for_estimate_too(self) -> None:
        """Ask at once for bounds that suit the estimate. That is quicker, but the key then gives other draws."""
        if self._rtol is not None:
            self.demand += samples_for(self._rtol) * math.exp(-Sum.leeway)

    def on_index(self, rounds: Rounds) -> bool:
        if not self._race(rounds):
            return False
        if self.rest is None:
            return True
        if self.rest.needs_float64:
            return False
        rounds.relax(self.rest.leeway, NO_ROWS if self._distinct else self.rows)  # a slate has masked its own
        return self.rest.on_index(rounds)

    def on_products(self, rows: BoundedRows, products: Float32) -> bool:
        if self.n_drawn < len(self.rows):
            rounds = Rounds(rows, self.query, self.row_filter, self.masked, dense=True)
            rounds.fill_from_products(products)
            is_drawn = self._race(rounds)
            rounds.give_back(self.masked)
            self.n_scored += rounds.n_scored
            if not is_drawn:
                return False
        return self.rest is None or self.rest.on_products(rows, products)

    def on_logits(self, rows: Int64 | None, logits: Float64) -> None:
        if self.rest is None:
            self._apply_mask(rows, logits)
            self._race_on_logits(rows, logits)
            if self._rtol is not None:
                self._start_estimate(self._rtol, -math.inf)
        if self.rest is not None:
            self.rest.on_logits(rows, logits)

    def _race(self, rounds: Rounds) -> bool:
        """Play rounds, and say whether they made all of the draws."""
        count = len(self.rows)
        while self.n_drawn < count:
            stop = min(self.n_drawn + DRAWS_AT_ONCE, count)
            self.n_drawn, self._clock = rounds.race(
                self.stream, self._distinct, self.n_drawn, self._clock, self.rows[:stop], self.logits, self.log_times
            )
            if self.n_drawn < stop:
                break
        is_drawn = self.n_drawn == count
        if is_drawn and self._rtol is not None:
            # Every slot's Z holds at least the last draw of a slate, or the likeliest of draws with replacement.
            self._start_estimate(self._rtol, self.logits.item(-1) if self._distinct else float(self.logits.max()))
        elif self._distinct:
            self.masked = self.row_filter.without(self.rows[: self.n_drawn]).excluded
        return is_drawn

    def _race_on_logits(self, rows: Int64 | None, logits: Float64) -> None:
        count = len(self.rows)
        first = self.n_drawn
        mask = np.zeros(len(logits), np.uint8)
        while self.n_drawn < count:
            stop = min(self.n_drawn + DRAWS_AT_ONCE, count)
            results = (self.rows[:stop], self.logits, self.log_times)
            self.n_drawn = race_on_logits(
                logits, self.stream, mask, self._distinct, self._clock, self.n_drawn, *results
            )
            if self.n_drawn < stop:
                break
            self._clock = float(self.log_times[self.n_drawn - 1])
        if rows is not None:  # the kernel drew places in `rows`
            self.rows[first : self.n_drawn] = rows[self.rows[first : self.n_drawn]]

    def _start_estimate(self, rtol: float, known: float) -> None:
        undrawn = self.row_filter.without(self.rows[: self.n_drawn])
        self.rest = Sum(self.query, undrawn, self.stream.item(), rtol, known)
        self.masked = undrawn.excluded
        self.needs_float64 = self.rest.needs_float64
