"""The value of one policy, estimated from the log of another."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from softdraw._base.errors import InputError
from softdraw._base.labels import labels_of
from softdraw._base.results import Estimate
from softdraw._base.types import Array, Float64
from softdraw._base.validate import as_non_negative, as_real
from softdraw._evaluation.groups import Groups, as_groups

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
        Its standard error, with requests or their `groups` as the independent units. If a mean weight is over three of
        its own standard errors from 1, it is widened until two of them cover what the excess could earn. It leaves out
        `clip`'s bias.
    effective_sample_size
        (Σ w)² / Σ w², after clipping, in the slot where that is least: n if the policies are equal. With `groups`, each
        w is the sum of a group's weights, so it counts groups.
    mean_weight
        The target's mean weight before clipping, in the slot where that is furthest from 1. Padding is left out.
    difference
        `value` less the baseline policy's value; None without `baseline_prob`.
    difference_stderr
        Its standard error, from the two policies' terms on the same requests, and widened for both mean weights; None
        without `baseline_prob`.
    """

    value: float
    stderr: float
    effective_sample_size: float
    mean_weight: float
    difference: float | None = None
    difference_stderr: float | None = None


class _Weights(NamedTuple):
    """One policy's weights, each of shape (n, k).

    Attributes
    ----------
    name
        The argument that gave its probabilities.
    by_chance
        False for padding, and wherever else both it and the logging policy were sure to show what was shown.
    normalised
        The clipped weights, with each slot's `by_chance` ones scaled to a mean of 1.
    """

    name: str
    by_chance: Array
    unclipped: Float64
    clipped: Float64
    normalised: Float64

    @property
    def policy(self) -> str:
        return self.name.removesuffix("_prob")

    def place(self, slot: int) -> str:
        """Return the words by which an error names a slot of these weights."""
        whose = "" if self.name == "target_prob" else f" of {self.name}"
        return whose + _in_slot(slot, self.by_chance.shape[1])


def off_policy_value(
    rewards: ArrayLike,
    logged_prob: ArrayLike | Estimate,
    target_prob: ArrayLike | Estimate,
    estimator: Literal["snips", "ips"] = "snips",
    *,
    baseline_prob: ArrayLike | Estimate | None = None,
    groups: ArrayLike | None = None,
    clip: float | None = None,
    check_weights: bool = True,
) -> OffPolicyValue:
    """Estimate the mean reward that a target policy would have earned on n logged requests.

    With weights w = `target_prob` / `logged_prob`, each slot adds Σ w·r / n to the value for "ips", and Σ w·r / Σ w for
    "snips". A log that cannot support the estimate is refused, which is so if in any slot:

    - The mean weight before clipping is clearly over 0.1 from 1. It is 1 in expectation if the probabilities are right
      and the logging policy gives a chance to all that the target can show, which one with `top_k` does not.
    - The effective sample size is under 100, where the standard error would be too low. With `groups` it counts groups.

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
    baseline_prob
        A second policy's probabilities, checked and clipped like `target_prob`. The result then has the `difference`
        between the two values, whose error is far smaller than either's if the policies are close. Pass `logged_prob`
        to compare the target with the logging policy.
    groups
        Shape (n,): a label for each request, text or a number, such as its user's id. Requests with one label may
        depend on each other: the standard errors become cluster-robust, and the checks count groups. The value is still
        the mean over requests.
    clip
        The largest weight, at least 1. It lowers the error, and adds a bias that `stderr` does not show.
    check_weights
        False skips both checks and the widening of the errors. It gives the plain formulas, whose value and standard
        error may then be far off.

    Examples
    --------
    >>> clicks, logged, target = [1, 0] * 100, [0.5, 0.5] * 100, [0.8, 0.2] * 100
    >>> found = softdraw.off_policy_value(clicks, logged, target)
    >>> round(found.value, 3), round(found.stderr, 3), round(found.effective_sample_size)
    (0.8, 0.023, 147)

    The gain over the logging policy, where each of 200 users made two requests:

    >>> users = np.arange(400) % 200
    >>> found = softdraw.off_policy_value(clicks * 2, logged * 2, target * 2, baseline_prob=logged * 2, groups=users)
    >>> round(found.difference, 3), round(found.difference_stderr, 3), round(found.mean_weight, 3)
    (0.3, 0.013, 1.0)
    """
    if not isinstance(estimator, str) or estimator not in ("snips", "ips"):
        raise InputError(f'estimator must be "snips" or "ips", not {estimator!r}')
    if clip is not None and as_non_negative(clip, "clip") < 1:
        raise InputError(f"clip is the largest weight, and must be at least 1, not {clip!r}")
    policies = {"target_prob": target_prob}
    if baseline_prob is not None:
        policies["baseline_prob"] = baseline_prob
    _require_one_order({"rewards": rewards, "logged_prob": logged_prob, **policies, "groups": groups})
    earned = _finite(rewards, "rewards")
    if len(earned) < 2 or not earned.size:
        raise InputError(f"rewards has shape {earned.shape}, but a standard error needs at least 2 requests and 1 slot")
    logged = _probabilities(logged_prob, "logged_prob", earned.shape)
    _refuse(logged == 0, logged, "logged_prob", "but what was shown cannot have been impossible")
    weights = [_weights(chances, name, logged, clip) for name, chances in policies.items()]
    units = as_groups(groups, len(earned))

    earned = earned.reshape(len(earned), -1)
    terms = [_request_terms(earned, one, estimator) for one in weights]
    biases = [0.0] * len(weights)
    if check_weights:
        _require_enough_groups(units)
        for at, one in enumerate(weights):
            biases[at] = _checked_imbalance(one, earned, units)
            _require_effective_sample(one, units)

    difference = None
    difference_stderr = None
    if baseline_prob is not None:
        paired = terms[0] - terms[1]
        difference = float(paired.mean())
        # The policies may differ on just what the log missed, so their biases need not cancel.
        difference_stderr = math.hypot(units.stderr(paired), sum(biases) / 2)
    return OffPolicyValue(
        value=float(terms[0].mean()),
        stderr=math.hypot(units.stderr(terms[0]), biases[0] / 2),
        effective_sample_size=float(_effective_sizes(units.sums(weights[0].normalised)).min()),
        mean_weight=_furthest_mean(weights[0]),
        difference=difference,
        difference_stderr=difference_stderr,
    )


