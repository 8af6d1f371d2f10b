"""Turn `exclude` and `allow`, in any container, into the rows that each query may return."""

from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Int64
from softdraw._base.validate import as_array
from softdraw._engine.envelope import NO_ROWS
from softdraw._engine.job import RowFilter
from softdraw._loglinear.catalogue import Catalogue


def row_filters(catalogue: Catalogue, exclude: Any, allow: Any, n_queries: int) -> list[RowFilter]:
    if exclude is None and allow is None:
        return [RowFilter()] * n_queries
    excluded = [NO_ROWS] if exclude is None else _rows(catalogue, exclude, "exclude", n_queries)
    allowed = [None] if allow is None else [_distinct(rows) for rows in _rows(catalogue, allow, "allow", n_queries)]
    return [RowFilter(excluded[at % len(excluded)], allowed[at % len(allowed)]) for at in range(n_queries)]


def is_sparse(values: Any) -> bool:
    """Recognise a SciPy sparse matrix or array without importing SciPy."""
    return hasattr(values, "tocsr")


def sparse_positions(matrix: Any, name: str, n_queries: int, n_items: int) -> list[Int64]:
    """Return the columns of the non-zero entries in each row; in the only row, for a one-dimensional array."""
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
    return np.split(marks.indices.astype(np.int64), marks.indptr[1:-1])


def _rows(catalogue: Catalogue, values: Any, name: str, n_queries: int) -> list[Int64]:
    """Return one array of rows for all queries, or one for each."""
    if is_sparse(values):
        return [catalogue.rows_at(found) for found in sparse_positions(values, name, n_queries, len(catalogue))]
    if "bool" in str(getattr(values, "dtype", "")) if not isinstance(values, np.ndarray) else values.dtype == bool:
        marks = as_array(values, name)
        if marks.shape not in ((len(catalogue),), (n_queries, len(catalogue))):
            raise InputError(f"{name} is a boolean mask of shape {marks.shape}, but there are {len(catalogue)} items")
        return [catalogue.rows_at(np.flatnonzero(row)) for row in np.atleast_2d(marks)]
    rows = catalogue.rows_of(values, name)
    if rows.ndim > 1:
        raise InputError(f"{name} must be a flat collection of ids, or a sparse matrix with a row for each query")
    return [rows.reshape(-1)]


def _distinct(rows: Int64) -> Int64:
    ordered = np.sort(rows)
    return ordered[np.diff(ordered, prepend=-1) > 0]
