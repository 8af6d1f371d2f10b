"""At `epsilon=1` a slot is uniform, so its probability counts the items that a filter leaves."""

import numpy as np
import pytest

import softdraw

N_ROWS = 200
RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.standard_normal((N_ROWS, 4), dtype=np.float32)
IS_POSSIBLE = RANDOM.random(N_ROWS) < 0.8
IS_IN_STOCK = RANDOM.random(N_ROWS) < 0.3
# It has repeats, impossible items, and items that are not allowed anyway.
EXCLUDED = RANDOM.integers(N_ROWS, size=150)


@pytest.mark.parametrize("allow", [None, IS_IN_STOCK, np.flatnonzero(IS_IN_STOCK)], ids=["all", "mask", "list"])
def test_each_item_that_is_left_counts_once(allow):
    model = softdraw.LogLinear(FEATURES, bias=np.where(IS_POSSIBLE, 0.0, -np.inf))
    is_left = IS_POSSIBLE.copy() if allow is None else IS_POSSIBLE & IS_IN_STOCK
    is_left[EXCLUDED] = False

    draws = model.sample(
        FEATURES[0], 8, replace=False, epsilon=1.0, allow=allow, exclude=EXCLUDED, propensities=True, seed=0
    )

    assert is_left[draws.ids].all()
    np.testing.assert_allclose(draws.log_prob.value, -np.log(is_left.sum() - np.arange(8)))
