"""Differentiable functions of given traces: their log-probability, and the noise behind them."""

import numpy as np
import torch
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.room import require_room
from softdraw._base.types import Array, Int64, Seed
from softdraw._structures.sampler import StructuredSampler
from softdraw._structures.traces.batch import as_trace
from softdraw._structures.traces.conditional import ConditionalNoise
from softdraw._structures.traces.likelihood import Likelihood
from softdraw._structures.traces.rounding import round_keeping_traces
from softdraw.torch._structures.derivatives import has_tangent, with_derivative
from softdraw.torch._structures.rows import SampleShape, as_float64
from softdraw.torch._structures.support import valid_rows


def checked_traces(layout: SampleShape, traces: Int64) -> Int64:
    """Return a caller's rows of traces once they are known to be safe for the kernels."""
    length = traces.shape[1]
    return as_trace(traces.reshape(*layout.batch.shape, layout.n_samples, length), layout.batch, length)[0]


def trace_log_prob(sampler: StructuredSampler, layout: SampleShape, traces: Int64) -> Tensor:
    """Return log p(trace) for checked rows."""
    batch = layout.batch
    scores = layout.scores
    if not ((scores.requires_grad and torch.is_grad_enabled()) or has_tangent(scores)):
        return layout.tensor(sampler.log_prob_batch(batch, traces))
    # Each draw's gradient is all that is kept for the backward pass. Those that will be summed stay in float64.
    dtype = layout.wide_numpy_dtype if layout.n_samples == 1 else np.float64
    require_room(len(traces) * batch.scores.shape[1] * np.dtype(dtype).itemsize // 8, len(traces), "gradients")
    slopes: Array = np.empty((len(traces), batch.scores.shape[1]), dtype)
    log_prob = sampler.log_prob_batch(batch, traces, slopes)

    def pull(gradient: Tensor) -> Tensor:
        factors = layout.rows(gradient)
        if layout.n_samples == 1:
            return layout.like_scores(factors * slopes)
        axes = (layout.n_inputs, layout.n_samples)
        return layout.like_scores(
            np.einsum("bs,bsk->bk", factors.reshape(axes), slopes.reshape(*axes, slopes.shape[1]))
        )

    return with_derivative(
        scores,
        lambda: layout.tensor(log_prob),
        pull,
        lambda tangent: layout.tensor((slopes * layout.per_draw(tangent)).sum(axis=1)),
    )


def value_log_prob(sampler: StructuredSampler, layout: SampleShape, values: Int64, *, validate: bool) -> Tensor:
    """Return log p(value) for a caller's rows. One outside the support is an error if `validate`, and else −inf."""
    batch = layout.batch

    def log_prob(rows: Int64) -> Tensor:
        if (traces := sampler.traces_of(batch, rows)) is None:
            raise NotImplementedError(
                f"{type(sampler).__name__} has no log_prob, which is a sum over traces; for a trace's, use"
                " trace_log_prob, and for an unbiased gradient of a loss, softdraw.torch.surrogate_loss"
            )
        return trace_log_prob(sampler, layout, checked_traces(layout, traces))

    try:
        return log_prob(values)
    except InputError as error:
        if validate:
            raise InputError(f"value is outside the support: {error}") from None
    # The kernels take only valid rows, so a draw stands in for each of the others.
    valid = valid_rows(sampler, batch, values)
    stand_ins = sampler.draw_batch(batch, layout.n_samples, 0)[0].reshape(values.shape)
    return log_prob(np.where(valid[:, None], values, stand_ins)).masked_fill(layout.tensor(~valid), -torch.inf)


def conditional_noise(sampler: StructuredSampler, layout: SampleShape, traces: Int64, seed: Seed) -> Tensor:
    """Return noise given checked rows of traces, in float32 or wider."""
    batch = layout.batch
    dtype = layout.wide_dtype
    drawn = ConditionalNoise(Likelihood(batch, sampler.races_batch(batch, traces)), seed)
    noise = round_keeping_traces(sampler, batch, drawn.noise, traces, layout.wide_numpy_dtype)
    return with_derivative(
        layout.scores,
        lambda: layout.tensor(noise, batch.event, dtype),
        lambda gradient: layout.per_input(drawn.pull(as_float64(layout.rows(gradient)))),
        lambda tangent: layout.tensor(drawn.push(layout.per_draw(tangent)), batch.event, dtype),
    )
