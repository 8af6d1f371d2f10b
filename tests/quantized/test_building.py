"""What the build stores, and on what it may depend."""

import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softdraw
from softdraw import BuildContext
from softdraw_plugins.quantized import building
from softdraw_plugins.quantized.index import QuantizedIndex
from softdraw_plugins.quantized.metric import balance, rotated_maps
from softdraw_plugins.quantized.nearest import Centres, label_nearest
from support.models import catalogue


def test_the_index_is_small_and_the_features_are_never_held_twice():
    features, bias, queries = catalogue("biased", 60_000, 128)
    softdraw.LogLinear(features[:20_000], bias=bias[:20_000]).sample(queries[0])  # loads the kernels
    tracemalloc.start()
    model = softdraw.LogLinear(features, bias=bias, threads=2, copy=False, seed=0)
    model.sample(queries[0])
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert model.backend == "quantized"
    assert kept < 0.45 * features.nbytes
    assert peak < 0.75 * features.nbytes


def test_any_number_of_threads_builds_the_same_index():
    features = catalogue("uneven", 20_000)[0]
    one, many = (QuantizedIndex.build(features, BuildContext(threads=threads))._codes for threads in (1, 3))
    for first, second in zip(one.arrays().values(), many.arrays().values(), strict=True):
        np.testing.assert_array_equal(first, second)


def test_only_the_codes_depend_on_the_rotation(monkeypatch):
    features = catalogue("uneven")[0]
    usual = QuantizedIndex.build(features, BuildContext())._codes
    monkeypatch.setattr(building, "rotated_maps", lambda *given: rotated_maps(*given[:-1], 99))
    other = QuantizedIndex.build(features, BuildContext())._codes
    assert (usual.centres.decoded() == other.centres.decoded()).all()
    assert (usual.slot_rows == other.slot_rows).all()
    grams = [codes.query_map.T.astype(float) @ codes.query_map for codes in (usual, other)]
    np.testing.assert_allclose(*grams, atol=1e-5 * grams[0].max())
    assert (usual.records != other.records).mean() > 0.5


def test_the_two_maps_keep_inner_products():
    features, _, queries = catalogue("lopsided")
    metric = balance(features - features.mean(axis=0), queries.astype(np.float32))
    for_queries, for_rows = rotated_maps(metric, (48, 48), 3.0, 0)
    np.testing.assert_allclose(for_queries.T @ for_rows, np.eye(48), atol=1e-11)


def test_balancing_tames_lopsided_queries_without_seeing_one():
    features, _, queries = catalogue("lopsided")
    rows = features - features.mean(axis=0)

    def error(metric):
        return np.linalg.norm(queries @ np.linalg.inv(metric)) * np.linalg.norm(rows @ metric.T)

    assert error(balance(rows, None)) < error(np.eye(48)) / 10


def test_a_damaged_array_never_reaches_a_kernel(tmp_path):
    features = catalogue("flat", 1000)[0]
    index = QuantizedIndex.build(features, BuildContext())
    for name, array in index._codes.arrays().items():
        for damaged in (array[1:], *([array + 10**6] if array.dtype in ("i4", "i8") else [])):
            index.save(tmp_path)
            np.save(tmp_path / f"{name}.npy", damaged)
            with pytest.raises(softdraw.SoftdrawError, match="damaged"):
                QuantizedIndex.load(tmp_path, features, BuildContext())


LOOKUP = """
import numba, numpy as np
from softdraw._jit import lanes

@numba.njit
def look(table, indices, found):
    lanes.store(found, 0, lanes.lookup(lanes.load(table, 0, 64), lanes.load(indices, 0, 64)))

table, indices = np.arange(255, 0, -4, dtype="u1"), (np.arange(64) * 7 % 16).astype("u1")
found = np.zeros(64, "u1")
look(table, indices, found)
assert (found == table[np.arange(64) // 16 * 16 + indices]).all()
"""


@pytest.mark.parametrize("features", ["", "+ssse3", "+avx2"])
def test_table_lookup_on_processors_without_avx512(features):
    older = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": features if os.uname().machine == "x86_64" else ""}
    assert subprocess.run([sys.executable, "-c", LOOKUP], env=os.environ | older, check=False).returncode == 0


@given(shape=st.tuples(st.integers(1, 50), st.integers(1, 100), st.integers(1, 70)), seed=st.integers(0, 2**32))
def test_byte_products_find_a_centre_that_is_nearly_the_nearest(shape, seed):
    n_points, n_centres, width = shape
    random = np.random.default_rng(seed)
    points, centres = (random.standard_normal((count, width), np.float32) for count in (n_points, n_centres))
    labels = np.empty(n_points, np.int32)
    label_nearest(points, Centres.of(centres), labels)
    distances = np.linalg.norm(points[:, None] - centres, axis=2)
    # Rounding moves a point by at most 1/62 of its largest coordinate on each axis, and a centre by 1/254 of its own.
    moved = (np.abs(points).max(axis=1) / 62 + np.abs(centres).max() / 254) * np.sqrt(width)
    assert (distances[np.arange(n_points), labels] <= distances.min(axis=1) + 2 * moved + 0.02).all()
