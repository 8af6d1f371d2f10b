"""Any structure as a distribution in the manner of `torch.distributions`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.distributions import Distribution, constraints

from softdraw._base.errors import InputError
from softdraw._base.results import Estimate, Guarantee
from softdraw._base.room import require_room
from softdraw._base.types import Int64, Seed
from softdraw._base.validate import as_real
from softdraw._structures.information import estimate_entropy, estimate_kl, require_same_structure
from softdraw._structures.lookup import structure
from softdraw._structures.sampler import StructuredSampler
from softdraw._structures.traces.batch import Batch, as_indices
from softdraw._structures.traces.hooks import require_room_for_draws
from softdraw._structures.traces.marginals import estimate_marginals
from softdraw.torch._structures.intractable import Intractable
from softdraw.torch._structures.replay import checked_traces, conditional_noise, trace_log_prob, value_log_prob
from softdraw.torch._structures.rows import SampleShape, broadcast_rows
from softdraw.torch._structures.support import Support, value_rows
from softdraw.torch._tensors import as_numpy, on_cpu, resolve_seed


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
    >>> draws = softdraw.torch.TopK(torch.zeros(5, 3), 2).draw((4,), seed=0)
    >>> draws.value.shape, draws.trace_log_prob.shape
    (torch.Size([4, 5, 2]), torch.Size([4, 5]))
    """

    value: Tensor
    trace: Tensor
    trace_log_prob: Tensor
    guarantee: Guarantee = "exact"


class _ReadScores(NamedTuple):
    """The caller's scores, and what they held when a distribution read them.

    A tensor's version counter would be cheaper, but it misses writes through `.data` or through NumPy.
    """

    tensor: Tensor
    contents: bytes


