"""An envelope from any index: the k rows that it finds, and the lowest of their logits as a bound on all others.

The idea is that of Mussmann, Levy and Ermon (2017). The envelope holds if the search is exact.
"""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from softdraw._base.errors import PluginError
from softdraw._base.types import Float32, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._race.bounds import Bounds, Need, Query, Scratch
from softdraw._race.kernels.masses import fill_flat
from softdraw._race.kernels.scoring import RowTable, score
from softdraw._race.row_filter import places_of

# A bias used as a mask, such as −1e30, would wreck any index. Raising a bias only loosens the bound.
_LOWEST_BIAS = -1e4
_MIN_K = 256


class Searchable(Protocol):
    """The part of `MIPSIndex` that these bounds use."""

    def search(self, queries: Float32, k: int) -> tuple[Int64, Float32]: ...
    def search_settings(self) -> list[dict[str, Any]]: ...
    def with_settings(self, settings: Mapping[str, Any]) -> Self: ...
    def without(self, rows: Int64) -> Self | None: ...


class SearchMatrix(NamedTuple):
    """The matrix that an index without bounds of its own is built on."""

    matrix: Float32
    rows: Int64 | None  # the catalogue's row for each row of the matrix; None if they are the same

    @classmethod
    def of(cls, features: Float32, bias: Float64 | None) -> "SearchMatrix":
        """Append the bias, whose maximum is 0, as a column, and leave out impossible rows."""
        if bias is None:
            return cls(features, None)
        rows = np.flatnonzero(bias > -np.inf)
        matrix = np.empty((len(rows), features.shape[1] + 1), np.float32)
        for start in range(0, len(rows), 1 << 14):
            some = rows[start : start + (1 << 14)]
            matrix[start : start + len(some)] = np.c_[features[some], np.maximum(bias[some], _LOWEST_BIAS)]
        return cls(read_only(matrix), rows)

    def own_rows(self, rows: Int64) -> Int64:
        """Return the matrix's rows for those of the catalogue's that it has."""
        if self.rows is None:
            return rows
        places = places_of(rows, self.rows)
        return places[places >= 0]

    def widen(self, queries: Any) -> Any:
        """Give queries the coordinate that meets the bias column."""
        return queries if self.rows is None else np.concatenate([queries, np.ones_like(queries[..., :1])], axis=-1)


class SearchBounds(Bounds):
    """Top k plus a flat tail. With k ≈ 2√N, a draw takes at most about √N / 2 proposals from the tail."""

    fill_cost = 0.0
    rows_per_query = 64
    uses_leeway = False

    def __init__(self, index: Searchable, searched: SearchMatrix, n_rows: int, exact: bool) -> None:
        super().__init__(n_rows)
        self._index = index
        self._searched = searched
        matrix = searched.matrix
        self._table = RowTable.of(matrix)
        self._bias_range = 0.0 if searched.rows is None else -float(matrix[:, -1].min())
        self.guarantee = "exact" if exact else "approximate"
        self.n_listed = min(len(matrix), max(_MIN_K, 2 * math.isqrt(len(matrix))))

    def fill(self, scratch: Scratch, query: Query, need: Need) -> Int64 | None:
        theta = self._searched.widen(query.theta)
        direction = (theta / (np.abs(theta).max() or 1.0)).astype(np.float32)
        found = np.asarray(self._index.search(direction[None], self.n_listed)[0], np.int64).ravel()
        if len(found) > self.n_listed or found.max(initial=0) >= len(self._searched.matrix):
            raise PluginError(f"{type(self._index).__name__}.search returned too many rows, or one that does not exist")
        found = np.unique(found[found >= 0])
        if len(found) == 0:
            return None
        # The search ranked by float32 products, so a row that it left out may be this much better than it seemed.
        rounding = 2 * (len(theta) + 4) * 2.0**-24 * (query.magnitude + self._bias_range * query.scale)
        lowest = score(self._table, found, theta, query.scale).min()
        fill_flat(scratch.envelope, self.layout.n_blocks, lowest + rounding)
        return found if self._searched.rows is None else self._searched.rows[found]

    def index_without(self, rows: Int64) -> Any:
        """Return `MIPSIndex.without` for rows of the catalogue."""
        return self._index.without(self._searched.own_rows(rows))

    def without(self, rows: Int64) -> Self:
        changed = copy.copy(self)
        changed._index = self.index_without(rows) or self._index
        return changed

    def settings(self) -> list[dict[str, Any]]:
        n_rows = len(self._searched.matrix)
        depths = sorted({min(n_rows, max(1, self.n_listed * factor // 4)) for factor in (1, 4, 16)})
        return [{"k": k, "search": search} for search in self._index.search_settings() for k in depths]

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        changed = copy.copy(self)
        changed._index = self._index.with_settings(settings["search"])
        changed.n_listed = min(int(settings["k"]), len(self._searched.matrix))
        return changed
