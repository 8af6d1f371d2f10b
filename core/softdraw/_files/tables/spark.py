"""Spark ML's vectors: a struct that is dense, with only `values`, or sparse, with a `size` and `indices` too."""

from typing import Any

import numpy as np

from softdraw._base.types import Array
from softdraw._files.source import Place, Source, quoted

_SPARSE = 0
_DENSE = 1


def is_spark_vector(kind: Any) -> bool:
    return sorted(kind.field(at).name for at in range(kind.num_fields)) == ["indices", "size", "type", "values"]


def spark_width(vector: dict[str, Any]) -> int:
    return (vector["size"] or 0) if vector["type"] == _SPARSE else len(vector["values"] or ())


def spark_vectors(source: Source, column: Any, name: str, width: int, place: Place) -> Array:
    """Return a column of such structs, none of them null, as a dense matrix."""

    def require(holds: Array, fault: str, rows: Array | None = None) -> None:
        for at in np.flatnonzero(~holds):
            raise source.error(f"column {quoted(name)} {fault}", place(int(at if rows is None else rows[at])))

    def numbers(array: Any) -> Array:  # nulls become NaN
        return np.asarray(array.to_numpy(zero_copy_only=False))

    kinds = numbers(column.field("type"))
    sizes = numbers(column.field("size"))
    counts, n_indices = (numbers(column.field(part).value_lengths().fill_null(0)) for part in ("values", "indices"))
    is_sparse = kinds == _SPARSE
    require(is_sparse | (kinds == _DENSE), "holds a vector that is neither dense nor sparse")
    require(np.where(is_sparse, sizes, counts) == width, f"is ragged (the first row has {width:,} values)")
    require(n_indices == counts * is_sparse, "has different numbers of indices and values")
    values, indices = (numbers(column.field(part).flatten()) for part in ("values", "indices"))
    rows = np.repeat(np.arange(len(column)), n_indices)
    in_sparse = np.repeat(is_sparse, counts)
    require((indices >= 0) & (indices < width), f"has an index outside its size of {width:,}", rows)
    require(np.diff(rows * width + indices, prepend=-1) > 0, "has indices that do not increase", rows)
    matrix = np.zeros((len(column), width))
    matrix[~is_sparse] = values[~in_sparse].reshape(-1, width)
    matrix[rows, indices.astype(np.int64)] = values[in_sparse]
    return matrix
