"""Make the next version of a catalogue. Each function checks everything first, and leaves its input as it was."""

import dataclasses
from typing import Any

import numpy as np

from softdraw._base.attributes import Attributes
from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable, as_ids, join_ids
from softdraw._base.labels import in_dimension_order, rows_in_id_order
from softdraw._base.memory import require_memory
from softdraw._base.ownership import sealed
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import as_bias, as_real, checked_features, read_only, row_chunks
from softdraw._catalogue.attribute_changes import (
    checked_columns,
    compacted_values,
    with_added_values,
    with_changed_values,
    without_values,
)
from softdraw._catalogue.catalogue import Catalogue, Changes
from softdraw._catalogue.indexed_rows import IndexedRows
from softdraw._queries.lookalikes import refuse_table
from softdraw._race.row_filter import is_among
from softdraw._storage.fingerprints import digest

# Every query reads every added row, so those since removed are dropped once they are this share of them.
_MOST_DEAD_SHARE = 0.125
# The added rows' grid is fitted to up to this many indexed rows; or to added ones, if too few of those are left.
_GRID_ROWS = 256
_MIN_GRID_ROWS = 16


def add(catalogue: Catalogue, ids: Any, features: Any, bias: Any, attributes: Any) -> Catalogue:
    new_ids, single = _distinct_ids(ids)
    if not len(new_ids):
        return _unchanged(catalogue, features)
    columns = checked_columns(catalogue, attributes, ids, features, len(new_ids))
    features, bias = rows_in_id_order(ids, features, bias)
    if (new_ids.dtype.kind == "O") != catalogue.base.ids.is_text:
        raise InputError(f"ids must be {'strings' if catalogue.base.ids.is_text else 'integers'}, as the model's are")
    if (taken := np.flatnonzero(catalogue.find(new_ids) >= 0)).size:
        row = taken[0]
        raise InputError(f"ids row {row} is {new_ids.item(row)!r}, which is already in the model; use update")
    rows, norm = _features(catalogue, features, len(new_ids), single)
    if bias is None and catalogue.n_biased():
        raise InputError(
            "add needs bias=, since the model's items have biases, beside which 0 may be far too high or too low: "
            "give the new items' own, or for example np.full(len(ids), np.median(model.bias))"
        )
    offsets = np.zeros(len(rows)) if bias is None else _bias(bias, len(rows), single)
    changes = _changes(catalogue)
    places = changes.places.max(initial=len(catalogue.base.features)) + 1 + np.arange(len(rows))
    changes = with_rows(catalogue.base, changes, new_ids, rows, offsets, places, norm)
    return _next(catalogue, changes, with_added_values(catalogue, new_ids, columns))


def remove(catalogue: Catalogue, ids: Any) -> Catalogue:
    refuse_table(ids, "ids")
    gone = np.unique(catalogue.rows_of(ids, "ids"))
    if not len(gone):
        return catalogue
    return _next(catalogue, without_rows(catalogue, gone), without_values(catalogue, gone))


def update(catalogue: Catalogue, ids: Any, features: Any, bias: Any, attributes: Any) -> Catalogue:
    if features is None and bias is None and attributes is None:
        raise InputError("update needs features, bias or attributes")
    known_ids, single = _distinct_ids(ids)
    if not len(known_ids):
        return _unchanged(catalogue, features)
    columns = checked_columns(catalogue, attributes, ids, features, len(known_ids))
    features, bias = rows_in_id_order(ids, features, bias)
    replaced = catalogue.rows_of(known_ids, "ids")
    if features is None and bias is None:  # the rows stay where they are, in the index too
        changed = with_changed_values(catalogue, replaced, columns, moved=False)
        return dataclasses.replace(catalogue, version=catalogue.version + 1, attributes=changed)
    if features is None:
        rows = catalogue.features_of(replaced)
        norm = catalogue.max_norm
    else:
        rows, norm = _features(catalogue, features, len(replaced), single)
    offsets = catalogue.bias_of(replaced) if bias is None else _bias(bias, len(replaced), single)
    changes = without_rows(catalogue, np.sort(replaced))
    n_base = len(catalogue.base.features)
    places = replaced.astype(np.float64)
    places[replaced >= n_base] = changes.places[replaced[replaced >= n_base] - n_base]
    changes = with_rows(catalogue.base, changes, known_ids, rows, offsets, places, norm)
    return _next(catalogue, changes, with_changed_values(catalogue, replaced, columns, moved=True))


def compact(catalogue: Catalogue) -> Catalogue:
    if catalogue.changes is None and not catalogue.base.bounds.outdated:
        return catalogue
    order = catalogue.order
    old = catalogue.base
    require_memory(4 * len(order) * catalogue.width, f"the {len(order):,} rows that compact copies")
    features = np.empty((len(order), catalogue.width), np.float32)
    for chunk in row_chunks(*features.shape):
        features[chunk] = catalogue.features_of(order[chunk])
    checked, norm = checked_features(sealed(features), "features")
    bias = catalogue.bias_of(order)
    ids = IdTable(len(order), read_only(as_ids(catalogue.ids)))
    own_bias = read_only(bias) if bias.any() else None
    base = IndexedRows.build(checked, own_bias, ids, norm, old.requested, old.context, old.query_moments)
    base.remember_digest(catalogue.digest)
    attributes = compacted_values(catalogue)
    compacted = Catalogue(base, None, catalogue.version + 1, catalogue.earlier_sizes, catalogue.stale_sizes, attributes)
    return compacted.with_source(old.source)


