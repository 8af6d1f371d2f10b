"""A save or a pickle holds nothing of removed items or of users' queries, and a save keeps the files' modes."""

import os
import pickle
import stat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softdraw
from softdraw_plugins.quantized.codes import LINE, place_in_line, record_size, runs_of
from storage.saving import BACKENDS, BIAS, FEATURES, N_ROWS, QUERIES, WORDS, answers, contents, data_folder, reloaded
from storage.write_fixtures import FIXTURES
from support.models import PATHS, build, catalogue

ALICE = 123
IDS = {
    "text": [*WORDS[:ALICE], "alice", *WORDS[ALICE + 1 :]],
    "integers": 0x1234_5678_9ABC + 77_777 * np.arange(N_ROWS),
}


def stored_bytes(model, folder):
    model.save(folder)
    return b"".join(contents(folder).values()) + pickle.dumps(model)


def as_bytes(one):
    return one.encode() if isinstance(one, str) else np.int64(one).tobytes()


@pytest.mark.parametrize("kind", IDS)
@pytest.mark.parametrize("backend", [*BACKENDS, "projection"])
def test_a_removed_item_is_not_stored(backend, kind, tmp_path):
    ids = IDS[kind]
    model = build(FEATURES, backend, bias=np.nan_to_num(BIAS, neginf=0), ids=ids)
    secrets = [as_bytes(ids[ALICE]), FEATURES[ALICE].tobytes()]
    assert all(secret in stored_bytes(model, tmp_path) for secret in secrets)
    model.remove(ids[ALICE : ALICE + 1])
    stored = stored_bytes(model, tmp_path)
    assert not any(secret in stored for secret in secrets)
    loaded = softdraw.load(tmp_path)
    assert (loaded.version, loaded.fingerprint, loaded.ids.tolist()) == (1, model.fingerprint, model.ids.tolist())
    assert np.array_equal(loaded.features, model.features)
    loaded.add(ids[ALICE : ALICE + 1], [50 * QUERIES[0]], [0.0])
    assert loaded.sample(QUERIES[0]).ids == ids[ALICE : ALICE + 1]


@pytest.mark.parametrize("backend", PATHS)
def test_replaced_features_and_removed_additions_are_not_stored(backend, tmp_path):
    model = build(FEATURES[:700], backend, ids=WORDS[:700])
    view = model.where(WORDS[:100])
    model.add(["alice", *WORDS[701:]], FEATURES[700:])
    model.update([WORDS[5]], -FEATURES[5:6])
    model.remove(["alice", WORDS[699]])
    stored = stored_bytes(model, tmp_path) + pickle.dumps(view)
    for secret in (b"alice", WORDS[699].encode(), FEATURES[700].tobytes(), FEATURES[5].tobytes()):
        assert secret not in stored
    assert pickle.loads(pickle.dumps(view)).ids.tolist() == WORDS[:100]


