"""Take a `Catalogue` apart for storage, and put it together again."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable, as_ids
from softdraw._loglinear.catalogue import Catalogue, Changes
from softdraw._loglinear.changes import with_rows, without_rows
from softdraw._loglinear.indexed_rows import IndexedRows, open_index
from softdraw._storage.arrays import StoredArrays
from softdraw._storage.parts import Parts, Reader, row_parts, stored_rows
from softdraw._storage.record import RECORD, Field, Record, wrong_field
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
_OPTIONAL_FIELDS = (
    {"settings": Field(dict)},
    {"fingerprint": Field(str)},
    {"columns_moved": Field(bool)},
    {"n_added": Field(int), "added_max_norm": Field(float)},
)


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
        "fingerprint": catalogue.fingerprint,
        **({"columns_moved": True} if len(catalogue) in catalogue.stale_sizes else {}),
        **({"settings": settings} if settings else {}),
    }
    if typical is not None:
        arrays["typical_queries"] = typical
    if changes is not None:
        record |= {"n_added": len(changes.added), "added_max_norm": changes.max_norm}
        arrays |= {"added_features": changes.added.features, "added_bias": changes.added.bias}
        arrays["order"] = catalogue.order
        added_ids = changes.ids.astype(object, copy=False) if base.ids.is_text else changes.ids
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
    index, bounds, shift = open_index(
        backend, features, bias, context, lambda kind, *given: kind.load(index_folder, *given)
    )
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
        shift=shift,
        build_seconds=record["build_seconds"],
    )
    try:
        base.bounds_for(record.get("settings"))
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{arrays.folder / RECORD} has settings that {backend!r} does not take") from None
    changes = _changes(base, record, arrays) if "n_added" in record else None
    if "fingerprint" in record:
        if not re.fullmatch("[0-9a-f]{16}", record["fingerprint"]):
            raise wrong_field("fingerprint", arrays.folder / RECORD)
        base.remember_digest(int(record["fingerprint"], 16) - (changes.digest if changes else 0))
    stale = frozenset([record["n_items"]] if record.get("columns_moved") else [])
    return Catalogue(base, changes, record["version"], stale, stale)


def _changes(base: IndexedRows, record: Record, arrays: StoredArrays) -> Changes:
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
    in_base = order < record["n_rows"]
    if (np.diff(order[in_base]) < 0).any():
        raise arrays.damaged("order", "the indexed rows are out of order")
    # An added row sorts just after the base row before it, and after the added rows before it.
    places, preceding = np.zeros(n_added), np.maximum.accumulate(np.where(in_base, order, -1))[~in_base]
    places[order[~in_base] - record["n_rows"]] = preceding + np.arange(1, len(preceding) + 1) / (len(preceding) + 1)
    own_ids = as_ids(ids.take(np.arange(n_added))) if n_added else base.ids.take(np.arange(0))
    changes = with_rows(base, Changes.none(base), own_ids, added, bias, places, record["added_max_norm"])
    return without_rows(Catalogue(base, changes), np.flatnonzero(~named))


READER = Reader(_own_fields, _restore)
