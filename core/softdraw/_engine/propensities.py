"""Draws and the estimate of Z that their propensities need, from one envelope."""

import math

import numpy as np

from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._engine.draws import DrawJob
from softdraw._engine.envelope import Query
from softdraw._engine.estimates import EstimateJob, WeightedSample, rounding_allowed
from softdraw._engine.job import Job, RowFilter
from softdraw._engine.scheduler import Round, RoundScheduler, log_add
from softdraw._kernels.dense_race import sum_of_weights
from softdraw._kernels.masks import change_bits, exclude_scored
from softdraw._kernels.masses import EXCLUDED, Envelope
from softdraw._kernels.scoring import RowTable


class _SumJob(Job):
    """Sum a query's weights in full, when its draws have paid for the dense product already."""

    def __init__(self, query: Query, row_filter: RowFilter, rtol: float) -> None:
        self.query, self.row_filter, self.results = query, row_filter, list[tuple[float, float]]()
        self.rounding_allowed, self.needs_every_row = rounding_allowed(rtol), rtol == 0

    def play_rounds(self, scheduler: RoundScheduler) -> bool:
        return False

    def finish(self, rows: Int64 | None, logits: Float64 | Array, rounding: float) -> None:
        peak = float(logits[logits.argmax()]) if len(logits) else -math.inf
        if peak == -math.inf:
            self.results = [(peak, peak)]
            return
        total = sum_of_weights(logits, peak) if rounding else np.exp(logits - peak).sum()
        log_z = peak + math.log(total)
        self.results = [(log_z, log_z + math.log(rounding) if rounding else -math.inf)]


class PropensityJob(DrawJob):
    """Draws, whose successor estimates the mass of all rows that were not drawn.

    The estimate has its own random stream, so given the draws it is unbiased.
    """

    def __init__(self, query: Query, row_filter: RowFilter, key: int, count: int, distinct: bool, rtol: float) -> None:
        super().__init__(query, row_filter, key, count, distinct)
        self._key, self._rtol, self._rounds = key, rtol, list[Round]()
        self._log_scored = -math.inf
        self._estimate: EstimateJob[tuple[float, float]] | _SumJob

    def rest(self) -> tuple[float, float]:
        """Return the log of the mass of the rows that were not drawn, and the log of its standard error."""
        log_z, log_error = self._estimate.results[0]
        return log_add(log_z, self._log_scored), log_error

    def play_rounds(self, scheduler: RoundScheduler) -> bool:
        finished, rounds, self._rounds = super().play_rounds(scheduler), self._rounds, []
        if finished and scheduler.bounds.fill_cost == math.inf:  # the dense product, whose sum is known in full
            self._start_sum()
        elif finished:
            # The heavy rows have been scored already, so they count exactly, and are not sampled again.
            mask = scheduler.envelope.mask
            change_bits(mask, self.rows, 0xFF, EXCLUDED)
            rows = np.concatenate([played.rows[: played.n_heavy] for played in rounds])
            logits = np.concatenate([played.logits[: played.n_heavy] for played in rounds])
            scored, self._log_scored = exclude_scored(mask, rows, logits)
            self._start_estimate(scored, _proposals(max(rounds, key=lambda one: len(one.rows) - one.n_heavy), mask))
        return finished

    def finish(self, rows: Int64 | None, logits: Float64 | Array, rounding: float) -> None:
        super().finish(rows, logits, rounding)
        self._start_sum()

    def race_on_products(self, envelope: Envelope, table: RowTable, bounds: tuple[Float32, Float32, float]) -> bool:
        if finished := super().race_on_products(envelope, table, bounds):
            self._start_sum()
        return finished

    def _start_sum(self) -> None:
        self.successor = self._estimate = _SumJob(
            self.query, self.row_filter.without(self.rows[: self.taken]), self._rtol
        )

    def _note(self, played: Round) -> None:
        self._rounds.append(played)

    def _start_estimate(self, scored: Int64, earlier: Round | None) -> None:
        drawn, logits = self.rows[: self.taken], self.logits[: self.taken]
        # Every slot's Z holds at least the last draw of a slate, or the likeliest of draws with replacement.
        least = float(logits[-1] if self._distinct and self.taken else logits.max(initial=-np.inf))
        self.successor = self._estimate = EstimateJob(
            self.query,
            RowFilter(np.concatenate([self.row_filter.excluded, drawn, scored]), self.row_filter.allowed),
            derive_seed(self._key, "propensities"),
            self._rtol,
            WeightedSample.partition,
            known=log_add(least, self._log_scored),
            earlier=earlier,
        )


def _proposals(played: Round, mask: Array) -> Round | None:
    """Return a round's light rows as a sample of the rows that are still unmasked; None if it has none."""
    rows, logits, bounds = (
        played.rows[played.n_heavy :],
        played.logits[played.n_heavy :],
        played.bounds[played.n_heavy :],
    )
    left = (mask[rows] & EXCLUDED) == 0
    if not (total := float(np.exp(logits[left] - bounds[left]).sum())):
        return None
    return Round(rows[left], logits[left], bounds[left], 0, played.level, played.level + math.log(total))
