"""Files of named arrays: choose the matrix, its ids and its bias, and convert them a block at a time."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from softdraw._base.types import Array
from softdraw._base.validate import row_chunks
from softdraw._files.columns import named_roles
from softdraw._files.ids import array_ids
from softdraw._files.names import VECTOR_NAME, is_bias_name, is_id_name, is_sure_id_name, owner, side
from softdraw._files.options import COLUMN_OPTIONS
from softdraw._files.rows import Batch
from softdraw._files.source import Place, Source, listed, quoted


class Stored(NamedTuple):
    """An array that has not been read yet. `load` gives a memory map, or its blocks of rows in order."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Array | Iterator[Array]]

    @property
    def is_real(self) -> bool:
        return self.dtype.kind in "fiub" or self.dtype.name.startswith(("bfloat", "float"))

    @property
    def is_column(self) -> bool:
        return len(self.shape) > 0 and self.shape[1:] in ((), (1,))


# A file with one nameless array has the key "".
Arrays: TypeAlias = Mapping[str, Stored]


def read_arrays(source: Source, arrays: Arrays, key: str | None = None) -> Iterator[Batch]:
    """Yield the matrix under `key`, or else the one that the options or the file point to."""
    source.allow_options("a binary file", "key", *COLUMN_OPTIONS)
    stored = arrays[key := key or _choose_matrix(source, arrays)]
    n_rows, n_columns = (1, *stored.shape)[-2:]
    source.check_shape(n_rows, n_columns, _key_place(key))
    source.n_rows = n_rows
    id_key = _id_key(source, arrays, key, n_rows)
    bias_key = _bias_key(source, arrays, key, n_rows)
    # Whatever does not name another array is a column of this one.
    named: dict[str, Any] = {
        option: None for option, other in (("id_column", id_key), ("bias_column", bias_key)) if other
    }
    unnamed = Source(source.path, source.name, replace(source.options, **named))
    id_at, columns, bias_at, _ = named_roles(unnamed, [str(at) for at in range(n_columns)])
    columns = columns or [at for at in range(n_columns) if at not in (id_at, bias_at)]
    left = [quoted(name) for name in arrays if name not in (key, id_key, bias_key)]
    if left and source.options.key is None and source.head.startswith(b"\x93NUMPY"):  # fields of one table
        source.warn(f"left out of the vector: {listed(left, len(left))} (to choose, {source.advice('key')})")
    else:
        _account_for_neighbours(
            source, arrays, key, {id_key, bias_key}, has_ids=id_key is not None or id_at is not None
        )
    is_whole = columns == list(range(n_columns))
    if bias_key:
        _require_real(source, bias_key, arrays[bias_key])
    ids, bias = (_per_row(source, arrays, other, n_rows) if other else None for other in (id_key, bias_key))
    data = stored.load() if len(stored.shape) == 2 else _whole_array(source, key, stored)[None]
    if isinstance(matrix := data, np.ndarray):
        data = iter([matrix] if is_whole else (matrix[rows] for rows in row_chunks(n_rows, n_columns)))
    elif not source.is_streamed:
        source.check_memory(4 * n_rows * len(columns), _key_place(key))
    rows = slice(0, 0)
    for block in data:
        rows = slice(rows.stop, rows.stop + len(block))
        id_place = _row_place(id_key or key, rows.start)
        own_ids, own_bias = (
            block[:, at].copy() if at is not None else None if other is None else other[rows]
            for at, other in ((id_at, ids), (bias_at, bias))
        )
        own_ids = None if own_ids is None else array_ids(source, own_ids, id_place)
        yield Batch(block if is_whole else block[:, columns], _row_place(key, rows.start), own_ids, own_bias, id_place)


