"""Give a column of attributes its type, once all of its cells have been read."""

import re
from typing import Any

import numpy as np

from softdraw._base.attributes import LARGEST_EXACT_INTEGER
from softdraw._base.types import Array
from softdraw._files.source import Place, Source, quoted
from softdraw._files.tables.cells import to_number

BOOLEANS = {"true": True, "false": False}
# How R, pandas, Excel and databases write a missing value. Among other text, these are text too.
NO_VALUE = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None", "\\N"}
# A zip code, a telephone number, or more digits than a float keeps. As numbers they would lose their spelling.
_CODE = re.compile(r"-?0\d.*|\+.*|-?\d{16,}")
_KINDS = {str: "text", bool: "a boolean", int: "a number", float: "a number"}


def attribute_column(source: Source, name: str, cells: list[Any], place: Place) -> Array:
    """Return a column in the form that `Vectors.attributes` describes. A missing cell is None."""
    if source.decimal is not None:
        cells = _parsed(cells, source.decimal)
    types = set(map(type, cells))
    if source.decimal is not None and str in types:
        _warn_of_spoilt_numbers(source, name, cells, source.decimal, place)
    _require_one_kind(source, name, cells, types - {type(None)}, place)
    if types == {bool}:
        return np.array(cells, bool)
    if types.isdisjoint((int, float)):
        return np.array(cells, object)
    if types == {int} and min(cells) >= -(2**63) and max(cells) < 2**63:
        return np.array(cells, np.int64)
    for row, cell in enumerate(cells):
        if type(cell) is int and abs(cell) > LARGEST_EXACT_INTEGER:
            raise source.error(
                f"column {quoted(name)} holds {cell}, which would be rounded; save it as text", place(row)
            )
    return np.array(cells, np.float64)


def exact_number(text: str, decimal: str = ".") -> int | float | None:
    """Return the number that text is, or None if it is anything else, such as a code with zeros in front."""
    number = None if _CODE.fullmatch(text) else to_number(text, decimal)
    if number is None or np.isnan(number):
        return None
    return int(text) if re.fullmatch(r"-?[0-9]+", text) else number


def _parsed(cells: list[Any], decimal: str) -> list[Any]:
    """Return cells of delimited text as booleans or as numbers if they all are that, and otherwise as they are."""
    texts = set(cells) - NO_VALUE - {None}
    if not texts:
        return cells
    if all(text.lower() in BOOLEANS for text in texts):
        return list(map({text: BOOLEANS[text.lower()] for text in texts}.get, cells))
    # Without a fraction anywhere in the column, 101,102 may as well be two codes.
    has_fractions = any(decimal in text for text in texts)
    numbers = {}
    for text in texts:
        numbers[text] = exact_number(text, decimal)
        if numbers[text] is None or (not has_fractions and _is_grouped(text, decimal)):
            return cells
    return list(map(numbers.get, cells))


def _warn_of_spoilt_numbers(source: Source, name: str, cells: list[Any], decimal: str, place: Place) -> None:
    """Say why a column that looks like numbers stayed text, as with $9.50 or #DIV/0!. Codes are meant to."""
    texts = set(cells) - NO_VALUE - {None}
    numbers = {text for text in texts if to_number(text.strip("$€£¥%"), decimal) is not None}
    if 2 * len(numbers) <= len(texts) or any(map(_CODE.fullmatch, numbers)):
        return
    for row, cell in enumerate(cells):
        if cell in texts and (to_number(cell, decimal) is None or _is_grouped(cell, decimal)):
            source.warn(f"kept column {quoted(name)} as text, since {quoted(cell)} is no plain number", place(row))
            return


def _is_grouped(number: str, decimal: str) -> bool:
    """Whether a number has its thousands set off, and no fraction."""
    return decimal not in number and bool(re.search(r"\d\W\d", number))


def _require_one_kind(source: Source, name: str, cells: list[Any], types: set[type], place: Place) -> None:
    kinds = {_KINDS.get(one) for one in types}
    if len(kinds) < 2 and None not in kinds:
        return
    first = next(cell for cell in cells if cell is not None)
    for row, cell in enumerate(cells):
        if cell is not None and type(cell) not in _KINDS:
            cause = f"holds a {type(cell).__name__}, but an attribute is text, a number or a boolean"
            raise source.error(f"column {quoted(name)} {cause}", place(row))
        if cell is not None and _KINDS[type(cell)] != _KINDS[type(first)]:
            cause = f"holds {quoted(cell)}, but its first value is {_KINDS[type(first)]}"
            raise source.error(f"column {quoted(name)} {cause}", place(row))
