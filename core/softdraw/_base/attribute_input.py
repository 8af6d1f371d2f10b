"""Check a user's `attributes` argument: a pandas, polars or Arrow table, or a mapping from names to columns."""

import datetime
import decimal
import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from softdraw._base.attributes import LARGEST_EXACT_INTEGER, Column, Kind, fits_float, narrowest, text_table
from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.labels import rows_in_id_order
from softdraw._base.validate import as_array

_WHAT_FITS = "an attribute holds one text, number or boolean for each item"
_FOR_DATES = "; give dates as numbers, such as days since 1970"


def as_columns(attributes: Any, ids: Any, features: Any, n_rows: int) -> dict[str, Column]:
    """Return checked columns in the order of the user's `ids`. Labels are matched as those of a bias are."""
    if isinstance(attributes, Mapping):
        names = list(attributes)
    elif hasattr(type(attributes), "columns"):
        names = list(attributes.column_names if hasattr(type(attributes), "column_names") else attributes.columns)
    else:
        raise InputError(f"attributes must be a data frame or a dict of columns, not a {type(attributes).__name__}")
    columns = {}
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"attributes must be named by text, but one is named {name!r}")
        if names.count(name) > 1:
            raise InputError(f"attributes has two columns named {name!r}")
        argument = f"attributes[{name!r}]"
        _, values = rows_in_id_order(ids, features, attributes[name], argument)
        columns[str(name)] = _column(values, argument, n_rows)
    return columns


def kind_of(value: Any) -> Kind | None:
    """Return the kind of attribute that holds a value; None if none does."""
    if type(value) in (int, float):
        return "number"
    if isinstance(value, str):
        return "text"
    if isinstance(value, bool | np.bool_):
        return "boolean"
    is_number = isinstance(value, numbers.Real | decimal.Decimal) and not isinstance(value, np.timedelta64)
    return "number" if is_number else None


def is_missing(value: Any) -> bool:
    """Say whether a value is None, NaN, or pandas' NA."""
    if isinstance(value, float | np.floating | decimal.Decimal):
        return math.isnan(value)
    return value is None or type(value).__name__ == "NAType"


def _column(values: Any, name: str, n_rows: int) -> Column:
    if isinstance(values, Mapping | set | frozenset):
        raise InputError(f"{name} must be in row order, as a list or an array is; a Series may go by id")
    if kind_of(values) or is_missing(values):  # one value for all the rows
        return _column([values], name, 1).take(np.zeros(n_rows, np.int64))
    if np.ma.isMaskedArray(values):
        values = values.tolist()
    if hasattr(values, "__array__"):
        array = _as_exact_array(values, name)
    elif isinstance(values, Iterable) and not isinstance(values, bytes):
        array = np.fromiter(values, object)
    else:
        raise InputError(f"{name} is {values!r}, but {_WHAT_FITS}")
    if array.shape != (n_rows,):
        raise InputError(f"{name} must have shape ({n_rows},), one value an item, not {array.shape}")

    if array.dtype.kind in "OUT":
        return _from_objects(array.tolist(), name)
    if array.dtype.kind == "b":
        return Column("boolean", array.copy())
    if array.dtype.kind in "iu":
        return Column("number", narrowest(array))
    if array.dtype.kind != "f":
        hint = _FOR_DATES if array.dtype.kind in "mM" else ""
        raise InputError(f"{name} holds {array.dtype}, but {_WHAT_FITS}{hint}")
    present = ~np.isnan(array)
    floats = array[present].astype(np.float32 if array.itemsize <= 4 else np.float64)
    return _spread(Column("number", floats), present)


def _as_exact_array(values: Any, name: str) -> Any:
    """NumPy turns a table's integers into floats if some are missing, which would round large ones."""
    array = as_array(values, name)
    if array.dtype.kind == "f" and (np.abs(array) >= LARGEST_EXACT_INTEGER).any():
        for method in ("to_pylist", "to_list"):
            if hasattr(values, method):
                return np.fromiter(getattr(values, method)(), object)
    return array


def _from_objects(values: list[Any], name: str) -> Column:
    has_only_text = set(map(type, values)) == {str}
    present = np.ones(len(values), bool) if has_only_text else np.array([not is_missing(one) for one in values], bool)
    given = values if has_only_text else [one for one, is_present in zip(values, present, strict=True) if is_present]
    if not given:
        return Column.missing(len(values))
    kind = kind_of(given[0])
    for one in {type(one): one for one in given}.values():
        if kind_of(one) is None:
            hint = _FOR_DATES if isinstance(one, datetime.date | datetime.timedelta) else ""
            raise InputError(f"{name} holds {one!r}, but {_WHAT_FITS}{hint}")
        if kind_of(one) != kind:
            raise InputError(f"{name} holds both {given[0]!r} and {one!r}: make it all text, numbers or booleans")

    if kind == "text":
        places: dict[str, int] = {}
        codes = [places.setdefault(one, len(places)) for one in as_ids(given, name).tolist()]
        column = Column("text", narrowest(np.array(codes)), texts=text_table(np.array(list(places), object)))
    elif kind == "boolean":
        column = Column("boolean", np.array(given, bool))
    else:
        column = Column("number", _numbers(given, name))
    return _spread(column, present)


def _numbers(values: list[Any], name: str) -> Any:
    integers = as_ids([one for one in values if isinstance(one, int | np.integer)], name)
    if len(integers) == len(values):
        return narrowest(integers)
    if not fits_float(integers, np.float64):
        raise InputError(f"{name} mixes floats with integers too large for a float to hold; keep it as text")
    return np.array(values, np.float32 if set(map(type, values)) == {np.float32} else np.float64)


def _spread(column: Column, present: Any) -> Column:
    """Return a column with these values in the rows that are `present`, and none in the others."""
    if present.all():
        return column
    if not present.any():
        return Column.missing(len(present))
    data = np.zeros(len(present), column.data.dtype)
    data[present] = column.data
    return Column(column.kind, data, present, column.texts)
