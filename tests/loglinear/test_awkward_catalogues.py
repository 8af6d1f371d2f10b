"""Hold every "exact" and "certified" result to a float64 reference, on catalogues that are hard to get right.

Each test of a law has a false-alarm rate of 1e-9, and an estimate may be seven standard errors out.
"""

import dataclasses
import enum

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import special

import softdraw
from softdraw_conformance._check import Violation
from support.models import ROUTES, build, logits_of, require_law

BIASES = {
    "none": lambda rng, n: np.zeros(n),
    "normal": lambda rng, n: 2 * rng.standard_normal(n),
    "common": lambda rng, n: 1e12 + rng.integers(3, size=n),
    "masked": lambda rng, n: rng.choice([0, -1e30, -np.inf], n),
    "all low": lambda rng, n: np.full(n, -1e30),
    "few huge": lambda rng, n: np.where(np.arange(n) < 2, 1e30, rng.standard_normal(n)),
    "tiers": lambda rng, n: rng.choice([-1e15, -1e7, 0, 2e5, 1e7, 1e15], n),
}


@dataclasses.dataclass
class Case:
    """A model and a call's conditions, with the rows and biases by id that they amount to."""

    model: object
    theta: np.ndarray
    conditions: dict
    features: np.ndarray = dataclasses.field(repr=False)
    bias: np.ndarray = dataclasses.field(repr=False)

    def logits(self, without=()):
        """Return the logits less a shift, and that shift. Biases meet each other before they meet the products."""
        bias, temperature = self.bias.copy(), self.conditions["temperature"]
        bias[list(without)] = -np.inf
        return logits_of(self.features, self.theta, bias - bias.max(), temperature), bias.max() / temperature


@st.composite
def cases(draw):
    def one_of(*choices):
        return draw(st.sampled_from(choices))

    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n_rows, width, scale, offset = one_of(8, 70, 1500), one_of(1, 5, 40), one_of(1, 1e-6, 1e6), one_of(0, 1e3)
    columns = scale * np.logspace(0, one_of(0, 3), width)
    n_all, temperature = n_rows + 4, one_of(1.0, 0.01, 30.0)
    lengths = np.exp(one_of(0, 0.7) * rng.standard_normal((n_all, 1)))
    features = ((rng.standard_normal((n_all, width)) * lengths + offset) * columns).astype(np.float32)
    theta = rng.standard_normal(width) / columns * one_of(1, 0.1, 5) * temperature / width**0.5
    bias = BIASES[one_of(*BIASES)](rng, n_all)
    bias[-8:-5] = np.maximum(bias[-8:-5], -1e30)
    spared = np.arange(n_all)[-8:-5]  # no step takes these away, so three items are always possible
    others = np.setdiff1d(np.arange(n_rows), spared)
    model = build(features[:n_rows].copy(), one_of(*ROUTES), bias=bias[:n_rows].copy(), threads=1)
    present = np.arange(n_all) < n_rows

    def some():
        """About half of the other items, among them the likeliest."""
        left = others[present[others]]
        return left[(rng.random(len(left)) < 0.5) | (bias[left] > 1e20)]

    for change in draw(st.lists(st.sampled_from(["add", "remove", "update", "compact"]), unique=True)):
        if change == "add":
            model.add(np.arange(n_rows, n_all), features[n_rows:], bias[n_rows:])
            present[n_rows:] = True
        elif change == "remove":
            model.remove(chosen := some())
            present[chosen] = False
        elif change == "update":
            chosen = some()
            bias[chosen] = BIASES[one_of(*BIASES)](rng, len(chosen))
            model.update(chosen, bias=bias[chosen])
        else:
            model.compact()
    conditions = {"temperature": temperature}
    if (viewed := one_of(None, "allow", "exclude")) is not None:
        present[hidden := some()] = False
        model = model.where(np.flatnonzero(present)) if viewed == "allow" else model.where(exclude=hidden)
    if (filtered := one_of(None, "allow", "exclude")) is not None:
        present[barred := some()] = False
        conditions[filtered] = np.flatnonzero(present) if filtered == "allow" else barred
    if amount := one_of(0, 3.0, 1e30, -1e30):
        conditions["boost"] = {int(spared[0]): amount}
        bias[spared[0]] += amount
    return Case(model, theta, conditions, features, np.where(present, bias, -np.inf))


def assert_near(estimate, due, rounding, sampling):
    assert estimate.guarantee in ("exact", "certified")
    # An exact estimate's standard error is a bound on its float32 rounding.
    stated = estimate.stderr if estimate.guarantee == "exact" else 7 * np.maximum(estimate.stderr, sampling)
    margin = rounding + stated
    assert (abs(estimate.value - due) <= margin).all()


