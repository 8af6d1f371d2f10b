"""What commands share: opening a model from a vector file or a saved index, and flags that take lists of ids."""

import functools
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.lazy import cached
from softdraw._base.seeds import derive_seed
from softdraw._base.types import Array
from softdraw._cli.file_options import Command, FileOptions, QueryOptions, file_options
from softdraw._cli.headings import HeadedCommand, HeadedOption, Heading, flag
from softdraw._cli.item_finder import WHOLE_NUMBER
from softdraw._cli.suggestions import require_backend
from softdraw._files.read import NamedVectors
from softdraw._files.vectors import Vectors
from softdraw._gumbel.model import GumbelMIPS, pool_of
from softdraw._indexes.index import as_options
from softdraw._loading import load
from softdraw._loglinear.model import LogLinear, current_rows
from softdraw._registry.discovery import dense_backend, load_index
from softdraw._storage.atomic import holds_index

Model = LogLinear | GumbelMIPS

# Roughly what a build costs, in dense passes over the features.
_PASSES_A_BUILD = 300


class ListOption(HeadedOption):
    """An option of a `ListCommand` that takes every word up to the next flag, and may be repeated."""


class ListCommand(HeadedCommand):
    """Reads `--like a b` as `--like a --like b`. An id that looks like a flag is written `--like=-x`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        flags = {name for parameter in self.params if isinstance(parameter, ListOption) for name in parameter.opts}
        spread = list[str]()
        current = None
        for at, word in enumerate(args):
            if word == "--":
                return super().parse_args(ctx, spread + args[at:])
            if word.startswith("-") and word != "-" and not WHOLE_NUMBER.fullmatch(word):
                if at and args[at - 1] in flags:
                    raise click.UsageError(f"{args[at - 1]} needs at least one id", ctx)
                current = word if word in flags else None
            elif current is not None and args[at - 1] != current:
                spread.append(current)
            spread.append(word)
        try:
            return super().parse_args(ctx, spread)
        except click.MissingParameter as error:
            if isinstance(error.param, click.Argument) and flags.intersection(args):
                hint = "Put it first, since a list of ids takes every word up to the next flag."
                raise click.MissingParameter(hint, ctx, error.param) from None
            raise


def id_list_option(name: str, help: str, heading: Heading = Heading.OPTIONS) -> Callable[[Command], Command]:
    """Add `NAME ID...` to a command of class `ListCommand`, which receives a tuple of words."""
    return flag(heading, name, cls=ListOption, multiple=True, metavar="ID...", help=help)


@dataclass(frozen=True)
class ModelSource:
    """FILE and the flags that say how to make a model of it. It is read once, on first use."""

    path: str
    reading: FileOptions
    backend: str | None
    options: dict[str, Any]
    index_seed: int | None
    # The command's --seed, which must repeat the whole run and so seeds any new index too.
    seed: int | None
    threads: int | None
    verify: bool

    @property
    def content(self) -> Vectors | Model:
        return self._read.vectors if isinstance(self._read, NamedVectors) else self._read

    @property
    def dimensions(self) -> tuple[str, ...] | None:
        """The names of the vector's columns, if FILE is or was built from a table with one for each dimension."""
        if isinstance(self._read, LogLinear):
            return current_rows(self._read).catalogue.source.dimension_names
        return self._read.dimensions if isinstance(self._read, NamedVectors) else None

    @cached
    def _read(self) -> NamedVectors | Model:
        as_options(self.options, self.backend or "auto")
        if self.backend not in (None, "auto"):
            load_index(require_backend(str(self.backend)).name)  # before a long read
        if not is_saved_index(self.path, self.reading):
            return self.reading.read_named(self.path)
        saved: Model = load(self.path, threads=self.threads, verify=self.verify)
        return saved

    @property
    def width(self) -> int:
        content = self.content
        return content.width if isinstance(content, LogLinear) else int(content.features.shape[1])

    def queries(self, file: QueryOptions) -> Array:
        """Return all the queries in a file, with their dimensions in the order of the rows'."""
        return file.named(self.dimensions).read(self.width).features

    def open(self, *, n_passes: float = np.inf) -> Model:
        """Return the saved model, or index the rows if they come from a file or the flags ask for another index.

        `n_passes` is the work ahead, in dense passes. With no --backend, an index is built only if that repays it.
        """
        content = self.content
        if not isinstance(content, Vectors) and self.backend is None and self.index_seed is None:
            return content
        if isinstance(content, GumbelMIPS):
            raise InputError(f"{self.path} holds a GumbelMIPS, whose index only `softdraw build` can replace")
        default = "auto" if n_passes >= _PASSES_A_BUILD else dense_backend()
        return LogLinear(**self.arguments(LogLinear, default))

    def arguments(self, kind: type[Model], default_backend: str) -> dict[str, Any]:
        """Return the arguments for a new model of class `kind` over the rows.

        A saved model of that class supplies whatever the flags leave out, but for its seed.
        """
        content = self.content
        ids = content.ids
        bias = pool_of(content).bias if isinstance(content, GumbelMIPS) else content.bias
        are_rows = ids.dtype.kind != "O" and np.array_equal(ids, np.arange(len(ids)))
        arguments: dict[str, Any] = {
            "features": content.features,
            "bias": bias if bias is not None and bias.any() else None,
            "ids": None if are_rows else ids,
            "backend": default_backend,
            "threads": self.threads,
        }
        attributes = None if isinstance(content, GumbelMIPS) else content.attributes
        if attributes and kind is GumbelMIPS:
            if isinstance(content, Vectors):
                raise InputError("a GumbelMIPS keeps no attributes; leave out --attributes or --gumbel")
            warnings.warn(f"a GumbelMIPS keeps no attributes, so those of {self.path} are left out", stacklevel=1)
        elif attributes:
            arguments["attributes"] = attributes
        if isinstance(content, kind):
            arguments |= _built_with(content)
        if self.backend is not None:
            arguments |= {"backend": self.backend, "options": self.options}
        if self.index_seed is not None:
            arguments["seed"] = self.index_seed
        elif self.seed is not None:
            arguments["seed"] = derive_seed(self.seed, "index")
        return arguments


