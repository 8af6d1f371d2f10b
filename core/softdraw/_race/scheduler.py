"""Schedule one query's rounds: choose their levels, ask the index to tighten, and stop when they cost too much."""

import functools
import math
from typing import NamedTuple

from softdraw._base.errors import PluginError
from softdraw._base.types import Array, Float64, Int64
from softdraw._race.bounds import Bounds, Query, Scratch
from softdraw._race.kernels.ledger import (
    ALLOWANCE,
    ALLOWED_EXCESS,
    BOUND_BROKEN,
    BROKEN_BY,
    BROKEN_ROW,
    CLOCK,
    FINISHED,
    IS_LAST,
    LEAST_DESCENT,
    LEVEL,
    LOG_ERROR,
    LOG_Z,
    LOOK_COST,
    LOOKED_AT,
    MAX_ROUNDS,
    NEEDS_TIGHTENING,
    REACH,
    ROUNDS,
    ROWS_BEFORE_TIGHTENING,
    SPENT,
    TIGHT_TO,
    budget_from,
    new_ledger,
)
from softdraw._race.kernels.masses import cost_at
from softdraw._race.kernels.partition import estimate_mass
from softdraw._race.kernels.race import race
from softdraw._race.kernels.rounds import play_round
from softdraw._race.kernels.scoring import RowTable

# The time that Python adds to a round, as the bytes that could be read in that time.
_ROUND_COST = 500_000
# A query is not abandoned before it has spent this share of its allowance, since early estimates of Z are poor.
_SHARE_BEFORE_GIVING_UP = 0.02
# A round that samples no light rows costs about as much as one this much higher that does.
_HEAVY_ONLY_DISCOUNT = 2.0


def row_cost(width: int) -> float:
    """The time to propose and score one row, in bytes of sequential reading: most of it is waiting for memory."""
    return 5.0 * width + 2000


def screen_cost(width: int) -> float:
    """The time to propose one row and check it against a screen, likewise."""
    return 0.7 * width + 1200


@functools.cache
def _blank_ledger(width: int, has_screen: bool, rows_per_query: int) -> Float64:
    look_cost = screen_cost(width) if has_screen else row_cost(width)
    return new_ledger(look_cost, row_cost(width) - look_cost, rows_per_query / 2)


class Round(NamedTuple):
    """What `play_round` returns."""

    rows: Int64
    logits: Float64
    bounds: Float64
    n_heavy: int
    level: float
    log_z: float


