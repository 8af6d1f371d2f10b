"""log Z, less a target's logit if there is one, for each query of a batch: tensors with their gradients attached."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from softdraw._base.errors import InputError
from softdraw._base.types import Float64, Int64
from softdraw._base.validate import as_bias
from softdraw._loglinear.masses import MassSpec
from softdraw._loglinear.model import LogLinear, snapshot_of
from softdraw._loglinear.probabilities import ItemProbabilities
from softdraw.plugin._registry import is_dense
from softdraw.torch._drift import Drift
from softdraw.torch._layer import IndexedLinear, backend_of, index_of
from softdraw.torch._parameters import Parameters
from softdraw.torch._refreshing import kept_fresh
from softdraw.torch._stale_index import SparseSoftmax, least_shared, sampled_terms

Backward = Callable[[Tensor, tuple[bool, ...]], tuple[Tensor | None, ...]]


def working_dtype(queries: Tensor) -> torch.dtype:
    """Half precision cannot hold log Z to within its error."""
    return torch.promote_types(queries.dtype, torch.float32)


def refuse_second_derivatives() -> None:
    """Under create_graph, a second derivative must not pass for zero."""
    if torch.is_grad_enabled():
        raise NotImplementedError("softdraw's log_partition and cross_entropy have first derivatives only")


def over_fixed_rows(
    model: LogLinear, queries: Tensor, thetas: Float64, targets: Int64 | None, rtol: float, random: np.random.Generator
) -> Tensor:
    wanted = queries.requires_grad and torch.is_grad_enabled()
    values, slopes = np.empty(len(thetas)), np.zeros(thetas.shape)
    snapshot = snapshot_of(model)
    ids = None if targets is None else snapshot.catalogue.ids_of(targets)[:, None]
    masses = snapshot.request(thetas, {}, random, "torch").masses(MassSpec(rtol, ids, with_mean=wanted))
    for at, mass in enumerate(masses):
        if ids is None:
            values[at], slopes[at] = np.ravel(mass.log_z)[0] + mass.shift, mass.mean if wanted else 0.0
        else:
            target = ItemProbabilities(mass, ids[at], replace=True)
            values[at], slopes[at] = -target.log_prob()[0][0], -target.log_prob_grad()[0] if wanted else 0.0
    gradients = torch.from_numpy(slopes)
    return _attached(values, lambda outer, _: ((outer[:, None] * gradients).to(queries.dtype),), queries)


def over_layer(
    layer: IndexedLinear,
    parameters: Parameters,
    queries: Tensor,
    thetas: Float64,
    targets: Int64 | None,
    rtol: float,
    random: np.random.Generator,
) -> Tensor:
    weight, bias = parameters.weight, parameters.bias
    offsets = None if bias is None else as_bias(bias, len(weight), "the layer's bias")
    if rtol == 0 or is_dense(backend_of(layer)) or not len(thetas):
        return _in_full(parameters, queries, targets)
    drift, n_shared = Drift.since(index_of(layer, parameters), weight, offsets, thetas), least_shared(rtol)
    if layer.auto_refresh:
        drift, n_shared = kept_fresh(layer, parameters, drift, thetas, targets, rtol, random)
    terms = sampled_terms(drift, n_shared, thetas, targets, rtol, random)

    def backward_fn(outer: Tensor, needed: tuple[bool, ...]) -> tuple[Tensor | None, ...]:
        return _sparse_backward(terms, outer, needed, queries.detach(), parameters)

    return _attached(terms.values, backward_fn, queries, weight, bias)


def _in_full(parameters: Parameters, queries: Tensor, targets: Int64 | None) -> Tensor:
    """The dense computation."""
    dtype = working_dtype(queries)
    rows, offsets = parameters.take_all(dtype) if len(queries) else parameters.take(torch.arange(0), dtype)
    if not (finite := rows.isfinite().all(1)).all():
        raise InputError(f"the layer's weight row {int(finite.byte().argmin())} holds NaN or an infinite value")
    with torch.autocast("cpu", enabled=False):
        logits = functional.linear(queries.to(dtype), rows, offsets)
        if not len(queries):
            return logits.sum(1)
        if targets is None:
            return logits.logsumexp(1)
        return functional.cross_entropy(logits, torch.tensor(targets), reduction="none")


def _sparse_backward(
    terms: SparseSoftmax, outer: Tensor, needed: tuple[bool, ...], queries: Tensor, parameters: Parameters
) -> tuple[Tensor | None, ...]:
    """Multiply by the sparse matrix of the logits' gradients, and by its transpose."""
    dtype, weight, bias = working_dtype(queries), parameters.weight.detach(), parameters.bias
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
        table, places = weight, terms.rows
        if weight.dtype != dtype:  # convert only the rows that are needed
            table, places = weight.index_select(0, touched), np.empty_like(order)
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
