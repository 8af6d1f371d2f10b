"""`GumbelMIPS` as a baseline."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from softdraw import GumbelMIPS
from softdraw._gumbel.model import model_of_pool, pool_of
from softdraw_benchmarks.harness.contestants.contestant import Contestant, Errors, Variant
from softdraw_benchmarks.harness.reference import Reference
from softdraw_benchmarks.workload import Workload

N_COLUMNS = 100
_EFFORTS = (0.25, 4.0)
# Each query's distribution takes one search for every column.
_ERROR_QUERIES = 6


class StoredNoise(Contestant):
    """A draw is one search. Given the stored noise, a query's distribution is uniform over its columns' winners."""

    description = f"GumbelMIPS on hskm, with {N_COLUMNS} stored noise columns and one search a draw"

    def __init__(self, workload: Workload, threads: int, seed: int) -> None:
        self._model = GumbelMIPS(
            workload.features,
            bias=workload.bias,
            n_samples=1,
            pool_factor=N_COLUMNS,
            backend="hskm",
            threads=threads,
            copy=False,
            seed=seed,
        )

    def default(self) -> Variant:
        return self._variant(1.0)

    def sweep(self, dense_seconds: float) -> list[Variant]:
        return [self._variant(effort) for effort in _EFFORTS]

    def errors(self, variants: Sequence[Variant], reference: Reference) -> list[Errors]:
        queries = reference.queries[:_ERROR_QUERIES].astype(np.float64)
        pool = pool_of(self._model)
        found = [Errors(*np.zeros((3, len(queries)))) for _ in variants]
        true_maxima = np.full((len(queries), N_COLUMNS), -np.inf)
        first = 0
        for rows, logits in reference.pieces():
            last = int(pool.possible.searchsorted(rows.stop))
            possible = pool.possible[first:last] - rows.start
            noise = pool.noise[first:last]
            first = last
            for at, maxima in enumerate(true_maxima):
                np.maximum(maxima, (logits[at, possible, None] + noise).max(axis=0, initial=-np.inf), out=maxima)
        for variant, errors in zip(variants, found, strict=True):
            winners = variant.subject.winners(queries, np.tile(np.arange(N_COLUMNS), (len(queries), 1)), 1.0)
            errors.additive_error[:] = (true_maxima - winners.maxima).max(axis=1)
            log_inverse = np.logaddexp.reduce(-winners.maxima, axis=1) - np.log(N_COLUMNS)
            errors.log_z_error[:] = -log_inverse - reference.log_z[: len(queries)]
            for at, won in enumerate(winners.rows):
                distinct, counts = np.unique(won, return_counts=True)
                errors.tv[at] = reference.total_variation(at, distinct, counts / N_COLUMNS)
        return found

    def _variant(self, effort: float) -> Variant:
        settings = {"effort": effort}
        pool = pool_of(self._model)
        pool = dataclasses.replace(pool, index=pool.index.with_settings(settings))
        model = model_of_pool(pool)
        return Variant(settings, "approximate", lambda theta: model.sample(theta).ids, pool)
