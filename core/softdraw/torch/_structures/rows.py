"""Move between tensors, whose sample axes come first, and the kernels' rows, whose inputs do."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.room import require_room
from softdraw._base.types import Array, Float64
from softdraw._base.validate import as_count
from softdraw._structures.traces.batch import Batch
from softdraw.torch._structures.derivatives import with_derivative
from softdraw.torch._tensors import as_numpy


class SampleShape:
    """The draws of one call: `sample_shape` of them for each input of a batch.

    Attributes
    ----------
    scores
        The scores that `batch` was read from, which results are differentiable in.
    """

    def __init__(self, batch: Batch, sample_shape: Sequence[int], scores: Tensor) -> None:
        if not isinstance(sample_shape, Sequence):
            raise InputError(f"sample_shape must be a tuple, such as (4,), not {sample_shape!r}")
        sizes = tuple(as_count(size, "a sample size", 0) for size in sample_shape)
        # An axis of 0 does not make a huge one beside it possible.
        n_draws = math.prod(max(size, 1) for size in sizes + batch.shape)
        require_room(n_draws, n_draws, "draws")
        self.batch = batch
        self.scores = scores
        self.axes = sizes + batch.shape
        self.n_samples = math.prod(sizes)
        self.n_inputs = len(batch.scores)
        self.dtype = scores.dtype
        self.device = scores.device

    @property
    def wide_dtype(self) -> torch.dtype:
        """The dtype of the scores, or float32 if that is wider."""
        return torch.float64 if self.dtype == torch.float64 else torch.float32

    @property
    def wide_numpy_dtype(self) -> type:
        """`wide_dtype`, as NumPy names it."""
        return np.float64 if self.dtype == torch.float64 else np.float32

    def tensor(self, rows: Array, event: tuple[int, ...] | None = None, dtype: torch.dtype | None = None) -> Tensor:
        """Return rows as (*sample_shape, *batch, *event), with floats in `dtype`, or else in that of the scores."""
        event = rows.shape[1:] if event is None else event
        if self.n_samples != 1:
            if self.n_inputs != 1:  # swapping the axes then makes a copy
                require_room(rows.size, len(rows), "draws")
            rows = rows.reshape(self.n_inputs, self.n_samples, *event).swapaxes(0, 1)
        return self._moved(rows.reshape(self.axes + event), dtype or self.dtype)

    def rows(self, values: Tensor | Array) -> Array:
        """Undo `tensor`, flattening the event."""
        array = as_numpy(values) if isinstance(values, Tensor) else values
        width = math.prod(array.shape[len(self.axes) :])
        if self.n_samples != 1:
            array = array.reshape(self.n_samples, self.n_inputs, width).swapaxes(0, 1)
        return array.reshape(self.n_samples * self.n_inputs, width)

    def per_input(self, rows: Float64) -> Tensor:
        """Sum (R, K) rows over the samples, into the shape of the scores."""
        if self.n_samples != 1:
            rows = rows.reshape(self.n_inputs, self.n_samples, rows.shape[1]).sum(axis=1)
        return self.like_scores(rows)

    def per_draw(self, tangent: Tensor) -> Float64:
        """Repeat a tangent of the scores into (R, K) rows, with 0 at the entries that are never read."""
        flat = as_float64(as_numpy(tangent)).reshape(self.batch.scores.shape)
        return np.repeat(np.where(self.batch.scores > -np.inf, flat, 0.0), self.n_samples, axis=0)

    def like_scores(self, values: Array) -> Tensor:
        """Return (B, K) values in the shape and dtype of the scores."""
        return self._moved(values.reshape(self.batch.shape + self.batch.event), self.dtype)

    def zeros_with_gradient(self, estimate: Tensor) -> Tensor:
        """Return zeros in the batch's shape whose gradient is `estimate`. Multiplying by scores of −inf gives NaN."""
        shape = self.batch.shape
        ndim = len(self.batch.event)
        return with_derivative(
            self.scores,
            lambda: self.scores.new_zeros(shape),
            lambda gradient: gradient.reshape(shape + (1,) * ndim) * estimate,
            lambda tangent: (tangent.masked_fill(estimate == 0, 0) * estimate).flatten(-ndim).sum(-1),
        )

    def _moved(self, array: Array, dtype: torch.dtype) -> Tensor:
        # Each PyTorch call costs microseconds even when it has nothing to do, and a small draw makes many.
        if array.dtype == np.float64 and dtype == torch.float32:
            with np.errstate(over="ignore"):
                array = array.astype(np.float32, order="C")
        tensor = torch.from_numpy(array if array.flags.c_contiguous else array.copy())
        if array.dtype.kind == "f" and tensor.dtype != dtype:
            tensor = tensor.to(dtype)
        return tensor if self.scores.is_cpu else tensor.to(self.device)


def broadcast_rows(
    batch: Batch, scores: Tensor, values: Array, name: str, event: tuple[int, ...]
) -> tuple[SampleShape, Array]:
    """Broadcast the leading axes of `values` and the batch axes against each other; return a copy of the rows."""
    leading = values.shape[: max(values.ndim - len(event), 0)]
    if leading + event != values.shape:
        raise InputError(f"{name} must end in shape {event}, not {values.shape}")
    try:
        axes = np.broadcast_shapes(leading, batch.shape)
    except ValueError:
        raise InputError(f"{name} has leading axes {leading}, which do not broadcast with {batch.shape}") from None
    n_entries = math.prod(axes + event)
    require_room(n_entries, n_entries, f"entries of {name}")
    n_sample_axes = len(axes) - len(batch.shape)
    if (shape := axes[n_sample_axes:]) != batch.shape:
        scores = scores.expand(shape + batch.event)
        batch = batch.broadcast(shape)
    layout = SampleShape(batch, axes[:n_sample_axes], scores)
    return layout, np.array(layout.rows(np.broadcast_to(values, axes + event)), order="C")


def as_float64(rows: Array) -> Float64:
    """Return rows as the kernels take them."""
    return np.ascontiguousarray(rows, np.float64)
