"""What the arguments of a ruled slate take, and what they refuse."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softdraw
from support.shop import Policy, small_shop

SHOP, THETAS = small_shop(n_rows=8)
THETA = THETAS[0]
MODEL = SHOP.model("naive")
LISTING = r"the model has 'brand' \(text\), 'size' \(numbers\), 'price' \(numbers\), 'ad' \(booleans\)"


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"at_most": {"Brand": 1}}, f"at_most names 'Brand', which is not an attribute: {LISTING}"),
        ({"at_most": {"brand": 0}}, r"at_most\['brand'\] must be a whole number of at least 1"),
        ({"at_most": {"brand": 1.5}}, "must be a whole number"),
        ({"at_most": 2}, "at_most must be one mapping"),
        ({"slots": {0: {"advert": True}}}, rf"slots\[0\] names 'advert'.*{LISTING}"),
        ({"slots": {0: {"ad": "yes"}}}, f"gives 'yes' for 'ad', which holds booleans: {LISTING}"),
        ({"slots": {-1: {"ad": True}}}, "a key of slots must be a whole number of at least 0"),
        ({"slots": {"ad": True}}, "a key of slots"),
        ({"slots": {0: [1, 2]}}, r"slots\[0\] must be a mapping"),
        ({"slots": {3: {"ad": True}}}, "slot 3, but n_samples is 3, and slots count from 0"),
        ({"rule": "budget"}, "rule must be a function"),
        ({"epsilon": 5}, "epsilon is a chance"),
        ({"epsilon": -0.1}, "epsilon"),
        ({"epsilon": np.nan}, "epsilon"),
        ({"epsilon": [0.1, 0.2]}, "one for each query"),
        ({"at_most": {"ad": 1}, "exclude": [6]}, 'allow no item in slot 2; short="pad"'),
    ],
)
def test_bad_rules_are_refused_by_name(conditions, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        MODEL.sample(THETA, 3, replace=False, **conditions)


@pytest.mark.parametrize(
    "answer", [lambda ids: True, lambda ids: None, lambda ids: ids, lambda ids: ids[1:] >= 0, lambda ids: [ids >= 0]]
)
@pytest.mark.parametrize("method", ["sample", "top", "log_prob", "position_prob"])
def test_a_rule_that_returns_the_wrong_thing_is_named(answer, method):
    def in_stock(so_far, candidates):
        return answer(candidates)

    with pytest.raises(softdraw.SoftdrawError, match="rule in_stock must return one boolean for each"):
        getattr(MODEL, method)(THETA, 2, rule=in_stock)


def test_a_rule_sees_ids_and_cannot_change_the_slate():
    names = np.array(list("abcdefgh"), object)
    seen = []

    def scribbles(so_far, candidates):
        seen.append((so_far.tolist(), candidates.tolist()))
        allowed = [one not in ("b", 1) for one in candidates]
        so_far[:] = so_far[:1]
        candidates[:] = candidates[0]
        return allowed

    for ids in (np.arange(8), names):
        seen.clear()
        model = softdraw.LogLinear(SHOP.features, ids=None if ids is not names else names)
        slate = model.sample(THETA, 6, replace=False, exclude=ids[:1], rule=scribbles, propensities=True).ids.tolist()
        assert sorted(slate) == ids[2:].tolist()
        for so_far, candidates in seen:
            assert so_far == slate[: len(so_far)]
            assert candidates
            assert not {ids[0], *so_far} & set(candidates)


def test_a_dead_end_is_a_short_slate():
    conditions = {"slots": {1: {"brand": "nobody's"}}, "short": "pad", "epsilon": 0.5}
    draws = MODEL.sample(THETAS, 3, replace=False, propensities=True, **conditions)
    assert draws.lengths.tolist() == [1, 1, 1]
    assert (draws.logits[:, 1:] == -np.inf).all()
    assert not draws.log_prob.value[:, 1:].any()
    assert (MODEL.position_prob(THETAS, draws.ids, **conditions).value[:, 1:] == 1).all()
    assert MODEL.sample(THETA, 2, allow=[], propensities=True, **conditions).lengths == 0
    assert MODEL.sample(THETA, 2, allow=[], epsilon=0.5, short="pad").lengths == 0


@pytest.mark.parametrize("method", ["log_partition", "expectation", "entropy", "temperature_for", "log_prob_grad"])
@pytest.mark.parametrize(
    "conditions", [{"at_most": {"brand": 1}}, {"slots": {0: {"ad": True}}}, {"rule": print}, {"epsilon": 0.1}, {}]
)
def test_a_method_about_one_softmax_refuses_rules(method, conditions):
    theta = THETA if conditions else softdraw.Mixture(THETAS)
    ids = [[0]] if method == "log_prob_grad" else []
    with pytest.raises(softdraw.SoftdrawError, match=f"{method} .*does not take {next(iter(conditions), 'a Mixture')}"):
        getattr(MODEL, method)(theta, *ids, **conditions)


def test_rules_that_say_nothing_change_nothing():
    nothing = {"at_most": {}, "slots": {0: {}}, "rule": None, "epsilon": 0, "match": {}}
    np.testing.assert_array_equal(MODEL.sample(THETA, 9, seed=0, **nothing).ids, MODEL.sample(THETA, 9, seed=0).ids)


def test_one_seed_gives_other_noise_under_other_rules():
    slates = {tuple(MODEL.sample(THETA, 12, at_most={"size": cap}, seed=0).ids) for cap in (20, 21, 22)}
    assert len(slates) == 3


def test_each_query_may_have_its_own_epsilon_and_mixture():
    mixture = softdraw.Mixture([THETAS, THETAS[::-1]], [[1, 0, 3], [0, 5, 0]])
    found = MODEL.log_prob(mixture, [3, 1], replace=False, epsilon=[0.0, 0.4], temperature=[1, 0.5])
    first = Policy(SHOP, softdraw.Mixture(THETAS, [0.25, 0, 0.75]))
    second = Policy(SHOP, THETAS[1], epsilon=0.4, temperature=0.5)
    np.testing.assert_allclose(found.value, [first.log_probs([3, 1]), second.log_probs([3, 1])], atol=1e-5)


def test_an_empty_batch_and_an_empty_slate_have_their_shapes():
    rules = {"at_most": {"brand": 1}, "epsilon": 0.1}
    assert MODEL.sample(THETAS[:0], 2, propensities=True, **rules).log_prob.value.shape == (0, 2)
    assert MODEL.sample(softdraw.Mixture(np.zeros((0, 2, 32))), 2).ids.shape == (0, 2)
    assert MODEL.inverse_propensity(THETAS, [], replace=False, **rules).value.shape == (3, 0)
    assert np.ndim(MODEL.log_prob(THETA, 1, **rules).value) == 0


def test_only_slots_that_depend_on_each_other_are_limited_in_number():
    assert MODEL.sample(THETA, 50_000, epsilon=0.1, propensities=True).log_prob.value.shape == (50_000,)
    with pytest.raises(softdraw.SoftdrawError, match="at most 1,000 slots"):
        MODEL.sample(THETA, 1001, at_most={"brand": 5000})


@pytest.mark.parametrize(
    ("thetas", "weights", "message"),
    [
        (THETA, None, r"shape \(m, d\)"),
        (THETAS[:0], None, r"shape \(m, d\)"),
        (THETAS * np.nan, None, "thetas"),
        (THETAS, [1, 1], r"weights must have shape \(3,\)"),
        (THETAS, [1, -1, 1], "at least 0"),
        (THETAS, [1, np.inf, 1], "finite"),
        ([THETAS, THETAS], [[1, 0, 0], [0, 0, 0]], "all 0 for query 1"),
        (THETAS[:, :5], None, "width 5"),
    ],
)
def test_a_bad_mixture_is_refused(thetas, weights, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        MODEL.sample(softdraw.Mixture(thetas, weights))


@given(
    caps=st.dictionaries(st.sampled_from(["brand", "size", "ad", "price"]), st.integers(1, 3), max_size=3),
    reserved=st.dictionaries(st.integers(0, 4), st.sampled_from([{"ad": True}, {"size": [1, 2]}]), max_size=2),
    epsilon=st.sampled_from([0, 0.3, 1]),
    temperature=st.sampled_from([0, 0.01, 1]),
    replace=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_slate_keeps_to_its_rules_and_ends_only_at_a_dead_end(caps, reserved, epsilon, temperature, replace, seed):
    conditions = {"at_most": caps, "slots": reserved, "epsilon": epsilon, "temperature": temperature}
    draws = MODEL.sample(THETA, 5, replace=replace, short="pad", propensities=True, rtol=0, seed=seed, **conditions)
    policy = Policy(SHOP, THETA, replace=replace, **conditions)
    slate = draws.ids[: draws.lengths].tolist()
    np.testing.assert_allclose(draws.log_prob.value[: len(slate)], policy.log_probs(slate), atol=1e-9)
    assert len(slate) == 5 or not policy.allowed(slate).any()


def test_a_rule_may_return_a_series_in_the_order_of_its_frame():
    prices = pd.Series(np.arange(8.0), index=list("abcdefgh"))
    model = softdraw.LogLinear(SHOP.features, ids=prices.index)

    def cheap(so_far, candidates):
        return prices[prices.index.isin(candidates)] < 3

    for seed in range(5):
        assert sorted(model.sample(THETA, 3, replace=False, rule=cheap, seed=seed).ids) == ["a", "b", "c"]
    with pytest.raises(softdraw.SoftdrawError, match="returned a missing value"):
        model.sample(THETA, rule=lambda so_far, candidates: pd.Series(pd.NA, index=candidates, dtype="boolean"))


def test_a_mixture_goes_by_pandas_labels():
    model = softdraw.LogLinear(pd.DataFrame(np.eye(2), columns=["x", "y"]))
    interests = pd.DataFrame({"y": [50, 0], "x": [0, 50]}, index=["jazz", "folk"])
    mixture = softdraw.Mixture(interests, pd.Series({"folk": 3, "jazz": 1}))
    np.testing.assert_allclose(np.exp(model.log_prob(mixture, [0, 1]).value), [0.75, 0.25])

    batch = softdraw.Mixture(np.zeros((2, 1, 2)), pd.DataFrame(np.ones((2, 1)), index=["zoe", "ann"]))
    assert model.sample(batch, exclude=pd.Series({"ann": [0], "zoe": [1]})).ids.tolist() == [[0], [1]]
    with pytest.raises(softdraw.SoftdrawError, match=r"shape \(B, m, d\)"):
        model.sample([mixture, mixture])
    with pytest.raises(softdraw.SoftdrawError, match=r"shape \(B, m, d\)"):
        softdraw.Mixture([np.zeros((1, 2)), np.zeros((3, 2))])
