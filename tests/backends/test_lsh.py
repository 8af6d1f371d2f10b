import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from backends.searching import build, gaussian, proposals, recall
from softdraw._base.errors import InputError
from softdraw_plugins.lsh import bits_for, collision_probability, tables_for
from softdraw_plugins.lsh_lookup import nearest_codes, probe_tables

FALSE_ALARM = 1e-9


def test_bits_and_tables_follow_theorem_2_1():
    assert collision_probability(0.5) == pytest.approx(2 / 3)
    assert bits_for(10**6, far=0.0) == 20
    rho = math.log(2 / 3) / math.log(1 / 2)
    assert tables_for(20, near=0.5, miss_rate=1 / math.e) == pytest.approx((2**20) ** rho, abs=1)


def _chance_of_so_many_misses(**options):
    """Over fresh builds, count how often a row of cosine 0.8 is missed when only 0.1 of them may be."""
    half = gaussian(150, 24)
    half /= np.linalg.norm(half, axis=1, keepdims=True)
    features = np.vstack([half, -half])  # centred and of equal length, so the reduction keeps every cosine
    across = half[1] - (half[1] @ half[0]) * half[0]
    query = (0.8 * half[0] + 0.6 * across / np.linalg.norm(across))[None]
    builds = (build("lsh", features, seed=seed, variant="tables", near=0.8, **options) for seed in range(200))
    misses = sum(0 not in proposals(index, query, 1, effort=1e-6)[0] for index in builds)
    return stats.binom.sf(misses - 1, 200, 0.1)


def test_tables_find_a_near_row_as_often_as_promised():
    assert _chance_of_so_many_misses() > FALSE_ALARM
    assert _chance_of_so_many_misses(tables=4) < FALSE_ALARM


@given(st.integers(1, 3), st.integers(1, 5000), st.floats(0, 1), st.integers(0, 99))
def test_hamming_ranking_matches_a_sort(n_words, n_rows, share, seed):
    rng, count = np.random.default_rng(seed), max(1, round(share * n_rows))
    codes, query = (
        rng.integers(2**64, size=(n_words, n_rows), dtype=np.uint64),
        rng.integers(2**64, size=n_words, dtype=np.uint64),
    )
    distances = np.bitwise_count(codes ^ query[:, None]).sum(axis=0)
    np.testing.assert_array_equal(
        nearest_codes(codes, query, count), np.sort(np.argsort(distances, kind="stable")[:count])
    )


@given(st.sampled_from([3, 8, 32]), st.integers(1, 200), st.integers(0, 99))
def test_a_table_gives_the_whole_bucket_then_the_longest_prefixes(bits, share, seed):
    rng = np.random.default_rng(seed)
    keys = np.sort(rng.integers(2**bits, size=(1, 200), dtype=np.uint32))
    query = rng.integers(2**bits, size=1, dtype=np.uint32)
    rows = probe_tables(keys, np.arange(200, dtype=np.uint32)[None], query, share)
    unshared = np.array([int(key ^ query[0]).bit_length() for key in keys[0]])
    assert len(set(rows)) == max(share, (unshared == 0).sum())
    np.testing.assert_array_equal(np.sort(unshared[rows]), np.sort(unshared)[: len(rows)])


def test_more_bits_rank_better():
    features, queries = gaussian(2000, 24), gaussian(20, 24, seed=1)
    recalls = [
        recall(proposals(build("lsh", features, bits=bits), queries, 10, effort=0.1), features, queries, 10)
        for bits in (10, 64, 1000)
    ]
    assert recalls[0] < recalls[1] < 0.9 < recalls[2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"near": 0.2, "far": 0.3}, "near must be above far"),
        ({"tables": 3}, "needs variant"),
        ({"variant": "tables", "bits": 33}, "at most 32"),
        ({"variant": "tables", "bits": 32, "near": 0.1}, "too many"),
    ],
)
def test_impossible_options_are_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        build("lsh", gaussian(300), **options)
