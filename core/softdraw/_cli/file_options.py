"""The flags that say how to read a file, shared by every command that takes one."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import click
import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.validate import as_count
from softdraw._files.options import FORMATS, ReadOptions
from softdraw._files.read import read_batches, read_file, read_row_ids
from softdraw._files.source import PathLike
from softdraw._files.vectors import Vectors

Command = Callable[..., Any]

_FLAGS: dict[str, dict[str, Any]] = {
    "format": {"type": click.Choice(FORMATS), "metavar": "NAME", "help": f"Force one of {', '.join(FORMATS)}."},
    "key": {"metavar": "NAME", "help": "The array to read from a .npz, safetensors, HDF5 or PyTorch file."},
    "id_column": {"metavar": "COLUMN", "help": "The column (name, or position from 0) or array of ids."},
    "no_id_column": {"is_flag": True, "help": "The file has no ids: number its rows."},
    "vector_columns": {"metavar": "COLUMNS", "help": "The vector's columns, such as 'x,y,z', 'dim_*' or 'first:last'."},
    "bias_column": {"metavar": "COLUMN", "help": "The column or array of biases."},
    "header": {"is_flag": True, "help": "The table starts with a row of names."},
    "no_header": {"is_flag": True, "help": "The table has no row of names."},
    "delimiter": {"metavar": "CHAR", "help": "The character between a table's cells, or 'tab'."},
    "decimal": {"metavar": "CHAR", "help": "The decimal mark of a text file: '.' or ','."},
    "encoding": {"metavar": "NAME", "help": "The encoding of a text file, such as cp1251."},
}


@dataclasses.dataclass(frozen=True)
class FileOptions:
    """How to read a vector file, as the command line gave it."""

    options: ReadOptions = dataclasses.field(default_factory=lambda: ReadOptions(flag_prefix="--"))
    ids_path: str | None = None
    # The flags that were set, for commands that must refuse them when given a saved index.
    given: tuple[str, ...] = ()

    def read(self, path: PathLike) -> Vectors:
        vectors = read_file(path, self.options)
        if self.ids_path is None:
            return vectors
        return dataclasses.replace(vectors, ids=read_row_ids(self.ids_path, len(vectors.ids), path))


@dataclasses.dataclass(frozen=True)
class QueryOptions:
    """A query file and how to read it. `path` is None if the flag was not given."""

    path: str | None
    options: ReadOptions

    def read(self, width: int | None = None) -> Vectors:
        """Return the queries as `.features` of shape (B, width), labelled by `.ids`."""
        return self._checked(read_file(self._given_path(), self.options), width)

    def batches(self, width: int, size: int) -> Iterator[Vectors]:
        """Yield the queries in order, `size` at a time but for the last, without holding the whole file.

        A fault is raised when its batch is reached, and the file's warnings come at its end.
        """
        blocks = read_batches(self._given_path(), self.options)
        held: list[Vectors] = []
        room = size = as_count(size, "size")
        for block in blocks:
            if block.features.shape[1] == 1 < width:  # perhaps one vector, written as a column
                block = _joined([block, *itertools.islice(blocks, width)])
            block, start = self._checked(block, width), 0
            while count := min(room, len(block.ids) - start):
                rows = slice(start, start + count)
                held.append(Vectors(ids=block.ids[rows], features=block.features[rows]))
                start, room = start + count, room - count
                if not room:
                    yield _joined(held)
                    held, room = [], size
        if held:
            yield _joined(held)

    def _given_path(self) -> str:
        if self.path is None:
            raise InputError(f"give a file of queries with {(self.options.flag_prefix or '').rstrip('-')}")
        return self.path

    def _checked(self, queries: Vectors, width: int | None) -> Vectors:
        if width != 1 and queries.features.shape == (width, 1):  # one vector, as numpy.savetxt writes it
            return Vectors(ids=np.zeros(1, np.int64), features=queries.features.reshape(1, -1))
        if width is not None and (found := queries.features.shape[1]) != width:
            raise InputError(f"{self.path}: the queries have width {found}, but the model has width {width}")
        return queries


def _joined(parts: list[Vectors]) -> Vectors:
    ids = [part.ids for part in parts]
    # NumPy would join int64 and uint64 as floats.
    joined = np.concatenate(ids) if len({one.dtype for one in ids}) == 1 else as_ids(np.concatenate(ids, dtype=object))
    return Vectors(ids=joined, features=np.concatenate([part.features for part in parts]))


def file_options(command: Command) -> Command:
    """Add the reading flags to a command, which receives them as `reading: FileOptions`."""

    @functools.wraps(command)
    def run(*arguments: Any, **values: Any) -> Any:
        ids_path = values.pop("reading_ids")
        options, given = _gather(values, "reading", "--", queries=False)
        given += () if ids_path is None else ("--ids",)
        return command(*arguments, reading=FileOptions(options, ids_path, given), **values)

    ids_help = "A list of ids, one for each row, for a bare matrix."
    decorated = click.option("--ids", "reading_ids", metavar="FILE", help=ids_help)(run)
    for name, settings in reversed(_FLAGS.items()):
        decorated = click.option(f"--{name.replace('_', '-')}", f"reading_{name}", **settings)(decorated)
    return decorated


def query_options(
    flag: str = "queries", *, required: bool = False, help: str = "A file of queries, one a row."
) -> Callable[[Command], Command]:
    """Add `--FLAG FILE`, `--FLAG-key` and so on to a command, which receives them as `FLAG: QueryOptions`."""
    parameter = flag.replace("-", "_")

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(*arguments: Any, **values: Any) -> Any:
            options, given = _gather(values, parameter, f"--{flag}-", queries=True)
            if given and values[parameter] is None:
                raise InputError(f"{given[0]} needs --{flag}")
            values[parameter] = QueryOptions(values[parameter], options)
            return command(*arguments, **values)

        decorated: Command = run
        for name, settings in reversed(_FLAGS.items()):
            if name != "bias_column":
                # One line of help stands for them all.
                text = f"As --key, for this file. The other reading flags take the prefix --{flag}- too."
                shown: dict[str, Any] = settings | {"help": text, "hidden": name != "key"}
                decorated = click.option(f"--{flag}-{name.replace('_', '-')}", f"{parameter}_{name}", **shown)(
                    decorated
                )
        return click.option(f"--{flag}", parameter, metavar="FILE", required=required, help=help)(decorated)

    return decorate


def _gather(values: dict[str, Any], owner: str, prefix: str, *, queries: bool) -> tuple[ReadOptions, tuple[str, ...]]:
    """Take one file's flags out of `values`. Return them as options, with the names of those that were set."""
    popped = {name: values.pop(f"{owner}_{name}", None) for name in _FLAGS}
    chosen = {name: value for name, value in popped.items() if value not in (None, False)}
    flags = {name: prefix + name.replace("_", "-") for name in chosen}
    for name in ("id_column", "header"):
        if chosen.pop(f"no_{name}", False):
            if name in chosen:
                raise InputError(f"give {flags[name]} or {flags[f'no_{name}']}, not both")
            chosen[name] = False
    if chosen.get("delimiter") in ("tab", "\\t"):
        chosen["delimiter"] = "\t"
    return ReadOptions(**chosen, queries=queries, flag_prefix=prefix), tuple(flags.values())
