"""log Z, less a target's logit if there is one, for each query of a batch: tensors with their gradients attached."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from softdraw._base.errors import InputError
from softdraw._base.types import Float64, Int64
from softdraw._base.validate import as_array, as_bias
from softdraw._kernels.scoring import score
from softdraw._loglinear.masses import MassSpec
from softdraw._loglinear.model import LogLinear, snapshot_of
from softdraw._loglinear.probabilities import ItemProbabilities
from softdraw.plugin._registry import is_dense
from softdraw.torch._layer import IndexedLinear, backend_of, check_parameters, index_of
from softdraw.torch._stale_index import SparseSoftmax, sampled_terms, table_of

Backward = Callable[[Tensor, tuple[bool, ...]], tuple[Tensor | None, ...]]


def working_dtype(queries: Tensor) -> torch.dtype:
    """Half precision cannot hold log Z to within its error."""
    return torch.promote_types(queries.dtype, torch.float32)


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
            values[at], slopes[at] = mass.log_z[0] + mass.shift, mass.mean if wanted else 0.0
        else:
            target = ItemProbabilities(mass, ids[at], replace=True)
            values[at], slopes[at] = -target.log_prob()[0][0], -target.log_prob_grad()[0] if wanted else 0.0
    gradients = torch.from_numpy(slopes)
    return _attached(values, lambda outer, _: ((outer[:, None] * gradients).to(queries.dtype),), queries)


def over_layer(
    layer: IndexedLinear,
    queries: Tensor,
    thetas: Float64,
    targets: Int64 | None,
    rtol: float,
    random: np.random.Generator,
) -> Tensor:
    check_parameters(layer)
    weight, bias = layer.weight, layer.bias
    offsets = None if bias is None else as_bias(bias, len(weight), "the layer's bias")
    if rtol == 0 or is_dense(backend_of(layer)) or not len(thetas):
        return _in_full(weight, bias, queries, targets)
    now = table_of(as_array(weight, "the layer's weight"), offsets)
    terms = sampled_terms(index_of(layer), now, thetas, targets, rtol, random)
    values = terms.log_z
    if targets is not None:
        values = values - [score(now, targets[at : at + 1], theta, 1.0)[0] for at, theta in enumerate(thetas)]
        terms.shares[terms.starts] = np.expm1(-values)

    def backward_fn(outer: Tensor, needed: tuple[bool, ...]) -> tuple[Tensor | None, ...]:
        return _sparse_backward(terms, outer, needed, queries.detach(), weight.detach(), bias)

    return _attached(values, backward_fn, queries, weight, bias)


def _in_full(weight: Tensor, bias: Tensor | None, queries: Tensor, targets: Int64 | None) -> Tensor:
    """The dense computation. Rows are gathered all the same, since an optimiser may accept only sparse gradients."""
    every, dtype = torch.arange(len(weight) if len(queries) else 0), working_dtype(queries)
    rows = functional.embedding(every, weight, sparse=True).to(dtype)
    if not (finite := rows.isfinite().all(1)).all():
        raise InputError(f"the layer's weight row {int(finite.byte().argmin())} holds NaN or an infinite value")
    with torch.autocast("cpu", enabled=False):
        offsets = None if bias is None else bias.gather(0, every, sparse_grad=True).to(dtype)
        logits = functional.linear(queries.to(dtype), rows, offsets)
        if not len(queries):
            return logits.sum(1)
        if targets is None:
            return logits.logsumexp(1)
        return functional.cross_entropy(logits, torch.tensor(targets), reduction="none")


def _sparse_backward(
    terms: SparseSoftmax, outer: Tensor, needed: tuple[bool, ...], queries: Tensor, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor | None, ...]:
    """Multiply by the sparse matrix of the logits' gradients, and by its transpose."""
    dtype = working_dtype(queries)
    owners = np.repeat(np.arange(len(terms.starts)), np.diff(terms.starts, append=len(terms.rows)))
    slopes = terms.shares * outer.double().numpy()[owners]
    order = np.argsort(terms.rows)
    is_first = np.diff(terms.rows[order], prepend=-1) > 0
    firsts = np.flatnonzero(is_first)
    touched = torch.from_numpy(terms.rows[order[firsts]])

    def bags(table: Tensor, members: Int64, starts: Int64, factors: Float64) -> Tensor:
        given = torch.from_numpy(members), table.to(dtype), torch.from_numpy(starts)
        return functional.embedding_bag(*given, mode="sum", per_sample_weights=torch.from_numpy(factors).to(dtype))

    def sparse(values: Tensor, like: Tensor) -> Tensor:
        given = touched[None], values.to(like.dtype), like.shape
        return torch.sparse_coo_tensor(*given, is_coalesced=True, check_invariants=False)

    to_queries = to_weight = to_bias = None
    if needed[0]:
        places = np.empty_like(order)
        places[order] = np.cumsum(is_first) - 1
        to_queries = bags(weight.index_select(0, touched), places, terms.starts, slopes).to(queries.dtype)
    if needed[1]:
        to_weight = sparse(bags(queries, owners[order], firsts, slopes[order]), weight)
    if bias is not None and needed[2]:
        to_bias = sparse(torch.from_numpy(np.add.reduceat(slopes[order], firsts)), bias)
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
        if torch.is_grad_enabled():  # under create_graph, a second derivative must not pass for zero
            raise NotImplementedError("softdraw's log_partition and cross_entropy have first derivatives only")
        _ = ctx.saved_tensors  # raises if one has changed in place since the forward pass
        return None, None, *ctx.backward_fn(outer, ctx.needs_input_grad[2:])
