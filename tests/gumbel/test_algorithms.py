"""Algorithms 1 to 3 against the dense product in float64. Statistical tests have a false-alarm rate near 1e-9."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from softdraw import GumbelMIPS, Neighbors, SoftdrawError
from softdraw._gumbel.model import model_of_pool, pool_of
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_fit, require_mean, require_uniform

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.standard_normal((300, 5)).astype(np.float32)
QUERIES = RANDOM.standard_normal((6, 5))
BIAS = RANDOM.standard_normal(300)
THETA = QUERIES[0]


def from_logits(logits, **options):
    return GumbelMIPS(np.array(logits, float)[:, None], **{"seed": 0, **options})


def answering(model, search):
    index = type("Index", (), {"search": staticmethod(search)})
    return model_of_pool(dataclasses.replace(model._pool, index=index))


def test_each_row_gets_k_times_t_gumbel_variables():
    model = GumbelMIPS(FEATURES, seed=0)
    augmented = model._pool.augmented
    assert augmented.shape == (300, 5 + 500)
    assert np.array_equal(augmented[:, :5], FEATURES)
    require_uniform(stats.gumbel_r.cdf(augmented[:, 5:]), "noise")
    with pytest.raises(Violation):
        require_uniform(stats.gumbel_r.cdf(1.05 * augmented[:, 5:]), "noise")


@given(
    n_rows=st.integers(1, 40),
    t=st.integers(1, 9),
    k=st.integers(1, 3),
    temperature=st.floats(0.05, 20),
    biased=st.booleans(),
    seed=st.integers(0, 2**70),
)
def test_winners_are_the_maxima_of_distinct_columns(n_rows, t, k, temperature, biased, seed):
    bias = BIAS[:n_rows] if biased else None
    model = GumbelMIPS(FEATURES[:n_rows], n_samples=t, pool_factor=k, bias=bias, seed=seed)
    found = pool_of(model).draw(QUERIES, temperature=temperature, seed=seed, purpose="inverse_partition")
    logits = (QUERIES @ FEATURES[:n_rows].T + (bias if biased else 0)) / temperature
    perturbed = logits[:, None, :] + model._pool.noise.T[found.columns]
    assert all(len(set(columns)) == t for columns in found.columns)
    np.testing.assert_allclose(found.maxima, perturbed.max(axis=2), atol=1e-4)
    np.testing.assert_allclose(found.logits, np.take_along_axis(logits, found.rows, axis=1), atol=1e-10)
    estimate, terms = model.inverse_partition(QUERIES, seed=seed, temperature=temperature), np.exp(-found.maxima)
    np.testing.assert_allclose(estimate.value, terms.mean(axis=1))
    np.testing.assert_allclose(estimate.stderr, stats.sem(terms, axis=1) if t > 1 else terms[:, 0])


def test_draws_follow_the_softmax_under_bias_and_temperature():
    logits, bias = np.array([1.0, 0, -1, -2, 5]), np.array([0, 0.5, 0, 1, -np.inf])
    models = [from_logits(logits, bias=bias, n_samples=1000, pool_factor=1, seed=seed) for seed in range(100)]

    def counts(temperature):
        return sum(np.bincount(model.sample([1], 0, temperature=temperature).ids, minlength=5) for model in models)

    require_fit(counts(2.0), special.softmax((logits + bias) / 2), "draws")
    with pytest.raises(Violation):
        require_fit(counts(2.2), special.softmax((logits + bias) / 2), "draws")


def test_the_estimate_is_unbiased_and_its_error_is_calibrated():
    models = (GumbelMIPS(FEATURES[:20], n_samples=10, pool_factor=2, seed=seed) for seed in range(1000))
    estimates = np.array([dataclasses.astuple(model.inverse_partition(THETA, seed=0))[:2] for model in models])
    ratios, errors = estimates.T * np.exp(FEATURES[:20] @ THETA).sum()
    require_mean(ratios, 1.0, "Z times the estimate")
    require_mean(errors**2, 1 / 10, "the squared error")
    with pytest.raises(Violation):
        require_mean(1 / ratios, 1.0, "the reciprocal, which is biased")


def test_one_query_has_only_as_many_draws_as_columns():
    model = GumbelMIPS(FEATURES, n_samples=4, pool_factor=3, seed=0)
    drawn = set(model.sample(np.zeros((200, 5)), seed=0).ids.ravel())
    assert drawn == set(model._pool.noise.argmax(axis=0))


def test_shapes_ids_and_guarantee():
    names = [f"item {row}" for row in range(300)]
    model, numbered = GumbelMIPS(FEATURES, n_samples=7, ids=names, seed=0), GumbelMIPS(FEATURES, n_samples=7, seed=0)
    for theta, batch in ((THETA, ()), (QUERIES, (6,)), (QUERIES[:1], (1,)), (QUERIES[:0], (0,))):
        draws, estimate = model.sample(theta, seed=1), model.inverse_partition(theta, seed=1)
        assert draws.ids.shape == draws.logits.shape == (*batch, 7)
        assert np.shape(estimate.value) == np.shape(estimate.stderr) == batch
        assert draws.guarantee == estimate.guarantee == "approximate"
        assert np.array_equal(draws.ids, model.ids[numbered.sample(theta, seed=1).ids])
    assert type(model.inverse_partition(THETA).value) is float
    assert (model.backend, list(model.ids), list(numbered.ids)) == ("naive", names, list(range(300)))
    assert np.array_equal(model.features, FEATURES)
    assert not model.features.flags.writeable
    assert repr(model) == "<GumbelMIPS of 300 x 5, n_samples=7, pool_factor=5, backend='naive'>"


def test_seeds():
    def drawn(build=0, call=0):
        return GumbelMIPS(FEATURES, seed=build).sample(THETA, seed=call).ids.tolist()

    assert drawn() == drawn()
    assert drawn(np.random.default_rng(1), np.random.default_rng(2)) == drawn(*map(np.random.default_rng, (1, 2)))
    assert drawn() not in (drawn(build=1), drawn(call=1))
    assert drawn(build=None) != drawn(build=None)
    assert drawn(call=None) != drawn(call=None)


def test_a_query_with_its_own_seed_ignores_its_batch_and_the_thread_count():
    model, threaded, seeds = (
        GumbelMIPS(FEATURES, threads=1, seed=0),
        GumbelMIPS(FEATURES, threads=2, seed=0),
        np.arange(6) + 10,
    )
    draws, estimate = (
        threaded.sample(QUERIES[::-1], seeds[::-1]),
        threaded.inverse_partition(QUERIES[::-1], seeds[::-1]),
    )
    for position, (theta, seed) in enumerate(zip(QUERIES, seeds, strict=True)):
        assert np.array_equal(model.sample(theta, seed=[seed]).ids, draws.ids[5 - position])
        assert model.inverse_partition(theta, seed=[seed]).value == estimate.value[5 - position]


def test_chunks_do_not_change_results(monkeypatch):
    whole = GumbelMIPS(FEATURES, bias=BIAS, seed=0).sample(QUERIES, seed=0)
    monkeypatch.setattr("softdraw._base.validate._CHUNK_VALUES", 7 * 506)
    chunked = GumbelMIPS(FEATURES, bias=BIAS, seed=0).sample(QUERIES, seed=0)
    assert np.array_equal(whole.ids, chunked.ids)
    assert np.array_equal(whole.logits, chunked.logits)


@pytest.mark.parametrize(("temperature", "logit"), [(1e-5, 11.1e5), (1e-200, 11.1e200), (0, 11.1)])
def test_a_tiny_temperature_gives_the_best_item(temperature, logit):
    draws = from_logits([2.9, 11.1, -2.4]).sample([1], temperature=temperature)
    assert set(draws.ids) == {1}
    np.testing.assert_allclose(draws.logits, logit, rtol=1e-6)


def test_extreme_queries_and_temperatures():
    model = GumbelMIPS(FEATURES, bias=BIAS, seed=0)
    assert set(model.sample(np.zeros(5), temperature=0).ids) == {BIAS.argmax()}
    assert set(model.sample(1e17 * THETA).ids) == {(FEATURES @ THETA).argmax()}
    # With a pool factor of 1, every call uses all of the noise columns.
    flat = GumbelMIPS(FEATURES, pool_factor=1, seed=0).sample(np.zeros(5))
    hot = GumbelMIPS(FEATURES, bias=BIAS, pool_factor=1, seed=0).sample(THETA, temperature=1e300)
    assert sorted(hot.ids) == sorted(flat.ids)


@pytest.mark.parametrize("shift", [600.0, -600.0])
def test_a_common_bias_changes_only_z(shift):
    plain, shifted = GumbelMIPS(FEATURES, bias=BIAS, seed=0), GumbelMIPS(FEATURES, bias=BIAS + shift, seed=0)
    before, after = plain.inverse_partition(THETA, seed=0), shifted.inverse_partition(THETA, seed=0)
    np.testing.assert_allclose(np.log([after.value, after.stderr]), np.log([before.value, before.stderr]) - shift)


@pytest.mark.parametrize("shift", [1e9, -1e9])
def test_a_z_beyond_float64_is_an_error_and_leaves_draws_right(shift):
    plain, shifted = GumbelMIPS(FEATURES, bias=BIAS, seed=0), GumbelMIPS(FEATURES, bias=BIAS + shift, seed=0)
    assert np.array_equal(shifted.sample(THETA, seed=0).ids, plain.sample(THETA, seed=0).ids)
    with pytest.raises(ValueError, match=r"1/Z is exp\(-?1e\+09\)"):
        shifted.inverse_partition(THETA)


@pytest.mark.parametrize("mask", [-np.inf, -1e30, -1e308])
def test_masked_items_are_never_drawn(mask):
    model = GumbelMIPS(FEATURES, bias=np.where(np.arange(300) % 100 == 7, 0, mask), seed=0)
    assert set(model.sample(np.zeros(5), seed=0).ids) == {7, 107, 207}
    worst = answering(model, lambda queries, k: Neighbors(np.zeros((len(queries), k), int), None))
    assert set(worst.sample(np.zeros(5), seed=0).ids) == {7}


def test_an_approximate_backend_only_inflates_the_estimate():
    features, bias = np.tile(FEATURES, (3, 1)), np.where(np.arange(900) % 3 == 0, -np.inf, np.tile(BIAS, 3))
    exact, rough = (GumbelMIPS(features, bias=bias, n_samples=20, backend=name, seed=0) for name in ("naive", "hskm"))
    ratios = rough.inverse_partition(QUERIES, seed=0).value / exact.inverse_partition(QUERIES, seed=0).value
    assert ratios.min() > 1 - 1e-5
    assert ratios.max() > 1.001
    draws = rough.sample(THETA, seed=0, temperature=2)
    np.testing.assert_allclose(draws.logits, (features @ THETA + bias)[draws.ids] / 2)
    assert np.isfinite(draws.logits).all()


def test_a_search_that_finds_nothing_is_answered_densely():
    model = GumbelMIPS(FEATURES, seed=0)
    empty = answering(model, lambda queries, k: Neighbors(np.full((len(queries), k), -1), None))
    assert np.array_equal(empty.sample(QUERIES, seed=0).ids, model.sample(QUERIES, seed=0).ids)


def test_a_row_out_of_range_is_blamed_on_the_backend():
    broken = answering(
        GumbelMIPS(FEATURES, seed=0), lambda queries, k: Neighbors(np.full((len(queries), k), 300), None)
    )
    with pytest.raises(SoftdrawError, match="backend 'naive' gave an invalid answer"):
        broken.sample(THETA)
