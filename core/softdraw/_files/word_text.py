"""word2vec text, fastText .vec and GloVe: a token and its values on each line."""

import itertools
import re
import statistics
from collections.abc import Iterator

import numpy as np

from softdraw._files import limits
from softdraw._files.lines import numbered_lines
from softdraw._files.numbers import batch_size, decimal_mark, is_integer, is_number, parse_block, parse_cells
from softdraw._files.rows import Rows
from softdraw._files.source import Source, quoted
from softdraw._files.vectors import Vectors

HEADER = re.compile(r"[ \t]*(\d{1,30})[ \t]+(\d{1,30})[ \t\r]*", re.ASCII)
_FIELD = re.compile(r"[^ \t]+")
_DECIMAL = re.compile(r"[-+]?\d*\.\d")
_SAMPLE_LINES = 25


def read_word2vec(source: Source) -> Vectors:
    lines = _filled_lines(source)
    number, line = next(lines, (1, ""))
    if not (header := HEADER.fullmatch(line)):
        raise source.error(f"a word2vec file starts with its rows and width, not {quoted(line)}", f"line {number}")
    n_rows, width = int(header[1]), int(header[2])
    check_header(source, n_rows, width, 2 * width, f"line {number}")
    rows = _read_rows(source, lines, width, n_rows)
    if rows.count < n_rows:
        raise source.error(f"the header promises {n_rows:,} rows, but the file ends after {rows.count:,}", "line 1")
    return rows.finish(keep_first=True)


def read_glove(source: Source) -> Vectors:
    lines = _filled_lines(source)
    if not (sample := list(itertools.islice(lines, _SAMPLE_LINES))):
        raise source.error("holds no vectors")
    # The commonest count, since a token may itself end in a number.
    width = statistics.mode(trailing_numbers(line) for _, line in sample) or len(_FIELD.findall(sample[0][1])) - 1
    if not width:
        raise source.error(f"expected a token and its values, not {quoted(sample[0][1])}", f"line {sample[0][0]}")
    source.check_shape(1, width, f"line {sample[0][0]}")
    return _read_rows(source, itertools.chain(sample, lines), width, None).finish(keep_first=True)


def check_header(source: Source, n_rows: int, width: int, least_row_bytes: int, place: str) -> None:
    if n_rows * least_row_bytes > source.capacity:
        cause = f"the header promises {n_rows:,} rows of {width:,} values, more than the file can hold"
        raise source.error(f"{cause}; it is damaged or cut short", place)
    source.check_shape(n_rows, width, place)
    source.check_memory(4 * n_rows * width, place)


def trailing_numbers(line: str) -> int:
    """Count the numbers that end a line, after its first field."""
    fields = line.replace("\t", " ").split(" ")
    if (n_fields := len(fields) - fields.count("")) > 2 * limits.MAX_WIDTH:  # it will be refused, so do not linger
        return n_fields - 1
    return sum(1 for _ in itertools.takewhile(is_number, list(filter(None, fields))[:0:-1]))


def _filled_lines(source: Source) -> Iterator[tuple[int, str]]:
    source.refuse_options("word vectors", "key", "id_column", "vector_columns", "bias_column", "header", "delimiter")
    return ((number, filled) for number, line in numbered_lines(source) if (filled := line.rstrip(" \t")))


def _read_rows(source: Source, lines: Iterator[tuple[int, str]], width: int, expected: int | None) -> Rows:
    rows, decimal = Rows(source, width, expected=expected), None
    while batch := list(itertools.islice(lines, batch_size(width))):
        numbers = [number for number, _ in batch]
        if expected is not None and rows.count + len(batch) > expected:
            place = f"line {numbers[expected - rows.count]}"
            raise source.error(f"the header promises {expected:,} rows, but there are more", place)
        tokens, texts = [], []
        for number, line in batch:
            token, _, text = line.partition(" ")
            if not token or line.count(" ") != width or "\t" in line:
                token, text = _split_untidy(source, line, width, f"line {number}")
            tokens.append(token)
            texts.append(text)
        if decimal is None:
            sample = zip(numbers[:_SAMPLE_LINES], texts, strict=False)
            decimal = decimal_mark(source, [(number, cell) for number, text in sample for cell in text.split(" ")])
        values = parse_block(texts, " ", width, decimal)
        if values is None:
            pairs = zip(numbers, texts, strict=True)
            values = np.array([parse_cells(source, text.split(" "), decimal, f"line {n}") for n, text in pairs])
        rows.add(numbers, values, tokens)
    return rows


def _split_untidy(source: Source, line: str, width: int, place: str) -> tuple[str, str]:
    """Split a line that has tabs, runs of spaces or spaces in its token. The last `width` fields are the values."""
    fields = _FIELD.findall(line)
    if len(fields) == width and line[0] in " \t" and is_number(fields[0]):  # the token is itself blank
        return line[: line.index(fields[0]) - 1], " ".join(fields)
    pieces, values = fields[:-width], fields[-width:]
    # "route 66" is a token, but "route 0.66" is a token and a value too many.
    surplus = [piece for piece in pieces[1:] if is_number(piece) or _DECIMAL.match(piece)]
    is_token = not surplus or (all(map(is_integer, surplus)) and not any(map(is_integer, values)))
    if not pieces or not is_token:
        raise source.error(f"has {len(fields) - 1:,} values after {quoted(fields[0])}, not {width:,}", place)
    if len(pieces) == 1:
        return pieces[0], " ".join(values)
    last_piece = next(itertools.islice(_FIELD.finditer(line), len(pieces) - 1, None))
    return line[: last_piece.end()].lstrip(" \t"), " ".join(values)
