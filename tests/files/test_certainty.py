"""A reading that decides an id, a vector, a bias or whether a row exists is certain, or an error names the option."""

import io
import json
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

from softdraw import LogLinear, SoftdrawError, read_vectors

MATRIX = np.float32([[0.5, -1.25], [1.5, 2.25], [0.25, 3.5]])
BIAS = [0.0, -np.inf, 0.5]
IDS = ["a", "b", "c"]


def write_feather(frame, path):
    table = pa.Table.from_pandas(frame)
    with pa.ipc.new_file(path, table.schema) as file:
        file.write_table(table, 2)


FRAME_WRITERS = {"parquet": pd.DataFrame.to_parquet, "feather": write_feather}


def frame(**more):
    return pd.DataFrame({**more, "d0": MATRIX[:, 0], "d1": MATRIX[:, 1]})


def assert_read(vectors, ids, bias=None):
    assert vectors.ids.tolist() == ids
    assert np.array_equal(vectors.features, MATRIX)
    assert (None if vectors.bias is None else vectors.bias.tolist()) == bias


@pytest.fixture
def npz(tmp_path):
    def npz(**arrays):
        np.savez(tmp_path / "arrays.npz", **arrays)
        return tmp_path / "arrays.npz"

    return npz


@pytest.mark.parametrize("suffix", FRAME_WRITERS)
@pytest.mark.parametrize("name", ["item_id", "movie", None])
@pytest.mark.parametrize("index", [pd.RangeIndex(1, 4), pd.RangeIndex(30, 0, -10), pd.Index([5, 9, 7])])
def test_pandas_index_gives_the_ids_even_if_only_its_range_is_kept(tmp_path, suffix, name, index):
    FRAME_WRITERS[suffix](frame().set_axis(index.rename(name)), path := tmp_path / f"items.{suffix}")
    assert_read(read_vectors(path), index.tolist())
    assert_read(read_vectors(path, id_column=False), [0, 1, 2])


def test_each_part_has_its_own_range(tmp_path):
    items = frame(item_id=[1, 2, 3]).set_index("item_id")
    for name, whole, ids in [("named", items, [1, 2, 3]), ("counted", frame(), [0, 1, 2])]:
        (folder := tmp_path / name).mkdir()
        whole.iloc[:2].to_parquet(folder / "part-0.parquet")
        whole.iloc[2:].to_parquet(folder / "part-1.parquet")
        assert_read(read_vectors(folder), ids)


@pytest.mark.parametrize("rows", [[0, 2], [0, 1, 2, 0]])
def test_a_range_that_no_longer_fits_its_table_is_refused(tmp_path, refusal, rows):
    table = pa.Table.from_pandas(frame().set_axis(pd.RangeIndex(1, 4, name="item_id")))
    pq.write_table(table.take(rows), tmp_path / "items.parquet")
    assert "a range of another length than the table, so it is lost; set id_column" in refusal(
        tmp_path / "items.parquet"
    )


BIAS_WRITERS = {
    "npz": lambda path, name: np.savez(path, vectors=MATRIX, **{name: BIAS}),
    "column.npz": lambda path, name: np.savez(path, vectors=MATRIX, **{name: np.array(BIAS)[:, None]}),
    "safetensors": lambda path, name: save_file({"weight": MATRIX, name: np.float32(BIAS)}, path),
    "parquet": lambda path, name: pq.write_table(pa.table({"v": MATRIX.tolist(), name: BIAS}), path),
    "csv": lambda path, name: frame(**{name: BIAS}).to_csv(path, index=False),
}


@pytest.mark.parametrize("suffix", BIAS_WRITERS)
@pytest.mark.parametrize("name", ["bias", "Bias", "item_biases"])
def test_a_bias_beside_the_vectors_is_used(tmp_path, suffix, name):
    BIAS_WRITERS[suffix](path := tmp_path / f"items.{suffix}", name)
    vectors = read_vectors(path)
    assert_read(vectors, [0, 1, 2], BIAS)
    assert set(LogLinear(vectors.features, bias=vectors.bias).sample([0, 0], 200, seed=0).ids) == {0, 2}
    assert_read(read_vectors(path, bias_column=False), [0, 1, 2])


