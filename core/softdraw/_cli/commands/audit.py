"""`softdraw audit`."""

import dataclasses

import click
import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Float64
from softdraw._cli.facts import write_facts
from softdraw._cli.file_options import QueryOptions, query_options
from softdraw._cli.headings import HeadedCommand, Heading, flag
from softdraw._cli.model_options import ModelSource, model_options
from softdraw._cli.output import Style, output_options
from softdraw._cli.query_options import like_queries
from softdraw._loglinear.model import LogLinear, current_rows
from softdraw._storage.atomic import require_replaceable
from softdraw._storage.folder import as_folder

_N_STAND_INS = 64
_ITEMS_A_STAND_IN = 3


@click.command(cls=HeadedCommand)
@query_options(help="Queries like those you will serve.  [default: 64 as from --like, each of 3 random items]")
@flag(Heading.QUERIES, "--temperature", type=float, default=1.0, show_default=True, help="Divides the logits.")
@click.option(
    "--max-tv",
    type=click.FloatRange(min=0),
    metavar="TV",
    help="First choose the fastest settings whose mean total variation is within TV. Needs --queries.",
)
@click.option(
    "--max-quantile-tv",
    type=click.FloatRange(min=0),
    metavar="TV",
    help="With --max-tv: also keep the share --quantile of queries within TV.",
)
@click.option("--quantile", type=float, default=0.95, show_default=True, help="The share for --max-quantile-tv.")
@flag(Heading.OUTPUT, "-o", "--output", metavar="FOLDER", help="Save the model, with those settings.")
@output_options
@model_options
def audit(
    source: ModelSource,
    queries: QueryOptions,
    temperature: float,
    max_tv: float | None,
    max_quantile_tv: float | None,
    quantile: float,
    output: str | None,
    style: Style,
) -> None:
    """Measure a backend's error and speed against the dense model.

    FILE is a vector file or a saved index. The report gives the draws' mean and worst total variation, the search's
    additive error, the envelope's excess, recall, the speed-up over NumPy, and the queries that repay the build.
    """
    if max_tv is not None and queries.path is None:
        raise InputError("--max-tv needs --queries: settings hold only for queries like those they were chosen on")
    if max_quantile_tv is not None and max_tv is None:
        raise InputError("--max-quantile-tv needs --max-tv")
    if not 0 < temperature < np.inf:
        raise InputError(f"--temperature must be a finite number above 0, not {temperature}")
    if output is not None:
        require_replaceable(as_folder(output))
        source = dataclasses.replace(source, verify=True)  # saving would give damaged files valid checksums
    given = None if queries.path is None else source.queries(queries)
    if not isinstance(model := source.open(), LogLinear):
        raise InputError(f"{source.path} holds a GumbelMIPS, which has no audit; see `softdraw check`")
    thetas = _stand_ins(model) if given is None else given
    if max_tv is not None:
        model = model.tuned(thetas, max_tv, temperature=temperature, max_quantile_tv=max_quantile_tv, quantile=quantile)
    report = model.audit(thetas, temperature=temperature)
    if output is not None:
        model.save(output)
    facts = {
        "backend": model.backend,
        "guarantee": model.guarantee,
        "settings": current_rows(model).settings or {},
        "queries": queries.path or "random items",
        "n_queries": len(thetas),
    }
    write_facts(facts | dataclasses.asdict(report), style)


def _stand_ins(model: LogLinear) -> Float64:
    catalogue = current_rows(model).catalogue
    positions = np.random.default_rng(0).integers(len(model), size=_N_STAND_INS * _ITEMS_A_STAND_IN)
    rows = catalogue.features_of(catalogue.rows_at(positions))
    return like_queries(rows.reshape(_N_STAND_INS, _ITEMS_A_STAND_IN, model.width))
