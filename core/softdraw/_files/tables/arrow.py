"""Parquet and Arrow: one file or a folder of parts, with a column of lists or a column for each dimension."""

import contextlib
import itertools
import re
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from softdraw._base.ids import as_ids
from softdraw._base.types import Array
from softdraw._files.arrays.named import checked_ids
from softdraw._files.columns import Kind, choose_roles, find_column, guess_id, is_id_name
from softdraw._files.options import COLUMN_OPTIONS
from softdraw._files.rows import Batch, Place, joined_ids
from softdraw._files.source import Source, listed, quoted
from softdraw._files.tables.cells import list_items, parse_lists, typed_text_kind
from softdraw._files.tables.folders import part_files, partition_columns
from softdraw._files.tables.spark import is_spark_vector, spark_vectors, spark_width

_BATCH_VALUES, _BATCH_ROWS, _SAMPLE_ROWS = 1 << 19, 16_384, 8


def read_arrow(source: Source) -> Iterator[Batch]:
    source.allow_options("Parquet or Arrow", *COLUMN_OPTIONS)
    table = Table(source)
    id_at, vector, bias_at = choose_roles(source, table.names, table.kinds)
    has_lists, width = [table.kinds[at] for at in vector] == ["list"], len(vector)
    if has_lists:
        ((_, columns, place),) = itertools.islice(table.batches(vector, _BATCH_VALUES), 1)
        first = columns[vector[0]][0].as_py()
        width = (
            spark_width(first)
            if isinstance(first, dict)
            else len(list_items(first) if isinstance(first, str) else first)
        )
    source.check_shape(source.n_rows or 1, width)
    for kind, columns, place in table.batches([at for at in (*vector, id_at, bias_at) if at is not None], width):
        with source.library_errors(kind, place(0)):
            if has_lists:
                values = table.lists(columns[vector[0]], vector[0], width, place)
            else:
                values = np.column_stack([table.numbers(columns[at], at, place) for at in vector])
        ids = None if id_at is None else table.ids(columns[id_at], place)
        yield Batch(values, place, ids, None if bias_at is None else table.numbers(columns[bias_at], bias_at, place))


def read_arrow_ids(source: Source) -> Array:
    table, at = Table(source), None
    if source.options.id_column is not None:
        at = find_column(source, table.names, source.options.id_column, "id_column")
    elif (at := guess_id(source, table.names, table.kinds, range(len(table.names))) if table.names[1:] else 0) is None:
        raise source.error(f"it is unclear which column holds the ids: {listed(map(quoted, table.names))}")
    source.check_memory(8 * (source.n_rows or 0))
    return joined_ids(source, [table.ids(columns[at], place) for _, columns, place in table.batches([at], 1)])


