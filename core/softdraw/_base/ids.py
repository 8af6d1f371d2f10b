"""The ids of a catalogue's rows, and the way back from an id to its row."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.lazy import cached
from softdraw._base.types import Array, Int64
from softdraw._base.validate import as_array, read_only


def as_ids(values: Any, name: str = "ids", *, padded: bool = False) -> Array:
    """Return ids of any shape as int64 (uint64 if they need it), or as an object array of str.

    Text and lists are never left to NumPy, which would turn [1, "a"] into text and drop a string's trailing NULs.
    With `padded`, None is allowed, and becomes the `padding` of the others' type.
    """
    if type(values) is np.ndarray and values.dtype == np.int64:
        return values
    if isinstance(values, Mapping):  # iterating over it gives its keys, whatever their values say
        raise InputError(f"{name} is a dict, whose values would be ignored: give a list of the ids that you mean")
    refuse_counts(values, name)
    if isinstance(values, str):
        ids = np.empty((), object)
        ids[()] = values
    elif not hasattr(values, "__array__") and isinstance(values, Iterable) and not isinstance(values, bytes):
        values = list(values)
        ids = _objects(values, name) if values else np.empty(0, np.int64)
    else:
        ids = as_array(values, name)
    if ids.size == 0:
        return np.empty(ids.shape, np.int64)
    kind = ids.dtype.kind
    if kind in "UT":
        return ids.astype(object)
    if kind == "O":
        return _with_padding(ids, name) if padded and None in ids.ravel().tolist() else _narrow(ids, name)
    if kind == "f" and np.isnan(ids).any():  # as NumPy shows a null among integers
        raise InputError(f"{name} has a missing value in row {int(np.isnan(ids).argmax())}")
    if kind not in "iu":
        raise InputError(f"{name} must hold strings or integers, not {ids.dtype}")
    return ids.astype(np.uint64 if kind == "u" and int(ids.max()) >= 2**63 else np.int64, copy=False)


def refuse_counts(values: Any, name: str) -> None:
    """Refuse what pandas' `value_counts` gives, whose numbers would be taken for ids."""
    if hasattr(values, "value_counts") and getattr(values, "name", None) == "count":
        raise InputError(f"{name} holds counts, as from value_counts(): the ids are its index")


def padding(id_type: np.dtype[Any]) -> int | None:
    """Return what fills the empty slots of a slate. Unlike −1, it cannot index an array by mistake."""
    return None if id_type.kind == "O" else 2**64 - 1 if id_type.kind == "u" else -(2**63)


def is_padding(ids: Array) -> Array:
    return np.asarray(np.equal(ids, padding(ids.dtype)), bool)  # type: ignore[arg-type]


def _with_padding(ids: Array, name: str) -> Array:
    real = ~is_padding(ids)
    narrowed = _narrow(ids[real], name)
    filled = np.full(ids.shape, padding(narrowed.dtype), narrowed.dtype)
    filled[real] = narrowed
    return filled


def _objects(values: list[Any], name: str) -> Array:
    try:
        return np.array(values, dtype=object)
    except TypeError as error:  # as for a tensor that is not on the CPU
        raise InputError(f"{name} holds something that NumPy cannot read: {error}") from None
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array: {error}") from None


def _narrow(ids: Array, name: str) -> Array:
    flat = ids.ravel().tolist()
    kinds = set(map(type, flat))
    if all(issubclass(kind, str) for kind in kinds):
        # Not str(one), which for a member of an Enum is its name.
        return ids if kinds == {str} else np.array(["".join(one) for one in flat], dtype=object).reshape(ids.shape)
    if not all(_is_integer(kind) for kind in kinds):
        fits = (lambda kind: issubclass(kind, str)) if isinstance(flat[0], str) else _is_integer
        row = next(row for row, one in enumerate(flat) if not fits(type(one)))
        raise InputError(f"{name} must be all strings or all integers, but row {row} is {flat[row]!r}")
    for dtype in (np.int64, np.uint64):
        try:
            return np.array(flat if kinds == {int} else [int(one) for one in flat], dtype).reshape(ids.shape)
        except OverflowError:
            continue
    raise InputError(f"{name} holds integers that do not fit in 64 bits; pass them as strings")


def _is_integer(kind: type) -> bool:
    return issubclass(kind, int | np.integer) and kind is not bool


