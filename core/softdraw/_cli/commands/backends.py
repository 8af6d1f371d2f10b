"""`softdraw backends`."""

import dataclasses

import click

from softdraw._cli.headings import HeadedCommand
from softdraw._cli.output import Style, output_options, write_rows
from softdraw._registry.discovery import PluginStatus, plugins


@click.command(cls=HeadedCommand)
@output_options
def backends(style: Style) -> None:
    """List the backends and structures: which are ready, and what to install for the others."""
    write_rows([field.name for field in dataclasses.fields(PluginStatus)], map(dataclasses.astuple, plugins()), style)
