"""Turn a user's shards into recipes: all that a worker needs to make one shard, now or after a loss."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.validate import as_array, as_real
from softdraw._files.vectors import Vectors
from softdraw._storage.folder import as_folder


@dataclass(frozen=True)
class Settings:
    """What all shards of a model share. `building` holds arguments of `LogLinear`, `reading` of `read_vectors`."""

    threads: int
    seed: int = 0
    building: Mapping[str, Any] = field(default_factory=dict)
    reading: Mapping[str, Any] = field(default_factory=dict)
    verify: bool = True


@dataclass(frozen=True, eq=False)
class Recipe:
    """`parts` holds features, bias and ids: each an array, a path, a delayed Dask block or None.

    `impossible` marks a saved shard in which every bias is −inf, which no `LogLinear` can say for itself.
    """

    label: str
    parts: tuple[Any, Any, Any]
    n_items: int | None = None
    impossible: bool = False


def recipes_for(shards: Any, bias: Any, ids: Any) -> list[Recipe]:
    if _is_dask_array(shards):
        if shards.ndim != 2:
            raise InputError(f"shards must have shape (rows, width), not {shards.shape}")
        sources = list(shards.rechunk({1: -1}).to_delayed()[:, 0])
        sizes = [None if np.isnan(size) else int(size) for size in shards.chunks[0]]
    elif _is_path(shards):
        raise InputError("shards must be a list, not one path; to open a saved model use ShardedLogLinear.load")
    elif hasattr(shards, "__array__") or isinstance(shards, set | frozenset | Mapping) or not np.iterable(shards):
        raise InputError(f"shards must be a list of arrays or paths, or a Dask array, not a {type(shards).__name__}")
    else:
        sources = [_source(one, number) for number, one in enumerate(shards)]
        sizes = [None if _is_path(one) else len(getattr(one, "features", one)) for one in sources]
    if not sources:
        raise InputError("shards is empty: it needs at least one shard")
    recipes = []
    given = zip(sources, _by_shard(bias, "bias", sizes), _by_shard(ids, "ids", sizes), strict=True)
    for number, (source, own_bias, own_ids) in enumerate(given):
        if isinstance(source, Vectors) and own_bias is None:
            own_bias = source.bias
        label = f"shard {number} ({source})" if isinstance(source, Path) else f"shard {number}"
        recipes.append(Recipe(label, (source, own_bias, own_ids), sizes[number]))
    return recipes


def _source(shard: Any, number: int) -> Any:
    if _is_path(shard):
        return as_folder(shard)  # absolute, since a worker has its own working folder
    if isinstance(shard, Vectors):
        return shard
    if _is_dask_array(shard):
        raise InputError(f"shard {number} is a Dask array: pass one Dask array as shards, with a chunk for each shard")
    matrix = as_real(shard, f"shard {number}")
    if matrix.ndim != 2:
        raise InputError(f"shard {number} must have shape (rows, width), not {matrix.shape}")
    return matrix


def _by_shard(values: Any, name: str, sizes: Sequence[int | None]) -> list[Any]:
    """Split `bias` or `ids`, given with an entry for each shard or for each row."""
    if values is None:
        return [None] * len(sizes)
    if isinstance(values, list | tuple) and any(_is_entry(one) for one in values[: len(sizes)]):
        if len(values) != len(sizes):
            raise InputError(f"{name} has {len(values)} entries for {len(sizes)} shards")
        return [_entry(one, name) for one in values]
    known = [size for size in sizes if size is not None]
    if len(known) < len(sizes):
        paths = "; a file of ids must be a pathlib.Path" if name == "ids" else ""
        raise InputError(f"{name} must be a list with an array for each shard, as their sizes are not known yet{paths}")
    if not _is_dask_array(values):
        values = list(values) if isinstance(values, list | tuple) else as_array(values, name)
    shape = (len(values),) if isinstance(values, list) else values.shape
    if shape != (sum(known),):
        raise InputError(f"{name} must have shape ({sum(known)},), or be a list with an entry a shard, not {shape}")
    if _is_dask_array(values):
        return list(values.rechunk((tuple(known),)).to_delayed())
    ends = np.cumsum(known).tolist()
    return [values[end - size : end] for size, end in zip(known, ends, strict=True)]


def _is_entry(value: Any) -> bool:
    """Tell a shard's entry from one row's value. A str is an id, never a path."""
    return value is None or isinstance(value, os.PathLike | list | tuple | range) or getattr(value, "ndim", 0) > 0


def _entry(value: Any, name: str) -> Any:
    if isinstance(value, os.PathLike):
        if name == "bias":
            raise InputError(
                'bias cannot name a file; for a column of the shards\' files, read_options has "bias_column"'
            )
        return as_folder(value)
    if _is_dask_array(value) and value.ndim == 1:
        return value.rechunk(-1).to_delayed()[0]
    return as_array(value, name) if hasattr(value, "__array__") else value


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_dask_array(value: Any) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(value, module.Array)
