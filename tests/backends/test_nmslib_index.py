from unittest import mock

import numpy as np

from backends.searching import assert_valid, build, gaussian, proposals, recall

FEATURES, QUERIES = gaussian(1200), gaussian(8, seed=1)


def test_rows_out_of_the_graphs_reach_come_from_the_dense_product():
    features = np.repeat(FEATURES[:12], 100, axis=0)
    index = build("nmslib", features, M=4)
    assert max(map(len, proposals(index, QUERIES, 590, effort=16))) < 590
    found = index.search(QUERIES, 590)
    assert_valid(found, features, QUERIES, 590)
    assert recall(found.rows, features, QUERIES, 590) == 1


def test_the_beam_is_raised_to_k_with_one_algorithm_on_both_sides_of_1000():
    index = build("nmslib", FEATURES, efSearch=1)
    index._beam._index = watched = mock.Mock(wraps=index._beam._index)
    for k in (999, 999, 1100):
        assert {len(rows) for rows in proposals(index, QUERIES, k)} == {k}
    expected = [mock.call({"efSearch": beam, "algoType": "v1merge"}) for beam in (999, 1100)]
    assert watched.setQueryTimeParams.call_args_list == expected


def test_a_parallel_build_takes_numpy_integers():
    index = build("nmslib", FEATURES, threads=np.int64(2), parallel_build=True, M=np.int64(12), efSearch=np.int32(99))
    assert recall(proposals(index, QUERIES, 10), FEATURES, QUERIES, 10) >= 0.9
