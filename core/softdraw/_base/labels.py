"""Decide whether the entries of a pandas Series or DataFrame go by their labels or by their places.

An index of text, or one with a name, was set on purpose. Unnamed integers may be ids too, but they may also be the row
numbers that pandas gives a frame, and keeps through sorting and filtering. Where both readings are possible and they
disagree, the answer is an error. pandas is never imported here: without it, nothing has labels.
"""

import sys
from collections.abc import Callable, Sized
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable, as_ids
from softdraw._base.types import Array, Int64

Labels = Any
"""A pandas index, or None for values that have none."""
FindPositions = Callable[[Array], Int64]
"""Gives the position of each id among some items, or −1."""


def labels_of(values: Any) -> Labels:
    pandas = sys.modules.get("pandas")
    return values.index if pandas is not None and isinstance(values, pandas.Series | pandas.DataFrame) else None


def label_ids(labels: Labels) -> Array | None:
    """Return the labels as `as_ids` would; None if they cannot be ids, as dates cannot."""
    try:
        return as_ids(labels)
    except InputError:
        return None


def item_positions(labels: Labels, name: str, n_items: int, find: FindPositions) -> Int64 | None:
    """Return the position of the item that each label names, or −1. None means that the entries go by place."""
    ids = None if labels is None else label_ids(labels)
    if ids is None or not len(ids):
        return None
    is_whole = len(ids) == n_items
    is_numbering = _is_numbering(labels)
    # Row numbers can also be the ids only if those run from 0 to n − 1, which two lookups usually rule out.
    if is_numbering and (not is_whole or find(np.array([0, n_items - 1])).min() < 0):
        return None
    positions = find(ids)
    is_id = positions >= 0
    if not is_id.any() or (is_numbering and not is_id.all()):
        return None
    if np.array_equal(positions, np.arange(n_items)):  # labels and places agree
        return None if is_numbering else positions
    if may_be_row_numbers(labels):
        if is_whole:
            is_ambiguous = is_numbering or not is_id.all()
        else:
            is_ambiguous = ids.min() >= 0 and ids.max() < n_items and not np.array_equal(positions, ids)
        if is_ambiguous:
            raise InputError(
                f"{name} has unnamed integer labels, which could be ids or row numbers, and the two disagree: pass "
                f'{name}.rename_axis("id") to go by id, or {name}.to_numpy() to go by place'
            )
    _require_distinct(labels, name)
    return positions


def places_beside(labels: Labels, name: str, reference: Labels, reference_name: str) -> Int64 | None:
    """Return the place in `labels` of each row of another argument, or −1. None means that the entries go by place."""
    if labels is None or reference is None:
        return None
    if labels.equals(reference):
        return None
    if _is_numbering(labels) and labels.is_monotonic_increasing and not may_be_row_numbers(reference):
        return None
    if may_be_row_numbers(labels) and may_be_row_numbers(reference):
        if len(labels) == len(reference) and labels.isin(reference).all():
            raise InputError(
                f"{name} and {reference_name} have the same labels in different orders: pass "
                f"{name}.reindex({reference_name}.index) to go by label, or {name}.to_numpy() to go by place"
            )
        return None
    if may_be_row_numbers(reference) or not reference.isin(labels).any():
        return None
    _require_distinct(labels, name)
    return np.asarray(labels.get_indexer(reference), np.int64)


def rows_in_id_order(ids: Any, features: Any, bias: Any) -> tuple[Any, Any]:
    """Return a user's `features` and `bias`, either of which may be None, in the order of their `ids`."""
    feature_labels = labels_of(features)
    if feature_labels is None and labels_of(bias) is None:
        return features, bias
    if ids is None:
        table = IdTable(len(features) if isinstance(features, Sized) else 0)
    else:
        values = np.atleast_1d(as_ids(ids))
        table = IdTable.checked(values, len(values))
    # The features define the rows, so labels of theirs that may just count the rows say nothing.
    if ids is not None and feature_labels is not None and not _may_count(feature_labels, table):
        features = _in_table_order(features, "features", table, labels_of(ids), "ids")
    if labels_of(ids) is not None:
        return features, _in_table_order(bias, "bias", table, labels_of(ids), "ids")
    return features, _in_table_order(bias, "bias", table, labels_of(features), "features")


