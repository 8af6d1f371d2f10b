"""Write an experiment's tables as Markdown and JSON, and its plot."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from softdraw._cli.output import json_line, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RowTable = list[dict[str, Any]]


def write_report(folder: Path, name: str, tables: dict[str, RowTable], figure: "Figure | None" = None) -> None:
    """Print the tables, and write them to NAME.md and NAME.json, with NAME.png if there is a figure."""
    text = "\n".join(f"## {title}\n\n{_markdown(table)}" for title, table in tables.items())
    click.echo(text)
    (folder / f"{name}.md").write_text(text, encoding="utf-8")
    (folder / f"{name}.json").write_text(json.dumps(json.loads(json_line(tables)), indent=1) + "\n")
    if figure is not None:
        figure.savefig(folder / f"{name}.png", dpi=110)


def _markdown(table: RowTable) -> str:
    lines = [list(table[0]), ["---"] * len(table[0]), *([_cell(value) for value in row.values()] for row in table)]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, float):
        return f"{value:.5g}"
    text = "" if value is None else printable(str(value))
    return "".join(f"\\{letter}" if letter in "\\|<[`*_" else letter for letter in text)