@pytest.mark.parametrize("suffix", BIAS_WRITERS)
def test_a_bias_of_something_else_needs_the_option(tmp_path, refusal, suffix):
    BIAS_WRITERS[suffix](path := tmp_path / f"items.{suffix}", "position_bias")
    assert "set bias_column, or bias_column=False" in refusal(path)
    assert_read(read_vectors(path, bias_column="position_bias"), [0, 1, 2], BIAS)


def test_each_matrix_takes_only_its_own_ids_and_bias(npz):
    users = {"user_factors": -MATRIX, "user_ids": [7, 8, 9], "user_bias": [1.0, 2.0, 3.0]}
    assert_read(read_vectors(npz(item_factors=MATRIX, **users), "item_factors"), [0, 1, 2])
    path = npz(item_factors=MATRIX, item_ids=[4, 5, 6], item_bias=BIAS, **users)
    assert_read(read_vectors(path, "item_factors"), [4, 5, 6], BIAS)
    layers = {"wte.weight": -MATRIX, "head.weight": MATRIX, "head.bias": BIAS}
    assert_read(read_vectors(npz(**layers), "head.weight"), [0, 1, 2], BIAS)
    assert read_vectors(npz(**layers), "wte.weight").bias is None


@pytest.mark.parametrize("others", [{"user_ids": [7, 8, 9]}, {"ids": [7, 8, 9], "user_factors": -MATRIX}])
def test_ids_that_may_be_the_users_need_the_option(npz, refusal, others):
    path = npz(item_factors=MATRIX, **others)
    assert "set id_column, or id_column=False" in refusal(path, key="item_factors")
    assert_read(read_vectors(path, "item_factors", id_column=False), [0, 1, 2])


def saved_text(matrix, **options):
    np.savetxt(file := io.StringIO(), matrix, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "ids", "features"),
    [
        (saved_text(np.c_[[17, 42, 5], MATRIX]), ["17", "42", "5"], MATRIX),
        (saved_text(np.c_[[17, 42], MATRIX[:2]], delimiter=","), ["17", "42"], MATRIX[:2]),
        ("17,3,-7\n42,100,8\n5,-1,0\n", ["17", "42", "5"], [[3, -7], [100, 8], [-1, 0]]),
        ("1,3,-7\n5,100,8\n", ["1", "5"], [[3, -7], [100, 8]]),
        ("0.5,-1.25,17\n1.5,2.25,42\n0.25,3.5,5\n", ["17", "42", "5"], MATRIX),
        ("1001,3,-7\n2002,100,8\n", ["1001", "2002"], [[3, -7], [100, 8]]),
        ("x,y,code\n0.5,-1.25,17\n1.5,2.25,42\n0.25,3.5,5\n", ["17", "42", "5"], MATRIX),
        ("d0,d1,code\n0.5,-1.25,17\n1.5,2.25,42\n0.25,3.5,5\n", ["17", "42", "5"], MATRIX),
        ("code,x,y\n17.0,0.5,-1.25\n42.0,1.5,2.25\n5.0,0.25,3.5\n", ["17", "42", "5"], MATRIX),
        ("code,a,b\n17,3,-7\n42,100,8\n5,-1,0\n", ["17", "42", "5"], [[3, -7], [100, 8], [-1, 0]]),
    ],
)
def test_whole_numbers_that_may_be_ids_need_the_option(write, refusal, content, ids, features):
    path = write(content, "table.txt")
    message = refusal(path)
    assert "may be ids or values; set id_column" in message
    vectors = read_vectors(path, id_column="code" if "code" in content else -1 if "to -1" in message else 0)
    assert vectors.ids.tolist() == ids
    assert np.array_equal(vectors.features, features)


