"""Slates of a tiny catalogue under every kind of rule, against the list of all of them.

Each statistical check has a false-alarm rate of 1e-9.
"""

import collections
import functools

import numpy as np
import pytest

import softdraw
from softdraw._slates import drawing
from softdraw_conformance._statistics import require_fit
from support.models import ROUTES
from support.shop import Policy, small_shop, within_budget

SHOP, THETAS = small_shop()
THETA = THETAS[0]
MIXTURE = softdraw.Mixture(2 * THETAS, [0.6, 0, 0.4])
K = 3


def alternates(so_far, candidates):
    """What this forbids in one slot, it allows in the next."""
    return candidates % 2 != (so_far[-1] % 2 if len(so_far) else 1)


CASES = {
    "cap": {"at_most": {"brand": 1}},
    "two caps": {"at_most": {"brand": 2, "size": 1}},
    "slot": {"slots": {1: {"ad": True}}},
    "budget": {"rule": within_budget(SHOP, 40)},
    "alternating": {"rule": alternates},
    "epsilon": {"epsilon": 0.3, "temperature": 0.3},
    "mixture": {"theta": MIXTURE},
    "greedy": {"temperature": 0, "at_most": {"size": 1}},
    "epsilon-greedy": {"temperature": 0, "epsilon": 0.4},
    "truncated": {"top_k": 2, "epsilon": 0.2, "at_most": {"brand": 1}},
    "with replacement": {"replace": True, "at_most": {"brand": 2}, "slots": {2: {"size": [1, 3]}}},
    "independent slots": {"replace": True, "theta": MIXTURE, "epsilon": 0.1},
    "all kernel rules": {
        "theta": MIXTURE,
        "at_most": {"brand": 1, "size": 2},
        "slots": {0: {"ad": False}, 2: {"price": slice(None, 25)}},
        "epsilon": 0.2,
        "exclude": [2],
        "boost": {3: 1.5, 7: -np.inf},
    },
    "all at once": {
        "theta": MIXTURE,
        "at_most": {"brand": 2},
        "slots": {0: {"ad": False}},
        "rule": within_budget(SHOP, 50),
        "epsilon": 0.1,
        "match": {"price": slice(6, None)},
        "boost": {1: 1.0},
        "temperature": 0.7,
    },
}
SLATE_CASES = [name for name, case in CASES.items() if not case.get("replace")]


@functools.cache
def model_on(route):
    return SHOP.model(route)


def parts_of(case):
    conditions = {"replace": False, "short": "pad", **CASES[case]}
    theta = conditions.pop("theta", THETA)
    return theta, conditions, Policy(SHOP, theta, **conditions)


def repeated(theta, n):
    if isinstance(theta, softdraw.Mixture):
        return softdraw.Mixture(np.broadcast_to(theta.thetas, (n, *theta.thetas.shape)), theta.weights)
    return np.tile(theta, (n, 1))


def slates_of(draws):
    return [tuple(ids[:length]) for ids, length in zip(draws.ids.tolist(), draws.lengths, strict=True)]


def require_slate_law(slates, law):
    counts = collections.Counter(slates)
    outcomes = [*law, *(counts.keys() - law.keys())]
    require_fit([counts[one] for one in outcomes], [law.get(one, 0) for one in outcomes], "slates")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", CASES)
def test_slates_follow_the_enumerated_distribution(case, route):
    theta, conditions, policy = parts_of(case)
    draws = model_on(route).sample(repeated(theta, 1200), K, seed=0, **conditions)
    require_slate_law(slates_of(draws), policy.slates(K))
    assert draws.guarantee == model_on(route).guarantee


@pytest.mark.parametrize("case", ["cap", "two caps", "alternating", "all at once"])
def test_races_that_keep_running_out_give_the_same_distribution(case, monkeypatch):
    monkeypatch.setattr(drawing, "_SPARE_ARRIVALS", 0)
    theta, conditions, policy = parts_of(case)
    draws = model_on("quantized").sample(repeated(theta, 1200), K, seed=0, **conditions)
    require_slate_law(slates_of(draws), policy.slates(K))


def test_the_check_rejects_skipping_down_one_long_slate():
    """That is right for a cap, but it loses an item that a rule forbids only for a while."""
    rankings = model_on("naive").sample(repeated(THETA, 1200), 8, replace=False, seed=0).ids
    slates = []
    for ranking in rankings.tolist():
        slate = []
        for item in ranking:
            if len(slate) < K and alternates(slate, item):
                slate.append(item)
        slates.append(tuple(slate))
    with pytest.raises(AssertionError):
        require_slate_law([one for one in slates if len(one) == K], parts_of("alternating")[2].slates(K))


