"""Match the ids that a user typed, or gave in a file, to a model's items."""

import functools
import re
import unicodedata
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array, Int64
from softdraw._cli.suggestions import N_COMPARED_IDS, suggest_id
from softdraw._files.ids import plain_number
from softdraw._files.inert import unescaped
from softdraw._gumbel.model import GumbelMIPS, pool_of
from softdraw._loglinear.model import LogLinear, current_rows

WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,20}")
# An id that the model has under one of these spellings was not delisted, but neither is it surely the same id.
_LOOK_ALIKES: dict[str, Callable[[str], str]] = {
    "with composed accents (Unicode NFC); normalise both": functools.partial(unicodedata.normalize, "NFC"),
    "with decomposed accents (Unicode NFD); normalise both": functools.partial(unicodedata.normalize, "NFD"),
    "with an ordinary space for the no-break one": lambda text: text.replace("\xa0", " "),
    "without the escapes of softdraw's CSV, which are undone only in a file with all its columns": unescaped,
}


def tidy(text: str) -> str:
    """Return an id without the spaces around it, and "7.0" as "7"."""
    return plain_number(text.strip(" \t"))


class ItemFinder:
    """Finds the ids of the file or flag `name`, batch by batch, and counts those that the model lacks.

    `unknown` is the value of --unknown, or None in a command that has no such flag.
    """

    def __init__(self, model: LogLinear | GumbelMIPS, name: str, unknown: str | None = None) -> None:
        self._find: Callable[[Array], Int64]
        self.ids: Callable[[Int64], Array]
        self._first_rows: Callable[[], Int64]
        if isinstance(model, GumbelMIPS):
            table = pool_of(model).ids
            self._find = table.find
            self.ids = table.take
            self._first_rows = lambda: np.arange(min(table.n_rows, N_COMPARED_IDS))
        else:
            catalogue = current_rows(model).catalogue
            table = catalogue.base.ids
            self._find = catalogue.find
            self.ids = catalogue.ids_of
            self._first_rows = lambda: catalogue.rows_at(np.arange(min(len(model), N_COMPARED_IDS)))
        self._is_text = table.is_text
        self._name = name
        self._unknown = unknown
        self.n_given = 0
        self.n_unknown = 0
        self.first_unknown: Any = None

    def rows(self, given: Array) -> Int64:
        """Return the row of each id, which is text or an integer; −1 for one that is ignored."""
        if not len(given):
            return np.empty(0, np.int64)
        ids = self._typed(given)
        rows = self._find(ids)
        if self._is_text:  # the exact spelling comes first, since " the" and "the" may both be ids
            for respell in (tidy, lambda text: f"{tidy(text)}.0"):
                rows[rows < 0] = self._find_as(respell, ids[rows < 0])
        self.n_given += len(ids)
        if (rows < 0).any():
            self._note_unknown(ids[rows < 0])
        return rows

    def are_items(self, texts: list[str]) -> Array:
        """Mark the texts that name items, without counting or refusing the others."""
        tidied = [tidy(text) for text in texts]
        if self._is_text:
            return np.asarray((self._find_as(str, as_ids(texts)) >= 0) | (self._find_as(str, as_ids(tidied)) >= 0))
        # Among integer ids, any whole number names an item, if only one that is gone.
        return np.array([bool(WHOLE_NUMBER.fullmatch(one)) for one in tidied], bool)

    def known(self, given: Array) -> Array:
        """Return a whole list as the model spells it, and warn of any ids that are ignored."""
        rows = self.rows(given)
        self.warn()
        return self.ids(rows[rows >= 0])

    def warn(self) -> None:
        if self.n_unknown:
            warnings.warn(
                f"{self._name}: ignored {self.n_unknown:,} of {self.n_given:,} item ids, which are not in the model, "
                f"such as {self.first_unknown!r}",
                stacklevel=1,
            )

    def _typed(self, given: Array) -> Array:
        if (given.dtype.kind == "O") == self._is_text:
            return given
        if self._is_text:
            return given.astype(str).astype(object)
        return as_ids([whole_number(text, self._name, "the model's ids") for text in given.tolist()], self._name)

    def _find_as(self, respell: Callable[[str], str], ids: Array) -> Int64:
        return self._find(np.array([respell(one) for one in ids], object)) if len(ids) else np.empty(0, np.int64)

    def _note_unknown(self, unknown: Array) -> None:
        for difference, respell in _LOOK_ALIKES.items() if self._is_text else ():
            for one in unknown[self._find_as(respell, unknown) >= 0]:
                raise InputError(f"{self._name} holds {one!a}, but the model has {respell(one)!a}, {difference}")
        if self._unknown != "ignore":
            advice = "; --unknown ignore passes over such ids" if self._unknown else ""
            if self._is_text:  # an integer that is near another says nothing of what was meant
                advice += suggest_id(unknown.item(0), self._find, self.ids(self._first_rows()).tolist())
            raise InputError(f"{self._name} holds {unknown.item(0)!r}, which is not an id in the model{advice}")
        if not self.n_unknown:
            self.first_unknown = unknown.item(0)
        self.n_unknown += len(unknown)


def whole_number(text: str, name: str, others: str) -> int:
    """Return text as the integer id that it must be. Ignoring it as unknown would hide swapped columns."""
    digits = text if WHOLE_NUMBER.fullmatch(text) else tidy(text)
    if not WHOLE_NUMBER.fullmatch(digits):
        raise InputError(f"{name} holds {text!r}, but {others} are whole numbers")
    return int(digits)
