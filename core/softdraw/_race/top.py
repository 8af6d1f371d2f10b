"""The rows with the largest logits, which are also the draws at temperature 0."""

import math

import numpy as np

from softdraw._base.types import Float32, Float64, Int64
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import NO_ROWS, Query
from softdraw._race.rounds import Rounds
from softdraw._race.row_filter import RowFilter
from softdraw._race.task import Task


class Top(Task):
    """Find the k best rows, and any that tie with the last of them; but none more than `margin` below the best.

    Attributes
    ----------
    rows, logits
        Best first, and by row among equals. Shorter than k if fewer rows are possible.
    """

    def __init__(self, query: Query, row_filter: RowFilter, k: int, margin: float = math.inf) -> None:
        super().__init__(query, row_filter, 0)
        self.rows = NO_ROWS
        self.logits = np.empty(0)
        self._k = k
        self._margin = margin

    def on_index(self, rounds: Rounds) -> bool:
        level = -math.inf
        least_rows = 64 + 4 * (self._k if self._margin == math.inf else min(self._k, 16))
        while (played := rounds.score_above(self.stream, level, least_rows)) is not None:
            cutoff = self._keep_best(played.rows, played.logits)
            # No row that is left unscored has a bound above the round's level.
            if cutoff > played.level or played.level == -math.inf:
                return cutoff > -math.inf
            level = cutoff - abs(cutoff) * 1e-6 - 1e-20
        return False

    def on_products(self, rows: BoundedRows, products: Float32) -> bool:
        rounds = Rounds(rows, self.query, self.row_filter, self.masked, dense=True)
        rounds.fill_from_products(products)
        is_finished = self.on_index(rounds)
        rounds.give_back(self.masked)
        self.n_scored += rounds.n_scored
        return is_finished

    def on_logits(self, rows: Int64 | None, logits: Float64) -> None:
        self._apply_mask(rows, logits)
        self._keep_best(rows, logits)

    def draws(self, key: int, count: int, distinct: bool) -> tuple[Int64, Float64, Float64]:
        """Return draws at temperature 0, with ties broken at random: their rows, logits and tie breakers."""
        n_found = len(self.rows)
        if n_found == 0:
            return self.rows, self.logits, self.logits
        random = np.random.default_rng(key)
        if distinct:
            times = random.standard_exponential(n_found)
            order = np.lexsort((times, -self.logits))[:count]
            times = times[order]
        else:
            order = random.integers(n_found, size=count)
            times = random.standard_exponential(count).cumsum() / n_found
        return self.rows[order], self.logits[order], np.log(times + 1e-300)

    def _keep_best(self, rows: Int64 | None, logits: Float64) -> float:
        """Keep the best of these rows, and return the least logit that is among them; −inf if they are too few."""
        kth_best = np.partition(logits, -self._k)[-self._k] if len(logits) >= self._k else -np.inf
        cutoff = float(max(kth_best, logits.max(initial=-np.inf) - self._margin))
        kept = np.flatnonzero((logits >= cutoff) & (logits > -np.inf))
        kept_rows = kept if rows is None else rows[kept]
        order = np.lexsort((kept_rows, -logits[kept]))
        self.rows = kept_rows[order]
        self.logits = logits[kept][order]
        return cutoff
