"""Parquet: one file or a folder of parts, with a column of lists or a column for each dimension."""

import bisect
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from softdraw._base.progress import progress
from softdraw._base.types import Array
from softdraw._files.arrays import checked_ids
from softdraw._files.cells import is_list, list_items, parse_lists
from softdraw._files.columns import Kind, choose_roles, find_column, guess_id
from softdraw._files.rows import Place, as_finite, checked_bias, require_distinct
from softdraw._files.source import Source, listed, quoted
from softdraw._files.vectors import Vectors
from softdraw.plugin._registry import import_extra

_BATCH_VALUES = 1 << 19
_BATCH_ROWS = 16_384


def read_parquet(source: Source) -> Vectors:
    source.refuse_options("Parquet", "key", "header", "delimiter", "decimal", "encoding")
    table = _Table(source)
    roles = choose_roles(source, table.names, table.kinds)
    vector = [table.names[at] for at in roles.vector]
    id_name, bias_name = (None if at is None else table.names[at] for at in (roles.id, roles.bias))
    has_lists = len(vector) == 1 and table.kinds[roles.vector[0]] == "list"
    width = table.first_width(vector[0]) if has_lists else len(vector)
    source.check_shape(table.n_rows, width)
    source.check_memory(4 * table.n_rows * width)

    features, ids, biases = np.empty((table.n_rows, width), np.float32), [], []
    wanted = vector + [name for name in (id_name, bias_name) if name is not None]
    with source.library_errors("Parquet"):
        for start, batch, place in table.batches(wanted, width):
            if has_lists:
                values = table.lists(batch, vector[0], width, place)
            else:
                values = np.column_stack([table.numbers(batch, name, place) for name in vector])
            features[start : start + len(values)] = as_finite(source, values, place)
            if id_name is not None:
                ids.append(table.ids(batch, id_name, place))
            if bias_name is not None:
                biases.append(checked_bias(source, table.numbers(batch, bias_name, place), place))
    all_ids = _joined_ids(source, ids) if ids else np.arange(table.n_rows, dtype=np.int64)
    require_distinct(source, all_ids, table.place)
    return Vectors(ids=all_ids, features=features, bias=np.concatenate(biases) if biases else None)


def parquet_batches(source: Source) -> Iterator[Vectors]:
    source.refuse_options("Parquet", "key", "header", "delimiter", "decimal", "encoding")
    table = _Table(source)
    roles = choose_roles(source, table.names, table.kinds)
    vector = [table.names[at] for at in roles.vector]
    id_names = [] if roles.id is None else [table.names[roles.id]]
    has_lists = len(vector) == 1 and table.kinds[roles.vector[0]] == "list"
    width = table.first_width(vector[0]) if has_lists else len(vector)
    source.check_shape(table.n_rows, width)
    for start, batch, place in table.batches(vector + id_names, width):
        if has_lists:
            values = table.lists(batch, vector[0], width, place)
        else:
            values = np.column_stack([table.numbers(batch, name, place) for name in vector])
        ids = table.ids(batch, id_names[0], place) if id_names else np.arange(start, start + len(values))
        yield Vectors(ids=ids, features=as_finite(source, values, place))


def read_parquet_ids(source: Source) -> Array:
    table = _Table(source)
    if source.options.id_column is not None:
        at: int | None = find_column(source, table.names, source.options.id_column, "id_column")
    else:
        at = 0 if len(table.names) == 1 else guess_id(source, table.names, table.kinds, range(len(table.names)))
    if at is None:
        raise source.error(f"it is unclear which column holds the ids: {listed(map(quoted, table.names))}")
    source.check_memory(8 * table.n_rows)
    name = table.names[at]
    with source.library_errors("Parquet"):
        return _joined_ids(source, [table.ids(batch, name, place) for _, batch, place in table.batches([name], 1)])


