"""Decide whether the entries of a pandas Series or DataFrame go by their labels or by their places.

There are two kinds of labels. *Keys* are text, or have a name: someone set them on purpose. *Plain integers* have no
name. They may be ids too, but they may also be the row numbers that pandas gives a frame, and keeps through sorting and
filtering. Where two readings are possible and they disagree, the answer is an error.

pandas is never imported here: without it, nothing has labels.
"""

import hashlib
import sys
from collections.abc import Callable, Sized
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable, as_ids
from softdraw._base.types import Array, Int64

Labels = Any
"""A pandas index, or None for values that have none."""
FindPositions = Callable[[Array], Int64]
"""Gives the position of each id among some items, or −1."""


class SourceFrame(NamedTuple):
    """What a model remembers of the table that it was built from.

    Attributes
    ----------
    index_digest
        A hash of the table's pandas index, by which its other columns are recognised.
    dimension_names
        The names of the features' columns, if there was one for each dimension.
    """

    index_digest: str | None = None
    dimension_names: tuple[str, ...] | None = None

    @classmethod
    def of(cls, ids: Any, features: Any, width: int) -> "SourceFrame":
        labels = labels_of(features) if labels_of(ids) is None else labels_of(ids)
        names = _column_names(features)
        are_dimensions = names is not None and len(set(names)) == len(names) == width
        return cls(None if labels is None else _digest(labels), names if are_dimensions else None)

    def has_index(self, labels: Labels) -> bool:
        return self.index_digest is not None and self.index_digest == _digest(labels)


def labels_of(values: Any) -> Labels:
    pandas = sys.modules.get("pandas")
    return values.index if pandas is not None and isinstance(values, pandas.Series | pandas.DataFrame) else None


def are_plain_integers(labels: Labels) -> bool:
    return labels.name is None and labels.dtype.kind in "iu"


def is_default_index(labels: Labels) -> bool:
    """Say whether the labels are the 0, 1, 2, … that pandas gives a new Series."""
    return _are_row_numbers(labels) and labels.is_monotonic_increasing


def label_ids(labels: Labels) -> Array | None:
    """Return the labels as `as_ids` would; None if they cannot be ids, as dates cannot."""
    if labels.dtype.kind == "f" and (labels % 1 == 0).all():  # integers become floats in a join
        labels = labels.astype(np.int64)
    try:
        return as_ids(labels)
    except InputError:
        return None


def item_positions(labels: Labels, name: str, n_items: int, find: FindPositions) -> Int64 | None:
    """Return the position of the item that each label names, or −1; None if the labels are not these items' ids."""
    ids = label_ids(labels)
    if ids is None or not len(ids):
        return None
    has_one_for_each = len(ids) == n_items
    are_row_numbers = _are_row_numbers(labels)
    # Row numbers can be the ids only if those too run from 0 to n − 1, which two lookups usually rule out.
    if are_row_numbers and (not has_one_for_each or find(np.array([0, n_items - 1])).min() < 0):
        return None
    positions = find(ids)
    is_id = positions >= 0
    if not is_id.any() or (are_row_numbers and not is_id.all()):
        return None
    agrees_with_places = np.array_equal(positions, np.arange(n_items))
    if are_plain_integers(labels) and not agrees_with_places:
        if has_one_for_each:
            is_ambiguous = are_row_numbers or not is_id.all()
        else:  # perhaps the rows that a filter left of a frame with one for each item
            is_ambiguous = ids.min() >= 0 and ids.max() < n_items and not np.array_equal(positions, ids)
        if is_ambiguous:
            raise InputError(
                f"{name} has unnamed integer labels, which could be ids or row numbers, and the two disagree: pass "
                f'{name}.rename_axis("id") to go by id, or {name}.to_numpy() to go by place'
            )
    _require_distinct(labels, name)
    return positions


def not_ids(labels: Labels, name: str) -> InputError:
    """Return the error for labels that are no ids, and that give cause to doubt the order of their entries."""
    return InputError(
        f"{name} has labels, such as {labels[:1].tolist()[0]!r}, that are neither the items' ids nor the index of the "
        f"frame that they came from: give it the ids as its index, or pass {name}.to_numpy() to go by place"
    )


def rows_in_id_order(ids: Any, features: Any, bias: Any, name: str = "bias") -> tuple[Any, Any]:
    """Return a user's `features` and `bias`, either of which may be None, in the order of their `ids`.

    `bias` may be any other column, which errors then call `name`.
    """
    feature_labels = labels_of(features)
    if feature_labels is None and labels_of(bias) is None:
        return features, bias
    if ids is None:
        table = IdTable(len(features) if isinstance(features, Sized) else 0)
    else:
        values = np.atleast_1d(as_ids(ids))
        table = IdTable.checked(values, len(values))
    # The features define the rows, so they are reordered only if their labels are surely the ids.
    if ids is not None and feature_labels is not None and _are_surely_ids(feature_labels, table):
        features = _in_table_order(features, "features", table, labels_of(ids), "ids")
    if labels_of(ids) is not None:
        return features, _in_table_order(bias, name, table, labels_of(ids), "ids")
    return features, _in_table_order(bias, name, table, labels_of(features), "features")


