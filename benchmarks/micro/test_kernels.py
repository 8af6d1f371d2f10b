"""Kernels and the calls built on them, for comparing commits: see docs/benchmarking.md."""

import itertools

import numpy as np
import pytest

import softdraw
from softdraw._loglinear.model import current_rows
from softdraw._race.kernels import masses, moments, scoring
from softdraw_benchmarks import synthetic
from softdraw_benchmarks.dense import DenseSoftmax


@pytest.fixture(scope="module")
def workload(request):
    """A run that times nothing only checks that the benchmarks still work, so a small catalogue will do."""
    return synthetic.clustered(20_000 if request.config.getoption("benchmark_disable") else 200_000, 128)


@pytest.fixture(scope="module")
def model(workload):
    return softdraw.LogLinear(
        workload.features, backend="quantized", typical_queries=workload.typical, threads=1, seed=0
    )


@pytest.fixture(scope="module")
def bounded(model):
    return current_rows(model).catalogue.bounded_rows()


@pytest.fixture
def theta(workload):
    return workload.queries[0].astype(np.float64)


@pytest.fixture
def run(benchmark):
    """Call once before timing, since the first call may compile."""

    def timed(function, *arguments):
        function(*arguments)
        return benchmark(function, *arguments)

    return timed


def test_score_scattered_rows(run, workload, bounded, theta):
    sets = itertools.cycle(np.random.default_rng(0).integers(len(workload.features), size=(200, 1000)))

    def score():
        rows = next(sets)
        return rows, scoring.score(bounded.table, rows, theta, 1.0)

    rows, logits = run(score)
    np.testing.assert_allclose(logits, workload.features[rows] @ theta, atol=1e-9)


def test_score_every_row(run, workload, bounded, theta):
    logits = run(scoring.score_all, bounded.table, theta, 1.0)
    np.testing.assert_allclose(logits[:100], workload.features[:100] @ theta, atol=1e-9)


def test_weighted_mean(run, workload, bounded):
    rows = np.random.default_rng(0).integers(len(workload.features), size=1000)
    mean, _ = run(moments.weighted_mean, bounded.table, rows, np.ones(len(rows)), 100)
    np.testing.assert_allclose(mean, workload.features[rows].mean(axis=0, dtype=np.float64), atol=1e-9)


def test_scan_codes(run, workload, bounded, theta):
    def scan():
        with bounded.envelope(bounded.query(theta, 1.0)) as envelope:
            return envelope.block_mass[: len(envelope.block_flat)].copy()

    assert np.logaddexp.reduce(run(scan)) >= DenseSoftmax(workload.features).log_partition(workload.queries[0])


def test_cost_of_a_round(run, bounded, theta):
    with bounded.envelope(bounded.query(theta, 1.0)) as envelope:
        assert run(masses.cost_at, envelope, 10.0, 0.0) > 0


def test_build_codes(run, workload):
    features = workload.features[: len(workload.features) // 10]
    assert len(run(lambda: softdraw.LogLinear(features, backend="quantized", threads=1, seed=0))) == len(features)


CALLS = {
    "draw": (lambda model, theta: model.sample(theta).ids, (1,)),
    "100 draws": (lambda model, theta: model.sample(theta, 100).ids, (100,)),
    "slate": (lambda model, theta: model.sample(theta, 10, replace=False).ids, (10,)),
    "top": (lambda model, theta: model.top(theta, 10).ids, (10,)),
    "log_partition": (lambda model, theta: model.log_partition(theta).value, ()),
    "expectation": (lambda model, theta: model.expectation(theta).value, (128,)),
}


@pytest.mark.parametrize("name", CALLS)
def test_call(run, workload, model, name):
    (call, shape), queries = CALLS[name], itertools.cycle(workload.queries)
    assert np.shape(run(lambda: call(model, next(queries)))) == shape


def test_batch(run, workload, model):
    assert run(model.sample, workload.queries[:64]).ids.shape == (64, 1)


def test_dense_draw(run, workload):
    """This involves no softdraw code, so it shows how much the machine changed between two runs."""
    assert run(DenseSoftmax(workload.features).sample, workload.queries[0]).shape == (1,)
