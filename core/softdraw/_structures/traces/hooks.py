"""What a structure supplies, and the batched hooks that by default apply it to one input at a time."""

import abc
import math
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError, PluginError
from softdraw._base.room import is_large, require_room
from softdraw._base.types import Array, Float32, Float64, Int64, Seed
from softdraw._structures.traces.batch import Batch, as_batch
from softdraw._structures.traces.likelihood import Likelihood
from softdraw._structures.traces.noise import perturb
from softdraw._structures.traces.races import Races

Key: TypeAlias = Any  # an int i where scores are a vector, a tuple (i, j) where they are a matrix


class StructureHooks(abc.ABC):
    """The methods of `softdraw.StructuredSampler` that a subclass overrides."""

    score_ndim: ClassVar[int] = 1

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

    def run_argmax(self, scores: Float64) -> ArrayLike:
        """Return the structure of highest total score for one input. Override it to support `argmax`.

        Raise `ValueError` if no structure exists.

        Parameters
        ----------
        scores
            Shape (n,) or (n, n), unpadded, with −inf at forbidden keys.

        Examples
        --------
        >>> class Choice(softdraw.StructuredSampler):
        ...     def run(self, noise):
        ...         return [noise.argmax()], [noise.argmax()]
        ...
        ...     def races(self, allowed, winners):
        ...         return [np.flatnonzero(allowed)]
        ...
        ...     def run_argmax(self, scores):
        ...         return [scores.argmax()]
        >>> Choice().argmax([1, 3, 2])
        array([ 1, -1, -1])
        """
        raise NotImplementedError(
            f"{type(self).__name__} has no argmax, because it does not define run_argmax; for the structure in which"
            " each race goes to its highest score, use solve(scores), or greedy in PyTorch"
        )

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
        """Return the 0/1 form of a stack of padded values. `n` counts the padding.

        By default a value lists flat indices into the scores, or pairs (i, j) if the scores are a matrix.
        """
        dense = np.zeros((len(values), *(n,) * self.score_ndim), np.float32)
        if self._lists_pairs(n):
            rows, places = np.nonzero(values[..., 0] >= 0)
            dense[rows, values[rows, places, 0], values[rows, places, 1]] = 1
        else:
            listed = np.nonzero(values >= 0)
            dense.reshape(len(values), n**self.score_ndim)[listed[0], values[listed]] = 1
        return dense

    def is_valid(self, value: Int64, allowed: Array) -> bool:
        """Say whether one value is a structure over the allowed keys. By default only its range is checked.

        The conformance suite asks this of every draw, so answer without the algorithm that drew it.
        """
        return bool(((value >= -1) & (value < allowed.size)).all())

    def as_batch(self, scores: ArrayLike, lengths: ArrayLike | None, name: str = "scores") -> Batch:
        """Check scores, and flatten them into the rows that the batched hooks take. Provisional."""
        return as_batch(scores, name, self.score_ndim, lengths, self.key_mask)

    def traces_of(self, batch: Batch, values: Int64) -> Int64 | None:
        """Return the traces of rows of values, for a structure that has only one each. Provisional."""
        return None

    def draw_batch(self, batch: Batch, n_samples: int, seed: Seed) -> tuple[Int64, Int64]:
        """Return values and traces, `n_samples` rows for each input. Override it to skip unused noise. Provisional."""
        require_room_for_draws(self, batch, n_samples, n_key_arrays=1)
        return self.solve_batch(batch, perturb(batch, n_samples, seed))

    def solve_batch(self, batch: Batch, noise: Float64) -> tuple[Int64, Int64]:
        """Return padded values and traces: `run` on each row of noise. Override it with a kernel. Provisional."""
        values = np.full((len(noise), *self.value_shape(batch.n)), -1, np.int64)
        traces = np.full((len(noise), self.trace_length(batch.n)), -1, np.int64)
        self._require_nested_masks(batch)
        for row in range(len(noise)):
            index = batch.owner(row, len(noise))
            try:
                value, winners = self.run(batch.crop(noise[row], index))
            except ValueError as error:
                raise batch.error(index, str(error)) from error
            self._pad(values[row], np.asarray(value), "value_shape")
            values[row] = renumbered(self, values[row], batch.lengths[index], batch.n)
            self._pad(traces[row], np.asarray(self._flat(winners, batch.n)), "trace_length")
        return values, traces

    def argmax_batch(self, batch: Batch) -> Int64:
        """Return padded values: `run_argmax` on each input of `batch`. Override it with a kernel. Provisional.

        Examples
        --------
        >>> sampler = softdraw.structure("top_k", k=2)
        >>> sampler.argmax_batch(sampler.as_batch([1, 3, 2], None))
        array([[1, 2]])
        """
        values = np.full((len(batch.scores), *self.value_shape(batch.n)), -1, np.int64)
        self._require_nested_masks(batch)
        for index, scores in enumerate(batch.scores):
            try:
                value = self.run_argmax(batch.crop(scores, index).copy())
            except ValueError as error:
                raise batch.error(index, str(error)) from error
            self._pad(values[index], np.asarray(value), "value_shape")
            values[index] = renumbered(self, values[index], batch.lengths[index], batch.n)
        return values

    def races_batch(self, batch: Batch, traces: Int64) -> Races:
        """Apply `races` to each row of padded traces. Override it with a kernel. Provisional."""
        self._require_nested_masks(batch)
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

    def log_prob_batch(self, batch: Batch, traces: Int64, gradient: Array | None = None) -> Float64:
        """Return log p for each row of `traces` in `batch`. Override it if that needs no list of races. Provisional.

        If `gradient` is given, an (R, K) array of float32 or float64, each row's ∂ log p / ∂θ is written into it.

        Examples
        --------
        >>> sampler = softdraw.structure("top_k", k=1)
        >>> np.exp(sampler.log_prob_batch(sampler.as_batch([0, 0], None), np.array([[1]])))
        array([0.5])
        """
        likelihood = Likelihood(batch, self.races_batch(batch, traces))
        if gradient is not None:
            likelihood.gradient(out=gradient)
        return likelihood.log_prob

    def contenders_batch(self, batch: Batch) -> Array | None:
        """Return which keys of `batch` win a race in some trace, as (B, K), or None if that is not known. Provisional.

        With it, `trace_kl` finds an infinite divergence even if no draw reaches the race that makes it so. It is
        needed only if an allowed key runs in some draws and not in others.

        Examples
        --------
        >>> sampler = softdraw.structure("arborescence", single_root=True)
        >>> sampler.contenders_batch(sampler.as_batch(np.zeros((2, 2)), None))
        array([[False,  True, False, False]])
        """
        return None

    def _lists_pairs(self, n: int) -> bool:
        return self.score_ndim == 2 and self.value_shape(n)[1:] == (2,)

    def _require_nested_masks(self, batch: Batch) -> None:
        """A batch is masked at its padded size, which must leave each input the keys that it has alone."""
        for length in set(batch.lengths.tolist()) - {batch.n}:
            corner = self.key_mask(batch.n)[(slice(length),) * self.score_ndim]
            if not np.array_equal(corner, self.key_mask(length)):
                raise PluginError(
                    f"{type(self).__name__} cannot take lengths: key_mask({length}) differs from the start of "
                    f"key_mask({batch.n})"
                )

    def _flat(self, keys: Collection[Key], n: int) -> list[int]:
        return list(keys) if self.score_ndim == 1 else [i * n + j for i, j in keys]

    def _pad(self, padded: Int64, part: Array, method: str) -> None:
        if part.size == 0:
            return
        if part.dtype.kind not in "iub" or part.ndim == 0 or part.shape != padded[: len(part)].shape:
            found = f"{part.dtype} of shape {part.shape}"
            raise PluginError(f"{type(self).__name__} gave {found}, but its {method} allows integers in {padded.shape}")
        padded[: len(part)] = part


