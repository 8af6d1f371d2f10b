"""The items that pass a view's filters, laid out so that a query reads only them."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.attributes import Attributes
from softdraw._base.ids import IdTable, is_padding, join_ids
from softdraw._base.lazy import cached
from softdraw._base.types import Array, Float32, Int64
from softdraw._base.validate import read_only
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.indexed_rows import IndexedRows
from softdraw._catalogue.row_lists import find_rows
from softdraw._catalogue.row_set import RowSet
from softdraw._queries.filters import Group
from softdraw._queries.request_keys import digest, set_digest
from softdraw._race.biases import shifted_bias, usual_shift
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import NO_ROWS, DenseBounds
from softdraw._race.kernels.scoring import RowTable
from softdraw._race.kernels.stored_features import StoredFeatures
from softdraw._race.listings import interleaved_records
from softdraw._race.row_filter import RowFilter, is_among, places_of

# Above this share of the rows, masking the others costs less than the memory of gathered codes is worth.
_MOST_GATHERED_SHARE = 0.9
# For a backend that cannot gather its index, a copy of the features serves up to this share or this size, and
# otherwise a mask.
_MOST_COPIED_SHARE = 0.3
_MOST_COPIED_BYTES = 12 << 20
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
        marks = np.zeros(catalogue.n_rows, bool)
        n_base = len(catalogue.base.features)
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
        """Return the same filter without the id table, which is long, and may hold items that have been removed."""
        if not self.table.n_rows:
            return self
        ids = join_ids(self.table.take(self.rows), self._other_ids())
        return IdSet(IdTable(0), NO_ROWS, IdTable(len(ids), ids), self.allows)

    def _other_ids(self) -> Array:
        return self.others.take(np.arange(self.others.n_rows))


class BaseSubset:
    """The base rows that pass some filters. It lasts until the catalogue has a new index, or `matching` changes.

    `matching` marks the base rows whose attributes pass the view's match, if it has one.

    Attributes
    ----------
    bounded, rows
        Just those rows with bounds of their own, and their numbers in order. `bounded` is None if the catalogue's own
        bounds serve, behind a filter: the list `excluded`, or else the mask `marks`.
    """

    def __init__(
        self, base: IndexedRows, settings: Mapping[str, Any] | None, filters: Sequence[IdSet], matching: Array | None
    ) -> None:
        self.base = base
        self._matching = None if matching is None else np.packbits(matching)
        n_base = len(base.features)
        marks = np.ones(n_base, bool) if matching is None else matching.copy()
        for one in filters:
            own = np.full(n_base, not one.allows)
            own[one.base_rows(base)] = one.allows
            marks &= own
        self.size = int(np.count_nonzero(marks))
        self.digest = set_digest(marks, n_base)
        self.bounded = None
        self.rows = NO_ROWS
        self.marks = None
        self.excluded = None
        share = self.size / n_base
        parent = base.bounded_rows(settings)
        if share <= _MOST_GATHERED_SHARE:
            rows = np.flatnonzero(marks)
            is_small = 4 * self.size * base.features.shape[1] <= _MOST_COPIED_BYTES
            bounds = parent.bounds.restricted(rows) if self.size else None
            if bounds is not None:
                bounds.backend = parent.bounds.backend
                bias = None if base.bias is None else base.bias[rows]
                table = RowTable.of(base.features.only(rows), bias, base.shift)
                self.bounded = BoundedRows(
                    table, bounds, base.max_norm, is_scattered=True, interleaved=interleaved_records(bounds)
                )
                self.rows = rows
            elif is_small or share <= _MOST_COPIED_SHARE:
                self.bounded = _dense_copy(base, rows, base.features[rows])
                self.rows = rows
        if self.bounded is None and n_base - self.size <= _MOST_LISTED_EXCLUSIONS and share > _MOST_GATHERED_SHARE:
            self.excluded = np.flatnonzero(~marks)
        elif self.bounded is None:
            self.marks = marks

    def has_match(self, matching: Array | None, removed: Int64) -> bool:
        """Say whether these marks are those that it was made with, but for base rows that have been removed since."""
        if matching is None or self._matching is None:
            return True
        earlier = np.unpackbits(self._matching, count=len(matching)).view(bool)
        earlier[removed[removed < len(matching)]] = False
        return np.array_equal(earlier, matching)

    def on_base(self, base: IndexedRows) -> "BaseSubset | None":
        """Return the same rows of a base that has at most another bias; None if they must be laid out afresh."""
        if base.index is not self.base.index:
            return None
        if base is self.base:
            return self
        # Only the bias differs.
        other = copy.copy(self)
        other.base = base
        if self.bounded is None:
            return other
        features = self.bounded.table.features
        if isinstance(self.bounded.bounds, DenseBounds):
            other.bounded = _dense_copy(base, self.rows, features)
            return other
        bias = None if base.bias is None else base.bias[self.rows]
        bounds = self.bounded.bounds.with_bias(None if bias is None else shifted_bias(bias, base.shift))
        if bounds is None:
            return None
        table = RowTable.of(features, bias, base.shift)
        other.bounded = BoundedRows(
            table, bounds, base.max_norm, is_scattered=True, interleaved=self.bounded.interleaved
        )
        return other


def _dense_copy(base: IndexedRows, rows: Int64, features: Float32 | StoredFeatures) -> BoundedRows:
    if not len(rows):  # a race needs a row, so it gets an impossible one
        return BoundedRows(RowTable.of(base.features[:1], np.full(1, -np.inf)), DenseBounds(1), base.max_norm)
    bias = None if base.bias is None else base.bias[rows]
    table = RowTable.of(features, bias, 0.0 if bias is None else usual_shift(bias))
    return BoundedRows(table, DenseBounds(len(rows)), base.max_norm)


class ViewRows(RowSet):
    """The rows of a model's `RowSet` that pass a view's filters. Making one costs what the catalogue's changes cost.

    Attributes
    ----------
    size
        The number of items.
    """

    def __init__(self, whole: RowSet, subset: BaseSubset, filters: Sequence[IdSet], matching: Array | None) -> None:
        catalogue = whole.catalogue
        super().__init__(catalogue, whole.settings, whole.threads)
        self.subset = subset
        changes = catalogue.changes
        n_base = len(catalogue.base.features)
        added_passes = np.ones(catalogue.n_rows - n_base, bool) if matching is None else matching[n_base:].copy()
        # A removed row never passes, since a saved copy has lost the id by which it might have.
        added_passes[catalogue.removed[catalogue.removed.searchsorted(n_base) :] - n_base] = False
        for one in filters if len(added_passes) else ():
            added_passes &= one.passes(catalogue.ids_of(n_base + np.arange(len(added_passes))))
        self._added = n_base + np.flatnonzero(added_passes)

        if subset.bounded is None:
            if subset.excluded is not None:
                self.standing = RowFilter(np.concatenate([subset.excluded, n_base + np.flatnonzero(~added_passes)]))
            elif len(added_passes):
                self.standing = RowFilter(allowed=np.concatenate([subset.marks, added_passes]))
            else:
                self.standing = RowFilter(allowed=subset.marks)
            self.bounded = whole.bounded
            n_removed = int(np.count_nonzero(self.standing.admits(catalogue.removed)))
        else:
            self.bounded = subset.bounded
            # With no base rows, row −1 stands for the impossible one that `_dense_copy` gave it.
            self.catalogue_rows = subset.rows if subset.size else np.array([-1])
            if len(self._added):
                self.catalogue_rows = np.concatenate([self.catalogue_rows, self._added])
            removed = self.own_rows(catalogue.removed)
            n_removed = int(np.count_nonzero(removed >= 0))
            if changes is not None:
                added = changes.added if added_passes.all() else changes.added.only(self._added - n_base)
                self.bounded = subset.bounded.changed(added, removed[removed >= 0], changes.max_norm)
        self.size = subset.size + len(self._added) - n_removed

    @property
    def digest(self) -> bytes:
        return digest(super().digest, self.subset.digest, self._added_digest)

    @cached
    def _added_digest(self) -> bytes:
        return digest(self._added.tobytes())

    def own_rows(self, rows: Int64) -> Int64:
        if self.subset.bounded is None:
            return rows
        return np.where(rows >= 0, places_of(rows, self.catalogue_rows), -1)

    def own_mask(self, marks: Array) -> Array:
        return marks if self.subset.bounded is None else marks[self.catalogue_rows]

    def ids_of(self, items: Array) -> Array:
        return self.catalogue.ids_of(items if self.subset.bounded is None else self.catalogue_rows[items])

    @cached
    def attributes(self) -> Attributes:
        attributes = self.catalogue.attributes
        return attributes if self.subset.bounded is None else attributes.take(self.catalogue_rows)

    @cached
    def order(self) -> Int64:
        """The catalogue's row at each of the view's positions."""
        rows = self.catalogue.rows_at(np.arange(len(self.catalogue)))
        return rows[self.standing.admits(rows) if self.subset.bounded is None else self.own_rows(rows) >= 0]

    @cached
    def ids(self) -> Array:
        return read_only(self.catalogue.ids_of(self.order))


def standing_filter(catalogue: Catalogue, name: str, group: Group, ignore_unknown: bool) -> IdSet:
    """Fix the ids of a view's "allow" or "exclude" now, so that it means the same after the catalogue changes."""
    items = group.items
    if group.by_position:
        rows = catalogue.rows_at(np.flatnonzero(items) if items.dtype == bool else items)
        return IdSet.of(catalogue, rows, NO_ROWS, allows=name == "allow")
    rows = find_rows(catalogue, items, name, ignore_unknown)
    return IdSet.of(catalogue, rows[rows >= 0], items[(rows < 0) & ~is_padding(items)], allows=name == "allow")
