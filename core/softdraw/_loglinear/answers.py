"""Derive each public method's result from a `Request`, and give it the shape that the user's arguments had."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids, is_padding, padding, require_kind, require_known
from softdraw._base.memory import require_memory
from softdraw._base.results import Draws, Estimate, weakest
from softdraw._base.types import Array, Float64, Ids
from softdraw._loglinear.temperatures import temperatures_for
from softdraw._queries import positions
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.masses import Mass, MassSpec, Scored
from softdraw._queries.probabilities import ItemProbabilities
from softdraw._queries.request import Request

_BYTES_A_DRAW = 96
# Up to this many draws a call neither checks the memory, nor refuses a long slate before counting the possible items.
_FEW_DRAWS = 1 << 20


def sample(request: Request, count: int, replace: bool, rtol: float | None) -> Draws:
    _require_room(request, count, not replace, "n_samples")
    if rtol is None:
        return _draws(request, request.draw(count, not replace, None), count, "n_samples", None)
    _require_served(request, "propensities=True")
    request.require_warm()
    found = request.draw(count, not replace, rtol)
    _require_lengths(request, found, count, "n_samples")
    masses, pairs = [], []
    for items, products, biases, _, rest in found:
        assert rest is not None
        rest.scored = Scored(products, biases)
        masses.append(rest)
        pair = ItemProbabilities(rest, items, replace).log_prob()
        pairs.append(pair if len(items) == count else tuple(np.pad(part, (0, count - len(items))) for part in pair))
    return _draws(request, found, count, "n_samples", _estimate(request, masses, pairs, (count,)))


def top(request: Request, k: int) -> Draws:
    _require_room(request, k, True, "k")
    return _draws(request, request.top(k), k, "k", None)


def log_partition(request: Request, rtol: float) -> Estimate:
    masses = _possible(request, request.masses(MassSpec(rtol)), may_pad=True)
    pairs = [
        (one.log_z + one.shift * one.scale, np.exp(one.log_error - one.log_z) if one.log_z > -np.inf else 0.0)
        for one in masses
    ]
    return _estimate(request, masses, pairs, ())


def expectation(request: Request, rtol: float) -> Estimate:
    masses = _possible(request, request.masses(MassSpec(rtol, with_mean=True, for_mean=True)), may_pad=False)
    pairs = [(one.mean, np.sqrt(one.variance)) for one in masses if one.variance is not None]
    return _estimate(request, masses, pairs, request.arguments.thetas.shape[1:])


def entropy(request: Request, rtol: float) -> Estimate:
    masses = _possible(request, request.masses(MassSpec(rtol, with_entropy=True)), may_pad=True)
    return _estimate(request, masses, [(one.entropy.value, one.entropy.error) for one in masses if one.entropy], ())


def temperature_for(request: Request, perplexity: Any, rtol: float) -> float | Float64:
    perplexities = request.arguments.per_query(perplexity, "perplexity")
    if min(perplexities, default=2) <= 1:
        raise InputError(f"perplexity must be above 1, not {min(perplexities):g}; temperature 0 gives the best item")
    found = temperatures_for(request, perplexities, rtol)
    return float(found[0]) if request.arguments.single else found


def log_prob(request: Request, ids: Ids, replace: bool, cumulative: bool, rtol: float) -> Estimate:
    items, shape = _as_items(request, ids, distinct=not replace)
    masses = request.masses(MassSpec(rtol, items, replace))
    return _estimate(
        request, masses, [one.log_prob(cumulative) for one in _chances(request, masses, items, replace)], shape
    )


def inverse_propensity(request: Request, ids: Ids, replace: bool, rtol: float) -> Estimate:
    _require_served(request, "inverse_propensity")
    items, shape = _as_items(request, ids, distinct=not replace)
    masses = request.masses(MassSpec(rtol, items, replace, repeats=1 if replace else max(1, items.shape[1])))
    return _estimate(
        request, masses, [one.inverse_propensity() for one in _chances(request, masses, items, replace)], shape
    )


def log_prob_grad(request: Request, ids: Ids, replace: bool, rtol: float) -> Estimate:
    items, _ = _as_items(request, ids, distinct=not replace)
    if items.shape[1] == 0:
        raise InputError("ids is empty, so there is no probability to differentiate")
    masses, pairs = request.masses(MassSpec(rtol, items, replace, with_mean=True, for_mean=True)), []
    for own, chances in zip(items, _chances(request, masses, items, replace), strict=True):
        if (impossible := own[chances.log_prob()[0] == -np.inf]).size:
            raise InputError(f"ids holds {impossible.item(0)!r}, which has probability 0 and so has no gradient")
        pairs.append(chances.log_prob_grad())
    return _estimate(request, masses, pairs, request.arguments.thetas.shape[1:])


def position_prob(request: Request, slate: Ids, rtol: float) -> Estimate:
    items, shape = _as_items(request, slate, distinct=False, ordered=True)
    if not 0 < (n_slots := items.shape[1]) <= positions.MAX_SLOTS:
        raise InputError(f"slate has {n_slots} slots, but position_prob takes from 1 to {positions.MAX_SLOTS}")
    request.require_warm()
    # A late slot depends on the mass that is left without the likeliest items, so `rtol` must hold for that.
    best = _padded_ids(request, request.top(n_slots), n_slots)
    empty_slots, named = _empty_slots(request, items), np.hstack([best, best])
    named[:, :n_slots][~empty_slots] = _as_type(items[~empty_slots], best.dtype)
    masses = request.masses(MassSpec(rtol, named, light_share=positions.light_share(n_slots)))
    pairs = []
    for mass, ids, empty in zip(masses, named, empty_slots, strict=True):
        values, errors = positions.position_probabilities(mass, ids, n_slots)
        pairs.append((np.where(empty, 1.0, values), np.where(empty, 0.0, errors)))
    return _estimate(request, masses, pairs, shape)


def _require_served(request: Request, name: str) -> None:
    """A propensity is the chance with which an item was drawn, and only the softmax's chances can be estimated."""
    if request.guarantee == "approximate":
        raise InputError(
            f"{name} needs exact or certified draws, but this model's are approximate, and do not follow the "
            'probabilities that it would give: use backend="auto", without tuned()'
        )


