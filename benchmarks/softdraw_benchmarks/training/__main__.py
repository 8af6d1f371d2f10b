"""Plot held-out loss against time for the dense loss, sampled softmax and both modes of softdraw's cross-entropy.

There are two tasks: synthetic classes under Zipf's law, and next-word prediction. Sampled softmax is given the classes'
true frequencies, and as many candidates as softdraw. Each run has one thread, and its clock counts every index build.
"""

import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
from matplotlib.figure import Figure

from softdraw.plugin import InputError
from softdraw_benchmarks import colours
from softdraw_benchmarks.training.runs import Check, Settings, compare, lag
from softdraw_benchmarks.training.tasks import Classes, NextWord, Task, python_documentation

Results = dict[str, dict[str, list[Check]]]

# softdraw's two modes share its colour. Sampled softmax is wide, so that it shows under a curve that runs along it.
_STYLES: dict[str, dict[str, Any]] = {
    "dense": {"color": colours.DENSE, "marker": "o"},
    "sampled softmax": {"color": colours.SAMPLED_SOFTMAX, "linewidth": 4},
    "n_candidates": {"color": colours.SOFTDRAW, "marker": "o"},
    "rtol": {"color": colours.SOFTDRAW, "marker": "s", "markerfacecolor": "white", "linestyle": "--"},
}


@click.command(help=__doc__)
@click.option("--seconds", type=click.FloatRange(0.01), default=24.0, show_default=True, help="For each run.")
@click.option("--classes", type=click.IntRange(2), default=200_000, show_default=True)
@click.option(
    "--text",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A UTF-8 file. The default is the docstrings and comments of Python's standard library.",
)
@click.option("--candidates", type=click.IntRange(1), default=2048, show_default=True)
@click.option("--rtol", type=click.FloatRange(0), default=0.1, show_default=True)
@click.option("--clock", type=click.Choice(["wall", "cpu"]), default="wall", show_default=True)
@click.option("--processes", type=click.IntRange(1, 2), default=2, show_default=True, help="2 runs both tasks at once.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), default="docs/images/training.png", show_default=True
)
def main(
    seconds: float,
    classes: int,
    text: Path | None,
    candidates: int,
    rtol: float,
    clock: str,
    processes: int,
    plot: Path,
) -> None:
    if not plot.parent.is_dir():
        raise click.BadParameter(f"there is no folder {plot.parent}", param_hint="--plot")
    try:
        words = NextWord(python_documentation() if text is None else text.read_text("utf-8", "replace"))
    except InputError as error:
        raise click.BadParameter(str(error), param_hint="--text") from None
    tasks: list[Task] = [Classes(classes), words]
    settings = Settings(seconds, candidates, rtol, time.perf_counter if clock == "wall" else time.process_time)
    if processes == 1:
        curves = [compare(task, settings) for task in tasks]
    else:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            second = pool.submit(compare, tasks[1], settings)
            curves = [compare(tasks[0], settings), second.result()]
    results = {task.title: found for task, found in zip(tasks, curves, strict=True)}
    click.echo(_report(results, seconds))
    _figure(results, settings, clock).savefig(plot, dpi=110)


def _report(results: Results, seconds: float) -> str:
    lines = ["| Task | Loss | Seconds | Steps | Held-out loss, nats |", "|---|---|---|---|---|"]
    for title, curves in results.items():
        for name, curve in curves.items():
            last = curve[-1]
            lines.append(
                f"| {title.partition(':')[0]} | {name} | {last.seconds:.1f} | {last.steps} | {last.loss:.3f} |"
            )
    lines += ["", "The loss with n_candidates less that of sampled softmax, at equal times; below 0 is ahead."]
    for title, curves in results.items():
        worst, last_lag = lag(curves["n_candidates"], curves["sampled softmax"], seconds)
        lines.append(f"- {title}: at worst {worst:+.3f} nats from the first tenth on, and {last_lag:+.3f} at the end")
    return "\n".join(lines)


def _figure(results: Results, settings: Settings, clock: str) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    labels = {
        "n_candidates": f"softdraw, n_candidates={settings.n_candidates}",
        "rtol": f"softdraw, rtol={settings.rtol}",
    }
    for axes, (title, curves) in zip(figure.subplots(1, len(results)), results.items(), strict=True):
        for name, curve in curves.items():
            times, _, losses = zip(*curve, strict=True)
            axes.plot(times, losses, markersize=4, label=labels.get(name, name), **_STYLES[name])
        unit = "seconds" if clock == "wall" else "CPU seconds"
        axes.set(title=title, xlabel=f"{unit} of training, on one thread", ylabel="held-out loss, nats")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(_STYLES))
    return figure


if __name__ == "__main__":
    main()
