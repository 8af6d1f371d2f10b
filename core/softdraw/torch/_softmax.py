"""A differentiable log Z and cross-entropy over a large output layer."""

import copy
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.seeds import generator
from softdraw._base.types import Array, Ids, Int64
from softdraw._base.validate import as_non_negative, as_queries
from softdraw._loglinear.model import LogLinear, snapshot_of
from softdraw.torch._layer import IndexedLinear
from softdraw.torch._rows import resolve_seed
from softdraw.torch._softmax_gradients import over_fixed_rows, over_layer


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
        An `IndexedLinear`, whose parameters get sparse gradients, or a `LogLinear`, whose rows are fixed.
    queries
        A CPU tensor of shape (..., d). The result is float32, or float64 if this is.
    rtol
        The relative standard error wanted for Z; 0 computes in full. A stale `IndexedLinear` may exceed it.
    seed
        An int or a NumPy Generator. With None it comes from PyTorch's generator.

    Examples
    --------
    >>> log_partition(softdraw.LogLinear(np.eye(3)), torch.zeros(2, 3), seed=0)
    tensor([1.0986, 1.0986])
    """
    layer, flat = _checked(layer, queries)
    return _losses(layer, flat, None, rtol, seed).reshape(queries.shape[:-1])


def cross_entropy(
    layer: IndexedLinear | LogLinear,
    queries: Tensor,
    target: Tensor | Ids,
    *,
    reduction: Literal["mean", "sum", "none"] = "mean",
    ignore_index: int = -100,
    rtol: float = 0.05,
    seed: int | np.random.Generator | None = None,
) -> Tensor:
    """Estimate `torch.nn.functional.cross_entropy(layer(queries), target)` without the dense product.

    Each loss is log(exp(a_target) + Ẑ_others) − a_target. The target's term is exact, so no loss is negative, and
    Ẑ_others is unbiased. The loss and its gradients have bias of order rtol².

    Parameters
    ----------
    layer, queries, rtol, seed
        As for `log_partition`.
    target
        Shape (...): class numbers, or the ids of a `LogLinear`.
    reduction, ignore_index
        As in PyTorch: an ignored target has loss 0 and no gradient, and does not count in the mean.

    Examples
    --------
    >>> layer = IndexedLinear(4, 10)
    >>> cross_entropy(layer, torch.ones(2, 4), torch.tensor([3, 7]), seed=0).backward()
    >>> layer.weight.grad.is_sparse
    True
    """
    layer, flat = _checked(layer, queries)
    if reduction not in ("mean", "sum", "none"):
        raise InputError(f'reduction must be "mean", "sum" or "none", not {reduction!r}')
    if isinstance(ignore_index, bool) or not isinstance(ignore_index, int | np.integer):
        raise InputError(f"ignore_index must be an integer, not {ignore_index!r}")
    ids = as_ids(target, "target")
    if ids.shape != queries.shape[:-1]:
        raise InputError(f"target must have shape {tuple(queries.shape[:-1])}, one class a query, not {ids.shape}")
    counted = np.flatnonzero(ids.ravel() != ignore_index)
    places = torch.from_numpy(counted)
    losses = _losses(layer, flat[places], _rows(layer, ids.ravel()[counted]), rtol, seed)
    if reduction == "none":
        return losses.new_zeros(len(flat)).index_copy(0, places, losses).reshape(ids.shape)
    return losses.mean() if reduction == "mean" else losses.sum()


def _checked(layer: Any, queries: Any) -> tuple[IndexedLinear | LogLinear, Tensor]:
    """Return the layer, held at one version of its catalogue, and the queries as (B, d)."""
    if not isinstance(layer, IndexedLinear | LogLinear):
        raise InputError(f"layer must be an IndexedLinear or a LogLinear, not a {type(layer).__name__}")
    if not isinstance(queries, Tensor) or not queries.is_floating_point():
        raise InputError(f"queries must be a floating-point tensor, not {getattr(queries, 'dtype', type(queries))}")
    if not queries.is_cpu or queries.layout != torch.strided:
        raise InputError(f"queries must be a dense CPU tensor, not {queries.layout} on {queries.device}")
    width = layer.width if isinstance(layer, LogLinear) else layer.in_features
    if queries.shape[-1:] != (width,):
        raise InputError(f"queries must have shape (..., {width}), not {tuple(queries.shape)}")
    return copy.copy(layer) if isinstance(layer, LogLinear) else layer, queries.reshape(-1, width)


def _rows(layer: IndexedLinear | LogLinear, ids: Array) -> Int64:
    if isinstance(layer, LogLinear):
        return snapshot_of(layer).catalogue.rows_of(ids, "target")
    unknown = ids if ids.dtype.kind == "O" else ids[(ids < 0) | (ids >= layer.out_features)]
    if unknown.size:
        raise InputError(f"target holds {unknown.item(0)!r}, but the classes are 0 to {layer.out_features - 1}")
    return ids


def _losses(layer: IndexedLinear | LogLinear, queries: Tensor, rows: Int64 | None, rtol: float, seed: Any) -> Tensor:
    rtol, thetas = as_non_negative(rtol, "rtol"), as_queries(queries, queries.shape[1], "queries")[0]
    random = generator(resolve_seed(seed), "torch softmax")
    if isinstance(layer, LogLinear):
        return over_fixed_rows(layer, queries, thetas, rows, rtol, random)
    return over_layer(layer, queries, thetas, rows, rtol, random)
