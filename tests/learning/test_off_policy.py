"""`off_policy_value`, against its formulas and against policies whose value is known."""

import dataclasses
import itertools

import numpy as np
import pandas as pd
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
        found.append(off_policy_value(rewards, logged, target, estimator))
        plain.append(rewards.sum(axis=1).mean())
    values = np.array([one.value for one in found])
    errors = np.array([one.stderr for one in found])
    assert abs(values.mean() - truth) < 6.2 * stats.sem(values)
    assert abs(np.mean(plain) - truth) > 6.2 * stats.sem(plain)
    low, high = stats.chi2.ppf([5e-10, 1 - 5e-10], n_logs - 1) / (n_logs - 1)
    ratio = values.var(ddof=1) / np.mean(errors**2)
    assert low < ratio < high < ratio / 0.7**2


def test_a_slate_is_one_unit_however_many_slots_repeat_it():
    one = off_policy_value(*(log := made_up(400)))
    nine = off_policy_value(*(np.tile(column[:, None], 9) for column in log))
    assert (nine.value, nine.stderr) == pytest.approx((9 * one.value, 9 * one.stderr))
    assert nine.effective_sample_size == pytest.approx(one.effective_sample_size)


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


@pytest.mark.parametrize("name", ["logged_prob", "target_prob", "baseline_prob"])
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


def test_the_mean_weight_is_the_furthest_slots_before_clipping_and_without_padding():
    rewards, logged, target = made_up((400, 4))
    target *= [1.05, 0.8, 1, 1]
    is_empty = np.arange(400)[:, None] >= [400, 400, 400, 0]
    logged[is_empty] = 1
    target[is_empty] = 1
    padded = (np.pad(column, ((0, 4000), (0, 0)), constant_values=1) for column in (rewards, logged, target))
    found = off_policy_value(*padded, clip=1, check_weights=False)
    assert found.mean_weight == pytest.approx(0.8)
    assert (found.difference, found.difference_stderr) == (None, None)
    assert off_policy_value([1, 0], [1, 1], [1, 1]).mean_weight == 1


def users_log(random, n_users, policies):
    """Return a log of padded slates, each policy's probabilities, and the users, who make 1 to 39 requests each.

    Half of the users are attentive, which is the only way to earn a reward.
    """
    users = np.repeat(np.arange(n_users), random.integers(1, 40, n_users))
    shown = random.choice(len(SLATES), len(users), p=prefixes(LOGGING)[:, 1])
    real = random.random((len(users), 1)) < 0.7
    attentive = random.random((n_users, 1)) < 0.5
    rewards = APPEAL[SLATES[shown]] * attentive[users] * real
    chances = [np.where(real, prefixes(policy)[shown], 1) for policy in (LOGGING, *policies)]
    return rewards, chances, users


def users_value(policy):
    return 0.7 * 0.5 * prefixes(policy)[:, 1] @ APPEAL[SLATES].sum(axis=1)


def coverage(values, errors, truth):
    return np.mean(np.abs(np.subtract(values, truth)) <= 1.96 * np.asarray(errors))


N_LOGS = 400
# Intervals that cover 95% of the time cover less than this with probability under 1e-9.
LEAST_COVERAGE = stats.binom.ppf(1e-9, N_LOGS, 0.95) / N_LOGS


def is_calibrated(values, errors, truth):
    """Say whether the errors are neither too low nor too high. The false-alarm rate is 3e-9."""
    low, high = stats.chi2.ppf([1e-9, 1 - 1e-9], N_LOGS) / N_LOGS
    ratio = np.mean(np.square(np.subtract(values, truth) / errors))
    return low < ratio < high and coverage(values, errors, truth) >= LEAST_COVERAGE


