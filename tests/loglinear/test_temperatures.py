"""The search for a temperature, on entropies whose noise is known."""

import math

import numpy as np
import pytest

from softdraw._loglinear.temperatures import _Search
from softdraw._race.weighted_sample import Entropy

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
