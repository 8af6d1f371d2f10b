"""`off_policy_value`, against its formulas and against policies whose value is known."""

import dataclasses
import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import softdraw
from softdraw import off_policy_value
from support.models import build, catalogue, logits_of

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
    logged = random.uniform(0.2, 0.5, shape)
    weights = random.uniform(0.2, 1.8, shape)
    return random.random(shape), logged, logged * weights / weights.mean(axis=0)


def heavy_tailed(tail, size, random):
    """Return the rewards and weights of a sound log. The target's value is 0.5, earned where weights are largest."""
    kind, parameter = tail
    if kind == "lognormal":  # the target moves a normal distribution by the parameter
        shown = random.standard_normal(size)
        return shown > parameter, np.exp(parameter * shown - parameter**2 / 2)
    shown = random.random(size)
    power = 1 - 1 / parameter
    return shown**power < 0.5, power * shown ** (power - 1)


def from_weights(rewards, weights, **options):
    logged = np.full(weights.shape, 1e-12)
    return off_policy_value(rewards, logged, logged * weights, **options)


def value_or_refusal(rewards, weights):
    try:
        return from_weights(rewards, weights)
    except softdraw.SoftdrawError as refusal:
        return str(refusal)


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
    found = off_policy_value(real, np.where(real, logged / 50, 1), np.where(real, target, 1), check_weights=False)
    assert (found.value, found.stderr) == pytest.approx((real.sum(axis=1).mean(), stats.sem(real.sum(axis=1))))


def test_it_takes_a_models_estimates_and_refuses_their_logs():
    model, thetas = softdraw.LogLinear(np.eye(4), seed=0), np.log(np.tile(LOGGING, (200, 1)))
    policy = {"exclude": [[0, 1, 2], []] * 100, "short": "pad"}
    draws = model.sample(thetas, 2, replace=False, propensities=True, seed=0, **policy)
    logged, rewards = model.position_prob(thetas, draws.ids, **policy), draws.ids == 3
    found = off_policy_value(rewards, logged, logged)
    assert (found.value, found.effective_sample_size) == pytest.approx((rewards.sum() / 200, 200))
    with pytest.raises(softdraw.SoftdrawError, match=r"logged_prob\[1, 0\] is -.*looks like a log-probability"):
        off_policy_value(rewards, draws.log_prob, logged)


@pytest.mark.parametrize("name", ["logged_prob", "target_prob"])
def test_probabilities_that_the_draws_do_not_follow_are_refused(name):
    features = np.random.default_rng(0).standard_normal((200, 4))
    unserved = softdraw.LogLinear(features, backend="hskm", seed=0).position_prob(
        np.zeros((200, 4)), np.arange(200)[:, None], seed=0
    )
    chances = {"logged_prob": unserved.value, "target_prob": unserved.value} | {name: unserved}
    with pytest.raises(softdraw.SoftdrawError, match=f"{name} has served=False"):
        off_policy_value(np.ones((200, 1)), **chances)


def truncated_log(size, **truncation):
    """Return a truncated policy's log with the whole softmax as its target, and that target's true value."""
    features = np.random.default_rng(0).standard_normal((2000, 8), dtype=np.float32)
    theta = np.eye(8)[0]
    whole = special.softmax(features @ theta)
    appeal = (features[:, 0] > 0).astype(float)
    model = softdraw.LogLinear(features, seed=0)
    shown = model.sample(theta, size, seed=0, **truncation).ids
    logged = np.exp(model.log_prob(theta, shown, rtol=0, **truncation).value)
    return (appeal[shown], logged, whole[shown]), whole @ appeal


@pytest.mark.parametrize("clip", [None, 1])
@pytest.mark.parametrize("estimator", ["ips", "snips"])
def test_a_target_that_shows_what_the_log_cannot_is_refused(estimator, clip):
    log, _ = truncated_log(200, top_k=50)
    with pytest.raises(softdraw.SoftdrawError, match=r"mean weight is 0\.1\d*, not 1: .*top_k.*check_weights=False"):
        off_policy_value(*log, estimator, clip=clip)


def test_the_user_may_go_on_regardless():
    log, _ = truncated_log(200, top_k=50)
    assert off_policy_value(*log, check_weights=False).value == pytest.approx(1)


@pytest.mark.parametrize("estimator", ["ips", "snips"])
def test_a_small_gap_in_the_log_widens_the_error(estimator):
    """The false-alarm rate is under 1e-9. The plain standard error of "snips" is rejected."""
    log, truth = truncated_log(100_000, top_p=0.95)
    found = off_policy_value(*log, estimator)
    assert abs(found.value - truth) < 6.2 * found.stderr < 0.2
    plain = off_policy_value(*log, check_weights=False)
    assert abs(plain.value - truth) > 6.2 * plain.stderr


