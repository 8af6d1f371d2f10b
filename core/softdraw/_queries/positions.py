"""The probability that an item is in a given slot of a slate, whatever the other slots hold."""

import functools
import math

import numpy as np

from softdraw._base.types import Array, Float64
from softdraw._queries.masses import Masses
from softdraw._queries.position_kernels import place_densities
from softdraw._queries.probabilities import WithErrors, first_places
from softdraw._race.weighted_sample import N_POWERS

MAX_SLOTS = 200
# A row is light if its rate times the latest time that matters is under this. Its factor is then a short series.
_LIGHT_EXPOSURE = 0.25
# The integral starts this many nats of time before the first arrival is due.
_LEAD = 30.0
# Rates further apart than this many nats are moved to this distance, which changes no float64 result.
_WIDEST_GAP = 800.0


def light_share(n_slots: int) -> float:
    """Return the largest share of the estimated mass that a light row may have."""
    return _LIGHT_EXPOSURE / _horizon(n_slots)


def position_probabilities(masses: Masses, scales: Float64, ids: Array, n_slots: int) -> WithErrors:
    """Return P(ids[s] is in slot s) for the first `n_slots` of each query's named `ids`. The others are its best."""
    found = WithErrors(np.zeros((len(ids), n_slots)), np.zeros((len(ids), n_slots)))
    for at, own_ids in enumerate(ids):
        found.values[at], found.errors[at] = _for_one_query(masses, at, scales.item(at), own_ids, n_slots)
    return found


def _for_one_query(masses: Masses, at: int, scale: float, ids: Array, n_slots: int) -> WithErrors:
    assert masses.named is not None
    assert masses.shares is not None
    kept = np.flatnonzero(first_places(ids) & (masses.named.biases[at] > -np.inf))
    place_of = {one: place for place, one in enumerate(ids[kept].tolist())}
    asked = np.array([place_of.get(one, -1) for one in ids[:n_slots].tolist()], np.int64)
    is_possible = asked >= 0
    if not is_possible.any():
        return WithErrors(np.zeros(n_slots), np.zeros(n_slots))

    products = masses.named.products[at, kept]
    biases = masses.named.biases[at, kept]
    log_z = masses.log_z.item(at)
    if log_z > -math.inf:
        all_rates = narrowed_log_rates(np.append(products, log_z), np.append(biases, masses.shift[at]), scale)
        log_rates = all_rates[:-1]
        log_rest = float(all_rates[-1])
        relative_error = math.exp(masses.log_error[at] - log_z)
    else:
        log_rates = narrowed_log_rates(products, biases, scale)
        log_rest = -math.inf
        relative_error = 0.0

    # The rest's heavy items race one by one, like the named ones. Its light items enter through their power sums.
    shares = masses.shares[at]
    log_times, step = _log_times(log_rates, log_rest, n_slots)
    exposures = np.exp(log_rest + log_times)
    moments = exposures[:, None] ** np.arange(1, N_POWERS + 1) * shares.power_sums
    log_rates = np.append(log_rates, log_rest + shares.log_heavy)
    light = (moments[:, 0].copy(), moments @ _series().T, exposures * relative_error)
    values, first_order, second_order = place_densities(log_rates, np.maximum(asked, 0), log_times, *light) * step
    return WithErrors(np.minimum(values, 1.0) * is_possible, np.hypot(first_order, 2 * second_order) * is_possible)


def _horizon(n_slots: int) -> float:
    """A Poisson count with this mean is under `n_slots` with a negligible probability."""
    return n_slots + 8 * math.sqrt(n_slots) + 30


def narrowed_log_rates(products: Float64, biases: Float64, scale: float) -> Float64:
    """Return the logits less the largest, with huge gaps narrowed so that small ones keep their digits."""
    order = np.lexsort((-products, -(products + biases * scale)))
    steps = np.diff(products[order]) + np.diff(biases[order]) * scale
    log_rates = np.empty(len(order))
    log_rates[order] = np.append(0.0, np.maximum(steps, -_WIDEST_GAP).cumsum())
    return log_rates


def _log_times(log_rates: Float64, log_rest: float, n_slots: int) -> tuple[Float64, float]:
    """Return an even grid over the times at which any of the slots can be filled, and its step.

    Slot s is filled at about the inverse of the mass that is left without the s likeliest items.
    """
    left = np.logaddexp.accumulate(np.append(log_rest, np.sort(log_rates)))[::-1][:n_slots]
    step = min(0.25, 0.7 / math.sqrt(n_slots))
    window = np.arange(math.floor(-_LEAD / step), math.floor(math.log(_horizon(n_slots)) / step))
    nodes = np.unique(np.floor(-left[left > -np.inf] / step)[:, None] + window)
    return np.asarray(nodes * step, np.float64), step


@functools.cache
def _series() -> Float64:
    """Row m − 1 holds the coefficients of x, x², ... in (e^x − 1)^m."""
    first = np.array([0.0, *(1 / math.factorial(power) for power in range(1, N_POWERS + 1))])
    rows = [first]
    for _ in range(N_POWERS - 1):
        rows.append(np.convolve(rows[-1], first)[: N_POWERS + 1])
    return np.array(rows)[:, 1:]