@pytest.mark.parametrize("estimator", ["ips", "snips"])
def test_errors_by_user_cover_the_truth(estimator):
    """The errors that take requests as independent are rejected, for the value and for the difference."""
    random = np.random.default_rng(0)
    mild = np.full(4, 0.25)
    by_user = []
    by_request = []
    for _ in range(N_LOGS):
        rewards, (logged, target), users = users_log(random, 250, [mild])
        by_user.append(off_policy_value(rewards, logged, target, estimator, baseline_prob=logged, groups=users))
        by_request.append(off_policy_value(rewards, logged, target, estimator, baseline_prob=logged))
    grouped = pd.DataFrame(by_user)
    plain = pd.DataFrame(by_request)
    truth = users_value(mild)
    assert grouped.value.equals(plain.value)
    assert is_calibrated(grouped.value, grouped.stderr, truth)
    assert coverage(plain.value, plain.stderr, truth) < LEAST_COVERAGE
    gain = truth - users_value(LOGGING)
    assert is_calibrated(grouped.difference, grouped.difference_stderr, gain)
    assert not is_calibrated(plain.difference, plain.difference_stderr, gain)


@pytest.mark.parametrize("estimator", ["ips", "snips"])
def test_the_paired_error_covers_the_difference_between_close_policies(estimator):
    """The error that takes the two values as independent is rejected."""
    random = np.random.default_rng(0)
    close = np.array([0.11, 0.2, 0.3, 0.39])
    results = []
    unpaired = []
    for _ in range(N_LOGS):
        shown = random.choice(len(SLATES), 2000, p=prefixes(LOGGING)[:, 1])
        rewards = random.random((2000, 2)) < APPEAL[SLATES[shown]]
        logged, target, baseline = (positions(policy)[shown] for policy in (LOGGING, TARGET, close))
        results.append(off_policy_value(rewards, logged, target, estimator, baseline_prob=baseline))
        unpaired.append(np.hypot(results[-1].stderr, off_policy_value(rewards, logged, baseline, estimator).stderr))
    found = pd.DataFrame(results)
    gain = (prefixes(TARGET) - prefixes(close))[:, 1] @ APPEAL[SLATES].sum(axis=1)
    assert is_calibrated(found.difference, found.difference_stderr, gain)
    assert not is_calibrated(found.difference, unpaired, gain)
    assert found.difference_stderr.median() < np.median(unpaired) / 10


def test_the_grouped_formulas():
    rewards, logged, target = made_up(3000)
    users = np.random.default_rng(1).integers(300, size=3000)
    found = off_policy_value(rewards, logged, target, "ips", baseline_prob=logged, groups=users)
    weights = target / logged
    for terms, stderr in [(weights * rewards, found.stderr), ((weights - 1) * rewards, found.difference_stderr)]:
        sums = pd.Series(terms - terms.mean()).groupby(users).sum()
        assert stderr == pytest.approx(np.sqrt(len(sums) * sums.var()) / 3000)
    sums = pd.Series(weights).groupby(users).sum()
    assert found.effective_sample_size == pytest.approx(sums.sum() ** 2 / (sums**2).sum())


@pytest.mark.parametrize(
    "relabel",
    [
        list,
        lambda users: users / 2,
        lambda users: [2**70 + user for user in users.tolist()],
        lambda users: users.astype(str),
        lambda users: users.astype(str).tolist(),
        lambda users: users.astype("datetime64[D]"),
        lambda users: pd.Series(users, dtype="Int64"),
        lambda users: pd.Series(users.astype(str), dtype="category"),
    ],
)
def test_labels_of_any_kind_give_the_same_groups(relabel):
    log = made_up(1000)
    users = np.random.default_rng(1).integers(300, size=1000)
    found = off_policy_value(*log, groups=relabel(users))
    assert dataclasses.asdict(found) == pytest.approx(dataclasses.asdict(off_policy_value(*log, groups=users)))


def test_users_who_are_shown_one_slate_throughout_raise_no_false_alarm():
    """The false-alarm rate is 1e-9 a log. The check that takes requests as independent refuses some of these logs."""
    random = np.random.default_rng(0)
    users = np.repeat(np.arange(200), 200)
    refusals = []
    for _ in range(30):
        weights = random.choice([0.2, 1.8], 200)[users]
        found = from_weights(weights > 1, weights, groups=users)
        assert found.stderr < 2 * from_weights(weights > 1, weights, groups=users, check_weights=False).stderr
        refusals.append("mean weight" in str(value_or_refusal(weights > 1, weights)))
    assert any(refusals)


