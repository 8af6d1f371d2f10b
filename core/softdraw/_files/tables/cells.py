"""Numbers and whole vectors written as text. NumPy parses tidy blocks; only the rest is looked at cell by cell."""

import re
from collections.abc import Sequence

import numpy as np

from softdraw._base.types import Float64
from softdraw._files.columns import Kind
from softdraw._files.source import Place, Source, quoted

_PLAIN = re.compile(r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf|infinity)", re.ASCII | re.IGNORECASE)
# Digits in groups of three, for each decimal mark.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:[,'’ \xa0\u202f]\d{3})+(?:\.\d*)?", re.ASCII),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:[.'’ \xa0\u202f]\d{3})+(?:,\d*)?", re.ASCII),
}
# As JSON, Python, NumPy, PyTorch and PostgreSQL print a vector.
_BRACKETED = re.compile(r"(?:(?:np\.)?array|tensor)\(\[(.*)\][^\[\]]*\)|\[(.*)\]|\((.*)\)|\{(.*)\}", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"np\.(?:float|int)\d+\(([^()]*)\)")
# Zeros in front, or more digits than a float keeps: a code, not a quantity.
_CODE = re.compile(r"0\d+|\d{16,}", re.ASCII)
# Fractions with only a few marks between them, or a bracket before a number.
_NEARLY_LIST = re.compile(r"(?<![\d.])\d*\.\d+(?:e[-+]?\d+)?[^\w.]{1,4}\d*\.\d+(?![\d.])|^\[[\[\s]*-?\d*\.\d")
# A sparse vector, as pgvector or LIBSVM writes it.
SPARSE = re.compile(r"\{(?:\d+:[-+\d.e]+,? ?)*\}/\d+|\{?\d+:[-+\d.e]+(?:[, ]+\d+:[-+\d.e]+)+\}?")
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-", "?"}


def to_number(cell: str, decimal: str = ".") -> float | None:
    """Return the value of a cell, or None. Stricter than `float`, which also takes "1_0"."""
    cell = cell.strip().replace("−", "-")
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-+\d{decimal}]", "", cell)
    elif decimal == "," and "." in cell:
        return None
    return float(cell) if _PLAIN.fullmatch(cell := cell.replace(decimal, ".")) else None


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return bool(_PLAIN.fullmatch(cell)) or to_number(cell) is not None or to_number(cell, ",") is not None


def is_integer(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9]+", cell.strip()))


def is_fraction(cell: str) -> bool:
    """Whether a cell is a finite number that is not written as a whole one."""
    return is_number(cell) and not is_integer(cell) and "n" not in cell.lower()


def is_list(cell: str) -> bool:
    """Whether a cell seems to be a vector. Only its start is judged, so that a fault further on is reported."""
    if not re.match(r"[-+−.\d\[({]|array|tensor|np\.", cell := cell.strip()) or is_number(cell):
        return False
    items = list_items(cell)[:2]
    return len(items) >= (1 if _BRACKETED.fullmatch(cell) else 2) and all(map(is_number, items))


def is_value(cell: str) -> bool:
    return is_number(cell) or is_list(cell)


def kind_of(cells: Sequence[str], *, may_be_id: bool = True) -> Kind:
    """Judge a column from a sample, by majority: one bad cell must not turn a column of values into ignored text."""
    if not (filled := [cell.strip() for cell in cells if cell.strip()]):
        return "empty"
    known = [cell for cell in filled if cell.lower() not in MISSING] or filled
    if 2 * sum(map(is_list, known)) >= len(known):
        return "list"
    n_numbers = sum(is_number(cell) and not _CODE.fullmatch(cell) for cell in filled)
    if n_numbers == len(filled):
        return "integer" if all(map(is_integer, filled)) else "number"
    if 2 * sum(map(is_fraction, known)) > len(known) or (not may_be_id and 2 * n_numbers >= len(cells)):
        return "number"
    n_unread = sum(bool(_NEARLY_LIST.search(cell) or SPARSE.fullmatch(cell)) for cell in known)
    return "unreadable" if 3 * n_unread >= len(known) else "text"


def decimal_mark(source: Source, cells: Sequence[tuple[int, str]], *, doubt_points: bool = False) -> str:
    """Choose the decimal mark from a sample of (line number, cell). "1,234" alone does not settle it."""
    marked = [(number, cell) for number, cell in cells if "," in cell or (doubt_points and "." in cell)]
    if source.options.decimal or not marked:
        return source.options.decimal or "."
    votes = [(to_number(cell) is None) - (to_number(cell, ",") is None) for _, cell in cells]
    for number, cell in marked if not any(votes) else ():
        if is_number(cell):
            cause = f"the mark in {quoted(cell)} may set off decimals or thousands"
            raise source.error(f"{cause}; {source.advice('decimal')} to '.' or ','", f"line {number}")
    return "," if sum(votes) > 0 else "."


def parse_block(rows: Sequence[str], delimiter: str | None, width: int, decimal: str = ".") -> Float64 | None:
    """Return the values of `rows`, or None unless each is exactly `width` plain numbers."""
    if decimal == ",":
        rows = [row.replace(".", "?").replace(",", ".") for row in rows]
    try:  # NumPy would warn of an empty input
        values = np.loadtxt(rows, np.float64, comments=None, delimiter=delimiter, ndmin=2) if rows[0].strip() else None
    except ValueError:
        return None
    return values if values is not None and values.shape == (len(rows), width) else None


def parse_cells(
    source: Source, cells: Sequence[str], decimal: str, place: str, names: Sequence[str] = ()
) -> list[float | None]:
    """Return the values of one row, or say which cell is not a number."""
    if None in (values := [to_number(cell, decimal) for cell in cells]):
        cell = cells[at := values.index(None)]
        fault = f"is {quoted(cell)}, not a number" if cell.strip() else "is empty"
        fault += f" with the decimal mark {decimal!r} (see {source.options.spell('decimal')})" * is_number(cell)
        raise source.error(f"{names[at] if names else f'value {at + 1}'} {fault}", place)
    return values


def list_items(cell: str) -> list[str]:
    text = _list_text(cell)
    return text.split("," if "," in text else None)


def parse_lists(source: Source, cells: Sequence[str], width: int, place: Place) -> Float64:
    """Return the vectors written in `cells`, which must each have `width` values."""
    texts = [_list_text(cell) for cell in cells]
    if (values := parse_block(texts, "," if "," in texts[0] else None, width)) is not None:
        return values
    rows = []
    for row, items in enumerate(map(list_items, cells)):
        if "..." in map(str.strip, items):
            raise source.error("the vector was shortened with '...' when it was saved, so values are lost", place(row))
        if len(items) != width:
            raise source.error(f"the vector {quoted(cells[row])} has {len(items):,} values, not {width:,}", place(row))
        rows.append(parse_cells(source, items, ".", place(row)))
    return np.array(rows)


def _list_text(cell: str) -> str:
    """Return a vector's values, with decimal points, between commas or blanks."""
    if match := _BRACKETED.fullmatch(text := cell.strip()):
        text = match[match.lastindex or 0]
    if "(" in text:
        text = _NUMPY_SCALAR.sub(r"\1", text)
    if ";" in text:
        text = text.replace(",", ".").replace(";", ",")
    elif "|" in text and "." in text:  # whole numbers between bars are more often tags
        text = text.replace("|", ",")
    return text.replace("\n", " ").strip().removesuffix(",")


def typed_text_kind(cells: Sequence[str]) -> Kind:
    """Judge a column that its file declares to be text: digits in it are a code, but it may still hold lists."""
    return kind if (kind := kind_of(cells)) in ("list", "unreadable") else "text"
