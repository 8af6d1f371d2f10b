"""The fingerprint of a catalogue's content.

It is the sum of a hash of each item, so a change updates it at the cost of the change, and shards add theirs up.
"""

from collections.abc import Mapping

import numpy as np

from softdraw._base.attributes import LARGEST_EXACT_INTEGER, Column, text_table
from softdraw._base.ids import IdTable
from softdraw._base.types import Array, Float64, RowSource
from softdraw._base.validate import read_only, row_chunks
from softdraw._storage.digests import hash_rows, sum_of_hashes, sum_of_value_hashes
from softdraw._storage.stored_ids import id_numbers


def digest(features: RowSource, bias: Float64 | None, ids: IdTable) -> int:
    """Return the sum of the items' hashes. No bias counts as 0, and no ids as the row numbers."""
    return digest_from_hashes(row_hashes(features), bias, id_numbers(ids))


def row_hashes(features: RowSource) -> Array:
    """Return the hash of each row's features. Kept, these let a change of biases leave the features unread."""
    chunks = [hash_rows(read_only(features[rows])) for rows in row_chunks(*features.shape)]
    return np.concatenate([np.empty(0, np.uint64), *chunks])


def digest_from_hashes(hashes: Array, bias: Float64 | None, numbers: Array) -> int:
    """Do as `digest`, given `row_hashes` and `id_numbers`."""
    offsets = np.zeros(len(hashes)) if bias is None else bias
    return int(sum_of_hashes(read_only(hashes), read_only(offsets), read_only(numbers)))


def attribute_digest(columns: Mapping[str, Column], ids: IdTable) -> int:
    """Return the sum of a hash of each value that these items have, with its attribute's name and its item's id."""
    if not columns:
        return 0
    numbers = id_numbers(ids)
    total = 0
    for name, column in columns.items():
        rows = np.flatnonzero(column.has_value())
        salt = id_numbers(text_table(np.array([f"{column.kind} {name}"], object)))[0]
        total += int(sum_of_value_hashes(_value_numbers(column.take(rows)), salt, numbers[rows]))
    return total


def as_fingerprint(total: int) -> str:
    return f"{total % 2**64:016x}"


def _value_numbers(column: Column) -> Array:
    """Return a uint64 for each value, which does not depend on the type that the column happens to have."""
    data = column.data
    if column.kind == "text":
        used, places = np.unique(data, return_inverse=True)
        return np.asarray(id_numbers(text_table(column.texts.take(used.astype(np.int64))))[places])
    floats = data.astype(np.float64) + 0.0  # no −0.0
    if data.dtype.kind not in "iu":
        return floats.view(np.uint64)
    # An integer that a float does not hold exactly stands for itself.
    return np.where(np.abs(floats) < LARGEST_EXACT_INTEGER, floats.view(np.uint64), data.astype(np.uint64))
