"""Turn `exclude` and `allow`, in any container, into one form that does not depend on where the items are held."""

import itertools
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array, Int64
from softdraw._base.validate import as_array


class Selection(NamedTuple):
    """Groups of items: one for all queries, or one for each. Group g is `items[starts[g]:starts[g + 1]]`.

    The items are ids, or places in the model's `ids` if `by_position`.
    """

    items: Array
    starts: Int64
    by_position: bool

    @classmethod
    def of(cls, groups: list[Array], by_position: bool) -> "Selection":
        items = groups[0] if len(groups) == 1 else np.concatenate([np.empty(0, np.int64), *groups])
        return cls(items, np.cumsum([0, *map(len, groups)]), by_position)

    def split(self, values: Array) -> list[Array]:
        """Cut an array with an entry for each item into the groups."""
        return [values[start:stop] for start, stop in itertools.pairwise(self.starts.tolist())]


def as_selection(values: Any, name: str, n_queries: int, n_items: int) -> Selection:
    if hasattr(values, "tocsr"):  # SciPy's sparse types, recognised without importing SciPy
        return _sparse_selection(values, name, n_queries, n_items)
    if "bool" in str(getattr(values, "dtype", "")) if not isinstance(values, np.ndarray) else values.dtype == bool:
        marks = as_array(values, name)
        if marks.shape not in ((n_items,), (n_queries, n_items)):
            raise InputError(f"{name} is a boolean mask of shape {marks.shape}, but there are {n_items} items")
        return Selection.of([np.flatnonzero(row) for row in np.atleast_2d(marks)], by_position=True)
    ids = as_ids(values, name)
    if ids.ndim > 1:
        raise InputError(f"{name} must be a flat collection of ids, or a sparse matrix with a row for each query")
    return Selection(ids.reshape(-1), np.array([0, ids.size]), by_position=False)


def _sparse_selection(matrix: Any, name: str, n_queries: int, n_items: int) -> Selection:
    """Select the columns of the non-zero entries in each row; in the only row, for a one-dimensional array."""
    if matrix.shape not in ((n_queries, n_items), (n_items,)):
        raise InputError(
            f"{name} must have shape ({n_queries}, {n_items}), a row for each query and a column for each item, "
            f"not {matrix.shape}"
        )
    # Marked before repeats are summed, which could cancel or overflow.
    marks = matrix.reshape(-1, n_items).copy()
    marks = marks if marks.format in ("coo", "csr", "csc") else marks.tocsr()
    marks.data = marks.data != 0
    marks = marks.tocsr()
    marks.eliminate_zeros()
    return Selection(marks.indices.astype(np.int64), marks.indptr.astype(np.int64), by_position=True)
