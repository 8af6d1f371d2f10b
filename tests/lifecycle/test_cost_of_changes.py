"""A change costs what it changes. These tests count work and memory, never time."""

import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import softdraw
from softdraw._base.ids import IdTable
from softdraw._base.ownership import is_mapped
from softdraw._catalogue import added_ids, rebuilding, view_layouts
from softdraw._catalogue.sizes import Sizes
from softdraw._loglinear.model import current_rows
from softdraw._race.kernels.stored_features import StoredFeatures
from softdraw._storage import stored_ids
from softdraw_plugins.quantized import bounds, index
from support.models import catalogue, logits_of, require_law

N_ROWS = 40_000
FEATURES, _, THETAS = catalogue("usual", n_rows=N_ROWS + N_ROWS // 2, width=128)
NAMES = np.array([f"item {row}" for row in range(N_ROWS)], object)


def new_model(**arguments):
    return softdraw.LogLinear(FEATURES[:N_ROWS], backend="quantized", seed=0, threads=1, **arguments)


def calls_of(monkeypatch, owner, name):
    """Return a list that gains the arguments of each later call."""
    calls = []
    usual = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given) or usual(*given))
    return calls


def memory_of(action):
    """Return the bytes that an action leaves allocated, and the most that it held."""
    tracemalloc.start()
    action()
    gc.collect()
    measured = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return measured


