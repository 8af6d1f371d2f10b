"""Structures as distributions in the manner of `torch.distributions`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.distributions import Distribution, constraints

from softdraw._base.errors import InputError
from softdraw._base.results import Guarantee
from softdraw._base.types import Int64, Seed
from softdraw._base.validate import as_count
from softdraw._engine.traces.batch import as_indices, as_trace
from softdraw._engine.traces.conditional import ConditionalNoise
from softdraw._engine.traces.likelihood import Likelihood
from softdraw._structured.lookup import structure
from softdraw.plugin._sampler import StructuredSampler
from softdraw.torch._rows import SampleShape, as_float64, on_cpu, resolve_seed, with_gradient


@dataclass(frozen=True, eq=False)
class TensorDraws:
    """`softdraw.StructuredDraws` as tensors of shape (*sample_shape, *batch, ...).

    `trace_log_prob` is differentiable in the scores.

    Attributes
    ----------
    value, trace, trace_log_prob, guarantee
        As in `softdraw.StructuredDraws`.

    Examples
    --------
    >>> draws = TopK(torch.zeros(5, 3), 2).draw((4,), seed=0)
    >>> draws.value.shape, draws.trace_log_prob.shape
    (torch.Size([4, 5, 2]), torch.Size([4, 5]))
    """

    value: Tensor
    trace: Tensor
    trace_log_prob: Tensor
    guarantee: Guarantee = "exact"


class Structure(Distribution):
    """The exact law of any registered structure, given scores of shape (*batch, n) or (*batch, n, n).

    As everywhere in `torch.distributions`, sample axes come first. Kernels run on the CPU in float64, on the scores
    as they were at construction, and results take the scores' device and dtype. Without a `seed`, randomness comes
    from PyTorch's generator.

    Parameters
    ----------
    sampler
        A structure's name, or a `softdraw.StructuredSampler`.
    scores
        Higher is likelier, and −inf forbids.
    lengths
        The size of each input, in the shape of the batch axes.
    **options
        The named structure's options.

    Examples
    --------
    >>> Structure("top_k", torch.tensor([1.0, 3.0, 2.0]), k=2).greedy
    tensor([1, 2])
    """

    def __init__(
        self,
        sampler: str | StructuredSampler,
        scores: Tensor,
        *,
        lengths: Tensor | ArrayLike | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(scores, Tensor) or not scores.is_floating_point():
            raise InputError(f"scores must be a floating-point tensor, not {getattr(scores, 'dtype', type(scores))}")
        if not isinstance(sampler, StructuredSampler):
            sampler = structure(sampler, **options)
        elif options:
            raise InputError(f"options go with a structure's name, not with a sampler: got {', '.join(options)}")
        self.sampler, self.scores = sampler, scores
        self._batch = sampler.as_batch(scores.cpu(), on_cpu(lengths))
        event_shape = torch.Size(sampler.value_shape(self._batch.n))
        super().__init__(torch.Size(self._batch.shape), event_shape, validate_args=False)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        """Scores are real or −inf."""
        return {"scores": constraints.real}

    @property
    def greedy(self) -> Tensor:
        """The structure in which every race goes to its highest score. It need not be the likeliest one."""
        return layout_of(self, ()).tensor(self.sampler.solve_batch(self._batch, self._batch.scores)[0])

    def sample(self, sample_shape: Sequence[int] = (), *, seed: Seed = None) -> Tensor:
        """Draw values, of shape (*sample_shape, *batch, *event).

        Parameters
        ----------
        sample_shape
            The leading axes of independent, exact draws.
        seed
            An int, a NumPy Generator or one int for each input. With None it comes from PyTorch's generator.

        Examples
        --------
        >>> TopK(torch.tensor([0.0, 80.0, 40.0]), 2).sample(seed=0)
        tensor([1, 2])
        """
        layout = layout_of(self, sample_shape)
        return layout.tensor(draw_rows(self, layout, seed)[0])

    def draw(self, sample_shape: Sequence[int] = (), *, seed: Seed = None) -> TensorDraws:
        """Draw values with their traces and each trace's differentiable log-probability.

        Parameters
        ----------
        sample_shape, seed
            As for `sample`.

        Examples
        --------
        >>> TopK(torch.zeros(4), 1).draw(seed=0).trace_log_prob.exp()
        tensor(0.2500)
        """
        layout = layout_of(self, sample_shape)
        values, traces = draw_rows(self, layout, seed)
        log_prob = self._log_prob(layout, likelihood_of(self, traces.copy()))
        return TensorDraws(layout.tensor(values), layout.tensor(traces), log_prob)

    def trace_log_prob(self, trace: Tensor) -> Tensor:
        """Return log p(trace), differentiable in the scores, for traces of shape (*sample_shape, *batch, races).

        Parameters
        ----------
        trace
            The winner of each race, as `draw` gives it.

        Examples
        --------
        >>> TopK(torch.zeros(4), 1).trace_log_prob(torch.tensor([2])).exp()
        tensor(0.2500)
        """
        return self._log_prob(*self._replay(trace))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return log p(value) where a value has one trace: an ordered top-k, a permutation or a binary tree.

        For the others p(value) is a sum over many traces, and this raises `NotImplementedError`.

        Parameters
        ----------
        value
            Shape (*sample_shape, *batch, *event), which gives (*sample_shape, *batch).

        Examples
        --------
        >>> Permutation(torch.zeros(3)).log_prob(torch.tensor([2, 0, 1])).exp()
        tensor(0.1667)
        """
        layout, rows = self._rows(value, "value", tuple(self.event_shape))
        if (traces := self.sampler.traces_of(self._batch, rows)) is None:
            name = type(self.sampler).__name__
            raise NotImplementedError(f"{name} has no log_prob, which is a sum over traces; see trace_log_prob")
        return self._log_prob(layout, self._checked_likelihood(layout, traces))

    def conditional_noise(self, trace: Tensor, *, seed: Seed = None) -> Tensor:
        """Draw G = scores + Gumbel given the trace, reparameterised: it is differentiable in the scores.

        Its shape is (*sample_shape, *scores.shape), with −inf at forbidden and unread entries.

        Parameters
        ----------
        trace
            As for `trace_log_prob`.
        seed
            As for `sample`.

        Examples
        --------
        >>> TopK(torch.zeros(3), 1).conditional_noise(torch.tensor([2]), seed=0).argmax()
        tensor(2)
        """
        layout, likelihood = self._replay(trace)
        drawn = ConditionalNoise(likelihood, resolve_seed(seed))
        return with_gradient(
            self.scores,
            lambda: layout.tensor(drawn.noise, self._batch.event),
            lambda gradient: layout.per_input(drawn.pull(as_float64(layout.rows(gradient)))),
        )

    def solve(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the value and the trace for noise of shape (*sample_shape, *scores.shape), under the scores' masks.

        Parameters
        ----------
        noise
            Perturbed scores G, such as `conditional_noise` gives.

        Examples
        --------
        >>> TopK(torch.zeros(3), 2).solve(torch.tensor([1.0, 3.0, 2.0]))
        (tensor([1, 2]), tensor([1, 2]))
        """
        batch = self._batch
        layout = layout_of(self, self._sample_shape(np.shape(noise), "noise", batch.event))
        masks = np.repeat(batch.scores > -np.inf, layout.n_samples, axis=0)
        rows = np.where(masks, layout.rows(noise), -np.inf).reshape(*batch.shape, layout.n_samples, *batch.event)
        noisy = self.sampler.as_batch(rows, batch.lengths.reshape(batch.shape), "noise")
        values, traces = self.sampler.solve_batch(noisy, noisy.scores)
        return layout.tensor(values), layout.tensor(traces)

    def to_dense(self, value: Tensor) -> Tensor:
        """Return values as tensors of 0 and 1, in the dtype of the scores, for use in a network.

        Parameters
        ----------
        value
            Shape (..., *event), as `sample` gives it.

        Examples
        --------
        >>> TopK(torch.zeros(3), 2).to_dense(torch.tensor([2, 0]))
        tensor([1., 0., 1.])
        """
        return torch.from_numpy(self.sampler.to_dense(on_cpu(value), self._batch.n)).to(self.scores)

    def expand(self, batch_shape: Sequence[int], _instance: "Structure | None" = None) -> "Structure":
        """Return the same law with its batch axes broadcast to `batch_shape`.

        Parameters
        ----------
        batch_shape
            The new batch axes.

        Examples
        --------
        >>> TopK(torch.zeros(3), 2).expand((5,)).sample(seed=0).shape
        torch.Size([5, 2])
        """
        expanded = object.__new__(type(self)) if _instance is None else _instance
        scores = self.scores.expand(*batch_shape, *self._batch.event)
        lengths = np.broadcast_to(self._batch.lengths.reshape(self._batch.shape), tuple(batch_shape))
        Structure.__init__(expanded, self.sampler, scores, lengths=lengths)
        return expanded

    def _checked_likelihood(self, layout: SampleShape, traces: Int64) -> Likelihood:
        length = traces.shape[1]
        return likelihood_of(
            self, as_trace(traces.reshape(*self._batch.shape, layout.n_samples, length), self._batch, length)[0]
        )

    def _replay(self, trace: Tensor) -> tuple[SampleShape, Likelihood]:
        layout, rows = self._rows(trace, "trace", (self.sampler.trace_length(self._batch.n),))
        return layout, self._checked_likelihood(layout, rows)

    def _rows(self, values: Tensor, name: str, event: tuple[int, ...]) -> tuple[SampleShape, Int64]:
        indices = as_indices(on_cpu(values), name)
        layout = layout_of(self, self._sample_shape(indices.shape, name, event))
        return layout, np.ascontiguousarray(layout.rows(indices))

    def _sample_shape(self, shape: Sequence[int], name: str, event: tuple[int, ...]) -> tuple[int, ...]:
        tail = self._batch.shape + event
        sample_shape = tuple(shape[: max(len(shape) - len(tail), 0)])
        if sample_shape + tail != tuple(shape):
            raise InputError(f"{name} must end in shape {tail}, after any sample axes, not {tuple(shape)}")
        return sample_shape

    def _log_prob(self, layout: SampleShape, likelihood: Likelihood) -> Tensor:
        return with_gradient(
            self.scores,
            lambda: layout.tensor(likelihood.log_prob),
            lambda gradient: layout.per_input(likelihood.gradient(layout.rows(gradient)[:, 0])),
        )


def layout_of(distribution: Structure, sample_shape: Sequence[int]) -> SampleShape:
    """Return the conversion between tensors with these sample axes and the kernels' flat rows."""
    if not isinstance(sample_shape, Sequence):
        raise InputError(f"sample_shape must be a tuple, such as (4,), not {sample_shape!r}")
    sizes = tuple(as_count(size, "a sample size", 0) for size in sample_shape)
    return SampleShape(distribution._batch, sizes, distribution.scores)


def draw_rows(distribution: Structure, layout: SampleShape, seed: Seed) -> tuple[Int64, Int64]:
    """Draw values and traces as flat rows."""
    return distribution.sampler.draw_batch(distribution._batch, layout.n_samples, resolve_seed(seed))


def likelihood_of(distribution: Structure, traces: Int64) -> Likelihood:
    """Return the likelihood of flat rows of traces that are known to be valid."""
    return Likelihood(distribution._batch, distribution.sampler.races_batch(distribution._batch, traces))


class TopK(Structure):
    """k of n items, in drawn order. Scores (*batch, n) give values (*batch, k), and a k-hot dense form.

    Parameters
    ----------
    scores, lengths
        As for `Structure`.
    k
        The number of items.

    Examples
    --------
    >>> TopK(torch.tensor([1.0, 3.0, 2.0]), 2).greedy
    tensor([1, 2])
    """

    def __init__(self, scores: Tensor, k: int, *, lengths: Tensor | ArrayLike | None = None) -> None:
        super().__init__("top_k", scores, lengths=lengths, k=k)


class Permutation(Structure):
    """A Plackett-Luce ranking. Scores (*batch, n) give the items in drawn order; the dense form is [place, item].

    Parameters
    ----------
    scores, lengths
        As for `Structure`.

    Examples
    --------
    >>> Permutation(torch.tensor([1.0, 3.0, 2.0])).greedy
    tensor([1, 2, 0])
    """

    def __init__(self, scores: Tensor, *, lengths: Tensor | ArrayLike | None = None) -> None:
        super().__init__("permutation", scores, lengths=lengths)


class SpanningTree(Structure):
    """Kruskal's tree. The upper triangle of scores (*batch, n, n) gives edges (*batch, n − 1, 2), with i < j.

    Parameters
    ----------
    scores, lengths
        As for `Structure`.

    Examples
    --------
    >>> SpanningTree(torch.tensor([[0.0, 3, 1], [0, 0, 2], [0, 0, 0]])).greedy.tolist()
    [[0, 1], [1, 2]]
    """

    def __init__(self, scores: Tensor, *, lengths: Tensor | ArrayLike | None = None) -> None:
        super().__init__("spanning_tree", scores, lengths=lengths)


class Arborescence(Structure):
    """A rooted directed tree. scores[..., i, j] is the arc i→j; values are parents (*batch, n), −1 at the root.

    Parameters
    ----------
    scores, lengths
        As for `Structure`.
    root
        The node that has no parent.
    single_root
        Whether the root has exactly one child.

    Examples
    --------
    >>> Arborescence(torch.tensor([[0.0, 3, 1], [0, 0, 2], [0, 0, 0]])).greedy.tolist()
    [-1, 0, 1]
    """

    def __init__(
        self, scores: Tensor, *, root: int = 0, single_root: bool = False, lengths: Tensor | ArrayLike | None = None
    ) -> None:
        super().__init__("arborescence", scores, lengths=lengths, root=root, single_root=single_root)


class Matching(Structure):
    """A greedy perfect matching. Scores (*batch, n, n) give each row's column, (*batch, n).

    Parameters
    ----------
    scores, lengths
        As for `Structure`.

    Examples
    --------
    >>> Matching(torch.tensor([[0.0, 3.0], [2.0, 1.0]])).greedy
    tensor([1, 0])
    """

    def __init__(self, scores: Tensor, *, lengths: Tensor | ArrayLike | None = None) -> None:
        super().__init__("matching", scores, lengths=lengths)


class BinaryTree(Structure):
    """A binary tree over positions. Scores (*batch, n) give parents (*batch, n), −1 at the root.

    Parameters
    ----------
    scores, lengths
        As for `Structure`.

    Examples
    --------
    >>> BinaryTree(torch.tensor([1.0, 3.0, 2.0])).greedy.tolist()
    [1, -1, 1]
    """

    def __init__(self, scores: Tensor, *, lengths: Tensor | ArrayLike | None = None) -> None:
        super().__init__("binary_tree", scores, lengths=lengths)
