"""Measure a model against the dense one. The error comes from the sampler's law, so it has no sampling noise."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.progress import progress
from softdraw._base.threads import blas_threads
from softdraw._base.types import Float64
from softdraw._base.validate import as_queries
from softdraw._engine.envelope import Query
from softdraw._engine.solver import Solver
from softdraw._kernels.masses import TILE
from softdraw._kernels.scoring import score_range
from softdraw._kernels.shortfall import uncovered
from softdraw._loglinear.request import Request

if TYPE_CHECKING:
    from softdraw._loglinear.model import LogLinear

_RECALL_AT = 100
_TIMED_QUERIES = 24
_TIMED_ROUNDS = 3
_DENSE_BLOCK = 1024


@dataclass(frozen=True)
class AuditReport:
    """How a model compares with the dense one on some queries.

    Attributes
    ----------
    mean_tv, max_tv
        The total variation between the softmax and the law min(exp a_i, exp u_i) of draws under the index's bounds
        u. A query that tightens its bounds or turns to the dense product comes nearer than this to the softmax.
    additive_error
        The paper's c: the most by which the best logit found fell short of the true maximum.
    envelope_excess
        The most by which a logit exceeded its bound. Every probability is within a factor exp(±this) of the truth.
    recall
        The mean share of the true 100 best items that `top` found.
    seconds_per_draw, speedup
        The time of one draw for one query, and how many times faster that is than dense NumPy.
    break_even_queries
        The number of queries whose savings repay the build; inf if they save nothing.
    """

    mean_tv: float
    max_tv: float
    additive_error: float
    envelope_excess: float
    recall: float
    seconds_per_draw: float
    speedup: float
    break_even_queries: float


class Errors(NamedTuple):
    """One model's errors, by query."""

    tv: Float64
    envelope_excess: Float64
    additive_error: Float64
    recall: Float64


class ExactLogits:
    """One query's exact logits, against which any bounds over the same index can be measured."""

    def __init__(self, solver: Solver, query: Query) -> None:
        table, layout = solver.table, solver.bounds.layout
        self._query = query
        self.logits = score_range(table, 0, len(table.features) + len(table.added), query.theta, query.scale)
        self.peak = float(self.logits.max())
        self._log_z = self.peak + math.log(np.exp(self.logits - self.peak).sum())
        indexed = self.logits[: layout.n_rows]
        # Padding gets some row's logit, which `uncovered` ignores.
        n_slots = int(layout.block_tiles[-1]) * TILE
        self._by_slot = indexed[layout.slot_rows] if len(layout.slot_rows) else np.resize(indexed, n_slots)
        self._tile_peaks = self._by_slot.reshape(-1, TILE).max(axis=1)
        self._found = np.empty((2, n_slots))

    def law_error(self, solver: Solver) -> tuple[float, float]:
        """Return the total variation of draws under the solver's envelope, and the envelope's excess."""
        with solver.envelope(self._query) as envelope:
            count = 0 if envelope is None else uncovered(envelope, self._by_slot, self._tile_peaks, self._found)
        logits, bounds = self._found[:, :count]
        due, got = np.exp(logits - self._log_z), np.exp(bounds - self._log_z)
        kept = max(1 - float(due.sum()), 0.0) + float(got.sum())
        tv = float(np.maximum(due - got / max(kept, 1e-300), 0).sum())
        return min(tv, 1.0), float((logits - bounds).max(initial=0.0))


def requests_for(models: Sequence["LogLinear"], queries: Any, temperature: float) -> list[Request]:
    """Return a request for each of some models that share a catalogue, all on one version of it."""
    checked = as_queries(queries, models[0].width, "queries")[0]
    if len(checked) == 0:
        raise InputError("queries is empty")
    while True:
        requests = [model._request(checked, temperature, None, None, 0, "audit") for model in models]
        if requests[0].catalogue is requests[-1].catalogue:
            requests[0].require_warm()
            return requests


def measure_errors(models: Sequence["LogLinear"], queries: Any, temperature: float = 1.0) -> list[Errors]:
    """Measure models that share a catalogue, with one dense pass for each query."""
    requests = requests_for(models, queries, temperature)
    first = requests[0]
    k = min(_RECALL_AT, first.catalogue.n_rows)
    errors = [Errors(*np.zeros((4, len(first.queries)))) for _ in models]
    for at, query in enumerate(progress(first.queries, "auditing")):
        truth = ExactLogits(first.solver, query)
        best = np.partition(truth.logits, -k)[-k:]
        best = best[best > -np.inf]
        for request, error in zip(requests, errors, strict=True):
            error.tv[at], error.envelope_excess[at] = truth.law_error(request.solver)
            found = request.only(at).top(len(best))[0].logits[: len(best)]
            error.additive_error[at] = truth.peak - found[0]
            error.recall[at] = np.count_nonzero(found >= best.min()) / len(best)
    return errors


def seconds_per_call(functions: Sequence[Callable[[Float64], object]], queries: Float64) -> list[float]:
    """Time functions in alternating rounds, so that a change in the machine's load meets them all."""
    seconds = np.empty((_TIMED_ROUNDS, len(functions)))
    timed = np.resize(queries, (_TIMED_ROUNDS, _TIMED_QUERIES // _TIMED_ROUNDS, queries.shape[1]))
    for number, some in enumerate(timed):
        for at, function in enumerate(functions):
            function(queries[-1])
            started = time.perf_counter()
            for theta in some:
                function(theta)
            seconds[number, at] = (time.perf_counter() - started) / len(some)
    return list(np.median(seconds, axis=0).tolist())


def audit(model: "LogLinear", queries: Any, temperature: float) -> AuditReport:
    (errors,) = measure_errors([model], queries, temperature)
    thetas = as_queries(queries, model.width, "queries")[0]
    with blas_threads(model._execution.threads):
        ours, dense = seconds_per_call(
            [
                lambda theta: model.sample(theta, temperature=temperature),
                dense_drawer(model, temperature, np.random.default_rng()),
            ],
            thetas,
        )
    build_seconds = model._shared.catalogue.base.build_seconds
    return AuditReport(
        mean_tv=float(errors.tv.mean()),
        max_tv=float(errors.tv.max()),
        additive_error=float(errors.additive_error.max()),
        envelope_excess=float(errors.envelope_excess.max()),
        recall=float(errors.recall.mean()),
        seconds_per_draw=ours,
        speedup=dense / ours,
        break_even_queries=math.ceil(build_seconds / (dense - ours)) if dense > ours else math.inf,
    )


def dense_drawer(model: "LogLinear", temperature: float, rng: np.random.Generator) -> Callable[[Float64], int]:
    """Return the baseline: one draw by NumPy alone, in float32, in place, and with no cumulative sum over all rows."""
    features, bias = model.features, model.bias
    offsets = np.maximum((bias - bias.max()) / temperature, -1e30).astype(np.float32) if bias.any() else None
    starts = np.arange(0, len(features), _DENSE_BLOCK)

    def draw(theta: Float64) -> int:
        weights = features @ (theta / temperature).astype(np.float32)
        if offsets is not None:
            weights += offsets
        weights -= weights.max()
        np.exp(weights, out=weights)
        running = np.add.reduceat(weights, starts).cumsum(dtype=np.float64)
        start = starts[running[:-1].searchsorted(rng.random() * running[-1])]
        within = weights[start : start + _DENSE_BLOCK].cumsum(dtype=np.float64)
        return int(start + within[:-1].searchsorted(rng.random() * within[-1]))

    return draw
