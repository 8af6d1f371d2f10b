"""Tables that pair a query's id with an item's id."""

import itertools
import re
from collections.abc import Iterator, Sequence

from softdraw._base.types import Array
from softdraw._files.columns import is_id_name
from softdraw._files.detect import binary_format
from softdraw._files.lines import first_line, numbered_lines
from softdraw._files.options import ReadOptions
from softdraw._files.rows import batched, places, text_ids
from softdraw._files.source import PathLike, Source, opened, quoted
from softdraw._files.tables.arrow import Table
from softdraw._files.tables.cells import is_integer
from softdraw._files.tables.delimited import id_text
from softdraw._files.tables.jsonl import json_rows
from softdraw._files.tables.records import Record, find_delimiter, records

_QUERY_NAME = re.compile(r"(?:query|user|customer|session|q|u)[ _.-]?(?:id)?", re.IGNORECASE)
_ITEM_NAME = re.compile(r"(?:item|product|movie|track|article|doc|document|i)[ _.-]?(?:id)?", re.IGNORECASE)
_SAMPLE_ROWS, _MOST_TITLE_LINES = 100, 10


def read_id_pairs(path: PathLike) -> Iterator[tuple[Array, Array]]:
    """Yield batches of query ids and item ids: str from text, and str or integers from Parquet and Arrow.

    The query's column is the first, unless only the second has a name such as "user_id". Among more columns, the two
    must have names such as "user_id" and "item_id".
    """
    with opened(path, ReadOptions()) as source:
        if (name := binary_format(source)) in ("parquet", "arrow"):
            table = Table(source)
            query, item = _order(source, table.names)
            for _, columns, place in table.batches([query, item], 2):
                yield table.ids(columns[query], place), table.ids(columns[item], place)
            return
        if name is not None:
            raise source.error(f"is a {name} file; pairs of ids are read from Parquet, Arrow, CSV, TSV or JSON Lines")
        is_json = source.suffix in (".jsonl", ".ndjson") or re.match(r'\{\s*"|\[\s*["\d]', first_line(source))
        for rows in batched(_json_pairs(source) if is_json else _table_pairs(source), 2):
            place = places("line", [number for number, _ in rows])
            for row in (row for row, (_, cells) in enumerate(rows) if len(cells) != 2 or not all(cells)):
                raise source.error("does not have exactly two cells, a query's id and an item's id", place(row))
            yield (
                text_ids(source, [one[0] for _, one in rows], place),
                text_ids(source, [one[1] for _, one in rows], place),
            )


def _named_columns(names: Sequence[str]) -> tuple[int, int] | None:
    """Return the places of the query's and the item's column, if exactly one name stands for each."""
    queries, items = (
        [at for at, name in enumerate(names) if kind.fullmatch(name)] for kind in (_QUERY_NAME, _ITEM_NAME)
    )
    return (queries[0], items[0]) if len(queries) == len(items) == 1 else None


def _order(source: Source, names: Sequence[str]) -> tuple[int, int]:
    if len(names) == 2:
        return (1, 0) if _QUERY_NAME.fullmatch(names[1]) and not _QUERY_NAME.fullmatch(names[0]) else (0, 1)
    if (found := _named_columns(names)) is None:
        raise source.error(f"has {len(names)} columns: keep two, or name the ids' columns 'query_id' and 'item_id'")
    source.warn(f"did not use {', '.join(quoted(name) for at, name in enumerate(names) if at not in found)}")
    return found


def _json_pairs(source: Source) -> Iterator[Record]:
    names: list[str] = []
    keys: set[str] = set()
    for number, row in json_rows(source, parse_int=str):
        if isinstance(row, dict):
            names, keys = names or [[*row][at] for at in _order(source, [*row])], keys or set(row)
            row = [row.get(name) for name in names] if keys.issuperset(row) else None
        if not isinstance(row, list) or not all(isinstance(one, str) for one in row):
            raise source.error("is not a pair of ids, each text or a whole number", f"line {number}")
        yield number, row


def _table_pairs(source: Source) -> Iterator[Record]:
    """Yield the rows below the header, with the query's id first."""
    # A header that names both columns settles the delimiter, and whatever stands above it is a title.
    for delimiter in "\t;,| ":
        for number, line in itertools.islice(numbered_lines(source), _MOST_TITLE_LINES):
            names = [name.strip('" \ufeff\r\n') for name in line.rstrip(delimiter + "\r\n").split(delimiter)]
            if _named_columns(names) and not (delimiter == " " and len(names) > 2):
                return _below_header(source, delimiter, number, names)
    return _guessed_pairs(source)


def _below_header(source: Source, delimiter: str, header: int, names: list[str]) -> Iterator[Record]:
    query, item = _order(source, names)
    for number, cells in records(source, delimiter):
        cells = [id_text(cell.strip(" ")) for cell in cells]
        is_comment = cells[0].startswith("# ") and not any(cells[1:])
        if number < header and len([*filter(None, cells)]) == len(names) and not cells[0].startswith("#"):
            source.warn("took this line for a title, since it is above the header", f"line {number}")
        if number > header and cells[: len(names)] != names and not is_comment:
            fits = len(cells) > max(query, item) and not any(cells[len(names) :])
            yield number, [cells[query], cells[item]] if fits else []


def _guessed_pairs(source: Source) -> Iterator[Record]:
    # Two ids show no numbers to judge a delimiter by, so the first line must: a tab, a mark, or else blanks.
    line = re.sub(r'"[^"]*"', "", first_line(source))
    delimiter = next((mark for mark in "\t;,|" if mark in line), " " if " " in line else find_delimiter(source))
    rest = ((n, [id_text(cell.strip(" ")) for cell in cells]) for n, cells in records(source, delimiter))
    rest = ((n, cells if any(cells[2:]) else cells[:2]) for n, cells in rest)
    if not (sample := list(itertools.islice(rest, _SAMPLE_ROWS))):
        return
    (number, names), below = sample[0], [cells for _, cells in sample[1:]]
    step = -1 if _order(source, names) == (1, 0) else 1
    # A name stands out if it is an id's usual name, or has no digit above a column of whole numbers.
    is_named = [is_id_name(name) or bool(_QUERY_NAME.fullmatch(name)) for name in names]
    is_odd = [bool(below) and all(is_integer("".join(cells[at : at + 1])) for cells in below) for at in range(2)]
    has_digits = bool(re.search(r"\d", "".join(names)))
    is_header = all(is_named) or (not has_digits and any(is_odd))
    if not all(is_named) and not has_digits:
        taken = "a header" if is_header else "ids"
        source.warn(
            f"took {quoted(delimiter.join(names))} for {taken}; 'query_id,item_id' leaves no doubt", f"line {number}"
        )
    for number, cells in itertools.chain(sample, rest):
        if not (is_header and cells == names):
            yield number, cells[::step] if is_header else cells
