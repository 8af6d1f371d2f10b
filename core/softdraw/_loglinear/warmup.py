"""Compile the softmax model's kernels ahead of their first use. A loaded model uses those of a built one."""

import pickle

import numpy as np

from softdraw._base.only_route import only_route
from softdraw._base.types import Float32
from softdraw._loglinear.filterable import View
from softdraw._loglinear.model import LogLinear
from softdraw._queries.conditions import SlateConditions

# Enough rows, and sharp enough queries, for a model and a large view to use the index.
_ROWS = 64_000
_WIDTH = 128
_QUERY_LENGTH = 12.0


def warmup() -> None:
    """Compile and cache the kernels that `LogLinear` needs to build, load and serve, so that no later call waits.

    This takes a minute or two once, and seconds when they are cached. Run it while building an image: the cache is
    then used even if it is read-only, on the same kind of CPU. `NUMBA_CACHE_DIR` chooses its folder. Structures, and
    backends that `"auto"` does not choose, still compile on first use.

    Examples
    --------
    >>> softdraw.warmup()
    """
    rows = np.random.default_rng(0).standard_normal((_ROWS, _WIDTH), dtype=np.float32)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    queries = _QUERY_LENGTH * rows[:16]
    for backend in ("quantized", "naive"):
        model = LogLinear(rows, backend=backend, typical_queries=queries, threads=1, seed=0)
        _serve(model, queries)
        model.audit(queries[:1])
        with only_route("index"):  # a filter that takes most of the mass away makes the index tighten its bounds
            model.sample(4 * queries[0], 100, exclude=np.argsort(-(rows @ queries[0]))[:8000], seed=0)
            _serve(model, queries)
        model.tuned(queries[:8], max_tv=0.5)
        for size in (_ROWS * 7 // 8, _ROWS // 50):  # a large view gathers all of its codes, and a small one only some
            _serve(model.where(np.arange(size)), queries)
        model.add([_ROWS], rows[:1])
        model.update([1], rows[:1], bias=[0.5])
        model.remove([3])
        _serve(model, queries)
        model.update(model.ids, bias=np.zeros(len(model)))
        model.update(model.ids[: _ROWS // 20], rows[: _ROWS // 20])  # enough for the index to take them in
        _serve(model, queries)
    _serve_under_rules(rows, queries[0])
    named = LogLinear(rows[:64], bias=np.zeros(64), ids=[f"item {row}" for row in range(64)], threads=1)
    for model in (named, pickle.loads(pickle.dumps(named))):  # the second has its ids as a saved model does
        model.sample(queries[0], exclude=["item 0"], seed=0)


def _serve(model: LogLinear | View, queries: Float32) -> None:
    theta = queries[0]
    ids = model.ids
    model.sample(theta, seed=0)
    model.sample(theta, 100, seed=0)
    model.sample(theta, allow=ids[: len(ids) * 9 // 10], seed=0)
    model.sample(theta, allow=ids[:20], seed=0)
    model.sample(queries, seed=0)
    model.sample(queries, 3, replace=False, exclude=ids[:5], propensities=True, seed=0)
    slate = model.sample(theta, 10, replace=False, exclude=ids[:5], propensities=True, seed=0).ids
    model.top(theta, 10)
    model.log_partition(theta, seed=0)
    model.log_partition(theta, rtol=0)
    model.expectation(theta, rtol=0.5, seed=0)
    model.entropy(theta, seed=0)
    model.entropy(theta, rtol=0)
    model.sample(theta, top_p=0.9, seed=0)
    model.log_prob(theta, slate, replace=False, seed=0)
    model.inverse_propensity(theta, slate, replace=False, seed=0)
    model.log_prob_grad(theta, slate, replace=False, rtol=0.5, seed=0)
    model.position_prob(theta, slate, seed=0)


def _serve_under_rules(rows: Float32, theta: Float32) -> None:
    model = LogLinear(rows, attributes={"group": np.arange(len(rows)) % 20}, threads=1, seed=0)
    rules: SlateConditions = {"at_most": {"group": 1}, "slots": {1: {"group": [0, 1]}}, "epsilon": 0.1, "short": "pad"}
    with only_route("index"):
        model.sample(theta, 5, replace=False, propensities=True, seed=0, **rules)
    slate = model.sample(theta, 5, replace=False, propensities=True, seed=0, **rules).ids
    model.position_prob(theta, slate, rtol=0.5, seed=0, **rules)