@pytest.mark.parametrize("name", ["isbn", "item_id"])
@pytest.mark.parametrize("ending", ["", ".0"])
def test_a_named_id_is_no_value_wherever_it_stands(write, name, ending):
    ids = ["9780306406157", "9780140449136", "9780262033848"]
    rows = "".join(f"{x},{y},{one}{ending}\n" for (x, y), one in zip(MATRIX, ids, strict=True))
    assert_read(read_vectors(write(f"x,y,{name}\n{rows}", "table.csv")), ids)


def test_ids_that_are_not_all_whole_stay_as_typed(write):
    path = write("id,x\n1.0,0.5\n1.5,0.5\n1.23E+11,0.5\n", "table.csv")
    assert read_vectors(path).ids.tolist() == ["1.0", "1.5", "1.23E+11"]


@pytest.mark.parametrize(
    ("content", "cause", "options", "features"),
    [
        ("id,x,y,ean\na,0.5,1.5,9780306406157\n", "codes or values", {"vector_columns": "x,y"}, [[0.5, 1.5]]),
        ("id,d0,d1,d3\na,1,2,3\n", "have gaps", {"vector_columns": "d*"}, [[1, 2, 3]]),
        ('id,price,v\na,9.5,"{1:0.5,3:2}/5"\n', "'v' may hold the vectors", {"vector_columns": "price"}, [[9.5]]),
        ("0,1\n0.5,1.5\n2.5,3.5\n4.5,5.5\n", "names or values", {"header": True}, [[0.5, 1.5], [2.5, 3.5], [4.5, 5.5]]),
        ("left,right\nx,y\n0.5,1.5\n", "the header or a damaged row", {"header": True}, [[0.5, 1.5]]),
        ("shop,7,x,y\na,0.5,1.5,2.5\n", "the header or a damaged row", {"header": True}, [[0.5, 1.5, 2.5]]),
    ],
)
def test_a_doubt_is_an_error_and_not_a_warning(write, refusal, content, cause, options, features):
    message = refusal(path := write(content, "table.csv"))
    assert cause in message
    assert f"set {next(iter(options))}" in message
    assert read_vectors(path, **options).features.tolist() == features


@pytest.mark.parametrize("name", ["table.csv", "table.txt"])
@pytest.mark.parametrize("header", ["", "id,v\n", "id,embedding\n"])
@pytest.mark.parametrize("delimiter", ",\t")
def test_a_sparse_vector_is_never_read_as_something_else(write, refusal, name, header, delimiter):
    quote = '"' * (delimiter == ",")
    rows = "".join(f"{one}{delimiter}{quote}{{1:0.5,3:2}}/5{quote}\n" for one in IDS)
    assert "is a sparse vector" in refusal(write(header.replace(",", delimiter) + rows, name))


def test_a_damaged_row_is_not_skipped_as_units(write, refusal):
    assert "line 2: column 'y' is empty" in refusal(write("id,x,y,z\n,7,,\na,0.5,1.5,2.5\n", "table.csv"))


@pytest.mark.parametrize("late", [{"d2": 0.5}, {"bias": -np.inf}, {"id": "z"}])
def test_a_column_that_only_later_rows_have_is_refused(tmp_path, write, refusal, late):
    (folder := tmp_path / "parts").mkdir()
    frame().to_parquet(folder / "part-0.parquet")
    frame().assign(**late).to_parquet(folder / "part-1.parquet")
    lines = '{"d0": 0.5, "d1": 1.5}\n' * 50 + json.dumps({"d0": 0.5, "d1": 1.5} | late)
    for path, place, n_rows in [(folder, "part part-1.parquet", 6), (write(lines, "rows.jsonl"), "line 51", 51)]:
        assert f"{place}: has {next(iter(late))!r}" in refusal(path)
        settled = read_vectors(path, vector_columns="d0,d1", id_column=False, bias_column=False)
        assert settled.features.shape == (n_rows, 2)


