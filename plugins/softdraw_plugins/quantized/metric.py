"""Choose the coordinates in which rows are coded.

A code's error in a logit is proportional to |θ′|·|r′|, where r′ = W r and θ′ = W⁻ᵀ θ for any invertible W. Its mean
square is least when r′ and θ′ have the same second moment. That tames queries such as GPT-2's, which are huge in
directions where the rows hardly vary. W depends on the data alone, never on the rotation.
"""

import numpy as np

from softdraw.plugin import Array, Float32, Float64
from softdraw.plugin.provisional import row_chunks

_RIDGE = 1e-4
_ROWS_PER_COLUMN = 4
# The weight of the prior on queries, beside the spread of the typical ones.
_PRIOR_WEIGHT = 0.5


def balance(rows: Array, typical_queries: Float32 | None) -> Float64 | None:
    """Return W, shape (d, d), for centred `rows`, its most informative directions first; None if they are too few."""
    n_rows, width = rows.shape
    if n_rows < _ROWS_PER_COLUMN * width:
        return None
    variances, axes = np.linalg.eigh(_second_moment(rows))
    if not variances.mean() > 1e-60:
        return None
    variances = np.maximum(variances / variances.mean(), 0) + _RIDGE
    whiten = (axes / np.sqrt(variances)).T
    # Where rows are white, queries may be like the rows, like noise, or white as well: expect some of each.
    prior = np.mean([variances**power / (variances**power).sum() for power in (0, 1, 2)], axis=0)
    if typical_queries is None or not typical_queries.any():
        strengths = prior
        directions = whiten
    else:
        queries = (typical_queries.astype(np.float64) @ axes) * np.sqrt(variances)
        moment = queries.T @ queries / len(queries)
        # A few queries say little about the rest, so they leave the prior more weight.
        spread = queries.var(axis=0).sum() + np.trace(moment) / len(queries)
        strengths, turn = np.linalg.eigh(moment + np.diag(_PRIOR_WEIGHT * spread * prior))
        directions = turn.T @ whiten
    order = np.argsort(-strengths)
    weights = np.maximum(strengths / strengths.max(), 1e-14)[order] ** 0.25
    return np.asarray(weights[:, None] * directions[order])


def _second_moment(rows: Array) -> Float64:
    """Return Σ r rᵀ, with the few longest rows shortened so that they cannot decide it alone."""
    chunks = row_chunks(len(rows), 16 * min(rows.shape[1], 512))
    lengths = np.concatenate([np.linalg.norm(rows[chunk].astype(np.float64), axis=1) for chunk in chunks])
    limit = 3 * np.quantile(lengths, 0.9) or lengths.max() or 1.0
    moment = np.zeros((rows.shape[1], rows.shape[1]))
    for chunk in chunks:
        shortened = rows[chunk] / np.maximum(lengths[chunk], limit)[:, None]
        moment += shortened.T @ shortened
    return moment


def rotated_maps(metric: Float64 | None, shape: tuple[int, int], unit: float, seed: int) -> tuple[Float32, Float64]:
    """Return the maps B for queries and A for rows, both of `shape` (D, d), such that Bθ · Ar = θ · r.

    They are W and its inverse, then one uniformly random rotation of D dimensions. A shrinks rows by `unit`.
    """
    frame, triangle = np.linalg.qr(np.random.default_rng([seed, 1]).standard_normal(shape))
    frame *= np.sign(np.diag(triangle))  # without this, QR's frame is not uniform
    for_rows = frame if metric is None else frame @ metric
    for_queries = frame if metric is None else np.linalg.solve(metric, frame.T).T
    stored = np.ascontiguousarray(for_queries * unit, np.float32)
    # Fit A to B as it was rounded, so that the identity holds to float64 precision.
    return stored, np.ascontiguousarray(np.linalg.solve(for_rows.T @ stored, for_rows.T).T)
