"""Derive each public estimate from `Rows.estimate`. The formulas are in the methods' docstrings."""

from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids, is_padding, padding, require_kind, require_known
from softdraw._base.memory import require_memory
from softdraw._base.results import Estimate, last_route
from softdraw._base.types import Array, Float64, Ids
from softdraw._loglinear import greedy, ruled
from softdraw._loglinear.shaping import Effort, as_estimate, padded_ids
from softdraw._queries import positions
from softdraw._queries.batches import concatenate
from softdraw._queries.masses import Masses
from softdraw._queries.probabilities import ItemProbabilities, WithErrors, inverse_of, of_prefixes
from softdraw._queries.queries import Queries
from softdraw._queries.rows import Rows
from softdraw._race.estimate import ONLY_Z, ROUGH_MEAN, Statistics

_PRECISE_MEAN = Statistics(mean=True, precise_mean=True)
# A gradient needs the features of every item named. This many values of them are held at a time.
_FEATURE_VALUES_AT_ONCE = 1 << 20


def log_partition(rows: Rows, queries: Queries, rtol: float) -> Estimate:
    masses = rows.estimate(queries, rtol)
    log_z = masses.log_z
    if -np.inf in log_z.tolist():
        _require_possible(queries, masses, may_pad=True)
        log_z = np.where(log_z > -np.inf, log_z, 0.0)  # so that an empty query's error is 0
    found = WithErrors(masses.log_z + masses.shift * queries.scales, np.exp(masses.log_error - log_z))
    return as_estimate(rows, queries, masses, found)


def expectation(rows: Rows, queries: Queries, rtol: float) -> Estimate:
    masses = rows.estimate(queries, rtol, _PRECISE_MEAN)
    _require_possible(queries, masses, may_pad=False)
    assert masses.mean is not None
    assert masses.variance is not None
    return as_estimate(rows, queries, masses, WithErrors(masses.mean, np.sqrt(masses.variance)))


def entropy(rows: Rows, queries: Queries, rtol: float) -> Estimate:
    masses = rows.estimate(queries, rtol, Statistics(entropy=True))
    _require_possible(queries, masses, may_pad=True)
    assert masses.entropy is not None
    assert masses.entropy_error is not None
    return as_estimate(rows, queries, masses, WithErrors(masses.entropy, masses.entropy_error))


def log_prob(rows: Rows, queries: Queries, ids: Ids, replace: bool, cumulative: bool, rtol: float) -> Estimate:
    items, is_scalar = as_items(queries, ids, distinct=not replace, ordered=not queries.rules.is_empty)
    empty = _empty_slots(rows, items)
    effort: Effort | Masses
    if queries.has_rules:
        effort, found = ruled.log_prob(rows, queries, items, empty, replace, cumulative, rtol)
    else:
        masses = rows.estimate(greedy.warmed(queries), rtol, ONLY_Z, items, replace)
        found = _probabilities(queries, masses, items, empty, replace).log_prob()
        effort = greedy.put_log_probs(found, masses, rows, queries, items, empty, replace)
        found = of_prefixes(found) if cumulative else found
    return as_estimate(rows, queries, effort, _without_slots(found) if is_scalar else found)


def inverse_propensity(rows: Rows, queries: Queries, ids: Ids, replace: bool, rtol: float) -> Estimate:
    require_propensities(rows, "inverse_propensity")
    items, is_scalar = as_items(queries, ids, distinct=not replace, ordered=not queries.rules.is_empty)
    empty = _empty_slots(rows, items)
    effort: Effort | Masses
    if queries.has_rules:
        effort, found = ruled.inverse_propensity(rows, queries, items, empty, replace, rtol)
    else:
        wanted = ONLY_Z if replace else Statistics(repeats=max(1, items.shape[1]))
        masses = rows.estimate(greedy.warmed(queries), rtol, wanted, items, replace)
        probabilities = _probabilities(queries, masses, items, empty, replace)
        slots = probabilities.log_prob()
        effort = greedy.put_log_probs(slots, masses, rows, queries, items, empty, replace)
        if replace:
            found = inverse_of(slots)
        else:
            correction = np.where(np.array(queries.is_greedy, bool)[:, None], 1.0, probabilities.product_correction())
            found = inverse_of(of_prefixes(slots), correction)
    return as_estimate(rows, queries, effort, _without_slots(found) if is_scalar else found)


