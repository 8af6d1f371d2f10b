"""`softdraw demo`."""

import math
import time

import click
import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.memory import available_bytes, in_units
from softdraw._base.only_route import only_route
from softdraw._base.threads import blas_threads, thread_count
from softdraw._base.types import Array, Float32, Float64, Int64
from softdraw._base.validate import row_chunks
from softdraw._cli.headings import HeadedCommand
from softdraw._cli.output import write_rows
from softdraw._evaluation.audit import dense_drawer, seconds_per_call
from softdraw._loglinear.model import LogLinear, current_rows
from softdraw._registry.discovery import indexed_backend

_WIDTH = 128
_N_TOPICS = 2000
_TEMPERATURE = 0.05
_N_QUERIES = 24
_N_CHECKED = 2
_CALLS = 200
_DRAWS_A_CALL = 100
_FALSE_ALARM_RATE = 1e-9


@click.command(cls=HeadedCommand)
@click.option("--rows", type=click.IntRange(min=100), default=300_000, show_default=True, help="The number of items.")
@click.option("--threads", type=click.IntRange(min=1), metavar="N", help="For both sides.  [default: usable cores]")
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Seeds the catalogue and the draws.")
def demo(rows: int, threads: int | None, seed: int) -> None:
    """Build a seeded catalogue, draw from it, time that against NumPy, and check the draws. Exits 1 if they fail."""
    if (needed := 6 * rows * _WIDTH) > available_bytes():
        raise InputError(f"{rows:,} items need {in_units(needed)} of memory: lower --rows")
    threads = thread_count(threads)
    rng = np.random.default_rng(seed)
    click.echo(f"Making {rows:,} items of width {_WIDTH}, around {_N_TOPICS:,} topics.")
    features, topics = _catalogue(rows, rng)
    liked = rng.integers(rows, size=(_N_QUERIES, 3))
    queries = _unit(features[liked].sum(axis=1)).astype(np.float64)

    click.echo("Indexing them. The very first run also compiles softdraw's kernels, which takes a while.")
    started = time.perf_counter()
    model = LogLinear(features, backend=indexed_backend(), threads=threads, copy=False, seed=seed)
    click.echo(f"Indexed in {time.perf_counter() - started:.1f} s.\n")

    draws = model.sample(queries[0], 5, temperature=_TEMPERATURE, seed=seed)
    tastes = ", ".join(map(str, topics[liked[0]]))
    click.echo(f"Five {draws.guarantee} draws at temperature {_TEMPERATURE}, for a user who likes topics {tastes}:")
    probabilities = _softmax(features, queries[0])[draws.ids]
    write_rows(["item", "topic", "probability"], zip(draws.ids, topics[draws.ids], probabilities, strict=True))

    sides = [
        lambda theta: model.sample(theta, temperature=_TEMPERATURE),
        dense_drawer(current_rows(model).catalogue, _TEMPERATURE, rng),
    ]
    with blas_threads(threads):
        ours, dense = seconds_per_call(sides, queries, blas_may_spin=threads > 1)
    click.echo(f"\nOne draw for a new query, with {threads} thread{'s' * (threads > 1)} allowed to each side:")
    click.echo(f"  dense NumPy  {1e3 * dense:.3f} ms\n  softdraw     {1e3 * ours:.3f} ms")
    click.echo(f"  speed-up     {dense / ours:.1f}x\n")

    n_draws = _CALLS * _DRAWS_A_CALL
    gap = max(_gap(_indexed_draws(model, theta, rng), _softmax(features, theta)) for theta in queries[:_N_CHECKED])
    # Dvoretzky, Kiefer and Wolfowitz's inequality, which holds for any distribution and any number of draws.
    limit = math.sqrt(math.log(2 * _N_CHECKED / _FALSE_ALARM_RATE) / (2 * n_draws))
    click.echo(f"{n_draws:,} draws for each of {_N_CHECKED} queries, against the dense float64 softmax:")
    click.echo(f"  largest gap in cumulative probability {gap:.4f}; a right sampler stays within {limit:.4f}")
    click.echo("Check passed." if gap <= limit else "Check FAILED: the draws do not follow the softmax.")
    if not gap <= limit:
        raise SystemExit(1)


def _catalogue(n_rows: int, rng: np.random.Generator) -> tuple[Float32, Int64]:
    """Return unit rows scattered around topics, like a recommender's items, and the topic of each."""
    centres = _unit(rng.standard_normal((_N_TOPICS, _WIDTH)) * np.arange(1, _WIDTH + 1) ** -0.3)
    features = np.empty((n_rows, _WIDTH), np.float32)
    topics = rng.integers(_N_TOPICS, size=n_rows)
    for chunk in row_chunks(n_rows, _WIDTH):
        scatter = rng.standard_normal(features[chunk].shape, np.float32) * (0.8 / math.sqrt(_WIDTH))
        features[chunk] = _unit(centres[topics[chunk]] + scatter)
    return features, topics


def _unit(rows: Array) -> Float32:
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)


def _softmax(features: Float32, theta: Float64) -> Float64:
    logits = np.concatenate([features[chunk] @ theta for chunk in row_chunks(*features.shape)]) / _TEMPERATURE
    weights = np.exp(logits - logits.max())
    return np.asarray(weights / weights.sum())


def _indexed_draws(model: LogLinear, theta: Float64, rng: np.random.Generator) -> Int64:
    """Draw through the index, even where the dense product would be quicker: that is not what is being checked."""
    with only_route("index"):
        return model.sample(np.tile(theta, (_CALLS, 1)), _DRAWS_A_CALL, temperature=_TEMPERATURE, seed=rng).ids.ravel()


def _gap(drawn: Int64, probabilities: Float64) -> float:
    """Return the largest difference of the cumulative distributions, with the items in order of probability."""
    excess = np.bincount(drawn, minlength=len(probabilities)) / len(drawn) - probabilities
    return float(np.abs(np.cumsum(excess[np.argsort(probabilities)])).max())
