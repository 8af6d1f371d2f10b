"""The value of one policy, estimated from the log of another."""

import warnings
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.results import Estimate
from softdraw._base.types import Array, Float64
from softdraw._base.validate import as_non_negative, as_real

_FEW_EFFECTIVE = 100
# A probability that was computed in float32 may pass 1 by this much.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class OffPolicyValue:
    """What `off_policy_value` returns.

    Attributes
    ----------
    value
        The target policy's mean reward for a request, summed over the slots of its slate.
    stderr
        Its standard error, with requests as the independent units. It leaves out the bias from `clip`, and takes the
        probabilities as given.
    effective_sample_size
        (Σ w)² / Σ w², after clipping, in the slot where that is least: n if the policies are equal.
    """

    value: float
    stderr: float
    effective_sample_size: float


def off_policy_value(
    rewards: ArrayLike,
    logged_prob: ArrayLike | Estimate,
    target_prob: ArrayLike | Estimate,
    estimator: Literal["snips", "ips"] = "snips",
    *,
    clip: float | None = None,
) -> OffPolicyValue:
    """Estimate the mean reward that a target policy would have earned on n logged requests.

    With weights w = `target_prob` / `logged_prob`, each slot adds Σ w·r / n to the value for "ips", and Σ w·r / Σ w for
    "snips". The logging policy must give a chance to all that the target can show. A warning says when the effective
    sample size is under 100, since the standard error is then unreliable too.

    The kind of probability says what a reward is assumed to depend on, besides the query:

    - Of the whole slate, shape (n,): anything in the slate.
    - Of each prefix, shape (n, k), from `log_prob(..., cumulative=True)`: the items in its slot and those before it.
    - Of each position, shape (n, k), from `position_prob`: only its slot and the item there.

    Give a padded slot reward 0 and probability 1 under both policies. Such certain slots count at face value, and
    "snips" scales only the others' weights to a mean of 1, so padding does not dilute the normalisation.

    Parameters
    ----------
    rewards
        Shape (n,), or (n, k) for slates of k slots.
    logged_prob, target_prob
        The probability of what was shown, under each policy, in the shape of `rewards`: arrays, or `Estimate`s such as
        `position_prob` returns. Log-probabilities are refused.
    estimator
        "ips", inverse propensity scoring, is unbiased. "snips" normalises the weights in each slot, for a bias of order
        1 / n and usually a smaller error.
    clip
        The largest weight, at least 1. It lowers the error, and adds a bias that `stderr` does not show.

    Examples
    --------
    >>> clicks, logged, target = [1, 0] * 100, [0.5, 0.5] * 100, [0.8, 0.2] * 100
    >>> found = softdraw.off_policy_value(clicks, logged, target)
    >>> round(found.value, 3), round(found.stderr, 3), round(found.effective_sample_size)
    (0.8, 0.023, 147)
    """
    if not isinstance(estimator, str) or estimator not in ("snips", "ips"):
        raise InputError(f'estimator must be "snips" or "ips", not {estimator!r}')
    if clip is not None and as_non_negative(clip, "clip") < 1:
        raise InputError(f"clip is the largest weight, and must be at least 1, not {clip!r}")
    earned = _finite(rewards, "rewards")
    if len(earned) < 2 or not earned.size:
        raise InputError(f"rewards has shape {earned.shape}, but a standard error needs at least 2 requests and 1 slot")
    logged = _probabilities(logged_prob, "logged_prob", earned.shape)
    target = _probabilities(target_prob, "target_prob", earned.shape)
    _refuse(logged == 0, logged, "logged_prob", "but what was shown cannot have been impossible")
    with np.errstate(over="ignore"):
        weights = np.minimum(target / logged, np.inf if clip is None else clip)
    _refuse(weights > 1e100, logged, "logged_prob", "which gives a weight above 1e100; set clip")
    if isinstance(logged_prob, Estimate) and not logged_prob.served:
        warnings.warn("logged_prob has served=False: it describes the softmax, not the draws in the log", stacklevel=2)

    earned, weights = earned.reshape(len(earned), -1), weights.reshape(len(earned), -1)
    random = ((logged < 1) | (target < 1)).reshape(earned.shape)
    normalised = _normalised(weights, random)
    terms = weights * earned if estimator == "ips" else _linearised(earned, normalised, random)
    totals, squares = terms.sum(axis=1), np.square(normalised).sum(axis=0)
    effective = float((normalised.sum(axis=0) ** 2 / np.maximum(squares, 1)).min())
    if effective < _FEW_EFFECTIVE:
        warnings.warn(
            f"the effective sample size is {effective:.1f} of {len(totals):,} requests, so neither the value nor its "
            "standard error is reliable: log more, explore more, or weight slates by position_prob",
            stacklevel=2,
        )
    return OffPolicyValue(float(totals.mean()), float(totals.std(ddof=1) / np.sqrt(len(totals))), effective)


def _normalised(weights: Float64, random: Array) -> Float64:
    """Scale each slot's `random` weights to a mean of 1, unless all are 0. The others are 1 already."""
    sums = weights.sum(axis=0, where=random)
    return np.where(random, weights / np.where(sums > 0, sums, 1) * random.sum(axis=0), 1.0)


def _linearised(rewards: Float64, normalised: Float64, random: Array) -> Float64:
    """Return terms whose mean is the self-normalised value, and whose spread is its error by the delta method."""
    if (unseen := random.any(axis=0) & ~normalised.any(axis=0, where=random)).any():
        where = f" in slot {unseen.argmax()}" if rewards.shape[1] > 1 else ""
        raise InputError(f"target_prob is 0 for all that was shown{where}, so the log says nothing about the target")
    means = (normalised * rewards).sum(axis=0, where=random) / np.maximum(random.sum(axis=0), 1)
    return np.asarray(means + normalised * (rewards - means))


def _finite(values: ArrayLike, name: str) -> Float64:
    array = _table(values, name)
    _refuse(~np.isfinite(array), array, name, "not a finite number; an empty slot has reward 0")
    return array


def _probabilities(values: ArrayLike | Estimate, name: str, shape: tuple[int, ...]) -> Float64:
    array = _table(values.value if isinstance(values, Estimate) else values, name)
    if array.shape != shape:
        raise InputError(
            f"{name} has shape {array.shape}, but rewards has {shape}: give a probability for each reward, or sum a "
            "slate's rewards to weight it whole"
        )
    _refuse(np.isnan(array), array, name, "not a probability; an empty slot has probability 1")
    _refuse(array < 0, array, name, "which looks like a log-probability: pass np.exp of the values")
    _refuse(array > 1 + _ROUNDING, array, name, "which is above 1: for an inverse propensity, pass 1 / value")
    return np.minimum(array, 1.0)


def _table(values: ArrayLike, name: str) -> Float64:
    array = as_real(values, name).astype(np.float64)
    if array.ndim not in (1, 2):
        raise InputError(f"{name} must have shape (n,), or (n, k) for slates, not {array.shape}")
    return array


def _refuse(faults: Array, values: Float64, name: str, reason: str) -> None:
    if faults.any():
        place = np.unravel_index(faults.argmax(), faults.shape)
        raise InputError(f"{name}[{', '.join(map(str, place))}] is {values[place]:g}, {reason}")
