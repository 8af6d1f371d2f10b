"""Each kind of model as learning sees it: rows by id, and a weighted sample of rows for any θ."""

import functools
import math
from collections import deque
from typing import Any, NamedTuple, Protocol

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._gumbel.model import GumbelMIPS, pool_of
from softdraw._learning.ascent import normalised
from softdraw._loglinear.model import LogLinear, current_rows
from softdraw._queries.queries import check_queries
from softdraw._race.weighted_sample import WeightedSample

FIRST_RTOL = 0.2


class RowSample(NamedTuple):
    """Rows, and how many each stands for: Σ counts · g(rows) is unbiased for the sum of g over the catalogue."""

    rows: Int64
    counts: Float64


class RowSource(Protocol):
    """What `fit` needs of a model."""

    n_rows: int
    width: int
    threads: int

    def n_possible(self) -> int: ...
    def rows_of(self, ids: Any, name: str, /) -> Int64: ...
    def ids_of(self, rows: Int64, /) -> Array: ...
    def features_of(self, rows: Int64, /) -> Float32: ...
    def bias_of(self, rows: Int64, /) -> Float64: ...
    def sample(self, theta: Float64, /) -> RowSample: ...
    def refine(self, excess: float, /) -> None: ...


def sample_of(weighted: WeightedSample, least_share: float, random: np.random.Generator) -> RowSample:
    """Return the possible rows of `weighted`. If it lists them all, those under `least_share` of Z are thinned."""
    rows, log_counts = weighted.thinned(least_share if weighted.is_long_list else 0.0, random)
    counts = np.exp(log_counts)
    return RowSample(rows[counts > 0], counts[counts > 0])


class IndexSource:
    """Samples from a `LogLinear`. Each is fresh, and refining makes the next ones larger."""

    def __init__(self, model: LogLinear, random: np.random.Generator) -> None:
        self._rows = current_rows(model)
        self._random = random
        self._rtol = FIRST_RTOL
        self.threads = self._rows.threads
        catalogue = self._rows.catalogue
        self.n_rows = catalogue.n_rows
        self.width = catalogue.width
        self.rows_of = catalogue.rows_of
        self.ids_of = catalogue.ids_of
        self.features_of = catalogue.features_of
        self.bias_of = catalogue.bias_of
        self.n_possible = catalogue.n_possible

    def sample(self, theta: Float64) -> RowSample:
        queries = check_queries(theta, {}, self._random, "fit", self._rows)
        (weighted,) = self._rows.weighted_samples(queries, self._rtol)
        # Once the dense product has been paid for, a large sample adds little to the cost.
        return sample_of(weighted, self._rtol**2 / 100, self._random)

    def refine(self, excess: float) -> None:
        """Cut the noise, which is about `excess` times too much."""
        self._rtol = max(self._rtol / min(max(math.sqrt(excess), 1.5), 4.0), 1e-9)


class NoiseSource:
    """Samples from a `GumbelMIPS`. A call always gives t draws, so refining pools them with those that follow."""

    def __init__(self, model: GumbelMIPS, random: np.random.Generator) -> None:
        self._pool = pool_of(model)
        self._random = random
        self.n_rows, self.width = model.features.shape
        self.threads = self._pool.context.threads
        self.rows_of = self._pool.ids.rows
        self.ids_of = self._pool.ids.take
        self._samples: deque[RowSample] = deque(maxlen=1)

    def n_possible(self) -> int:
        return self.n_rows if self._pool.bias is None else int(np.count_nonzero(self._pool.bias > -np.inf))

    def features_of(self, rows: Int64) -> Float32:
        return self._pool.features[rows]

    def bias_of(self, rows: Int64) -> Float64:
        return np.zeros(rows.shape) if self._pool.bias is None else self._pool.bias[rows]

    def sample(self, theta: Float64) -> RowSample:
        winners = self._pool.draw(theta[None], temperature=1.0, seed=self._random, purpose="fit")
        t = self._pool.n_samples
        # Σ exp(−H) is Gamma(t, Z) and independent of the winners. Each draw stands for 1 / (t P) rows.
        log_z = math.log(max(t - 1, 1)) - normalised(-winners.maxima[0])[0]
        self._samples.append(RowSample(winners.rows[0], np.exp(np.clip(log_z - winners.logits[0], -600, 600)) / t))
        rows, counts = map(np.concatenate, zip(*self._samples, strict=True))
        return RowSample(rows, counts / len(self._samples))

    def refine(self, excess: float) -> None:
        self._samples = deque(self._samples, maxlen=len(self._samples) + self._pool.pool_factor)


@functools.singledispatch
def source_for(model: object, random: np.random.Generator) -> RowSource:
    """Return a model's source. `softdraw.distributed`, which needs Dask, registers its own."""
    if isinstance(model, LogLinear):
        return IndexSource(model, random)
    if isinstance(model, GumbelMIPS):
        return NoiseSource(model, random)
    raise InputError(f"model must be a LogLinear or a GumbelMIPS, not a {type(model).__name__}")
