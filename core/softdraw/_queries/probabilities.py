"""The probabilities of given items under one query, and their gradients.

Nothing is subtracted from Z, which would cancel. Z is estimated without the given items, and their exact weights are
added back, so no probability exceeds 1.
"""

import numpy as np

from softdraw._base.types import Array, Float64
from softdraw._queries.masses import Mass
from softdraw._queries.slot_kernels import slot_log_probs

Pair = tuple[Float64, Float64]
"""Values and their standard errors."""
_MOST_ROTATIONS = 64
_NOT_NEEDED = np.empty(0, bool)  # a slate has no repeats to mark


class ItemProbabilities:
    """The items of `mass.scored`, whose ids are `ids`: separate items with `replace`, and otherwise a slate.

    Slots that `empty` marks are padding: each has probability 1, so that sums over a slate pass them by.
    """

    def __init__(self, mass: Mass, ids: Array, replace: bool, empty: Array | None = None) -> None:
        assert mass.scored is not None
        self._mass, self._scored, self._replace, self._empty = mass, mass.scored, replace, empty
        self._counted = first_places(ids) if replace else _NOT_NEEDED
        self._values, self._log_norms = slot_log_probs(
            *mass.scored[:2], self._counted, mass.log_z, mass.shift, mass.scale, replace
        )
        self._errors = np.exp(mass.log_error - self._log_norms)
        if empty is not None:
            self._values[empty] = 0.0

    def log_prob(self, cumulative: bool = False) -> Pair:
        if not cumulative:
            return self._values, self._errors
        values = self._values.cumsum()
        # One Ẑ serves every slot, so the errors add in full.
        return values, np.where(values > -np.inf, self._errors.cumsum(), 0.0)

    def inverse_propensity(self) -> Pair:
        values, errors = self.log_prob(cumulative=not self._replace)
        with np.errstate(over="ignore"):
            inverse = np.exp(-values)
            if not self._replace:
                inverse, errors = inverse * self._product_correction(), np.sqrt(np.expm1(np.minimum(errors**2, 700)))
        return inverse, np.where(np.isfinite(inverse), inverse, 0.0) * errors

    def _product_correction(self) -> Float64 | float:
        """Return the factor that makes each prefix's product of normalisers unbiased.

        One Ẑ multiplied by itself is too high on average, so each slot takes another of the independent replicates.
        Averaging over rotations of that assignment lets the first slots gain from them all.
        """
        if (replicates := self._mass.replicates) is None:
            return 1.0
        rest_shares, size = np.exp(self._mass.log_z - self._log_norms), len(replicates)
        rotations = (np.arange(min(size, _MOST_ROTATIONS))[:, None] + np.arange(size)) % size
        return np.asarray((1 + rest_shares * (replicates[rotations] - 1)).cumprod(axis=1).mean(axis=0))

    def log_prob_grad(self) -> Pair:
        """Return the gradient in θ of Σ log p, from the items' features and the others' mean and its variance."""
        mass, features = self._mass, self._scored.features
        assert features is not None
        assert mass.mean is not None
        assert mass.variance is not None
        filled = True if self._empty is None else ~self._empty[:, None]
        centred = (features - mass.mean) * filled
        gradient = (1 - self._summed_over_slots((self._log_norms < np.inf).astype(float))) @ centred
        # The error of the others' mass moves the gradient too, besides the error of their mean.
        tilt = self._summed_over_slots(self._errors) @ centred
        rest_chances = np.exp(mass.log_z - self._log_norms).sum()
        return gradient * mass.scale, np.sqrt(rest_chances**2 * mass.variance + tilt**2) * mass.scale

    def _summed_over_slots(self, factors: Float64) -> Float64:
        """Return, for each item, Σ factors[s] · P(the item wins slot s) over the slots in which it competes."""
        chances = np.exp(self._values)
        if self._replace:
            return np.asarray(chances * self._counted * factors.sum())
        sums, left = factors.copy(), np.where(self._log_norms < np.inf, -np.expm1(self._values), 1.0)
        # Each slot leaves this share of its mass to the next.
        for slot in range(1, len(sums)):
            sums[slot] += sums[slot - 1] * left[slot - 1]
        return np.asarray(chances * sums)


def first_places(ids: Array) -> Array:
    """Mark each id's first place, so that a repeated item counts once in Z."""
    first = np.zeros(len(ids), bool)
    first[list({one: at for at, one in reversed(list(enumerate(ids.tolist())))}.values())] = True
    return first
