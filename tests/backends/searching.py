"""Data and references that the backends' tests share."""

import numpy as np

from softdraw import BuildContext
from softdraw._registry.discovery import load_index

BACKENDS = {
    "faiss": ("faiss", {}),
    "scann": ("scann", {}),
    "nmslib": ("nmslib", {}),
    "hskm": ("hskm", {}),
    "lsh-hamming": ("lsh", {}),
    "lsh-tables": ("lsh", {"variant": "tables", "near": 0.6}),
}


def gaussian(n_rows, width=12, seed=0):
    return np.random.default_rng(seed).standard_normal((n_rows, width), np.float32)


def build(name, features, *, seed=0, threads=1, **options):
    name, preset = BACKENDS.get(name, (name, {}))
    return load_index(name)[1].build(features, BuildContext(seed=seed, threads=threads, options=preset | options))


def reloaded(index, folder, features):
    folder.mkdir()
    index.save(folder)
    return type(index).load(folder, features, index.context)


def proposals(index, queries, k, effort=1.0):
    """Return what the library itself proposes, before any retry or fallback could hide a fault."""
    units = queries / np.linalg.norm(queries, axis=1, keepdims=True)
    return [np.asarray(rows) for rows in index.candidates(units, k, effort)]


def recall(found_rows, features, queries, k):
    """Return the share of the true top k that was found, counting a tie as found."""
    scores = queries.astype(np.float64) @ features.astype(np.float64).T
    limits = np.sort(scores, axis=1)[:, -k]
    hits = [
        (row[np.unique(rows[rows >= 0])] >= limit).sum()
        for row, rows, limit in zip(scores, found_rows, limits, strict=True)
    ]
    return np.minimum(hits, k).mean() / k


def assert_valid(found, features, queries, k):
    """Require min(k, N) distinct rows with their true scores, best first, and then padding."""
    kept = min(k, len(features))
    assert found.rows.shape == found.scores.shape == (len(queries), k)
    assert (found.rows.dtype, found.scores.dtype) == (np.int64, np.float32)
    assert (found.rows[:, kept:] == -1).all()
    assert np.isneginf(found.scores[:, kept:]).all()
    for query, rows, scores in zip(queries, found.rows[:, :kept], found.scores[:, :kept], strict=True):
        assert rows.min() >= 0
        assert len(set(rows)) == kept
        assert (np.diff(scores) <= 0).all()
        terms = features[rows].astype(np.float64) * query
        assert (np.abs(scores - terms.sum(axis=1)) <= 1e-5 * np.abs(terms).sum(axis=1) + 1e-44).all()
