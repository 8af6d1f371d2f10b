"""Unbiased estimates of Z, and of E[x] with it: heavy rows summed exactly, and the rest importance-sampled.

A pilot finds the level that gives the precision asked for. The result comes from a fresh round at that level, since
stopping on a running error would bias it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from softdraw._base.types import Array, Float64, Int64
from softdraw._engine.envelope import NO_ROWS, Query
from softdraw._engine.job import Job, RowFilter
from softdraw._engine.scheduler import Round, RoundScheduler
from softdraw._kernels.moments import weighted_mean
from softdraw._kernels.rounds import STRATIFIED
from softdraw._kernels.scoring import RowTable

T = TypeVar("T")
_PILOT_DEMAND = 96.0
_PILOT_VARIANCE = 0.05
_MAX_DILUTION = 4
_VARIANCE_MARGIN = 1.15
_ORDINARY_ROWS = 8
# Estimates lower the bounds by up to this many nats, to follow the logits more closely. That caps a weight at
# exp(_LEEWAY) times that of a row that meets its bound.
_LEEWAY = 2.5


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """Rows whose weights, times exp(log_scale), estimate any sum Σ exp(a_i) f(i) without bias.

    Attributes
    ----------
    rows
        None means every row, in order. Row −1, with weight 0, is a proposal that found nothing.
    n_exact
        The first so many rows are summed exactly. Each of the others is the one sample of its stratum.
    unit
        The weight of a sample that meets its bound; 0 if nothing was sampled.
    rounding
        The relative error that float32 products add.
    """

    rows: Int64 | None
    logits: Array
    weights: Array
    log_scale: float
    n_exact: int
    unit: float = 0.0
    rounding: float = 0.0

    @classmethod
    def of_round(cls, played: Round) -> "WeightedSample":
        log_weights = played.logits.copy()
        log_weights[played.n_heavy :] += played.level - played.bounds[played.n_heavy :]
        scale = max(played.log_z, played.level)
        if scale == -math.inf:
            return cls(NO_ROWS, np.empty(0), np.empty(0), 0.0, 0)
        weights = np.exp(log_weights - scale)
        return cls(played.rows, played.logits, weights, scale, played.n_heavy, math.exp(played.level - scale))

    def partition(self) -> tuple[float, float]:
        """Return log Ẑ, and the log of Ẑ's standard error."""
        total = float(self.weights.sum())
        # One unit of variance allows for a row that was never sampled. Neighbours' differences measure the rest.
        variance = self.unit**2 + (self.rounding * total) ** 2
        if self.n_exact < len(self.weights):
            sampled = self.weights[self.n_exact :]
            variance += 0.5 * (np.square(sampled[1:] - sampled[:-1]).sum() + sampled[0] ** 2 + sampled[-1] ** 2)
        return _log(total) + self.log_scale, _log(variance) / 2 + self.log_scale

    def expectation(self, table: RowTable) -> tuple[Float64, Float64]:
        """Return the weighted mean of the rows and the variance of each coordinate; zeros if no row has weight."""
        total = float(self.weights.sum(dtype=np.float64)) or 1.0
        if self.rows is None and self.weights.dtype == np.float32:
            n_base = len(table.features)
            mean = self.weights[n_base:].astype(np.float64) @ table.added
            for start in range(0, n_base, 1 << 14):  # short float32 sums
                stop = min(start + (1 << 14), n_base)
                mean += self.weights[start:stop] @ table.features[start:stop]
            mean /= total
            return mean, np.full(len(mean), (self.rounding * np.abs(mean).max()) ** 2)
        rows = np.arange(len(self.weights)) if self.rows is None else self.rows
        mean, variance = weighted_mean(table, rows, self.weights, self.n_exact)
        if self.unit:  # as for Z, allow for one row that was never sampled
            ordinary = table.features[:: 1 + len(table.features) // _ORDINARY_ROWS]
            gaps = ordinary - mean
            variance += self.unit**2 / len(gaps) * np.einsum("ij,ij->j", gaps, gaps)
        return mean, variance / total**2


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


class EstimateJob(Job, Generic[T]):
    """Find `repeats` independent samples of one query, each good to `rtol`; or one, if it is exact.

    Parameters
    ----------
    summarise
        Makes an entry of `results` from each sample at once, since a sample may be as long as the catalogue.
    known
        The log of a mass that the caller will add to Z, which makes the rest matter less.
    centre
        If given, `rtol` is wanted for E[x], relative to its distance from this point.
    """

    leeway = _LEEWAY

    def __init__(
        self,
        query: Query,
        row_filter: RowFilter,
        key: int,
        rtol: float,
        summarise: Callable[[WeightedSample], T],
        *,
        known: float = -math.inf,
        centre: Float64 | None = None,
        repeats: int = 1,
    ) -> None:
        super().__init__(query, row_filter, key)
        rtol = min(rtol, 1.0)
        self._rtol, self._known, self._centre, self._repeats = rtol, known, centre, repeats
        self.rounding_allowed = min(rtol / 10, 1e-3)
        self.needs_every_row = rtol**2 == 0
        self.dense_passes = 1 if centre is None else 2
        self._summarise, self.results = summarise, list[T]()

    def play_rounds(self, scheduler: RoundScheduler) -> bool:
        log_z, log_demand = self._known, math.log(_PILOT_DEMAND)
        while played := scheduler.play_near(self.stream, STRATIFIED, log_z - log_demand, 2 * _PILOT_DEMAND, log_demand):
            pilot = WeightedSample.of_round(played)
            if played.level == -math.inf:
                self.results = [self._summarise(pilot)]
                return True
            log_z = float(np.logaddexp(played.log_z, self._known))
            if played.level > log_z - log_demand + 0.7:
                continue
            of_z, of_mean = self._relative_variances(pilot, log_z, scheduler.table)
            variance = max(of_z, of_mean)
            # Noise that is spread over many columns hardly changes the length of E[x], which is all a pilot needs.
            dilution = min(max(len(self.query.theta) / 16, 1), _MAX_DILUTION)
            if max(of_z, of_mean / dilution) > _PILOT_VARIANCE and variance > self._rtol**2:
                log_demand += math.log(4)
                continue
            # Variance falls at least in proportion to exp(level). At the last of these three levels, any row that
            # holds a share rtol of Z is heavy, and so is certain to be counted.
            precise = played.level + 2 * math.log(self._rtol) - math.log(_VARIANCE_MARGIN * variance + 1e-300)
            level = min(played.level, precise, log_z + math.log(self._rtol) - _LEEWAY)
            rounds = scheduler.repeat(self.stream, STRATIFIED, level, self._repeats)
            self.results = [self._summarise(WeightedSample.of_round(one)) for one in rounds or ()]
            return rounds is not None
        return False

    def finish(self, rows: Int64 | None, logits: Float64 | Array, rounding: float) -> None:
        peak = float(logits.max(initial=-np.inf))
        peak = peak if peak > -math.inf else 0.0
        weights = logits - peak
        np.exp(weights, out=weights)
        self.results = [self._summarise(WeightedSample(rows, logits, weights, peak, len(logits), rounding=rounding))]

    def _relative_variances(self, pilot: WeightedSample, log_z: float, table: RowTable) -> tuple[float, float]:
        """Return those of Z and, if it is wanted, of E[x]."""
        log_rest, log_error = pilot.partition()
        of_z = math.exp(2 * (log_error - log_z))
        if self._centre is None:
            return of_z, 0.0
        mean, variances = pilot.expectation(table)
        variance = float(variances.sum())
        # Noise lengthens the distance as seen, by this much on average.
        distance = float(np.square(mean - self._centre).sum()) - variance
        share = math.exp(2 * (log_rest - log_z))
        return of_z, share * variance / max(distance, 1e-3 * variance, 1e-300)
