"""Keep one query's filled envelope from one task to the next, so that a slate under rules scans the index once.

docs/architecture.md has the words: envelope, round, leeway, allowance and demand.
"""

from softdraw._base.types import Array, Int64
from softdraw._race.rounds import Rounds


class HeldRounds:
    """The rounds on which a query's latest draw finished. Their bounds stay true under a filter that excludes more.

    It serves only tasks whose filter has this very `allowed`, and only one of them at a time.

    Attributes
    ----------
    later_demand
        What the tasks after the first will add to its demand.
    """

    later_demand = 0.0

    def __init__(self, allowed: Array | None) -> None:
        self.allowed = allowed
        self._held: tuple[Rounds, Int64] | None = None

    def resumed(self, masked: Int64, leeway: float, allowance: float) -> Rounds | None:
        """Return the rounds, ready for a task with these terms; None if there are none that suit it."""
        if self._held is not None:
            rounds, was_masked = self._held
            if rounds.narrow(was_masked, masked, leeway, allowance):
                self._held = None
                return rounds
            self.give_back()
        return None

    def keep(self, rounds: Rounds, masked: Int64) -> None:
        """Take rounds whose bounds have no leeway. `masked` has every row that was excluded or drawn."""
        rounds.settle()
        self._held = (rounds, masked)

    def give_back(self) -> None:
        if self._held is not None:
            rounds, masked = self._held
            rounds.give_back(masked)
            self._held = None
