"""JSON as a table: JSON Lines or a list of records, whose fields are the columns, or a mapping from ids to lists."""

import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from softdraw._base.types import Array
from softdraw._files.columns import Column, Kind, lookup
from softdraw._files.ids import value_ids
from softdraw._files.lines import text_start
from softdraw._files.names import VECTOR_NAME, is_id_name, is_sure_id_name, side
from softdraw._files.options import TABLE_OPTIONS
from softdraw._files.rows import batched, places
from softdraw._files.source import Place, Source, quoted
from softdraw._files.tables.cells import is_fraction, parse_lists, typed_text_kind
from softdraw._files.tables.json_stream import JsonStream
from softdraw._files.tables.table import Block, Table

# A record's line or its number, and its fields.
_Record: TypeAlias = tuple[int, dict[str, Any]]

_SAMPLE_ROWS = 12
# An object with more lists than this is a mapping, whatever else it holds.
_MOST_LISTS_A_RECORD = 12
_NUMBERS = {int, float}
_LIST_OF_RECORDS = re.compile(r"\[\s*[\[{\]]")
_FORMS = "a list of records, a record on each line, or a mapping from ids to lists; pandas needs orient='records'"


class JsonTable(Table):
    """In a table of ids, a bare list is a row of cells and not a vector, and ids of any type are read as text."""

    def __init__(self, source: Source) -> None:
        source.allow_options("JSON", *TABLE_OPTIONS, "encoding")
        self.source = source
        self.of_ids = source.options.of_ids is not None
        start = text_start(source)
        if _LIST_OF_RECORDS.match(start):
            records = self._listed_records
            self.unit = "record"
        elif start.startswith("{") and _is_mapping(source):
            records = self._mapped_records
            self.unit = "record"
        else:
            records = self._lines
            self.unit = "line"
        self._rest = records()
        self._sample = list(itertools.islice(self._rest, _SAMPLE_ROWS))
        self.columns = []
        self._add_columns(self._sample)
        if not self.columns:
            raise source.error("holds no rows")
        self._add_late_attributes(records())

    def blocks(
        self, id_columns: list[int], value_columns: list[int], width: int, others: Collection[int] = ()
    ) -> Iterator[Block]:
        for rows in batched(itertools.chain(self._sample, self._rest), max(width, len(self.columns))):
            self._add_columns(rows)
            yield _JsonBlock(self, rows)

    def _add_late_attributes(self, records: Iterator[_Record]) -> None:
        """Look ahead for named attributes that the first records lack, since many writers leave out a null."""
        options = self.source.options
        named = [name.strip() for one in options.attribute_list for name in str(one).split(",")]
        named += options.query_columns
        absent = {name for name in named if lookup(self.source, self.names, name) is None}
        while absent and (record := next(records, None)):
            number, fields = record
            found = {name: fields[name] for name in fields if name in absent}
            if found:
                self._add_columns([(number, found)])
                absent.difference_update(found)

    def _lines(self) -> Iterator[_Record]:
        stream = JsonStream(self.source, "JSON" if self.source.suffix == ".json" else "JSON Lines")
        while stream.peek():
            yield self._record(stream.line, stream.value())

    def _listed_records(self) -> Iterator[_Record]:
        stream = JsonStream(self.source)
        for number, value in enumerate(stream.elements(), 1):
            yield self._record(number, value)
        stream.require_end()

    def _mapped_records(self) -> Iterator[_Record]:
        stream = JsonStream(self.source)
        names = ("query", "items") if self.of_ids else ("id", "vector")
        for number, (key, value) in enumerate(stream.members(), 1):
            # {"id": [1, 2], "x": [0.5, 1.5]} is a table by columns, and {"id": [0.5, 1.5]} the vector of a word.
            names_ids = number <= _SAMPLE_ROWS and is_sure_id_name(key)  # among many random ids, some end in "Id"
            is_column = names_ids and isinstance(value, list) and float not in map(type, value)
            if is_column or not isinstance(value, list):
                fault = "seems to be a column" if is_column else "has no list as its value"
                raise self.source.error(f"the key {quoted(key)} {fault}; JSON must be {_FORMS}", f"record {number}")
            yield number, dict(zip(names, (key, value), strict=True))
        stream.require_end()

    def _record(self, number: int, value: Any) -> _Record:
        if isinstance(value, dict):
            return number, value
        if not isinstance(value, list):
            raise self.source.error(f"is not an object or a list; JSON must be {_FORMS}", f"{self.unit} {number}")
        if not self.of_ids:
            return number, {"vector": value}
        self.has_header = False
        return number, {str(at): cell for at, cell in enumerate(value)}

    def _add_columns(self, rows: list[_Record]) -> None:
        known = set(self.names)
        for number, record in rows:
            for name in [name for name in record if name not in known]:
                sample = [fields[name] for _, fields in rows if fields.get(name) is not None][:_SAMPLE_ROWS]
                self.columns.append(Column(name, _kind(sample), sample, place=f"{self.unit} {number}"))
                known.add(name)


