"""Time each operation of `LogLinear` against dense NumPy, in alternating rounds."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from softdraw import LogLinear, SoftdrawError
from softdraw._base.errors import InputError
from softdraw._base.threads import thread_count
from softdraw._base.types import Float64, Int64
from softdraw._cli.suggestions import suggest_name
from softdraw._evaluation.audit import measure_errors
from softdraw._loglinear.model import current_rows, model_of
from softdraw._registry.discovery import indexed_backend
from softdraw_benchmarks.dense import DenseSoftmax
from softdraw_benchmarks.harness import contestants, meters, racing, requests
from softdraw_benchmarks.harness.peers import FAISS, Peers
from softdraw_benchmarks.harness.reference import Reference, best_rows, possible_rows
from softdraw_benchmarks.workload import Workload

METHODS = ("draw", "slate", "draws_100", "batch", "log_partition", "expectation", "best_excluded", "few_allowed")
_FIGURES = ("latency", "batch_two_threads", "request_batch_two_threads")
NAMES = (*METHODS, *requests.CASES, "tuned_draw", "draw_two_threads", *_FIGURES)
_ERROR_QUERIES = 64
_MAX_TV = 0.005
_LATENCY_SECONDS = 3.0
_REHEARSAL_ROWS = 20_000


def choose(names: str | None) -> list[str]:
    """Return the operations in a comma-separated list, or all of them."""
    chosen = list(NAMES) if names is None else [name.strip() for name in names.split(",")]
    if unknown := [name for name in chosen if name not in NAMES]:
        advice = suggest_name(unknown[0], NAMES)
        raise InputError(f"unknown operation {unknown[0]!r}: choose from {', '.join(NAMES)}{advice}")
    return [name for name in NAMES if name in chosen]


def measure(
    workload: Workload,
    threads: int,
    seed: int,
    names: Sequence[str] = NAMES,
    repeats: int = racing.REPEATS,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    skipped_peers: Collection[str] = (),
) -> Iterator[dict[str, Any]]:
    """Yield the events of the operations report. `options` may have an entry for one backend, which is then used."""
    contestant, own = next(iter((options or {indexed_backend(): {}}).items()))
    backend = contestants.everyone()[contestant].name if options else "auto"

    def build() -> LogLinear:
        features = workload.features
        bias = workload.bias
        typical = workload.typical
        return LogLinear(
            features,
            bias=bias,
            backend=backend,
            options=own,
            typical_queries=typical,
            threads=threads,
            copy=False,
            seed=seed,
        )

    if options or len(workload.features) > _REHEARSAL_ROWS:  # a small default model has no index to rehearse
        contestants.rehearse(contestants.load(contestant), workload, threads, seed)
    yield {"stage": "building"}
    model, costs = meters.timed_build(build)
    yield {"stage": "measuring", "backend": model.backend, **costs}
    peers = Peers(workload, threads, seed, skipped_peers)
    table = _Operations(model, workload, repeats, seed, peers)
    rows = table.rows()
    figures = {
        "latency": table.latency,
        "batch_two_threads": table.second_thread_gain,
        "request_batch_two_threads": table.second_thread_gain_on_view,
    }
    for name in names:
        if name not in requests.CASES or requests.CASES[name].peer != FAISS:
            peers.release_index()
        try:
            yield figures[name]() if name in figures else {"point": {"operation": name} | rows[name]()}
        except SoftdrawError as error:
            yield _unmeasured(name, "refused", str(error))
        except Exception as error:  # a backend's fault in one operation must not cost the others
            yield _unmeasured(name, "failed", f"{type(error).__name__}: {error}")


def _unmeasured(name: str, status: str, detail: str) -> dict[str, Any]:
    label = f"request, {requests.CASES[name].words}" if name in requests.CASES else name.replace("_", " ")
    return {"point": {"operation": name, "label": label, "status": status, "detail": " ".join(detail.split())}}


class _Operations:
    def __init__(self, model: LogLinear, workload: Workload, repeats: int, seed: int, peers: Peers) -> None:
        self._peers = peers
        self._model = model
        self._workload = workload
        self._repeats = repeats
        self._seed = seed
        self._dense = DenseSoftmax(workload.features, workload.bias, seed)
        self._random = np.random.default_rng(seed)
        self._queries = workload.queries
        self._tuning = workload.typical
        if self._tuning is None:
            self._queries, self._tuning = np.array_split(workload.queries, 2)
        self._possible = possible_rows(workload)
        self._schedule = racing.Schedule(self._queries, repeats)

    def rows(self) -> dict[str, Callable[[], dict[str, Any]]]:
        model = self._model
        dense = self._dense
        return {
            "draw": self._draw,
            "slate": self._slate,
            "draws_100": lambda: self._race(
                "100 draws", lambda q: dense.sample(q, 100), lambda q: model.sample(q, 100)
            ),
            "batch": lambda: self._race(
                f"batch of {meters.BATCH}", dense.sample, model.sample, self._schedule.batches(meters.BATCH)
            ),
            "log_partition": self._log_partition,
            "expectation": self._expectation,
            "tuned_draw": self._tuned_draw,
            "best_excluded": self._best_excluded,
            "few_allowed": self._few_allowed,
            "draw_two_threads": self._draw_on_two_threads,
        } | {name: functools.partial(self._request, name) for name in requests.CASES}

    def latency(self) -> dict[str, Any]:
        seconds = meters.latencies(self._model.sample, self._queries, _LATENCY_SECONDS)
        return {"p99_over_median": float(np.quantile(seconds, 0.99) / np.median(seconds)), "timed_calls": len(seconds)}

    def second_thread_gain(self) -> dict[str, Any]:
        """Return a batch's throughput on two threads over that on one; None on a single core."""

        def time_batches(models: Sequence[LogLinear]) -> Float64:
            return racing.alternate([model.sample for model in models], self._schedule.batches(meters.BATCH))

        return {"two_threads_over_one": self._two_threads_over_one(time_batches)}

    def second_thread_gain_on_view(self) -> dict[str, Any]:
        """Return the same for a batch of requests on a small view."""
        return {"requests_two_threads_over_one": self._two_threads_over_one(self._requests.small_view_seconds)}

    def _two_threads_over_one(self, time_models: Callable[[Sequence[LogLinear]], Float64]) -> float | None:
        if thread_count(None) < 2:
            return None
        with threadpool_limits(2, "blas"):  # a model lowers this limit for itself, but never raises it
            seconds = time_models([self._on_threads(1), self._on_threads(2)])
        return float(np.median(seconds[:, 0] / seconds[:, 1]))

    @functools.cached_property
    def _reference(self) -> Reference:
        return Reference(self._workload, self._queries[:_ERROR_QUERIES])

    @functools.cached_property
    def _requests(self) -> requests.Requests:
        return requests.Requests(self._model, self._workload, self._queries, self._repeats, self._seed, self._peers)

    def _request(self, name: str) -> dict[str, Any]:
        return self._requests.row(name)

    def _draw_on_two_threads(self) -> dict[str, Any]:
        if thread_count(None) < 2:
            raise SoftdrawError("it needs two cores")
        # A second thread can slow BLAS several times over, which would flatter the ratio.
        best = min((1, 2), key=self._dense_seconds_on)
        with threadpool_limits(best, "blas"):
            row = self._race("one draw, two threads a side", self._dense.sample, self._on_threads(2).sample)
        return row | {"blas_threads": best}

    def _dense_seconds_on(self, threads: int) -> float:
        with threadpool_limits(threads, "blas"):
            return float(np.mean(meters.latencies(self._dense.sample, self._queries, 0.0)))

    def _on_threads(self, threads: int) -> LogLinear:
        return model_of(current_rows(self._model).catalogue, None, threads)

    def _draw(self) -> dict[str, Any]:
        row = self._race("one draw", self._dense.sample, self._model.sample)
        if self._model.guarantee == "approximate":  # its speed means little without its error
            row["error"] = self._mean_tv(self._model)
        return row

    def _mean_tv(self, model: LogLinear) -> float:
        return float(measure_errors(current_rows(model), self._reference.queries).tv.mean())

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
        true = self._reference.expectations()
        centre = self._workload.features.mean(axis=0, dtype=np.float64)
        scales = np.maximum(np.linalg.norm(true - centre, axis=1), 1e-30)
        error = meters.root_mean_square(np.linalg.norm(np.array(values) - true, axis=1) / scales)
        return self._race("E[x] at rtol 0.08", self._dense.expectation, ours) | {"error": error}

    def _tuned_draw(self) -> dict[str, Any]:
        assert self._tuning is not None
        tuned = self._model.tuned(self._tuning, max_tv=_MAX_TV)
        error = self._mean_tv(tuned)
        row = self._race(f"tuned draw, TV ≤ {_MAX_TV}", self._dense.sample, tuned.sample)
        return row | {"error": error, "settings": current_rows(tuned).settings}

    def _best_excluded(self) -> dict[str, Any]:
        count = min(5000, len(self._possible) // 2)

        singles = self._schedule.singles()
        rounds = [list(zip(some, best_rows(self._workload, np.array(some), count), strict=True)) for some in singles]
        return self._race(
            f"one draw, the {count:,} best excluded",
            lambda pair: self._dense.sample(pair[0], exclude=pair[1]),
            lambda pair: self._model.sample(pair[0], exclude=pair[1]),
            rounds,
        )

    def _few_allowed(self) -> dict[str, Any]:
        """Each query has its own rows, or both sides would find them all in the cache."""
        count = max(1, len(self._possible) // 100)
        return self._race(
            "one draw, 1% allowed",
            lambda pair: self._dense.sample_among(*pair),
            lambda pair: self._model.sample(pair[0], allow=pair[1]),
            [[(theta, self._some_rows(count)) for theta in some] for some in self._schedule.singles()],
        )

    def _race(
        self, label: str, dense: racing.Call, ours: racing.Call, rounds: racing.Rounds | None = None
    ) -> dict[str, Any]:
        return racing.labelled_race(label, dense, ours, rounds or self._schedule.singles())

    def _some_rows(self, count: int) -> Int64:
        return np.sort(self._random.choice(self._possible, count, replace=False))
