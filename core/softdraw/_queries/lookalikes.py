"""Refuse what would pass for a collection of ids, but means something else. Each error shows the right form."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids, is_padding
from softdraw._base.labels import FindPositions, Labels, are_plain_integers
from softdraw._base.types import Array

PER_QUERY = "give a list with one collection of ids for each query, in the queries' order, such as [[3], [4, 7]]"

# A list as Python, NumPy, JSON or a database prints it: empty, of quoted text, of numbers, or with commas.
_PRINTED_LIST = re.compile(r"""\[[\d\s]*\]|\{\}|[\[({]\s*['"].*['"],?\s*[\])}]|[\[{].*,.*[\]}]""", re.DOTALL)
_SEPARATORS = re.compile(r"\s*[,;|\t]\s*")
# Text is a list if two of its parts are ids. Between blanks it takes three, since "new york" is no list.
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
    if hasattr(type(values), "columns"):
        raise InputError(
            f'{name} is a table: give one column of ids, such as table["item_id"], or for pairs {PER_QUERY}, as '
            'table.groupby("user_id")["item_id"].agg(list).reindex(user_ids).to_numpy() does'
        )


def refuse_rows_by_query(labels: Labels, name: str, query_labels: Labels) -> None:
    """A column of item ids that is indexed by the queries' keys holds pairs, but would apply to every query."""
    if labels is None or query_labels is None or are_plain_integers(labels) or are_plain_integers(query_labels):
        return
    if labels.name is not None and labels.name == query_labels.name and labels.isin(query_labels).any():
        raise InputError(
            f"{name} is indexed by {labels.name!r} as theta is, but holds single values, which would apply to every "
            f"query: pass {name}.groupby(level=0).agg(list) for each query's own"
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
        if position < 0 and (_PRINTED_LIST.fullmatch(text) or _joins_ids(text, find)):
            raise InputError(
                f"{name} holds the text {text[:80]!r}, which is not an id but a list of them: turn it into a list "
                f"first, with ast.literal_eval or str.split, and {PER_QUERY}"
            )


def _joins_ids(text: str, find: FindPositions) -> bool:
    n_ids = np.count_nonzero(find(as_ids(_parts(text))) >= 0)
    return bool(n_ids >= (2 if _SEPARATORS.search(text) else _MIN_WORDS))


def _parts(text: str) -> list[str]:
    """Return the ids that the text may join; none if it cannot be a list."""
    parts = _SEPARATORS.split(text)
    if len(parts) > 1:
        return parts
    words = text.split()
    return words if len(words) >= _MIN_WORDS else []
