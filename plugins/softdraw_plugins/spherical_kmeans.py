"""Spherical k-means (Zhong, 2005): Lloyd's algorithm on unit vectors, under the cosine."""

import numpy as np

from softdraw.plugin import Float32, Int64


def spherical_kmeans(units: Float32, n_clusters: int, iterations: int, rng: np.random.Generator) -> Float32:
    """Return up to `n_clusters` unit centres for the unit vectors `units`. No step lowers the total cosine."""
    centres = units[rng.choice(len(units), min(n_clusters, len(units)), replace=False)]
    previous = np.full(len(units), -1)
    for _ in range(iterations):
        labels = nearest_centres(units, centres)
        if np.array_equal(labels, previous):
            break
        membership = np.zeros((len(centres), len(units)), np.float32)
        membership[labels, np.arange(len(units))] = 1
        sums = membership @ units
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        np.divide(sums, lengths, out=centres, where=lengths > 0)  # an empty cluster keeps its centre
        previous = labels
    return centres


def nearest_centres(units: Float32, centres: Float32) -> Int64:
    """Return, for each unit vector, the centre with the largest cosine."""
    labels: Int64 = (units @ centres.T).argmax(axis=1)
    return labels
