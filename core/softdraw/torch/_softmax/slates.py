"""The differentiable log-probability of each slot of a slate."""

import math
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array, Ids
from softdraw._base.validate import as_flag, as_non_negative, as_queries
from softdraw._queries.conditions import SlateConditions
from softdraw._queries.queries import check_queries
from softdraw.torch._softmax.autograd import records_gradient, uncompiled
from softdraw.torch._softmax.fixed_rows import fixed_log_prob
from softdraw.torch._softmax.layer_slates import layer_log_prob
from softdraw.torch._softmax.seeds import root_seed, stream_seed
from softdraw.torch._softmax.sources import Source, Trained, checked_source
from softdraw.torch._tensors import on_cpu

# The axes of one query's own entry, for the conditions that may be an array with an entry for each query.
_OWN_AXES = {"temperature": 0, "epsilon": 0, "exclude": 1, "allow": 1}
_SLOTS_AT_RTOL = 3
_MOST_TIGHTENING = 2.0


def log_prob(
    source: Source,
    queries: Tensor,
    ids: Tensor | Ids,
    *,
    replace: bool = True,
    rtol: float = 0.02,
    seed: int | np.random.Generator | None = None,
    **conditions: Unpack[SlateConditions],
) -> Tensor:
    """Estimate each slot's log-probability, shape (..., k), as `LogLinear.log_prob` does, but with gradients.

    Slot s has a_s − log Σ_i exp(a_i), with a_i = (query·x_i + b_i) / temperature, summed over the items that compete in
    it. The named items' terms are exact, and the sum over all others is unbiased, so values and gradients have bias of
    order rtol². Weigh the slots as you like before calling `backward`.

    Parameters
    ----------
    source
        An `IndexedLinear`, whose rows and biases get gradients; or a `LogLinear` or a view, whose rows are fixed.
    queries
        Shape (..., d), on the layer's device or else on the CPU. The result is float32, or float64 if this is.
    ids
        Shape (..., k), or (k,) for all queries: class numbers, or a model's ids. Padding gets 0, and a barred item
        −inf. Neither passes on any gradient.
    replace
        If false, the ids are a slate, and each slot is given those before it. Under `at_most`, `slots` or `rule` that
        is so in either case.
    rtol
        The relative standard error wanted for each slot's Z; 0 computes in full, as does a layer that is off the CPU.
        If a gradient is recorded, longer slates tighten it, to a half from twelve slots on.
    seed
        As for `log_partition`.
    **conditions
        As for `LogLinear.log_prob`. They are constants, and the temperature must be above 0. An `IndexedLinear` takes
        `temperature`, `exclude`, `allow` and `boost`, with `unknown` and `columns`. An entry for each query is an array
        whose leading axes are those of `queries`, or a list in the order of `queries.reshape(-1, d)`.

    Examples
    --------
    >>> queries = torch.zeros(1, 4, requires_grad=True)
    >>> slots = log_prob(softdraw.LogLinear(np.eye(4)), queries, [[2, 0]], replace=False, exclude=[3])
    >>> slots.detach().exp()
    tensor([[0.3333, 0.5000]])
    >>> slots[0, 1].backward()
    >>> queries.grad
    tensor([[ 0.5000, -0.5000,  0.0000,  0.0000]])
    """
    return uncompiled(_log_prob, source, queries, ids, replace, rtol, seed, conditions)


def _log_prob(given: Any, queries: Any, ids: Any, replace: Any, rtol: Any, seed: Any, conditions: Any) -> Tensor:
    source, flat = checked_source(given, queries, "source", any_device=True)
    replace = as_flag(replace, "replace")
    rtol = as_non_negative(rtol, "rtol")
    batch_shape = tuple(queries.shape[:-1])
    items = _flat_ids(ids, batch_shape)
    conditions = {name: _flat_condition(name, values, batch_shape) for name, values in conditions.items()}
    parameters = (source.parameters.weight, source.parameters.bias) if isinstance(source, Trained) else ()
    if records_gradient(flat, *parameters):
        # All slots share one sample. So its noise grows as k in their summed gradient, whose length grows only as √k.
        rtol /= min(max(math.sqrt(items.shape[-1] / _SLOTS_AT_RTOL), 1.0), _MOST_TIGHTENING)
    if isinstance(source, Trained):
        found = layer_log_prob(source, flat, items, replace, rtol, seed, conditions)
    else:
        thetas = as_queries(flat, flat.shape[1], "queries")[0]
        random = np.random.default_rng(stream_seed(root_seed(seed), thetas))
        checked = check_queries(thetas, conditions, random, "log_prob", source)
        found = fixed_log_prob(source, flat, checked, items, replace, rtol)
    return found.reshape(*batch_shape, items.shape[-1])


def _flat_ids(ids: Any, batch_shape: tuple[int, ...]) -> Array:
    """Return the ids in shape (B, k), or (k,) if all queries share them."""
    if isinstance(ids, set | frozenset):
        raise InputError("ids must be in slate order, which a set does not have")
    items = as_ids(on_cpu(ids), padded=True)
    if items.ndim == 1:
        return items
    if items.ndim == 0 or items.shape[:-1] != batch_shape:
        due = ", ".join([*map(str, batch_shape), "k"])
        raise InputError(f"ids must have shape ({due}), with k ids for each query, or (k,), not {items.shape}")
    return items.reshape(math.prod(batch_shape), items.shape[-1])


def _flat_condition(name: str, values: Any, batch_shape: tuple[int, ...]) -> Any:
    if _has_gradient(values, name == "boost"):
        advice = "; to learn it, divide the queries by it instead" if name == "temperature" else ""
        raise InputError(f"{name} requires a gradient, but conditions are constants: detach it{advice}")
    values = on_cpu(values)
    if name in _OWN_AXES and len(batch_shape) > 1 and isinstance(values, Tensor | np.ndarray):
        own_shape = tuple(values.shape[len(batch_shape) :])
        if tuple(values.shape[: len(batch_shape)]) == batch_shape and len(own_shape) == _OWN_AXES[name]:
            return values.reshape(math.prod(batch_shape), *own_shape)
    return values


def _has_gradient(values: Any, may_be_nested: bool) -> bool:
    """Boosts are a mapping, or one for each query. Other lists may be long, and hold no amounts."""
    if may_be_nested and isinstance(values, Mapping | list | tuple):
        return any(_has_gradient(one, True) for one in (values.values() if isinstance(values, Mapping) else values))
    return isinstance(values, Tensor) and records_gradient(values)