def _require_room(request: Request, count: int, distinct: bool, name: str) -> None:
    if (n_draws := count * len(request.scales)) <= _FEW_DRAWS:
        return
    if distinct and count > request.n_items and not request.arguments.pad:
        if request.n_items * len(request.scales) <= _FEW_DRAWS:
            return  # counting the possible items is quick, and gives a better message
        raise InputError(f"{name} is {count}, but at most {request.n_items} distinct items are possible")
    require_memory(_BYTES_A_DRAW * n_draws, f"{name} is {count:,}, and {n_draws:,} draws")


def _as_items(request: Request, ids: Ids, *, distinct: bool, ordered: bool = False) -> tuple[Array, tuple[int, ...]]:
    """Return a user's `ids` in shape (B, k), and the shape of one query's result."""
    n_queries = len(request.scales)
    single = request.arguments.single
    if getattr(ids, "ndim", 1) == 2:
        ids = request.arguments.in_query_order(ids, "ids")
    items = as_ids(ids, padded=True)
    if items.ndim > (1 if single else 2) or (items.ndim == 2 and len(items) != n_queries):
        raise InputError(f"ids must have shape {'(k,)' if single else f'(k,) or ({n_queries}, k)'}, not {items.shape}")
    if (distinct or ordered) and isinstance(ids, set | frozenset):
        raise InputError("ids must be in slate order, which a set does not have")
    for slate in np.atleast_2d(items).tolist() if distinct else ():
        if len(set(slate)) < len(slate):
            seen: set[Any] = set()
            for one in slate:
                if one in seen and one != padding(items.dtype):
                    raise InputError(f"ids repeats {one!r}, which a slate cannot")
                seen.add(one)
    return np.broadcast_to(items, (n_queries, np.atleast_1d(items).shape[-1])), items.shape[-1:]


