"""Judge, from a setting's errors on some queries, whether it will keep to the limits on others like them."""

import math
from dataclasses import dataclass

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Float64
from softdraw._base.validate import as_non_negative

# The chance of accepting a setting whose true quantile is just over its limit.
_RISK = 0.1
_RARE_LOSS = 0.5


@dataclass(frozen=True)
class Limits:
    """The limits on the mean total variation, and on its `quantile` if `quantile_tv` is not None."""

    mean_tv: float
    quantile_tv: float | None
    quantile: float

    @classmethod
    def checked(cls, max_tv: float, max_quantile_tv: float | None, quantile: float) -> "Limits":
        if not 0 < (quantile := as_non_negative(quantile, "quantile")) < 1:
            raise InputError(f"quantile must be above 0 and below 1, not {quantile:g}")
        second = None if max_quantile_tv is None else as_non_negative(max_quantile_tv, "max_quantile_tv")
        return cls(as_non_negative(max_tv, "max_tv"), second, quantile)

    def __str__(self) -> str:
        second = "" if self.quantile_tv is None else f" and max_quantile_tv={self.quantile_tv:g} at {self.quantile:g}"
        return f"max_tv={self.mean_tv:g}{second}"

    @property
    def queries_needed(self) -> int:
        """With fewer, a kind of query that breaks a limit could well be missing from them."""
        for_quantile = 0 if self.quantile_tv is None else math.ceil(math.log(_RISK) / math.log(self.quantile))
        return max(self._queries_for_mean, for_quantile)

    @property
    def _queries_for_mean(self) -> int:
        """From this many on, a query that loses half of its mass adds no more than the limit to the mean."""
        return math.ceil(_RARE_LOSS / max(self.mean_tv, 1e-9))

    def are_broken(self, errors: Float64) -> bool:
        """Say whether a setting fails whatever its errors turn out to be where `errors` is still 0."""
        if self._tamed(errors).mean() > self.mean_tv:
            return True
        n_over = 0 if self.quantile_tv is None else int(np.count_nonzero(errors > self.quantile_tv))
        return n_over > 0 and _chance_of_at_most(n_over, len(errors), 1 - self.quantile) > _RISK

    def are_kept(self, errors: Float64) -> bool:
        """The error varies widely between queries, so the mean must pass by two of its standard errors.

        A rare query may also lose half of its mass, whether or not these include one. Up to half of the limit is kept
        for that.
        """
        tamed = self._tamed(errors)
        unseen = min(_RARE_LOSS / len(errors), self.mean_tv / 2) * errors.any()
        highest_mean = tamed.mean() + 2 * tamed.std(ddof=1) / math.sqrt(len(tamed)) + unseen
        return bool(highest_mean <= self.mean_tv) and not self.are_broken(errors)

    def _tamed(self, errors: Float64) -> Float64:
        """Count the worst query as the second worst, if there are enough for that to hide little."""
        return errors if len(errors) < self._queries_for_mean else np.minimum(errors, np.partition(errors, -2)[-2])


def _chance_of_at_most(count: int, n_trials: int, chance: float) -> float:
    """The binomial distribution function."""
    counts = np.arange(count)
    log_ratios = np.log((n_trials - counts) / (counts + 1)) + math.log(chance / (1 - chance))
    return float(np.exp(n_trials * math.log1p(-chance) + np.append(0.0, log_ratios.cumsum())).sum())
