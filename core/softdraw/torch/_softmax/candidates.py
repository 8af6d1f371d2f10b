"""The cross-entropy over one set of candidates for the whole batch, in plain PyTorch operations."""

from typing import Any

import torch
from torch import Tensor

from softdraw.torch._softmax import proposal as _proposal
from softdraw.torch._softmax.autograd import refuse_second_derivatives, without_autocast, working_dtype
from softdraw.torch._softmax.layer import IndexedLinear, masses_of, set_masses
from softdraw.torch._softmax.parameters import Parameters
from softdraw.torch._softmax.seeds import candidate_generator


def over_candidates(
    layer: IndexedLinear,
    parameters: Parameters,
    queries: Tensor,
    targets: Tensor,
    counted: Tensor,
    size: int,
    seed: Any,
) -> Tensor:
    """Return log(exp(a_target) + Σ exp(a_i) / chance_i) − a_target, summing over the candidates but the target."""
    dtype = working_dtype(queries)
    masses = masses_of(layer, parameters)
    candidates = _proposal.draw(masses, parameters.bias, size, candidate_generator(seed, queries, masses))
    ids = torch.cat([targets, candidates.ids])
    given = queries.to(dtype), *parameters.take(ids, dtype), ids, candidates.chances, counted
    losses: Tensor
    losses, seen = _SharedSoftmax.apply(*given)  # type: ignore[no-untyped-call]

    def learn(_: Tensor | None = None) -> None:
        set_masses(layer, _proposal.learn(masses_of(layer, parameters), candidates, seen, targets, counted))

    # Learning in the backward pass leaves a repeated forward pass, as in activation checkpointing, its candidates.
    if torch.compiler.is_compiling():
        learn()
    else:
        losses.register_hook(learn)  # type: ignore[no-untyped-call]
    return losses


class _SharedSoftmax(torch.autograd.Function):
    """The losses, and the batch's mean share for each row. The rows are the B targets' and then the candidates'.

    Written out, both passes work on one (B, candidates) array. Autograd would make six, which for narrow rows costs
    as much as the matrix products.
    """

    @staticmethod
    def forward(
        ctx: Any, queries: Tensor, rows: Tensor, biases: Tensor, ids: Tensor, chances: Tensor, counted: Tensor
    ) -> tuple[Tensor, Tensor]:
        size = len(queries)
        own = (queries * rows[:size]).sum(1) + biases[:size]
        products = queries @ rows[size:].T  # under autocast, only the products are in half precision
        terms = products.to(queries.dtype).add_(biases[size:] - chances.log())
        # The candidates are in order, so a search finds the one, if any, that is a query's own target.
        places = torch.searchsorted(ids[size:], ids[:size]).clamp(max=len(chances) - 1)
        hits = torch.zeros_like(own).masked_fill(ids[size + places] == ids[:size], -torch.inf)
        terms.scatter_add_(1, places[:, None], hits[:, None])
        peaks = terms.amax(1).maximum(own)
        others = terms.sub_(peaks[:, None]).exp_().sum(1)
        own_terms = (own - peaks).exp()
        totals = own_terms + others
        each = counted / (counted.sum().clamp(min=1) * totals)
        with without_autocast(terms):  # in a large batch, `each` is too small for float16
            seen = torch.cat([each * own_terms, each @ terms])
        ctx.save_for_backward(queries, rows, terms.to(products.dtype), others, totals)
        ctx.mark_non_differentiable(seen)
        return totals.log() + (peaks - own), seen

    @staticmethod
    def backward(ctx: Any, outer: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        queries, rows, terms, others, totals = ctx.saved_tensors
        size = len(queries)
        scales = (outer / totals)[:, None]
        own_slopes = -scales * others[:, None]
        to_queries = to_rows = to_biases = None
        if ctx.needs_input_grad[0]:
            to_queries = scales * (terms @ rows[size:].to(terms.dtype)) + own_slopes * rows[:size]
        # The scales may be too small for float16, so their norm is taken out before the products and put back after.
        norm = scales.norm().clamp(min=1e-30)
        units = scales / norm
        if ctx.needs_input_grad[1]:
            to_candidates = terms.T @ (units * queries).to(terms.dtype)
            to_rows = torch.cat([own_slopes * queries, norm * to_candidates.to(scales.dtype)])
        if ctx.needs_input_grad[2]:
            to_candidates = units[:, 0].to(terms.dtype) @ terms
            to_biases = torch.cat([own_slopes[:, 0], norm * to_candidates.to(scales.dtype)])
        return to_queries, to_rows, to_biases, None, None, None