def _built_with(model: Model) -> dict[str, Any]:
    own: dict[str, Any]
    if isinstance(model, GumbelMIPS):
        pool = pool_of(model)
        context = pool_of(model).context
        own = {"backend": pool.backend, "n_samples": pool.n_samples, "pool_factor": pool.pool_factor}
    else:
        base = current_rows(model).catalogue.base
        own = {"backend": base.requested, "typical_queries": base.context.typical_queries}
        context = base.context
    return own | {"options": context.options}


def is_saved_index(path: str, reading: FileOptions) -> bool:
    """Tell a saved index from a vector file, or from a folder of Parquet files."""
    saved = holds_index(Path(path).expanduser())
    if saved and reading.given:
        raise InputError(f"{reading.given[0]} is for a vector file, but {path} is a saved index")
    return saved


def model_options(command: Command) -> Command:
    """Add FILE and the flags for reading and indexing it to a command, which receives `source: ModelSource`."""

    @click.argument("file")
    @flag(
        Heading.INDEX,
        "--backend",
        metavar="NAME",
        help="Index the rows with this; see `softdraw backends`.  [default: a saved index's own, or else auto]",
    )
    @flag(
        Heading.INDEX, "--option", multiple=True, metavar="KEY=VALUE", help="An option of the backend. May be repeated."
    )
    @flag(
        Heading.INDEX,
        "--index-seed",
        type=click.IntRange(min=0),
        metavar="N",
        help="Seeds the index.  [default: from --seed if that is given, or else fresh entropy]",
    )
    @flag(
        Heading.INDEX,
        "--threads",
        type=click.IntRange(min=1),
        metavar="N",
        help="The most threads.  [default: usable cores]",
    )
    @flag(
        Heading.INDEX,
        "--verify/--no-verify",
        default=True,
        help="Compare every checksum of a saved index first, or skip those of its large files.",
    )
    @file_options
    @functools.wraps(command)
    def run(*arguments: Any, file: str, reading: FileOptions, option: tuple[str, ...], **values: Any) -> Any:
        if option and values["backend"] in (None, "auto"):
            raise InputError("--option belongs to one backend: name it with --backend")
        flags = {name: values.pop(name) for name in ("backend", "index_seed", "threads", "verify")}
        source = ModelSource(file, reading, options=_options(option), seed=values.get("seed"), **flags)
        return command(*arguments, source=source, **values)

    return run


def _options(pairs: tuple[str, ...]) -> dict[str, Any]:
    """Read each value as JSON if it is that, and otherwise as text."""
    options: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise InputError(f"--option takes KEY=VALUE, not {pair!r}")
        if key in options:
            raise InputError(f"--option gives {key!r} twice")
        try:
            options[key] = json.loads(text)
        except (ValueError, RecursionError):
            options[key] = text
    return options
