"""Queries, read a batch at a time."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from softdraw._base import validate
from softdraw._cli.file_options import QueryOptions
from softdraw._files.options import ReadOptions

MATRIX = np.arange(21, dtype=np.float32).reshape(7, 3) / 4


def batches(path, width=3, size=3):
    return QueryOptions(str(path), ReadOptions(queries=True, flag_prefix="--queries-")).batches(width, size)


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


@pytest.mark.parametrize("name", ["q.csv", "q.jsonl", "q.npy"])
def test_a_job_holds_only_a_batch(tmp_path, monkeypatch, name):
    monkeypatch.setattr(validate, "_CHUNK_VALUES", 1 << 16)
    n_rows, width, path = 3000, 256, tmp_path / name
    np.save(tmp_path / "q.npy", np.ones((n_rows, width), np.float32))
    if name != "q.npy":
        path.write_text(("{}\n" if name == "q.csv" else '{{"v": [{}]}}\n').format(",".join("1" * width)) * n_rows)
    stream, held = batches(path, width, 100), []
    next(stream)
    tracemalloc.start()
    try:
        for batch in stream:
            held.append(tracemalloc.get_traced_memory()[0])
            assert batch.features.all()
    finally:
        tracemalloc.stop()
    assert len(held) == 29
    assert max(held) < 4 * n_rows * width / 2


@pytest.mark.parametrize(
    ("content", "ids"),
    [(",x,y\n0,1,2\n1,3,4\n", [0, 1]), ("id,x,y\n u ,1,2\n v,3,4\n", ["u", "v"]), ("1.0\n2.0\n", [0])],
)
def test_batches_have_the_ids_of_a_whole_read(write, content, ids):
    assert [batch.ids.tolist() for batch in batches(write(content, "q.csv"), 2)] == [ids]