def test_a_gap_in_the_log_is_still_refused_with_groups():
    log, _ = truncated_log(2000, top_k=50)
    with pytest.raises(softdraw.SoftdrawError, match=r"mean weight is 0\.1"):
        off_policy_value(*log, groups=np.arange(2000) // 4)


@pytest.mark.parametrize("filled", [1, 0.2, 0])
@pytest.mark.parametrize("users", [np.arange(5000) % 5, np.minimum(np.arange(5000), 2500)], ids=["five", "one huge"])
def test_a_log_that_a_few_users_made_is_refused_however_it_is_padded(users, filled):
    rewards, logged, target = made_up(5000)
    real = np.random.default_rng(1).random(5000) < filled
    log = rewards * real, np.where(real, logged, 1), np.where(real, target, 1)
    assert off_policy_value(*log).effective_sample_size > 100
    with pytest.raises(softdraw.SoftdrawError, match=r"groups give an effective sample size of [45]\.0"):
        off_policy_value(*log, groups=users)
    assert off_policy_value(*log, groups=users, check_weights=False).effective_sample_size < 5.1


def test_weight_that_a_few_users_hold_is_refused():
    users = np.arange(20_000) // 100
    weights = np.where(users < 10, 20.0, 0.0)
    assert from_weights(weights > 0, weights).effective_sample_size == pytest.approx(1000)
    with pytest.raises(softdraw.SoftdrawError, match=r"effective sample size is 10\.0 of 200 groups"):
        from_weights(weights > 0, weights, groups=users)


def test_the_baselines_weights_are_checked_too():
    (rewards, logged, whole), _ = truncated_log(200, top_k=50)
    with pytest.raises(softdraw.SoftdrawError, match=r"mean weight of baseline_prob is 0\.1.*the baseline shows"):
        off_policy_value(rewards, logged, logged, baseline_prob=whole)
    with pytest.raises(softdraw.SoftdrawError, match=r"effective sample size of baseline_prob is 50\.0"):
        from_weights(rewards, np.ones(200), baseline_prob=np.where(np.arange(200) < 50, 4e-12, 0))


def test_a_small_gap_under_the_baseline_widens_the_differences_error():
    """The false-alarm rate is under 1e-9. The plain standard error is rejected."""
    (rewards, logged, whole), baseline_value = truncated_log(100_000, top_p=0.95)
    found = off_policy_value(rewards, logged, logged, baseline_prob=whole)
    plain = off_policy_value(rewards, logged, logged, baseline_prob=whole, check_weights=False)
    # The log's mean reward stands for the logging policy's value, so its own error is allowed for.
    miss = abs(found.difference - (rewards.mean() - baseline_value))
    assert found.stderr == plain.stderr
    assert 6.2 * (plain.difference_stderr + plain.stderr) < miss < 6.2 * found.difference_stderr


each_estimator = st.sampled_from(["ips", "snips"])


def outcome(*log, **options):
    try:
        return off_policy_value(*log, **options)
    except softdraw.SoftdrawError as refusal:
        return str(refusal)


@given(seed=st.integers(0, 1000), n_users=st.integers(5, 100), estimator=each_estimator)
def test_groups_of_one_request_change_nothing(seed, n_users, estimator):
    random = np.random.default_rng(seed)
    rewards, (logged, target), _ = users_log(random, n_users, [TARGET])
    log = rewards, logged, target, estimator
    labels = random.permutation(len(rewards)).astype(str)
    assert outcome(*log, baseline_prob=logged, groups=labels) == outcome(*log, baseline_prob=logged)


@given(seed=st.integers(0, 1000), n_filled=st.integers(0, 1000), copies=st.integers(2, 9), estimator=each_estimator)
def test_a_request_is_one_unit_however_often_its_group_repeats_it(seed, n_filled, copies, estimator):
    random = np.random.default_rng(seed)
    shown = random.choice(len(SLATES), 1000, p=prefixes(LOGGING)[:, 1])
    real = np.arange(1000)[:, None] < [1000, n_filled]
    rewards = APPEAL[SLATES[shown]] * real
    logged, target = (np.where(real, positions(policy)[shown], 1) for policy in (LOGGING, TARGET))
    # These weights fall short of 1, so that the errors are widened.
    target[real] *= 0.8
    once = off_policy_value(rewards, logged, target, estimator, baseline_prob=logged)
    rows = random.permutation(np.repeat(np.arange(1000), copies))
    often = off_policy_value(
        rewards[rows], logged[rows], target[rows], estimator, baseline_prob=logged[rows], groups=rows
    )
    assert dataclasses.asdict(often) == pytest.approx(dataclasses.asdict(once))


@given(seed=st.integers(0, 1000), estimator=each_estimator, clip=st.sampled_from([None, 1.5]))
def test_the_difference_is_that_of_the_two_values(seed, estimator, clip):
    rewards, (logged, first, second), users = users_log(np.random.default_rng(seed), 400, [TARGET, np.full(4, 0.25)])

    def compare(target, baseline):
        return off_policy_value(rewards, logged, target, estimator, baseline_prob=baseline, groups=users, clip=clip)

    forward = compare(first, second)
    backward = compare(second, first)
    assert forward.difference == pytest.approx(forward.value - backward.value)
    assert (forward.difference, forward.difference_stderr) == (-backward.difference, backward.difference_stderr)
    assert forward.difference_stderr <= forward.stderr + backward.stderr
    assert compare(first, first).difference == 0
    assert dataclasses.replace(forward, difference=None, difference_stderr=None) == compare(first, None)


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
        ({"baseline_prob": [0.5]}, r"baseline_prob has shape \(1,\)"),
        ({"baseline_prob": [0.5, -1]}, r"baseline_prob\[1\] is -1.*log-probability"),
        ({"baseline_prob": [0, 0]}, "baseline_prob is 0 .* nothing about the baseline"),
        ({"groups": [1, 2, 3]}, r"groups has shape \(3,\), but needs shape \(2,\)"),
        ({"groups": np.eye(2)}, r"groups has shape \(2, 2\)"),
        ({"groups": "user_id"}, "groups is 'user_id', .*one label for each request"),
        ({"groups": ["a", None]}, r"groups\[1\] is missing"),
        ({"groups": ["a", np.nan]}, r"groups\[1\] is missing"),
        ({"groups": np.array([1, np.nan])}, r"groups\[1\] is missing"),
        ({"groups": np.array(["2020-01-01", "NaT"], "datetime64[D]")}, r"groups\[1\] is missing"),
        *[
            ({"groups": pd.Series([first, None], dtype=dtype)}, r"groups\[1\] is missing")
            for first, dtype in [("a", "string"), ("a", "category"), (1, "Int64")]
        ],
        ({"groups": [7, "7"]}, "all text or all numbers"),
        ({"groups": [(1, 2), (1, 3)]}, r"groups\[0\] is \(1, 2\), but a label must be text or a number"),
        ({"groups": ["a", "a"], "check_weights": False}, "at least 2 groups"),
        ({"groups": pd.Series([1, 2], [1, 0]), "rewards": pd.Series([1, 0])}, "rewards and groups .*orders"),
        ({"baseline_prob": pd.Series(0.5, [1, 0]), "rewards": pd.Series([1, 0])}, "and baseline_prob .*orders"),
        ({"estimator": "dr"}, '"snips" or "ips"'),
        ({"clip": 0.5}, "at least 1"),
        ({"clip": np.nan}, "clip must be"),
    ],
)
def test_bad_input_names_its_cause(changes, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        off_policy_value(**{"rewards": [1, 0], "logged_prob": [0.5, 0.5], "target_prob": [0.5, 0.5]} | changes)
