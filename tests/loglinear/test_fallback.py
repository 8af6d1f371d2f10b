"""When the index is given up, and that draws stay right across the change."""

import numpy as np
import pytest

import softdraw
from softdraw._race import scheduler
from softdraw._race.kernels import ledger
from softdraw._race.solver import Solver
from softdraw_conformance._marginals import require_slate_marginals
from support.models import build, catalogue, logits_of, require_law


@pytest.fixture
def dense_jobs(monkeypatch):
    """The number of draws that each job had already taken when it reached the dense product."""
    seen, finish = [], Solver._finish

    def watched(self, job, found):
        seen.append(getattr(job, "taken", 0))
        finish(self, job, found)

    monkeypatch.setattr(Solver, "_finish", watched)
    return seen


@pytest.mark.parametrize(
    ("shape", "backend"),
    [((100, 64), "naive"), ((60_000, 4), "naive"), ((50_000, 32), "naive"), ((20_000, 96), "quantized")],
)
def test_auto_chooses_by_shape(shape, backend):
    model = softdraw.LogLinear(np.random.default_rng(0).standard_normal(shape))
    assert (model.backend, model.guarantee) == (backend, {"naive": "exact", "quantized": "certified"}[backend])


@pytest.mark.parametrize("kind", ["flat", "peaked", "uneven", "biased", "lopsided"])
def test_ordinary_queries_stay_on_the_index_with_no_settings(kind, dense_jobs):
    features, bias, queries = catalogue(kind, 30_000, 128)
    model = softdraw.LogLinear(features, bias=bias, seed=0)
    for theta in queries:
        model.sample(theta, seed=0)
    assert dense_jobs == []


def test_useless_bounds_are_not_even_scanned(dense_jobs, monkeypatch):
    features, _, queries = catalogue("flat", 20_000, 32)
    features[:, 0], queries[0, 0] = 0, 1e6
    model = softdraw.LogLinear(features, backend="quantized", seed=0)
    monkeypatch.setattr("softdraw_plugins.quantized.bounds.QuantizedBounds.screen", None)
    require_law(model.sample(queries[0], 40_000, seed=0).ids, logits_of(features, queries[0]))
    assert dense_jobs == [0]


def test_draws_begun_on_the_index_are_finished_densely(dense_jobs, monkeypatch):
    features, _, queries = catalogue("flat", 1500)
    model, theta = build(features), queries[0] * 5
    race, logits = scheduler.race, logits_of(features, theta)

    def one_round(*given):
        # Too high a guess of Z makes the round too short.
        given[6][[ledger.ROUNDS, ledger.LOG_Z]] = ledger.MAX_ROUNDS - 1, np.logaddexp.reduce(logits) + 1
        return race(*given)

    monkeypatch.setattr(scheduler, "race", one_round)
    monkeypatch.setattr("softdraw._race.solver._TRIAL_QUERIES", 10**6)
    require_law(model.sample(np.tile(theta, (1500, 1)), 10, seed=0).ids, logits)
    assert max(dense_jobs) > 0
    dense_jobs.clear()
    require_slate_marginals(model, theta, logits, seed=0)
    assert max(dense_jobs) > 0


@pytest.mark.parametrize("backend", ["naive", "quantized"])
def test_a_huge_negative_bias_is_still_possible(backend):
    model = softdraw.LogLinear(np.ones((3, 2)), bias=[-1e30, 0, -1e300], backend=backend, seed=0)
    assert model.sample([1, 1], 3, replace=False).ids.tolist() == [1, 0, 2]
    assert model.sample([1, 1], exclude=[1]).ids.tolist() == [0]
    assert model.log_partition([1, 1], exclude=[1]).value == pytest.approx(-1e30)


@pytest.mark.parametrize("backend", ["naive", "quantized"])
def test_sizes_beyond_float32_are_served_in_float64(backend):
    model = softdraw.LogLinear(np.ones((3, 2)), bias=[0, -np.inf, -5], backend=backend, seed=0)
    require_law(model.sample([1, 1], 2000, temperature=1e300, seed=0).ids, np.array([0, -np.inf, 0]))
    assert model.log_partition([1, 1], temperature=1e300, rtol=1e300).value == pytest.approx(np.log(2))
    model.add([3, 4], np.ones((2, 2)), bias=[1e200, 1e100])
    assert model.sample([1, 1], 20).ids.tolist() == [3] * 20
    assert model.sample([1, 1], 2, replace=False, temperature=1e-200).ids.tolist() == [3, 4]
