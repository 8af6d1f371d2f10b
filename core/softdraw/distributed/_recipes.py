"""Turn a user's shards into recipes: all that a worker needs to make one shard, now or after a loss."""

import functools
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids, join_ids
from softdraw._base.labels import are_plain_integers, labels_of, rows_in_id_order
from softdraw._base.ownership import must_copy, sealed
from softdraw._base.validate import as_array
from softdraw._catalogue.feature_types import as_real_keeping_type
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


def recipes_for(shards: Any, bias: Any, ids: Any, copy: bool | None) -> list[Recipe]:
    if is_dask_array(shards):
        if shards.ndim != 2:
            raise InputError(f"shards must have shape (rows, width), not {shards.shape}")
        sources = list(shards.rechunk({1: -1}).to_delayed()[:, 0])
        sizes = [None if np.isnan(size) else int(size) for size in shards.chunks[0]]
    elif _is_path(shards):
        raise InputError("shards must be a list, not one path; to open a saved model use ShardedLogLinear.load")
    elif hasattr(shards, "__array__") or isinstance(shards, set | frozenset | Mapping) or not np.iterable(shards):
        raise InputError(f"shards must be a list of arrays or paths, or a Dask array, not a {type(shards).__name__}")
    else:
        sources = [_source(one, number, copy) for number, one in enumerate(shards)]
        sizes = [None if _is_path(one) else len(getattr(one, "features", one)) for one in sources]
    if not sources:
        raise InputError("shards is empty: it needs at least one shard")
    shard_ids = _by_shard(ids, "ids", sizes)
    known_ids = [
        source.ids if own is None and isinstance(source, Vectors) else own
        for source, own in zip(sources, shard_ids, strict=True)
    ]
    if labels_of(bias) is not None:
        bias = _bias_in_id_order(bias, [ids] if labels_of(ids) is not None else known_ids)
    elif isinstance(bias, list | tuple) and len(bias) == len(sources):
        given_ids = ids if isinstance(ids, list | tuple) and any(map(_is_entry, ids[: len(sizes)])) else known_ids
        bias = [_bias_in_id_order(one, [own]) for one, own in zip(bias, given_ids, strict=True)]
    recipes = []
    given = zip(sources, _by_shard(bias, "bias", sizes), shard_ids, strict=True)
    for number, (source, own_bias, own_ids) in enumerate(given):
        if isinstance(source, Vectors) and own_bias is None:
            own_bias = source.bias
        label = f"shard {number} ({source})" if isinstance(source, Path) else f"shard {number}"
        recipes.append(Recipe(label, (source, _own(own_bias), _own(own_ids)), sizes[number]))
    return recipes


def _source(shard: Any, number: int, copy: bool | None) -> Any:
    if _is_path(shard):
        return as_folder(shard)  # absolute, since a worker has its own working folder
    if isinstance(shard, Vectors):
        features = _source(shard.features, number, copy)
        return replace(shard, features=features, ids=_own(shard.ids), bias=_own(shard.bias))
    if is_dask_array(shard):
        raise InputError(f"shard {number} is a Dask array: pass one Dask array as shards, with a chunk for each shard")
    matrix = as_real_keeping_type(shard, f"shard {number}")
    if matrix.ndim != 2:
        raise InputError(f"shard {number} must have shape (rows, width), not {matrix.shape}")
    return sealed(matrix.copy()) if must_copy(matrix, copy) else matrix


def _bias_in_id_order(bias: Any, ids: Sequence[Any]) -> Any:
    """Order a labelled bias like the ids of the shards that it covers."""
    labels = labels_of(bias)
    if labels is None:
        return bias
    if all(not hasattr(one, "dask") and np.iterable(one) for one in ids):  # not None, a path or a Dask block
        joined = ids[0] if len(ids) == 1 else functools.reduce(join_ids, map(as_ids, ids))
        return rows_in_id_order(joined, None, bias)[1]
    if not (are_plain_integers(labels) and labels.is_monotonic_increasing):
        raise InputError(
            "bias has labels, but the client has no ids to match them to: give ids too, or pass bias.to_numpy() to go "
            "by place"
        )
    return bias


def _own(values: Any) -> Any:
    """Copy a shard's biases or ids, which are kept in case it must be made again."""
    return values.copy() if isinstance(values, np.ndarray | list) else values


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
    if not is_dask_array(values):
        values = list(values) if isinstance(values, list | tuple) else as_array(values, name)
    shape = (len(values),) if isinstance(values, list) else values.shape
    if shape != (sum(known),):
        raise InputError(f"{name} must have shape ({sum(known)},), or be a list with an entry a shard, not {shape}")
    if is_dask_array(values):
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
    if is_dask_array(value) and value.ndim == 1:
        return value.rechunk(-1).to_delayed()[0]
    return as_array(value, name) if hasattr(value, "__array__") else value


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_dask_array(value: Any) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(value, module.Array)
