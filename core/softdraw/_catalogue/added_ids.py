"""The ids of the rows that were added since the index was built. Immutable, and cheap to extend."""

from typing import Any, NamedTuple

import numpy as np

from softdraw._base.ids import IdTable, join_ids
from softdraw._base.types import Array, Int64

_MOST_RECENT = 256


class AddedIds(NamedTuple):
    """A table must be made afresh to gain an id, so the latest few have one of their own.

    Each table lists its ids newest first, so that a lookup finds the latest row of an id that was updated.
    """

    older: IdTable
    recent: IdTable

    @classmethod
    def of(cls, ids: Array) -> "AddedIds":
        return cls(_table(ids[::-1].copy()), _table(ids[:0].copy()))

    @property
    def n_rows(self) -> int:
        return self.older.n_rows + self.recent.n_rows

    def extended(self, ids: Array) -> "AddedIds":
        recent = join_ids(ids[::-1].copy(), _values(self.recent))
        if len(recent) <= _MOST_RECENT:
            return AddedIds(self.older, _table(recent))
        return AddedIds(_table(join_ids(recent, _values(self.older))), _table(recent[:0].copy()))

    def in_order(self) -> Array:
        return join_ids(_values(self.recent), _values(self.older))[::-1]

    def take(self, rows: Int64, id_type: np.dtype[Any]) -> Array:
        """Return the ids of some added rows, which are counted from 0."""
        ids = np.empty(len(rows), id_type)
        is_recent = rows >= self.older.n_rows
        ids[is_recent] = self.recent.take(self.n_rows - 1 - rows[is_recent])
        ids[~is_recent] = self.older.take(self.older.n_rows - 1 - rows[~is_recent])
        return ids

    def find(self, ids: Array) -> Int64:
        """Return the latest added row of each id, or −1."""
        older = self.older.find(ids)
        recent = self.recent.find(ids)
        rows = np.where(older >= 0, self.older.n_rows - 1 - older, -1)
        return np.where(recent >= 0, self.n_rows - 1 - recent, rows)


def _table(ids: Array) -> IdTable:
    return IdTable(len(ids), ids).prepared()


def _values(table: IdTable) -> Array:
    assert table.values is not None
    return table.values
