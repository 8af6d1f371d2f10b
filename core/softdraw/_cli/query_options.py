"""The flags for querying a model: the queries, the temperature and the filters."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import click
import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.types import Array, Float64
from softdraw._cli.attribute_values import match_of_flag
from softdraw._cli.file_options import Command, IdFile, QueryOptions, id_file_option, query_options
from softdraw._cli.headings import Heading, flag
from softdraw._cli.item_finder import ItemFinder
from softdraw._cli.model_options import Model, ModelSource, id_list_option, model_options
from softdraw._files.read import QueryBatch, read_id_list
from softdraw._gumbel.model import GumbelMIPS
from softdraw._loglinear.model import current_rows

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

    If the queries are streamed, `thetas` is only the first of their `batches`. `again` then starts another pass over
    them all.
    """

    model: Model
    thetas: Array
    labels: list[Any]
    conditions: dict[str, Any]
    batches: Iterable[QueryBatch]
    # The files that were named, which a command must not write over.
    paths: tuple[str | None, ...] = ()
    again: Callable[[], Iterator[QueryBatch]] | None = None

    def every_label(self) -> Iterator[Array]:
        """Yield the labels of all the queries in batches, some perhaps twice, ahead of the work on them."""
        yield as_ids(self.labels)
        if self.again is None or len(self.labels) < _QUERIES_A_BATCH:
            return
        batches = self.again()
        while True:
            with warnings.catch_warnings(action="ignore"):  # `self.batches` gives the file's warnings
                batch = next(batches, None)
            if batch is None:
                return
            yield batch.ids


def query_input_options(command: Command) -> Command:
    """Add `model_options` and the flags for queries and filters to a `ListCommand`, which receives `ask`.

    `ask()` opens the model and returns the `QueryInputs`, so that a command can check its own flags first. It takes
    `streamed`, to read the queries in batches; `unknown`, the value of --unknown if the command has it; and
    `columns`, as for `QueryOptions.with_columns`.
    """
    like_help = (
        "Ask for items like these. The query is m, the mean of their rows, scaled to 4m/|m|^2 so that their mean "
        "logit is 4 at temperature 1, and they are left out of the results. Try --temperature 0.2."
    )

    @id_list_option("--like", like_help, Heading.QUERIES)
    @flag(Heading.QUERIES, "--keep-liked", is_flag=True, help="Do not leave out the items of --like.")
    @query_options(help="A file of queries, one a row, which are used as they are.")
    @flag(Heading.QUERIES, "--temperature", type=float, default=1.0, show_default=True, help="Divides the logits.")
    @id_list_option("--exclude", "Leave these items out.", Heading.FILTERS)
    @id_file_option(
        "--exclude-file", "exclude_file", help="Leave out the items in this list of ids.", heading=Heading.FILTERS
    )
    @id_list_option("--allow", "Leave out all but these items.", Heading.FILTERS)
    @id_file_option(
        "--allow-file", "allow_file", help="Leave out all but the items in this list of ids.", heading=Heading.FILTERS
    )
    @flag(
        Heading.FILTERS,
        "--match",
        multiple=True,
        metavar="NAME=VALUE",
        help="Leave out items whose attribute differs: brand=a,b or price=10..25. May be repeated.",
    )
    @model_options
    @functools.wraps(command)
    def run(*arguments: Any, source: ModelSource, **values: Any) -> Any:
        names = ("like", "keep_liked", "queries", "temperature", "exclude", "exclude_file", "allow", "allow_file")
        flags = {name: values.pop(name) for name in (*names, "match")}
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
    exclude: tuple[str, ...],
    exclude_file: IdFile | None,
    allow: tuple[str, ...],
    allow_file: IdFile | None,
    match: tuple[str, ...],
    streamed: bool = False,
    unknown: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> QueryInputs:
    if bool(like) == (queries.path is not None):
        raise InputError("give either --like ID... or --queries FILE")
    if keep_liked and not like:
        raise InputError("--keep-liked needs --like")
    if not 0 <= temperature < np.inf:
        raise InputError(f"--temperature must be a finite number of at least 0, not {temperature}")
    later: Iterator[QueryBatch] = iter(())
    again = None
    if like:
        model = source.open(n_passes=1)
        first = QueryBatch(as_ids([" ".join(like)]), _like_query(model, like))
    else:
        queries = queries.named(source.dimensions).with_columns(columns or {})
        if streamed:
            queries = click.get_current_context().with_resource(queries.rereadable())
            again = functools.partial(queries.batches, source.width, _QUERIES_A_BATCH)
        later = again() if again else iter([queries.read(source.width)])
        first = next(later)
        model = source.open(n_passes=len(first.ids) / _QUERIES_A_PASS)
    conditions: dict[str, Any] = {"temperature": temperature}
    left_out = () if keep_liked else like
    if not isinstance(model, GumbelMIPS):
        allowed = listed_ids(model, "--allow", allow, allow_file, unknown)
        excluded = listed_ids(model, "--exclude", (*exclude, *left_out), exclude_file, unknown)
        # As sets, since a list with repeats may look like a row of ratings.
        conditions["allow"] = None if allowed is None else set(allowed)
        conditions["exclude"] = None if excluded is None else set(excluded)
        if match:
            conditions["match"] = match_of_flag(current_rows(model).catalogue.attributes, match, "--match")
    elif match:
        raise InputError(f"{source.path} holds a GumbelMIPS, which has no attributes for --match")
    elif exclude or exclude_file or allow or allow_file:
        raise InputError(f"{source.path} holds a GumbelMIPS, which cannot exclude or allow items")
    elif left_out:
        cause = f"{source.path} holds a GumbelMIPS, which cannot leave out the items of --like"
        raise InputError(f"{cause}; add --keep-liked")
    id_files = filter(None, [source.reading.ids, exclude_file, allow_file])
    paths = (source.path, queries.path, *(file.path for file in id_files))
    batches = itertools.chain([first], later)
    return QueryInputs(model, first.features, first.ids.tolist(), conditions, batches, paths, again)


def listed_ids(
    model: Model, name: str, words: tuple[str, ...], file: IdFile | None, unknown: str | None = None
) -> list[Any] | None:
    """Return the model's ids for the words after the flag `name` and for those in `file`; None without either."""
    if not words and file is None:
        return None
    ids: list[Any] = ItemFinder(model, name, unknown).known(np.array(words, object)).tolist()
    if file is not None:
        ids += ItemFinder(model, file.path, unknown).known(read_id_list(file.path, file.options)).tolist()
    return ids


def _like_query(model: Model, words: tuple[str, ...]) -> Float64:
    rows = ItemFinder(model, "--like").rows(np.array(words, object))
    named = model.features[rows] if isinstance(model, GumbelMIPS) else current_rows(model).catalogue.features_of(rows)
    if not (thetas := like_queries(named[None])).any():
        raise InputError("the rows of --like average to zero, so they give no direction")
    return thetas
