"""`softdraw bench`."""

import math
import os
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from softdraw import IndexPlugin
from softdraw._base.errors import InputError
from softdraw._cli.file_options import FileOptions, QueryOptions, file_options, query_options
from softdraw._cli.headings import HeadedCommand, Heading, flag
from softdraw._cli.output import printable
from softdraw._cli.suggestions import SuggestingChoice, require_backend
from softdraw_benchmarks.harness import contestants, options, peers, racing, tables
from softdraw_benchmarks.harness.load import LoadMeter
from softdraw_benchmarks.harness.machine import child_environment
from softdraw_benchmarks.harness.operations import choose as choose_operations
from softdraw_benchmarks.harness.results import (
    Results,
    describe_workload,
    read_results,
    run_entries,
    start_results,
    write_results,
)
from softdraw_benchmarks.harness.sources import open_workload, short_name

# The default time limit is this long for each 100 million values, and never shorter.
_SECONDS = {"comparison": 60, "operations": 600}


@click.command(cls=HeadedCommand)
@click.argument("workload", default="clustered")
@flag(Heading.CONTESTANTS, "--operations", is_flag=True, help="Time each operation of one backend, and compare none.")
@flag(Heading.CONTESTANTS, "--backend", metavar="NAME", help="The backend for --operations.  [default: auto]")
@flag(Heading.CONTESTANTS, "--only", metavar="NAMES", help="Contestants or operations, with commas.  [default: all]")
@flag(
    Heading.CONTESTANTS,
    "--option",
    multiple=True,
    metavar="BACKEND.KEY=VALUE",
    help="An option of a backend. May be repeated.",
)
@flag(
    Heading.CONTESTANTS,
    "--skip-peer",
    multiple=True,
    type=SuggestingChoice(peers.NAMES),
    help="With --operations: do not time this other library on the requests. May be repeated.",
)
@click.option(
    "--seed", type=click.IntRange(0, 2**32), default=0, metavar="N", help="Seeds the workload and the builds."
)
@flag(
    Heading.TIMING,
    "--repeats",
    type=click.IntRange(1, 1000),
    default=racing.REPEATS,
    metavar="N",
    help="The rounds behind each speed-up and its interval.",
)
@flag(
    Heading.TIMING,
    "--threads",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="For every contestant and its BLAS.",
)
@flag(
    Heading.TIMING,
    "--time-limit",
    type=float,
    metavar="SECONDS",
    help=f"For each stage of a process, such as its build.  [default: {_SECONDS['comparison']}, or "
    f"{_SECONDS['operations']} with --operations; more in proportion beyond 100 million feature values]",
)
@flag(Heading.TIMING, "--keep-coretype", is_flag=True, help="Do not clear OPENBLAS_CORETYPE for the measurements.")
@flag(
    Heading.OUTPUT,
    "--out",
    metavar="FOLDER",
    help="Where the results go. A report of the same kind there is replaced.  [default: a new bench-DATE-TIME]",
)
@flag(
    Heading.OUTPUT,
    "--render",
    metavar="JSON",
    multiple=True,
    help="Measure nothing, and remake the tables and plot from saved results. May be repeated.",
)
@query_options(help="Queries, one a row. Of 32 or more, half are for building and tuning.")
@flag(Heading.QUERIES, "--temperature", type=float, default=1.0, help="Divides the logits.")
@file_options
def bench(
    workload: str,
    operations: bool,
    backend: str | None,
    only: str | None,
    option: tuple[str, ...],
    skip_peer: tuple[str, ...],
    repeats: int,
    out: str | None,
    render: tuple[str, ...],
    threads: int,
    time_limit: float | None,
    seed: int,
    temperature: float,
    keep_coretype: bool,
    queries: QueryOptions,
    reading: FileOptions,
) -> None:
    """Compare backends and baselines on speed against error.

    \b
    WORKLOAD, by default clustered, is one of:
      FILE                            your vectors, with --queries
      FOLDER                          features.npy, queries.npy, and optionally typical.npy and bias.npy
      clustered, flat, unboundable    synthetic, with an optional size: clustered:1m, flat:200kx64
      words:PATH, words-cosine:PATH   word vectors from a file or a spaCy model's folder
      gpt2, xlmr                      an output layer from the model hub, or gpt2:FOLDER
    """
    if render:
        _render_saved(render, out)
        return
    if time_limit is not None and not 0 < time_limit < math.inf:
        raise InputError(f"--time-limit must be a finite number of seconds above 0, not {time_limit!r}")
    if skip_peer and not operations:
        raise InputError("--skip-peer needs --operations: choose the comparison's contestants with --only")
    if backend is not None and not operations:
        raise InputError("--backend needs --operations: choose the comparison's contestants with --only")
    report = "operations" if operations else "comparison"
    taking_part = contestants.choose(None if operations else only)
    chosen = choose_operations(only) if operations else list(taking_part)
    given = options.by_backend(option, [name for name, one in taking_part.items() if isinstance(one, IndexPlugin)])
    if operations and len(given) > 1:
        raise InputError(f"--operations times one backend, but --option names {' and '.join(given)}")
    if backend is not None:
        given = _for_backend(backend, given)
    environment, notes = child_environment(os.environ, threads, keep_coretype)
    arrays = open_workload(workload, reading, queries, temperature, seed)
    folder = Path(out or time.strftime("bench-%Y%m%d-%H%M%S"))
    try:
        folder.mkdir(parents=True, exist_ok=out is not None)
    except FileExistsError:
        if out is not None:
            raise
        folder = Path(tempfile.mkdtemp(prefix=f"{folder}-", dir="."))  # another run started in the same second
    load = LoadMeter()
    results = start_results(
        environment,
        notes,
        report=report,
        workload=describe_workload(arrays, short_name(workload), temperature),
        threads=threads,
        seed=seed,
        repeats=repeats,
        time_limit=time_limit or round(_SECONDS[report] * max(1, arrays.features.size / 1e8)),
    )
    for warning in results["warnings"]:
        warnings.warn(warning, stacklevel=1)
    _warn_if_busy(load, "at the start", results)
    with tempfile.TemporaryDirectory(prefix="softdraw-bench-") as scratch:
        arrays.save(Path(scratch))
        del arrays  # each measuring process loads its own copy
        started = time.monotonic()
        for entry in run_entries(results, chosen, given, scratch, environment, skip_peer):
            results["entries"].append(entry)
            _warn_if_busy(load, f"while {entry['name']} ran", results)
            write_results(results, folder / f"{report}.json")
            click.echo(f"{time.monotonic() - started:5.0f} s  {printable(entry['name'])}: {entry['status']}", err=True)
    _render(results, folder)
    if not any(entry["points"] for entry in results["entries"]):
        sys.exit(1)


