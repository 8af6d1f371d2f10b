"""The items that pass a view's filters, laid out so that a query reads only them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.ids import IdTable, is_padding, join_ids
from softdraw._base.lazy import cached
from softdraw._base.types import Array, Int64
from softdraw._base.validate import read_only
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.indexed_rows import IndexedRows
from softdraw._catalogue.scope import Scope
from softdraw._queries.request_keys import digest, set_digest
from softdraw._race.biases import usual_shift
from softdraw._race.bounds import NO_ROWS, DenseBounds
from softdraw._race.job import RowFilter, is_among, places_of
from softdraw._race.kernels.scoring import RowTable
from softdraw._race.solver import Solver

# Up to this size a copy of the features is read sooner than an index's fixed costs are paid.
MOST_COPIED_BYTES = 12 << 20
# Above this share of the rows, masking the others costs less than the memory of gathered codes is worth.
_MOST_GATHERED_SHARE = 0.9
# For a backend that cannot gather its index, a mask serves above this share and a copy below it.
_MOST_COPIED_SHARE = 0.3
_MOST_LISTED_EXCLUSIONS = 4096


class IdSet(NamedTuple):
    """A standing filter's ids: those of some `rows` of one id table, and `others`. It allows them, or excludes them."""

    table: IdTable
    rows: Int64
    others: IdTable
    allows: bool

    @classmethod
    def of(cls, catalogue: Catalogue, rows: Int64, unknown: Array, allows: bool) -> "IdSet":
        """`rows` are the catalogue's, and `unknown` are ids that it lacks but may gain."""
        marks, n_base = np.zeros(catalogue.n_rows, bool), len(catalogue.base.features)
        marks[rows] = True
        others = join_ids(catalogue.ids_of(n_base + np.flatnonzero(marks[n_base:])), unknown)
        return cls(catalogue.base.ids, np.flatnonzero(marks[:n_base]), IdTable(len(others), others), allows)

    def base_rows(self, base: IndexedRows) -> Int64:
        if base.ids is self.table:
            return self.rows
        found = np.concatenate([base.ids.find(self.table.take(self.rows)), base.ids.find(self._other_ids())])
        return found[found >= 0]

    def passes(self, ids: Array) -> Array:
        return np.asarray((is_among(self.table.find(ids), self.rows) | (self.others.find(ids) >= 0)) == self.allows)

    def detached(self) -> "IdSet":
        """Return the same filter without the id table, which may hold items that have since been removed."""
        ids = join_ids(self.table.take(self.rows), self._other_ids())
        return IdSet(IdTable(0), NO_ROWS, IdTable(len(ids), ids), self.allows)

    def _other_ids(self) -> Array:
        return self.others.take(np.arange(self.others.n_rows))


class BaseSubset:
    """The base rows that pass some filters. It lasts until the catalogue is compacted.

    Attributes
    ----------
    solver, rows
        A solver over just those rows, and the rows in order; or None, if the catalogue's own solver serves with a mask.
    """

    def __init__(self, base: IndexedRows, settings: dict[str, Any] | None, filters: Sequence[IdSet]) -> None:
        self.base, n_base = base, len(base.features)
        marks = np.ones(n_base, bool)
        for one in filters:
            own = np.full(n_base, not one.allows)
            own[one.base_rows(base)] = one.allows
            marks &= own
        self.size = int(np.count_nonzero(marks))
        self.digest = set_digest(marks, n_base)
        self.solver, self.rows, self.marks, self.excluded = None, NO_ROWS, None, None
        share, parent = self.size / n_base, base.solver(settings)
        if share <= _MOST_GATHERED_SHARE:
            rows = np.flatnonzero(marks)
            is_small = 4 * self.size * base.features.shape[1] <= MOST_COPIED_BYTES
            bounds = None if is_small or not self.size else parent.bounds.restricted(rows)
            if bounds is not None:
                bounds.backend, bias = parent.bounds.backend, None if base.bias is None else base.bias[rows]
                table = replace(RowTable.of(base.features, bias, base.shift), stored=read_only(rows))
                self.solver, self.rows = Solver(table, bounds, base.max_norm), rows
            elif is_small or share <= _MOST_COPIED_SHARE:
                self.solver, self.rows = _dense_copy(base, rows), rows
        if self.solver is None and n_base - self.size <= _MOST_LISTED_EXCLUSIONS and share > _MOST_GATHERED_SHARE:
            self.excluded = np.flatnonzero(~marks)
        elif self.solver is None:
            self.marks = marks


