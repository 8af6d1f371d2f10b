"""Files of named arrays: choose the matrix, its ids and its bias, and convert them a block at a time."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from softdraw._base.ids import as_ids
from softdraw._base.progress import progress
from softdraw._base.types import Array
from softdraw._base.validate import row_chunks
from softdraw._files import limits
from softdraw._files.columns import is_id_name, named_roles
from softdraw._files.rows import Place, as_finite, checked_bias, require_distinct
from softdraw._files.source import Source, listed, quoted
from softdraw._files.vectors import Vectors


@dataclass(frozen=True)
class Stored:
    """An array that has not been read yet. `load` gives a memory map, or its blocks of rows in order."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Array | Iterator[Array]]

    @property
    def is_real(self) -> bool:
        return self.dtype.kind in "fiub" or self.dtype.name.startswith(("bfloat", "float"))

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "USOT"


# A file with one nameless array has the key "".
Arrays: TypeAlias = Mapping[str, Stored]


def read_arrays(source: Source, arrays: Arrays, key: str | None = None) -> Vectors:
    """Return the matrix under `key`, or else the one that the options or the file point to."""
    source.refuse_options("a binary file", "header", "delimiter", "decimal", "encoding")
    key = choose_matrix(source, arrays) if key is None else key
    stored, place = arrays[key], _row_place(key)
    n_rows, n_columns = stored.shape if len(stored.shape) == 2 else (1, stored.shape[0])
    source.check_shape(n_rows, n_columns, _key_place(key))
    id_key, bias_key = _id_key(source, arrays, key, n_rows), _sibling(source, arrays, "bias_column")
    # Whatever does not name another array is a column of this one.
    options = replace(
        source.options,
        id_column=None if id_key else source.options.id_column,
        bias_column=None if bias_key else source.options.bias_column,
    )
    roles = named_roles(Source(source.path, source.name, options), [str(at) for at in range(n_columns)])
    columns = roles.vector or [at for at in range(n_columns) if at not in (roles.id, roles.bias)]
    source.check_shape(n_rows, len(columns), _key_place(key))
    is_whole = columns == list(range(n_columns))

    data = stored.load() if len(stored.shape) == 2 else whole_array(source, key, stored)[None]
    is_ready = isinstance(data, np.ndarray) and data.dtype == np.float32 and data.flags.c_contiguous
    if isinstance(data, np.ndarray) and is_ready and is_whole and data.flags.aligned:
        features = data
    else:
        source.check_memory(4 * n_rows * len(columns), _key_place(key))
        features = np.empty((n_rows, len(columns)), np.float32)
    extras: dict[int, list[Array]] = {at: [] for at in (roles.id, roles.bias) if at is not None}
    for start, block in _numbered_blocks(data, n_rows):
        values = as_finite(source, block if is_whole else block[:, columns], _row_place(key, start))
        if features is not data:
            features[start : start + len(block)] = values
        for at, parts in extras.items():
            parts.append(block[:, at].copy())

    ids, bias = np.arange(n_rows, dtype=np.int64), None
    if id_key:
        place = _row_place(id_key)
        ids = checked_ids(source, _per_row(source, arrays, id_key, n_rows), place)
    elif roles.id is not None:
        ids = checked_ids(source, np.concatenate(extras[roles.id]), place)
    if id_key or roles.id is not None:
        require_distinct(source, ids, place)
    if bias_key:
        _require_real(source, bias_key, arrays[bias_key])
        bias = checked_bias(source, _per_row(source, arrays, bias_key, n_rows), _row_place(bias_key))
    elif roles.bias is not None:
        bias = checked_bias(source, np.concatenate(extras[roles.bias]), _row_place(key))
    return Vectors(ids=ids, features=features, bias=bias)