@pytest.mark.parametrize(("factor", "cause"), [(0.5, "never or hardly ever"), (2, "logged_prob is lower")])
def test_one_bad_slot_is_named_however_much_of_it_is_padding(factor, cause):
    rewards, logged, target = made_up((40_000, 3))
    logged[:, 2] /= factor
    empty = np.arange(40_000) % 20 > 0
    rewards[empty, 2] = 0
    logged[empty, 2] = target[empty, 2] = 1
    with pytest.raises(softdraw.SoftdrawError, match=f"mean weight in slot 2 .*{cause}"):
        off_policy_value(rewards, logged, target)


def test_the_error_of_one_estimated_z_is_not_taken_for_a_gap():
    """With one query, all of a policy's probabilities share that error. It shows in the standard error instead."""
    features, _, queries = catalogue("peaked")
    model = build(features, seed=0)
    shown = model.sample(queries[0], 200_000, seed=0).ids
    logits = logits_of(features, queries[0])[shown]
    chances = [np.exp(logits - model.log_partition(queries[0], seed=seed).value) for seed in range(6)]
    for logged, target in itertools.pairwise(chances):
        found = off_policy_value(np.ones(len(shown)), logged, target, "ips")
        assert 0 < abs(found.value - 1) < 6.2 * found.stderr


def test_clipping_is_not_taken_for_a_gap():
    rewards, weights = heavy_tailed(("lognormal", 2), 100_000, np.random.default_rng(0))
    assert np.minimum(weights, 2).mean() < 0.5
    found = from_weights(rewards, weights, clip=2)
    assert found.value == pytest.approx(np.average(rewards, weights=np.minimum(weights, 2)))


@pytest.mark.parametrize("tail", [("lognormal", 1), ("lognormal", 2), ("Pareto", 2), ("Pareto", 1.5)])
def test_heavy_tails_are_not_taken_for_a_gap(tail):
    """The false-alarm rate is 1e-9 a slot, if the weights do not pass the largest seen. A halved target is refused."""
    random = np.random.default_rng(0)
    for size in (300, 3000):
        outcomes = [value_or_refusal(*heavy_tailed(tail, (size, 3), random)) for _ in range(100)]
        assert not [outcome for outcome in outcomes if "mean weight" in str(outcome)]
    rewards, weights = heavy_tailed(tail, 100_000, random)
    assert "mean weight" in value_or_refusal(rewards, np.minimum(weights, 100) / 2)


def test_a_log_that_missed_its_largest_weights_is_refused_or_says_so_in_its_error():
    """6.2 standard errors is a normal error's false-alarm rate of 1e-9. The plain standard error is rejected."""
    random = np.random.default_rng(0)
    logs = [heavy_tailed(("Pareto", 1.2), 10_000, random) for _ in range(300)]
    answered = [found for log in logs if not isinstance(found := value_or_refusal(*log), str)]
    assert max(abs(found.value - 0.5) / found.stderr for found in answered) < 6.2
    plain = [from_weights(*log, check_weights=False) for log in logs]
    assert max(abs(found.value - 0.5) / found.stderr for found in plain) > 6.2


def test_a_small_effective_sample_is_refused():
    rewards, logged, target = made_up(2000)
    logged[0] = 1e-90
    with pytest.raises(softdraw.SoftdrawError, match=r"effective sample size is 1\.0 of 2,000"):
        off_policy_value(rewards, logged, target)
    assert off_policy_value(rewards, logged, target, check_weights=False).value == pytest.approx(rewards[0])
    with pytest.raises(softdraw.SoftdrawError, match=r"effective sample size is 0\.0 of 20 "):
        off_policy_value(rewards[:20], logged[:20], np.zeros(20), "ips")


def test_padding_does_not_hide_a_small_effective_sample():
    rewards, logged, target = (np.pad(column, (0, 99_000), constant_values=1) for column in made_up(1000))
    logged[0] = 1e-9
    with pytest.raises(softdraw.SoftdrawError, match=r"effective sample size is 1\.0 of 1,000"):
        off_policy_value(rewards, logged, target)


@given(seed=st.integers(0, 1000), n_filled=st.integers(0, 1000), estimator=st.sampled_from(["ips", "snips"]))
def test_a_sound_log_is_accepted_however_seldom_a_slot_is_filled(seed, n_filled, estimator):
    shown = np.random.default_rng(seed).choice(len(SLATES), 1000, p=prefixes(LOGGING)[:, 1])
    real = np.arange(1000)[:, None] < [1000, n_filled]
    logged, target = (np.where(real, positions(policy)[shown], 1) for policy in (LOGGING, TARGET))
    log = APPEAL[SLATES[shown]] * real, logged, target
    found = off_policy_value(*log, estimator)
    plain = off_policy_value(*log, estimator, check_weights=False)
    assert (found.value, found.effective_sample_size) == (plain.value, plain.effective_sample_size)
    assert plain.stderr <= found.stderr < 2 * plain.stderr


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
