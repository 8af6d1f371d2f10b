"""CSV, TSV and matrices written as plain text."""

import itertools
import operator
import re
from collections.abc import Iterable, Iterator

import numpy as np

from softdraw._base.types import Float64
from softdraw._files.columns import INDEX_NAME
from softdraw._files.options import COLUMN_OPTIONS
from softdraw._files.rows import Batch, batched, places, text_ids
from softdraw._files.source import Source, quoted
from softdraw._files.tables.cells import decimal_mark, list_items, parse_block, parse_cells, parse_lists
from softdraw._files.tables.layout import Layout, find_layout, is_header_again
from softdraw._files.tables.records import Record, find_delimiter, records

_TOTAL = re.compile(r"\s*(?:grand )?(?:total|sum)s?:?\s*", re.IGNORECASE)


def read_delimited(source: Source) -> Iterator[Batch]:
    source.allow_options("a text table", *COLUMN_OPTIONS, "header", "delimiter", "decimal", "encoding")
    rest = records(source, delimiter := find_delimiter(source))
    header, kinds, (id_at, vector, bias_at), _ = layout = find_layout(source, rest, delimiter)
    sample, has_lists = list(_even_rows(source, layout, layout.sample)), [kinds[at] for at in vector] == ["list"]
    numeric = ([] if has_lists else vector) + ([] if bias_at is None else [bias_at])
    decimal = decimal_mark(source, [(n, row[at]) for n, row in sample for at in numeric], doubt_points=delimiter == ";")
    # Where the numbers are padded, spaces around an id cannot be part of it.
    padding = " \t" if any(row[at] != row[at].strip() for _, row in sample for at in vector) else ""
    is_index = id_at is not None and header is not None and INDEX_NAME.fullmatch(header[id_at])
    width = len(list_items(sample[0][1][vector[0]])) if has_lists else len(vector)
    source.check_shape(1, width, f"line {sample[0][0]}")

    def name(at: int) -> str:
        return f"column {quoted(header[at]) if header else at}"

    def numbers(rows: list[Record], columns: list[int]) -> Float64:
        is_run = columns == list(range(columns[0], columns[0] + len(columns)))
        take = operator.itemgetter(slice(columns[0], columns[-1] + 1)) if is_run else operator.itemgetter(*columns)
        if (
            values := parse_block([";".join(take(cells)) for _, cells in rows], ";", len(columns), decimal)
        ) is not None:
            return values
        names = [name(at) for at in columns]
        return np.array([parse_cells(source, take(cells), decimal, f"line {n}", names) for n, cells in rows])

    sums, count = np.zeros(width), 0
    for rows in batched(itertools.chain(sample, _even_rows(source, layout, rest)), max(width, len(kinds))):
        place = places("line", [number for number, _ in rows])
        values = (
            parse_lists(source, [row[vector[0]] for _, row in rows], width, place)
            if has_lists
            else numbers(rows, vector)
        )
        bias = None if bias_at is None else numbers(rows, [bias_at])[:, 0]
        if id_at is None:
            yield Batch(values, place, None, bias)
            continue
        if "" in (ids := [id_text(cells[id_at].strip(padding)) for _, cells in rows]):
            raise source.error(f"the id in {name(id_at)} is empty", place(ids.index("")))
        with np.errstate(all="ignore"):
            sums, count = sums + values.sum(axis=0), count + len(rows)
            # A spreadsheet's last row of sums goes. A word "total" with other values stays.
            if count > 2 and _TOTAL.fullmatch(ids[-1]) and np.allclose(sums - values[-1], values[-1], 1e-3, 1e-4):
                source.warn(f"skipped {quoted(ids.pop())}, which holds the sums of the columns", place(len(ids)))
                values, bias = values[:-1], None if bias is None else bias[:-1]
        if ids:
            yield Batch(values, place, text_ids(source, ids, place), bias, id_kind="index" if is_index else "cell")


def id_text(cell: str) -> str:
    """Undo ="007", which is how exporters stop Excel from making it 7."""
    return match[1] if cell.startswith("=") and (match := re.fullmatch(r'="([^"]*)"', cell)) else cell


def _even_rows(source: Source, layout: Layout, rows: Iterable[Record]) -> Iterator[Record]:
    """Yield the rows of data, each with a cell for every column."""
    header, kinds, roles, _ = layout
    used, probe = {roles.id, roles.bias, *roles.vector}, roles.vector[-1]
    # Only notes may be left off the end: a gap before a number would shift values into the wrong columns.
    least = 1 + max(at for at, kind in enumerate(kinds) if at in used or kind not in ("text", "empty"))
    for number, cells in rows:
        if len(cells) != len(kinds):
            if len(cells) < least or any(map(str.strip, cells[len(kinds) :])):
                found = f"has {len(cells):,} cells" if len(cells) > 1 else f"has the one cell {quoted(cells[0])}"
                whose = "the header has" if header else "the other rows have"
                raise source.error(f"{found}, but {whose} {len(kinds):,}", f"line {number}")
            cells = cells + [""] * (len(kinds) - len(cells))
        if header and cells[probe].strip() == header[probe] and is_header_again(cells, header):
            source.warn("skipped this and any later repeat of the header", f"line {number}")
        else:
            yield number, cells
