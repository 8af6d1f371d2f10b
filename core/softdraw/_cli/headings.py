"""A command's help, with its flags under headings and with their defaults."""

import enum
from collections.abc import Callable
from typing import Any

import click


class Heading(enum.Enum):
    """The headings, in the order in which the help shows them."""

    OPTIONS = "Options"
    CONTESTANTS = "What to measure"
    TIMING = "Timing"
    QUERIES = "Queries"
    FILTERS = "Filters"
    RULES = "Rules and exploration"
    PROPENSITIES = "Propensities"
    OUTPUT = "Output"
    INDEX = "Index"
    READING = "Reading a vector file"


class HeadedOption(click.Option):
    """An option that names the heading under which a `HeadedCommand` lists it."""

    def __init__(self, *arguments: Any, heading: Heading, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.heading = heading


def flag(heading: Heading, *names: str, **settings: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Add an option as `click.option` does, to be listed under `heading`."""
    settings.setdefault("cls", HeadedOption)
    return click.option(*names, heading=heading, **settings)


class HeadedCommand(click.Command):
    """Lists flags by heading. A plain `click.option` goes under "Options"."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.context_settings.setdefault("show_default", True)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        lines: dict[Heading, list[tuple[str, str]]] = {heading: [] for heading in Heading}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (line := parameter.get_help_record(ctx)):
                heading = parameter.heading if isinstance(parameter, HeadedOption) else Heading.OPTIONS
                lines[heading].append(line)
        for heading, some in lines.items():
            if some:
                with formatter.section(heading.value):
                    formatter.write_dl(some)