def _weights(values: ArrayLike | Estimate, name: str, logged: Float64, clip: float | None) -> _Weights:
    """Check a policy's probabilities, and weight the log by them."""
    chances = _probabilities(values, name, logged.shape)
    with np.errstate(over="ignore"):
        unclipped = chances / logged
    clipped = np.minimum(unclipped, np.inf if clip is None else clip)
    _refuse(clipped > _LARGEST_WEIGHT, logged, "logged_prob", "which gives a weight above 1e100; set clip")
    by_slot = len(logged), -1
    by_chance = ((logged < 1) | (chances < 1)).reshape(by_slot)
    clipped = clipped.reshape(by_slot)
    return _Weights(
        name=name,
        by_chance=by_chance,
        unclipped=np.minimum(unclipped, _LARGEST_WEIGHT).reshape(by_slot),
        clipped=clipped,
        normalised=_normalised(clipped, by_chance),
    )


def _request_terms(rewards: Float64, weights: _Weights, estimator: str) -> Float64:
    """Return a term for each request. Their mean is the policy's value, and their spread gives its error."""
    terms = weights.clipped * rewards if estimator == "ips" else _linearised(rewards, weights)
    return np.asarray(terms.sum(axis=1))


def _furthest_mean(weights: _Weights) -> float:
    """Return the mean weight that is furthest from 1, among the slots that were ever filled."""
    n_filled = weights.by_chance.sum(axis=0)
    sums = weights.unclipped.sum(axis=0, where=weights.by_chance)
    means = np.where(n_filled > 0, sums / np.maximum(n_filled, 1), 1.0)
    return float(means[np.abs(means - 1).argmax()])


def _require_one_order(columns: dict[str, object]) -> None:
    """The arguments go by place, so pandas objects must not have their shared labels in different orders."""
    labelled = [(name, labels_of(values)) for name, values in columns.items() if labels_of(values) is not None]
    for (first, first_labels), (second, labels) in itertools.combinations(labelled, 2):
        if not labels.equals(first_labels) and labels.isin(first_labels).all():
            raise InputError(
                f"{first} and {second} have the same labels in different orders: take them from one frame, or pass "
                f"{second}.reindex({first}.index)"
            )


