"""A differentiable log Z and cross-entropy over a large output layer."""

import copy
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array, Ids, Int64
from softdraw._base.validate import as_count, as_non_negative, as_queries
from softdraw._loglinear.model import LogLinear, current_rows
from softdraw.torch._softmax.candidates import over_candidates
from softdraw.torch._softmax.class_weights import checked_weights, weighted_losses
from softdraw.torch._softmax.gradients import in_full, over_fixed_rows, over_layer, working_dtype
from softdraw.torch._softmax.layer import IndexedLinear
from softdraw.torch._softmax.parameters import Parameters, parameters_of
from softdraw.torch._softmax.seeds import root_seed


def log_partition(
    layer: IndexedLinear | LogLinear,
    queries: Tensor,
    *,
    rtol: float = 0.02,
    seed: int | np.random.Generator | None = None,
) -> Tensor:
    """Estimate log Σ_i exp(query·x_i + b_i), shape (...). Ẑ is unbiased; log Ẑ and gradients have bias of order rtol².

    Parameters
    ----------
    layer
        An `IndexedLinear`, whose parameters get gradients, or a `LogLinear`, whose rows are fixed.
    queries
        A CPU tensor of shape (..., d). The result is float32, or float64 if this is.
    rtol
        The relative standard error wanted for Z; 0 computes in full. It holds however stale the index is.
    seed
        An int or a NumPy Generator. With None it comes from PyTorch's generator. It also seeds an index that the call
        builds. One seed gives different inputs independent samples.

    Examples
    --------
    >>> log_partition(softdraw.LogLinear(np.eye(3)), torch.zeros(2, 3), seed=0)
    tensor([1.0986, 1.0986])
    """
    return _uncompiled(_log_partition, layer, queries, rtol, seed)


def cross_entropy(
    layer: IndexedLinear | LogLinear,
    queries: Tensor,
    target: Tensor | Ids,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    weight: Tensor | None = None,
    n_candidates: int | None = None,
    rtol: float = 0.05,
    seed: int | np.random.Generator | None = None,
) -> Tensor:
    """Estimate `torch.nn.functional.cross_entropy(layer(queries), target)` without the dense product.

    Each loss is log(exp(a_target) + Ẑ_others) − a_target. The target's term is exact, so no loss is negative, and
    Ẑ_others is unbiased. The loss is low by about half the relative variance of Ẑ: with `rtol`, it and its gradients
    have bias of order rtol². In a training step, `n_candidates` fixes the cost instead, and the error is not bounded.

    Parameters
    ----------
    layer, queries, rtol, seed
        As for `log_partition`.
    target
        Shape (...): class numbers, or the ids of a `LogLinear`.
    reduction, ignore_index
        As in PyTorch: an ignored target has loss 0 and no gradient, and does not count in the mean.
    label_smoothing
        As in PyTorch, from 0 to 1. Its term is exact, so it reads every row and gives each a gradient. It needs an
        `IndexedLinear`, as do the next two.
    weight
        As in PyTorch: shape (N,), a weight for each class. The mean divides by the sum of the targets' weights.
    n_candidates
        In a training step, score this many classes for the whole batch, on any device. Class i is included with chance
        π_i = min(1, c·q_i), and Ẑ_others = Σ exp(a_i) / π_i. The layer learns q, the softmax's mean, at each backward
        pass. N or more gives the dense loss, and so does `rtol=0`. In `eval()` mode, or when no gradient is recorded,
        the loss is good to `rtol` as usual; off the CPU or in a compiled graph it is then computed in full.

    Examples
    --------
    >>> layer = IndexedLinear(4, 10)
    >>> cross_entropy(layer, torch.ones(2, 4), torch.tensor([3, 7]), seed=0).backward()
    >>> layer.weight.grad.is_sparse
    True
    >>> cross_entropy(layer, torch.ones(2, 4), torch.tensor([3, 7]), n_candidates=5, reduction="none").shape
    torch.Size([2])
    """
    given = layer, queries, target, reduction, ignore_index, label_smoothing, weight, n_candidates, rtol, seed
    # torch.compile can trace neither the index, nor a sparse gradient, nor a generator of the call's own.
    plain = n_candidates is not None and seed is None and isinstance(target, Tensor)
    if plain and isinstance(layer, IndexedLinear) and not layer.sparse:
        return _cross_entropy(*given)
    return _uncompiled(_cross_entropy, *given)


