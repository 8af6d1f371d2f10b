"""A greedy user or a delisted item does not stop a batch."""

import numpy as np
import pytest

import softdraw
from support.models import ROUTES
from support.shop import Policy, small_shop

SHOP, THETAS = small_shop()
# The first user has a tie between items 0 and 5, and the cold last one has only the biases to go by.
USERS = np.array([*THETAS, np.zeros(32)])
TEMPERATURES = [0, 0.5, 0, 0]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("replace", [False, True])
def test_a_greedy_user_has_propensities(route, replace):
    model = SHOP.model(route)
    conditions = {"temperature": TEMPERATURES, "replace": replace, "exclude": [1]}
    draws = model.sample(USERS, 5, propensities=True, rtol=0, seed=0, **conditions)
    policies = [Policy(SHOP, user, replace, own, exclude=[1]) for user, own in zip(USERS, TEMPERATURES, strict=True)]
    due = np.array([policy.log_probs(slate) for policy, slate in zip(policies, draws.ids.tolist(), strict=True)])

    assert due[3, 0] == np.log(0.5)
    np.testing.assert_array_equal(draws.ids, model.sample(USERS, 5, seed=0, **conditions).ids)
    np.testing.assert_allclose(draws.log_prob.value, due, atol=1e-9)
    np.testing.assert_allclose(model.log_prob(USERS, draws.ids, rtol=0, **conditions).value, due, atol=1e-9)
    inverse = model.inverse_propensity(USERS, draws.ids, rtol=0, **conditions).value
    np.testing.assert_allclose(inverse, np.exp(-due if replace else -due.cumsum(axis=1)))
    assert draws.log_prob.guarantee == model.guarantee


@pytest.mark.parametrize("route", ROUTES)
def test_a_greedy_user_has_the_probabilities_of_any_slate_and_position(route):
    model = SHOP.model(route)
    policy = Policy(SHOP, USERS[3], temperature=0)
    cold = np.zeros((9, 32))
    found = model.position_prob(cold, np.tile(np.arange(9)[:, None], 5), temperature=0)
    np.testing.assert_allclose(found.value, policy.positions(5)[:, :9].T)
    slates = [np.random.default_rng(seed).permutation(8)[:4].tolist() for seed in range(9)]
    found = model.log_prob(cold, slates, replace=False, temperature=0)
    np.testing.assert_allclose(found.value, [policy.log_probs(slate) for slate in slates])


def test_a_cold_greedy_user_ties_with_a_whole_catalogue():
    model = softdraw.LogLinear(SHOP.features)
    draws = model.sample(np.zeros(32), 3, replace=False, temperature=0, propensities=True)
    np.testing.assert_allclose(draws.log_prob.value, -np.log([600, 599, 598]))
    short = model.sample(THETAS[0], 3, replace=False, allow=[4], short="pad", temperature=0, propensities=True)
    assert short.log_prob.value.tolist() == [0, 0, 0]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("conditions", [{}, {"temperature": 0}, {"at_most": {"brand": 2}, "epsilon": 0.1}])
def test_a_delisted_item_has_probability_0_if_unknown_ids_are_ignored(route, conditions):
    model = SHOP.model(route)
    model.remove([3])
    slates = [[0, 3, 1], [5, 0, 1]]
    users = np.zeros((2, 32))
    for method in (model.log_prob, model.inverse_propensity, model.position_prob):
        with pytest.raises(softdraw.SoftdrawError, match="3, which is not an id"):
            method(users, slates, **conditions)

    given = {"unknown": "ignore", "rtol": 0.0, **conditions}
    policy = Policy(SHOP, users[0], exclude=[3], **conditions)
    log_probs = model.log_prob(users, slates, replace=False, cumulative=True, **given).value
    assert log_probs[0].tolist() == [pytest.approx(policy.log_probs([0])[0]), -np.inf, -np.inf]
    np.testing.assert_allclose(log_probs[1], policy.log_probs(slates[1]).cumsum())
    assert model.inverse_propensity(users, slates, **given).value[0, 1] == np.inf
    positions = model.position_prob(users, slates, **given | {"rtol": 0.02}).value
    assert positions[0, 1] == 0
    assert positions[1].all()
