"""Leave removed items out of what is saved, without renumbering the rows.

The index refers to rows by number, so a removed row keeps its place. It is saved with a copy of a current item's
features, which keeps the spread of each column about as it was, and with an id that no item has.
No draw depends on either.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from softdraw._base.ids import IdTable
from softdraw._base.types import Array, Float32, Int64
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.feature_types import FILE_TYPES, exact_type, narrowed
from softdraw._race.kernels.stored_features import FeatureType, StoredFeatures
from softdraw._storage.arrays import ArrayInChunks


def erased_features(
    catalogue: Catalogue, features: StoredFeatures, first_row: int
) -> tuple[ArrayInChunks, FeatureType]:
    """Return what to save of `features`, which are the catalogue's rows from `first_row` on; and its type."""

    def chunk(rows: slice) -> Float32:
        values = features[rows]
        removed = _removed_among(catalogue, first_row + rows.start, len(values))
        if len(removed):
            values = values.copy()
            values[removed] = catalogue.features_of(catalogue.rows_at((rows.start + removed) % len(catalogue)))
        return values

    kind = exact_type(chunk, features.shape, features.kind)
    return ArrayInChunks(features.shape, FILE_TYPES[kind], lambda rows: narrowed(chunk(rows), kind)), kind


def erased_hashes(catalogue: Catalogue, hashes: Array) -> Array:
    """Return what to save of the base's `row_hashes`."""
    hashes = hashes.copy()
    hashes[_removed_among(catalogue, 0, len(hashes))] = 0
    return hashes


def erased_ids(catalogue: Catalogue, ids: IdTable, first_row: int) -> IdTable:
    """Return what to save of `ids`, which are those of the catalogue's rows from `first_row` on."""
    removed = _removed_among(catalogue, first_row, ids.n_rows)
    if not len(removed) or ids.are_row_numbers:  # which are not stored
        return ids
    values = ids.take(np.arange(ids.n_rows))
    values[removed] = next(one for one in _blank_ids(values.dtype) if catalogue.find(one)[0] < 0)
    return IdTable(ids.n_rows, values)


def _removed_among(catalogue: Catalogue, first_row: int, n_rows: int) -> Int64:
    """Return the removed rows in a run, counted from its start."""
    start, stop = catalogue.removed.searchsorted([first_row, first_row + n_rows])
    return catalogue.removed[start:stop] - first_row


def _blank_ids(id_type: np.dtype[np.generic]) -> Iterator[Array]:
    """Yield ids that a catalogue is unlikely to have, each in shape (1,)."""
    for attempt in itertools.count():
        yield np.array(["\0" * attempt if id_type.kind == "O" else 2**63 - 1 - attempt], id_type)
