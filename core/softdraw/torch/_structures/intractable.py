"""The members of a `Distribution` that a structure lacks. Each error says why, and what to use."""

from collections.abc import Sequence
from typing import NoReturn

from torch import Tensor
from torch.distributions import Distribution, register_kl

_USE_MARGINALS = (
    "values are indices; for each item's or edge's probability, use marginals(), and to train on those, "
    "surrogate_loss with to_dense"
)
_USE_TRACES = (
    "it is a sum over exponentially many structures; to estimate and train on that of the traces, an upper bound, use"
)


class Intractable(Distribution):
    """A distribution over too many discrete values to sum over."""

    @property
    def mean(self) -> NoReturn:
        """Not defined; see `marginals`."""
        self._refuse("mean", _USE_MARGINALS)

    @property
    def variance(self) -> NoReturn:
        """Not defined; see `marginals`."""
        self._refuse("variance", _USE_MARGINALS)

    @property
    def mode(self) -> Tensor:
        """The likeliest value, which only `TopK` and `Permutation` have in closed form. Otherwise see `argmax`."""
        self._refuse("mode", "the likeliest structure has no closed form; use argmax or greedy")

    def entropy(self) -> NoReturn:
        """Raise `NotImplementedError`: the entropy has no closed form. `trace_entropy` estimates a bound on it.

        Examples
        --------
        >>> softdraw.torch.Permutation(torch.zeros(3)).entropy()
        Traceback (most recent call last):
        NotImplementedError: Permutation has no entropy: ...
        """
        self._refuse("entropy", f"{_USE_TRACES} `p.trace_entropy(16)`")

    def rsample(self, sample_shape: Sequence[int] = ()) -> NoReturn:
        """Raise `NotImplementedError` for any `sample_shape`: values are discrete.

        Examples
        --------
        >>> softdraw.torch.Permutation(torch.zeros(3)).rsample()
        Traceback (most recent call last):
        NotImplementedError: Permutation has no rsample: ...
        """
        self._refuse("rsample", "values are discrete; for an unbiased gradient, use softdraw.torch.surrogate_loss")

    def enumerate_support(self, expand: bool = True) -> NoReturn:
        """Raise `NotImplementedError`, whatever `expand` is: the support is too large.

        Examples
        --------
        >>> softdraw.torch.Permutation(torch.zeros(3)).enumerate_support()
        Traceback (most recent call last):
        NotImplementedError: Permutation has no enumerate_support: ...
        """
        self._refuse("enumerate_support", "there are exponentially many structures; use sample or support.check")

    def cdf(self, value: Tensor) -> NoReturn:
        """Raise `NotImplementedError` for any `value`: structures have no order.

        Examples
        --------
        >>> softdraw.torch.Permutation(torch.zeros(3)).cdf(torch.arange(3))
        Traceback (most recent call last):
        NotImplementedError: Permutation has no cdf: ...
        """
        self._refuse("cdf", "structures have no order; use log_prob or marginals()")

    def icdf(self, value: Tensor) -> NoReturn:
        """Raise `NotImplementedError` for any `value`: structures have no order.

        Examples
        --------
        >>> softdraw.torch.Permutation(torch.zeros(3)).icdf(torch.tensor(0.5))
        Traceback (most recent call last):
        NotImplementedError: Permutation has no icdf: ...
        """
        self._refuse("icdf", "structures have no order; to turn given noise into a structure, use solve")

    def _refuse(self, member: str, reason: str) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} has no {member}: {reason}")


@register_kl(Intractable, Intractable)  # type: ignore[no-untyped-call, untyped-decorator]
def _kl_divergence(p: Intractable, q: Intractable) -> NoReturn:
    p._refuse("kl_divergence", f"{_USE_TRACES} `p.trace_kl(q, 16)`")