class Table:
    """The part files as one table, read in batches. Columns are given by their positions in `names`."""

    def __init__(self, source: Source) -> None:
        self._source, self._parts, self._arrow = source, part_files(source), source.library("pyarrow")
        self._partitions, self._counts, sample = partition_columns(source, self._parts), [], None
        for part in range(len(self._parts)):
            with self._open(part) as (_, _, count, read):
                self._counts.append(count)
                sample = sample or next(filter(len, read(_SAMPLE_ROWS, None)), None)
                if sample is not None and not hasattr(self, "names"):
                    self.names: list[str] = sample.schema.names
                    self.kinds = [self._kind(self._plain(column)) for column in sample.columns]
        source.n_rows = None if None in self._counts else sum(filter(None, self._counts))
        if sample is None:
            raise source.error("holds no rows")
        if "list" in self.kinds:  # beside a column of lists, bytes are more likely an image than a packed vector
            self.kinds = [
                "other" if "binary" in str(one) and kind == "unreadable" else kind
                for one, kind in zip(sample.schema.types, self.kinds, strict=True)
            ]
        # A partition is the id if its name says so and the files have none; it is never a value of the vector.
        has_id = any(is_id_name(name) and name.lower().endswith("id") for name in self.names)
        self.partitions = [name for name in self._partitions if name not in self.names]
        self.kinds += [
            "partition" if has_id or not name.lower().endswith("id") else "other" for name in self.partitions
        ]
        self.names += self.partitions

    def batches(self, wanted: list[int], width: int) -> Iterator[tuple[str, dict[int, Any], Place]]:
        """Yield the format's name, the `wanted` columns, none of which holds a null, and what names their rows."""
        source, size = self._source, max(1, min(_BATCH_ROWS, _BATCH_VALUES // width))
        for part in (part for part, count in enumerate(self._counts) if count != 0):
            with self._open(part) as (kind, present, count, read):
                stored, start = [self.names[at] for at in wanted if self.names[at] not in self.partitions], 0
                for name in (name for name in stored if present.count(name) != 1):
                    raise source.error(
                        f"has {present.count(name) or 'no'} columns called {quoted(name)}", self._place(part)
                    )
                if (more := sorted({*present} - {*self.names})) and source.options.vector_columns is None:
                    source.warn(f"left out {listed(map(quoted, more))}, which the first part lacks", self._place(part))
                for batch in filter(len, read(size, stored or present[:1])):
                    columns, place = {}, self._places(part, start)
                    for at in wanted:
                        if (name := self.names[at]) in self.partitions:
                            columns[at] = self._arrow.repeat(self._partitions[name][part], len(batch))
                        else:
                            columns[at] = self._plain(batch[name])
                        for row in np.flatnonzero(_nulls(columns[at])) if columns[at].null_count else ():
                            raise source.error(f"column {quoted(name)} is null", place(int(row)))
                    yield kind, columns, place
                    start += len(batch)
                if count not in (None, start):
                    raise ValueError("it holds another number of rows than its footer claims")

    def lists(self, column: Any, at: int, width: int, place: Place) -> Array:
        source, name = self._source, quoted(self.names[at])
        if "string" in str(column.type).partition("<")[0]:
            return parse_lists(source, column.to_pylist(), width, place)
        if is_spark_vector(column.type):
            return spark_vectors(source, column, self.names[at], width, place)
        if self._kind(column) != "list":
            raise source.error(f"column {name} holds {column.type}, not lists of numbers", place(0))
        lengths, values = column.value_lengths().to_numpy(), column.flatten()
        has_null = np.zeros(len(lengths), bool)
        if values.null_count:
            has_null[np.repeat(np.arange(len(lengths)), lengths)[_nulls(values)]] = True
        for row in np.flatnonzero(has_null | (lengths != width)).tolist():
            faults = {
                f"is ragged ({lengths[row]:,} values here, {width:,} in the first row)": lengths[row] != width,
                "holds a null": has_null[row],
            }
            raise source.error(f"column {name} {' and '.join(filter(faults.get, faults))}", place(row))
        return self.numbers(values, at, place).reshape(-1, width)

    def numbers(self, column: Any, at: int, place: Place) -> Array:
        if not self._is_number(column.type):
            raise self._source.error(f"column {quoted(self.names[at])} holds {column.type}, not numbers", place(0))
        values: Array = column.to_numpy(zero_copy_only=False)
        return values.astype(np.float64) if values.dtype == object else values  # decimals

    def ids(self, column: Any, place: Place) -> Array:
        with self._source.library_errors("a column of ids", place(0)):
            ids: Array = column.to_numpy(zero_copy_only=False)
        if column.type == self._arrow.binary(16) and not all(
            one.isascii() and one.decode().isprintable() for one in ids
        ):
            ids = np.array([str(uuid.UUID(bytes=one)) for one in ids], object)
        elif self._arrow.types.is_decimal(column.type):
            for row in (row for row, one in enumerate(ids) if one != int(one) or not -(2**63) <= one < 2**63):
                raise self._source.error(f"the id {ids[row]} is not a whole number of 64 bits", place(row))
            ids = as_ids([int(one) for one in ids])
        return checked_ids(self._source, ids, place)

    @contextlib.contextmanager
    def _open(self, part: int) -> Iterator[tuple[str, list[str], int | None, Any]]:
        """Give a part's format, its columns, its rows if it states them, and a function that reads it in batches."""
        source, path = self._source, self._parts[part]
        with source.library_errors("Parquet or Arrow", self._place(part)), path.open("rb") as file:
            start = file.read(4)
        if start not in (b"ARRO", b"\xff\xff\xff\xff") and path.suffix.lower() not in (".arrow", ".feather"):
            # Without a buffer size, a row group is read whole, and one may be the entire file.
            options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
            with (
                source.library_errors("Parquet", self._place(part)),
                source.library("pyarrow.parquet").ParquetFile(path, **options) as file,
            ):
                count, groups = file.metadata.num_rows, map(file.metadata.row_group, range(file.num_row_groups))
                if count != sum(group.num_rows for group in groups) or count < 0:
                    raise ValueError(f"the footer claims {count:,} rows, which its row groups do not hold")
                yield (
                    "Parquet",
                    file.schema_arrow.names,
                    count,
                    lambda size, names: file.iter_batches(size, columns=names, use_threads=False),
                )
            return
        with source.library_errors("Arrow", self._place(part)), self._arrow.OSFile(str(path)) as file:
            reader = (self._arrow.ipc.open_file if start == b"ARRO" else self._arrow.ipc.open_stream)(file)

            def read(size: int, _: object) -> Iterator[Any]:
                for batch in map(reader.get_batch, range(reader.num_record_batches)) if start == b"ARRO" else reader:
                    batch.validate(full=True)  # Arrow trusts the offsets in a file
                    yield from (batch.slice(first, size) for first in range(0, len(batch), size))

            yield "Arrow", reader.schema.names, None, read

    def _place(self, part: int) -> str | None:
        return f"part {self._parts[part].relative_to(self._source.path)}" if self._source.path.is_dir() else None

    def _places(self, part: int, start: int) -> Place:
        return lambda row: ", ".join(filter(None, [self._place(part), f"row {start + row}"]))

    def _plain(self, column: Any) -> Any:
        """Unwrap categories, and extension types such as tensors."""
        return (
            column.dictionary_decode()
            if self._arrow.types.is_dictionary(column.type)
            else getattr(column, "storage", column)
        )

    def _kind(self, column: Any) -> Kind:
        types, kind, name = self._arrow.types, column.type, str(column.type).partition("<")[0]
        if self._is_number(kind):
            is_whole = types.is_integer(kind) or getattr(kind, "scale", None) == 0
            return "integer" if is_whole else "other" if types.is_boolean(kind) else "number"
        if "string" in name:
            return typed_text_kind(column.drop_null().to_pylist())
        if is_spark_vector(kind) or ("list" in name and self._is_number(kind.value_type)):
            return "list"
        if kind == self._arrow.binary(16):
            return "text"
        return "unreadable" if "binary" in name or re.search("list<.*(float|double)", str(kind)) else "other"

    def _is_number(self, kind: Any) -> bool:
        types = self._arrow.types
        return any(test(kind) for test in (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean))


def _nulls(column: Any) -> Array:
    return np.asarray(column.is_null().to_numpy(zero_copy_only=False))
