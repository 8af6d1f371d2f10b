"""exp and log in plain arithmetic, good to a few units in the last place.

A loop that calls the C library's stays scalar. A loop that calls these is compiled to vector instructions.
"""

import math

import numpy as np

from softdraw._jit.decorators import inline

_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # short, so that its whole multiples are exact
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2**52  # adding it leaves the nearest integer in the low bits
_MANTISSA_BITS = np.uint64(52)
_MANTISSA = np.uint64(2**52 - 1)
_ONE = np.float64(1).view(np.uint64)
_ROOT_HALF = np.float64(math.sqrt(0.5)).view(np.uint64)
_TWO_TO_52 = np.float64(2**52).view(np.uint64)


@inline
def vector_exp(x: float) -> float:
    """Return exp(x) for x ≤ 700, and 0 below −700."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    power = rounded - _ROUNDER
    r = (x - power * _LN2_HIGH) - power * _LN2_LOW
    r2 = r * r
    r4 = r2 * r2
    low = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    high = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600)
    series = 1 + (r + r2 * (low + r4 * (middle + r4 * high)))
    scale = np.uint64((np.float64(rounded).view(np.uint64) << _MANTISSA_BITS) + _ONE).view(np.float64)
    result = series * scale
    return result if x >= -700 else 0.0


@inline
def vector_log(x: float) -> float:
    """Return log(x) for a positive, finite, normal x."""
    bits = np.float64(x).view(np.uint64) + (_ONE - _ROOT_HALF)
    power = np.uint64((bits >> _MANTISSA_BITS) | _TWO_TO_52).view(np.float64) - (2.0**52 + 1023)
    mantissa = np.uint64((bits & _MANTISSA) + _ROOT_HALF).view(np.float64)  # between √½ and √2
    s = (mantissa - 1) / (mantissa + 1)
    z = s * s
    z2 = z * z
    z4 = z2 * z2
    low = (2 / 3 + z * (2 / 5)) + z2 * (2 / 7 + z * (2 / 9))
    high = (2 / 11 + z * (2 / 13)) + z2 * (2 / 15 + z * (2 / 17))
    return power * math.log(2) + s * (2 + z * (low + z4 * (high + z4 * (2 / 19))))


@inline
def open_uniform(bits: np.uint64) -> float:
    """Map 64 random bits to the middle of one of 2^52 equal cells of (0, 1): never 0 and never 1."""
    return np.uint64((bits >> np.uint64(12)) | _ONE).view(np.float64) - (1 - 2.0**-53)
