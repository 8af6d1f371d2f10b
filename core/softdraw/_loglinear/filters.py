"""Turn filters and boosts, in any container, into one form that does not depend on where the items are held."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array, Float64
from softdraw._base.validate import as_array, as_real

_PER_QUERY = "give a list with one collection of ids for each query, in the queries' order, such as [[3], [4, 7]]"


class Group(NamedTuple):
    """Some items: their ids; or, if `by_position`, their places in the model's `ids` or a boolean mask over those."""

    items: Array
    by_position: bool = False


Selection = Sequence[Group | None]
"""One group for all queries, or one for each. None filters nothing."""
NO_SELECTION: Selection = (None,)
Boosts = Sequence[tuple[Array, Float64]]
"""Ids and what is added to their biases, for all queries or for each."""


class ItemSpace(NamedTuple):
    """What the checks need to know of a model.

    Attributes
    ----------
    columns_moved
        Whether the model once had this many items in another order, so that a positional filter may be out of date.
    view_size, view_ids
        A view also takes positional filters over its own items.
    """

    n_items: int
    width: int
    columns_moved: bool = False
    view_size: int | None = None
    view_ids: Callable[[], Array] | None = None


def as_selection(values: Any, name: str, n_queries: int, space: ItemSpace, columns: Any) -> Selection:
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind != "O":
        return [_group(values, name, space, columns)]
    if hasattr(values, "tocsr"):  # SciPy's sparse types, recognised without importing SciPy
        return _sparse_selection(values, name, n_queries, space, columns)
    if isinstance(values, Mapping) and any(map(_is_collection, values.values())):
        raise InputError(f"{name} is a dict of collections, whose keys would be taken for ids: {_PER_QUERY}")
    if hasattr(values, "__array__"):
        values = as_array(values, name)
        nested = values.ndim > 1 or (values.ndim == 1 and values.dtype.kind == "O" and _holds_collections(values))
    elif nested := _is_collection(values):
        values = list(values)
        nested = _holds_collections(values) or (len(values) == n_queries > 0 and all(one is None for one in values))
    if not nested:
        return [_group(values, name, space, columns)]
    if len(values) != n_queries:
        shape = getattr(values, "shape", (len(values),))
        raise InputError(f"{name} has shape {shape} for {n_queries} queries: give one flat collection, or {_PER_QUERY}")
    return [_query_group(one, f"{name} for query {at}", space, columns) for at, one in enumerate(values)]


def standing_groups(allow: Any, exclude: Any, space: ItemSpace, columns: Any) -> dict[str, Group]:
    """Check the filters of `where`, which hold for every query."""
    groups = {}
    for name, values in {"allow": allow, "exclude": exclude}.items():
        if values is not None and (group := as_selection(values, name, 1, space, columns)[0]) is not None:
            groups[name] = group
    return groups


def as_boosts(values: Any, n_queries: int) -> Boosts:
    if hasattr(values, "items") and not (hasattr(values, "dtype") and values.dtype == object):  # a dict or a Series
        return [_boost(values, "boost")]
    entries = list(values) if _is_collection(values) else [values]
    if len(entries) != n_queries or not all(one is None or hasattr(one, "items") for one in entries):
        raise InputError(f"boost must be one mapping from id to number, or a list of {n_queries}, one for each query")
    return [_boost({} if one is None else one, f"boost for query {at}") for at, one in enumerate(entries)]


def _boost(mapping: Any, name: str) -> tuple[Array, Float64]:
    pairs = list(mapping.items())
    ids, amounts = as_ids([key for key, _ in pairs], name), as_real([value for _, value in pairs], name).astype(float)
    if ids.ndim != 1 or amounts.shape != ids.shape or len(set(ids.tolist())) < len(ids):
        raise InputError(f"{name} must map each id, once, to one number")
    if not (finite := amounts < 1e100).all():
        raise InputError(
            f"{name} gives {amounts[~finite][0]} for {ids[~finite].item(0)!r}; use -inf or a number under 1e100"
        )
    return ids, amounts


def _is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _holds_collections(values: Any) -> bool:
    examples = {type(one): one for one in values}
    return any(map(_is_collection, examples.values()))


