"""Calls from two threads, interleaved line by line, so that shared scratch space shows on every run."""

import functools
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from types import CodeType, FrameType
from typing import Any, TypeVar

import numpy as np

from softdraw import BoundedIndex, BuildContext, IndexPlugin
from softdraw.plugin import Array, Float32, generator
from softdraw.plugin.provisional import longest_row, read_only
from softdraw.plugin.provisional.envelopes import Query, bounds_by_depth
from softdraw_conformance._check import Check, require, unless
from softdraw_conformance._indexes.answers import N_ROWS, build, gaussian, index_type, named_checks, require_same

T = TypeVar("T")

_WIDTH = 64
# A paused call may hold a lock that the other one needs. It then goes on after this long.
_LONGEST_PAUSE_SECONDS = 1.0
_MOST_LONG_PAUSES = 2


def interleaving_checks(plugin: IndexPlugin) -> list[Check]:
    no_bounds = "" if plugin.capabilities.bounds else "the backend has no bounds of its own"
    return [*named_checks(plugin, interleaved_searches), *unless(no_bounds, named_checks(plugin, interleaved_bounds))]


def interleaved_searches(plugin: IndexPlugin, seed: int) -> None:
    features, queries, others = _data(seed)
    index = build(plugin, features, BuildContext(seed=seed))
    found = index.search(queries.copy(), 10)
    alone = type(found)(found.rows.copy(), found.scores.copy())
    index.search(others.copy(), 10)
    require_same(alone, found, "a later search overwrites the arrays that an earlier one returned")
    for k in (10, 100):
        pauses = _Pauses(plugin, functools.partial(index.search, others, k))
        found = pauses.run(lambda: index.search(queries.copy(), 10))
        require_same(alone, found, "a search gives another answer if a second thread searches meanwhile")


def interleaved_bounds(plugin: IndexPlugin, seed: int) -> None:
    features, queries, others = _data(seed)
    index = build(plugin, features, BuildContext(seed=seed, options=plugin.capabilities.check_options))
    if isinstance(index, BoundedIndex):
        for size in (1, len(queries)):
            first = index.upper_bounds(queries[:size].copy())
            kept = np.array(first)
            index.upper_bounds(others[:size].copy())
            _require_unchanged(kept, first, "a later call of upper_bounds overwrites the array that it returned")
    bounds = index.bounds(None)
    longest = longest_row(features, "features")

    def read(theta: Float32) -> Array:
        query = Query(read_only(theta.astype(np.float64)), 1.0, float(np.linalg.norm(theta)) * longest)
        return np.array(bounds_by_depth(bounds, query))

    alone = read(queries[0])
    found = _Pauses(plugin, lambda: read(others[0])).run(lambda: read(queries[0]))
    _require_unchanged(alone, found, "a query gets other bounds if a second thread asks for bounds meanwhile")


class _Pauses:
    """Pauses a call at each line of the plugin's own code, and meanwhile makes a whole other call in another thread.

    The operating system could choose the same schedule, so a plugin that is safe for threads cannot fail by it.
    """

    def __init__(self, plugin: IndexPlugin, other_call: Callable[[], object]) -> None:
        self._packages = {_package(kind.__module__) for kind in index_type(plugin).__mro__} - {"softdraw", "abc"}
        self._other_call = other_call
        self._other_calls: list[Future[object]] = []
        self._seen: set[tuple[CodeType, int, str]] = set()
        self._n_long_pauses = 0
        self._pool = ThreadPoolExecutor(2)

    def run(self, call: Callable[[], T]) -> T:
        # Tracing is set in a thread of the pool, so a debugger or a coverage tool keeps its own.
        with self._pool:
            result = self._pool.submit(self._traced, call).result()
        for other in self._other_calls:
            other.result()
        return result

    def _traced(self, call: Callable[[], T]) -> T:
        sys.settrace(self._on_event)
        try:
            return call()
        finally:
            sys.settrace(None)

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        if _package(frame.f_globals.get("__name__", "")) not in self._packages:
            return None
        place = (frame.f_code, frame.f_lineno, event)
        if place not in self._seen and self._n_long_pauses < _MOST_LONG_PAUSES:
            self._seen.add(place)
            if not self._other_calls or self._other_calls[-1].done():
                self._other_calls.append(self._pool.submit(self._other_call))
            if wait(self._other_calls[-1:], _LONGEST_PAUSE_SECONDS).not_done:
                self._n_long_pauses += 1
        return self._on_event


def _package(module: str) -> str:
    return module.partition(".")[0]


def _data(seed: int) -> tuple[Float32, Float32, Float32]:
    """Return rows, and two batches of one shape, since scratch space tends to be kept by shape."""
    random = generator(seed, "interleaving")
    queries = gaussian(random, 8, _WIDTH) / np.float32(4)
    return gaussian(random, N_ROWS, _WIDTH), queries[:4], queries[4:]


def _require_unchanged(due: Array, seen: Array, problem: str) -> None:
    require(np.shape(seen) == due.shape, problem, seen_shape=np.shape(seen), due_shape=due.shape)
    changed = ~np.isclose(seen, due, rtol=1e-4, atol=1e-4)
    require(not changed.any(), problem, changed=int(changed.sum()), of=changed.size)
