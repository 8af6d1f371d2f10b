"""The generated parts of a Markdown page."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from softdraw._base.errors import InputError


class Page:
    """A file in which each section lies between `<!-- begin NAME -->` and `<!-- end NAME -->`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def read(self, section: str) -> str:
        return self._find(section)[1].strip()

    def write(self, section: str, body: str) -> None:
        found = self._find(section)
        text = f"{found.string[: found.start(1)]}\n\n{body}\n\n{found.string[found.end(1) :]}"
        draft = self.path.with_suffix(".part")
        draft.write_text(text, encoding="utf-8")
        draft.replace(self.path)

    def _find(self, section: str) -> re.Match[str]:
        begin, end = f"<!-- begin {section} -->", f"<!-- end {section} -->"
        if found := re.search(f"{begin}(.*?){end}", self.path.read_text(encoding="utf-8"), re.DOTALL):
            return found
        raise InputError(f"{self.path} has no place for {section}: add the lines {begin} and {end}")


@dataclass
class Table:
    """Named records, each with its cells and the hardware that measured it.

    Attributes
    ----------
    in_columns
        Whether a record is a column, and not a row.
    corner
        The heading of the first column.
    """

    in_columns: bool
    corner: str
    cells: dict[str, dict[str, str]] = field(default_factory=dict)
    hardware: dict[str, str] = field(default_factory=dict)

    def put(self, name: str, cells: Mapping[str, str], hardware: str) -> None:
        self.cells[name] = dict(cells)
        self.hardware[name] = hardware

    def markdown(self) -> str:
        fields = list(dict.fromkeys(name for cells in self.cells.values() for name in cells))
        grid = [[self.corner, *fields]]
        grid += [[f"`{name}`", *(cells.get(one, "") for one in fields)] for name, cells in self.cells.items()]
        lines = [f"| {' | '.join(line)} |" for line in (_transposed(grid) if self.in_columns else grid)]
        lines.insert(1, "|---" * (lines[0].count("|") - 1) + "|")
        names: dict[str, list[str]] = {}
        for name in self.cells:
            names.setdefault(self.hardware[name], []).append(f"`{name}`")
        if len(names) == 1:
            notes = [f"Measured on {hardware}" for hardware in names]
        else:
            notes = [f"- {', '.join(some)}: {hardware}" for hardware, some in names.items()]
        return "\n".join([*lines, "", *notes])


def _transposed(grid: list[list[str]]) -> list[list[str]]:
    return [list(line) for line in zip(*grid, strict=True)]
