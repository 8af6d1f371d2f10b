"""`python -m softdraw_benchmarks.structures`: print a Markdown table of times and speed-ups."""

import click

from softdraw import SoftdrawError
from softdraw._registry.discovery import import_extra


@click.command()
@click.option("--batch", type=click.IntRange(1), default=100, show_default=True, help="Inputs in a call.")
@click.option("--turns", type=click.IntRange(1), default=15, show_default=True, help="Turns of three timed calls each.")
def main(batch: int, turns: int) -> None:
    """Time sample, log-probability and gradient through softdraw.torch and in PyTorch alone, on one thread."""
    try:
        import_extra("torch", "torch", "this benchmark").set_num_threads(1)
        from softdraw_benchmarks.structures.comparison import CASES, measure

        click.echo("| structure | n | softdraw, µs each | plain, µs | speed-up | target | tuned, µs | speed-up |")
        click.echo("|---" * 8 + "|")
        for case in CASES:
            each = {name: 1e6 * seconds / batch for name, seconds in measure(case, batch, turns).items()}
            ours = each["softdraw"]
            plain = each["plain"]
            tuned = each.get("tuned")
            target = f"{case.target:g}, {'met' if plain >= case.target * ours else 'missed'}"
            cells = [case.name, str(case.n), f"{ours:.1f}", f"{plain:.1f}", f"{plain / ours:.1f}", target]
            cells += ["", ""] if tuned is None else [f"{tuned:.1f}", f"{tuned / ours:.1f}"]
            click.echo(f"| {' | '.join(cells)} |")
    except SoftdrawError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