def require_room_for_draws(sampler: StructureHooks, batch: Batch, n_samples: int, *, n_key_arrays: int = 0) -> None:
    """Require memory for each draw's value, trace and log p, and for `n_key_arrays` arrays like its scores."""
    results = math.prod(sampler.value_shape(batch.n)) + sampler.trace_length(batch.n) + 1
    n_draws = max(len(batch.scores), 1) * n_samples  # NumPy refuses a huge axis even in an empty array
    require_room(n_draws * (results + n_key_arrays * batch.scores.shape[1]), n_draws, "draws")


def dense_forms(sampler: StructureHooks, values: Int64, n: int, *, n_copies: int = 1) -> Float32:
    """Return `indicators`, having required memory for `n_copies` of the result."""
    if is_large(n_copies * max(len(values), 1) * n * n):
        require_room(n // 2, n, "entries of a dense form")
        n_entries = len(values) * math.prod(sampler.indicators(values[:0], n).shape[1:])
        require_room(n_copies * n_entries // 2, n_entries, "entries of dense forms")
    return sampler.indicators(values, n)


def renumbered(sampler: StructureHooks, value: Int64, old_n: int, new_n: int) -> Int64:
    """Return a value for scores that are padded, or cropped, from `old_n` to `new_n`.

    Only flat indices into a matrix change, and a structure with a dense form of its own is not taken to list those.
    A cell that is cropped away gets an index past the last one.
    """
    has_default_form = type(sampler).indicators is StructureHooks.indicators
    if sampler.score_ndim == 1 or not has_default_form or sampler._lists_pairs(new_n) or old_n in (0, new_n):
        return value
    i, j = np.divmod(value, old_n)
    indices = np.where(j < new_n, i * new_n + j, new_n * new_n)
    return np.where(value < 0, value, indices)


def impossible_trace(batch: Batch, traces: Int64, row: int) -> InputError:
    """Return the error for a row of traces that no noise gives."""
    shown = ", ".join(map(str, traces[row, :12])) + (", ..." if traces.shape[1] > 12 else "")
    return batch.error(batch.owner(row, len(traces)), f"this structure cannot have the trace [{shown}]")