class Structure(Intractable):
    """The exact distribution of any registered structure, given scores of shape (*batch, n) or (*batch, n, n).

    As everywhere in `torch.distributions`, sample axes come first, and arguments broadcast with the batch axes.
    Kernels run on the CPU in float64, and results take the scores' device and dtype. Without a `seed`, randomness comes
    from PyTorch's generator. Once the scores change in place, as in an optimiser's step, using it is an error.

    Parameters
    ----------
    sampler
        A structure's name, or a `softdraw.StructuredSampler`.
    scores
        Higher is likelier, and −inf forbids.
    lengths
        The size of each input, in the shape of the batch axes.
    validate_args
        Whether `log_prob` raises for a value outside the support, or gives it −inf. None follows PyTorch's default.
        Scores and shapes are always checked.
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
        validate_args: bool | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(scores, Tensor) or not scores.is_floating_point():
            raise InputError(f"scores must be a floating-point tensor, not {getattr(scores, 'dtype', type(scores))}")
        if validate_args not in (None, True, False):
            raise InputError(f"validate_args must be True, False or None, not {validate_args!r}")
        if not isinstance(sampler, StructuredSampler):
            sampler = structure(sampler, **options)
        elif options:
            raise InputError(f"options go with a structure's name, not with a sampler: got {', '.join(options)}")
        require_room(scores.numel(), scores.numel(), "scores")
        self.sampler = sampler
        self.scores = scores
        try:
            self._batch = sampler.as_batch(scores.cpu(), on_cpu(lengths))
        except RuntimeError as error:
            if "storage" not in str(error):
                raise
            why = "scores have no storage to read, as happens inside a torch.func transform"
            raise NotImplementedError(f"{why}; use batch axes, backward() or torch.autograd.forward_ad") from error
        self._read = _ReadScores(scores, as_numpy(scores).tobytes())
        event_shape = torch.Size(sampler.value_shape(self._batch.n))
        # PyTorch's own check of the scores would read the padding, which may hold anything.
        super().__init__(torch.Size(self._batch.shape), event_shape, validate_args=False)
        self._validate_args = Distribution._validate_args if validate_args is None else validate_args

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        """Scores are real or −inf."""
        return {"scores": constraints.real}

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        """The valid structures over each input's allowed keys. `support.check(value)` has one bool for each value."""
        return Support(self.sampler, self._unchanged_batch(), self.scores)

    @property
    def argmax(self) -> Tensor:
        """The structure of highest total score, of shape (*batch, *event); see `softdraw.StructuredSampler.argmax`.

        Examples
        --------
        >>> softdraw.torch.Matching(torch.tensor([[3.0, 2.0], [2.0, 0.0]])).argmax
        tensor([1, 0])
        """
        return layout_of(self, ()).tensor(self.sampler.argmax_batch(self._batch))

    @property
    def greedy(self) -> Tensor:
        """The structure in which every race goes to its highest score. It need not be `argmax`, nor the likeliest."""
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
        >>> softdraw.torch.TopK(torch.tensor([0.0, 80.0, 40.0]), 2).sample(seed=0)
        tensor([1, 2])
        """
        layout = layout_of(self, sample_shape)
        return layout.tensor(draw_rows(self.sampler, layout, resolve_seed(seed))[0])

    def draw(self, sample_shape: Sequence[int] = (), *, seed: Seed = None) -> TensorDraws:
        """Draw values with their traces and each trace's differentiable log-probability.

        Parameters
        ----------
        sample_shape, seed
            As for `sample`.

        Examples
        --------
        >>> softdraw.torch.TopK(torch.zeros(4), 1).draw(seed=0).trace_log_prob.exp()
        tensor(0.2500)
        """
        layout = layout_of(self, sample_shape)
        values, traces = draw_rows(self.sampler, layout, resolve_seed(seed))
        log_prob = trace_log_prob(self.sampler, layout, traces)
        return TensorDraws(layout.tensor(values), layout.tensor(traces), log_prob)

    def marginals(self, n_samples: int = 1000, *, seed: Seed = None) -> Estimate:
        """Estimate each item's or edge's probability, E[to_dense(X)], as `softdraw.StructuredSampler.marginals` does.

        `value` and `stderr` are tensors with the batch axes and then the dense form's, in float32 or wider. They have
        no gradient.

        Parameters
        ----------
        n_samples
            The draws for each input.
        seed
            As for `sample`.

        Examples
        --------
        >>> softdraw.torch.TopK(torch.tensor([1.0, 4.0]).log(), 1).marginals(10_000, seed=0).value.round(decimals=1)
        tensor([0.2000, 0.8000])
        """
        found = estimate_marginals(self.sampler, self._unchanged_batch(), n_samples, resolve_seed(seed))
        like: dict[str, Any] = {"dtype": layout_of(self, ()).wide_dtype, "device": self.scores.device}
        tensors: dict[str, Any] = {name: torch.as_tensor(getattr(found, name), **like) for name in ("value", "stderr")}
        return replace(found, **tensors)

    def trace_log_prob(self, trace: Tensor) -> Tensor:
        """Return log p(trace), differentiable in the scores, for traces of shape (*sample_shape, *batch, races).

        Parameters
        ----------
        trace
            The winner of each race, as `draw` gives it.

        Examples
        --------
        >>> softdraw.torch.TopK(torch.zeros(4), 1).trace_log_prob(torch.tensor([2])).exp()
        tensor(0.2500)
        """
        return trace_log_prob(self.sampler, *self._traces(trace))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return log p(value) where a value has one trace: an ordered top-k, a permutation or a binary tree.

        For the others p(value) is a sum over many traces, and this raises `NotImplementedError`.

        Parameters
        ----------
        value
            Shape (..., *event). The result has its leading axes, broadcast with the batch axes.

        Examples
        --------
        >>> softdraw.torch.Permutation(torch.zeros(3)).log_prob(torch.tensor([2, 0, 1])).exp()
        tensor(0.1667)
        """
        layout, rows = value_rows(self.sampler, self._unchanged_batch(), self.scores, value)
        return value_log_prob(self.sampler, layout, rows, validate=self._validate_args)

    def trace_entropy(self, n_samples: int, *, seed: Seed = None) -> Tensor:
        """Estimate the trace's entropy, −E[log p(T)], in nats and in shape (*batch). Value and gradient are unbiased.

        It is the structure's entropy where a value has one trace, and otherwise an upper bound on it. Each draw
        contributes the exact entropies of the races that it visits.

        Parameters
        ----------
        n_samples
            The draws for each input. From 2 up they are each other's baselines, which cuts the gradient's variance.
        seed
            As for `sample`.

        Examples
        --------
        >>> softdraw.torch.Permutation(torch.zeros(3)).trace_entropy(4, seed=0).exp().round()
        tensor(6.)
        """
        layout = layout_of(self, ())
        found = estimate_entropy(self.sampler, layout.batch, n_samples, resolve_seed(seed))
        return layout.tensor(found.value) + layout.zeros_with_gradient(layout.like_scores(found.gradient))

    def trace_kl(self, other: "Structure", n_samples: int, *, seed: Seed = None) -> Tensor:
        """Estimate KL(p ‖ q) = E_p[log p(T) − log q(T)] over traces, in nats, where p is this and q is `other`.

        The value is unbiased, and so are the gradients in the scores of both. It is the structures' KL divergence
        where a value has one trace, and otherwise an upper bound on it. Each draw contributes the exact divergences
        of the races that it visits. An input for which p has a trace that q cannot have gets inf, with gradient 0.
        For a built-in structure that is certain; for another, a draw must reach a race that shows it.

        The result has both batch shapes broadcast, the dtype that both promote to, and this one's device.

        Parameters
        ----------
        other
            The same structure, with the same options, size and lengths. Its masks may differ.
        n_samples, seed
            As for `trace_entropy`.

        Examples
        --------
        >>> p = softdraw.torch.TopK(torch.tensor([0.0, -torch.inf]), 1)
        >>> q = softdraw.torch.TopK(torch.zeros(2), 1)
        >>> p.trace_kl(q, 1), q.trace_kl(p, 1)
        (tensor(0.6931), tensor(inf))
        """
        if not isinstance(other, Structure):
            raise InputError(f"other must be a softdraw.torch structure, not a {type(other).__name__}")
        require_same_structure(self.sampler, other.sampler)
        try:
            shape = np.broadcast_shapes(self.batch_shape, other.batch_shape)
        except ValueError:
            shapes = f"{tuple(self.batch_shape)} and {tuple(other.batch_shape)}"
            raise InputError(f"trace_kl needs batch shapes that broadcast, not {shapes}") from None
        p, q = (layout_of(one if one.batch_shape == shape else one.expand(shape), ()) for one in (self, other))
        found = estimate_kl(self.sampler, p.batch, q.batch, n_samples, resolve_seed(seed))
        value = p.tensor(found.value, dtype=torch.promote_types(p.dtype, q.dtype))
        through_p = p.zeros_with_gradient(p.like_scores(found.gradient))
        through_q = q.zeros_with_gradient(q.like_scores(found.other_gradient))
        return value + through_p + through_q.to(p.device)

    def conditional_noise(self, trace: Tensor, *, seed: Seed = None) -> Tensor:
        """Draw G = scores + Gumbel given the trace, reparameterised: it is differentiable in the scores.

        Its shape is (*sample_shape, *scores.shape), with −inf at forbidden and unread entries. It is float32 or wider,
        and is rounded so that `solve` gives the trace back.

        Parameters
        ----------
        trace
            As for `trace_log_prob`.
        seed
            As for `sample`.

        Examples
        --------
        >>> softdraw.torch.TopK(torch.zeros(3), 1).conditional_noise(torch.tensor([2]), seed=0).argmax()
        tensor(2)
        """
        return conditional_noise(self.sampler, *self._traces(trace), resolve_seed(seed))

    def solve(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the value and the trace for noise of shape (*sample_shape, *scores.shape), under the scores' masks.

        Parameters
        ----------
        noise
            Perturbed scores G, such as `conditional_noise` gives.

        Examples
        --------
        >>> softdraw.torch.TopK(torch.zeros(3), 2).solve(torch.tensor([1.0, 3.0, 2.0]))
        (tensor([1, 2]), tensor([1, 2]))
        """
        values = as_real(on_cpu(noise), "noise")
        layout, rows = broadcast_rows(self._unchanged_batch(), self.scores, values, "noise", self._batch.event)
        batch = layout.batch
        require_room_for_draws(self.sampler, batch, layout.n_samples, n_key_arrays=2)
        masks = np.repeat(batch.scores > -np.inf, layout.n_samples, axis=0)
        rows = np.where(masks, rows, -np.inf).reshape(*batch.shape, layout.n_samples, *batch.event)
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
        >>> softdraw.torch.TopK(torch.zeros(3), 2).to_dense(torch.tensor([2, 0]))
        tensor([1., 0., 1.])
        """
        return torch.from_numpy(self.sampler.to_dense(on_cpu(value), self._batch.n)).to(self.scores)

    def expand(self, batch_shape: Sequence[int], _instance: "Structure | None" = None) -> "Structure":
        """Return the same distribution with its batch axes broadcast to `batch_shape`.

        Parameters
        ----------
        batch_shape
            The new batch axes.

        Examples
        --------
        >>> softdraw.torch.TopK(torch.zeros(3), 2).expand((5,)).sample(seed=0).shape
        torch.Size([5, 2])
        """
        sizes = [size for size in batch_shape if size != -1]
        require_room(math.prod(sizes), math.prod(sizes), "inputs")  # PyTorch's own count of them may overflow
        expanded = object.__new__(type(self)) if _instance is None else _instance
        expanded.sampler = self.sampler
        expanded._read = self._read
        expanded.scores = self.scores.expand((*batch_shape, *self._batch.event))
        shape = expanded.scores.shape[: len(batch_shape)]
        expanded._batch = self._batch.broadcast(tuple(shape))
        Distribution.__init__(expanded, shape, self.event_shape, validate_args=False)
        expanded._validate_args = self._validate_args
        return expanded

    def _unchanged_batch(self) -> Batch:
        if as_numpy(self._read.tensor).tobytes() != self._read.contents:
            raise InputError(
                f"the scores have changed in place since this {type(self).__name__} was made; make a new one, "
                "or give it scores.clone() to keep the old distribution"
            )
        return self._batch

    def _traces(self, trace: Tensor) -> tuple[SampleShape, Int64]:
        indices = as_indices(on_cpu(trace), "trace")
        event = (self.sampler.trace_length(self._batch.n),)
        layout, rows = broadcast_rows(self._unchanged_batch(), self.scores, indices, "trace", event)
        return layout, checked_traces(layout, rows)


def draw_rows(sampler: StructuredSampler, layout: SampleShape, seed: Seed) -> tuple[Int64, Int64]:
    """Return a row of values and a row of traces for each draw of `layout`."""
    require_room_for_draws(sampler, layout.batch, layout.n_samples)
    return sampler.draw_batch(layout.batch, layout.n_samples, seed)


def layout_of(distribution: Structure, sample_shape: Sequence[int]) -> SampleShape:
    """Return the conversion between tensors with these sample axes and the kernels' flat rows."""
    return SampleShape(distribution._unchanged_batch(), sample_shape, distribution.scores)
