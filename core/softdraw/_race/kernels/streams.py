"""Random numbers inside kernels: SplitMix64 (Steele, Lea and Flood, 2014), its state one uint64 in an array."""

import math

import numpy as np

from softdraw._base.types import Array
from softdraw._jit.decorators import bare_inline


@bare_inline
def uniform(stream: Array) -> float:
    """Return a float64 strictly inside (0, 1)."""
    stream[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = stream[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return (float(np.int64(bits >> np.uint64(12))) + 0.5) * 2.0**-52


@bare_inline
def exponential(stream: Array) -> float:
    """Return a positive, finite Exp(1) variable."""
    return -math.log(uniform(stream))
