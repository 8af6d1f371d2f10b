"""What the hand-written gradients share."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from softdraw._base.types import Float64

Backward = Callable[[Tensor, tuple[bool, ...]], tuple[Tensor | None, ...]]
"""Takes the result's gradient, and which inputs need theirs. Returns one for each input, or None."""


def working_dtype(queries: Tensor) -> torch.dtype:
    """Half precision cannot hold log Z to within its error."""
    return torch.promote_types(queries.dtype, torch.float32)


def records_gradient(*inputs: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(values is not None and values.requires_grad for values in inputs)


def refuse_second_derivatives() -> None:
    """Under create_graph, a second derivative must not pass for zero."""
    if torch.is_grad_enabled():
        raise NotImplementedError("softdraw's log_partition, cross_entropy and log_prob have first derivatives only")


def without_autocast(like: Tensor) -> contextlib.AbstractContextManager[Any]:
    """Keep products on this tensor's device in their own dtype. The meta device has no autocast."""
    return contextlib.nullcontext() if like.is_meta else torch.autocast(like.device.type, enabled=False)


def uncompiled(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Call `function` outside torch.compile's graph. A decorator would import the compiler for every user."""
    if torch.compiler.is_compiling():
        function = torch.compiler.disable(function)  # type: ignore[no-untyped-call]
    return function(*arguments)


def attached(values: Float64, backward_fn: Backward, queries: Tensor, *parameters: Tensor | None) -> Tensor:
    """Return `values` as a tensor whose gradients in the queries and the parameters come from `backward_fn`."""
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
