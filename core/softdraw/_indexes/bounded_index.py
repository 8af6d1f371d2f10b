"""A base class that turns one NumPy method, an upper bound on every row, into an exact or certified backend."""

from abc import abstractmethod
from typing import ClassVar

from softdraw._base.results import Guarantee
from softdraw._base.types import Array, Float32, Float64
from softdraw._base.validate import as_features
from softdraw._indexes.bounds_search import BoundsSearch
from softdraw._indexes.index import MIPSIndex, Neighbors
from softdraw._race.bounds import Bounds, require_guarantee
from softdraw._race.row_bounds import RowBounds


class BoundedIndex(MIPSIndex):
    """A `MIPSIndex` that supplies u_i ≥ q·x_i for every row, from which the sampler draws by rejection.

    A subclass sets `guarantee`, and supplies `upper_bounds`, `build`, `save` and `load`. Register it with
    `Capabilities(bounds=True)`. softdraw supplies search, bias, temperature, filters and changes. Loose bounds cost
    time and never correctness.

    Parameters
    ----------
    features
        Shape (N, d), as given to `build` or `load`.

    Attributes
    ----------
    guarantee
        Set by the subclass; there is no default. "exact": no bound is ever too low, and a row that the sampler finds
        above its bound is a `PluginError`. "certified": each is too low with probability at most 1e-6 over the
        build's seed. "approximate": neither is promised.
    features
        The rows, read-only.

    Examples
    --------
    >>> import numpy as np, softdraw
    >>> class Lengths(softdraw.BoundedIndex):
    ...     guarantee = "exact"
    ...     build = classmethod(lambda cls, features, context: cls(features))
    ...     load = classmethod(lambda cls, folder, features, context: cls(features))
    ...     def save(self, folder): ...
    ...     def upper_bounds(self, queries):  # by Cauchy-Schwarz
    ...         return np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(self.features, axis=1))
    >>> Lengths(np.eye(3)).search(np.float32([[0, 2, 1]]), 2).rows
    array([[1, 2]])
    """

    guarantee: ClassVar[Guarantee]

    def __init__(self, features: Float32) -> None:
        require_guarantee(self, type(self).__name__)
        self.features = as_features(features)
        self.__search: BoundsSearch | None = None

    @abstractmethod
    def upper_bounds(self, queries: Float32) -> Array:
        """Return shape (B, N), each entry at least that of `queries @ features.T`, for `queries` of shape (B, d).

        softdraw allows for the rounding of one float32 product. +inf means that nothing is known of a row. Expect
        calls from several threads at once.
        """

    def search(self, queries: Float32, k: int) -> Neighbors:
        """Return the k best rows for each of `queries`, shape (B, d), with this index's `guarantee`."""
        if self.__search is None:
            self.__search = BoundsSearch(self.bounds(None), self.features)
        return self.__search.search(queries, k)

    def bounds(self, bias: Float64 | None) -> Bounds:
        """Return the envelopes that `upper_bounds` gives with this bias. Provisional."""
        bounds = RowBounds(self.upper_bounds, len(self.features), bias, self.guarantee)
        bounds.backend = type(self).__name__
        return bounds
