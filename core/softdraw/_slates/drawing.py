"""Fill a slate, slot by slot, from a few races.

A member's draws are a race's arrivals, in order. The first of them that may come next follows the member over just the
rows that may come next, whatever the rule. So a slot skips arrivals until it meets one, and the next slot goes on from
there. If they run out, a new race starts without the rows that are barred, however much of the mass those held.
"""

from collections.abc import Sequence

import numpy as np

from softdraw._base.types import Int64
from softdraw._race.bounds import NO_ROWS
from softdraw._slates.members import Member
from softdraw._slates.so_far import SlateSoFar

# Under rules that skip arrivals, a race runs for this many times the slots that are left.
_SPARE_ARRIVALS = 2


def fill_slate(slate: SlateSoFar, members: Sequence[Member], count: int, key: int) -> Int64:
    """Return the rows of `count` slots, or of those before a dead end."""
    if slate.is_constant:
        return _independent_draws(slate, members, count, np.random.default_rng(key))
    races = [_Race(member) for member in members]
    for order in _orders_of_members(members, count, key):
        picks = (races[number].next_pick(slate, count) for number in order)
        row = next((row for row in picks if row is not None), None)
        if row is None:
            break
        slate.add(row)
    return np.array(slate.picks, np.int64)


def _orders_of_members(members: Sequence[Member], count: int, key: int) -> list[list[int]]:
    """For each slot, put the members in a random order by their chances. The first that has a row left fills it."""
    if len(members) == 1:
        return [[0]] * count
    noise = np.random.default_rng(key).gumbel(size=(count, len(members)))
    return list(np.argsort(-np.log([member.chance for member in members]) - noise).tolist())


def _independent_draws(slate: SlateSoFar, members: Sequence[Member], count: int, random: np.random.Generator) -> Int64:
    """Draw all the slots at once, since none depends on another. Either every member has rows, or none has."""
    choices = random.choice(len(members), count, p=[member.chance for member in members])
    rows = np.empty(count, np.int64)
    for number in np.unique(choices).tolist():
        slots = np.flatnonzero(choices == number)
        drawn = members[number].draw(slate.row_filter, len(slots), distinct=False)
        if not len(drawn):
            return NO_ROWS
        rows[slots] = drawn
    return rows


class _Race:
    """One member's latest arrivals, of which the first `_n_used` have been picked or skipped."""

    def __init__(self, member: Member) -> None:
        self._member = member
        self._arrivals = NO_ROWS
        self._n_used = 0

    def next_pick(self, slate: SlateSoFar, count: int) -> int | None:
        """Draw a row for the slate's next slot; None if this member has none that may come next."""
        if not slate.has_match:  # few arrivals might pass one, and all that were skipped would be wanted again
            row = self._first_allowed(slate)
            if row is None:
                self._start(slate, count - slate.slot)
                row = self._first_allowed(slate)
            if row is not None or not slate.has_passing_conditions:
                return row
        drawn = self._member.draw(slate.exact_filter(), 1, slate.distinct)
        return drawn.item(0) if len(drawn) else None

    def _start(self, slate: SlateSoFar, n_slots: int) -> None:
        n_arrivals = n_slots if slate.rules.is_empty else _SPARE_ARRIVALS * n_slots + 2
        self._arrivals = self._member.draw(slate.lasting_filter(), n_arrivals, slate.distinct)
        self._n_used = 0

    def _first_allowed(self, slate: SlateSoFar) -> int | None:
        if self._n_used == len(self._arrivals):
            return None
        allowed = slate.allows(self._arrivals)
        # Distinct arrivals name each row once. If a skipped row is allowed again, they have lost its next arrival.
        is_stale = slate.distinct and True in allowed[: self._n_used]
        if is_stale or True not in allowed[self._n_used :]:
            self._n_used = len(self._arrivals)
            return None
        place = allowed.index(True, self._n_used)
        self._n_used = place + 1
        return self._arrivals.item(place)
