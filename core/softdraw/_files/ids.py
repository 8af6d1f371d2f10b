"""Ids as files store them, made into text or 64-bit integers."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array
from softdraw._files import limits
from softdraw._files.source import Place, Source, quoted

# Not 7.000, which may be seven thousand.
_WITH_ZEROS = re.compile(r"(-?\d{1,15})[.,](?!000$)0+", re.ASCII)
_WITH_EXPONENT = re.compile(r"-?\d(?:\.(\d+))?e\+(\d\d?)", re.ASCII | re.IGNORECASE)
_EXACT_IN_FLOAT64 = 2**53


def plain_number(text: str) -> str:
    """Return "7" for a whole number that was written as a float, such as "7.0" or "7.00e+00". Other text is kept.

    So is a number that may have lost digits, such as a spreadsheet's "1.23E+11".
    """
    if match := _WITH_ZEROS.fullmatch(text):
        return match[1]
    match = _WITH_EXPONENT.fullmatch(text)
    if match and len(match[1] or "") >= int(match[2]) and _is_exactly_whole(float(text)):
        return str(int(float(text)))
    return text


def could_be_ids(sample: Sequence[Any]) -> bool:
    """Whether some numbers, which may be text, are distinct, whole and not negative."""
    texts = [plain_number(str(one)) for one in sample]
    return all(text.isdecimal() for text in texts) and len(set(texts)) == len(texts) > 0


def text_ids(source: Source, ids: Sequence[str], place: Place) -> Array:
    if max(map(len, ids), default=0) > limits.MAX_ID_LENGTH:
        row = ids.index(max(ids, key=len))
        raise source.error(f"the id is past the limit of {limits.MAX_ID_LENGTH:,} characters", place(row))
    return np.array(ids, dtype=object)


def value_ids(source: Source, values: Sequence[Any], place: Place, *, as_text: bool = False) -> Array:
    """Return Python values as ids. They must be all text or all whole numbers, unless `as_text` makes them so."""
    ids: list[Any] = []
    for row, value in enumerate(values):
        one = int(value) if isinstance(value, float) and _is_exactly_whole(value) else value
        ids.append(str(one) if as_text else one)
        if one == "" or type(one) not in (str, int) or type(ids[-1]) is not type(ids[0]):
            shown = json.dumps(value, default=str)[:40]
            raise source.error(f"the id is {shown}; ids must be all text or all whole numbers", place(row))
    if ids and isinstance(ids[0], str):
        return text_ids(source, ids, place)
    try:
        return as_ids(ids, "the field of ids")
    except InputError as error:
        raise source.error(str(error)) from None


def array_ids(source: Source, values: Array, place: Place) -> Array:
    """Return a stored array as ids. Floats pass only while they are whole and were stored exactly."""
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            most = np.float64(2.0 ** min(63, np.finfo(values.dtype).nmant + 1))
            for row in np.flatnonzero(~((values == np.floor(values)) & (np.abs(values) < most))).tolist():
                if np.isnan(values[row]):
                    raise source.error("the id is missing (NaN)", place(row))
                cause = f"the id {values[row]} is not a whole number that {values.dtype} keeps exactly"
                raise source.error(cause, place(row))
        return values.astype(np.int64)
    if values.dtype.kind in "iu":
        return as_ids(values)
    if values.dtype.kind == "U":  # NumPy builds broken strings from code points that do not exist
        for at in np.flatnonzero(np.ascontiguousarray(values).view(values.dtype.byteorder + "u4") > 0x10FFFF):
            raise source.error("the id is not valid Unicode", place(4 * int(at) // values.itemsize))
    ids = values.tolist()
    if set(map(type, ids)) == {str}:
        return text_ids(source, ids, place)
    for row, one in enumerate(ids):
        if not isinstance(one, str | bytes):
            raise source.error(f"an id must be text or a whole number, not {type(one).__name__}", place(row))
        try:
            ids[row] = one if isinstance(one, str) else one.decode()
        except UnicodeDecodeError:
            raise source.error(f"the id {quoted(one[:40])} is not valid UTF-8", place(row)) from None
    return text_ids(source, ids, place)


def _is_exactly_whole(value: float) -> bool:
    return value.is_integer() and abs(value) < _EXACT_IN_FLOAT64