class RoundScheduler:
    """The rounds of one job, on bounds with this `leeway`. Past `allowance`, in bytes, the dense product is cheaper.

    Under an exact claim, a row that is further above its bound than the leeway is an error.
    """

    def __init__(
        self, bounds: Bounds, scratch: Scratch, table: RowTable, query: Query, leeway: float, allowance: float
    ) -> None:
        (self.envelope, self._workspace), self.table, self.bounds = scratch, table, bounds
        screen, self._allowance = bounds.screen(self._workspace), allowance
        self._ledger = ledger = _blank_ledger(len(query.theta), len(screen.records) > 0, bounds.rows_per_query).copy()
        ledger[ALLOWANCE] = allowance
        if bounds.guarantee == "exact":
            ledger[ALLOWED_EXCESS] = leeway * bounds.uses_leeway
        self._given = self.envelope, screen, table, query.theta, query.scale

    @property
    def cost(self) -> float:
        """What the rounds and the tightening have cost so far, in bytes."""
        return float(self._ledger.item(SPENT))

    def race(
        self, stream: Array, distinct: bool, taken: int, clock: float, drawn: Int64, results: Float64
    ) -> tuple[int, float]:
        """Draw as `append_arrivals` does, until `drawn` is full or that costs too much. Return `taken` and `clock`."""
        ledger = self._ledger
        ledger[CLOCK] = clock
        while True:
            taken, outcome = race(*self._given, stream, ledger, distinct, taken, drawn, results)
            if outcome == FINISHED or not self._resolves(outcome):
                return taken, ledger.item(CLOCK)

    def estimate_mass(self, stream: Array, rtol: float, known: float) -> tuple[float, float] | None:
        """Return log Ẑ and the log of its standard error, as the kernel of this name finds them; None if too costly."""
        while (outcome := estimate_mass(*self._given, stream, self._ledger, rtol, known)) != FINISHED:
            if not self._resolves(outcome):
                return None
        return self._ledger.item(LOG_Z), self._ledger.item(LOG_ERROR)

    def play_near(self, stream: Array, stratum: int, wanted: float, least: float, log_demand: float) -> Round | None:
        """Play a round at level `wanted`, or as near as a budget allows. None means that the query costs too much.

        The budget starts at `least` rows, and grows with the rows looked at so far.
        """
        ledger = self._ledger
        if ledger[ROUNDS] == MAX_ROUNDS or self.cost > self._allowance:
            return None
        budget, aware = budget_from.py_func(ledger, least), ledger[LOOKED_AT] >= ROWS_BEFORE_TIGHTENING  # type: ignore[attr-defined]
        if aware and wanted > -math.inf and not self._may_go_on(wanted + _HEAVY_ONLY_DISCOUNT * (not stratum), budget):
            return None
        if stratum == 0:  # light rows cost nothing, so the level that is sure to fit is far too high
            ledger[REACH] = max(ledger[REACH], 12.0)
        return self._play(stream, stratum, wanted, budget, log_demand)

    def play_at(self, stream: Array, stratum: int, level: float) -> Round | None:
        """Play a round at `level`, whatever it finds. None means that it would cost too much."""
        if not self._tighten_for(level, ROWS_BEFORE_TIGHTENING):
            return None
        return self._play(stream, stratum, level, math.inf, math.inf)

    def _resolves(self, outcome: int) -> bool:
        """Deal with what stopped a kernel, and say whether to call it again."""
        if outcome == BOUND_BROKEN:
            raise self._broken_bound()
        go_on = self._tighten_for if self._ledger[IS_LAST] else self._may_go_on
        return outcome == NEEDS_TIGHTENING and go_on(self._ledger.item(LEVEL), 0.0)

    def _may_go_on(self, level: float, budget: float) -> bool:
        unsure = self.cost <= _SHARE_BEFORE_GIVING_UP * self._allowance
        return self._tighten_for(level, budget) or unsure

    def _tighten_for(self, level: float, budget: float) -> bool:
        """Tighten for a round at `level` if it would exceed `budget`, and say whether it is now worth playing."""
        envelope, look_cost = self.envelope, self._ledger.item(LOOK_COST)
        affordable = self._allowance / look_cost
        count = cost_at(envelope, level, affordable)
        if count > budget and level < envelope.forecast[TIGHT_TO] - LEAST_DESCENT:
            paid = self.bounds.tighten(envelope, self._workspace, level, look_cost, self._allowance - self.cost)
            if paid < math.inf:
                self._ledger[SPENT], envelope.forecast[TIGHT_TO] = self.cost + paid, level
                count = cost_at(envelope, level, affordable) if count > affordable else count
        return bool(count <= affordable)

    def _play(self, stream: Array, stratum: int, level: float, budget: float, log_demand: float) -> Round:
        self._ledger[LEVEL], self._ledger[SPENT] = level, self.cost + _ROUND_COST
        played, held = play_round(*self._given, stream, self._ledger, budget, log_demand, stratum)
        if not held:
            raise self._broken_bound()
        return Round(*played)

    def _broken_bound(self) -> PluginError:
        row, excess = self._ledger[[BROKEN_ROW, BROKEN_BY]]
        return PluginError(
            f'backend {self.bounds.backend!r} claims to be "exact", but the logit of row {row:.0f} is {excess:.3g} '
            "above its bound; run `softdraw check` on it"
        )