class IdTable:
    """An immutable list of distinct ids. With `values` None, the ids are the row numbers."""

    text_hashes: Array | None = None
    """Kept here by `fingerprints.py`, since encoding the ids again would take longer than a change of their biases."""

    def __init__(self, n_rows: int, values: Array | None = None) -> None:
        self.n_rows = n_rows
        self.values = values
        self.is_text = values is not None and values.dtype.kind not in "iu"

    @classmethod
    def checked(cls, ids: Any, n_rows: int, name: str = "ids") -> "IdTable":
        """Return the table for a user's `ids` argument."""
        if ids is None:
            return cls(n_rows)
        if isinstance(ids, set | frozenset):
            raise InputError(f"{name} must be in row order, which a set does not have")
        values = as_ids(ids, name)
        if values.shape != (n_rows,):
            raise InputError(f"{name} must have shape ({n_rows},), one id a row, not {values.shape}")
        table = cls(n_rows, read_only(values.copy()))
        first = table.find(values)
        if (repeats := np.flatnonzero(first != np.arange(n_rows))).size:
            row = repeats[0]
            raise InputError(f"{name} row {row} repeats {values[row : row + 1].item()!r}, the id of row {first[row]}")
        return table

    @property
    def are_row_numbers(self) -> bool:
        return not self.is_text and self.values is None  # in this order, since stored text is decoded when it is read

    def prepared(self) -> "IdTable":
        """Make what a lookup needs now, and not in the first request."""
        self.find(self.take(np.arange(min(self.n_rows, 1))))
        return self

    def take(self, rows: Int64) -> Array:
        """Return the ids of `rows`."""
        return rows if self.values is None else self.values[rows]

    def find(self, ids: Array) -> Int64:
        """Return the row of each of `ids`, which come from `as_ids`; −1 for one that is not here."""
        if ids.size == 0 or self.n_rows == 0 or (ids.dtype.kind == "O") != self.is_text:
            return np.full(ids.shape, -1)
        if self.values is None:
            rows = ids.astype(np.int64)
            rows[rows.view(np.uint64) >= self.n_rows] = -1  # which a negative number is too, seen as unsigned
            return rows
        if self.is_text:
            row_of = self._text_rows.get
            return np.array([row_of(one, -1) for one in ids.ravel().tolist()], np.int64).reshape(ids.shape)
        order, ascending = self._sorted
        wanted = ids.astype(ascending.dtype, copy=False)
        places = np.minimum(ascending.searchsorted(wanted), self.n_rows - 1)
        return np.where((ascending[places] == wanted) & ((wanted < 0) == (ids < 0)), order[places], -1)

    def rows(self, ids: Any, name: str = "ids") -> Int64:
        """Return the row of each id in a user's argument. An unknown id is an error."""
        wanted = as_ids(ids, name)
        return require_known(self.find(wanted), wanted, name)

    @cached
    def _text_rows(self) -> dict[str, int]:
        assert self.values is not None
        return dict(zip(self.values.tolist()[::-1], range(self.n_rows - 1, -1, -1), strict=True))

    @cached
    def _sorted(self) -> tuple[Int64, Array]:
        assert self.values is not None
        order = np.argsort(self.values, kind="stable")
        return order, self.values[order]


def require_known(rows: Int64, ids: Array, name: str, *, padded: bool = False) -> Int64:
    """Return `rows`, unless one of them is −1: then name its id in an error. With `padded`, padding may be −1."""
    if rows.size and rows.flat[rows.argmin()] < 0 and (unknown := (rows < 0) & ~(is_padding(ids) & padded)).any():
        raise InputError(f"{name} holds {ids.ravel().item(int(unknown.argmax()))!r}, which is not an id in the model")
    return rows


def require_kind(ids: Array, is_text: bool, name: str) -> None:
    """Refuse text for a model of integer ids, and the reverse. Ignoring them all as unknown would hide the mistake."""
    if (ids.dtype.kind == "O") != is_text and (real := ids[~is_padding(ids)]).size:
        kind = "strings" if is_text else "integers"
        raise InputError(f"{name} holds {real.item(0)!r}, which is not an id in the model: its ids are {kind}")


def join_ids(first: Array, second: Array) -> Array:
    """Concatenate ids. NumPy alone would make floats of int64 beside uint64."""
    if not len(first) or not len(second):
        return first if len(first) else second
    if first.dtype == second.dtype:
        return np.concatenate([first, second])
    return as_ids(np.concatenate([first.astype(object), second.astype(object)]))
