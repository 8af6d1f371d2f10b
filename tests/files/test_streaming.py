"""Queries and pairs of ids, read a batch at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from softdraw._cli.file_options import QueryOptions
from softdraw._files.options import ReadOptions
from softdraw._files.pairs import read_id_pairs

MATRIX = np.arange(21, dtype=np.float32).reshape(7, 3) / 4


def batches(path, width=3, size=3):
    return QueryOptions(str(path), ReadOptions(queries=True, flag_prefix="--queries-")).batches(width, size)


def pairs(path):
    return [pair for first, second in read_id_pairs(path) for pair in zip(first.tolist(), second.tolist(), strict=True)]


def test_batches_have_the_size_asked_for(tmp_path):
    (folder := tmp_path / "parts").mkdir()
    for name, rows in [("a", MATRIX[:2]), ("b", MATRIX[2:])]:
        pq.write_table(pa.table({"v": rows.tolist()}), folder / f"{name}.parquet")
    np.save(tmp_path / "q.npy", MATRIX)
    for path in (folder, tmp_path / "q.npy"):
        found = list(batches(path))
        assert [batch.ids.tolist() for batch in found] == [[0, 1, 2], [3, 4, 5], [6]]
        assert np.array_equal(np.concatenate([batch.features for batch in found]), MATRIX)
        with pytest.raises(ValueError, match="have width 3, but the model has width 4"):
            next(batches(path, 4))


@pytest.mark.parametrize(
    "content",
    [
        "u1,007\nu1,8\n",
        "user_id\titem_id\nu1\t007\nu1\t8\n",
        "item;query\n007;u1\n8;u1\n",
        '{"user": "u1", "item": "007"}\n{"item": 8, "user": "u1"}\n',
        '["u1", "007"]\n["u1", 8]\n',
    ],
)
def test_pairs_in_text_stay_as_typed(write, content):
    assert pairs(write(content, "pairs")) == [("u1", "007"), ("u1", "8")]


def test_pairs_in_typed_formats(tmp_path):
    table = pa.table({"user": ["a", "b"], "item": [7, 8]})
    pq.write_table(table, tmp_path / "parquet")
    with pa.ipc.new_file(tmp_path / "arrow", table.schema) as file:
        file.write(table)
    assert pairs(tmp_path / "parquet") == pairs(tmp_path / "arrow") == [("a", 7), ("b", 8)]
