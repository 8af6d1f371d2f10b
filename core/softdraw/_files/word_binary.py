"""word2vec binary: a text header, then for each word its bytes, a space and little-endian float32 values."""

import numpy as np

from softdraw._files import limits
from softdraw._files.rows import Rows
from softdraw._files.source import Source, quoted
from softdraw._files.vectors import Vectors
from softdraw._files.word_text import HEADER, check_header


def read_word2vec_binary(source: Source) -> Vectors:
    unused = ("key", "id_column", "vector_columns", "bias_column", "header", "delimiter", "decimal")
    source.refuse_options("a word2vec binary file", *unused)
    first_line = source.head.partition(b"\n")[0]
    if not (header := HEADER.fullmatch(first_line.decode("latin-1"))):
        raise source.error("a word2vec binary file starts with its rows and width, and this does not", "line 1")
    n_rows, width = int(header[1]), int(header[2])
    check_header(source, n_rows, width, 4 * width + 1, "line 1")

    rows, words = Rows(source, width, "record", n_rows), _Words(source)
    data, start = b"", len(first_line) + 1
    for block in source.blocks():
        data += block
        tokens: list[str] = []
        vectors = []
        for number in range(rows.count + 1, n_rows + 1):
            space = data.find(b" ", start)
            stop = space + 1 + 4 * width
            if space < 0 or stop > len(data):
                break
            tokens.append(words.decode(data[start:space], number))
            vectors.append(data[space + 1 : stop])
            start = stop
        if tokens:
            values = np.frombuffer(b"".join(vectors), "<f4").reshape(-1, width)
            rows.add(range(rows.count + 1, rows.count + len(tokens) + 1), values, tokens)
        data, start = data[start:], 0
        place = f"record {rows.count + 1}"
        if rows.count == n_rows and (data := data.strip()):
            raise source.error(f"the header promises {n_rows:,} rows of {width:,} values, but there is more", place)
        if len(data) > 4 * (limits.MAX_ID_LENGTH + width + 1):
            raise source.error(f"the word is past the limit of {limits.MAX_ID_LENGTH:,} characters", place)
    if rows.count < n_rows:
        raise source.error(f"the file ends here, but its header promises {n_rows:,} rows", f"record {rows.count + 1}")
    return rows.finish(keep_first=True)


class _Words:
    """Decodes words, and watches for the signs of a lost or added byte: the format has no other check."""

    def __init__(self, source: Source) -> None:
        self._source, self._encoding = source, source.options.encoding or "utf-8"
        self._has_newlines = False
        self._warned: set[str] = set()

    def decode(self, raw: bytes, number: int) -> str:
        word = raw.removeprefix(b"\n")
        if number == 2:
            self._has_newlines = word != raw
        elif self._has_newlines != (word != raw):
            self._warn("newline", "only some records end in a newline, so the file may be damaged", number)
        try:
            text = word.decode(self._encoding)
        except UnicodeError:
            text = word.decode(self._encoding, "backslashreplace")
            self._warn("bytes", f"the word {quoted(text)} is not valid {self._encoding.upper()}; kept it so", number)
        if "\0" in text or "\n" in text:
            cause = f"{quoted(text)} is not a word: the file is damaged, or its header has the wrong width"
            raise self._source.error(cause, f"record {number}")
        return text

    def _warn(self, kind: str, cause: str, number: int) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._source.warn(cause, f"record {number}")