def _checked_imbalance(weights: _Weights, rewards: Float64, units: Groups) -> float:
    """Return how far the value may be off because mean weights are not 1. Refuse one that is clearly far from it."""
    n_requests, n_slots = rewards.shape
    bias = 0.0
    for slot in range(n_slots):
        is_filled = weights.by_chance[:, slot]
        own = weights.unclipped[is_filled, slot]
        own_units = units.among(is_filled)
        if len(own_units) < 2:
            continue
        mean = own.mean()
        if abs(mean - 1) > _MOST_IMBALANCE + _chance_deviation(own, own_units, _FALSE_ALARM_RATE / n_slots):
            cause = (
                f"the {weights.policy} shows what the log never or hardly ever does, as after top_k or a filter"
                if mean < 1
                else "logged_prob is lower than the chances that the log was drawn with"
            )
            raise InputError(
                f"the mean weight{weights.place(slot)} is {mean:.3g}, not 1: {cause}, or the probabilities need a "
                f"smaller rtol; {_TO_GO_ON}"
            )
        # The share of the policy that the weights miss, or count twice, may earn anything that the slot does.
        share = max(abs(mean - 1) - 3 * own_units.stderr(own), 0)
        reward_range = rewards[:, slot].max(initial=0) - rewards[:, slot].min(initial=0)
        bias += share * reward_range * len(own) / n_requests
    return bias


def _chance_deviation(weights: Float64, units: Groups, rate: float) -> float:
    """Return how far chance takes the mean of `weights` from its expectation, in all but a share `rate` of logs.

    This is the empirical Bernstein bound, with the largest weight of a group for the range. Unlike a count of standard
    errors, it allows for skew: heavy-tailed weights are mostly below their mean, and then look steadier than they are.
    """
    log_odds = math.log(4 / rate)
    from_spread = units.stderr(weights) * math.sqrt(2 * log_odds)
    # A group's weights add up to its size in expectation, so the range is at least that.
    largest = float(max(units.sums(weights).max(), units.sizes.max())) / units.mean_size
    from_range = 7 * largest * log_odds / (3 * (len(units) - 1))
    return from_spread + from_range


def _require_enough_groups(units: Groups) -> None:
    """Refuse a log that a few groups made. The check of each slot misses that if the slots are mostly certain."""
    if units.are_single_requests:
        return
    effective = _effective_sizes(units.sizes.astype(np.float64))
    if effective < _FEW_EFFECTIVE:
        raise InputError(
            f"the log's {len(units):,} groups give an effective sample size of {effective:.1f}, with "
            f"{units.sizes.max():,} requests in the largest, and a sound standard error needs {_FEW_EFFECTIVE}: log "
            f"more groups, or keep fewer requests of the largest; {_TO_GO_ON}"
        )


def _require_effective_sample(weights: _Weights, units: Groups) -> None:
    """Refuse a slot whose error rests on a few weights. Padding must neither hide that, nor be mistaken for it."""
    filled = units.sums(np.where(weights.by_chance, weights.normalised, 0))
    empty = units.sums(~weights.by_chance)
    sizes = _effective_sizes(filled)
    # A slot that is seldom filled has few weights too, but they count for less than the requests that left it empty.
    weights_matter = np.square(filled).sum(axis=0) >= np.square(empty).sum(axis=0)
    too_few = weights_matter & (sizes < _FEW_EFFECTIVE)
    if too_few.any():
        slot = int(np.where(too_few, sizes, np.inf).argmin())
        n_filled = len(units.among(weights.by_chance[:, slot]))
        unit = "requests" if units.are_single_requests else "groups"
        raise InputError(
            f"the effective sample size{weights.place(slot)} is {sizes[slot]:.1f} of {n_filled:,} {unit}, and a sound "
            f"standard error needs {_FEW_EFFECTIVE}: log more, explore more, or weight slates by position_prob; "
            f"{_TO_GO_ON}"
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


def _linearised(rewards: Float64, weights: _Weights) -> Float64:
    """Return terms whose mean is the self-normalised value, and whose spread is its error by the delta method."""
    normalised = weights.normalised
    by_chance = weights.by_chance
    if (unseen := by_chance.any(axis=0) & ~normalised.any(axis=0, where=by_chance)).any():
        where = _in_slot(int(unseen.argmax()), rewards.shape[1])
        raise InputError(
            f"{weights.name} is 0 for all that was shown{where}, so the log says nothing about the {weights.policy}"
        )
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
