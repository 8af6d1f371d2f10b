"""The baselines draw from the laws that the harness reports for them. Each fit has a false-alarm rate of 1e-9."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softdraw_benchmarks import synthetic
from softdraw_benchmarks.dense import DenseSoftmax
from softdraw_benchmarks.harness import contestants
from softdraw_benchmarks.harness.contestants.backend import useful_front
from softdraw_benchmarks.harness.reference import Reference
from softdraw_benchmarks.workload import Workload
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_fit

N_ROWS = 1300


@pytest.fixture(scope="module")
def workload():
    plain = synthetic.clustered(N_ROWS, 15, n_queries=8)
    bias = 100 + np.random.default_rng(1).standard_normal(N_ROWS)
    bias[::7] = -np.inf
    return Workload(plain.features, plain.queries / 3, plain.typical / 3, bias)


def logits_of(workload, at=0):
    return workload.features.astype(np.float64) @ workload.queries[at] + workload.bias


def softmax(logits):
    return np.exp(logits - np.logaddexp.reduce(logits))


def counts_of(draw, theta, n_batches=20):
    """Count single and batched draws together."""
    drawn = [draw(theta) for _ in range(200)] + [draw(np.tile(theta, (250, 1))) for _ in range(n_batches)]
    return np.bincount(np.concatenate([np.ravel(getattr(some, "ids", some)) for some in drawn]), minlength=N_ROWS)


@pytest.mark.parametrize("name", ["dense-numpy", "dense-torch", "dense-gumbel"])
def test_dense_baselines_follow_the_softmax(workload, name):
    contestant = contestants.load(name)(workload, 1, 0)
    counts = counts_of(contestant.default().draw, workload.queries[0])
    require_fit(counts, softmax(logits_of(workload)), name)
    with pytest.raises(Violation):
        require_fit(counts, softmax(0.8 * logits_of(workload)), "a sampler at the wrong temperature")
    (errors,) = contestant.errors([contestant.default()], Reference(workload, workload.queries))
    assert np.abs(errors.log_z_error).max() < 1e-4


@pytest.mark.parametrize("name", ["faiss-top-k", "scann-top-k", "gumbel-mips"])
def test_reported_error_is_that_of_the_draws(workload, name):
    contestant = contestants.load(name)(workload, 1, 0)
    variant = contestant.sweep(1.0)[0]
    (errors,) = contestant.errors([variant], Reference(workload, workload.queries))
    counts = counts_of(variant.draw, workload.queries[0])
    # At most 100 outcomes and 5,200 draws: the mean distance is under 0.07, and 0.05 more has a chance under 1e-11.
    assert np.count_nonzero(counts) <= 100
    observed = np.abs(counts / counts.sum() - softmax(logits_of(workload))).sum() / 2
    assert observed == pytest.approx(errors.tv[0], abs=0.12)
    assert errors.tv[0] > 0.15
    assert errors.additive_error.min() > -1e-9
    assert counts[::7].sum() == 0


def test_top_k_draws_follow_the_softmax_of_what_was_found(workload):
    variant = contestants.load("faiss-top-k")(workload, 1, 0).sweep(1.0)[0]
    found = np.flatnonzero(workload.bias > -np.inf)[variant.search(workload.queries[0])[0][0]]
    law = np.zeros(N_ROWS)
    law[found] = softmax(logits_of(workload)[found])
    require_fit(counts_of(variant.draw, workload.queries[0]), law, "top-k draws")


def test_dense_estimates_and_the_reference_agree_with_float64(workload):
    dense, reference = DenseSoftmax(workload.features, workload.bias), Reference(workload, workload.queries)
    for at, theta in enumerate(workload.queries):
        logits = logits_of(workload, at)
        mean = softmax(logits) @ workload.features
        assert (reference.peak[at], reference.log_z[at]) == pytest.approx((logits.max(), np.logaddexp.reduce(logits)))
        assert dense.log_partition(theta) == pytest.approx(reference.log_z[at], abs=1e-4)
        np.testing.assert_allclose(reference.expectations()[at], mean, atol=1e-9)
        np.testing.assert_allclose(dense.expectation(theta), mean, atol=1e-5)


def test_dense_filters_restrict_the_law(workload):
    dense, theta, logits = DenseSoftmax(workload.features, workload.bias), workload.queries[0], logits_of(workload)
    best = np.argsort(-logits)[:50]
    is_best = np.isin(np.arange(N_ROWS), best)
    drawn = dense.sample(theta, 5000, exclude=best)
    require_fit(np.bincount(drawn, minlength=N_ROWS), softmax(np.where(is_best, -np.inf, logits)), "exclusion")
    drawn = [dense.sample_among(theta, best) for _ in range(2000)]
    require_fit(np.bincount(drawn, minlength=N_ROWS), softmax(np.where(is_best, logits, -np.inf)), "an allow list")


def test_dense_slates_are_plackett_luce():
    logits = np.array([0.0, 1.0, 2.0, 0.5, 9.0])
    dense, weights = DenseSoftmax(logits[:, None].astype(np.float32)), softmax(logits[:4])
    counts, law = np.zeros((2, 4, 4))
    for _ in range(2000):
        counts[tuple(dense.slate(np.ones(1, np.float32), 2, exclude=np.array([4])))] += 1
    for first, second in itertools.permutations(range(4), 2):
        law[first, second] = weights[first] * weights[second] / (1 - weights[first])
    require_fit(counts, law, "slates")
    assert dense.slate(np.full(1, 500, np.float32), 5).tolist() == [4, 2, 1, 3, 0]


@given(st.lists(st.tuples(st.floats(1e-6, 1), st.floats(1e-5, 1)), min_size=1, max_size=40))
def test_the_front_is_unbeaten_and_keeps_both_ends(pairs):
    seconds, tv = np.array(pairs).T
    front = useful_front(seconds, tv)
    assert len(front) <= 5
    assert (seconds[front[0]], tv[front[-1]]) == (seconds.min(), tv.min())
    assert not any(((seconds < seconds[at]) & (tv < tv[at])).any() for at in front)
