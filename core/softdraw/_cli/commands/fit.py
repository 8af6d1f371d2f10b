"""`softdraw fit`."""

from pathlib import Path

import click
import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.types import Array, Float64
from softdraw._base.validate import as_non_negative
from softdraw._cli.file_options import IdFile, id_file_option
from softdraw._cli.model_options import ListCommand, Model, ModelSource, id_list_option, model_options
from softdraw._cli.output import Style, as_id_type, id_type, output_options, write_rows
from softdraw._cli.query_options import listed_ids
from softdraw._gumbel.model import GumbelMIPS, pool_of
from softdraw._learning import fitting
from softdraw._learning.sources import source_for
from softdraw._loglinear.model import LogLinear
from softdraw._registry.discovery import dense_backend
from softdraw._storage.arrays import write_array
from softdraw._storage.failures import naming_failures

# About how many dense passes one fit takes without an index.
_PASSES_A_FIT = 30


@click.command(cls=ListCommand)
@id_list_option("--observed", "The observed items. An id counts as often as it appears.")
@id_file_option("--observed-file", "observed_file", help="A list of ids of more observed items.")
@click.option("--l2", type=float, help="The precision of the Gaussian prior.  [default: 1/n, for n observed items]")
@click.option("-n", "--n-items", type=click.IntRange(min=1), default=20, show_default=True, help="Items to print.")
@click.option("--save-query", metavar="FILE.npy", help="Write the learned query here, for `sample --queries`.")
@click.option(
    "--seed", type=click.IntRange(min=0), metavar="N", help="Repeats the whole run.  [default: fresh entropy]"
)
@output_options
@model_options
def fit(
    source: ModelSource,
    observed: tuple[str, ...],
    observed_file: IdFile | None,
    l2: float | None,
    n_items: int,
    save_query: str | None,
    seed: int | None,
    style: Style,
) -> None:
    """Learn the query that maximises mean log P(observed) - l2/2 |query|^2, and print its likeliest items.

    FILE is a vector file or a saved index, and comes before --observed. The log posterior goes to standard error.

    \b
    softdraw fit vectors.txt --observed violin cello flute oboe
    """
    if not observed and observed_file is None:
        raise InputError("give --observed ID... or --observed-file FILE")
    if l2 is not None:
        as_non_negative(l2, "--l2")
    target = None if save_query is None else _new_file(save_query)
    model = source.open(n_passes=_PASSES_A_FIT)
    ids = listed_ids(model, "--observed", observed, observed_file)
    if not ids:
        raise InputError("--observed-file lists no ids")
    found = fitting.fit(model, ids, l2, seed)
    click.echo(f"log posterior {found.log_posterior:.2f} after {len(found.history) - 1} steps", err=True)
    if target is not None:
        with naming_failures(target):
            write_array(target, found.theta[None])
    best, chances, guarantee = _likeliest(model, found.theta, n_items, seed)
    if found.approximate:
        guarantee = "approximate"
    seen = set(ids)
    shown = as_id_type(best, id_type([model.ids], style))
    rows = ((at + 1, shown[at], chances[at], one in seen, guarantee) for at, one in enumerate(best.tolist()))
    write_rows(["rank", "id", "probability", "observed", "guarantee"], rows, style)


def _new_file(name: str) -> Path:
    """Refuse before the work is done, and never overwrite."""
    path = Path(name).expanduser()
    if path.suffix != ".npy":
        raise InputError(f"--save-query needs a name that ends in .npy, not {name!r}")
    if path.exists() or path.is_symlink():
        raise InputError(f"{name} exists already; remove it or give --save-query another name")
    if not path.parent.is_dir():
        raise InputError(f"--save-query names the folder {path.parent}, which does not exist")
    return path


def _likeliest(model: Model, theta: Float64, count: int, seed: int | None) -> tuple[Array, Float64, str]:
    if isinstance(model, GumbelMIPS):  # which cannot rank
        bias = pool_of(model).bias
        model = LogLinear(model.features, bias=bias, ids=model.ids, backend=dense_backend())
    best = model.top(theta, min(count, source_for(model, np.random.default_rng(0)).n_possible()))
    estimate = model.log_prob(theta, best.ids, seed=seed)
    return best.ids, np.exp(estimate.value), estimate.guarantee
