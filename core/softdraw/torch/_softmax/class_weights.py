"""Class weights and label smoothing, as `torch.nn.functional.cross_entropy` defines them. Neither adds any noise."""

from typing import Any

import torch
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw.torch._softmax.autograd import without_autocast
from softdraw.torch._softmax.parameters import Parameters


def checked_weights(weight: Any, parameters: Parameters, dtype: torch.dtype) -> Tensor:
    """Return the classes' weights, shape (N,), in the dtype of the loss."""
    n_classes = len(parameters.weight)
    device = parameters.weight.device
    if not isinstance(weight, Tensor) or not weight.is_floating_point():
        raise InputError(f"weight must be a floating-point tensor, not {getattr(weight, 'dtype', type(weight))}")
    if weight.shape != (n_classes,) or weight.device != device:
        found = f"{tuple(weight.shape)} on {weight.device}"
        raise InputError(f"weight must have shape ({n_classes},), one value a class, and be on {device}, not {found}")
    return weight.to(dtype)


def weighted_losses(
    losses: Tensor, parameters: Parameters, queries: Tensor, targets: Tensor, weights: Tensor | None, smoothing: float
) -> Tensor:
    """Turn each −log P(target) into (1 − ε) w_target · (−log P(target)) + ε · mean_i(w_i · (−log P(i))).

    Since −log P(i) = −log P(target) + a_target − a_i, the mean needs only the weighted mean of the rows.
    """
    plain = losses if weights is None else losses * weights[targets]
    if not smoothing:
        return plain
    rows, biases = parameters.take_all(losses.dtype)
    shares = (torch.ones_like(biases) if weights is None else weights) / len(rows)
    with without_autocast(rows):
        mean_row = shares @ rows
    own_rows, own_biases = parameters.take(targets, losses.dtype)
    total = shares.sum()
    # An impossible target's loss is infinite already, and adding its bias would make it NaN.
    own_biases = own_biases.masked_fill(own_biases == -torch.inf, 0)
    gaps = (
        (queries.to(losses.dtype) * (total * own_rows - mean_row)).sum(1) + total * own_biases - (shares * biases).sum()
    )
    return (1 - smoothing) * plain + smoothing * (total * losses + gaps)
