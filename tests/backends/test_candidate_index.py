import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.searching import assert_valid, gaussian, recall, reloaded
from softdraw import BuildContext, CandidateIndex
from softdraw._base.errors import InputError, PluginError

FEATURES, QUERIES = gaussian(400), gaussian(5, seed=1)


class Scripted(CandidateIndex):
    """Records what a library would be given, and proposes whatever `propose` says."""

    library_version = "1"
    min_width = 2
    rows = None
    was_read = False

    def validate_options(self):
        self.calls = []

    def create(self, rows):
        self.rows = rows

    def propose(self, effort):
        return np.arange(self.n_rows)

    def candidates(self, queries, k, effort):
        self.calls.append((queries, k, effort))
        return [self.propose(effort) for _ in queries]

    def write(self, folder):
        np.save(folder / "rows.npy", self.rows)

    def read(self, folder):
        self.rows, self.was_read = np.load(folder / "rows.npy"), True


def scripted(features=FEATURES, threads=1, **options):
    return Scripted.build(features, BuildContext(threads=threads, options=options))


@pytest.mark.parametrize("scale", [1e-40, 1.0, 1e16])
def test_library_gets_standard_rows_unit_queries_and_a_plain_k(scale):
    features = ((FEATURES + 3) * np.float64(scale)).astype(np.float32)
    index = scripted(features)
    index.search(QUERIES * np.float64(scale), np.int64(3))
    centred = FEATURES - FEATURES.mean(axis=0)
    np.testing.assert_allclose(index.rows, centred / np.sqrt((centred**2).sum(axis=1).mean()), atol=1e-4)
    [(queries, k, effort)] = index.calls
    np.testing.assert_allclose(queries, QUERIES / np.linalg.norm(QUERIES, axis=1, keepdims=True), atol=1e-4)
    assert (queries.dtype, type(k), k, effort) == (np.float32, int, 3, 1.0)
    assert not np.shares_memory(index.rows, features)


@given(st.lists(st.integers(-3, 403), max_size=60), st.integers(1, 30))
def test_keeps_the_best_real_candidates_or_else_searches_densely(proposed, k):
    index = scripted()
    index.propose = lambda effort: np.array(proposed)
    found = index.search(QUERIES, k)
    assert_valid(found, FEATURES, QUERIES, k)
    real = np.array(sorted({row for row in proposed if 0 <= row < 400}))
    pool = real if len(real) >= k else np.arange(400)
    np.testing.assert_array_equal(found.rows, pool[np.argsort(-(QUERIES @ FEATURES[pool].T))[:, :k]])


def test_a_far_outlier_leaves_the_other_rows_apart_and_is_always_scored(tmp_path):
    features = np.vstack([FEATURES, np.float32(1e12) * QUERIES[:1]])
    index = reloaded(scripted(features), tmp_path / "saved", features)
    np.testing.assert_allclose(index.rows, np.vstack([scripted().rows, np.zeros(12)]), atol=1e-6)
    index.propose = lambda effort: np.array([3])
    assert index.search(np.vstack([QUERIES[0], -QUERIES[0]]), 1).rows.tolist() == [[400], [3]]


def test_unsigned_padding_is_dropped():
    index = scripted()
    index.propose = lambda effort: np.array([7, 2**64 - 1, 2**32 - 1], np.uint64)
    assert (index.search(QUERIES, 1).rows == 7).all()


def test_short_results_are_retried_with_more_effort():
    index = scripted(effort=2)
    index.propose = lambda effort: np.arange(effort)
    assert set(index.search(QUERIES, 8).rows.ravel()) == set(range(8))
    assert [effort for _, _, effort in index.calls] == [2, 8]


