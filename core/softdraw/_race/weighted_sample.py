"""A sample of weighted rows, from which any sum over the softmax is estimated without bias."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._race.bounds import NO_ROWS
from softdraw._race.columns import ColumnScales
from softdraw._race.kernels.moments import gap_moments, weighted_mean
from softdraw._race.kernels.progress import Round
from softdraw._race.kernels.scoring import RowTable

N_POWERS = 16
_FLOAT32_SUM_ROWS = 1 << 14
_MOST_CANCELLATION = 50
# A Poisson count of n is within 2√(n + this) of its mean at least 95% of the time, even when it is 0.
_UNSEEN_ROWS = 3
# A list of every row is worth thinning once it is longer than this.
_MAX_UNTHINNED = 2048


class Entropy(NamedTuple):
    """The mean of the surprisal −log P, its variance over the items, and the mean's standard error."""

    value: float
    spread: float
    error: float


class Shares(NamedTuple):
    """How a mass divides among its items: the log of each large share, and Σ share^r over the others, for r from 1."""

    log_heavy: Float64
    power_sums: Float64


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

    @classmethod
    def of_logits(cls, rows: Int64 | None, logits: Array, peak: float, rounding: float) -> "WeightedSample":
        """Return the sample that lists every row. `peak` is the largest logit."""
        if peak == -math.inf:
            peak = 0.0
        weights = logits - peak
        np.exp(weights, out=weights)
        return cls(rows, logits, weights, peak, len(logits), rounding=rounding)

    @property
    def is_long_list(self) -> bool:
        """Whether nothing was sampled, and the rows are many."""
        return self.unit == 0 and self.n_exact > _MAX_UNTHINNED

    @property
    def is_dense(self) -> bool:
        """Whether it has a float32 weight for every row, as from the dense product."""
        return self.rows is None and self.weights.dtype == np.float32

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

    def replicates(self) -> Float64 | float:
        """Return `stratum` independent unbiased estimates of Z, each divided by their mean; 1 if all are equal."""
        total = self.weights.sum()
        if self.stratum == 1 or not total:
            return 1.0
        sampled = self.weights[self.n_exact :].reshape(-1, self.stratum).sum(axis=0)
        return np.asarray((self.weights[: self.n_exact].sum() + self.stratum * sampled) / total)

    def expectation(
        self, table: RowTable, columns: ColumnScales, row_sum: Float64 | None = None
    ) -> tuple[Float64, Float64]:
        """Return the weighted mean of the rows and the variance of each coordinate; zeros if no row has weight.

        `row_sum` is this sample's row of `weighted_row_sums`, if that has been computed already.
        """
        total = float(self.weights.sum(dtype=np.float64)) or 1.0
        if self.is_dense:
            mean = (weighted_row_sums(self.weights, table) if row_sum is None else row_sum) / total
            # For rows far from the origin, float32 sums lose the digits that tell E[x] from the mean row.
            if np.linalg.norm(mean) <= _MOST_CANCELLATION * np.linalg.norm(mean - columns.means):
                return mean, np.full(len(mean), (self.rounding * np.abs(mean).max()) ** 2)
        rows = np.arange(len(self.weights)) if self.rows is None else self.rows
        mean, variance = weighted_mean(table, rows, self.weights.astype(np.float64, copy=False), self.n_exact)
        # A sparse column's few large entries may all have been missed, which the sample itself cannot show.
        variance += _UNSEEN_ROWS * self.unit**2 * (columns.large_squares + np.square(mean - columns.means))
        return mean, variance / total**2 + self.rounding**2 * columns.large_squares

    def entropy(self, n_rows: int) -> Entropy:
        """Return the entropy of the softmax over the `n_rows` rows that this is a sample of."""
        total, mean_gap, spread = gap_moments(self.logits, self.weights, self.log_scale)
        if not total:
            return Entropy(0.0, 0.0, 0.0)
        # A row's surprisal is the gap from its logit up to `log_scale`, plus log(total).
        value = mean_gap + math.log(total)
        variance = 0.0
        if self.n_exact < len(self.weights):
            gaps = np.where(self.weights > 0, self.log_scale - self.logits, 0.0)
            # To first order, an error in a row's share moves the entropy by that error times its surprisal − H + 1.
            variance = self.sampling_variance(self.weights / total * (gaps - mean_gap + 1))
        variance += self.rounding**2 * (spread + 1)
        unseen = self.unit / total
        if unseen:  # one unit of mass may have been missed, and be spread over every row
            variance += unseen**2 * ((math.log(n_rows / unseen) - value) ** 2 + spread + 1)
        return Entropy(max(value, 0.0), spread, math.sqrt(variance))

    def shares(self, light_share: float) -> Shares:
        """List the rows that hold more than `light_share` of the mass, and sum the powers of the others' shares."""
        total = float(self.weights.sum(dtype=np.float64))
        if not total:
            return Shares(np.empty(0), np.zeros(N_POWERS))
        # A sampled row stands for others like it, so its weight is more than its own share.
        weights = self.weights.astype(np.float64) / total
        log_shares = (self.logits.astype(np.float64) - self.log_scale) - math.log(total)
        shares = np.exp(log_shares)
        heavy = shares > light_share
        terms = weights[~heavy]
        shares = shares[~heavy]
        power_sums = np.empty(N_POWERS)
        for power in range(N_POWERS):
            power_sums[power] = terms.sum()
            terms = terms * shares
            if power == 1:  # higher powers of the smallest shares add nothing
                matters = shares > 1e-6 * light_share
                terms = terms[matters]
                shares = shares[matters]
        power_sums[0] += max(float((weights[heavy] - np.exp(log_shares[heavy])).sum()), 0.0)
        return Shares(log_shares[heavy], power_sums)

    def thinned(self, least_share: float, random: np.random.Generator) -> tuple[Int64, Float64]:
        """Return fewer rows that estimate the same sums, and the log of how many rows each stands for.

        A row that weighs under `least_share` of the total is kept with a chance in proportion to its weight. That adds
        at most `least_share` to the relative variance. Rows that were summed exactly all stay, unless `is_long_list`.
        """
        least_weight = least_share * self.weights.sum(dtype=np.float64)
        chances = np.minimum(self.weights / max(least_weight, np.float64(1e-300)), 1.0)
        if not self.is_long_list:
            chances[: self.n_exact] = self.logits[: self.n_exact] > -np.inf
        kept = np.flatnonzero(random.random(len(chances)) < chances)
        log_counts = -np.log(chances[kept])
        first_sampled = np.searchsorted(kept, self.n_exact)
        sampled = kept[first_sampled:]
        log_counts[first_sampled:] += np.log(self.weights[sampled]) + self.log_scale - self.logits[sampled]
        return kept if self.rows is None else self.rows[kept], log_counts


def weighted_row_sums(weights: Float32, table: RowTable) -> Float64:
    """Return weights @ rows, for weights of shape (N,) or (B, N)."""
    sums: Float64 = weights[..., table.n_base :].astype(np.float64) @ table.added
    for chunk, features in table.base_chunks(_FLOAT32_SUM_ROWS):
        sums += weights[..., chunk] @ features
    return sums


def _log(value: float) -> float:
    return math.log(value) if value > 0 else -math.inf
