"""A loaded model is the saved one: the same items, and the same seeded results."""

import shutil
import tracemalloc

import numpy as np
import pytest

import softdraw
from softdraw._base import validate
from storage.saving import (
    BACKENDS,
    FEATURES,
    N_ROWS,
    QUERIES,
    WIDTH,
    WORDS,
    answers,
    data_folder,
    mapped_file,
    opened_like,
    reloaded,
    small_model,
)
from support.models import catalogue

IDS = {
    "rows": None,
    "integers": np.arange(N_ROWS)[::-1] * 7 - 100,
    "unsigned": np.arange(N_ROWS, dtype=np.uint64) + np.uint64(2**63),
    "text": ["", "007", "naïve", "日本語", "a\0", "a", "two\nlines", "\ud800", "x" * 5000, *WORDS[9:]],
}


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_repeats_its_draws_after_a_move(backend, tmp_path, index_only):
    model = small_model(backend, ids=WORDS, seed=5)
    model.save(tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "où 日本")
    assert answers(opened_like(model, moved)) == answers(model)


@pytest.mark.parametrize("backend", BACKENDS)
def test_gumbel_mips_keeps_its_noise(backend, tmp_path):
    bias = np.where(np.arange(N_ROWS) % 9, 0.5, -np.inf)
    model = softdraw.GumbelMIPS(
        FEATURES, n_samples=4, pool_factor=2, bias=bias, ids=WORDS, backend=backend, threads=1, seed=0
    )
    assert answers(reloaded(model, tmp_path)) == answers(model)


@pytest.mark.parametrize("backend", ["quantized", "hskm"])
def test_tuned_settings_are_kept(backend, tmp_path):
    model = small_model(backend)
    # `tuned` chooses by timing, so name the setting that differs most from the default.
    fast = model._with_settings(model._shared.catalogue.base.bounds.settings()[0])
    loaded = reloaded(fast, tmp_path)
    assert loaded.guarantee == "approximate"
    assert answers(loaded) == answers(fast) != answers(model)


@pytest.mark.parametrize("kind", IDS)
def test_ids_keep_their_type_and_value(kind, tmp_path):
    model = small_model("naive", ids=IDS[kind], bias=None)
    loaded = reloaded(model, tmp_path)
    # Stored text is scanned for a few ids, and put in a dictionary for many.
    for wanted in (model.ids[:10], model.ids):
        assert np.array_equal(*(one.log_prob(QUERIES[0], wanted, rtol=0).value for one in (loaded, model)))
    assert answers(loaded) == answers(model)
    with pytest.raises(softdraw.SoftdrawError, match="'item-x', which is not an id"):
        softdraw.load(tmp_path).remove(["item-x"])


@pytest.mark.parametrize(("backend", "kind"), [("quantized", "text"), ("hskm", "integers"), ("naive", "rows")])
def test_logged_draws_replay_on_the_saved_copy_of_their_version(backend, kind, tmp_path):
    model, log = small_model(backend, ids=IDS[kind]), []
    old, new = model.ids, ["new", "newer"] if kind == "text" else [10**6, 10**6 + 1]
    for change in (
        lambda: model.remove(old[:50]),
        lambda: model.add(new, 3 * FEATURES[:2], [4.0, 3.0]),
        lambda: model.update(old[60:70], -FEATURES[:10]),
        lambda: model.remove(new[:1]),
        model.compact,
    ):
        change()
        model.save(tmp_path / str(model.version))
        log.append((model.sample(QUERIES, 30, seed=range(8)), answers(model)))
    assert [draws.version for draws, _ in log] == [1, 2, 3, 4, 5]
    for draws, expected in log:
        loaded = opened_like(model, tmp_path / str(draws.version))
        assert np.array_equal(loaded.sample(QUERIES[3], 30, seed=[3]).ids, draws.ids[3])
        assert answers(loaded) == expected


def test_a_loaded_model_can_be_changed_and_saved_over_its_own_folder(tmp_path):
    model = small_model(ids=WORDS, typical_queries=QUERIES, seed=3)
    loaded = reloaded(model, tmp_path)
    for one in (model, loaded):
        one.add(["new"], FEATURES[:1], [0.0])
        one.remove(WORDS[:3])
    again = reloaded(loaded, tmp_path)
    assert answers(again) == answers(loaded) == answers(model)
    for one in (model, again):  # which needs the seed and the typical queries
        one.compact()
    assert answers(again) == answers(model)
    assert len(list(tmp_path.glob("data-*"))) == 1


def test_a_copy_may_lose_empty_things_and_gain_clutter(tmp_path):
    model = small_model("naive")
    model.save(tmp_path / "first")
    copied = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    shutil.rmtree(tmp_path / "first")
    (copied / "softdraw.lock").unlink()
    (data_folder(copied) / "index").rmdir()
    (data_folder(copied) / ".DS_Store").write_text("clutter")
    assert answers(opened_like(model, copied)) == answers(model)


def test_loading_maps_features_and_codes_and_outlives_the_folder(tmp_path):
    features, bias, _ = catalogue("biased", 20_000, WIDTH)
    model = softdraw.LogLinear(features, bias=bias, backend="quantized", threads=1, seed=0)
    loaded, data = reloaded(model, tmp_path / "index"), data_folder(tmp_path / "index")
    base = loaded._shared.catalogue.base
    assert mapped_file(loaded.features) == data / "features.npy"
    assert mapped_file(base.bias) == data / "bias.npy"
    assert mapped_file(base.index._codes.signs) == data / "index" / "signs.npy"
    assert mapped_file(base.index._codes.records) == data / "index" / "records.npy"
    assert not loaded.features.flags.writeable
    shutil.rmtree(tmp_path / "index")
    assert answers(loaded) == answers(model)


def test_a_mapped_file_is_indexed_saved_and_loaded_without_a_copy(tmp_path, monkeypatch):
    small_model()  # compiling takes memory too
    monkeypatch.setattr(validate, "_CHUNK_VALUES", 1 << 16)
    features, _, queries = catalogue("peaked", 60_000, 128)
    np.save(tmp_path / "features.npy", features)
    tracemalloc.start()
    try:
        mapped = softdraw.read_vectors(tmp_path / "features.npy").features
        softdraw.LogLinear(mapped, backend="quantized", threads=1, seed=0).save(tmp_path / "index")
        loaded = softdraw.load(tmp_path / "index")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.6 * features.nbytes
    assert np.array_equal(loaded.top(queries, 1).ids[:, 0], (queries @ features.T).argmax(axis=1))


@pytest.mark.parametrize("backend", ["naive", "quantized"])
@pytest.mark.parametrize("n_added", [2, 300])
@pytest.mark.parametrize("step", [1, 2, 50])
def test_a_views_seeded_draws_survive_a_save_after_an_added_item_was_changed(backend, n_added, step, tmp_path):
    features = (np.random.default_rng(0).standard_normal((5000 + n_added, 32)) / 6).astype(np.float32)
    ids = np.arange(len(features))
    model = softdraw.LogLinear(features[:5000], ids=ids[:5000], backend=backend, seed=0)
    model.add(ids[5000:], features[5000:])
    model.update([5000], bias=[1.0])
    model.save(tmp_path / "index")
    views = [one.where(ids[::step]) for one in (model, softdraw.load(tmp_path / "index"))]
    before, after = (view.sample(features[0], 20, seed=[0]).ids for view in views)
    assert np.array_equal(before, after)
    assert len(views[0]) == len(views[1]) == len(ids[::step])
