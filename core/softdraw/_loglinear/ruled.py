"""The methods that honour rules, `epsilon` and a `Mixture`: ask `RuledBatch`, and shape its answers."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from softdraw._base.results import Draws, Estimate, Guarantee, weakest
from softdraw._base.types import Array, Float64
from softdraw._catalogue.row_set import RowSet
from softdraw._loglinear.shaping import Effort, as_draws, as_estimate
from softdraw._queries.probabilities import WithErrors
from softdraw._queries.queries import Queries
from softdraw._queries.rows import Rows
from softdraw._race.estimate import ONLY_Z, ROUGH_MEAN, Statistics
from softdraw._slates.batch import RuledBatch


def sample(rows: Rows, queries: Queries, count: int, distinct: bool, rtol: float | None) -> Draws:
    queries.rules.require_slots_within(count, "n_samples")
    batch = RuledBatch(_local(rows), queries, distinct, count)
    arrivals, chances = batch.draw(rtol)
    draws = as_draws(rows, queries, arrivals, count, distinct, "n_samples")
    if rtol is None:
        return draws
    found = _stacked([one.log_prob(cumulative=False) for one in chances], count)
    log_prob: Estimate = as_estimate(rows, queries, _effort(batch, _guarantee(rows, queries, rtol)), found)
    return dataclasses.replace(draws, log_prob=log_prob)


def top(rows: Rows, queries: Queries, k: int) -> Draws:
    queries.rules.require_slots_within(k, "k")
    return as_draws(rows, queries, RuledBatch(_local(rows), queries, True, k).top(), k, True, "k")


def log_prob(
    rows: Rows, queries: Queries, items: Array, empty: Array, replace: bool, cumulative: bool, rtol: float
) -> tuple[Effort, WithErrors]:
    n_slots = items.shape[1]
    batch = RuledBatch(_local(rows), queries, not replace, n_slots)
    found = [one.log_prob(cumulative) for one in batch.chances(items, empty, rtol, ONLY_Z)]
    return _effort(batch, _guarantee(rows, queries, rtol)), _stacked(found, n_slots)


def inverse_propensity(
    rows: Rows, queries: Queries, items: Array, empty: Array, replace: bool, rtol: float
) -> tuple[Effort, WithErrors]:
    n_slots = items.shape[1]
    batch = RuledBatch(_local(rows), queries, not replace, n_slots)
    chances = batch.chances(items, empty, rtol, Statistics(repeats=1 if replace else max(n_slots, 1)))
    found = [one.inverse_propensity(cumulative=not replace) for one in chances]
    return _effort(batch, _guarantee(rows, queries, rtol)), _stacked(found, n_slots)


def slot_gradients(
    rows: Rows, queries: Queries, items: Array, empty: Array, replace: bool, rtol: float
) -> tuple[Float64, Float64]:
    batch = RuledBatch(_local(rows), queries, not replace, items.shape[1])
    chances = batch.chances(items, empty, rtol, ROUGH_MEAN)
    log_probs = np.reshape([one.log_probs for one in chances], items.shape)
    return log_probs, np.reshape([one.gradients for one in chances], (*items.shape, queries.thetas.shape[1]))


def position_prob(rows: Rows, queries: Queries, items: Array, rtol: float) -> tuple[Effort, WithErrors]:
    n_slots = items.shape[1]
    batch = RuledBatch(_local(rows), queries, True, n_slots)
    found = _stacked(batch.positions(items, rtol), n_slots)
    # Every slot but the first has simulated prefixes, whose standard error cannot show a rare one that was missed.
    guarantee = "approximate" if n_slots > 1 else _guarantee(rows, queries, 0.0)
    return _effort(batch, guarantee), found


def _local(rows: Rows) -> RowSet:
    assert isinstance(rows, RowSet)  # `check_queries` has refused a sharded model
    return rows


def _guarantee(rows: Rows, queries: Queries, rtol: float) -> Guarantee:
    """At temperature 0, the best items come from a search, as draws do."""
    own = _local(rows).estimate_guarantee(queries, rtol)
    return weakest(own, rows.guarantee) if any(queries.is_greedy) else own


def _effort(batch: RuledBatch, guarantee: Guarantee) -> Effort:
    return Effort([guarantee], batch.route, batch.rows_scored)


def _stacked(found: Sequence[WithErrors], n_slots: int) -> WithErrors:
    shape = (len(found), n_slots)
    return WithErrors(
        np.reshape([one.values for one in found], shape), np.reshape([one.errors for one in found], shape)
    )
