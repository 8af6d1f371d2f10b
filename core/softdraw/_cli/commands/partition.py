"""`softdraw partition`."""

from collections.abc import Callable
from typing import Any

import click
import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.ids import as_ids
from softdraw._base.results import Estimate
from softdraw._cli.model_options import ListCommand
from softdraw._cli.output import Style, as_id_type, id_type, output_options, write_rows
from softdraw._cli.query_options import QueryInputs, query_input_options
from softdraw._gumbel.model import GumbelMIPS


@click.command(cls=ListCommand)
@click.option("--rtol", type=click.FloatRange(min=0), help="The relative error of Z; 0 is exact.  [default: 0.02]")
@click.option(
    "--seed", type=click.IntRange(min=0), metavar="N", help="Repeats the whole run.  [default: fresh entropy]"
)
@output_options
@query_input_options
def partition(ask: Callable[[], QueryInputs], rtol: float | None, seed: int | None, style: Style) -> None:
    """Estimate log Z, the log of the sum of exp((query . row + bias) / temperature), with its standard error.

    FILE is a vector file or a saved index, and comes before --like.
    """
    inputs = ask()
    if isinstance(model := inputs.model, GumbelMIPS):
        if rtol is not None:
            raise InputError("--rtol does not apply to a GumbelMIPS, whose error was set when it was built")
        inverse = model.inverse_partition(inputs.thetas, seed, **inputs.conditions)
        if not np.all((np.finfo(float).tiny <= inverse.value) & (inverse.value < np.inf)):
            raise InputError("a GumbelMIPS estimates 1/Z, which is beyond float64 here; build without --gumbel")
        estimate = Estimate(-np.log(inverse.value), inverse.stderr / inverse.value, inverse.guarantee)
    else:
        given: dict[str, Any] = inputs.conditions | ({} if rtol is None else {"rtol": rtol})
        estimate = model.log_partition(inputs.thetas, seed=seed, **given)
    constants: dict[str, object] = {"guarantee": estimate.guarantee}
    if style != "table":
        constants["version"] = estimate.version
    labels = as_ids(inputs.labels)
    columns = as_id_type(labels, id_type([labels], style)), np.asarray(estimate.value), np.asarray(estimate.stderr)
    rows = ((*row, *constants.values()) for row in zip(*columns, strict=True))
    write_rows(["query", "log_partition", "stderr", *constants], rows, style)
