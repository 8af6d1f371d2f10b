"""`off_policy_value`, against its formulas and against policies whose value is known."""

import dataclasses
import itertools

import numpy as np
import pytest
from scipy import stats

import softdraw
from softdraw import off_policy_value

LOGGING, TARGET = np.array([0.4, 0.3, 0.2, 0.1]), np.array([0.1, 0.2, 0.3, 0.4])
APPEAL = np.array([0.1, 0.3, 0.5, 0.9])
SLATES = np.array(list(itertools.permutations(range(4), 2)))


def prefixes(policy):
    first, second = policy[SLATES].T
    return np.column_stack([first, first * second / (1 - first)])


def positions(policy):
    whole = prefixes(policy)[:, 1]
    return np.column_stack([np.bincount(items, whole)[items] for items in SLATES.T])


def made_up(shape, seed=0):
    random = np.random.default_rng(seed)
    return random.random(shape), random.uniform(0.2, 0.9, shape), random.uniform(0.1, 0.9, shape)


@pytest.mark.parametrize("clip", [None, 1.5])
def test_the_formulas(clip):
    rewards, logged, target = made_up((400, 3))
    weights = np.minimum(target / logged, clip or np.inf)
    ips, snips = (off_policy_value(rewards, logged, target, name, clip=clip) for name in ("ips", "snips"))
    totals = (weights * rewards).sum(axis=1)
    assert (ips.value, ips.stderr) == pytest.approx((totals.mean(), stats.sem(totals)))
    assert snips.value == pytest.approx(np.average(rewards, axis=0, weights=weights).sum())
    due = (weights.sum(axis=0) ** 2 / (weights**2).sum(axis=0)).min()
    assert [ips.effective_sample_size, snips.effective_sample_size] == pytest.approx([due, due])
    with pytest.raises(dataclasses.FrozenInstanceError):
        ips.value = 0


@pytest.mark.parametrize("estimator", ["ips", "snips"])
@pytest.mark.parametrize("kind", [prefixes, positions])
def test_the_value_and_its_error_are_right_with_padding_and_dependent_slots(kind, estimator):
    """Both checks have a false-alarm rate near 1e-9. They reject unweighted rewards, and an error that is 30% low."""
    random, n_logs, size, filled = np.random.default_rng(0), 400, 2000, 0.7
    truth = filled * 0.5 * prefixes(TARGET)[:, 1] @ APPEAL[SLATES].sum(axis=1)
    found, plain = [], []
    for _ in range(n_logs):
        shown = random.choice(len(SLATES), size, p=prefixes(LOGGING)[:, 1])
        real, attentive = random.random((size, 1)) < filled, random.random((size, 1)) < 0.5
        rewards = APPEAL[SLATES[shown]] * attentive * real
        logged, target = (np.where(real, kind(policy)[shown], 1) for policy in (LOGGING, TARGET))
        found.append(dataclasses.astuple(off_policy_value(rewards, logged, target, estimator)))
        plain.append(rewards.sum(axis=1).mean())
    values, errors, _ = np.transpose(found)
    assert abs(values.mean() - truth) < 6.2 * stats.sem(values)
    assert abs(np.mean(plain) - truth) > 6.2 * stats.sem(plain)
    low, high = stats.chi2.ppf([5e-10, 1 - 5e-10], n_logs - 1) / (n_logs - 1)
    ratio = values.var(ddof=1) / np.mean(errors**2)
    assert low < ratio < high < ratio / 0.7**2


def test_a_slate_is_one_unit_however_many_slots_repeat_it():
    one = off_policy_value(*(log := made_up(400)))
    nine = off_policy_value(*(np.tile(column[:, None], 9) for column in log))
    assert dataclasses.astuple(nine) == pytest.approx((9 * one.value, 9 * one.stderr, one.effective_sample_size))


def test_padding_does_not_dilute_the_normalisation():
    _, logged, target = made_up((400, 3))
    real = np.arange(3) < np.arange(400)[:, None] % 3
    # Every filled slot earns 1, so any policy earns the mean length, however lopsided the weights are.
    found = off_policy_value(real, np.where(real, logged / 50, 1), np.where(real, target, 1))
    assert (found.value, found.stderr) == pytest.approx((real.sum(axis=1).mean(), stats.sem(real.sum(axis=1))))


def test_it_takes_a_models_estimates_and_refuses_their_logs():
    model, thetas = softdraw.LogLinear(np.eye(4)), np.log(np.tile(LOGGING, (200, 1)))
    policy = {"exclude": [[0, 1, 2], []] * 100, "short": "pad"}
    draws = model.sample(thetas, 2, replace=False, propensities=True, seed=0, **policy)
    logged, rewards = model.position_prob(thetas, draws.ids, **policy), draws.ids == 3
    found = off_policy_value(rewards, logged, logged)
    assert (found.value, found.effective_sample_size) == pytest.approx((rewards.sum() / 200, 200))
    with pytest.raises(softdraw.SoftdrawError, match=r"logged_prob\[1, 0\] is -.*looks like a log-probability"):
        off_policy_value(rewards, draws.log_prob, logged)
    with pytest.warns(UserWarning, match="served=False"):
        off_policy_value(rewards, dataclasses.replace(logged, served=False), logged)


def test_it_warns_only_of_a_small_effective_sample(recwarn):
    rewards, logged, target = made_up(2000)
    off_policy_value(rewards, logged, target)
    assert not recwarn
    logged[0] = 1e-90
    with pytest.warns(UserWarning, match="effective sample size is 1.0 of 2,000"):
        assert off_policy_value(rewards, logged, target).value == pytest.approx(rewards[0])
    with pytest.warns(UserWarning, match="effective sample size is 0.0"):
        assert off_policy_value(rewards, logged, 0 * target, "ips").value == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1, np.nan]}, r"rewards\[1\] is nan"),
        ({"rewards": [1]}, "at least 2 requests"),
        ({"rewards": 1}, r"must have shape \(n,\)"),
        ({"rewards": ["a", "b"]}, "real numbers"),
        ({"rewards": [[1, 0], [0, 1]]}, r"logged_prob has shape \(2,\), but rewards has \(2, 2\)"),
        ({"logged_prob": [0.5, 0]}, "cannot have been impossible"),
        ({"logged_prob": [0.5, 1e-320]}, "set clip"),
        ({"logged_prob": [2, 2]}, "inverse propensity"),
        ({"target_prob": [0, -np.inf]}, "log-probability"),
        ({"target_prob": [0.5, np.nan]}, "empty slot has probability 1"),
        ({"target_prob": [0, 0]}, "says nothing about the target"),
        ({"estimator": "dr"}, '"snips" or "ips"'),
        ({"clip": 0.5}, "at least 1"),
        ({"clip": np.nan}, "clip must be"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        off_policy_value(**{"rewards": [1, 0], "logged_prob": [0.5, 0.5], "target_prob": [0.5, 0.5]} | changes)
