"""Read what a flag or a cell asks of an attribute, by the kind of values that the attribute holds."""

import csv
import re
import unicodedata
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from softdraw._base.attribute_input import kind_of
from softdraw._base.attributes import KIND_NAMES, Attributes, Column
from softdraw._base.errors import InputError
from softdraw._cli.suggestions import N_COMPARED_IDS, suggest_id, suggest_name
from softdraw._files.tables.attributes import BOOLEANS
from softdraw._files.tables.cells import to_number
from softdraw._queries.matches import as_match, passes

_EXPECTED = {
    "text": "text",
    "number": "a number or a range such as 10..25",
    "boolean": "true or false",
    None: "text, a number or a boolean",
}


def named_attribute(attributes: Attributes, name: str, flag: str) -> Column:
    """Return the attribute that a flag names."""
    if not attributes.columns:
        raise InputError(
            f"{flag} names {name!r}, but the items have no attributes; --attributes reads them from a table"
        )
    try:
        return attributes.column(name, flag)
    except InputError as error:
        raise InputError(f"{error}{suggest_name(name, attributes.columns)}") from None


def named_texts(words: Iterable[str], flag: str, form: str) -> dict[str, str]:
    """Split each NAME=TEXT of a repeated flag. `form` shows the user what is expected."""
    texts: dict[str, str] = {}
    for word in words:
        name, _, text = (part.strip() for part in word.partition("="))
        if not (name and text):
            raise InputError(f"{flag} takes {form}, not {word!r}")
        if name in texts:
            raise InputError(f"{flag} gives {name!r} twice; it takes {form}")
        texts[name] = text
    return texts


def match_of_flag(attributes: Attributes, words: Iterable[str], flag: str) -> dict[str, Any]:
    """Return the library's `match` for words such as brand=a,b and price=10..25."""
    texts = named_texts(words, flag, "NAME=VALUE, NAME=VALUE,VALUE or NAME=LOW..HIGH")
    return {name: _wanted_by_flag(attributes, name, text, flag) for name, text in texts.items()}


def wanted_by_cell(cell: Any, attribute: Column, decimal: str) -> Any:
    """Return a cell's value, range or typed list of values. Text is never split."""
    if isinstance(cell, list):
        return [_value(one, attribute, decimal) for one in cell]
    is_range = attribute.kind == "number" and isinstance(cell, str) and ".." in cell
    return _range(cell, decimal) if is_range else _value(cell, attribute, decimal)


def typed_number(text: str, decimal: str = ".") -> int | float | None:
    """Return the number in text, or None. Thousands are not set off here, since 1,500 may be a list or a fraction."""
    text = text.strip()
    if re.fullmatch(r"[-+]?[0-9]{1,20}", text):
        return int(text)
    is_plain = re.fullmatch(rf"[-+−\w{decimal}]+", text) and "nan" not in text.lower()
    return to_number(text, decimal) if is_plain else None


def _wanted_by_flag(attributes: Attributes, name: str, text: str, flag: str) -> Any:
    def is_held(value: Any) -> bool:
        return bool(passes(as_match({name: value}, flag, attributes), attributes).any())

    attribute = named_attribute(attributes, name, flag)
    kind = attribute.kind
    try:
        if kind == "number" and ".." in text:
            return _range(text, ".")
        parts = [part.strip() for part in next(csv.reader([text], skipinitialspace=True, strict=True))]
        values = [_value(part, attribute, ".") for part in parts]
        if kind == "text" and len(parts) > 1 and is_held(text):
            raise InputError(f'that may be one value or several; write "{text}" in double quotes, or quote each part')
        if kind == "text" and re.fullmatch(r"[-\d.]*\.\.[-\d.]*", text) and not is_held(text):
            raise InputError(f"a range needs numbers, but {name!r} holds {KIND_NAMES[kind]}")
    except (InputError, csv.Error) as error:
        raise InputError(f"{flag} {name}={text}: {error}") from None
    for value in values:
        if not is_held(value):
            advice = _suggest_text(value, attribute) if kind == "text" else ""
            warnings.warn(f"{flag}: no item has {value!r} as its {name!r}{advice}", stacklevel=1)
    return values


def _suggest_text(typed: str, attribute: Column) -> str:
    texts = attribute.texts
    if texts.find(np.array([typed], object))[0] >= 0:  # spelled right, but its items are gone
        return ""
    return suggest_id(typed, texts.find, texts.take(np.arange(min(texts.n_rows, N_COMPARED_IDS))).tolist())


def _value(given: Any, attribute: Column, decimal: str) -> Any:
    kind = attribute.kind
    value = given
    if isinstance(given, str) and kind == "number":
        value = typed_number(given, decimal)
    elif isinstance(given, str) and kind == "boolean":
        value = BOOLEANS.get(given.strip().lower())
    if kind_of(value) is None or kind not in (None, kind_of(value)):
        raise InputError(f"{given!r} is not {_EXPECTED[kind]}")
    if isinstance(value, str) and not value.isascii():
        spellings = [value, unicodedata.normalize("NFC", value), unicodedata.normalize("NFD", value)]
        is_held = attribute.texts.find(np.array(spellings, object)) >= 0
        if is_held.any() and not is_held[0]:
            raise InputError(f"the items have {value!a} in another Unicode form; normalise both")
    return value


def _range(text: str, decimal: str) -> slice:
    first, _, last = (part.strip() for part in text.partition(".."))
    low = typed_number(first, decimal)
    high = typed_number(last, decimal)
    is_unread = (first and low is None) or (last and high is None)
    # 1...5 may end at 5 or at 0.5.
    if is_unread or not (first or last) or "..." in text:
        raise InputError(f"{text!r} is not a range such as 10..25, 10.. or ..25")
    if low is not None and high is not None and low > high:
        raise InputError(f"the range {text!r} runs backwards")
    return slice(low, high)
