"""Take a model's state apart into a record, arrays and an index, and put it together again."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from softdraw import __version__
from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable
from softdraw._base.types import Array, Float32, Float64
from softdraw._gumbel.noise_pool import NoisePool, possible_rows
from softdraw._loglinear.catalogue import Catalogue, Changes
from softdraw._loglinear.indexed_rows import IndexedRows, open_index
from softdraw._storage.arrays import StoredArrays, require_whole_arrays
from softdraw._storage.record import RECORD, Record
from softdraw._storage.stored_ids import id_arrays, kind_of, stored_ids
from softdraw.plugin._index import BuildContext, MIPSIndex
from softdraw.plugin._registry import load_index


class Parts(NamedTuple):
    record: Record
    arrays: dict[str, Array]
    mips_index: MIPSIndex

    def write_index(self, folder: Path) -> None:
        try:
            self.mips_index.save(folder)
        except RuntimeError as error:  # which is how a C++ library reports a failed write
            cause = " ".join(str(error).split())
            raise OSError(f"{folder} was not written in full ({cause}): is the disk full?") from error
        require_whole_arrays(folder)


def catalogue_parts(catalogue: Catalogue, settings: dict[str, Any] | None) -> Parts:
    base, changes, typical = catalogue.base, catalogue.changes, catalogue.base.context.typical_queries
    record, arrays = _common_parts("LogLinear", base)
    record = dataclasses.replace(
        record,
        n_items=len(catalogue),
        requested_backend=base.requested,
        guarantee=base.bounds_for(settings).guarantee,
        settings=settings or None,
        version=catalogue.version,
        max_norm=base.max_norm,
        n_typical_queries=0 if typical is None else len(typical),
        build_seconds=base.build_seconds,
    )
    if typical is not None:
        arrays["typical_queries"] = typical
    if changes is not None:
        record = dataclasses.replace(record, n_added=len(changes.added), added_max_norm=changes.max_norm)
        arrays |= {"added_features": changes.added, "added_bias": changes.added_bias, "order": changes.order}
        added_ids = changes.added_ids.astype(object, copy=False) if base.ids.is_text else changes.added_ids
        arrays |= id_arrays(IdTable(len(added_ids), added_ids), "added_ids")
    return Parts(record, arrays, base.index)


def pool_parts(pool: NoisePool) -> Parts:
    record, arrays = _common_parts("GumbelMIPS", pool)
    record = dataclasses.replace(record, n_samples=pool.n_samples, pool_factor=pool.pool_factor)
    return Parts(record, arrays | {"augmented": pool.augmented}, pool.index)


def restore_catalogue(record: Record, arrays: StoredArrays, index_folder: Path, threads: int) -> Catalogue:
    assert record.max_norm is not None
    features, bias, ids = _rows(record, arrays)
    n_typical = record.n_typical_queries
    typical = arrays.get("typical_queries", "f4", n_typical, record.width) if n_typical else None
    context = BuildContext(seed=record.seed, threads=threads, options=record.options, typical_queries=typical)
    changes = _changes(record, arrays)
    index, bounds = open_index(
        record.backend, features, bias, context, lambda kind, *given: kind.load(index_folder, *given)
    )
    base = IndexedRows(
        features=features,
        bias=bias,
        ids=ids,
        max_norm=record.max_norm,
        requested=record.requested_backend or record.backend,
        backend=record.backend,
        context=context,
        index=index,
        bounds=bounds,
        build_seconds=record.build_seconds or 0.0,
    )
    try:
        base.bounds_for(record.settings)
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{arrays.folder / RECORD} has settings that {record.backend!r} does not take") from None
    return Catalogue(base, changes, record.version or 0)


def restore_pool(record: Record, arrays: StoredArrays, index_folder: Path, threads: int) -> NoisePool:
    assert record.n_samples is not None
    assert record.pool_factor is not None
    features, bias, ids = _rows(record, arrays)
    n_possible = record.n_rows if bias is None else len(possible_rows(record.n_rows, bias))
    width = record.width + record.has_bias + record.n_samples * record.pool_factor
    augmented = arrays.get("augmented", "f4", n_possible, width)
    context = BuildContext(seed=record.seed, threads=threads, options=record.options)
    return NoisePool(
        features=features,
        bias=bias,
        ids=ids,
        augmented=augmented,
        index=load_index(record.backend)[1].load(index_folder, augmented, context),
        backend=record.backend,
        context=context,
        n_samples=record.n_samples,
        pool_factor=record.pool_factor,
    )


def _common_parts(model: str, state: IndexedRows | NoisePool) -> tuple[Record, dict[str, Array]]:
    n_rows, width = state.features.shape
    record = Record(
        model=model,
        saved_by=__version__,
        n_items=n_rows,
        n_rows=n_rows,
        width=width,
        ids=kind_of(state.ids),
        has_bias=state.bias is not None,
        backend=state.backend,
        options=dict(state.context.options),
        seed=state.context.seed,
    )
    bias = {} if state.bias is None else {"bias": state.bias}
    return record, {"features": state.features, **bias, **id_arrays(state.ids, "ids")}


def _rows(record: Record, arrays: StoredArrays) -> tuple[Float32, Float64 | None, IdTable]:
    features = arrays.get("features", "f4", record.n_rows, record.width)
    bias = arrays.get("bias", "f8", record.n_rows) if record.has_bias else None
    if bias is not None and not np.isfinite(bias.max()):
        raise arrays.damaged("bias", "it holds NaN or +inf, or nothing but -inf")
    return features, bias, stored_ids(arrays, "ids", record.ids, record.n_rows)


def _changes(record: Record, arrays: StoredArrays) -> Changes | None:
    if record.n_added is None or record.added_max_norm is None:
        return None
    n_added, n_rows = record.n_added, record.n_rows + record.n_added
    added, bias = arrays.get("added_features", "f4", n_added, record.width), arrays.get("added_bias", "f8", n_added)
    if not (bias < np.inf).all():
        raise arrays.damaged("added_bias", "it holds NaN or +inf")
    order = arrays.get("order", "i8", record.n_items)
    if not 0 <= order.min() <= order.max() < n_rows:
        raise arrays.damaged("order", "it names a row that does not exist")
    named = np.zeros(n_rows, bool)
    named[order] = True
    if np.count_nonzero(named) != len(order):
        raise arrays.damaged("order", "it names a row twice")
    ids = stored_ids(arrays, "added_ids", "text" if record.ids == "text" else "integers", n_added)
    return Changes(added, bias, ids.take(np.arange(n_added)), order, record.added_max_norm)
