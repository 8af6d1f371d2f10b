"""The time of `softdraw sample --slate --propensities --exclude-pairs`, against that of its library calls alone.

Run `python -m softdraw_benchmarks.nightly`. The job opens a saved index, reads queries and shuffled pairs from Parquet,
and writes Parquet. The library opens the same index, but is handed arrays and writes nothing. Both run in this process
after an untimed round, so imports and compiling count for neither. A new process's start is shown apart.
"""

import contextlib
import functools
import io
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

import softdraw
from softdraw._base.threads import blas_threads
from softdraw._base.types import Array, Float32
from softdraw._cli.main import main as program
from softdraw._registry.discovery import import_extra
from softdraw_benchmarks.lifecycle import seconds_of
from softdraw_benchmarks.synthetic import clustered

_SLATE = 10
_BATCH = 2048


def write_inputs(folder: Path, queries: Float32, seen: Array) -> None:
    arrow = import_extra("pyarrow", "formats", "this benchmark")
    parquet = import_extra("pyarrow.parquet", "formats", "this benchmark")
    users = np.arange(len(queries))
    vectors = arrow.FixedSizeListArray.from_arrays(queries.ravel(), queries.shape[1])
    table = arrow.table({"user_id": users, "vector": vectors})
    parquet.write_table(table, folder / "users.parquet")
    parquet.write_table(table[:1], folder / "one.parquet")
    order = np.random.default_rng(0).permutation(seen.size)
    pairs = {"user_id": users.repeat(seen.shape[1])[order], "item_id": seen.ravel()[order]}
    parquet.write_table(arrow.table(pairs), folder / "seen.parquet")


def job_arguments(folder: Path, queries: str, threads: int) -> list[str]:
    files = ["sample", str(folder / "index"), "--queries", str(folder / queries), "-o", str(folder / "slates.parquet")]
    return [*files, *f"--slate -n {_SLATE} --propensities --seed 0 --threads {threads}".split()]


def run_job(folder: Path, threads: int) -> None:
    arguments = [*job_arguments(folder, "users.parquet", threads), "--exclude-pairs", str(folder / "seen.parquet")]
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        status = program.main(arguments, standalone_mode=False)
    if status:
        raise click.ClickException(messages.getvalue())


def run_library(folder: Path, threads: int, queries: Float32, seen: Array) -> None:
    model = softdraw.load(folder / "index", threads=threads)
    assert isinstance(model, softdraw.LogLinear)
    for start in range(0, len(queries), _BATCH):
        some = slice(start, start + _BATCH)
        model.sample(queries[some], _SLATE, replace=False, propensities=True, exclude=seen[some], seed=start)


@click.command(help=__doc__)
@click.option("--rows", "n_rows", type=click.IntRange(1000), default=300_000, show_default=True)
@click.option("--width", type=click.IntRange(1), default=128, show_default=True)
@click.option("--queries", "n_queries", type=click.IntRange(1), default=20_000, show_default=True)
@click.option("--history", type=click.IntRange(1, 900), default=50, show_default=True, help="Pairs for each query.")
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True)
def main(n_rows: int, width: int, n_queries: int, history: int, threads: int, repeats: int) -> None:
    workload = clustered(n_rows, width, n_queries=n_queries)
    random = np.random.default_rng(0)
    seen = np.array([random.choice(n_rows, history, replace=False) for _ in range(n_queries)])
    with tempfile.TemporaryDirectory() as temporary, blas_threads(threads):
        folder = Path(temporary)
        softdraw.LogLinear(workload.features, seed=0).save(folder / "index")
        write_inputs(folder, workload.queries, seen)
        sides = {
            "the job": functools.partial(run_job, folder, threads),
            "the library": functools.partial(run_library, folder, threads, workload.queries, seen),
        }
        for side in sides.values():
            side()
        # The sides alternate, so that a change in the machine's load meets both.
        rounds = np.array([[seconds_of(side) for side in sides.values()] for _ in range(repeats)])
        command = [sys.executable, "-m", "softdraw", *job_arguments(folder, "one.parquet", threads)]
        start_seconds = seconds_of(lambda: subprocess.run(command, check=True, capture_output=True))

    click.echo(f"{n_rows:,} rows of width {width}, {n_queries:,} queries, {seen.size:,} pairs, threads={threads}")
    for name, seconds in zip(sides, rounds.T, strict=True):
        click.echo(f"{name:<14}{statistics.median(seconds):>9.2f} s, the median of {repeats} rounds")
    ratios = rounds[:, 0] / rounds[:, 1]
    spread = f"from {ratios.min():.2f} to {ratios.max():.2f}"
    click.echo(f"{'job / library':<14}{statistics.median(ratios):>9.2f}, {spread}")
    click.echo(f"Not counted: a new process takes {start_seconds:.2f} s to serve one query, with its kernels cached.")


if __name__ == "__main__":
    main()
