"""Every softmax model's methods, each written once: check the queries, ask the rows, shape the answer."""

from abc import ABC, abstractmethod
from typing import Unpack

from numpy.typing import ArrayLike

from softdraw._base.results import Draws, Estimate
from softdraw._base.types import Float64, Ids, Seed
from softdraw._base.validate import as_count, as_flag, as_non_negative
from softdraw._loglinear import estimates, ruled
from softdraw._loglinear.shaping import as_draws, require_room_for_draws
from softdraw._loglinear.temperatures import temperatures_for
from softdraw._queries.conditions import Conditions, SlateConditions, lists_conditions
from softdraw._queries.mixtures import Mixture
from softdraw._queries.queries import check_queries
from softdraw._queries.rows import Rows


class SoftmaxModel(ABC):
    """The methods of P(i) = exp(a_i) / Z, with a_i = (θ·x_i + b_i) / temperature.

    These arguments mean the same in every method:

    - `theta` has shape (d,), or (B, d) for a batch; results then gain a leading axis B.
    - `seed` is an int, a NumPy Generator, one int for each query, or None for fresh entropy. With one int for each,
      a query's result does not depend on its batch or on the threads. The noise also depends on θ, the conditions and
      the catalogue, so one seed may serve any number of different requests.
    - `rtol` is the relative standard error wanted for Z; 0 computes in full.
    - `conditions` are the keyword arguments of `Conditions`, which shape the distribution. `sample`, `top`,
      `log_prob`, `inverse_propensity` and `position_prob` also take a slate's rules and `epsilon`, as in
      `SlateConditions`, and a `Mixture` for `theta`.

    Any number of threads may call one model.
    """

    @abstractmethod
    def _current(self) -> Rows:
        """Return the model's rows as they are now. One call keeps to them, whatever changes meanwhile."""

    @lists_conditions
    def sample(
        self,
        theta: ArrayLike | Mixture,
        n_samples: int = 1,
        *,
        replace: bool = True,
        propensities: bool = False,
        rtol: float = 0.02,
        seed: Seed = None,
        **conditions: Unpack[SlateConditions],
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
        propensities, rtol
            Whether to fill in the result's `log_prob`, from the same pass over the index; and the relative standard
            error wanted for its Z. An approximate model refuses, since its draws do not follow those probabilities.
        seed
            An int, a NumPy Generator, one int for each query, or None for fresh entropy.
        **conditions
            Shape the distribution. Temperature 0 gives the best items, with ties broken at random.

        Examples
        --------
        >>> model = softdraw.LogLinear(np.eye(3), ids=["a", "b", "c"])
        >>> model.sample([0, 40, 80], 2, replace=False, seed=0).ids.tolist()
        ['c', 'b']
        """
        count = as_count(n_samples, "n_samples")
        distinct = not as_flag(replace, "replace")
        rtol = as_non_negative(rtol, "rtol")
        propensities = as_flag(propensities, "propensities")

        rows = self._current()
        queries = check_queries(theta, conditions, seed, "sample", rows)
        require_room_for_draws(rows, queries, count, distinct, "n_samples")
        if propensities:
            estimates.require_propensities(rows, "propensities=True")
        if queries.has_rules:
            return ruled.sample(rows, queries, count, distinct, rtol if propensities else None)
        arrivals = rows.draw(queries, count, distinct, rtol if propensities else None)
        return as_draws(rows, queries, arrivals, count, distinct, "n_samples")

    @lists_conditions
    def top(self, theta: ArrayLike | Mixture, k: int, **conditions: Unpack[SlateConditions]) -> Draws:
        """Return the k items with the largest logits, best first, in a fixed order among equals.

        When certified, each of the true k best is missed with probability at most 1e-6. Under rules, each slot has the
        best item that it allows. For a `Mixture` that is the likeliest item, which takes every member's dense product.

        Parameters
        ----------
        theta
            Shape (d,), which gives ids of shape (k,); or (B, d), which gives (B, k).
        k
            The number of items.
        **conditions
            Shape the distribution.

        Examples
        --------
        >>> softdraw.LogLinear(np.eye(3)).top([1, 3, 2], 2, exclude=[1]).ids
        array([2, 0])
        """
        rows = self._current()
        queries = check_queries(theta, conditions, None, "top", rows)
        k = as_count(k, "k")
        require_room_for_draws(rows, queries, k, True, "k")
        if queries.has_rules:
            return ruled.top(rows, queries, k)
        return as_draws(rows, queries, rows.top(queries, k), k, True, "k")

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
        rows = self._current()
        queries = check_queries(theta, conditions, seed, "log_partition", rows)
        return estimates.log_partition(rows, queries, as_non_negative(rtol, "rtol"))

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
        rows = self._current()
        queries = check_queries(theta, conditions, seed, "expectation", rows)
        return estimates.expectation(rows, queries, as_non_negative(rtol, "rtol"))

    @lists_conditions
    def log_prob(
        self,
        theta: ArrayLike | Mixture,
        ids: Ids,
        *,
        replace: bool = True,
        cumulative: bool = False,
        rtol: float = 0.02,
        seed: Seed = None,
        **conditions: Unpack[SlateConditions],
    ) -> Estimate:
        """Estimate log P of each id, with bias of order rtol²: never above 0, and −inf for a barred item.

        These are the propensities of this model's draws only if the result's `served` is true.

        Parameters
        ----------
        theta
            Shape (d,) or (B, d).
        ids
            Shape (k,), or (B, k) to give each query its own. The result has shape (k,) or (B, k). Padding gets 0.
        replace
            If false, the ids are a slate, and each value is a slot's, given the slots before it. Under `at_most`,
            `slots` or `rule` that is so in either case.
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
        rows = self._current()
        queries = check_queries(theta, conditions, seed, "log_prob", rows)
        return estimates.log_prob(
            rows,
            queries,
            ids,
            as_flag(replace, "replace"),
            as_flag(cumulative, "cumulative"),
            as_non_negative(rtol, "rtol"),
        )

    @lists_conditions
    def inverse_propensity(
        self,
        theta: ArrayLike | Mixture,
        ids: Ids,
        *,
        replace: bool = True,
        rtol: float = 0.02,
        seed: Seed = None,
        **conditions: Unpack[SlateConditions],
    ) -> Estimate:
        """Estimate 1 / P without bias. A barred item gives inf. An approximate model refuses.

        With `epsilon` or a `Mixture`, 1 / P is not linear in any Z, and has a bias of order rtol².

        Parameters
        ----------
        theta, ids
            As for `log_prob`, with its shapes.
        replace
            If false, the ids are a slate, and each value is a prefix's. One sample, good to `rtol`, is split among
            the slots, so a prefix of s slots has a relative error of up to s · `rtol`.
        rtol, seed, **conditions
            As for `log_partition`.

        Examples
        --------
        >>> softdraw.LogLinear(np.eye(4)).inverse_propensity(np.zeros(4), [2, 0], replace=False).value.round(3)
        array([ 4., 12.])
        """
        rows = self._current()
        queries = check_queries(theta, conditions, seed, "inverse_propensity", rows)
        return estimates.inverse_propensity(
            rows, queries, ids, as_flag(replace, "replace"), as_non_negative(rtol, "rtol")
        )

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
        rows = self._current()
        queries = check_queries(theta, conditions, seed, "log_prob_grad", rows)
        return estimates.log_prob_grad(rows, queries, ids, as_flag(replace, "replace"), as_non_negative(rtol, "rtol"))

    @lists_conditions
    def position_prob(
        self,
        theta: ArrayLike | Mixture,
        slate: Ids,
        *,
        rtol: float = 0.02,
        seed: Seed = None,
        **conditions: Unpack[SlateConditions],
    ) -> Estimate:
        """Estimate P(slate[s] is in slot s), whatever the other slots of a slate hold, with bias of order rtol².

        With w = exp(a), that is ∫ w_i e^(−w_i t) P(exactly s other items have arrived by t) dt.

        Under rules, `epsilon` or a `Mixture` it is an unbiased mean over simulated prefixes, which takes the dense
        product. `rtol` is then each value's relative error, as far as 65,536 prefixes reach it. With more than one
        slot the result is "approximate", since `stderr` cannot show a rare prefix that was missed.

        Parameters
        ----------
        theta
            Shape (d,) or (B, d).
        slate
            Shape (k,), or (B, k) to give each query its own, for k up to 200. The result has shape (k,) or (B, k). An
            id may repeat. A barred item gets 0, and padding 1.
        rtol, seed, **conditions
            As for `log_partition`.

        Examples
        --------
        >>> model = softdraw.LogLinear(np.eye(4))
        >>> model.position_prob(np.log([0.4, 0.3, 0.2, 0.1]), [0, 0]).value.round(4)
        array([0.4   , 0.3159])
        """
        rows = self._current()
        queries = check_queries(theta, conditions, seed, "position_prob", rows)
        return estimates.position_prob(rows, queries, slate, as_non_negative(rtol, "rtol"))

    @lists_conditions
    def entropy(
        self, theta: ArrayLike, *, rtol: float = 0.02, seed: Seed = None, **conditions: Unpack[Conditions]
    ) -> Estimate:
        """Estimate H = −Σ P(i) log P(i), in nats, with bias of order rtol². exp(H) is the perplexity.

        Parameters
        ----------
        theta
            Shape (d,), which gives a float; or (B, d), which gives shape (B,).
        rtol, seed, **conditions
            As for `log_partition`.

        Examples
        --------
        >>> print(np.exp(softdraw.LogLinear(np.eye(3)).entropy([0, 0, 0]).value).round(3))
        3.0
        """
        rows = self._current()
        queries = check_queries(theta, conditions, seed, "entropy", rows)
        return estimates.entropy(rows, queries, as_non_negative(rtol, "rtol"))

    @lists_conditions
    def temperature_for(
        self,
        theta: ArrayLike,
        perplexity: ArrayLike = 200,
        *,
        rtol: float = 0.02,
        seed: Seed = None,
        **conditions: Unpack[Conditions],
    ) -> float | Float64:
        """Return the temperature at which exp(entropy) is `perplexity`, to within `rtol` and the error of `entropy`.

        It takes about five estimates of the entropy. A query that no temperature can give that perplexity gets one that
        comes as near as any can: 1 if its logits are all equal, or if it has no item and `short` is "pad".

        Parameters
        ----------
        theta
            Shape (d,), which gives a float; or (B, d), which gives shape (B,).
        perplexity
            The effective number of items wanted: a number above 1, or one for each query.
        rtol, seed, **conditions
            As for `log_partition`, but with no `temperature`.

        Examples
        --------
        >>> model = softdraw.LogLinear(np.eye(3))
        >>> round(model.temperature_for([0, 1, 2], perplexity=2, rtol=0), 3)
        0.754
        """
        if "temperature" in conditions:
            raise TypeError("temperature_for() got an unexpected keyword argument 'temperature'")
        rows = self._current()
        queries = check_queries(theta, conditions, seed, "temperature_for", rows)
        found = temperatures_for(rows, queries, perplexity, as_non_negative(rtol, "rtol"))
        return float(found[0]) if queries.is_single else found
