"""Find the header of a text table of ids, which has no vectors to show where its data starts."""

import re

from softdraw._files.names import is_id_name, is_sure_id_name, side
from softdraw._files.source import Source, quoted
from softdraw._files.tables.cells import is_number
from softdraw._files.tables.layout import as_names, filled_length
from softdraw._files.tables.records import Record

_MOST_TITLE_LINES = 10


def split_id_header(source: Source, sample: list[Record], delimiter: str) -> tuple[list[str] | None, list[Record]]:
    """Return the header, if any, and the rows of data."""
    sample = [(number, _uncommented(source, cells, delimiter)) for number, cells in sample]
    # A header has two cells or more, so the lines before the first that does are titles.
    start = next((at for at, (_, cells) in enumerate(sample) if filled_length(cells) > 1 and cells[0][:2] != "# "), 0)
    may_have_header = sample and source.options.header is not False
    header_at = _find_header(source, sample, start, delimiter) if may_have_header else None
    if header_at is None:
        return None, _below_titles(source, sample)
    data = sample[header_at + 1 :]
    if data and all(cell.strip() in ("", "-") for cell in data[0][1]):
        source.warn(f"skipped {quoted(' '.join(data[0][1]))} as a row of units", f"line {data[0][0]}")
        data = data[1:]
    for number, cells in sample[start:header_at]:
        if source.options.header is None and data and _has_digits(cells) == _has_digits(data[0][1]):
            cause = f"this may be a row of data, or a title above a header on line {sample[header_at][0]}"
            raise source.error(f"{cause}; {source.advice('header', 'no_header')}", f"line {number}")
    return as_names(sample[header_at][1]), data


def is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ") and filled_length(cells) == 1


def _uncommented(source: Source, cells: list[str], delimiter: str) -> list[str]:
    """Return a header that `numpy.savetxt` wrote behind "# " without that mark, and any other line as it is."""
    names = cells[1:] if cells[0] == "#" else as_names(cells)
    is_marked = cells[0].startswith("# ") or (cells[0] == "#" and delimiter == " ")
    return names if is_marked and len(names) > 1 and _count_names(source, names) > 1 else cells


def _below_titles(source: Source, sample: list[Record]) -> list[Record]:
    """Skip the first lines of pairs while they are one cell of text, which holds no pair whatever else it is."""
    for at, (number, cells) in enumerate(sample):
        if source.options.of_ids != "pairs" or filled_length(cells) > 1 or is_number(cells[0]):
            return sample[at:]
        if not is_comment(cells):
            source.warn(f"skipped {quoted(cells[0])} as a title", f"line {number}")
    return sample


def _find_header(source: Source, sample: list[Record], start: int, delimiter: str) -> int | None:
    lines = range(start, min(len(sample), start + _MOST_TITLE_LINES))
    counts = {at: _count_names(source, as_names(sample[at][1])) for at in lines}
    best = max(counts, key=counts.__getitem__)
    if counts[best]:
        return best
    number, first = sample[start]
    names = as_names(first[: filled_length(first)])
    below = [cells for _, cells in sample[start + 1 :]]
    numbers = [at for at in range(len(names)) if below and all(is_number("".join(row[at : at + 1])) for row in below)]
    if source.options.header or (numbers and not any(map(is_number, names))):
        return start
    # pandas names columns 0, 1, 2, …, and leaves the name of its index empty.
    counted = names if names[0] else names[1:]
    if delimiter == " " or counted != [str(at) for at in range(len(counted))]:
        return None
    if names[0]:
        cause = f"skipped {quoted(delimiter.join(names))} as pandas' header"
        source.warn(f"{cause}; if it is a row, {source.advice('no_header')}", f"line {number}")
    return start


def _count_names(source: Source, names: list[str]) -> int:
    """Count the cells that name a column of ids. In pairs, one word such as "book" or "visitor" may itself be an id."""
    options = source.options
    chosen = {str(one).casefold() for one in (*options.pair_columns, options.id_column or "")}
    words = [name for name in names if name and not is_number(name)]
    sure = {name for name in words if name.casefold() in chosen or is_sure_id_name(name)}
    count = len(sure | {name for name in words if is_id_name(name) or side(name)})
    is_enough = sure or count > 1 or (options.of_ids == "list" and is_id_name(names[0]))
    return count if is_enough and filled_length(names) > 1 else 0


def _has_digits(cells: list[str]) -> list[bool]:
    return [bool(re.search(r"\d", cell)) for cell in cells[: filled_length(cells)]]
