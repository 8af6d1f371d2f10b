"""Time two ways of doing one thing in alternating rounds, and put an interval on their ratio."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from softdraw._base.threads import wait_until_idle
from softdraw._base.types import Array, Float64
from softdraw_benchmarks.harness import meters
from softdraw_benchmarks.harness.fallbacks import Fallbacks

REPEATS = 5
CONFIDENCE = 0.9
_CALLS_A_ROUND = 24
_FEWEST_CALLS = 4
_ROUND_SECONDS = 0.25

Call = Callable[[Any], Any]
Rounds = Sequence[Sequence[Any]]


class Schedule:
    """Deals the queries into rounds, and starts again at the first when they run out."""

    def __init__(self, queries: Array, repeats: int) -> None:
        self._queries = queries
        self._repeats = repeats
        self._used = 0

    def singles(self) -> list[list[Any]]:
        return [list(self._next(1 + _CALLS_A_ROUND)) for _ in range(self._repeats)]

    def batches(self, size: int, count: int = 1) -> list[list[Any]]:
        return [[self._next(8), *(self._next(size) for _ in range(count))] for _ in range(self._repeats)]

    def _next(self, count: int) -> Any:
        self._used += count
        return meters.cycled(self._queries, count, self._used - count)


def alternate(calls: Sequence[Call], rounds: Rounds) -> Float64:
    """Return seconds a call, shape (rounds, calls). In each round, the first argument only warms the caches.

    A side leaves a round early once it has had its time, so that a slow baseline does not hold up the run.
    """
    seconds = np.empty((len(rounds), len(calls)))
    for number, (warm_up, *arguments) in enumerate(rounds):
        for side in np.roll(np.arange(len(calls)), number).tolist():
            wait_until_idle()
            calls[side](warm_up)
            taken: list[float] = []
            for one in arguments:
                taken.append(meters.seconds_for(calls[side], one))
                if len(taken) >= _FEWEST_CALLS and sum(taken) > _ROUND_SECONDS:
                    break
            seconds[number, side] = np.mean(taken)
    return seconds


def race(dense: Call, ours: Call, rounds: Rounds, peer: Call | None = None) -> dict[str, Any]:
    """Return both sides' times and their ratio. A peer takes its turn in the same rounds, and gets its own ratio."""
    fallbacks = Fallbacks()
    sides = [dense, fallbacks.watching(ours)]
    if peer is not None:
        sides.append(peer)
    seconds = alternate(sides, rounds)
    found: dict[str, Any] = {"dense_seconds": float(np.median(seconds[:, 0]))}
    found |= _against_dense(seconds[:, 0], seconds[:, 1])
    found["dense_share"] = fallbacks.share()
    if peer is not None:
        found["peer"] = _against_dense(seconds[:, 0], seconds[:, 2])
    return found


def _against_dense(dense_seconds: Float64, seconds: Float64) -> dict[str, Any]:
    ratios = dense_seconds / seconds
    return {
        "seconds": float(np.median(seconds)),
        "speedup": float(np.median(ratios)),
        "speedup_by_round": ratios.tolist(),
    }


def labelled_race(label: str, dense: Call, ours: Call, rounds: Rounds, peer: Call | None = None) -> dict[str, Any]:
    """Return `race` as a row of the operations table."""
    return {"label": label, "guarantee": ours(rounds[-1][0]).guarantee} | race(dense, ours, rounds, peer)


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Return the narrowest pair of order statistics that holds the true median with probability `CONFIDENCE`.

    This assumes only that the values are independent. Fewer than five cannot reach it, and give their range.
    """
    ordered = sorted(values)
    n = len(values)
    dropped = 0
    ways = 1
    while 2 * (ways := ways + math.comb(n, dropped + 1)) / 2**n <= 1 - CONFIDENCE:
        dropped += 1
    return ordered[dropped], ordered[-1 - dropped]
