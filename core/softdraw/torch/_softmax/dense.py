"""log Z and the cross-entropy from every logit. It runs on any device."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from softdraw._base.errors import InputError
from softdraw.torch._softmax.autograd import without_autocast, working_dtype
from softdraw.torch._softmax.narrowing import Narrowing
from softdraw.torch._softmax.parameters import Parameters

_LOGITS_AT_ONCE = 1 << 26


def no_mass(dtype: torch.dtype) -> float:
    """Return what stands for −inf in a sum of exponentials that may have no other term, and so a NaN gradient."""
    return torch.finfo(dtype).min / 4


def in_full(parameters: Parameters, queries: Tensor, targets: Tensor | None, narrowing: Narrowing | None) -> Tensor:
    """Return log Z, less any target's logit, shape (B,). A few queries go at a time, so that evaluation fits memory."""
    dtype = working_dtype(queries)
    if not len(queries):
        no_rows, no_offsets = parameters.take(torch.arange(0, device=queries.device), dtype)
        return functional.linear(queries.to(dtype), no_rows, no_offsets).sum(1).to(dtype)
    rows, biases = parameters.take_all(dtype)
    step = max(_LOGITS_AT_ONCE // len(rows), 1)
    results = []
    with without_autocast(queries):
        for first in range(0, len(queries), step):
            some = slice(first, first + step)
            logits = functional.linear(queries[some].to(dtype), rows, None if parameters.bias is None else biases)
            require_finite_rows(rows, logits.detach()[0])
            if narrowing is not None:
                logits = logits * torch.from_numpy(narrowing.scales[some, None]).to(logits)
                # Boosts are constants, and a barred class has no share of the gradient, so autograd need see neither.
                for at, own in enumerate(logits.detach().clamp_(min=no_mass(dtype)), first):
                    narrowing.apply(own, at, None, no_mass(dtype))
            if targets is None:
                results.append(logits.logsumexp(1))
            else:
                results.append(functional.cross_entropy(logits, targets[some], reduction="none"))
    return torch.cat(results)


def pytorchs_loss(
    parameters: Parameters,
    queries: Tensor,
    target: Any,
    class_weights: Tensor | None,
    ignore_index: Any,
    reduction: str,
    smoothing: float,
) -> Tensor | None:
    """Return PyTorch's own loss for a CPU batch. On a small layer, our checks would take longer than it does.

    None means that the call is unusual, or that something is wrong, and so it needs those checks after all.
    """
    weight = parameters.weight
    n_classes = weight.shape[0]
    is_usual = (
        isinstance(target, Tensor)
        and target.is_cpu
        and target.dtype == torch.int64
        and target.shape == queries.shape[:-1]
        and weight.dtype == queries.dtype
        and weight.dtype in (torch.float32, torch.float64)
        and target.numel() * n_classes <= _LOGITS_AT_ONCE
        and not (parameters.sparse_weight or parameters.sparse_bias or torch.is_autocast_enabled("cpu"))
    )
    if not is_usual:
        return None
    is_flat = target.ndim == 1
    targets = target if is_flat else target.reshape(-1)
    # A NaN in any other query shows in the loss, but that of an ignored one would reach only the rows' gradient.
    if ignore_index in targets.tolist() and not math.isfinite(queries.detach().sum()):
        return None
    logits = functional.linear(queries, weight, parameters.bias)
    try:
        loss = functional.cross_entropy(
            logits if is_flat else logits.reshape(-1, n_classes),
            targets,
            class_weights,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=smoothing,
        )
    except IndexError:
        return None
    if reduction == "none":
        return loss.reshape(target.shape) if math.isfinite(loss.detach().sum()) else None
    return loss if math.isfinite(loss.item()) else None


def require_finite_rows(weight: Tensor, logits: Tensor, classes: Tensor | None = None) -> None:
    """A row that is not finite spoils any query's logit, so one query's `logits` say which `classes` to look at."""
    if not logits.is_cpu or torch.compiler.is_compiling() or math.isfinite(logits.sum()):
        return
    places = (~logits.isfinite()).nonzero()[:, 0]
    suspects = places if classes is None else classes[places]
    faulty = suspects[~weight[suspects].isfinite().all(1)]
    if len(faulty):
        raise InputError(f"the layer's weight row {int(faulty[0])} holds NaN or an infinite value")
