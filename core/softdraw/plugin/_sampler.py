"""The interface that every structure has."""

import abc
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError, PluginError
from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Float32, Float64, Int64, Seed
from softdraw._base.validate import as_count
from softdraw._engine.traces.batch import Batch, as_batch, as_indices, as_trace
from softdraw._engine.traces.conditional import ConditionalNoise
from softdraw._engine.traces.likelihood import Likelihood
from softdraw._engine.traces.noise import perturb
from softdraw._engine.traces.races import Races

Key: TypeAlias = Any  # an int i where scores are a vector, a tuple (i, j) where they are a matrix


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
        "exact": the structure's law up to float rounding.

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


class StructuredSampler(abc.ABC):
    """Exact draws of a structure by the recursive Gumbel-max trick (Struminsky et al., NeurIPS 2021).

    Each key k has a score θ_k and noise G_k = θ_k + Gumbel. An algorithm builds the structure from races, in each
    of which the best key of a set wins. The winners are the trace T. This is not the Gibbs law over structures.

    Scores have shape (..., n) or (..., n, n), and −inf forbids a key. `lengths` has the shape of the batch axes:
    an input of length m is its first m entries, or its first m rows and columns, and the rest is never read.

    A subclass supplies `run` and `races`; `RecursiveSampler` writes both from the steps of a recursion.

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

    score_ndim: ClassVar[int] = 1
    optimum: Literal["spanning_tree", "arborescence"] | None = None

    def sample(
        self, scores: ArrayLike, n_samples: int = 1, seed: Seed = None, *, lengths: ArrayLike | None = None
    ) -> StructuredDraws:
        """Draw `n_samples` independent structures for each input, exactly.

        With one int of `seed` for each input, a draw depends neither on the rest of the batch nor on padding.

        Parameters
        ----------
        scores
            Shape (*batch, n) or (*batch, n, n), which gives values of shape (*batch, n_samples, ...).
        n_samples
            The draws for each input.
        seed
            An int, a NumPy Generator, one int for each input, or None for fresh entropy.
        lengths
            The size of each input, shape (*batch). The default is n.

        Examples
        --------
        >>> softdraw.structure("permutation").sample([0, 80, 40], seed=0, lengths=2).value
        array([[ 1,  0, -1]])
        """
        batch, n_samples = self.as_batch(scores, lengths), as_count(n_samples, "n_samples")
        value, trace = self.draw_batch(batch, n_samples, seed)
        log_prob = Likelihood(batch, self.races_batch(batch, trace)).log_prob
        axes = (*batch.shape, n_samples)
        return StructuredDraws(_unflatten(value, axes), _unflatten(trace, axes), log_prob.reshape(axes))

    def solve(self, noise: ArrayLike, *, lengths: ArrayLike | None = None) -> tuple[Int64, Int64]:
        """Return the value and the trace that noise G gives. It has the shape of scores; ties go to the first key.

        Given the scores themselves, every race goes to its favourite: the usual choice at test time.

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
        likelihood, axes = self._score(self.as_batch(scores, lengths), trace)
        return likelihood.log_prob.reshape(axes)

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
        likelihood, axes = self._score(self.as_batch(scores, lengths), trace)
        return likelihood.gradient().reshape(axes + likelihood.batch.event)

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
        likelihood, axes = self._score(self.as_batch(scores, lengths), trace)
        return ConditionalNoise(likelihood, seed).noise.reshape(axes + likelihood.batch.event)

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
        values, n = as_indices(value, "value"), as_count(n, "n", minimum=0)
        shape = self.value_shape(n)
        axes = values.shape[: values.ndim - len(shape)]
        if axes + shape != values.shape:
            raise InputError(f"value must end in shape {shape} when n is {n}, not {values.shape}")
        try:
            if values.size and values.min() < -1:
                raise IndexError
            return _unflatten(self.indicators(values.reshape(math.prod(axes), *shape), n), axes)
        except IndexError:
            raise InputError(f"value holds {values.min()} to {values.max()}: out of range when n is {n}") from None

    @abc.abstractmethod
    def run(self, noise: Float64) -> tuple[ArrayLike, Sequence[Key]]:
        """Return the structure and the winners for one input's noise, unpadded, with −inf at forbidden keys.

        A key is an int i, or a tuple (i, j) if scores are a matrix. Raise `ValueError` if no structure exists.
        """

    @abc.abstractmethod
    def races(self, allowed: Array, winners: Sequence[Key]) -> Sequence[Collection[Key]]:
        """Return the keys that each winner was the best of, itself included. `allowed` is True where scores are finite.

        Raise `ValueError` if `run` cannot give these winners.
        """

    def key_mask(self, n: int) -> Array:
        """Return which entries of the scores are keys. By default all are."""
        return np.ones((n,) * self.score_ndim, np.bool_)

    def value_shape(self, n: int) -> tuple[int, ...]:
        """Return the shape that values are padded to, along their first axis. By default (n,)."""
        return (n,)

    def trace_length(self, n: int) -> int:
        """Return the most races that a draw can take. By default one for each score."""
        return int(n**self.score_ndim)

    def indicators(self, values: Int64, n: int) -> Float32:
        """Return the 0/1 form of a stack of padded values. By default a value lists flat indices into the scores."""
        dense = np.zeros((len(values), n**self.score_ndim), np.float32)
        listed = np.nonzero(values >= 0)
        dense[listed[0], values[listed]] = 1
        return dense.reshape(len(values), *(n,) * self.score_ndim)

    def is_valid(self, value: Int64, allowed: Array) -> bool:
        """Say whether one value is a structure over the allowed keys. By default only its range is checked.

        The conformance suite asks this of every draw, so answer without the algorithm that drew it.
        """
        return bool(((value >= -1) & (value < allowed.size)).all())

    def as_batch(self, scores: ArrayLike, lengths: ArrayLike | None, name: str = "scores") -> Batch:
        """Check scores, and flatten them into the rows that the batched hooks take. Provisional."""
        return as_batch(scores, name, self.score_ndim, lengths, self.key_mask)

    def _score(self, batch: Batch, trace: ArrayLike) -> tuple[Likelihood, tuple[int, ...]]:
        rows, axes = as_trace(trace, batch, self.trace_length(batch.n))
        return Likelihood(batch, self.races_batch(batch, rows)), axes

    def traces_of(self, batch: Batch, values: Int64) -> Int64 | None:
        """Return the traces of rows of values, for a structure that has only one each. Provisional."""
        return None

    def draw_batch(self, batch: Batch, n_samples: int, seed: Seed) -> tuple[Int64, Int64]:
        """Return values and traces, `n_samples` rows for each input. Override it to skip unused noise. Provisional."""
        return self.solve_batch(batch, perturb(batch, n_samples, seed))

    def solve_batch(self, batch: Batch, noise: Float64) -> tuple[Int64, Int64]:
        """Return padded values and traces: `run` on each row of noise. Override it with a kernel. Provisional."""
        values = np.full((len(noise), *self.value_shape(batch.n)), -1, np.int64)
        traces = np.full((len(noise), self.trace_length(batch.n)), -1, np.int64)
        for row in range(len(noise)):
            index = batch.owner(row, len(noise))
            try:
                value, winners = self.run(batch.crop(noise[row], index))
            except ValueError as error:
                raise batch.error(index, str(error)) from error
            self._pad(values[row], np.asarray(value), "value_shape")
            self._pad(traces[row], np.asarray(self._flat(winners, batch.n)), "trace_length")
        return values, traces

    def races_batch(self, batch: Batch, traces: Int64) -> Races:
        """Apply `races` to each row of padded traces. Override it with a kernel. Provisional."""
        sets = []
        for row, trace in enumerate(traces.tolist()):
            index = batch.owner(row, len(traces))
            winners = [key if self.score_ndim == 1 else divmod(key, batch.n) for key in trace if key >= 0]
            try:
                races = self.races(batch.allowed(index), winners)
            except ValueError as error:
                raise batch.error(index, str(error)) from error
            if len(races) != len(winners) or any(key not in race for key, race in zip(winners, races, strict=True)):
                raise impossible_trace(batch, traces, row)
            sets.append([self._flat(race, batch.n) for race in races])
        return Races.from_sets(traces, batch.scores.shape[1], sets)

    def _flat(self, keys: Collection[Key], n: int) -> list[int]:
        return list(keys) if self.score_ndim == 1 else [i * n + j for i, j in keys]

    def _pad(self, padded: Int64, part: Array, method: str) -> None:
        if part.size == 0:
            return
        if part.dtype.kind not in "iub" or part.ndim == 0 or part.shape != padded[: len(part)].shape:
            found = f"{part.dtype} of shape {part.shape}"
            raise PluginError(f"{type(self).__name__} gave {found}, but its {method} allows integers in {padded.shape}")
        padded[: len(part)] = part


def impossible_trace(batch: Batch, traces: Int64, row: int) -> InputError:
    """Return the error for a row of traces that no noise gives."""
    shown = ", ".join(map(str, traces[row, :12])) + (", ..." if traces.shape[1] > 12 else "")
    return batch.error(batch.owner(row, len(traces)), f"this structure cannot have the trace [{shown}]")


def _unflatten(rows: Array, axes: tuple[int, ...]) -> Array:
    return rows.reshape(axes + rows.shape[1:])