def in_query_order(values: Any, name: str, n_queries: int, queries: Labels, *, may_lack: bool = False) -> Any:
    """Return an argument that has an entry for each query, in their order. `queries` are the labels of `theta`.

    With `may_lack`, a query that a Series has no entry for gets None, as does a user with no history.
    """
    labels = labels_of(values)
    if labels is None or (queries is None and n_queries == 1):
        return values
    if queries is None:
        # An array's rows have no labels but their numbers. A slice of a frame has others, and goes by place.
        is_slice = are_plain_integers(labels) and not _are_row_numbers(labels)
        if is_slice or np.array_equal(labels, np.arange(n_queries)):
            return values
        raise _unmatched(labels, name)
    places = places_beside(labels, name, queries, "theta")
    if places is None:
        has_same_keys = labels.equals(queries) and not are_plain_integers(queries)
        if has_same_keys or are_plain_integers(labels):
            return values
        if labels.name is None or labels.name != queries.name or labels.dtype.kind != queries.dtype.kind:
            raise _unmatched(labels, name)
        places = np.full(n_queries, -1)  # the same kind of key, but none of these queries has an entry
    if places.min(initial=0) >= 0:
        return values.iloc[places]
    if not may_lack or values.ndim > 1:
        raise InputError(f"{name} goes by its labels, but has no entry for the query {queries[places.argmin()]!r}")
    return [None if place < 0 else values.iloc[place] for place in places]


def places_beside(labels: Labels, name: str, other: Labels, other_name: str) -> Int64 | None:
    """Match one argument's labels to another's. Return the place in `labels` of each of `other`, or −1.

    Return None if there is nothing to reorder: the labels are the same, or have nothing to do with each other.
    """
    if other is None or labels.equals(other) or not other.isin(labels).any():
        return None
    if is_default_index(labels) and not (len(labels) == len(other) and other.isin(labels).all()):
        return None
    if are_plain_integers(labels) and (are_plain_integers(other) or is_default_index(labels)):
        raise InputError(
            f"{name} and {other_name} have the same labels in different orders: pass "
            f"{name}.reindex({other_name}.index).to_numpy() to go by label, or {name}.to_numpy() to go by place"
        )
    if are_plain_integers(other):
        return None
    _require_distinct(labels, name)
    return np.asarray(labels.get_indexer(other), np.int64)


def in_dimension_order(values: Any, name: str, names: tuple[str, ...] | None) -> Any:
    """Return vectors in a table, or one in a Series, with their dimensions in the order of the model's `names`."""
    if names is None:
        return values
    own = _column_names(values)
    is_series = labels_of(values) is not None and values.ndim == 1
    if is_series and len(values) and np.ndim(values.iloc[0]) == 0:  # one vector, and not a column of them
        own = tuple(values.index)
    if own is None or len(own) != len(names):
        return values
    if set(own) == set(names):
        return values.select(list(names)) if labels_of(values) is None else values[list(names)]
    for given, due in zip(own, names, strict=True):
        if given != due and given in names:
            raise InputError(
                f"{name} has {given!r} where the model's features had {due!r}: give it the same columns, or pass "
                f"np.asarray({name}) to go by place"
            )
    return values


def _in_table_order(values: Any, name: str, table: IdTable, other: Labels, other_name: str) -> Any:
    """Order an argument like the ids in `table`. `other` are the labels of an argument that is in that order."""
    labels = labels_of(values)
    if labels is None or (other is not None and labels.equals(other)):  # columns of one frame
        return values
    positions = item_positions(labels, name, table.n_rows, table.find)
    if positions is not None:
        places = np.full(table.n_rows, -1)
        places[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
    elif (matched := places_beside(labels, name, other, other_name)) is not None:
        places = matched
    elif are_plain_integers(labels) or table.values is None:
        return values
    else:
        raise not_ids(labels, name)
    if np.array_equal(places, np.arange(len(labels))):
        return values
    if places.min(initial=0) < 0:
        missing = table.take(np.flatnonzero(places < 0)).item(0)
        raise InputError(f"{name} goes by its labels, but has no entry for the item {missing!r}")
    return values.iloc[places]


def _are_surely_ids(labels: Labels, table: IdTable) -> bool:
    ids = label_ids(labels)
    if ids is None or _are_row_numbers(labels):
        return False
    n_found = np.count_nonzero(table.find(ids) >= 0)
    # Some keys that are ids show that all are meant to be, and a missing one is then reported.
    return bool(n_found >= table.n_rows if are_plain_integers(labels) else n_found)


def _are_row_numbers(labels: Labels) -> bool:
    """Say whether the labels are the plain integers 0 to n − 1, in any order."""
    return are_plain_integers(labels) and labels.is_unique and labels.min() == 0 and labels.max() == len(labels) - 1


def _column_names(table: Any) -> tuple[str, ...] | None:
    """Return the names of the columns of a pandas, polars or Arrow table, if they are text."""
    if not hasattr(type(table), "columns"):  # not the table itself: a Series has its labels as attributes
        return None
    names = table.column_names if hasattr(type(table), "column_names") else table.columns
    return tuple(names) if all(type(name) is str for name in names) else None


def _digest(labels: Labels) -> str:
    if is_default_index(labels):
        return "default"
    hashes = sys.modules["pandas"].util.hash_pandas_object(labels).to_numpy()
    return hashlib.blake2b(hashes.tobytes(), digest_size=8).hexdigest()


def _unmatched(labels: Labels, name: str) -> InputError:
    return InputError(
        f"{name} has labels, such as {labels[:1].tolist()[0]!r}, but theta does not have an index of such keys: give "
        f'it one, as theta.set_axis(pd.Index(user_ids, name="user_id")) does, or put {name} in its order and pass '
        f"{name}.to_numpy()"
    )


def _require_distinct(labels: Labels, name: str) -> None:
    if not labels.is_unique:
        raise InputError(f"{name} goes by its labels, but has {labels[labels.duplicated()].tolist()[0]!r} twice")
