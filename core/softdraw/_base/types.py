"""Names for the array types that recur in signatures."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Float32: TypeAlias = NDArray[np.float32]
Float64: TypeAlias = NDArray[np.float64]
Int64: TypeAlias = NDArray[np.int64]
Seed: TypeAlias = int | np.integer[Any] | np.random.Generator | Sequence[Any] | Array | None
Ids: TypeAlias = ArrayLike | Iterable[int] | Iterable[str]


class RowSource(Protocol):
    """A matrix that can be read a few rows at a time, however it is kept."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> Array: ...


class SparseMatrix(Protocol):
    """A SciPy sparse matrix or array."""

    def tocsr(self) -> Any: ...


Filter: TypeAlias = Ids | SparseMatrix | Iterable[Ids | None]
AttributeMatch: TypeAlias = Mapping[str, Any]
Boost: TypeAlias = Mapping[Any, float] | Iterable[Mapping[Any, float] | None]
Rule: TypeAlias = Callable[[Array, Array], ArrayLike]
