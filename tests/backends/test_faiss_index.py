import gc

import faiss
import numpy as np
import pytest

from backends.searching import assert_valid, build, gaussian, proposals, recall, reloaded
from softdraw._base.errors import InputError

FEATURES, QUERIES = gaussian(1000, 17) + 2, gaussian(8, 17, seed=1) / 1000


@pytest.mark.parametrize(
    "factory",
    [
        "Flat",
        "HNSW16",
        "IDMap,HNSW16,SQ8",
        "PQ9x4fs",
        "RaBitQfs4",
        "IVF{nlist},RaBitQ",
        "IVF{nlist},PQ6x4fs,RFlat",
        "IVF20_HNSW8,Flat",
        "RR17,IVF20,SQ8,Refine(Flat)",
        "PQ18x6",
    ],
)
def test_factory_strings_search_quietly_with_true_scores(factory, tmp_path, capfd):
    index = reloaded(build("faiss", FEATURES, factory=factory), tmp_path / "saved", FEATURES)
    gc.collect()
    assert_valid(index.search(QUERIES, 30), FEATURES, QUERIES, 30)
    assert recall(proposals(index, QUERIES, 30), FEATURES, QUERIES, 30) >= 0.75
    assert recall(proposals(index, QUERIES, 300, effort=8), FEATURES, QUERIES, 300) >= 0.99
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"factory": "nonsense"}, "could not parse"),
        ({"factory": "LSH"}, "not an inner-product index"),
        ({"factory": "IVF0,Flat"}, "too small"),
        ({"factory": "PQ3x0"}, "too small"),
        ({"factory": "IVF5000,Flat"}, "on 1000 rows: Number of training points"),
        ({"factory": "HNSW8", "nlist": 4}, "nlist needs"),
    ],
)
def test_unusable_factories_get_one_line(options, cause):
    with pytest.raises(InputError, match=cause) as raised:
        build("faiss", FEATURES, **options)
    assert "\n" not in str(raised.value)


def test_padding_is_not_the_last_row():
    features = np.vstack([FEATURES, 1e4 * QUERIES[:1]])
    index = build("faiss", features, nlist=50, nprobe=1)
    assert all((rows == -1).any() for rows in proposals(index, QUERIES, 300))
    assert_valid(index.search(QUERIES, 300), features, QUERIES, 300)


def test_nlist_is_clamped_and_effort_multiplies_nprobe():
    narrow, wide = (build("faiss", FEATURES, nlist=10**6, nprobe=np.int64(nprobe)) for nprobe in (3, 12))
    found = proposals(narrow, QUERIES, 100, effort=4)
    np.testing.assert_array_equal(found, proposals(wide, QUERIES, 100))
    assert all((rows == -1).any() for rows in found)


def test_a_graph_is_not_built_on_narrow_rows():
    index = build("faiss", FEATURES[:, :1], factory="HNSW8")
    assert index.search_settings() == [{}]
    assert recall(index.search(QUERIES[:, :1], 50).rows, FEATURES[:, :1], QUERIES[:, :1], 50) == 1


def test_the_callers_thread_count_is_left_alone():
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(3)
    try:
        build("faiss", FEATURES, threads=2).search(QUERIES[:1], 5)
        assert faiss.omp_get_max_threads() == 3
    finally:
        faiss.omp_set_num_threads(before)


def test_a_file_with_another_metric_is_refused(tmp_path):
    other = faiss.IndexFlatL2(17)
    other.add(FEATURES)
    faiss.write_index(other, str(tmp_path / "index.faiss"))
    with pytest.raises(InputError, match="not an inner-product index"):
        build("faiss", FEATURES).read(tmp_path)
