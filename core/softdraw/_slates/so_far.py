"""What may come next in a slate. Draws, probabilities and simulations all ask here."""

import copy

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Int64
from softdraw._base.validate import as_array
from softdraw._catalogue.row_set import RowSet
from softdraw._queries.matches import passes
from softdraw._queries.rules import Rules
from softdraw._race.bounds import NO_ROWS
from softdraw._race.row_filter import RowFilter


class SlateSoFar:
    """One query's slate as it is filled, in the row numbers of its `RowSet`.

    Two kinds of condition narrow the query's own `row_filter`. *Lasting* ones hold for the rest of the slate: an item
    has been picked, or its group is full. *Passing* ones hold for one slot: its match, and the user's function.

    Attributes
    ----------
    picks
        The row in each slot so far; −1 for an item that is not among the rows, which counts for nothing.
    filled
        For each slot so far, the rows of the groups that its pick filled, in order. No row is in two of them.
    """

    def __init__(self, rows: RowSet, rules: Rules, row_filter: RowFilter, distinct: bool) -> None:
        self.rows = rows
        self.rules = rules
        self.row_filter = row_filter
        self.distinct = distinct
        self.picks: list[int] = []
        self.filled: list[Int64] = []
        self._columns = {name: rows.attributes.columns[name] for name in rules.caps}
        self._counts: dict[tuple[str, object], int] = {}
        self._full_groups: dict[str, frozenset[object]] = {}

    @property
    def slot(self) -> int:
        """The number of the next slot."""
        return len(self.picks)

    @property
    def is_constant(self) -> bool:
        """Whether every slot allows the same items, whatever is picked."""
        return not self.distinct and self.rules.is_empty

    @property
    def has_match(self) -> bool:
        return self.slot in self.rules.slots

    @property
    def has_passing_conditions(self) -> bool:
        return self.has_match or self.rules.function is not None

    def add(self, row: int) -> None:
        """Put a row in the next slot."""
        filled = NO_ROWS
        for name, group in self._groups_of(row):
            count = self._counts.get((name, group), 0) + 1
            self._counts[name, group] = count
            if count == self.rules.caps[name]:
                own = self._outside_full_groups(self._columns[name].rows_in_group(group), name)
                filled = np.sort(np.concatenate([filled, own])) if len(filled) else own
                self._full_groups[name] = self._full_groups.get(name, frozenset()) | {group}
        self.picks.append(row)
        self.filled.append(filled)

    def emptied(self) -> "SlateSoFar":
        return SlateSoFar(self.rows, self.rules, self.row_filter, self.distinct)

    def followed_by(self, row: int) -> "SlateSoFar":
        """Return a copy with one more pick."""
        other = copy.copy(self)
        other.picks = self.picks.copy()
        other.filled = self.filled.copy()
        other._counts = self._counts.copy()
        other._full_groups = self._full_groups.copy()
        other.add(row)
        return other

    def lasting_filter(self) -> RowFilter:
        """Return the rows that this slot or a later one may allow."""
        picked = np.array([row for row in self.picks if row >= 0] if self.distinct else [], np.int64)
        return self.row_filter.without(np.concatenate([picked, *self.filled]))

    def exact_filter(self) -> RowFilter:
        """Return just the rows that may come next. The user's function is asked about every one that is left."""
        row_filter = self.lasting_filter()
        if self.has_match:
            row_filter = row_filter.within(passes(self.rules.slots[self.slot], self.rows.attributes))
        if self.rules.function is None:
            return row_filter
        marks = row_filter.marks(self.rows.possible)
        candidates = np.flatnonzero(marks)
        marks[candidates] = self._function_allows(candidates)
        return RowFilter(allowed=marks)

    def allows(self, candidates: Int64) -> list[bool]:
        """Say which of a few rows may come next, given that they pass `row_filter` and any match of the slot."""
        picked = set(self.picks) if self.distinct else ()
        allowed = [row not in picked for row in candidates.tolist()]
        for name, full in self._full_groups.items():
            groups = self._columns[name].groups_of(candidates)
            allowed = [so_far and group not in full for so_far, group in zip(allowed, groups, strict=True)]
        if self.rules.function is None:
            return allowed
        marks = np.array(allowed, bool)
        marks[marks] = self._function_allows(candidates[marks])
        return list(marks.tolist())

    def rivals_of(self, row: int) -> Int64:
        """Return the rows that would bar `row` from a slate of distinct items if one of them came next."""
        rivals = [np.array([row])]
        for name, group in self._groups_of(row):
            if self._counts.get((name, group), 0) + 1 == self.rules.caps[name]:
                rivals.append(self._columns[name].rows_in_group(group))
        return np.concatenate(rivals)

    def _groups_of(self, row: int) -> list[tuple[str, object]]:
        """Return each capped attribute for which a row has a value, with the key of that group."""
        if row < 0:
            return []
        groups = [(name, column.group_of(row)) for name, column in self._columns.items()]
        return [(name, group) for name, group in groups if group is not None]

    def _outside_full_groups(self, rows: Int64, own_name: str) -> Int64:
        for name, full in self._full_groups.items():
            if name != own_name:  # the groups of one attribute do not overlap
                column = self._columns[name].take(rows)
                rows = rows[~(np.isin(column.data, np.array(list(full), column.data.dtype)) & column.has_value())]
        return rows

    def _function_allows(self, candidates: Int64) -> Array:
        function = self.rules.function
        assert function is not None
        if not len(candidates):
            return np.zeros(0, bool)
        picked = np.array([row for row in self.picks if row >= 0], np.int64)
        # Ids may be the very rows, which the function must not be able to change.
        answer = function(self.rows.ids_of(picked), self.rows.ids_of(candidates.copy()))
        name = f"rule {getattr(function, '__name__', repr(function))}"
        marks = as_array(answer, f"what {name} returned")
        if marks.dtype != bool or marks.shape != candidates.shape:
            raise InputError(
                f"{name} must return one boolean for each of its {len(candidates)} candidates, but returned "
                f"{'None' if answer is None else f'{marks.dtype} of shape {marks.shape}'}"
            )
        return marks
