"""Work out a text table's layout from its first rows: titles, the header and the role of each column."""

import itertools
import re
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from softdraw._files import limits
from softdraw._files.cells import is_fraction, is_half_numbers, is_missing, is_value, kind_of
from softdraw._files.columns import Kind, Roles, choose_roles, is_id_name, is_index_name, named_roles
from softdraw._files.numbers import is_integer
from softdraw._files.records import Record
from softdraw._files.source import Source, quoted

_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 12, 5000
_FRACTION = re.compile(r"\d[.,]\d+")


@dataclass(frozen=True)
class TextDialect:
    """`names` are positions as text when there is no `header`; `sample` is the first rows of data."""

    header: list[str] | None
    names: list[str]
    kinds: list[Kind]
    roles: Roles
    sample: list[Record]


def find_layout(source: Source, rows: Iterator[Record], delimiter: str) -> TextDialect:
    """Take the first rows from `rows`, and return what they show."""
    header, sample = _split_header(source, _take_sample(source, rows))
    if not sample:
        raise source.error("holds no vectors, only a header")
    lengths = [_filled_length(cells) for _, cells in sample]
    if header is None:
        n_columns = statistics.mode(lengths)
    else:
        # R leaves out the name of the column of row names.
        is_short = {len(cells) for _, cells in sample} == set(lengths) == {len(header) + 1} and header[0]
        if is_short and not is_id_name(header[0]) and not any(is_fraction(cells[0]) for _, cells in sample):
            header = ["", *header]
        n_columns = _filled_length(header)
    data = [cells for _, cells in sample if not is_header_again(cells, header)]
    data = [cells for cells in data if _filled_length(cells) <= n_columns] or data
    columns = [[cells[at] for cells in data if at < len(cells)] for at in range(n_columns)]
    kinds = [kind_of(column) for column in columns]
    for at in range(1, n_columns):
        # Half numbers and half not: damaged values, which must be reported rather than left out as notes.
        if header and kinds[at] == "text" and not is_id_name(header[at]) and is_half_numbers(columns[at]):
            kinds[at] = "number"
    if header is None:
        names = [str(at) for at in range(n_columns)]
        return TextDialect(None, names, kinds, _unnamed_roles(source, names, kinds, columns, delimiter), sample)
    return TextDialect(header, header[:n_columns], kinds, choose_roles(source, header[:n_columns], kinds), sample)


def is_header_again(cells: list[str], header: list[str] | None) -> bool:
    """Whether a row repeats the header, as it does where files were joined. A header of numbers alone may be data."""
    return header is not None and _names(cells) == header and not all(map(is_value, header))


def is_counting(cells: list[str]) -> bool:
    """Whether the values in a row are 0, 1, 2, … or 1, 2, 3, …, which is how pandas and R name columns."""
    values = [cell.strip() for cell in cells if is_value(cell)]
    return bool(values) and any(values == [str(start + at) for at in range(len(values))] for start in (0, 1))


def _take_sample(source: Source, rows: Iterator[Record]) -> list[Record]:
    sample, n_cells = [], 0
    for number, cells in itertools.islice(rows, _SAMPLE_ROWS):
        if len(cells) > limits.MAX_WIDTH + 1024:  # room for columns that are not part of the vector
            source.check_shape(1, len(cells), f"line {number}")
        sample.append((number, cells))
        n_cells += len(cells)
        if n_cells > _SAMPLE_CELLS and len(sample) >= _LEAST_SAMPLE_ROWS:
            break
    return sample


def _split_header(source: Source, sample: list[Record]) -> tuple[list[str] | None, list[Record]]:
    """Return the header, if any, and the rows of data. Titles and comments above them are dropped."""
    wanted, start = source.options.header, _first_data_row(source, sample)
    first_number, first = sample[start]
    above = sample[start - 1][1] if start else []
    if start > 1 and wanted is not False and _has_units_below(sample[start - 2][1], above):
        above = sample[start - 2][1]
    n_above = sum(1 for cell in above if cell.strip())
    fits = n_above > 0 and _filled_length(above) >= _filled_length(first) - 1 and (n_above > 1 or len(first) == 1)
    is_comment = bool(above) and above[0].startswith("#")
    if is_comment and above[0] == "#" and len(above) == len(first) + 1:  # as numpy.savetxt writes it
        above = above[1:]
    fits = fits and (not is_comment or len(above) == len(first))
    if wanted is False:
        return None, sample[start - 1 if fits and not is_comment else start :]
    if fits:
        return _names(above), sample[start:]
    if wanted or _is_numbered_header(source, sample[start:]):
        return _names(first), sample[start + 1 :]
    if above and not is_comment:
        if n_above > 1 and (is_id_name(above[0].strip()) or not above[0].strip()):
            cause = f"has {_filled_length(first):,} cells, but the header has {_filled_length(above):,}"
            raise source.error(cause, f"line {first_number}")
        source.warn(f"skipped {quoted(above[0])} as a title", f"line {sample[start - 1][0]}")
    return None, sample[start:]


def _has_units_below(upper: list[str], lower: list[str]) -> bool:
    """Whether, of two rows above the data, the upper is the header: it names every column and the lower does not."""

    def is_complete(cells: list[str]) -> bool:
        names = _names(cells)[1:]
        return not any(map(is_missing, names)) and len(set(names)) == len(names)

    return len(upper) == len(lower) and is_complete(upper) and not is_complete(lower)


