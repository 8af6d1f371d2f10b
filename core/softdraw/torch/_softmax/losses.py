"""A differentiable log Z and cross-entropy over a large output layer."""

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array, Ids, Int64
from softdraw._base.validate import as_count, as_non_negative
from softdraw._catalogue.row_set import RowSet
from softdraw.torch._softmax.autograd import records_gradient, uncompiled, working_dtype
from softdraw.torch._softmax.candidates import over_candidates
from softdraw.torch._softmax.class_weights import checked_weights, weighted_losses
from softdraw.torch._softmax.dense import in_full, pytorchs_loss
from softdraw.torch._softmax.layer import IndexedLinear
from softdraw.torch._softmax.routes import is_always_dense, over_fixed_rows, over_layer
from softdraw.torch._softmax.seeds import root_seed
from softdraw.torch._softmax.sources import Source, Trained, checked_source


def log_partition(
    layer: Source,
    queries: Tensor,
    *,
    rtol: float = 0.02,
    seed: int | np.random.Generator | None = None,
) -> Tensor:
    """Estimate log Σ_i exp(query·x_i + b_i), shape (...). Ẑ is unbiased; log Ẑ and gradients have bias of order rtol².

    Parameters
    ----------
    layer
        An `IndexedLinear`, whose parameters get gradients, or a `LogLinear` or a view, whose rows are fixed.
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
    return uncompiled(_log_partition, layer, queries, rtol, seed)


def cross_entropy(
    layer: Source,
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
    """Estimate `torch.nn.functional.cross_entropy` of the logits a_i = query·x_i + b_i, without the dense product.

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
    >>> layer.weight.grad.shape
    torch.Size([10, 4])
    >>> cross_entropy(layer, torch.ones(2, 4), torch.tensor([3, 7]), n_candidates=5, reduction="none").shape
    torch.Size([2])
    """
    given = layer, queries, target, reduction, ignore_index, label_smoothing, weight, n_candidates, rtol, seed
    # torch.compile can trace neither the index, nor a sparse gradient, nor a generator of the call's own.
    plain = n_candidates is not None and seed is None and isinstance(target, Tensor)
    if plain and isinstance(layer, IndexedLinear) and not layer.sparse:
        return _cross_entropy(*given)
    return uncompiled(_cross_entropy, *given)


def _log_partition(layer: Any, queries: Any, rtol: Any, seed: Any) -> Tensor:
    source, flat = checked_source(layer, queries, "layer", any_device=False)
    return _to_rtol(source, flat, None, as_non_negative(rtol, "rtol"), seed).reshape(queries.shape[:-1])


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
    source, flat = checked_source(layer, queries, "layer", any_device=n_candidates is not None)
    parameters = source.parameters if isinstance(source, Trained) else None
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
    weights = None if parameters is None or weight is None else checked_weights(weight, parameters, working_dtype(flat))
    if n_candidates is None and seed is None and isinstance(source, Trained) and is_always_dense(source, flat, rtol):
        loss = pytorchs_loss(source.parameters, queries, target, weights, ignore_index, reduction, smoothing)
        if loss is not None:
            return loss

    shape = queries.shape[:-1]
    places = None
    if isinstance(target, Tensor) and (not flat.is_cpu or torch.compiler.is_compiling()):
        targets, counted = _masked_targets(target, shape, ignore_index, flat.device)
        flat = flat.masked_fill(~counted[:, None], 0)
    else:
        places, targets = (torch.tensor(one, device=flat.device) for one in _kept(source, target, shape, ignore_index))
        flat = flat[places]
        counted = torch.ones_like(targets, dtype=torch.bool)

    if n_candidates is None:
        losses = _to_rtol(source, flat, targets.numpy(), rtol, seed)
    else:
        assert parameters is not None
        size = as_count(n_candidates, "n_candidates")
        # Outside a training step the loss is wanted for its value, which must be right.
        if rtol > 0 and layer.training and records_gradient(flat, parameters.weight, parameters.bias):
            losses = over_candidates(layer, parameters, flat, targets, counted, size, seed)
        elif size >= layer.out_features or not flat.is_cpu or torch.compiler.is_compiling():
            losses = in_full(parameters, flat, targets, None)
        else:
            losses = _to_rtol(source, flat, targets.numpy(), rtol, seed)
    if parameters is not None:
        losses = weighted_losses(losses, parameters, flat, targets, weights, smoothing).masked_fill(~counted, 0)

    if reduction == "none":
        whole = losses if places is None else losses.new_zeros(shape.numel()).index_copy(0, places, losses)
        return whole.reshape(shape)
    if reduction == "sum":
        return losses.sum()
    return losses.sum() / (counted if weights is None else weights[targets] * counted).sum()


def _kept(source: Trained | RowSet, target: Any, shape: torch.Size, ignore_index: Any) -> tuple[Int64, Int64]:
    """Return the places in the batch that count, and their targets' rows."""
    ids = as_ids(target, "target")
    _check_shape(ids.shape, shape)
    places = np.flatnonzero(ids.ravel() != ignore_index)
    return places, _rows(source, ids.ravel()[places])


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


def _rows(source: Trained | RowSet, ids: Array) -> Int64:
    if not isinstance(source, Trained):
        return source.catalogue.rows_of(ids, "target")
    n_classes = source.layer.out_features
    unknown = ids if ids.dtype.kind == "O" else ids[(ids < 0) | (ids >= n_classes)]
    if unknown.size:
        raise InputError(f"target holds {unknown.item(0)!r}, but the classes are 0 to {n_classes - 1}")
    return ids.astype(np.int64)


def _to_rtol(source: Trained | RowSet, queries: Tensor, rows: Int64 | None, rtol: float, seed: Any) -> Tensor:
    if isinstance(source, Trained):
        return over_layer(source, queries, rows, None, rtol, root_seed(seed))
    ids = None if rows is None else source.catalogue.ids_of(rows)
    return over_fixed_rows(source, queries, ids, rtol, root_seed(seed))
