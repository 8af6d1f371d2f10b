"""What may come next in a slate. Draws, probabilities and simulations all ask here."""

from typing import Any

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.labels import is_default_index, labels_of
from softdraw._base.types import Array, Int64
from softdraw._base.validate import as_array
from softdraw._catalogue.row_set import RowSet
from softdraw._queries.matches import passes
from softdraw._queries.rules import Rules
from softdraw._race.bounds import NO_ROWS
from softdraw._race.row_filter import RowFilter, marked_rows

NEVER = 2**62


class SlateSoFar:
    """One query's slate as it is filled, in the row numbers of its `RowSet`.

    Two kinds of condition narrow the query's own `row_filter`. *Lasting* ones hold for the rest of the slate: an item
    has been picked, or its group is full. *One-slot* ones hold for one slot: its match, and the user's function.

    Attributes
    ----------
    picks
        The row in each slot so far; −1 for an item that is not among the rows, which counts for nothing.
    newly_full
        For each slot so far, the rows of the groups that its pick filled, in order. No row is in two of them.
    is_drawn
        Whether its picks were drawn, and so are known to pass `row_filter`.
    """

    is_drawn = False

    def __init__(self, rows: RowSet, rules: Rules, row_filter: RowFilter, distinct: bool) -> None:
        self.rows = rows
        self.rules = rules
        self.row_filter = row_filter
        self.distinct = distinct
        self.picks: list[int] = []
        self.newly_full: list[Int64] = []
        self._columns = {name: rows.attributes.columns[name] for name in rules.caps}
        self._counts: dict[tuple[str, object], int] = {}
        # The first slot that bars each picked row; and, by attribute, each full group.
        self._picked: dict[int, int] = {}
        self._full_groups: dict[str, dict[object, int]] = {}

    @property
    def is_constant(self) -> bool:
        """Whether every slot allows the same items, whatever is picked."""
        return not self.distinct and self.rules.is_empty

    def has_one_slot_conditions(self, slot: int) -> bool:
        return slot in self.rules.slots or self.rules.function is not None

    def add(self, row: int) -> None:
        """Put a row in the next slot."""
        self.picks.append(row)
        if self.distinct and row >= 0:
            self._picked[row] = len(self.picks)
        filled = NO_ROWS
        for name, group in self._groups_of(row):
            count = self._counts.get((name, group), 0) + 1
            self._counts[name, group] = count
            if count == self.rules.caps[name]:
                own = self._outside_full_groups(self._columns[name].rows_in_group(group), name)
                filled = np.sort(np.concatenate([filled, own])) if len(filled) else own
                self._full_groups.setdefault(name, {})[group] = len(self.picks)
        self.newly_full.append(filled)

    def followed_by(self, row: int) -> "SlateSoFar":
        """Return a copy with one more pick."""
        other = SlateSoFar(self.rows, self.rules, self.row_filter, self.distinct)
        for pick in (*self.picks, row):
            other.add(pick)
        return other

    def full_rows(self, slot: int) -> Int64:
        """Return the rows of the groups that are full before a slot."""
        return np.concatenate([NO_ROWS, *self.newly_full[:slot]]) if self._full_groups else NO_ROWS

    def lasting_filter(self, slot: int) -> RowFilter:
        """Return the rows that a slot, or any later one, may allow."""
        picked = [row for row, first in self._picked.items() if first <= slot]
        return self.row_filter.without(np.array(picked, np.int64)).without(self.full_rows(slot))

    def exact_filter(self, slot: int) -> RowFilter:
        """Return just the rows that a slot allows. The user's function is asked about every one that is left."""
        row_filter = self.lasting_filter(slot)
        if slot in self.rules.slots:
            row_filter = row_filter.within(passes(self.rules.slots[slot], self.rows.attributes))
        if self.rules.function is None:
            return row_filter
        marks = row_filter.marks(self.rows.possible)
        candidates = marked_rows(marks)
        marks[candidates] = self._function_allows(slot, candidates)
        return RowFilter(allowed=marks)

    def barred_from(self, row: int) -> int:
        """Return the first slot in which a lasting condition bars a row, as the picks stand; or else `NEVER`."""
        slot = self._picked.get(row, NEVER)
        for name, full in self._full_groups.items():
            slot = min(slot, full.get(self._columns[name].group_of(row), NEVER))
        return slot

    def first_allowed(self, candidates: list[int]) -> int | None:
        """Return the place of the first row that may come next. All must pass `row_filter` and the slot's match."""
        places = (place for place, row in enumerate(candidates) if self.barred_from(row) == NEVER)
        if self.rules.function is None:
            return next(places, None)
        unbarred = list(places)
        allowed = self._function_allows(len(self.picks), np.array([candidates[place] for place in unbarred], np.int64))
        return unbarred[allowed.argmax()] if allowed.any() else None

    def rivals_of(self, row: int) -> Int64:
        """Return the rows that would bar `row` from a slate of distinct items if one of them came next."""
        rivals = [np.array([row])]
        for name, group in self._groups_of(row):
            if self._counts.get((name, group), 0) + 1 == self.rules.caps[name]:
                rivals.append(self._columns[name].rows_in_group(group))
        return np.concatenate(rivals)

    def fellows_of(self, row: int) -> Int64:
        """Return a row, and all that count towards a cap with it."""
        groups = [self._columns[name].rows_in_group(group) for name, group in self._groups_of(row)]
        return np.concatenate([[row], *groups])

    def _groups_of(self, row: int) -> list[tuple[str, object]]:
        """Return each capped attribute for which a row has a value, with the key of that group."""
        if row < 0 or not self._columns:
            return []
        groups = [(name, column.group_of(row)) for name, column in self._columns.items()]
        return [(name, group) for name, group in groups if group is not None]

    def _outside_full_groups(self, rows: Int64, own_name: str) -> Int64:
        for name, full in self._full_groups.items():
            if name != own_name:  # the groups of one attribute do not overlap
                column = self._columns[name].take(rows)
                rows = rows[~(np.isin(column.data, np.array(list(full), column.data.dtype)) & column.has_value())]
        return rows

    def _function_allows(self, slot: int, candidates: Int64) -> Array:
        function = self.rules.function
        assert function is not None
        if not len(candidates):
            return np.zeros(0, bool)
        picked = np.array([row for row in self.picks[:slot] if row >= 0], np.int64)
        # Ids may be the very rows, which the function must not be able to change.
        answer: Any = function(self.rows.ids_of(picked), self.rows.ids_of(candidates.copy()))
        name = f"rule {getattr(function, '__name__', repr(function))}"
        if labels_of(answer) is not None and answer.ndim == 1:
            answer = _in_candidate_order(answer, self.rows.ids_of(candidates), name)
        marks = as_array(answer, f"what {name} returned")
        if marks.dtype != bool or marks.shape != candidates.shape:
            raise InputError(
                f"{name} must return one boolean for each of its {len(candidates)} candidates, but returned "
                f"{'None' if answer is None else f'{marks.dtype} of shape {marks.shape}'}"
            )
        return marks


def _in_candidate_order(answer: Any, candidates: Array, name: str) -> Any:
    """A Series that is labelled by the candidates' ids goes by those. Picked from a frame, it has the frame's order."""
    if answer.isna().any():
        raise InputError(f"{name} returned a missing value: say what that means, as with .fillna(False)")
    labels = labels_of(answer)
    if len(labels) != len(candidates) or not labels.is_unique or is_default_index(labels):
        return answer
    places = labels.get_indexer(candidates)
    return answer if places.min() < 0 else answer.iloc[places]
