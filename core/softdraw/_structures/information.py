"""Unbiased estimates of the entropy and the KL divergence of traces, and of their gradients.

By the chain rule, each is the mean over traces of Σ_s c_s, where c_s is race s's own entropy or divergence. Its
gradient is the mean of Σ_s ∇c_s + Σ_s (Σ_{t > s} c_t) · ∇log p(winner of s), since a winner decides the later races.
"""

from typing import Any, NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Float64, Seed
from softdraw._base.validate import as_count
from softdraw._structures.recursion import RecursiveSampler
from softdraw._structures.sampler import StructuredSampler
from softdraw._structures.traces.batch import Batch
from softdraw._structures.traces.cross_entropy import cross_entropy
from softdraw._structures.traces.hooks import require_room_for_draws
from softdraw._structures.traces.likelihood import Likelihood
from softdraw._structures.traces.overlap import find_overlap
from softdraw._structures.traces.weights import sum_over_races

# The most arrays with a value for each key of each draw that are alive at once. The races count their own.
_ENTROPY_ARRAYS = 4
_KL_ARRAYS = 7


class Entropy(NamedTuple):
    """An estimate of −E[log p(T)] for B inputs."""

    value: Float64  # (B,)
    gradient: Float64  # (B, K)


class Divergence(NamedTuple):
    """An estimate of E_p[log p(T) − log q(T)] for B inputs. Where it is inf, both gradients are 0."""

    value: Float64  # (B,)
    gradient: Float64  # (B, K), in p's scores
    other_gradient: Float64  # (B, K), in q's scores


def estimate_entropy(sampler: StructuredSampler, batch: Batch, n_samples: int, seed: Seed) -> Entropy:
    """Average the summed entropies of the races of `n_samples` draws."""
    n_samples = as_count(n_samples, "n_samples")
    require_room_for_draws(sampler, batch, n_samples, n_key_arrays=_ENTROPY_ARRAYS)
    p = _draw(sampler, batch, n_samples, seed)
    # A cross-entropy is least where q is p, so its gradient in q's scores adds nothing here.
    entropy = cross_entropy(p, p)
    gradient = entropy.gradient + _score_term(sampler, p, entropy.by_race, n_samples)
    return Entropy(_mean(entropy.by_race, n_samples).sum(axis=1), _mean(gradient, n_samples))


def estimate_kl(sampler: StructuredSampler, batch: Batch, other: Batch, n_samples: int, seed: Seed) -> Divergence:
    """Average the summed divergences of the races of `n_samples` draws from `batch`. Both have the same batch axes."""
    n_samples = as_count(n_samples, "n_samples")
    _require_same_sizes(batch, other)
    require_room_for_draws(sampler, batch, n_samples, n_key_arrays=_KL_ARRAYS)
    p = _draw(sampler, batch, n_samples, seed)
    overlap = find_overlap(sampler, batch, p.races, other)
    q = Likelihood(overlap.batch, overlap.races)
    # For an input whose divergence is infinite, `overlap` gives q the scores of p, so that every gradient is 0.
    cross = cross_entropy(p, q)
    entropy = cross_entropy(p, p)
    by_race = np.maximum(cross.by_race - entropy.by_race, 0.0)  # only rounding can make it negative
    gradient = cross.gradient - entropy.gradient + _score_term(sampler, p, by_race, n_samples)
    other_gradient = p.gradient() - q.gradient()  # Σ_s (q_s − p_s), since the winners cancel
    value = np.where(overlap.impossible, np.inf, _mean(by_race, n_samples).sum(axis=1))
    return Divergence(value, _mean(gradient, n_samples), _mean(other_gradient, n_samples))


def require_same_structure(sampler: StructuredSampler, other: StructuredSampler) -> None:
    """Require samplers of one class with equal attributes. Otherwise a trace does not mean the same in both."""
    if type(sampler) is not type(other):
        kinds = f"{type(sampler).__name__} and {type(other).__name__}"
        raise InputError(f"trace_kl needs two structures of the same kind, not {kinds}")
    for name in {**vars(sampler), **vars(other)}:
        option = getattr(sampler, name, None)
        other_option = getattr(other, name, None)
        if not _are_equal(option, other_option):
            values = " ".join(f"{option!r:.60} and {other_option!r:.60}".split())
            raise InputError(
                f"trace_kl needs two structures with the same {name}, not {values}; "
                "give both the same options, or the same sampler"
            )


def _are_equal(first: Any, second: Any) -> bool:
    """Compare two options, which may be or hold arrays and tensors."""
    if first is second:
        return True
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_are_equal(first[key], second[key]) for key in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_are_equal, first, second))
    if hasattr(first, "shape") or hasattr(second, "shape"):
        return np.array_equal(first, second)
    return bool(first == second)


def _require_same_sizes(batch: Batch, other: Batch) -> None:
    if batch.event != other.event:
        raise InputError(f"trace_kl needs scores of the same size, not {batch.event} and {other.event}")
    for index in np.flatnonzero(batch.lengths != other.lengths)[:1]:
        lengths = f"{batch.lengths[index]} and {other.lengths[index]}"
        raise batch.error(int(index), f"trace_kl needs two structures with the same lengths, not {lengths}")


def _draw(sampler: StructuredSampler, batch: Batch, n_samples: int, seed: Seed) -> Likelihood:
    _, traces = sampler.draw_batch(batch, n_samples, seed)
    return Likelihood(batch, sampler.races_batch(batch, traces))


def _score_term(sampler: StructuredSampler, p: Likelihood, costs: Float64, n_samples: int) -> Float64:
    """Return the (R, K) part of the gradient that comes from which races are visited, given their (R, T) costs."""
    later = np.zeros(costs.shape)
    if isinstance(sampler, RecursiveSampler):
        later[:, :-1] = np.cumsum(costs[:, :0:-1], axis=1)[:, ::-1]
    else:
        # Another algorithm may list a race before one that decided it, so every winner answers for the whole sum.
        later[:] = costs.sum(axis=1, keepdims=True)
    if n_samples > 1:
        # Subtract the mean of the other draws, which is independent of this one.
        baseline = np.repeat(_mean(later, n_samples), n_samples, axis=0)
        later = (later - baseline) * (n_samples / (n_samples - 1))
    return sum_over_races(p.races, p.chances, later, centred=True)


def _mean(rows: Float64, n_samples: int) -> Float64:
    """Average each input's rows."""
    means: Float64 = rows.reshape(len(rows) // n_samples, n_samples, rows.shape[1]).mean(axis=1)
    return means
