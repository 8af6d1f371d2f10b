"""Numbered lines of a text file, in whichever encoding and line ending it was saved."""

import codecs
import re
from collections.abc import Iterator

from softdraw._files import limits
from softdraw._files.source import Source

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_UNDECODED = re.compile("[\udc80-\udcff]")
_DECODED = re.compile("[^\x00-\x7f\udc80-\udcff]")


def encoding_of(source: Source) -> str:
    if source.options.encoding is not None:
        return source.options.encoding
    for mark, name in _MARKS.items():
        if source.head.startswith(mark):
            return name
    # Without a mark, UTF-16 shows as a zero in every other byte of the digits and separators.
    even, odd = source.head[0::2], source.head[1::2]
    for zeros, letters, name in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros.count(0) > 0.7 * len(zeros) and letters.count(0) < 0.02 * len(letters):
            return name
    return "utf-8"


def head_text(source: Source) -> str:
    """Return the start of the file as text, for telling formats apart."""
    return source.head.decode(encoding_of(source), "replace").lstrip("\ufeff")


def numbered_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Yield every line, without its ending. Only CR and LF end one: U+0085 and U+2028 occur inside tokens."""
    number, rest = 1, ""
    for text in _decoded(source):
        text = rest + text
        held = "\r" if text.endswith("\r") else ""  # it may be half of a CRLF
        if "\r" in text:
            text = text.removesuffix("\r").replace("\r\n", "\n").replace("\r", "\n")
        lines = text.split("\n")
        if len(lines[0]) > limits.MAX_LINE_LENGTH:
            raise source.error(f"is past the limit of {limits.MAX_LINE_LENGTH:,} characters a line", f"line {number}")
        if "\0" in text:
            number += text.count("\n", 0, text.index("\0"))
            raise source.error("holds a NUL byte, so the file is damaged or is not text", f"line {number}")
        rest = lines.pop() + held
        yield from enumerate(lines, number)
        number += len(lines)
    if rest := rest.rstrip("\r\x1a"):  # DOS programs end a file with Ctrl-Z
        yield number, rest


def _decoded(source: Source) -> Iterator[str]:
    encoding = encoding_of(source)
    mender = _Mender(source) if source.options.encoding is None and encoding == "utf-8" else None
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape" if mender else "strict")
    blocks, number, is_first = source.blocks(), 1, True
    while True:
        block = next(blocks, b"")
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            number += block[: getattr(error, "start", 0)].decode(encoding, "ignore").count("\n")
            advice = f"it is damaged, or needs another {source.options.spell('encoding')}"
            raise source.error(f"is not valid {encoding}; {advice}", f"line {number}") from None
        if is_first:
            text, is_first = text.lstrip("\ufeff"), False
        yield mender.mend(text, number) if mender and not text.isascii() else text
        number += text.count("\n")
        if not block:
            return


class _Mender:
    """Deals with bytes that are not UTF-8: a file from Windows, or a token that was cut inside a character."""

    def __init__(self, source: Source) -> None:
        self._source, self._has_utf8, self._has_warned = source, False, False

    def mend(self, text: str, number: int) -> str:
        self._has_utf8 = self._has_utf8 or bool(_DECODED.search(text))
        if not (fault := _UNDECODED.search(text)):
            return text
        if not self._has_warned:
            self._has_warned = True
            remedy = "kept the stray bytes as \\xNN" if self._has_utf8 else "read it as Windows-1252"
            number += text.count("\n", 0, fault.start())
            advice = f"set {self._source.options.spell('encoding')} if that is wrong"
            self._source.warn(f"is not valid UTF-8; {remedy} ({advice})", f"line {number}")
        raw = text.encode("utf-8", "surrogateescape")
        return raw.decode("utf-8" if self._has_utf8 else "cp1252", "backslashreplace")
