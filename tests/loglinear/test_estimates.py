"""Estimates against the dense float64 values. Every statistical test has a false-alarm rate of about 1e-9."""

import dataclasses

import numpy as np
import pytest
from scipy import special

from softdraw._base.validate import read_only
from softdraw._race.kernels.moments import weighted_mean
from softdraw._race.kernels.scoring import RowTable
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from support.models import KINDS, ROUTES, build, catalogue, logits_of

pytestmark = pytest.mark.usefixtures("index_only")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("backend", ["quantized", "pass"])
def test_z_is_unbiased_as_precise_as_asked_and_covered(kind, backend):
    features, bias, queries = catalogue(kind, 20_000)
    due = np.repeat(special.logsumexp(logits_of(features, queries, bias), axis=1), 125)
    estimate = build(features, backend, bias=bias).log_partition(np.repeat(queries, 125, axis=0), seed=0)
    errors = estimate.value - due
    assert estimate.guarantee == "certified"
    assert (estimate.stderr > 0).all()
    require_mean(np.exp(errors), 1.0, "Ẑ / Z")
    assert np.sqrt(np.mean(errors**2)) < 0.02
    assert np.mean(np.abs(errors) <= 2 * estimate.stderr) >= 0.93


def test_the_test_rejects_an_estimate_that_drops_the_sampled_tail(monkeypatch):
    features, _, queries = catalogue("peaked", 20_000)

    def truncated(self, stream, rtol, known):
        return self.sample_at(
            stream, 0, special.logsumexp(logits_of(features, queries[0])) + 2 * np.log(rtol)
        ).log_z, 0.0

    monkeypatch.setattr("softdraw._race.rounds.Rounds.estimate_mass", truncated)
    estimate = build(features).log_partition(np.tile(queries[0], (125, 1)), seed=0)
    with pytest.raises(Violation):
        require_mean(np.exp(estimate.value - special.logsumexp(logits_of(features, queries[0]))), 1.0, "Ẑ / Z")


@pytest.mark.parametrize("rtol", [0.003, 0.2])
@pytest.mark.parametrize("backend", ["quantized", "pass"])
def test_the_error_follows_rtol(rtol, backend):
    features, _, queries = catalogue("uneven", 20_000)
    estimate = build(features, backend).log_partition(np.repeat(queries, 10, axis=0), rtol=rtol, seed=0)
    errors = estimate.value - np.repeat(special.logsumexp(logits_of(features, queries), axis=1), 10)
    assert np.sqrt(np.mean(errors**2)) < rtol


@pytest.mark.parametrize("kind", ["peaked", "uneven", "biased", "lopsided"])
@pytest.mark.parametrize("backend", ["quantized", "pass"])
def test_the_expectation_is_as_precise_as_asked_and_covered(kind, backend):
    features, bias, queries = catalogue(kind, 20_000)
    due = np.repeat(special.softmax(logits_of(features, queries, bias), axis=1) @ features.astype(float), 15, axis=0)
    estimate = build(features, backend, bias=bias).expectation(np.repeat(queries, 15, axis=0), rtol=0.08, seed=0)
    errors = estimate.value - due
    relative = np.linalg.norm(errors, axis=1) / np.linalg.norm(due - features.mean(axis=0), axis=1)
    assert np.sqrt(np.mean(relative**2)) < 0.08
    assert np.mean(np.abs(errors) <= 2 * estimate.stderr) >= 0.93
    require_mean(errors, 0.0, "the error of E[x]", atol=0.08**2 * np.abs(due).max())


@pytest.mark.parametrize("backend", ROUTES)
@pytest.mark.parametrize("kind", KINDS)
def test_rtol_zero_is_exact(backend, kind):
    features, bias, queries = catalogue(kind)
    model, logits = build(features, backend, bias=bias), logits_of(features, queries, bias, 0.5)
    given = {"rtol": 0, "temperature": 0.5}
    ids = np.argsort(-logits, axis=1)[:, [0, 50, 50]]
    for estimate, due in (
        (model.log_partition(queries, **given), special.logsumexp(logits, axis=1)),
        (model.expectation(queries, **given), special.softmax(logits, axis=1) @ features.astype(float)),
        (model.log_prob(queries, ids, **given), np.take_along_axis(special.log_softmax(logits, axis=1), ids, 1)),
    ):
        np.testing.assert_allclose(estimate.value, due, atol=1e-10)
        assert estimate.guarantee == "exact"
        assert not estimate.stderr.any()


@pytest.mark.parametrize("kind", KINDS)
def test_the_dense_standard_error_covers_float32_rounding(kind):
    features, bias, queries = catalogue(kind)
    model, logits = build(features, "naive", bias=bias), logits_of(features, queries, bias)
    estimate = model.log_partition(queries)
    assert estimate.guarantee == "exact"
    assert (np.abs(estimate.value - special.logsumexp(logits, axis=1)) <= 2 * estimate.stderr).all()
    assert (estimate.stderr < 1e-3).all()
    np.testing.assert_allclose(model.expectation(queries).value, special.softmax(logits, axis=1) @ features, atol=1e-4)


def test_shapes():
    features, _, queries = catalogue("flat")
    model = build(features)
    assert isinstance(model.log_partition(queries[0]).value, float)
    assert isinstance(model.log_prob(queries[0], 3).value, float)
    assert model.log_prob(queries[0], []).value.shape == (0,)
    assert model.log_prob(queries, 3).stderr.shape == (8,)
    assert model.log_prob(queries, [3, 4]).value.shape == (8, 2)
    assert model.expectation(queries[0], rtol=0.5).stderr.shape == (48,)
    assert model.log_prob_grad(queries, [3, 4], rtol=0.5).value.shape == (8, 48)


@pytest.mark.parametrize("n_exact", [0, 4, 5, 12])
def test_the_one_pass_mean_and_variance_are_the_two_pass_ones(n_exact):
    rng = np.random.default_rng(0)
    values = read_only((rng.standard_normal((30, 19)) + 1e4).astype(np.float32))
    rows, weights = rng.integers(30, size=12), rng.random(12)
    rows[6], weights[6] = -1, 0
    table = dataclasses.replace(RowTable.of(values[:20]), added=values[20:])
    mean, variance = weighted_mean(table, rows, weights, n_exact)
    due = weights @ values[rows] / weights.sum()
    terms = np.pad((weights[:, None] * (values[rows] - due))[n_exact:], ((0, n_exact % 2), (0, 0)))
    np.testing.assert_allclose(mean, due, rtol=1e-13)
    np.testing.assert_allclose(variance, np.square(terms[::2] - terms[1::2]).sum(axis=0), rtol=1e-9)
