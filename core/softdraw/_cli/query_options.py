"""The flags for querying a model: the queries, the temperature and the filters."""

import functools
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import click
import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Float64
from softdraw._cli.file_options import Command, QueryOptions, query_options
from softdraw._cli.item_finder import ItemFinder
from softdraw._cli.model_options import Model, ModelSource, id_list_option, model_ids, model_options, model_rows
from softdraw._files.read import read_id_list
from softdraw._files.vectors import Vectors
from softdraw._gumbel.model import GumbelMIPS
from softdraw._loglinear.model import snapshot_of

# About this many queries of a batch take the time of one dense pass.
_QUERIES_A_PASS = 6
# The named items' mean logit at temperature 1. On word vectors, temperature 0.2 then leaves about 100 likely words.
_LIKE_LOGIT = 4.0
_LEAST_SQUARE = 1e-34
# Enough queries to repay an index, so that the first batch of a stream shows whether to build one.
_QUERIES_A_BATCH = 2048


@dataclass(frozen=True)
class QueryInputs:
    """A model, queries of shape (B, d) with a label each, and the `temperature` and filters to ask them with.

    If the queries are streamed, `thetas` is their first batch and `later` yields the others.
    """

    model: Model
    thetas: Array
    labels: list[Any]
    conditions: dict[str, Any]
    later: Iterable[Vectors] = ()
    # The files that were named, which a command must not write over.
    paths: tuple[str | None, ...] = ()


def query_input_options(command: Command) -> Command:
    """Add `model_options` and the flags for queries and filters to a `ListCommand`, which receives `ask`.

    `ask()` opens the model and returns the `QueryInputs`, so that a command can check its own flags first. It takes
    `streamed`, to read the queries in batches, and `ignore_unknown`, to pass over filters' ids that the model lacks.
    """
    like_help = (
        "Ask for items like these. The query is m, the mean of their rows, scaled to 4m/|m|^2 so that their mean "
        "logit is 4 at temperature 1, and they are left out of the results. Try --temperature 0.2."
    )

    @id_list_option("--like", like_help)
    @click.option("--keep-liked", is_flag=True, help="Do not leave out the items of --like.")
    @query_options(help="A file of queries, one a row, which are used as they are.")
    @click.option("--temperature", type=float, default=1.0, show_default=True, help="Divides the logits.")
    @id_list_option("--exclude", "Leave these items out.")
    @click.option("--exclude-file", metavar="FILE", help="Leave out the items in this list of ids.")
    @id_list_option("--allow", "Leave out all but these items.")
    @click.option("--allow-file", metavar="FILE", help="Leave out all but the items in this list of ids.")
    @model_options
    @functools.wraps(command)
    def run(*arguments: Any, source: ModelSource, **values: Any) -> Any:
        names = ("like", "keep_liked", "queries", "temperature", "exclude", "exclude_file", "allow", "allow_file")
        flags = {name: values.pop(name) for name in names}
        return command(*arguments, ask=functools.partial(_question, source, **flags), **values)

    return run


def like_queries(rows: Array) -> Float64:
    """Return a query for each group of rows, shape (B, n, d): their scaled mean, or zero if that is too short."""
    means = rows.mean(axis=1, dtype=np.float64)
    squares = np.square(means).sum(axis=1, keepdims=True)
    return np.asarray(means * _LIKE_LOGIT / np.where(squares > _LEAST_SQUARE, squares, np.inf))


def _question(
    source: ModelSource,
    like: tuple[str, ...],
    keep_liked: bool,
    queries: QueryOptions,
    temperature: float,
    streamed: bool = False,
    ignore_unknown: bool = False,
    **lists: Any,
) -> QueryInputs:
    if bool(like) == (queries.path is not None):
        raise InputError("give either --like ID... or --queries FILE")
    if keep_liked and not like:
        raise InputError("--keep-liked needs --like")
    if not 0 <= temperature < np.inf:
        raise InputError(f"--temperature must be a finite number of at least 0, not {temperature}")
    thetas: Array
    later: Iterable[Vectors] = ()
    paths = source.path, source.reading.ids_path, queries.path, lists["exclude_file"], lists["allow_file"]
    if like:
        model = source.open(n_passes=1)
        thetas, labels = _like_query(model, like), [" ".join(like)]
    else:
        later = queries.batches(source.width, _QUERIES_A_BATCH) if streamed else iter([queries.read(source.width)])
        read = next(later)
        thetas, labels = read.features, read.ids.tolist()
        model = source.open(n_passes=len(thetas) / _QUERIES_A_PASS)
    filters = {
        name: _listed(model, name, lists[name], lists[f"{name}_file"], ignore_unknown) for name in ("exclude", "allow")
    }
    if isinstance(model, GumbelMIPS):
        if any(ids is not None for ids in filters.values()):
            raise InputError(f"{source.path} holds a GumbelMIPS, which cannot exclude or allow items")
        if like and not keep_liked:
            warnings.warn("a GumbelMIPS cannot leave out the items of --like; say --keep-liked", stacklevel=1)
        return QueryInputs(model, thetas, labels, {"temperature": temperature}, later, paths)
    if like and not keep_liked:
        filters["exclude"] = [*(filters["exclude"] or ()), *model_ids(model, like, "--like").tolist()]
    return QueryInputs(model, thetas, labels, {"temperature": temperature, **filters}, later, paths)


def _like_query(model: Model, words: tuple[str, ...]) -> Float64:
    rows = model_rows(model, model_ids(model, words, "--like"), "--like")
    named = model.features[rows] if isinstance(model, GumbelMIPS) else snapshot_of(model).catalogue.features_of(rows)
    if not (thetas := like_queries(named[None])).any():
        raise InputError("the rows of --like average to zero, so they give no direction")
    return thetas


def _listed(
    model: Model, name: str, words: tuple[str, ...], path: str | None, ignore_unknown: bool
) -> list[Any] | None:
    if not words and path is None:
        return None

    def known(given: Array, where: str) -> Array:
        if not ignore_unknown or isinstance(model, GumbelMIPS):
            return model_ids(model, given, where)
        finder = ItemFinder(model, where, ignore_unknown=True)
        rows = finder.rows(given)
        finder.warn()
        return finder.ids(rows[rows >= 0])

    from_file = [] if path is None else known(read_id_list(path), path).tolist()
    return [*known(np.array(words, object), f"--{name}").tolist(), *from_file]