def assert_right(case):
    model, theta, conditions = case.model, case.theta, case.conditions
    logits, shift = case.logits()
    drawn = model.sample(theta, 3000, seed=0, **conditions)
    assert drawn.guarantee in ("exact", "certified")
    require_law(drawn.ids, logits)
    best = model.top(theta, 3, **conditions).ids
    for place, one in enumerate(best):
        left = case.logits(best[:place])[0]
        assert left[one] >= left.max() - 1e-6
    slates = model.sample(np.tile(theta, (300, 1)), 2, replace=False, seed=0, **conditions).ids
    require_law(slates[:, 0], logits)
    first = np.bincount(slates[:, 0]).argmax()
    require_law(slates[slates[:, 0] == first, 1], case.logits([first])[0])
    chances, log_z = special.softmax(logits), special.logsumexp(logits)
    mean = chances @ case.features
    spread = np.sqrt(chances @ (case.features - mean) ** 2)
    slots = [special.log_softmax(case.logits(best[:place])[0])[one] for place, one in enumerate(best)]
    for rtol in (0, 0.02):
        asked = {"rtol": rtol, "seed": 0, **conditions}
        assert_near(model.log_partition(theta, **asked), log_z + shift, 1e-4 + 1e-14 * abs(shift), rtol)
        assert_near(model.log_prob(theta, best, replace=False, **asked), np.array(slots), 1e-4, rtol)
        assert_near(model.expectation(theta, **asked), mean, 1e-3 * spread + 1e-6 * abs(mean), rtol * spread)


@pytest.mark.slow
@settings(max_examples=60, phases=[Phase.generate])
@given(cases())
def test_labelled_results_match_float64(case):
    assert_right(case)


def test_the_reference_rejects_a_model_whose_bias_has_cancelled_its_products():
    features, bias = np.arange(8, dtype=np.float32)[:, None] / 4, np.zeros(8)
    with pytest.raises(Violation):
        assert_right(Case(build(0 * features), np.ones(1), {"temperature": 1.0}, features, bias))


@pytest.mark.parametrize("backend", ROUTES)
def test_a_large_common_offset_costs_an_expectation_no_accuracy(backend):
    rng = np.random.default_rng(0)
    features, theta = (rng.standard_normal((50_000, 64)) + 1e4).astype(np.float32), rng.standard_normal(64) / 1600
    chances = special.softmax(logits_of(features, theta))
    due = chances @ features
    spread = np.sqrt(chances @ ((features - due) ** 2).sum(axis=1))
    model = build(features, backend)
    for rtol, allowed in [(0, 1e-5), (0.05, 1e-5 if backend == "naive" else 0.1)]:
        for found in (model.expectation(theta, rtol=rtol, seed=0), model.expectation([theta] * 8, rtol=rtol, seed=0)):
            assert np.linalg.norm(found.value - due, axis=-1).max() <= allowed * spread


@pytest.mark.slow
@pytest.mark.parametrize("method", ["expectation", "log_prob_grad"])
def test_standard_errors_cover_in_sparse_columns(method):
    """A column that covers 93% of the time falls under 330 of 400 with chance 2e-12, so one of 64 with under 1e-9."""
    rng = np.random.default_rng(0)
    features = (rng.random((60_000, 64)) < np.logspace(-0.5, -4, 64)).astype(np.float32)
    theta, model = rng.standard_normal(64), build(features)
    due, thetas = special.softmax(logits_of(features, theta)) @ features, np.tile(theta, (400, 1))
    if method == "expectation":
        found = model.expectation(thetas, seed=list(range(400)))
    else:
        found, due = model.log_prob_grad(thetas, [0], seed=list(range(400))), features[0] - due
    assert found.guarantee == "certified"
    errors = abs(found.value - due)
    assert (found.stderr > 0).all()
    assert (errors <= 2 * found.stderr).sum(axis=0).min() >= 330
    assert (errors <= 2 * found.stderr).mean() >= 0.93
    assert (errors <= found.stderr).sum(axis=0).min() < 330, "errors half as large must be rejected"


class Colour(str, enum.Enum):  # noqa: UP042  (unlike a StrEnum, its str() is its name)
    RED = "red"
    BLUE = "blue"


def test_ids_from_an_enum_are_its_values():
    model = softdraw.LogLinear(np.eye(2), ids=list(Colour))
    assert model.ids.tolist() == ["red", "blue"]
    for red in (Colour.RED, "red", [Colour.RED], np.array([Colour.RED], object)):
        assert model.top([1, 0], 1, exclude=red).ids.tolist() == ["blue"]


@pytest.mark.parametrize("dtype", [">u8", "<u8"])
def test_the_largest_ids_are_kept_in_either_byte_order(dtype):
    ids = np.array([2**64 - 2, 2**63, 1], dtype)
    model = softdraw.LogLinear(np.eye(3), ids=ids)
    assert model.ids.tolist() == ids.tolist()
    assert model.top([3, 2, 1], 1, exclude=ids[:1]).ids.tolist() == [2**63]


def test_a_trailing_nul_is_part_of_an_id():
    model = softdraw.LogLinear(np.eye(2), ids=["a", "a\0"])
    for excluded in ("a\0", ["a\0"], {"a\0"}, [["a\0"]]):
        assert model.top([[0, 1]], 1, exclude=excluded).ids.tolist() == [["a"]]
    with pytest.raises(softdraw.SoftdrawError, match="not an id"):
        softdraw.LogLinear(np.eye(2), ids=["a", "b"]).sample([0, 0], exclude="a\0")


@pytest.mark.parametrize("method", ["sample", "log_prob", "inverse_propensity", "log_prob_grad"])
def test_text_is_not_a_flag(method):
    with pytest.raises(softdraw.SoftdrawError, match="replace must be"):
        getattr(softdraw.LogLinear(np.eye(2)), method)([0, 0], 1 if method == "sample" else [0], replace="False")