class _JsonBlock(Block):
    def __init__(self, table: JsonTable, rows: list[_Record]) -> None:
        self._table = table
        self._source = table.source
        self._rows = [fields for _, fields in rows]
        self.place: Place = places(table.unit, [number for number, _ in rows])

    def values(self, at: int) -> list[Any]:
        name = self._table.columns[at].name
        return [fields.get(name) for fields in self._rows]

    def ids(self, at: int) -> Array:
        return value_ids(self._source, self._present(at), self.place, as_text=self._table.of_ids)

    def numbers(self, columns: list[int]) -> Array:
        return np.hstack([self._matrix(at, [[one] for one in self._present(at)], 1) for at in columns])

    def vectors(self, at: int, width: int) -> Array:
        lists = self._present(at)
        if all(isinstance(one, str) for one in lists):
            return parse_lists(self._source, lists, width, self.place)
        return self._matrix(at, lists, width)

    def _present(self, at: int) -> list[Any]:
        values = self.values(at)
        if None in values:
            raise self._error(at, "is missing or null", values.index(None))
        return values

    def _matrix(self, at: int, lists: list[Any], width: int) -> Array:
        values = np.empty((len(lists), width))
        for row, items in enumerate(lists):
            if not isinstance(items, list):
                raise self._error(at, "is not a list", row)
            if len(items) != width:
                raise self._error(at, f"has {len(items):,} values, not {width:,}", row)
            if not _NUMBERS.issuperset(map(type, items)):
                odd = json.dumps(next(one for one in items if type(one) not in _NUMBERS))
                raise self._error(at, f"holds {odd[:40]}, not a number", row)
            try:
                values[row] = items
            except OverflowError:
                raise self._error(at, "holds a number too large for float32", row) from None
        return values

    def _error(self, at: int, fault: str, row: int) -> Exception:
        return self._source.error(f"the field {quoted(self._table.columns[at].name)} {fault}", self.place(row))


def _is_mapping(source: Source) -> bool:
    """Tell whether the object that starts a file maps ids to lists, or is the first record."""
    stream = JsonStream(source)
    nested = []
    plain = []
    for key, value in stream.members():
        if isinstance(value, list | dict):
            nested.append(key)
        elif value is not None:
            plain.append(key)
        if len(nested) > _MOST_LISTS_A_RECORD and not plain:
            return True
    if stream.peek() or not nested or source.options.vector_columns is not None or source.options.columns is not None:
        return False
    has_id = any(is_id_name(key) or side(key) for key in plain)
    return not (has_id or (len(nested) == 1 and VECTOR_NAME.fullmatch(nested[0])))


def _kind(values: list[Any]) -> Kind:
    """Judge a field from a sample. One value that fits is enough, so that the others are reported as faults."""
    types = set(map(type, values))
    if any(isinstance(one, list) and any(map(_is_value, one)) for one in values):
        return "list"
    if types & _NUMBERS:
        return "number" if float in types else "integer"
    if types == {str}:
        return typed_text_kind(values)
    return "unreadable" if any(map(_holds_vector, values)) else "other" if values else "empty"


def _is_value(item: Any) -> bool:
    return type(item) in _NUMBERS or (isinstance(item, str) and is_fraction(item))


def _holds_vector(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list) and float in map(type, value):
        return True
    inner: Iterable[Any] = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth < 8 and any(_holds_vector(one, depth + 1) for one in inner)
