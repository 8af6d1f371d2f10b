"""Make the next version of a catalogue. Each function checks everything first, and leaves its input as it was."""

import dataclasses
from typing import Any

import numpy as np

from softdraw._base.attributes import Attributes
from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable, as_ids, join_ids
from softdraw._base.labels import in_dimension_order, rows_in_id_order
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import as_bias, as_real, checked_features, row_chunks
from softdraw._catalogue.added_ids import AddedIds
from softdraw._catalogue.attribute_changes import (
    checked_columns,
    with_added_values,
    with_changed_values,
    without_values,
)
from softdraw._catalogue.bias_changes import with_biases_in_place
from softdraw._catalogue.catalogue import Catalogue, Changes
from softdraw._catalogue.indexed_rows import IndexedRows, count_biased, count_possible
from softdraw._queries.lookalikes import refuse_table
from softdraw._race.added import GrowingRows
from softdraw._race.row_filter import distinct_in_order, is_among
from softdraw._storage.fingerprints import digest

# Every query reads every added row, so those since removed are dropped once they are this share of them.
_MOST_DEAD_SHARE = 0.125
# The added rows' grid is fitted to up to this many indexed rows; or to added ones, if too few of those are left.
_GRID_ROWS = 256
_MIN_GRID_ROWS = 16


def add(catalogue: Catalogue, ids: Any, features: Any, bias: Any, attributes: Any) -> Catalogue:
    new_ids, single = _ordered_ids(ids)
    IdTable.checked(new_ids, len(new_ids))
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
    places = changes.last_place + np.arange(1, len(rows) + 1, dtype=np.float64)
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
    known_ids, single = _ordered_ids(ids)
    if not len(known_ids):
        return _unchanged(catalogue, features)
    columns = checked_columns(catalogue, attributes, ids, features, len(known_ids))
    features, bias = rows_in_id_order(ids, features, bias)
    replaced = catalogue.rows_of(ids if catalogue.is_own_ids(ids) else known_ids, "ids")
    if len(distinct_in_order(replaced, catalogue.n_rows)) < len(replaced):
        IdTable.checked(known_ids, len(known_ids))  # which names the repeat
    if features is None and bias is None:  # the rows stay where they are, in the index too
        changed = with_changed_values(catalogue, replaced, columns, moved=False)
        return dataclasses.replace(catalogue, version=catalogue.version + 1, attributes=changed)
    offsets = catalogue.bias_of(replaced) if bias is None else _bias(bias, len(replaced), single)
    if features is None and (rebiased := with_biases_in_place(catalogue, replaced, offsets)) is not None:
        return _next(
            catalogue, rebiased.changes, with_changed_values(catalogue, replaced, columns, moved=False), rebiased.base
        )
    if features is None:
        rows = catalogue.features_of(replaced)
        norm = catalogue.max_norm
    else:
        rows, norm = _features(catalogue, features, len(replaced), single)
    changes = without_rows(catalogue, np.sort(replaced))
    n_base = len(catalogue.base.features)
    places = replaced.astype(np.float64)
    places[replaced >= n_base] = changes.places.rows[replaced[replaced >= n_base] - n_base]
    changes = with_rows(catalogue.base, changes, known_ids, rows, offsets, places, norm)
    return _next(catalogue, changes, with_changed_values(catalogue, replaced, columns, moved=True))


def with_rows(
    base: IndexedRows, old: Changes, ids: Array, rows: Float32, bias: Float64, places: Float64, norm: float
) -> Changes:
    """Append rows to the changes."""
    all_ids = old.ids.extended(ids)
    id_type = old.id_type
    if ids.dtype != id_type and len(ids):  # this raises if the ids share no integer type
        id_type = join_ids(base.ids.take(np.arange(len(base.features))), all_ids.in_order()).dtype
    return Changes(
        added=old.added.on_grid_for(_grid_sample(base, old, rows)).extended(rows, bias),
        ids=all_ids,
        places=old.places.extended(places),
        last_place=float(places.max(initial=old.last_place)),
        removed=old.removed,
        id_type=id_type,
        max_norm=max(old.max_norm, norm),
        digest=old.digest + digest(rows, bias, IdTable(len(ids), ids)),
        n_possible=old.n_possible + count_possible(bias),
        n_biased=old.n_biased + count_biased(bias),
    )


def without_rows(catalogue: Catalogue, rows: Int64) -> Changes:
    """Return the catalogue's changes with `rows`, which are in order, removed too."""
    old = _changes(catalogue)
    lost = 0
    for chunk in row_chunks(len(rows), catalogue.width):
        some = rows[chunk]
        lost += digest(catalogue.features_of(some), catalogue.bias_of(some), IdTable(len(some), catalogue.ids_of(some)))
    removed = np.insert(old.removed, old.removed.searchsorted(rows), rows)
    bias = catalogue.bias_of(rows)
    changes = dataclasses.replace(
        old,
        removed=removed,
        digest=old.digest - lost,
        n_possible=old.n_possible - count_possible(bias),
        n_biased=old.n_biased - count_biased(bias),
    )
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
        ids=AddedIds.of(changes.ids.in_order()[kept]),
        places=GrowingRows.of(changes.places.rows[kept]),
        removed=in_base,
    )
    return alive, attributes


def _ordered_ids(ids: Any) -> tuple[Array, bool]:
    """Return ids in shape (n,), and whether the user gave one bare id."""
    if isinstance(ids, set | frozenset):
        raise InputError("ids must be in row order, which a set does not have")
    values = as_ids(ids)
    if values.ndim > 1:
        raise InputError(f"ids must have shape ({values.size},), one id a row, not {values.shape}")
    return np.atleast_1d(values), values.ndim == 0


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


def _next(
    catalogue: Catalogue, changes: Changes | None, attributes: Attributes, base: IndexedRows | None = None
) -> Catalogue:
    base = base or catalogue.base
    size = len(catalogue)
    shrinks = False
    if changes is not None:
        changes, attributes = _without_dead_additions(changes, attributes, len(base.features))
        shrinks = len(base.features) + len(changes.added) - len(changes.removed) < size
    sizes = catalogue.earlier_sizes.including(size)
    stale_sizes = sizes if shrinks else catalogue.stale_sizes
    following = Catalogue(base, changes, catalogue.version + 1, sizes, stale_sizes, attributes)
    if not following.n_possible():
        raise InputError("this change would leave the model with no possible item")
    return following