def _uncompiled(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Call `function` outside torch.compile's graph. A decorator would import the compiler for every user."""
    if torch.compiler.is_compiling():
        function = torch.compiler.disable(function)  # type: ignore[no-untyped-call]
    return function(*arguments)


def _log_partition(layer: Any, queries: Any, rtol: Any, seed: Any) -> Tensor:
    layer, parameters, flat = _checked(layer, queries, indexed=True)
    return _by_index(layer, parameters, flat, None, as_non_negative(rtol, "rtol"), seed).reshape(queries.shape[:-1])


def _cross_entropy(
    layer: Any,
    queries: Any,
    target: Any,
    reduction: Any,
    ignore_index: Any,
    smoothing: Any,
    weight: Any,
    n_candidates: Any,
    rtol: Any,
    seed: Any,
) -> Tensor:
    layer, parameters, flat = _checked(layer, queries, indexed=n_candidates is None)
    if reduction not in ("mean", "sum", "none"):
        raise InputError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    if isinstance(ignore_index, bool) or not isinstance(ignore_index, (int, np.integer)):
        raise InputError(f"ignore_index must be an integer, not {ignore_index!r}")
    rtol = as_non_negative(rtol, "rtol")
    smoothing = as_non_negative(smoothing, "label_smoothing")
    if smoothing > 1:
        raise InputError(f"label_smoothing must be from 0 to 1, not {smoothing!r}")
    if parameters is None and (smoothing or weight is not None or n_candidates is not None):
        raise InputError(
            "label_smoothing, weight and n_candidates need an IndexedLinear, not a LogLinear; "
            "for fixed rows, load them into one and call its requires_grad_(False)"
        )
    weights = None if parameters is None else checked_weights(weight, parameters, working_dtype(flat))

    shape = queries.shape[:-1]
    places = None
    if isinstance(target, Tensor) and (not flat.is_cpu or torch.compiler.is_compiling()):
        targets, counted = _masked_targets(target, shape, ignore_index, flat.device)
        flat = flat.masked_fill(~counted[:, None], 0)
    else:
        places, targets = (torch.tensor(one, device=flat.device) for one in _kept(layer, target, shape, ignore_index))
        flat = flat[places]
        counted = torch.ones_like(targets, dtype=torch.bool)

    if n_candidates is None:
        losses = _by_index(layer, parameters, flat, targets.numpy(), rtol, seed)
    else:
        assert parameters is not None
        size = as_count(n_candidates, "n_candidates")
        if rtol > 0 and _is_training_step(layer, parameters, flat):
            losses = over_candidates(layer, parameters, flat, targets, counted, size, seed)
        elif size >= layer.out_features or not flat.is_cpu or torch.compiler.is_compiling():
            losses = in_full(parameters, flat, targets)
        else:
            losses = _by_index(layer, parameters, flat, targets.numpy(), rtol, seed)
    if parameters is not None:
        losses = weighted_losses(losses, parameters, flat, targets, weights, smoothing).masked_fill(~counted, 0)

    if reduction == "none":
        whole = losses if places is None else losses.new_zeros(shape.numel()).index_copy(0, places, losses)
        return whole.reshape(shape)
    if reduction == "sum":
        return losses.sum()
    return losses.sum() / (counted if weights is None else weights[targets] * counted).sum()


def _checked(layer: Any, queries: Any, *, indexed: bool) -> tuple[Any, Parameters | None, Tensor]:
    """Return the layer, held at one version of its catalogue, its parameters if it has any, and (B, d) queries."""
    if not isinstance(layer, (IndexedLinear, LogLinear)):
        hint = "; see IndexedLinear.from_linear" if isinstance(layer, torch.nn.Linear) else ""
        raise InputError(f"layer must be an IndexedLinear or a LogLinear, not a {type(layer).__name__}{hint}")
    if not isinstance(queries, Tensor) or not queries.is_floating_point():
        raise InputError(f"queries must be a floating-point tensor, not {getattr(queries, 'dtype', type(queries))}")
    if isinstance(layer, LogLinear):
        layer = copy.copy(layer)
        parameters = None
        width = layer.width
        device = torch.device("cpu")
    else:
        parameters = parameters_of(layer, sparse=layer.sparse)
        width = layer.in_features
        device = parameters.weight.device
    if indexed and device.type != "cpu":
        raise InputError(
            f"the layer must be on the CPU to use its index, not on {device}; "
            "cross_entropy(..., n_candidates=2048) runs on any device"
        )
    if queries.device != device or queries.layout != torch.strided:
        due = "CPU tensor" if device.type == "cpu" else f"tensor on {device}, like the layer"
        raise InputError(f"queries must be a dense {due}, not {queries.layout} on {queries.device}")
    if queries.shape[-1:] != (width,):
        raise InputError(f"queries must have shape (..., {width}), not {tuple(queries.shape)}")
    return layer, parameters, queries.reshape(-1, width)


def _kept(layer: IndexedLinear | LogLinear, target: Any, shape: torch.Size, ignore_index: Any) -> tuple[Int64, Int64]:
    """Return the places in the batch that count, and their targets' rows."""
    ids = as_ids(target, "target")
    _check_shape(ids.shape, shape)
    places = np.flatnonzero(ids.ravel() != ignore_index)
    return places, _rows(layer, ids.ravel()[places])


def _masked_targets(
    target: Tensor, shape: torch.Size, ignore_index: Any, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return every target, with class 0 for those ignored, and which count. No value is read back from the device."""
    if target.is_floating_point() or target.is_complex() or target.dtype == torch.bool:
        raise InputError(f"target must hold integers, not {target.dtype}")
    _check_shape(target.shape, shape)
    targets = target.reshape(-1).to(device, torch.int64)
    counted = targets != ignore_index
    # Compiled indexing would take a negative class from the end. This puts it out of range, where it raises.
    return targets.masked_fill(targets < 0, 1 << 40).masked_fill(~counted, 0), counted


def _check_shape(found: tuple[int, ...], due: torch.Size) -> None:
    if found != due:
        raise InputError(f"target must have shape {tuple(due)}, one class a query, not {tuple(found)}")


def _rows(layer: IndexedLinear | LogLinear, ids: Array) -> Int64:
    if isinstance(layer, LogLinear):
        return current_rows(layer).catalogue.rows_of(ids, "target")
    unknown = ids if ids.dtype.kind == "O" else ids[(ids < 0) | (ids >= layer.out_features)]
    if unknown.size:
        raise InputError(f"target holds {unknown.item(0)!r}, but the classes are 0 to {layer.out_features - 1}")
    return ids


def _is_training_step(layer: IndexedLinear, parameters: Parameters, queries: Tensor) -> bool:
    """Say whether the loss is wanted for its gradient. Otherwise it is wanted for its value, which must be right."""
    inputs = queries, parameters.weight, parameters.bias
    has_gradient = any(values is not None and values.requires_grad for values in inputs)
    return layer.training and torch.is_grad_enabled() and has_gradient


def _by_index(
    layer: Any, parameters: Parameters | None, queries: Tensor, rows: Int64 | None, rtol: float, seed: Any
) -> Tensor:
    thetas = as_queries(queries, queries.shape[1], "queries")[0]
    if parameters is None:
        return over_fixed_rows(layer, queries, thetas, rows, rtol, root_seed(seed))
    return over_layer(layer, parameters, queries, thetas, rows, rtol, root_seed(seed))
