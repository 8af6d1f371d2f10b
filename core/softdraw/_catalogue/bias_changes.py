"""Change many biases at the cost of the biases alone: the features and the codes are neither read nor copied."""

import dataclasses

import numpy as np

from softdraw._base.ids import IdTable
from softdraw._base.types import Float64, Int64
from softdraw._base.validate import read_only
from softdraw._catalogue.catalogue import Catalogue
from softdraw._catalogue.indexed_rows import count_biased, count_possible
from softdraw._storage.fingerprints import digest, digest_from_hashes
from softdraw._storage.stored_ids import id_numbers

# A new bias for the index costs a pass over all of them. Under this share, moving the rows out of it costs less.
_LEAST_SHARE = 1e-3


def with_biases_in_place(catalogue: Catalogue, rows: Int64, new_bias: Float64) -> Catalogue | None:
    """Return a base and changes in which `rows` have new biases; None if the rows should be replaced instead."""
    base = catalogue.base
    n_base = len(base.features)
    in_base = rows < n_base
    base_rows = rows[in_base]
    if len(base_rows) < _LEAST_SHARE * n_base or not base.takes_new_biases:
        return None
    bias = np.zeros(n_base) if base.bias is None else base.bias.copy()
    old_bias = bias[base_rows]
    bias[base_rows] = new_bias[in_base]
    # A removed row's bias would otherwise outlast every refresh, and loosen the bounds of its neighbours.
    bias[catalogue.removed[catalogue.removed < n_base]] = -np.inf
    if bias.max() == -np.inf:  # an index needs a possible row
        return None

    all_hashes = base.hashes()
    hashes = all_hashes[base_rows]
    numbers = id_numbers(base.ids)[base_rows]
    gain = digest_from_hashes(hashes, bias[base_rows], numbers) - digest_from_hashes(hashes, old_bias, numbers)
    rebiased = base.reopened(base.index, read_only(bias))
    rebiased = dataclasses.replace(rebiased, row_hashes=all_hashes, known_digest=base.digest + gain)
    changes = catalogue.changes
    if changes is None:
        return Catalogue(rebiased)

    added_rows = rows[~in_base] - n_base
    added_bias = changes.added.bias.copy()
    added_bias[added_rows] = new_bias[~in_base]
    features = changes.added.features[added_rows]
    ids = IdTable(len(added_rows), catalogue.ids_of(rows[~in_base]))
    gain = digest(features, added_bias[added_rows], ids) - digest(features, changes.added.bias[added_rows], ids)
    current_bias = np.delete(added_bias, catalogue.removed[catalogue.removed >= n_base] - n_base)
    changes = dataclasses.replace(
        changes,
        added=changes.added.with_bias(added_bias),
        digest=changes.digest + gain,
        n_possible=count_possible(current_bias),
        n_biased=count_biased(current_bias),
    )
    return Catalogue(rebiased, changes)