def _query_group(values: Any, name: str, space: ItemSpace, columns: Any) -> Group | None:
    # A join leaves NaN for a user with no history. For `allow` that could mean everything or nothing.
    if values is None or (name.startswith("exclude") and isinstance(values, float) and math.isnan(values)):
        return None
    if not _is_collection(values):
        raise InputError(f"{name} is {values!r}, but other queries have a collection: {_PER_QUERY}")
    return _group(values, name, space, columns)


def _group(values: Any, name: str, space: ItemSpace, columns: Any) -> Group:
    n_columns = (space.n_items, space.view_size, None if columns is None else len(columns))
    if type(values) is np.ndarray and values.dtype == np.int64 and values.ndim == 1 and len(values) not in n_columns:
        return Group(values)
    if hasattr(values, "__array__"):
        values = as_array(values, name)
    elif _is_collection(values):
        values = list(values)
    if _is_mask(values):
        if values_shape := np.shape(values)[1:]:
            raise InputError(f"{name} is a boolean mask with the extra axes {values_shape}")
        marks = np.asarray(values, bool)
        return _at_positions(
            marks, _column_ids(len(marks), name, space, columns, f"a boolean mask of shape {marks.shape}")
        )
    size = len(values) if isinstance(values, list) or np.ndim(values) == 1 else 0
    if size > 2 and size in n_columns and np.asarray(values[:1]).dtype.kind in "iuf" and np.isin(values, (0, 1)).all():
        raise InputError(
            f"{name} has a 0 or a 1 for each item, so it looks like a mask, but numbers here are ids: pass a boolean "
            "array, such as np.asarray(mask, bool)"
        )
    ids = as_ids(values, name, padded=True)
    if ids.ndim > 1:
        raise InputError(f"{name} must be a flat collection of ids, not one of shape {ids.shape}")
    return Group(ids.reshape(-1))


def _is_mask(values: Any) -> bool:
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return values.dtype.kind == "b" and values.ndim > 0
    if not _is_collection(values) or not len(values) or not isinstance(values[0], bool | np.bool_):
        return False
    return set(map(type, values)) <= {bool, np.bool_}


def _column_ids(n_columns: int, name: str, space: ItemSpace, columns: Any, what: str) -> Array | None:
    """Return the id of each column of a positional filter; None if they are the model's ids in order."""
    if columns is not None:
        if isinstance(columns, set | frozenset) or not _is_collection(columns) or len(columns) != n_columns:
            raise InputError(f"{name} is {what}, so columns must list {n_columns} ids, in order")
        return as_array(columns, "columns") if hasattr(columns, "__array__") else np.fromiter(columns, object)
    if n_columns == space.n_items:
        if space.columns_moved:
            warnings.warn(
                f"{name} is positional, but items have been removed and added since the model last had {n_columns}, so "
                "its columns may have moved: name them with columns=",
                stacklevel=1,
            )
        return None
    if n_columns == space.view_size and space.view_ids is not None:
        return space.view_ids()
    raise InputError(f"{name} is {what}, but there are {space.n_items} items; name its columns with columns=")


def _at_positions(positions: Array, column_ids: Array | None) -> Group:
    return Group(positions, by_position=True) if column_ids is None else Group(as_ids(column_ids[positions], "columns"))


def _sparse_selection(matrix: Any, name: str, n_queries: int, space: ItemSpace, columns: Any) -> Selection:
    """Select the columns of the non-zero entries in each row; in the only row, for a one-dimensional array."""
    if matrix.shape[:-1] not in ((n_queries,), ()):
        raise InputError(f"{name} must have shape ({n_queries}, {space.n_items}), a row a query, not {matrix.shape}")
    column_ids = _column_ids(matrix.shape[-1], name, space, columns, f"a sparse matrix of shape {matrix.shape}")
    # Marked before repeats are summed, which could cancel or overflow.
    marks = matrix.reshape(-1, matrix.shape[-1]).copy()
    marks = marks if marks.format in ("coo", "csr", "csc") else marks.tocsr()
    marks.data = marks.data != 0
    marks = marks.tocsr()
    marks.eliminate_zeros()
    return [_at_positions(row, column_ids) for row in np.split(marks.indices.astype(np.int64), marks.indptr[1:-1])]
