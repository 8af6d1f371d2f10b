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
    products: Float64, biases: Float64, counted: Array, log_rest: float, shift: float, scale: float, replace: bool
) -> tuple[Float64, Float64]:
    """Return each item's log-probability, and the log of its normaliser less shift · scale.

    The normaliser is the rest, exp(log_rest + shift · scale), plus the `counted` items: all of them with `replace`,
    and otherwise those from the item's own slot on. An item whose bias is −inf gets −inf and +inf.
    """
    values, log_norms = np.empty(len(products)), np.empty(len(products))
    given = (-np.inf, 0.0)
    for slot in range(len(products) if replace else 0):
        if counted[slot]:
            given = _add(given, (products[slot], biases[slot]), scale)
    for slot in range(len(products) - 1, -1, -1):
        values[slot], log_norms[slot] = -np.inf, np.inf
        if biases[slot] == -np.inf:
            continue
        if not replace:
            given = _add(given, (products[slot], biases[slot]), scale)
        log_norm, bias = _add(given, (log_rest, shift), scale)
        values[slot] = min((products[slot] - log_norm) + (biases[slot] - bias) * scale, 0.0)
        log_norms[slot] = log_norm + (bias - shift) * scale
    return values, log_norms
