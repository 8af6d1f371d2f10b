"""Draws and slates, as the first arrivals of a race."""

import functools
import math

import numpy as np

from softdraw._base.types import Float32, Float64, Int64
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import NO_ROWS, Query
from softdraw._race.estimate import Sum, samples_for
from softdraw._race.kernels.arrivals import Drawn
from softdraw._race.kernels.race import race_on_logits
from softdraw._race.passes.state import FINISHED, NO_ESTIMATE, State
from softdraw._race.planning import Step, Work
from softdraw._race.rounds import Rounds
from softdraw._race.row_filter import RowFilter
from softdraw._race.task import Task

# A kernel cannot be interrupted, so none makes more than this many draws.
DRAWS_AT_ONCE = 1 << 19
_USUAL_RTOL = 0.02


@functools.lru_cache(maxsize=64)
def draw_work(n_slots: int, rtol: float | None, is_seeded: bool) -> Work:
    """A seed gives the same draws whatever `rtol` is, so then neither the route nor the bounds may depend on it."""
    n_samples = 0.0 if rtol is None else samples_for(rtol)
    if is_seeded:  # plan for a fixed share of the default estimate: a larger one for several draws, as in a slate
        n_samples = samples_for(_USUAL_RTOL) * (0.5 if n_slots > 1 else 0.05)
    return Work(n_slots + n_samples, n_slots)


def demand_of_estimate(rtol: float) -> float:
    """Return what to add to a draw's demand, so that its bounds suit an estimate once they are relaxed."""
    return samples_for(rtol) * math.exp(-Sum.leeway)


