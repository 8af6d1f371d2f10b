"""Lists of ids: one a line, a column of a table, or a JSON list or vocabulary."""

import json
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.types import Array
from softdraw._files.columns import describe, find_column, find_id
from softdraw._files.ids import text_ids, value_ids
from softdraw._files.lines import numbered_lines, text_chunks, text_start
from softdraw._files.names import INDEX_NAME, is_id_name, is_sure_id_name
from softdraw._files.rows import joined_ids, joined_places, without_padding
from softdraw._files.source import Place, Source, quoted
from softdraw._files.tables.cells import is_integer, is_number
from softdraw._files.tables.delimited import TextTable, id_text
from softdraw._files.tables.layout import filled_length
from softdraw._files.tables.records import find_id_delimiter, records
from softdraw._files.tables.table import Table

_SAMPLE_LINES = 100


class IdList(NamedTuple):
    ids: Array
    place: Place


def table_ids(source: Source, table: Table) -> IdList:
    at = _id_column(source, table)
    source.check_memory(8 * (source.n_rows or 0))
    parts = []
    places = []
    for block in table.blocks([at], [], 1):
        parts.append(block.ids(at))
        places.append(block.place)
    ids = joined_ids(source, parts) if parts else np.empty(0, object)
    place = joined_places([len(part) for part in parts], places)
    return IdList(without_padding(ids) if isinstance(table, TextTable) else ids, place)


def text_id_list(source: Source, n_rows: int | None) -> IdList:
    """Read a list from a text file. `n_rows` is how many ids it must have, if they are the ids of a matrix."""
    if source.suffix == ".json" or text_start(source).startswith(("[", "{")):
        try:
            content = json.loads("".join(text_chunks(source)).lstrip("\ufeff").rstrip())
        except (ValueError, RecursionError) as error:
            if source.suffix == ".json":  # otherwise it is a list that starts with a token such as [PAD]
                line = f"line {getattr(error, 'lineno', 1)}"
                raise source.error(f"is not valid JSON: {getattr(error, 'msg', error)}", line) from None
        else:
            return _json_ids(source, content)
    lines = [(number, line) for number, line in numbered_lines(source) if line.strip(" \t")]
    texts = [line.strip() for _, line in lines]
    options = source.options
    # "1,000" is a number and a lone comma or quote is a token, so if there is a line for each row they are not cells.
    is_plain = len(lines) == n_rows and (all(map(is_number, texts)) or not {",", ";", '"'}.isdisjoint(texts))
    is_csv = source.suffix in (".csv", ".tsv") and not is_plain
    if is_csv or options.id_column is not None or options.delimiter is not None:
        delimiter = find_id_delimiter(source)
        if is_csv and delimiter == " " and options.delimiter is None and not _has_columns(source, texts, n_rows):
            delimiter = ","  # the blanks are inside the ids
        rows = list(records(source, delimiter))
        if any(filled_length(cells) > 1 for _, cells in rows):
            return table_ids(source, TextTable(source))
        lines = [(number, id_text(cells[0])) for number, cells in rows]
    elif not is_plain and _has_columns(source, texts, n_rows):
        return table_ids(source, TextTable(source))
    if lines and _has_header(source, lines[0][1].strip(), len(lines), n_rows, is_csv):
        lines = lines[1:]
    numbers = [number for number, _ in lines]

    def place(row: int) -> str:
        return f"line {numbers[row]}"

    return IdList(without_padding(text_ids(source, [text for _, text in lines], place)), place)


def _has_columns(source: Source, lines: list[str], n_rows: int | None) -> bool:
    """Whether lines of plain text are the rows of a table: under a header of ids, or each an id and then a number."""
    delimiter = find_id_delimiter(source)
    rows = [line.split(None if delimiter == " " else delimiter) for line in lines[:_SAMPLE_LINES]]
    if len(rows) < 2 or min(map(len, rows)) < 2:
        return False
    if any(is_sure_id_name(cell.strip()) for cell in rows[0]):
        return True
    # Where the ids are looked up in a model, a line that is not one will be reported.
    is_distinct = len({cells[0] for cells in rows}) == len(rows)
    return n_rows is not None and is_distinct and all(is_integer(cells[-1]) for cells in rows)


def _has_header(source: Source, first: str, n_lines: int, n_rows: int | None, is_csv: bool) -> bool:
    """Whether the first line of a list with one column is its name."""
    if source.options.header is not None:
        return source.options.header
    if first == source.options.id_column and not first.isdecimal():
        return True
    is_pandas_name = is_csv and first == "0"
    if n_rows is not None:
        is_in_doubt = n_lines == n_rows and is_sure_id_name(first)
        is_header = n_lines == n_rows + 1 and (is_id_name(first) or is_pandas_name)
    else:
        is_in_doubt = is_pandas_name
        is_header = is_csv and is_id_name(first)
    if is_in_doubt:
        raise source.error(f"{quoted(first)} may be a header or an id; {source.advice('header', 'no_header')}")
    return is_header


def _id_column(source: Source, table: Table) -> int:
    names = table.names
    if source.options.id_column is not None:
        return find_column(source, names, source.options.id_column, "id_column")
    named = [at for at, name in enumerate(names) if not INDEX_NAME.fullmatch(name)]
    if len(names) == 1:
        return 0
    if len(named) == 1 and all(one.kind == "integer" for at, one in enumerate(table.columns) if at not in named):
        return named[0]  # a pandas Series beside its row numbers
    at = find_id(source, table.columns, list(range(len(names)))) if table.has_header else None
    if at is None:
        cause = f"it is unclear which column holds the ids: {describe(names, range(len(names)))}"
        raise source.error(f"{cause}; {source.advice('id_column')}")
    return at


def _json_ids(source: Source, content: Any) -> IdList:
    if isinstance(content, dict):
        if not all(type(row) is int for row in content.values()) or set(content.values()) != set(range(len(content))):
            raise source.error("a JSON object must map each id to its row, using every row from 0 once")
        content = sorted(content, key=content.__getitem__)
    if not isinstance(content, list):
        raise source.error("is JSON, but neither a list of ids nor a vocabulary")

    def place(row: int) -> str:
        return f"item {row}"

    return IdList(value_ids(source, content, place), place)
