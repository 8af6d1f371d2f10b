"""log Z, less a target's logit if there is one, for each query of a batch: tensors with their gradients attached."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from softdraw._base.errors import InputError
from softdraw._base.types import Float64, Int64
from softdraw._base.validate import as_bias
from softdraw._loglinear.model import LogLinear, current_rows
from softdraw._queries.probabilities import ItemProbabilities
from softdraw._queries.queries import check_queries
from softdraw._race.estimate import Statistics
from softdraw._registry.discovery import is_dense
from softdraw.torch._softmax.layer import IndexedLinear, backend_of, drift_of
from softdraw.torch._softmax.parameters import Parameters
from softdraw.torch._softmax.seeds import stream_seed
from softdraw.torch._softmax.stale_index import SparseSoftmax, sampled_terms

Backward = Callable[[Tensor, tuple[bool, ...]], tuple[Tensor | None, ...]]
_LOGITS_AT_ONCE = 1 << 26


def working_dtype(queries: Tensor) -> torch.dtype:
    """Half precision cannot hold log Z to within its error."""
    return torch.promote_types(queries.dtype, torch.float32)


def refuse_second_derivatives() -> None:
    """Under create_graph, a second derivative must not pass for zero."""
    if torch.is_grad_enabled():
        raise NotImplementedError("softdraw's log_partition and cross_entropy have first derivatives only")


def over_fixed_rows(
    model: LogLinear, queries: Tensor, thetas: Float64, targets: Int64 | None, rtol: float, seed: int
) -> Tensor:
    random = np.random.default_rng(stream_seed(seed, thetas))
    wanted = queries.requires_grad and torch.is_grad_enabled()
    rows = current_rows(model)
    checked = check_queries(thetas, {}, random, "torch", rows)
    ids = None if targets is None else rows.ids_of(targets)[:, None]
    masses = rows.estimate(checked, rtol, Statistics(mean=wanted), ids)
    slopes = np.zeros(thetas.shape) if masses.mean is None else masses.mean
    if ids is None or masses.named is None:
        values = masses.log_z + masses.shift
    else:
        probabilities = ItemProbabilities(masses.named, masses, checked.scales, ids, replace=True)
        values = -probabilities.log_prob().values[:, 0]
        if wanted:
            slopes = -probabilities.log_prob_grad().values
    gradients = torch.from_numpy(slopes)
    return _attached(values, lambda outer, _: ((outer[:, None] * gradients).to(queries.dtype),), queries)


def over_layer(
    layer: IndexedLinear,
    parameters: Parameters,
    queries: Tensor,
    thetas: Float64,
    targets: Int64 | None,
    rtol: float,
    seed: int,
) -> Tensor:
    weight = parameters.weight
    bias = parameters.bias
    offsets = None if bias is None else as_bias(bias, len(weight), "the layer's bias")
    if rtol == 0 or is_dense(backend_of(layer)) or not len(thetas) or _needs_float64(weight, thetas, rtol):
        _require_finite_rows(weight)
        return in_full(parameters, queries, None if targets is None else torch.tensor(targets))
    drift = drift_of(layer, parameters, offsets, thetas, rtol, seed)
    random = np.random.default_rng(stream_seed(seed, thetas, drift.moved, np.array(drift.slack)))
    terms = sampled_terms(drift, parameters, queries.detach().to(working_dtype(queries)), thetas, targets, rtol, random)

    def backward_fn(outer: Tensor, needed: tuple[bool, ...]) -> tuple[Tensor | None, ...]:
        return _sparse_backward(terms, outer, needed, queries.detach(), parameters)

    return _attached(terms.values, backward_fn, queries, weight, bias)


def in_full(parameters: Parameters, queries: Tensor, targets: Tensor | None) -> Tensor:
    """The dense computation, on any device. It goes a few queries at a time, so that evaluation needs little memory."""
    dtype = working_dtype(queries)
    if not len(queries):
        no_rows, no_offsets = parameters.take(torch.arange(0, device=queries.device), dtype)
        return functional.linear(queries.to(dtype), no_rows, no_offsets).sum(1).to(dtype)
    rows, offsets = parameters.take_all(dtype)
    step = max(_LOGITS_AT_ONCE // len(rows), 1)
    results = []
    with without_autocast(queries):
        for first in range(0, len(queries), step):
            logits = functional.linear(queries[first : first + step].to(dtype), rows, offsets)
            if targets is None:
                results.append(logits.logsumexp(1))
            else:
                results.append(functional.cross_entropy(logits, targets[first : first + step], reduction="none"))
    return torch.cat(results)


def without_autocast(like: Tensor) -> contextlib.AbstractContextManager[Any]:
    """Keep products on this tensor's device in their own dtype. The meta device has no autocast."""
    return contextlib.nullcontext() if like.is_meta else torch.autocast(like.device.type, enabled=False)


