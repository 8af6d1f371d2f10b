"""Measure time and memory."""

import contextlib
import ctypes
import gc
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import psutil

from softdraw._base.types import Float32, Float64

T = TypeVar("T")
BATCH = 256
_FEWEST_CALLS = 12
_MOST_CALLS = 512
_TRIAL_BATCH = 8


def seconds_for(function: Callable[..., object], *arguments: Any) -> float:
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def cycled(queries: Float32, count: int, start: int = 0) -> Float32:
    """Return `count` queries from `start` on, going round again if there are too few."""
    return queries.take(np.arange(start, start + count), axis=0, mode="wrap")


def latencies(draw: Callable[[Float32], object], queries: Float32, budget: float) -> Float64:
    """Time one call for each query in turn, after a warm-up, until `budget` seconds are spent."""
    for theta in queries[-2:]:
        draw(theta)
    seconds = []
    deadline = time.perf_counter() + budget
    for theta in cycled(queries, _MOST_CALLS):
        seconds.append(seconds_for(draw, theta))
        if len(seconds) >= _FEWEST_CALLS and time.perf_counter() > deadline:
            break
    return np.array(seconds)


def throughput(draw: Callable[[Float32], object], queries: Float32, budget: float) -> tuple[float, int]:
    """Return queries a second at the best batch size that fits in `budget` seconds, and that size."""
    size = _TRIAL_BATCH
    best = (0.0, 0)
    while True:
        seconds = seconds_for(draw, cycled(queries, size))
        best = max(best, (size / seconds, size))
        if size == BATCH:  # the first call may have paid for fresh memory
            return max(best, (size / seconds_for(draw, cycled(queries, size, size)), size))
        larger = min(BATCH, 8 * size, int(budget * size / seconds))
        if larger < min(BATCH, 2 * size):
            return best
        size = larger


def timed_build(build: Callable[[], T]) -> tuple[T, dict[str, float]]:
    """Return what `build` makes, with its time and the resident memory that it keeps."""
    before = resident_bytes()
    started = time.perf_counter()
    built = build()
    seconds = time.perf_counter() - started
    return built, {"build_seconds": seconds, "memory_bytes": max(0, resident_bytes() - before)}


def root_mean_square(values: Iterable[float]) -> float:
    return float(np.sqrt(np.mean(np.square(list(values)))))


def resident_bytes() -> int:
    gc.collect()
    with contextlib.suppress(AttributeError, OSError, TypeError):  # only glibc has it, and needs it
        ctypes.CDLL(None).malloc_trim(0)
    return int(psutil.Process().memory_info().rss)
