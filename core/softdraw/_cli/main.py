"""The `softdraw` program: finds commands, and turns errors and warnings into single lines."""

import os
import sys
import warnings
from typing import Any

import click

from softdraw._base.errors import SoftdrawError
from softdraw._base.version import __version__
from softdraw._cli.suggestions import suggest_name
from softdraw._cli.termination import unwinding_on_sigterm
from softdraw._registry.descriptors import CommandPlugin
from softdraw._registry.discovery import load_target, registry

_SUMMARIES = {
    "audit": "Measure a backend's error and speed against the dense model.",
    "backends": "List plugins and their state.",
    "build": "Index a vector file and save the index in a folder.",
    "demo": "Build a seeded catalogue, draw from it and check the draws.",
    "fit": "Learn a query from observed items.",
    "info": "Describe a saved index or a vector file.",
    "partition": "Estimate log Z.",
    "sample": "Draw items from a softmax over a vector file or a saved index.",
    "warmup": "Compile the kernels now, and not in the first call.",
}


def _commands() -> dict[str, CommandPlugin]:
    own = {
        name: CommandPlugin(name, f"softdraw._cli.commands.{name}:{name}", summary=text)
        for name, text in _SUMMARIES.items()
    }
    return registry().of_kind(CommandPlugin) | own


class _Program(click.Group):
    """Imports a command only when it runs, so that help is quick and survives a broken one."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_commands())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        plugin = _commands().get(cmd_name)
        return None if plugin is None else load_target(plugin)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        is_unknown = name not in _commands() and not name.startswith("-")
        if is_unknown and not ctx.resilient_parsing:  # shell completion must not fail
            advice = suggest_name(name, _commands()) or ". `softdraw --help` lists the commands"
            raise click.UsageError(f"No such command {name!r}{advice}", ctx)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, plugin.summary) for name, plugin in sorted(_commands().items())])

    def invoke(self, ctx: click.Context) -> Any:
        with unwinding_on_sigterm(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            try:
                return super().invoke(ctx)
            except BrokenPipeError:  # the reader, such as `head`, has all that it wants
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                ctx.exit(0)
            except click.UsageError as error:
                _say("error", " ".join(error.format_message().split()))
                ctx.exit(2)
            except (SoftdrawError, OSError, MemoryError) as error:
                _say("error", str(error) or "out of memory")
                ctx.exit(2)


def _say(kind: str, message: object) -> None:
    line = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(message))
    click.echo(f"softdraw: {kind}: {line}", err=True)


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="softdraw")
def main() -> None:
    """Sample from, normalise and train large softmax models."""
