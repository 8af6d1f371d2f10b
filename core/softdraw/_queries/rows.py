"""What every public method is derived from: three questions to a set of rows."""

from typing import Any, Protocol

import numpy as np

from softdraw._base.results import Guarantee
from softdraw._base.types import Array
from softdraw._queries.arrivals import Arrivals
from softdraw._queries.masses import Masses
from softdraw._queries.queries import Model, Queries
from softdraw._race.estimate import ONLY_Z, Statistics


class Rows(Model, Protocol):
    """The items of a model or a view, at one version. `RowSet` holds them here, and `ShardedRows` on a cluster."""

    def draw(self, queries: Queries, count: int, distinct: bool, rtol: float | None) -> Arrivals:
        """Draw `count` items for each query, or as many as are possible. With `rtol`, estimate the others' mass too."""

    def top(self, queries: Queries, k: int) -> Arrivals:
        """Find each query's k best items, or as many as are possible."""

    def estimate(
        self, queries: Queries, rtol: float, wanted: Statistics = ONLY_Z, ids: Array | None = None, replace: bool = True
    ) -> Masses:
        """Estimate each query's Z to `rtol`, and whatever else is `wanted`.

        `ids`, of shape (B, k) and perhaps padded, are scored exactly and left out of the estimate: subtracting them
        later would cancel. Without `replace` they are slates, whose later slots compete with less mass.
        """

    def ids_of(self, items: Array) -> Array:
        """Return the ids of the `items` of some `Arrivals`."""

    def has_id(self, one: Array) -> bool:
        """Say whether an id, in shape (1,), is in the model."""

    @property
    def id_type(self) -> np.dtype[Any]: ...

    @property
    def guarantee(self) -> Guarantee:
        """That of draws."""

    @property
    def version(self) -> int: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def n_rows(self) -> int:
        """At least the number of possible items."""
