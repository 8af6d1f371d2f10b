"""Queries with `top_k`, `top_p` or `min_p`, whose distribution is over the few rows that those keep."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from softdraw._base.results import Route
from softdraw._base.types import Float64, Int64
from softdraw._catalogue.nucleus import nucleus
from softdraw._catalogue.parts import Part, ScoredRows, score_allowed, scored_parts, split_some
from softdraw._catalogue.row_queries import RowQueries
from softdraw._catalogue.solving import best_of_parts
from softdraw._queries.queries import Truncation
from softdraw._race.bounds import NO_ROWS

_QUERIES_AT_ONCE = 64
# No more queries are taken once their parts hold this many rows, so that memory is flat in the batch.
_ROWS_AT_ONCE = 1 << 18
# A search for `min_p` first stops at this many rows. Most queries keep fewer.
_FIRST_ROWS = _ROWS_AT_ONCE // _QUERIES_AT_ONCE
# A search sorts what it finds, so scoring every row is quicker for a query that keeps more than this share of them.
_MOST_SEARCHED_SHARE = 1 / 16
_PROBED_ROWS = 256
# A query looks wide if this share of its probed rows are within `min_p` of the best of them.
_WIDE_SHARE = 1 / 2


class _Candidates(NamedTuple):
    """Rows among which are all that a query keeps, and what it took to find them."""

    scored: ScoredRows
    route: Route
    n_scored: int


def truncate_some(
    queries: RowQueries, start: int, stop: int, n_draws: int, named_rows: Int64 | None
) -> tuple[list[Part], int]:
    """Do as `split_some`, in a call that has a truncation."""
    truncation = queries.given.truncation
    assert truncation is not None
    stop = min(stop, start + _QUERIES_AT_ONCE)
    parts = []
    n_held = 0
    for at, candidates in enumerate(_each_candidates(queries, start, stop, truncation), start):
        scored = candidates.scored
        scale = queries.given.scales.item(at)
        logits = scored.products
        if scored.biases.any():
            logits = scored.logits(scored.biases[scored.logits(0.0, scale).argmax()], scale)
        kept = scored.picked(kept_places(logits, truncation, queries.given.is_greedy[at]))
        left_out = NO_ROWS if named_rows is None else named_rows[at][named_rows[at] >= 0]
        for part in scored_parts(queries, at, kept, n_draws, left_out, candidates.route, candidates.n_scored):
            parts.append(part._replace(kept=kept.rows))
        n_held += len(kept.rows)
        if n_held >= _ROWS_AT_ONCE:
            return parts, at + 1
    return parts, stop


def _each_candidates(queries: RowQueries, start: int, stop: int, truncation: Truncation) -> Iterator[_Candidates]:
    """Yield each query's candidates in turn, so that the caller may stop at any."""
    at = start
    while at < stop:
        found: Iterable[_Candidates]
        if truncation.top_k is not None:
            k = min(truncation.top_k, queries.bounded.n_rows)
            n_together = math.ceil(_ROWS_AT_ONCE / max(k, 1))
            found = _search(queries, at, min(stop, at + n_together), k, math.inf)
        elif truncation.is_by_search:
            found = _within_margin(queries, at, stop, 1e-9 - math.log(truncation.min_p))
        else:
            found = [_every_row(queries, at, 0)]
        for candidates in found:
            yield candidates
            at += 1


def _within_margin(queries: RowQueries, start: int, stop: int, margin: float) -> Iterator[_Candidates]:
    """Yield the rows within `margin` of the best: for one query that looks wide, or for all before the next such."""
    first_wide = next((at for at in range(start, stop) if _looks_wide(queries, at, margin)), stop)
    if first_wide == start:
        # It may yet keep few rows, if its best is far above those probed.
        (best,) = _search(queries, start, start + 1, 1, margin)
        yield _all_within(queries, start, best, margin)
        return
    for at, best in enumerate(_search(queries, start, first_wide, _FIRST_ROWS, margin), start):
        yield best if len(best.scored.rows) < _FIRST_ROWS else _all_within(queries, at, best, margin)


def _looks_wide(queries: RowQueries, at: int, margin: float) -> bool:
    if queries.bounded.n_rows * _WIDE_SHARE < _FIRST_ROWS:
        return False
    logits = _probe(queries, at)
    logits = logits[logits > -np.inf]
    return bool(np.count_nonzero(logits >= logits.max(initial=-np.inf) - margin) > _WIDE_SHARE * _PROBED_ROWS)


def _probe(queries: RowQueries, at: int) -> Float64:
    """Return the logits of those of `_PROBED_ROWS` evenly spaced rows that a query's filters allow."""
    rows = np.arange(_PROBED_ROWS) * queries.bounded.n_rows // _PROBED_ROWS
    rows = rows[queries.row_filter(at).admits(rows)]
    return ScoredRows(rows, *queries.logit_terms(at, rows)).logits(0.0, queries.given.scales.item(at))


def _search(queries: RowQueries, start: int, stop: int, k: int, margin: float) -> list[_Candidates]:
    """Find the k best rows within `margin` of the best, for as many of the queries as `split_some` takes."""
    parts, stop = split_some(queries, start, stop, k if margin == math.inf else 1, None)
    best = best_of_parts(queries, parts, k, margin)
    found = []
    for place, at in enumerate(range(start, stop)):
        rows = np.sort(best.items[place, : best.lengths[place]])
        scored = ScoredRows(rows, *queries.logit_terms(at, rows))
        found.append(_Candidates(scored, best.route[place], best.rows_scored[place] + len(rows)))
    return found


def _all_within(queries: RowQueries, at: int, best: _Candidates, margin: float) -> _Candidates:
    """Find every row within `margin` of a query's `best` ones, in whichever way a probe says is quicker."""
    floor = best.scored.logits(0.0, queries.given.scales.item(at)).max(initial=-np.inf) - margin
    logits = _probe(queries, at)
    n_scored = best.n_scored + len(logits)
    if np.count_nonzero(logits >= floor) > _MOST_SEARCHED_SHARE * _PROBED_ROWS:
        return _every_row(queries, at, n_scored)
    (found,) = _search(queries, at, at + 1, queries.bounded.n_rows, margin)
    return found._replace(n_scored=n_scored + found.n_scored)


def _every_row(queries: RowQueries, at: int, n_scored_before: int) -> _Candidates:
    scored = score_allowed(queries, at)
    return _Candidates(scored, "float64", n_scored_before + len(scored.rows))


def kept_places(logits: Float64, truncation: Truncation, is_greedy: bool) -> Int64:
    """Return the places, in order, of the logits that are kept. Among equals at the edge, the first are."""
    if not len(logits):
        return np.arange(0)
    if is_greedy and (truncation.top_p < 1 or truncation.min_p > 0):  # the best items have all the probability
        logits = np.where(logits == logits.max(), 0.0, -np.inf)
    places = nucleus(logits, truncation.top_p) if truncation.top_p < 1 else np.arange(len(logits))
    if truncation.min_p:
        own = logits[places]
        places = places[own - own.max() >= math.log(truncation.min_p)]
    return places
