"""Tables 1 and 2: learn one category by five methods."""

import time
import warnings
from typing import Any, NamedTuple

import numpy as np

import softdraw
from softdraw import Vectors
from softdraw._base.types import Float64, Int64
from softdraw_benchmarks.experiments.exact import DensePosterior
from softdraw_benchmarks.experiments.report import RowTable

_TOP = 50
_ACCEPTED = 100
_MOST_STEPS = 400


class _Run(NamedTuple):
    theta: Float64
    timing: dict[str, Any] | None = None


def run(vectors: Vectors, rows: Int64, l2: float, seed: int) -> dict[str, RowTable]:
    posterior = DensePosterior(vectors, rows, l2)
    descent = posterior.maximise()
    n_gradients = len(descent.values)
    runs = {
        "exact gradient": _Run(descent.theta, _timing(0.0, descent.seconds[-1], n_gradients, n_gradients, True)),
        "GumbelMIPS on naive": _fitted(softdraw.GumbelMIPS, "naive", vectors, rows, l2, seed),
        "GumbelMIPS on hskm": _fitted(softdraw.GumbelMIPS, "hskm", vectors, rows, l2, seed),
        "mean heuristic": _Run(posterior.best_scaled_mean()),
        "LogLinear": _fitted(softdraw.LogLinear, "auto", vectors, rows, l2, seed),
    }
    rankings = {name: np.argsort(-posterior.logits(one.theta))[:_ACCEPTED] for name, one in runs.items()}
    quality = RowTable()
    items = RowTable()
    for name, one in runs.items():
        top = rankings[name][:_TOP]
        mistakes = top[~np.isin(top, rankings["exact gradient"])]
        quality.append({"method": name, "log posterior": posterior.value(one.theta), "mistakes": len(mistakes)})
        new = top[~np.isin(top, rows)]
        items.append(
            {"method": name, "unobserved": vectors.ids[new].tolist(), "mistakes": vectors.ids[mistakes].tolist()}
        )
    return {
        f"Table 1 (a mistake is one of the top {_TOP} that is outside the exact model's top {_ACCEPTED})": quality,
        "Table 2 (one thread)": [{"method": name} | one.timing for name, one in runs.items() if one.timing],
        f"The top {_TOP}, best first": items,
    }


def _fitted(kind: Any, backend: str, vectors: Vectors, rows: Int64, l2: float, seed: int) -> _Run:
    started = time.perf_counter()
    model = kind(vectors.features, bias=vectors.bias, backend=backend, threads=1, seed=seed)
    build_seconds = time.perf_counter() - started
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fit did not converge")  # the table says so
        softdraw.fit(model, rows, l2, seed, max_steps=2)  # compiles and loads kernels
        started = time.perf_counter()
        found = softdraw.fit(model, rows, l2, seed, max_steps=_MOST_STEPS)
    seconds = time.perf_counter() - started
    n_steps = max(len(found.history) - 1, 1)
    return _Run(found.theta, _timing(build_seconds, seconds, n_steps, found.n_queries, found.converged))


def _timing(build: float, seconds: float, n_steps: int, n_queries: int, converged: bool) -> dict[str, Any]:
    return {
        "steps": n_steps,
        "queries": n_queries,
        "converged": converged,
        "seconds a step": seconds / n_steps,
        "seconds a query": seconds / n_queries,
        "seconds in all": seconds,
        "seconds to build": build,
    }
