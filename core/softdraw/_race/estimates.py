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
from softdraw._race.bounds import NO_ROWS, Query
from softdraw._race.columns import ColumnScales
from softdraw._race.job import Job, RowFilter
from softdraw._race.kernels.moments import weighted_mean
from softdraw._race.kernels.partition import LEEWAY, PILOT_DEMAND, PILOT_VARIANCE, VARIANCE_MARGIN
from softdraw._race.kernels.scoring import RowTable
from softdraw._race.scheduler import Round, RoundScheduler

T = TypeVar("T")
_MAX_DILUTION = 4
_FLOAT32_SUM_ROWS, _MOST_CANCELLATION = 1 << 14, 50
# A count of n from a Poisson law is within 2√(n + this) of its mean at least 95% of the time, even when it is 0.
_UNSEEN_ROWS = 3
# With more independent estimates than this, the sample grows, so that none of them is too noisy.
_REPEATS_A_SAMPLE = 16


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """Rows whose weights, times exp(log_scale), estimate any sum Σ exp(a_i) f(i) without bias.

    Attributes
    ----------
    rows
        None means every row, in order. Row −1, with weight 0, is a proposal that found nothing.
    n_exact
        The first so many rows are summed exactly. The others are sampled from strata of equal mass.
    unit
        The weight of a sample that meets its bound; 0 if nothing was sampled.
    rounding
        The relative error that float32 products add.
    stratum
        The number of independent samples in each stratum, which lie in random order.
    """

    rows: Int64 | None
    logits: Array
    weights: Array
    log_scale: float
    n_exact: int
    unit: float = 0.0
    rounding: float = 0.0
    stratum: int = 1

    @classmethod
    def of_round(cls, played: Round, stratum: int = 1) -> "WeightedSample":
        log_weights = played.logits.copy()
        log_weights[played.n_heavy :] += played.level - played.bounds[played.n_heavy :]
        scale = max(played.log_z, played.level)
        if scale == -math.inf:
            return cls(NO_ROWS, np.empty(0), np.empty(0), 0.0, 0)
        weights = np.exp(log_weights - scale)
        unit = math.exp(played.level - scale)
        return cls(played.rows, played.logits, weights, scale, played.n_heavy, unit, stratum=stratum)

    def partition(self) -> tuple[float, float]:
        """Return log Ẑ, and the log of Ẑ's standard error."""
        total = float(self.weights.sum())
        # One unit of variance allows for a row that was never sampled.
        variance = self.sampling_variance(self.weights) + self.unit**2 + (self.rounding * total) ** 2
        return _log(total) + self.log_scale, _log(variance) / 2 + self.log_scale

    def sampling_variance(self, terms: Array) -> float:
        """Return the variance of Σ terms, which has one for each row, from the differences between neighbours."""
        if self.n_exact == len(terms):
            return 0.0
        sampled = terms[self.n_exact :]
        steps = sampled[1:] - sampled[:-1]
        return 0.5 * float(steps.dot(steps) + sampled[0] ** 2 + sampled[-1] ** 2)

    def replicates(self) -> Float64 | None:
        """Return `stratum` independent unbiased estimates of Z, each divided by their mean; None for just one."""
        if self.stratum == 1 or not (total := self.weights.sum()):
            return None
        sampled = self.weights[self.n_exact :].reshape(-1, self.stratum).sum(axis=0)
        return np.asarray((self.weights[: self.n_exact].sum() + self.stratum * sampled) / total)

    def expectation(self, table: RowTable, columns: ColumnScales) -> tuple[Float64, Float64]:
        """Return the weighted mean of the rows and the variance of each coordinate; zeros if no row has weight."""
        total = float(self.weights.sum(dtype=np.float64)) or 1.0
        if self.rows is None and self.weights.dtype == np.float32:
            mean = self.weights[table.n_base :].astype(np.float64) @ table.added
            for chunk, features in table.base_chunks(_FLOAT32_SUM_ROWS):
                mean += self.weights[chunk] @ features
            mean /= total
            # For rows far from the origin, float32 sums lose the digits that tell E[x] from the mean row.
            if np.linalg.norm(mean) <= _MOST_CANCELLATION * np.linalg.norm(mean - columns.means):
                return mean, np.full(len(mean), (self.rounding * np.abs(mean).max()) ** 2)
        rows = np.arange(len(self.weights)) if self.rows is None else self.rows
        mean, variance = weighted_mean(table, rows, self.weights.astype(np.float64, copy=False), self.n_exact)
        # A sparse column's few large entries may all have been missed, which the sample itself cannot show.
        variance += _UNSEEN_ROWS * self.unit**2 * (columns.large_squares + np.square(mean - columns.means))
        return mean, variance / total**2 + self.rounding**2 * columns.large_squares


