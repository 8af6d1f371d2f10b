"""The escapes that keep a cell of our CSV output inert in a spreadsheet or a terminal, and their exact inverse."""

import re

# Controls and direction marks. Joiners and unusual spaces stay, since a program will match these ids to its own.
_UNSAFE = r"\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufeff"
# A backslash is doubled only where it could be taken for the start of an escape.
_TO_ESCAPE = re.compile(rf"[{_UNSAFE}]|\\(?=[\\tnrxuU{_UNSAFE}])")
_ESCAPE = re.compile(r"\\(?:[\\tnr]|x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})")
# Also after a semicolon, where spreadsheets in much of Europe start a new cell. Text that looks guarded already gets
# one more apostrophe, so that taking one away always gives the text back.
_FORMULA = r"""(?='*[\s"\u200b-\u200d\u2060]*[-=+@＝＋－＠])"""
_TO_GUARD = re.compile(f"(^|;){_FORMULA}")
_GUARD = re.compile(f"(^|;)'{_FORMULA}")


def escaped(text: str) -> str:
    """Return `text` with its controls written as in Python, and an apostrophe before what could run as a formula."""
    return _TO_GUARD.sub(r"\1'", _TO_ESCAPE.sub(lambda match: repr(match[0])[1:-1], text))


def unescaped(cell: str) -> str:
    return _ESCAPE.sub(lambda match: match[0].encode().decode("unicode_escape"), _GUARD.sub(r"\1", cell))
