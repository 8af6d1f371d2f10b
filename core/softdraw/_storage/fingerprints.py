"""The fingerprint of a catalogue's content.

It is the sum of a hash of each item, so a change updates it at the cost of the change, and shards add theirs up.
"""

import numpy as np

from softdraw._base.ids import IdTable
from softdraw._base.types import Float32, Float64
from softdraw._base.validate import read_only, row_chunks
from softdraw._storage.digests import sum_of_hashes, text_hashes
from softdraw._storage.stored_ids import id_arrays


def digest(features: Float32, bias: Float64 | None, ids: IdTable) -> int:
    """Return the sum of the items' hashes. No bias counts as 0, and no ids as the row numbers."""
    if ids.is_text:
        text, offsets = id_arrays(ids, "ids").values()
        numbers = text_hashes(read_only(text), read_only(offsets))
    else:
        numbers = ids.take(np.arange(ids.n_rows)).astype(np.uint64)
    offsets = read_only(np.zeros(len(features)) if bias is None else bias)
    chunks = row_chunks(*features.shape)
    return sum(int(sum_of_hashes(read_only(features[rows]), offsets[rows], numbers[rows])) for rows in chunks)


def as_fingerprint(total: int) -> str:
    return f"{total % 2**64:016x}"
