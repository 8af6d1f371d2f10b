"""Peak memory of every method for a small and a large batch, on the dense and the indexed path.

Run `python -m softdraw_benchmarks.memory`. Each figure is the peak resident memory of a process that loads the model
and makes one call, so it includes Python, the model and the result. `added` is the part that the large call added.
It needs Linux.
"""

import multiprocessing
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import click

import softdraw
from softdraw._base.only_route import only_route
from softdraw._base.types import Float32
from softdraw_benchmarks.synthetic import clustered

# A larger ratio means that memory grows with the batch, and the command fails.
_MAX_RATIO = 1.5
_SLATE = [0, 1, 2]
_WARMING_QUERIES = 16
_METHODS: dict[str, Callable[[softdraw.LogLinear, Float32], object]] = {
    "sample": lambda model, queries: model.sample(queries, seed=0),
    "slate": lambda model, queries: model.sample(queries, 10, replace=False, propensities=True, seed=0),
    "top": lambda model, queries: model.top(queries, 10),
    "log_partition": lambda model, queries: model.log_partition(queries, seed=0),
    "expectation": lambda model, queries: model.expectation(queries, seed=0),
    "log_prob": lambda model, queries: model.log_prob(queries, _SLATE, seed=0),
    "inverse_propensity": lambda model, queries: model.inverse_propensity(queries, _SLATE, seed=0),
    "log_prob_grad": lambda model, queries: model.log_prob_grad(queries, _SLATE, seed=0),
    "position_prob": lambda model, queries: model.position_prob(queries, _SLATE, seed=0),
    "entropy": lambda model, queries: model.entropy(queries, seed=0),
    "temperature_for": lambda model, queries: model.temperature_for(queries, 20, seed=0),
}
_STATUS = Path("/proc/self/status")


def peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", _STATUS.read_text())[0])


def _call(folder: str, method: str, queries: Float32) -> tuple[int, int]:
    """Return the process's peak before and after a call."""
    model = softdraw.load(folder, threads=1)
    assert isinstance(model, softdraw.LogLinear)
    with only_route("index"):
        _METHODS[method](model, queries[:1])
        before = peak_bytes()
        _METHODS[method](model, queries)
    return before, peak_bytes()


@click.command(help=__doc__)
@click.option("--rows", "n_rows", type=click.IntRange(100), default=2_000, show_default=True)
@click.option("--width", type=click.IntRange(1), default=16, show_default=True)
@click.option("--queries", "sizes", type=click.IntRange(1), nargs=2, default=(1_000, 10_000), show_default=True)
@click.option("--method", "methods", type=click.Choice(list(_METHODS)), multiple=True, help="[default: all]")
@click.option("--jobs", type=click.IntRange(1), default=2, show_default=True, help="Processes at once.")
def main(n_rows: int, width: int, sizes: tuple[int, int], methods: tuple[str, ...], jobs: int) -> None:
    if not _STATUS.exists():
        raise click.UsageError(f"peak memory is read from {_STATUS}, which this system lacks")
    click.echo(f"{n_rows:,} rows of width {width}; peak memory in MB, by the number of queries in one call")
    click.echo(f"{'backend':<11}{'method':<20}{sizes[0]:>9,}{sizes[1]:>9,}{'added':>8}{'ratio':>8}")
    workload = clustered(n_rows, width, n_queries=max(sizes))
    worst = 0.0
    for backend in ("naive", "quantized"):
        model = softdraw.LogLinear(workload.features, backend=backend, threads=1, copy=False, seed=0)
        chosen = methods or tuple(_METHODS)
        with only_route("index"):
            for method in chosen:  # here, so that no child loads or compiles a kernel
                _METHODS[method](model, workload.queries[:_WARMING_QUERIES])
        with tempfile.TemporaryDirectory() as folder:
            model.save(folder)
            calls = [(folder, method, workload.queries[:size]) for method in chosen for size in sizes]
            with multiprocessing.get_context("fork").Pool(jobs, maxtasksperchild=1) as pool:
                peaks = pool.starmap(_call, calls, chunksize=1)
        for method, (_, small), (before, large) in zip(chosen, peaks[::2], peaks[1::2], strict=True):
            worst = max(worst, large / small)
            click.echo(
                f"{backend:<11}{method:<20}{small / 1e6:>9.0f}{large / 1e6:>9.0f}{(large - before) / 1e6:>8.0f}"
                f"{large / small:>8.2f}"
            )
    click.echo(f"The largest ratio is {worst:.2f}.")
    if worst > _MAX_RATIO:
        raise click.ClickException(f"peak memory grew by more than {_MAX_RATIO} times")


if __name__ == "__main__":
    main()