def test_the_check_rejects_a_mixture_that_picks_one_member_for_a_whole_slate():
    members = np.random.default_rng(0).choice(3, 1200, p=MIXTURE.weights)
    draws = model_on("naive").sample(MIXTURE.thetas[members], K, replace=False, seed=0)
    with pytest.raises(AssertionError):
        require_slate_law(slates_of(draws), parts_of("mixture")[2].slates(K))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", CASES)
def test_propensities_are_those_of_the_draws(case, route):
    theta, conditions, policy = parts_of(case)
    model = model_on(route)
    thetas = repeated(theta, 20)
    draws = model.sample(thetas, K, propensities=True, rtol=0, seed=1, **conditions)
    due = np.zeros((20, K))
    for own, slate in zip(due, slates_of(draws), strict=True):
        own[: len(slate)] = policy.log_probs(slate)

    np.testing.assert_array_equal(draws.ids, model.sample(thetas, K, seed=1, **conditions).ids)
    np.testing.assert_allclose(draws.log_prob.value, due, atol=1e-9)
    np.testing.assert_allclose(model.log_prob(thetas, draws.ids, rtol=0, **conditions).value, due, atol=1e-9)
    prefixes = model.log_prob(thetas, draws.ids, cumulative=True, rtol=0, **conditions)
    np.testing.assert_allclose(prefixes.value, due.cumsum(axis=1), atol=1e-9)
    inverse = model.inverse_propensity(thetas, draws.ids, rtol=0, **conditions)
    np.testing.assert_allclose(inverse.value, np.exp(-due if conditions["replace"] else -due.cumsum(axis=1)))


@pytest.mark.parametrize("case", CASES)
def test_any_slate_gets_its_probability_even_if_it_breaks_the_rules(case):
    theta, conditions, policy = parts_of(case)
    rng = np.random.default_rng(0)
    slates = np.array([rng.permutation(9)[:K] for _ in range(30)])
    found = model_on("naive").log_prob(repeated(theta, 30), slates, rtol=0, **conditions)
    np.testing.assert_allclose(found.value, [policy.log_probs(slate) for slate in slates.tolist()], atol=1e-9)


@pytest.mark.parametrize("case", SLATE_CASES)
def test_position_probabilities_are_within_their_errors(case):
    """Six standard errors, for each of 27 values, is a false-alarm rate near 1e-9 for one."""
    theta, conditions, policy = parts_of(case)
    del conditions["replace"]
    slates = np.tile(np.arange(9)[:, None], K)
    found = model_on("quantized").position_prob(repeated(theta, 9), slates, seed=0, **conditions)
    due = policy.positions(K)[:, :9].T
    assert (np.abs(found.value - due) <= 6 * found.stderr + 1e-9).all()
    assert (found.stderr <= 0.04 * found.value).all()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", SLATE_CASES)
def test_top_takes_the_likeliest_item_that_each_slot_allows(case, route):
    theta, conditions, policy = parts_of(case)
    del conditions["replace"]
    due = []
    while len(due) < K + 1 and (chances := policy.next_slot(due)).any():
        logits = np.where(policy.allowed(due), policy.logits[0], -np.inf)
        due.append(int((chances if len(policy.logits) > 1 or case == "truncated" else logits).argmax()))
    best = model_on(route).top(theta, K + 1, **conditions)
    assert best.ids[: best.lengths].tolist() == due


class CappedSlate(softdraw.RecursiveSampler):
    """Three items of different brands, as a recursion on dense logits."""

    def start(self, keys, n):
        return 0

    def stop(self, keys, state):
        return [] if state == K else None

    def split(self, keys, state):
        return [keys]

    def map(self, keys, state, winners):
        brands = SHOP.columns["brand"]
        brand = brands[winners[0]]
        return [key for key in keys if key != winners[0] and (brand is None or brands[key] != brand)], state + 1

    def combine(self, result, keys, state, winners):
        return winners + result


@pytest.mark.parametrize("route", ROUTES)
def test_a_capped_slate_is_the_trace_of_the_recursion(route):
    _, conditions, policy = parts_of("cap")
    logits = policy.logits[0, :8]
    recursion = CappedSlate().sample(logits, 1200, seed=0)
    require_slate_law(list(map(tuple, recursion.trace[:, :K].tolist())), policy.slates(K))
    found = model_on(route).log_prob(
        repeated(THETA, 40), recursion.trace[:40, :K], cumulative=True, rtol=0, **conditions
    )
    np.testing.assert_allclose(found.value[:, -1], recursion.trace_log_prob[:40], atol=1e-9)


@pytest.mark.parametrize("route", ROUTES)
def test_simulated_position_probabilities_promise_no_coverage(route):
    model = model_on(route)
    assert model.position_prob(THETA, [0, 1], at_most={"brand": 1}).guarantee == "approximate"
    assert model.position_prob(THETA, [0], at_most={"brand": 1}).guarantee == "exact"
    assert model.position_prob(THETA, [0, 1], epsilon=0.1).served
