"""Columns of text, numbers and booleans that a model keeps beside its items. Immutable: a change makes new ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Literal, TypeAlias

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable, join_ids
from softdraw._base.lazy import cached
from softdraw._base.types import Array, Int64
from softdraw._base.validate import read_only

Kind: TypeAlias = Literal["text", "number", "boolean"]
KIND_NAMES = {"text": "text", "number": "numbers", "boolean": "booleans", None: "no values"}
LARGEST_EXACT_INTEGER = 2**53
"""float64 holds every integer up to this."""

_NO_TEXTS = IdTable(0, np.empty(0, object))
_INTEGER_TYPES = (np.int8, np.int16, np.int32, np.int64, np.uint64)
# The rows of at most this many groups are remembered, so that a column of distinct values costs no more than others.
_MOST_REMEMBERED_GROUPS = 1 << 16


@dataclass(frozen=True, eq=False)
class Column:
    """One attribute of every row.

    Attributes
    ----------
    kind
        None if no row has ever had a value.
    data
        The numbers or the booleans; for text, each row's place in `texts`. Integers have the narrowest type that holds
        them, since a filter reads them all. Where a value is missing, this means nothing.
    present
        Marks the rows that have a value; None if all do.
    """

    kind: Kind | None
    data: Array
    present: Array | None = None
    texts: IdTable = _NO_TEXTS
    _groups: dict[Any, Int64] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def missing(cls, n_rows: int) -> "Column":
        return cls(None, np.zeros(n_rows, np.int8), np.zeros(n_rows, bool))

    def __len__(self) -> int:
        return len(self.data)

    def has_value(self) -> Array:
        return np.ones(len(self), bool) if self.present is None else self.present

    def take(self, rows: Array) -> "Column":
        return replace(self, data=self.data[rows], present=None if self.present is None else self.present[rows])

    def group_of(self, row: int) -> Any:
        """Return a key that is equal for rows with equal values; None if the row has no value."""
        return self.data.item(row) if self.present is None or self.present.item(row) else None

    def rows_in_group(self, key: Any) -> Int64:
        """Return the rows, in order and read-only, for which `group_of` gives `key`."""
        rows = self._groups.get(key)
        if rows is None:
            rows = np.flatnonzero(self.data == key)
            rows = read_only(rows if self.present is None else rows[self.present[rows]])
            if len(self._groups) < _MOST_REMEMBERED_GROUPS:
                self._groups[key] = rows
        return rows

    @cached
    def group_numbers(self) -> Int64:
        """Each row's group as a number from 0 up, with no gaps; −1 where the value is missing."""
        present = self.has_value()
        numbers = np.full(len(self), -1)
        numbers[present] = np.unique(self.data[present], return_inverse=True)[1]
        return numbers

    def values(self) -> Array:
        """Return the values as a user sees them: a missing number is NaN, and any other missing value is None."""
        present = self.has_value()
        values = self.data
        if self.kind == "text":
            values = np.full(len(self), None, object)
            values[present] = self.texts.take(self.data[present].astype(np.int64))
            return read_only(values)
        if values.dtype.kind == "i":
            values = values.astype(np.int64)
        if present.all():
            return read_only(values)
        if self.kind != "boolean" and fits_float(values, np.float64):
            return read_only(np.where(present, values, np.nan))
        return read_only(np.where(present, values.astype(object), None))  # type: ignore[call-overload]

    def without_unused_texts(self) -> "Column":
        if self.kind != "text":
            return self
        used = np.unique(self.data[self.has_value()]).astype(np.int64)
        return replace(self, data=narrowest(used.searchsorted(self.data)), texts=text_table(self.texts.take(used)))

    def assigned(self, rows: Int64, new: "Column", n_rows: int, name: str) -> "Column":
        """Return a column of `n_rows` that starts as this one, and has the values `new` at `rows`."""
        kind = self.kind or new.kind
        if new.kind not in (None, kind):
            raise InputError(f"the attribute {name!r} holds {KIND_NAMES[kind]}, but was given {KIND_NAMES[new.kind]}")
        texts = self.texts
        new_data = new.data
        if new.kind == "text":
            texts, places = _with_texts(texts, new.texts)
            new_data = narrowest(places[new.data])
        if self.kind is None or new.kind is None:
            data_type = self.data.dtype if new.kind is None else new_data.dtype
        else:
            data_type = _common_type(self.data, new_data, name)
        data = np.zeros(n_rows, data_type)
        data[: len(self)] = self.data
        data[rows] = new_data
        present = np.zeros(n_rows, bool)
        present[: len(self)] = self.has_value()
        present[rows] = new.has_value()
        return Column(kind, data, None if present.all() else present, texts)


