"""Draws and the estimate of Z that their propensities need, from one envelope."""

import math

from softdraw._base.types import Array, Float64, Int64
from softdraw._race.bounds import Query
from softdraw._race.draws import DrawJob
from softdraw._race.estimates import samples_for
from softdraw._race.job import RowFilter
from softdraw._race.kernels.masks import change_bits
from softdraw._race.kernels.masses import EXCLUDED
from softdraw._race.partition import PartitionJob
from softdraw._race.scheduler import RoundScheduler


class PropensityJob(DrawJob):
    """Draws, whose successor estimates the mass of all rows that were not drawn.

    The estimate takes fresh numbers from where the draws left their stream, so given the draws it is unbiased.
    """

    successor: PartitionJob | None

    def __init__(self, query: Query, row_filter: RowFilter, key: int, count: int, distinct: bool, rtol: float) -> None:
        super().__init__(query, row_filter, key, count, distinct)
        self._rtol = rtol

    def fill_for_both(self) -> None:
        """Ask at once for bounds that suit the estimate too. That is quicker, but the key then gives other draws."""
        self.demand += samples_for(self._rtol) * math.exp(-PartitionJob.leeway)

    def rest(self) -> tuple[float, float]:
        """Return the log of the mass of the rows that were not drawn, and the log of its standard error."""
        assert self.successor is not None
        return self.successor.result

    def play_rounds(self, scheduler: RoundScheduler) -> bool:
        if not super().play_rounds(scheduler):
            return False
        if not self._distinct:
            change_bits(scheduler.envelope.mask, self.rows, 0xFF, EXCLUDED)
        # Every slot's Z holds at least the last draw of a slate, or the likeliest of draws with replacement.
        self._start_estimate(float(self.logits[-1] if self._distinct else self.logits.max()))
        return True

    def finish(self, rows: Int64 | None, logits: Float64 | Array, rounding: float) -> None:
        super().finish(rows, logits, rounding)
        self._start_estimate(-math.inf)

    def _start_estimate(self, known: float) -> None:
        rest = self.row_filter.without(self.rows[: self.taken])
        self.successor = PartitionJob(self.query, rest, self.stream.item(), self._rtol, known)
