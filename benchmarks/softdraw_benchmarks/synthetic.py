"""Seeded synthetic workloads of any size."""

from collections.abc import Callable

import numpy as np

from softdraw._base.types import Array, Float32
from softdraw_benchmarks.workload import Workload

N_QUERIES = 256
COSINE_TEMPERATURE = 0.05
_ROWS_AT_ONCE = 1 << 16
_N_TOPICS = 2000


def unit_rows(matrix: Array) -> Float32:
    """Return the rows at length 1. A zero row stays zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", matrix, matrix))
    return np.asarray(matrix / np.where(lengths > 0, lengths, 1)[:, None], np.float32)


def clustered(n_rows: int, width: int = 128, seed: int = 0, n_queries: int = N_QUERIES) -> Workload:
    """Unit rows scattered around 2,000 topics, as from a two-tower recommender at temperature 0.05.

    The topics' variance decays along the axes. A query points at the mean of three random rows: a user's history.
    """
    random = np.random.default_rng(seed)
    topics = unit_rows(random.standard_normal((_N_TOPICS, width)) * (1.0 + np.arange(width)) ** -0.3)

    def rows(count: int) -> Float32:
        scatter = random.standard_normal((count, width), np.float32)
        scatter *= 0.8 / np.sqrt(width)
        return unit_rows(scatter + topics[random.integers(_N_TOPICS, size=count)])

    features = _in_pieces(rows, n_rows, width)
    tastes = sum(features[random.integers(n_rows, size=2 * n_queries)] for _ in range(3))
    return _with_queries(features, unit_rows(np.asarray(tastes)) / COSINE_TEMPERATURE)


def flat(n_rows: int, width: int = 128, seed: int = 0, n_queries: int = N_QUERIES) -> Workload:
    """Rows with no clusters, and logits of standard deviation 0.5: no few rows hold the probability."""
    random = np.random.default_rng(seed)
    features = _in_pieces(lambda count: random.standard_normal((count, width), np.float32), n_rows, width)
    return _with_queries(features, 0.5 * unit_rows(random.standard_normal((2 * n_queries, width))))


def unboundable(n_rows: int, width: int = 128, seed: int = 0, n_queries: int = N_QUERIES) -> Workload:
    """Rows in a subspace, and queries with a part 1,000 times as long outside it.

    That part changes no logit, but any bound that grows with the query's length is useless. There are no typical
    queries, which would give the trick away. The best that an index can do is to lose no time.
    """
    random = np.random.default_rng(seed)
    rank = max(1, width // 2)
    basis = np.linalg.qr(random.standard_normal((width, width)))[0].astype(np.float32)
    features = _in_pieces(lambda count: random.standard_normal((count, rank), np.float32) @ basis[:rank], n_rows, width)
    inside = unit_rows(random.standard_normal((n_queries, rank))) @ basis[:rank]
    outside = unit_rows(random.standard_normal((n_queries, width - rank))) @ basis[rank:]
    return Workload(features, np.asarray(3 * (inside + 1000 * outside), np.float32))


def _in_pieces(make: Callable[[int], Array], n_rows: int, width: int) -> Float32:
    features = np.empty((n_rows, width), np.float32)
    for start in range(0, n_rows, _ROWS_AT_ONCE):
        features[start : start + _ROWS_AT_ONCE] = make(min(_ROWS_AT_ONCE, n_rows - start))
    return features


def _with_queries(features: Float32, queries: Array) -> Workload:
    measured, typical = np.split(queries.astype(np.float32), 2)
    return Workload(features, measured, typical)
