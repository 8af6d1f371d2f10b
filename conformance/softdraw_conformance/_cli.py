"""`softdraw check`."""

import collections
import shlex
import traceback
from collections.abc import Iterable

import click

from softdraw.plugin import InputError
from softdraw_conformance._check import CheckFailure
from softdraw_conformance._runner import CheckResult, cases

_INDENT = " " * 8


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seed of all data and draws.")
@click.option("--only", metavar="CHECK", multiple=True, help="Run just this check. May be given several times.")
@click.option("--traceback", "shows_traceback", is_flag=True, help="Show the traceback of each failure.")
@click.pass_context
def check(
    context: click.Context, names: tuple[str, ...], seed: int, only: tuple[str, ...], shows_traceback: bool
) -> None:
    """Run the conformance suite on backends or structures.

    Exits 1 if a check fails, or if a NAME is unknown or not installed.
    """
    try:
        chosen = {name: cases(name, seed, only) for name in names}
    except InputError as error:
        raise click.BadParameter(str(error), param_hint="--only") from None
    passed = [_report(name, (case.result() for case in found), shows_traceback) for name, found in chosen.items()]
    context.exit(0 if all(passed) else 1)


def _report(name: str, results: Iterable[CheckResult], shows_traceback: bool) -> bool:
    """Print each result under its group's heading as it comes, then the totals. Return whether none failed."""
    counts = collections.Counter[str]()
    group = None
    first_with: dict[str, str] = {}
    for result in results:
        if result.group != group:
            group = result.group
            click.echo(f"{name}: {group}")
        if result.failure is not None:
            counts["failed"] += 1
            # One cause often fails many checks, and is explained once.
            first = first_with.setdefault(result.failure.details, result.check)
            if first == result.check:
                _explain(result.failure, shows_traceback)
            else:
                click.echo(f"  FAIL  {result.check}: as for {first}")
        elif result.skipped:
            counts["did not apply"] += 1
            click.echo(f"  n/a   {result.check}: {result.skipped}")
        else:
            counts["passed"] += 1
            click.echo(f"  pass  {result.check}{': ' if result.detail else ''}{result.detail}")
    totals = [f"{counts[outcome]} {outcome}" for outcome in ("passed", "failed", "did not apply") if counts[outcome]]
    click.echo(f"{name}: {', '.join(totals)}")
    return not counts["failed"]


def _explain(failure: CheckFailure, shows_traceback: bool) -> None:
    click.echo(f"  FAIL  {failure.check}: {failure.details}")
    click.echo(f"{_INDENT}To do: {failure.advice}")
    if shows_traceback:
        for line in "".join(traceback.format_exception(failure.__cause__)).splitlines():
            click.echo(_INDENT + line)
    else:
        command = ["softdraw", "check", failure.plugin, "--seed", str(failure.seed), "--only", failure.check]
        click.echo(f"{_INDENT}Repeat: {shlex.join(command)} --traceback")
