"""Unbiased estimates of Z, and of other sums with it: heavy rows are summed exactly, and the rest importance-sampled.

A pilot finds the level that gives the precision asked for. The result comes from a fresh round at that level, since
stopping on a running error would bias it.
"""

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from softdraw._base.threads import blas_threads
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._race.bounded_rows import BoundedRows
from softdraw._race.bounds import Query
from softdraw._race.columns import ColumnScales
from softdraw._race.kernels.dense import sum_of_weights
from softdraw._race.kernels.moments import ROUGH_MEAN_ERROR
from softdraw._race.kernels.partition import MAX_UNDERSHOOT_NATS, PILOT_VARIANCE, VARIANCE_MARGIN
from softdraw._race.kernels.progress import Round
from softdraw._race.kernels.scoring import RowTable
from softdraw._race.planning import PASSES, Step, Work
from softdraw._race.rounds import Rounds
from softdraw._race.row_filter import RowFilter
from softdraw._race.task import Task
from softdraw._race.weighted_sample import Entropy, Shares, WeightedSample, weighted_row_sums

_MAX_DILUTION = 4
# With more independent estimates than this, the sample grows, so that none of them is too noisy.
_REPEATS_PER_SAMPLE = 16


@functools.lru_cache(maxsize=16)
def samples_for(rtol: float) -> float:
    """Return about how many samples an estimate of Z takes, under bounds that follow the logits fairly well."""
    return 0.7 / min(max(rtol, 1e-9), 0.1) ** 2


def sum_work(rtol: float) -> Work:
    return Work(samples_for(rtol))


def rough_mean_work(rtol: float) -> Work:
    """Return the work of `ROUGH_MEAN` for a plain batch. Without codes, one product finds every mean sooner."""
    n_averaged = 1 / (ROUGH_MEAN_ERROR * min(max(rtol, 1e-9), 1.0)) ** 2
    return Work(samples_for(rtol), n_averaged=n_averaged, closed=frozenset({Step.PASS_OVER_FLOATS}))


class Sum(Task):
    """Estimate one query's Z to `rtol`, without bias.

    `known` is the log of a mass that the caller will add to Z, which makes the rest matter less.
    """

    leeway = MAX_UNDERSHOOT_NATS

    def __init__(self, query: Query, row_filter: RowFilter, key: int, rtol: float, known: float = -math.inf) -> None:
        super().__init__(query, row_filter, key)
        self.rtol = min(rtol, 1.0)
        self.known = known
        self.needs_float64 = self.rtol**2 == 0
        self.demand = samples_for(rtol)
        self.work = sum_work(rtol)

    def suits_products(self) -> bool:
        return _is_precise_enough(_rounding(self.query, 0.0), self.rtol)

    def on_index(self, rounds: Rounds) -> bool:
        found = rounds.estimate_mass(self.stream, self.rtol, self.known)
        if found is None:
            return False
        self.log_z, self.log_error = found
        return True

    def on_products(self, rows: BoundedRows, products: Float32) -> bool:
        logits = rows.float32_logits(self.query, self.row_filter, products)
        peak = logits.item(logits.argmax())
        rounding = _rounding(self.query, peak)
        if not _is_precise_enough(rounding, self.rtol):
            return False
        self._sum_every_row(None, logits, peak, rounding)
        return True

    def on_logits(self, rows: Int64 | None, logits: Float64) -> None:
        self._apply_mask(rows, logits)
        self._sum_every_row(rows, logits, float(logits.max(initial=-math.inf)), 0.0)

    def _sum_every_row(self, rows: Int64 | None, logits: Array, peak: float, rounding: float) -> None:
        """Finish from every logit. `peak` is the largest, and `rounding` their error: 0 if they are float64."""
        if peak == -math.inf:
            return
        if rounding:
            self.log_z = peak + math.log(sum_of_weights(logits, peak))
            self.log_error = self.log_z + math.log(rounding)
        else:
            self.log_z = peak + math.log(np.exp(logits - peak).sum())


def _rounding(query: Query, peak: float) -> float:
    """Return the relative error of a sum from float32 logits, of which `peak` is the largest."""
    return 2.0**-23 * (query.magnitude + abs(peak) + 4)


def _is_precise_enough(rounding: float, rtol: float) -> bool:
    return rounding < min(rtol / 10, 1e-3)


class Statistics(NamedTuple):
    """What to estimate besides Z.

    Attributes
    ----------
    mean, precise_mean
        Whether to estimate E[x]; and whether `rtol` must hold for it too, relative to its distance from the mean row.
        If not, its error is at most about 1.5 `rtol` of the rows' spread around it.
    entropy
        Whether to estimate the entropy.
    light_share
        If given, describe the items' `Shares` of the mass.
    repeats
        The number of independent estimates of Z that the sample must split into.
    sample
        Whether to keep the weighted rows themselves.
    """

    mean: bool = False
    precise_mean: bool = False
    entropy: bool = False
    light_share: float | None = None
    repeats: int = 1
    sample: bool = False


ONLY_Z = Statistics()
ROUGH_MEAN = Statistics(mean=True)


