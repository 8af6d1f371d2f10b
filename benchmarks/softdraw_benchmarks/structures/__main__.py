"""`python -m softdraw_benchmarks.structures`: print a Markdown table of times and speed-ups."""

import click

from softdraw import SoftdrawError
from softdraw._registry.discovery import import_extra

_COLUMNS = ("structure", "n", "softdraw, µs", "plain, µs", "speed-up over plain", "tuned, µs", "speed-up over tuned")


@click.command()
@click.option("--batch", type=click.IntRange(1), default=100, show_default=True, help="Inputs in a call.")
@click.option("--turns", type=click.IntRange(1), default=15, show_default=True, help="Turns of three timed calls each.")
def main(batch: int, turns: int) -> None:
    """Time sample, log-probability and gradient through softdraw.torch and in PyTorch alone, on one thread."""
    try:
        import_extra("torch", "torch", "this benchmark").set_num_threads(1)
        from softdraw_benchmarks.structures.comparison import CASES, measure

        click.echo(f"| {' | '.join(_COLUMNS)} |")
        click.echo("|---" * len(_COLUMNS) + "|")
        for case in CASES:
            each = {name: 1e6 * seconds / batch for name, seconds in measure(case, batch, turns).items()}
            ours = each["softdraw"]
            plain = each["plain"]
            tuned = each.get("tuned")
            cells = [case.name, str(case.n), f"{ours:.1f}", f"{plain:.1f}", f"{plain / ours:.1f}×"]
            cells += ["", ""] if tuned is None else [f"{tuned:.1f}", f"{tuned / ours:.1f}×"]
            click.echo(f"| {' | '.join(cells)} |")
    except SoftdrawError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
