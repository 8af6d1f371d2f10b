"""Slates, filters and propensities. Every statistical test has a false-alarm rate of about 1e-9."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special

import softdraw
from softdraw_conformance._check import Violation
from softdraw_conformance._marginals import require_draw_marginals, require_slate_marginals
from softdraw_conformance._statistics import require_fit, require_mean
from support.models import ROUTES, build, catalogue, from_logits, logits_of, require_law

pytestmark = pytest.mark.usefixtures("index_only")
each_path = pytest.mark.parametrize("backend", ROUTES)
BACKENDS = [status.name for status in softdraw.plugins() if status.kind == "backend"]


def slot_log_probs(logits, slate):
    return np.array([logits[row] - special.logsumexp(np.delete(logits, slate[:at])) for at, row in enumerate(slate)])


@each_path
def test_slates_follow_the_enumerated_plackett_luce_law(backend):
    logits = np.log([0.4, 0.3, 0.2, 0.1])
    model, theta = from_logits(logits, backend)
    slates = list(itertools.permutations(range(4), 3))
    law = np.array([np.exp(slot_log_probs(logits, list(slate)).sum()) for slate in slates])
    drawn = model.sample(np.tile(theta, (4000, 1)), 3, replace=False, seed=0).ids
    counts = np.bincount([slates.index(tuple(slate)) for slate in drawn], minlength=24)
    require_fit(counts, law, "slates")
    products = np.array([np.exp(logits[list(slate)].sum()) for slate in slates])
    with pytest.raises(Violation):
        require_fit(counts, products / products.sum(), "slates")


@each_path
@pytest.mark.parametrize("kind", ["peaked", "biased"])
def test_slates_without_the_best_items(backend, kind):
    features, bias, queries = catalogue(kind, 2000)
    logits = logits_of(features, queries[0], bias)
    best = np.argsort(-logits)[:500]
    logits[best] = -np.inf
    require_slate_marginals(
        build(features, backend, bias=bias), queries[0], logits, seed=0, n_slates=1000, exclude=best
    )


@each_path
@pytest.mark.parametrize("step", [2, 400])
def test_allow_and_exclude_together(backend, step):
    features, _, queries = catalogue("uneven")
    allow, exclude, logits = np.arange(0, 4000, step), np.arange(0, 4000, 3), np.full(4000, -np.inf)
    kept = np.setdiff1d(allow, exclude)
    logits[kept] = logits_of(features, queries[0])[kept]
    model = build(features, backend)
    require_draw_marginals(model, queries[0], logits, seed=0, allow=allow, exclude=exclude)
    estimate = model.log_partition(queries[0], allow=allow, exclude=exclude, seed=0)
    assert estimate.value == pytest.approx(special.logsumexp(logits), abs=1e-9 + 7 * estimate.stderr)
    require_law(model.sample(queries[0], 20_000, seed=0).ids, logits_of(features, queries[0]))  # no filter lingers


@each_path
def test_a_slate_longer_than_the_support_gives_both_numbers(backend, monkeypatch):
    monkeypatch.undo()  # only a pass over every row can show that no more are possible
    model, theta = from_logits([0.0, 1.0], backend)
    with pytest.raises(softdraw.SoftdrawError, match="n_samples is 4, but only 2 distinct items"):
        model.sample(theta, 4, replace=False)
    with pytest.raises(
        ValueError, match="n_samples is 1000000000000, but only 2 distinct items are possible for query 0"
    ):
        model.sample([theta], 10**12, replace=False)
    with pytest.raises(ValueError, match="k is 3, but only 2"):
        model.top(theta, 3)
    for method in (model.sample, model.log_partition, model.expectation):
        for barring in ({"exclude": [0, 1]}, {"allow": []}, {"allow": [7]}):
            with pytest.raises(ValueError, match="no item is possible"):
                method(theta, **barring)
    assert sorted(model.sample(theta, 2, replace=False).ids) == [0, 1]


@each_path
def test_reported_and_observed_probabilities_follow_temperature_and_filters(backend):
    model, theta = from_logits([1, 0, -1, -2], backend)
    given = {"temperature": 0.5, "exclude": [0], "seed": 0}
    np.testing.assert_allclose(
        np.exp(model.log_prob(theta, range(4), **given).value), [0, 0.867, 0.117, 0.016], atol=5e-4
    )
    require_law(model.sample(theta, 50_000, **given).ids, np.array([-np.inf, 0, -2, -4]))
    assert model.inverse_propensity(theta, 0, **given).value == np.inf
    assert model.log_prob(theta, 3, allow=[1, 2]).value == -np.inf


@each_path
def test_a_slate_has_slot_and_prefix_propensities(backend):
    model, theta = from_logits(np.log([0.4, 0.3, 0.2, 0.1]), backend)
    slots = model.log_prob(theta, [1, 0], replace=False, seed=0)
    prefixes = model.log_prob(theta, [1, 0], replace=False, cumulative=True, seed=0)
    np.testing.assert_allclose(np.exp(slots.value), [0.3, 0.5714], atol=1e-4)
    np.testing.assert_allclose(np.exp(prefixes.value), [0.3, 0.1714], atol=1e-4)
    inverse = model.inverse_propensity(theta, [1, 0], replace=False, seed=0)
    np.testing.assert_allclose(1 / inverse.value, [0.3, 0.1714], atol=1e-4)
    assert slots.served
    with pytest.raises(ValueError, match="repeats 1"):
        model.log_prob(theta, [1, 0, 1], replace=False)


@each_path
@pytest.mark.parametrize("name", ["exclude", "allow"])
def test_every_container_gives_the_same_filter(backend, name):
    features, _, queries = catalogue("peaked")
    model = build(features, backend, ids=np.arange(4000) * 7 + 3)
    rows = np.argsort(-logits_of(features, queries[0]))[[*range(1, 900), 1, 2]]
    ids, batch = model.ids[rows], queries[[0, 0]]
    places = (np.repeat([0, 1], len(rows)), np.tile(rows, 2))
    signs = np.tile(np.r_[np.ones(len(rows) - 2), -1, -1], 2)  # repeats must not cancel
    coo = sparse.coo_array((signs, places), shape=(2, 4000))
    csr = sparse.csr_matrix((np.abs(signs), places), shape=(2, 4000))
    stored_zero = sparse.csr_array(
        (np.r_[np.abs(signs), 0], (np.r_[places[0], 0], np.r_[places[1], 0])), shape=(2, 4000)
    )
    mask = np.isin(np.arange(4000), rows)
    containers = [
        set(ids.tolist()),
        ids,
        tuple(ids),
        iter(ids),
        coo,
        csr,
        csr.tocsc(),
        csr.tolil(),
        csr.todok(),
        stored_zero,
    ]
    due = model.sample(batch, 20, seed=0, **{name: ids.tolist()}).ids
    assert np.isin(due, ids).tolist() == np.full(due.shape, name == "allow").tolist()
    for container in [*containers, mask, csr.toarray() > 0, sparse.coo_array(mask)]:
        assert (model.sample(batch, 20, seed=0, **{name: container}).ids == due).all(), type(container)
    assert (coo.data == signs).all()


@each_path
def test_a_sparse_filter_has_a_row_for_each_query(backend):
    model, theta = from_logits([3, 2, 1], backend, n_rows=3, ids=["a", "b", "c"])
    seen = sparse.csr_array([[0, 0, 0], [1, 0, 0], [1, 1, 0]])
    assert model.sample([theta] * 3, temperature=0, exclude=seen).ids.ravel().tolist() == ["a", "b", "c"]
    assert model.sample(theta, temperature=0, exclude="a").ids.tolist() == ["b"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_five_allowed_items_on_every_backend(backend, monkeypatch):
    features, _, queries = catalogue("uneven", 1000)
    allow, logits = [0, 17, 400, 998, 999], np.full(1000, -np.inf)
    logits[allow] = logits_of(features, queries[0])[allow]
    require_slate_marginals(build(features, backend), queries[0], logits, seed=0, n_slates=600, allow=allow)


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_estimates_the_softmax_and_says_whether_it_serves_it(backend):
    features, bias, queries = catalogue("biased", 1500)
    model, logits = build(features, backend, bias=bias), logits_of(features, queries[0], bias)
    estimate = model.log_partition(np.tile(queries[0], (150, 1)), rtol=0.1, seed=0)
    require_mean(np.exp(estimate.value - special.logsumexp(logits)), 1.0, "Ẑ / Z", atol=1e-5)
    exact = model.log_prob(queries[0], [int(logits.argmax())], rtol=0)
    assert exact.value[0] == pytest.approx(special.log_softmax(logits).max(), abs=1e-9)
    assert exact.guarantee == "exact"
    assert exact.served == estimate.served == (model.guarantee != "approximate")
    assert estimate.guarantee == {"projection": "certified"}.get(backend, model.guarantee)  # it samples Z


def test_inverse_propensities_of_a_long_slate_are_unbiased():
    features, _, queries = catalogue("flat", 3000)
    model, theta, slate = build(features), queries[0] * 8, list(range(40))
    due = -slot_log_probs(logits_of(features, theta), slate).cumsum()
    batch = np.tile(theta, (500, 1))
    estimate = model.inverse_propensity(batch, slate, replace=False, rtol=0.3, seed=0)
    require_mean(estimate.value / np.exp(due), 1.0, "inverse propensities")
    assert np.mean(np.abs(estimate.value - np.exp(due)) <= 2 * estimate.stderr) > 0.9
    # The fault: one Ẑ for every slot makes the product far noisier, which is what biases it.
    shared = np.exp(-model.log_prob(batch, slate, replace=False, cumulative=True, rtol=0.3, seed=0).value - due)
    assert shared[:, -1].std() > 4 * (estimate.value[:, -1] / np.exp(due[-1])).std()
    with pytest.raises(Violation):
        require_mean(np.log(shared[:, -1]) ** 2, np.mean((np.log(estimate.value[:, -1]) - due[-1]) ** 2), "spread")


@each_path
@pytest.mark.parametrize("replace", [True, False])
def test_the_gradient_of_a_slate_matches_finite_differences(backend, replace):
    features, bias, queries = catalogue("biased", 3000, 16)
    model, theta = build(features, backend, bias=bias), queries[0]
    slate = model.top(theta, 5).ids[[3, 0, 4, 1, 0 if replace else 2]].tolist()

    def log_p(theta):
        logits = logits_of(features, theta, bias, 0.7)
        return (special.log_softmax(logits)[slate] if replace else slot_log_probs(logits, slate)).sum()

    due = np.array([log_p(theta + step) - log_p(theta - step) for step in 1e-5 * np.eye(16)]) / 2e-5
    given = {"replace": replace, "temperature": 0.7, "seed": 0}
    np.testing.assert_allclose(model.log_prob_grad(theta, slate, rtol=0, **given).value, due, atol=1e-6)
    estimate = model.log_prob_grad(np.tile(theta, (200, 1)), slate, **given)
    require_mean(estimate.value, due, "the gradient", atol=1e-3)
    assert np.mean(np.abs(estimate.value - due) <= 2 * estimate.stderr + 1e-5) > 0.9
    with pytest.raises(ValueError, match="probability 0"):
        model.log_prob_grad(theta, slate, exclude=slate[:1])


@each_path
@given(strength=st.sampled_from([0, 1, 30, 1e3]), replace=st.booleans(), seed=st.integers(0, 2**32))
def test_propensities_are_never_nan_or_above_one(backend, strength, replace, seed):
    features, bias, queries = catalogue("biased", 400, 20, seed)
    model, theta = build(features, backend, bias=bias), strength * queries[0]
    rng = np.random.default_rng(seed)
    ids = list(dict.fromkeys([*model.top(theta, 3).ids, *rng.integers(400, size=5)]))
    given = {"replace": replace, "exclude": rng.integers(400, size=40), "rtol": 0.3, "seed": seed}
    estimate, inverse = model.log_prob(theta, ids, **given), model.inverse_propensity(theta, ids, **given)
    assert (estimate.value <= 0).all()
    assert (inverse.value >= 1).all()
    assert np.isfinite(estimate.stderr).all()
    assert not np.isnan(inverse.stderr).any()
    assert not replace or special.logsumexp(estimate.value) <= 1e-12
