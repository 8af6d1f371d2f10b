"""A huge bias on one item does not disturb the others. Each test of a law has a false-alarm rate of 1e-9."""

import numpy as np
import pytest
from scipy import special

from softdraw_conformance._check import Violation
from support.models import build, require_law

pytestmark = pytest.mark.parametrize("backend", ["naive", "quantized", "pass", "hskm"])
ROWS, THETA, N_DRAWS = [[0.0], [0.0], [3.0]], [1.0], 1200
WITHOUT_FIRST = np.array([-np.inf, 0, 3])


def assert_serves(model, logits, **conditions):
    possible = np.flatnonzero(logits > -np.inf)
    require_law(model.sample(THETA, 10 * N_DRAWS, seed=0, **conditions).ids, logits)
    require_law(model.sample(np.ones((8, 1)), N_DRAWS, seed=0, **conditions).ids, logits)
    assert model.top(THETA, 1, **conditions).ids.tolist() == [logits.argmax()]
    found = model.log_prob(THETA, possible, seed=0, **conditions).value
    assert found == pytest.approx(special.log_softmax(logits)[possible], abs=1e-5)
    mean = model.expectation(THETA, seed=0, **conditions).value
    assert mean == pytest.approx([3 * special.softmax(logits)[2]], abs=1e-5)


def assert_first_is_gone(model, **conditions):
    assert_serves(model, WITHOUT_FIRST, **conditions)
    assert model.log_partition(THETA, seed=0, **conditions).value == pytest.approx(np.logaddexp(0, 3), abs=1e-5)


def slates(model, length, **conditions):
    return model.sample(np.ones((N_DRAWS, 1)), length, replace=False, seed=0, **conditions).ids


@pytest.mark.parametrize("huge", [1e9, 1e30, 1e200])
@pytest.mark.parametrize("way", ["remove", "compact", "update", "exclude", "allow"])
def test_an_item_with_a_huge_bias_leaves_no_trace(backend, way, huge):
    model = build(ROWS, backend, bias=[huge, 0, 0])
    assert model.sample(THETA, 5, seed=0).ids.tolist() == [0] * 5
    if way in ("remove", "compact"):
        model.remove([0])
    if way == "compact":
        model.compact()
    if way == "update":
        model.update([0], bias=[-np.inf])
    assert_first_is_gone(model, **{"exclude": {"exclude": [0]}, "allow": {"allow": [1, 2]}}.get(way, {}))


def test_the_second_slot_follows_the_others(backend):
    model = build(ROWS, backend, bias=[1e30, 0, 0])
    drawn = slates(model, 2)
    assert not drawn[:, 0].any()
    require_law(drawn[:, 1], WITHOUT_FIRST)
    with pytest.raises(Violation):  # a sampler whose logits have been cancelled
        require_law(np.random.default_rng(0).integers(1, 3, N_DRAWS), WITHOUT_FIRST)
    found = model.log_prob(THETA, [0, 2], replace=False, seed=0).value
    assert found == pytest.approx([0, special.log_softmax(WITHOUT_FIRST)[2]], abs=1e-5)


@pytest.mark.parametrize("first", [-1e30, -np.inf])
def test_biases_may_be_raised_from_far_below(backend, first):
    model = build(ROWS, backend, bias=[first, -1e30, -1e30])
    assert_serves(model, np.array([0 if first == -1e30 else first, 0, 3]))
    model.update([1, 2], bias=[0, 0])
    assert_first_is_gone(model)


def test_items_masked_by_a_bias_keep_their_odds_when_no_other_is_left(backend):
    assert_serves(build(ROWS, backend, bias=[0, -1e30, -1e30]), WITHOUT_FIRST, exclude=[0])


@pytest.mark.parametrize("n_others", [1, 20])
def test_two_items_may_share_a_huge_bias(backend, n_others):
    model = build(ROWS + [[0.0]] * (n_others - 1), backend, bias=[0, 1e30, 1e30] + [0] * (n_others - 1))
    assert_serves(model, WITHOUT_FIRST)
    require_law(slates(model, 3)[:, 0], WITHOUT_FIRST)


def test_a_masked_item_does_not_blur_the_slots_after_a_huge_bias(backend):
    model = build([*ROWS, [0.0]], backend, bias=[1e30, 0, 0, -1e30])
    assert model.top(THETA, 3).ids.tolist() == [0, 2, 1]
    require_law(slates(model, 3)[:, 1], WITHOUT_FIRST)
    assert model.top(THETA, 4).ids.tolist() == [0, 2, 1, 3]


def test_a_huge_boost_is_like_a_huge_bias(backend):
    model = build(ROWS, backend)
    assert_serves(model, WITHOUT_FIRST, boost={1: 1e30, 2: 1e30})
    assert_first_is_gone(model, boost={0: -1e30})
    drawn = slates(model, 2, boost={0: 1e30})
    assert not drawn[:, 0].any()
    require_law(drawn[:, 1], WITHOUT_FIRST)
    assert_serves(build(ROWS, backend, bias=[1e30, 0, 0]), np.array([0.0, 0, 3]), boost={0: -1e30})


@pytest.mark.parametrize("most_copied", [0, 1 << 30])
def test_a_view_may_leave_out_a_huge_bias_or_keep_it(backend, most_copied, monkeypatch):
    monkeypatch.setattr("softdraw._catalogue.subsets._MOST_COPIED_BYTES", most_copied)
    model = build(ROWS + [[9.0]] * 20, backend, bias=[1e30] + [0] * 22)
    assert_first_is_gone(model.where([1, 2]))
    assert_first_is_gone(model.where(exclude=[0, *range(3, 23)]))
    assert_first_is_gone(model.where([0, 1, 2]), exclude=[0])
    require_law(slates(model.where([0, 1, 2]), 2)[:, 1], WITHOUT_FIRST)
