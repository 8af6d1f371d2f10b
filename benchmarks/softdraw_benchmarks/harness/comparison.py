"""Measure one contestant: its build, then speed and error at each of its settings."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from softdraw_benchmarks.dense import DenseSoftmax
from softdraw_benchmarks.harness import contestants, meters, racing
from softdraw_benchmarks.harness.contestants.backend import Backend
from softdraw_benchmarks.harness.contestants.contestant import Contestant, Variant
from softdraw_benchmarks.harness.fallbacks import Fallbacks
from softdraw_benchmarks.harness.reference import Reference
from softdraw_benchmarks.workload import Workload

ERROR_QUERIES = 48
# Seconds for each setting. The default setting gets more, since the summary quotes it.
_BUDGET = 0.35
_DEFAULT_BUDGET = 1.2


def measure(
    name: str, workload: Workload, threads: int, seed: int, repeats: int, options: Mapping[str, Any] | None
) -> Iterator[dict[str, Any]]:
    """Yield the events of one contestant's run, the default setting's point first."""
    make = contestants.load(name, options)
    contestants.rehearse(make, workload, threads, seed)
    yield {"stage": "building"}
    contestant, costs = meters.timed_build(lambda: make(workload, threads, seed))
    yield {"stage": "choosing settings", "description": contestant.description, **costs}

    dense = DenseSoftmax(workload.features, workload.bias, seed)
    dense_seconds = float(np.median(meters.latencies(dense.sample, workload.queries, _BUDGET)))
    reference = Reference(workload, workload.queries[:ERROR_QUERIES])
    variants = [contestant.default(), *contestant.sweep(dense_seconds)]
    yield {"stage": "measuring", "dense_seconds": dense_seconds}

    for variant, errors in zip(variants, contestant.errors(variants, reference), strict=True):
        is_default = variant is variants[0]
        point: dict[str, Any] = {"settings": variant.settings, "default": is_default, "guarantee": variant.guarantee}
        point |= errors.summary() | _speed(contestant, variant, workload, is_default)
        saved = dense_seconds - point["mean_seconds"]
        point["speedup"] = dense_seconds / point["p50_seconds"]
        if is_default:
            raced = racing.race(dense.sample, variant.draw, racing.Schedule(workload.queries, repeats).singles())
            point |= {key: raced[key] for key in ("speedup", "speedup_by_round")}
        repaid = saved > 0 and contestant.indexed
        point["break_even_queries"] = math.ceil(costs["build_seconds"] / saved) if repaid else None
        yield {"point": point}


def _speed(contestant: Contestant, variant: Variant, workload: Workload, is_default: bool) -> dict[str, Any]:
    budget = _DEFAULT_BUDGET if is_default else _BUDGET
    fallbacks = Fallbacks()
    seconds = meters.latencies(fallbacks.watching(variant.draw), workload.queries, budget)
    # A dense product is at its best only in a large batch.
    rate, size = meters.throughput(variant.draw, workload.queries, budget if contestant.indexed else 2 * budget)
    found = {
        "p50_seconds": float(np.median(seconds)),
        "p99_seconds": float(np.quantile(seconds, 0.99)),
        "mean_seconds": float(seconds.mean()),
        "timed_calls": len(seconds),
        "batch_queries_per_second": rate,
        "batch_size": size,
    }
    if isinstance(contestant, Backend):
        found["dense_share"] = fallbacks.share()
    if variant.search is not None:
        found["search_p50_seconds"] = float(np.median(meters.latencies(variant.search, workload.queries, budget / 2)))
    return found
