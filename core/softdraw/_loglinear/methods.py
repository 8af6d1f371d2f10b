"""The questions that every softmax model answers, each written once over a `Request`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.results import Draws, Estimate, weakest
from softdraw._base.types import Array, Ids, Seed
from softdraw._base.validate import as_count, as_non_negative
from softdraw._loglinear.arguments import Arguments, Conditions, lists_conditions
from softdraw._loglinear.masses import Mass, MassSpec
from softdraw._loglinear.probabilities import ItemProbabilities
from softdraw._loglinear.request import Drawn, Request


class SoftmaxModel(ABC):
    """The methods of P(i) = exp(a_i) / Z, with a_i = (θ·x_i + b_i) / temperature.

    These arguments mean the same in every method:

    - `theta` has shape (d,), or (B, d) for a batch; results then gain a leading axis B.
    - `seed` is an int, a NumPy Generator, one int for each query, or None for fresh entropy. With one int for each,
      a query's result does not depend on its batch or on the threads.
    - `rtol` is the relative standard error wanted for Z; 0 computes in full.
    - `conditions` are the keyword arguments of `Conditions`, which shape the law.

    Any number of threads may call one model.
    """

    @abstractmethod
    def _request(self, theta: ArrayLike, conditions: Conditions, seed: Seed, purpose: str) -> Request:
        """Check a call to the method named `purpose`, and tie it to the catalogue as it is now."""

    @lists_conditions
    def sample(
        self,
        theta: ArrayLike,
        n_samples: int = 1,
        *,
        replace: bool = True,
        seed: Seed = None,
        **conditions: Unpack[Conditions],
    ) -> Draws:
        """Draw from P, with the model's `guarantee`.

        Parameters
        ----------
        theta
            Shape (d,), which gives ids of shape (n_samples,); or (B, d), which gives (B, n_samples).
        n_samples
            The draws for each query.
        replace
            If false, the draws are an ordered Plackett-Luce slate: each slot follows P over the items not yet drawn.
        seed
            An int, a NumPy Generator, one int for each query, or None for fresh entropy.
        **conditions
            Shape the law. Temperature 0 gives the best items, with ties broken at random.

        Examples
        --------
        >>> model = softdraw.LogLinear(np.eye(3), ids=["a", "b", "c"])
        >>> model.sample([0, 40, 80], 2, replace=False, seed=0).ids.tolist()
        ['c', 'b']
        """
        count = as_count(n_samples, "n_samples")
        request = self._request(theta, conditions, seed, "sample")
        return _draws(request, request.draw(count, not replace), count, "n_samples")

    @lists_conditions
    def top(self, theta: ArrayLike, k: int, **conditions: Unpack[Conditions]) -> Draws:
        """Return the k items with the largest logits, best first, in a fixed order among equals.

        When certified, each of the true k best is missed with probability at most 1e-6.

        Parameters
        ----------
        theta
            Shape (d,), which gives ids of shape (k,); or (B, d), which gives (B, k).
        k
            The number of items.
        **conditions
            Shape the law.

        Examples
        --------
        >>> softdraw.LogLinear(np.eye(3)).top([1, 3, 2], 2, exclude=[1]).ids
        array([2, 0])
        """
        count = as_count(k, "k")
        request = self._request(theta, conditions, 0, "top")
        return _draws(request, request.top(count), count, "k")

    @lists_conditions
    def log_partition(
        self, theta: ArrayLike, *, rtol: float = 0.02, seed: Seed = None, **conditions: Unpack[Conditions]
    ) -> Estimate:
        """Estimate log Z = log Σ exp(a_i). exp(value) is unbiased for Z.

        Parameters
        ----------
        theta
            Shape (d,), which gives a float; or (B, d), which gives shape (B,).
        rtol
            The relative standard error wanted for Z; 0 computes in full.
        seed, **conditions
            As for `sample`.

        Examples
        --------
        >>> print(softdraw.LogLinear(np.eye(3)).log_partition([0, 0, 0]).value.round(3))
        1.099
        """
        request = self._request(theta, conditions, seed, "log_partition")
        masses = _possible_masses(request, MassSpec(as_non_negative(rtol, "rtol")))
        pairs = [(one.log_z[0] + one.shift * one.scale, np.exp(one.log_error[0] - one.log_z[0])) for one in masses]
        return _estimate(request, masses, pairs, ())

    @lists_conditions
    def expectation(
        self, theta: ArrayLike, *, rtol: float = 0.05, seed: Seed = None, **conditions: Unpack[Conditions]
    ) -> Estimate:
        """Estimate E[x] = Σ P(i) x_i, with bias of order rtol².

        Parameters
        ----------
        theta
            Shape (d,) or (B, d), which the result shares.
        rtol
            The length of the error wanted, relative to the distance from E[x] to the mean row. Each shard of a
            sharded model meets it for its own items.
        seed, **conditions
            As for `sample`.

        Examples
        --------
        >>> softdraw.LogLinear(np.eye(2)).expectation([0, 0]).value
        array([0.5, 0.5])
        """
        request = self._request(theta, conditions, seed, "expectation")
        masses = _possible_masses(request, MassSpec(as_non_negative(rtol, "rtol"), with_mean=True, for_mean=True))
        pairs = [(one.mean, np.sqrt(one.variance)) for one in masses if one.variance is not None]
        return _estimate(request, masses, pairs, request.arguments.thetas.shape[1:])

    @lists_conditions
    def log_prob(
        self,
        theta: ArrayLike,
        ids: Ids,
        *,
        replace: bool = True,
        cumulative: bool = False,
        rtol: float = 0.02,
        seed: Seed = None,
        **conditions: Unpack[Conditions],
    ) -> Estimate:
        """Estimate log P of each id, with bias of order rtol²: never above 0, and −inf for a barred item.

        These are the propensities of this model's draws only if the result's `served` is true.

        Parameters
        ----------
        theta
            Shape (d,) or (B, d).
        ids
            Shape (k,), or (B, k) to give each query its own. The result has shape (k,) or (B, k).
        replace
            If false, the ids are a slate, and each value is a slot's, given the slots before it.
        cumulative
            If true, each value is a prefix's, and the last is the whole slate's.
        rtol, seed, **conditions
            As for `log_partition`.

        Examples
        --------
        >>> model = softdraw.LogLinear(np.eye(4))
        >>> np.exp(model.log_prob(np.zeros(4), [2, 0], replace=False).value).round(3)
        array([0.25 , 0.333])
        """
        request = self._request(theta, conditions, seed, "log_prob")
        items, shape = _as_items(ids, request.arguments, replace)
        masses = request.masses(MassSpec(as_non_negative(rtol, "rtol"), items, replace))
        pairs = [ItemProbabilities(*one, replace).log_prob(cumulative) for one in zip(masses, items, strict=True)]
        return _estimate(request, masses, pairs, shape)

    @lists_conditions
    def inverse_propensity(
        self,
        theta: ArrayLike,
        ids: Ids,
        *,
        replace: bool = True,
        rtol: float = 0.02,
        seed: Seed = None,
        **conditions: Unpack[Conditions],
    ) -> Estimate:
        """Estimate 1 / P without bias. A barred item gives inf.

        Parameters
        ----------
        theta, ids
            As for `log_prob`, with its shapes.
        replace
            If false, the ids are a slate, and each value is a prefix's. Each slot has its own Ẑ, good to `rtol`.
        rtol, seed, **conditions
            As for `log_partition`.

        Examples
        --------
        >>> softdraw.LogLinear(np.eye(4)).inverse_propensity(np.zeros(4), [2, 0], replace=False).value.round(3)
        array([ 4., 12.])
        """
        request = self._request(theta, conditions, seed, "inverse_propensity")
        items, shape = _as_items(ids, request.arguments, replace)
        # A product of Ẑs is unbiased only if they are independent.
        repeats = 1 if replace else max(1, items.shape[1])
        masses = request.masses(MassSpec(as_non_negative(rtol, "rtol"), items, replace, repeats))
        pairs = [ItemProbabilities(*one, replace).inverse_propensity() for one in zip(masses, items, strict=True)]
        return _estimate(request, masses, pairs, shape)

    @lists_conditions
    def log_prob_grad(
        self,
        theta: ArrayLike,
        ids: Ids,
        *,
        replace: bool = True,
        rtol: float = 0.05,
        seed: Seed = None,
        **conditions: Unpack[Conditions],
    ) -> Estimate:
        """Estimate the gradient in θ of the sum of `log_prob`, with bias of order rtol².

        That is Σ_s (x_s − E_s[x]) / temperature, where E_s is over the items that compete in slot s: the score of a
        slate, for REINFORCE.

        Parameters
        ----------
        theta
            Shape (d,) or (B, d), which the result shares.
        ids, replace
            As for `log_prob`.
        rtol, seed, **conditions
            As for `expectation`.

        Examples
        --------
        >>> softdraw.LogLinear(np.eye(2)).log_prob_grad([0, 0], [1]).value
        array([-0.5,  0.5])
        """
        request = self._request(theta, conditions, seed, "log_prob_grad")
        items, _ = _as_items(ids, request.arguments, replace)
        if items.shape[1] == 0:
            raise InputError("ids is empty, so there is no probability to differentiate")
        masses = request.masses(MassSpec(as_non_negative(rtol, "rtol"), items, replace, with_mean=True, for_mean=True))
        pairs = []
        for mass, own in zip(masses, items, strict=True):
            chances = ItemProbabilities(mass, own, replace)
            if (impossible := own[chances.log_prob()[0] == -np.inf]).size:
                raise InputError(f"ids holds {impossible.item(0)!r}, which has probability 0 and so has no gradient")
            pairs.append(chances.log_prob_grad())
        return _estimate(request, masses, pairs, request.arguments.thetas.shape[1:])


def _as_items(ids: Ids, arguments: Arguments, replace: bool) -> tuple[Array, tuple[int, ...]]:
    """Return a user's `ids` in shape (B, k), and the shape of one query's result."""
    items, n_queries = as_ids(ids), len(arguments.thetas)
    if items.ndim > (1 if arguments.single else 2) or (items.ndim == 2 and len(items) != n_queries):
        due = "(k,)" if arguments.single else f"(k,) or ({n_queries}, k)"
        raise InputError(f"ids must have shape {due}, not {items.shape}")
    if not replace:
        if isinstance(ids, set | frozenset):
            raise InputError("ids must be in slate order, which a set does not have")
        ordered = np.sort(np.atleast_2d(items))
        if (repeated := ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]]).size:
            raise InputError(f"ids repeats {repeated.item(0)!r}, which a slate cannot")
    return np.broadcast_to(items, (n_queries, np.atleast_1d(items).shape[-1])), items.shape[-1:]


def _possible_masses(request: Request, spec: MassSpec) -> list[Mass]:
    masses = request.masses(spec)
    for position, mass in enumerate(masses):
        request.require_support(position, int(mass.log_z[0] > -np.inf), 1, "the number needed")
    return masses


def _draws(request: Request, drawn: Drawn, count: int, name: str) -> Draws:
    for position, length in enumerate(drawn.lengths.tolist()):
        request.require_support(position, length, count, name)
    ids, logits = (request.arguments.shaped(part.reshape(-1, count)) for part in drawn[:2])
    return Draws(ids, logits, request.guarantee, request.version)


def _estimate(
    request: Request, masses: Sequence[Mass], pairs: Sequence[tuple[Any, Any]], shape: tuple[int, ...]
) -> Estimate:
    value, stderr = (np.reshape([pair[part] for pair in pairs], (len(pairs), *shape)) for part in (0, 1))
    guarantee, shaped = weakest(*{mass.guarantee for mass in masses}), request.arguments.shaped
    return Estimate(shaped(value), shaped(stderr), guarantee, request.version, request.guarantee != "approximate")
