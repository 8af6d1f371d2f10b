"""Split the lines of a CSV or TSV file into cells, finding the delimiter from the content."""

import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from softdraw._files import limits
from softdraw._files.lines import numbered_lines
from softdraw._files.source import Source
from softdraw._files.tables.cells import is_integer, is_list, is_number

Record: TypeAlias = tuple[int, list[str]]

_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*', re.IGNORECASE)
_LIST_START = re.compile(r"\s*\[\s*[-+]?\.?\d[^\]]*")
# Not a sparse vector such as {1:0.5,3:2}, whose colons part its indices from its values.
_ID_AND_COLON = re.compile(r"[^:{]*:[\s\[]*[-+]?\d*\.\d[^:]*")
_SAMPLE_LINES = 40
_LEAST_SAMPLE_LINES = 4
_SAMPLE_LENGTH = 50_000


def find_delimiter(source: Source) -> str:
    """Return the delimiter that turns the most text into values; a space stands for any run of blanks."""
    lines = _sample_lines(source)
    if stated := _stated_delimiter(source, lines):
        return stated
    named = source.options.format or source.suffix[1:]
    # A tab is hardly ever part of a cell. A colon often is, but not before a fraction. Ties go to the earlier mark.
    weights = {"\t": 1.5, ";": 1, "|": 1, ",": 1, " ": 0.4 if named in ("csv", "tsv") else 1}
    weights[":"] = 2 * sum(bool(_ID_AND_COLON.fullmatch(line)) for line in lines) >= len(lines)
    scores = {mark: weight * sum(_score(line, mark) for line in lines) for mark, weight in weights.items()}
    if not any(scores.values()):  # one column, a table of ids, or text too long to see past
        scores = {mark: _count_lines_with(mark, lines) for mark in "\t,;|"}
        scores["\t" if named == "tsv" else ","] += len(lines) + 1 if named == "tsv" else (len(lines) - 0.5) / 2
    return max(scores, key=scores.__getitem__)


def find_id_delimiter(source: Source) -> str:
    """Return the delimiter of a table with no vectors to judge by: the mark that the most lines have, or blanks."""
    lines = _sample_lines(source)
    if stated := _stated_delimiter(source, lines):
        return stated
    counts = {mark: _count_lines_with(mark, lines) for mark in ("\t", "::", ";", ",", "|")}  # ties go to the earlier
    best = max(counts, key=counts.__getitem__)
    return " " if _count_lines_with(" ", lines) > 2 * counts[best] else best if counts[best] else ","


def records(source: Source, delimiter: str) -> Iterator[Record]:
    """Yield the first line number and the cells of each row that is not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_LENGTH))  # for a wide vector in one cell
    lines = numbered_lines(source)
    blanks = " \t\xa0\ufeff" + delimiter
    for number, line in lines:
        line = line.removeprefix("\ufeff")  # files that were joined keep their marks
        if not line.lstrip(blanks) or (number == 1 and _EXCEL_HINT.fullmatch(line)):
            continue
        line = line.replace("\t", " ").strip(" ") if delimiter == " " else line
        if '"' not in line or delimiter == "::":  # MovieLens, whose delimiter that is, never quotes
            cells = list(filter(None, line.split(" "))) if delimiter == " " else line.split(delimiter)
        elif not any(map(str.strip, cells := _quoted_cells(source, number, line, lines, delimiter))):
            continue
        yield number, _join_lists(cells, delimiter) if "[" in line else cells


def _stated_delimiter(source: Source, lines: list[str]) -> str | None:
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    return source.options.delimiter or (hint[1] if hint and hint[1] in "\t;|,: " else None)


def _count_lines_with(mark: str, lines: list[str]) -> int:
    """Count the lines that have `mark` outside quotes and brackets."""
    return sum(mark in re.sub(r'"[^"]*"?|\[[^\]]*\]?', "", line.strip(" ")) for line in lines)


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
        if len(lines) >= (_LEAST_SAMPLE_LINES if sum(map(len, lines)) > _SAMPLE_LENGTH else _SAMPLE_LINES):
            break
    return lines


def _quoted_cells(source: Source, number: int, line: str, rest: Iterable[tuple[int, str]], delimiter: str) -> list[str]:
    with contextlib.suppress(csv.Error):
        return _parse(line, delimiter)
    with contextlib.suppress(csv.Error):  # spaces after a closing quote
        return _parse(re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', line), delimiter)
    # Many programs never quote TSV, so a quote before a tab is just a character, as in a vocabulary.
    if (delimiter == "\t" and line.rfind('"') < line.rfind("\t")) or line.startswith("#"):
        return line.split(delimiter)
    try:
        return _parse(line + "\n", delimiter, (text + "\n" for _, text in rest))
    except csv.Error as error:
        raise source.error(f"a quote that opens here is not closed properly ({error})", f"line {number}") from None


def _parse(line: str, delimiter: str, rest: Iterable[str] = (), strict: bool = True) -> list[str]:
    mark = re.escape(delimiter)
    lines = itertools.chain([line], rest)
    is_padded = delimiter == " " or (' "' in line and bool(re.search(rf'(?:^|{mark}) +"[^"{mark}]', line)))
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=is_padded, strict=strict))


def _join_lists(cells: list[str], delimiter: str) -> list[str]:
    """Put together a list such as [0.1, 0.2] that was written without quotes."""
    start = next((at for at, cell in enumerate(cells) if _LIST_START.fullmatch(cell) or cell + delimiter == "[ "), None)
    stop = next((at + 1 for at in range(start or 0, len(cells)) if cells[at].rstrip().endswith("]")), None)
    if start is None or stop is None:
        return cells
    return [*cells[:start], delimiter.join(cells[start:stop]), *cells[stop:]]


def _score(line: str, delimiter: str) -> float:
    """Count the characters that `delimiter` makes one vector of: cells of numbers, or a list and whole numbers."""
    cells = _join_lists(_parse(line.replace("\t", " ") if delimiter == " " else line, delimiter, (), False), delimiter)
    numbers = [cell for cell in cells if is_number(cell) and not cell.endswith(",")]
    lists = [cell for cell in cells if is_list(cell + "]" if _LIST_START.fullmatch(cell) else cell)]
    if len(cells) < 2 or (delimiter == " " and 2 * len(numbers + lists) < len(cells)):  # or prose with a few numbers
        return 0
    # In "route 66,0.1,0.2" the whole number belongs to the id.
    if delimiter in " |":
        lists = [cell for cell in lists if f'"{cell}"' in line or not re.match(r"\d+[,; ]|[-\d].*[,;]$", cell)]
    size = max(map(len, lists), default=0) + 0.5 + sum(len(cell) + 1 for cell in numbers if is_integer(cell))
    return max(sum(len(cell) + 1 for cell in numbers), size if lists else 0)
