"""Each query's draws, in a form that merges: the earliest arrivals of several races are draws from their union.

Item i arrives at rate exp(a_i) wherever it is held, so no race needs to know another's Z.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from softdraw._base.results import Route, last_route
from softdraw._base.types import Array, Float64
from softdraw._queries.batches import concatenate, places_by_owner, take
from softdraw._queries.masses import Masses, total
from softdraw._queries.probabilities import first_places

# Biases that are closer than this many nats are never taken to be in different tiers.
_LEAST_TIER_GAP = 1e4


class Arrivals(NamedTuple):
    """For each of B queries, up to k items in the order of their arrival.

    Attributes
    ----------
    items
        Shape (B, k): rows, or ids once they have left a shard. Past a query's `lengths` they mean nothing.
    products, biases
        Shape (B, k). An item's logit is `products + biases * scale`. After a race, `biases` has only its shift and
        `products` has all the rest, since what matters is that `products` stays small. An empty slot has the bias −inf.
    noise
        Shape (B, k): an arrival's log time plus its logit, which is of ordinary size however large the logit. At
        temperature 0, and among the best k, it only orders equal logits.
    lengths
        For each query, the number of slots that are filled.
    route, rows_scored
        As in `Diagnostics`.
    rest
        If asked for, the mass of all the items that did not arrive.
    """

    items: Array
    products: Float64
    biases: Float64
    noise: Float64
    lengths: list[int]
    route: list[Route]
    rows_scored: list[int]
    rest: Masses | None = None

    def filled(self) -> Array:
        """Mark the slots that hold an item, in shape (B, k)."""
        return np.arange(self.items.shape[1]) < np.array(self.lengths, int)[:, None]

    def widened(self, k: int) -> "Arrivals":
        """Return the same arrivals with empty slots added, up to k."""
        if self.items.shape[1] == k:
            return self
        added = ((0, 0), (0, k - self.items.shape[1]))
        return self._replace(
            items=np.pad(self.items, added),
            products=np.pad(self.products, added),
            biases=np.pad(self.biases, added, constant_values=-np.inf),
            noise=np.pad(self.noise, added),
        )


def join_arrivals(batches: Sequence[Arrivals]) -> Arrivals:
    """Join batches, which may have different numbers of slots."""
    if len(batches) == 1:
        return batches[0]
    k = max(batch.items.shape[1] for batch in batches)
    return concatenate([batch.widened(k) for batch in batches])


def merge_arrivals(
    parts: Arrivals, owners: Sequence[int], count: int, scales: Float64, by_logit: Sequence[bool]
) -> Arrivals:
    """Merge the entries of `parts` that belong to one query. `owners` gives each entry's query.

    A query keeps its first `count` arrivals; or, where `by_logit`, its best.
    """
    if len(set(owners)) == len(owners):
        return parts
    by_owner = places_by_owner(owners).items()
    return join_arrivals([_earliest(take(parts, own), count, scales.item(at), by_logit[at]) for at, own in by_owner])


def _earliest(parts: Arrivals, count: int, scale: float, by_logit: bool) -> Arrivals:
    """Merge one query's parts into a batch of one."""
    if len(parts.lengths) == 1:
        return parts
    filled = parts.filled()
    items = parts.items[filled]
    products = parts.products[filled]
    biases = parts.biases[filled]
    noise = parts.noise[filled]
    order = _order(products, biases, noise, scale, by_logit)

    rest = None
    if parts.rest is not None:
        # Each part left its own arrivals out of its mass, so those that came too late go back in, each once.
        late = order[count:][first_places(items[order])[count:]]
        rest = total(concatenate([parts.rest, _exact_mass(products[late], biases[late], scale)]), scale)
    first = order[None, :count]
    return Arrivals(
        items=items[first],
        products=products[first],
        biases=biases[first],
        noise=noise[first],
        lengths=[first.size],
        route=[last_route(parts.route)],
        rows_scored=[sum(parts.rows_scored)],
        rest=rest,
    )


def _exact_mass(products: Float64, biases: Float64, scale: float) -> Masses:
    """Return the mass of some items whose logits are known, as a batch of one."""
    shift = float(biases.max()) if len(biases) else 0.0
    log_z = np.logaddexp.reduce(products + (biases - shift) * scale, initial=-np.inf)
    return Masses(
        log_z=np.array([log_z]),
        log_error=np.array([-math.inf]),
        shift=np.array([shift]),
        guarantee=["exact"],
        route=["index"],
        rows_scored=[0],
    )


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
