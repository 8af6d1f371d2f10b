"""Refuse what would pass for a collection of ids, but means something else. Each error shows the right form."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids, is_padding
from softdraw._base.labels import FindPositions
from softdraw._base.types import Array

PER_QUERY = "give a list with one collection of ids for each query, in the queries' order, such as [[3], [4, 7]]"

# A list as Python, NumPy, JSON or a database prints it: empty, of quoted text, of numbers, or with commas.
_PRINTED_LIST = re.compile(r"""\[[\d\s]*\]|\{\}|[\[({]\s*['"].*['"],?\s*[\])}]|[\[{].*,.*[\]}]""", re.DOTALL)
_SEPARATORS = re.compile(r"\s*[,;|\t]\s*")
# One name can be made of two others, as "new york" is, so blanks alone must part at least this many ids.
_MIN_WORDS = 3


def refuse_mapping(values: Any, name: str) -> None:
    """Iterating over a dict gives its keys, whatever their values say."""
    if not isinstance(values, Mapping):
        return
    if any(np.iterable(one) and not isinstance(one, str) for one in values.values()):
        raise InputError(f"{name} is a dict of collections, whose keys would be taken for ids: {PER_QUERY}")
    raise InputError(
        f"{name} is a dict, whose values would be ignored: give the ids that you mean, such as "
        "[item for item, flag in flags.items() if flag]"
    )


def refuse_table(values: Any, name: str) -> None:
    """A frame of (user, item) pairs would be taken for a row of ids for each query."""
    if hasattr(values, "columns"):
        raise InputError(
            f'{name} is a table: give one column of ids, such as table["item_id"], or for pairs {PER_QUERY}, as '
            'table.groupby("user_id")["item_id"].agg(list).reindex(user_ids).to_numpy() does'
        )


def refuse_dense_row(values: Any, name: str) -> None:
    """Given an entry for each item, refuse what looks like a mask of 0s and 1s, or a row of ratings or counts."""
    if len(values) <= 2 or np.asarray(values[:1]).dtype.kind not in "iuf":
        return
    numbers = np.asarray(values)
    if numbers.dtype.kind not in "iuf":
        return
    if numbers.dtype.kind != "f" and is_padding(numbers).any():  # a padded slate
        return
    n_distinct = len(np.unique(numbers))
    has_zero = (numbers == 0).any()
    if numbers.dtype.kind == "f" or (numbers == 1).all() or (has_zero and n_distinct < len(numbers)):
        raise InputError(
            f"{name} has a number for each item, so it looks like a mask or a row of ratings, but numbers here are "
            "ids: pass a boolean array, such as np.asarray(ratings) != 0, or else the ids without repeats"
        )


def refuse_joined_ids(texts: Array, name: str, find: FindPositions) -> None:
    """Refuse text that is no id, but a list of ids written out, as a CSV file leaves a history."""
    suspects = [text for text in texts.tolist() if text and (_PRINTED_LIST.fullmatch(text) or _parts(text))]
    if not suspects:
        return
    for text, position in zip(suspects, find(as_ids(suspects)), strict=True):
        if position < 0 and (_PRINTED_LIST.fullmatch(text) or find(as_ids(_parts(text))).min() >= 0):
            raise InputError(
                f"{name} holds the text {text[:80]!r}, which is not an id but a list of them: turn it into a list "
                f"first, with ast.literal_eval or str.split, and {PER_QUERY}"
            )


def _parts(text: str) -> list[str]:
    """Return the ids that the text may join; none if it cannot be a list."""
    parts = _SEPARATORS.split(text)
    if len(parts) > 1:
        return parts
    words = text.split()
    return words if len(words) >= _MIN_WORDS else []
