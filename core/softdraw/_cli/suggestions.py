"""Suggest what a mistyped name or id was meant to be. Each suggestion is a sentence to end an error message with."""

import difflib
import string
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import click
import numpy as np

from softdraw._base.errors import PluginError
from softdraw._base.types import Array, Int64
from softdraw._registry.descriptors import IndexPlugin
from softdraw._registry.discovery import registry

# An id is compared with this many of the model's first ids. In word vectors, those are the commonest words.
N_COMPARED_IDS = 2000
_MAX_SUGGESTED_IDS = 3
# A longer id was not typed by hand, and would have too many respellings.
_MAX_ID_LENGTH = 64
_MAX_LETTERS = 200
# difflib's own 0.6 finds a likeness to some id in almost any word.
_MIN_ID_LIKENESS = 0.75


def suggest_name(typed: str, names: Iterable[str]) -> str:
    """Return ". Did you mean 'NAME'?" for the nearest of a few names, or "" if none is near."""
    by_lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(typed.lower(), by_lower_case, n=1)
    return _question([by_lower_case[name] for name in nearest])


def suggest_id(typed: str, find: Callable[[Array], Int64], first_ids: Sequence[str]) -> str:
    """Return the same for text ids, of which there may be millions, in a time that does not grow with their number.

    `find` gives each id's row, or −1. It is asked for every spelling that is one slip away from `typed`. If none of
    those is an id, `typed` is compared with `first_ids`, which also show what letters the ids are written in.
    """
    if len(typed) > _MAX_ID_LENGTH:
        return ""
    seen = "".join(one[:_MAX_ID_LENGTH] for one in first_ids)
    letters = list(dict.fromkeys(typed + string.ascii_letters + string.digits + "-_. " + seen))[:_MAX_LETTERS]
    spellings = np.array(sorted(set(_respellings(typed, letters))), object)
    rows = find(spellings)
    is_id = rows >= 0
    nearest = spellings[is_id][np.argsort(rows[is_id])].tolist()
    if not nearest:
        nearest = difflib.get_close_matches(typed, first_ids, _MAX_SUGGESTED_IDS, _MIN_ID_LIKENESS)
    # The sort is stable, so of equally near ids the earlier rows come first.
    nearest.sort(key=lambda one: -difflib.SequenceMatcher(None, typed.lower(), one.lower()).ratio())
    return _question(nearest[:_MAX_SUGGESTED_IDS])


def require_backend(name: str) -> IndexPlugin:
    """Return the backend that a flag names, without importing it."""
    try:
        return registry().find(IndexPlugin, name)
    except PluginError as error:
        raise PluginError(f"{error}{suggest_name(name, registry().of_kind(IndexPlugin))}") from None


class SuggestingChoice(click.Choice[str]):
    """A flag's value from a list. The error for any other value suggests the nearest."""

    def get_invalid_choice_message(self, value: Any, ctx: click.Context | None) -> str:
        message = super().get_invalid_choice_message(value, ctx)
        return message.removesuffix(".") + suggest_name(str(value), self.choices)


def _respellings(word: str, letters: Sequence[str]) -> Iterator[str]:
    """Yield the word in other cases, and with one letter dropped, added, replaced or swapped with the next."""
    yield from (word.lower(), word.upper(), word.title())
    for at in range(len(word) + 1):
        head = word[:at]
        tail = word[at:]
        yield head + tail[1:]
        yield head + tail[1:2] + tail[:1] + tail[2:]
        for letter in letters:
            yield head + letter + tail
            yield head + letter + tail[1:]


def _question(names: Sequence[str]) -> str:
    return f". Did you mean {' or '.join(map(repr, names))}?" if names else ""
