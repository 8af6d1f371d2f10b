"""A model's state as storage sees it: a record, named arrays, and an index that writes its own files."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from softdraw._base.ids import IdTable
from softdraw._base.types import Array, Float64
from softdraw._base.version import __version__
from softdraw._storage.arrays import ArrayInChunks, StoredArrays, require_whole_arrays
from softdraw._storage.record import COMMON_FIELDS, Field, Record, checked_fields, wrong_field
from softdraw._storage.stored_ids import id_arrays, kind_of, lookup_arrays, stored_ids

State = TypeVar("State")
Arrays = dict[str, Array | ArrayInChunks]


class Parts(NamedTuple):
    record: Record
    arrays: Arrays
    save_index: Callable[[Path], None]

    def write_index(self, folder: Path) -> None:
        try:
            self.save_index(folder)
        except RuntimeError as error:  # which is how a C++ library reports a failed write
            cause = " ".join(str(error).split())
            raise OSError(f"{folder} was not written in full ({cause}): is the disk full?") from error
        require_whole_arrays(folder)


class Reader(NamedTuple, Generic[State]):
    """How one kind of model is read back.

    Attributes
    ----------
    own_fields
        Given an unchecked record, returns the fields that it must have besides the common ones.
    restore
        Given the checked record, the arrays, the index's folder and a thread count, returns the model's state.
    """

    own_fields: Callable[[Mapping[str, Any]], Mapping[str, Field]]
    restore: Callable[[Record, StoredArrays, Path, int], State]

    def checked(self, content: Mapping[str, Any], path: Path) -> Record:
        record = checked_fields(content, {**COMMON_FIELDS, **self.own_fields(content)}, path)
        if record["ids"] not in ("rows", "integers", "text"):
            raise wrong_field("ids", path)
        return record


def row_parts(features: Array | ArrayInChunks, bias: Float64 | None, ids: IdTable) -> tuple[Record, Arrays]:
    """Return the fields and the arrays that describe a model's rows."""
    n_rows, width = features.shape
    sizes = {"n_items": n_rows, "n_rows": n_rows, "width": width}
    record = {"saved_by": __version__, **sizes, "ids": kind_of(ids), "has_bias": bias is not None}
    arrays: Arrays = {"features": features, **id_arrays(ids, "ids"), **lookup_arrays(ids, "ids")}
    if bias is not None:
        arrays["bias"] = bias
    return record, arrays


def stored_rows(
    record: Record, arrays: StoredArrays, feature_types: str = "f4"
) -> tuple[Array, Float64 | None, IdTable]:
    """Return what was given to `row_parts`."""
    features = arrays.get("features", feature_types, record["n_rows"], record["width"])
    bias = arrays.get("bias", "f8", record["n_rows"]) if record["has_bias"] else None
    if bias is not None and not np.isfinite(bias.max()):
        raise arrays.damaged("bias", "it holds NaN or +inf, or nothing but -inf")
    return features, bias, stored_ids(arrays, "ids", record["ids"], record["n_rows"])
