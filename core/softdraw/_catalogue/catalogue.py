"""One version of a model's items: an indexed base and the changes made since. Immutable, so readers need no lock.

A *row* is a place in the base's features or, after those, in `added`. A *position* is a place in `model.ids`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from softdraw._base.attributes import NO_ATTRIBUTES, Attributes
from softdraw._base.ids import as_ids, require_known
from softdraw._base.labels import SourceFrame
from softdraw._base.lazy import cached
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import read_only
from softdraw._catalogue.added_ids import AddedIds
from softdraw._catalogue.feature_types import as_user_matrix, packed
from softdraw._catalogue.indexed_rows import IndexedRows
from softdraw._catalogue.sizes import NO_SIZES, Sizes
from softdraw._race.added import AddedRows, GrowingRows
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import NO_ROWS
from softdraw._race.columns import ColumnScales
from softdraw._race.kernels.scoring import RowTable
from softdraw._race.kernels.stored_features import StoredFeatures
from softdraw._race.row_filter import is_among
from softdraw._storage.fingerprints import as_fingerprint


@dataclass(frozen=True, eq=False)
class Changes:
    """All that differs from the base. Its size is that of the changes, not of the catalogue.

    Attributes
    ----------
    places, last_place
        Where each added row sorts among the base's row numbers, in `model.ids`; and the greatest of these and those.
    removed
        The rows, base or added, that were removed or updated, in order.
    digest, n_possible, n_biased
        What the changes add to those of the base.
    id_type
        The type that holds all ids.
    """

    added: AddedRows
    ids: AddedIds
    places: GrowingRows
    last_place: float
    removed: Int64
    id_type: np.dtype[Any]
    max_norm: float = 0.0
    digest: int = 0
    n_possible: int = 0
    n_biased: int = 0

    @classmethod
    def none(cls, base: IndexedRows) -> "Changes":
        no_ids = base.ids.take(NO_ROWS)
        added = AddedRows.none(base.features[np.arange(1)])
        return cls(added, AddedIds.of(no_ids), GrowingRows.of(np.empty(0)), len(base.features), NO_ROWS, no_ids.dtype)


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The items at one version.

    Attributes
    ----------
    earlier_sizes, stale_sizes
        The numbers of items that it has had, and those that it had before its latest removal. A mask of a stale size
        may have been made for another order of the items.
    attributes
        They have an entry for every row, removed or not.
    """

    base: IndexedRows
    changes: Changes | None = None
    version: int = 0
    earlier_sizes: Sizes = NO_SIZES
    stale_sizes: Sizes = NO_SIZES
    attributes: Attributes = NO_ATTRIBUTES
    _bounded_rows: dict[str, BoundedRows] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.n_rows - len(self.removed)

    @cached
    def width(self) -> int:
        return int(self.base.features.shape[1])

    @cached
    def n_rows(self) -> int:
        return len(self.base.features) + (0 if self.changes is None else len(self.changes.added))

    @cached
    def removed(self) -> Int64:
        return NO_ROWS if self.changes is None else self.changes.removed

    @cached
    def ids_are_rows(self) -> bool:
        return self.changes is None and self.base.ids.are_row_numbers

    @property
    def max_norm(self) -> float:
        return max(self.base.max_norm, 0.0 if self.changes is None else self.changes.max_norm)

    @property
    def digest(self) -> int:
        """The sum of the hashes of the items' features, biases and ids."""
        return self.base.digest + (0 if self.changes is None else self.changes.digest)

    @property
    def source(self) -> SourceFrame:
        return self.base.source

    def with_source(self, source: SourceFrame) -> "Catalogue":
        return replace(self, base=replace(self.base, source=source))

    @property
    def columns_moved(self) -> bool:
        return len(self) in self.stale_sizes

    @cached
    def fingerprint(self) -> str:
        return as_fingerprint(self.digest + self.attributes.digest)

    @cached
    def table(self) -> RowTable:
        if self.changes is None:
            return self.base.table
        return replace(
            self.base.table, added=self.changes.added.features, added_bias=read_only(self.changes.added.bias)
        )

    @cached
    def columns(self) -> ColumnScales:
        return self.base.columns.with_rows(self.table.added)

    def bounded_rows(self, settings: Mapping[str, Any] | None = None) -> BoundedRows:
        if (changes := self.changes) is None:
            return self.base.bounded_rows(settings)
        if (key := repr(settings)) not in self._bounded_rows:
            self._bounded_rows[key] = self.base.bounded_rows(settings).changed(
                changes.added, changes.removed, changes.max_norm
            )
        return self._bounded_rows[key]

    @cached
    def order(self) -> Int64:
        """The row at each position."""
        if self.changes is None:
            return np.arange(self.n_rows)
        n_base = len(self.base.features)
        removed = self.changes.removed
        base, added = np.split(np.delete(np.arange(self.n_rows), removed), [n_base - removed.searchsorted(n_base)])
        added = added[np.argsort(self.changes.places.rows[added - n_base], kind="stable")]
        return np.insert(
            base, base.searchsorted(np.ceil(self.changes.places.rows[added - n_base]).astype(np.int64)), added
        )

    @cached
    def ids(self) -> Array:
        return read_only(self.ids_of(self.rows_at(np.arange(len(self)))))

    @property
    def features(self) -> Array:
        """As the user sees them."""
        self.base.require_intact()
        is_in_order = self.changes is None and not len(self.base.features.places)
        return as_user_matrix(self.base.features if is_in_order else self.packed_features())

    def packed_features(self) -> StoredFeatures:
        """Copy the items' features into one matrix, in the base's type if that holds them all."""
        return packed(lambda some: self.features_of(self.order[some]), (len(self), self.width), self.base.features.kind)

    @property
    def bias(self) -> Float64:
        return read_only(self.bias_of(self.rows_at(np.arange(len(self)))))

    @cached
    def attribute_values(self) -> Mapping[str, Array]:
        return self.attributes.take(self.order).values()

    def n_possible(self) -> int:
        """Return the number of items whose bias is above −inf."""
        return self.base.n_possible + (0 if self.changes is None else self.changes.n_possible)

    def n_biased(self) -> int:
        """Return the number of items whose bias is neither 0 nor −inf."""
        return self.base.n_biased + (0 if self.changes is None else self.changes.n_biased)

    def rows_at(self, positions: Int64) -> Int64:
        return positions if self.changes is None else self.order[positions]

    def positions_of(self, ids: Array) -> Int64:
        """Return each id's position, or −1."""
        rows = self.find(ids)
        return rows if self.changes is None else np.where(rows >= 0, self._positions[rows], -1)

    def is_own_ids(self, ids: Any) -> bool:
        return ids is vars(self).get("ids")  # not `self.ids`, which would decode them all

    @cached
    def _positions(self) -> Int64:
        """The position of each row that has one."""
        positions = np.full(self.n_rows, -1)
        positions[self.order] = np.arange(len(self))
        return positions

    def row_mask(self, marks: Array) -> Array:
        """Turn a boolean mask over positions into one over rows."""
        if self.changes is None:
            return marks
        by_row = np.zeros(self.n_rows, bool)
        by_row[self.order] = marks
        return by_row

    def ids_of(self, rows: Int64) -> Array:
        if self.changes is None or not len(self.changes.added):
            return self.base.ids.take(rows)
        in_base = np.minimum(rows, len(self.base.features) - 1)
        ids = self.base.ids.take(in_base).astype(self.changes.id_type)
        ids[rows > in_base] = self.changes.ids.take(rows[rows > in_base] - len(self.base.features), ids.dtype)
        return ids

    def features_of(self, rows: Int64) -> Float32:
        return self.table.features_of(rows)

    def bias_of(self, rows: Int64) -> Float64:
        return self.table.bias_of(rows)

    def find(self, ids: Array) -> Int64:
        """Return the row of each of `ids`, which come from `as_ids`; −1 for one that is not in this version."""
        rows = self.base.ids.find(ids)
        if self.changes is None:
            return rows
        added = self.changes.ids.find(ids)
        rows = np.where(added >= 0, len(self.base.features) + added, rows)
        return np.where(is_among(rows, self.changes.removed), -1, rows)

    def rows_of(self, ids: Any, name: str) -> Int64:
        """Return the row of each id in a user's argument. An unknown id is an error."""
        if self.is_own_ids(ids):
            return self.order
        wanted = as_ids(ids, name)
        return require_known(self.find(wanted), wanted, name)
