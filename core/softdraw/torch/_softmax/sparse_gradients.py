"""The backward pass over a sample of each query's softmax."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from softdraw._base.types import Float64, Int64
from softdraw.torch._softmax.autograd import working_dtype
from softdraw.torch._softmax.parameters import Parameters
from softdraw.torch._softmax.sampling import SparseSoftmax


def sparse_backward(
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
        return torch.sparse_coo_tensor(*given, is_coalesced=True, device="cpu", check_invariants=False)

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