def read_id_array(source: Source, arrays: Arrays) -> Array:
    """Return a file's one array of ids, or the one that the `id_column` option names."""
    if (key := _sibling(source, arrays, "id_column")) is None:
        keys = [name for name, one in arrays.items() if _is_column(one) and (one.is_text or one.dtype.kind in "iu")]
        keys = [*arrays] if len(arrays) == 1 else [name for name in keys if is_id_name(name)] or keys
        if len(keys) != 1:
            raise source.error(f"it is unclear which array holds the ids: {_describe(arrays)}")
        key = keys[0]
    if not _is_column(arrays[key]):
        raise source.error(f"a list of ids has one dimension, not shape {arrays[key].shape}", _key_place(key))
    return checked_ids(source, whole_array(source, key, arrays[key]).ravel(), _row_place(key))


def choose_matrix(source: Source, arrays: Arrays) -> str:
    key, ranks = source.options.key, (1, 2) if source.options.queries else (2,)
    if "" in arrays and len(arrays) == 1:
        source.refuse_options("a file with one array", "key")
        key = ""
    elif key is None:
        keys = [name for name, one in arrays.items() if len(one.shape) == 2 and one.is_real]
        if not keys and source.options.queries:
            keys = [name for name, one in arrays.items() if len(one.shape) == 1 and one.is_real]
        if not keys:
            found = f"only {_describe(arrays)}" if arrays else "nor any other array"
            raise source.error(f"holds no matrix (a 2-D array of numbers), {found}")
        if len(keys) > 1:
            matrices = _describe({name: arrays[name] for name in keys})
            raise source.error(f"holds {len(keys)} matrices; choose with {source.options.spell('key')}: {matrices}")
        key = keys[0]
    elif key not in arrays and (key := key.lstrip("/")) not in arrays:
        raise source.error(f"has no array {quoted(source.options.key)}; it holds {_describe(arrays)}")
    _require_real(source, key, arrays[key])
    if len(shape := arrays[key].shape) not in ranks:
        raise source.error(f"is {len(shape)}-D, with shape {shape}, not a matrix of rows", _key_place(key))
    return key


def whole_array(source: Source, key: str, stored: Stored) -> Array:
    source.check_memory(math.prod(stored.shape) * stored.dtype.itemsize, _key_place(key))
    if not math.prod(stored.shape):
        return np.empty(stored.shape, stored.dtype)
    data = stored.load()
    return np.array(data) if isinstance(data, np.ndarray) else np.concatenate(list(data))


def checked_ids(source: Source, values: Array, place: Place) -> Array:
    """Return stored ids as str or 64-bit integers. Floats pass only while they are whole and were stored exactly."""
    if values.dtype.kind in "iu":
        return as_ids(values)
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            is_exact = (values == np.floor(values)) & (np.abs(values) < 2.0 ** (np.finfo(values.dtype).nmant + 1))
            is_exact &= np.abs(values.astype(np.float64)) < 2.0**63
        if not is_exact.all():
            row = int(np.argmin(is_exact))
            raise source.error(
                f"the id {values[row]} is not a whole number that {values.dtype} keeps exactly", place(row)
            )
        return values.astype(np.int64)
    if values.dtype.kind == "U":
        # NumPy builds broken strings from code points that do not exist.
        points = np.ascontiguousarray(values).view(values.dtype.byteorder + "u4").reshape(len(values), -1)
        if points.size and points.max() > 0x10FFFF:
            raise source.error("the id is not valid Unicode", place(int(points.max(axis=1).argmax())))
    ids = values.astype(object)
    for row, one in enumerate(ids):
        if isinstance(one, bytes):
            try:
                ids[row] = one = one.decode()
            except UnicodeDecodeError:
                raise source.error(f"the id {quoted(one[:40])} is not valid UTF-8", place(row)) from None
        if not isinstance(one, str):
            raise source.error(f"an id must be text or a whole number, not {type(one).__name__}", place(row))
        if len(one) > limits.MAX_ID_LENGTH:
            raise source.error(f"the id is past the limit of {limits.MAX_ID_LENGTH:,} characters", place(row))
    return ids


