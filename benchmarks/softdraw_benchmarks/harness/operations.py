"""Time each operation of the default `LogLinear` against dense NumPy, in alternating rounds."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from softdraw import LogLinear, SoftdrawError
from softdraw._base.threads import thread_count
from softdraw._base.types import Float32, Float64, Int64
from softdraw._loglinear.audit import measure_errors
from softdraw._loglinear.model import snapshot_of
from softdraw._loglinear.snapshot import Snapshot
from softdraw_benchmarks.dense import DenseSoftmax
from softdraw_benchmarks.harness import contestants, meters
from softdraw_benchmarks.harness.reference import Reference
from softdraw_benchmarks.workload import Workload

_ROUNDS = 5
_ROUND_SECONDS = 0.5
_CALLS_A_ROUND = (4, 24)
_ERROR_QUERIES = 64
_MAX_TV = 0.005
_LATENCY_SECONDS = 3.0
_REHEARSAL_ROWS = 20_000

Call = Callable[[Any], Any]


def measure(workload: Workload, threads: int, seed: int) -> Iterator[dict[str, Any]]:
    """Yield the events of the operations report: the build, a point for each operation, then two more figures."""

    def build() -> LogLinear:
        features, bias, typical = workload.features, workload.bias, workload.typical
        return LogLinear(features, bias=bias, typical_queries=typical, threads=threads, seed=seed)

    if len(workload.features) > _REHEARSAL_ROWS:
        contestants.rehearse(contestants.load("quantized"), workload, threads, seed)
    yield {"stage": "building"}
    model, costs = meters.timed_build(build)
    yield {"stage": "measuring", "backend": model.backend, **costs}
    table = _Operations(model, workload, seed)
    for name, row in table.rows().items():
        try:
            yield {"point": {"operation": name} | row()}
        except SoftdrawError as error:
            yield {"point": {"operation": name, "label": name.replace("_", " "), "detail": str(error)}}
    seconds = meters.latencies(model.sample, table.queries, _LATENCY_SECONDS)
    yield {"p99_over_median": float(np.quantile(seconds, 0.99) / np.median(seconds)), "timed_calls": len(seconds)}
    yield {"two_threads_over_one": table.second_thread_gain()}


def alternate(calls: Sequence[Call], rounds: Sequence[Sequence[Any]]) -> Float64:
    """Return seconds a call, shape (rounds, calls). In each round, the first argument only warms the caches."""
    seconds = np.empty((len(rounds), len(calls)))
    for number, (warm_up, *arguments) in enumerate(rounds):
        for side in np.roll(np.arange(len(calls)), number).tolist():
            calls[side](warm_up)
            seconds[number, side] = np.mean([meters.seconds_for(calls[side], one) for one in arguments])
    return seconds


class _Operations:
    def __init__(self, model: LogLinear, workload: Workload, seed: int) -> None:
        self._model, self._workload, self._seed = model, workload, seed
        self._dense, self._random = DenseSoftmax(workload.features, workload.bias, seed), np.random.default_rng(seed)
        self.queries, self._tuning = workload.queries, workload.typical
        if self._tuning is None:
            self.queries, self._tuning = np.array_split(workload.queries, 2)
        self._possible = np.arange(len(model)) if workload.bias is None else np.flatnonzero(workload.bias > -np.inf)
        self._reference = Reference(workload, self.queries[:_ERROR_QUERIES])
        dense_seconds = np.median(meters.latencies(self._dense.sample, self.queries, 0.0))
        self._calls, self._used = int(np.clip(_ROUND_SECONDS / dense_seconds, *_CALLS_A_ROUND)), 0

    def rows(self) -> dict[str, Callable[[], dict[str, Any]]]:
        model, dense = self._model, self._dense
        return {
            "draw": lambda: self._race("one draw", dense.sample, model.sample),
            "slate": self._slate,
            "draws_100": lambda: self._race(
                "100 draws", lambda q: dense.sample(q, 100), lambda q: model.sample(q, 100)
            ),
            "batch": lambda: self._race(f"batch of {meters.BATCH}", dense.sample, model.sample, self._batches()),
            "log_partition": self._log_partition,
            "expectation": self._expectation,
            "tuned_draw": self._tuned_draw,
            "best_excluded": self._best_excluded,
            "few_allowed": self._few_allowed,
        }

    def second_thread_gain(self) -> float | None:
        """Return a batch's throughput on two threads over that on one; None on a single core."""
        if thread_count(None) < 2:
            return None

        def on_threads(threads: int, batch: Float32) -> None:
            Snapshot.of(snapshot_of(self._model).catalogue, None, threads).sample(batch)

        with threadpool_limits(2, "blas"):  # a model lowers this limit for itself, but never raises it
            seconds = alternate([functools.partial(on_threads, threads) for threads in (1, 2)], self._batches())
        return float(np.median(seconds[:, 0] / seconds[:, 1]))

    def _slate(self) -> dict[str, Any]:
        seen = self._some_rows(min(1000, len(self._possible) // 4))
        size = min(10, len(self._possible) - len(seen))
        return self._race(
            f"slate of {size}, {len(seen):,} excluded",
            lambda theta: self._dense.slate(theta, size, exclude=seen),
            lambda theta: self._model.sample(theta, size, replace=False, exclude=seen),
        )

    def _log_partition(self) -> dict[str, Any]:
        ours = functools.partial(self._model.log_partition, rtol=0.02)
        values = [ours(theta, seed=self._seed + at).value for at, theta in enumerate(self._reference.queries)]
        error = meters.root_mean_square(np.array(values) - self._reference.log_z)
        return self._race("log Z to 2%", self._dense.log_partition, ours) | {"error": error}

    def _expectation(self) -> dict[str, Any]:
        ours = functools.partial(self._model.expectation, rtol=0.08)
        values = [ours(theta, seed=self._seed + at).value for at, theta in enumerate(self._reference.queries)]
        true, centre = self._reference.expectations(), self._workload.features.mean(axis=0, dtype=np.float64)
        scales = np.maximum(np.linalg.norm(true - centre, axis=1), 1e-30)
        error = meters.root_mean_square(np.linalg.norm(np.array(values) - true, axis=1) / scales)
        return self._race("E[x] at rtol 0.08", self._dense.expectation, ours) | {"error": error}

    def _tuned_draw(self) -> dict[str, Any]:
        assert self._tuning is not None
        tuned = self._model.tuned(self._tuning, max_tv=_MAX_TV)
        error = float(measure_errors(snapshot_of(tuned), self._reference.queries).tv.mean())
        row = self._race(f"tuned draw, TV ≤ {_MAX_TV}", self._dense.sample, tuned.sample)
        return row | {"error": error, "settings": snapshot_of(tuned).settings}

    def _best_excluded(self) -> dict[str, Any]:
        count = min(5000, len(self._possible) // 2)

        def with_best(theta: Float32) -> tuple[Float32, Int64]:
            logits = self._workload.features @ theta + (0 if self._dense.bias is None else self._dense.bias)
            return theta, np.argpartition(-logits, count)[:count]

        return self._race(
            f"one draw, the {count:,} best excluded",
            lambda pair: self._dense.sample(pair[0], exclude=pair[1]),
            lambda pair: self._model.sample(pair[0], exclude=pair[1]),
            [[with_best(theta) for theta in some] for some in self._singles()],
        )

    def _few_allowed(self) -> dict[str, Any]:
        """Each query has its own rows, or both sides would find them all in the cache."""
        count = max(1, len(self._possible) // 100)
        return self._race(
            "one draw, 1% allowed",
            lambda pair: self._dense.sample_among(*pair),
            lambda pair: self._model.sample(pair[0], allow=pair[1]),
            [[(theta, self._some_rows(count)) for theta in some] for some in self._singles()],
        )

    def _race(self, label: str, dense: Call, ours: Call, rounds: list[list[Any]] | None = None) -> dict[str, Any]:
        rounds = rounds or self._singles()
        guarantee = ours(rounds[-1][0]).guarantee
        seconds = alternate([dense, ours], rounds)
        ratios = seconds[:, 0] / seconds[:, 1]
        return {
            "label": label,
            "guarantee": guarantee,
            "dense_seconds": float(np.median(seconds[:, 0])),
            "seconds": float(np.median(seconds[:, 1])),
            "speedup": float(np.median(ratios)),
            "speedup_by_round": ratios.tolist(),
        }

    def _next(self, count: int) -> Float32:
        self._used += count
        return meters.cycled(self.queries, count, self._used - count)

    def _singles(self) -> list[list[Any]]:
        return [list(self._next(1 + self._calls)) for _ in range(_ROUNDS)]

    def _batches(self) -> list[list[Any]]:
        return [[self._next(8), self._next(meters.BATCH)] for _ in range(_ROUNDS)]

    def _some_rows(self, count: int) -> Int64:
        return np.sort(self._random.choice(self._possible, count, replace=False))
