"""A base class that turns one NumPy method, an upper bound on every row, into an exact or certified backend."""

import inspect
from abc import abstractmethod
from pathlib import Path
from typing import Self

from softdraw._base.errors import PluginError
from softdraw._base.types import Array, Float32, Float64
from softdraw._base.validate import as_features
from softdraw._indexes.bounds_search import BoundsSearch
from softdraw._indexes.index import BuildContext, MIPSIndex, Neighbors
from softdraw._race.bounds import Bounds, require_guarantee
from softdraw._race.row_bounds import RowBounds


class BoundedIndex(MIPSIndex):
    """A `MIPSIndex` that supplies u_i ≥ q·x_i for every row, from which the sampler draws by rejection.

    A subclass sets `guarantee` and defines `upper_bounds`, and its descriptor needs no capabilities. It may prepare
    whatever it likes in `__init__`. softdraw supplies building, saving, loading, search, bias, temperature, filters
    and changes. Loose bounds cost time and never correctness.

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
    ...     def upper_bounds(self, queries):  # by Cauchy-Schwarz
    ...         return np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(self.features, axis=1))
    >>> Lengths(np.eye(3)).search(np.float32([[0, 2, 1]]), 2).rows
    array([[1, 2]])
    """

    __search: BoundsSearch | None = None

    def __init__(self, features: Float32) -> None:
        require_guarantee(self, type(self).__name__)
        self.features = as_features(features)

    @abstractmethod
    def upper_bounds(self, queries: Float32) -> Array:
        """Return shape (B, N), each entry at least that of `queries @ features.T`, for `queries` of shape (B, d).

        softdraw allows for the rounding of one float32 product. +inf means that nothing is known of a row. Expect
        calls from several threads at once, so return a new array each time, and keep no scratch space on `self`.
        """

    @classmethod
    def build(cls, features: Float32, context: BuildContext) -> Self:
        """Return `cls(features)`, and refuse any option. Override it to use the `context`'s options or seed."""
        context.with_defaults()
        return cls(features)

    def save(self, folder: Path) -> None:
        """Write nothing into `folder`. The model saves all that `load` needs: the features, options and seed."""

    @classmethod
    def load(cls, folder: Path, features: Float32, context: BuildContext) -> Self:
        """Build again from `features` and `context`. If that is slow, define both `save` and `load` to use `folder`."""
        return cls.build(features, context)

    def search(self, queries: Float32, k: int) -> Neighbors:
        """Return the k best rows for each of `queries`, shape (B, d), with this index's `guarantee`."""
        if self.__search is None:
            self.__search = BoundsSearch(self.bounds(None), self.features)
        return self.__search.search(queries, k)

    def bounds(self, bias: Float64 | None) -> Bounds:
        """Return the envelopes that `upper_bounds` gives with this bias. Provisional."""
        if not hasattr(self, "features"):
            raise PluginError(f"{type(self).__name__}.__init__ must call super().__init__(features)")
        bounds = RowBounds(self.upper_bounds, len(self.features), bias, self.guarantee)
        bounds.backend = type(self).__name__
        return bounds

    @classmethod
    def _definition_fault(cls) -> str | None:
        if getattr(cls, "guarantee", None) is None:
            return 'must set guarantee to "exact", "certified" or "approximate"'
        if cls._defines("save") != cls._defines("load"):
            defined, missing = ("save", "load") if cls._defines("save") else ("load", "save")
            return f"does not define {missing}, which must go with its own {defined}: define both or neither"
        if not cls._defines("build"):
            try:
                inspect.signature(cls).bind("features")
            except TypeError:
                return "does not define build, which it needs because its __init__ does not take the features alone"
        return None

    @classmethod
    def _defines(cls, method: str) -> bool:
        return inspect.getattr_static(cls, method) is not vars(BoundedIndex)[method]
