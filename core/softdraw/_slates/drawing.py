"""Fill a slate, slot by slot, from a few races.

A member's draws are a race's arrivals, in order. The first of them that may come next follows the member over just the
rows that may come next, whatever the rule. So a slot skips arrivals until it meets one, and the next slot goes on from
there. If they run out, a new race starts without the rows that are barred, however much of the mass those held.
"""

from collections.abc import Sequence
from random import Random

import numpy as np

from softdraw._base.types import Int64
from softdraw._race.bounds import NO_ROWS
from softdraw._race.row_filter import RowFilter
from softdraw._slates.members import Member
from softdraw._slates.so_far import SlateSoFar

# Under rules that skip arrivals, a race runs for this many times the slots that are left.
_SPARE_ARRIVALS = 2


def fill_slate(slate: SlateSoFar, members: Sequence[Member], count: int, key: int) -> None:
    """Fill `count` slots of an empty slate, or those before a dead end."""
    slate.is_drawn = True
    if slate.is_constant:
        slate.picks = _independent_draws(slate.row_filter, members, count, np.random.default_rng(key)).tolist()
        return
    races = [_Race(member) for member in members]
    random = Random(key) if len(races) > 1 else None  # quicker to start than NumPy's
    for _ in range(count):
        row = _next_pick(races, slate, count, random)
        if row is None:
            return
        slate.add(row)


def _next_pick(races: list["_Race"], slate: SlateSoFar, count: int, random: Random | None) -> int | None:
    """Choose a member by its chance, and draw from it. A truncated one may have run out, and another is then chosen."""
    while races:
        race = races[0] if random is None else random.choices(races, [one.member.chance for one in races])[0]
        if (row := race.next_pick(slate, count)) is not None:
            return row
        races = [other for other in races if other is not race]
    return None


def _independent_draws(
    row_filter: RowFilter, members: Sequence[Member], count: int, random: np.random.Generator
) -> Int64:
    """Draw all the slots at once, since none depends on another. Either every member has rows, or none has."""
    choices = random.choice(len(members), count, p=[member.chance for member in members])
    rows = np.empty(count, np.int64)
    for number in np.unique(choices).tolist():
        slots = np.flatnonzero(choices == number)
        drawn = members[number].draw(row_filter, len(slots), distinct=False)
        if not len(drawn):
            return NO_ROWS
        rows[slots] = drawn
    return rows


class _Race:
    """One member's latest arrivals: those that a slot has `_skipped`, and those still `_waiting`."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self._skipped: list[int] = []
        self._waiting: list[int] = []

    def next_pick(self, slate: SlateSoFar, count: int) -> int | None:
        """Draw a row for the slate's next slot; None if this member has none that may come next."""
        slot = len(slate.picks)
        if slot not in slate.rules.slots:  # few arrivals might pass a match, and those skipped would be wanted again
            row = self._first_allowed(slate)
            if row is None:
                self._start(slate, count - slot)
                row = self._first_allowed(slate)
            if row is not None or not slate.has_one_slot_conditions(slot):
                return row
        drawn = self.member.draw(slate.exact_filter(slot), 1, slate.distinct)
        return drawn.item(0) if len(drawn) else None

    def _start(self, slate: SlateSoFar, n_slots: int) -> None:
        n_arrivals = n_slots if slate.rules.is_empty else _SPARE_ARRIVALS * n_slots + 2
        self._waiting = self.member.draw(slate.lasting_filter(len(slate.picks)), n_arrivals, slate.distinct).tolist()
        self._skipped = []

    def _first_allowed(self, slate: SlateSoFar) -> int | None:
        place = slate.first_allowed(self._skipped + self._waiting) if self._waiting else None
        # Distinct arrivals name each row once. If a skipped row is allowed again, they have lost its next arrival.
        if place is None or place < len(self._skipped):
            self._waiting = []
            return None
        *passed_over, row = self._waiting[: place - len(self._skipped) + 1]
        del self._waiting[: len(passed_over) + 1]
        if slate.distinct and slate.rules.function is not None:  # nothing else can allow a row again
            self._skipped += passed_over
        return row