def _for_backend(backend: str, given: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return the options for `--backend`. The operations are timed on whichever backend has an entry there."""
    if backend == "auto":
        if given:
            raise InputError(f"--backend is auto, but --option names {', '.join(given)}")
        return {}
    plugin = require_backend(backend)
    if (hint := contestants.lacking(plugin)) is not None:
        raise InputError(f"the backend {backend!r} {hint}")
    name = next(name for name, one in contestants.everyone().items() if one is plugin)
    if others := given.keys() - {name}:
        raise InputError(f"--backend is {backend}, but --option names {', '.join(others)}")
    return {name: given.get(name, {})}


def _warn_if_busy(load: LoadMeter, during: str, results: Results) -> None:
    for warning in load.warnings(during):
        results["warnings"].append(warning)
        click.echo(f"softdraw: warning: {printable(warning)}", err=True)


def _render_saved(paths: tuple[str, ...], out: str | None) -> None:
    context = click.get_current_context()
    for parameter in context.command.params:
        given = context.get_parameter_source(str(parameter.name)) == ParameterSource.COMMANDLINE
        if given and parameter.name not in ("render", "out"):
            raise InputError(f"--render measures nothing, so it takes no {parameter.opts[0]}")
    try:
        _render(read_results(paths), Path(out) if out else Path(paths[0]).parent)
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{' or '.join(paths)} is damaged: {type(error).__name__}: {error}") from None


def _render(results: Results, folder: Path) -> None:
    from softdraw_benchmarks.harness.plot import save_plots

    text = tables.full_report(results)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{results['report']}.md").write_text(text, encoding="utf-8")
    save_plots(results, folder)
    encoding = sys.stdout.encoding or "utf-8"
    click.echo(tables.summary(results).encode(encoding, "replace").decode(encoding), nl=False)
    click.echo(f"Results are in {printable(str(folder))}", err=True)
