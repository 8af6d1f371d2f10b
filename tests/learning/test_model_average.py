"""Each statistical test has a false-alarm rate of about 1e-9."""

import numpy as np
import pytest
from scipy import special

import softdraw
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from support.models import PATHS, build, catalogue, logits_of


def problem(n_rows, width, n_thetas, spread, temperature=1.0):
    features, bias, queries = catalogue("biased", n_rows, width)
    thetas = queries[0] + spread * np.random.default_rng(2).standard_normal((n_thetas, width))
    law = special.softmax(logits_of(features, thetas, bias, temperature), axis=1).mean(axis=0)
    rows = np.argsort(-law)[[0, 1, 10, 0, -1]]  # with a repeat and an impossible item
    return features, bias, thetas, rows, law[rows]


@pytest.mark.parametrize("backend", PATHS)
def test_log_linear_is_within_its_error_and_exact_on_request(backend):
    features, bias, thetas, rows, due = problem(4000, 48, 100, 1.0, temperature=0.7)
    names = np.array([f"item {row}" for row in range(4000)])
    model = build(features, backend, bias=bias, ids=names, seed=0)
    found = softdraw.model_average(model, thetas, names[rows], seed=0, rtol=0.1, temperature=0.7)
    assert found.guarantee == model.guarantee
    assert (np.abs(found.value - due) <= 6.2 * found.stderr).all()
    assert (found.stderr <= 0.03 * due).all()
    exact = softdraw.model_average(model, thetas, names[rows[0]], rtol=0, temperature=0.7)
    assert isinstance(exact.value, float)
    assert (exact.value, exact.stderr, exact.guarantee) == (pytest.approx(due[0], rel=1e-9), 0, "exact")


@pytest.mark.parametrize(("t", "spread"), [(10, 0.05), (10, 1.5), (1, 0.0)])
def test_gumbel_mips_is_unbiased_and_its_error_counts_shared_columns_once(t, spread, monkeypatch):
    monkeypatch.setattr("softdraw._gumbel.model.available_bytes", lambda: 1 << 30)  # slow, and asked at each build
    features, bias, thetas, rows, due = problem(40, 4, 6, spread)
    models = (softdraw.GumbelMIPS(features, bias=bias, n_samples=t, pool_factor=2, seed=seed) for seed in range(600))
    found = [softdraw.model_average(model, thetas, rows, seed=seed) for seed, model in enumerate(models)]
    values, errors = np.array([(one.value, one.stderr) for one in found]).transpose(1, 0, 2)
    assert found[0].guarantee == "approximate"
    require_mean(values, due, "averages")
    squares = np.square(values - due)[:, 0]
    require_mean(squares - errors[:, 0] ** 2, 0, "squared errors", atol=0.1 * squares.mean())
    if t > 1 and spread < 1:
        with pytest.raises(Violation):  # the variance that independent terms would have
            require_mean(squares, due[0] ** 2 / (len(thetas) * t), "squared errors")


@pytest.mark.parametrize("kind", [softdraw.LogLinear, softdraw.GumbelMIPS])
def test_huge_logits_and_no_ids(kind):
    model = kind([[1.0], [0.0]], bias=[1e4, 1e4], seed=0)
    assert softdraw.model_average(model, [[900.0], [-900.0]], [0, 1], seed=0).value == pytest.approx(0.5, abs=0.3)
    assert softdraw.model_average(model, [1.0], []).value.shape == (0,)


@pytest.mark.parametrize("kind", [softdraw.LogLinear, softdraw.GumbelMIPS])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"thetas": np.zeros((0, 3))}, "thetas is empty"),
        ({"thetas": np.zeros((2, 4))}, "thetas has width 4"),
        ({"ids": [[0]]}, "ids must have shape"),
        ({"ids": ["a"]}, "not an id"),
        ({"temperature": 0}, "above 0"),
        ({"rtol": -1}, "rtol must be"),
    ],
)
def test_bad_input_is_refused(kind, arguments, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        softdraw.model_average(kind(np.eye(3), seed=0), **{"thetas": np.eye(3), "ids": [0]} | arguments)
