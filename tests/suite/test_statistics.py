"""Each statistical test passes its own law and rejects one nearby."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import (
    evidence,
    pooled,
    require_fit,
    require_mean,
    require_uniform,
    require_within,
)

LAW = np.random.default_rng(0).dirichlet(np.full(500, 0.2))


@given(st.lists(st.floats(0, 200), min_size=1, max_size=50))
def test_every_pooled_cell_is_large_enough(expected):
    sizes = np.bincount(pooled(np.array(expected), 50), expected)
    assert len(sizes) == 1 or sizes.min() >= 50 - 1e-9


def test_the_p_values_of_a_correct_sampler_are_uniform():
    counts = np.random.default_rng(1).multinomial(5000, LAW, size=300)
    assert require_uniform([require_fit(one, LAW, "draws") for one in counts], "p-values") >= 1e-9


@pytest.mark.parametrize(
    ("counts", "law", "reason"),
    [
        ([5400, 4600], [0.5, 0.5], "do not follow their distribution"),
        ([5000, 5000, 1], [0.5, 0.5, 0], "impossible outcome"),
        ([5000, 5000], [0.5, 0.4], "do not sum to 1"),
        ([5000, 5000], [0.5, np.nan], "do not sum to 1"),
    ],
)
def test_a_poor_fit_is_rejected(counts, law, reason):
    with pytest.raises(Violation, match=reason):
        require_fit(counts, law, "draws")


@pytest.mark.parametrize("count", [1700, 3400])
def test_a_band_has_two_sides(count):
    require_within([1900, 3100], 10_000, 0.2, 0.3, "it")
    with pytest.raises(Violation, match="event=1"):
        require_within([2500, count], 10_000, 0.2, 0.3, "it")


@pytest.mark.parametrize("spoil", [lambda values: values**1.2, lambda values: np.append(values, np.nan)])
def test_uniformity_and_means(spoil):
    values = np.random.default_rng(2).random(10_000)
    require_uniform(values, "values")
    require_mean(values, 0.5, "values")
    with pytest.raises(Violation):
        require_uniform(spoil(values), "values")
    with pytest.raises(Violation):
        require_mean(spoil(values), 0.5, "values")


@pytest.mark.parametrize("chance", [0.5, 0.01])
def test_evidence_has_a_mean_of_one_under_a_true_claim_and_grows_under_a_false_one(chance):
    """Each of ten ratios is 1 / chance with that chance, and otherwise 0."""
    found = [evidence([1 / chance] * hits + [0] * (10 - hits)) for hits in range(11)]
    assert stats.binom.pmf(range(11), 10, chance) @ found == pytest.approx(1)
    assert evidence(np.full(60, 1 / chance)) > 1e9
