"""Time requests under a shop's rules against a plain request and against NumPy, with one thread each.

Run `python -m softdraw_benchmarks.rules`. The rows are those of the `clustered` workload, and each has the topic of the
nearest of 200 others, so that a full topic takes much of a query's probability with it.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np

import softdraw
from softdraw._base.threads import blas_threads
from softdraw._base.types import Array, Float32, Int64
from softdraw_benchmarks.synthetic import clustered

_SLOTS = 10
_N_TOPICS = 200
_N_SEEN = 200
_BLOCK = 1024
_ROUNDS = 5
_CASES: dict[str, dict[str, Any]] = {
    "no rule": {},
    "two from a topic": {"at_most": {"topic": 2}},
    "one from a topic": {"at_most": {"topic": 1}},
    "a match that a tenth pass": {"match": {"price": slice(20, 30)}},
    "epsilon 0.05": {"epsilon": 0.05},
}


class Shop:
    """A catalogue with topics and prices, which serves slates through softdraw and through NumPy."""

    def __init__(self, features: Float32, typical_queries: Float32 | None) -> None:
        self.random = np.random.default_rng(0)
        self.features = features
        centres = features[self.random.choice(len(features), _N_TOPICS, replace=False)]
        self.topics = np.concatenate([(part @ centres.T).argmax(axis=1) for part in np.array_split(features, 50)])
        self.topic_rows = [np.flatnonzero(self.topics == topic) for topic in range(_N_TOPICS)]
        self.prices = self.random.uniform(0, 100, len(features)).astype(np.float32)
        attributes = {"topic": self.topics, "price": self.prices}
        self.model = softdraw.LogLinear(features, attributes=attributes, typical_queries=typical_queries, threads=1)

    def by_softdraw(self, theta: Float32, seen: Int64, rules: dict[str, Any]) -> Array:
        return self.model.sample(theta, _SLOTS, replace=False, exclude=seen, propensities=True, **rules).ids

    def by_numpy(self, theta: Float32, seen: Int64, rules: dict[str, Any]) -> Array:
        """Keep a sum for each block of weights, whose total is a slot's Z. The draws of `epsilon` are left out."""
        rows = None
        if "match" in rules:
            prices = rules["match"]["price"]
            passes = (self.prices >= prices.start) & (self.prices <= prices.stop)
            passes[seen] = False
            rows = np.flatnonzero(passes)
            logits = self.features[rows] @ theta
        else:
            logits = self.features @ theta
            logits[seen] = -np.inf
        weights = np.exp(logits - logits.max(), out=logits)
        starts = np.arange(0, len(weights), _BLOCK)
        sums = np.add.reduceat(weights, starts)
        slate: list[int] = []
        for _ in range(_SLOTS):
            block = self._pick(sums)
            own = weights[starts[block] :][:_BLOCK]
            place = self._pick(own)
            own[place] = 0
            sums[block] = own.sum()
            slate.append(starts[block] + place)
            topics = self.topics[slate]
            if np.count_nonzero(topics == topics[-1]) == rules.get("at_most", {}).get("topic"):
                weights[self.topic_rows[topics[-1]]] = 0
                sums = np.add.reduceat(weights, starts)
        return np.array(slate) if rows is None else rows[slate]

    def _pick(self, weights: Array) -> int:
        running = weights.cumsum(dtype=np.float64)
        return int(running.searchsorted(self.random.random() * running[-1], side="right"))


def seconds_a_request(serve: Callable[..., Array], users: list[tuple[Float32, Int64]], rules: dict[str, Any]) -> float:
    started = time.perf_counter()
    for theta, seen in users:
        serve(theta, seen, rules)
    return (time.perf_counter() - started) / len(users)


@click.command()
@click.option("--rows", type=click.IntRange(min=5000), default=1_000_000, show_default=True)
@click.option("--width", type=click.IntRange(min=2), default=128, show_default=True)
@click.option("--users", "n_users", type=click.IntRange(min=1), default=25, show_default=True, help="In each round.")
def main(rows: int, width: int, n_users: int) -> None:
    """Time slates of 10 under rules, without each user's 200 best items, and with propensities."""
    workload = clustered(rows, width)
    shop = Shop(workload.features, workload.typical)
    thetas = workload.queries[:n_users]
    users = list(zip(thetas, shop.model.top(thetas, _N_SEEN).ids, strict=True))
    click.echo(f"{rows:,} rows of width {width}, one thread; medians of {_ROUNDS} rounds")
    click.echo(f"{'request':<28}{'ms':>8}{'NumPy, ms':>12}{'times as fast':>16}")
    with blas_threads(1):
        for name, rules in _CASES.items():
            seconds_a_request(shop.by_softdraw, users, rules)  # compiles kernels, and lists the topics' rows
            ours = []
            theirs = []
            for _ in range(_ROUNDS):
                ours.append(seconds_a_request(shop.by_softdraw, users, rules))
                theirs.append(seconds_a_request(shop.by_numpy, users, rules))
            ratio = statistics.median(np.divide(theirs, ours))
            times = f"{statistics.median(ours) * 1e3:>8.2f}{statistics.median(theirs) * 1e3:>12.2f}"
            click.echo(f"{name:<28}{times}{ratio:>16.1f}")


if __name__ == "__main__":
    main()