@pytest.mark.parametrize("ids", [None, NAMES], ids=["rows", "text"])
def test_new_biases_for_all_touch_no_features_and_no_codes(ids, tmp_path, monkeypatch):
    new_model(ids=ids).save(tmp_path)
    model = softdraw.load(tmp_path)
    views = [model.where(model.ids[::step]) for step in (2, 100)]
    bias = np.random.default_rng(0).standard_normal(N_ROWS)
    model.update(model.ids, bias=-bias)
    for view in views:
        view.sample(THETAS[0])

    gathers = [calls_of(monkeypatch, bounds, name) for name in ("gathered_codes", "gathered_records")]
    reads = calls_of(monkeypatch, StoredFeatures, "__getitem__")
    assert memory_of(lambda: model.update(model.ids, bias=bias))[0] < 0.1 * FEATURES[:N_ROWS].nbytes
    assert gathers == [[], []]
    assert sum(len(np.arange(len(features))[rows]) for features, rows in reads) <= 2 * 64  # the index's probes
    assert current_rows(model).catalogue.changes is None
    assert is_mapped(model.features)

    assert model.fingerprint == softdraw.LogLinear(FEATURES[:N_ROWS], bias=bias, ids=ids, backend="naive").fingerprint
    logits = logits_of(FEATURES[:N_ROWS], THETAS[0], bias)
    for served, step in zip([model, *views], (1, 2, 100), strict=True):
        drawn = served.sample(THETAS[0], 5000, seed=0).ids
        rows = drawn if ids is None else np.array([int(one[5:]) for one in drawn])
        require_law(rows // step, logits[::step])
    with pytest.raises(AssertionError):
        require_law(rows // 100, (logits - 2 * bias)[::100])


def test_a_busy_view_is_laid_out_by_the_change_and_an_idle_one_once_for_all_threads(monkeypatch):
    model = new_model()
    view = model.where(np.arange(0, N_ROWS, 2))
    layouts = calls_of(monkeypatch, view_layouts, "ViewRows")
    gathers = calls_of(monkeypatch, bounds, "gathered_codes")
    model.remove([0])
    assert len(layouts) == 1
    view.sample(THETAS[0])
    assert len(layouts) == 1

    for row in range(1, 50):
        model.remove([row])
    assert len(layouts) < 10
    layouts.clear()
    together = threading.Barrier(8)
    with ThreadPoolExecutor(8) as pool:
        sizes = list(pool.map(lambda _: (together.wait(), len(view))[1], range(8)))
    assert sizes == [N_ROWS // 2 - 25] * 8
    assert (len(layouts), gathers) == (1, [])


def test_an_idle_view_holds_nothing_of_an_old_catalogue():
    model = new_model(ids=NAMES)
    views = []
    old_parts = []
    for step in range(4):
        views.append(model.where(NAMES[100:110]))
        base = current_rows(model).catalogue.base
        old_parts += map(weakref.ref, (base, base.ids, base.index, base.features))
        del base
        model.remove([NAMES[100 + step]] if step == 3 else [NAMES[step]])
        model.compact()
    gc.collect()
    assert [one() for one in old_parts] == [None] * 16
    assert all(view.ids.tolist() == np.delete(NAMES[100:110], 3).tolist() for view in views)


@pytest.mark.parametrize("ids", [NAMES, 7 * np.arange(N_ROWS)[::-1]], ids=["text", "integers"])
def test_no_request_builds_a_table_of_ids(ids, tmp_path, monkeypatch):
    new_model(ids=ids).save(tmp_path)
    made = calls_of(monkeypatch, stored_ids.Lookup, "of")
    model = softdraw.load(tmp_path)
    model.sample(THETAS[0], exclude=ids[:1])
    assert made == []
    assert all(map(is_mapped, current_rows(model).catalogue.base.ids.lookup))

    def request():
        best = model.top(THETAS[0], 200).ids
        assert not set(best) & set(model.sample(THETAS[0], 10, exclude=best).ids)

    request()
    assert "values" not in vars(current_rows(model).catalogue.base.ids) or ids.dtype != object
    model.remove(ids[:1])
    model.compact()
    assert vars(current_rows(model).catalogue.base.ids).keys() & {"_text_rows", "_sorted"}
    request()


@pytest.mark.parametrize("texts", [["", "a", "é", "e\u0301", "a\0", "\ud800", "\ud800\udc00", "\U00010000"], ["x"]])
def test_stored_text_ids_are_told_apart_even_if_their_hashes_are_equal(texts, tmp_path, monkeypatch):
    monkeypatch.setattr(stored_ids, "text_hashes", lambda text, offsets: np.zeros(len(offsets) - 1, np.uint64))
    softdraw.LogLinear(np.eye(len(texts)), ids=texts).save(tmp_path)
    table = current_rows(softdraw.load(tmp_path)).catalogue.base.ids
    assert table.find(np.array([*texts, None, "b"], object)).tolist() == [*range(len(texts)), -1, -1]


def test_single_additions_do_not_grow_dearer(monkeypatch):
    model = softdraw.LogLinear(FEATURES[:N_ROWS], ids=NAMES, backend="quantized")
    monkeypatch.setattr(rebuilding, "_LEAST_CHANGES", np.inf)
    tables = calls_of(monkeypatch, added_ids, "IdTable")

    def add(row):
        model.add([f"new {row}"], FEATURES[row : row + 1])

    add(0)
    early = np.median([memory_of(lambda row=row: add(row))[1] for row in range(1, 6)])
    model.add([f"new {row}" for row in range(6, 20_000)], FEATURES[6:20_000])
    tables.clear()
    late = np.median([memory_of(lambda row=row: add(row))[1] for row in range(20_000, 20_005)])
    assert late < 1.2 * early
    assert sum(n_rows for n_rows, _ in tables) == 1 + 2 + 3 + 4 + 5


def test_replacing_half_the_rows_needs_no_build_and_leaves_few_outside_the_index(monkeypatch):
    model = new_model()
    view = model.where(exclude=np.arange(0, N_ROWS, 2))
    builds = calls_of(monkeypatch, index, "build_codes")
    first_matrix = current_rows(model).catalogue.base.features.matrix
    for start in range(0, N_ROWS // 2, 200):
        model.remove(np.arange(start, start + 200))
        model.add(np.arange(N_ROWS + start, N_ROWS + start + 200), FEATURES[N_ROWS + start :][:200])
        assert current_rows(model).catalogue.n_rows <= 1.04 * N_ROWS
    features = current_rows(model).catalogue.base.features
    assert (builds, model.version) == ([], N_ROWS // 200)
    assert np.shares_memory(features.matrix, first_matrix)
    assert features.n_places <= 1.5 * N_ROWS

    logits = logits_of(FEATURES, THETAS[0])
    logits[: N_ROWS // 2] = -np.inf
    require_law(model.sample(THETAS[0], 20_000, seed=0).ids, logits)
    logits[:N_ROWS:2] = -np.inf
    require_law(view.sample(THETAS[0], 20_000, seed=0).ids, logits)
    assert model.audit(THETAS).max_tv < 1e-6
    assert model.fingerprint == softdraw.LogLinear(model.features, ids=model.ids, backend="naive").fingerprint


def test_endless_changes_keep_memory_bounded_and_renew_the_centres(monkeypatch):
    model = softdraw.LogLinear(FEATURES[:4000], backend="quantized")
    builds = calls_of(monkeypatch, index, "build_codes")
    for start in range(4000, 24_000, 1000):
        model.update(np.arange(1000) + start % 4000, FEATURES[start : start + 1000])
        assert current_rows(model).catalogue.base.features.n_places <= 1.75 * 4000
    assert 1 <= len(builds) <= 5
    np.testing.assert_array_equal(model.features, FEATURES[20_000:24_000])


def test_a_lookup_is_the_same_before_and_after_a_save(tmp_path):
    ids = np.array([2**63 + 5, 0, 17], np.uint64)
    softdraw.LogLinear(np.eye(3), ids=ids).save(tmp_path)
    stored = current_rows(softdraw.load(tmp_path)).catalogue.base.ids
    for wanted in (ids, np.array([17, -1, 5 - 2**63, 3]), np.array(["17"], object)):
        np.testing.assert_array_equal(stored.find(wanted), IdTable(3, ids).find(wanted))


def test_sizes_are_a_set():
    sizes = Sizes()
    seen = set()
    for size in np.random.default_rng(0).integers(40, size=60).tolist():
        sizes = sizes.including(size)
        seen.add(size)
        assert list(sizes) == list(Sizes.of(seen)) == [one for one in range(-1, 42) if one in sizes] == sorted(seen)


def test_a_busy_view_keeps_its_codes_through_refresh_after_refresh(monkeypatch):
    model = new_model()
    view = model.where(np.arange(0, N_ROWS, 2))
    gathers = calls_of(monkeypatch, bounds, "gathered_codes")
    for step in range(7):
        model.update(model.ids, bias=np.arange(N_ROWS) * (step + 1.0))
    assert view.top(np.zeros(128), 1).logits.tolist() == [7 * (N_ROWS - 2)]
    assert gathers == []


def test_a_catalogue_that_only_grows_gets_new_centres_though_it_is_reopened(tmp_path, monkeypatch):
    model = softdraw.LogLinear(FEATURES[:3000], backend="quantized")
    builds = calls_of(monkeypatch, index, "build_codes")
    for start in (3000, 5000):
        model.add(np.arange(start, start + 2000), FEATURES[start : start + 2000])
        model.save(tmp_path)
        model = softdraw.load(tmp_path)
    assert [len(features) for features, *_ in builds] == [7000]


@pytest.mark.parametrize("n_removed", [3000, 10_000])
def test_compact_erases_every_trace_of_rows_that_the_index_has_let_go(n_removed, tmp_path):
    features = FEATURES[:20_000].copy()
    features[0] *= 1000
    model = softdraw.LogLinear(features, backend="quantized")
    model.remove(np.arange(n_removed))
    model.save(tmp_path)
    for one in (model, softdraw.load(tmp_path)):
        one.compact()
        assert one.version == 2
        assert current_rows(one).catalogue.max_norm < 2


@pytest.mark.parametrize("backend", ["naive", "quantized"])
def test_a_new_views_seeded_draws_are_the_same_after_a_save(backend, tmp_path):
    model = softdraw.LogLinear(FEATURES[:5000], backend=backend, attributes={"a": np.arange(5000) % 2})
    model.remove([0, 3])
    model.save(tmp_path)
    draws = [one.where(match={"a": 0}).sample(THETAS[0], 5, seed=1).ids for one in (model, softdraw.load(tmp_path))]
    np.testing.assert_array_equal(*draws)
