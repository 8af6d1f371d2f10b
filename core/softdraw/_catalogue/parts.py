"""Split a query's rows into disjoint parts, each of which is answered alone and then merged, as a shard's answer is.

An ordinary query has one part: a race over all its rows. Rows that a race cannot hold are scored one by one instead, in
parts of their own. Those are boosted rows, rows with extreme biases, and whatever a truncation keeps.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from softdraw._base.results import Route
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array, Float64, Int64
from softdraw._catalogue.row_queries import RowQueries
from softdraw._race.bounds import NO_ROWS, Query
from softdraw._race.row_filter import NO_FILTER, RowFilter, is_among, marked_rows

# Past this logit, rounding in a float64 log time is over 1e-8, so arrivals could not be merged by their times.
LARGEST_TIMED_LOGIT = 1e8
# Rows whose biases are this many nats above a group's are a group of their own.
_GROUP_RANGE = 1e6
# Queries are answered this many at a time, or fewer if their filters are long, so that memory stays flat.
_QUERIES_AT_ONCE = 512
_FILTER_BYTES_AT_ONCE = 1 << 25


class ScoredRows(NamedTuple):
    """Possible rows, in order. A logit is `products + biases * scale`."""

    rows: Int64
    products: Float64
    biases: Float64

    def picked(self, places: Array) -> "ScoredRows":
        return ScoredRows(self.rows[places], self.products[places], self.biases[places])

    def logits(self, shift: float, scale: float) -> Float64:
        """Return the logits less shift · scale."""
        with np.errstate(over="ignore"):
            return self.products + (self.biases - shift) * scale

    def groups(self, scale: float, n_draws: int) -> Iterator[tuple["ScoredRows", float]]:
        """Split the rows so that each group has a shift at which its part of the first `n_draws` is precise."""
        left = self
        while len(left.rows) and (left.biases.max() - left.biases.min()) > _GROUP_RANGE / scale:
            rank = min(n_draws, len(left.rows))
            shift = float(left.biases[np.argpartition(left.logits(0.0, scale), -rank)[-rank]])
            above = left.biases - shift > _GROUP_RANGE / scale
            # Rows far below these `rank` cannot be among the draws, and their huge logits would blur the merge.
            logits = left.logits(shift, scale)
            yield left.picked(~above & (logits >= np.partition(logits, -rank)[-rank] - _GROUP_RANGE)), shift
            left = left.picked(above)
        if len(left.rows):
            yield left, float(left.biases.max())


class Part(NamedTuple):
    """Some of one query's rows: those that pass `row_filter`, or else those that are `scored` already.

    Attributes
    ----------
    owner
        The query's position in its batch.
    shift
        What has been taken from the biases of these rows, to keep their logits small.
    route, n_scored
        What it took to find the `scored` rows, for `Diagnostics`.
    kept
        If the query is truncated, the only rows that are possible for it, in this part or another.
    """

    owner: int
    query: Query
    key: int
    shift: float
    row_filter: RowFilter = NO_FILTER
    scored: ScoredRows | None = None
    route: Route = "index"
    n_scored: int = 0
    kept: Int64 | None = None


def split_some(
    queries: RowQueries, start: int, stop: int, n_draws: int, named_rows: Int64 | None
) -> tuple[list[Part], int]:
    """Split as many of the queries from `start` up to `stop` as should be answered at once, without their `named_rows`.

    Returns their parts, and the position of the first query that is left.
    """
    parts: list[Part] = []
    n_bytes = 0
    stop = min(stop, start + _QUERIES_AT_ONCE)
    for at in range(start, stop):
        left_out = NO_ROWS if named_rows is None else named_rows[at][named_rows[at] >= 0]
        own = split(queries, at, n_draws, left_out)
        parts += own
        if at + 1 < stop:
            n_bytes += queries.own_bytes(own[0].row_filter)
            if n_bytes > _FILTER_BYTES_AT_ONCE:
                return parts, at + 1
    return parts, stop


def split(queries: RowQueries, at: int, n_draws: int, left_out: Int64) -> list[Part]:
    """Return the parts of a query, without the rows `left_out`. Only its first `n_draws` need be precise."""
    bounded = queries.bounded
    query = bounded.query(queries.given.thetas[at], queries.given.scales.item(at))
    row_filter = queries.row_filter(at)
    if queries.is_plain and not len(left_out):
        return [Part(at, query, queries.keys[at], bounded.table.shift, row_filter)]

    boosted = queries.boost(at).rows
    special = np.union1d(bounded.pinned, boosted) if len(bounded.pinned) else boosted
    for_race = row_filter.without(boosted) if len(boosted) else row_filter

    can_merge = not len(special) or query.magnitude <= LARGEST_TIMED_LOGIT
    if not (can_merge and bounded.is_precise(for_race, n_draws + len(left_out))):
        scored = score_allowed(queries, at)
        return scored_parts(queries, at, scored, n_draws, left_out, "float64", len(scored.rows))
    if len(left_out):
        for_race = for_race.without(left_out)
    parts = [Part(at, query, queries.keys[at], bounded.table.shift, for_race)]
    if len(special):
        scored = score_possible(queries, at, special[row_filter.admits(special)])
        parts += scored_parts(queries, at, scored, n_draws, left_out, "index", len(scored.rows))
    return parts


def scored_parts(
    queries: RowQueries, at: int, scored: ScoredRows, n_draws: int, left_out: Int64, route: Route, n_scored: int
) -> list[Part]:
    """Return a part for each group of the rows, and one even for no rows. The first carries the cost of them all."""
    query = queries.query(at)
    if len(left_out):
        scored = scored.picked(~is_among(scored.rows, np.sort(left_out)))
    groups = list(scored.groups(query.scale, n_draws)) or [(scored, 0.0)]
    parts = []
    for number, (group, shift) in enumerate(groups):
        key = derive_seed(queries.keys[at], "apart", number)
        parts.append(Part(at, query, key, shift, scored=group, route=route, n_scored=0 if number else n_scored))
    return parts


def score_allowed(queries: RowQueries, at: int) -> ScoredRows:
    """Score every row that a query may return."""
    bounded = queries.bounded
    row_filter = queries.row_filter(at)
    removed = bounded.hidden[~is_among(bounded.hidden, bounded.pinned)]
    is_allowed = row_filter.without(removed).marks(np.ones(bounded.n_rows, bool))
    return score_possible(queries, at, marked_rows(is_allowed))


def score_possible(queries: RowQueries, at: int, rows: Int64) -> ScoredRows:
    """Score rows, which are in order, and drop those whose bias is −inf."""
    scored = ScoredRows(rows, *queries.logit_terms(at, rows))
    return scored if scored.biases.min(initial=0.0) > -np.inf else scored.picked(scored.biases > -np.inf)
