"""What every format of table offers, so that vectors, pairs and lists of ids are each read in one way from them all."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from typing import Any

from softdraw._base.types import Array
from softdraw._files.columns import Column
from softdraw._files.source import Place
from softdraw._files.tables.cells import list_items


class Block(ABC):
    """Some consecutive rows of a table. Columns are given by position, and `place` names a row in a message."""

    place: Place

    @abstractmethod
    def values(self, at: int) -> list[Any]:
        """Return a column as Python values, unchecked."""

    def cells(self, at: int) -> list[Any]:
        """Return a column of attributes as Python values, with None where one is missing."""
        return [None if type(one) is float and math.isnan(one) else one for one in self.values(at)]

    @abstractmethod
    def ids(self, at: int) -> Array:
        """Return a column as text or integers."""

    @abstractmethod
    def numbers(self, columns: list[int]) -> Array:
        """Return columns of numbers as a matrix."""

    @abstractmethod
    def vectors(self, at: int, width: int) -> Array:
        """Return a column of lists, each of `width` numbers, as a matrix."""


class Table(ABC):
    """A table whose first rows have been looked at. Without a header, the names of its columns are empty.

    `columns` grows while the blocks are read, if a later record or part brings a new one.
    """

    columns: list[Column]
    has_header = True

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @abstractmethod
    def blocks(
        self, id_columns: list[int], value_columns: list[int], width: int, others: Collection[int] = ()
    ) -> Iterator[Block]:
        """Yield all the rows, once, with at least these columns. `width` is about how many values a row holds."""

    def list_width(self, at: int) -> int:
        """Return the length of the first list in a column of lists."""
        first = next(one for one in self.columns[at].sample if isinstance(one, str | list))
        return len(list_items(first) if isinstance(first, str) else first)
