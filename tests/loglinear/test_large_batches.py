"""Requests whose every query needs much memory hold only a few queries' worth at a time."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import logsumexp

import softdraw
from softdraw._catalogue import truncation
from softdraw._loglinear import estimates

N_ROWS = 40_000
RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.standard_normal((N_ROWS, 32), dtype=np.float32) / 6
THETAS = 2 * RANDOM.standard_normal((256, 32))
IDS = RANDOM.permutation(N_ROWS)[:500] + np.zeros((256, 1), int)


@pytest.fixture(scope="module", params=["naive", "quantized"])
def model(request):
    return softdraw.LogLinear(FEATURES, backend=request.param, threads=1, seed=0)


def peak_bytes(call):
    call()  # loads the kernels, and makes the scratch space that later calls share
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("replace", [True, False])
def test_the_memory_of_gradients_is_flat_in_the_batch(model, replace):
    few = peak_bytes(lambda: model.log_prob_grad(THETAS[:64], IDS[:64], replace=replace, seed=0))
    many = peak_bytes(lambda: model.log_prob_grad(THETAS, IDS, replace=replace, seed=0))
    assert many < 1.3 * few


@pytest.mark.parametrize("method", ["sample", "log_partition"])
def test_a_long_batch_on_few_rows_holds_the_products_of_only_some_queries(method):
    features = FEATURES[:2000]
    call = getattr(softdraw.LogLinear(features, backend="naive", threads=1), method)
    thetas = np.tile(THETAS, (20, 1))
    all_products = 4 * len(thetas) * len(features)
    assert peak_bytes(lambda: call(thetas, seed=0)) < all_products / 4


def test_chunks_change_no_gradient_and_errors_name_the_query(model, monkeypatch):
    ids = np.arange(21).reshape(7, 3)
    conditions = {
        "seed": np.arange(7),
        "temperature": np.linspace(0.5, 2, 7),
        "exclude": [[100 + at] for at in range(7)],
        "boost": [{at: 3.0} for at in range(7)],
    }
    whole = model.log_prob_grad(THETAS[:7], ids, **conditions)
    monkeypatch.setattr(estimates, "_FEATURE_VALUES_AT_ONCE", 2 * 3 * 32)
    chunked = model.log_prob_grad(THETAS[:7], ids, **conditions)
    np.testing.assert_array_equal(chunked.value, whole.value)
    np.testing.assert_array_equal(chunked.stderr, whole.stderr)
    np.testing.assert_array_equal(chunked.diagnostics.rows_scored, whole.diagnostics.rows_scored)
    assert model.log_prob_grad(THETAS[:0], ids[:0]).value.shape == (0, 32)
    ids[5, 1] = 105
    with pytest.raises(softdraw.SoftdrawError, match="105, which has probability 0 for query 5 "):
        model.log_prob_grad(THETAS[:7], ids, **conditions)


@pytest.mark.parametrize("cut", [{"min_p": 1e-9}, {"top_p": 0.9999}, {"top_k": 30_000}], ids=str)
def test_the_memory_of_a_wide_truncation_is_flat_in_the_batch(model, cut):
    few = peak_bytes(lambda: model.sample(THETAS[:20], 5, seed=0, **cut))
    many = peak_bytes(lambda: model.sample(THETAS[:60], 5, seed=0, **cut))
    assert many < 1.3 * few


def test_a_min_p_that_keeps_most_rows_scores_them_and_sorts_few(model, monkeypatch):
    best_of_parts = truncation.best_of_parts
    n_sorted = []

    def counted(*arguments):
        best = best_of_parts(*arguments)
        n_sorted.extend(best.lengths)
        return best

    monkeypatch.setattr(truncation, "best_of_parts", counted)
    diagnostics = model.sample(THETAS[:16], 5, min_p=1e-9, seed=0).diagnostics
    assert set(diagnostics.route) == {"float64"}
    assert diagnostics.rows_scored.max() < 2.2 * N_ROWS  # at worst a dense search for the best, and then each row
    assert sum(n_sorted) < N_ROWS / 2


def test_a_narrow_min_p_is_one_search_for_the_batch_and_a_lone_peak_needs_no_scan(model, monkeypatch):
    best_of_parts = truncation.best_of_parts
    searches = []
    monkeypatch.setattr(truncation, "best_of_parts", lambda *given: searches.append(1) or best_of_parts(*given))
    model.sample(THETAS[:16], min_p=0.2, seed=0)
    assert len(searches) == 1
    bias = np.where(np.arange(N_ROWS) == 1, 40.0, 0.0)
    peaked = softdraw.LogLinear(FEATURES, bias=bias, backend="naive").sample(THETAS[0], 5, min_p=1e-9, seed=0)
    assert peaked.diagnostics.route != "float64"
    assert peaked.ids.tolist() == [1] * 5


def test_min_p_is_right_whether_it_keeps_few_rows_or_all(model, monkeypatch):
    monkeypatch.setattr(truncation, "_FIRST_ROWS", 512)
    temperatures = np.tile([0.1, 0.4, 3.0, 3.0], 6)
    found = model.log_partition(THETAS[:24], temperature=temperatures, min_p=1e-6, exclude=np.arange(0, N_ROWS, 7))
    logits = THETAS[:24] @ FEATURES.T.astype(float) / temperatures[:, None]
    logits[:, ::7] = -np.inf
    is_kept = logits >= logits.max(axis=1, keepdims=True) + np.log(1e-6)
    # Some queries end with the first search, some search again, and some score every row.
    assert set(np.digitize(is_kept.sum(axis=1), [512, N_ROWS / 16])) == {0, 1, 2}
    np.testing.assert_allclose(found.value, logsumexp(logits, b=is_kept, axis=1), rtol=0, atol=1e-9)
