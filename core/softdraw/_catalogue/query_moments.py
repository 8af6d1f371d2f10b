"""All that a model keeps of `typical_queries`: their mean and covariance. The queries may be users' own vectors."""

import math
from typing import NamedTuple

import numpy as np

from softdraw._base.threads import blas_threads
from softdraw._base.types import Array, Float32
from softdraw._base.validate import read_only

# From the moments of one or two queries, each could be worked out exactly.
_MIN_DISTINCT_QUERIES = 3
# More stand-ins than this would tell a backend nothing more.
_ENOUGH_STAND_INS = 1024


class QueryMoments(NamedTuple):
    """The moments of `n_queries` queries of width d.

    Attributes
    ----------
    rows
        Shape (1 + r, d), with r = min(n_queries − 1, d): the mean, and then the principal axes, each as long as the
        standard deviation along it.
    """

    n_queries: int
    rows: Float32

    @classmethod
    def of(cls, queries: Array) -> "QueryMoments | None":
        """Return the moments of `queries`, shape (M, d); None if they are too few."""
        if len({query.tobytes() for query in queries}) < _MIN_DISTINCT_QUERIES:
            return None
        mean = queries.mean(axis=0, dtype=np.float64)
        with blas_threads(1):  # so that any number of threads builds the same index
            _, lengths, axes = np.linalg.svd(queries - mean, full_matrices=False)
        scaled_axes = axes * (lengths / math.sqrt(len(queries)))[:, None]
        rows = np.vstack([mean, scaled_axes[: len(queries) - 1]])
        return cls(len(queries), read_only(rows.astype(np.float32)))

    def stand_ins(self) -> Float32:
        """Return made-up queries with just these moments, which is what a backend is given."""
        mean = self.rows[0]
        axes = self.rows[1:]
        count = min(self.n_queries, max(_ENOUGH_STAND_INS, len(self.rows)))
        # Cosines of different frequencies have mean 0 and variance 1/2, and are uncorrelated.
        angles = np.outer(np.arange(count) + 0.5, np.arange(1, len(axes) + 1)) * (math.pi / count)
        with blas_threads(1):
            return read_only((mean + math.sqrt(2) * np.cos(angles) @ axes).astype(np.float32))
