"""Every built-in structure's operations, for comparing commits: see docs/benchmarking.md."""

import numpy as np
import pytest

import softdraw

BATCH, N_SAMPLES = 32, 4
STRUCTURES = {
    "top_k": ({"k": 10}, (1000,)),
    "permutation": ({}, (100,)),
    "spanning_tree": ({}, (30, 30)),
    "arborescence": ({}, (30, 30)),
    "matching": ({}, (30, 30)),
    "binary_tree": ({}, (100,)),
}


@pytest.fixture(scope="module", params=STRUCTURES)
def case(request):
    options, shape = STRUCTURES[request.param]
    sampler = softdraw.structure(request.param, **options)
    scores = np.random.default_rng(0).standard_normal((BATCH, *shape))
    return sampler, scores, sampler.sample(scores, N_SAMPLES, seed=0)


def test_sample(benchmark, case):
    sampler, scores, drawn = case
    np.testing.assert_array_equal(benchmark(sampler.sample, scores, N_SAMPLES, seed=0).value, drawn.value)


def test_marginals(benchmark, case):
    sampler, scores, drawn = case
    due = sampler.to_dense(drawn.value, scores.shape[-1]).mean(axis=1)
    sampler.marginals(scores, N_SAMPLES, seed=0)  # the first call may compile
    np.testing.assert_array_equal(benchmark(sampler.marginals, scores, N_SAMPLES, seed=0).value, due)


def test_trace_log_prob(benchmark, case):
    sampler, scores, drawn = case
    sampler.trace_log_prob(scores, drawn.trace)  # the first call may compile
    np.testing.assert_allclose(benchmark(sampler.trace_log_prob, scores, drawn.trace), drawn.trace_log_prob)


def test_trace_log_prob_grad(benchmark, case):
    sampler, scores, drawn = case
    sampler.trace_log_prob_grad(scores, drawn.trace)
    # Adding one number to every score changes no probability.
    assert benchmark(sampler.trace_log_prob_grad, scores, drawn.trace).sum() == pytest.approx(0, abs=1e-6)


def test_conditional_noise(benchmark, case):
    sampler, scores, drawn = case
    first = sampler.conditional_noise(scores, drawn.trace, seed=0)
    np.testing.assert_array_equal(benchmark(sampler.conditional_noise, scores, drawn.trace, seed=0), first)
