"""A file's text, and its numbered lines. Text is UTF-8, with or without a byte-order mark, unless an option says so."""

import functools
import io
from collections.abc import Iterator

from softdraw._files import limits
from softdraw._files.source import Source

_CHUNK_LENGTH = 1 << 18
_START_LENGTH = 4096


def numbered_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Yield every line, without its ending. Only CR and LF end one: U+0085 and U+2028 occur inside tokens."""
    for number, line in _pieces(source, limits.MAX_LINE_LENGTH + 1):
        line = line[:-1] if line[-1] == "\n" else line.rstrip("\x1a")  # DOS programs end a file with Ctrl-Z
        if len(line) > limits.MAX_LINE_LENGTH:
            raise source.error(f"is past the limit of {limits.MAX_LINE_LENGTH:,} characters", f"line {number}")
        yield number, line if number > 1 else line.lstrip("\ufeff")


def text_chunks(source: Source) -> Iterator[str]:
    """Yield the text in pieces of bounded length, for a format whose lines may be of any length."""
    return (piece for _, piece in _pieces(source, _CHUNK_LENGTH))


def _pieces(source: Source, longest: int) -> Iterator[tuple[int, str]]:
    """Yield each line with its number and its ending. One of more than `longest` characters comes in pieces."""
    encoding = source.options.encoding
    advice = f"if it is text, {source.advice('encoding')}, such as to cp1252 or utf-16"
    number = 1
    with io.TextIOWrapper(source.open(), encoding or "utf-8-sig") as file:
        try:
            for piece in iter(functools.partial(file.readline, longest), ""):
                if "\0" in piece:
                    raise source.error(f"holds a NUL byte, so it may be damaged; {advice}", f"line {number}")
                yield number, piece
                number += piece.endswith("\n")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # the decoder runs ahead of the lines that were handed out
                number += error.object[: error.start].count(b"\n")
            raise source.error(f"is not valid {encoding or 'UTF-8'}; {advice}", f"line {number}") from None


def text_start(source: Source) -> str:
    """Return the first few thousand characters that follow any blanks."""
    start = ""
    for chunk in text_chunks(source):
        start = (start + chunk).lstrip(" \t\n\ufeff")
        if len(start) >= _START_LENGTH:
            break
    return start[:_START_LENGTH]
