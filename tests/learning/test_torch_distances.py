"""Comparing a layer's rows with their copy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from softdraw.torch._softmax.distances import NO_HASHES, RowHashes, squared_distances

widths = st.sampled_from([1, 2, 15, 16, 17, 48, 100])


@given(width=widths, seed=st.integers(0, 2**32))
def test_distances_are_the_same_with_hashes_as_without(width, seed):
    random = np.random.default_rng(seed)
    copy = random.standard_normal((30, width), dtype=np.float32) * (random.random((30, width)) < 0.5)
    rows = copy.copy()
    rows[:5] *= -1
    rows[5:10] = rows[5:10, ::-1]
    rows[10:15] = copy[15:20]
    rows[20, -1] = np.nan
    due = np.square((copy - rows).astype(np.float64)).sum(axis=1)
    for hashes in (RowHashes.of(copy, random), NO_HASHES):
        np.testing.assert_allclose(squared_distances(copy, rows, hashes), due, rtol=1e-12)


@given(width=widths, value=st.sampled_from([0.0, 1.0, -0.3]))
def test_any_one_bit_changes_both_halves_of_a_hash(width, value):
    rows = np.full((32 * width + 1, width), value, np.float32)
    flipped = np.arange(32 * width)
    rows.view(np.uint32)[flipped, flipped // 32] ^= (1 << flipped % 32).astype(np.uint32)
    hashes = RowHashes.of(rows, np.random.default_rng(0)).values
    assert (hashes[:-1] != hashes[-1]).all()