def _numbered_blocks(data: Array | Iterator[Array], n_rows: int) -> Iterator[tuple[int, Array]]:
    blocks = (data[rows] for rows in row_chunks(*data.shape)) if isinstance(data, np.ndarray) else data
    with progress(range(0), "Reading", total=n_rows, unit="row", unit_scale=True) as bar:
        start = 0
        for block in blocks:
            yield start, block
            start += len(block)
            bar.update(len(block))


def _sibling(source: Source, arrays: Arrays, option: str) -> str | None:
    """Return the array that a column option names, or None if it gives a position or nothing."""
    name = getattr(source.options, option)
    if not isinstance(name, str) or (name not in arrays and name.lstrip("-").isdigit()):
        return None
    if (key := name if name in arrays else name.lstrip("/")) not in arrays or not key:
        found = "its columns have only positions" if "" in arrays else f"it holds {_describe(arrays)}"
        raise source.error(f"has no array {quoted(name)} for {source.options.spell(option)}; {found}")
    return key


def _id_key(source: Source, arrays: Arrays, key: str, n_rows: int) -> str | None:
    if source.options.id_column is not None:
        return _sibling(source, arrays, "id_column")
    others = {name: one for name, one in arrays.items() if name != key and _is_column(one)}
    others.pop(str(source.options.bias_column), None)
    # Beside several matrices, an array of another length belongs to another matrix.
    if source.options.queries or sum(len(one.shape) == 2 for one in arrays.values()) > 1:
        others = {name: one for name, one in others.items() if one.shape[0] == n_rows}
    others = {name: one for name, one in others.items() if name.rpartition("/")[0] == key.rpartition("/")[0]}
    names = {name: name.rpartition("/")[2] for name in others}
    keys = [name for name in others if names[name].lower() in ("id", "ids")]
    keys = keys or [name for name, one in others.items() if is_id_name(names[name]) and one.dtype.kind != "f"]
    keys = keys or [name for name, one in others.items() if one.is_text and one.shape[0] == n_rows]
    if len(keys) > 1:
        advice = f"set {source.options.spell('id_column')}, or {source.options.spell('no_id_column')}"
        raise source.error(f"any of the arrays {listed(map(quoted, keys))} may hold the ids; {advice}")
    return keys[0] if keys else None


def _per_row(source: Source, arrays: Arrays, key: str, n_rows: int) -> Array:
    if arrays[key].shape not in ((n_rows,), (n_rows, 1)):
        raise source.error(f"has shape {arrays[key].shape}, not one value for each of {n_rows:,} rows", _key_place(key))
    return whole_array(source, key, arrays[key]).ravel()


def _require_real(source: Source, key: str, stored: Stored) -> None:
    if stored.dtype.kind == "O":
        raise source.error("holds Python objects or ragged rows, not numbers, and is never unpickled", _key_place(key))
    if not stored.is_real:
        raise source.error(f"holds {stored.dtype}, not real numbers", _key_place(key))


def _is_column(stored: Stored) -> bool:
    return len(stored.shape) > 0 and stored.shape[1:] in ((), (1,))


def _describe(arrays: Arrays) -> str:
    """List arrays, the largest matrices first: in a model's weights the embedding table is among them."""
    order = sorted(arrays, key=lambda name: (len(arrays[name].shape) != 2, -math.prod(arrays[name].shape), name))
    shapes = {name: " x ".join(map(str, arrays[name].shape)) or "scalar" for name in order}
    return listed((f"{name[:200]!r} ({'1-D, ' * (len(arrays[name].shape) == 1)}{shapes[name]})" for name in order), 20)


def _key_place(key: str) -> str | None:
    return f"key {key[:200]!r}" if key else None


def _row_place(key: str, start: int = 0) -> Place:
    return lambda row: f"{_key_place(key)}, row {start + row}" if key else f"row {start + row}"
