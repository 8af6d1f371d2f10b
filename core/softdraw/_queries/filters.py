"""Turn filters, in any container, into one form that does not depend on where the items are held."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from softdraw._base.attributes import Attributes
from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids, refuse_counts
from softdraw._base.labels import (
    Labels,
    SourceFrame,
    are_plain_integers,
    in_query_order,
    is_default_index,
    item_positions,
    label_ids,
    labels_of,
    not_ids,
)
from softdraw._base.types import Array, Int64
from softdraw._base.validate import as_array
from softdraw._queries.lookalikes import (
    PER_QUERY,
    refuse_dense_row,
    refuse_joined_ids,
    refuse_mapping,
    refuse_rows_by_query,
    refuse_table,
)


class Group(NamedTuple):
    """Some items: their ids; or, if `by_position`, their places in the model's `ids` or a boolean mask over those."""

    items: Array
    by_position: bool = False


Selection = Sequence[Group | None]
"""One group for all queries, or one for each. None filters nothing."""
NO_SELECTION: Selection = (None,)


class ItemSpace(Protocol):
    """What the checks need to know of a whole model, local or sharded."""

    def __len__(self) -> int: ...

    @property
    def width(self) -> int: ...

    @property
    def source(self) -> SourceFrame: ...

    @property
    def attributes(self) -> Attributes | None:
        """None for a sharded model, which takes no argument that needs them."""

    @property
    def columns_moved(self) -> bool:
        """Whether the model once had this many items in another order, for which a mask may have been made."""

    def positions_of(self, ids: Array) -> Int64:
        """Return each id's place in the model's `ids`, or −1."""

    def is_own_ids(self, ids: Any) -> bool:
        """Say whether this is the very array that the model gave as its `ids`."""


