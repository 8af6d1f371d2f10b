"""Read JSON a value at a time, so that neither a long list nor a large mapping is ever held whole."""

import json
import re
from collections.abc import Iterator
from typing import Any

from softdraw._files import limits
from softdraw._files.lines import text_chunks
from softdraw._files.source import Source, quoted

# Files that were joined keep their byte-order marks, and DOS programs end a file with Ctrl-Z.
_BLANKS = re.compile(r"[\s\ufeff\x1a]*")
# A number or a word such as -Infinity that is cut short ends, or fails, this close to the cut.
_NEAR_THE_END = 16
_LEAST_READ = 1 << 16


class JsonStream:
    """A cursor in a file of JSON. `line` is the line that it is on."""

    def __init__(self, source: Source, format: str = "JSON") -> None:
        self._source = source
        self._format = format
        self._chunks = text_chunks(source)
        self._decoder = json.JSONDecoder(object_pairs_hook=_object)
        self._text = ""
        self._at = 0
        self.line = 1

    def peek(self) -> str:
        """Pass over blanks and return the next character, or "" at the end."""
        while True:
            blanks = _BLANKS.match(self._text, self._at)
            self._move_to(blanks.end() if blanks else self._at)
            if self._at < len(self._text) or not self._read_more():
                return self._text[self._at : self._at + 1]

    def value(self) -> Any:
        """Read one whole value."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = self._is_near_end(error.pos) or error.msg.startswith("Unterminated string")
                if may_be_cut and self._read_more():
                    continue
                self._move_to(min(error.pos, len(self._text.rstrip())))
                found = self._text[self._at : self._at + 20].partition("\n")[0]
                raise self._error(f"{error.msg}: {quoted(found)}" if found else error.msg) from None
            except (ValueError, RecursionError) as error:
                raise self._error(str(error)) from None
            if not (self._is_near_end(end) and self._read_more()):
                self._move_to(end)
                return value

    def elements(self) -> Iterator[Any]:
        """Read a list, an element at a time."""
        for _ in self._entries("[", "]"):
            yield self.value()

    def members(self) -> Iterator[tuple[str, Any]]:
        """Read an object, a key and its value at a time."""
        for _ in self._entries("{", "}"):
            if self.peek() != '"':
                raise self._error("Expecting property name enclosed in double quotes")
            key = self.value()
            self._take(":")
            yield key, self.value()

    def require_end(self) -> None:
        if self.peek():
            raise self._error("more follows the end of the first value")

    def _entries(self, opening: str, closing: str) -> Iterator[None]:
        """Stop before each entry between the brackets, for the caller to read it."""
        self._take(opening)
        if self.peek() != closing:
            yield
        while self.peek() != closing:
            self._take(",")
            if self.peek() == closing:
                raise self._error("a comma follows the last entry")
            yield
        self._take(closing)

    def _take(self, mark: str) -> None:
        found = self.peek()
        if found != mark:
            raise self._error(f"Expecting {mark!r}, not {quoted(found) if found else 'the end of the file'}")
        self._at += 1

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _is_near_end(self, position: int) -> bool:
        return position > len(self._text) - _NEAR_THE_END

    def _read_more(self) -> bool:
        """Double the unread text, so that a long value is parsed only a few times. Return False at the end."""
        n_unread = len(self._text) - self._at
        if n_unread > limits.MAX_LINE_LENGTH:
            cause = f"a record is past the limit of {limits.MAX_LINE_LENGTH:,} characters"
            raise self._source.error(cause, f"line {self.line}")
        pieces = []
        n_wanted = max(_LEAST_READ, min(n_unread, limits.MAX_LINE_LENGTH - n_unread))
        for piece in self._chunks:
            pieces.append(piece)
            n_wanted -= len(piece)
            if n_wanted <= 0:
                break
        if pieces:
            self._text = self._text[self._at :] + "".join(pieces)
            self._at = 0
        return bool(pieces)

    def _error(self, cause: str) -> Exception:
        return self._source.error(f"is not valid {self._format} ({cause})", f"line {self.line}")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a field is repeated")
    return fields