@dataclass(frozen=True, eq=False)
class Attributes:
    """A catalogue's columns by name, each with an entry for every row.

    Attributes
    ----------
    digest
        What the current items' values add to the catalogue's sum of hashes.
    """

    columns: Mapping[str, Column]
    digest: int = 0

    def take(self, rows: Array) -> "Attributes":
        return Attributes({name: column.take(rows) for name, column in self.columns.items()}, self.digest)

    def values(self) -> Mapping[str, Array]:
        """Return the columns as a user sees them, read-only."""
        return MappingProxyType({name: column.values() for name, column in self.columns.items()})

    def column(self, name: Any, argument: str) -> Column:
        """Return the column that a user's argument names."""
        if isinstance(name, str) and name in self.columns:
            return self.columns[name]
        raise InputError(f"{argument} names {name!r}, which is not an attribute: {self.listing()}")

    def listing(self) -> str:
        """Say what attributes there are, for an error."""
        if not self.columns:
            return "the model has none, and LogLinear(attributes=...) gives it some"
        described = [f"{name!r} ({KIND_NAMES[column.kind]})" for name, column in self.columns.items()]
        return f"the model has {', '.join(described)}"


NO_ATTRIBUTES = Attributes({})


def narrowest(integers: Array) -> Array:
    """Return a copy of int64 or uint64 integers, in the smallest type that holds them."""
    return integers.astype(_integer_type(int(integers.min(initial=0)), int(integers.max(initial=0))))


def fits_float(numbers: Array, float_type: Any) -> bool:
    """Say whether `float_type` holds these numbers: floats to its precision, and integers exactly."""
    if numbers.dtype.kind == "f":
        return bool(np.abs(numbers[np.isfinite(numbers)]).max(initial=0) <= np.finfo(float_type).max)
    largest = max(-int(numbers.min(initial=0)), int(numbers.max(initial=0)))
    return bool(largest <= 2 ** (np.finfo(float_type).nmant + 1))


def text_table(texts: Array) -> IdTable:
    return IdTable(len(texts), texts.astype(object, copy=False))


def _integer_type(least: int, greatest: int) -> Any:
    """Return the smallest type for this range; None if there is none."""
    for one in _INTEGER_TYPES:
        if np.iinfo(one).min <= least and greatest <= np.iinfo(one).max:
            return one
    return None


def _with_texts(old: IdTable, new: IdTable) -> tuple[IdTable, Int64]:
    """Return a table that has both tables' texts, with the old ones in their places; and the place of each new one."""
    wanted = new.take(np.arange(new.n_rows))
    places = old.find(wanted)
    is_new = places < 0
    if not is_new.any():
        return old, places
    places[is_new] = old.n_rows + np.arange(np.count_nonzero(is_new))
    return text_table(join_ids(old.take(np.arange(old.n_rows)), wanted[is_new])), places


def _common_type(old: Array, new: Array, name: str) -> Any:
    """Return the type for a column's old values and its new ones.

    A float32 column stays so if it can. In float64, its 19.99 would no longer equal the 19.99 of a filter.
    """
    if old.dtype == new.dtype:
        return old.dtype
    if "f" not in (old.dtype.kind, new.dtype.kind):
        ends = [int(end) for data in (old, new) for end in (data.min(initial=0), data.max(initial=0))]
        candidates = [_integer_type(min(ends), max(ends))]
    else:
        has_float32 = old.dtype == np.float32 or (old.dtype.kind != "f" and new.dtype == np.float32)
        floats = [np.float32, np.float64] if has_float32 else [np.float64]
        candidates = [one for one in floats if all(data.dtype == one or fits_float(data, one) for data in (old, new))]
    if not candidates or candidates[0] is None:
        raise InputError(f"no type holds both the old and the new numbers of the attribute {name!r}; keep it as text")
    return candidates[0]
