"""Lists of ids: one a line, a column of a table, a JSON list or vocabulary, or an array."""

import json
from typing import Any

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array
from softdraw._files.columns import INDEX_NAME, find_column, guess_id, is_id_name
from softdraw._files.lines import first_line, numbered_lines
from softdraw._files.rows import text_ids, without_padding
from softdraw._files.source import Source, listed, quoted
from softdraw._files.tables.cells import is_number, kind_of
from softdraw._files.tables.delimited import id_text
from softdraw._files.tables.records import find_delimiter, records


def read_text_ids(source: Source, n_rows: int | None) -> tuple[Array, list[int] | None]:
    """Return the ids, and the line of each unless the file is JSON. `n_rows` helps to recognise a header."""
    if source.suffix == ".json" or first_line(source).startswith(("[", "{")):
        text = "\n".join(line for _, line in numbered_lines(source))
        try:
            content = json.loads(text)
        except (ValueError, RecursionError) as error:
            if source.suffix == ".json":  # otherwise it is a list that starts with a token such as [PAD]
                place = f"line {getattr(error, 'lineno', 1)}"
                raise source.error(f"is not valid JSON: {getattr(error, 'msg', error)}", place) from None
        else:
            return _json_ids(source, content), None
    numbered = [(number, line) for number, line in numbered_lines(source) if line.strip(" \t")]
    # "1,000" is a number and a lone comma or quote is a token, so if there is a line for each row they are not cells.
    lines = [line.strip() for _, line in numbered] if len(numbered) == n_rows else []
    is_plain = lines and (all(map(is_number, lines)) or not {",", ";", '"'}.isdisjoint(lines))
    if source.options.id_column is not None or (source.suffix in (".csv", ".tsv") and not is_plain):
        numbered = _table_ids(source, n_rows)
    elif len(numbered) - 1 == n_rows and is_id_name(numbered[0][1].strip()):
        del numbered[0]
    numbers, ids = [number for number, _ in numbered], [text for _, text in numbered]
    if "" in ids:
        raise source.error("the id is empty", f"line {numbers[ids.index('')]}")
    return without_padding(text_ids(source, ids, lambda row: f"line {numbers[row]}")), numbers


def _json_ids(source: Source, content: Any) -> Array:
    if isinstance(content, dict):
        if not all(type(row) is int for row in content.values()) or set(content.values()) != set(range(len(content))):
            raise source.error("a JSON object must map each id to its row, using every row from 0 once")
        content = sorted(content, key=content.__getitem__)
    for row, one in enumerate(content if isinstance(content, list) else [None]):
        if type(one) not in (str, int) or type(one) is not type(content[0]):
            raise source.error("a JSON list of ids must be all strings or all whole numbers", f"item {row}")
    try:
        return as_ids(content, "the list")
    except InputError as error:
        raise source.error(str(error)) from None


def _table_ids(source: Source, n_rows: int | None) -> list[tuple[int, str]]:
    delimiter = find_delimiter(source)
    rows = list(records(source, "," if delimiter == " " else delimiter))
    # In a table of several columns, the header may stand under titles.
    tops = ([cell.strip() for cell in cells if cell.strip()] for _, cells in rows[:10])
    if not (rows := rows[next((at for at, top in enumerate(tops) if top[1:] and any(map(is_id_name, top))), 0) :]):
        return []
    names, column = [cell.strip() for cell in rows[0][1]], source.options.id_column
    is_named = isinstance(column, str) and not column.lstrip("-").isdigit()
    has_header = is_named or any(map(is_id_name, names)) or bool(names[1:] and INDEX_NAME.fullmatch(names[0]))
    if n_rows is not None and not is_named:
        has_header = len(rows) == n_rows + 1 and (has_header or len(names) > 1 or names == ["0"])
    body = rows[1:] if has_header else rows
    at: int | None = 0
    if column is not None:
        at = find_column(source, names if has_header else [str(at) for at in range(len(names))], column, "id_column")
    elif has_header and len(names) == 2 and not names[0]:  # a pandas Series under its index
        at = 1
    elif has_header and any(names[1:]):
        sample = [cells for _, cells in body[:100]]
        kinds = [kind_of([cells[at] for cells in sample if at < len(cells)]) for at in range(len(names))]
        at = guess_id(source, names, kinds, range(len(names)))
    elif any(names[1:]):
        at = None
    if at is None:
        raise source.error(f"it is unclear which column holds the ids; call it 'id': {listed(map(quoted, names))}")
    for number, cells in body:
        if len(cells) <= at or any(map(str.strip, cells[len(names) :])):
            raise source.error(f"has {len(cells):,} cells, but the first row has {len(names):,}", f"line {number}")
    return [(number, id_text(cells[at])) for number, cells in body if not has_header or cells != rows[0][1]]
