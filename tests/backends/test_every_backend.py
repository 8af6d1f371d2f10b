"""What goes wrong in search libraries, tried on each real one."""

import functools
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import softdraw
from backends.searching import BACKENDS, assert_valid, build, gaussian, proposals, recall, reloaded
from softdraw._base.errors import InputError

FEATURES, QUERIES = gaussian(2500), gaussian(12, seed=1)
every_backend = pytest.mark.parametrize("name", BACKENDS)


@functools.cache
def shared(name):
    return build(name, FEATURES)


@every_backend
@pytest.mark.parametrize("k", [1, 50, 1100])
def test_the_library_itself_fills_k_at_default_settings(name, k):
    found = proposals(shared(name), QUERIES, k)
    assert min(len(np.unique(rows[rows >= 0])) for rows in found) >= k
    assert recall(found, FEATURES, QUERIES, k) >= 0.7


@every_backend
def test_the_ladder_runs_from_missing_rows_to_finding_all(name):
    index = shared(name)
    recalls = [
        recall(index.with_settings(settings).search(QUERIES, 64).rows, FEATURES, QUERIES, 64)
        for settings in index.search_settings()
    ]
    assert recalls[0] < recalls[-1] == 1


@every_backend
@pytest.mark.parametrize("scale", [1e-15, 1e15])
def test_scale_offset_and_short_queries_cost_no_recall(name, scale):
    rows, queries = FEATURES[:800], -np.abs(QUERIES)
    moved, short = (rows + 30) * np.float32(scale), queries * np.float32(1e-9)
    found = build(name, moved).search(short, 20)
    assert_valid(found, moved, short, 20)
    assert recall(found.rows, rows, queries, 20) >= 0.8


AWKWARD = {
    "duplicates": np.repeat(FEATURES[:8], 100, axis=0),
    "all but one the same": np.vstack([np.ones((399, 12), np.float32), FEATURES[:1]]),
    "zero rows": FEATURES[:400] * (np.arange(400) % 2)[:, None].astype(np.float32),
    "one huge row": np.vstack([FEATURES[:399], np.float32(1e12) * FEATURES[:1]]),
    "uneven norms": FEATURES[:400] * np.exp(gaussian(400, 1, seed=3)),
    "one column": FEATURES[:257, :1],
    "odd width": np.asfortranarray(FEATURES[:257, :5], np.float64),
}


@every_backend
@pytest.mark.parametrize("kind", AWKWARD)
def test_awkward_rows_give_full_valid_answers(name, kind):
    features, k = AWKWARD[kind], int(0.4 * len(AWKWARD[kind]))
    queries = QUERIES[:, : features.shape[1]]
    found = build(name, features).search(queries, k)
    assert_valid(found, features, queries, k)
    assert recall(found.rows, features, queries, 1) >= 0.75


@every_backend
def test_builds_follow_the_seed_and_not_the_threads(name):
    first, again, other = (
        np.concatenate(proposals(build(name, FEATURES[:900], seed=seed, threads=threads), QUERIES, 8, effort=0.05))
        for seed, threads in [(2**70, 1), (2**70, 2), (1, 1)]
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@every_backend
def test_threads_with_different_settings_do_not_disturb_each_other(name):
    indexes = [shared(name).with_settings({"effort": effort}) for effort in (0.02, 2.0)]
    expected = [index.search(QUERIES, 5).rows for index in indexes]
    assert not np.array_equal(*expected)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda turn: indexes[turn % 2].search(QUERIES, 5).rows, range(40)))
    np.testing.assert_array_equal(found, expected * 20)


@every_backend
def test_a_moved_and_resaved_index_answers_alike(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    index = shared(name).with_settings({"effort": 0.25})
    reloaded(index, Path("first"), FEATURES)
    moved = Path("first").rename("ünï 索引")
    loaded = type(index).load(moved, FEATURES, index.context)
    shutil.rmtree(moved)
    for other in (loaded, reloaded(loaded, Path("second"), FEATURES)):
        np.testing.assert_array_equal(other.search(QUERIES, 20).rows, index.search(QUERIES, 20).rows)


@every_backend
def test_damage_to_any_file_is_caught_before_the_library_reads_it(name, tmp_path):
    index = shared(name)
    index.save(tmp_path)
    files = [path for path in tmp_path.iterdir() if path.name != "candidate_index.json"]
    assert files
    for path in files:
        whole = path.read_bytes()
        for damaged in (whole[: len(whole) * 999 // 1000], whole[:-1] + bytes([whole[-1] ^ 1])):
            path.write_bytes(damaged)
            with pytest.raises(InputError, match=f"{path.name} is damaged"):
                type(index).load(tmp_path, FEATURES, index.context)
        path.write_bytes(whole)


@every_backend
def test_every_option_is_checked_even_on_a_tiny_catalogue(name):
    for option in shared(name).default_options:
        for value in (-7, [1], 2**40):
            with pytest.raises(InputError, match=option):
                build(name, FEATURES[:3], **{option: value})


@every_backend
def test_gumbel_mips_at_full_effort_matches_the_dense_search(name):
    backend, options = BACKENDS[name]
    make = functools.partial(softdraw.GumbelMIPS, FEATURES[:400], n_samples=6, pool_factor=2, seed=0)
    found = make(backend=backend, options=options | {"effort": 32}).sample(QUERIES, seed=0)
    np.testing.assert_array_equal(found.ids, make(backend="naive").sample(QUERIES, seed=0).ids)
