"""Schedule one query's rounds: choose their levels, ask the index to tighten, and stop when they cost too much."""

import math
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.errors import PluginError
from softdraw._base.types import Array, Float64, Int64
from softdraw._engine.envelope import Bounds, Query
from softdraw._kernels.masses import Envelope, cost_at
from softdraw._kernels.rounds import HEAVY_ONLY, Aim, play_round
from softdraw._kernels.scoring import RowTable

_MAX_ROUNDS = 60
# The time that Python adds to a round, as the bytes that could be read in that time.
_ROUND_COST = 500_000
# Tightening needs a rough Z, which this many scored rows give.
_ROWS_BEFORE_TIGHTENING = 200
# A query is not abandoned before it has spent this share of its allowance, since early estimates of Z are poor.
_SHARE_BEFORE_GIVING_UP = 0.02
# A round that proposes no light rows costs about as much as one this much higher that does.
_HEAVY_ONLY_DISCOUNT = 2.0


def row_cost(width: int) -> float:
    """The time to propose and score one row, in bytes of sequential reading: most of it is waiting for memory."""
    return 5.0 * width + 2000


def log_add(first: float, second: float) -> float:
    """Return log(exp(first) + exp(second)), sooner than NumPy does."""
    larger, smaller = (first, second) if first > second else (second, first)
    return larger + math.log1p(math.exp(smaller - larger)) if smaller > -math.inf else larger


class Round(NamedTuple):
    """What `play_round` returns."""

    rows: Int64
    logits: Float64
    bounds: Float64
    n_heavy: int
    level: float
    log_z: float


class RoundScheduler:
    """The rounds of one query. `allowance` is the cost, in bytes, past which the dense product is the better way."""

    def __init__(
        self, envelope: Envelope, bounds: Bounds, workspace: Any, table: RowTable, query: Query, allowance: float
    ) -> None:
        self.envelope, self.table, self.query = envelope, table, query
        self.bounds, self._workspace = bounds, workspace
        self._row_cost = row_cost(len(query.theta))
        self._allowance = allowance / self._row_cost
        self._spent, self._scored, self._rounds, self._offset = 0.0, 0, 0, 0.0
        self._reach, self._tight_to, self._allowed_excess = 2.0, math.inf, math.inf

    def relax(self, leeway: float) -> None:
        """Give the bounds leeway. Levels and bounds are from now on translated by the part that all rows share."""
        self._offset = self.bounds.relax(self.envelope, self._workspace, leeway)

    def translated(self, played: Round) -> Round:
        rows, logits, bounds, n_heavy, level, log_z = played
        return Round(rows, logits, bounds - self._offset, n_heavy, level - self._offset, log_z)

    def start_job(self, leeway: float, claims_exact: bool) -> None:
        """Start a job whose bounds have this leeway. Under an exact claim, a row further above one is an error."""
        self._allowed_excess = leeway * self.bounds.uses_leeway if claims_exact else math.inf
        self._scored, self._rounds, self._tight_to = 0, 0, math.inf

    @property
    def cost(self) -> float:
        """What the rounds and the tightening have cost so far, in bytes."""
        return self._spent * self._row_cost

    def play_near(self, stream: Array, mode: int, wanted: float, least: float, log_demand: float) -> Round | None:
        """Play a round at level `wanted`, or as near as a budget allows. None means that the query costs too much.

        The budget starts at `least` rows and grows with the rows scored so far. It guards against a `wanted` that
        is far too low, as it is until the heaviest rows have been found.
        """
        if self._rounds == _MAX_ROUNDS or self._spent > self._allowance:
            return None
        budget = max(min(float(least), self._allowance / 16), 2.0 * self._scored, 16.0)
        if self._scored >= _ROWS_BEFORE_TIGHTENING and wanted > -math.inf:
            sure = self._spent > _SHARE_BEFORE_GIVING_UP * self._allowance
            if not self._tighten_for(wanted + _HEAVY_ONLY_DISCOUNT * (mode == HEAVY_ONLY), budget) and sure:
                return None
        if mode == HEAVY_ONLY:  # light rows cost nothing, so the level that is sure to fit is far too high
            self._reach = max(self._reach, 12.0)
        played = self._play(stream, mode, wanted, budget, log_demand)
        # If the round used little of its budget yet stopped above the wanted level, search lower next time.
        underspent = played.level > wanted + 0.1 and len(played.rows) < budget / 4
        self._reach = 2 * self._reach + 1 if underspent else max(self._reach / 2, 1.0)
        return played

    def play_at(self, stream: Array, mode: int, level: float, stratum: int) -> Round | None:
        """Play a round at `level`, whatever it finds. None means that it would cost too much."""
        if not self._tighten_for(level, _ROWS_BEFORE_TIGHTENING):
            return None
        return self._play(stream, mode, level, math.inf, math.inf, stratum)

    def _tighten_for(self, level: float, budget: float) -> bool:
        """Tighten for a round at `level` if it would exceed `budget`, and say whether it is now worth playing."""
        level += self._offset
        cost = cost_at(self.envelope, level, self._allowance)
        if cost > budget and level < self._tight_to - 0.5:
            left = (self._allowance - self._spent) * self._row_cost
            paid = self.bounds.tighten(self.envelope, self._workspace, level, self._row_cost, left)
            if paid < math.inf:
                self._spent, self._tight_to = self._spent + paid / self._row_cost, level
                cost = cost_at(self.envelope, level, self._allowance) if cost > self._allowance else cost
        return cost <= self._allowance

    def _play(
        self, stream: Array, mode: int, wanted: float, budget: float, log_demand: float, stratum: int = 1
    ) -> Round:
        theta, scale, _ = self.query
        aim = Aim(mode, wanted + self._offset, budget, self._reach, log_demand - self._offset, stratum)
        played = Round(*play_round(self.envelope, self.table, theta, scale, stream, aim))
        played = self.translated(played) if self._offset else played
        if self._allowed_excess < math.inf:
            self._require_bounds_hold(played)
        self._rounds += 1
        self._scored += len(played.rows)
        self._spent += len(played.rows) + _ROUND_COST / self._row_cost
        return played

    def _require_bounds_hold(self, played: Round) -> None:
        limits = played.bounds + self._allowed_excess + 1e-6 * (1 + np.abs(played.bounds))
        if (above := played.logits > limits).any():
            at = above.argmax()
            raise PluginError(
                f'backend {self.bounds.backend!r} claims to be "exact", but the logit of row {played.rows[at]} is '
                f"{played.logits[at] - played.bounds[at]:.3g} above its bound; run `softdraw check` on it"
            )
