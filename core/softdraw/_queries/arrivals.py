"""One query's draws, in a form that merges: the earliest arrivals of several races are draws from their union.

Item i arrives at rate exp(a_i) wherever it is held, so no part needs to know another's Z.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float64
from softdraw._queries.masses import Mass, merged
from softdraw._queries.probabilities import first_places

# Biases that are closer than this many nats are never taken to be in different tiers.
_LEAST_TIER_GAP = 1e4


class Arrivals(NamedTuple):
    """Items in the order of their arrival. Item j has the logit `products[j] + biases[j] * scale`.

    Attributes
    ----------
    items
        Rows, or ids once they have left a shard.
    noise
        An arrival's log time plus its logit, which is of ordinary size however large the logit. At temperature 0, and
        among the best k, it only orders equal logits.
    rest
        If asked for, the mass of all other items.
    """

    items: Array
    products: Float64
    biases: Float64
    noise: Float64
    rest: Mass | None = None

    def picked(self, places: Array) -> "Arrivals":
        return Arrivals(self.items[places], self.products[places], self.biases[places], self.noise[places])


def earliest(parts: Sequence[Arrivals], count: int, scale: float, by_logit: bool) -> Arrivals:
    """Return the first `count` arrivals of all parts; or, if `by_logit`, the best."""
    if len(parts) == 1:
        return parts[0]
    items, products, biases, noise = (np.concatenate(column) for column in list(zip(*parts, strict=True))[:4])
    everything = Arrivals(items, products, biases, noise)
    order = _order(products, biases, noise, scale, by_logit)
    chosen, rests = everything.picked(order[:count]), [part.rest for part in parts if part.rest is not None]
    if not rests:
        return chosen
    # Each part left its own arrivals out of its mass, so those that came too late go back in, each once.
    late = everything.picked(order[count:][first_places(items[order])[count:]])
    shift = float(late.biases.max(initial=-np.inf))
    log_z = np.logaddexp.reduce(late.products + (late.biases - shift) * scale, initial=-np.inf)
    late_mass = Mass("exact", float(log_z), -math.inf, shift if len(late.items) else 0.0, scale)
    return chosen._replace(rest=merged([*rests, late_mass]))


def _order(products: Float64, biases: Float64, noise: Float64, scale: float, by_logit: bool) -> Array:
    """Sort by `noise − logit` as exact arithmetic would, though its parts may be of very different sizes."""
    if not len(products):
        return np.arange(0)
    # A gap in the biases that nothing else can make up divides them into tiers, each measured from its own top.
    falling = np.sort(biases)[::-1]
    least_gap = np.ptp(products) + np.ptp(noise) + _LEAST_TIER_GAP
    tops = falling[np.append(True, (falling[:-1] - falling[1:]) * scale > least_gap)][::-1]
    own_tops = tops[tops.searchsorted(biases)]
    logits = products + (biases - own_tops) * scale
    if by_logit:
        return np.lexsort((noise, -logits, -own_tops))
    # The rounded sum and its exact error (Knuth's two-sum) sort as the true sum does.
    rounded = noise - logits
    kept = rounded + logits
    return np.lexsort(((noise - kept) - (logits + (rounded - kept)), rounded, -own_tops))
