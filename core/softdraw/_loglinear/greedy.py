"""Probabilities at temperature 0, where a slot is uniform over the best items that are left. They are exact."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.results import Route, last_route
from softdraw._base.types import Array, Float64
from softdraw._queries.masses import Masses
from softdraw._queries.probabilities import WithErrors
from softdraw._queries.queries import Queries
from softdraw._queries.rows import Rows

_GROWTH = 32


class _Ranking(NamedTuple):
    """A query's best items, with all that tie with the last of them.

    Attributes
    ----------
    tiers
        Maps each id to its tier: 0 for the best items, 1 for the next best, and so on.
    sizes
        The number of items in each tier.
    """

    tiers: dict[Any, int]
    sizes: list[int]
    route: Route
    rows_scored: int

    def slot_log_probs(self, ids: list[Any], replace: bool) -> Float64:
        """Return the log of each id's chance, given those before it unless `replace`."""
        left = self.sizes.copy()
        best_tier = 0
        log_probs = np.full(len(ids), -np.inf)
        for slot, one in enumerate(ids):
            tier = self.tiers.get(one)
            if tier == best_tier:
                log_probs[slot] = math.log(1 / left[best_tier])
            if tier is not None and not replace:
                left[tier] -= 1
                while best_tier < len(left) and not left[best_tier]:
                    best_tier += 1
        return log_probs

    def position_probs(self, ids: list[Any]) -> Float64:
        """Return P(ids[s] is in slot s): a tier fills its own run of slots in a random order."""
        tier_of_slot = np.repeat(np.arange(len(self.sizes)), self.sizes)[: len(ids)].tolist()
        probabilities = np.zeros(len(ids))
        for slot, tier in enumerate(tier_of_slot):
            if self.tiers.get(ids[slot]) == tier:
                probabilities[slot] = 1 / self.sizes[tier]
        return probabilities


def warmed(queries: Queries) -> Queries:
    """Return the queries with 1 for each temperature of 0. An estimate then checks their ids, and serves the others."""
    if True not in queries.is_greedy:
        return queries
    warm = copy.copy(queries)
    warm.set_temperatures(
        [1.0 if greedy else own for greedy, own in zip(queries.is_greedy, queries.temperatures, strict=True)]
    )
    return warm


def put_log_probs(
    found: WithErrors, masses: Masses, rows: Rows, queries: Queries, ids: Array, empty: Array | None, replace: bool
) -> Masses:
    """Overwrite the greedy queries' entries of `found` with each slot's log P. Return `masses` with the work added."""
    n_ranks = 1 if replace else ids.shape[1]
    masses = _put(found, masses, rows, queries, n_ranks, lambda at, one: one.slot_log_probs(ids[at].tolist(), replace))
    if empty is not None:
        found.values[empty] = 0.0
    return masses


def put_position_probs(found: WithErrors, masses: Masses, rows: Rows, queries: Queries, ids: Array) -> Masses:
    """Do as `put_log_probs`, with P(ids[s] is in slot s)."""
    return _put(found, masses, rows, queries, ids.shape[1], lambda at, one: one.position_probs(ids[at].tolist()))


def _put(
    found: WithErrors,
    masses: Masses,
    rows: Rows,
    queries: Queries,
    n_ranks: int,
    values_of: Callable[[int, _Ranking], Float64],
) -> Masses:
    positions = [at for at, is_greedy in enumerate(queries.is_greedy) if is_greedy]
    if not positions or not n_ranks:
        return masses
    guarantee = masses.guarantee.copy()
    route = masses.route.copy()
    rows_scored = masses.rows_scored.copy()
    for at, ranking in zip(positions, _rankings(rows, queries.picked(positions), n_ranks), strict=True):
        found.values[at] = values_of(at, ranking)
        found.errors[at] = 0.0
        guarantee[at] = rows.guarantee  # that of the search
        route[at] = last_route([route[at], ranking.route])
        rows_scored[at] += ranking.rows_scored
    return masses._replace(guarantee=guarantee, route=route, rows_scored=rows_scored)


def _rankings(rows: Rows, queries: Queries, k: int) -> Iterator[_Ranking]:
    """Yield each query's ranking, down to the tier of its k-th item."""
    best = rows.top(queries, k + 1)
    for at in range(len(queries)):
        own = best
        place = at
        n_asked = k + 1
        routes = [best.route[at]]
        rows_scored = best.rows_scored[at]
        while True:
            length = own.lengths[place]
            logits = own.products[place, :length] + own.biases[place, :length]
            if length < n_asked or logits[-1] < logits[k - 1]:
                break
            n_asked *= _GROWTH  # the ties may go on
            own = rows.top(queries.picked([at]), n_asked)
            place = 0
            routes += own.route
            rows_scored += own.rows_scored[0]
        tiers = np.cumsum(np.append(False, logits[1:] != logits[:-1]))[:length]
        ids = rows.ids_of(own.items[place, :length])
        tier_of = dict(zip(ids.tolist(), tiers.tolist(), strict=True))
        yield _Ranking(tier_of, np.bincount(tiers).tolist(), last_route(routes), rows_scored)
