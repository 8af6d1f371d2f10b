"""What the cells of a text table hold, and whole vectors written in one cell."""

import re
from collections.abc import Sequence

import numpy as np

from softdraw._base.types import Float64
from softdraw._files.columns import Kind
from softdraw._files.numbers import is_integer, is_number, parse_block, parse_cells
from softdraw._files.rows import Place
from softdraw._files.source import Source, quoted

# As JSON, Python, NumPy, PyTorch and PostgreSQL print a vector.
_BRACKETED = re.compile(r"(?:(?:np\.)?array|tensor)\(\[(.*)\][^\[\]]*\)|\[(.*)\]|\((.*)\)|\{(.*)\}", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"np\.(?:float|int)\d+\(([^()]*)\)")
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-", "?"}
_NOT_FINITE = {"nan", "inf", "infinity"}
# Zeros in front, or more digits than a float keeps: a code, not a quantity.
_CODE = re.compile(r"0\d+|\d{16,}", re.ASCII)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_fraction(cell: str) -> bool:
    """Whether a cell is a finite number that is not written as a whole one."""
    return is_number(cell) and not is_integer(cell) and cell.strip().lstrip("+-").lower() not in _NOT_FINITE


def is_list(cell: str) -> bool:
    """Whether a cell seems to be a vector. Only its start is judged, so that a fault further on is reported."""
    cell = cell.strip()
    if not re.match(r"[-+−.\d\[({]|array|tensor|np\.", cell) or is_number(cell):
        return False
    items = list_items(cell)[:2]
    return len(items) >= (1 if _BRACKETED.fullmatch(cell) else 2) and all(map(is_number, items))


def is_value(cell: str) -> bool:
    return is_number(cell) or is_list(cell)


def kind_of(cells: Sequence[str]) -> Kind:
    """Judge a column from a sample, by majority: one bad cell must not turn a column of values into ignored text."""
    filled = [cell.strip() for cell in cells if cell.strip()]
    if not filled:
        return "empty"
    known = [cell for cell in filled if not is_missing(cell)] or filled
    if 2 * sum(map(is_list, known)) >= len(known):
        return "list"
    if 2 * sum(map(is_fraction, known)) > len(known):
        return "number"
    if not all(map(is_number, filled)) or any(map(_CODE.fullmatch, filled)):
        return "text"
    return "integer" if all(map(is_integer, filled)) else "number"


def is_half_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(is_number(cell) and not _CODE.fullmatch(cell) for cell in cells) >= len(cells)


def list_items(cell: str) -> list[str]:
    text = _list_text(cell)
    return text.split("," if "," in text else None)


def parse_lists(source: Source, cells: Sequence[str], width: int, place: Place) -> Float64:
    """Return the vectors written in `cells`, which must each have `width` values."""
    texts = [_list_text(cell) for cell in cells]
    values = parse_block(texts, "," if "," in texts[0] else None, width)
    if values is not None:
        return values
    rows = []
    for row, cell in enumerate(cells):
        items = list_items(cell)
        if "..." in (item.strip() for item in items):
            raise source.error("the vector was shortened with '...' when it was saved, so values are lost", place(row))
        if len(items) != width:
            raise source.error(f"the vector {quoted(cell)} has {len(items):,} values, not {width:,}", place(row))
        rows.append(parse_cells(source, items, ".", place(row)))
    return np.array(rows)


def _list_text(cell: str) -> str:
    """Return a vector's values, with decimal points, between commas or spaces."""
    text = cell.strip()
    if match := _BRACKETED.fullmatch(text):
        text = match[match.lastindex or 0]
    if "(" in text:
        text = _NUMPY_SCALAR.sub(r"\1", text)
    if ";" in text:
        text = text.replace(",", ".").replace(";", ",")
    return text.replace("\n", " ").strip().removesuffix(",")
