"""Draws and estimates by a pass, alone and in batches, against float64. False alarms are about 1e-9 a test."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import softdraw
from softdraw._catalogue import plain_batches
from softdraw_conformance._check import Violation
from softdraw_conformance._marginals import require_slate_law
from softdraw_conformance._statistics import require_mean
from support.models import KINDS, build, catalogue, logits_of, require_law


def with_faulty_centres(model, change):
    """Make a model's passes, and nothing else, read other centres than its rows were coded against."""
    rows = model._current().bounded
    codes = rows.short_codes
    origin = codes.centres.origin + change
    origin.flags.writeable = False
    rows.short_codes = type(codes)(**{**codes.__getstate__(), "centres": codes.centres._replace(origin=origin)})
    return model


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_of_slates_follows_each_querys_distribution(kind):
    features, bias, queries = catalogue(kind, 3001, 100)
    logits = logits_of(features, queries[0], bias)
    seen = np.argsort(-logits)[:40:2]
    logits[seen] = -np.inf
    model = build(features, "pass", bias=bias)
    draws = model.sample(np.tile(queries[0], (4000, 1)), 5, replace=False, exclude=seen, seed=0)
    assert set(draws.diagnostics.route) == {"pass"}
    require_slate_law(draws.ids, np.tile(logits, (len(draws.ids), 1)), np.random.default_rng(0))


def test_the_test_rejects_a_pass_whose_bounds_are_too_low():
    features, _, queries = catalogue("peaked", 3001, 100)
    theta = queries[0] / 2
    model = with_faulty_centres(build(features, "pass"), -3 * theta / theta.dot(theta))
    with pytest.raises(Violation):
        require_law(model.sample(np.tile(theta, (4000, 1)), 100, seed=0).ids, logits_of(features, theta))


def test_z_is_unbiased_even_if_the_guesses_are_all_too_low():
    features, _, queries = catalogue("biased", 3001, 100)
    theta = queries[0]
    model = with_faulty_centres(build(features, "pass"), -3 * theta / theta.dot(theta))
    estimate = model.log_partition(np.tile(theta, (1000, 1)), seed=0)
    require_mean(np.exp(estimate.value - special.logsumexp(logits_of(features, theta))), 1.0, "Ẑ / Z")


@pytest.mark.parametrize("replace", [True, False])
def test_propensities_are_covered_when_exclusions_held_nearly_all_the_mass(replace):
    features, _, queries = catalogue("biased", 5000, 64)
    bias = np.zeros(5000)
    bias[::100] = 25.0
    logits = logits_of(features, queries[0], bias)
    logits[::100] = -np.inf
    model = build(features, "pass", bias=bias)
    thetas = np.tile(queries[0], (1000, 1))
    draws = model.sample(thetas, 3, replace=replace, exclude=np.arange(0, 5000, 100), propensities=True, seed=0)
    assert set(draws.diagnostics.route) == {"pass"}
    errors = draws.log_prob.value[:, 0] - special.log_softmax(logits)[draws.ids[:, 0]]
    require_mean(np.exp(-errors), 1.0, "Ẑ / Z")
    assert np.sqrt(np.mean(errors**2)) < 0.02
    assert np.mean(np.abs(errors) <= 2 * draws.log_prob.stderr[:, 0]) >= 0.93


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("backend", ["naive", "pass"])
def test_another_route_goes_on_where_a_pass_ran_out_of_budget(backend, replace, monkeypatch):
    features, bias, queries = catalogue("biased", 1500, 64)
    logits = logits_of(features, queries[0], bias)
    plan_step = plain_batches.plan_step
    resumed_at = []
    resume = plain_batches.Draw.resume

    def note_and_resume(task, state, step):
        resumed_at.append(state.n_drawn)
        resume(task, state, step)

    monkeypatch.setattr(plain_batches, "plan_step", lambda *given: plan_step(*given)._replace(budget=3.0))
    monkeypatch.setattr(plain_batches.Draw, "resume", note_and_resume)
    model = build(features, backend, bias=bias)
    draws = model.sample(np.tile(queries[0], (1500, 1)), 6, replace=replace, propensities=True, seed=0)
    assert any(0 < n_drawn < 6 for n_drawn in resumed_at)
    if replace:
        require_law(draws.ids, logits)
    else:
        require_slate_law(draws.ids, np.tile(logits, (len(draws.ids), 1)), np.random.default_rng(0))
    errors = draws.log_prob.value[:, 0] - special.log_softmax(logits)[draws.ids[:, 0]]
    require_mean(np.exp(-errors), 1.0, "Ẑ / Z", atol=1e-5)


