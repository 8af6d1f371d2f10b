"""model.json: all of a saved model that is not an array. docs/saved-format.md explains the fields."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from softdraw._base.errors import InputError

RECORD = "model.json"
Record = dict[str, Any]


class Field(NamedTuple):
    """The type of a JSON value, and for a number its least value."""

    kind: type
    least: int = 0

    def accepts(self, value: Any) -> bool:
        if self.kind in (int, float):
            return type(value) in (int, self.kind) and self.least <= value < math.inf
        return isinstance(value, self.kind)


COMMON_FIELDS = {
    "model": Field(str),
    "saved_by": Field(str),
    "n_items": Field(int, 1),
    "n_rows": Field(int, 1),
    "width": Field(int, 1),
    "ids": Field(str),
    "has_bias": Field(bool),
    "backend": Field(str),
    "options": Field(dict),
    "seed": Field(int),
}


def checked_fields(content: Mapping[str, Any], fields: Mapping[str, Field], path: Path) -> Record:
    """Return the named fields. Other keys are ignored, so that a later release may add notes to the same format."""
    for name, field in fields.items():
        if not field.accepts(content.get(name)):
            raise wrong_field(name, path)
    return {name: content[name] for name in fields}


def wrong_field(name: str, path: Path) -> InputError:
    return InputError(f"{path} is damaged: {name!r} is missing or has a wrong value")