class _Table:
    """The part files as one table, read in batches."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._paths = _parts(source)
        self._arrow = import_extra("pyarrow", "formats", f"reading {source.name}")
        self._parquet = import_extra("pyarrow.parquet", "formats", f"reading {source.name}")
        counts = []
        for path in self._paths:
            with source.library_errors("Parquet", self._part_place(path)), self._open(path) as file:
                counts.append(file.metadata.num_rows)
                groups = (file.metadata.row_group(at).num_rows for at in range(file.num_row_groups))
                if counts[-1] != sum(groups) or counts[-1] < 0:
                    raise ValueError(f"the footer claims {counts[-1]:,} rows, which its row groups do not hold")
                if counts[-1] and not any(counts[:-1]):
                    self._first = next(file.iter_batches(1, use_threads=False))
                    self.names: list[str] = self._first.schema.names
                    self.kinds = [self._kind(self._plain(column)) for column in self._first.columns]
        self._starts = [0, *itertools.accumulate(counts)]
        self.n_rows = self._starts[-1]
        if not self.n_rows:
            raise source.error("holds no rows")

    def place(self, row: int) -> str:
        part = bisect.bisect_right(self._starts, row) - 1
        return ", ".join(filter(None, [self._part_place(self._paths[part]), f"row {row - self._starts[part]}"]))

    def batches(self, names: list[str], width: int) -> Iterator[tuple[int, Any, Place]]:
        size = max(1, min(_BATCH_ROWS, _BATCH_VALUES // width))
        with progress(range(0), "Reading", total=self.n_rows, unit="row", unit_scale=True) as bar:
            for path, (start, stop) in zip(self._paths, itertools.pairwise(self._starts), strict=True):
                if start == stop:
                    continue
                with self._source.library_errors("Parquet", self._part_place(path)), self._open(path) as file:
                    present = file.schema_arrow.names
                    if faulty := [name for name in names if present.count(name) != 1]:
                        cause = f"has {present.count(faulty[0]) or 'no'} columns called {quoted(faulty[0])}"
                        raise self._source.error(cause, self._part_place(path))
                    for batch in file.iter_batches(size, columns=names, use_threads=False):
                        yield start, batch, self._places_from(start)
                        start += len(batch)
                        bar.update(len(batch))
                    if start != stop:
                        raise ValueError("it holds another number of rows than its footer claims")

    def first_width(self, name: str) -> int:
        value = self._filled(self._first, name, self.place)[0].as_py()
        return len(list_items(value) if isinstance(value, str) else value)

    def lists(self, batch: Any, name: str, width: int, place: Place) -> Array:
        column = self._filled(batch, name, place)
        if self._is_text(column.type):
            return parse_lists(self._source, column.to_pylist(), width, place)
        if self._kind(column) != "list":
            raise self._source.error(f"column {quoted(name)} holds {column.type}, not lists of numbers", place(0))
        lengths, values = column.value_lengths().to_numpy(), column.flatten()
        if values.null_count or (lengths != width).any():
            has_null = np.zeros(len(lengths), bool)
            has_null[np.repeat(np.arange(len(lengths)), lengths)[_nulls(values)]] = True
            row = int(np.argmax(has_null | (lengths != width)))
            faults = [f"is ragged ({lengths[row]:,} values here, {width:,} in the first row)"] * bool(
                lengths[row] != width
            )
            faults += ["holds a null"] * bool(has_null[row])
            raise self._source.error(f"column {quoted(name)} {' and '.join(faults)}", place(row))
        return self._to_numpy(values).reshape(-1, width)

    def numbers(self, batch: Any, name: str, place: Place) -> Array:
        column = self._filled(batch, name, place)
        if not self._is_number(column.type):
            raise self._source.error(f"column {quoted(name)} holds {column.type}, not numbers", place(0))
        return self._to_numpy(column)

    def ids(self, batch: Any, name: str, place: Place) -> Array:
        return checked_ids(self._source, self._filled(batch, name, place).to_numpy(zero_copy_only=False), place)

    def _open(self, path: Path) -> Any:
        # Without a buffer size, a row group is read whole, and one may be the entire file.
        return self._parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)

    def _places_from(self, start: int) -> Place:
        return lambda row: self.place(start + row)

    def _part_place(self, path: Path) -> str | None:
        return None if path == self._source.path else f"part {path.relative_to(self._source.path)}"

    def _filled(self, batch: Any, name: str, place: Place) -> Any:
        column = self._plain(batch.column(batch.schema.names.index(name)) if batch is self._first else batch[name])
        if column.null_count:
            raise self._source.error(f"column {quoted(name)} is null", place(int(np.argmax(_nulls(column)))))
        return column

    def _plain(self, column: Any) -> Any:
        """Unwrap categories, and extension types such as tensors."""
        if self._arrow.types.is_dictionary(column.type):
            return column.dictionary_decode()
        return getattr(column, "storage", column)

    def _kind(self, column: Any) -> Kind:
        types, kind = self._arrow.types, column.type
        if self._is_number(kind):
            return "integer" if types.is_integer(kind) else "other" if types.is_boolean(kind) else "number"
        if self._is_text(kind):
            return "list" if is_list(column[0].as_py() or "") else "text"
        is_sequence = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
        return "list" if is_sequence and self._is_number(kind.value_type) else "other"

    def _is_number(self, kind: Any) -> bool:
        types = self._arrow.types
        return any(test(kind) for test in (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean))

    def _is_text(self, kind: Any) -> bool:
        types = self._arrow.types
        return any(test(kind) for test in (types.is_string, types.is_large_string, types.is_string_view))

    def _to_numpy(self, column: Any) -> Array:
        values: Array = column.to_numpy(zero_copy_only=False)
        return values.astype(np.float64) if values.dtype == object else values  # decimals


def _nulls(column: Any) -> Array:
    return np.asarray(column.is_null().to_numpy(zero_copy_only=False))


def _joined_ids(source: Source, parts: list[Array]) -> Array:
    kinds = {part.dtype.kind for part in parts}
    if len(kinds) > 1:
        if "O" in kinds or any(part.min() < 0 for part in parts):
            raise source.error("the ids have different types in different parts")
        parts = [part.astype(np.uint64) for part in parts]  # NumPy would join int64 and uint64 as floats
    return np.concatenate(parts)


def _parts(source: Source) -> list[Path]:
    """Return the part files, with part-2 before part-10. Names that start with _ or . are bookkeeping."""
    if not source.path.is_dir():
        source.refuse_gzip("Parquet")
        return [source.path]
    parts = []
    for path in source.path.rglob("*"):
        if path.is_file() and not any(name[0] in "._" for name in path.relative_to(source.path).parts):
            with path.open("rb") as file:
                if path.suffix.lower() in (".parquet", ".parq", ".pq") or file.read(4) == b"PAR1":
                    parts.append(path)
    if not parts:
        raise source.error("is a folder with no Parquet files in it; name a file of vectors")
    return sorted(parts, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(24), path.as_posix()))
