"""The fingerprint of a catalogue's content.

It is the sum of a hash of each item, so a change updates it at the cost of the change, and shards add theirs up.
"""

from collections.abc import Mapping

import numpy as np

from softdraw._base.attributes import LARGEST_EXACT_INTEGER, Column, text_table
from softdraw._base.ids import IdTable
from softdraw._base.types import Array, Float32, Float64
from softdraw._base.validate import read_only, row_chunks
from softdraw._storage.digests import sum_of_hashes, sum_of_value_hashes, text_hashes
from softdraw._storage.stored_ids import id_arrays


def digest(features: Float32, bias: Float64 | None, ids: IdTable) -> int:
    """Return the sum of the items' hashes. No bias counts as 0, and no ids as the row numbers."""
    numbers = _id_numbers(ids)
    offsets = read_only(np.zeros(len(features)) if bias is None else bias)
    chunks = row_chunks(*features.shape)
    return sum(int(sum_of_hashes(read_only(features[rows]), offsets[rows], numbers[rows])) for rows in chunks)


def attribute_digest(columns: Mapping[str, Column], ids: IdTable) -> int:
    """Return the sum of a hash of each value that these items have, with its attribute's name and its item's id."""
    if not columns:
        return 0
    numbers = _id_numbers(ids)
    total = 0
    for name, column in columns.items():
        rows = np.flatnonzero(column.has_value())
        salt = _id_numbers(text_table(np.array([f"{column.kind} {name}"], object)))[0]
        total += int(sum_of_value_hashes(_value_numbers(column.take(rows)), salt, numbers[rows]))
    return total


def as_fingerprint(total: int) -> str:
    return f"{total % 2**64:016x}"


def _id_numbers(ids: IdTable) -> Array:
    """Return a uint64 for each id."""
    if not ids.is_text:
        return ids.take(np.arange(ids.n_rows)).astype(np.uint64)
    text, offsets = id_arrays(ids, "ids").values()
    return text_hashes(read_only(text), read_only(offsets))


def _value_numbers(column: Column) -> Array:
    """Return a uint64 for each value, which does not depend on the type that the column happens to have."""
    data = column.data
    if column.kind == "text":
        used, places = np.unique(data, return_inverse=True)
        return np.asarray(_id_numbers(text_table(column.texts.take(used.astype(np.int64))))[places])
    floats = data.astype(np.float64) + 0.0  # no −0.0
    if data.dtype.kind not in "iu":
        return floats.view(np.uint64)
    # An integer that a float does not hold exactly stands for itself.
    return np.where(np.abs(floats) < LARGEST_EXACT_INTEGER, floats.view(np.uint64), data.astype(np.uint64))
