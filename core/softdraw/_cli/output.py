"""Write rows as an aligned table, JSON lines or CSV. Ids come from other people's files, so they stay inert text."""

import functools
import itertools
import json
import math
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, TextIO, TypeAlias

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array
from softdraw._cli.headings import Heading, flag
from softdraw._files.inert import escaped

Style: TypeAlias = Literal["table", "json", "csv"]
Block: TypeAlias = dict[str, Array]
"""Some rows, as named columns of one length. Text has the dtype object."""

# A table's columns are sized on this many rows, so that a long result streams.
_MEASURED_ROWS = 10_000
_WIDEST_PADDING = 60
# JavaScript and jq round integers beyond this.
_LARGEST_SAFE_INTEGER = 2**53 - 1


def output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add --json and --csv to a command, which receives the choice as `style: Style`."""

    @flag(Heading.OUTPUT, "--json", "as_json", is_flag=True, help="Print JSON lines instead of a table.")
    @flag(Heading.OUTPUT, "--csv", "as_csv", is_flag=True, help="Print CSV instead of a table.")
    @functools.wraps(command)
    def run(*arguments: Any, as_json: bool, as_csv: bool, **values: Any) -> Any:
        if as_json and as_csv:
            raise InputError("give --json or --csv, not both")
        return command(*arguments, style="json" if as_json else "csv" if as_csv else "table", **values)

    return run


def write_rows(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], style: Style = "table", file: TextIO | None = None
) -> None:
    """Write `rows`, each a value for every column, to `file` or standard output.

    Values are str, bool, None or numbers, from Python or NumPy, or lists of them. JSON gives one object a row.
    """
    _write_lines({"table": _table_lines, "json": _json_lines, "csv": _csv_lines}[style](columns, rows), file)


def write_blocks(blocks: Iterable[Block], style: Style, file: TextIO | None = None) -> None:
    """Write one or more blocks with the same columns, as `write_rows` does. The header waits for the first."""
    blocks = iter(blocks)
    first = next(blocks)
    blocks = itertools.chain([first], blocks)
    if style == "table":
        write_rows(list(first), (row for block in blocks for row in zip(*block.values(), strict=True)), style, file)
        return
    header = _csv_lines(list(first), []) if style == "csv" else []
    _write_lines(itertools.chain(header, (line for block in blocks for line in _block_lines(block, style))), file)


def id_type(batches: Iterable[Array], style: str) -> np.dtype[Any] | None:
    """Return the type that all of a column's integer ids must be given, if one of them needs it.

    That is text in JSON, past the integers that its parsers keep, and uint64 in Parquet, past those of int64.
    """
    for ids in batches if style in ("json", "parquet") else ():
        if ids.dtype.kind == "O":
            break
        if style == "json" and max(int(ids.max()), -int(ids.min())) > _LARGEST_SAFE_INTEGER:
            return np.dtype(object)
        if style == "parquet" and ids.dtype.kind == "u":
            return ids.dtype
    return None


def as_id_type(ids: Array, dtype: np.dtype[Any] | None) -> Array:
    if dtype is None:
        return ids
    if dtype.kind == "u" and (ids < 0).any():
        raise InputError(f"no column of Parquet holds both {ids.min()} and ids past 2^63; write .csv or .jsonl")
    return ids.astype(str).astype(object) if dtype.kind == "O" else ids.astype(dtype)


def json_line(record: Mapping[str, Any]) -> str:
    """Return strict, ASCII-only JSON: null for NaN and infinities, and a string for an integer past 2^53."""
    return json.dumps(_json_value(record), allow_nan=False)


def printable(text: str) -> str:
    """Return `text` with control, direction-changing and other invisible characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _write_lines(lines: Iterable[str], file: TextIO | None) -> None:
    file = file or sys.stdout
    encoding = file.encoding or "utf-8"
    for line in lines:
        file.write((line if line.isascii() else line.encode(encoding, "backslashreplace").decode(encoding)) + "\n")
    file.flush()


def _block_lines(block: Block, style: Style) -> Iterator[str]:
    """Spell a column at a time. Going cell by cell would take as long as the draws did."""
    if style == "csv":
        return map(",".join, zip(*(_spelt(column, _csv_cell) for column in block.values()), strict=True))
    line = "{{" + ", ".join(f"{json.dumps(name)}: {{}}" for name in block) + "}}"
    return map(line.format, *(_spelt(column, lambda one: json.dumps(_json_value(one))) for column in block.values()))


def _spelt(column: Array, spell: Callable[[Any], str]) -> list[str]:
    values = column.tolist() if column.dtype != np.float32 else list(map(_plain, column))
    is_plain = column.dtype.kind in "fi" and bool((np.abs(column.astype(float)) < _LARGEST_SAFE_INTEGER).all())
    return list(map(repr if is_plain else functools.cache(spell), values))


def _plain(value: Any) -> Any:
    if isinstance(value, np.float32 | np.float16):
        return float(str(value))  # its shortest spelling, without the digits that widening adds
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _json_value(value: Any) -> Any:
    value = _plain(value)
    if isinstance(value, Mapping):
        return {str(name): _json_value(one) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(one) for one in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_SAFE_INTEGER else value


def _json_lines(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    return (json_line(dict(zip(columns, row, strict=True))) for row in rows)


def _csv_lines(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    return (",".join(map(_csv_cell, row)) or '""' for row in itertools.chain([columns], rows))


def _csv_cell(value: Any) -> str:
    value = _plain(value)
    if value is None or isinstance(value, int | float):
        return "" if value is None else str(value)
    text = json.dumps(_json_value(value)) if isinstance(value, list | tuple) else str(value)
    text = escaped(text)
    return '"' + text.replace('"', '""') + '"' if re.search('[,;"]|^ | $', text) else text


def _table_lines(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    rows = iter(rows)
    first = list(itertools.islice(rows, _MEASURED_ROWS))
    measured = [[_table_cell(value) for value in row] for row in (columns, *first)]
    widths = [min(_WIDEST_PADDING, max(map(_screen_width, cells))) for cells in zip(*measured, strict=True)]
    numeric = [any(isinstance(row[at], int | float | np.number) for row in first) for at in range(len(columns))]
    for cells in itertools.chain(measured, ([_table_cell(value) for value in row] for row in rows)):
        padded = []
        for cell, width, to_right in zip(cells, widths, numeric, strict=True):
            padding = " " * (width - _screen_width(cell))
            padded.append(padding + cell if to_right else cell + padding)
        yield "  ".join(padded).rstrip(" ")


def _table_cell(value: Any) -> str:
    value = _plain(value)
    if isinstance(value, list | tuple):
        return " ".join(map(_table_cell, value))
    if value is None or isinstance(value, float):
        return "-" if value is None else f"{value:.6g}"
    text = printable(str(value))
    return f'"{text}"' if text != text.strip() else text


def _screen_width(text: str) -> int:
    if text.isascii():
        return len(text)
    visible = (letter for letter in text if unicodedata.category(letter) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in visible)
