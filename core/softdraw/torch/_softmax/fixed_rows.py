"""log Z and log-probabilities over the rows of a model or a view. Only the queries get gradients."""

import numpy as np
import torch
from torch import Tensor

from softdraw._base.types import Float64, Ids
from softdraw._catalogue.row_set import RowSet
from softdraw._loglinear import estimates
from softdraw._queries.queries import Queries
from softdraw._race.estimate import Statistics
from softdraw.torch._softmax.autograd import attached, records_gradient


def fixed_log_partition(rows: RowSet, queries: Tensor, checked: Queries, rtol: float) -> Tensor:
    """Return log Z, shape (B,). `checked` are the same queries, with their keys."""
    masses = rows.estimate(checked, rtol, Statistics(mean=records_gradient(queries)))
    gradients = None if masses.mean is None else masses.mean[:, None]
    return _with_gradients((masses.log_z + masses.shift)[:, None], gradients, queries)[:, 0]


def fixed_log_prob(rows: RowSet, queries: Tensor, checked: Queries, ids: Ids, replace: bool, rtol: float) -> Tensor:
    """Return each slot's log-probability, shape (B, k)."""
    checked.require_positive_temperature()  # with or without a gradient, so that training and validation agree
    if records_gradient(queries):
        return _with_gradients(*estimates.slot_gradients(rows, checked, ids, replace, rtol), queries)
    found = estimates.log_prob(rows, checked, ids, replace, cumulative=False, rtol=rtol)
    return _with_gradients(np.asarray(found.value), None, queries)


def _with_gradients(values: Float64, gradients: Float64 | None, queries: Tensor) -> Tensor:
    """Attach to values of shape (B, k) their gradients, shape (B, k, d), if any were asked for."""

    def backward_fn(outer: Tensor, _: tuple[bool, ...]) -> tuple[Tensor]:
        summed = np.einsum("bk,bkd->bd", outer.double().numpy(), np.asarray(gradients))
        return (torch.from_numpy(summed).to(queries.dtype),)

    return attached(values, backward_fn, queries)
