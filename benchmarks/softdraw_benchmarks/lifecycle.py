"""What a catalogue's changes cost, against a build and a fresh model; and the time and memory to open a saved one.

Run `python -m softdraw_benchmarks.lifecycle`. The rows are those of the `clustered` workload, indexed by `quantized`.
A request is a slate of 10 with propensities, without 200 items.
"""

import functools
import multiprocessing
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil

import softdraw
from softdraw._base.threads import blas_threads
from softdraw._base.types import Array, Float32
from softdraw_benchmarks.harness.meters import resident_bytes
from softdraw_benchmarks.synthetic import clustered

_ROUNDS = 7
_N_QUERIES = 48
_N_SEEN = 200
_BATCHES_OF_CHANGES = 500
_ASKING_THREADS = 8

Served = softdraw.LogLinear | softdraw.View
Build = Callable[..., softdraw.LogLinear]


def seconds_of(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def request(served: Served, theta: Float32, seen: Array) -> None:
    served.sample(theta, 10, replace=False, exclude=seen, unknown="ignore", propensities=True)


def seconds_a_request(served: Served, queries: Float32, seen: Array) -> float:
    started = time.perf_counter()
    for theta in queries:
        request(served, theta, seen)
    return (time.perf_counter() - started) / len(queries)


def request_ratio(changed: Served, fresh: Served, queries: Float32) -> float:
    """Take turns, so that a change in the machine's load meets both."""
    seen = fresh.ids[:_N_SEEN]
    times = [[seconds_a_request(one, queries, seen) for one in (changed, fresh)] for _ in range(_ROUNDS)]
    return statistics.median(ours / theirs for ours, theirs in times)


def show(what: str, figure: str) -> None:
    click.echo(f"  {what:<72}{figure:>10}")


def report_biases(build: Build, features: Float32, queries: Float32) -> None:
    click.echo("\nA new bias for every item")
    random = np.random.default_rng(0)
    bias = random.standard_normal(len(features))
    empty = resident_bytes()
    started = time.perf_counter()
    model = build(features, bias=random.standard_normal(len(features)))
    build_seconds = time.perf_counter() - started
    view = model.where(np.arange(0, len(features), 2))
    for served in (model, view):
        request(served, queries[0], model.ids[:_N_SEEN])
    before = resident_bytes()
    seconds = seconds_of(lambda: model.update(model.ids, bias=bias))
    for served in (model, view):
        request(served, queries[0], model.ids[:_N_SEEN])
    added = resident_bytes() - before

    fresh = build(features, bias=bias)
    show(
        f"its time, with that for a view of half, over a build's {build_seconds:.1f} s",
        f"{seconds / build_seconds:.1%}",
    )
    show("the memory that it adds", f"{added / max(before - empty, 1):.1%}")
    show("a request, over a fresh model's", f"{request_ratio(model, fresh, queries):.2f}")
    show("a view's request, over a fresh view's", f"{request_ratio(view, fresh.where(view.ids), queries):.2f}")
    report_one_item(model, features, queries)


def report_one_item(model: softdraw.LogLinear, features: Float32, queries: Float32) -> None:
    click.echo("\nA view's next request after one item is updated, over a usual one")
    seen = model.ids[:_N_SEEN]
    rows = iter(range(len(features)))
    for name, step in {"a half": 2, "a hundredth": 100}.items():
        view = model.where(np.arange(0, len(features), step))
        for n_threads in (1, _ASKING_THREADS):
            ratios = []
            changes = []
            for theta in queries[: 3 * _ROUNDS]:
                usual = seconds_together(functools.partial(request, view, theta, seen), n_threads)
                row = next(rows)
                changes.append(seconds_of(functools.partial(model.update, [row], features[row : row + 1])))
                ratios.append(seconds_together(functools.partial(request, view, theta, seen), n_threads) / usual)
            change = f"the change took {1e3 * statistics.median(changes):.1f} ms"
            show(f"{name} of the items, {n_threads} at once; {change}", f"{statistics.median(ratios):.2f}")


def seconds_together(action: Callable[[], object], n_threads: int) -> float:
    """Return the longest time that any of some threads takes, when they start together."""
    start = threading.Barrier(n_threads)

    def timed(_: int) -> float:
        start.wait()
        return seconds_of(action)

    with ThreadPoolExecutor(n_threads) as pool:
        return max(pool.map(timed, range(n_threads)))


def report_turnover(build: Build, features: Float32, new_rows: Float32, queries: Float32) -> None:
    click.echo(f"\nHalf of the items replaced in {_BATCHES_OF_CHANGES} batches, with no compact")
    empty = resident_bytes()
    started = time.perf_counter()
    model = build(features)
    build_seconds = time.perf_counter() - started
    request(model, queries[0], model.ids[:_N_SEEN])
    fresh_bytes = resident_bytes() - empty
    gone = np.random.default_rng(0).permutation(len(features))

    def replace(rows: Array) -> None:
        model.remove(gone[rows])
        model.add(len(features) + rows, new_rows[rows])

    batches = np.array_split(np.arange(len(new_rows)), _BATCHES_OF_CHANGES)
    seconds = [seconds_of(functools.partial(replace, rows)) for rows in batches]
    request(model, queries[0], gone[:_N_SEEN])
    held = resident_bytes() - empty

    fresh = build(model.features, ids=model.ids)
    slowest = f"the slowest took {max(seconds):.2f} s and the median {1e3 * statistics.median(seconds):.0f} ms"
    show(f"all batches, over a build; {slowest}", f"{sum(seconds) / build_seconds:.1f}")
    show("memory, over a fresh model's", f"{held / max(fresh_bytes, 1):.2f}")
    show("a request, over a fresh model's", f"{request_ratio(model, fresh, queries):.2f}")


def time_opening(folder: Path, queries: Float32, seen: Array, threads: int, verify: bool) -> dict[str, str]:
    """Time a process's first steps. The files are likely to be in the system's cache."""
    request(softdraw.LogLinear(np.tile(queries, (500, 1)), backend="quantized"), queries[0], np.arange(1))  # kernels
    before = psutil.Process().memory_info()
    started = time.perf_counter()
    model = softdraw.load(folder, threads=threads, verify=verify)
    figures = {f"load, verify={verify}": f"{time.perf_counter() - started:.3f} s"}
    assert isinstance(model, softdraw.LogLinear)
    if verify:
        return figures
    figures["the first request"] = f"{seconds_of(lambda: request(model, queries[0], seen)):.3f} s"
    later = statistics.median(seconds_a_request(model, queries, seen) for _ in range(_ROUNDS))
    figures["a later request"] = f"{1e3 * later:.2f} ms"
    after = psutil.Process().memory_info()
    shared = getattr(after, "shared", 0) - getattr(before, "shared", 0)
    figures["resident memory that the process has to itself"] = f"{(after.rss - before.rss - shared) / 1e6:,.0f} MB"
    figures["resident pages of the files, which processes share and can give up"] = f"{shared / 1e6:,.0f} MB"
    return figures


def report_opening(build: Build, features: Array, queries: Float32, threads: int, parent: str | None) -> None:
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name, "index")
        np.save(Path(name, "features.npy"), features)
        ids = np.array([f"item {row}" for row in range(len(features))], object)
        started = time.perf_counter()
        model = build(np.load(Path(name, "features.npy"), mmap_mode="r"), ids=ids)
        figures = {"build from a mapped file": f"{time.perf_counter() - started:.1f} s"}
        figures["save"] = f"{seconds_of(lambda: model.save(folder)):.1f} s"
        sizes = {path.name: path.stat().st_size for path in folder.rglob("*") if path.is_file()}
        figures["the features on disk"] = f"{sizes.pop('features.npy') / 1e6:,.0f} MB"
        figures["the index and the ids on disk"] = f"{sum(sizes.values()) / 1e6:,.0f} MB"
        for verify in (True, False):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                figures |= pool.submit(time_opening, folder, queries, ids[:_N_SEEN], threads, verify).result()
    click.echo(f"\nWith {features.dtype} features and text ids, saved and then opened in a new process")
    for what, figure in figures.items():
        show(what, figure)


