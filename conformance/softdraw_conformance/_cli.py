"""`softdraw check`."""

import click

from softdraw_conformance._runner import results


@click.command()
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="Seed of all data and draws.")
@click.pass_context
def check(context: click.Context, names: tuple[str, ...], seed: int) -> None:
    """Run the conformance suite on backends or structures.

    Exits 1 if a check fails, or if a NAME is unknown or not installed.
    """
    all_passed = True
    for name in names:
        passed = failed = 0
        for result in results(name, seed):
            if result.failure is None:
                passed += 1
                click.echo(f"pass  {name} {result.check}{': ' if result.detail else ''}{result.detail}")
            else:
                failed += 1
                click.echo(f"FAIL  {result.failure}")
        click.echo(f"{name}: {passed} passed, {failed} failed")
        all_passed &= failed == 0
    context.exit(0 if all_passed else 1)
