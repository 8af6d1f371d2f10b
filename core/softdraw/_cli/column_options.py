"""The flags that give each query a temperature and a match of its own, from columns of the query file."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click
from click.core import ParameterSource

from softdraw._base.attribute_input import kind_of
from softdraw._base.attributes import Attributes, Column, Kind
from softdraw._base.errors import InputError
from softdraw._cli.attribute_values import named_attribute, named_texts, typed_number, wanted_by_cell
from softdraw._cli.file_options import Command
from softdraw._cli.headings import Heading, flag
from softdraw._cli.suggestions import SuggestingChoice
from softdraw._files.read import QueryBatch
from softdraw._files.tables.attributes import NO_VALUE


@dataclass(frozen=True)
class ColumnOptions:
    """Which columns to read. An empty cell is an error unless the user has said what it means.

    Attributes
    ----------
    matches
        Maps each attribute to the column that says what it must be.
    usual_temperature
        That of an empty cell; None if --temperature was not given.
    """

    temperature: str | None
    matches: dict[str, str]
    usual_temperature: float | None
    empty_matches_any: bool

    @property
    def flags(self) -> dict[str, str]:
        """Maps each column to a flag that names it."""
        flags = dict.fromkeys(self.matches.values(), "--match-column")
        return flags if self.temperature is None else flags | {self.temperature: "--temperature-column"}

    def conditions(self, queries: QueryBatch, attributes: Attributes) -> dict[str, Any]:
        """Return the library's `temperature` and `match` for these queries, where columns give them."""
        conditions: dict[str, Any] = {}
        if self.temperature is not None:
            conditions["temperature"] = _read(queries, self.temperature, self._temperature)
        for name, column in self.matches.items():
            read_cell = functools.partial(self._wanted, named_attribute(attributes, name, "--match-column"))
            matches = conditions.setdefault("match", [{} for _ in queries.ids])
            for match, wanted in zip(matches, _read(queries, column, read_cell), strict=True):
                if wanted is not None:
                    match[name] = wanted
        return conditions

    def _temperature(self, cell: Any, decimal: str) -> float:
        if _is_empty(cell, "number"):
            if self.usual_temperature is None:
                raise InputError("the cell is empty; --temperature gives such queries theirs")
            return self.usual_temperature
        number: Any = typed_number(cell, decimal) if isinstance(cell, str) else cell
        if kind_of(number) != "number" or not 0 <= number < math.inf:
            raise InputError(f"a temperature must be a finite number of at least 0, not {cell!r}")
        return float(number)

    def _wanted(self, attribute: Column, cell: Any, decimal: str) -> Any:
        if not _is_empty(cell, attribute.kind):
            return wanted_by_cell(cell, attribute, decimal)
        if not self.empty_matches_any:
            raise InputError("the cell is empty; with --empty-match any, it allows every item")
        return None


def column_options(command: Command) -> Command:
    """Add the flags to a command that has --temperature, which receives `columns: ColumnOptions`."""

    @flag(
        Heading.QUERIES,
        "--temperature-column",
        metavar="COLUMN",
        help="The column of --queries with each one's temperature.",
    )
    @flag(
        Heading.FILTERS,
        "--match-column",
        multiple=True,
        metavar="NAME[=COLUMN]",
        help="Give each query only items whose attribute NAME is as in its own cell. May be repeated.",
    )
    @flag(
        Heading.FILTERS,
        "--empty-match",
        type=SuggestingChoice(["error", "any"]),
        help="With any, an empty cell of --match-column allows every item.  [default: error]",
    )
    @functools.wraps(command)
    def run(
        *arguments: Any,
        temperature_column: str | None,
        match_column: tuple[str, ...],
        empty_match: str | None,
        **values: Any,
    ) -> Any:
        if empty_match and not match_column:
            raise InputError("--empty-match needs --match-column")
        words = [word if "=" in word else f"{word}={word}" for word in match_column]
        matches = named_texts(words, "--match-column", "NAME or NAME=COLUMN")
        context = click.get_current_context()
        has_temperature = context.get_parameter_source("temperature") != ParameterSource.DEFAULT
        usual = context.params["temperature"] if has_temperature else None
        columns = ColumnOptions(temperature_column, matches, usual, empty_match == "any")
        return command(*arguments, columns=columns, **values)

    return run


def _read(queries: QueryBatch, column: str, read_cell: Callable[[Any, str], Any]) -> list[Any]:
    values = []
    for label, cell in zip(queries.ids.tolist(), queries.cells[column], strict=True):
        try:
            values.append(read_cell(cell, queries.decimal or "."))
        except InputError as error:
            raise InputError(f"--queries, column {column!r}, query {label!r}: {error}") from None
    return values


def _is_empty(cell: Any, kind: Kind | None) -> bool:
    """R's NA is empty where a number or a boolean is due. As text it may be Namibia, or North America."""
    if not isinstance(cell, str):
        return cell is None
    return not cell.strip() or (kind != "text" and cell in NO_VALUE)
