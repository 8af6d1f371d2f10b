"""CSV, TSV and matrices written as plain text."""

import itertools
import operator
import re
import statistics
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from softdraw._base.types import Array
from softdraw._files import limits
from softdraw._files.columns import Column
from softdraw._files.ids import plain_number, text_ids
from softdraw._files.names import is_id_name
from softdraw._files.options import TABLE_OPTIONS
from softdraw._files.rows import batched, places
from softdraw._files.source import Place, Source, quoted
from softdraw._files.tables.cells import decimal_mark, kind_of, parse_block, parse_cells, parse_lists
from softdraw._files.tables.id_layout import is_comment, split_id_header
from softdraw._files.tables.layout import TOTAL, filled_length, is_header_again, split_header
from softdraw._files.tables.records import Record, find_delimiter, find_id_delimiter, records
from softdraw._files.tables.table import Block, Table

_SAMPLE_ROWS = 200
_LEAST_SAMPLE_ROWS = 12
_SAMPLE_CELLS = 5000
# Room for columns that are not part of the vector.
_SPARE_COLUMNS = 1024


class TextTable(Table):
    """Delimited text. Its delimiter and header are found by its numbers or, in a table of ids, by its names."""

    def __init__(self, source: Source) -> None:
        source.allow_options("a text table", *TABLE_OPTIONS, "header", "delimiter", "decimal", "encoding")
        self.source = source
        self._of_ids = source.options.of_ids is not None
        self.delimiter = find_id_delimiter(source) if self._of_ids else find_delimiter(source)
        self._rest = records(source, self.delimiter)
        first_rows = _first_rows(source, self._rest)
        if self._of_ids:
            self._header, self._sample = split_id_header(source, first_rows, self.delimiter)
        else:
            self._header, self._sample = split_header(source, first_rows)
        self.has_header = self._header is not None
        self.columns = self._find_columns()

    def rows(self) -> Iterator[Record]:
        """Yield the rows of data as they are, whatever their lengths."""
        return self._data(itertools.chain(self._sample, self._rest))

    def blocks(
        self, id_columns: list[int], value_columns: list[int], width: int, others: Collection[int] = ()
    ) -> Iterator[Block]:
        wanted = {*id_columns, *value_columns, *others}
        sample = list(self._even(self._data(self._sample), wanted))
        numeric = [at for at in value_columns if self.columns[at].kind != "list"]
        numbers = [(number, cells[at]) for number, cells in sample for at in numeric]
        spelling = _Spelling(
            decimal=decimal_mark(self.source, numbers, doubt_points=self.delimiter == ";"),
            is_padded=any(cells[at] != cells[at].strip() for _, cells in sample for at in value_columns),
            float_ids={at for at in id_columns if _are_whole_floats(self.columns[at].sample)},
        )
        self.source.decimal = spelling.decimal
        rows = self._even(self.rows(), wanted)
        if self._of_ids:
            rows = ((number, cells) for number, cells in rows if not _is_total(cells, id_columns))
        for batch in batched(rows, max(width, len(self.columns))):
            yield _TextBlock(self, spelling, batch)

    def _find_columns(self) -> list[Column]:
        header = self._header
        data = [cells for _, cells in self._data(self._sample)]
        if not data and not (header and self.source.options.of_ids == "list"):
            raise self.source.error("holds no rows, only a header" if header else "is empty")
        n_columns = filled_length(header) if header else statistics.mode(map(filled_length, data))
        data = [cells for cells in data if filled_length(cells) <= n_columns] or data
        columns = []
        for at in range(n_columns):
            name = header[at] if header else ""
            sample = [cells[at].strip() for cells in data if at < len(cells)]
            kind = kind_of(sample, may_be_id=not header or not at or is_id_name(name))
            if is_id_name(name) and kind == "number" and _are_whole_floats(sample):
                kind = "integer"
            columns.append(Column(name, kind, [cell for cell in sample if cell]))
        return columns

    def _data(self, rows: Iterable[Record]) -> Iterator[Record]:
        for number, cells in rows:
            if is_header_again(cells, self._header):
                self.source.warn("skipped this and any later repeat of the header", f"line {number}")
            elif not (self._of_ids and is_comment(cells)):
                yield number, cells

    def _even(self, rows: Iterable[Record], wanted: set[int]) -> Iterator[Record]:
        """Yield the rows with a cell for every column."""
        n_columns = len(self.columns)
        # Only notes may be left off the end: a gap before a number would shift values into the wrong columns.
        least = 1 + max(at for at, one in enumerate(self.columns) if at in wanted or one.kind not in ("text", "empty"))
        for number, cells in rows:
            if len(cells) != n_columns:
                if len(cells) < least or filled_length(cells) > n_columns:
                    raise self._uneven(number, cells)
                cells = cells + [""] * (n_columns - len(cells))
            yield number, cells

    def _uneven(self, number: int, cells: list[str]) -> Exception:
        found = f"has {len(cells):,} cells" if len(cells) > 1 else f"has the one cell {quoted(cells[0])}"
        whose = "the header has" if self.has_header else "the other rows have"
        cause = f"{found}, but {whose} {len(self.columns):,}"
        if self.source.options.of_ids == "pairs" and not self.has_header:
            cause += f"; if each line is a query and then its items, {self.source.advice('columns')} to '0,1:'"
        return self.source.error(cause, f"line {number}")


