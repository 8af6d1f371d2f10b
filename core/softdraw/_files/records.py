"""Split the lines of a CSV or TSV file into cells, finding the delimiter from the content."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from softdraw._files import limits
from softdraw._files.cells import is_list
from softdraw._files.lines import numbered_lines
from softdraw._files.numbers import is_number
from softdraw._files.source import Source

Record: TypeAlias = tuple[int, list[str]]

# A tab is hardly ever part of a cell, and a space often is. Ties go to the earlier one.
_DELIMITER_WEIGHTS = {"\t": 1.5, ";": 1.0, "|": 1.0, ",": 1.0, " ": 0.8}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
_LIST_START = re.compile(r"\s*\[\s*[-+]?\.?\d[^\]]*")
_SAMPLE_LINES, _LEAST_SAMPLE_LINES, _SAMPLE_LENGTH = 40, 4, 50_000


def find_delimiter(source: Source) -> str:
    """Return the delimiter that turns the most text into numbers; a space stands for any run of blanks."""
    if source.options.delimiter is not None:
        return source.options.delimiter
    lines = _sample_lines(source)
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])) and hint[1] in _DELIMITER_WEIGHTS:
        return hint[1]
    named = source.options.format or source.suffix[1:]
    weights = _DELIMITER_WEIGHTS | ({" ": 0.4} if named in ("csv", "tsv") else {})
    scores = {mark: weight * sum(_score(line, mark) for line in lines) for mark, weight in weights.items()}
    if any(scores.values()):
        return max(scores, key=scores.__getitem__)
    # No values: one column, a table of ids, or text too long to see past.
    counts = {mark: sum(mark in re.sub(r'"[^"]*"?|\[[^\]]*\]?', "", line) for line in lines) for mark in "\t,;|"}
    best = max(counts, key=counts.__getitem__)
    return best if named != "tsv" and 2 * counts[best] >= max(1, len(lines)) else "\t" if named == "tsv" else ","


def records(source: Source, delimiter: str) -> Iterator[Record]:
    """Yield the first line number and the cells of each row that is not blank."""
    if csv.field_size_limit() < limits.MAX_LINE_LENGTH:  # the default is too short for a wide vector in one cell
        csv.field_size_limit(limits.MAX_LINE_LENGTH)
    lines, blanks = numbered_lines(source), " \t\xa0\ufeff" + delimiter
    for number, line in lines:
        line = line.removeprefix("\ufeff")  # files that were joined keep their marks
        if not line.lstrip(blanks) or (number == 1 and _EXCEL_HINT.fullmatch(line)):
            continue
        if delimiter == " ":
            line = line.replace("\t", " ").strip(" ")
        if '"' in line:
            cells = _quoted_cells(source, number, line, (text for _, text in lines), delimiter)
            if not any(map(str.strip, cells)):
                continue
        else:
            cells = line.split(delimiter)
            if delimiter == " " and "  " in line:
                cells = list(filter(None, cells))
        yield number, _join_lists(cells, delimiter) if "[" in line else cells


def _sample_lines(source: Source) -> list[str]:
    """Return the first lines, without those that continue a quoted list: NumPy prints a vector over many."""
    lines: list[str] = []
    in_list = False
    for _, line in itertools.islice(numbered_lines(source), 100 * _SAMPLE_LINES):
        if in_list:
            in_list = "]" not in line
        elif line.strip(" \t,;"):
            lines.append(line[:_SAMPLE_LENGTH])
            in_list = '"[' in line and bool(_LIST_START.fullmatch(line, line.rindex('"[') + 1))
            if len(lines) == _SAMPLE_LINES or (
                len(lines) >= _LEAST_SAMPLE_LINES and sum(map(len, lines)) > _SAMPLE_LENGTH
            ):
                break
    return lines


def _quoted_cells(source: Source, number: int, line: str, following: Iterable[str], delimiter: str) -> list[str]:
    with contextlib.suppress(csv.Error):
        return _parse([line], delimiter)
    if delimiter != " ":
        with contextlib.suppress(csv.Error):  # spaces after a closing quote
            return _parse([re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', line)], delimiter)
    cells = line.split(delimiter)
    # Many programs never quote TSV, so a quote before a tab is just a character, as in a vocabulary.
    if (delimiter == "\t" and len(cells) > 1 and '"' not in cells[-1]) or line.startswith("#"):
        return cells
    try:
        return _parse((text + "\n" for text in itertools.chain([line], following)), delimiter)
    except csv.Error as error:
        raise source.error(f"a quote that opens here is not closed properly ({error})", f"line {number}") from None


def _parse(lines: Iterable[str], delimiter: str, strict: bool = True) -> list[str]:
    lines = iter(lines)
    first = next(lines)
    is_padded = delimiter == " " or bool(
        re.search(rf'(?:^|{re.escape(delimiter)}) +"[^"{re.escape(delimiter)}]', first)
    )
    return next(
        csv.reader(itertools.chain([first], lines), delimiter=delimiter, skipinitialspace=is_padded, strict=strict)
    )


def _join_lists(cells: list[str], delimiter: str) -> list[str]:
    """Put together a list such as [0.1, 0.2] that was written without quotes."""
    for start, cell in enumerate(cells):
        if _LIST_START.fullmatch(cell) or (delimiter == " " and cell == "["):
            for stop in range(start + 1, len(cells)):
                if cells[stop].rstrip().endswith("]"):
                    return [*cells[:start], delimiter.join(cells[start : stop + 1]), *cells[stop + 1 :]]
            break
    return cells


def _score(line: str, delimiter: str) -> float:
    """Count the characters that `delimiter` leaves in cells that are values."""
    if delimiter == " ":
        line = re.sub(r'"[^"]*("|$)|\[[^\]]*(\]|$)', "x", line) if re.search(r'[,;\t|] ?["\[]|^"?\[', line) else line
        cells = [cell.strip('"') for cell in line.split()]
        if 2 * sum(map(is_number, cells)) < len(cells):  # prose with a few numbers in it
            return 0
    else:
        cells = _join_lists(_parse([line], delimiter, strict=False), delimiter)
    if len(cells) < 2:
        return 0
    score = 0.0
    for cell in map(str.strip, cells):
        if is_number(cell):
            score += len(cell) + 1
        elif delimiter != " " and is_list(cell + "]" if _LIST_START.fullmatch(cell) else cell):
            score += len(cell) * (1 if cell[0] in "[({" else 0.3)
    return score
