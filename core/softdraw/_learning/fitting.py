"""Maximum likelihood and MAP estimates of θ, by a trust-region method on weighted samples."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError, SoftdrawError
from softdraw._base.progress import progress
from softdraw._base.seeds import generator
from softdraw._base.threads import blas_threads
from softdraw._base.types import Float64, Ids, Int64
from softdraw._base.validate import as_count, as_non_negative, as_queries
from softdraw._gumbel.model import GumbelMIPS
from softdraw._learning.ascent import LBFGS, LocalModel
from softdraw._learning.posterior import Posterior
from softdraw._learning.sources import RowSource, source_for
from softdraw._loglinear.model import LogLinear

# In nats: how far one ascent may raise a sampled row's logit above the mean logit.
_FIRST_RADIUS = 4.0
_LEAST_RADIUS = 0.5
_GREATEST_RADIUS = 1e6
_MOST_STEPS = 5000
# In nats for each observation.
_LOOSEST_DEFAULT_TOL = 0.005
_LEAST_TOL = 1e-12


@dataclass(frozen=True, eq=False)
class FitResult:
    """What `fit` found.

    Attributes
    ----------
    theta
        Shape (d,).
    log_posterior
        An estimate of mean log P(observed) − l2/2·|θ|² at `theta`: the last entry of `history`. With a
        `GumbelMIPS`, whose estimate would be too high, it is computed in full.
    history
        That estimate at the initial θ and after each step. It runs high between two queries, and a fresh sample
        corrects it. An ascent that was taken back counts as one step.
    n_queries
        How often the model was asked for a sample. One sample serves several steps.
    converged
        Whether the stopping rule was met. It is false only if `max_steps` was given, and ran out.
    approximate
        True for a `GumbelMIPS`. Its fit converges on the log posterior that the stored noise and the search describe,
        whose maximum is about d / (2·k·t) nats from the true one with exact search, whatever `tol`.

    Examples
    --------
    >>> result = softdraw.fit(softdraw.LogLinear(np.eye(3)), [0, 2, 2, 2], seed=0)
    >>> result.theta.shape, result.converged
    ((3,), True)
    """

    theta: Float64
    log_posterior: float
    history: Float64
    n_queries: int
    converged: bool
    approximate: bool = False


def fit(
    model: LogLinear | GumbelMIPS,
    observed_ids: Ids,
    l2: float | None = None,
    seed: int | np.random.Generator | None = None,
    *,
    tol: float | None = None,
    max_steps: int | None = None,
    initial: ArrayLike | None = None,
) -> FitResult:
    """Maximise mean log P(observed) − l2/2·|θ|² (Mussmann and Ermon, 2016, equations 4 and 5, with a Gaussian prior).

    It asks the model for a weighted sample of rows, takes a few L-BFGS steps on the log posterior that the sample
    describes, and asks again. Samples grow when their noise starts to hide the gains. The rule for stopping is
    statistical, not a proof: a fresh sample must show less than `tol` still to gain.

    Parameters
    ----------
    model
        Of any backend. A `GumbelMIPS` gives the paper's approximate method, and a result marked `approximate`.
    observed_ids
        Shape (n,). An id counts as often as it appears.
    l2
        The prior's precision, for each observation. The default, 1 / n, is the prior N(0, I) whatever n. With 0 the
        likelihood may have no finite maximum; θ is then one whose likelihood is within `tol` of the supremum.
    seed
        An int, a NumPy Generator, or None for fresh entropy.
    tol
        In nats for each observation. The default is d / (4n), half of what n observations lose by their own noise, but
        at most 0.005. For a `GumbelMIPS`, which cannot come so close, it is 0.005.
    max_steps
        Stop after so many steps, with `converged` false and a `RuntimeWarning`. Without it, a fit that has not
        converged in 5,000 steps raises a `SoftdrawError`.
    initial
        The θ to start from, shape (d,). The default is 0.

    Examples
    --------
    >>> result = softdraw.fit(softdraw.LogLinear(np.eye(3)), [0, 2, 2, 2], seed=0)
    >>> result.theta.argsort()
    array([1, 0, 2])
    """
    source = source_for(model, generator(seed, "fit"))
    is_approximate = isinstance(model, GumbelMIPS)
    observed = _observed_rows(source, observed_ids)
    l2 = 1 / observed.size if l2 is None else as_non_negative(l2, "l2")
    if tol is None:
        tol = _LOOSEST_DEFAULT_TOL if is_approximate else min(source.width / (4 * observed.size), _LOOSEST_DEFAULT_TOL)
    elif (tol := as_non_negative(tol, "tol")) < _LEAST_TOL:
        raise InputError(f"tol must be at least {_LEAST_TOL:g}, not {tol!r}")
    most_steps = _MOST_STEPS if max_steps is None else as_count(max_steps, "max_steps")
    start, single = as_queries(np.zeros(source.width) if initial is None else initial, source.width, "initial")
    if not single:
        raise InputError(f"initial must have shape ({source.width},), not {start.shape}")
    posterior = Posterior(source, observed, l2, tol)
    with blas_threads(source.threads):
        result = _maximise(source, posterior, start[0], tol, most_steps)
        if is_approximate:
            result.history[-1] = posterior.exact_value(result.theta)
            result = replace(result, log_posterior=float(result.history[-1]), approximate=True)
    if not result.converged and max_steps is None:
        remedy = "use a LogLinear, or raise l2" if is_approximate else "raise l2 or tol"
        raise SoftdrawError(f"fit did not converge in {most_steps:,} steps; {remedy}; max_steps returns the θ so far")
    if not result.converged:
        warnings.warn(f"fit did not converge in {max_steps} steps; raise max_steps, tol or l2", RuntimeWarning, 2)
    elif l2 == 0 and posterior.seems_separable(min(2 * tol, 0.05)):
        message = "the observed items take nearly all the probability, so the likelihood may have no finite maximum"
        warnings.warn(f"{message}; use l2 > 0", RuntimeWarning, 2)
    return result


def _observed_rows(source: RowSource, observed_ids: Ids) -> Int64:
    rows = source.rows_of(observed_ids, "observed_ids")
    if rows.ndim > 1 or rows.size == 0:
        raise InputError(f"observed_ids must be a flat list of at least one id, not of shape {rows.shape}")
    return rows


def _maximise(source: RowSource, posterior: Posterior, theta: Float64, tol: float, max_steps: int) -> FitResult:
    optimiser = LBFGS(posterior.scales(), tol)
    radius = _FIRST_RADIUS
    sample = source.sample(theta)
    n_queries = 1
    current = posterior.near(theta, sample)
    history = [current.value]
    was_rejected = False
    ascent = optimiser.ascend(current, radius, max_steps)
    with progress(range(0), "fitting", total=math.inf, unit=" steps") as bar:
        while not ascent.converged and len(history) <= max_steps:
            n_before = len(history)
            next_sample = source.sample(ascent.theta)
            n_queries += 1
            proposed = posterior.near(ascent.theta, next_sample)
            is_rejected = proposed.value < current.value - 3 * math.hypot(current.error, proposed.error) - tol
            if is_rejected:
                if was_rejected:
                    # A shorter step failed too. The old sample may have missed mass, which makes every step look bad.
                    source.refine(ascent.gain / tol)
                    sample = source.sample(current.theta)
                    n_queries += 1
                # The heavy rows that the step exposed are now kept, so even the old sample gives a better model.
                current = posterior.near(current.theta, sample)
                radius = max(ascent.rise / 2, _LEAST_RADIUS)
            else:
                realised = _realised_gain(current, proposed)
                if realised < ascent.gain / 4:
                    source.refine(ascent.gain / tol)
                elif ascent.hit_radius and realised > ascent.gain / 2:
                    radius = min(2 * radius, _GREATEST_RADIUS)
                history += [current.value + gain for gain in ascent.gains[1:-1]][: max_steps - len(history)]
                current = proposed
                sample = next_sample
            was_rejected = is_rejected
            history.append(current.value)
            ascent = optimiser.ascend(current, radius, max_steps + 1 - len(history))
            bar.set_postfix_str(f"log posterior {current.value:.4f}", refresh=False)
            bar.update(len(history) - n_before)
    return FitResult(current.theta, current.value, np.array(history), n_queries, ascent.converged)


def _realised_gain(current: LocalModel, proposed: LocalModel) -> float:
    """Judge a short ascent by one sample at both ends, whose errors cancel, and a long one by a sample at each."""
    paired = proposed.value - proposed.value_at(current.theta)
    return max(paired, proposed.value - current.value - 2 * math.hypot(current.error, proposed.error))
