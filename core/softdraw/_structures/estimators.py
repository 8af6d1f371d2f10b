"""Unbiased score-function estimators of ∇θ E[L(X)], in NumPy alone."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.types import Float64, Int64, Seed
from softdraw._base.validate import as_count, as_real
from softdraw._structures.sampler import StructuredSampler
from softdraw._structures.traces.batch import Batch
from softdraw._structures.traces.hooks import require_room_for_draws
from softdraw._structures.traces.noise import draw_keys, perturb, repeatable, standard_gumbel

Estimator: TypeAlias = Literal["e_reinforce", "t_reinforce", "e_reinforce_plus", "t_reinforce_plus"]
ESTIMATORS: tuple[Estimator, ...] = ("e_reinforce", "t_reinforce", "e_reinforce_plus", "t_reinforce_plus")


def estimate_gradient(
    sampler: StructuredSampler,
    scores: ArrayLike,
    loss: Callable[[Int64], ArrayLike],
    *,
    estimator: Estimator = "t_reinforce_plus",
    n_samples: int = 4,
    lengths: ArrayLike | None = None,
    seed: Seed = None,
) -> Float64:
    """Return an unbiased estimate of ∇θ E[L(X)] for each input, in the shape of `scores`.

    Parameters
    ----------
    sampler
        The structure, from `softdraw.structure`.
    scores
        θ, of shape (*batch, n) or (*batch, n, n). −inf forbids a key.
    loss
        Called once, with values of shape (*batch, n_samples, ...). Returns each draw's loss, (*batch, n_samples).
    estimator
        "t_reinforce" is the mean of L · ∇log p(trace). "e_reinforce" uses ∇log p(noise), and never has less variance.
        The "_plus" forms subtract from each loss the mean of the others, and need at least two samples.
    n_samples
        The draws for each input.
    lengths, seed
        As for `StructuredSampler.sample`.

    Examples
    --------
    >>> sampler = softdraw.structure("top_k", k=1)
    >>> gradient = softdraw.estimate_gradient(sampler, [0, 0], lambda drawn: drawn[..., 0], n_samples=999, seed=0)
    >>> np.allclose(gradient, [-0.25, 0.25], atol=0.02)
    True
    """
    if not isinstance(sampler, StructuredSampler):
        raise InputError(f"sampler must come from softdraw.structure(name), not be {sampler!r}")
    n_samples = checked_sample_count(estimator, n_samples, ESTIMATORS)
    batch = sampler.as_batch(scores, lengths)
    values, score = draw_with_score(sampler, batch, estimator, n_samples, seed)
    axes = (*batch.shape, n_samples)
    losses = as_real(loss(values.reshape(axes + values.shape[1:])), "the result of loss")
    if losses.shape != axes:
        raise InputError(f"loss must return one number for each draw, in shape {axes}, not {losses.shape}")
    return weighted_score(estimator, losses.reshape(-1, n_samples), score).reshape(batch.shape + batch.event)


def checked_sample_count(estimator: str, n_samples: int, known: tuple[str, ...]) -> int:
    """Check an estimator's name, and that it has enough samples."""
    if estimator not in known:
        raise InputError(f"unknown estimator {estimator!r}: choose from {', '.join(known)}")
    return as_count(n_samples, f"n_samples of {estimator}", minimum=2 if estimator.endswith("_plus") else 1)


def draw_with_score(
    sampler: StructuredSampler, batch: Batch, estimator: str, n_samples: int, seed: Seed
) -> tuple[Int64, Float64]:
    """Return B·S values, and the gradient of the log-density of each one's trace or noise, as (B, S, K)."""
    require_room_for_draws(sampler, batch, n_samples, n_key_arrays=1 if estimator.startswith("t_") else 4)
    seed = repeatable(seed)  # the stream is read twice
    values, traces = sampler.solve_batch(batch, perturb(batch, n_samples, seed))
    if estimator.startswith("t_"):
        score = np.empty((len(traces), batch.scores.shape[1]))
        sampler.log_prob_batch(batch, traces, score)
    else:
        # The same Gumbels again: subtracting large scores from the noise would lose their digits.
        gumbel = standard_gumbel(batch, n_samples, draw_keys(seed, batch))
        score = np.where(gumbel > -np.inf, -np.expm1(-gumbel), 0.0)
    return values, score.reshape(len(batch.scores), n_samples, score.shape[1])


def weighted_score(estimator: str, losses: Float64, score: Float64) -> Float64:
    """Return the (B, K) estimate from (B, S) losses and (B, S, K) scores."""
    n_samples = losses.shape[1]
    losses = finite_losses(losses)
    if estimator.endswith("_plus"):
        weights = (losses - losses.mean(axis=1, keepdims=True)) / (n_samples - 1)
    else:
        weights = losses / n_samples
    estimate: Float64 = np.einsum("bs,bsk->bk", weights, score)
    return estimate


def finite_losses(losses: Float64) -> Float64:
    """Return the losses in float64, having checked them: one NaN would spread to every gradient."""
    if not np.isfinite(losses).all():
        raise InputError("loss returned NaN or an infinite value")
    return losses.astype(np.float64)
