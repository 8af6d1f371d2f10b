"""`softdraw build`."""

import dataclasses
from typing import Any

import click

from softdraw._base.errors import InputError
from softdraw._cli.commands.info import describe_folder
from softdraw._cli.facts import write_facts
from softdraw._cli.file_options import QueryOptions, query_options
from softdraw._cli.headings import HeadedCommand
from softdraw._cli.model_options import Model, ModelSource, model_options
from softdraw._cli.output import Style, output_options
from softdraw._files.vectors import Vectors
from softdraw._gumbel.model import GumbelMIPS
from softdraw._loglinear.model import LogLinear, with_dimension_names
from softdraw._registry.discovery import dense_backend
from softdraw._storage.atomic import require_replaceable
from softdraw._storage.folder import as_folder

_COUNT = click.IntRange(min=1)


@click.command(cls=HeadedCommand)
@click.option("-o", "--output", required=True, metavar="FOLDER", help="A new or empty folder, or an index to replace.")
@query_options("typical-queries", help="A few hundred queries, to make the index faster on ones like them.")
@click.option("--gumbel", is_flag=True, help="Build a GumbelMIPS, the 2016 algorithm, in place of a LogLinear.")
@click.option("--n-samples", type=_COUNT, metavar="T", help="With --gumbel: the draws in a call.  [default: 100]")
@click.option("--pool-factor", type=_COUNT, metavar="K", help="With --gumbel: store K*T noise columns.  [default: 5]")
@output_options
@model_options
def build(
    source: ModelSource,
    output: str,
    typical_queries: QueryOptions,
    gumbel: bool,
    n_samples: int | None,
    pool_factor: int | None,
    style: Style,
) -> None:
    """Index a vector file, save the index in a folder, and describe it.

    FILE may be a saved index too. With no flags for a new index, that is copied with its changes compacted.
    """
    given = {"n_samples": n_samples, "pool_factor": pool_factor}
    sizes: dict[str, Any] = {name: value for name, value in given.items() if value}
    if sizes and not gumbel:
        raise InputError("--n-samples and --pool-factor need --gumbel")
    if gumbel and typical_queries.path is not None:
        raise InputError("--typical-queries does not apply to a GumbelMIPS")
    require_replaceable(folder := as_folder(output))
    # Saving would give damaged files valid checksums.
    source = dataclasses.replace(source, verify=True)
    model = (
        GumbelMIPS(**source.arguments(GumbelMIPS, dense_backend()) | sizes)
        if gumbel
        else _built(source, typical_queries)
    )
    model.save(folder)
    write_facts(describe_folder(folder), style)


def _built(source: ModelSource, typical_queries: QueryOptions) -> Model:
    typical = None if typical_queries.path is None else source.queries(typical_queries)
    saved = source.content
    is_new = any(flag is not None for flag in (source.backend, source.index_seed, typical))
    if is_new and isinstance(saved, GumbelMIPS):
        raise InputError(f"{source.path} holds a GumbelMIPS: say --gumbel to index it again")
    if is_new or isinstance(saved, Vectors):
        given: dict[str, Any] = {} if typical is None else {"typical_queries": typical}
        return with_dimension_names(LogLinear(**source.arguments(LogLinear, "auto") | given), source.dimensions)
    if isinstance(saved, LogLinear):
        saved.compact()
    return saved
