"""Take a `NoisePool` apart for storage, and put it together again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from softdraw._gumbel.noise_pool import NoisePool, possible_rows
from softdraw._indexes.index import BuildContext
from softdraw._registry.discovery import load_index
from softdraw._storage.arrays import StoredArrays
from softdraw._storage.parts import Parts, Reader, row_parts, stored_rows
from softdraw._storage.record import Field, Record


def parts_of(pool: NoisePool) -> Parts:
    pool.require_intact()
    rows, arrays = row_parts(pool.features, pool.bias, pool.ids)
    built = {"backend": pool.backend, "options": dict(pool.context.options), "seed": pool.context.seed}
    record = {"model": "GumbelMIPS", **rows, **built, "n_samples": pool.n_samples, "pool_factor": pool.pool_factor}
    return Parts(record, arrays | {"augmented": pool.augmented}, pool.index.save)


def _own_fields(content: Mapping[str, Any]) -> dict[str, Field]:
    return {"n_samples": Field(int, 1), "pool_factor": Field(int, 1)}


def _restore(record: Record, arrays: StoredArrays, index_folder: Path, threads: int) -> NoisePool:
    features, bias, ids = stored_rows(record, arrays)
    n_possible = len(features) if bias is None else len(possible_rows(len(features), bias))
    width = record["width"] + record["has_bias"] + record["n_samples"] * record["pool_factor"]
    augmented = arrays.get("augmented", "f4", n_possible, width)
    context = BuildContext(seed=record["seed"], threads=threads, options=record["options"])
    return NoisePool(
        features=features,
        bias=bias,
        ids=ids,
        augmented=augmented,
        index=load_index(record["backend"])[1].load(index_folder, augmented, context),
        backend=record["backend"],
        context=context,
        n_samples=record["n_samples"],
        pool_factor=record["pool_factor"],
    )


READER = Reader(_own_fields, _restore)
