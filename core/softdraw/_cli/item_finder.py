"""Match the ids in a user's file to a model's items, where some may have been delisted."""

import re
import warnings
from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array, Int64
from softdraw._loglinear.model import LogLinear, snapshot_of

WHOLE_NUMBER = re.compile(r"[-+]?[0-9]{1,20}")


class ItemFinder:
    """Finds the ids of the file or flag `name`, batch by batch, and counts those that the model lacks."""

    def __init__(self, model: LogLinear, name: str, *, ignore_unknown: bool) -> None:
        self._catalogue, self._name, self._ignore_unknown = snapshot_of(model).catalogue, name, ignore_unknown
        self._n_given = self._n_unknown = 0
        self._example: Any = None

    def rows(self, given: Array) -> Int64:
        """Return the row of each id, which is text or an integer; −1 for one that is ignored."""
        ids = self._typed(given)
        rows = self._catalogue.find(ids) if len(ids) else np.empty(0, np.int64)
        if len(unknown := ids[rows < 0]):
            self._example = self._example if self._n_unknown else unknown.item(0)
            if not self._ignore_unknown:
                raise InputError(
                    f"{self._name} holds {self._example!r}, which is not an id in the model; --unknown ignore passes "
                    "over such ids"
                )
        self._n_given, self._n_unknown = self._n_given + len(ids), self._n_unknown + len(unknown)
        return rows

    def ids(self, rows: Int64) -> Array:
        return self._catalogue.ids_of(rows)

    def warn(self) -> None:
        if self._n_unknown:
            warnings.warn(
                f"{self._name}: ignored {self._n_unknown:,} of {self._n_given:,} item ids, which are not in the model, "
                f"such as {self._example!r}",
                stacklevel=1,
            )

    def _typed(self, given: Array) -> Array:
        if (is_text := given.dtype.kind == "O") == self._catalogue.base.ids.is_text:
            return given
        if not is_text:
            return given.astype(str).astype(object)
        # Not ignored as unknown: that would hide swapped columns, or another catalogue's ids.
        for word in (word for word in given.tolist() if not WHOLE_NUMBER.fullmatch(word)):
            raise InputError(f"{self._name} holds {word!r}, but the model's ids are whole numbers")
        return as_ids([int(word) for word in given.tolist()], self._name)
