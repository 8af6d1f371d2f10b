"""Merged estimates against the unsharded model computed in full. Statistical checks have false-alarm rate 1e-9."""

import numpy as np
import pytest
from scipy import optimize, special

import softdraw
from softdraw.distributed import ShardedLogLinear
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from support.models import catalogue, kept_to_index, logits_of

SLATE = [705, 3, 700, 1100, 720]


@pytest.fixture(scope="module")
def whole(uneven):
    return softdraw.LogLinear(uneven.features, bias=uneven.bias)


@pytest.fixture(scope="module")
def sampled(client):
    """Shards large enough that estimates sample them."""
    features, _, queries = catalogue("plain", n_rows=9000, width=32)
    model = ShardedLogLinear(np.split(features, [2500, 6000]), client=client, backend="quantized", seed=0)
    kept_to_index(model)
    return model, features, queries[0]


@pytest.mark.parametrize(
    ("method", "ids", "options"),
    [
        ("log_partition", (), {}),
        ("log_partition", (), {"exclude": range(701, 741), "temperature": 0.4}),
        ("expectation", (), {}),
        ("expectation", (), {"allow": [1, 2, 745, 900], "temperature": 3}),
        ("log_prob", (700,), {}),
        ("log_prob", ([],), {}),
        ("log_prob", ([3, 745, 3, 1100, 8],), {"exclude": [8]}),
        ("log_prob", ([[0, 700], [701, 1199]],), {}),
        ("log_prob", (SLATE,), {"replace": False, "cumulative": True}),
        ("log_prob", (SLATE,), {"replace": False, "allow": SLATE}),
        ("inverse_propensity", (SLATE,), {"replace": False, "temperature": 2}),
    ],
)
def test_full_sums_equal_the_unsharded_ones(model, whole, uneven, method, ids, options):
    for theta in [uneven.queries[:2], uneven.theta][: 1 if np.ndim(ids) == 3 else 2]:
        seen, due = (getattr(one, method)(theta, *ids, rtol=0, **options) for one in (model, whole))
        assert np.shape(seen.value) == np.shape(seen.stderr) == np.shape(due.value)
        np.testing.assert_allclose(seen.value, due.value, rtol=1e-10, atol=1e-12)
        assert (seen.guarantee, seen.served) == ("exact", True)


def test_z_is_unbiased_and_its_error_is_honest(sampled):
    model, features, theta = sampled
    estimate = model.log_partition(np.tile(theta, (300, 1)), rtol=0.1, seed=0)
    errors = estimate.value - special.logsumexp(logits_of(features, theta))
    require_mean(np.exp(errors), 1.0, "Z")
    with pytest.raises(Violation):
        require_mean(np.exp(errors) * 0.97, 1.0, "Z without a small shard")
    assert (estimate.guarantee, estimate.served) == ("certified", True)
    assert 1e-4 < errors.std() < 1.3 * estimate.stderr.mean() < 0.13


def test_the_error_of_an_expectation_is_honest(sampled):
    model, features, theta = sampled
    estimate = model.expectation(np.tile(theta, (60, 1)), rtol=0.3, seed=0)
    errors = estimate.value - special.softmax(logits_of(features, theta)) @ features
    assert 0.5 < np.sqrt(np.mean(errors**2) / np.mean(estimate.stderr**2)) < 1.2


def test_a_slates_inverse_propensity_is_unbiased(sampled):
    model, features, theta = sampled
    slate = [10, 8000, 3000]
    due = softdraw.LogLinear(features, backend="naive").inverse_propensity(theta, slate, replace=False, rtol=0).value
    seen = model.inverse_propensity(np.tile(theta, (200, 1)), slate, replace=False, rtol=0.2, seed=0).value
    require_mean(seen / due, 1.0, "inverse propensities")


def test_an_approximate_shard_makes_the_whole_approximate(client, uneven, tmp_path):
    softdraw.LogLinear(uneven.features[:600], backend="hskm", seed=0).save(tmp_path / "index")
    model = ShardedLogLinear([tmp_path / "index", uneven.features[600:]], client=client)
    assert model.sample(uneven.theta).guarantee == "approximate"
    rough, full = (model.log_prob(uneven.theta, 3, rtol=rtol) for rtol in (0.05, 0))
    assert (rough.guarantee, rough.served, full.guarantee, full.served) == ("approximate", False, "exact", False)


def test_bad_estimates_name_their_cause(exact, uneven):
    for call, message in [
        (lambda: exact.log_partition(uneven.theta, temperature=0), "temperature must be above 0"),
        (lambda: exact.expectation(uneven.queries, allow=[745]), "no item is possible for query 0"),
        (lambda: exact.log_prob(uneven.theta, [1, 5000]), "ids holds 5000"),
        (lambda: exact.log_prob(uneven.theta, [1, 900, 1], replace=False), "ids repeats 1"),
        (lambda: exact.log_prob(uneven.theta, [[1], [2]]), r"shape \(k,\)"),
    ]:
        with pytest.raises(softdraw.SoftdrawError, match=message):
            call()


def test_fit_reaches_the_dense_optimum(sampled):
    model, features, theta = sampled
    observed = np.argsort(-logits_of(features, theta))[:40]

    def loss(theta):
        logits = logits_of(features, theta)
        gradient = special.softmax(logits) @ features - features[observed].mean(axis=0) + 0.02 * theta
        return special.logsumexp(logits) - logits[observed].mean() + 0.01 * theta @ theta, gradient

    best = optimize.minimize(loss, np.zeros(32), jac=True, method="L-BFGS-B").fun
    result = softdraw.fit(model, observed, l2=0.02, seed=0)
    assert result.converged
    assert loss(result.theta)[0] < best + 0.01 < loss(np.zeros(32))[0] - 1


def test_fit_and_averaging_speak_in_the_shards_ids(client, uneven):
    names = [f"item {row}" for row in range(1200)]
    model, whole = uneven.model(client, ids=names), softdraw.LogLinear(uneven.features, bias=uneven.bias, ids=names)
    seen, due = (softdraw.fit(one, names[::20], l2=0, seed=0) for one in (model, whole))
    assert seen.log_posterior == pytest.approx(due.log_posterior, abs=0.02)
    seen, due = (softdraw.model_average(one, uneven.queries, names[698:703], rtol=0) for one in (model, whole))
    np.testing.assert_allclose(seen.value, due.value)
    with pytest.raises(softdraw.SoftdrawError, match="'item 745', whose bias is -inf"):
        softdraw.fit(model, ["item 3", "item 745"])