@dataclass(frozen=True)
class _Spelling:
    """How a table writes its cells, as its first rows show."""

    decimal: str
    # Where the numbers are padded, spaces around an id cannot be part of it.
    is_padded: bool
    # The columns of ids that are written as 7.0.
    float_ids: set[int]


class _TextBlock(Block):
    def __init__(self, table: TextTable, spelling: _Spelling, rows: list[Record]) -> None:
        self._table = table
        self._source = table.source
        self._spelling = spelling
        self._rows = [cells for _, cells in rows]
        self.place: Place = places("line", [number for number, _ in rows])

    def values(self, at: int) -> list[str]:
        return [cells[at] for cells in self._rows]

    def cells(self, at: int) -> list[str | None]:
        # Most cells of an attribute repeat, and all are held until the column is complete.
        return [sys.intern(id_text(cell.strip())) or None for cell in self.values(at)]

    def ids(self, at: int) -> Array:
        padding = " \t" if self._spelling.is_padded else ""
        ids = [id_text(cell.strip(padding)) for cell in self.values(at)]
        if "" in ids:
            raise self._source.error(f"the id in {self._name(at)} is empty", self.place(ids.index("")))
        if at in self._spelling.float_ids:
            ids = [plain_number(one.strip()) for one in ids]
        return text_ids(self._source, ids, self.place)

    def numbers(self, columns: list[int]) -> Array:
        decimal = self._spelling.decimal
        is_run = columns == list(range(columns[0], columns[0] + len(columns)))
        take = operator.itemgetter(slice(columns[0], columns[-1] + 1)) if is_run else operator.itemgetter(*columns)
        values = parse_block([";".join(take(cells)) for cells in self._rows], ";", len(columns), decimal)
        if values is not None:
            return values
        names = [self._name(at) for at in columns]
        rows = enumerate(map(take, self._rows))
        return np.array([parse_cells(self._source, cells, decimal, self.place(row), names) for row, cells in rows])

    def vectors(self, at: int, width: int) -> Array:
        return parse_lists(self._source, self.values(at), width, self.place)

    def _name(self, at: int) -> str:
        return f"column {quoted(self._table.columns[at].name) if self._table.has_header else at}"


def id_text(cell: str) -> str:
    """Undo ="007", which is how exporters stop Excel from making it 7."""
    match = cell.startswith("=") and re.fullmatch(r'="([^"]*)"', cell)
    return match[1] if match else cell


def _first_rows(source: Source, rows: Iterator[Record]) -> list[Record]:
    sample: list[Record] = []
    for number, cells in itertools.islice(rows, _SAMPLE_ROWS):
        if len(cells) > limits.MAX_WIDTH + _SPARE_COLUMNS:
            source.check_shape(1, len(cells), f"line {number}")
        sample.append((number, cells))
        if len(sample) >= max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS / len(cells)):
            break
    return sample


def _is_total(cells: list[str], id_columns: list[int]) -> bool:
    """Whether a row of a table of ids is a spreadsheet's totals, which lack an id."""
    return bool(TOTAL.fullmatch(cells[0])) and not all(cells[at].strip() for at in id_columns)


def _are_whole_floats(cells: list[str]) -> bool:
    return all(plain_number(cell) != cell for cell in cells)
