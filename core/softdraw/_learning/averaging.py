"""The mean of a model's probabilities over many θ."""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.progress import progress
from softdraw._base.results import Estimate
from softdraw._base.seeds import generator
from softdraw._base.threads import blas_threads
from softdraw._base.types import Float64, Ids, Int64
from softdraw._base.validate import as_non_negative, as_queries
from softdraw._gumbel.model import GumbelMIPS, pool_of
from softdraw._learning.sources import source_for
from softdraw._loglinear.model import LogLinear

_THETAS_AT_ONCE = 64
# Each θ of a batch may hold a logit and a weight for every row.
_LOGITS_AT_ONCE = 1 << 24


def model_average(
    model: LogLinear | GumbelMIPS,
    thetas: ArrayLike,
    ids: Ids,
    seed: int | np.random.Generator | None = None,
    *,
    rtol: float = 0.02,
    temperature: float = 1.0,
) -> Estimate:
    """Estimate (1/M) Σ_m P(id | θ_m) for each id (Mussmann and Ermon, 2016, equation 7).

    The standard error is that of the mean over these θ. If they are draws from a posterior, their own Monte Carlo
    error is not in it.

    Parameters
    ----------
    model
        A `LogLinear` gives the guarantee of its `log_prob`. A `GumbelMIPS` is approximate: unbiased over its stored
        noise if its search is exact, and so not bounded by 1. Its relative error stays near 1/√(k·t) however large M.
    thetas
        Shape (M, d).
    ids
        Shape (k,), which the value and the standard error share; or one id, which gives floats.
    seed
        An int, a NumPy Generator, or None for fresh entropy.
    rtol
        The relative standard error wanted for each θ's Z; 0 computes in full. A `GumbelMIPS` has no use for it.
    temperature
        Divides the logits. It must be above 0.

    Examples
    --------
    >>> softdraw.model_average(softdraw.LogLinear(np.eye(2)), [[3, 0], [0, 3]], [0, 1], seed=0).value.round(3)
    array([0.5, 0.5])
    """
    random = generator(seed, "model_average")
    model = copy.copy(model) if isinstance(model, LogLinear) else model  # one version of the catalogue throughout
    source = source_for(model, random)
    rtol = as_non_negative(rtol, "rtol")
    if as_non_negative(temperature, "temperature") == 0:
        raise InputError("temperature must be above 0 here: Z is not defined at temperature 0")
    queries = as_queries(thetas, source.width, "thetas")[0]
    rows = source.rows_of(ids, "ids")
    if not len(queries):
        raise InputError("thetas is empty, so there is nothing to average")
    if rows.ndim > 1:
        raise InputError(f"ids must have shape (k,), not {rows.shape}")
    size = max(1, min(_THETAS_AT_ONCE, _LOGITS_AT_ONCE // source.n_rows))
    batches = [queries[start : start + size] for start in range(0, len(queries), size)]
    if isinstance(model, GumbelMIPS):
        with blas_threads(source.threads):
            sums = _sum_by_noise(model, batches, rows.ravel(), temperature, random)
    else:
        sums = _sum_by_index(model, batches, source.ids_of(rows.ravel()), rtol, temperature, random)
    value, stderr = (np.reshape(part, rows.shape)[()] / len(queries) for part in (sums.value, sums.stderr))
    return Estimate(value, stderr, sums.guarantee, sums.version, sums.served, sums.fingerprint)


def _sum_by_index(
    model: LogLinear, batches: list[Float64], ids: Any, rtol: float, temperature: float, random: np.random.Generator
) -> Estimate:
    total, variance, excess = np.zeros((3, len(ids)))
    for batch in progress(batches, "averaging"):
        logs = model.log_prob(batch, ids, rtol=rtol, temperature=temperature, seed=random)
        # 1/Ẑ is too high by its relative variance, which averaging would not shrink.
        squares = np.square(logs.stderr)
        chances = np.exp(logs.value) / (1 + squares)
        total += chances.sum(axis=0)
        variance += (np.square(chances) * squares).sum(axis=0)
        excess += (chances * squares).sum(axis=0)
    # That variance is itself estimated, on the high side, so the correction counts as an error too.
    return Estimate(total, np.sqrt(variance + excess**2), logs.guarantee, logs.version, logs.served, logs.fingerprint)


def _sum_by_noise(
    model: GumbelMIPS, batches: list[Float64], rows: Int64, temperature: float, random: np.random.Generator
) -> Estimate:
    pool = pool_of(model)
    t = pool_of(model).n_samples
    features = pool.features[rows].astype(np.float64)
    bias = 0.0 if pool.bias is None else pool.bias[rows]
    total = np.zeros(len(rows))
    by_column = np.zeros((pool.n_columns, len(rows)))
    for batch in progress(batches, "averaging"):
        winners = pool_of(model).draw(batch, temperature=temperature, seed=random, purpose="model_average")
        least = winners.maxima.min(axis=1, keepdims=True)
        terms = np.exp(least - winners.maxima)
        factors = np.exp((batch @ features.T + bias) / temperature - least) / t
        total += terms.sum(axis=1) @ factors
        # Terms that share a column share their noise, so deviations are summed by column before they are squared.
        # One term shows no spread, but an exponential variable's variance is half its mean square.
        centred = (terms - terms.mean(axis=1, keepdims=True)) * math.sqrt(t / (t - 1)) if t > 1 else terms / 2**0.5
        deviations = np.zeros((len(batch), pool.n_columns))
        np.put_along_axis(deviations, winners.columns, centred, axis=1)
        by_column += deviations.T @ factors
    return Estimate(total, np.hypot.reduce(by_column, axis=0, initial=0.0), "approximate", fingerprint=pool.fingerprint)
