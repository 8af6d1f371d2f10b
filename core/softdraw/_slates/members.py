"""The distributions that a slot may follow: a softmax, its limit at temperature 0, or `epsilon`'s uniform one.

Each answers for any filter, and knows nothing of rules.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.lazy import cached
from softdraw._base.results import Route, last_route
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array, Float64, Int64
from softdraw._catalogue.parts import Part, ScoredRows, score_allowed, split
from softdraw._catalogue.row_queries import RowQueries, RowVariants
from softdraw._catalogue.solving import draw_parts, estimate_parts, run_parts
from softdraw._catalogue.truncation import truncate_some
from softdraw._queries.arrivals import merge_arrivals
from softdraw._queries.masses import merge_masses
from softdraw._queries.positions import narrowed_log_rates
from softdraw._queries.probabilities import first_places
from softdraw._race.bounds import NO_ROWS
from softdraw._race.estimate import Statistics
from softdraw._race.held import HeldRounds
from softdraw._race.row_filter import RowFilter, is_among
from softdraw._race.top import Top

# A log weight this far below another is 0 beside it in float64.
_GREEDY_GAP = 800.0
# Logits that span more than this are too coarse in float64 to compare the lowest of them.
_WIDEST_PLAIN_SPAN = 1e6


class SetWeights(NamedTuple):
    """The weights of some sets of rows, each exp(logs + biases * scale).

    Attributes
    ----------
    errors
        Their relative standard errors.
    replicates
        If they were asked for, in shape (sets, repeats): independent unbiased estimates of each, divided by their mean.
    gradients
        If a mean was asked for, in shape (sets, d): the gradient in θ of each log weight. None means that it is 0.
    """

    logs: ArrayLike
    biases: ArrayLike = 0.0
    errors: ArrayLike = 0.0
    replicates: Float64 | None = None
    gradients: Float64 | None = None


class Member(ABC):
    """One distribution of one query's mixture. It counts its work for `Diagnostics`.

    Attributes
    ----------
    chance
        Its weight in the mixture.
    scale
        A weight of this member is exp(log + bias * scale).
    arrived
        All that its races have drawn, picked or not. The index has masked these, so they are weighed one by one.
    """

    scale = 1.0
    route: Route = "index"
    n_scored = 0

    def __init__(self, chance: float, key: int) -> None:
        self.chance = chance
        self.arrived: list[int] = []
        self._key = key
        self._n_keys = 0

    @abstractmethod
    def draw(self, row_filter: RowFilter, count: int, distinct: bool) -> Int64:
        """Return `count` draws from the rows that pass, or as many as there are."""

    @abstractmethod
    def item_weights(self, rows: Int64) -> tuple[ArrayLike, ArrayLike]:
        """Return the log and the bias of each row's weight, whatever any filter says."""

    @abstractmethod
    def masses(
        self, filters: Sequence[RowFilter], known: tuple[float, float], rtol: float, wanted: Statistics
    ) -> SetWeights:
        """Estimate the weight that passes each filter, to `rtol` of its sum with the log and the bias `known`."""

    @abstractmethod
    def log_weights(self, row_filter: RowFilter) -> Float64:
        """Return the log weight of every row, up to a constant; −inf for one that does not pass."""

    def item_gradients(self, rows: Int64) -> ArrayLike:
        """Return the gradient in θ of each row's log weight, shape (rows, d)."""
        return 0.0

    def expect_demand(self, demand: float) -> None:  # noqa: B027  (most members have nothing to prepare)
        """Let its first draws prepare for this much more, as in `Need`. That may change them, for a given key."""

    def close(self) -> None:  # noqa: B027  (most members hold nothing)
        """Give back what it has borrowed."""

    @cached
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self._next_key())

    def _next_key(self) -> int:
        self._n_keys += 1
        return derive_seed(self._key, self._n_keys)