def log_prob_grad(rows: Rows, queries: Queries, ids: Ids, replace: bool, rtol: float) -> Estimate:
    items, _ = as_items(queries, ids, distinct=not replace)
    if items.shape[1] == 0:
        raise InputError("ids is empty, so there is no probability to differentiate")
    size = max(1, _FEATURE_VALUES_AT_ONCE // (items.shape[1] * queries.thetas.shape[1]))
    efforts = []
    gradients = []
    for start in range(0, max(len(queries), 1), size):  # an empty batch is one empty chunk
        effort, found = _some_gradients(rows, queries, items[start : start + size], start, replace, rtol)
        efforts.append(effort)
        gradients.append(found)
    return as_estimate(rows, queries, concatenate(efforts), concatenate(gradients))


def _some_gradients(
    rows: Rows, queries: Queries, items: Array, start: int, replace: bool, rtol: float
) -> tuple[Effort, WithErrors]:
    """Answer the queries from position `start` on, one for each row of `items`."""
    some = queries if len(items) == len(queries) else queries.picked(list(range(start, start + len(items))))
    masses = rows.estimate(some, rtol, _PRECISE_MEAN, items, replace)
    probabilities = _probabilities(some, masses, items, _empty_slots(rows, items), replace)
    impossible = np.argwhere(probabilities.log_prob().values == -np.inf)
    if len(impossible):
        at, slot = impossible[0].tolist()
        where = "" if queries.is_single else f" for query {start + at}"
        raise InputError(f"ids holds {items.item(at, slot)!r}, which has probability 0{where} and so has no gradient")
    return Effort(masses.guarantee, masses.route, masses.rows_scored), probabilities.log_prob_grad()


def slot_gradients(rows: Rows, queries: Queries, ids: Ids, replace: bool, rtol: float) -> tuple[Float64, Float64]:
    """Return each slot's log-probability, shape (B, k), and its gradient in θ, shape (B, k, d). `rtol` is for Z."""
    items, _ = as_items(queries, ids, distinct=not replace, ordered=not queries.rules.is_empty)
    require_memory(32 * items.size * queries.thetas.shape[1], f"the gradients of {items.size:,} slots")
    empty = _empty_slots(rows, items)
    if queries.has_rules:
        return ruled.slot_gradients(rows, queries, items, empty, replace, rtol)
    masses = rows.estimate(queries, rtol, ROUGH_MEAN, items, replace)
    probabilities = _probabilities(queries, masses, items, empty, replace)
    return probabilities.log_prob().values, probabilities.slot_gradients()


def position_prob(rows: Rows, queries: Queries, slate: Ids, rtol: float) -> Estimate:
    items, is_scalar = as_items(queries, slate, distinct=False, ordered=True)
    n_slots = items.shape[1]
    if not 0 < n_slots <= positions.MAX_SLOTS:
        raise InputError(f"slate has {n_slots} slots, but position_prob takes from 1 to {positions.MAX_SLOTS}")
    empty = _empty_slots(rows, items)
    effort: Effort | Masses
    if queries.has_rules:
        effort, found = ruled.position_prob(rows, queries, items, rtol)
    else:
        masses, found = _plain_positions(rows, greedy.warmed(queries), items, empty, rtol)
        effort = greedy.put_position_probs(found, masses, rows, queries, items)
    found.values[empty] = 1.0
    found.errors[empty] = 0.0
    return as_estimate(rows, queries, effort, _without_slots(found) if is_scalar else found)


def _plain_positions(
    rows: Rows, queries: Queries, items: Array, empty: Array, rtol: float
) -> tuple[Masses, WithErrors]:
    n_slots = items.shape[1]
    # A late slot depends on the mass that is left without the best items. Naming them too makes `rtol` hold for that.
    best = rows.top(queries, n_slots)
    best_ids = padded_ids(rows, best, n_slots)
    asked_ids = best_ids.copy()
    asked_ids[~empty] = _as_type(items[~empty], best_ids.dtype, queries.ignore_unknown)
    named = np.hstack([asked_ids, best_ids])
    masses = rows.estimate(queries, rtol, Statistics(light_share=positions.light_share(n_slots)), named)

    found = positions.position_probabilities(masses, queries.scales, named, n_slots)
    routes = [last_route(both) for both in zip(best.route, masses.route, strict=True)]
    rows_scored = [sum(both) for both in zip(best.rows_scored, masses.rows_scored, strict=True)]
    return masses._replace(route=routes, rows_scored=rows_scored), found


def require_propensities(rows: Rows, name: str) -> None:
    """A propensity is the chance with which an item was drawn, and only the softmax's chances can be estimated."""
    if rows.guarantee == "approximate":
        raise InputError(
            f"{name} needs exact or certified draws, but this model's are approximate, and do not follow the "
            'probabilities that it would give: use backend="auto", without tuned()'
        )


def as_items(queries: Queries, ids: Ids, *, distinct: bool, ordered: bool = False) -> tuple[Array, bool]:
    """Return a user's `ids` in shape (B, k), and whether they were one bare id."""
    n_queries = len(queries)
    if getattr(ids, "ndim", 1) == 2:
        ids = queries.in_query_order(ids, "ids")
    items = as_ids(ids, padded=True)
    if items.ndim > (1 if queries.is_single else 2) or (items.ndim == 2 and len(items) != n_queries):
        due = "(k,)" if queries.is_single else f"(k,) or ({n_queries}, k)"
        raise InputError(f"ids must have shape {due}, not {items.shape}")
    if (distinct or ordered) and isinstance(ids, set | frozenset):
        raise InputError("ids must be in slate order, which a set does not have")
    if distinct:
        for slate in np.atleast_2d(items):
            _refuse_repeats(slate.tolist(), padding(items.dtype))
    slates = np.atleast_2d(items)
    if len(slates) != n_queries:
        slates = np.broadcast_to(slates, (n_queries, slates.shape[1]))
    return slates, items.ndim == 0


def _refuse_repeats(slate: list[Any], filler: Any) -> None:
    if len(set(slate)) == len(slate):
        return
    seen: set[Any] = set()
    for one in slate:
        if one in seen and one != filler:
            raise InputError(f"ids repeats {one!r}, which a slate cannot")
        seen.add(one)


def _without_slots(found: WithErrors) -> WithErrors:
    return WithErrors(found.values[:, 0], found.errors[:, 0])


def _as_type(ids: Array, id_type: np.dtype[Any], ignore_unknown: bool) -> Array:
    """Convert ids to the model's type. One that does not fit cannot be among the model's."""
    require_kind(ids, id_type.kind == "O", "ids")
    converted = ids.astype(id_type)
    fits = converted.astype(object) == ids.astype(object)
    if not ignore_unknown:
        require_known(np.where(fits, 0, -1), ids, "ids")
    converted[~fits] = padding(id_type)  # which no row has either
    return converted


def _empty_slots(rows: Rows, items: Array) -> Array:
    """Mark the padding. A model may have that value as a real id, and then never pads."""
    empty = is_padding(items)
    return np.zeros_like(empty) if empty.any() and rows.has_id(items[empty][:1]) else empty


def _probabilities(queries: Queries, masses: Masses, items: Array, empty: Array, replace: bool) -> ItemProbabilities:
    assert masses.named is not None
    return ItemProbabilities(masses.named, masses, queries.scales, items, replace, empty)


def _require_possible(queries: Queries, masses: Masses, *, may_pad: bool) -> None:
    is_empty = masses.log_z == -np.inf
    if is_empty.any() and not (may_pad and queries.pad):
        raise queries.too_few(int(is_empty.argmax()), 0, 1, "the number needed")