def _as_type(ids: Array, id_type: np.dtype[Any]) -> Array:
    """Convert ids to the model's type. One that does not fit cannot be among the model's."""
    require_kind(ids, id_type.kind == "O", "ids")
    converted = ids.astype(id_type)
    require_known(np.where(converted.astype(object) == ids.astype(object), 0, -1), ids, "ids")
    return converted


def _empty_slots(request: Request, items: Array) -> Array:
    """Mark the padding. A model may have that value as a real id, and then never pads."""
    empty = is_padding(items)
    return empty if not empty.any() or not request.has_id(items[empty][:1]) else np.zeros_like(empty)


def _chances(request: Request, masses: Sequence[Mass], items: Array, replace: bool) -> list[ItemProbabilities]:
    given = zip(masses, items, _empty_slots(request, items), strict=True)
    return [ItemProbabilities(mass, ids, replace, empty) for mass, ids, empty in given]


def _possible(request: Request, masses: list[Mass], *, may_pad: bool) -> list[Mass]:
    for position, mass in enumerate(masses):
        if mass.log_z == -np.inf and not (may_pad and request.arguments.pad):
            raise request.too_few(position, 0, 1, "the number needed")
    return masses


def _padded_ids(request: Request, found: Sequence[Arrivals], count: int) -> Array:
    ids = np.full((len(found), count), padding(request.id_type), request.id_type)
    if found:
        filled = np.arange(count) < np.array([len(one.items) for one in found])[:, None]
        ids[filled] = request.ids_of(np.concatenate([one.items for one in found]))
    return ids


def _require_lengths(request: Request, found: Sequence[Arrivals], count: int, name: str) -> None:
    for position, one in enumerate(found):
        if len(one.items) < count:
            if not request.arguments.pad:
                raise request.too_few(position, len(one.items), count, name)
            if request.has_id(np.full(1, filler := padding(request.id_type), request.id_type)):
                raise InputError(f"slates cannot be padded, since the model has the padding {filler} as an id")
            return


def _draws(request: Request, found: Sequence[Arrivals], count: int, name: str, log_prob: Estimate | None) -> Draws:
    about = request.guarantee, request.version, log_prob
    if request.arguments.single and len(found[0].items) == count:
        items, products, biases, *_ = found[0]
        return Draws(request.ids_of(items), products + biases * request.scales[0], *about, count, request.fingerprint)
    _require_lengths(request, found, count, name)
    lengths, logits = np.array([len(one.items) for one in found], np.int64), np.full((len(found), count), -np.inf)
    for at, (one, scale) in enumerate(zip(found, request.scales, strict=True)):
        logits[at, : len(one.items)] = one.products + one.biases * scale
    shaped = request.arguments.shaped
    own_lengths = int(lengths[0]) if request.arguments.single else lengths
    return Draws(shaped(_padded_ids(request, found, count)), shaped(logits), *about, own_lengths, request.fingerprint)


def _estimate(request: Request, masses: Sequence[Mass], pairs: Sequence[Any], shape: tuple[int, ...]) -> Estimate:
    if request.arguments.single:
        guarantee, (values, errors) = masses[0].guarantee, pairs[0]
        if not shape:
            values, errors = np.float64(np.asarray(values).item()), np.float64(np.asarray(errors).item())
    else:
        guarantee = weakest(*{mass.guarantee for mass in masses})
        values, errors = (
            np.array([pair[part] for pair in pairs], float).reshape(len(pairs), *shape) for part in (0, 1)
        )
    return Estimate(values, errors, guarantee, request.version, request.guarantee != "approximate", request.fingerprint)
