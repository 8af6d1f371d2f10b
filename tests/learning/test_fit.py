import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

import softdraw
from softdraw._learning import fitting, sources
from softdraw._loglinear.model import current_rows
from softdraw._queries.queries import check_queries
from softdraw.plugin.provisional.envelopes import only_route
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from support.models import KINDS, PATHS, build, catalogue, logits_of


def objective(theta, features, bias, observed, l2):
    logits = logits_of(features, theta, bias)
    value = logits[observed].mean() - special.logsumexp(logits) - l2 / 2 * theta @ theta
    return -value, special.softmax(logits) @ features - features[observed].mean(axis=0, dtype=float) + l2 * theta


def gap(theta, *problem):
    """How far θ is below the maximum that dense float64 L-BFGS finds."""
    best = optimize.minimize(objective, np.zeros(len(theta)), problem, "L-BFGS-B", jac=True, options={"ftol": 1e-13})
    return objective(theta, *problem)[0] - best.fun


def observations(features, bias, theta, count):
    law = special.softmax(logits_of(features, theta, bias))
    return np.random.default_rng(1).choice(len(features), count, p=law)


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "l2"), [(12, 0.002), (2000, 1e-4)])
def test_fit_comes_within_a_hundredth_of_a_nat(kind, backend, count, l2):
    features, bias, queries = catalogue(kind)
    observed = observations(features, bias, queries[0], count)
    found = softdraw.fit(build(features, backend, bias=bias, seed=0), observed, l2, seed=0)
    assert found.converged
    assert gap(found.theta, features, bias, observed, l2) < 0.01
    assert found.log_posterior == found.history[-1]
    assert found.log_posterior == pytest.approx(-objective(found.theta, features, bias, observed, l2)[0], abs=0.05)


def test_an_approximate_backend_learns_too():
    features, _, queries = catalogue("peaked")
    observed = observations(features, None, queries[0], 12)
    found = softdraw.fit(build(features, "hskm", seed=0), observed, 0.002, seed=0)
    assert gap(found.theta, features, None, observed, 0.002) < 0.01


@pytest.mark.parametrize("backend", PATHS)
def test_a_long_row_that_learning_makes_heavy_is_found(backend):
    features, _, _ = catalogue("peaked")
    observed = np.arange(5)
    features[-1] = 4 * features[observed].mean(axis=0)
    found = softdraw.fit(build(features, backend, seed=0), observed, 0.002, seed=0)
    assert gap(found.theta, features, None, observed, 0.002) < 0.01


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize(("scale", "l2"), [(3, 0.1), (10, 1.0)])
def test_a_sample_that_missed_mass_does_not_stall_the_fit(scale, l2, backend):
    """Such a sample overrates the current θ, so that every step from it looks like a loss."""
    features = scale * np.random.default_rng(0).standard_normal((40_000, 64), dtype=np.float32)
    model = build(features, backend, seed=0)
    fits = [softdraw.fit(model, [500], l2, seed) for seed in range(5)]
    assert max(found.n_queries for found in fits) < 100
    problem = features, None, [500], l2
    worst = max((found.theta for found in fits), key=lambda theta: objective(theta, *problem)[0])
    assert gap(worst, *problem) < 0.01


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", PATHS)
def test_maximum_likelihood_matches_the_observed_mean(backend):
    features, _, queries = catalogue("peaked")
    observed = observations(features, None, queries[0], 3000)
    assert (
        gap(softdraw.fit(build(features, backend, seed=0), observed, 0, seed=0).theta, features, None, observed, 0)
        < 0.01
    )


