"""The arguments of a request, all together, against a dense float64 reference. False alarms are about 1e-9 a test."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special

from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from softdraw_plugins.quantized.bounds import QuantizedBounds
from support.models import ROUTES, build, catalogue, require_law
from support.requests import Case, exact_position_probs, slot_log_probs

each_path = pytest.mark.parametrize("backend", ROUTES)
TRUNCATIONS = [{}, {"top_k": 300}, {"top_p": 0.8}, {"min_p": 0.01}, {"top_k": 900, "top_p": 0.95, "min_p": 0.002}]
each_truncation = pytest.mark.parametrize("truncation", TRUNCATIONS, ids=lambda given: "+".join(given) or "whole")
pytestmark = pytest.mark.usefixtures("index_only", "indexed_views")


@pytest.fixture(scope="module", params=ROUTES)
def case(request, indexed_views):
    return Case(request.param)


@each_truncation
def test_draws_follow_the_law_of_all_arguments_together(case, truncation):
    draws = case.view.sample(case.thetas, 20_000, seed=0, **case.conditions, **truncation)
    assert draws.guarantee == case.model.guarantee
    for rows, reported, logits in zip(case.rows(draws.ids), draws.logits, case.logits(**truncation), strict=True):
        require_law(rows, logits)
        assert reported == pytest.approx(logits[rows])
    with pytest.raises(Violation):
        require_law(rows, 1.15 * logits)


@pytest.mark.parametrize("truncation", TRUNCATIONS[::4], ids=["whole", "truncated"])
def test_slots_follow_position_prob(case, truncation):
    conditions, logits = case.first_query(400) | truncation, case.logits(**truncation)[0]
    slates = case.rows(case.view.sample(np.tile(case.thetas[0], (400, 1)), 8, replace=False, seed=1, **conditions).ids)
    best = np.argsort(-logits)[:6]
    chances = [
        case.view.position_prob(case.thetas[0], case.ids[[row] * 8], rtol=0, **case.first_query(1) | truncation).value
        for row in best
    ]
    # Each slate has at most one of these items in a slot, so the slots' shares are bounded and independent.
    hits = np.isin(slates, best)
    require_mean(hits.reshape(400, 2, 4).mean(axis=2), np.sum(chances, axis=0).reshape(2, 4).mean(axis=1), "slots")


@each_truncation
@pytest.mark.parametrize("replace", [False, True])
def test_every_method_agrees_with_the_reference(case, truncation, replace):
    view, thetas, law, logits = case.view, case.thetas, case.conditions | truncation, case.logits(**truncation)
    draws = view.sample(thetas, 10, replace=replace, propensities=True, seed=2, **law)
    due = np.array([slot_log_probs(*one, replace) for one in zip(logits, case.rows(draws.ids), strict=True)])
    p, temperatures = special.softmax(logits, axis=1), np.array(law["temperature"])[:, None]
    truths = {
        "log_partition": special.logsumexp(logits, axis=1),
        "expectation": p @ case.features,
        "entropy": special.entr(p).sum(axis=1),
    }
    for rtol in (0, 0.02):
        found = {name: getattr(view, name)(thetas, rtol=rtol, seed=3, **law) for name in truths}
        given = {"replace": replace, "rtol": rtol, "seed": 3, **law}
        pairs = [
            *((found[name], truth) for name, truth in truths.items()),
            (draws.log_prob, due),
            (view.log_prob(thetas, draws.ids, **given), due),
            (view.inverse_propensity(thetas, draws.ids, **given), np.exp(-due if replace else -due.cumsum(axis=1))),
        ]
        if replace:
            slopes = (case.features[case.rows(draws.ids)].sum(axis=1) - 10 * p @ case.features) / temperatures
            pairs.append((view.log_prob_grad(thetas, draws.ids, **given), slopes))
        for estimate, truth in pairs:
            assert estimate.served
            assert estimate.fingerprint == draws.fingerprint == case.model.fingerprint
            assert (np.abs(estimate.value - truth) <= 6.5 * estimate.stderr + 1e-6 * (1 + np.abs(truth))).all()
    assert np.array_equal(case.rows(view.top(thetas, 5, **law).ids), np.argsort(-logits, axis=1)[:, :5])


@pytest.mark.parametrize("kind", ["flat", "peaked", "uneven", "biased"])
@pytest.mark.parametrize("seeded", [True, False])
def test_propensities_from_one_pass_are_unbiased_and_their_errors_cover(kind, seeded, monkeypatch):
    features, bias, queries = catalogue(kind, n_rows=30_000, width=48 if seeded else 128)
    # A request without a seed takes another path. Fixing its entropy keeps this test repeatable.
    monkeypatch.setattr("softdraw._base.seeds.os", SimpleNamespace(urandom=random.Random(0).randbytes))
    model, logits = build(features, bias=bias), features.astype(float) @ queries[0] + (0 if bias is None else bias)
    filled = []
    fill = QuantizedBounds.fill
    monkeypatch.setattr(QuantizedBounds, "fill", lambda *given: filled.append(1) or fill(*given))
    draws = model.sample(
        np.tile(queries[0], (600, 1)), 10, replace=False, propensities=True, rtol=0.04, seed=0 if seeded else None
    )
    assert (draws.diagnostics.route == "index").all()
    assert len(filled) == 600
    errors = draws.log_prob.value - [slot_log_probs(logits, slate, False) for slate in draws.ids]
    require_mean(np.exp(-errors[:, [0, -1]]), [1, 1], "the normalisers")
    with pytest.raises(Violation):
        require_mean(np.exp(0.02 - errors[:, [0, -1]]), [1, 1], "normalisers that are 2% high")
    # At 95% coverage, under 89% of 600 has probability 1e-9.
    assert (np.abs(errors) <= 2 * draws.log_prob.stderr + 1e-9).mean(axis=0).min() >= 0.89
    assert np.sqrt(np.square(errors).mean()) <= 0.05


@each_path
def test_asking_for_propensities_does_not_change_the_draws(backend):
    features, _, queries = catalogue("peaked", 20_000, 128)
    model = build(features, backend)
    plain, logged = (model.sample(queries, 5, replace=False, propensities=asked, seed=0) for asked in (False, True))
    assert np.array_equal(plain.ids, logged.ids)
    assert plain.log_prob is None
    assert plain.lengths.tolist() == [5] * 8


def test_a_slates_inverse_propensity_is_unbiased_at_the_cost_of_one_estimate():
    features, _, queries = catalogue("flat", n_rows=30_000)
    model = build(features)
    slate = np.arange(10)
    thetas = np.tile(8 * queries[0], (400, 1))
    found = model.inverse_propensity(thetas, slate, replace=False, seed=0)
    one_estimate = model.entropy(thetas, exclude=slate, seed=0)
    assert found.diagnostics.rows_scored.sum() < 1.5 * one_estimate.diagnostics.rows_scored.sum()
    ratios = found.value / np.exp(-slot_log_probs(features.astype(float) @ thetas[0], slate, False).cumsum())
    require_mean(ratios, np.ones(10), "inverse propensities")
    assert ratios[:, 0].std() <= 0.025
    with pytest.raises(Violation):
        require_mean(1.02 * ratios, np.ones(10), "inverse propensities that are 2% high")


@each_path
@pytest.mark.parametrize("spread", [0.0, 1.0, 6.0, 40.0])
def test_position_prob_matches_enumeration(backend, spread):
    logits = spread * np.random.default_rng(0).standard_normal(7)
    model = build(np.zeros((1000, 16)), backend, bias=np.pad(logits, (0, 993), constant_values=-np.inf))
    due = exact_position_probs(logits)
    for item in range(7):
        found = model.position_prob(np.zeros(16), [item] * 7).value
        assert found == pytest.approx(due[item], rel=1e-6, abs=1e-12)
    assert model.position_prob(np.zeros(16), [3, 500, 1]).value == pytest.approx([due[3, 0], 0, due[1, 2]], rel=1e-6)


def test_a_slot_that_no_item_can_fill_has_probability_zero():
    assert build(np.eye(2), "naive").position_prob([0, 0], [0, 0, 0]).value == pytest.approx([0.5, 0.5, 0])


def test_position_prob_of_many_equal_items_is_uniform():
    model = build(np.zeros((5000, 4)), "naive")
    assert model.position_prob(np.zeros(4), np.arange(200), rtol=0).value == pytest.approx(np.full(200, 1 / 5000))


@pytest.mark.parametrize("kind", ["flat", "peaked", "uneven"])
def test_estimated_position_probs_and_entropies_cover_the_exact_ones(kind):
    features, _, queries = catalogue(kind, n_rows=30_000)
    model, thetas = build(features), np.tile(queries[-1], (200, 1))
    slate = model.sample(queries[-1], 10, replace=False, seed=0).ids
    for method, given in ((model.position_prob, [slate]), (model.entropy, [])):
        found, exact = method(thetas, *given, rtol=0.05, seed=0), method(queries[-1], *given, rtol=0).value
        # At 95% coverage, under 83% of 200 has probability 1e-9.
        assert np.min((np.abs(found.value - exact) <= 2 * found.stderr + 1e-7 * exact).mean(axis=0)) >= 0.83
        assert np.sqrt(np.square(found.value / exact - 1).mean()) <= 0.06


@pytest.mark.parametrize("rtol", [0, 0.02])
def test_temperature_for_gives_each_query_its_perplexity(case, rtol):
    law, wanted = {name: one for name, one in case.conditions.items() if name != "temperature"}, [3, 40, 900]
    found = case.view.temperature_for(case.thetas, wanted, rtol=rtol, seed=0, **law)
    entropies = case.view.entropy(case.thetas, rtol=0, temperature=found, **law).value
    assert entropies == pytest.approx(np.log(wanted), abs=8 * rtol + 1e-7)
    assert isinstance(case.view.temperature_for(case.thetas[0] * 1e6, top_k=500), float)


def test_a_perplexity_of_one_is_an_error():
    with pytest.raises(ValueError, match="above 1"):
        build(np.eye(4), "naive").temperature_for([1, 1, 0, 0], 1)


@each_path
def test_a_batch_may_mix_temperature_zero_with_others(backend):
    features, _, queries = catalogue("flat")
    draws = build(features, backend).sample(queries[[0, 0]], 50, temperature=[0, 1], min_p=0.01, seed=0)
    assert set(draws.ids[0]) == {(features @ queries[0]).argmax()}
    assert len(set(draws.ids[1])) > 40


@each_path
def test_the_largest_bias_does_not_pass_for_temperature_zero(backend):
    model = build([[0.0], [0.0], [0.1]], backend, bias=[1e308, 0, 0])
    require_law(model.sample([1.0], 2000, exclude=[0], seed=0).ids, np.array([-np.inf, 0, 0.1]))
    assert model.sample([1.0], 2, replace=False, seed=0).logits[0] == 1e308


@pytest.mark.parametrize("n_rows", [5, 64, 5001])
@pytest.mark.parametrize("scale", [0.1, 30.0])
def test_propensities_from_the_dense_product_are_exact(n_rows, scale):
    features, bias, queries = catalogue("biased", n_rows=n_rows)
    bias[:4] = 0
    draws = build(features, "naive", bias=bias).sample(scale * queries[0], 3, replace=False, propensities=True, seed=0)
    due = slot_log_probs(features.astype(float) @ (scale * queries[0]) + bias, draws.ids, False)
    assert draws.log_prob.guarantee == "exact"
    assert (np.abs(draws.log_prob.value - due) <= 2 * draws.log_prob.stderr + 1e-12).all()
    assert draws.log_prob.stderr.max() < 1e-4