@click.command(help=__doc__)
@click.option("--rows", "n_rows", type=click.IntRange(2000), default=1_000_000, show_default=True)
@click.option("--width", type=click.IntRange(1), default=128, show_default=True)
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--only", type=click.Choice(["open", "change"]), help="Leave out the other measurement.")
@click.option("--half", is_flag=True, help="Save and open float16 features.")
@click.option("--folder", type=click.Path(exists=True, file_okay=False), help="Where to put the temporary index.")
def main(n_rows: int, width: int, threads: int, only: str | None, half: bool, folder: str | None) -> None:
    workload = clustered(n_rows if only == "open" else n_rows + n_rows // 2, width, n_queries=_N_QUERIES)
    features = workload.features[:n_rows]
    queries = workload.queries
    options: dict[str, Any] = {"backend": "quantized", "typical_queries": workload.typical, "threads": threads}
    build = functools.partial(softdraw.LogLinear, seed=0, **options)
    click.echo(f"{n_rows:,} rows of width {width}, threads={threads}")
    with blas_threads(threads):
        softdraw.warmup()  # loading the kernels is no part of a build or a change
        if only != "open":
            report_biases(build, features, queries)
            report_turnover(build, features, workload.features[n_rows:], queries)
        if only != "change":
            report_opening(build, features.astype(np.float16) if half else features, queries, threads, folder)


if __name__ == "__main__":
    main()
