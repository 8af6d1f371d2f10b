"""Take a `Catalogue` apart for storage, and put it together again."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._base.attributes import Attributes
from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable, as_ids
from softdraw._base.labels import SourceFrame
from softdraw._base.types import Float32
from softdraw._catalogue.attribute_changes import compacted_values
from softdraw._catalogue.catalogue import Catalogue, Changes
from softdraw._catalogue.changes import with_rows, without_rows
from softdraw._catalogue.erasure import erased_features, erased_hashes, erased_ids
from softdraw._catalogue.feature_types import FILE_TYPES
from softdraw._catalogue.indexed_rows import IndexedRows, open_index
from softdraw._catalogue.query_moments import QueryMoments
from softdraw._catalogue.rebuilding import compact
from softdraw._catalogue.sizes import Sizes
from softdraw._indexes.index import BuildContext
from softdraw._race.kernels.stored_features import StoredFeatures
from softdraw._storage.arrays import StoredArrays
from softdraw._storage.parts import Parts, Reader, row_parts, stored_rows
from softdraw._storage.record import RECORD, Field, Record, wrong_field
from softdraw._storage.stored_attributes import attribute_parts, stored_columns
from softdraw._storage.stored_ids import id_arrays, stored_ids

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
    {"feature_type": Field(str)},
    {"n_absorbed": Field(int), "n_dropped": Field(int)},
    {"fingerprint": Field(str)},
    {"dimension_names": Field(list)},
    {"index_digest": Field(str)},
    {"earlier_sizes": Field(list), "stale_sizes": Field(list)},
    {"attributes": Field(list), "attribute_digest": Field(int)},
    {"columns_moved": Field(bool)},  # format 2
    {"n_added": Field(int), "added_max_norm": Field(float)},
)


def parts_of(catalogue: Catalogue, settings: Mapping[str, Any] | None) -> Parts:
    """Return what to save, which holds no removed item's id or features, and no query."""
    catalogue.base.require_intact()
    index = catalogue.base.index_without(catalogue.removed[catalogue.removed < len(catalogue.base.features)])
    if index is None:
        catalogue = dataclasses.replace(compact(catalogue), version=catalogue.version)
        index = catalogue.base.index
    base = catalogue.base
    changes = catalogue.changes
    moments = base.query_moments
    names = base.source.dimension_names
    features, feature_type = erased_features(catalogue, base.features, 0)
    rows, arrays = row_parts(features, base.bias, erased_ids(catalogue, base.ids, 0))
    arrays["row_hashes"] = erased_hashes(catalogue, base.hashes())
    record = {
        "model": "LogLinear",
        **rows,
        "n_items": len(catalogue),
        "feature_type": feature_type,
        "n_absorbed": base.n_absorbed,
        "n_dropped": base.n_dropped,
        "backend": base.backend,
        "options": dict(base.context.options),
        "seed": base.context.seed,
        "requested_backend": base.requested,
        "guarantee": base.bounds_for(settings).guarantee,
        "version": catalogue.version,
        "max_norm": base.max_norm,
        "n_typical_queries": 0 if moments is None else moments.n_queries,
        "build_seconds": base.build_seconds,
        "fingerprint": catalogue.fingerprint,
        "earlier_sizes": sorted(catalogue.earlier_sizes),
        "stale_sizes": sorted(catalogue.stale_sizes),
        **({"dimension_names": list(names)} if names else {}),
        **({"index_digest": base.source.index_digest} if base.source.index_digest else {}),
        **({"settings": settings} if settings else {}),
    }
    if moments is not None:
        arrays["query_moments"] = moments.rows
    if catalogue.attributes.columns:
        # By position, so that a removed item's values are left out.
        described, attribute_arrays = attribute_parts(compacted_values(catalogue).columns)
        record |= {"attributes": described, "attribute_digest": catalogue.attributes.digest % 2**64}
        arrays |= attribute_arrays
    if changes is not None:
        n_base = len(base.features)
        record |= {"n_added": len(changes.added), "added_max_norm": changes.max_norm}
        arrays["added_features"], _ = erased_features(catalogue, StoredFeatures.of(changes.added.features), n_base)
        arrays["added_bias"] = changes.added.bias
        arrays["order"] = catalogue.order
        added_ids = changes.ids.in_order().astype(object) if base.ids.is_text else changes.ids.in_order()
        arrays |= id_arrays(erased_ids(catalogue, IdTable(len(added_ids), added_ids), n_base), "added_ids")
    return Parts(record, arrays, index.save)


def _own_fields(content: Mapping[str, Any]) -> dict[str, Field]:
    present = [group for group in _OPTIONAL_FIELDS if group.keys() & content.keys()]
    return {name: field for group in (_FIELDS, *present) for name, field in group.items()}


