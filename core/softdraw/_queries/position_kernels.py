"""The probability that an item takes a given place in a race of exponential clocks.

Item i, of rate w, is preceded by exactly s others with probability ∫ w e^(−wt) P(s others have arrived by t) dt. That
last chance is the coefficient of z^s in Π_j (1 − p_j + p_j z), where p_j = 1 − e^(−w_j t).
"""

import math

import numpy as np

from softdraw._base.types import Float64, Int64
from softdraw._jit.decorators import bare, kernel


@bare
def _with_item(before: Float64, log_exposure: float, after: Float64) -> None:
    """Multiply a polynomial by one item's factor, given log(w t). `after` may be `before`."""
    exposure = math.exp(min(log_exposure, 700.0))
    absent = math.exp(-exposure)
    arrived = -math.expm1(-exposure)
    for power in range(len(before) - 1, 0, -1):
        after[power] = before[power] * absent + before[power - 1] * arrived
    after[0] = before[0] * absent


@bare
def _of_light_rows(exposure: float, power_sums: Float64, polynomial: Float64) -> None:
    """Write the product over the light rows, by Newton's identities. power_sums[m − 1] is Σ (e^(wt) − 1)^m."""
    polynomial[0] = math.exp(-exposure)
    for power in range(1, len(polynomial)):
        total = 0.0
        for m in range(1, min(power, len(power_sums)) + 1):
            total += (1.0 if m % 2 else -1.0) * power_sums[m - 1] * polynomial[power - m]
        polynomial[power] = max(total / power, 0.0)


@kernel
def place_densities(
    log_rates: Float64, asked: Int64, log_times: Float64, light: Float64, power_sums: Float64, errors: Float64
) -> Float64:
    """Sum, over `log_times`, the density in log t of item `asked[s]` taking place s. Returns shape (3, k).

    `log_rates` are those of the rows treated one by one, with the items asked about first. At each time, `light` is
    the other rows' total w t, and `errors` its standard error. The second and third rows of the result are the first-
    and second-order changes that such an error makes.
    """
    n_slots = len(asked)
    n_asked = asked.max() + 1
    sums = np.zeros((3, n_slots))
    chances = np.zeros(3)
    before = np.zeros((n_asked, n_slots))
    after = np.zeros((n_asked, n_slots))
    after[n_asked - 1, 0] = 1.0
    for node in range(len(log_times)):
        log_time = log_times[node]
        _of_light_rows(light[node], power_sums[node], before[0])
        for item in range(n_asked, len(log_rates)):
            _with_item(before[0], log_rates[item] + log_time, before[0])
        for item in range(1, n_asked):
            _with_item(before[item - 1], log_rates[item - 1] + log_time, before[item])
            _with_item(after[n_asked - item], log_rates[n_asked - item] + log_time, after[n_asked - item - 1])
        for slot in range(n_slots):
            item = asked[slot]
            for fewer in range(3):
                chances[fewer] = 0.0
                for power in range(slot - fewer + 1):
                    chances[fewer] += before[item, power] * after[item, slot - fewer - power]
            exposure = math.exp(min(log_rates[item] + log_time, 700.0))
            density = exposure * math.exp(-exposure)
            error = errors[node]
            sums[0, slot] += density * chances[0]
            sums[1, slot] += density * error * (chances[1] - chances[0])
            sums[2, slot] += density * error * error * (chances[2] - 2 * chances[1] + chances[0]) / 2
    return sums
