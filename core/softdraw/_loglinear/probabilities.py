"""The probabilities of given items under one query, and their gradients.

Nothing is subtracted from Z, which would cancel. Z is estimated without the given items, and their exact weights are
added back, so no probability exceeds 1.
"""

import numpy as np

from softdraw._base.types import Array, Float64
from softdraw._kernels.slots import slot_log_probs
from softdraw._loglinear.masses import Mass

Pair = tuple[Float64, Float64]
"""Values and their standard errors."""


class ItemProbabilities:
    """The items of `mass.scored`, whose ids are `ids`: separate items with `replace`, and otherwise a slate."""

    def __init__(self, mass: Mass, ids: Array, replace: bool) -> None:
        assert mass.scored is not None
        self._mass, self._scored, self._replace = mass, mass.scored, replace
        self._counted = first_places(ids) if replace else np.ones(len(ids), bool)
        self._values, self._log_norms = slot_log_probs(
            *mass.scored[:2], self._counted, mass.log_z, mass.shift, mass.scale, replace
        )
        self._errors = np.exp(mass.log_error - self._log_norms)

    def log_prob(self, cumulative: bool = False) -> Pair:
        if not cumulative:
            return self._values, self._errors
        values = self._values.cumsum()
        # One Ẑ serves every slot, so the errors add in full.
        return values, np.where(values > -np.inf, self._errors.cumsum(), 0.0)

    def inverse_propensity(self) -> Pair:
        values, errors = self._values, self._errors
        if not self._replace:
            values, errors = values.cumsum(), np.sqrt(np.expm1(np.log1p(errors**2).cumsum()))
        with np.errstate(over="ignore"):
            inverse = np.exp(-values)
        return inverse, np.where(np.isfinite(inverse), inverse, 0.0) * errors

    def log_prob_grad(self) -> Pair:
        """Return the gradient in θ of Σ log p, from the items' features and the others' mean and its variance."""
        mass, features = self._mass, self._scored.features
        assert features is not None
        assert mass.mean is not None
        assert mass.variance is not None
        centred = features - mass.mean
        gradient = (1 - self._summed_over_slots(np.ones(len(features)))) @ centred
        # The error of the others' mass moves the gradient too, besides the error of their mean.
        tilt = self._summed_over_slots(self._errors) @ centred
        rest_chances = np.exp(mass.log_z - self._log_norms).sum()
        return gradient * mass.scale, np.sqrt(rest_chances**2 * mass.variance + tilt**2) * mass.scale

    def _summed_over_slots(self, factors: Float64) -> Float64:
        """Return, for each item, Σ factors[s] · P(the item wins slot s) over the slots in which it competes."""
        chances = np.exp(self._values) * self._counted
        if self._replace:
            return np.asarray(chances * factors.sum())
        sums, left = factors.copy(), -np.expm1(self._values)  # a slot leaves this share of its mass to the next
        for slot in range(1, len(sums)):
            sums[slot] += sums[slot - 1] * left[slot - 1]
        return np.asarray(chances * sums)


def first_places(ids: Array) -> Array:
    """Mark each id's first place, so that a repeated item counts once in Z."""
    first = np.zeros(len(ids), bool)
    first[np.unique(ids, return_index=True)[1]] = True
    return first