def _restore(record: Record, arrays: StoredArrays, index_folder: Path, threads: int) -> Catalogue:
    feature_type = record.get("feature_type", "float32")
    if feature_type not in FILE_TYPES:
        raise wrong_field("feature_type", arrays.folder / RECORD)
    matrix, bias, ids = stored_rows(record, arrays, FILE_TYPES[feature_type].str)
    features = StoredFeatures.of(matrix, feature_type)
    backend = record["backend"]
    moments, typical = _typical_queries(record, arrays)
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
        query_moments=moments,
        index=index,
        bounds=bounds,
        shift=shift,
        build_seconds=record["build_seconds"],
        source=SourceFrame(record.get("index_digest"), _dimension_names(record, arrays.folder / RECORD)),
        n_absorbed=record.get("n_absorbed", 0),
        n_dropped=record.get("n_dropped", 0),
        row_hashes=arrays.get("row_hashes", "u8", record["n_rows"]) if "row_hashes" in arrays else None,
    )
    try:
        base.bounds_for(record.get("settings"))
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{arrays.folder / RECORD} has settings that {backend!r} does not take") from None
    changes = _changes(base, record, arrays) if "n_added" in record else None
    catalogue = Catalogue(base, changes, record["version"], *_sizes(record, arrays.folder / RECORD))
    if "attributes" in record:
        catalogue = dataclasses.replace(catalogue, attributes=_attributes(catalogue, record, arrays))
    if "fingerprint" in record:
        if not re.fullmatch("[0-9a-f]{16}", record["fingerprint"]):
            raise wrong_field("fingerprint", arrays.folder / RECORD)
        others = (changes.digest if changes else 0) + catalogue.attributes.digest
        base = dataclasses.replace(base, known_digest=int(record["fingerprint"], 16) - others)
        catalogue = dataclasses.replace(catalogue, base=base, _bounded_rows={})
    return catalogue


def _attributes(catalogue: Catalogue, record: Record, arrays: StoredArrays) -> Attributes:
    columns = stored_columns(record["attributes"], arrays, len(catalogue), arrays.folder / RECORD)
    if catalogue.changes is not None:
        positions = np.zeros(catalogue.n_rows, np.int64)  # a removed row takes the first item's values
        positions[catalogue.order] = np.arange(len(catalogue))
        columns = {name: column.take(positions) for name, column in columns.items()}
    return Attributes(columns, record["attribute_digest"])


def _typical_queries(record: Record, arrays: StoredArrays) -> tuple[QueryMoments | None, Float32 | None]:
    """Return the queries' moments, and the queries that the index was built with."""
    n_queries = record["n_typical_queries"]
    width = record["width"]
    if not n_queries:
        return None, None
    name = "typical_queries" if "typical_queries" in arrays else "query_moments"
    rows = arrays.get(name, "f4", n_queries if name == "typical_queries" else min(n_queries, width + 1), width)
    if not np.isfinite(rows).all():
        raise arrays.damaged(name, "it holds NaN or an infinite value")
    if name == "typical_queries":  # formats 1 and 2 stored the queries themselves
        return QueryMoments.of(rows), rows
    moments = QueryMoments(n_queries, rows)
    return moments, moments.stand_ins()


def _dimension_names(record: Record, path: Path) -> tuple[str, ...] | None:
    names = record.get("dimension_names")
    if names is not None and (len(names) != record["width"] or not all(type(name) is str for name in names)):
        raise wrong_field("dimension_names", path)
    return None if names is None else tuple(names)


def _sizes(record: Record, path: Path) -> tuple[Sizes, Sizes]:
    """Return the catalogue's `earlier_sizes` and `stale_sizes`."""
    if "stale_sizes" not in record:
        # Formats 1 and 2 tell only of the present size, and of the size at the build.
        has_removed = record["n_items"] < record["n_rows"]
        stale = [record["n_items"]] * record.get("columns_moved", False) + [record["n_rows"]] * has_removed
        return Sizes.of([*stale, record["n_rows"]]), Sizes.of(stale)
    for name in ("earlier_sizes", "stale_sizes"):
        if not all(type(size) is int for size in record[name]):
            raise wrong_field(name, path)
    return Sizes.of(record["earlier_sizes"]), Sizes.of(record["stale_sizes"])


def _changes(base: IndexedRows, record: Record, arrays: StoredArrays) -> Changes:
    n_added = record["n_added"]
    n_rows = record["n_rows"] + record["n_added"]
    added = arrays.get("added_features", "f4", n_added, record["width"])
    bias = arrays.get("added_bias", "f8", n_added)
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
    places = np.zeros(n_added)
    preceding = np.maximum.accumulate(np.where(in_base, order, -1))[~in_base]
    places[order[~in_base] - record["n_rows"]] = preceding + np.arange(1, len(preceding) + 1) / (len(preceding) + 1)
    own_ids = as_ids(ids.take(np.arange(n_added))) if n_added else base.ids.take(np.arange(0))
    # The indexed rows go first, so that the added ones are coded only once.
    removed_base, removed_added = np.split(np.flatnonzero(~named), [record["n_rows"] - np.count_nonzero(in_base)])
    changes = without_rows(Catalogue(base), removed_base)
    changes = with_rows(base, changes, own_ids, added, bias, places, record["added_max_norm"])
    return without_rows(Catalogue(base, changes), removed_added)


READER = Reader(_own_fields, _restore)
