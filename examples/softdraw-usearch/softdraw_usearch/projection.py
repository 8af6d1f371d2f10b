"""An exact backend in NumPy alone: a few principal components of each row, and Cauchy-Schwarz for the rest."""

from pathlib import Path

import numpy as np

from softdraw.plugin import BoundedIndex, BuildContext, as_count, map_array


class ProjectionIndex(BoundedIndex):
    """With orthonormal axes A, q·x = (Aq)·(Ax) + q′·x′ ≤ (Aq)·(Ax) + |q′| |x′|, where ′ marks what A leaves out."""

    guarantee = "exact"

    def __init__(self, features: np.ndarray, axes: np.ndarray) -> None:
        super().__init__(features)
        self.axes = axes
        self.summaries = self.summarise(features)

    def summarise(self, vectors: np.ndarray) -> np.ndarray:
        """Return each vector's coordinates on the axes, then the length of the rest. float64 keeps the bound true."""
        inside = vectors @ self.axes.T
        return np.column_stack([inside, np.linalg.norm(vectors - inside @ self.axes, axis=1)])

    def upper_bounds(self, queries: np.ndarray) -> np.ndarray:
        return self.summarise(queries) @ self.summaries.T

    @classmethod
    def build(cls, features: np.ndarray, context: BuildContext) -> "ProjectionIndex":
        n_axes = as_count(context.with_defaults(n_axes=8)["n_axes"], "option n_axes")
        sample = features[:: 1 + len(features) // 2000].astype(np.float64)
        return cls(features, np.linalg.svd(sample, full_matrices=False)[2][:n_axes])

    def save(self, folder: Path) -> None:
        np.save(folder / "axes.npy", self.axes)

    @classmethod
    def load(cls, folder: Path, features: np.ndarray, context: BuildContext) -> "ProjectionIndex":
        return cls(features, map_array(folder / "axes.npy"))
