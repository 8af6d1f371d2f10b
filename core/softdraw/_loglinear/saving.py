"""Take a `Catalogue` apart for storage, and put it together again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable
from softdraw._loglinear.catalogue import Catalogue, Changes
from softdraw._loglinear.indexed_rows import IndexedRows, open_index
from softdraw._storage.arrays import StoredArrays
from softdraw._storage.parts import Parts, Reader, row_parts, stored_rows
from softdraw._storage.record import RECORD, Field, Record
from softdraw._storage.stored_ids import id_arrays, stored_ids
from softdraw.plugin._index import BuildContext

_FIELDS = {
    "requested_backend": Field(str),
    "guarantee": Field(str),
    "version": Field(int),
    "max_norm": Field(float),
    "n_typical_queries": Field(int),
    "build_seconds": Field(float),
}
# A record has all of such a group, or none of it.
_OPTIONAL_FIELDS = ({"settings": Field(dict)}, {"n_added": Field(int), "added_max_norm": Field(float)})


def parts_of(catalogue: Catalogue, settings: dict[str, Any] | None) -> Parts:
    base, changes, typical = catalogue.base, catalogue.changes, catalogue.base.context.typical_queries
    rows, arrays = row_parts(base.features, base.bias, base.ids)
    record = {
        "model": "LogLinear",
        **rows,
        "n_items": len(catalogue),
        "backend": base.backend,
        "options": dict(base.context.options),
        "seed": base.context.seed,
        "requested_backend": base.requested,
        "guarantee": base.bounds_for(settings).guarantee,
        "version": catalogue.version,
        "max_norm": base.max_norm,
        "n_typical_queries": 0 if typical is None else len(typical),
        "build_seconds": base.build_seconds,
        **({"settings": settings} if settings else {}),
    }
    if typical is not None:
        arrays["typical_queries"] = typical
    if changes is not None:
        record |= {"n_added": len(changes.added), "added_max_norm": changes.max_norm}
        arrays |= {"added_features": changes.added, "added_bias": changes.added_bias, "order": changes.order}
        added_ids = changes.added_ids.astype(object, copy=False) if base.ids.is_text else changes.added_ids
        arrays |= id_arrays(IdTable(len(added_ids), added_ids), "added_ids")
    return Parts(record, arrays, base.index.save)


def _own_fields(content: Mapping[str, Any]) -> dict[str, Field]:
    present = [group for group in _OPTIONAL_FIELDS if group.keys() & content.keys()]
    return {name: field for group in (_FIELDS, *present) for name, field in group.items()}


def _restore(record: Record, arrays: StoredArrays, index_folder: Path, threads: int) -> Catalogue:
    features, bias, ids = stored_rows(record, arrays)
    n_typical, backend = record["n_typical_queries"], record["backend"]
    typical = arrays.get("typical_queries", "f4", n_typical, record["width"]) if n_typical else None
    context = BuildContext(seed=record["seed"], threads=threads, options=record["options"], typical_queries=typical)
    changes = _changes(record, arrays) if "n_added" in record else None
    index, bounds = open_index(backend, features, bias, context, lambda kind, *given: kind.load(index_folder, *given))
    base = IndexedRows(
        features=features,
        bias=bias,
        ids=ids,
        max_norm=record["max_norm"],
        requested=record["requested_backend"] or backend,
        backend=backend,
        context=context,
        index=index,
        bounds=bounds,
        build_seconds=record["build_seconds"],
    )
    try:
        base.bounds_for(record.get("settings"))
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{arrays.folder / RECORD} has settings that {backend!r} does not take") from None
    return Catalogue(base, changes, record["version"])


def _changes(record: Record, arrays: StoredArrays) -> Changes:
    n_added, n_rows = record["n_added"], record["n_rows"] + record["n_added"]
    added, bias = arrays.get("added_features", "f4", n_added, record["width"]), arrays.get("added_bias", "f8", n_added)
    if not (bias < np.inf).all():
        raise arrays.damaged("added_bias", "it holds NaN or +inf")
    order = arrays.get("order", "i8", record["n_items"])
    if not 0 <= order.min() <= order.max() < n_rows:
        raise arrays.damaged("order", "it names a row that does not exist")
    named = np.zeros(n_rows, bool)
    named[order] = True
    if np.count_nonzero(named) != len(order):
        raise arrays.damaged("order", "it names a row twice")
    ids = stored_ids(arrays, "added_ids", "text" if record["ids"] == "text" else "integers", n_added)
    return Changes(added, bias, ids.take(np.arange(n_added)), order, record["added_max_norm"])


READER = Reader(_own_fields, _restore)
