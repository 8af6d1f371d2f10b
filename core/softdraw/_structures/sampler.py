"""The interface that every structure has."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.results import Estimate, Guarantee
from softdraw._base.room import require_room
from softdraw._base.types import Array, Float32, Float64, Int64, Seed
from softdraw._base.validate import as_count
from softdraw._structures.traces.batch import Batch, as_indices, as_trace
from softdraw._structures.traces.conditional import ConditionalNoise
from softdraw._structures.traces.hooks import Key as Key
from softdraw._structures.traces.hooks import StructureHooks, dense_forms, require_room_for_draws
from softdraw._structures.traces.likelihood import Likelihood
from softdraw._structures.traces.marginals import estimate_marginals
from softdraw._structures.traces.noise import WIDEST_SPAN
from softdraw._structures.traces.rounding import round_keeping_traces


@dataclass(frozen=True, eq=False)
class StructuredDraws:
    """Structures drawn by a `StructuredSampler`. Each array starts with the batch axes, then the sample axis.

    Attributes
    ----------
    value
        The structures, padded with −1.
    trace
        The winner of each race in turn, as a flat index into one input's scores, padded with −1.
    trace_log_prob
        log p(trace). Where several traces give one structure, this is only a lower bound on log p(structure).
    guarantee
        "exact": the structure's distribution up to float rounding.

    Examples
    --------
    >>> draws = softdraw.structure("top_k", k=2).sample(np.zeros((5, 3)), 4, seed=0)
    >>> draws.value.shape, draws.trace_log_prob.shape, draws.guarantee
    ((5, 4, 2), (5, 4), 'exact')
    """

    value: Int64
    trace: Int64
    trace_log_prob: Float64
    guarantee: Guarantee = "exact"


class StructuredSampler(StructureHooks):
    """Exact draws of a structure by the recursive Gumbel-max trick (Struminsky et al., NeurIPS 2021).

    Each key k has a score θ_k and noise G_k = θ_k + Gumbel. An algorithm builds the structure from races, in each
    of which the best key of a set wins. The winners are the trace T. This is not the Gibbs distribution over
    structures.

    Scores have shape (..., n) or (..., n, n), and −inf forbids a key. `lengths` has the shape of the batch axes:
    an input of length m is its first m entries, or its first m rows and columns, and the rest is never read.

    A subclass supplies `run` and `races`; `RecursiveSampler` writes both from the steps of a recursion. To
    support `argmax`, it also supplies `run_argmax`.

    Attributes
    ----------
    score_ndim
        1 if one input's scores are a vector, 2 if they are a square matrix.
    optimum
        "spanning_tree" or "arborescence" if the structure is the one of least Σ exp(−G). The conformance suite
        then compares it with an independent solver.

    Examples
    --------
    >>> sampler = softdraw.structure("top_k", k=2)
    >>> isinstance(sampler, softdraw.StructuredSampler), sampler.value_shape(5)
    (True, (2,))
    """

    optimum: Literal["spanning_tree", "arborescence"] | None = None

    def sample(
        self, scores: ArrayLike, n_samples: int = 1, seed: Seed = None, *, lengths: ArrayLike | None = None
    ) -> StructuredDraws:
        """Draw `n_samples` independent structures for each input, exactly.

        With one int of `seed` for each input, a draw depends neither on the rest of the batch nor on padding.
        One int gives independent draws for different scores, so it can be used again after forbidding what it drew.

        Parameters
        ----------
        scores
            Shape (*batch, n) or (*batch, n, n), which gives values of shape (*batch, n_samples, ...).
        n_samples
            The draws for each input. More than fit in memory is an error.
        seed
            An int, a NumPy Generator, one int for each input, or None for fresh entropy.
        lengths
            The size of each input, shape (*batch). The default is n.

        Examples
        --------
        >>> softdraw.structure("permutation").sample([0, 80, 40], seed=0, lengths=2).value
        array([[ 1,  0, -1]])
        """
        batch = self.as_batch(scores, lengths)
        n_samples = as_count(n_samples, "n_samples")
        require_room_for_draws(self, batch, n_samples)
        value, trace = self.draw_batch(batch, n_samples, seed)
        log_prob = self.log_prob_batch(batch, trace)
        axes = (*batch.shape, n_samples)
        return StructuredDraws(_unflatten(value, axes), _unflatten(trace, axes), log_prob.reshape(axes))

    def solve(self, noise: ArrayLike, *, lengths: ArrayLike | None = None) -> tuple[Int64, Int64]:
        """Return the value and the trace that noise G gives. It has the shape of scores; ties go to the first key.

        Given the scores themselves, every race goes to its highest score. For the highest total, see `argmax`.

        Parameters
        ----------
        noise
            Shape (*batch, n) or (*batch, n, n), with −inf at forbidden keys.
        lengths
            As for `sample`.

        Examples
        --------
        >>> softdraw.structure("top_k", k=2).solve([1, 3, 2])
        (array([1, 2]), array([1, 2]))
        """
        batch = self.as_batch(noise, lengths, "noise")
        value, trace = self.solve_batch(batch, batch.scores)
        return _unflatten(value, batch.shape), _unflatten(trace, batch.shape)

    def argmax(self, scores: ArrayLike, *, lengths: ArrayLike | None = None) -> Int64:
        """Return the structure X of highest total score, Σ_{k in X} θ_k, exactly. It need not be the likeliest draw.

        Subsets and rankings list their items by falling score. A binary tree, and a plugin's structure that does not
        define `run_argmax`, raise `NotImplementedError`.

        Parameters
        ----------
        scores
            Shape (*batch, n) or (*batch, n, n), which gives values of shape (*batch, ...).
        lengths
            As for `sample`.

        Examples
        --------
        >>> matchings, scores = softdraw.structure("matching"), [[3, 2], [2, 0]]
        >>> matchings.argmax(scores), matchings.solve(scores)[0]
        (array([1, 0]), array([0, 1]))
        """
        batch = self.as_batch(scores, lengths)
        return _unflatten(self.argmax_batch(batch), batch.shape)

    def marginals(
        self, scores: ArrayLike, n_samples: int = 1000, seed: Seed = None, *, lengths: ArrayLike | None = None
    ) -> Estimate:
        """Estimate each item's or edge's probability of being drawn, E[to_dense(X)], with a standard error.

        `value` is c / N for an entry that c of N draws hold, which is unbiased. `stderr` is √(p(1 − p) / N) at
        p = (c + 2) / (N + 4), so an entry that was never drawn does not pass for an impossible one. Both have the
        batch axes, then the shape of the dense form.

        The guarantee is "approximate", as for any simulation. From 30 draws up, whatever an entry's probability, it is
        within two standard errors of `value` at least 90% of the time.

        Parameters
        ----------
        scores, seed, lengths
            As for `sample`.
        n_samples
            N, the draws for each input: at most 10¹⁰. Memory does not grow with it.

        Examples
        --------
        >>> estimate = softdraw.structure("top_k", k=1).marginals(np.log([1, 4]), 10_000, seed=0)
        >>> estimate.value.round(1), estimate.stderr.round(3)
        (array([0.2, 0.8]), array([0.004, 0.004]))
        """
        return estimate_marginals(self, self.as_batch(scores, lengths), n_samples, seed)

    def trace_log_prob(self, scores: ArrayLike, trace: ArrayLike, *, lengths: ArrayLike | None = None) -> Float64:
        """Return log p(T) = Σ_races (θ_winner − logsumexp θ over the race), which is not log p(structure).

        `trace` has the batch axes, any sample axes, then the races. The result has all but the last of these.

        Parameters
        ----------
        scores, lengths
            As for `sample`.
        trace
            Shape (*batch, *samples, races), as in `StructuredDraws`.

        Examples
        --------
        >>> print(np.exp(softdraw.structure("top_k", k=1).trace_log_prob([0, 0, 0, 0], [2])).round(3))
        0.25
        """
        batch, rows, axes = self._checked_traces(scores, trace, lengths)
        return self.log_prob_batch(batch, rows).reshape(axes)

    def trace_log_prob_grad(self, scores: ArrayLike, trace: ArrayLike, *, lengths: ArrayLike | None = None) -> Float64:
        """Return ∂ log p(T) / ∂θ_k = 1[k won] − Σ_{races of k} λ_k / Λ, with λ = exp θ and Λ a race's total.

        Its shape is the batch and sample axes of `trace`, then one input's. It is 0 for forbidden and unread entries.

        Parameters
        ----------
        scores, trace, lengths
            As for `trace_log_prob`.

        Examples
        --------
        >>> softdraw.structure("top_k", k=1).trace_log_prob_grad([0, 0], [1])
        array([-0.5,  0.5])
        """
        batch, rows, axes = self._checked_traces(scores, trace, lengths)
        require_room(len(rows) * batch.scores.shape[1], len(rows), "gradients")
        gradient = np.empty((len(rows), batch.scores.shape[1]))
        self.log_prob_batch(batch, rows, gradient)
        return gradient.reshape(axes + batch.event)

    def conditional_noise(
        self, scores: ArrayLike, trace: ArrayLike, seed: Seed = None, *, lengths: ArrayLike | None = None
    ) -> Float64:
        """Draw G = scores + Gumbel exactly, given that it yields `trace`.

        Its shape is the batch and sample axes of `trace`, then one input's. Forbidden and unread entries get −inf.

        Parameters
        ----------
        scores, trace, lengths
            As for `trace_log_prob`.
        seed
            As for `sample`.

        Examples
        --------
        >>> sampler = softdraw.structure("top_k", k=2)
        >>> sampler.solve(sampler.conditional_noise([0, 0, 0], [2, 0], seed=0))[1]
        array([2, 0])
        """
        batch, rows, axes = self._checked_traces(scores, trace, lengths)
        likelihood = Likelihood(batch, self.races_batch(batch, rows))
        noise = ConditionalNoise(likelihood, seed).noise
        # Beside scores this large, even float64 rounds different noise to the same value.
        if batch.widest > WIDEST_SPAN or np.abs(batch.top).max(initial=0) > WIDEST_SPAN:
            noise = round_keeping_traces(self, batch, noise, rows, np.float64)
        return noise.reshape(axes + batch.event)

    def to_dense(self, value: ArrayLike, n: int) -> Float32:
        """Return values, with any leading axes, as arrays of 0 and 1. `n` is the last axis of the scores.

        Parameters
        ----------
        value
            Shape (..., *value_shape(n)), padded with −1.
        n
            The size of one input, with its padding.

        Examples
        --------
        >>> softdraw.structure("top_k", k=2).to_dense([2, 0], 3)
        array([1., 0., 1.], dtype=float32)
        """
        values = as_indices(value, "value")
        n = as_count(n, "n", minimum=0)
        shape = self.value_shape(n)
        axes = values.shape[: values.ndim - len(shape)]
        if axes + shape != values.shape:
            raise InputError(f"value must end in shape {shape} when n is {n}, not {values.shape}")
        try:
            if values.size and values.min() < -1:
                raise IndexError
            return _unflatten(dense_forms(self, values.reshape(math.prod(axes), *shape), n), axes)
        except IndexError:
            raise InputError(f"value holds {values.min()} to {values.max()}: out of range when n is {n}") from None

    def _checked_traces(
        self, scores: ArrayLike, trace: ArrayLike, lengths: ArrayLike | None
    ) -> tuple[Batch, Int64, tuple[int, ...]]:
        batch = self.as_batch(scores, lengths)
        return batch, *as_trace(trace, batch, self.trace_length(batch.n))


def _unflatten(rows: Array, axes: tuple[int, ...]) -> Array:
    return rows.reshape(axes + rows.shape[1:])
