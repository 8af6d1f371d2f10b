"""Work out a text table's layout from its first rows: titles, the header and the role of each column."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from softdraw._files import limits
from softdraw._files.columns import INDEX_NAME, Kind, Roles, account_for, choose_roles, is_id_name, named_roles
from softdraw._files.source import Source, quoted
from softdraw._files.tables.cells import MISSING, is_fraction, is_integer, is_value, kind_of, to_number
from softdraw._files.tables.records import Record

_SAMPLE_ROWS, _LEAST_SAMPLE_ROWS, _SAMPLE_CELLS = 200, 12, 5000
_GLUED = re.compile(r".+[^\w.+-][-+]?\d*[.,]\d+(?:e[-+]?\d+)?", re.IGNORECASE)


class Layout(NamedTuple):
    """`sample` is the first rows of data."""

    header: list[str] | None
    kinds: list[Kind]
    roles: Roles
    sample: list[Record]


def find_layout(source: Source, rows: Iterator[Record], delimiter: str) -> Layout:
    """Take the first rows from `rows`, and return what they show."""
    sample: list[Record] = []
    for number, cells in itertools.islice(rows, _SAMPLE_ROWS):
        if len(cells) > limits.MAX_WIDTH + 1024:  # room for columns that are not part of the vector
            source.check_shape(1, len(cells), f"line {number}")
        sample.append((number, cells))
        if len(sample) >= max(_LEAST_SAMPLE_ROWS, _SAMPLE_CELLS / len(cells)):
            break
    header, sample = _split_header(source, sample)
    if not (data := [cells for _, cells in sample if not is_header_again(cells, header)]):
        raise source.error("holds no vectors, only a header")
    # R leaves out the name of the column of row names.
    if header and header[0] and {*map(len, data), *map(_filled_length, data)} == {len(header) + 1}:
        labels = [0, *(at + 1 for at, name in enumerate(header) if is_id_name(name))]
        if not is_id_name(header[0]) and not any(is_fraction(cells[at]) for cells in data for at in labels):
            header = ["", *header]
    n_columns = _filled_length(header) if header else statistics.mode(map(_filled_length, data))
    data = [cells for cells in data if _filled_length(cells) <= n_columns] or data
    columns = [[cells[at].strip() for cells in data if at < len(cells)] for at in range(n_columns)]
    if header is None:
        kinds = [kind_of(column) for column in columns]
        return Layout(None, kinds, _unnamed_roles(source, kinds, columns, delimiter), sample)
    kinds = [kind_of(column, may_be_id=not at or is_id_name(header[at])) for at, column in enumerate(columns)]
    return Layout(header, kinds, choose_roles(source, header[:n_columns], kinds), sample)


def is_header_again(cells: list[str], header: list[str] | None) -> bool:
    """Whether a row repeats the header, as it does where files were joined. A header of numbers alone may be data."""
    return header is not None and _names(cells) == header and not all(map(is_value, header))


def is_counting(cells: list[str]) -> bool:
    """Whether the values in a row are 0, 1, 2, … or 1, 2, 3, …, which is how pandas and R name columns."""
    values = [cell.strip() for cell in cells if is_value(cell)]
    return bool(values) and any(values == [str(start + at) for at in range(len(values))] for start in (0, 1))


def are_glued(ids: Sequence[str]) -> bool:
    """Whether ids end in a fraction, as in "7=0.25": the first value, behind a separator that was not recognised."""
    return 2 * sum(bool(_GLUED.fullmatch(one)) for one in ids) >= len(ids)


def _split_header(source: Source, sample: list[Record]) -> tuple[list[str] | None, list[Record]]:
    """Return the header, if any, and the rows of data. Above a header, any line may be a title."""
    start = _first_data_row(source, sample)
    (number, first), wanted = sample[start], source.options.header
    width, candidates = _filled_length(first), []
    for at, (_, cells) in enumerate(sample[:start]):
        cells = cells[1:] if cells[0] == "#" and len(cells) == len(first) + 1 else cells  # as numpy.savetxt writes it
        names, is_comment = _names(cells), sample[at][1][0].startswith("#")
        fits = _filled_length(cells) >= width - 1 and sum(map(bool, names)) >= min(2, len(first) - (not names[0]))
        if fits and (not is_comment or (len(cells) == len(first) and at == start - 1 and wanted is not False)):
            is_complete = len(set(names[1:width]) - MISSING) == len(names[1:width])
            candidates.append((is_complete, any(map(is_id_name, names)), at, names))
    if candidates and wanted is False:
        start = min(at for _, _, at, _ in candidates)
    elif candidates and not (candidates[-1][2] < start - 1 and _is_numbered_header(source, sample[start:])):
        _, has_id_name, at, names = max(candidates)
        if not has_id_name and (any(map(is_value, names)) or sum(complete for complete, *_ in candidates) > 1):
            source.warn(f"took this for the header; if not, {source.advice('no_header')}", f"line {sample[at][0]}")
        for number, cells in sample[at + 1 : start]:
            if not re.fullmatch(r"units?|#.*|", cells[0].strip(), re.IGNORECASE):
                break
            source.warn(f"skipped {quoted(' '.join(cells))} as a row of units or a note", f"line {number}")
            at += 1
        return names, sample[at + 1 :]
    elif wanted or (wanted is None and _is_numbered_header(source, sample[start:])):
        return _names(first), sample[start + 1 :]
    for line, cells in sample[:start]:
        names = _names(cells)
        if wanted is None and sum(map(bool, names)) > 1 and (not names[0] or is_id_name(names[0]) or "id" in names):
            raise source.error(f"has {width:,} cells, but the header has {_filled_length(cells):,}", f"line {number}")
        if not cells[0].startswith("#"):
            source.warn(f"skipped {quoted(cells[0])} as a title", f"line {line}")
    return None, sample[start:]


def _first_data_row(source: Source, sample: list[Record]) -> int:
    if not any(counts := [sum(map(is_value, cells)) for _, cells in sample]):
        for number, cells in sample[:2][::-1]:
            cause = f"holds no vectors: there are no numbers in {quoted(' '.join(cells))}"
            raise source.error(f"{cause}; check the format, or {source.advice('delimiter')}", f"line {number}")
        raise source.error("holds no vectors")
    usual = statistics.median_high(filter(None, counts))

    def is_damaged(cells: list[str]) -> bool:
        """A damaged first row must be reported, not passed over as a title or taken for the header."""
        is_void = (
            len(cells) > 1 and cells[0].strip() and all(c.strip() and c.strip().lower() in MISSING for c in cells[1:])
        )
        has_list = any(re.match(r"\s*\[(?:\s*\]|.*\d\.\d)", cell) for cell in cells)
        n_fractions = len(re.findall(r"\d[.,]\d+", " ".join(cells)))
        return bool(is_void or has_list or any(map(is_fraction, cells)) or n_fractions >= max(2, usual - 1))

    rows = enumerate(cells for _, cells in sample)
    return next(at for at, cells in rows if 2 * counts[at] > usual or (cells[0][:1] != "#" and is_damaged(cells)))


def _is_numbered_header(source: Source, sample: list[Record]) -> bool:
    (number, first), rest = sample[0], sample[1:]
    if not rest or not is_counting(first):
        return False
    columns = [at for at, cell in enumerate(first) if is_value(cell)]
    labels, from_zero = _names(first[: columns[0]]), first[columns[0]].strip() == "0"
    stands_out = _are_fractions([cells[at] for _, cells in rest for at in columns if at < len(cells)])
    if any(is_id_name(one) or INDEX_NAME.fullmatch(one) for one in labels) or (
        from_zero and stands_out and columns[2:]
    ):
        return True
    if from_zero and stands_out and len(rest) > 2 and not labels:
        source.warn(f"took the counting numbers for names; if not, {source.advice('no_header')}", f"line {number}")
        return True
    if (from_zero and (stands_out or len(columns) > 2)) or (stands_out and len(columns) > 3):
        advice = source.advice("header", "no_header")
        raise source.error(f"these counting numbers may be column names or values; {advice}", f"line {number}")
    return False


def _unnamed_roles(source: Source, kinds: list[Kind], columns: list[list[str]], delimiter: str) -> Roles:
    """Without names, only the first column can be the ids, and all the others are the vector."""
    id_at, vector, bias_at = named_roles(source, names := [str(at) for at in range(len(kinds))])
    first, taken = next((at for at, kind in enumerate(kinds) if kind != "empty"), 0), {id_at, bias_at, *vector}
    free = [at for at in range(first, len(kinds)) if at not in taken]
    if source.options.delimiter is None and kinds[first] != "list" and kinds[first + 1 :]:
        has_commas = [
            all("," in cell and is_value(cell) for cell in columns[first]),
            "," in "".join(itertools.chain(*columns[first + 1 :])),
        ]
        if are_glued(columns[first]) or (delimiter == " " and has_commas == [True, False]):
            raise source.error(f"{quoted(columns[first][0])} may be an id and a value; {source.advice('delimiter')}")
    if source.options.id_column is None and first in free and kinds[first + 1 :]:
        is_spare = bool(vector) or "list" in kinds[first + 1 :]
        is_id = kinds[first] == "text" or (kinds[first] == "integer" and is_spare)
        id_at = first if is_id or (not is_spare and _numbers_are_ids(source, columns[first:], delimiter)) else None
    rest = [at for at in free if at != id_at]
    lists = [at for at in rest if kinds[at] == "list"]
    # A list with no id before it, beside other fractions, may be a vector that was split in the wrong places.
    is_split = lists and (id_at is None or lists[0] < id_at) and any(kinds[at] == "number" for at in rest)
    if not vector and (not rest or len(lists) > 1 or is_split or (lists and "unreadable" in kinds)):
        raise source.error(
            f"it is unclear which columns are the vector; {source.advice('vector_columns', 'delimiter')}"
        )
    return account_for(source, [""] * len(names), Roles(id_at, vector or lists or rest, bias_at))


def _numbers_are_ids(source: Source, columns: list[list[str]], delimiter: str) -> bool:
    """Judge a first column of numbers: whole, distinct ones beside fractions are ids."""
    first, others = columns[0], list(itertools.chain(*columns[1:]))
    whole = [cell for cell in first if cell.isascii() and cell.isdigit()]
    stands_out, is_distinct = _are_fractions(others), len(set(whole)) == len(first)
    advice = f"{source.advice('id_column')} to 0, or {source.options.spell('no_id_column')}"
    if len(first) == 1 and source.options.queries:
        return False
    if is_distinct and stands_out and len(first) > 2:
        source.warn(f"took the whole numbers in the first column for ids; to settle it, {advice}")
        return True
    # Between spaces, they may also be GloVe's tokens.
    is_mostly_whole = len(whole) == len(first) or (delimiter == " " and 3 * len(whole) >= len(first) > 2)
    if (len(first) > 3 and is_counting(first) and is_distinct) or (stands_out and is_mostly_whole):
        raise source.error(f"the whole numbers in the first column may be ids or values; {advice}")
    values = {to_number(cell) for cell in first}  # numpy.savetxt writes 17 as 1.7e+01
    is_whole = len(values) == len(first) > 1 and all(one is not None and one >= 0 and one % 1 == 0 for one in values)
    if is_whole and 2 * sum(bool((to_number(cell) or 0) % 1) for cell in others) > len(others):
        source.warn(f"took the whole numbers in the first column for values; to settle it, {advice}")
    return False


def _are_fractions(cells: list[str]) -> bool:
    return 10 * sum(map(is_integer, cells)) <= len(cells)


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"^#\s+(?=\S)", "", cell.strip()) for cell in cells]


def _filled_length(cells: list[str]) -> int:
    """Return a row's length without its trailing empty cells."""
    return next((at + 1 for at in reversed(range(len(cells))) if cells[at].strip()), 0)