@pytest.mark.parametrize(
    ("features", "queries", "k"),
    [
        pytest.param(FEATURES, QUERIES[:0], 3, id="empty batch"),
        pytest.param(FEATURES, 0 * QUERIES, 3, id="zero queries"),
        pytest.param(FEATURES, QUERIES, 200, id="k near N"),
        pytest.param(FEATURES, QUERIES, 450, id="k above N"),
        pytest.param(FEATURES[:1], QUERIES, 3, id="one row"),
        pytest.param(FEATURES[:256], QUERIES, 3, id="few rows"),
        pytest.param(FEATURES[:, :1], QUERIES[:, :1], 3, id="narrow"),
        pytest.param(np.tile(FEATURES[0], (400, 1)), QUERIES, 3, id="identical rows"),
    ],
)
def test_easy_cases_never_reach_the_library(features, queries, k, tmp_path):
    for index in (scripted(features), reloaded(scripted(features), tmp_path / "saved", features)):
        found = index.search(queries, k)
        assert_valid(found, features, queries, k)
        assert not len(queries) or recall(found.rows, features, queries, min(k, len(features))) == 1
        assert not index.calls


@pytest.mark.parametrize("threads", [1, 3])
def test_a_long_batch_with_zero_queries_keeps_its_order(threads):
    queries = gaussian(150, seed=2)
    queries[::7] = 0
    found = scripted(threads=threads).search(queries, 1)
    np.testing.assert_array_equal(found.rows[:, 0], (queries @ FEATURES.T).argmax(axis=1))


@pytest.mark.parametrize("extra", [-1, 1])
def test_a_wrong_number_of_answers_is_the_plugins_fault(extra):
    index = scripted()
    index.candidates = lambda queries, k, effort: [np.arange(9)] * (len(queries) + extra)
    with pytest.raises(PluginError, match="one array for each query"):
        index.search(QUERIES, 2)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (np.inf, "infinite"), (1e20, "too large")])
def test_bad_values_are_refused(value, cause):
    bad = FEATURES.copy()
    bad[3, 1] = value
    with pytest.raises(InputError, match=f"features row 3 .*{cause}"):
        scripted(bad)
    with pytest.raises(InputError, match=f"queries row 3 .*{cause}"):
        scripted().search(bad[:5], 1)


def test_bad_arguments_are_refused():
    for call, cause in [
        (lambda: scripted(FEATURES[:0]), "empty"),
        (lambda: scripted().search(QUERIES[:, 1:], 1), "width 11"),
        (lambda: scripted().search(QUERIES, 0), "k must"),
        (lambda: scripted(FEATURES[:3], nprobe=1), "unknown key 'nprobe'"),
        (lambda: scripted().with_settings({"nprobe": 1}), "unknown key 'nprobe'"),
        *[(lambda bad=bad: scripted(effort=bad), "effort must") for bad in (0, -1, "2", np.nan, 1e300)],
    ]:
        with pytest.raises(InputError, match=cause):
            call()


def test_settings_share_the_data_and_survive_a_save(tmp_path):
    index = scripted()
    tuned = index.with_settings(index.search_settings()[-1])
    loaded = reloaded(tuned, tmp_path / "saved", FEATURES)
    for one in (tuned, index, loaded):
        one.search(QUERIES, 1)
    assert tuned.rows is index.rows
    assert [effort for _, _, effort in index.calls + loaded.calls] == [32, 1, 32]


def test_another_library_version_is_rebuilt_and_not_read(tmp_path):
    class Upgraded(Scripted):
        library_version = "2"

    scripted().save(tmp_path)
    with pytest.warns(UserWarning, match="version 1 .* this is 2: rebuilding"):
        index = Upgraded.load(tmp_path, FEATURES, BuildContext())
    assert not index.was_read
    np.testing.assert_array_equal(index.rows, scripted().rows)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "format 2"),
        ({"shape": [400, 13]}, "shape"),
        ({"files": None}, "'files'"),
        ({"outliers": ["a"]}, "outliers"),
        (None, "not a JSON object"),
    ],
)
def test_a_damaged_manifest_is_refused(tmp_path, change, cause):
    scripted().save(tmp_path)
    path = tmp_path / "candidate_index.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change) if change else "{")
    with pytest.raises(InputError, match=cause):
        Scripted.load(tmp_path, FEATURES, BuildContext())


def test_load_needs_a_manifest_and_save_an_empty_folder(tmp_path):
    (tmp_path / "stale").write_text("kept")
    with pytest.raises(InputError, match="is missing"):
        Scripted.load(tmp_path, FEATURES, BuildContext())
    with pytest.raises(InputError, match="empty folder"):
        scripted().save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["stale"]
