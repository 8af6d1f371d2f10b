"""Give a kernel's result its first derivative, in reverse and forward mode, and refuse every higher one."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad

LinearMap: TypeAlias = Callable[[Tensor], Tensor]
NO_FORWARD_MODE = "the estimator 'relax' has no forward mode; use backward(), or another estimator"
_FIRST_ORDER_ONLY = "softdraw's structures have first derivatives only"


def with_derivative(source: Tensor, value: Callable[[], Tensor], pull: LinearMap, push: LinearMap | None) -> Tensor:
    """Return `value()` as a function of `source`.

    `pull` gives the source's gradient from the result's, and `push` the result's tangent from the source's.
    """
    primal, tangent = forward_ad.unpack_dual(source)  # type: ignore[no-untyped-call]
    if tangent is None:
        return _with_gradient(source, value, pull)
    if push is None:
        raise NotImplementedError(NO_FORWARD_MODE)

    def pull_without_tangent(gradient: Tensor) -> Tensor:
        # While the tangent lives, the gradient would need one too, and that is a second derivative.
        if has_tangent(source):
            raise NotImplementedError(_FIRST_ORDER_ONLY)
        return pull(gradient)

    result = _with_gradient(primal, value, pull_without_tangent)
    dual: Tensor = forward_ad.make_dual(result, _FirstOrderOnly.apply(tangent, primal, push))  # type: ignore[no-untyped-call]
    return dual


def has_tangent(tensor: Tensor) -> bool:
    """Say whether forward-mode differentiation is following this tensor."""
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def _with_gradient(source: Tensor, value: Callable[[], Tensor], pull: LinearMap) -> Tensor:
    if not (source.requires_grad and torch.is_grad_enabled()):
        return value()
    result: Tensor = _WithGradient.apply(source, value, pull)  # type: ignore[no-untyped-call]
    return result


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, value: Callable[[], Tensor], pull: LinearMap) -> Tensor:
        ctx.pull = pull
        ctx.save_for_backward(source)
        return value()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        if has_tangent(gradient):
            raise NotImplementedError(_FIRST_ORDER_ONLY)
        if not torch.is_grad_enabled():
            return ctx.pull(gradient), None, None
        # Under create_graph, a second derivative must fail loudly, and not pass for zero.
        return _FirstOrderOnly.apply(gradient, *ctx.saved_tensors, ctx.pull), None, None  # type: ignore[no-untyped-call]


class _FirstOrderOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, vector: Tensor, source: Tensor, derivative: LinearMap) -> Tensor:
        return derivative(vector)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> None:
        raise NotImplementedError(_FIRST_ORDER_ONLY)
