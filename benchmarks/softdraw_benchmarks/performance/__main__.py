"""`python -m softdraw_benchmarks.performance`: measure, and rewrite the tables of docs/performance.md."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import click

from softdraw import SoftdrawError
from softdraw_benchmarks.harness import contestants, peers
from softdraw_benchmarks.harness.load import LoadMeter
from softdraw_benchmarks.harness.machine import child_environment
from softdraw_benchmarks.harness.results import Results, read_results, start_results
from softdraw_benchmarks.harness.sources import short_name
from softdraw_benchmarks.harness.tables import peer_troubles
from softdraw_benchmarks.performance import sections
from softdraw_benchmarks.performance.page import Page, Table

_PLOT = "images/speed-against-error.svg"
_WORKLOAD_LINE = "The workload is `{}`."
_SECONDS_A_STAGE = 1800


class Run:
    """Writes each section whole, as soon as it has it. A section in which anything fails stays as it was."""

    def __init__(
        self, page: Page, out: Path, flags: Sequence[str], skipped: Mapping[str, Sequence[str]], render: bool
    ) -> None:
        """`skipped` has the peers to leave out, by the workload's label. With `render`, `out` has the reports."""
        self._render = render
        self._skipped = skipped
        self._page = page
        self._out = out
        self._flags = flags
        self.failures: list[str] = []

    def operations(
        self, sources: Mapping[str, str], by_section: Mapping[str, Sequence[str]], only_requests: Collection[str] = ()
    ) -> None:
        """Measure some sections, which share one build of each workload.

        `sources` has the workloads by label. Those with a label in `only_requests` are in no other section.
        """
        n_failures = len(self.failures)
        tables = {section: Table(in_columns=True, corner="Speed-up over NumPy") for section in by_section}
        for label, source in sources.items():
            shown_in = [section for section in by_section if section == "requests" or label not in only_requests]
            if not shown_in:
                continue
            names = [name for section in shown_in for name in by_section[section]]
            skips = [f"--skip-peer={peer}" for peer in self._skipped.get(label, ())]
            results = self._bench(label, source, "operations", "--operations", "--only", ",".join(names), *skips)
            if results is None:
                continue
            (entry,) = results["entries"]
            self.failures += [f"{label}, {one['label']}: {one['detail']}" for one in entry["points"] if "detail" in one]
            self.failures += [f"{label}, {line}" for line in peer_troubles(entry, ("failed",))]
            if entry["status"] != "ok":
                self.failures.append(f"{label} {entry['status']}: {entry['detail']}")
                continue
            if absent := sections.unmeasured(entry, names):
                self.failures.append(f"{label}: its report lacks {', '.join(absent)}")
                continue
            hardware = sections.hardware(results["machine"], results["warnings"])
            for section in shown_in:
                is_compared = section == "operations" and self._is_compared(label, entry["backend"])
                tables[section].put(
                    label, sections.operation_cells(results, by_section[section], is_compared), hardware
                )
        if len(self.failures) == n_failures:
            for section, table in tables.items():
                self._page.write(section, table.markdown())

    def comparison(self, label: str, source: str, names: Sequence[str]) -> None:
        if (results := self._bench(label, source, "comparison", "--only", ",".join(names))) is None:
            return
        n_failures = len(self.failures)
        table = Table(in_columns=False, corner="Method")
        hardware = sections.hardware(results["machine"], results["warnings"])
        for entry in results["entries"]:
            if entry["status"] == "ok":
                table.put(entry["name"], sections.contestant_cells(entry), hardware)
            else:
                self.failures.append(f"{entry['name']} {entry['status']}: {entry['detail']}")
        if len(self.failures) > n_failures:
            return
        plot = self._page.path.parent / _PLOT
        plot.parent.mkdir(exist_ok=True)
        shutil.copyfile(self._folder(label) / "comparison.svg", plot)
        image = f"![Time of one draw against total variation]({_PLOT})"
        self._page.write("comparison", "\n\n".join([_WORKLOAD_LINE.format(label), table.markdown(), image]))

    def _is_compared(self, label: str, backend: str) -> bool:
        """Tell whether the page's comparison has a row for this backend on this workload."""
        comparison = self._page.read("comparison")
        return comparison.startswith(_WORKLOAD_LINE.format(label)) and f"\n| `{backend}` |" in comparison

    def program(self, name: str) -> None:
        module, *options = sections.PROGRAMS[name]
        arguments = ["-m", f"softdraw_benchmarks.{module}", *options]
        environment, notes = child_environment(os.environ, 1, "--keep-coretype" in self._flags)
        setup = start_results(environment, notes)
        load = LoadMeter()
        done = subprocess.run([sys.executable, *arguments], env=environment, stdout=subprocess.PIPE, encoding="utf-8")
        if done.returncode:
            self.failures.append(f"{name} ended with exit code {done.returncode}")
            return
        click.echo(output := done.stdout.strip("\n"))
        quoted = output if "\n|---" in output else f"```text\n{output}\n```"
        hardware = sections.hardware(setup["machine"], setup["warnings"] + load.warnings("while this ran"))
        self._page.write(name, f"{quoted}\n\n`python {' '.join(arguments)}` on {hardware}")

    def _bench(self, label: str, source: str, report: str, *flags: str) -> Results | None:
        saved = str(self._folder(label) / f"{report}.json")
        if self._render:
            arguments = ["--render", saved]
        else:
            arguments = [source, "--out", str(self._folder(label)), "--time-limit", str(_SECONDS_A_STAGE)]
            arguments += [*flags, *self._flags]
        if code := subprocess.run([sys.executable, "-m", "softdraw", "bench", *arguments]).returncode:
            self.failures.append(f"the {report} of {label} ended with exit code {code}")
            return None
        return read_results([saved])

    def _folder(self, label: str) -> Path:
        return self._out / re.sub(r"[^\w-]", "-", label)


