"""Searches of stored Gumbel noise beside their true answers, and the error band that they must keep to."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from softdraw import GumbelMIPS, IndexPlugin
from softdraw.plugin import Array, Float32, Float64, Int64, derive_seed, generator
from softdraw_conformance._check import require
from softdraw_conformance._indexes.answers import N_ROWS, WIDTH, gaussian
from softdraw_conformance._indexes.recording import Searches, recorded_model

# The widest band that means anything.
LARGEST_ERROR = 1.0
LARGEST_MISS_RATE = 0.01
# The rounding error of a float32 search over these logits. A smaller shortfall is a tie, not a miss.
ROUNDING = 1e-4

N_SAMPLES = 8
POOL_FACTOR = 32
_BUILDS = {"tested": 8, "held out": 6, "defaults": 1}


def catalogue(seed: int) -> Float32:
    """Return rows in 24 overlapping clusters, as embeddings tend to be."""
    random = generator(seed, "catalogue")
    return np.float32(1.5) * gaussian(random, 24)[np.arange(N_ROWS) % 24] + gaussian(random, N_ROWS)


def draw_queries(random: np.random.Generator, count: int) -> Float64:
    """Return queries whose logits have a spread near 2.5: a few likely items, and a tail that matters."""
    directions = random.standard_normal((count, WIDTH))
    return np.asarray(1.4 * directions / np.linalg.norm(directions, axis=1, keepdims=True))


class Trials(NamedTuple):
    """One search of each of n noise columns, each with a query of its own, so that the searches are independent.

    Attributes
    ----------
    logits
        Shape (n, N), from the dense product.
    rows, maxima
        Shape (n,): the winner that the model found, and its H.
    true_rows, true_maxima
        Shape (n,): the same by the dense product.
    """

    logits: Float64
    rows: Int64
    maxima: Float64
    true_rows: Int64
    true_maxima: Float64

    @property
    def shortfalls(self) -> Float64:
        gaps = self.true_maxima - self.maxima
        return np.where(np.abs(gaps) <= ROUNDING, 0.0, gaps)

    @property
    def log_partitions(self) -> Float64:
        return np.asarray(special.logsumexp(self.logits, axis=1))

    def additive_error(self) -> float:
        """Return the least c that all but `LARGEST_MISS_RATE` of these searches keep to."""
        return float(np.sort(self.shortfalls)[-1 - math.floor(LARGEST_MISS_RATE * len(self.rows))])

    def summary(self) -> str:
        return f"{np.count_nonzero(self.shortfalls == 0)} of {len(self.rows)} searches found the true maximum"


@dataclass(frozen=True)
class Band:
    """An additive error c that all but a share δ of searches keep to. `held_out` is 0 if they were declared."""

    error: float
    miss_rate: float
    held_out: int = 0

    def around(self, probabilities: Array) -> tuple[Float64, Float64]:
        """Return e^−c·P − δ and e^c·P + δ."""
        factor = math.exp(self.error)
        return probabilities / factor - self.miss_rate, probabilities * factor + self.miss_rate

    def chance_of_misses(self, misses: int, searches: int) -> float:
        """Return the chance that `misses` or more of `searches` fall short by more than c."""
        if not self.held_out:
            return float(stats.binom.sf(misses - 1, searches, self.miss_rate))
        # A measured c is an order statistic, so the share of searches beyond it has a beta distribution.
        beyond = math.floor(self.miss_rate * self.held_out)
        return float(stats.betabinom.sf(misses - 1, searches, beyond + 1, self.held_out - beyond))

    def numbers(self) -> dict[str, float]:
        return {"c": self.error, "delta": self.miss_rate}


class BackendUnderTest:
    """A backend under test. It keeps its latest trials, which several checks share."""

    def __init__(self, plugin: IndexPlugin) -> None:
        self.name = plugin.name
        self.capabilities = plugin.capabilities
        self._winners = functools.lru_cache(maxsize=len(_BUILDS))(self._search)

    def model(self, features: Float32, seed: int, options: Mapping[str, Any] | None = None) -> GumbelMIPS:
        """Build with `check_options`, unless others are given."""
        options = self.capabilities.check_options if options is None else options
        sizes: dict[str, Any] = {"n_samples": N_SAMPLES, "pool_factor": POOL_FACTOR}
        return GumbelMIPS(features, backend=self.name, options=options, threads=1, seed=seed, **sizes)

    def recorded_model(self, features: Float32, seed: int) -> tuple[GumbelMIPS, Searches]:
        """Return `model`, and the record of its searches."""
        sizes = {"n_samples": N_SAMPLES, "pool_factor": POOL_FACTOR}
        options = self.capabilities.check_options
        return recorded_model(self.name, features, options=options, threads=1, seed=seed, **sizes)

    def trials(self, seed: int, role: str) -> Trials:
        """Return the trials called "tested", "held out" or "defaults". No two roles share a query or any noise."""
        queries, *found = self._winners(seed, role)
        return Trials(queries @ catalogue(seed).T, *found)

    def band(self, seed: int) -> Band:
        """Return the declared band, or else one measured on held-out trials. One that is too wide fails."""
        declared = self.capabilities
        if declared.exact:
            return Band(0.0, 0.0)
        if declared.additive_error is not None:
            band = Band(declared.additive_error, declared.miss_rate)
            source = "declared"
        else:
            held_out = self.trials(seed, "held out")
            band = Band(held_out.additive_error(), LARGEST_MISS_RATE, len(held_out.rows))
            source = f"measured at check_options, where {held_out.summary()},"
        require(
            0 <= band.error <= LARGEST_ERROR and 0 <= band.miss_rate <= LARGEST_MISS_RATE,
            f"the band {source} is too wide to mean anything",
            **band.numbers(),
            largest_c=LARGEST_ERROR,
            largest_delta=LARGEST_MISS_RATE,
        )
        return band

    def _search(self, seed: int, role: str) -> list[Array]:
        features = catalogue(seed)
        random = generator(seed, role)
        builds = []
        measured = not self.capabilities.exact and self.capabilities.additive_error is None
        # A declared band needs no held-out builds, so their time goes into testing it harder.
        for number in range(_BUILDS[role] + (_BUILDS["held out"] if role == "tested" and not measured else 0)):
            pool = self.model(features, derive_seed(seed, role, number), {} if role == "defaults" else None)._pool
            queries = draw_queries(random, pool.n_columns)
            found = pool.winners(queries, np.arange(pool.n_columns)[:, None], 1.0)
            noisy = queries @ features.T + pool.noise.T
            builds.append((queries, found.rows[:, 0], found.maxima[:, 0], noisy.argmax(axis=1), noisy.max(axis=1)))
        return [np.concatenate(part) for part in zip(*builds, strict=True)]
