import decimal
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from softdraw import read_vectors
from softdraw._files.read import read_id_list
from softdraw._files.tables import arrow

MATRIX = np.arange(15, dtype=np.float32).reshape(5, 3) / 4
LISTS = MATRIX.tolist()
IDS = ["a", "007", "NA", "é", "e"]


SPARK = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def write_ipc(new, table, path):
    with new(path, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as file:
        file.write_table(table, 3)


WRITERS = {
    "Parquet": lambda table, path: pq.write_table(table, path, row_group_size=3),
    "Feather": lambda table, path: write_ipc(pa.ipc.new_file, table, path),
    "Arrow stream": lambda table, path: write_ipc(pa.ipc.new_stream, table, path),
}


@pytest.fixture(params=WRITERS)
def save(request, tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "_BATCH_ROWS", 2)

    def save(columns, name="table"):
        (path := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        WRITERS[request.param](pa.table(columns), path)
        return path

    return save


def dense(values):
    return {"type": 1, "values": values}


def sparse(indices, values, size=3):
    return {"type": 0, "size": size, "indices": indices, "values": values}


@pytest.mark.parametrize(
    "columns",
    [
        {"v": pa.array(LISTS, pa.list_(pa.float64()))},
        {"v": pa.array(LISTS, pa.large_list(pa.float32()))},
        {"v": pa.array(LISTS, pa.list_(pa.float32(), 3))},
        {"v": pa.FixedSizeListArray.from_arrays(MATRIX.astype(np.float16).ravel(), 3)},
        {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(MATRIX)},
        {"v": pa.array([sparse([1, 2], LISTS[0][1:]), *map(dense, LISTS[1:4]), sparse([0, 1, 2], LISTS[4])], SPARK)},
        {"v": [str(row) for row in LISTS]},
        {"e10": MATRIX[:, 2], "e8": MATRIX[:, 0], "e9": MATRIX[:, 1]},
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
        ({"price": [9.5], "v": [[[0.5, 1.5]]]}, "column 'v' may hold the vectors"),
        ({"price": [9.5], "v": [{"data": [0.5, 1.5]}]}, "column 'v' may hold the vectors"),
        ({"price": [9.5], "v": [MATRIX.tobytes()]}, "column 'v' may hold the vectors"),
        ({"size": [[640, 480]], "embedding": ["zczMPQ=="]}, "column 'embedding' may hold the vectors"),
        ({"price": [9.5] * 3, "v": ["oops", "[1, 2]", "[3, 4]"]}, "row 0: value 1 is 'oops'"),
        ({"id": [decimal.Decimal("1.5")], "v": LISTS[:1]}, "row 0: the id 1.5 is not a whole number"),
        ({"v": pa.array([dense(LISTS[0]), sparse([3], [1.0])], SPARK)}, "row 1: column 'v' has an index outside"),
        ({"v": pa.array([sparse([1, 1], [1.0, 2.0])], SPARK)}, "indices that do not increase"),
        ({"v": pa.array([sparse([1], [1.0, 2.0])], SPARK)}, "different numbers of indices and values"),
        ({"v": pa.array([dense(LISTS[0]), sparse([], [], 4)], SPARK)}, "row 1: column 'v' is ragged"),
        ({"v": pa.array([sparse([], [], 2**30)], SPARK)}, "past the limit"),
        ({"v": [[0.5] * 70_000]}, "past the limit"),
    ],
)
def test_damage_is_named(save, refusal, columns, cause):
    assert cause in refusal(save(columns))


def test_a_spark_table_gives_its_vectors_and_not_its_price(save):
    path = save({"id": IDS, "price": [9.5] * 5, "features": pa.array(map(dense, LISTS), SPARK), "tags": [["x"]] * 5})
    with pytest.warns(UserWarning, match="left out of the vector: 'price', 'tags'"):
        assert np.array_equal(read_vectors(path).features, MATRIX)
    assert np.array_equal(read_vectors(path, vector_columns="features").features, MATRIX)


def test_uuids_are_text_and_whole_decimals_are_integers(save):
    one = uuid.UUID(int=2**127 + 5)
    assert read_vectors(save({"id": pa.array([one.bytes], pa.binary(16)), "v": LISTS[:1]})).ids.tolist() == [str(one)]
    assert read_vectors(save({"id": [one], "v": LISTS[:1]})).ids.tolist() == [str(one)]
    whole = pa.array([decimal.Decimal(2**62 + 1)], pa.decimal128(38, 0))
    assert read_vectors(save({"code": whole, "v": LISTS[:1]})).ids.tolist() == [2**62 + 1]


@pytest.mark.parametrize(("name", "texts", "ids"), [("id", "5 6", [5, 6]), ("_id", "007 a%2Fb", ["007", "a/b"])])
def test_a_partition_may_be_the_id(save, tmp_path, name, texts, ids):
    for text, row in zip(texts.split(), LISTS, strict=False):
        save({"v": [row]}, f"parts/{name}={text}/part-0")
    vectors = read_vectors(tmp_path / "parts")
    assert vectors.ids.tolist() == ids
    assert np.array_equal(vectors.features, MATRIX[:2])


def test_other_partitions_and_later_notes_are_named(save, tmp_path):
    save({"x": [0.5, 1.5], "y": [2.5, 3.5]}, "parts/lang=de/year=1999/part-0")
    save({"x": [4.5], "y": [5.5], "note": ["new"]}, "elsewhere/year=2000/part-0")
    (tmp_path / "parts/lang=en").symlink_to(tmp_path / "elsewhere")
    with pytest.warns(UserWarning, match=r"'lang', 'year'|'note', which the first rows lack") as caught:
        vectors = read_vectors(tmp_path / "parts")
    assert len(caught) == 2
    assert vectors.features.tolist() == [[0.5, 2.5], [1.5, 3.5], [4.5, 5.5]]
    assert vectors.ids.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ("_delta_log/0.json", "is a Delta Lake table"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_temporary/0/part-1", "has not finished"),
        ("part-1", "not partitioned by the same columns"),
        ("id=__HIVE_DEFAULT_PARTITION__/part-1", "column 'id' is null"),
    ],
)
def test_a_folder_that_cannot_be_read_whole_is_refused(save, tmp_path, refusal, other, cause):
    save({"v": LISTS[:1]}, "parts/id=5/part-0")
    save({"v": LISTS[:1]}, f"parts/{other}")
    assert cause in refusal(tmp_path / "parts")


def test_a_cut_file_is_refused(save, write, refusal):
    whole = save({"id": IDS, "v": LISTS}).read_bytes()
    for length in range(9, len(whole) - 8, 97):
        assert refusal(write(whole[:length], "cut"))
