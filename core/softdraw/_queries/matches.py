"""Check a `match`, and find the rows whose attributes pass it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.attribute_input import is_missing, kind_of
from softdraw._base.attributes import KIND_NAMES, Attributes, Column
from softdraw._base.errors import InputError
from softdraw._base.labels import Labels, in_query_order
from softdraw._base.types import Array
from softdraw._queries.filters import is_collection

# Up to this many values, comparing a column with each in turn is quicker than `np.isin`.
_MOST_COMPARED = 8


class Requirement(NamedTuple):
    """One attribute must have one of the `values`; or, if those are None, be from `least` to `greatest`."""

    name: str
    values: tuple[Any, ...] | None
    least: float = -math.inf
    greatest: float = math.inf


Match = tuple[Requirement, ...]
"""All that must hold. It has only plain values, so it outlasts a catalogue's changes."""


def as_matches(values: Any, n_queries: int, query_labels: Labels, attributes: Attributes) -> Sequence[Match]:
    """Return one match for all queries, or one for each."""
    if isinstance(values, Mapping):
        return [as_match(values, "match", attributes)]
    values = in_query_order(values, "match", n_queries, query_labels)
    entries = list(values) if is_collection(values) else [values]
    for at, one in enumerate(entries):
        if one is not None and is_missing(one):
            raise InputError(f"match for query {at} is {one!r}: give it a mapping, or None to allow every item")
    if len(entries) != n_queries or not all(one is None or isinstance(one, Mapping) for one in entries):
        raise InputError(
            f'match must be one mapping, such as {{"brand": "a"}}, or a list of {n_queries}, one for each query'
        )
    return [as_match(one or {}, f"match for query {at}", attributes) for at, one in enumerate(entries)]


def as_match(mapping: Any, argument: str, attributes: Attributes) -> Match:
    """Check one mapping from attributes to what they must be."""
    if not isinstance(mapping, Mapping):
        raise InputError(f'{argument} must be a mapping, such as {{"brand": "a"}}, not {mapping!r}')
    requirements = [_requirement(name, wanted, argument, attributes) for name, wanted in mapping.items()]
    return tuple(sorted(requirements, key=lambda one: one.name))


def passes(match: Match, attributes: Attributes) -> Array:
    """Mark the rows that pass a match, which has at least one requirement."""
    marks = None
    for requirement in match:
        own = _meets(requirement, attributes.columns[requirement.name])
        marks = own if marks is None else np.logical_and(marks, own, out=marks)
    assert marks is not None
    return marks


def _requirement(name: Any, wanted: Any, argument: str, attributes: Attributes) -> Requirement:
    column = attributes.column(name, argument)

    def checked(value: Any) -> Any:
        if is_missing(value):
            raise InputError(f"{argument} gives {value!r} for {name!r}, but a missing value matches nothing")
        kind = kind_of(value)
        if kind is None or column.kind not in (None, kind):
            raise InputError(
                f"{argument} gives {value!r} for {name!r}, which holds {KIND_NAMES[column.kind]}: "
                f"{attributes.listing()}"
            )
        return _plain(value)

    if not isinstance(wanted, slice):
        if isinstance(wanted, Mapping):
            raise InputError(f"{argument} gives a dict for {name!r}: give a value, a list of values, or a slice")
        if isinstance(wanted, tuple) and len(wanted) == 2 and column.kind == "number":
            raise InputError(
                f"{argument} gives {wanted} for {name!r}, which may be a range or two values: write slice{wanted} or "
                f"{list(wanted)}"
            )
        values = wanted if is_collection(wanted) else [wanted.item() if type(wanted) is np.ndarray else wanted]
        return Requirement(name, tuple(sorted({checked(one) for one in values}, key=repr)))

    ends = [end for end in (wanted.start, wanted.stop) if end is not None]
    if column.kind not in (None, "number") or any(kind_of(end) != "number" for end in ends) or wanted.step is not None:
        raise InputError(
            f"{argument} gives {wanted} for {name!r}, but a slice takes two numbers or None, and an attribute that "
            f"holds numbers: {attributes.listing()}"
        )
    least = -math.inf if wanted.start is None else checked(wanted.start)
    greatest = math.inf if wanted.stop is None else checked(wanted.stop)
    if least > greatest:
        raise InputError(f"{argument} gives {wanted} for {name!r}, which runs backwards")
    return Requirement(name, None, least, greatest)


def _plain(value: Any) -> Any:
    """Return a checked value as Python's own type, and a whole number as an int, so that equal values are one."""
    if isinstance(value, str):
        return "".join(value)  # not str(value), which for a member of an Enum is its name
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    return int(value) if float(value).is_integer() else float(value)


def _meets(requirement: Requirement, column: Column) -> Array:
    data = column.data
    if requirement.values is not None:
        marks = _is_one_of(data, _as_data(requirement.values, column))
    elif column.kind == "number":
        marks = data >= _comparable(requirement.least, data, math.ceil)
        marks &= data <= _comparable(requirement.greatest, data, math.floor)
    else:
        marks = np.zeros(len(data), bool)
    if column.present is not None:
        marks &= column.present
    return marks


def _as_data(values: tuple[Any, ...], column: Column) -> list[Any]:
    """Return what `column.data` would hold for the values, leaving out those that it cannot hold."""
    # A view's match may have been checked while the column had no values, and so no kind.
    values = tuple(one for one in values if kind_of(one) == column.kind)
    if column.kind == "text":
        return [code for code in column.texts.find(np.array(values, object)).tolist() if code >= 0]
    if column.data.dtype.kind in "iu":
        limits = np.iinfo(column.data.dtype)
        return [one for one in values if isinstance(one, int) and limits.min <= one <= limits.max]
    return [_comparable(one, column.data, math.floor) for one in values]


def _comparable(number: Any, data: Array, to_integer: Any) -> Any:
    """Return a number in a form that compares with `data` quickly, and as the user means: 19.99 is float32's 19.99."""
    if data.dtype.kind in "iu" and isinstance(number, float):
        return to_integer(min(max(number, -(2.0**65)), 2.0**65))
    if data.dtype.kind == "f" and abs(number) > float(np.finfo(data.dtype).max):
        return math.inf if number > 0 else -math.inf
    return number


def _is_one_of(data: Array, values: list[Any]) -> Array:
    if len(values) > _MOST_COMPARED:
        return np.isin(data, np.array(values, data.dtype))
    marks = data == values[0] if values else np.zeros(len(data), bool)
    for one in values[1:]:
        marks |= data == one
    return np.asarray(marks)