class _ScoredMember(Member):
    """A member that goes by the logits of one θ, with the boosts and the truncation of the query `at` of a batch.

    `whole` is that query's own filter, which every later one narrows.
    """

    def __init__(self, chance: float, key: int, batch: RowQueries, at: int, theta: Float64, whole: RowFilter) -> None:
        super().__init__(chance, key)
        self._query = RowVariants(batch, at, theta)
        self._kept = None
        if batch.given.truncation is not None:  # it applies once for a slate, before any rule
            truncated = RowVariants(batch, at, theta, batch.given.truncation).under([whole], [0])
            first, *_ = truncate_some(truncated, 0, 1, 1, None)[0]
            self._kept = first.kept
            self._count([first.route], [first.n_scored])

    def _parts(self, filters: Sequence[RowFilter], n_draws: int) -> list[Part]:
        """Make ready to ask the query once for each filter."""
        self._query.under([one.within(self._kept) for one in filters], [self._next_key() for _ in filters])
        return [part for at in range(len(filters)) for part in split(self._query, at, n_draws, NO_ROWS)]

    def _terms(self, rows: Int64) -> tuple[Float64, Float64]:
        products, biases = self._query.logit_terms(0, rows)
        if self._kept is not None:
            biases[~is_among(rows, self._kept)] = -np.inf
        self.n_scored += len(rows)
        return products, biases

    def _score_all(self, row_filter: RowFilter) -> ScoredRows:
        scored = score_allowed(self._query.under([row_filter.within(self._kept)], [0]), 0)
        self._count(["float64"], [len(scored.rows)])
        return scored

    def _by_row(self, rows: Int64, log_weights: Float64) -> Float64:
        spread = np.full(self._query.bounded.n_rows, -np.inf)
        spread[rows] = log_weights
        return spread

    def _count(self, routes: list[Route], rows_scored: list[int]) -> None:
        self.route = last_route([self.route, *routes])
        self.n_scored += sum(rows_scored)


class SoftmaxMember(_ScoredMember):
    """Its draws and estimates take the cheapest route, and on the index they share one envelope."""

    def __init__(self, chance: float, key: int, batch: RowQueries, at: int, theta: Float64, whole: RowFilter) -> None:
        super().__init__(chance, key, batch, at, theta, whole)
        self.scale = batch.given.scales.item(at)
        self._held = HeldRounds(whole.allowed)
        self._query.held = self._held

    def draw(self, row_filter: RowFilter, count: int, distinct: bool) -> Int64:
        query = self._query
        parts = self._parts([row_filter], count if distinct else 1)
        arrivals = draw_parts(query, parts, count, distinct, None, "exact")
        arrivals = merge_arrivals(arrivals, [0] * len(parts), count, query.given.scales, [False])
        self._count(arrivals.route, arrivals.rows_scored)
        rows = arrivals.items[0, : arrivals.lengths[0]]
        if distinct:
            self.arrived += rows.tolist()
        return rows

    def item_weights(self, rows: Int64) -> tuple[ArrayLike, ArrayLike]:
        return self._terms(rows)

    def masses(
        self, filters: Sequence[RowFilter], known: tuple[float, float], rtol: float, wanted: Statistics
    ) -> SetWeights:
        query = self._query
        parts = self._parts(filters, 1)
        log_known, known_bias = known
        beside = [log_known + (known_bias - part.shift) * self.scale for part in parts]
        rtol = rtol if self._kept is None else 0.0  # as always, what a truncation keeps is summed in full
        columns = query.columns if wanted.mean else None
        masses = estimate_parts(query, parts, rtol, beside, wanted, columns, "exact")
        masses = merge_masses(masses, [part.owner for part in parts], query.given.scales)
        self._count(masses.route, masses.rows_scored)
        pairs = zip(masses.log_z.tolist(), masses.log_error.tolist(), strict=True)
        errors = [math.exp(log_error - log_z) if log_z > -math.inf else 0.0 for log_z, log_error in pairs]
        gradients = None if masses.mean is None else masses.mean * self.scale
        return SetWeights(masses.log_z, masses.shift, errors, masses.replicates, gradients)

    def item_gradients(self, rows: Int64) -> ArrayLike:
        return self._query.bounded.table.features_of(rows).astype(np.float64) * self.scale

    def log_weights(self, row_filter: RowFilter) -> Float64:
        scored = self._score_all(row_filter)
        logits = scored.logits(scored.biases.max(initial=-np.inf), self.scale)
        if np.abs(logits).max(initial=0.0) > _WIDEST_PLAIN_SPAN:
            logits = narrowed_log_rates(scored.products, scored.biases, self.scale)
        return self._by_row(scored.rows, logits)

    def expect_demand(self, demand: float) -> None:
        self._held.later_demand = demand

    def close(self) -> None:
        self._held.give_back()


