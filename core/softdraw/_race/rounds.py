"""Play one query's rounds on an envelope: call the kernels, ask the index to tighten, and stop if it costs too much."""

import functools
import math

import numpy as np

from softdraw._base.errors import PluginError
from softdraw._base.types import Array, Float32, Int64
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import NO_ROWS, Need, Query
from softdraw._race.costs import row_cost, screen_cost
from softdraw._race.kernels.arrivals import Drawn
from softdraw._race.kernels.masks import change_bits, drop_masked, extend_mask
from softdraw._race.kernels.masses import EXCLUDED, cost_at, has_overflowed
from softdraw._race.kernels.partition import MAX_UNDERSHOOT_NATS, PILOT_GROWTH, estimate_mass, play_pilot
from softdraw._race.kernels.progress import (
    BOUND_BROKEN,
    FINISHED,
    FIRST_REACH,
    LEAST_DESCENT,
    NEEDS_TIGHTENING,
    ROWS_BEFORE_TIGHTENING,
    Round,
    may_play,
    round_budget,
)
from softdraw._race.kernels.race import race
from softdraw._race.kernels.rounds import play_round
from softdraw._race.kernels.state import Progress
from softdraw._race.row_filter import RowFilter

# The time that Python adds to a round, as the bytes that could be read in that time.
_ROUND_COST = 500_000
# A query is not abandoned before it has spent this share of its allowance, since early estimates of Z are poor.
_SHARE_BEFORE_GIVING_UP = 0.02
# A round that samples no light rows costs about as much as one this much higher that does.
_HEAVY_ONLY_DISCOUNT = 2.0
# Light rows cost such a round nothing, so the level that is sure to fit its budget is far too high.
_HEAVY_ONLY_REACH = 12.0


