"""`LogLinear` on any registered backend, swept along the useful front of its search settings."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from softdraw import IndexPlugin, LogLinear
from softdraw._base.types import Array
from softdraw._evaluation.audit import ExactLogits, best_logits, queries_for
from softdraw._loglinear.model import current_rows, model_of
from softdraw._registry.discovery import is_dense, registry
from softdraw_benchmarks.harness.contestants.contestant import Contestant, Errors, Variant
from softdraw_benchmarks.harness.meters import cycled, seconds_for
from softdraw_benchmarks.harness.reference import Reference
from softdraw_benchmarks.workload import Workload

_MOST_SETTINGS = 5
_SCREENING_SECONDS = 3.0
_SCREENING_QUERIES = (6, 48)
_LOG_Z_QUERIES = 16
_NEGLIGIBLE_TV = 1e-6


class Backend(Contestant):
    def __init__(
        self, backend: str, workload: Workload, threads: int, seed: int, options: Mapping[str, Any] | None = None
    ) -> None:
        self.description = f"LogLinear on {backend} ({registry().find(IndexPlugin, backend).summary or 'a plugin'})"
        self._model = LogLinear(
            workload.features,
            bias=workload.bias,
            backend=backend,
            options=options,
            typical_queries=workload.typical,
            threads=threads,
            copy=False,  # as the baselines borrow them
            seed=seed,
        )
        self.indexed = not is_dense(backend)
        # Settings are chosen on other queries than those that judge them, as far as there are any.
        self._screening = workload.queries[::-1] if workload.typical is None else workload.typical
        self._seed = seed

    def default(self) -> Variant:
        return _variant(self._model, {})

    def sweep(self, dense_seconds: float) -> list[Variant]:
        rows = current_rows(self._model)
        variants = [
            _variant(model_of(rows.catalogue, one, rows.threads), one) for one in rows.catalogue.base.bounds.settings()
        ]
        return [variants[at] for at in self._screen(variants, dense_seconds)] if len(variants) > 1 else variants

    def errors(self, variants: Sequence[Variant], reference: Reference) -> list[Errors]:
        models = [variant.subject for variant in variants]
        few = reference.queries[:_LOG_Z_QUERIES]
        row_sets = [current_rows(model) for model in models]
        checked = queries_for(row_sets[0], reference.queries, 1.0)
        tv, shortfall = np.zeros((2, len(models), len(reference.queries)))
        # Not `audit`, whose recall asks for more rows than a shallow search lists, and so scores the whole catalogue.
        for number in range(len(reference.queries)):
            truth = ExactLogits(row_sets[0].bounded, checked[number])
            for at, rows in enumerate(row_sets):
                tv[at, number] = truth.law_error(rows.bounded)[0]
                shortfall[at, number] = truth.peak - best_logits(rows, checked[number], 1)[0]
        found = []
        for at, model in enumerate(models):
            # One at a time: a batch may turn to the dense product, and hide the error that a single query has.
            log_z = [model.log_partition(theta, seed=self._seed + number).value for number, theta in enumerate(few)]
            found.append(Errors(tv[at], shortfall[at], np.array(log_z) - reference.log_z[: len(few)]))
        return found

    def _screen(self, variants: list[Variant], dense_seconds: float) -> list[int]:
        """Measure every variant roughly, and return the positions of those worth measuring well."""
        fewest, most = _SCREENING_QUERIES
        queries = cycled(self._screening, most)
        row_sets = [current_rows(variant.subject) for variant in variants]
        checked = queries_for(row_sets[0], queries, 1.0)
        variants[0].draw(queries[-1])
        seconds, tv = np.zeros((2, len(variants), most))
        alive = np.arange(len(variants))
        deadline = time.perf_counter() + _SCREENING_SECONDS
        for number, theta in enumerate(queries):
            truth = ExactLogits(row_sets[0].bounded, checked[number])
            for at in alive:
                tv[at, number] = truth.law_error(row_sets[at].bounded)[0]
                seconds[at, number] = seconds_for(variants[at].draw, theta)
            if number == 1:  # nobody would choose a setting that is approximate and slower than the dense product
                quickest = seconds[:, :2].min(axis=1)
                alive = np.flatnonzero(quickest <= max(1.5 * dense_seconds, 4 * quickest.min()))
            if number + 1 >= fewest and time.perf_counter() > deadline:
                break
        seen = (alive, slice(number + 1))
        return [int(alive[at]) for at in useful_front(np.median(seconds[seen], axis=1), tv[seen].mean(axis=1))]


def useful_front(seconds: Array, tv: Array, most: int = _MOST_SETTINGS) -> list[int]:
    """Return, fastest first, settings that no other beats on both time and error, spread evenly along their curve."""
    floored = np.maximum(tv, _NEGLIGIBLE_TV)
    front: list[int] = []
    for at in np.lexsort((floored, seconds)).tolist():
        if not front or floored[at] < floored[front[-1]]:
            front.append(at)
    places = np.log(seconds[front]) - np.log(floored[front]) / 2
    while len(front) > most:
        crowded = 1 + int(np.argmin(places[2:] - places[:-2]))
        del front[crowded]
        places = np.delete(places, crowded)
    return front


def _variant(model: LogLinear, settings: dict[str, Any]) -> Variant:
    return Variant(settings, model.guarantee, model.sample, model)
