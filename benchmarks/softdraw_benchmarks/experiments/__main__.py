"""`python -m softdraw_benchmarks.experiments COMMAND FILE`."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

from softdraw import SoftdrawError, Vectors
from softdraw._base.errors import InputError
from softdraw._base.ids import IdTable
from softdraw._base.threads import blas_threads
from softdraw._base.types import Int64
from softdraw._cli.file_options import FileOptions, file_options
from softdraw._registry.discovery import import_extra
from softdraw_benchmarks.experiments.report import write_report

CATEGORIES = (
    "basketball dunk layup rebound hoop backboard dribble jumper NBA Lakers Celtics rebounds dunks hoops",
    "banana mango peach pear plum cherry grape melon apricot papaya",
    "France Spain Italy Germany Poland Sweden Norway Greece Portugal Austria",
    "violin cello flute oboe trumpet piano guitar drums harp clarinet",
)
_L2 = click.option("--l2", type=click.FloatRange(0, min_open=True), default=0.1, show_default=True)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
def main() -> None:
    """Run an experiment on a vector file. Each prints Markdown, and writes it with JSON and any plot under --out."""


def _experiment(command: Callable[..., None]) -> click.Command:
    """Add the file and the flags that every experiment takes."""

    @main.command()
    @click.argument("file")
    @click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=".", help="A folder for results.")
    @click.option("--seed", type=click.IntRange(0), default=0)
    @file_options
    @functools.wraps(command)
    def run(file: str, out: Path, reading: FileOptions, **values: Any) -> None:
        try:
            for module in ("matplotlib", "scipy.optimize"):
                import_extra(module, "bench", "this experiment")
            read = reading.read(file)
            # In memory, so that no timing waits for a disk.
            vectors = dataclasses.replace(read, features=np.array(read.features))
            out.mkdir(parents=True, exist_ok=True)
            with blas_threads(1):
                command(vectors, out, **values)
        except BrokenPipeError:  # click ends quietly on this
            raise
        except (SoftdrawError, OSError) as error:
            raise click.ClickException(str(error)) from error

    return run


def _rows_of(vectors: Vectors, names: str, flag: str) -> Int64:
    table = IdTable(len(vectors.ids), vectors.ids)
    words = names.split()
    if not words or not (table.is_text or all(word.removeprefix("-").isdecimal() for word in words)):
        raise InputError(f"{flag} needs ids of this file, with spaces between them; --ids names a bare matrix's rows")
    return table.rows(words if table.is_text else [int(word) for word in words], flag)


@_experiment
@click.option("--context", default="pilot flight runway", help="θ0 points at the mean of these ids' rows.")
@click.option("--rows", type=click.IntRange(2), default=20_000, help="Use this many rows of the file, at random.")
@click.option("--thetas", type=click.IntRange(2), default=500, help="Draws of θ around θ0.")
@click.option("--gaussian-rows", type=click.IntRange(2), default=10_000)
@click.option("--builds", type=click.IntRange(2), default=10_000, help="Noise pools for the variance penalty.")
def figures(
    vectors: Vectors, out: Path, context: str, rows: int, thetas: int, gaussian_rows: int, builds: int, seed: int
) -> None:
    """Figures 1 and 2: model averaging. Also the π²/6 penalty."""
    from softdraw_benchmarks.experiments.averaging import run

    direction = vectors.features[_rows_of(vectors, context, "--context")].mean(axis=0, dtype=np.float64)
    chosen = np.sort(np.random.default_rng(seed).permutation(len(vectors.ids))[:rows])
    some = Vectors(**{name: part[chosen] for name, part in vars(vectors).items() if part is not None})
    write_report(out, "model-averaging", *run(some, direction, gaussian_rows, thetas, builds, seed))


@_experiment
@click.option("--category", default=CATEGORIES[0], help="The observed ids, with spaces between them.")
@_L2
def tables(vectors: Vectors, out: Path, category: str, l2: float, seed: int) -> None:
    """Tables 1 and 2: learning a category by five methods."""
    from softdraw_benchmarks.experiments.category import run

    write_report(out, "category", run(vectors, _rows_of(vectors, category, "--category"), l2, seed))


@_experiment
@click.option("--category", multiple=True, default=CATEGORIES, help="Observed ids, with spaces between. Repeatable.")
@click.option("--turns", type=click.IntRange(1), default=5, help="Runs of each method, with a new seed each.")
@_L2
def lbfgs(vectors: Vectors, out: Path, category: tuple[str, ...], turns: int, l2: float, seed: int) -> None:
    """fit against SciPy's L-BFGS on dense gradients."""
    from softdraw_benchmarks.experiments.lbfgs import run

    categories = [_rows_of(vectors, names, "--category") for names in category]
    write_report(out, "fit-against-lbfgs", *run(vectors, categories, l2, turns, seed))


if __name__ == "__main__":
    main()
