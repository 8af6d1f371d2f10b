"""Turn a batch's arrays into `Draws` and `Estimate`s. Only here does a single query lose its batch axis."""

from typing import NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import padding
from softdraw._base.memory import require_memory
from softdraw._base.results import Diagnostics, Draws, Estimate, Guarantee, Route, weakest
from softdraw._base.types import Array
from softdraw._loglinear import greedy
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.masses import Masses, NamedItems
from softdraw._queries.probabilities import ItemProbabilities, WithErrors
from softdraw._queries.queries import Queries
from softdraw._queries.rows import Rows

_BYTES_PER_DRAW = 96
# Up to this many draws a call neither checks the memory, nor refuses a long slate before counting the possible items.
_FEW_DRAWS = 1 << 20


class Effort(NamedTuple):
    """What an estimate rests on, and what it took for each query: those fields of `Masses`."""

    guarantee: list[Guarantee]
    route: list[Route]
    rows_scored: list[int]


def require_room_for_draws(rows: Rows, queries: Queries, count: int, distinct: bool, name: str) -> None:
    """Refuse `count` draws for each query, as the argument `name` asks, if there are not the items or the memory."""
    n_queries = len(queries.keys)
    n_draws = count * n_queries
    if n_draws <= _FEW_DRAWS:
        return
    if distinct and count > rows.n_rows and not queries.pad:
        if rows.n_rows * n_queries <= _FEW_DRAWS:
            return  # counting the possible items is quick, and gives a better message
        raise InputError(f"{name} is {count}, but at most {rows.n_rows} distinct items are possible")
    require_memory(_BYTES_PER_DRAW * n_draws, f"{name} is {count:,}, and {n_draws:,} draws")


def as_draws(rows: Rows, queries: Queries, arrivals: Arrivals, count: int, distinct: bool, name: str) -> Draws:
    """Return `count` slots for each query, as the argument `name` asked, with propensities if there is a `rest`."""
    lengths = arrivals.lengths
    empty = None
    if lengths.count(count) < len(lengths) or not lengths:
        _require_padding(rows, queries, lengths, count, name)
        arrivals = arrivals.widened(count)
        empty = ~arrivals.filled()
    ids = rows.ids_of(arrivals.items) if empty is None else padded_ids(rows, arrivals, count)
    logits = arrivals.products
    if np.count_nonzero(arrivals.biases):
        logits = logits + arrivals.biases * queries.scales[:, None]
    diagnostics = _diagnostics(queries, arrivals)

    log_prob = None
    if arrivals.rest is not None:
        drawn = NamedItems(arrivals.products, arrivals.biases)
        chances = ItemProbabilities(drawn, arrivals.rest, queries.scales, arrivals.items, not distinct, empty)
        found = chances.log_prob()
        masses = arrivals.rest
        if True in queries.is_greedy:
            masses = masses._replace(route=arrivals.route, rows_scored=arrivals.rows_scored)
            masses = greedy.put_log_probs(found, masses, rows, queries, ids, empty, not distinct)
            diagnostics = _diagnostics(queries, masses)
        log_prob = as_estimate(rows, queries, masses, found, diagnostics)
    if queries.is_single:
        return Draws(
            ids[0], logits[0], rows.guarantee, rows.version, log_prob, lengths[0], rows.fingerprint, diagnostics
        )
    all_lengths = np.array(lengths, np.int64)
    return Draws(ids, logits, rows.guarantee, rows.version, log_prob, all_lengths, rows.fingerprint, diagnostics)


def as_estimate(
    rows: Rows, queries: Queries, masses: Masses | Effort, found: WithErrors, diagnostics: Diagnostics | None = None
) -> Estimate:
    """Return what was `found` from `masses`. The diagnostics are theirs, unless others are given."""
    values, errors = (found.values[0], found.errors[0]) if queries.is_single else found
    guarantee = weakest(*masses.guarantee)
    is_served = rows.guarantee != "approximate"
    diagnostics = diagnostics or _diagnostics(queries, masses)
    return Estimate(values, errors, guarantee, rows.version, is_served, rows.fingerprint, diagnostics)


def padded_ids(rows: Rows, arrivals: Arrivals, count: int) -> Array:
    """Return the arrivals' ids in shape (B, count), with padding in the empty slots."""
    ids = np.full((len(arrivals.lengths), count), padding(rows.id_type), rows.id_type)
    filled = arrivals.filled()
    ids[:, : filled.shape[1]][filled] = rows.ids_of(arrivals.items[filled])
    return ids


def _diagnostics(queries: Queries, answer: Arrivals | Masses | Effort) -> Diagnostics:
    if queries.is_single:
        return Diagnostics(answer.route[0], answer.rows_scored[0])
    return Diagnostics(np.array(answer.route, str), np.array(answer.rows_scored, np.int64))


def _require_padding(rows: Rows, queries: Queries, lengths: list[int], count: int, name: str) -> None:
    """Refuse a query with fewer than `count` items, unless its slate may and can be padded."""
    for position, length in enumerate(lengths):
        if length < count:
            if not queries.pad:
                raise queries.too_few(position, length, count, name)
            filler = padding(rows.id_type)
            if rows.has_id(np.full(1, filler, rows.id_type)):
                raise InputError(f"slates cannot be padded, since the model has the padding {filler} as an id")
            return
