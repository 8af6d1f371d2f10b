"""A column of vectors from pandas, polars or Arrow stands wherever an array does."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import softdraw
from softdraw._base import validate

MATRIX = np.arange(15, dtype=np.float32).reshape(5, 3) / 4
LISTS = MATRIX.tolist()
COLUMNS = {
    "pandas arrays": pd.Series(list(MATRIX), index=[9, 8, 7, 6, 5]),
    "pandas lists": pd.Series(LISTS),
    "pandas on Arrow": pd.Series(LISTS, dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
    "pandas nullable floats": pd.DataFrame(MATRIX).astype("Float32"),
    "pandas frame of one column": pd.DataFrame({"v": LISTS}),
    "polars lists": pl.Series(LISTS),
    "polars arrays": pl.Series(LISTS, dtype=pl.Array(pl.Float32, 3)),
    "Arrow slice": pa.array([[9.0], *LISTS])[1:],
    "Arrow chunks": pa.chunked_array([LISTS[:2], LISTS[2:]], pa.list_(pa.float32(), 3)),
    "Arrow tensors": pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(validate, "_CHUNK_VALUES", 100)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_serves_as_features_and_as_queries(name):
    assert np.array_equal(validate.as_features(COLUMNS[name]), MATRIX)
    assert np.array_equal(validate.as_queries(COLUMNS[name], 3)[0], MATRIX)


def test_a_model_takes_columns():
    model = softdraw.LogLinear(COLUMNS["pandas arrays"], backend="naive")
    assert np.allclose(
        model.log_partition(COLUMNS["polars lists"]).value, np.log(np.exp(MATRIX @ MATRIX.T).sum(axis=1))
    )


def test_whole_numbers_in_the_first_rows_do_not_round_the_rest():
    rows = [[1, 2, 3]] * 4 + [[0.5, 0.25, 1]]
    assert validate.as_real(pd.Series(rows), "theta").tolist() == rows


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        (pd.Series([*LISTS, [1.0]]), r"row 5 has shape \(1,\), but row 0 has \(3,\)"),
        (pd.Series([*LISTS[:4], [1.0]]), r"row 4 has shape \(1,\)"),
        (pd.Series([None, *LISTS]), "row 0 is None"),
        (pl.Series([*LISTS, None]), "row 5 is None"),
        (pa.array([*LISTS, [1.0, None, 2.0]]), "row 5 holds NaN"),
        (pd.DataFrame([[1.0, 2.0], [3.0, None]], dtype="Float64"), "row 1 (is .*<NA>|holds NaN)"),
        (pd.Series([["0.5", "1"]]), "must hold real numbers, but row 0"),
    ],
)
def test_a_faulty_row_is_named(column, cause):
    with pytest.raises(softdraw.SoftdrawError, match=cause):
        validate.as_features(column)
