"""Position probabilities that rest on prefixes which a plain simulation would hardly ever meet."""

import numpy as np
import pytest

from softdraw._slates import positions
from support.shop import Policy, Shop

ROWS = np.arange(40)
COLUMNS = {"brand": (ROWS % 6).tolist(), "ad": (ROWS % 10 == 1).tolist()}
EVEN_STEPS = Shop(np.zeros((40, 1), np.float32), -ROWS / 10, COLUMNS)
THREE_LEADERS = Shop(EVEN_STEPS.features, np.append([0, -0.3, -0.6], np.full(37, -12.0)), COLUMNS)
CASES = {
    # The second-best ad wins only if an exploring pick has used up the brand of the best.
    "a filled group": (
        EVEN_STEPS,
        {"temperature": 0, "epsilon": 0.02, "at_most": {"brand": 1}, "slots": {1: {"ad": True}}},
        [0, 11],
    ),
    "an exploring pick at any step": (EVEN_STEPS, {"temperature": 0, "epsilon": 0.01}, [0, 0, 1]),
    "a light pick among leaders": (THREE_LEADERS, {"at_most": {"brand": 3}, "exclude": list(ROWS[12:])}, [0, 0, 0, 2]),
}


def require_honest_errors(case, **more):
    """Each of 20 estimates must be within 6.5 of its standard errors, for a false-alarm rate near 1e-9."""
    shop, conditions, slate = CASES[case]
    due = Policy(shop, [0.0], **conditions).positions(len(slate))[-1, slate[-1]]
    found = shop.model("naive").position_prob(np.zeros((20, 1)), slate, rtol=0.05, seed=0, **conditions, **more)
    assert (np.abs(found.value[:, -1] - due) <= 6.5 * found.stderr[:, -1]).all()
    assert np.sqrt(np.mean((found.value[:, -1] / due - 1) ** 2)) < 0.1


@pytest.mark.parametrize("case", CASES)
def test_the_errors_are_honest(case):
    require_honest_errors(case)


@pytest.mark.parametrize("case", CASES)
def test_they_are_honest_under_a_rule_too(case):
    require_honest_errors(case, rule=lambda so_far, candidates: candidates >= 0)


@pytest.mark.parametrize("case", CASES)
def test_the_check_rejects_a_simulation_with_no_detours(case, monkeypatch):
    usual = positions._mean_over_prefixes

    def plain(simulate, *given):
        return usual(lambda row, slot, n_prefixes, detour_rate: simulate(row, slot, n_prefixes, 0.0), *given)

    monkeypatch.setattr(positions, "_mean_over_prefixes", plain)
    with pytest.raises(AssertionError):
        require_honest_errors(case)


def test_an_error_is_not_0_just_because_no_simulated_prefix_explored():
    shop, _, _ = CASES["a filled group"]
    conditions = {"temperature": 0, "epsilon": 0.002, "at_most": {"brand": 1}}
    due = Policy(shop, [0.0], **conditions).positions(2)[1, 1]
    found = shop.model("naive").position_prob(np.zeros((20, 1)), [0, 1], seed=0, **conditions)
    assert (np.abs(found.value[:, 1] - due) <= 6.5 * found.stderr[:, 1]).all()
