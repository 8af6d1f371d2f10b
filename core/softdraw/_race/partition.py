"""Estimates of Z alone, which need no list of weighted rows."""

import math

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._race.bounds import Query
from softdraw._race.estimates import rounding_allowed, samples_for
from softdraw._race.job import Job, RowFilter
from softdraw._race.kernels.dense import sum_of_weights
from softdraw._race.kernels.partition import LEEWAY
from softdraw._race.scheduler import RoundScheduler


class PartitionJob(Job):
    """Estimate one query's Z to `rtol`, without bias. `known` is as in `EstimateJob`.

    Attributes
    ----------
    result
        log Ẑ, and the log of Ẑ's standard error.
    """

    leeway = LEEWAY

    def __init__(self, query: Query, row_filter: RowFilter, key: int, rtol: float, known: float = -math.inf) -> None:
        super().__init__(query, row_filter, key)
        self._rtol, self._known, self.result = min(rtol, 1.0), known, (-math.inf, -math.inf)
        self.rounding_allowed, self.needs_every_row, self.demand = (
            rounding_allowed(rtol),
            self._rtol**2 == 0,
            samples_for(rtol),
        )

    def play_rounds(self, scheduler: RoundScheduler) -> bool:
        found = scheduler.estimate_mass(self.stream, self._rtol, self._known)
        self.result = found or self.result
        return found is not None

    def finish(self, rows: Int64 | None, logits: Float64 | Array, rounding: float) -> None:
        if len(logits) and (peak := float(logits[logits.argmax()])) > -math.inf:
            log_z = peak + math.log(sum_of_weights(logits, peak) if rounding else np.exp(logits - peak).sum())
            self.result = log_z, log_z + math.log(rounding) if rounding else -math.inf
