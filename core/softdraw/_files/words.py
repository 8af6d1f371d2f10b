"""Word vectors: word2vec as text or binary, fastText .vec and GloVe. Each row is a token and its values."""

import itertools
import re
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from softdraw._base.types import Array
from softdraw._files import limits
from softdraw._files.ids import text_ids
from softdraw._files.lines import numbered_lines
from softdraw._files.rows import Batch, batched, places
from softdraw._files.source import Place, Source, quoted
from softdraw._files.tables.cells import decimal_mark, is_integer, is_number, parse_block, parse_cells

HEADER = re.compile(r"[ \t]*(\d{1,30})[ \t]+(\d{1,30})[ \t\r]*", re.ASCII)
_FIELD = re.compile(r"[^ \t]+")
_SAMPLE_LINES = 25


def read_word_text(source: Source, has_header: bool) -> Iterator[Batch]:
    source.allow_options("word vectors", "decimal", "encoding")
    lines = ((number, filled) for number, line in numbered_lines(source) if (filled := line.rstrip(" \t")))
    sample = list(itertools.islice(lines, _SAMPLE_LINES)) or [(1, "")]
    number, line = sample.pop(0) if has_header else sample[0]
    if has_header:
        width = _read_header(source, line, 2, f"line {number}")
    else:  # the commonest count, since a token may itself end in a number
        width = statistics.mode(trailing_numbers(line) for _, line in sample) or len(_FIELD.findall(line)) - 1
        source.check_shape(1, max(0, width), f"line {number}")
    decimal = decimal_mark(
        source, [(n, cell) for n, line in sample for cell in _split(source, n, line, width)[1].split()]
    )
    count = 0
    for rows in batched(itertools.chain(sample, lines), width):
        place = places("line", [number for number, _ in rows])
        if source.n_rows and count + len(rows) > source.n_rows:
            cause = f"the header promises {source.n_rows:,} rows, but there are more"
            raise source.error(cause, place(source.n_rows - count))
        tokens, texts = zip(*(_split(source, number, line, width) for number, line in rows), strict=True)
        if (values := parse_block(texts, " ", width, decimal)) is None:
            values = np.array(
                [parse_cells(source, text.split(" "), decimal, place(at)) for at, text in enumerate(texts)]
            )
        yield _batch(source, values, place, tokens)
        count += len(rows)
    if source.n_rows and count < source.n_rows:
        raise source.error(f"the header promises {source.n_rows:,} rows, but the file ends after {count:,}", "line 1")


def read_word_binary(source: Source) -> Iterator[Batch]:
    """After a text header, each record is a word, a space and little-endian float32 values."""
    source.allow_options("a word2vec binary file", "encoding")
    header = source.head.partition(b"\n")[0]
    width = _read_header(source, header.decode("latin-1"), 4, "line 1")
    encoding = source.options.encoding or "utf-8"
    n_rows = source.n_rows or 0
    data = b""
    start = len(header) + 1
    count = 0
    has_newlines = False
    for block in source.blocks():
        data = data + block
        tokens = []
        vectors = []
        while count < n_rows and 0 < (first := data.find(b" ", start) + 1) <= len(data) - 4 * width:
            word = data[start : first - 1].removeprefix(b"\n")
            count += 1
            # The format has no check for a lost or added byte, so watch for its signs.
            has_newlines = data[start] == 10 if count == 2 else has_newlines
            if count > 2 and has_newlines != (data[start] == 10):
                raise source.error("only some records end in a newline, so the file is damaged", f"record {count}")
            tokens.append(token := word.decode(encoding, "backslashreplace"))
            if "\\" in token and token.count("\\") > word.count(b"\\"):
                source.warn(f"bytes that are not valid {encoding.upper()} stand as \\xNN", f"record {count}")
            if "\0" in token or "\n" in token:
                cause = f"{quoted(token)} is not a word: the file is damaged, or its header has the wrong width"
                raise source.error(cause, f"record {count}")
            vectors.append(data[first : (start := first + 4 * width)])
        if tokens:
            place = places("record", range(count - len(tokens) + 1, count + 1))
            yield _batch(source, np.frombuffer(b"".join(vectors), "<f4").reshape(-1, width), place, tokens)
        data, start = data[start:], max(0, start - len(data))
        here = f"record {count + 1}"
        if count == n_rows and (data := data.strip()):
            raise source.error(f"the header promises {n_rows:,} rows of {width:,} values, but there is more", here)
        if len(data) > 4 * (limits.MAX_ID_LENGTH + width + 1):
            raise source.error(f"the word is past the limit of {limits.MAX_ID_LENGTH:,} characters", here)
    if count < n_rows:
        raise source.error(f"the file ends here, but its header promises {n_rows:,} rows", f"record {count + 1}")


def trailing_numbers(line: str) -> int:
    """Count the numbers that end a line, after its first field."""
    if len(fields := list(filter(None, line.replace("\t", " ").split(" ")))) > 2 * limits.MAX_WIDTH:
        return len(fields) - 1  # it will be refused, so do not linger
    return sum(1 for _ in itertools.takewhile(is_number, fields[:0:-1]))


def _batch(source: Source, values: Array, place: Place, tokens: Sequence[str]) -> Batch:
    ids = None if source.options.id_column is False else text_ids(source, tokens, place)
    return Batch(values, place, ids, id_kind="token")


def _read_header(source: Source, line: str, least_value_bytes: int, place: str) -> int:
    """Note the number of rows, and return the width."""
    if not (header := HEADER.fullmatch(line)):
        raise source.error(f"a word2vec file starts with its rows and width, not {quoted(line)}", place)
    source.n_rows = int(header[1])
    width = int(header[2])
    if source.n_rows * width * least_value_bytes > source.capacity:
        cause = f"the header promises {source.n_rows:,} rows of {width:,} values, more than the file can hold"
        raise source.error(f"{cause}; it is damaged or cut short", place)
    source.check_shape(source.n_rows, width, place)
    return width


def _split(source: Source, number: int, line: str, width: int) -> tuple[str, str]:
    """Return a line's token, which may hold spaces, and its last `width` fields with single spaces between them."""
    token, _, text = line.partition(" ")
    if token and line.count(" ") == width and "\t" not in line:
        return token, text
    fields = _FIELD.findall(line)
    if len(fields) == width and line[0] in " \t" and is_number(fields[0]):  # the token is itself blank
        return line[: line.index(fields[0]) - 1], " ".join(fields)
    pieces = fields[:-width]
    values = fields[-width:]
    # "route 66" is a token, but "route 0.66" is a token and a value too many.
    surplus = [piece for piece in pieces[1:] if is_number(piece) or re.match(r"[-+]?\d*\.\d", piece)]
    if not pieces or (surplus and (not all(map(is_integer, surplus)) or any(map(is_integer, values)))):
        raise source.error(f"has {len(fields) - 1:,} values after {quoted(fields[0])}, not {width:,}", f"line {number}")
    last_piece = next(itertools.islice(_FIELD.finditer(line), len(pieces) - 1, None))
    return line[: last_piece.end()].lstrip(" \t"), " ".join(values)