@pytest.mark.parametrize("backend", PATHS)
def test_without_a_finite_maximum_fit_warns_and_nears_the_supremum(backend):
    features, _, _ = catalogue("flat")
    with pytest.warns(RuntimeWarning, match="no finite maximum"):
        found = softdraw.fit(build(features, backend, seed=0), [7], l2=0, seed=0)
    assert found.converged
    assert objective(found.theta, features, None, [7], 0)[0] < 0.01


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("strength", [1, 0.1])
def test_by_default_more_observations_give_a_better_theta(strength, backend):
    """A fixed prior fails at either strength, and a fixed tolerance at the weaker, which has little to gain."""
    random = np.random.default_rng(0)
    features = random.standard_normal((4000, 64), dtype=np.float32) / 8
    truth = strength * random.standard_normal(64)
    observed = observations(features, None, truth, 500_000)
    found = softdraw.fit(build(features, backend, seed=0), observed, seed=0)
    # The observations' own noise is 0.09 in all: √(d / n) over the features' spread.
    assert np.linalg.norm(found.theta - truth) < 0.2
    assert (found.converged, found.approximate) == (True, False)


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), count=st.sampled_from([1, 3, 30, 3000]))
def test_the_default_prior_is_a_standard_normal(seed, count):
    random = np.random.default_rng(seed)
    features = random.standard_normal((40, 3), dtype=np.float32)
    observed = observations(features, None, random.standard_normal(3), count)
    found = softdraw.fit(softdraw.LogLinear(features, seed=0), observed, seed=seed)
    assert gap(found.theta, features, None, observed, 1 / count) < min(3 / (4 * count), 0.005)


def test_repeats_count_and_a_small_tolerance_is_met():
    with warnings.catch_warnings(action="error"):
        found = softdraw.fit(
            softdraw.LogLinear([[1.0], [0.0]], ids=["a", "b"], seed=0), ["a", "a", "a", "b"], 0, tol=1e-10
        )
    assert found.theta == pytest.approx([np.log(3)], abs=1e-4)


@pytest.mark.parametrize("rows", [[[1.0, 2.0]], [[0.0, 0.0]] * 3, [[5.0, 1.0]] * 3])
@pytest.mark.parametrize("l2", [0, 0.1])
def test_rows_that_do_not_differ_leave_theta_at_zero(rows, l2):
    found = softdraw.fit(softdraw.LogLinear(rows, seed=0), 0, l2)
    assert (found.converged, found.theta.tolist()) == (True, [0, 0])
    assert found.log_posterior == pytest.approx(-np.log(len(rows)))


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), powers=st.lists(st.integers(-6, 6), min_size=3, max_size=3))
def test_the_features_units_do_not_matter(seed, powers):
    random = np.random.default_rng(seed)
    features, units = random.standard_normal((40, 3)), 10.0 ** np.array(powers)
    observed = observations(features, None, np.array([1.0, -1.0, 0.5]), 200)
    found = softdraw.fit(softdraw.LogLinear(features * units, seed=0), observed, 0, seed=seed)
    assert gap(found.theta * units, features, None, observed, 0) < 0.005


def rotated_problem(decades, width):
    """Columns from 10^−decades to 10^decades in scale, then rotated, so that no scaling of columns evens them out."""
    random, scales = np.random.default_rng(0), np.logspace(-decades, decades, width)
    rotation = np.linalg.qr(random.standard_normal((width, width)))[0]
    features = ((random.standard_normal((8000, width)) * scales) @ rotation).astype(np.float32)
    theta = (1.5 * random.standard_normal(width) / np.sqrt(width) / scales) @ rotation
    return features, observations(features, None, theta, 2000)


def newton_gap(theta, features, observed, l2):
    """How far θ is below the maximum that Newton's method finds in float64, whatever the features' scales."""
    problem, best = (features, None, observed, l2), np.zeros(len(theta))
    for _ in range(50):
        (loss, gradient), law = objective(best, *problem), special.softmax(logits_of(features, best))
        hessian = np.cov(features.T, aweights=law, ddof=0) + l2 * np.eye(len(best))
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < 1e-7:
            return objective(theta, *problem)[0] - loss
        while objective(best - step, *problem)[0] > loss:
            step /= 2
        best = best - step
    raise AssertionError("Newton's method did not converge")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("l2", [0, 1e-6, 1e-3])
@pytest.mark.parametrize(("decades", "width"), [(2, 32), (3, 16), (2, 100)])
def test_fit_converges_on_correlated_features_of_very_different_scales(decades, width, l2, backend):
    features, observed = rotated_problem(decades, width)
    found = softdraw.fit(build(features, backend, seed=0), observed, l2, seed=0)
    assert found.converged
    assert newton_gap(found.theta, features, observed, l2) < 0.01


