"""The flags that say how to read a file, shared by every command that takes one."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import click
import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.validate import as_count
from softdraw._cli import headings
from softdraw._cli.headings import Heading
from softdraw._cli.suggestions import SuggestingChoice
from softdraw._files.options import FORMATS, ReadOptions
from softdraw._files.read import NamedVectors, QueryBatch, read_batches, read_file, read_row_ids
from softdraw._files.source import PathLike, copy_of_pipe
from softdraw._files.vectors import Vectors

Command = Callable[..., Any]

_FLAGS: dict[str, dict[str, Any]] = {
    "format": {"type": SuggestingChoice(FORMATS), "metavar": "NAME", "help": f"Force one of {', '.join(FORMATS)}."},
    "key": {"metavar": "NAME", "help": "The array to read from a .npz, safetensors, HDF5 or PyTorch file."},
    "id_column": {"metavar": "COLUMN", "help": "The column (name, or position from 0) or array of ids."},
    "no_id_column": {"is_flag": True, "help": "The file has no ids: number its rows."},
    "vector_columns": {"metavar": "COLUMNS", "help": "The vector's columns, such as 'x,y,z', 'dim_*' or 'first:last'."},
    "bias_column": {"metavar": "COLUMN", "help": "The column or array of biases.  [default: one called bias]"},
    "no_bias_column": {"is_flag": True, "help": "Use no bias, even if the file has one."},
    "attributes": {"metavar": "COLUMNS", "help": "Columns to keep for --match and the rules, such as 'brand,price'."},
    "columns": {"metavar": "QUERY,ITEM"},
    "header": {"is_flag": True, "help": "The table starts with a row of names."},
    "no_header": {"is_flag": True, "help": "The table has no row of names."},
    "delimiter": {"metavar": "CHAR", "help": "The character between a table's cells, 'tab' or '::'."},
    "decimal": {"metavar": "CHAR", "help": "The decimal mark of a text file: '.' or ','."},
    "encoding": {"metavar": "NAME", "help": "The encoding of a text file, such as cp1251.  [default: UTF-8]"},
}
_VECTORS = ReadOptions(flag_prefix="--")


def _only_file(_: click.Context, parameter: click.Parameter, paths: tuple[str, ...]) -> str | None:
    """Refuse a flag that names two files. Click alone would keep the last, and drop the other in silence."""
    if len(paths) > 1:
        raise InputError(f"{parameter.opts[0]} takes one file, but was given {len(paths)}: join them first")
    return paths[0] if paths else None


_ONCE: dict[str, Any] = {"multiple": True, "callback": _only_file}


@dataclasses.dataclass(frozen=True)
class IdFile:
    """A list of ids or a table of pairs, and how to read it."""

    path: str
    options: ReadOptions


@dataclasses.dataclass(frozen=True)
class FileOptions:
    """How to read a vector file, as the command line gave it."""

    options: ReadOptions = _VECTORS
    ids: IdFile | None = None
    # The flags that were set, for commands that must refuse them when given a saved index.
    given: tuple[str, ...] = ()

    def read(self, path: PathLike) -> Vectors:
        return self.read_named(path).vectors

    def read_named(self, path: PathLike) -> NamedVectors:
        vectors, dimensions = read_file(path, self.options)
        if self.ids is not None:
            ids = read_row_ids(self.ids.path, len(vectors.ids), path, self.ids.options)
            vectors = dataclasses.replace(vectors, ids=ids)
        return NamedVectors(vectors, dimensions)


@dataclasses.dataclass(frozen=True)
class QueryOptions:
    """A query file and how to read it. `path` is None if the flag was not given."""

    path: str | None
    options: ReadOptions
    # What is read in place of a pipe.
    copy: Path | None = None

    def named(self, dimensions: tuple[str, ...] | None) -> "QueryOptions":
        """Return these options for a model whose dimensions have these names, by which columns are then matched."""
        return dataclasses.replace(self, options=dataclasses.replace(self.options, dimensions=dimensions))

    def with_columns(self, columns: Mapping[str, str]) -> "QueryOptions":
        """Return these options with columns that are no dimensions, each mapped to the flag that named it."""
        return dataclasses.replace(self, options=dataclasses.replace(self.options, query_columns=columns))

    @contextlib.contextmanager
    def rereadable(self) -> Iterator["QueryOptions"]:
        """Give options whose `batches` may be called again, even if the file is a pipe."""
        with copy_of_pipe(Path(self._given_path())) as copy:
            yield dataclasses.replace(self, copy=copy)

    def read(self, width: int | None = None) -> QueryBatch:
        """Return the queries as `.features` of shape (B, width), labelled by `.ids`."""
        options = dataclasses.replace(self.options, width=width)
        queries = read_file(self._given_path(), options).vectors
        return self._checked(QueryBatch(queries.ids, queries.features), width)

    def batches(self, width: int, size: int) -> Iterator[QueryBatch]:
        """Yield the queries in order, `size` at a time but for the last, without holding the whole file.

        A fault is raised when its batch is reached, and the file's warnings come at its end.
        """
        return regrouped(self._blocks(width), as_count(size, "size"))

    def _blocks(self, width: int) -> Iterator[QueryBatch]:
        blocks = read_batches(self._given_path(), dataclasses.replace(self.options, width=width), self.copy)
        for block in blocks:
            if block.features.shape[1] == 1 < width:  # perhaps one vector, written as a column
                block = _joined([block, *itertools.islice(blocks, width)])
            yield self._checked(block, width)

    def _given_path(self) -> str:
        if self.path is None:
            raise InputError(f"give a file of queries with {(self.options.flag_prefix or '').rstrip('-')}")
        return self.path

    def _checked(self, queries: QueryBatch, width: int | None) -> QueryBatch:
        is_column = width != 1 and queries.features.shape == (width, 1) and not queries.cells
        if is_column:  # one vector, as numpy.savetxt writes it
            return QueryBatch(np.zeros(1, np.int64), queries.features.reshape(1, -1))
        if width is not None and (found := queries.features.shape[1]) != width:
            raise InputError(f"{self.path}: the queries have width {found}, but the model has width {width}")
        return queries


def regrouped(blocks: Iterable[QueryBatch], size: int) -> Iterator[QueryBatch]:
    """Yield the same queries, `size` at a time but for the last."""
    held: list[QueryBatch] = []
    room = size
    for block in blocks:
        start = 0
        while count := min(room, len(block.ids) - start):
            held.append(block.take(slice(start, start + count)))
            start += count
            room -= count
            if not room:
                yield _joined(held)
                held = []
                room = size
    if held:
        yield _joined(held)


def _joined(parts: list[QueryBatch]) -> QueryBatch:
    ids = [part.ids for part in parts]
    # NumPy would join int64 and uint64 as floats.
    joined = np.concatenate(ids) if len({one.dtype for one in ids}) == 1 else as_ids(np.concatenate(ids, dtype=object))
    cells = {name: np.concatenate([part.cells[name] for part in parts]) for name in parts[0].cells}
    return QueryBatch(joined, np.concatenate([part.features for part in parts]), cells, parts[0].decimal)


def file_options(command: Command) -> Command:
    """Add the reading flags to a command, which receives them as `reading: FileOptions`."""

    @id_file_option(
        "--ids", "reading_ids", help="A list of ids, one for each row, for a bare matrix.", heading=Heading.READING
    )
    @functools.wraps(command)
    def run(*arguments: Any, reading_ids: IdFile | None, **values: Any) -> Any:
        options, given = _gather(values, "reading", _VECTORS)
        given += () if reading_ids is None else ("--ids",)
        return command(*arguments, reading=FileOptions(options, reading_ids, given), **values)

    shown = {name: settings.get("help") for name, settings in _FLAGS.items()}
    return _with_flags(run, "reading", _VECTORS, shown, Heading.READING)


def query_options(
    flag: str = "queries", *, required: bool = False, help: str = "A file of queries, one a row."
) -> Callable[[Command], Command]:
    """Add `--FLAG FILE`, `--FLAG-key` and so on to a command, which receives them as `FLAG: QueryOptions`."""
    parameter = flag.replace("-", "_")
    defaults = ReadOptions(queries=True, flag_prefix=f"--{flag}-")

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(*arguments: Any, **values: Any) -> Any:
            options = _file_flags(values, parameter, f"--{flag}", defaults)
            values[parameter] = QueryOptions(values[parameter], options)
            return command(*arguments, **values)

        # One line of help stands for them all.
        shown = {"key": f"As --key, for this file. The other reading flags take the prefix --{flag}- too."}
        decorated = _with_flags(run, parameter, defaults, shown, Heading.QUERIES)
        settings = _ONCE | {"metavar": "FILE", "required": required, "help": help}
        return headings.flag(Heading.QUERIES, f"--{flag}", parameter, **settings)(decorated)

    return decorate


def id_file_option(
    flag: str,
    parameter: str,
    *,
    help: str,
    holds: Literal["list", "pairs"] = "list",
    heading: Heading = Heading.OPTIONS,
) -> Callable[[Command], Command]:
    """Add `FLAG FILE`, `FLAG-encoding` and so on to a command, which receives `parameter: IdFile | None`."""
    defaults = ReadOptions(of_ids=holds, flag_prefix="--pairs-" if holds == "pairs" else f"{flag}-")
    shown = {
        "columns": "The columns of the pairs, by name or position from 0. '0,1:' reads a query and then its items on "
        "each line. --header, --no-header, --delimiter and --encoding take the prefix --pairs- too."
    }

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(*arguments: Any, **values: Any) -> Any:
            options = _file_flags(values, parameter, flag, defaults)
            values[parameter] = None if values[parameter] is None else IdFile(values[parameter], options)
            return command(*arguments, **values)

        decorated = _with_flags(run, parameter, defaults, shown, heading)
        return headings.flag(heading, flag, parameter, metavar="FILE", help=help, **_ONCE)(decorated)

    return decorate


def _with_flags(
    command: Command, owner: str, defaults: ReadOptions, shown: Mapping[str, str | None], heading: Heading
) -> Command:
    """Add the flags that one kind of file offers. Only those with a line in `shown` appear in the help."""
    for name in reversed(_FLAGS):
        if defaults.offers(name):
            settings: dict[str, Any] = _FLAGS[name] | {"help": shown.get(name), "hidden": name not in shown}
            command = headings.flag(heading, defaults.spell(name), f"{owner}_{name}", **settings)(command)
    return command


def _file_flags(values: dict[str, Any], owner: str, flag: str, defaults: ReadOptions) -> ReadOptions:
    """Return the options of the file that `flag` names, which must be given if any of them is."""
    options, given = _gather(values, owner, defaults)
    if given and values[owner] is None:
        raise InputError(f"{given[0]} needs {flag}")
    return options


def _gather(values: dict[str, Any], owner: str, defaults: ReadOptions) -> tuple[ReadOptions, tuple[str, ...]]:
    """Take one file's flags out of `values`. Return them as options, with the names of those that were set."""
    popped = {name: values.pop(f"{owner}_{name}", None) for name in _FLAGS}
    chosen = {name: value for name, value in popped.items() if value not in (None, False)}
    flags = {name: defaults.spell(name) for name in chosen}
    for name in ("id_column", "bias_column", "header"):
        if chosen.pop(f"no_{name}", False):
            if name in chosen:
                raise InputError(f"give {flags[name]} or {flags[f'no_{name}']}, not both")
            chosen[name] = False
    if chosen.get("delimiter") in ("tab", "\\t"):
        chosen["delimiter"] = "\t"
    return dataclasses.replace(defaults, **chosen), tuple(flags.values())