class WeightedSum(Sum):
    """A `Sum` that lists weighted rows, and estimates the `wanted` statistics from them.

    It does so as soon as it has the rows, and then lets them go: they may be as many as the catalogue has.
    `columns` is needed only for the mean.
    """

    mean: Float64
    variance: Float64
    entropy: Entropy
    shares: Shares
    replicates: Float64 | float
    sample: WeightedSample

    def __init__(
        self,
        query: Query,
        row_filter: RowFilter,
        key: int,
        rtol: float,
        known: float,
        wanted: Statistics,
        table: RowTable,
        columns: ColumnScales | None,
    ) -> None:
        super().__init__(query, row_filter, key, rtol, known)
        self._wanted = wanted
        self._table = table
        self._columns = columns
        self._waiting: list[tuple[WeightedSum, WeightedSample]] | None = None  # see `sharing_a_product`
        if wanted.precise_mean:
            self.demand *= 4
        self.work = Work(self.demand, dense_passes=2 if wanted.precise_mean else 1, closed=PASSES)

    @staticmethod
    @contextlib.contextmanager
    def sharing_a_product(tasks: Sequence[Task], table: RowTable, threads: int) -> Iterator[None]:
        """Put off the means of the tasks that finish on the dense route meanwhile, and find them all in one product."""
        sums = [task for task in tasks if isinstance(task, WeightedSum)]
        waiting: list[tuple[WeightedSum, WeightedSample]] = []
        for task in sums:
            task._waiting = waiting
        yield
        for task in sums:
            task._waiting = None
        if not waiting:
            return
        waiting.sort(key=lambda pair: sums.index(pair[0]))  # threads finish in any order, and BLAS rounds by place
        with blas_threads(threads):
            row_sums = weighted_row_sums(np.stack([sample.weights for _, sample in waiting]), table)
        for (task, sample), row_sum in zip(waiting, row_sums, strict=True):
            assert task._columns is not None
            task.mean, task.variance = sample.expectation(table, task._columns, row_sum)

    def on_index(self, rounds: Rounds) -> bool:
        while (pilot := rounds.play_pilot(self.stream, self.rtol, self.known)) is not None:
            sample = WeightedSample.of_round(pilot)
            if pilot.level == -math.inf:  # it scored every row
                self._summarise(sample)
                return True
            log_z = float(np.logaddexp(pilot.log_z, self.known))
            z_variance, mean_variance = self._relative_variances(sample, log_z)
            # Noise that is spread over many dimensions hardly changes the length of E[x], which is all a pilot needs.
            dilution = min(max(len(self.query.theta) / 16, 1), _MAX_DILUTION)
            if mean_variance / dilution <= PILOT_VARIANCE or mean_variance <= self.rtol**2:
                return self._play_last_round(rounds, pilot.level, log_z, max(z_variance, mean_variance))
            rounds.enlarge_pilot()
        return False

    def _play_last_round(self, rounds: Rounds, pilot_level: float, log_z: float, pilot_variance: float) -> bool:
        """Play the round that gives the result, at the highest level that meets three needs."""
        repeats = self._wanted.repeats
        # Each repeat gets a pilot's worth of rows.
        level_for_repeats = pilot_level - math.log(repeats)
        # The relative variance falls at least in proportion to exp(level).
        level_for_rtol = pilot_level + 2 * math.log(self.rtol) - math.log(VARIANCE_MARGIN * pilot_variance + 1e-300)
        level_for_rtol -= math.log(max(repeats / _REPEATS_PER_SAMPLE, 1))
        # Any row that holds a share rtol of Z is certain to be looked at.
        level_for_heavy_rows = log_z + math.log(self.rtol) - rounds.undershoot
        played = rounds.sample_at(self.stream, repeats, min(level_for_repeats, level_for_rtol, level_for_heavy_rows))
        if played is None:
            return False
        self._summarise(WeightedSample.of_round(self._shuffled(played), repeats))
        return True

    def _sum_every_row(self, rows: Int64 | None, logits: Array, peak: float, rounding: float) -> None:
        self._summarise(WeightedSample.of_logits(rows, logits, peak, rounding))

    def _summarise(self, sample: WeightedSample) -> None:
        self.log_z, self.log_error = sample.partition()
        self.replicates = sample.replicates()
        if self._columns is not None and self._waiting is not None and sample.is_dense:
            self._waiting.append((self, sample))
        elif self._columns is not None:
            self.mean, self.variance = sample.expectation(self._table, self._columns)
        if self._wanted.entropy:
            self.entropy = sample.entropy(self._table.n_rows)
        if self._wanted.light_share is not None:
            self.shares = sample.shares(self._wanted.light_share)
        if self._wanted.sample:
            self.sample = sample

    def _shuffled(self, played: Round) -> Round:
        """Put each stratum's samples in random order, so that the j-th ones of all strata make one estimate."""
        if self._wanted.repeats == 1:
            return played
        strata = np.arange(played.n_heavy, len(played.rows)).reshape(-1, self._wanted.repeats)
        order = np.append(np.arange(played.n_heavy), np.random.default_rng(self.stream).permuted(strata, axis=1))
        return played._replace(rows=played.rows[order], logits=played.logits[order], bounds=played.bounds[order])

    def _relative_variances(self, pilot: WeightedSample, log_z: float) -> tuple[float, float]:
        """Return the pilot's relative variance for Z and, if that is wanted, for E[x]."""
        log_rest, log_error = pilot.partition()
        z_variance = math.exp(2 * (log_error - log_z))
        if self._columns is None:
            return z_variance, 0.0
        if not self._wanted.precise_mean:
            # Under tight bounds a few samples are enough for Z, but E[x] is still only an average of that many rows.
            sampled = pilot.weights[pilot.n_exact :]
            squared_shares = float(sampled @ sampled) * math.exp(2 * (pilot.log_scale - log_z))
            return z_variance, squared_shares / ROUGH_MEAN_ERROR**2
        mean, variances = pilot.expectation(self._table, self._columns.for_sizing())
        variance = float(variances.sum())
        # Noise adds its variance, on average, to the squared distance as seen.
        squared_distance = float(np.square(mean - self._columns.means).sum()) - variance
        squared_share = math.exp(2 * (log_rest - log_z))
        return z_variance, squared_share * variance / max(squared_distance, 1e-3 * variance, 1e-300)
