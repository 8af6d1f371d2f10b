"""The distinct values of an array of numbers."""

import numpy as np

from softdraw._base.types import Array


def sorted_distinct(numbers: Array) -> Array:
    """Do as `np.unique`, whose hash table takes several times as long as a sort."""
    ordered = np.sort(numbers)
    is_first = np.ones(len(ordered), bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]