class FilterReader:
    """Reads the filters of one call.

    Attributes
    ----------
    query_labels
        The pandas index of the queries, if they have one.
    columns
        The user's `columns` argument.
    n_columns
        The length of a mask.
    """

    def __init__(self, space: ItemSpace, n_queries: int, query_labels: Labels, columns: Any) -> None:
        self.space = space
        self.n_queries = n_queries
        self.query_labels = query_labels
        self.columns = columns
        self.n_columns = len(columns) if hasattr(columns, "__len__") else len(space)

    def selection(self, values: Any, name: str) -> Selection:
        """Return what the argument `name` selects."""
        if type(values) is np.ndarray and values.ndim == 1 and values.dtype.kind in "iub":
            return [self._group(values, name)]
        if hasattr(values, "tocsr"):  # SciPy's sparse types, recognised without importing SciPy
            return self._sparse_selection(values, name)
        refuse_mapping(values, name)
        if hasattr(type(values), "columns"):
            return self._table_selection(values, name)
        entries: Any
        if hasattr(values, "__array__"):
            entries = as_array(values, name)
            is_nested = entries.ndim > 1 or (entries.shape and entries.dtype == object and self._is_nested(entries))
        elif is_collection(values):
            values = entries = list(values)
            is_nested = self._is_nested(entries)
        else:
            is_nested = False
        if not is_nested:
            refuse_rows_by_query(labels_of(values), name, self.query_labels)
            group = self._group(values, name)
            if group.items.dtype == object and len(group.items) in (1, self.n_queries):
                refuse_joined_ids(group.items, name, self.space.positions_of)
            return [group]
        if labels_of(values) is not None:
            entries = list(in_query_order(values, name, self.n_queries, self.query_labels, may_lack=name == "exclude"))
        self._require_one_for_each_query(entries, name)
        return [self._query_group(one, name, at) for at, one in enumerate(entries)]

    def _is_nested(self, entries: Any) -> bool:
        examples = {type(one): one for one in entries}
        if any(map(is_collection, examples.values())):
            return True
        return len(entries) == self.n_queries and examples.keys() == {type(None)}

    def _require_one_for_each_query(self, entries: Any, name: str) -> None:
        if len(entries) != self.n_queries:
            shape = getattr(entries, "shape", (len(entries),))
            raise InputError(
                f"{name} has shape {shape} for {self.n_queries} queries: give one flat collection, or {PER_QUERY}"
            )

    def _query_group(self, values: Any, argument: str, at: int) -> Group | None:
        if self._is_plain_ids(values):
            return Group(values)
        # A join leaves NaN for a user with no history. For `allow` that could mean everything or nothing.
        if values is None or (argument == "exclude" and isinstance(values, float) and math.isnan(values)):
            return None
        name = f"{argument} for query {at}"
        if not is_collection(values):
            raise InputError(f"{name} is {values!r}, but other queries have a collection: {PER_QUERY}")
        group = self._group(values, name)
        if group.items.dtype == object and len(group.items) == 1:
            refuse_joined_ids(group.items, name, self.space.positions_of)
        return group

    def _is_plain_ids(self, values: Any) -> bool:
        """Say whether this is an array of integer ids that needs no more checks: it cannot be a row of ratings."""
        return (
            type(values) is np.ndarray
            and values.dtype == np.int64
            and values.ndim == 1
            and len(values) != self.n_columns
        )

    def _group(self, values: Any, name: str) -> Group:
        """Read one flat collection of ids, or one mask."""
        if self._is_plain_ids(values):
            return Group(values)
        refuse_mapping(values, name)
        refuse_table(values, name)
        labels = labels_of(values)
        refuse_counts(values, name)
        if hasattr(values, "__array__"):
            values = as_array(values, name)
        elif is_collection(values):
            values = list(values)
        if _is_mask(values):
            marks = np.asarray(values, bool)
            if marks.ndim > 1:
                raise InputError(f"{name} is a boolean mask with the extra axes {marks.shape[1:]}")
            return _at_positions(marks, self._mask_ids(len(marks), labels, name))
        if is_collection(values) and len(values) == self.n_columns:
            refuse_dense_row(values, name)
        ids = as_ids(values, name, padded=True)
        if ids.ndim > 1:
            raise InputError(f"{name} must be a flat collection of ids, not one of shape {ids.shape}")
        return Group(ids.reshape(-1))

    def _table_selection(self, table: Any, name: str) -> Selection:
        """Read a frame of flags, with a row for each query and a column for each item."""
        marks = as_array(in_query_order(table, name, self.n_queries, self.query_labels), name)
        if marks.dtype != bool:
            refuse_table(table, name)
        self._require_one_for_each_query(marks, name)
        column_ids = self._mask_ids(marks.shape[1], None if labels_of(table) is None else table.columns, name)
        return [_at_positions(row, column_ids) for row in marks]

    def _sparse_selection(self, matrix: Any, name: str) -> Selection:
        """Select the columns of the non-zero entries in each row; in the only row, for a one-dimensional array."""
        if matrix.shape[:-1] not in ((self.n_queries,), ()):
            due = (self.n_queries, len(self.space))
            raise InputError(f"{name} must have shape {due}, a row a query, not {matrix.shape}")
        column_ids = self._column_ids(matrix.shape[-1], name, f"a sparse matrix of shape {matrix.shape}")
        # Marked before repeats are summed, which could cancel or overflow.
        marks = matrix.reshape(-1, matrix.shape[-1]).copy()
        marks = marks if marks.format in ("coo", "csr", "csc") else marks.tocsr()
        marks.data = marks.data != 0
        marks = marks.tocsr()
        marks.eliminate_zeros()
        return [_at_positions(row, column_ids) for row in np.split(marks.indices.astype(np.int64), marks.indptr[1:-1])]

    def _mask_ids(self, size: int, labels: Labels, name: str) -> Array | None:
        """Return the id of each entry of a mask, which is its label if those are ids; None for the model's order."""
        if labels is not None and not self._goes_by_place(labels):
            positions = item_positions(labels, name, len(self.space), self.space.positions_of)
            if positions is not None:
                return None if np.array_equal(positions, np.arange(len(self.space))) else label_ids(labels)
            # A filtered frame keeps its order. A sorted one, or one with other keys, may well not have the model's.
            is_in_order = are_plain_integers(labels) and labels.is_monotonic_increasing
            if not (is_in_order or self.columns is not None or self.space.source.has_index(labels)):
                raise not_ids(labels, name)
        return self._column_ids(size, name, f"a boolean mask of shape ({size},)")

    def _goes_by_place(self, labels: Labels) -> bool:
        """Say whether a mask's labels are surely row numbers: of the model's own frame, or of the named `columns`."""
        if self.columns is not None and is_default_index(labels):
            return True
        return are_plain_integers(labels) and self.space.source.has_index(labels)

    def _column_ids(self, n_columns: int, name: str, what: str) -> Array | None:
        """Return the id of each column of a positional filter; None if they are the model's ids in order."""
        columns = self.columns
        if columns is not None:
            if isinstance(columns, set | frozenset) or not is_collection(columns) or len(columns) != n_columns:
                raise InputError(f"{name} is {what}, so columns must list {n_columns} ids, in order")
            if self.space.is_own_ids(columns):
                return None
            return as_array(columns, "columns") if hasattr(columns, "__array__") else np.fromiter(columns, object)
        if n_columns != len(self.space):
            raise InputError(
                f"{name} is {what}, but there are {len(self.space)} items in the whole model; name its columns with "
                "columns=, such as columns=view.ids"
            )
        if self.space.columns_moved:
            raise InputError(
                f"{name} goes by place, but items have been removed since the model first had {n_columns}, so it may "
                "be for an earlier order: name the ids that it was made for with columns=, which is columns=model.ids "
                "if it was made just now"
            )
        return None


def standing_groups(allow: Any, exclude: Any, space: ItemSpace, columns: Any) -> dict[str, Group]:
    """Check the filters of `where`, which hold for every query."""
    reader = FilterReader(space, 1, None, columns)
    groups = {}
    for name, values in {"allow": allow, "exclude": exclude}.items():
        group = None if values is None else reader.selection(values, name)[0]
        if group is not None:
            groups[name] = group
    return groups


def not_for_shards(argument: str) -> InputError:
    return InputError(f"a sharded model does not take {argument}, which needs a LogLinear or a view of one")


def is_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes) and getattr(value, "ndim", 1) > 0


def _is_mask(values: Any) -> bool:
    if isinstance(values, np.ndarray) and values.dtype.kind != "O":
        return values.dtype.kind == "b" and values.ndim > 0
    if not is_collection(values) or not len(values) or not isinstance(values[0], bool | np.bool_):
        return False
    return set(map(type, values)) <= {bool, np.bool_}


def _at_positions(positions: Array, column_ids: Array | None) -> Group:
    return Group(positions, by_position=True) if column_ids is None else Group(as_ids(column_ids[positions], "columns"))
