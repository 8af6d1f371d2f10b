"""Turn one query's filters and boosts into work: rows for the engine, and rows that are scored apart.

Boosted and pinned rows are scored apart, as is whatever a truncation keeps. Their results merge with the engine's as a
shard's would.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._race.bounds import NO_ROWS, Query
from softdraw._race.job import RowFilter, is_among
from softdraw._race.kernels.scoring import score_parts
from softdraw._race.solver import Solver

# Past this logit, rounding in a float64 log time is over 1e-8, so arrivals could not be merged by their times.
LARGEST_TIMED_LOGIT = 1e8
# Rows whose biases are this many nats above a group's are a group of their own.
_GROUP_RANGE = 1e6
# A list of allowed rows that is longer than this share of all rows is cheaper to mark than to sort.
_MOST_SORTED_SHARE = 1 / 64


class RowBoost(NamedTuple):
    rows: Int64  # in order
    amounts: Float64


NO_BOOST = RowBoost(NO_ROWS, np.empty(0))


class Apart(NamedTuple):
    """Possible rows, in order, with their logits in two parts as in `Scored`."""

    rows: Int64
    products: Float64
    biases: Float64

    def picked(self, places: Array) -> "Apart":
        return Apart(self.rows[places], self.products[places], self.biases[places])

    def logits(self, shift: float, scale: float) -> Float64:
        with np.errstate(over="ignore"):
            return self.products + (self.biases - shift) * scale

    def groups(self, scale: float, needed: int) -> Iterator[tuple["Apart", float]]:
        """Split the rows so that each group has a shift at which its part of the first `needed` draws is precise."""
        left = self
        while len(left.rows) and (left.biases.max() - left.biases.min()) > _GROUP_RANGE / scale:
            rank = min(needed, len(left.rows))
            shift = float(left.biases[np.argpartition(left.logits(0.0, scale), -rank)[-rank]])
            above = left.biases - shift > _GROUP_RANGE / scale
            # Rows far below these `rank` cannot be among the draws, and their huge logits would blur the merge.
            logits = left.logits(shift, scale)
            yield left.picked(~above & (logits >= np.partition(logits, -rank)[-rank] - _GROUP_RANGE)), shift
            left = left.picked(above)
        if len(left.rows):
            yield left, float(left.biases.max())


class Plan(NamedTuple):
    """`row_filter` is for the engine, and is None if `apart` has every row that matters."""

    query: Query
    row_filter: RowFilter | None
    apart: Apart | None


def allowed_from(rows: Int64, n_rows: int) -> Array:
    """Return rows, in any order and with repeats, as a `RowFilter` takes them."""
    if len(rows) <= _MOST_SORTED_SHARE * n_rows:
        ordered = np.sort(rows)  # NumPy's `unique` hashes first, which takes longer
        return ordered[np.diff(ordered, prepend=-1) > 0]
    marks = np.zeros(n_rows, bool)
    marks[rows] = True
    return marks


def plan_for(solver: Solver, query: Query, row_filter: RowFilter, boost: RowBoost, needed: int) -> Plan:
    """Plan a query of which the first `needed` draws matter."""
    special = np.union1d(solver.pinned, boost.rows) if len(solver.pinned) else boost.rows
    for_engine = row_filter.without(boost.rows) if len(boost.rows) else row_filter
    if not solver.is_precise(for_engine, needed) or (len(special) and query.magnitude > LARGEST_TIMED_LOGIT):
        return Plan(query, None, all_apart(solver, query, row_filter, boost))
    if not len(special):
        return Plan(query, for_engine, None)
    return Plan(query, for_engine, _scored_apart(solver, query, special[row_filter.admits(special)], boost))


def all_apart(solver: Solver, query: Query, row_filter: RowFilter, boost: RowBoost) -> Apart:
    """Score every row that a query may return."""
    kept = np.full(solver.table.n_rows, row_filter.allowed is None)
    if row_filter.allowed is not None:
        kept[row_filter.allowed] = True
    kept[row_filter.excluded] = kept[solver.hidden[~is_among(solver.hidden, solver.pinned)]] = False
    return _scored_apart(solver, query, np.flatnonzero(kept), boost)


def boosted_parts(solver: Solver, query: Query, rows: Int64, boost: RowBoost) -> tuple[Float64, Float64]:
    """Return `score_parts` with the boosts added."""
    products, biases = score_parts(solver.table, rows, query.theta, query.scale)
    if len(boost.rows):
        boosted = is_among(rows, boost.rows)
        biases[boosted] += boost.amounts[boost.rows.searchsorted(rows[boosted])]
    return products, biases


def _scored_apart(solver: Solver, query: Query, rows: Int64, boost: RowBoost) -> Apart:
    found = Apart(rows, *boosted_parts(solver, query, rows, boost))
    return found if found.biases.min(initial=0.0) > -np.inf else found.picked(found.biases > -np.inf)