def _first_data_row(source: Source, sample: list[Record]) -> int:
    counts = [sum(map(is_value, cells)) for _, cells in sample]
    if not any(counts):
        if not sample:
            raise source.error("holds no vectors")
        if len(sample) == 1:
            raise source.error(f"holds no vectors, only {quoted(' '.join(sample[0][1]))}", f"line {sample[0][0]}")
        number, cells = sample[1]
        advice = f"check the format, or set {source.options.spell('delimiter')}"
        raise source.error(f"found no numbers in {quoted(' '.join(cells))}; {advice}", f"line {number}")
    usual = statistics.median_high([count for count in counts if count])
    for at, (_, cells) in enumerate(sample):
        # A damaged first row must be reported, not passed over as a title or taken for the header.
        n_fractions = len(_FRACTION.findall(" ".join(cells)))
        is_damaged = any(map(is_fraction, cells)) or n_fractions >= max(2, usual - 1)
        is_void = len(cells) > 1 and all(cell.strip() and is_missing(cell) for cell in cells[1:])
        is_void = is_void and bool(cells[0].strip())  # without an id, dashes are a row of units
        if 2 * counts[at] > usual or ((is_damaged or is_void) and not cells[0].startswith("#")):
            return at
    raise AssertionError("the median row is a row of data")


def _is_numbered_header(source: Source, sample: list[Record]) -> bool:
    (number, first), rest = sample[0], sample[1:]
    if not rest or not is_counting(first):
        return False
    columns = [at for at, cell in enumerate(first) if is_value(cell)]
    labels = [cell.strip() for cell in first[: columns[0]]]
    if any(is_id_name(label) or is_index_name(label) for label in labels):
        return True
    below = [cells[at] for _, cells in rest for at in columns if at < len(cells)]
    stands_out = 10 * sum(map(is_integer, below)) <= len(below)
    from_zero = first[columns[0]].strip() == "0"
    if from_zero and stands_out and len(columns) > 2:
        return True
    if from_zero and stands_out and len(rest) > 2 and not labels:
        source.warn(
            f"took the counting numbers for column names; if not, set {source.options.spell('no_header')}",
            f"line {number}",
        )
        return True
    if (from_zero and (stands_out or len(columns) > 2)) or (stands_out and len(columns) > 3):
        advice = f"set {source.options.spell('header')}, or {source.options.spell('no_header')}"
        raise source.error(f"these counting numbers may be column names or values; {advice}", f"line {number}")
    return False


def _unnamed_roles(
    source: Source, names: list[str], kinds: list[Kind], columns: list[list[str]], delimiter: str
) -> Roles:
    """Without names, only the first column can be the ids, and all the others are the vector."""
    given = named_roles(source, names)
    first = next((at for at, kind in enumerate(kinds) if kind != "empty"), 0)
    taken = {given.id, given.bias, *given.vector}
    free = [at for at in range(first, len(names)) if at not in taken]
    id_at = given.id
    if source.options.id_column is None and first in free and first + 1 < len(names):
        is_spare = bool(given.vector) or "list" in kinds[first + 1 :]
        is_id = kinds[first] == "text" or (kinds[first] == "integer" and is_spare)
        if is_id or (not is_spare and _numbers_are_ids(source, columns[first:], delimiter)):
            id_at = first
    rest = [at for at in free if at != id_at]
    lists = [at for at in rest if kinds[at] == "list"]
    if not given.vector and (not rest or len(lists) > 1):
        raise source.error(f"it is unclear which columns are the vector; set {source.options.spell('vector_columns')}")
    return Roles(id_at, given.vector or lists or rest, given.bias)


def _numbers_are_ids(source: Source, columns: list[list[str]], delimiter: str) -> bool:
    """Judge a first column of numbers: whole, distinct ones beside fractions are ids."""
    first = [cell.strip() for cell in columns[0]]
    whole = [cell for cell in first if cell.isascii() and cell.isdigit()]
    others = [cell for column in columns[1:] for cell in column]
    stands_out = 10 * sum(map(is_integer, others)) <= len(others)
    is_distinct = len(set(whole)) == len(first)
    advice = f"set {source.options.spell('id_column')} to 0, or {source.options.spell('no_id_column')}"
    if len(first) == 1 and source.options.queries:
        return False
    if is_distinct and stands_out and len(first) > 2:
        source.warn(f"took the whole numbers in the first column for ids; to settle it, {advice}")
        return True
    counts_rows = len(first) > 3 and is_counting(first) and is_distinct
    # Between spaces, they may also be GloVe's tokens.
    is_mostly_whole = len(whole) == len(first) or (delimiter == " " and 3 * len(whole) >= len(first) > 2)
    if counts_rows or (stands_out and is_mostly_whole):
        raise source.error(f"the whole numbers in the first column may be ids or values; {advice}")
    return False


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"^#\s+(?=\S)", "", cell.strip()) for cell in cells]


def _filled_length(cells: list[str]) -> int:
    """Return a row's length without its trailing empty cells."""
    return next((at + 1 for at in reversed(range(len(cells))) if cells[at].strip()), 0)
