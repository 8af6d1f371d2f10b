"""Find the temperature at which each query's distribution has a given entropy."""

import math
from typing import Any, NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Float64
from softdraw._queries.queries import Queries
from softdraw._queries.rows import Rows
from softdraw._race.estimate import Statistics
from softdraw._race.weighted_sample import Entropy

_MAX_STEPS = 80
_MAX_LOG_TEMPERATURE = 100.0
_EXACT_TOLERANCE = 1e-9
# With top_p or min_p the entropy jumps, so a target may lie between two temperatures this close, in logs.
_NARROWEST = 1e-6
# Normal noise passes this about once in 10⁹.
_MOST_STANDARD_ERRORS = 6.0


class _Visit(NamedTuple):
    log_temperature: float
    entropy: Entropy


class _Search:
    """Newton's method on log T, whose slope is the variance of the logits, within the bracket found so far."""

    def __init__(self, target: float, tolerance: float, least_log_temperature: float = -_MAX_LOG_TEMPERATURE) -> None:
        self.log_temperature = max(0.0, least_log_temperature)
        self._target = target
        self._tolerance = tolerance
        self._least_log_temperature = least_log_temperature
        self._low = -math.inf
        self._high = math.inf
        self._reach = 1.0
        self._last_gap = math.inf
        self._visits: list[_Visit] = []

    def advance(self, entropy: Entropy) -> bool:
        """Move on from a measurement at the present temperature, and say whether the search has ended."""
        self._visits.append(_Visit(self.log_temperature, entropy))
        gap = self._target - entropy.value
        if abs(gap) <= max(self._tolerance, entropy.error):
            return True
        # A measurement that is within its error of the target says nothing sure about the side.
        if gap > 3 * entropy.error:
            self._low = self.log_temperature
        elif gap < -3 * entropy.error:
            self._high = self.log_temperature
        step = gap / max(entropy.spread, 1e-300)
        if abs(step) > self._reach:
            step = math.copysign(self._reach, step)
            self._reach = 1.5 * self._reach
        start = self.log_temperature
        self.log_temperature = self.log_temperature + step
        is_outside = not self._low < self.log_temperature < self._high
        if self._high - self._low < math.inf:
            if is_outside or abs(gap) > max(self._last_gap / 2, 3 * entropy.error):
                self.log_temperature = (self._low + self._high) / 2
        elif is_outside:
            # Noise can push a step past the bracket's only end, and an open bracket has no middle.
            self.log_temperature = (start + (self._high if step > 0 else self._low)) / 2
        self._last_gap = abs(gap)
        if not self._least_log_temperature <= self.log_temperature <= _MAX_LOG_TEMPERATURE:
            self.log_temperature = self._first_at_limit()
            return True
        return self._high - self._low < _NARROWEST

    def _first_at_limit(self) -> float:
        """Return the first log T that came as near to a target out of reach as the last, most extreme one did."""
        limit = self._visits[-1].entropy
        return next(visit.log_temperature for visit in self._visits if self._agree(visit.entropy, limit))

    def _agree(self, entropy: Entropy, limit: Entropy) -> bool:
        noise = math.hypot(entropy.error, limit.error)
        # Equal logits have one entropy at every temperature, so noise must not make a later visit look nearer.
        if entropy.spread <= self._tolerance:
            noise *= _MOST_STANDARD_ERRORS
        return abs(entropy.value - limit.value) <= max(self._tolerance, noise)


def temperatures_for(rows: Rows, queries: Queries, perplexity: Any, rtol: float) -> Float64:
    """Return each query's temperature. Every step estimates the entropies of all queries whose search goes on.

    A query that cannot have its perplexity gets the first temperature tried that came as near to it as any can.
    """
    perplexities = queries.per_query(perplexity, "perplexity")
    if min(perplexities, default=2) <= 1:
        raise InputError(f"perplexity must be above 1, not {min(perplexities):g}; temperature 0 gives the best item")
    # Huge biases overflow at a temperature above the usual bound, and estimates are refused from there down.
    least_log_temperature = max(-_MAX_LOG_TEMPERATURE, math.log(2 * queries.least_temperature))
    searches = [_Search(math.log(one), max(rtol, _EXACT_TOLERANCE), least_log_temperature) for one in perplexities]
    pending = list(range(len(searches)))
    for step in range(_MAX_STEPS):
        if not pending:
            break
        temperatures = [math.exp(searches[at].log_temperature) for at in pending]
        keys = [derive_seed(queries.keys[at], step) for at in pending]
        masses = rows.estimate(queries.retried(pending, temperatures, keys), rtol, Statistics(entropy=True))
        assert masses.entropy is not None
        assert masses.entropy_spread is not None
        assert masses.entropy_error is not None
        unfinished = []
        for place, at in enumerate(pending):
            if masses.log_z[place] == -math.inf:
                if not queries.pad:
                    raise queries.too_few(at, 0, 1, "the number needed")
                continue  # its slate is empty at any temperature, so it keeps the first
            entropy = Entropy(
                masses.entropy.item(place), masses.entropy_spread.item(place), masses.entropy_error.item(place)
            )
            if not searches[at].advance(entropy):
                unfinished.append(at)
        pending = unfinished
    return np.exp([search.log_temperature for search in searches])
