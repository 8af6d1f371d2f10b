"""The probabilities of given items, from their exact logits and the mass of all the others."""

import math

import numpy as np

from softdraw._base.types import Array, Float64
from softdraw._jit.decorators import bare_inline, kernel


@bare_inline
def _add(first: tuple[float, float], second: tuple[float, float], scale: float) -> tuple[float, float]:
    """Add two masses, each exp(log + bias · scale) as (log, bias). The sum keeps the larger one's bias."""
    if second[0] == -np.inf or second[1] == -np.inf:
        return first
    if first[0] == -np.inf:
        return second
    gap = (second[0] - first[0]) + (second[1] - first[1]) * scale
    larger = second if gap > 0 else first
    return larger[0] + math.log1p(math.exp(-abs(gap))), larger[1]


@kernel
def slot_log_probs(
    products: Float64,
    biases: Float64,
    counted: Array,
    log_rests: Float64,
    log_rest_errors: Float64,
    shifts: Float64,
    scales: Float64,
    replace: bool,
) -> tuple[Float64, Float64, Float64]:
    """Return each item's log-probability, its standard error, and the log of its normaliser less shift · scale.

    All have shape (B, k). The normaliser is the query's rest, exp(log_rest + shift · scale), plus some of its items:
    with `replace` those that are `counted`, and otherwise those from the item's own slot on. An item whose bias is −inf
    gets −inf, 0 and +inf.
    """
    n_queries, n_slots = products.shape
    log_probs = np.empty((n_queries, n_slots))
    errors = np.empty((n_queries, n_slots))
    log_norms = np.empty((n_queries, n_slots))
    for query in range(n_queries):
        scale = scales[query]
        shift = shifts[query]
        named_mass = (-np.inf, 0.0)
        for slot in range(n_slots if replace else 0):
            if counted[query, slot]:
                named_mass = _add(named_mass, (products[query, slot], biases[query, slot]), scale)
        for slot in range(n_slots - 1, -1, -1):
            product = products[query, slot]
            bias = biases[query, slot]
            if bias == -np.inf:
                log_probs[query, slot] = -np.inf
                errors[query, slot] = 0.0
                log_norms[query, slot] = np.inf
                continue
            if not replace:
                named_mass = _add(named_mass, (product, bias), scale)
            log_norm, norm_bias = _add(named_mass, (log_rests[query], shift), scale)
            log_probs[query, slot] = min((product - log_norm) + (bias - norm_bias) * scale, 0.0)
            log_norms[query, slot] = log_norm + (norm_bias - shift) * scale
            errors[query, slot] = math.exp(log_rest_errors[query] - log_norms[query, slot])
    return log_probs, errors, log_norms