def read_id_array(source: Source, arrays: Arrays) -> Array:
    """Return a file's one array of ids, or the one that the `id_column` option names."""
    keys = [name for name, one in arrays.items() if len(arrays) == 1 or (one.is_column and one.dtype.kind in "USOTiu")]
    keys = [named] if (named := _sibling(source, arrays, "id_column")) else [*filter(is_id_name, keys)] or keys
    if len(keys) != 1:
        cause = f"it is unclear which array holds the ids: {_describe(arrays)}"
        raise source.error(f"{cause}; {source.advice('id_column')}")
    if not (stored := arrays[key := keys[0]]).is_column:
        raise source.error(f"a list of ids has one dimension, not shape {stored.shape}", _key_place(key))
    return array_ids(source, _whole_array(source, key, stored).ravel(), _row_place(key))


def _choose_matrix(source: Source, arrays: Arrays) -> str:
    key = source.options.key
    ranks = (2, 1) if source.options.queries else (2,)
    if [*arrays] == [""]:
        source.allow_options("a file with one array", *COLUMN_OPTIONS)
        key = ""
    elif key is None:
        found = ([name for name, one in arrays.items() if len(one.shape) == rank and one.is_real] for rank in ranks)
        if not (keys := next(filter(None, found), [])):
            raise source.error(f"holds no matrix (a 2-D array of numbers); it holds {_describe(arrays) or 'nothing'}")
        # A column of ids or biases is stored as a matrix by many programs.
        keys = [one for one in keys if not (arrays[one].is_column and (is_bias_name(one) or is_id_name(one)))] or keys
        # Vectors that cannot be read are no reason to take another matrix.
        keys += [
            name
            for name, one in arrays.items()
            if VECTOR_NAME.fullmatch(name) and one.dtype.kind in "OV" and not one.is_real
        ]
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


def _whole_array(source: Source, key: str, stored: Stored) -> Array:
    source.check_memory(math.prod(stored.shape) * stored.dtype.itemsize, _key_place(key))
    data = stored.load() if math.prod(stored.shape) else np.empty(stored.shape, stored.dtype)
    return np.array(data) if isinstance(data, np.ndarray) else np.concatenate(list(data))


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
    beside = _beside(source, arrays, key, n_rows)
    kinds = {name: arrays[name].dtype.kind for name in beside}
    found = [name for name in beside if _own_name(name).lower() in ("id", "ids")]
    found = found or [name for name in beside if is_id_name(_own_name(name)) and kinds[name] != "f"]
    found = found or [name for name in beside if is_sure_id_name(_own_name(name))]
    found = found or [name for name in beside if kinds[name] in "USOT" and arrays[name].shape[0] == n_rows]
    return _belonging(source, arrays, key, found, "id_column")


def _account_for_neighbours(source: Source, arrays: Arrays, key: str, used: set[str | None], has_ids: bool) -> None:
    """Deal with the unused arrays that have a value for each row. Distinct whole numbers may be the missing ids."""
    n_rows = (1, *arrays[key].shape)[-2]
    beside = _beside(source, arrays, key, n_rows)
    unused = [name for name in beside if name not in used and arrays[name].shape[0] == n_rows > 1]
    if not has_ids and source.options.id_column is None:
        for name in unused:
            if arrays[name].dtype.kind in "iu" and len(np.unique(_per_row(source, arrays, name, n_rows))) == n_rows:
                cause = f"the whole numbers in {quoted(name)} may be the ids of {quoted(key)}"
                raise source.error(f"{cause}; {source.advice('id_column', 'no_id_column')}")
    numbers = [name for name in unused if arrays[name].dtype.kind == "f"]
    if numbers and source.options.bias_column is None and not source.options.queries:
        source.warn(f"did not use {listed(map(quoted, numbers))}; for a bias, {source.advice('bias_column')}")


def _bias_key(source: Source, arrays: Arrays, key: str, n_rows: int) -> str | None:
    if source.options.bias_column is not None or source.options.queries:
        return _sibling(source, arrays, "bias_column")
    found = [name for name in _beside(source, arrays, key, n_rows) if is_bias_name(_own_name(name))]
    # One value for all the rows changes no probability.
    found = [name for name in found if arrays[name].shape[0] > 1 or n_rows == 1]
    return _belonging(source, arrays, key, found, "bias_column")