@given(
    n_rows=st.integers(1, 200),
    width=st.sampled_from([1, 16, 100, 130, 300]),
    n_queries=st.sampled_from([2, 7, 33, 70]),
    n_added=st.sampled_from([0, 1, 40]),
    seed=st.integers(0, 2**32),
)
def test_a_query_with_its_own_seed_gets_the_same_bits_in_any_batch(n_rows, width, n_queries, n_added, seed):
    random = np.random.default_rng(seed)
    features = (random.standard_normal((n_rows + n_added, width)) / np.sqrt(width)).astype(np.float32)
    bias = np.where(random.random(len(features)) < 0.2, -np.inf, random.standard_normal(len(features)))
    bias[0] = 0
    model = build(features[:n_rows], "pass", bias=bias[:n_rows], threads=2)
    if n_added:
        model.add(np.arange(n_rows, len(features)), features[n_rows:], bias[n_rows:])
    thetas = random.standard_normal((n_queries, width))
    seen = [random.integers(len(features), size=random.integers(5)) for _ in thetas]
    asked = {"replace": False, "propensities": True, "short": "pad"}

    batch = model.sample(thetas, 4, exclude=seen, seed=list(range(n_queries)), **asked)
    for at in (0, n_queries - 1):
        alone = model.sample(thetas[at], 4, exclude=seen[at], seed=[at], **asked)
        assert np.array_equal(alone.ids, batch.ids[at])
        assert np.array_equal(alone.log_prob.value, batch.log_prob.value[at])
        possible = np.setdiff1d(np.flatnonzero(bias > -np.inf), seen[at])
        assert alone.lengths == min(4, len(possible))
        assert np.isin(alone.ids[: alone.lengths], possible).all()


@pytest.mark.parametrize("width", [8, 48, 300])
@pytest.mark.parametrize("is_changed", [False, True])
def test_a_views_interleaved_records_give_the_same_bits_as_its_plain_ones(width, is_changed, monkeypatch):
    features, bias, queries = catalogue("biased", 3000, width)
    model = build(features, "pass", bias=bias)
    view = model.where(np.arange(0, 3000, 3))
    interleaved = view._current().bounded.interleaved
    monkeypatch.setattr("softdraw._race.listings.stays_in_cache", lambda n_rows, code_width: False)
    plain = model.where(np.arange(0, 3000, 3))
    if is_changed:
        model.update(model.ids, bias=bias[::-1])
        model.remove([3, 6])
        model.update([9], features[:1])
    assert len(interleaved) > 0 == len(plain._current().bounded.interleaved)
    assert view._current().bounded.interleaved is interleaved
    for theta in queries:
        one, other = (
            own.sample(theta, 5, replace=False, exclude=[0], propensities=True, seed=0) for own in (view, plain)
        )
        assert np.array_equal(one.ids, other.ids)
        assert np.array_equal(one.log_prob.value, other.log_prob.value)
        assert np.array_equal(view.top(theta, 5).ids, plain.top(theta, 5).ids)


@pytest.mark.parametrize("backend", ["naive", "pass"])
def test_a_whole_batch_gets_the_answers_that_its_tasks_would(backend, monkeypatch):
    features, bias, queries = catalogue("biased", 2000, 64)
    model = build(features, backend, bias=bias)
    asked = {"exclude": [[at, at + 50] for at in range(8)], "allow": np.arange(2000) % 3 > 0, "seed": 0}

    def answers():
        draws = model.sample(queries, 4, replace=False, propensities=True, **asked)
        named = np.column_stack([draws.ids, np.arange(8), np.full(8, 99)])  # with some excluded, and one not allowed
        chances = [model.log_prob(queries, named, replace=replace, **asked).value for replace in (True, False)]
        return draws.ids, draws.logits, draws.log_prob.value, model.log_partition(queries, **asked).value, *chances

    whole = answers()
    monkeypatch.setattr(plain_batches, "_plan", lambda *_: None)
    assert all(map(np.array_equal, answers(), whole))


def test_a_mask_for_one_call_and_a_view_of_it_are_the_same_pass():
    features, bias, queries = catalogue("biased", 20_000, 128)
    allowed = np.random.default_rng(0).random(20_000) < 0.3
    model = build(features, "pass", bias=bias)
    logits = np.where(allowed, logits_of(features, queries[0], bias), -np.inf)
    thetas = np.tile(queries[0], (2000, 1))
    for draws in (model.sample(thetas, 10, allow=allowed, seed=0), model.where(allowed).sample(thetas, 10, seed=0)):
        assert set(draws.diagnostics.route) == {"pass"}
        require_law(draws.ids, logits)


def test_a_query_that_a_pass_declines_gets_the_same_draws_beside_a_greedy_one():
    features, _, queries = catalogue("peaked", 40_000, 128)
    model = softdraw.LogLinear(features, seed=0)
    for size in (0.2, 1.0, 5.0):
        alone = model.sample(size * queries[0], 5, seed=[7])
        beside = model.sample(size * queries[:2], 5, temperature=[1, 0], seed=[7, 8])
        assert np.array_equal(alone.ids, beside.ids[0])
