"""CSV, TSV and matrices written as plain text."""

import dataclasses
import itertools
import operator
import re
from collections.abc import Iterator

import numpy as np

from softdraw._base.types import Array, Float64
from softdraw._files.cells import list_items, parse_lists
from softdraw._files.columns import is_index_name
from softdraw._files.layout import TextDialect, find_layout, is_header_again
from softdraw._files.numbers import batch_size, decimal_mark, parse_block, parse_cells
from softdraw._files.records import Record, find_delimiter, records
from softdraw._files.rows import Place, Rows, repeated_rows
from softdraw._files.source import Source, quoted
from softdraw._files.vectors import Vectors

# How exporters stop Excel from turning 007 into 7.
_EXCEL_TEXT = re.compile(r'="([^"]*)"')
_TOTAL = re.compile(r"(?:grand )?(?:total|sum)s?:?", re.IGNORECASE)


def read_delimited(source: Source) -> Vectors:
    source.refuse_options("a text table", "key")
    delimiter = find_delimiter(source)
    rest = records(source, delimiter)
    layout = find_layout(source, rest, delimiter)
    table = _Table(source, layout, delimiter)
    rows = Rows(source, table.width)
    body = table.even_rows(itertools.chain(layout.sample, rest))
    while batch := list(itertools.islice(body, batch_size(max(table.width, len(layout.names))))):
        rows.add([number for number, _ in batch], table.vectors(batch), table.ids(batch), table.biases(batch))
    vectors = _without_totals(source, rows.finish(), rows.place)
    if layout.roles.id is not None:
        vectors = dataclasses.replace(vectors, ids=without_padding(vectors.ids))
    id_at = layout.roles.id
    is_index = id_at is not None and is_index_name(layout.names[id_at])
    # pandas' default index is the row numbers, so the file reads as it would without it.
    if is_index and all(one == str(row) for row, one in enumerate(vectors.ids)):
        return dataclasses.replace(vectors, ids=np.arange(len(vectors.ids), dtype=np.int64))
    return vectors


def without_padding(ids: Array) -> Array:
    """Drop the spaces around ids, unless they tell ids apart, as " the" and "the" in a vocabulary."""
    if ids.dtype != object or all(one == one.strip(" \t") for one in ids):
        return ids
    stripped = np.array([one.strip(" \t") for one in ids], dtype=object)
    return stripped if all(stripped) and len(repeated_rows(stripped)) == len(repeated_rows(ids)) else ids


def _without_totals(source: Source, vectors: Vectors, place: Place) -> Vectors:
    """Drop a spreadsheet's last row of sums. A word "total" whose values are not the sums stays."""
    ids, features, bias = vectors.ids, vectors.features, vectors.bias
    if len(ids) < 3 or not _TOTAL.fullmatch(str(ids[-1]).strip()):
        return vectors
    if not np.allclose(features[:-1].sum(axis=0, dtype=np.float64), features[-1], rtol=1e-3, atol=1e-4):
        return vectors
    source.warn(f"skipped {quoted(ids[-1])}, which holds the sums of the columns", place(len(ids) - 1))
    return Vectors(ids=ids[:-1], features=features[:-1], bias=None if bias is None else bias[:-1])


def id_text(cell: str, is_padded: bool) -> str:
    cell = cell.strip(" \t") if is_padded else cell
    return match[1] if cell.startswith("=") and (match := _EXCEL_TEXT.fullmatch(cell)) else cell


class _Table:
    """Turns batches of rows into ids, vectors and biases."""

    def __init__(self, source: Source, layout: TextDialect, delimiter: str) -> None:
        self._source, self._layout, self._roles = source, layout, layout.roles
        vector = self._roles.vector
        self._has_lists = len(vector) == 1 and layout.kinds[vector[0]] == "list"
        numeric = ([] if self._has_lists else vector) + ([] if self._roles.bias is None else [self._roles.bias])
        sample = list(self.even_rows(iter(layout.sample)))
        if not sample:
            raise source.error("holds no vectors, only a header")
        cells = [(number, row[at]) for number, row in sample for at in numeric]
        self._decimal = decimal_mark(source, cells, doubt_points=delimiter == ";")
        # Where the numbers are padded, spaces around an id cannot be part of it.
        self._is_padded = any(row[at] != row[at].strip() for _, row in sample for at in vector)
        self.width = len(list_items(sample[0][1][vector[0]])) if self._has_lists else len(vector)
        source.check_shape(1, self.width, f"line {sample[0][0]}")

    def even_rows(self, rows: Iterator[Record]) -> Iterator[Record]:
        """Yield the rows of data, each with a cell for every column."""
        header, kinds, roles = self._layout.header, self._layout.kinds, self._roles
        used = {roles.id, roles.bias, *roles.vector}
        # Only notes may be left off the end: a gap before a number would shift values into the wrong columns.
        least = 1 + max(at for at, kind in enumerate(kinds) if at in used or kind not in ("text", "empty"))
        probe = roles.vector[-1]
        for number, cells in rows:
            if len(cells) != len(kinds):
                if len(cells) < least or any(map(str.strip, cells[len(kinds) :])):
                    whose = "the other rows have" if header is None else "the header has"
                    found = f"has {len(cells):,} cells" if len(cells) > 1 else f"has the one cell {quoted(cells[0])}"
                    raise self._source.error(f"{found}, but {whose} {len(kinds):,}", f"line {number}")
                cells = cells + [""] * (len(kinds) - len(cells))
            if header is None or cells[probe].strip() != header[probe] or not is_header_again(cells, header):
                yield number, cells

    def vectors(self, batch: list[Record]) -> Float64:
        if not self._has_lists:
            return self._numbers(batch, self._roles.vector)
        cells = [row[self._roles.vector[0]] for _, row in batch]
        return parse_lists(self._source, cells, self.width, lambda row: f"line {batch[row][0]}")

    def biases(self, batch: list[Record]) -> Float64 | None:
        return None if self._roles.bias is None else self._numbers(batch, [self._roles.bias])[:, 0]

    def ids(self, batch: list[Record]) -> list[str]:
        if (at := self._roles.id) is None:
            return []
        ids = [id_text(cells[at], self._is_padded) for _, cells in batch]
        if "" in ids:
            raise self._source.error(f"the id in {self._name(at)} is empty", f"line {batch[ids.index('')][0]}")
        return ids

    def _numbers(self, batch: list[Record], columns: list[int]) -> Float64:
        is_run = columns == list(range(columns[0], columns[0] + len(columns)))
        take = operator.itemgetter(slice(columns[0], columns[-1] + 1)) if is_run else operator.itemgetter(*columns)
        values = parse_block([";".join(take(cells)) for _, cells in batch], ";", len(columns), self._decimal)
        if values is not None:
            return values
        names = [self._name(at) for at in columns]
        rows = (parse_cells(self._source, take(cells), self._decimal, f"line {n}", names) for n, cells in batch)
        return np.array(list(rows))

    def _name(self, at: int) -> str:
        return f"column {at if self._layout.header is None else quoted(self._layout.names[at])}"
