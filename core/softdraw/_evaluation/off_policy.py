"""The value of one policy, estimated from the log of another."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.labels import labels_of
from softdraw._base.results import Estimate
from softdraw._base.types import Array, Float64
from softdraw._base.validate import as_non_negative, as_real

_FEW_EFFECTIVE = 100
_FALSE_ALARM_RATE = 1e-9
# Probabilities that share one estimate of Z share its error, up to 2% by default, which no length of log averages out.
_MOST_IMBALANCE = 0.1
_TO_GO_ON = "check_weights=False goes on regardless"
# A probability that was computed in float32 may pass 1 by this much.
_ROUNDING = 1e-6
# Its square is still finite.
_LARGEST_WEIGHT = 1e100


@dataclass(frozen=True)
class OffPolicyValue:
    """What `off_policy_value` returns.

    Attributes
    ----------
    value
        The target policy's mean reward for a request, summed over the slots of its slate.
    stderr
        Its standard error, with requests as the independent units. If a mean weight is over three of its own standard
        errors from 1, it is widened until two of them cover what the excess could earn. It leaves out `clip`'s bias.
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
    check_weights: bool = True,
) -> OffPolicyValue:
    """Estimate the mean reward that a target policy would have earned on n logged requests.

    With weights w = `target_prob` / `logged_prob`, each slot adds Σ w·r / n to the value for "ips", and Σ w·r / Σ w for
    "snips". A log that cannot support the estimate is refused, which is so if in any slot:

    - The mean weight before clipping is clearly over 0.1 from 1. It is 1 in expectation if the probabilities are right
      and the logging policy gives a chance to all that the target can show, which one with `top_k` does not.
    - The effective sample size is under 100, where the standard error would be too low.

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
        `position_prob` returns. Log-probabilities are refused, and so is an `Estimate` with `served=False`.
    estimator
        "ips", inverse propensity scoring, is unbiased. "snips" normalises the weights in each slot, for a bias of order
        1 / n and usually a smaller error.
    clip
        The largest weight, at least 1. It lowers the error, and adds a bias that `stderr` does not show.
    check_weights
        False skips both checks and the widening of `stderr`. It gives the plain formulas, whose value and standard
        error may then be far off.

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
    _require_one_order({"rewards": rewards, "logged_prob": logged_prob, "target_prob": target_prob})
    earned = _finite(rewards, "rewards")
    if len(earned) < 2 or not earned.size:
        raise InputError(f"rewards has shape {earned.shape}, but a standard error needs at least 2 requests and 1 slot")
    logged = _probabilities(logged_prob, "logged_prob", earned.shape)
    target = _probabilities(target_prob, "target_prob", earned.shape)
    _refuse(logged == 0, logged, "logged_prob", "but what was shown cannot have been impossible")
    with np.errstate(over="ignore"):
        unclipped = target / logged
    weights = np.minimum(unclipped, np.inf if clip is None else clip)
    _refuse(weights > _LARGEST_WEIGHT, logged, "logged_prob", "which gives a weight above 1e100; set clip")

    by_slot = len(earned), -1
    earned = earned.reshape(by_slot)
    weights = weights.reshape(by_slot)
    # False for padding, and wherever else both policies were sure to show what was shown.
    by_chance = ((logged < 1) | (target < 1)).reshape(by_slot)
    normalised = _normalised(weights, by_chance)
    terms = weights * earned if estimator == "ips" else _linearised(earned, normalised, by_chance)
    totals = terms.sum(axis=1)
    stderr = float(totals.std(ddof=1) / np.sqrt(len(totals)))
    if check_weights:
        bias = _checked_imbalance(np.minimum(unclipped, _LARGEST_WEIGHT).reshape(by_slot), earned, by_chance)
        _require_effective_sample(normalised, by_chance)
        stderr = math.hypot(stderr, bias / 2)
    return OffPolicyValue(float(totals.mean()), stderr, float(_effective_sizes(normalised).min()))


def _require_one_order(columns: dict[str, object]) -> None:
    """The arguments go by place, so pandas objects must not have their shared labels in different orders."""
    labelled = [(name, labels_of(values)) for name, values in columns.items() if labels_of(values) is not None]
    for (first, first_labels), (second, labels) in itertools.combinations(labelled, 2):
        if not labels.equals(first_labels) and labels.isin(first_labels).all():
            raise InputError(
                f"{first} and {second} have the same labels in different orders: take them from one frame, or pass "
                f"{second}.reindex({first}.index)"
            )


def _checked_imbalance(weights: Float64, rewards: Float64, by_chance: Array) -> float:
    """Return how far the value may be off because mean weights are not 1. Refuse one that is clearly far from it."""
    n_requests, n_slots = weights.shape
    bias = 0.0
    for slot in range(n_slots):
        own = weights[by_chance[:, slot], slot]
        if len(own) < 2:
            continue
        mean = own.mean()
        if abs(mean - 1) > _MOST_IMBALANCE + _chance_deviation(own, _FALSE_ALARM_RATE / n_slots):
            cause = (
                "the target shows what the log never or hardly ever does, as after top_k or a filter"
                if mean < 1
                else "logged_prob is lower than the chances that the log was drawn with"
            )
            raise InputError(
                f"the mean weight{_in_slot(slot, n_slots)} is {mean:.3g}, not 1: {cause}, or the probabilities need a "
                f"smaller rtol; {_TO_GO_ON}"
            )
        # The share of the target that the weights miss, or count twice, may earn anything that the slot does.
        share = max(abs(mean - 1) - 3 * own.std(ddof=1) / math.sqrt(len(own)), 0)
        reward_range = rewards[:, slot].max(initial=0) - rewards[:, slot].min(initial=0)
        bias += share * reward_range * len(own) / n_requests
    return bias


def _chance_deviation(weights: Float64, rate: float) -> float:
    """Return how far chance takes the mean of `weights` from its expectation, in all but a share `rate` of logs.

    This is the empirical Bernstein bound, with the largest weight for the range. Unlike a count of standard errors, it
    allows for skew: heavy-tailed weights are mostly below their mean, and then look steadier than they are.
    """
    log_odds = math.log(4 / rate)
    from_spread = math.sqrt(2 * weights.var(ddof=1) * log_odds / len(weights))
    from_range = 7 * max(float(weights.max()), 1.0) * log_odds / (3 * (len(weights) - 1))
    return from_spread + from_range


def _require_effective_sample(normalised: Float64, by_chance: Array) -> None:
    """Refuse a slot whose error rests on a few weights. Padding must neither hide that, nor be mistaken for it."""
    weights = np.where(by_chance, normalised, 0)
    sizes = _effective_sizes(weights)
    # A slot that is seldom filled has few weights too, but they count for less than the requests that left it empty.
    weights_matter = np.square(weights).sum(axis=0) >= (~by_chance).sum(axis=0)
    too_few = weights_matter & (sizes < _FEW_EFFECTIVE)
    if too_few.any():
        slot = int(np.where(too_few, sizes, np.inf).argmin())
        n_filled = by_chance[:, slot].sum()
        raise InputError(
            f"the effective sample size{_in_slot(slot, len(sizes))} is {sizes[slot]:.1f} of {n_filled:,} "
            f"requests, and a sound standard error needs {_FEW_EFFECTIVE}: log more, explore more, or weight slates by "
            f"position_prob; {_TO_GO_ON}"
        )


def _effective_sizes(normalised: Float64) -> Float64:
    """Return (Σ w)² / Σ w² for each slot, or 0 if its weights are all 0. Otherwise Σ w² is at least 1."""
    return np.asarray(normalised.sum(axis=0) ** 2 / np.maximum(np.square(normalised).sum(axis=0), 1))


def _in_slot(slot: int, n_slots: int) -> str:
    return f" in slot {slot}" if n_slots > 1 else ""


def _normalised(weights: Float64, by_chance: Array) -> Float64:
    """Scale each slot's `by_chance` weights to a mean of 1, unless all are 0. The others are 1 already."""
    sums = weights.sum(axis=0, where=by_chance)
    return np.where(by_chance, weights / np.where(sums > 0, sums, 1) * by_chance.sum(axis=0), 1.0)


def _linearised(rewards: Float64, normalised: Float64, by_chance: Array) -> Float64:
    """Return terms whose mean is the self-normalised value, and whose spread is its error by the delta method."""
    if (unseen := by_chance.any(axis=0) & ~normalised.any(axis=0, where=by_chance)).any():
        where = _in_slot(int(unseen.argmax()), rewards.shape[1])
        raise InputError(f"target_prob is 0 for all that was shown{where}, so the log says nothing about the target")
    means = (normalised * rewards).sum(axis=0, where=by_chance) / np.maximum(by_chance.sum(axis=0), 1)
    return np.asarray(means + normalised * (rewards - means))


def _finite(values: ArrayLike, name: str) -> Float64:
    array = _table(values, name)
    _refuse(~np.isfinite(array), array, name, "not a finite number; an empty slot has reward 0")
    return array


def _probabilities(values: ArrayLike | Estimate, name: str, shape: tuple[int, ...]) -> Float64:
    if isinstance(values, Estimate) and not values.served:
        raise InputError(
            f"{name} has served=False: it describes the softmax, which its model's draws do not follow; use a model "
            "whose guarantee is exact or certified"
        )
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
