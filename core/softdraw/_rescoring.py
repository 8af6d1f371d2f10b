"""Score chosen rows exactly, without copying them, and keep the best."""

import numba
import numpy as np

from softdraw._jit import kernel
from softdraw._types import Array, Float32, Float64, Int64


# Reordering the sum lets it vectorise. Unlike full fastmath, these flags assume nothing about infinities.
@numba.njit(nogil=True, fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def _four_products(a: Float32, b: Float32, c: Float32, d: Float32, query: Float64) -> tuple[float, ...]:
    sum_a = sum_b = sum_c = sum_d = 0.0
    for column in range(len(query)):
        sum_a += a[column] * query[column]
        sum_b += b[column] * query[column]
        sum_c += c[column] * query[column]
        sum_d += d[column] * query[column]
    return sum_a, sum_b, sum_c, sum_d


@kernel
def score_rows(features: Float32, rows: Int64, query: Float64) -> Float64:
    """Return `features[rows] @ query`. Rows are read four at a time, so that their cache misses overlap."""
    scores, last = np.empty(len(rows) + 3), len(rows) - 1
    for i in range(0, len(rows), 4):
        scores[i], scores[i + 1], scores[i + 2], scores[i + 3] = _four_products(
            features[rows[i]],
            features[rows[min(i + 1, last)]],
            features[rows[min(i + 2, last)]],
            features[rows[min(i + 3, last)]],
            query,
        )
    return scores[: len(rows)]


def distinct_rows(candidates: Array, n_rows: int) -> Int64:
    """Return the candidates that are row numbers, in order, each once. Anything else is padding."""
    rows = np.array(candidates, np.int64).ravel()
    rows.sort()
    keep = (rows >= 0) & (rows < n_rows)
    keep[1:] &= rows[1:] != rows[:-1]
    return rows[keep]


def best_rows(features: Float32, rows: Int64, query: Float64, k: int) -> tuple[Int64, Float64]:
    """Return the best k of at least k `rows`, best first, with their scores."""
    scores = score_rows(features, rows, query)
    if k < len(rows):
        best = scores.argmax(keepdims=True) if k == 1 else np.argpartition(scores, -k)[-k:]
        rows, scores = rows[best], scores[best]
    order = np.argsort(-scores)
    return rows[order], scores[order]