def _beside(source: Source, arrays: Arrays, key: str, n_rows: int) -> list[str]:
    """Return the arrays that may have a value for each row of the matrix `key`."""
    rivals = _rivals(arrays, key)
    taken = {key, source.options.id_column, source.options.bias_column}
    # An array that is named after another matrix belongs to it, and so may one of another length.
    foreign = {_owner(name) for name in rivals} - {_owner(key), ""}
    is_shared = source.options.queries or bool(rivals)
    return [
        name
        for name, one in arrays.items()
        if one.is_column and name not in taken and name.rpartition("/")[0] == key.rpartition("/")[0]
        if _owner(name) not in foreign and (one.shape[0] == n_rows or not is_shared)
    ]


def _belonging(source: Source, arrays: Arrays, key: str, found: list[str], option: str) -> str | None:
    """Return the one of `found` that surely belongs to the matrix `key`, or None if there are none."""
    if not found:
        return None
    namesakes = [name for name in found if _owner(name) == _owner(key)]
    if len(namesakes) == 1 and _owner(key):
        return namesakes[0]
    n_rows = arrays[key].shape[0]
    sides = {side(_own_name(name)) for name in (key, *found)}
    # Ids with a plain name may be those of the users, in a file with as many users as items.
    sides |= {side(_own_name(name)) for name in _rivals(arrays, key) if arrays[name].shape[0] == n_rows}
    is_other_bias = option == "bias_column" and _owner(found[0]) not in ("", "item")
    if len(found) > 1 or {"query", "item"} <= sides or is_other_bias:
        what = "ids" if option == "id_column" else "bias"
        cause = f"it is unclear whether {listed(map(quoted, found))} holds the {what} of {quoted(key)}"
        raise source.error(f"{cause}; {source.advice(option, f'no_{option}')}")
    return found[0]


def _rivals(arrays: Arrays, key: str) -> list[str]:
    return [name for name, one in arrays.items() if name != key and len(one.shape) == 2 and not one.is_column]


def _own_name(key: str) -> str:
    return key.rpartition("/")[2]


def _owner(key: str) -> str:
    return owner(_own_name(key)).removesuffix("s")


def _per_row(source: Source, arrays: Arrays, key: str, n_rows: int) -> Array:
    if arrays[key].shape not in ((n_rows,), (n_rows, 1)):
        cause = f"has shape {arrays[key].shape}, not one value for each of {n_rows:,} rows"
        option = "no_bias_column" if is_bias_name(key) else "no_id_column"
        raise source.error(f"{cause}; to leave it out, {source.advice(option)}", _key_place(key))
    return _whole_array(source, key, arrays[key]).ravel()


def _require_real(source: Source, key: str, stored: Stored) -> None:
    if stored.dtype.kind == "O":
        raise source.error("holds Python objects or ragged rows, not numbers, and is never unpickled", _key_place(key))
    if not stored.is_real:
        raise source.error(f"holds {stored.dtype}, not real numbers", _key_place(key))


def _describe(arrays: Arrays) -> str:
    """List arrays, the largest matrices first: in a model's weights the embedding table is among them."""
    order = sorted(arrays, key=lambda name: (len(arrays[name].shape) != 2, -math.prod(arrays[name].shape), name))
    shapes = {name: " x ".join(map(str, arrays[name].shape)) or "scalar" for name in order}
    return listed((f"{name[:200]!r} ({'1-D, ' * (len(arrays[name].shape) == 1)}{shapes[name]})" for name in order), 20)


def _key_place(key: str) -> str | None:
    return f"key {key[:200]!r}" if key else None


def _row_place(key: str, start: int = 0) -> Place:
    return lambda row: f"{_key_place(key)}, row {start + row}" if key else f"row {start + row}"
