"""Numbered lines of a text file, in whichever encoding and line ending it was saved."""

import functools
import io
import re
from collections.abc import Iterator

from softdraw._files import limits
from softdraw._files.source import Source

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_SAMPLE_BYTES = 1 << 16
_ESCAPED_BYTE = re.compile(r"\\x[89a-f][0-9a-f]")


def encoding_of(source: Source) -> str:
    """Return the option, or else what chardet makes of the first line that is more than plain ASCII."""
    import chardet

    if source.encoding is None:
        with source.open() as file:
            blocks = iter(lambda: file.read(_SAMPLE_BYTES) + file.readline(_SAMPLE_BYTES), b"")
            block = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
        sample = block[:_SAMPLE_BYTES] if b"\0" in block else re.findall(rb"\A[\0-\x7f]*.*\n?", block)[0]
        found = chardet.detect(sample, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
        source.encoding = found["encoding"] or "utf-8"
        if source.encoding == "Windows-1252":
            source.warn(f"is not valid UTF-8; read it as Windows-1252 ({source.advice('encoding')} if that is wrong)")
    return source.encoding


def numbered_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Yield every line, without its ending. Only CR and LF end one: U+0085 and U+2028 occur inside tokens."""
    encoding, number, advice = encoding_of(source), 0, source.advice("encoding")
    # The word2vec tool cuts long words inside a character.
    with io.TextIOWrapper(source.open(), encoding, "backslashreplace" if encoding == "utf-8" else "strict") as file:
        try:
            for number, line in enumerate(iter(functools.partial(file.readline, limits.MAX_LINE_LENGTH + 1), ""), 1):
                line = line[:-1] if line[-1] == "\n" else line.rstrip("\x1a")  # DOS programs end a file with Ctrl-Z
                if len(line) > limits.MAX_LINE_LENGTH:
                    raise source.error(f"is past the limit of {limits.MAX_LINE_LENGTH:,} characters", f"line {number}")
                if "\0" in line:
                    raise source.error("holds a NUL byte, so the file is damaged or is not text", f"line {number}")
                if "\\" in line and _ESCAPED_BYTE.search(line):
                    source.warn(
                        f"bytes that are not valid UTF-8 stand as \\xNN (to change, {advice})", f"line {number}"
                    )
                yield number, line if number > 1 else line.lstrip("\ufeff")
        except UnicodeError as error:
            number += 1 + getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
            raise source.error(f"is not valid {encoding}; if it is not damaged, {advice}", f"line {number}") from None


def first_line(source: Source) -> str:
    """Return the first line that is not blank."""
    return next((line.strip() for _, line in numbered_lines(source) if line.strip()), "")
