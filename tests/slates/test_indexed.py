"""Slates under rules on a catalogue that is large enough for an index to sample, against dense float64.

Each statistical check has a false-alarm rate near 1e-9.
"""

import functools

import numpy as np
import pytest
from scipy import special

import softdraw
from softdraw_conformance._statistics import require_mean, require_uniform
from support.models import ROUTES
from support.shop import Policy, Shop, large_shop, within_budget

SHOP, THETAS = large_shop()
THETA = THETAS[0]
K = 4
CASES = {
    "one from a topic": {"at_most": {"topic": 1}},
    "two caps": {"at_most": {"topic": 2, "brand": 1}, "exclude": list(range(0, 20_000, 50))},
    "reserved slot": {"at_most": {"topic": 1}, "slots": {1: {"ad": True}}, "match": {"price": slice(20, None)}},
    "budget": {"rule": within_budget(SHOP, 120), "temperature": 2.0, "short": "pad"},
    "exploring": {"theta": softdraw.Mixture(THETAS), "epsilon": 0.2, "at_most": {"topic": 1}, "boost": {7: 12.0}},
}


@functools.cache
def model_on(route):
    return SHOP.model(route)


def parts_of(case):
    conditions = {"replace": False, **CASES[case]}
    theta = conditions.pop("theta", THETA)
    return theta, conditions, Policy(SHOP, theta, **conditions)


def require_law_of_each_slot(slates, policy):
    """Given the slots before it, an item's place in its slot's distribution is uniform. Return each slot's log P."""
    rng = np.random.default_rng(0)
    places = []
    log_probs = []
    for slate in slates:
        for slot, item in enumerate(slate):
            chances = policy.next_slot(slate[:slot])
            assert chances[item] > 0
            places.append(chances @ (chances > chances[item]) + rng.random() * (chances @ (chances == chances[item])))
            log_probs.append(np.log(chances[item]))
    require_uniform(places, "the slots")
    return np.array(log_probs)


def test_a_full_topic_takes_nearly_all_of_the_probability_with_it():
    topics = np.array(SHOP.columns["topic"])
    assert np.bincount(topics, special.softmax(Policy(SHOP, THETA).logits[0])).max() > 0.999


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", CASES)
def test_slots_follow_the_softmax_of_what_is_left_and_their_errors_cover(case, route):
    theta, conditions, policy = parts_of(case)
    draws = [model_on(route).sample(theta, K, propensities=True, seed=seed, **conditions) for seed in range(60)]
    due = require_law_of_each_slot([one.ids[: one.lengths].tolist() for one in draws], policy)

    errors = np.concatenate([one.log_prob.value[: one.lengths] for one in draws]) - due
    stderrs = np.concatenate([one.log_prob.stderr[: one.lengths] for one in draws])
    assert (np.abs(errors) <= 7 * stderrs + 1e-9).all()
    assert np.sqrt(np.mean(errors**2)) < 0.03
    assert draws[0].log_prob.guarantee == draws[0].guarantee
    if route == "quantized":
        assert {one.diagnostics.route for one in draws} == {"index"}
        assert stderrs.max() > 1e-4


def test_the_check_rejects_a_sampler_that_takes_the_best_of_what_is_left():
    _, conditions, policy = parts_of("one from a topic")
    draws = model_on("naive").sample(np.tile(THETA, (60, 1)), K, temperature=0.25, seed=0, **conditions)
    with pytest.raises(AssertionError):
        require_law_of_each_slot(draws.ids.tolist(), policy)


@pytest.mark.parametrize("route", ["quantized", "pass"])
def test_inverse_propensities_are_unbiased_and_their_errors_are_honest(route):
    _, conditions, policy = parts_of("two caps")
    model = model_on(route)
    conditions["temperature"] = policy.temperature = 3.0
    slate = model.sample(THETA, 6, seed=0, **conditions).ids
    found = model.inverse_propensity(np.tile(THETA, (400, 1)), slate, rtol=0.2, seed=0, **conditions)
    due = np.exp(-policy.log_probs(slate.tolist()).cumsum())
    require_mean(found.value / due, 1.0, "inverse propensities")
    spread = found.value.std(axis=0)
    assert (spread > 0).all()
    assert (spread < 1.5 * np.sqrt(np.mean(found.stderr**2, axis=0))).all()
    with pytest.raises(AssertionError):
        require_mean(1.1 * found.value / due, 1.0, "inverse propensities that are too high")


def test_position_probabilities_match_a_sum_over_the_first_topic():
    """Under one item from a topic, the second slot depends only on the first one's topic."""
    _, conditions, policy = parts_of("one from a topic")
    del conditions["replace"]
    conditions["temperature"] = policy.temperature = 3.0
    topics = np.array(SHOP.columns["topic"])
    first = policy.next_slot([])
    second = sum(first[topics == one].sum() * policy.next_slot([(topics == one).argmax()]) for one in range(40))
    items = [first.argmax(), second.argmax(), second.argmin()]  # barred by most prefixes, likely, and rare
    slates = np.array([[item, item] for item in items])
    found = model_on("quantized").position_prob(np.tile(THETA, (3, 1)), slates, seed=0, **conditions)
    due = np.stack([first[items], second[items]], axis=1)
    assert (np.abs(found.value - due) <= 6 * found.stderr + 1e-9 * due).all()
    assert (found.stderr <= 0.03 * due).all()


