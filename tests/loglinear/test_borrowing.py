"""A model never depends on memory that its caller can still change, and makes no copy that it does not need."""

import copy
import os
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

import softdraw
from support.models import PATHS, build, catalogue

FEATURES, _, QUERIES = catalogue("peaked", 2000)


def read_only_view(array):
    view = array.view()
    view.flags.writeable = False
    return view


def mapped(array, path, mode):
    np.save(path / "features.npy", array)
    return np.load(path / "features.npy", mmap_mode=mode)


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("wrap", [np.asarray, read_only_view, torch.from_numpy, memoryview, pd.DataFrame])
def test_a_change_to_the_callers_array_does_not_reach_the_model(wrap, backend, tmp_path):
    given = FEATURES.copy()
    model = build(wrap(given), backend)
    due = model.sample(QUERIES, 20, seed=0).ids
    given[7] = 50 * QUERIES[0]
    assert np.array_equal(model.sample(QUERIES, 20, seed=0).ids, due)
    model.save(tmp_path)
    assert np.array_equal(softdraw.load(tmp_path).features, FEATURES)


@pytest.mark.parametrize("kind", [softdraw.LogLinear, softdraw.GumbelMIPS])
def test_training_a_parameter_does_not_reach_the_model(kind):
    embedding = torch.nn.Embedding.from_pretrained(torch.tensor(FEATURES), freeze=False)
    model = kind(embedding.weight, seed=0)
    embedding.weight.sum().backward()
    torch.optim.Adam(embedding.parameters(), lr=1.0).step()
    assert np.array_equal(model.features, FEATURES)


@pytest.mark.parametrize(("mode", "is_borrowed"), [("r", True), ("r+", False), ("c", False)])
def test_only_a_read_only_map_is_borrowed(mode, is_borrowed, tmp_path):
    features = mapped(FEATURES, tmp_path, mode)
    assert np.shares_memory(softdraw.LogLinear(features[5:]).features, features) == is_borrowed
    assert not np.shares_memory(softdraw.LogLinear(features, copy=True).features, features)


def overwrite(path, array):
    """Save in place, a second later: some file systems keep only coarse times."""
    later = path.stat().st_mtime + 1
    np.save(path, array)
    os.utime(path, (later, later))


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("n_rows_left", [len(FEATURES), 3])
def test_every_call_refuses_a_mapped_file_that_was_overwritten(backend, dtype, n_rows_left, tmp_path):
    path = tmp_path / "features.npy"
    np.save(path, FEATURES.astype(dtype))
    model = build(softdraw.read_vectors(path).features, backend)
    view = model.where(np.arange(500))
    model.update(model.ids, bias=np.ones(len(model)))
    overwrite(path, -FEATURES[:n_rows_left].astype(dtype))
    calls = [
        lambda: model.sample(QUERIES[0]),
        lambda: view.log_partition(QUERIES),
        lambda: copy.copy(model).top(QUERIES[0], 3),
        lambda: model.features,
        lambda: model.remove([0]),
        lambda: model.save(tmp_path / "index"),
        lambda: pickle.dumps(model),
        model.compact,
    ]
    for call in calls:
        with pytest.raises(softdraw.SoftdrawError, match=r"features\.npy has been overwritten.*copy=True"):
            call()


def test_the_papers_model_refuses_an_overwritten_file_too(tmp_path):
    model = softdraw.GumbelMIPS(mapped(FEATURES, tmp_path, "r"), n_samples=4, seed=0)
    overwrite(tmp_path / "features.npy", -FEATURES)
    for call in (lambda: model.sample(QUERIES[0]), lambda: model.save(tmp_path / "index")):
        with pytest.raises(softdraw.SoftdrawError, match="has been overwritten"):
            call()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("copies", [None, True])
def test_no_model_is_built_on_a_map_that_is_out_of_date(dtype, copies, tmp_path):
    path = tmp_path / "features.npy"
    np.save(path, FEATURES.astype(dtype))
    read_earlier = softdraw.read_vectors(path).features
    overwrite(path, np.hstack([FEATURES, FEATURES]).astype(dtype))
    with pytest.raises(softdraw.SoftdrawError, match="read it again"):
        softdraw.LogLinear(read_earlier, copy=copies)

    mapped_earlier = np.load(path, mmap_mode="r")
    overwrite(path, FEATURES[:3].astype(dtype))
    with pytest.raises(softdraw.SoftdrawError, match="read it again"):
        softdraw.LogLinear(mapped_earlier, copy=copies)
    assert len(softdraw.LogLinear(softdraw.read_vectors(path).features, copy=copies)) == 3


def test_a_file_is_watched_for_as_long_as_it_is_mapped(tmp_path):
    model = softdraw.LogLinear(mapped(FEATURES, tmp_path, "r"), backend="quantized", seed=0)
    model.add(np.arange(2000, 3500), FEATURES[:1500])  # so many that the index takes them in
    compacted = copy.copy(model)
    compacted.compact()
    overwrite(tmp_path / "features.npy", -FEATURES)
    assert np.array_equal(compacted.features[:2000], FEATURES)
    with pytest.raises(softdraw.SoftdrawError, match="has been overwritten"):
        model.sample(QUERIES[0])


def test_a_mapped_file_may_be_renamed_over_or_deleted(tmp_path):
    model = softdraw.LogLinear(mapped(FEATURES, tmp_path, "r"), seed=0)
    due = model.sample(QUERIES, 20, seed=0).ids
    np.save(tmp_path / "new.npy", -FEATURES[:3])
    (tmp_path / "new.npy").replace(tmp_path / "features.npy")
    assert np.array_equal(model.sample(QUERIES, 20, seed=0).ids, due)
    (tmp_path / "features.npy").unlink()
    assert np.array_equal(model.sample(QUERIES, 20, seed=0).ids, due)


def test_an_array_that_softdraw_made_is_borrowed_and_cannot_be_made_writable():
    features = softdraw.LogLinear(FEATURES).features
    assert np.shares_memory(softdraw.LogLinear(features).features, features)
    with pytest.raises(ValueError, match="WRITEABLE"):
        features.flags.writeable = True


def test_an_array_that_was_lent_is_still_the_callers():
    lent = softdraw.LogLinear(FEATURES, copy=False).features
    assert np.shares_memory(lent, FEATURES)
    assert not np.shares_memory(softdraw.LogLinear(lent).features, FEATURES)


@pytest.mark.parametrize("convert", [np.float64, np.asfortranarray, list, lambda rows: pd.Series(list(rows))])
def test_what_must_be_converted_is_copied_only_once(convert):
    rows = np.random.default_rng(0).standard_normal((8000, 512), dtype=np.float32)
    given = convert(rows)
    softdraw.LogLinear(rows[:9], backend="naive")  # compiling takes memory too
    tracemalloc.start()
    try:
        softdraw.LogLinear(given, backend="naive")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * rows.nbytes
