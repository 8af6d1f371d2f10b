"""Give a catalogue a new base that holds just its current items: when the user asks, or once changes slow it down."""

import dataclasses
from typing import Protocol, runtime_checkable

import numpy as np

from softdraw._base.ids import IdTable, as_ids
from softdraw._base.ownership import is_mapped
from softdraw._base.types import Array, Float64, Int64
from softdraw._base.validate import longest_row, read_only
from softdraw._catalogue.attribute_changes import compacted_values
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.indexed_rows import IndexedRows
from softdraw._indexes.index import MIPSIndex
from softdraw._race.added import GrowingRows
from softdraw._race.kernels.stored_features import StoredFeatures
from softdraw._storage.fingerprints import row_hashes

# A query reads an added row in about ten times the time of an indexed one, and a removed row in the same time.
_MOST_ADDED_SHARE = 1 / 40
_MOST_REMOVED_SHARE = 1 / 8
# Without an index, every kind of row takes about the same time.
_MOST_CHANGED_SHARE_IF_DENSE = 1 / 4
_LEAST_CHANGES = 1024
# The features are copied together once there are this many dead rows for each current one.
_MOST_DEAD_FEATURES = 0.75


@runtime_checkable
class AbsorbingIndex(Protocol):
    """An index that can take in new rows more quickly than it could be built again. Provisional."""

    def absorbing(self, old_rows: Int64, features: StoredFeatures) -> MIPSIndex:
        """Return an index of `features`. `old_rows` has each row's number in this one, or −1 if it is new."""


def compact(catalogue: Catalogue) -> Catalogue:
    """Build a new index, on a new matrix."""
    if catalogue.changes is None and catalogue.base.is_as_built:
        return catalogue
    compacted = _rebuilt(catalogue, catalogue.packed_features())
    return dataclasses.replace(compacted, version=catalogue.version + 1)


def tidied(catalogue: Catalogue) -> Catalogue:
    """Return the same version of a catalogue, with its changes moved into its index if they have become many."""
    if catalogue.changes is None:
        return catalogue
    base = catalogue.base
    n_base = len(base.features)
    n_added = len(catalogue.changes.added)
    n_removed = len(catalogue.removed)
    if isinstance(base.index, AbsorbingIndex):
        has_many_added = n_added > max(_MOST_ADDED_SHARE * n_base, _LEAST_CHANGES)
        has_many_removed = n_removed > max(_MOST_REMOVED_SHARE * n_base, _LEAST_CHANGES)
        return _absorbed(catalogue, base.index) if has_many_added or has_many_removed else catalogue
    # With no index there is only the copy to pay for. A map is left alone, since it may not fit in memory.
    is_cheap = not base.has_index and not is_mapped(base.features.matrix)
    has_many = n_added + n_removed > max(_MOST_CHANGED_SHARE_IF_DENSE * n_base, _LEAST_CHANGES)
    return _rebuilt(catalogue, catalogue.packed_features()) if is_cheap and has_many else catalogue


def _absorbed(catalogue: Catalogue, old_index: AbsorbingIndex) -> Catalogue:
    """Code the added rows into the index, and drop the removed ones. The features stay where they are."""
    base = catalogue.base
    order = catalogue.order
    is_new = order >= len(base.features)
    features, extra = _features_in_place(catalogue, order, is_new)
    n_absorbed = base.n_absorbed + int(np.count_nonzero(is_new))
    n_dropped = base.n_dropped + len(base.features) - int(np.count_nonzero(~is_new))
    n_built = len(order) - n_absorbed + n_dropped
    if n_absorbed > n_built:  # centres that were fitted to the first rows may suit these no longer
        return _rebuilt(catalogue, features, extra)
    index = old_index.absorbing(np.where(is_new, -1, order), features)
    rows = dataclasses.replace(
        base,
        features=features,
        extra=extra,
        ids=_ids(catalogue),
        max_norm=catalogue.max_norm,
        n_absorbed=n_absorbed,
        n_dropped=n_dropped,
    )
    return _on_base(catalogue, rows.reopened(index, _bias(catalogue)))


def _features_in_place(catalogue: Catalogue, order: Int64, is_new: Array) -> tuple[StoredFeatures, GrowingRows | None]:
    """Return the current items' features, and the buffer of their extra rows. Only the new rows are copied."""
    old = catalogue.base.features
    n_new = int(np.count_nonzero(is_new))
    n_dead = old.n_places + n_new - len(order)
    # The dead rows of a map take no memory.
    n_held = len(old.extra) + n_new if is_mapped(old.matrix) else n_dead
    if min(n_dead, n_held) > _MOST_DEAD_FEATURES * len(order):
        return catalogue.packed_features(), None
    extra = (catalogue.base.extra or GrowingRows(old.extra, 0)).extended(catalogue.features_of(order[is_new]))
    places = np.empty(len(order), np.int64)
    places[~is_new] = old.places[order[~is_new]] if len(old.places) else order[~is_new]
    places[is_new] = old.n_places + np.arange(n_new)
    return dataclasses.replace(old, extra=extra.rows, places=read_only(places)), extra


def _rebuilt(catalogue: Catalogue, features: StoredFeatures, extra: GrowingRows | None = None) -> Catalogue:
    old = catalogue.base
    norm = longest_row(features, "features")
    base = IndexedRows.build(
        features, _bias(catalogue), _ids(catalogue), norm, old.requested, old.context, old.query_moments
    )
    return _on_base(catalogue, dataclasses.replace(base, extra=extra, source=old.source))


def _on_base(catalogue: Catalogue, base: IndexedRows) -> Catalogue:
    """Return the catalogue with no changes, on a base that has its items in order."""
    hashes = catalogue.base.row_hashes
    if hashes is not None:
        hashes = np.concatenate([hashes, row_hashes(catalogue.table.added)])[catalogue.order]
    borrowed_file = catalogue.base.borrowed_file if is_mapped(base.features.matrix) else None
    base = dataclasses.replace(base, borrowed_file=borrowed_file, row_hashes=hashes, known_digest=catalogue.digest)
    return Catalogue(
        base, None, catalogue.version, catalogue.earlier_sizes, catalogue.stale_sizes, compacted_values(catalogue)
    )


def _ids(catalogue: Catalogue) -> IdTable:
    return IdTable(len(catalogue), read_only(as_ids(catalogue.ids))).prepared()


def _bias(catalogue: Catalogue) -> Float64 | None:
    bias = catalogue.bias
    return bias if bias.any() else None
