"""Batch throughput of a sharded model on two one-thread workers over one, and the client's memory.

Run `python -m softdraw_benchmarks.sharding`. It starts its own clusters on 127.0.0.1. The shards are built once and
saved in the temporary folder, and both clusters load them from there.
"""

import contextlib
import itertools
import logging
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import dask.array
import distributed
import numpy as np
import psutil
from dask.delayed import delayed

from softdraw import SoftdrawError
from softdraw._base.types import Array, Float64
from softdraw._base.validate import as_queries
from softdraw.distributed import ShardedLogLinear
from softdraw.plugin import map_array
from softdraw_benchmarks import synthetic
from softdraw_benchmarks.harness import meters

_WIDTH = 128
_ROUNDS = 3
_WARM_UP_QUERIES = 32
_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@contextlib.contextmanager
def _local_client(n_workers: int, processes: bool = True, memory_limit: int = 0) -> Iterator[Any]:
    with (
        distributed.LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            processes=processes,
            host="127.0.0.1",
            protocol="tcp://",  # the in-process protocol would look for this machine's outside address
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=memory_limit,  # none by default: mapped files count, and would get a worker paused
            silence_logs=logging.ERROR,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def _write_synthetic(folder: Path, n_rows: int) -> None:
    synthetic.clustered(n_rows, _WIDTH).save(folder)


def _read_rows(path: Path, start: int, stop: int) -> Array:
    return np.asarray(map_array(path)[start:stop])


def _in_shards(path: Path, n_rows: int | None, n_shards: int) -> Any:
    """Return the first rows of a .npy file as a Dask array, which only workers read."""
    mapped = map_array(path)
    if mapped.ndim != 2 or len(mapped) < (n_rows or 1):
        raise click.UsageError(f"{path} must hold a matrix of {n_rows or 1:,} rows or more, not shape {mapped.shape}")
    cuts = np.linspace(0, n_rows or len(mapped), n_shards + 1).astype(int).tolist()
    blocks = [
        dask.array.from_delayed(delayed(_read_rows)(path, start, stop), (stop - start, mapped.shape[1]), mapped.dtype)
        for start, stop in itertools.pairwise(cuts)
    ]
    return dask.array.concatenate(blocks)


def _batch_seconds(models: Sequence[ShardedLogLinear], batch: Float64) -> Float64:
    """Return shape (rounds, models). The models take turns to go first."""
    for model in models:  # compiles, and maps the files in
        model.sample(batch[:_WARM_UP_QUERIES])
    seconds = np.empty((_ROUNDS, len(models)))
    for number, row in enumerate(seconds):
        drawn = []
        for side in np.roll(np.arange(len(models)), number).tolist():
            started = time.perf_counter()
            drawn.append(models[side].sample(batch, seed=number).ids)
            row[side] = time.perf_counter() - started
        if not np.array_equal(drawn[0], drawn[1]):
            raise click.ClickException("one seed gave different draws on the two clusters")
    return seconds


def _measure(features: Path | None, queries: Path | None, n_rows: int | None, n_shards: int, folder: Path) -> None:
    memory = {}

    def note_memory(stage: str) -> None:
        memory[stage] = psutil.Process().memory_info().rss / 1e6

    with _local_client(2) as two, _local_client(1) as one:
        note_memory("with no model")
        if features is None or queries is None:
            two.submit(_write_synthetic, folder, n_rows or 10_000_000).result()
            features = folder / "features.npy"
            queries = folder / "queries.npy"
        shards = _in_shards(features, n_rows, n_shards)
        batch = as_queries(map_array(queries), shards.shape[1], "queries")[0][: meters.BATCH]
        if not len(batch):
            raise click.UsageError(f"{queries} holds no query")
        started = time.perf_counter()
        with ShardedLogLinear(shards, client=two, seed=0) as built:
            click.echo(f"{built!r}, built by two workers in {time.perf_counter() - started:.1f} s")
            built.save(folder / "model")
            note_memory("after building")
        models = [ShardedLogLinear.load(folder / "model", client=client) for client in (one, two)]
        note_memory("after loading")
        seconds = _batch_seconds(models, batch)
        latencies = [np.median(meters.latencies(model.sample, batch.astype(np.float32), 0.5)) for model in models]
        note_memory("after drawing")

    click.echo(f"{'workers':>7}{f'queries/s in a batch of {len(batch)}':>32}{'ms for one draw':>18}")
    for n_workers, batch_seconds, latency in zip((1, 2), np.median(seconds, axis=0), latencies, strict=True):
        click.echo(f"{n_workers:>7}{len(batch) / batch_seconds:>32.1f}{1e3 * latency:>18.1f}")
    low, middle, high = np.quantile(seconds[:, 0] / seconds[:, 1], (0, 0.5, 1))
    click.echo(f"two workers over one: {middle:.2f} ({low:.2f} to {high:.2f} in {_ROUNDS} rounds), with the same draws")
    click.echo(f"resident memory of the client and both schedulers, beside {shards.nbytes / 1e6:,.0f} MB of features:")
    for stage, megabytes in memory.items():
        click.echo(f"  {stage:<16}{megabytes:>7,.0f} MB")


@click.command(help=__doc__)
@click.option("--rows", "n_rows", type=click.IntRange(1), help="Default: 10,000,000, or all of --features.")
@click.option("--shards", "n_shards", type=click.IntRange(2), default=2, show_default=True)
@click.option("--features", type=_FILE, help="A .npy file. Default: the synthetic workload `clustered`, of width 128.")
@click.option("--queries", type=_FILE, help="A .npy file of queries for --features. The first 256 are the batch.")
def main(n_rows: int | None, n_shards: int, features: Path | None, queries: Path | None) -> None:
    if (features is None) != (queries is None):
        raise click.UsageError("give --features and --queries together")
    with tempfile.TemporaryDirectory(prefix="softdraw-sharding-") as folder:
        try:
            _measure(features, queries, n_rows, n_shards, Path(folder))
        except SoftdrawError as error:
            raise click.UsageError(str(error)) from None


if __name__ == "__main__":
    main()
