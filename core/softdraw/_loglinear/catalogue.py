"""One version of a model's items: an indexed base and the changes made since. Immutable, so readers need no lock.

A *row* is a place in the base's features or, after those, in `added`. A *position* is a place in `model.ids`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from softdraw._base.ids import IdTable, as_ids, require_known
from softdraw._base.lazy import cached
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._engine.solver import Solver
from softdraw._kernels.scoring import RowTable
from softdraw._loglinear.indexed_rows import IndexedRows


@dataclass(frozen=True, eq=False)
class Changes:
    """The rows added to a base, and `order`, the row at each position. A row that `order` omits is removed."""

    added: Float32
    added_bias: Float64
    added_ids: Array
    order: Int64
    max_norm: float


@dataclass(frozen=True, eq=False)
class Catalogue:
    base: IndexedRows
    changes: Changes | None = None
    version: int = 0
    _solvers: dict[str, Solver] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.base.features if self.changes is None else self.changes.order)

    @property
    def width(self) -> int:
        return int(self.base.features.shape[1])

    @property
    def n_rows(self) -> int:
        return len(self.base.features) + (0 if self.changes is None else len(self.changes.added))

    @property
    def max_norm(self) -> float:
        return max(self.base.max_norm, 0.0 if self.changes is None else self.changes.max_norm)

    @cached
    def table(self) -> RowTable:
        base, changes = self.base, self.changes
        if changes is None:
            bias = np.empty(0) if base.bias is None else base.bias
            return RowTable(base.features, base.features[:0], read_only(bias), base.shift)
        bias = np.concatenate([np.zeros(len(base.features)) if base.bias is None else base.bias, changes.added_bias])
        bias[~self._alive] = -np.inf
        return RowTable(base.features, read_only(changes.added), read_only(bias), base.shift)

    def solver(self, settings: Mapping[str, Any] | None = None) -> Solver:
        key = repr(settings)
        if key not in self._solvers:
            self._solvers[key] = Solver(self.table, self.base.bounds_for(settings), self.max_norm)
        return self._solvers[key]

    @cached
    def ids(self) -> Array:
        return read_only(self.ids_of(self.rows_at(np.arange(len(self)))))

    @property
    def features(self) -> Float32:
        return self.base.features if self.changes is None else read_only(self.features_of(self.changes.order))

    @property
    def bias(self) -> Float64:
        return read_only(self.bias_of(self.rows_at(np.arange(len(self)))))

    def rows_at(self, positions: Int64) -> Int64:
        return positions if self.changes is None else self.changes.order[positions]

    def ids_of(self, rows: Int64) -> Array:
        unchanged = self.changes is None or not len(self.changes.added)
        return self.base.ids.take(rows) if unchanged else self._row_ids[rows]

    def features_of(self, rows: Int64) -> Float32:
        n_base = len(self.base.features)
        found = self.base.features[np.minimum(rows, n_base - 1)]
        if self.changes is not None:
            found[rows >= n_base] = self.changes.added[rows[rows >= n_base] - n_base]
        return found

    def bias_of(self, rows: Int64) -> Float64:
        return self.table.bias[rows] if len(self.table.bias) else np.zeros(rows.shape)

    def find(self, ids: Array) -> Int64:
        """Return the row of each of `ids`, which come from `as_ids`; −1 for one that is not in this version."""
        rows = self.base.ids.find(ids)
        if self.changes is None:
            return rows
        added_rows, added_ids = self._added
        rows = np.where(self._alive[rows], rows, -1)
        return np.maximum(rows, added_rows[added_ids.find(ids)])

    def rows_of(self, ids: Any, name: str) -> Int64:
        """Return the row of each id in a user's argument. An unknown id is an error."""
        wanted = as_ids(ids, name)
        return require_known(self.find(wanted), wanted, name)

    @cached
    def _alive(self) -> Array:
        assert self.changes is not None
        alive = np.zeros(self.n_rows, bool)
        alive[self.changes.order] = True
        return alive

    @cached
    def _added(self) -> tuple[Int64, IdTable]:
        """The added rows that are still present, with a −1 at the end for ids that are not; and their ids."""
        assert self.changes is not None
        n_base = len(self.base.features)
        present = np.flatnonzero(self._alive[n_base:])
        return np.append(present + n_base, -1), IdTable(len(present), self.changes.added_ids[present])

    @cached
    def _row_ids(self) -> Array:
        assert self.changes is not None
        return join_ids(self.base.ids.take(np.arange(len(self.base.features))), self.changes.added_ids)


def join_ids(first: Array, second: Array) -> Array:
    """Concatenate ids. NumPy alone would make floats of int64 beside uint64."""
    if not len(first) or not len(second):
        return first if len(first) else second
    if first.dtype == second.dtype:
        return np.concatenate([first, second])
    return as_ids(np.concatenate([first.astype(object), second.astype(object)]))
