import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.searching import build, gaussian, proposals, recall
from softdraw_plugins.cosine_reduction import CosineReduction
from softdraw_plugins.spherical_kmeans import nearest_centres, spherical_kmeans


@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 99))
def test_the_reduction_makes_cosines_proportional_to_inner_products(n_rows, width, seed):
    rows, query = gaussian(n_rows, width, seed) * np.exp(gaussian(n_rows, 1, seed + 1)), gaussian(1, width, seed + 2)[0]
    units = CosineReduction(rows).unit_rows(slice(None))
    np.testing.assert_allclose(np.linalg.norm(units, axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(
        units @ np.append(query, 0), rows @ query / np.linalg.norm(rows, axis=1).max(), atol=1e-5
    )


def test_kmeans_climbs_to_centres_that_are_their_clusters_mean_directions():
    units = CosineReduction(gaussian(300, 4)).unit_rows(slice(None))
    steps = [spherical_kmeans(units, 6, iterations, np.random.default_rng(0)) for iterations in (1, 2, 4, 200)]
    assert (np.diff([(units @ centres.T).max(axis=1).sum() for centres in steps]) > 0).all()
    labels = nearest_centres(units, steps[-1])
    sums = np.array([units[labels == label].sum(axis=0) for label in range(6)])
    np.testing.assert_allclose(steps[-1], sums / np.linalg.norm(sums, axis=1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("branching", [2, 7, 128])
def test_a_tree_of_any_depth_holds_each_row_once_and_scans_few(branching):
    features, queries = gaussian(4000, 6), gaussian(20, 6, seed=1)
    index = build("hskm", features, branching=branching)
    np.testing.assert_array_equal(np.sort(proposals(index, queries[:1], 1, effort=99)[0]), np.arange(4000))
    found = proposals(index, queries, 10, effort=0.25)
    assert max(map(len, found)) < 300
    assert recall(found, features, queries, 10) >= 0.75  # ten times what as many random rows would find
