"""Queries with `top_k`, `top_p` or `min_p`, whose distribution is over the few rows that those keep."""

import math

import numpy as np

from softdraw._base.results import Route
from softdraw._base.types import Array, Float64, Int64
from softdraw._catalogue.parts import Part, ScoredRows, score_allowed, scored_parts, split_some
from softdraw._catalogue.row_queries import RowQueries
from softdraw._catalogue.solving import best_of_parts
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.queries import Truncation
from softdraw._race.bounds import NO_ROWS

_QUERIES_AT_ONCE = 64
_BANDS = 1024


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
        shift = 0.0
        if candidates.biases.any():
            shift = candidates.biases[candidates.logits(0.0, scale).argmax()]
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
        kept &= _nucleus(relative, truncation.top_p)
    return np.flatnonzero(kept)


def _nucleus(relative: Float64, top_p: float) -> Array:
    """Mark the fewest likeliest items whose probability reaches `top_p`, given their logits less the largest."""
    weights = np.exp(relative)
    wanted = top_p * weights.sum() * (1 - 1e-12)
    # Only the band of logits in which the edge lies is sorted. Items below `depth` hold under 1 − top_p together.
    depth = min(-relative.min(), math.log(len(weights) / (1 - top_p)))
    bands = np.minimum(np.maximum(relative, -depth) * (-_BANDS / max(depth, 1e-300)), _BANDS).astype(np.intp)
    reached = np.bincount(bands, weights).cumsum()
    edge = min(int(reached.searchsorted(wanted)), len(reached) - 1)
    in_edge = np.flatnonzero(bands == edge)
    in_edge = in_edge[np.argsort(-weights[in_edge], kind="stable")]
    before = reached[edge - 1] if edge else 0.0
    nucleus = bands < edge
    nucleus[in_edge[: int(weights[in_edge].cumsum().searchsorted(wanted - before)) + 1]] = True
    return np.asarray(nucleus)
