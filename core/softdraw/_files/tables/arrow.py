"""Parquet and Arrow as a table: one file or a folder of parts."""

import re
import uuid
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from softdraw._base.ids import as_ids
from softdraw._base.types import Array
from softdraw._files.columns import Column, Kind
from softdraw._files.ids import array_ids
from softdraw._files.names import is_id_name
from softdraw._files.options import TABLE_OPTIONS
from softdraw._files.source import Place, Source, quoted
from softdraw._files.tables.arrow_part import UNNAMED_INDEX, Part, open_part
from softdraw._files.tables.cells import parse_lists, typed_text_kind
from softdraw._files.tables.folders import part_files, partition_columns
from softdraw._files.tables.spark import is_spark_vector, spark_vectors, spark_width
from softdraw._files.tables.table import Block, Table

_BATCH_VALUES = 1 << 19
_BATCH_ROWS = 16_384
_SAMPLE_ROWS = 16


class ArrowTable(Table):
    """The part files as one table."""

    def __init__(self, source: Source) -> None:
        source.allow_options("Parquet or Arrow", *TABLE_OPTIONS)
        self.source = source
        self._paths = part_files(source)
        self.arrow = source.library("pyarrow")
        self._partitions = partition_columns(source, self._paths)
        self.columns = []
        self._n_read = 0
        counts = []
        for number, path in enumerate(self._paths):
            with open_part(source, path, self._part_name(number)) as part:
                counts.append(part.n_rows)
                if not self.columns:
                    self._add_columns(number, part)
        if not self.columns:
            raise source.error("holds no rows")
        source.n_rows = None if None in counts else sum(filter(None, counts))
        self._add_partitions()

    def blocks(
        self, id_columns: list[int], value_columns: list[int], width: int, others: Collection[int] = ()
    ) -> Iterator[Block]:
        size = max(1, min(_BATCH_ROWS, _BATCH_VALUES // width))
        wanted = {at: self.columns[at].name for at in (*value_columns, *id_columns, *others)}
        for number, path in enumerate(self._paths):
            if number:  # opened twice, since a stream of Arrow cannot go back
                with open_part(self.source, path, self._part_name(number)) as part:
                    self._add_columns(number, part)
            with open_part(self.source, path, self._part_name(number)) as part:
                yield from self._part_blocks(number, part, wanted, size)

    def list_width(self, at: int) -> int:
        first = next(iter(self.columns[at].sample), None)
        if first is None:  # the reading stops at the first row, which is null
            return 1
        return spark_width(first) if isinstance(first, dict) else super().list_width(at)

    def _add_columns(self, number: int, part: Part) -> None:
        place = self._part_name(number)
        known = set(self.names)
        index = part.pandas_index()
        numbers = index.get(UNNAMED_INDEX)
        if numbers is not None and numbers.step == 1 and numbers.start in (0, self._n_read):
            del index[UNNAMED_INDEX]  # it only counts the rows
        has_new = not known.issuperset([*part.schema.names, *index])
        batch = next(filter(len, part.read(_SAMPLE_ROWS, None)), None) if has_new else None
        if batch is None:
            return
        arrays = [_plain(self.arrow, array) for array in batch.columns]
        kinds = [_kind(self.arrow, array) for array in arrays]
        for name, array, kind in zip(batch.schema.names, arrays, kinds, strict=True):
            # Beside a column of lists, bytes are more likely an image than a packed vector.
            is_image = kind == "unreadable" and "binary" in str(array.type) and "list" in kinds
            if name not in known:
                self.columns.append(Column(name, "other" if is_image else kind, _sample(array), name in index, place))
        for name, values in index.items():
            if values is not None and name not in known:
                self.columns.append(Column(name, "integer", list(values[:_SAMPLE_ROWS]), is_index=True, place=place))

    def _add_partitions(self) -> None:
        """A partition is the id if its name says so and the files have none; it is never a value of the vector."""
        stored = self.names
        has_id = any(is_id_name(name) and name.lower().endswith("id") for name in stored)
        self._partitions = {name: values for name, values in self._partitions.items() if name not in stored}
        for name in self._partitions:
            may_be_id = not has_id and name.lower().endswith("id")
            self.columns.append(Column(name, "other" if may_be_id else "partition", []))

    def _part_blocks(self, number: int, part: Part, wanted: dict[int, str], size: int) -> Iterator[Block]:
        index = part.pandas_index()
        ranges = {name: values for name in wanted.values() if (values := index.get(name)) is not None}
        stored = [name for name in wanted.values() if name not in self._partitions and name not in ranges]
        present = part.schema.names
        start = 0
        for batch in filter(len, part.read(size, [name for name in stored if name in present] or present[:1])):
            if not start:
                self._require_once(number, stored, present)
            arrays = {}
            for at, name in wanted.items():
                if name in self._partitions:
                    arrays[at] = self.arrow.repeat(self._partitions[name][number], len(batch))
                elif name in ranges:
                    arrays[at] = self.arrow.array(ranges[name][start : start + len(batch)])
                    if len(arrays[at]) < len(batch):
                        raise self._stale_index(number, name)
                else:
                    arrays[at] = _plain(self.arrow, batch[name])
            yield _ArrowBlock(self, part.format, arrays, self._places(number, start))
            start += len(batch)
            self._n_read += len(batch)
        if part.n_rows not in (None, start):
            raise ValueError("it holds another number of rows than its footer claims")
        for name, values in ranges.items():
            if start and len(values) != start:
                raise self._stale_index(number, name)

    def _require_once(self, number: int, names: list[str], present: list[str]) -> None:
        for name in names:
            if present.count(name) != 1:
                cause = f"has {present.count(name) or 'no'} columns called {quoted(name)}"
                raise self.source.error(cause, self._part_name(number))

    def _stale_index(self, number: int, name: str) -> Exception:
        cause = f"pandas' index {quoted(name)} is kept as a range of another length than the table, so it is lost"
        if not self.source.options.of_ids:
            cause += f"; {self.source.advice('id_column', 'no_id_column')}"
        return self.source.error(cause, self._part_name(number))

    def _part_name(self, number: int) -> str | None:
        return f"part {self._paths[number].relative_to(self.source.path)}" if self.source.path.is_dir() else None

    def _places(self, number: int, start: int) -> Place:
        return lambda row: ", ".join(filter(None, [self._part_name(number), f"row {start + row}"]))


class _ArrowBlock(Block):
    def __init__(self, table: ArrowTable, format: str, arrays: dict[int, Any], place: Place) -> None:
        self._table = table
        self._source = table.source
        self._arrow = table.arrow
        self._format = format
        self._arrays = arrays
        self.place = place

    def values(self, at: int) -> list[Any]:
        with self._source.library_errors(self._format, self.place(0)):
            return list(self._arrays[at].to_pylist())

    def cells(self, at: int) -> list[Any]:
        kind = self._arrays[at].type
        cells = super().cells(at)
        if self._arrow.types.is_decimal(kind):
            convert = int if kind.scale == 0 else float
            return [None if one is None else convert(one) for one in cells]
        if self._arrow.types.is_float32(kind):  # 9.99 as it was written, so that a range that starts there holds it
            return [None if one is None else float(str(np.float32(one))) for one in cells]
        return cells

    def ids(self, at: int) -> Array:
        array = self._present(at)
        with self._source.library_errors("a column of ids", self.place(0)):
            ids: Array = array.to_numpy(zero_copy_only=False)
        may_be_uuids = array.type == self._arrow.binary(16)
        if may_be_uuids and not all(one.isascii() and one.decode().isprintable() for one in ids):
            ids = np.array([str(uuid.UUID(bytes=one)) for one in ids], object)
        elif self._arrow.types.is_decimal(array.type):
            for row, one in enumerate(ids):
                if one != int(one) or not -(2**63) <= one < 2**63:
                    raise self._source.error(f"the id {one} is not a whole number of 64 bits", self.place(row))
            ids = as_ids([int(one) for one in ids])
        return array_ids(self._source, ids, self.place)

    def numbers(self, columns: list[int]) -> Array:
        with self._source.library_errors(self._format, self.place(0)):
            return np.column_stack([self._as_numbers(at, self._present(at)) for at in columns])

    def vectors(self, at: int, width: int) -> Array:
        array = self._present(at)
        with self._source.library_errors(self._format, self.place(0)):
            if _is_text(array.type):
                return parse_lists(self._source, array.to_pylist(), width, self.place)
            if is_spark_vector(array.type):
                return spark_vectors(self._source, array, self._table.columns[at].name, width, self.place)
            if _kind(self._arrow, array) != "list":
                raise self._error(at, f"holds {array.type}, not lists of numbers", 0)
            return self._lists(at, array, width)

    def _lists(self, at: int, array: Any, width: int) -> Array:
        lengths = array.value_lengths().to_numpy()
        values = array.flatten()
        has_null = np.zeros(len(lengths), bool)
        if values.null_count:
            has_null[np.repeat(np.arange(len(lengths)), lengths)[_nulls(values)]] = True
        for row in np.flatnonzero(has_null | (lengths != width)).tolist():
            faults = {
                f"is ragged ({lengths[row]:,} values here, {width:,} in the first row)": lengths[row] != width,
                "holds a null": has_null[row],
            }
            raise self._error(at, " and ".join(filter(faults.get, faults)), row)
        return self._as_numbers(at, values).reshape(-1, width)

    def _as_numbers(self, at: int, array: Any) -> Array:
        if not _is_number(self._arrow, array.type):
            raise self._error(at, f"holds {array.type}, not numbers", 0)
        values: Array = array.to_numpy(zero_copy_only=False)
        return values.astype(np.float64) if values.dtype == object else values  # decimals

    def _present(self, at: int) -> Any:
        array = self._arrays[at]
        if array.null_count:
            raise self._error(at, "is null", int(_nulls(array).argmax()))
        return array

    def _error(self, at: int, fault: str, row: int) -> Exception:
        return self._source.error(f"column {quoted(self._table.columns[at].name)} {fault}", self.place(row))


def _plain(arrow: Any, array: Any) -> Any:
    """Unwrap categories, and extension types such as tensors."""
    if not arrow.types.is_dictionary(array.type):
        return getattr(array, "storage", array)
    # polars keeps its categories as string views, from which Arrow cannot take.
    is_view = str(array.dictionary.type) == "string_view"
    return (array.dictionary.cast(arrow.large_string()) if is_view else array.dictionary).take(array.indices)


def _sample(array: Any) -> list[Any]:
    # Python has no type for every time that Arrow can hold, and no time is an id or a value.
    if re.search(r"time|date|duration", re.sub(r"\w+:", "", str(array.type))):
        return []
    return [one for one in array.to_pylist() if one is not None]


def _kind(arrow: Any, array: Any) -> Kind:
    types = arrow.types
    outer = str(array.type).partition("<")[0]
    if _is_number(arrow, array.type):
        is_whole = types.is_integer(array.type) or getattr(array.type, "scale", None) == 0
        return "integer" if is_whole else "other" if types.is_boolean(array.type) else "number"
    if _is_text(array.type):
        return typed_text_kind(_sample(array))
    if is_spark_vector(array.type) or ("list" in outer and _is_number(arrow, array.type.value_type)):
        return "list"
    if array.type == arrow.binary(16):
        return "text"
    return "unreadable" if "binary" in outer or re.search("list<.*(float|double)", str(array.type)) else "other"


def _is_text(kind: Any) -> bool:
    return "string" in str(kind).partition("<")[0]


def _is_number(arrow: Any, kind: Any) -> bool:
    types = arrow.types
    return any(test(kind) for test in (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean))


def _nulls(array: Any) -> Array:
    return np.asarray(array.is_null().to_numpy(zero_copy_only=False))
