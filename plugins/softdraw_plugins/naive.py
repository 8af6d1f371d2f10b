"""The dense product as a backend: exact, with nothing to build."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from softdraw import BuildContext, MIPSIndex, Neighbors
from softdraw.plugin import Float32, Float64, Int64, blas_threads, dense_search

if TYPE_CHECKING:
    from softdraw.plugin.provisional.envelopes import Bounds


class NaiveIndex(MIPSIndex):
    """Scores every row."""

    reads_stored_features = True

    def __init__(self, features: Float32, threads: int) -> None:
        self._features = features
        self._threads = threads

    @classmethod
    def build(cls, features: Float32, context: BuildContext) -> Self:
        context.with_defaults()
        return cls(features, context.threads)

    def search(self, queries: Float32, k: int) -> Neighbors:
        with blas_threads(self._threads):
            return dense_search(self._features[:], queries, k)

    def without(self, rows: Int64) -> Self:
        return self  # it holds nothing of any row

    def save(self, folder: Path) -> None:
        """Write nothing: the features are the whole index."""

    @classmethod
    def load(cls, folder: Path, features: Float32, context: BuildContext) -> Self:
        return cls(features, context.threads)

    def bounds(self, bias: Float64 | None) -> "Bounds":
        from softdraw.plugin.provisional.envelopes import DenseBounds  # imported here, so that searching needs no Numba

        return DenseBounds(len(self._features))
