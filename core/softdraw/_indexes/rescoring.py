"""Score chosen rows exactly, without copying them, and keep the best."""

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._race.kernels.scoring import score_rows


def distinct_rows(candidates: Array, more: Int64, n_rows: int) -> Int64:
    """Return the row numbers among `candidates` and `more`, in order, each once. Anything else is padding."""
    rows = np.concatenate([candidates, more], axis=None, dtype=np.int64, casting="unsafe")
    rows.sort()
    keep = (rows >= 0) & (rows < n_rows)
    keep[1:] &= rows[1:] != rows[:-1]
    return rows[keep]


def best_rows(features: Float32, rows: Int64, query: Float64, k: int) -> tuple[Int64, Float64]:
    """Return the best k of at least k `rows`, best first, with their scores."""
    scores = score_rows(features, rows, query)
    if k < len(rows):
        best = scores.argmax(axis=0, keepdims=True) if k == 1 else np.argpartition(scores, -k)[-k:]
        rows = rows[best]
        scores = scores[best]
    order = np.argsort(-scores)
    return rows[order], scores[order]
