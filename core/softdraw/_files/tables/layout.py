"""Find where the data starts in a text table of vectors: below any titles, and below the header if it has one."""

import re
import statistics
from collections.abc import Sequence

from softdraw._files.names import INDEX_NAME, is_id_name
from softdraw._files.source import Source, quoted
from softdraw._files.tables.cells import MISSING, SPARSE, is_fraction, is_integer, is_value
from softdraw._files.tables.records import Record

TOTAL = re.compile(r"\s*(?:grand )?(?:total|sum)s?:?\s*", re.IGNORECASE)
_GLUED = re.compile(r".+[^\w.+-][-+]?\d*[.,]\d+(?:e[-+]?\d+)?", re.IGNORECASE)


def split_header(source: Source, sample: list[Record]) -> tuple[list[str] | None, list[Record]]:
    """Return the header, if any, and the rows of data among a table's first rows."""
    header, sample = _split_header(source, sample)
    data = [cells for _, cells in sample if not is_header_again(cells, header)]
    # R leaves out the name of the column of row names.
    if header and header[0] and {*map(len, data), *map(filled_length, data)} == {len(header) + 1}:
        labels = [0, *(at + 1 for at, name in enumerate(header) if is_id_name(name))]
        if not is_id_name(header[0]) and not any(is_fraction(cells[at]) for cells in data for at in labels):
            header = ["", *header]
    return header, sample


def is_header_again(cells: list[str], header: list[str] | None) -> bool:
    """Whether a row repeats the header, as it does where files were joined. A header of numbers alone may be data."""
    if header is None:
        return False
    # Every row comes here, so try one cell first. Not the first, whose name is often empty or has a "#" before it.
    if len(cells) > 1 and len(header) > 1 and cells[1].strip() != header[1]:
        return False
    return as_names(cells) == header and not all(map(is_value, header))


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
    number, first = sample[start]
    wanted = source.options.header
    width = filled_length(first)
    candidates = []
    for at, (_, cells) in enumerate(sample[:start]):
        cells = cells[1:] if cells[0] == "#" and len(cells) == len(first) + 1 else cells  # as numpy.savetxt writes it
        names = as_names(cells)
        is_comment = sample[at][1][0].startswith("#")
        fits = filled_length(cells) >= width - 1 and sum(map(bool, names)) >= min(2, len(first) - (not names[0]))
        if fits and (not is_comment or (len(cells) == len(first) and at == start - 1 and wanted is not False)):
            is_complete = len(set(names[1:width]) - MISSING) == len(names[1:width])
            candidates.append((is_complete, any(map(is_id_name, names)), at, names))
    if candidates and wanted is False:
        start = min(at for _, _, at, _ in candidates)
    elif candidates and not (candidates[-1][2] < start - 1 and _is_numbered_header(source, sample[start:])):
        _, has_id_name, at, names = max(candidates)
        has_rival = sum(complete for complete, *_ in candidates) > 1
        if wanted is None and not has_id_name and (has_rival or any(map(is_value, names))):
            advice = source.advice("header", "no_header")
            raise source.error(f"this may be the header or a damaged row; {advice}", f"line {sample[at][0]}")
        for number, cells in sample[at + 1 : start]:
            if not re.fullmatch(r"units?|#.*|", cells[0].strip(), re.IGNORECASE):
                break
            if any(map(is_value, cells)) and not cells[0].startswith("#"):  # a damaged row, which will be reported
                break
            source.warn(f"skipped {quoted(' '.join(cells))} as a row of units or a note", f"line {number}")
            at += 1
        return names, sample[at + 1 :]
    elif wanted or (wanted is None and _is_numbered_header(source, sample[start:])):
        return as_names(first), sample[start + 1 :]
    for line, cells in sample[:start]:
        names = as_names(cells)
        if wanted is None and sum(map(bool, names)) > 1 and (not names[0] or is_id_name(names[0]) or "id" in names):
            raise source.error(f"has {width:,} cells, but the header has {filled_length(cells):,}", f"line {number}")
        if not cells[0].startswith("#"):
            source.warn(f"skipped {quoted(cells[0])} as a title", f"line {line}")
    return None, sample[start:]


def _first_data_row(source: Source, sample: list[Record]) -> int:
    if not any(counts := [sum(map(is_value, cells)) for _, cells in sample]):
        for number, cells in sample[:2][::-1]:
            if sparse := SPARSE.search(",".join(cells)):
                raise source.error(f"{quoted(sparse[0])} is a sparse vector; save its dense form", f"line {number}")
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
    number, first = sample[0]
    rest = sample[1:]
    if not rest or not is_counting(first):
        return False
    columns = [at for at, cell in enumerate(first) if is_value(cell)]
    labels = as_names(first[: columns[0]])
    from_zero = first[columns[0]].strip() == "0"
    stands_out = are_fractions([cells[at] for _, cells in rest for at in columns if at < len(cells)])
    if any(is_id_name(one) or INDEX_NAME.fullmatch(one) for one in labels) or (
        from_zero and stands_out and columns[2:]
    ):
        return True
    if (from_zero and (stands_out or len(columns) > 2)) or (stands_out and len(columns) > 3):
        advice = source.advice("header", "no_header")
        raise source.error(f"these counting numbers may be column names or values; {advice}", f"line {number}")
    return False


def are_fractions(cells: list[str]) -> bool:
    return 10 * sum(map(is_integer, cells)) <= len(cells)


def as_names(cells: list[str]) -> list[str]:
    return [re.sub(r"^#\s+(?=\S)", "", cell.strip()) for cell in cells]


def filled_length(cells: list[str]) -> int:
    """Return a row's length without its trailing empty cells."""
    return next((at + 1 for at in reversed(range(len(cells))) if cells[at].strip()), 0)
