"""Exact top-k search by the dense product."""

from typing import Any

import numpy as np

from softdraw._base.types import Float32
from softdraw._base.validate import as_count, as_queries
from softdraw._indexes.index import Neighbors

_SCORES_AT_ONCE = 1 << 25


def search_arguments(queries: Any, k: Any, width: int) -> tuple[Float32, int]:
    """Check the arguments of `MIPSIndex.search`."""
    return as_queries(queries, width, "queries")[0].astype(np.float32), as_count(k, "k")


def padding(n_queries: int, k: int) -> Neighbors:
    """Return results with every place empty."""
    return Neighbors(np.full((n_queries, k), -1, np.int64), np.full((n_queries, k), -np.inf, np.float32))


def dense_search(features: Float32, queries: Float32, k: int) -> Neighbors:
    """Return the k rows with the largest inner product for each query, padded if k exceeds their number.

    Parameters
    ----------
    features
        Shape (N, d).
    queries
        Shape (B, d).
    k
        The rows for each query. The result's arrays have shape (B, k), best first, padded with row -1 and score -inf.

    Examples
    --------
    >>> dense_search(np.eye(2, dtype=np.float32), np.float32([[1, 5]]), 3).rows
    array([[ 1,  0, -1]])
    """
    queries, k = search_arguments(queries, k, features.shape[1])
    found = padding(len(queries), k)
    kept = min(k, len(features))
    step = max(1, _SCORES_AT_ONCE // len(features))
    for start in range(0, len(queries), step):
        for position, scores in enumerate(queries[start : start + step] @ features.T, start):
            best = scores.argmax(keepdims=True) if kept == 1 else np.argpartition(scores, -kept)[-kept:]
            best = best[np.lexsort((best, -scores[best]))]
            found.rows[position, :kept] = best
            found.scores[position, :kept] = scores[best]
    return found
