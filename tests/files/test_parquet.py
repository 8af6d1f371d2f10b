import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from softdraw import read_vectors
from softdraw._files import parquet
from softdraw._files.read import read_id_list

MATRIX = np.arange(15, dtype=np.float32).reshape(5, 3) / 4
LISTS = MATRIX.tolist()
IDS = ["a", "007", "NA", "é", "e"]


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 2)

    def save(columns, name="table"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        pq.write_table(pa.table(columns), path, row_group_size=3)
        return path

    return save


@pytest.mark.parametrize(
    "columns",
    [
        {"v": pa.array(LISTS, pa.list_(pa.float64())), "year": [1, 2, 3, 4, 5], "tags": [["x"]] * 5},
        {"v": pa.array(LISTS, pa.large_list(pa.float32()))},
        {"v": pa.array(LISTS, pa.list_(pa.float32(), 3))},
        {"v": pa.FixedSizeListArray.from_arrays(MATRIX.astype(np.float16).ravel(), 3)},
        {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX)},
        {"v": [str(row) for row in LISTS]},
        {"e10": MATRIX[:, 2], "e8": MATRIX[:, 0], "e9": MATRIX[:, 1], "__index_level_0__": [5, 6, 7, 8, 9]},
    ],
)
def test_vector_columns_of_every_type(save, columns):
    path = save(columns | {"id": pa.array(IDS).dictionary_encode()})
    vectors = read_vectors(path)
    assert vectors.ids.tolist() == read_id_list(path).tolist() == IDS
    assert np.array_equal(vectors.features, MATRIX)


def test_integer_ids_and_bias_keep_their_precision(save):
    ids, bias = [1, 2, 3, 2**63 - 1, 2**64 - 1], [0.1, -np.inf, 0.2, 0.3, 0.4]
    vectors = read_vectors(save({"sku": pa.array(ids, pa.uint64()), "v": LISTS, "b": bias}), bias_column="b")
    assert vectors.ids.tolist() == ids
    assert vectors.bias.tolist() == bias


def test_a_folder_of_parts(save, write, tmp_path, refusal):
    save({"id": IDS[3:], "v": LISTS[3:]}, "parts/part-10.parquet")
    save({"v": LISTS[:3], "id": IDS[:3]}, "parts/part-2.parquet")
    save({"id": [], "v": []}, "parts/part-1.parquet")
    for name in ("_SUCCESS", ".part-2.parquet.crc", "README.md"):
        write("", f"parts/{name}")
    vectors = read_vectors(folder := tmp_path / "parts")
    assert vectors.ids.tolist() == IDS
    assert np.array_equal(vectors.features, MATRIX)
    for columns, cause in [
        (
            {"id": ["a"], "v": LISTS[:1]},
            "part part-11.parquet, row 0: repeats the id 'a' of part part-2.parquet, row 0",
        ),
        ({"id": ["z"], "w": LISTS[:1]}, "part part-11.parquet: has no columns called 'v'"),
        ({"id": [7], "v": LISTS[:1]}, "ids have different types"),
    ]:
        save(columns, "parts/part-11.parquet")
        assert cause in refusal(folder)
    write("", "parts/part-11.parquet")
    assert "part part-11.parquet: cannot be read as Parquet" in refusal(folder)


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"v": [*LISTS, [1.0]]}, "row 5: column 'v' is ragged (1 values here, 3 in the first row)"),
        ({"v": [*LISTS, [1.0, None, 2.0]]}, "row 5: column 'v' holds a null"),
        ({"v": [*LISTS, None]}, "row 5: column 'v' is null"),
        ({"v": [*LISTS, [1.0, np.nan, 2.0]]}, "row 5: value 2 of 3 is NaN"),
        ({"id": ["a", None], "v": LISTS[:2]}, "row 1: column 'id' is null"),
        ({"id": [1.5, 2.0], "v": LISTS[:2]}, "row 0: the id 1.5 is not a whole number"),
        ({"x": [1.5, None], "y": [1.5, 2.5]}, "row 1: column 'x' is null"),
        ({"u": LISTS, "v": LISTS}, "set vector_columns"),
        ({"id": IDS}, "no column of numbers"),
        ({"v": []}, "holds no rows"),
    ],
)
def test_damage_is_named(save, refusal, columns, cause):
    assert cause in refusal(save(columns))
