"""A model never depends on memory that its caller can still change, and makes no copy that it does not need."""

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
