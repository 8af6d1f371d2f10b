"""When the index is given up, and that draws stay right across the change."""

import numpy as np
import pytest

import softdraw
from softdraw._race import rounds, routes
from softdraw._race.kernels.progress import MAX_ROUNDS
from softdraw._race.planning import Step
from softdraw_conformance._marginals import require_slate_marginals
from support.models import build, catalogue, logits_of, require_law


@pytest.mark.parametrize(
    ("shape", "backend"),
    [((100, 64), "naive"), ((60_000, 4), "naive"), ((50_000, 32), "naive"), ((20_000, 96), "quantized")],
)
def test_auto_chooses_by_shape(shape, backend):
    model = softdraw.LogLinear(np.random.default_rng(0).standard_normal(shape))
    assert (model.backend, model.guarantee) == (backend, {"naive": "exact", "quantized": "certified"}[backend])


@pytest.mark.parametrize("kind", ["flat", "peaked", "uneven", "biased", "lopsided"])
def test_ordinary_queries_keep_to_the_codes_with_no_settings(kind):
    features, bias, queries = catalogue(kind, 30_000, 128)
    model = softdraw.LogLinear(features, bias=bias, seed=0)
    for theta in queries:
        assert model.sample(theta, seed=0).diagnostics.route in ("index", "pass")


def test_useless_bounds_are_not_even_scanned(monkeypatch):
    features, _, queries = catalogue("flat", 20_000, 32)
    features[:, 0] = 0
    queries[0, 0] = 1e6
    model = softdraw.LogLinear(features, backend="quantized", seed=0)
    monkeypatch.setattr("softdraw_plugins.quantized.bounds.QuantizedBounds.screen", None)
    draws = model.sample(queries[0], 40_000, seed=0)
    require_law(draws.ids, logits_of(features, queries[0]))
    assert draws.diagnostics.route == "dense"


@pytest.mark.parametrize("next_route", ["pass", "dense"])
def test_draws_begun_on_the_index_are_finished_by_another_route(next_route, monkeypatch):
    features, _, queries = catalogue("flat", 1500)
    model = build(features)
    theta = queries[0] * 5
    logits = logits_of(features, theta)
    race = rounds.race
    plan_step = routes.plan_step
    left_unfinished = []

    def one_round(envelope, screen, *arguments):
        if len(screen.records):  # on the index, where too high a guess of Z makes the one round too short
            envelope.progress.n_rounds = MAX_ROUNDS - 1
            envelope.progress.log_z = np.logaddexp.reduce(logits) + 1
        n_drawn, outcome = race(envelope, screen, *arguments)
        left_unfinished.append(0 < n_drawn < len(arguments[-3]))
        return n_drawn, outcome

    def plan_next_step(*arguments):
        plan = plan_step(*arguments)
        next_step = Step.PASS_OVER_CODES if next_route == "pass" else Step.DENSE
        return plan if plan.step == Step.INDEX else plan._replace(step=next_step)

    monkeypatch.setattr(rounds, "race", one_round)
    monkeypatch.setattr(routes, "plan_step", plan_next_step)
    draws = model.sample(np.tile(theta, (1500, 1)), 10, seed=0)
    require_law(draws.ids, logits)
    assert next_route in draws.diagnostics.route
    assert any(left_unfinished)
    left_unfinished.clear()
    require_slate_marginals(model, theta, logits, seed=0)
    assert any(left_unfinished)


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