def test_a_part_in_another_format_is_not_skipped(tmp_path, refusal):
    frame().to_csv(tmp_path / "part-1.csv")
    assert "neither Parquet nor Arrow: 'part-1.csv'; name one file, or join the parts" in refusal(tmp_path)
    frame().to_parquet(tmp_path / "part-0.parquet")
    assert "neither Parquet nor Arrow: 'part-1.csv'; they may hold rows" in refusal(tmp_path)


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(IDS), pl.String])
@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream", "write_parquet"])
def test_polars_ids_of_every_kind(tmp_path, kind, writer):
    getattr(pl.DataFrame({"id": pl.Series(IDS, dtype=kind), "v": MATRIX}), writer)(tmp_path / "items")
    assert_read(read_vectors(tmp_path / "items"), IDS)


def test_a_zipped_table_is_called_one(tmp_path, refusal):
    with zipfile.ZipFile(tmp_path / "items.zip", "w") as archive:
        archive.writestr("items.csv", "id,x\na,1\n")
    assert refusal(tmp_path / "items.zip").endswith(": is a zip archive; unzip it and read 'items.csv'")


def test_a_missing_integer_id_is_called_missing(tmp_path, npz, refusal):
    items = frame(id=pd.array([1, None, 3], "Int64"))
    items.to_parquet(tmp_path / "items.parquet")
    items.to_csv(tmp_path / "items.csv", index=False)
    assert "row 1: column 'id' is null" in refusal(tmp_path / "items.parquet")
    assert "line 3: the id in column 'id' is empty" in refusal(tmp_path / "items.csv")
    assert "key 'ids', row 1: the id is missing" in refusal(npz(x=MATRIX, ids=items["id"].to_numpy(float)))


def test_features_are_read_only_and_a_model_borrows_them(write):
    features = read_vectors(write("a 0.5 1.5\n")).features
    assert not features.flags.writeable
    assert np.shares_memory(LogLinear(features).features, features)


def test_unused_arrays_with_a_value_for_each_row_are_accounted_for(tmp_path):
    path = tmp_path / "factors.npz"
    np.savez(path, X=np.eye(3), movies=[7, 8, 9], bi=[0.5, 0, 0])
    with pytest.raises(SoftdrawError, match="'movies' may be the ids of 'X'; set id_column"):
        read_vectors(path)
    with pytest.warns(UserWarning, match="did not use 'bi'; for a bias, set bias_column"):
        assert read_vectors(path, id_column="movies").ids.tolist() == [7, 8, 9]
    np.savez(path, X=np.eye(3), itembias=[0.5, 0, 0])
    assert read_vectors(path).bias.tolist() == [0.5, 0, 0]


@pytest.mark.parametrize("header", ["sku,brand_id", "user,segment_id"])
def test_another_things_id_does_not_displace_the_rows_own(header, write):
    with pytest.raises(SoftdrawError, match="may hold the ids; set id_column"):
        read_vectors(write(f"{header},f0,f1\n7,1,0.5,1.5\n8,2,0.5,2.5\n", "items.csv"))


def test_a_warning_names_the_ids_and_an_index_that_was_passed_over(tmp_path):
    table = pd.DataFrame({"embedding": [[0.5], [1.5], [2.5]], "title": list("abc")}, index=[101, 205, 310])
    table.to_parquet(tmp_path / "items.parquet")
    with pytest.warns(UserWarning, match="left out of the vector: '__index_level_0__'.*the ids are 'title'"):
        read_vectors(tmp_path / "items.parquet")


def test_a_bias_stored_as_text_is_not_dropped(write):
    with pytest.raises(SoftdrawError, match="'bias' holds its numbers as text"):
        read_vectors(write('{"id": "a", "vector": [0.5], "bias": "-1.5"}\n', "items.jsonl"))