def _labelled(workload: str) -> tuple[str, str]:
    if named := re.fullmatch(r"([\w:, .-]+)=(.+)", workload):
        return named[1], named[2]
    is_sized = re.fullmatch(r"[a-z]+:\d+[km]?(x\d+)?", workload)
    return workload if is_sized else re.sub("[|`]", "-", short_name(workload)), workload


def _skipped_by_label(flags: Sequence[str], labels: Collection[str]) -> dict[str, list[str]]:
    """Read each `--skip-peer [LABEL=]PEER`. One without a label holds for every workload."""
    skipped: dict[str, list[str]] = {label: [] for label in labels}
    for flag in flags:
        label, _, peer = flag.rpartition("=")
        if peer not in peers.NAMES:
            raise click.UsageError(f"--skip-peer names the peer {peer!r}: choose from {', '.join(peers.NAMES)}")
        if label and label not in labels:
            raise click.UsageError(f"--skip-peer names the workload {label!r}: choose from {', '.join(labels)}")
        for one in [label] if label else labels:
            skipped[one].append(peer)
    return skipped


@click.command(epilog=f"The sections are {', '.join(sections.NAMES)}.")
@click.argument("chosen", nargs=-1, type=click.Choice(sections.NAMES), metavar="[SECTION]...")
@click.option(
    "--workload",
    "workloads",
    multiple=True,
    default=["clustered:1m"],
    metavar="[LABEL=]WORKLOAD",
    help="As for `softdraw bench`; repeatable. The comparison takes the first. Default: clustered:1m.",
)
@click.option(
    "--requests-workload",
    "requests_workloads",
    multiple=True,
    metavar="[LABEL=]WORKLOAD",
    help="A further workload, for the requests table alone; repeatable.",
)
@click.option(
    "--skip-peer",
    "skips",
    multiple=True,
    metavar="[LABEL=]PEER",
    help=f"Leave out {' or '.join(peers.NAMES)}, on one workload or on all; repeatable.",
)
@click.option("--only", metavar="NAMES", help="The comparison's contestants, with commas. Default: all.")
@click.option("--repeats", type=click.IntRange(5, 1000), default=5, show_default=True, help="Rounds for a ratio.")
@click.option("--page", "path", type=click.Path(exists=True, dir_okay=False), default="docs/performance.md")
@click.option("--out", type=click.Path(file_okay=False), help="Keep the reports of `softdraw bench` in this folder.")
@click.option("--render", is_flag=True, help="Measure nothing, and write the sections from the reports in --out.")
@click.option("--keep-coretype", is_flag=True, help="Do not clear OPENBLAS_CORETYPE for the measurements.")
def main(
    chosen: tuple[str, ...],
    workloads: tuple[str, ...],
    requests_workloads: tuple[str, ...],
    skips: tuple[str, ...],
    only: str | None,
    repeats: int,
    path: str,
    out: str | None,
    render: bool,
    keep_coretype: bool,
) -> None:
    """Measure some sections of the performance page, or all. Each is replaced whole, and the others are kept."""
    page = Page(Path(path))
    if render and out is None:
        raise click.UsageError("--render needs --out, the folder in which an earlier run kept its reports")
    if render and (unsaved := [name for name in chosen if name in sections.PROGRAMS]):
        raise click.UsageError(f"--render cannot write {unsaved[0]}, which quotes a program and has no saved report")
    chosen = chosen or tuple(name for name in sections.NAMES if not (render and name in sections.PROGRAMS))
    sources = dict(map(_labelled, workloads))
    for_requests = {label: source for label, source in map(_labelled, requests_workloads) if label not in sources}
    skipped = _skipped_by_label(skips, sources | for_requests)
    with tempfile.TemporaryDirectory(prefix="softdraw-performance-") as scratch:
        flags = ["--repeats", str(repeats), *["--keep-coretype"] * keep_coretype]
        run = Run(page, Path(out or scratch), flags, skipped, render)
        try:
            compared = list(contestants.choose(only))
            for section in chosen:
                page.read(section)  # fail now, and not after measuring
            if "operations" in chosen:
                page.read("comparison")
            _measure(run, chosen, sources, for_requests, compared)
        except SoftdrawError as error:
            raise click.ClickException(str(error)) from error
    if run.failures:
        raise click.ClickException("\n  ".join(["these were not measured:", *run.failures]))


def _measure(
    run: Run,
    chosen: Sequence[str],
    sources: Mapping[str, str],
    for_requests: Mapping[str, str],
    compared: Sequence[str],
) -> None:
    if "comparison" in chosen:  # first, since the operations table leaves out what this one gives
        run.comparison(*next(iter(sources.items())), compared)
    if by_section := {name: some for name, some in sections.OPERATIONS.items() if name in chosen}:
        run.operations({**sources, **for_requests}, by_section, only_requests=for_requests)
    if "hard" in chosen:
        run.operations({source: source for source in sections.HARD_WORKLOADS}, {"hard": sections.HARD_OPERATIONS})
    for name in sections.PROGRAMS:
        if name in chosen:
            run.program(name)


if __name__ == "__main__":
    main()
