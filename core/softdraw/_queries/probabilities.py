"""The probabilities of the items that a caller named, and their gradients.

Nothing is subtracted from Z, which would cancel. Z is estimated without the named items, and their exact weights are
added back, so no probability exceeds 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64
from softdraw._queries.masses import Masses, NamedItems
from softdraw._queries.slot_kernels import slot_log_probs

_MOST_TURNS = 64
_NO_REPEATS = np.empty((0, 0), bool)  # a slate has none to mark


class WithErrors(NamedTuple):
    values: Float64
    errors: Float64  # standard errors


class ItemProbabilities:
    """The `named` items of each query, against the mass of the `rest`. `ids` has their shape, (B, k).

    With `replace` they are separate items, and otherwise a slate. Slots that `empty` marks are padding: each has
    probability 1, so that sums over a slate pass them by.
    """

    def __init__(
        self, named: NamedItems, rest: Masses, scales: Float64, ids: Array, replace: bool, empty: Array | None = None
    ) -> None:
        self._named = named
        self._rest = rest
        self._scales = scales
        self._replace = replace
        self._empty = empty
        self._counted = first_in_each(ids) if replace else _NO_REPEATS
        self._log_probs, self._errors, self._log_norms = slot_log_probs(
            named.products, named.biases, self._counted, rest.log_z, rest.log_error, rest.shift, scales, replace
        )
        if empty is not None:
            self._log_probs[empty] = 0.0

    def log_prob(self) -> WithErrors:
        return WithErrors(self._log_probs, self._errors)

    def log_prob_grad(self) -> WithErrors:
        """Return the gradient in θ of Σ log p, shape (B, d), from the named items' features and the rest's mean."""
        rest = self._rest
        assert self._named.features is not None
        assert rest.mean is not None
        assert rest.variance is not None
        centred = self._named.features - rest.mean[:, None]
        if self._empty is not None:
            centred[self._empty] = 0.0
        expected_wins = self._summed_over_slots((self._log_norms < np.inf).astype(float))
        gradient = np.einsum("bk,bkd->bd", 1 - expected_wins, centred)
        # The error of the rest's mass moves the gradient too, besides the error of its mean.
        mass_error = np.einsum("bk,bkd->bd", self._summed_over_slots(self._errors), centred)
        rest_wins = self._rest_shares().sum(axis=1, keepdims=True)
        errors = np.sqrt(rest_wins**2 * rest.variance + mass_error**2)
        return WithErrors(gradient * self._scales[:, None], errors * self._scales[:, None])

    def slot_gradients(self) -> Float64:
        """Return the gradient in θ of each slot's log p, shape (B, k, d). It is 0 for padding and for a barred item."""
        assert self._named.features is not None
        assert self._rest.mean is not None
        # Measured from the rest's mean, only the named items move a slot's E[x].
        centred = self._named.features - self._rest.mean[:, None]
        competes = self._log_norms < np.inf
        log_chances = np.where(competes, self._log_probs, -np.inf)[:, :, None]
        pulls = np.exp(log_chances) * centred
        if self._replace:
            means = (pulls * self._counted[:, :, None]).sum(axis=1, keepdims=True)
        else:
            # Each slot leaves this share of its mass to the next.
            left = -np.expm1(log_chances)
            means = pulls
            for slot in reversed(range(means.shape[1] - 1)):
                means[:, slot] += left[:, slot] * means[:, slot + 1]
        return np.asarray((centred - means) * (competes * self._scales[:, None])[:, :, None])

    def _rest_shares(self) -> Float64:
        """Return the share of each slot's normaliser that the rest holds."""
        return np.exp(self._rest.log_z[:, None] - self._log_norms)

    def product_correction(self) -> Float64 | float:
        """Do as the function of this name, for slates."""
        replicates = self._rest.replicates
        if replicates is None:
            return 1.0
        rest_shares = self._rest_shares()
        return product_correction(lambda turn: rest_shares * (np.roll(replicates, -turn, 1) - 1), replicates.shape[1])

    def _summed_over_slots(self, factors: Float64) -> Float64:
        """Return, for each item, Σ factors[s] · P(the item wins slot s) over the slots in which it competes."""
        chances = np.exp(self._log_probs)
        if self._replace:
            return np.asarray(chances * self._counted * factors.sum(axis=1, keepdims=True))
        # Each slot leaves this share of its mass to the next.
        left = np.where(self._log_norms < np.inf, -np.expm1(self._log_probs), 1.0)
        sums = factors.copy()
        for slot in range(1, sums.shape[1]):
            sums[:, slot] += sums[:, slot - 1] * left[:, slot - 1]
        return np.asarray(chances * sums)


def of_prefixes(slots: WithErrors) -> WithErrors:
    """Turn the slots' log-probabilities into those of the prefixes. One Ẑ serves all, so their errors add in full."""
    values = slots.values.cumsum(axis=1)
    return WithErrors(values, np.where(values > -np.inf, slots.errors.cumsum(axis=1), 0.0))


def inverse_of(log_probs: WithErrors, correction: Float64 | float | None = None) -> WithErrors:
    """Return 1 / probability. For prefixes, give their `product_correction`."""
    relative_errors = log_probs.errors
    with np.errstate(over="ignore"):
        inverse = np.exp(-log_probs.values)
        if correction is not None:
            inverse *= correction
            relative_errors = np.sqrt(np.expm1(np.minimum(relative_errors**2, 700)))
    return WithErrors(inverse, np.where(np.isfinite(inverse), inverse, 0.0) * relative_errors)


def product_correction(deviations: Callable[[int], Float64], n_repeats: int) -> Float64:
    """Return the factor that makes each prefix's product of normalisers unbiased.

    One Ẑ multiplied by itself is too high on average, so each slot takes another of the independent replicates.
    `deviations(turn)` has the relative change in the normaliser of each slot s, along its last axis, if that takes
    replicate s + turn. Averaging over turns lets the first slots gain from all the replicates.
    """
    n_turns = min(n_repeats, _MOST_TURNS)
    return np.asarray(sum((1 + deviations(turn)).cumprod(axis=-1) for turn in range(n_turns)) / n_turns)


def first_in_each(ids: Array) -> Array:
    """Return `first_places` for each row of `ids`."""
    if ids.shape[1] == 1:
        return np.ones(ids.shape, bool)
    return np.array([first_places(own) for own in ids], bool).reshape(ids.shape)


def first_places(ids: Array) -> Array:
    """Mark each id's first place, so that a repeated item counts once in Z."""
    places: dict[object, int] = {}
    for place, one in enumerate(ids.tolist()):
        places.setdefault(one, place)
    first = np.zeros(len(ids), bool)
    first[list(places.values())] = True
    return first
