"""Time to open a saved index, and to change 1% of a catalogue against rebuilding it.

Run `python -m softdraw_benchmarks.lifecycle`. The rows are those of the `clustered` workload, indexed by `quantized`.
"""

import copy
import functools
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

import softdraw
from softdraw._base.threads import blas_threads
from softdraw._base.types import Float32
from softdraw_benchmarks.synthetic import clustered

_CHANGED_SHARE = 0.01
_ROUNDS = 5
_N_QUERIES = 48


def seconds_of(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def time_opening(folder: Path, theta: Float32, threads: int, verify: bool) -> dict[str, float]:
    """Time a process's first steps after its imports. The files are likely to be in the system's cache."""
    started = time.perf_counter()
    model = softdraw.load(folder, threads=threads, verify=verify)
    return {
        f"load, verify={verify}": time.perf_counter() - started,
        "first draw": seconds_of(lambda: model.sample(theta)),
        "second draw": seconds_of(lambda: model.sample(theta)),
    }


def report_opening(model: softdraw.LogLinear, theta: Float32, threads: int, parent: str | None) -> None:
    with tempfile.TemporaryDirectory(dir=parent) as name:
        times = [("save", seconds_of(lambda: model.save(name)))]
        n_bytes = sum(path.stat().st_size for path in Path(name).rglob("*") if path.is_file())
        for verify in (True, False):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                times += pool.submit(time_opening, Path(name), theta, threads, verify).result().items()
    click.echo(f"\nSaving {n_bytes / 1e6:,.0f} MB, then opening it each way in a new process")
    for step, seconds in times:
        click.echo(f"{step:<20}{seconds:>9.3f} s")


def report_changes(model: softdraw.LogLinear, new_rows: Float32, queries: Float32, rebuild_seconds: float) -> None:
    n_rows = len(model)
    n_changed = len(new_rows)
    chosen = np.random.default_rng(0).choice(n_rows, n_changed, replace=False)
    changes: dict[str, Callable[[softdraw.LogLinear], None]] = {
        "add": lambda one: one.add(np.arange(n_rows, n_rows + n_changed), new_rows),
        "remove": lambda one: one.remove(chosen),
        "update": lambda one: one.update(chosen, new_rows),
    }

    def apply(change: Callable[[softdraw.LogLinear], None], one: softdraw.LogLinear) -> None:
        change(one)
        one.sample(queries[0])  # so that work which a change puts off is counted

    def draw_all(one: softdraw.LogLinear) -> None:
        for seed, theta in enumerate(queries):
            one.sample(theta, seed=seed)

    click.echo(f"\nChanging {n_changed:,} rows, with the first draw after it; medians of {_ROUNDS} rounds")
    click.echo(f"{'change':<8}{'seconds':>9}{'of a rebuild':>14}{'ms a draw before':>18}{'after':>8}{'slower by':>11}")
    for name, change in changes.items():
        rounds = []
        for _ in range(_ROUNDS):  # alternating, so that a change in the machine's load meets both models
            changed = copy.copy(model)
            changing = seconds_of(functools.partial(apply, change, changed))
            rounds.append([changing, *(seconds_of(functools.partial(draw_all, one)) for one in (model, changed))])
        seconds, before, after = map(statistics.median, zip(*rounds, strict=True))
        click.echo(
            f"{name:<8}{seconds:>9.3f}{seconds / rebuild_seconds:>14.1%}{1e3 * before / len(queries):>18.3f}"
            f"{1e3 * after / len(queries):>8.3f}{after / before - 1:>11.1%}"
        )


@click.command(help=__doc__)
@click.option("--rows", "n_rows", type=click.IntRange(100), default=1_000_000, show_default=True)
@click.option("--width", type=click.IntRange(1), default=128, show_default=True)
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--only", type=click.Choice(["open", "change"]), help="Leave out the other measurement.")
@click.option("--folder", type=click.Path(exists=True, file_okay=False), help="Where to put the temporary index.")
def main(n_rows: int, width: int, threads: int, only: str | None, folder: str | None) -> None:
    workload = clustered(n_rows + round(_CHANGED_SHARE * n_rows), width, n_queries=_N_QUERIES)
    features = workload.features[:n_rows]
    new_rows = workload.features[n_rows:]
    queries = workload.queries
    build = functools.partial(softdraw.LogLinear, backend="quantized", threads=threads, copy=False, seed=0)
    with blas_threads(threads):
        build(features[:20_000]).sample(queries[0])  # loading the kernels is no part of a rebuild
        started = time.perf_counter()
        model = build(features)
        rebuild_seconds = time.perf_counter() - started
        click.echo(f"{n_rows:,} rows of width {width}, threads={threads}: built in {rebuild_seconds:.2f} s")
        model.sample(queries[0])
        if only != "open":
            report_changes(model, new_rows, queries, rebuild_seconds)
        if only != "change":
            report_opening(model, queries[0], threads, folder)


if __name__ == "__main__":
    main()
