"""Tables of two columns that pair a query's id with an item's id."""

import itertools
import json
import re
from collections.abc import Iterator, Sequence

import numpy as np

from softdraw._base.types import Array
from softdraw._files.arrays import checked_ids
from softdraw._files.columns import is_id_name
from softdraw._files.detect import binary_format
from softdraw._files.lines import head_text, numbered_lines
from softdraw._files.options import ReadOptions
from softdraw._files.parquet import _Table
from softdraw._files.records import Record, find_delimiter, records
from softdraw._files.source import PathLike, Source, opened, quoted
from softdraw.plugin._registry import import_extra

_QUERY_NAME = re.compile(r"(?:query|user|customer|session|q|u)[ _.-]?(?:id)?", re.IGNORECASE)
_BATCH_ROWS = 16_384


def read_id_pairs(path: PathLike) -> Iterator[tuple[Array, Array]]:
    """Yield batches of query ids and item ids: str from text, and str or integers from typed formats."""
    with opened(path, ReadOptions()) as source:
        if not source.path.is_dir() and source.head.startswith(b"ARROW1"):
            with source.library_errors("Arrow"):
                file = import_extra("pyarrow.ipc", "formats", f"reading {source.name}").open_file(source.path)
                order = _order(source, file.schema.names)
                for batch in map(file.get_batch, range(file.num_record_batches)):
                    first, second = (checked_ids(source, batch[at].to_numpy(False), "row {}".format) for at in order)
                    yield first, second
        elif (source.path.is_dir() or source.head) and binary_format(source):
            table = _Table(source)
            query, item = (table.names[at] for at in _order(source, table.names))
            for _, batch, place in table.batches([query, item], 2):
                yield table.ids(batch, query, place), table.ids(batch, item, place)
        else:
            yield from _text_pairs(source)


def _order(source: Source, names: Sequence[str]) -> tuple[int, int]:
    if len(names) != 2:
        raise source.error(f"has {len(names)} columns, not the two of a query's id and an item's id")
    return (1, 0) if _QUERY_NAME.fullmatch(names[1]) and not _QUERY_NAME.fullmatch(names[0]) else (0, 1)


def _json_rows(source: Source) -> Iterator[Record]:
    names: list[str] = []
    for number, line in numbered_lines(source):
        if line.strip():
            try:
                row = json.loads(line, parse_int=str)
                if isinstance(row, dict):
                    names = names or [[*row][at] for at in _order(source, [*row])]
                    row = [row[name] for name in names]
            except (json.JSONDecodeError, KeyError):
                row = None
            if not isinstance(row, list) or not all(isinstance(one, str) for one in row):
                raise source.error("is not a pair of ids in JSON", f"line {number}")
            yield number, row


def _text_pairs(source: Source) -> Iterator[tuple[Array, Array]]:
    order = (0, 1)
    if re.match(r'\s*(\{\s*"|\[\s*["\d])', head_text(source)):
        rows = _json_rows(source)
    else:
        rows = records(source, find_delimiter(source))
        sample = list(itertools.islice(rows, 100))
        names = [cell.strip() for cell in sample[0][1]] if sample else []
        if names and all(is_id_name(name) or _QUERY_NAME.fullmatch(name) for name in names):
            order = _order(source, names)
            del sample[0]
        elif names and not re.search(r"\d", "".join(names)):
            source.warn(f"read {quoted(','.join(names))} as ids; a header should be 'query_id,item_id'", "line 1")
        rows = itertools.chain(sample, rows)
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        for number, cells in batch:
            if len(cells) != 2 or not all(map(str.strip, cells)):
                raise source.error("does not have the two cells of a query's id and an item's id", f"line {number}")
        first, second = (np.array([cells[at].strip(" ") for _, cells in batch], object) for at in order)
        yield first, second