def with_rows(
    base: IndexedRows, old: Changes, ids: Array, rows: Float32, bias: Float64, places: Float64, norm: float
) -> Changes:
    """Append rows to the changes."""
    all_ids = join_ids(old.ids, ids)
    id_type = old.id_type
    if ids.dtype != id_type and len(ids):  # this raises if the ids share no integer type
        id_type = join_ids(base.ids.take(np.arange(len(base.features))), all_ids).dtype
    return Changes(
        added=old.added.on_grid_for(_grid_sample(base, old, rows)).extended(rows, bias),
        newest_first=IdTable(len(all_ids), all_ids[::-1].copy()),
        places=np.concatenate([old.places, places]),
        removed=old.removed,
        max_norm=max(old.max_norm, norm),
        digest=old.digest + digest(rows, bias, IdTable(len(ids), ids)),
        id_type=id_type,
    )


def without_rows(catalogue: Catalogue, rows: Int64) -> Changes:
    """Return the catalogue's changes with `rows`, which are in order, removed too."""
    old = _changes(catalogue)
    lost = 0
    for chunk in row_chunks(len(rows), catalogue.width):
        some = rows[chunk]
        lost += digest(catalogue.features_of(some), catalogue.bias_of(some), IdTable(len(some), catalogue.ids_of(some)))
    removed = np.insert(old.removed, old.removed.searchsorted(rows), rows)
    changes = dataclasses.replace(old, removed=removed, digest=old.digest - lost)
    if not len(old.added):
        return changes
    sample = _grid_sample(catalogue.base, changes, old.added.features[:0])
    return dataclasses.replace(changes, added=old.added.on_grid_for(sample))


def _grid_sample(base: IndexedRows, changes: Changes, new_rows: Float32) -> Float32:
    """Return the rows to which the added rows' bytes are fitted.

    They are current items, so that a saved copy, which lacks the removed ones, codes its added rows the same way.
    """
    n_base = len(base.features)
    spaced = np.arange(0, n_base, 1 + n_base // _GRID_ROWS)
    sample = base.features[spaced[~is_among(spaced, changes.removed)]]
    if len(sample) >= _MIN_GRID_ROWS:
        return sample
    current = np.flatnonzero(~is_among(n_base + np.arange(len(changes.added)), changes.removed))[:_GRID_ROWS]
    return np.concatenate([sample, changes.added.features[current], new_rows[: _GRID_ROWS - len(current)]])


def _without_dead_additions(changes: Changes, attributes: Attributes, n_base: int) -> tuple[Changes, Attributes]:
    """Drop the added rows that have since been removed or updated, if they are many."""
    in_base, dead = np.split(changes.removed, [changes.removed.searchsorted(n_base)])
    if len(dead) <= _MOST_DEAD_SHARE * len(changes.added):
        return changes, attributes
    kept = np.delete(np.arange(len(changes.added)), dead - n_base)
    if attributes.columns:
        attributes = attributes.take(np.concatenate([np.arange(n_base), n_base + kept]))
    alive = dataclasses.replace(
        changes,
        added=changes.added.only(kept),
        newest_first=IdTable(len(kept), changes.ids[kept[::-1]]),
        places=changes.places[kept],
        removed=in_base,
    )
    return alive, attributes


def _distinct_ids(ids: Any) -> tuple[Array, bool]:
    """Return checked ids of shape (n,), and whether the user gave one bare id."""
    if isinstance(ids, set | frozenset):
        raise InputError("ids must be in row order, which a set does not have")
    values = as_ids(ids)
    table = IdTable.checked(np.atleast_1d(values), values.size)
    return table.take(np.arange(values.size)), values.ndim == 0


def _unchanged(catalogue: Catalogue, features: Any) -> Catalogue:
    if features is not None and as_real(features, "features").size:
        raise InputError("ids is empty, but features is not")
    return catalogue


def _features(catalogue: Catalogue, features: Any, n_ids: int, single: bool) -> tuple[Float32, float]:
    given = as_real(in_dimension_order(features, "features", catalogue.source.dimension_names), "features")
    given = np.atleast_2d(given) if single else given
    rows, norm = checked_features(given, "features", width=catalogue.width, others=catalogue.base.features)
    if len(rows) != n_ids:
        raise InputError(f"features has {len(rows)} rows for {n_ids} ids")
    return rows, norm


def _bias(bias: Any, n_ids: int, single: bool) -> Float64:
    given = as_real(bias, "bias")
    return as_bias(np.atleast_1d(given) if single else given, n_ids, need_possible=False)


def _changes(catalogue: Catalogue) -> Changes:
    return catalogue.changes or Changes.none(catalogue.base)


def _next(catalogue: Catalogue, changes: Changes, attributes: Attributes) -> Catalogue:
    changes, attributes = _without_dead_additions(changes, attributes, len(catalogue.base.features))
    size = len(catalogue)
    sizes = catalogue.earlier_sizes
    sizes = sizes if size in sizes else sizes | {size}
    shrinks = len(catalogue.base.features) + len(changes.added) - len(changes.removed) < size
    stale_sizes = sizes if shrinks else catalogue.stale_sizes
    following = Catalogue(catalogue.base, changes, catalogue.version + 1, sizes, stale_sizes, attributes)
    if not following.n_possible():
        raise InputError("this change would leave the model with no possible item")
    return following
