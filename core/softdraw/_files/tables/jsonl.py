"""JSON Lines: an object on each line, whose fields are the columns of a table."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array
from softdraw._files.arrays.named import checked_ids
from softdraw._files.columns import VECTOR_NAME, Kind, choose_roles
from softdraw._files.lines import numbered_lines
from softdraw._files.options import COLUMN_OPTIONS
from softdraw._files.rows import Batch, Place, batched, places
from softdraw._files.source import Source, quoted
from softdraw._files.tables.cells import list_items, parse_lists, typed_text_kind

_SAMPLE_ROWS = 12
_NUMBERS = {int, float}


def read_jsonl(source: Source) -> Iterator[Batch]:
    source.allow_options("JSON Lines", *COLUMN_OPTIONS, "encoding")
    rest = ((number, _fields(source, number, row)) for number, row in json_rows(source))
    if not (sample := list(itertools.islice(rest, _SAMPLE_ROWS))):
        return
    known = {name: None for _, row in sample for name in row}
    names = list(known)
    kinds = [_kind([row[name] for _, row in sample if row.get(name) is not None]) for name in names]
    lists = [name for name, kind in zip(names, kinds, strict=True) if kind == "list"]
    is_mapping = len(sample) == 1 and lists == names and not any(map(VECTOR_NAME.fullmatch, names))
    if is_mapping and source.options.vector_columns is None:
        advice = f"save it as JSON Lines or, if it is one row, {source.advice('vector_columns')}"
        raise source.error(f"is JSON that seems to map ids to vectors; {advice}")
    id_at, vector, bias_at = choose_roles(source, names, kinds)
    has_lists, first = [kinds[at] for at in vector] == ["list"], sample[0][1].get(names[vector[0]])
    width = (
        len(list_items(first) if isinstance(first, str) else first)
        if has_lists and isinstance(first, str | list)
        else len(vector)
    )
    source.check_shape(1, width, f"line {sample[0][0]}")
    for rows in batched(itertools.chain(sample, rest), max(width, len(names))):
        place = places("line", [number for number, _ in rows])
        for number, row in rows if source.options.vector_columns is None else ():
            for name in row.keys() - known.keys():
                source.warn(f"left out of the vector: {quoted(name)}, which the first lines lack", f"line {number}")
        columns = {at: _field(source, rows, names[at]) for at in (id_at, *vector, bias_at) if at is not None}
        if not has_lists:
            values = np.hstack([_numbers(source, [[one] for one in columns[at]], names[at], 1, place) for at in vector])
        elif all(isinstance(one, str) for one in columns[vector[0]]):
            values = parse_lists(source, columns[vector[0]], width, place)
        else:
            values = _numbers(source, columns[vector[0]], names[vector[0]], width, place)
        bias = (
            None if bias_at is None else _numbers(source, [[one] for one in columns[bias_at]], names[bias_at], 1, place)
        )
        ids = None if id_at is None else _ids(source, columns[id_at], place)
        yield Batch(values, place, ids, None if bias is None else bias[:, 0])


def json_rows(source: Source, **options: Any) -> Iterator[tuple[int, Any]]:
    """Yield the number and the value of each line that is not blank. `options` go to the JSON decoder."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, **options)
    for number, line in numbered_lines(source):
        try:
            if line.strip():
                yield number, decoder.decode(line.removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            cause = f"is not valid JSON Lines, with one whole object on each line ({getattr(error, 'msg', error)})"
            raise source.error(cause, f"line {number}") from None


def _fields(source: Source, number: int, row: Any) -> dict[str, Any]:
    if isinstance(row, list) and not any(isinstance(one, list | dict) for one in row[:1]):
        return {"vector": row}
    if not isinstance(row, dict):
        raise source.error("is JSON, but not JSON Lines, with an object or a vector on each line", f"line {number}")
    return row


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a field is repeated")
    return fields


def _kind(values: list[Any]) -> Kind:
    """Judge a field from a sample. One value that fits is enough, so that the others are reported as faults."""
    types = set(map(type, values))
    if any(isinstance(one, list) and _NUMBERS & set(map(type, one)) for one in values):
        return "list"
    if types & _NUMBERS:
        return "number" if float in types else "integer"
    if types == {str}:
        return typed_text_kind(values)
    return "unreadable" if any(map(_holds_vector, values)) else "other" if values else "empty"


def _holds_vector(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list) and float in map(type, value):
        return True
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth < 8 and any(_holds_vector(one, depth + 1) for one in inner)


def _field(source: Source, rows: list[tuple[int, dict[str, Any]]], name: str) -> list[Any]:
    if None in (values := [row.get(name) for _, row in rows]):
        raise source.error(f"the field {quoted(name)} is missing or null", f"line {rows[values.index(None)][0]}")
    return values


def _numbers(source: Source, lists: list[Any], name: str, width: int, place: Place) -> Array:
    values = np.empty((len(lists), width))
    for row, items in enumerate(lists):
        if not isinstance(items, list) or len(items) != width:
            found = f"has {len(items):,} values, not {width:,}" if isinstance(items, list) else "is not a list"
            raise source.error(f"the field {quoted(name)} {found}", place(row))
        if not _NUMBERS.issuperset(map(type, items)):
            odd = json.dumps(next(one for one in items if type(one) not in _NUMBERS))
            raise source.error(f"the field {quoted(name)} holds {odd[:40]}, not a number", place(row))
        try:
            values[row] = items
        except OverflowError:
            raise source.error(f"the field {quoted(name)} holds a number too large for float32", place(row)) from None
    return values


def _ids(source: Source, values: list[Any], place: Place) -> Array:
    for row, one in enumerate(values):
        if one == "" or type(one) is not type(values[0]) or type(one) not in (str, int, float):
            raise source.error(
                f"the id is {json.dumps(one)[:40]}; ids must be all text or all whole numbers", place(row)
            )
    try:
        ids = np.array(values) if isinstance(values[0], float) else as_ids(values, "the field of ids")
    except InputError as error:
        raise source.error(str(error)) from None
    return checked_ids(source, ids, place)
