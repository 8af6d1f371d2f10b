"""Features that float32 would blur are refused, and all others are taken."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import softdraw

UNIFORM = np.random.default_rng(0).random(5000)
SECONDS = 1.7e9 + 600 * UNIFORM
BLURRED = {
    "ten minutes in seconds": SECONDS,
    "whole seconds": SECONDS.astype(np.int64),
    "five years in seconds": 1.6e9 + 1.5e8 * UNIFORM,
    "some dates missing": np.where(np.arange(5000) % 3, 0.0, SECONDS),
    "nearly all dates missing": np.where(np.arange(5000) % 500 == 7, SECONDS, 0.0),
    "recent dates among old ones": np.where(np.arange(5000) % 3, 1.7e9 * UNIFORM, SECONDS),
    "latitudes on one street": 40.7 + 0.002 * UNIFORM,
    "three items": SECONDS[:3],
}
HARMLESS = {
    "years": 1990 + 35 * UNIFORM,
    "a large constant": np.full(5000, 1.7e9 + 0.3),
    "a constant with rounding noise": (0.1 + UNIFORM) - UNIFORM,
    "huge and centred": 1e15 * (UNIFORM - 0.5),
    "heavy tails": np.exp(30 * UNIFORM),
    "exact in float32": SECONDS.astype(np.float32).astype(np.float64),
}


def with_column(column):
    return np.c_[UNIFORM[::-1][: len(column)].astype(column.dtype), column]


@pytest.mark.parametrize("name", BLURRED)
@pytest.mark.parametrize("kind", [softdraw.LogLinear, softdraw.GumbelMIPS])
def test_a_column_that_float32_would_blur_is_refused(kind, name):
    with pytest.raises(softdraw.SoftdrawError, match=r"features column 1 .* centre the column"):
        kind(with_column(BLURRED[name]))


def test_the_centred_column_gives_the_right_distribution():
    model = softdraw.LogLinear((SECONDS - 1.7e9)[:, None])
    found = np.exp(model.log_prob([1 / 60], model.ids, rtol=0).value)
    assert np.abs(found - special.softmax(SECONDS / 60)).sum() / 2 < 1e-6


@pytest.mark.parametrize("name", HARMLESS)
def test_other_columns_are_taken(name):
    features = with_column(HARMLESS[name])
    assert np.array_equal(softdraw.LogLinear(features).features, features.astype(np.float32))


def test_a_new_row_is_judged_beside_the_models_own():
    model = softdraw.LogLinear(SECONDS.astype(np.float32)[:, None])
    for change, item in ((model.add, 5000), (model.update, 0)):
        with pytest.raises(softdraw.SoftdrawError, match="centre the column"):
            change([item], [[1.7e9 + 50]])
    assert model.version == 0


@given(st.integers(1, 40), st.integers(1, 300), st.integers(-6, 1), st.integers(0, 2**32))
def test_ordinary_embeddings_are_never_refused(n_rows, width, exponent, seed):
    features = np.random.default_rng(seed).standard_normal((n_rows + 2, width)) * 10.0**exponent
    model = softdraw.LogLinear(features[:-2])
    model.add([-1, -2], features[-2:])
    assert len(model) == n_rows + 2


@pytest.mark.parametrize("name", ["items.csv", "items.npy", "items.parquet"])
def test_a_file_is_judged_in_the_same_way(name, tmp_path):
    def saved(column):
        table = pd.DataFrame(with_column(column), columns=["x", "y"])
        if name.endswith(".npy"):
            np.save(tmp_path / name, table.to_numpy())
        else:
            getattr(table, f"to_{name.partition('.')[2]}")(tmp_path / name, index=False)
        return tmp_path / name

    with pytest.raises(softdraw.SoftdrawError, match=rf"{name}: the vectors' column 1 .* centre the column"):
        softdraw.read_vectors(saved(SECONDS))
    # In a sorted column the first rows lie close together, but they are no fair sample of it.
    features = softdraw.read_vectors(saved(np.sort(HARMLESS["years"]))).features
    assert np.shares_memory(softdraw.LogLinear(features).features, features)
