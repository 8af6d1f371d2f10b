"""The search for a temperature, on entropies whose noise is known, and for perplexities that are out of reach."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import softdraw
from softdraw._loglinear.temperatures import _Search
from softdraw._race.weighted_sample import Entropy
from support.models import ROUTES, build, catalogue, logits_of

ERROR = 0.03


@pytest.mark.parametrize("side", [1, -1])
def test_a_step_past_the_only_end_of_the_bracket_stays_inside_it(side):
    search = _Search(3.0, 0.02)
    assert not search.advance(Entropy(3.0 - side * 0.1, 2.0, ERROR))
    assert search.log_temperature == pytest.approx(side * 0.05)
    assert not search.advance(Entropy(3.0 + side * 0.08, 1.0, ERROR))
    assert search.log_temperature == pytest.approx(side * 0.025)


def test_noisy_entropies_lead_every_search_near_its_answer():
    rng = np.random.default_rng(0)
    for answer in rng.uniform(-0.2, 0.2, 5_000):
        search = _Search(3.0, 0.02)
        for _ in range(80):
            exact = 3.0 + 2 * math.tanh(search.log_temperature - answer)
            if search.advance(Entropy(exact + ERROR * rng.standard_normal(), rng.uniform(1, 3), ERROR)):
                break
        # A search ends within one error of the target, and noise of 7.5 errors has probability 1e-9 in all.
        assert abs(2 * math.tanh(search.log_temperature - answer)) <= 8.5 * ERROR


def exact_entropy(logits, temperature):
    return stats.entropy(special.softmax(np.asarray(logits, float) / temperature))


def test_noise_does_not_move_equal_logits_from_temperature_one():
    """Noise passes the allowance in 2e-9 of searches. An allowance of one error, as for unequal logits, is rejected."""
    rng = np.random.default_rng(0)

    def ending(spread):
        search = _Search(3.0, 0.02)
        while not search.advance(Entropy(6.0 + ERROR * rng.standard_normal(), spread, ERROR)):
            pass
        return search.log_temperature

    assert not any(ending(0.0) for _ in range(300))
    assert any(ending(0.1) for _ in range(300))


@pytest.mark.parametrize("rtol", [0, 0.02])
@pytest.mark.parametrize(("perplexity", "nearest"), [(5, 4), (1.5, 2)])
def test_a_perplexity_out_of_reach_gets_the_nearest_at_a_moderate_temperature(perplexity, nearest, rtol):
    theta = [1, 1, 0, 0]
    found = build(np.eye(4), "naive").temperature_for(theta, perplexity, rtol=rtol, seed=0)
    assert exact_entropy(theta, found) == pytest.approx(math.log(nearest), abs=rtol + 1e-9)
    assert 1e-3 < found < 1e6


@pytest.mark.parametrize("backend", ROUTES)
def test_odd_rows_neither_fail_a_batch_nor_spoil_its_other_rows(backend):
    """The allowance of 0.3 nats is over 7 errors of an entropy. A temperature of 1 for every row is rejected."""
    features, _, queries = catalogue("peaked")
    features[:100] = 3 * queries[2] / np.linalg.norm(queries[2])
    thetas = np.array([np.zeros(48), queries[1], queries[2], queries[3], queries[4]])
    rest = np.arange(100, 4000)
    allow = [None, rest[:7], None, rest, []]
    policy = {"allow": allow, "short": "pad"}
    model = build(features, backend)

    found = model.temperature_for(thetas, 50, seed=0, **policy)
    assert (found[0], found[4]) == (1.0, 1.0)
    for at, perplexity in [(1, 7), (2, 100), (3, 50)]:
        logits = logits_of(features, thetas[at])[slice(None) if allow[at] is None else allow[at]]
        assert exact_entropy(logits, found[at]) == pytest.approx(math.log(perplexity), abs=0.3)
    assert exact_entropy(logits, 1.0) != pytest.approx(math.log(50), abs=0.3)
    draws = model.sample(thetas, 10, replace=False, propensities=True, temperature=found, seed=0, **policy)
    assert draws.lengths.tolist() == [10, 7, 10, 10, 0]
    assert np.isfinite(draws.log_prob.value).all()


def test_a_query_with_no_possible_item_is_an_error_unless_padded():
    model = build(np.eye(4), "naive")
    with pytest.raises(softdraw.SoftdrawError, match="no item is possible for query 1"):
        model.temperature_for(np.eye(4)[:2], 2, allow=[None, []])
    assert model.temperature_for(np.ones(4), 2, allow=[], short="pad") == 1.0


def test_the_search_stops_before_huge_biases_overflow():
    model = build(np.eye(3), "naive", bias=[1e290, 1e290, 0])
    found = model.temperature_for(np.zeros(3), 1.5)
    draws = model.sample(np.zeros(3), temperature=found, propensities=True, seed=0)
    assert draws.log_prob.value == pytest.approx(math.log(0.5))


@given(
    logits=st.lists(st.integers(-3, 3), min_size=1, max_size=6),
    scale=st.sampled_from([2.0**-20, 1.0, 2.0**20]),
    perplexity=st.floats(1.01, 8),
)
def test_every_query_gets_a_usable_temperature_with_the_nearest_perplexity(logits, scale, perplexity):
    model = build(np.eye(len(logits)), "naive")
    theta = scale * np.array(logits)
    found = model.temperature_for(theta, perplexity, rtol=0)
    assert 0 < found < math.inf
    nearest = np.clip(perplexity, logits.count(max(logits)), len(logits))
    assert exact_entropy(theta, found) == pytest.approx(math.log(nearest), abs=1e-7)
    draws = model.sample(theta, len(logits), replace=False, temperature=found, propensities=True, seed=0)
    assert np.isfinite(draws.log_prob.value).all()
