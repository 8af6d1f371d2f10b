"""`softdraw sample`."""

import warnings
from collections.abc import Callable
from typing import Any

import click
import numpy as np

from softdraw._base.errors import InputError
from softdraw._base.memory import available_bytes, in_units
from softdraw._base.results import Draws
from softdraw._base.types import Array
from softdraw._cli.model_options import ListCommand
from softdraw._cli.output import Style, output_options, write_rows
from softdraw._cli.query_options import QueryInputs, query_input_options
from softdraw._gumbel.model import GumbelMIPS, pool_of
from softdraw._loglinear.model import LogLinear

_BYTES_A_DRAW = 48


@click.command(cls=ListCommand)
@click.option("-n", "--n-samples", type=click.IntRange(min=1), default=1, metavar="N", help="Draws for each query.")
@click.option("--slate", is_flag=True, help="Draw without replacement: an ordered Plackett-Luce slate.")
@click.option("--propensities", is_flag=True, help="Add the probability of each draw.")
@click.option("--rtol", type=click.FloatRange(min=0), help="Their relative error; 0 is exact.  [default: 0.02]")
@click.option("--seed", type=click.IntRange(min=0), metavar="N", help="Seeds the draws.  [default: fresh entropy]")
@output_options
@query_input_options
def sample(
    ask: Callable[[], QueryInputs],
    n_samples: int,
    slate: bool,
    propensities: bool,
    rtol: float | None,
    seed: int | None,
    style: Style,
) -> None:
    """Draw items with probability proportional to exp((query . row + bias) / temperature).

    FILE is a vector file or a saved index, and comes before --like. A few queries on a vector file are answered by
    the dense product, since they would not repay an index.

    \b
    softdraw sample vectors.txt --like king queen -n 10 --temperature 0.2
    softdraw sample index --queries users.npy -n 5 --slate --propensities --json
    """
    if rtol is not None and not propensities:
        raise InputError("--rtol needs --propensities")
    inputs = ask()
    model, thetas = inputs.model, inputs.thetas
    if not slate and (needed := _BYTES_A_DRAW * n_samples * len(thetas)) > available_bytes():
        raise InputError(f"-n {n_samples} needs {in_units(needed)} of memory, which is more than there is")
    if isinstance(model, GumbelMIPS):
        if slate or propensities:
            raise InputError("a GumbelMIPS gives neither slates nor propensities; build without --gumbel")
        if n_samples > pool_of(model).n_samples:
            raise InputError(f"-n is {n_samples}, but this GumbelMIPS was built for {pool_of(model).n_samples} draws")
        draws = model.sample(thetas, seed, **inputs.conditions)
    else:
        draws = model.sample(thetas, n_samples, replace=not slate, seed=seed, **inputs.conditions)
    columns: dict[str, Array] = {"id": draws.ids, "logit": draws.logits}
    constants: dict[str, Any] = {"guarantee": draws.guarantee}
    if propensities and isinstance(model, LogLinear):
        estimated, constants["served"] = _propensities(model, inputs, draws, slate, rtol, seed)
        columns |= estimated
    if style != "table":
        constants["version"] = draws.version
    rows = (
        (label, place, *(column[at, place] for column in columns.values()), *constants.values())
        for at, label in enumerate(inputs.labels)
        for place in range(n_samples)
    )
    write_rows(["query", "slot" if slate else "draw", *columns, *constants], rows, style)


def _propensities(
    model: LogLinear, inputs: QueryInputs, draws: Draws, slate: bool, rtol: float | None, seed: int | None
) -> tuple[dict[str, Array], bool]:
    """Return the columns, and whether they describe the draws as well as the softmax."""
    given = {"replace": not slate, "seed": seed, **inputs.conditions, **({} if rtol is None else {"rtol": rtol})}
    estimate = model.log_prob(inputs.thetas, draws.ids, **given)
    if not estimate.served:
        warnings.warn("these draws are approximate: the probabilities are the softmax's, not theirs", stacklevel=1)
    columns: dict[str, Any] = {
        "probability": np.exp(estimate.value),
        "log_prob": estimate.value,
        "stderr": estimate.stderr,
    }
    if slate:
        columns["prefix_log_prob"] = np.cumsum(estimate.value, axis=1)
    columns["inverse_propensity"] = model.inverse_propensity(inputs.thetas, draws.ids, **given).value
    return columns, estimate.served
