"""Gradient estimators as surrogate losses."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from softdraw._base.errors import InputError
from softdraw._base.types import Seed
from softdraw._structures.estimators import (
    ESTIMATORS,
    Estimator,
    checked_sample_count,
    draw_with_score,
    finite_losses,
    weighted_score,
)
from softdraw._structures.traces.conditional import ConditionalNoise
from softdraw._structures.traces.likelihood import Likelihood
from softdraw._structures.traces.noise import seed_keys
from softdraw.torch._structures.critic_training import own_parameters, zeros_that_train
from softdraw.torch._structures.derivatives import NO_FORWARD_MODE, has_tangent, with_derivative
from softdraw.torch._structures.distribution import Structure, draw_rows, layout_of
from softdraw.torch._structures.rows import SampleShape, as_float64
from softdraw.torch._tensors import resolve_seed


def surrogate_loss(
    distribution: Structure,
    loss: Callable[[Tensor], Tensor],
    *,
    estimator: Estimator | Literal["relax"] = "t_reinforce_plus",
    n_samples: int = 4,
    critic: Callable[[Tensor], Tensor] | None = None,
    seed: Seed = None,
) -> Tensor:
    """Return each input's mean loss over fresh draws, such that `backward()` gives an unbiased gradient of E[L(X)].

    The result has the shape of the batch axes; reduce it as any other loss. Parameters that `loss` uses get their
    ordinary gradient.

    Parameters
    ----------
    distribution
        The distribution of X, such as a `TopK`. Its scores get the gradient.
    loss
        Called once, with values of shape (n_samples, *batch, ...). Returns each draw's loss, (n_samples, *batch).
    estimator
        One of `softdraw.estimate_gradient`'s, or "relax": (L − c(G̃)) · ∇log p(T) − ∇c(G̃) + ∇c(G), where G is the
        noise behind the trace T and G̃ is fresh noise given T. It is unbiased for any critic c.
    n_samples
        The draws for each input.
    critic
        For "relax" only, such as a `RelaxCritic`. Maps noise (n_samples, *scores.shape), with 0 at forbidden entries,
        to (n_samples, *batch), each draw by itself. `backward()` trains it to cut the estimate's variance. That
        gradient goes only to its own parameters: those on which neither the scores nor the loss depend.
    seed
        An int, a NumPy Generator or one int for each input. With None it comes from PyTorch's generator.

    Examples
    --------
    >>> scores = torch.zeros(2, requires_grad=True)
    >>> top = softdraw.torch.TopK(scores, 1)
    >>> surrogate_loss(top, lambda drawn: drawn[..., 0], n_samples=999, seed=0).backward()
    >>> np.allclose(scores.grad, [-0.25, 0.25], atol=0.02)
    True
    """
    if not isinstance(distribution, Structure):
        raise InputError(f"distribution must be a softdraw.torch structure, not a {type(distribution).__name__}")
    n_samples = checked_sample_count(estimator, n_samples, (*ESTIMATORS, "relax"))
    if (estimator == "relax") != (critic is not None):
        raise InputError("the estimator 'relax' needs a critic, and no other estimator takes one")
    layout = layout_of(distribution, (n_samples,))
    seed = resolve_seed(seed)
    if critic is not None:
        return _relax(distribution, layout, loss, critic, seed)
    values, score = draw_with_score(distribution.sampler, layout.batch, estimator, n_samples, seed)
    losses = _per_draw(loss(layout.tensor(values)), layout, "loss")
    estimate = weighted_score(estimator, layout.rows(losses).reshape(-1, n_samples), score)
    return losses.mean(0) + layout.zeros_with_gradient(layout.like_scores(estimate))


def _relax(
    distribution: Structure,
    layout: SampleShape,
    loss: Callable[[Tensor], Tensor],
    critic: Callable[[Tensor], Tensor],
    seed: Seed,
) -> Tensor:
    if has_tangent(distribution.scores):
        raise NotImplementedError(NO_FORWARD_MODE)
    sampler = distribution.sampler
    batch = layout.batch
    values, traces = draw_rows(sampler, layout, seed)
    losses = _per_draw(loss(layout.tensor(values)), layout, "loss")
    finite_losses(layout.rows(losses))
    if not torch.is_grad_enabled():
        return losses.mean(0)

    # Noise given the trace has the distribution of the noise that made the trace, so one kernel draws both.
    likelihood = Likelihood(batch, sampler.races_batch(batch, traces))
    event = batch.event
    original, fresh = (
        ConditionalNoise(likelihood, _derived_seed(seed, layout, name)) for name in ("original", "fresh")
    )
    allowed = layout.tensor(original.noise > -np.inf, event)
    dtype = _noise_dtype(critic, layout)

    noises = [
        layout.tensor(drawn.noise, event, dtype).masked_fill(~allowed, 0).requires_grad_()
        for drawn in (original, fresh)
    ]

    def critic_with_slope(noise: Tensor) -> tuple[Tensor, Tensor]:
        prediction = _per_draw(critic(noise), layout, "critic")
        if not prediction.requires_grad:
            return prediction, torch.zeros_like(noise)
        (slope,) = torch.autograd.grad(prediction.sum(), noise, create_graph=True, materialize_grads=True)
        return prediction, slope.masked_fill(~allowed, 0)

    (_, original_slope), (prediction, fresh_slope) = map(critic_with_slope, noises)
    advantage = (losses.detach() - prediction).reshape(layout.axes + (1,) * len(event))
    through_fresh = with_derivative(
        fresh_slope,
        lambda: layout.tensor(fresh.pull(as_float64(layout.rows(fresh_slope))), event, dtype),
        lambda gradient: layout.tensor(fresh.push(as_float64(layout.rows(gradient))), event, dtype),
        None,
    )
    estimates = advantage * layout.tensor(likelihood.gradient(), event, dtype) - through_fresh + original_slope
    # The estimate's mean does not depend on the critic, so its squared norm has the variance's gradient.
    squared_norm = estimates.square().flatten(-len(event)).sum(-1).mean(0)
    for_critic = zeros_that_train(squared_norm, own_parameters(prediction, distribution.scores, losses, *noises))
    return losses.mean(0) + layout.zeros_with_gradient(estimates.detach().mean(0)) + for_critic.to(losses.dtype)


def _noise_dtype(critic: Callable[[Tensor], Tensor], layout: SampleShape) -> torch.dtype:
    """Return float32 or wider for a module whose parameters are. Any other critic may need the scores' own dtype."""
    dtypes = {parameter.dtype for parameter in critic.parameters()} if isinstance(critic, torch.nn.Module) else set()
    return layout.wide_dtype if dtypes == {layout.wide_dtype} else layout.dtype


def _derived_seed(seed: Seed, layout: SampleShape, name: str) -> Seed:
    keys = seed_keys(seed, layout.batch, name).tolist()
    branched: Seed = keys[0] if len(keys) == 1 else keys
    return branched


def _per_draw(result: Any, layout: SampleShape, name: str) -> Tensor:
    if not isinstance(result, Tensor) or tuple(result.shape) != layout.axes:
        found = tuple(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise InputError(
            f"{name} must return a tensor with a number for each draw, in shape {layout.axes}, not {found}"
        )
    return result if result.is_floating_point() else result.to(layout.dtype)
