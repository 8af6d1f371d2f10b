"""Move between tensors, whose sample axes come first, and the kernels' rows, whose inputs do."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from softdraw._base.types import Array, Float64, Seed
from softdraw._base.validate import as_array
from softdraw._engine.traces.batch import Batch


class SampleShape:
    """The draws of one call: `sample_shape` of them for each input of a batch."""

    def __init__(self, batch: Batch, sample_shape: tuple[int, ...], scores: Tensor) -> None:
        self.batch, self.axes = batch, sample_shape + batch.shape
        self.n_samples, self.n_inputs = math.prod(sample_shape), len(batch.scores)
        self.dtype, self.device = scores.dtype, scores.device

    def tensor(self, rows: Array, event: tuple[int, ...] | None = None) -> Tensor:
        """Return rows as (*sample_shape, *batch, *event), with floats in the dtype of the scores."""
        event = rows.shape[1:] if event is None else event
        if self.n_samples != 1:
            rows = rows.reshape(self.n_inputs, self.n_samples, *event).swapaxes(0, 1)
        return self._moved(rows.reshape(self.axes + event))

    def rows(self, values: Any) -> Array:
        """Undo `tensor`, flattening the event."""
        array = as_array(on_cpu(values), "a tensor")
        width = math.prod(array.shape[len(self.axes) :])
        array = array.reshape(self.n_samples, self.n_inputs, width).swapaxes(0, 1)
        return array.reshape(self.n_samples * self.n_inputs, width)

    def per_input(self, rows: Float64) -> Tensor:
        """Sum (R, K) rows over the samples, into the shape of the scores."""
        if self.n_samples != 1:
            rows = rows.reshape(self.n_inputs, self.n_samples, rows.shape[1]).sum(axis=1)
        return self.like_scores(rows)

    def like_scores(self, values: Float64) -> Tensor:
        """Return (B, K) values in the shape and dtype of the scores."""
        return self._moved(values.reshape(self.batch.shape + self.batch.event))

    def _moved(self, array: Array) -> Tensor:
        dtype = self.dtype if array.dtype.kind == "f" else None
        return torch.from_numpy(array).to(self.device, dtype).contiguous()


def on_cpu(values: Any) -> Any:
    """Bring a tensor to the CPU, where the kernels run; leave anything else as it is."""
    return values.cpu() if isinstance(values, Tensor) else values


def resolve_seed(seed: Seed) -> Seed:
    """Take a missing seed from PyTorch's generator, so that `torch.manual_seed` repeats a run."""
    return int(torch.randint(2**62, (), device="cpu")) if seed is None else on_cpu(seed)


def with_gradient(source: Tensor, value: Callable[[], Tensor], pull: Callable[[Tensor], Tensor]) -> Tensor:
    """Return `value()` as a function of `source`, whose gradient `pull` gives from the result's."""
    if not (source.requires_grad and torch.is_grad_enabled()):
        return value()
    result: Tensor = _WithGradient.apply(source, value, pull)  # type: ignore[no-untyped-call]
    return result


def as_float64(rows: Array) -> Float64:
    """Return rows as the kernels take them."""
    return np.ascontiguousarray(rows, np.float64)


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, value: Callable[[], Tensor], pull: Callable[[Tensor], Tensor]) -> Tensor:
        ctx.pull = pull
        ctx.save_for_backward(source)
        return value()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        if not torch.is_grad_enabled():
            return ctx.pull(gradient), None, None
        # Under create_graph, a second derivative must fail loudly, and not pass for zero.
        return _FirstOrderOnly.apply(gradient, *ctx.saved_tensors, ctx.pull), None, None  # type: ignore[no-untyped-call]


class _FirstOrderOnly(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, source: Tensor, pull: Callable[[Tensor], Tensor]) -> Tensor:
        return pull(gradient)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> None:
        raise NotImplementedError("softdraw's structures have first derivatives only")