def test_a_removed_rows_codes_are_blank_and_so_is_a_centre_of_its_own(tmp_path):
    features = catalogue("peaked", 3000, 64)[0]
    features[ALICE] = 40.0
    model = build(features)
    model.remove([ALICE, 7])
    model.save(tmp_path)
    saved = {path.stem: np.load(path) for path in (data_folder(tmp_path) / "index").iterdir()}
    for slot in np.flatnonzero(np.isin(saved["slot_rows"], [ALICE, 7])):
        assert not saved["records"][:-LINE].reshape(-1, record_size(64))[slot].any()
        for runs in runs_of(saved["signs"], saved["lengths"]):
            assert not runs[slot // 32, LINE + place_in_line.py_func(slot) :: 32].any()
    steps = saved["centre_values"] * saved["centre_row_scales"][:, None]
    assert np.abs(saved["centre_origin"] + saved["centre_column_scales"] * steps).max() < 1


@pytest.mark.parametrize("backend", ["naive", "quantized", "hskm"])
@given(n_removed=st.integers(1, 700), n_updated=st.sampled_from([0, 30, N_ROWS]), seed=st.integers(0, 2**32))
def test_a_copy_without_the_removed_items_still_repeats_seeded_results(backend, n_removed, n_updated, seed):
    rng = np.random.default_rng(seed)
    model = build(FEATURES, backend, bias=BIAS if seed % 2 else None, threads=1)
    model.update(rng.permutation(N_ROWS)[:n_updated], 2 * FEATURES[:n_updated])
    model.remove(rng.permutation(N_ROWS)[:n_removed])
    copied = pickle.loads(pickle.dumps(model))
    assert answers(copied) == answers(model)
    views = [one.where(model.ids[::2]) for one in (copied, model)]
    assert np.array_equal(*(view.sample(QUERIES, 20, seed=1).ids for view in views))


def test_ids_that_look_like_the_blank_ones_survive(tmp_path):
    for ids in (["x", "", "\0"], [5, 2**63 - 1, 2**63 - 2]):
        model = softdraw.LogLinear(np.eye(3), ids=ids)
        model.remove(ids[:1])
        assert reloaded(model, tmp_path).top(np.arange(3), 2, allow=ids[1:]).ids.tolist() == ids[:0:-1]


def stored_rows(folder, width):
    arrays = [np.load(path) for path in folder.rglob("*.npy")]
    return np.concatenate([array for array in arrays if array.ndim == 2 and array.shape[1] == width])


@pytest.mark.parametrize("n_queries", [1, 2, 8, 300])
def test_typical_queries_are_kept_only_as_moments(n_queries, tmp_path):
    queries = np.random.default_rng(1).standard_normal((n_queries, 16)).astype(np.float32) + 3
    model = build(FEATURES, typical_queries=queries)
    stored = stored_bytes(model, tmp_path)
    assert not any(query.tobytes() in stored for query in queries)
    assert np.linalg.norm(stored_rows(tmp_path, 16)[:, None] - queries, axis=2).min() > 1
    if n_queries > 2:
        moments = np.load(data_folder(tmp_path) / "query_moments.npy")
        np.testing.assert_allclose(moments[0], queries.mean(axis=0), rtol=1e-5)
        np.testing.assert_allclose(moments[1:].T @ moments[1:], np.cov(queries.T, bias=True), atol=1e-5)


def test_a_backend_gets_stand_ins_with_the_queries_moments():
    queries = np.random.default_rng(1).standard_normal((2000, 16)) * np.arange(16) + 3
    given = build(FEATURES, "hskm", typical_queries=queries)._shared.catalogue.base.index.context.typical_queries
    np.testing.assert_allclose(given.mean(axis=0), queries.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(np.cov(given.T, bias=True), np.cov(queries.T, bias=True), atol=1e-3)


@pytest.mark.parametrize("saved", ["format-1", "format-2"])
def test_saving_an_older_folder_again_drops_its_queries_and_removed_items(saved, tmp_path):
    old = data_folder(FIXTURES / saved / "quantized")
    stored = stored_bytes(softdraw.load(FIXTURES / saved / "quantized"), tmp_path)
    for row in (*np.load(old / "typical_queries.npy"), *np.load(old / "features.npy")[:5]):
        assert row.tobytes() not in stored


def modes(folder):
    paths = [path for path in folder.rglob("*") if path.name != "softdraw.lock"]
    return {(path.is_dir(), stat.S_IMODE(path.stat().st_mode)) for path in paths}


@pytest.mark.parametrize(("file_mode", "folder_mode"), [(0o600, 0o700), (0o600, 0o755), (0o664, 0o775)])
def test_saving_over_an_index_keeps_its_modes_even_for_new_files(file_mode, folder_mode, tmp_path):
    build(FEATURES, "naive").save(tmp_path)
    for path in tmp_path.rglob("*"):
        path.chmod(folder_mode if path.is_dir() else file_mode)
    build(FEATURES, bias=BIAS, ids=WORDS).save(tmp_path)
    assert modes(tmp_path) == {(False, file_mode), (True, folder_mode)}


def test_a_private_index_is_closed_to_others_while_it_is_written(tmp_path, monkeypatch):
    model, seen = build(FEATURES, "naive"), []
    model.save(tmp_path)
    (data_folder(tmp_path) / "features.npy").chmod(0o600)
    monkeypatch.setattr("softdraw_plugins.naive.NaiveIndex.save", lambda _, folder: seen.append(folder.parent.stat()))
    model.save(tmp_path)
    assert stat.S_IMODE(seen[0].st_mode) == 0o700
    assert stat.S_IMODE((data_folder(tmp_path) / "features.npy").stat().st_mode) == 0o600


def test_a_first_save_follows_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        build(FEATURES).save(tmp_path)
    finally:
        os.umask(before)
    assert modes(tmp_path) == {(False, 0o640), (True, 0o750)}