@pytest.mark.parametrize("backend", PATHS)
def test_a_start_that_is_right_in_the_steep_directions_is_not_taken_for_the_maximum(backend):
    features, observed = rotated_problem(2, 32)
    model = build(features, backend, seed=0)
    initial = softdraw.fit(model, observed, 1.0, seed=0, tol=1e-5).theta
    assert newton_gap(initial, features, observed, 0) > 0.1
    assert newton_gap(softdraw.fit(model, observed, 0, seed=0, initial=initial).theta, features, observed, 0) < 0.01


@pytest.mark.slow
def test_thousands_of_correlated_columns_are_fitted_like_a_few():
    random = np.random.default_rng(0)
    scales = np.logspace(-3, 3, 16)
    white = random.standard_normal((600, 16))
    rotation = np.linalg.qr(random.standard_normal((2050, 16)))[0].T
    features = ((white * scales) @ rotation).astype(np.float32)
    # Only the narrowest direction matters, which no scaling of single columns brings out.
    observed = observations(white, None, np.eye(16)[0], 2000)
    found = softdraw.fit(build(features, "naive", seed=0), observed, 0, seed=0, tol=0.05)
    assert found.converged
    assert gap(scales * (rotation @ found.theta), white, None, observed, 0) < 0.1


def test_what_does_not_fit_in_memory_is_refused(monkeypatch):
    random = np.random.default_rng(0)
    wide = random.standard_normal((20, 2)) @ random.standard_normal((2, 1100))
    wide_model = softdraw.LogLinear(wide, seed=0)
    tall_model = softdraw.LogLinear(random.standard_normal((100_000, 64), dtype=np.float32), backend="naive", seed=0)
    monkeypatch.setattr("softdraw._base.memory.available_bytes", lambda: 30e6)
    monkeypatch.setattr("softdraw._base.memory.UNCHECKED_BYTES", 0)
    with pytest.raises(softdraw.SoftdrawError, match=r"the second derivatives for 1,100 columns need .*; raise l2"):
        softdraw.fit(wide_model, np.arange(20), 0, seed=0)
    with pytest.raises(softdraw.SoftdrawError, match=r"the [\d,]+ rows .* 30.0 MB is available; raise tol"):
        softdraw.fit(tall_model, np.arange(1000), seed=0, tol=1e-8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", PATHS)
def test_dependent_columns_do_not_send_theta_along_their_rounding(backend):
    features, _, queries = catalogue("peaked", width=16)
    observed = observations(features, None, queries[0], 2000)
    mixing = np.linalg.qr(np.random.default_rng(0).standard_normal((24, 16)))[0].T
    found = softdraw.fit(build(features @ mixing, backend, seed=0), observed, 0, seed=0)
    assert gap(mixing @ found.theta, features, None, observed, 0) < 0.01
    assert np.linalg.norm(found.theta) < 2 * np.linalg.norm(queries[0])


def test_bad_scaling_is_not_taken_for_a_likelihood_without_a_maximum():
    features = rotated_problem(2.5, 4)[0][:41]
    model = softdraw.LogLinear(features, bias=np.append(np.zeros(40), -20), seed=0)
    with warnings.catch_warnings(action="error"):
        assert softdraw.fit(model, np.arange(40), 0, seed=0).converged


def test_fit_sees_changes_to_the_catalogue_and_a_large_common_bias():
    features, _, _ = catalogue("peaked")
    model = build(features[:3900], bias=np.full(3900, 1e6), seed=0)
    model.add(np.arange(3900, 4000), features[3900:], np.full(100, 1e6))
    model.remove(np.arange(1000))
    found = softdraw.fit(model, [3999, 2000, 3950], 0.002, seed=0)
    assert gap(found.theta, features[1000:], None, [2999, 1000, 2950], 0.002) < 0.01


def test_seed_initial_and_max_steps():
    features, _, _ = catalogue("peaked")
    model, observed = build(features, seed=0), np.arange(8)
    found = softdraw.fit(model, observed, 0.002, seed=3)
    assert np.array_equal(found.history, softdraw.fit(model, observed, 0.002, seed=3).history)
    assert found.history[0] == pytest.approx(-np.log(4000), abs=0.2)
    for initial in (found.theta, -20 * found.theta):
        again = softdraw.fit(model, observed, 0.002, seed=4, initial=initial)
        assert gap(again.theta, features, None, observed, 0.002) < 0.01
        assert (abs(again.history[0] - found.log_posterior) < 0.5) == (initial is found.theta)
    with pytest.warns(RuntimeWarning, match="did not converge in 3 steps"):
        short = softdraw.fit(model, observed, 0.002, seed=3, max_steps=3)
    assert (short.converged, len(short.history)) == (False, 4)


@pytest.mark.parametrize(("kind", "remedy"), [(build, "raise l2 or tol"), (softdraw.GumbelMIPS, "use a LogLinear")])
def test_running_out_of_steps_is_an_error_unless_they_were_limited(kind, remedy, monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_STEPS", 3)
    model = kind(catalogue("peaked")[0], seed=0)
    with pytest.raises(softdraw.SoftdrawError, match=f"did not converge in 3 steps; {remedy}.*max_steps"):
        softdraw.fit(model, np.arange(8), 0.002, seed=3)


@pytest.mark.parametrize("kind", ["peaked", "biased"])
def test_gumbel_mips_comes_as_close_as_its_noise_allows(kind):
    features, bias, queries = catalogue(kind, n_rows=1000, width=16)
    observed = observations(features, bias, 2 * queries[0], 15)
    found = softdraw.fit(softdraw.GumbelMIPS(features, bias=bias, seed=0), observed, 0.01, seed=0)
    assert found.log_posterior == pytest.approx(-objective(found.theta, features, bias, observed, 0.01)[0], abs=1e-9)
    assert (found.converged, found.approximate, found.history[-1]) == (True, True, found.log_posterior)
    # d / (2 k t) = 0.016 nats is what 500 fixed draws lose on average.
    assert gap(found.theta, features, bias, observed, 0.01) < 0.06


@pytest.mark.parametrize("backend", PATHS)
def test_samples_are_unbiased_for_any_sum(backend):
    """The false-alarm rate is 1e-9."""
    features, bias, queries = catalogue("biased")
    model, random = build(features, backend, bias=bias, seed=0), np.random.default_rng(0)
    weights = np.exp(logits_of(features, queries[0], bias))
    terms = np.column_stack([weights, weights * features[:, 0]])
    indexed = current_rows(model)
    with only_route("index"):
        weighted = indexed.weighted_samples(check_queries(np.tile(queries[0], (300, 1)), {}, 0, "test", indexed), 0.2)
    samples = [sources.sample_of(one, 0.01, random) for one in weighted]
    require_mean([counts @ terms[rows] for rows, counts in samples], terms.sum(axis=0), "sums")
    with pytest.raises(Violation):
        require_mean([terms[rows].sum(axis=0) for rows, _ in samples], terms.sum(axis=0), "unweighted sums")


@pytest.mark.parametrize("kind", [softdraw.LogLinear, softdraw.GumbelMIPS])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"observed_ids": []}, "at least one id"),
        ({"observed_ids": [[0, 1]]}, "flat list"),
        ({"observed_ids": [9]}, "holds 9, which is not an id"),
        ({"observed_ids": [0, 2]}, "holds 2, whose bias is -inf"),
        ({"l2": -1}, "l2 must be"),
        ({"tol": 0}, "tol must be"),
        ({"max_steps": 0}, "max_steps must be"),
        ({"initial": np.zeros((2, 3))}, r"initial must have shape \(3,\)"),
        ({"initial": [0, np.nan, 0]}, "initial holds NaN"),
        ({"seed": [1, 2]}, "seed must be"),
        ({"model": np.eye(3)}, "LogLinear or a GumbelMIPS"),
    ],
)
def test_bad_input_is_refused(kind, arguments, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        softdraw.fit(**{"model": kind(np.eye(3), bias=[0, 0, -np.inf], seed=0), "observed_ids": [0]} | arguments)
