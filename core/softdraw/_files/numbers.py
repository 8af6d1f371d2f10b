"""Numbers written as text. Tidy blocks are parsed by NumPy in C; only the rest is looked at cell by cell."""

import re
from collections.abc import Sequence

import numpy as np

from softdraw._base.types import Float64
from softdraw._files.source import Source, quoted

_SPECIAL = r"[-+]?(?:nan|inf|infinity)"
_PLAIN = re.compile(rf"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|{_SPECIAL}", re.ASCII | re.IGNORECASE)
_INTEGER = re.compile(r"[-+]?\d+", re.ASCII)
# Digits in groups of three, for each decimal mark.
_GROUPED = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}(?:[,'’ \xa0\u202f]\d{3})+(?:\.\d*)?", re.ASCII),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}(?:[.'’ \xa0\u202f]\d{3})+(?:,\d*)?", re.ASCII),
}


def to_number(cell: str, decimal: str = ".") -> float | None:
    """Return the value of a cell, or None. Stricter than `float`, which also takes "1_0"."""
    cell = cell.strip().replace("−", "-")
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    if _GROUPED[decimal].fullmatch(cell):
        cell = re.sub(rf"[^-+\d{decimal}]", "", cell)
    elif decimal == "," and "." in cell:
        return None
    cell = cell.replace(decimal, ".")
    return float(cell) if _PLAIN.fullmatch(cell) else None


def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return to_number(cell) is not None or to_number(cell, ",") is not None


def is_integer(cell: str) -> bool:
    return bool(_INTEGER.fullmatch(cell.strip()))


def parse_block(rows: Sequence[str], delimiter: str | None, width: int, decimal: str = ".") -> Float64 | None:
    """Return the values of `rows`, or None unless each is exactly `width` plain numbers."""
    if decimal == ",":
        if any("." in row for row in rows):
            return None
        rows = [row.replace(",", ".") for row in rows]
    if not rows[0].strip():  # NumPy would warn of an empty input
        return None
    try:
        values = np.loadtxt(rows, np.float64, comments=None, delimiter=delimiter, ndmin=2)
    except ValueError:
        return None
    return values if values.shape == (len(rows), width) else None


def parse_cells(
    source: Source, cells: Sequence[str], decimal: str, place: str, names: Sequence[str] = ()
) -> list[float]:
    """Return the values of one row, or say which cell is not a number."""
    values = []
    for index, cell in enumerate(cells):
        if (value := to_number(cell, decimal)) is None:
            name = names[index] if names else f"value {index + 1}"
            fault = f"is {quoted(cell)}, not a number" if cell.strip() else "is empty"
            if is_number(cell):
                fault += f" with the decimal mark {decimal!r} (see {source.options.spell('decimal')})"
            raise source.error(f"{name} {fault}", place)
        values.append(value)
    return values


def decimal_mark(source: Source, cells: Sequence[tuple[int, str]], *, doubt_points: bool = False) -> str:
    """Choose the decimal mark from a sample of (line number, cell). "1,234" alone does not settle it."""
    if source.options.decimal is not None:
        return source.options.decimal
    votes, doubtful = {".": 0, ",": 0}, None
    for number, cell in cells:
        if "," in cell or "." in cell:
            marks = [mark for mark in votes if to_number(cell, mark) is not None]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and ("," in cell or doubt_points):
                doubtful = doubtful or (number, cell)
    if doubtful and not any(votes.values()):
        cause = f"the mark in {quoted(doubtful[1])} may set off decimals or thousands"
        raise source.error(f"{cause}; set {source.options.spell('decimal')} to '.' or ','", f"line {doubtful[0]}")
    return "," if votes[","] > votes["."] else "."


def batch_size(width: int) -> int:
    """Return how many rows to parse at once: enough to spread NumPy's overhead, few enough to stay in cache."""
    return max(1, min(2048, 32_768 // width))
