"""The 0/1 forms of values that hold one index for each position."""

import numpy as np

from softdraw.plugin import Float32, Int64


def one_hot_rows(values: Int64) -> Float32:
    """Return matrices with a 1 at [i, value[i]] wherever value[i] is not −1."""
    dense = np.zeros((*values.shape, values.shape[1]), np.float32)
    rows, places = np.nonzero(values >= 0)
    dense[rows, places, values[rows, places]] = 1
    return dense


def parent_arcs(parents: Int64) -> Float32:
    """Return matrices with a 1 at [parent, child]."""
    return one_hot_rows(parents).transpose(0, 2, 1).copy()