def _dense_copy(base: IndexedRows, rows: Int64) -> Solver:
    if not len(rows):  # a solver needs a row, so it gets an impossible one
        return Solver(RowTable.of(base.features[:1], np.full(1, -np.inf)), DenseBounds(1), base.max_norm)
    bias = None if base.bias is None else base.bias[rows]
    table = RowTable.of(base.features[rows], bias, 0.0 if bias is None else usual_shift(bias))
    return Solver(table, DenseBounds(len(rows)), base.max_norm)


class ViewScope(Scope):
    """A view of one version of a catalogue. Making one costs what the catalogue's changes cost."""

    def __init__(
        self, catalogue: Catalogue, settings: dict[str, Any] | None, subset: BaseSubset, filters: Sequence[IdSet]
    ) -> None:
        self.subset, changes, self._n_base = subset, catalogue.changes, len(catalogue.base.features)
        passing = np.ones(catalogue.n_rows - self._n_base, bool)
        for one in filters if changes is not None and len(changes.added) else ():
            passing &= one.passes(catalogue.ids_of(self._n_base + np.arange(len(passing))))
        self._added = self._n_base + np.flatnonzero(passing)
        if subset.solver is None:
            if subset.excluded is None:
                standing = RowFilter(allowed=np.concatenate([subset.marks, passing]) if len(passing) else subset.marks)
            else:
                standing = RowFilter(np.concatenate([subset.excluded, self._n_base + np.flatnonzero(~passing)]))
            super().__init__(catalogue, catalogue.solver(settings), standing)
            n_removed = int(np.count_nonzero(standing.admits(catalogue.removed)))
        else:
            super().__init__(catalogue, subset.solver)
            removed = self.own_rows(catalogue.removed)
            n_removed = int(np.count_nonzero(removed >= 0))
            if changes is not None:
                added = changes.added if passing.all() else changes.added.only(self._added - self._n_base)
                self.solver = subset.solver.changed(added, removed[removed >= 0], changes.max_norm)
        self.size = subset.size + len(self._added) - n_removed

    @property
    def digest(self) -> bytes:
        return digest(super().digest, self.subset.digest, self._added_digest)

    @cached
    def _added_digest(self) -> bytes:
        return digest(self._added.tobytes())

    def own_rows(self, rows: Int64) -> Int64:
        if self.subset.solver is None:
            return rows
        own = places_of(rows, self.subset.rows)
        if len(self._added):
            added = places_of(rows, self._added)
            own = np.where(added >= 0, self.subset.solver.table.n_base + added, own)
        return own

    def own_mask(self, marks: Array) -> Array:
        return marks if self.subset.solver is None else marks[self._catalogue_rows]

    def catalogue_rows(self, rows: Int64) -> Int64:
        if self.subset.solver is None:
            return rows
        return (self._catalogue_rows if len(self._added) or not self.subset.size else self.subset.rows)[rows]

    @cached
    def order(self) -> Int64:
        """The catalogue's row at each of the view's positions."""
        rows = self.catalogue.rows_at(np.arange(len(self.catalogue)))
        return rows[self.own_rows(rows) >= 0 if self.standing is None else self.standing.admits(rows)]

    @cached
    def ids(self) -> Array:
        return read_only(self.catalogue.ids_of(self.order))

    @cached
    def _catalogue_rows(self) -> Int64:
        return np.concatenate([self.subset.rows if self.subset.size else [0], self._added])


def standing_filter(catalogue: Catalogue, items: Array, found: Int64 | None, allows: bool) -> IdSet:
    """Fix a filter's ids now. `items` are positions or a mask, or ids if their rows have been `found`."""
    if found is not None:
        return IdSet.of(catalogue, found[found >= 0], items[(found < 0) & ~is_padding(items)], allows)
    rows = catalogue.rows_at(np.flatnonzero(items) if items.dtype == bool else items)
    return IdSet.of(catalogue, rows, NO_ROWS, allows)


class ViewCache:
    """A view's filters, and their layout for the latest catalogue that they were used with."""

    def __init__(self, filters: tuple[IdSet, ...]) -> None:
        self.filters = filters
        self._scope: ViewScope | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ViewCache, (tuple(one.detached() for one in self.filters),)

    def scope(self, catalogue: Catalogue, settings: dict[str, Any] | None) -> ViewScope:
        # No lock: threads that race after a change each lay out the same thing.
        if (scope := self._scope) is None or scope.catalogue is not catalogue:
            lasts = scope is not None and scope.subset.base is catalogue.base
            subset = scope.subset if scope and lasts else BaseSubset(catalogue.base, settings, self.filters)
            scope = self._scope = ViewScope(catalogue, settings, subset, self.filters)
        return scope
