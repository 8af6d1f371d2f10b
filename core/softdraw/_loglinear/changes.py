"""Make the next version of a catalogue. Each function checks everything first, and leaves its input as it was."""

from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable, as_ids
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import as_bias, as_real, checked_features, read_only, row_chunks
from softdraw._loglinear.catalogue import Catalogue, Changes, join_ids
from softdraw._loglinear.indexed_rows import IndexedRows


def add(catalogue: Catalogue, ids: Any, features: Any, bias: Any) -> Catalogue:
    new_ids, single = _distinct_ids(ids)
    if not len(new_ids):
        return _unchanged(catalogue, features)
    if (new_ids.dtype.kind == "O") != catalogue.base.ids.is_text:
        raise InputError(f"ids must be {'strings' if catalogue.base.ids.is_text else 'integers'}, as the model's are")
    if (taken := np.flatnonzero(catalogue.find(new_ids) >= 0)).size:
        row = taken[0]
        raise InputError(f"ids row {row} is {new_ids.item(row)!r}, which is already in the model; use update")
    rows, norm = _features(catalogue, features, len(new_ids), single)
    offsets = np.zeros(len(rows)) if bias is None else _bias(bias, len(rows), single)
    order = np.concatenate([_changes(catalogue).order, catalogue.n_rows + np.arange(len(rows))])
    return _extended(catalogue, order, new_ids, rows, offsets, norm)


def remove(catalogue: Catalogue, ids: Any) -> Catalogue:
    gone = catalogue.rows_of(ids, "ids").ravel()
    if not len(gone):
        return catalogue
    old = _changes(catalogue)
    order = np.delete(old.order, _positions(catalogue, gone))
    return _next(catalogue, Changes(old.added, old.added_bias, old.added_ids, order, old.max_norm))


def update(catalogue: Catalogue, ids: Any, features: Any, bias: Any) -> Catalogue:
    if features is None and bias is None:
        raise InputError("update needs features, bias or both")
    known_ids, single = _distinct_ids(ids)
    if not len(known_ids):
        return _unchanged(catalogue, features)
    replaced = catalogue.rows_of(known_ids, "ids")
    if features is None:
        rows, norm = catalogue.features_of(replaced), catalogue.max_norm
    else:
        rows, norm = _features(catalogue, features, len(replaced), single)
    offsets = catalogue.bias_of(replaced) if bias is None else _bias(bias, len(replaced), single)
    order = _changes(catalogue).order.copy()
    order[_positions(catalogue, replaced)] = catalogue.n_rows + np.arange(len(replaced))
    return _extended(catalogue, order, known_ids, rows, offsets, norm)


def compact(catalogue: Catalogue) -> Catalogue:
    if catalogue.changes is None:
        return catalogue
    order, old = catalogue.changes.order, catalogue.base
    features = np.empty((len(order), catalogue.width), np.float32)
    for chunk in row_chunks(*features.shape):
        features[chunk] = catalogue.features_of(order[chunk])
    checked, norm = checked_features(features, "features")
    bias = catalogue.bias_of(order)
    ids = IdTable(len(order), catalogue.ids)
    base = IndexedRows.build(checked, read_only(bias) if bias.any() else None, ids, norm, old.requested, old.context)
    return Catalogue(base, None, catalogue.version + 1)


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
    given = as_real(features, "features")
    rows, norm = checked_features(np.atleast_2d(given) if single else given, "features", width=catalogue.width)
    if len(rows) != n_ids:
        raise InputError(f"features has {len(rows)} rows for {n_ids} ids")
    return rows, norm


def _bias(bias: Any, n_ids: int, single: bool) -> Float64:
    given = as_real(bias, "bias")
    return as_bias(np.atleast_1d(given) if single else given, n_ids, need_possible=False)


def _changes(catalogue: Catalogue) -> Changes:
    if catalogue.changes is not None:
        return catalogue.changes
    no_ids = catalogue.base.ids.take(np.arange(0))
    return Changes(np.empty((0, catalogue.width), np.float32), np.empty(0), no_ids, np.arange(len(catalogue)), 0.0)


def _positions(catalogue: Catalogue, rows: Int64) -> Int64:
    if catalogue.changes is None:
        return rows
    position_of = np.empty(catalogue.n_rows, np.int64)
    position_of[catalogue.changes.order] = np.arange(len(catalogue))
    return position_of[rows]


def _extended(catalogue: Catalogue, order: Int64, ids: Array, rows: Float32, bias: Float64, norm: float) -> Catalogue:
    old = _changes(catalogue)
    added, added_bias = np.concatenate([old.added, rows]), np.concatenate([old.added_bias, bias])
    return _next(catalogue, Changes(added, added_bias, join_ids(old.added_ids, ids), order, max(old.max_norm, norm)))


def _next(catalogue: Catalogue, changes: Changes) -> Catalogue:
    following = Catalogue(
        catalogue.base, _without_dead_additions(changes, len(catalogue.base.features)), catalogue.version + 1
    )
    if following.table.bias.max() == -np.inf:
        raise InputError("this change would leave the model with no possible item")
    following.ids_of(changes.order[:0])  # raises now, and not in a later draw, if the ids share no integer type
    return following


def _without_dead_additions(changes: Changes, n_base: int) -> Changes:
    """Every query scores every added row, so one that is updated again and again must not pile up."""
    places = np.flatnonzero(changes.order >= n_base)
    if len(places) == len(changes.added):
        return changes
    kept, order = changes.order[places] - n_base, changes.order.copy()
    order[places] = n_base + np.arange(len(kept))
    return Changes(changes.added[kept], changes.added_bias[kept], changes.added_ids[kept], order, changes.max_norm)