def rounding_allowed(rtol: float) -> float:
    """Return the relative error that float32 products may add to an estimate that is wanted to `rtol`."""
    return min(rtol / 10, 1e-3)


def samples_for(rtol: float) -> float:
    """Return about how many samples an estimate of Z takes, under bounds that follow the logits fairly well."""
    return 0.7 / min(max(rtol, 1e-9), 0.1) ** 2


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf


class EstimateJob(Job, Generic[T]):
    """Find a `WeightedSample` of one query that is good to `rtol`.

    Parameters
    ----------
    summarise
        Makes the one entry of `results` from the sample at once, since a sample may be as long as the catalogue.
    known
        The log of a mass that the caller will add to Z, which makes the rest matter less.
    columns
        If given, `rtol` is wanted for E[x] too, relative to its distance from the mean row.
    repeats
        The number of independent estimates that the sample must split into.
    """

    leeway = LEEWAY

    def __init__(
        self,
        query: Query,
        row_filter: RowFilter,
        key: int,
        rtol: float,
        summarise: Callable[[WeightedSample], T],
        *,
        known: float = -math.inf,
        columns: ColumnScales | None = None,
        repeats: int = 1,
    ) -> None:
        super().__init__(query, row_filter, key)
        rtol = min(rtol, 1.0)
        self._rtol, self._known, self._columns, self._repeats = rtol, known, columns, repeats
        self.demand = samples_for(rtol) * (1 if columns is None else 4)
        self.rounding_allowed = rounding_allowed(rtol)
        self.needs_every_row = rtol**2 == 0
        self.dense_passes = 1 if columns is None else 2
        self._summarise, self.results = summarise, list[T]()

    def play_rounds(self, scheduler: RoundScheduler) -> bool:
        log_z, log_demand = self._known, math.log(PILOT_DEMAND)
        while played := scheduler.play_near(self.stream, 1, log_z - log_demand, 2 * PILOT_DEMAND, log_demand):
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
            if max(of_z, of_mean / dilution) > PILOT_VARIANCE and variance > self._rtol**2:
                log_demand += math.log(4)
                continue
            return self._play_last(scheduler, played.level, log_z, variance)
        return False

    def _play_last(self, scheduler: RoundScheduler, pilot_level: float, log_z: float, variance: float) -> bool:
        """Play the round that gives the result, given a pilot's level and its relative variance."""
        # Variance falls at least in proportion to exp(level). The first of the three levels gives each repeat a
        # pilot's worth of rows. At the last, any row that holds a share rtol of Z is certain to be looked at.
        precise = pilot_level + 2 * math.log(self._rtol) - math.log(VARIANCE_MARGIN * variance + 1e-300)
        precise -= math.log(max(self._repeats / _REPEATS_A_SAMPLE, 1))
        level = min(pilot_level - math.log(self._repeats), precise, log_z + math.log(self._rtol) - LEEWAY)
        if (played := scheduler.play_at(self.stream, self._repeats, level)) is None:
            return False
        self.results = [self._summarise(WeightedSample.of_round(self._shuffled(played), self._repeats))]
        return True

    def finish(self, rows: Int64 | None, logits: Float64 | Array, rounding: float) -> None:
        peak = float(logits[logits.argmax()]) if len(logits) else -math.inf
        peak = peak if peak > -math.inf else 0.0
        weights = logits - peak
        np.exp(weights, out=weights)
        self.results = [self._summarise(WeightedSample(rows, logits, weights, peak, len(logits), rounding=rounding))]

    def _shuffled(self, played: Round) -> Round:
        """Put each stratum's samples in random order, so that the j-th ones of all strata make one estimate."""
        if self._repeats == 1:
            return played
        strata = np.arange(played.n_heavy, len(played.rows)).reshape(-1, self._repeats)
        order = np.append(np.arange(played.n_heavy), np.random.default_rng(self.stream).permuted(strata, axis=1))
        return played._replace(rows=played.rows[order], logits=played.logits[order], bounds=played.bounds[order])

    def _relative_variances(self, pilot: WeightedSample, log_z: float, table: RowTable) -> tuple[float, float]:
        """Return those of Z and, if it is wanted, of E[x]."""
        log_rest, log_error = pilot.partition()
        of_z = math.exp(2 * (log_error - log_z))
        if self._columns is None:
            return of_z, 0.0
        mean, variances = pilot.expectation(table, self._columns.for_sizing())
        variance = float(variances.sum())
        # Noise lengthens the distance as seen, by this much on average.
        distance = float(np.square(mean - self._columns.means).sum()) - variance
        share = math.exp(2 * (log_rest - log_z))
        return of_z, share * variance / max(distance, 1e-3 * variance, 1e-300)