class Rounds:
    """One query's rounds on a borrowed envelope. Fill it, play rounds, and then `give_back`.

    A method that plays returns early if going on would cost more than the allowance. Under bounds that claim to be
    exact, a row that is further above its bound than the leeway is an error.

    Attributes
    ----------
    cost, n_scored
        What the rounds and the tightening have cost, in bytes, and how many rows they scored. Set by `settle`.
    undershoot
        The log of how much more than a usual one a sample of an estimate may weigh.
    """

    cost = 0.0
    n_scored = 0
    undershoot = MAX_UNDERSHOOT_NATS
    _listed = NO_ROWS
    _drawn = NO_ROWS  # the rows that have been masked for being drawn
    _is_unsettled = False
    _is_from_codes = False

    def __init__(self, rows: BoundedRows, query: Query, row_filter: RowFilter, masked: Int64, *, dense: bool) -> None:
        self.rows = rows
        self._query = query
        self._row_filter = row_filter
        self._pool = rows.dense_pool if dense else rows.index_pool
        self._bounds = self._pool.bounds if dense else rows.bounds
        self._scratch = self._pool.take(rows.n_rows - rows.n_base, rows.hidden, row_filter, masked)
        self._progress = self._scratch.envelope.progress

    def fill_from_index(self, need: Need, allowance: float) -> bool:
        """Ask the index for bounds, and say whether it gave any. Rounds may then cost up to `allowance`."""
        listed = self.rows.fill_from_index(self._scratch, self._query, need)
        if listed is None:
            return False
        self._listed = listed
        self.n_scored += len(listed)
        self._start(need.leeway, allowance)
        return True

    def fill_from_products(self, products: Float32) -> None:
        """Take the dense product for bounds."""
        self.rows.fill_from_products(self._scratch.envelope, self._query, products)
        self._start(0.0, math.inf)

    def fill_from_codes(self, allowance: float) -> None:
        """Take bounds from one pass over the allowed rows' codes. Rounds may then cost up to `allowance`."""
        products, slack = self.rows.bounds_from_codes(self._query, self._row_filter.allowed)
        self.rows.fill_from_products(self._scratch.envelope, self._query, products)
        if has_overflowed(self._scratch.envelope):
            ceiling = np.float32(2 * self._query.magnitude)  # above every product
            self.rows.fill_from_products(self._scratch.envelope, self._query, np.fmin(products, ceiling))
        self._is_from_codes = True
        # These bounds are never relaxed. A sample stands out only if a round has taken the slack from its bound.
        self.undershoot = min(MAX_UNDERSHOOT_NATS, 1.5 * slack)
        self._start(0.0, allowance)

    def relax(self, leeway: float, masked: Int64) -> None:
        """Turn from a draw to an estimate: mask any drawn rows `masked` too, and let the bounds be `leeway` too low."""
        envelope, workspace = self._scratch
        if len(masked):
            change_bits(envelope.mask, masked, 0xFF, EXCLUDED)
            self._drawn = masked
        self._bounds.relax(envelope, workspace, leeway)
        self.settle()
        self._start(leeway, self._progress.allowance - self._progress.spent)

    def narrow(self, was_masked: Int64, masked: Int64, leeway: float, allowance: float) -> bool:
        """Begin afresh after a draw, for another task of its query, which masks the rows `masked`.

        Return False, having changed nothing, unless those include all that `was_masked`: the envelope has lost them.
        """
        envelope, workspace = self._scratch
        if not extend_mask(envelope.mask, was_masked, masked):
            return False
        if leeway:
            self._bounds.relax(envelope, workspace, leeway)
        self.cost = 0.0
        self.n_scored = 0
        self._drawn = NO_ROWS  # they are among `masked` now
        self._start(leeway, allowance)
        return True

    def settle(self) -> None:
        """Add the rounds so far to `cost` and `n_scored`."""
        if self._is_unsettled:
            self.cost += self._progress.spent
            self.n_scored += self._progress.n_scored
            self._is_unsettled = False

    def give_back(self, masked: Int64) -> None:
        """Return the envelope to its pool, which unmasks the rows `masked` and any that these rounds have drawn."""
        self.settle()
        self._pool.give_back(self._scratch, self.rows.hidden, self._row_filter, masked, self._drawn, self._listed)

    def race(self, stream: Array, distinct: bool, n_drawn: int, clock: float, drawn: Drawn) -> tuple[int, float]:
        """Go on drawing from log time `clock` until `drawn` is full. Return the new `n_drawn` and `clock`."""
        progress = self._progress
        progress.clock = clock
        while True:
            n_drawn, outcome = race(*self._kernel_inputs, stream, distinct, n_drawn, *drawn)
            if outcome == FINISHED or not self._can_resume(outcome):
                break
        if distinct:
            self._drawn = drawn.rows[:n_drawn]
        return n_drawn, progress.clock

    def estimate_mass(self, stream: Array, rtol: float, known: float) -> tuple[float, float] | None:
        """Return log Ẑ and the log of its standard error; None if that costs too much."""
        while True:
            outcome = estimate_mass(*self._kernel_inputs, stream, rtol, known)
            if outcome == FINISHED:
                return self._progress.log_z, self._progress.log_error
            if not self._can_resume(outcome):
                return None

    def play_pilot(self, stream: Array, rtol: float, known: float) -> Round | None:
        """Return a small round that knows Z well enough to size an estimate; None if that costs too much."""
        while True:
            pilot, outcome = play_pilot(*self._kernel_inputs, stream, rtol, known)
            if outcome == FINISHED:
                return pilot
            if not self._can_resume(outcome):
                return None

    def enlarge_pilot(self) -> None:
        self._progress.stretch += PILOT_GROWTH

    def sample_at(self, stream: Array, stratum: int, level: float) -> Round | None:
        """Play a round at `level`, with `stratum` samples from each stratum; None if it would cost too much."""
        if not self._tighten_for(level, ROWS_BEFORE_TIGHTENING):
            return None
        return self._play(stream, stratum, level, math.inf)

    def score_above(self, stream: Array, level: float, least: float) -> Round | None:
        """Score the rows whose bounds are above `level`, or as many as a budget allows; None if it costs too much.

        The budget starts at `least` rows, and grows with the rows looked at so far.
        """
        progress = self._progress
        if not may_play(self._scratch.envelope):
            return None
        terms = (progress.allowance, progress.look_cost, progress.n_looked_at, least)
        budget = round_budget.py_func(*terms)  # type: ignore[attr-defined]
        has_cutoff = progress.n_looked_at >= ROWS_BEFORE_TIGHTENING and level > -math.inf
        if has_cutoff and not self._may_go_on(level + _HEAVY_ONLY_DISCOUNT, budget):
            return None
        progress.reach = max(progress.reach, _HEAVY_ONLY_REACH)
        return self._play(stream, 0, level, budget)

    def _start(self, leeway: float, allowance: float) -> None:
        """Begin the rounds afresh, on bounds that have just been filled or relaxed."""
        bounds = self._bounds
        envelope, workspace = self._scratch
        if self._row_filter.allowed is not None and not self._is_from_codes:
            drop_masked(envelope, self._row_filter.n_allowed() / self.rows.n_base)
        screen = bounds.screen(workspace)
        progress = self._progress
        progress.load(_first_progress(self.rows.width, len(screen.records) > 0, bounds.rows_per_query))
        progress.allowance = allowance
        progress.undershoot = self.undershoot
        if bounds.guarantee != "exact" or self._is_from_codes:
            progress.allowed_excess = math.inf
        elif bounds.uses_leeway:
            progress.allowed_excess = leeway
        self._kernel_inputs = (envelope, screen, self.rows.table, self._query.theta, self._query.scale)
        self._is_unsettled = True

    def _can_resume(self, outcome: int) -> bool:
        """Deal with what stopped a kernel, and say whether to call it again."""
        if outcome == BOUND_BROKEN:
            raise self._broken_bound()
        if outcome != NEEDS_TIGHTENING:
            return False
        level = self._progress.level
        return self._tighten_for(level, 0.0) if self._progress.is_last else self._may_go_on(level, 0.0)

    def _may_go_on(self, level: float, budget: float) -> bool:
        is_too_early_to_tell = self._progress.spent <= _SHARE_BEFORE_GIVING_UP * self._progress.allowance
        return self._tighten_for(level, budget) or is_too_early_to_tell

    def _tighten_for(self, level: float, budget: float) -> bool:
        """Tighten for a round at `level` if it would exceed `budget`, and say whether it is now worth playing."""
        envelope, workspace = self._scratch
        progress = self._progress
        look_cost = progress.look_cost
        n_affordable = progress.allowance / look_cost
        n_rows = cost_at(envelope, level, n_affordable)
        if n_rows > budget and level < envelope.forecast.tight_to - LEAST_DESCENT:
            paid = self._bounds.tighten(envelope, workspace, level, look_cost, progress.allowance - progress.spent)
            if paid < math.inf:
                progress.spent += paid
                envelope.forecast.tight_to = level
                if n_rows > n_affordable:
                    n_rows = cost_at(envelope, level, n_affordable)
        return bool(n_rows <= n_affordable)

    def _play(self, stream: Array, stratum: int, level: float, budget: float) -> Round:
        self._progress.level = level
        self._progress.spent += _ROUND_COST
        played, bounds_held = play_round(*self._kernel_inputs, stream, budget, stratum)
        if not bounds_held:
            raise self._broken_bound()
        return played

    def _broken_bound(self) -> PluginError:
        return PluginError(
            f'backend {self._bounds.backend!r} claims to be "exact", but the logit of row '
            f"{self._progress.broken_row} is {self._progress.broken_by:.3g} above its bound; run "
            "`softdraw check` on it"
        )


@functools.cache
def _first_progress(width: int, has_screen: bool, rows_per_query: int) -> bytes:
    """Return a `Progress` from before any round, but for its allowances."""
    look_cost = screen_cost(width) if has_screen else row_cost(width)
    score_cost = row_cost(width) - look_cost
    return bytes(Progress(look_cost=look_cost, score_cost=score_cost, min_rows=rows_per_query / 2, reach=FIRST_REACH))