@pytest.mark.parametrize("backend", [one.name for one in softdraw.plugins() if one.kind == "backend"])
def test_every_backend_keeps_to_the_rules(backend):
    shop = Shop(SHOP.features[:3000], SHOP.bias[:3000], {name: one[:3000] for name, one in SHOP.columns.items()})
    model = shop.model(backend)
    conditions = {"at_most": {"topic": 1}, "slots": {2: {"ad": True}}, "epsilon": 0.1, "replace": False}
    policy = Policy(shop, THETA, **conditions)
    slates = model.sample(np.tile(THETA, (40, 1)), K, seed=0, **conditions).ids.tolist()
    assert all(np.isfinite(policy.log_probs(slate)).all() for slate in slates)
    if model.guarantee == "approximate":
        with pytest.raises(softdraw.SoftdrawError, match="needs exact or certified draws"):
            model.sample(THETA, K, propensities=True, **conditions)
    else:
        require_law_of_each_slot(slates, policy)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("share", [0.03, 0.5, 0.97])
def test_rules_hold_in_a_view_of_a_changed_model(route, share):
    rng = np.random.default_rng(3)
    n_built = 15_000
    built = {name: values[:n_built] for name, values in SHOP.columns.items()}
    model = Shop(SHOP.features[:n_built], SHOP.bias[:n_built], built).model(route)
    view = model.where(match={"price": slice(None, 100 * share)})
    added = np.arange(n_built, 20_000)
    attributes = {name: values[n_built:] for name, values in SHOP.columns.items()}
    model.add(added, SHOP.features[added], SHOP.bias[added], attributes=attributes)
    removed = rng.choice(20_000, 500, replace=False)
    model.remove(removed)

    conditions = {"at_most": {"topic": 1, "brand": 2}, "epsilon": 0.3, "replace": False}
    policy = Policy(SHOP, THETA, match={"price": slice(None, 100 * share)}, exclude=removed, **conditions)
    draws = view.sample(np.tile(THETA, (40, 1)), K, propensities=True, seed=0, **conditions)
    errors = draws.log_prob.value.ravel() - require_law_of_each_slot(draws.ids.tolist(), policy)
    assert (np.abs(errors) <= 7 * draws.log_prob.stderr.ravel() + 1e-9).all()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("pin", [50.0, 1e4, 1e15])
def test_a_group_that_holds_all_but_nothing_leaves_the_others_their_odds(route, pin):
    """Items of one topic are pinned to the top, and all others are as far below as float64 can tell."""
    topics = np.array(SHOP.columns["topic"][:2000])
    shop = Shop(SHOP.features[:2000], np.zeros(2000), {"topic": topics.tolist()})
    model = Shop(shop.features, pin * (topics == 5), shop.columns).model(route)
    conditions = {"at_most": {"topic": 1}, "temperature": 4.0}
    draws = model.sample(THETA, 3, replace=False, propensities=True, rtol=0, seed=0, **conditions)
    assert topics[draws.ids[0]] == 5
    within_topic = Policy(shop, THETA, match={"topic": 5}, **conditions).log_probs(draws.ids[:1].tolist())
    later = Policy(shop, THETA, **conditions).log_probs(draws.ids.tolist())[1:]
    np.testing.assert_allclose(draws.log_prob.value, [*within_topic, *later], atol=2e-3 if pin == 50 else 1e-8)
    positions = model.position_prob(THETA, draws.ids[:2], seed=0, **conditions)
    np.testing.assert_allclose(np.log(positions.value), draws.log_prob.value[:2], atol=2e-3)


def test_a_query_with_its_own_seed_does_not_depend_on_its_batch_or_the_threads():
    conditions = {"at_most": {"topic": 1}, "epsilon": 0.1, "replace": False, "propensities": True}
    rows = np.tile(SHOP.features, (2, 8))  # enough work for a batch to use threads
    attributes = {"topic": SHOP.columns["topic"] * 2}
    thetas = np.tile(THETAS, (1, 8)) / 8
    one, two = (softdraw.LogLinear(rows, attributes=attributes, threads=threads, seed=0) for threads in (1, 2))
    batch = two.sample(thetas, K, seed=[5, 6, 7], **conditions)
    for at, theta in enumerate(thetas):
        alone = one.sample(theta, K, seed=[5 + at], **conditions)
        np.testing.assert_array_equal(alone.ids, batch.ids[at])
        np.testing.assert_array_equal(alone.log_prob.value, batch.log_prob.value[at])


def test_a_slate_leaves_no_row_masked_for_the_next_query():
    model = SHOP.model("quantized")
    before = model.sample(THETA, 50, replace=False, seed=0).ids
    for case in CASES:
        theta, conditions, _ = parts_of(case)
        model.sample(theta, K, seed=0, **conditions)
        model.sample(theta, K, propensities=True, seed=0, **conditions)
    np.testing.assert_array_equal(model.sample(THETA, 50, replace=False, seed=0).ids, before)
