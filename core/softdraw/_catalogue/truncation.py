"""Queries with `top_k`, `top_p` or `min_p`, whose distribution is over the few rows that those keep."""

import math

import numpy as np

from softdraw._base.results import Route
from softdraw._base.types import Float64, Int64
from softdraw._catalogue.parts import Part, ScoredRows, score_allowed, scored_parts, split_some
from softdraw._catalogue.row_queries import RowQueries
from softdraw._catalogue.solving import best_of_parts
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.queries import Truncation
from softdraw._race.bounds import NO_ROWS

_QUERIES_AT_ONCE = 64


def truncate_some(
    queries: RowQueries, start: int, stop: int, n_draws: int, named_rows: Int64 | None
) -> tuple[list[Part], int]:
    """Do as `split_some`, in a call that has a truncation."""
    truncation = queries.given.truncation
    assert truncation is not None
    best, stop = _search(queries, start, min(stop, start + _QUERIES_AT_ONCE), truncation)
    parts = []
    for at in range(start, stop):
        candidates, route, n_scored = _candidates(queries, at, best, at - start)
        scale = queries.given.scales.item(at)
        shift = candidates.biases[candidates.logits(0.0, scale).argmax()] if len(candidates.rows) else 0.0
        kept = candidates.picked(kept_places(candidates.logits(shift, scale), truncation, queries.given.is_greedy[at]))
        left_out = NO_ROWS if named_rows is None else named_rows[at][named_rows[at] >= 0]
        for part in scored_parts(queries, at, kept, n_draws, left_out, route, n_scored):
            parts.append(part._replace(kept=kept.rows))
    return parts, stop


def _search(queries: RowQueries, start: int, stop: int, truncation: Truncation) -> tuple[Arrivals | None, int]:
    """Find best rows, among which are all that the truncation keeps; None if only scoring every row would tell.

    Also returns the position of the first query that is left, as `split_some` does.
    """
    if not truncation.is_by_search:
        return None, stop
    if truncation.top_k is not None:
        k = min(truncation.top_k, queries.bounded.n_rows)
        margin = math.inf
    else:
        k = queries.bounded.n_rows
        margin = 1e-9 - math.log(truncation.min_p)
    parts, stop = split_some(queries, start, stop, k if margin == math.inf else 1, None)
    return best_of_parts(queries, parts, k, margin), stop


def _candidates(queries: RowQueries, at: int, best: Arrivals | None, place: int) -> tuple[ScoredRows, Route, int]:
    """Return the rows that a query might keep, the route that found them, and the number of rows scored."""
    if best is None:
        scored = score_allowed(queries, at)
        return scored, "float64", len(scored.rows)
    rows = np.sort(best.items[place, : best.lengths[place]])
    n_scored = best.rows_scored[place] + len(rows)
    return ScoredRows(rows, *queries.logit_terms(at, rows)), best.route[place], n_scored


def kept_places(logits: Float64, truncation: Truncation, is_greedy: bool) -> Int64:
    """Return the places, in order, of the logits that are kept. Among equals at the edge, the first are."""
    if not len(logits):
        return np.arange(0)
    relative = logits - logits.max()
    if is_greedy and (truncation.top_p < 1 or truncation.min_p > 0):  # the best items have all the probability
        relative = np.where(relative == 0, 0.0, -np.inf)
    kept = relative >= (math.log(truncation.min_p) if truncation.min_p else -np.inf)
    if truncation.top_p < 1:
        weights = np.exp(relative)
        total = weights.sum()
        # Items lighter than this hold under 1 − top_p together, so they need not be sorted.
        falling = np.sort(weights[weights >= (1 - truncation.top_p) * total / len(weights)])[::-1]
        size = min(int(falling.cumsum().searchsorted(truncation.top_p * total * (1 - 1e-12))) + 1, len(falling))
        nucleus = weights > falling[size - 1]
        nucleus[np.flatnonzero(weights == falling[size - 1])[: size - np.count_nonzero(nucleus)]] = True
        kept &= nucleus
    return np.flatnonzero(kept)