class GreedyMember(_ScoredMember):
    """It is uniform over the best rows. Without `breaks_ties` it takes the first of them, as `top` does."""

    scale = math.inf  # its biases are the logits, so that only the best of them have any weight
    breaks_ties = True

    def draw(self, row_filter: RowFilter, count: int, distinct: bool) -> Int64:
        rows, logits = self._best(row_filter, count if distinct else 1)
        if not distinct:
            return self._random.choice(rows[logits == logits.max()], count) if len(rows) else rows
        tie_breakers = self._random.random(len(rows)) if self.breaks_ties else rows
        return rows[np.lexsort((tie_breakers, -logits))[:count]]

    def item_weights(self, rows: Int64) -> tuple[ArrayLike, ArrayLike]:
        return 0.0, self._logits(*self._terms(rows))

    def masses(
        self, filters: Sequence[RowFilter], known: tuple[float, float], rtol: float, wanted: Statistics
    ) -> SetWeights:
        log_counts = np.full(len(filters), -np.inf)
        peaks = np.zeros(len(filters))
        for at, row_filter in enumerate(filters):
            rows, logits = self._best(row_filter, 1)
            if len(rows):
                peaks[at] = logits.max()
                log_counts[at] = math.log(np.count_nonzero(logits == peaks[at]))
        return SetWeights(log_counts, peaks)

    def log_weights(self, row_filter: RowFilter) -> Float64:
        scored = self._score_all(row_filter)
        ranks = np.unique(-self._logits(scored.products, scored.biases), return_inverse=True)[1]
        return self._by_row(scored.rows, -_GREEDY_GAP * ranks.astype(np.float64))

    def _best(self, row_filter: RowFilter, k: int) -> tuple[Int64, Float64]:
        """Return rows among which are the k best and all that tie with them, and their logits."""
        parts = self._parts([row_filter], k)
        tasks = [Top(part.query, part.row_filter, k) for part in parts]
        self._count(*run_parts(self._query, parts, tasks))
        rows = np.concatenate([task.rows for task in tasks])
        # Scored again, so that draws and probabilities round alike, and agree on what is a tie.
        return rows, self._logits(*self._terms(rows))

    def _logits(self, products: Float64, biases: Float64) -> Float64:
        return np.asarray(products + (biases - self._query.bounded.table.shift) * self._query.given.scales[0])


class UniformMember(Member):
    """It gives each of the rows that are marked `possible` the weight 1."""

    def __init__(self, chance: float, key: int, possible: Array) -> None:
        super().__init__(chance, key)
        self._possible = possible

    def draw(self, row_filter: RowFilter, count: int, distinct: bool) -> Int64:
        # Trying rows at random is quicker than listing them, unless few pass.
        tried = self._random.integers(len(self._possible), size=2 * count + 16)
        passed = tried[self._possible[tried] & row_filter.admits(tried)]
        passed = passed[first_places(passed)] if distinct else passed
        if len(passed) >= count:
            return passed[:count]
        rows = np.flatnonzero(row_filter.marks(self._possible))
        size = min(count, len(rows)) if distinct or not len(rows) else count
        return self._random.choice(rows, size, replace=not distinct)

    def item_weights(self, rows: Int64) -> tuple[ArrayLike, ArrayLike]:
        return np.where(self._possible[rows], 0.0, -np.inf), 0.0

    def masses(
        self, filters: Sequence[RowFilter], known: tuple[float, float], rtol: float, wanted: Statistics
    ) -> SetWeights:
        counts = [row_filter.count(self._possible) for row_filter in filters]
        return SetWeights([math.log(count) if count else -math.inf for count in counts])

    def log_weights(self, row_filter: RowFilter) -> Float64:
        return np.where(row_filter.marks(self._possible), 0.0, -np.inf)
