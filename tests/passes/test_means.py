"""The rough E[x] that gradients use, from a pass, against float64. False alarms are about 1e-9 a test."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from softdraw._base.only_route import only_route
from softdraw._loglinear.model import current_rows
from softdraw._queries.queries import check_queries
from softdraw._race.estimate import ROUGH_MEAN
from softdraw._race.kernels.moments import ROUGH_MEAN_ERROR
from softdraw_conformance._check import Violation, require
from softdraw_conformance._statistics import require_mean
from support.models import KINDS, build, catalogue, logits_of

RTOL = 0.05
N_ROWS = 6001


def estimate(model, thetas, ids=None, rtol=RTOL, seed=0, **conditions):
    rows = model._current()
    with only_route("pass"):
        return rows.estimate(check_queries(thetas, conditions, seed, "test", rows), rtol, ROUGH_MEAN, ids)


def require_right(found, features, logits, log_named=-np.inf):
    """Ẑ and Ẑ · E[x] are unbiased, and the errors are no larger than promised: `rtol` holds with any named rows."""
    features = features.astype(np.float64)
    chances = special.softmax(logits)
    mean = chances @ features
    ratios = np.exp(found.log_z + found.shift - special.logsumexp(logits))
    require_mean(ratios, 1.0, "Ẑ / Z")
    require_mean(ratios[:, None] * (found.mean - mean), 0.0, "Ẑ / Z times the error of E[x]")
    spread = np.sqrt(chances @ np.square(features - mean).sum(axis=1))
    error = np.sqrt(np.square(found.mean - mean).sum(axis=1).mean())
    rtol = RTOL * (1 + np.exp(log_named - special.logsumexp(logits)))
    # Over 1,000 estimates, each of these averages is within a fifth of its expectation.
    require(error < 1.2 * ROUGH_MEAN_ERROR * rtol * spread, "E[x] is too noisy", error=error, spread=spread)
    require(ratios.std() < 1.2 * rtol, "Ẑ is too noisy", error=ratios.std())


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_gets_unbiased_means_without_its_excluded_and_named_rows(kind):
    features, bias, queries = catalogue(kind, N_ROWS, 100)
    logits = logits_of(features, queries[0], bias)
    best = np.argsort(-logits)
    log_named = special.logsumexp(logits[best[17:20]])
    logits[best[:20]] = -np.inf
    thetas = np.tile(queries[0], (1000, 1))
    found = estimate(build(features, bias=bias), thetas, np.tile(best[17:20], (1000, 1)), exclude=best[:17])
    assert set(found.route) == {"pass"}
    require_right(found, features, logits, log_named)


def test_the_test_rejects_means_that_follow_other_logits():
    features, bias, queries = catalogue("biased", N_ROWS, 100)
    model = build(features, bias=bias)
    thetas = np.tile(queries[0], (1000, 1))
    faulty = estimate(model, thetas)._replace(mean=estimate(model, 1.05 * thetas).mean)
    with pytest.raises(Violation, match="error of E"):
        require_right(faulty, features, logits_of(features, queries[0], bias))


def test_queries_that_are_weighed_alone_get_unbiased_means():
    features, bias, queries = catalogue("biased", N_ROWS, 100)
    model = build(features, bias=bias)
    pairs = [estimate(model, np.tile(queries[0], (2, 1)), seed=seed) for seed in range(500)]
    fields = {name: np.concatenate([getattr(one, name) for one in pairs]) for name in ("log_z", "shift", "mean")}
    require_right(pairs[0]._replace(**fields), features, logits_of(features, queries[0], bias))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_changed_catalogue_and_its_view_get_unbiased_means(dtype):
    features, _, queries = catalogue("flat", N_ROWS, 100)
    features = features.astype(dtype)
    bias = np.zeros(N_ROWS)
    bias[:50] = 25.0  # rows that outweigh the rest of their tiles by far, and are then removed or excluded
    bias[-40:] = 3.0
    model = build(features[:-40], bias=bias[:-40])
    model.add(np.arange(N_ROWS - 40, N_ROWS), features[-40:], bias[-40:])
    model.remove(np.arange(25))
    logits = logits_of(features, queries[0], bias)
    logits[:50] = -np.inf
    thetas = np.tile(queries[0], (1000, 1))
    require_right(estimate(model, thetas, exclude=np.arange(25, 50)), features, logits)

    allowed = np.arange(25, N_ROWS, 2)
    logits[::2] = -np.inf
    require_right(estimate(model.where(allowed), thetas, exclude=np.arange(25, 50)), features, logits)


def test_a_query_that_the_pass_declines_gets_its_mean_by_another_route():
    features, _, queries = catalogue("flat", N_ROWS, 100)
    thetas = np.tile(queries[0], (40, 1))
    thetas[7] *= 1e4
    found = estimate(build(features), thetas)
    due = special.softmax(logits_of(features, thetas[7])) @ features
    np.testing.assert_allclose(found.mean[7], due, atol=1e-4)


@pytest.mark.parametrize("rtol", [0.0, 1e-200, 1e-9, 1.0, 1e200])
def test_any_rtol_gives_a_mean(rtol):
    features, _, queries = catalogue("flat", N_ROWS, 100)
    assert np.isfinite(estimate(build(features), queries, rtol=rtol).mean).all()


def test_only_a_batch_takes_a_pass_for_its_means():
    features, _, queries = catalogue("flat", 60_000, 128)
    rows = current_rows(build(features))
    routes = [
        rows.estimate(check_queries(np.tile(queries[0], (size, 1)), {}, 0, "", rows), RTOL, ROUGH_MEAN).route[0]
        for size in (1, 64)
    ]
    assert routes == ["index", "pass"]


@given(
    n_rows=st.integers(1, 700),
    width=st.sampled_from([1, 16, 37]),
    n_queries=st.sampled_from([1, 7, 33]),
    seed=st.integers(0, 2**32),
)
def test_no_impossible_row_has_a_share_in_a_mean(n_rows, width, n_queries, seed):
    random = np.random.default_rng(seed)
    features = random.standard_normal((n_rows, width + 1)).astype(np.float32)
    is_barred = random.random(n_rows) < 0.5
    is_barred[0] = False
    features[:, 0] = is_barred
    is_excluded = is_barred & (random.random(n_rows) < 0.05)
    model = build(features, bias=np.where(is_barred & ~is_excluded, -np.inf, 0.0))
    thetas = random.standard_normal((n_queries, width + 1)) / np.sqrt(width)
    found = estimate(model, thetas, rtol=0.15, exclude=np.flatnonzero(is_excluded))
    assert np.isfinite(found.mean).all()
    assert not found.mean[:, 0].any()