def _needs_float64(weight: Tensor, thetas: Float64, rtol: float) -> bool:
    """Say whether the index's float32 copy of these rows would change a logit by more than a tenth of `rtol`."""
    if weight.dtype != torch.float64:
        return False
    largest_logit = float(weight.detach().norm(dim=1).max()) * np.linalg.norm(thetas, axis=1).max()
    return bool(largest_logit * 2.0**-24 > rtol / 10)


def _require_finite_rows(weight: Tensor) -> None:
    is_finite = weight.isfinite().all(1)
    if not is_finite.all():
        raise InputError(f"the layer's weight row {int(is_finite.byte().argmin())} holds NaN or an infinite value")


def _sparse_backward(
    terms: SparseSoftmax, outer: Tensor, needed: tuple[bool, ...], queries: Tensor, parameters: Parameters
) -> tuple[Tensor | None, ...]:
    """Multiply by the sparse matrix of the logits' gradients, and by its transpose."""
    dtype = working_dtype(queries)
    weight = parameters.weight.detach()
    bias = parameters.bias
    owners = np.repeat(np.arange(len(terms.starts)), np.diff(terms.starts, append=len(terms.rows)))
    slopes = terms.shares * outer.double().numpy()[owners]
    order = np.argsort(terms.rows)
    is_first = np.diff(terms.rows[order], prepend=-1) > 0
    firsts = np.flatnonzero(is_first)
    touched = torch.from_numpy(terms.rows[order[firsts]])

    def bags(table: Tensor, members: Int64, starts: Int64, factors: Float64) -> Tensor:
        given = torch.from_numpy(members), table.to(dtype), torch.from_numpy(starts)
        return functional.embedding_bag(*given, mode="sum", per_sample_weights=torch.from_numpy(factors).to(dtype))

    def placed(values: Tensor, like: Tensor, sparse: bool) -> Tensor:
        if not sparse:
            return like.new_zeros(like.shape).index_copy_(0, touched, values.to(like.dtype))
        given = touched[None], values.to(like.dtype), like.shape
        return torch.sparse_coo_tensor(*given, is_coalesced=True, check_invariants=False)

    to_queries = to_weight = to_bias = None
    if needed[0]:
        table = weight
        places = terms.rows
        if weight.dtype != dtype:  # convert only the rows that are needed
            table = weight.index_select(0, touched)
            places = np.empty_like(order)
            places[order] = np.cumsum(is_first) - 1
        to_queries = bags(table, places, terms.starts, slopes).to(queries.dtype)
    if needed[1]:
        to_weight = placed(bags(queries, owners[order], firsts, slopes[order]), weight, parameters.sparse_weight)
    if bias is not None and needed[2]:
        to_bias = placed(torch.from_numpy(np.add.reduceat(slopes[order], firsts)), bias, parameters.sparse_bias)
    return to_queries, to_weight, to_bias


def _attached(values: Float64, backward_fn: Backward, queries: Tensor, *parameters: Tensor | None) -> Tensor:
    result: Tensor = _Attached.apply(values, backward_fn, queries, *parameters)  # type: ignore[no-untyped-call]
    return result


class _Attached(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Float64, backward_fn: Backward, queries: Tensor, *parameters: Tensor | None
    ) -> Tensor:
        ctx.backward_fn = backward_fn
        ctx.save_for_backward(queries, *parameters)
        return torch.from_numpy(values).to(working_dtype(queries))

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        _ = ctx.saved_tensors  # raises if one has changed in place since the forward pass
        return None, None, *ctx.backward_fn(outer, ctx.needs_input_grad[2:])