def _may_count(labels: Labels, table: IdTable) -> bool:
    if not may_be_row_numbers(labels):
        return False
    return _is_numbering(labels) or bool(np.count_nonzero(table.find(as_ids(labels)) >= 0) < table.n_rows)


def _in_table_order(values: Any, name: str, table: IdTable, reference: Labels, reference_name: str) -> Any:
    """Order an argument like the ids in `table`. `reference` are the labels of an argument that is in that order."""
    labels = labels_of(values)
    if labels is None or (reference is not None and labels.equals(reference)):  # the columns of one frame
        return values
    positions = item_positions(labels, name, table.n_rows, table.find)
    if positions is None:
        places = places_beside(labels, name, reference, reference_name)
    else:
        places = np.full(table.n_rows, -1)
        places[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
    if places is None or np.array_equal(places, np.arange(len(labels))):
        return values
    if places.min(initial=0) < 0:
        missing = table.take(np.flatnonzero(places < 0)).item(0)
        raise InputError(f"{name} goes by its labels, but has no entry for the item {missing!r}")
    return values.iloc[places]


def in_query_order(values: Any, name: str, n_queries: int, queries: Labels, *, may_lack: bool = False) -> Any:
    """Return an argument that has an entry for each query, in their order. `queries` are the labels of `theta`.

    With `may_lack`, a query that a Series has no entry for gets None, as does a user with no history.
    """
    labels = labels_of(values)
    if labels is None or (queries is None and n_queries == 1):
        return values
    if queries is None:
        # The only labels that an array's rows have are their numbers.
        is_matched = np.array_equal(labels, np.arange(n_queries))
        is_matched |= may_be_row_numbers(labels) and not _is_numbering(labels)
        places = None
    else:
        places = places_beside(labels, name, queries, "theta")
        is_same_frame = labels.equals(queries) and not may_be_row_numbers(queries)
        is_matched = places is not None or is_same_frame or may_be_row_numbers(labels)
    if not is_matched:
        raise InputError(
            f"{name} has labels, such as {labels[:1].tolist()}, but theta does not have those labels: give theta the "
            f"same index, or put {name} in theta's order and pass {name}.to_numpy()"
        )
    if places is None:
        return values
    if places.min(initial=0) >= 0:
        return values.iloc[places]
    if not may_lack or values.ndim > 1:
        raise InputError(f"{name} goes by its labels, but has no entry for the query {queries[places.argmin()]!r}")
    return [None if place < 0 else values.iloc[place] for place in places]


def dimension_names(features: Any, width: int) -> tuple[str, ...] | None:
    """Return the names of a DataFrame's columns, if it has a different one for each dimension."""
    if labels_of(features) is None or features.ndim != 2:
        return None
    names = tuple(features.columns)
    return names if len(set(names)) == len(names) == width and all(type(name) is str for name in names) else None


def in_dimension_order(values: Any, name: str, names: tuple[str, ...] | None) -> Any:
    """Return vectors in a DataFrame, or one in a Series, with their dimensions in the order of the model's `names`."""
    if names is None or labels_of(values) is None:
        return values
    own = list(values.columns if values.ndim == 2 else values.index)
    if len(own) != len(names) or (values.ndim == 1 and values.dtype == object and np.ndim(values.iloc[0])):
        return values
    if set(own) == set(names):
        return values[list(names)]
    for given, due in zip(own, names, strict=True):
        if given != due and given in names:
            raise InputError(
                f"{name} has {given!r} where the model's features had {due!r}: give it the same columns, or pass "
                f"{name}.to_numpy() to go by place"
            )
    return values


def may_be_row_numbers(labels: Labels) -> bool:
    return labels.name is None and labels.dtype.kind in "iu"


def _is_numbering(labels: Labels) -> bool:
    """Say whether unnamed labels are 0 to n − 1, in any order."""
    return may_be_row_numbers(labels) and labels.is_unique and labels.min() == 0 and labels.max() == len(labels) - 1


def _require_distinct(labels: Labels, name: str) -> None:
    if not labels.is_unique:
        raise InputError(f"{name} goes by its labels, but has {labels[labels.duplicated()].tolist()[0]!r} twice")