class Draw(Task):
    """Fill the row `place` of `drawn` with draws; with `rtol`, go on to estimate the mass of the rows not drawn.

    Their times are on a clock where row i arrives at the rate exp(logit i). The race keeps its clock, so another route
    can continue it: arrivals after that time owe nothing to those before. The estimate takes fresh numbers from where
    the draws left their stream, so given the draws it is unbiased.

    Attributes
    ----------
    n_drawn
        How many slots are filled. It ends up short if too few rows are possible.
    """

    n_drawn = 0
    _clock = -math.inf
    _rest: Sum | None = None  # the estimate, unless it is made on the index's rounds that made the draws

    def __init__(
        self,
        query: Query,
        row_filter: RowFilter,
        key: int,
        distinct: bool,
        rtol: float | None,
        is_seeded: bool,
        drawn: Drawn,
        place: int,
    ) -> None:
        super().__init__(query, row_filter, key)
        self.drawn = drawn
        self.n_slots: int = drawn.rows.shape[1]
        self.distinct = distinct
        self.rtol = NO_ESTIMATE if rtol is None else min(rtol, 1.0)
        self.work = draw_work(self.n_slots, rtol, is_seeded)
        self.demand = self.n_slots + 0.7 * math.sqrt(self.n_slots)
        if rtol is not None and not is_seeded:  # bounds that suit the estimate too save time
            self.demand += demand_of_estimate(rtol)
        self._place = place

    def state(self) -> State:
        stream = self.stream.item()
        return State(
            self._place, -math.inf, stream, self.n_drawn, self._clock, self.n_scored, self.log_z, self.log_error
        )

    def resume(self, state: State, step: Step) -> None:
        super().resume(state, step)
        self.n_drawn = state.n_drawn
        self._clock = state.clock
        if state.outcome != FINISHED:
            self._pause()

    def suits_products(self) -> bool:
        return self._rest is None or self._rest.suits_products()

    def on_index(self, rounds: Rounds) -> bool:
        if self._rest is not None:  # another route made the draws
            if self._rest.needs_float64:
                return False
            rounds.relax(Sum.leeway, NO_ROWS)
            return self._rest.on_index(rounds) and self._take_estimate(self._rest)

        is_finished = self._race(rounds)
        if is_finished and self.rtol != NO_ESTIMATE:
            is_finished = self._estimate_after_race(rounds)
        if not is_finished or self.held is not None:  # held rounds are kept with a list of all that they mask
            self._pause()
        return is_finished

    def on_products(self, rows: BoundedRows, products: Float32) -> bool:
        if self.n_drawn < self.n_slots:
            rounds = Rounds(rows, self.query, self.row_filter, self.masked, dense=True)
            rounds.fill_from_products(products)
            is_drawn = self._race(rounds)
            self._pause()
            rounds.give_back(self.masked)
            self.n_scored += rounds.n_scored
            if not is_drawn:
                return False
        return self._rest is None or (self._rest.on_products(rows, products) and self._take_estimate(self._rest))

    def on_logits(self, rows: Int64 | None, logits: Float64) -> None:
        if self._rest is None:
            self._apply_mask(rows, logits)
            self._race_on_logits(rows, logits)
            if self.rtol != NO_ESTIMATE:
                self._start_estimate(-math.inf)
        if self._rest is not None:
            self._rest.on_logits(rows, logits)
            self._take_estimate(self._rest)

    def _own_arrays(self, stop: int) -> Drawn:
        place = self._place
        return Drawn(self.drawn.rows[place, :stop], self.drawn.logits[place], self.drawn.noise[place])

    def _race(self, rounds: Rounds) -> bool:
        """Play rounds, and say whether they made all of the draws."""
        while self.n_drawn < self.n_slots:
            stop = min(self.n_drawn + DRAWS_AT_ONCE, self.n_slots)
            self.n_drawn, self._clock = rounds.race(
                self.stream, self.distinct, self.n_drawn, self._clock, self._own_arrays(stop)
            )
            if self.n_drawn < stop:
                break
        return self.n_drawn == self.n_slots

    def _estimate_after_race(self, rounds: Rounds) -> bool:
        """Estimate the mass of the rows not drawn, on the rounds that drew. Say whether they could."""
        assert self.held is None, "relaxed bounds must not be kept for later draws"
        if self.rtol**2 == 0:  # as in `Sum`, only float64 will do
            return False
        still_unmasked = NO_ROWS if self.distinct else self.drawn.rows[self._place]
        rounds.relax(Sum.leeway, still_unmasked)
        found = rounds.estimate_mass(self.stream, self.rtol, self._known_log_mass())
        if found is not None:
            self.log_z, self.log_error = found
        return found is not None

    def _known_log_mass(self) -> float:
        """Every slot's Z holds at least the last draw of a slate, or the likeliest of draws with replacement."""
        logits = self.drawn.logits[self._place]
        return float(logits.item(-1) if self.distinct else logits.max())

    def _pause(self) -> None:
        """Bring `masked` up to date with the draws so far. If they are over, make a task of any estimate."""
        if self.n_drawn == self.n_slots and self.rtol != NO_ESTIMATE:
            self._start_estimate(self._known_log_mass())
        elif self.distinct:
            self.masked = self.row_filter.without(self.drawn.rows[self._place, : self.n_drawn]).excluded

    def _race_on_logits(self, rows: Int64 | None, logits: Float64) -> None:
        first = self.n_drawn
        mask = np.zeros(len(logits), np.uint8)
        while self.n_drawn < self.n_slots:
            stop = min(self.n_drawn + DRAWS_AT_ONCE, self.n_slots)
            self.n_drawn, self._clock = race_on_logits(
                logits, self.stream, mask, self.distinct, self._clock, self.n_drawn, *self._own_arrays(stop)
            )
            if self.n_drawn < stop:
                break
        if rows is not None:  # the kernel drew places in `rows`
            places = self.drawn.rows[self._place, first : self.n_drawn]
            places[:] = rows[places]

    def _start_estimate(self, known: float) -> None:
        undrawn = self.row_filter.without(self.drawn.rows[self._place, : self.n_drawn])
        self._rest = Sum(self.query, undrawn, 0, self.rtol, known)
        self._rest.stream = self.stream
        self.masked = undrawn.excluded
        self.needs_float64 = self._rest.needs_float64

    def _take_estimate(self, rest: Sum) -> bool:
        self.log_z = rest.log_z
        self.log_error = rest.log_error
        return True
