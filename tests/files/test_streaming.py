"""Queries and pairs of ids, read a batch at a time."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from softdraw._base import validate
from softdraw._cli.file_options import QueryOptions
from softdraw._files.options import ReadOptions
from softdraw._files.tables.pairs import read_id_pairs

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


@pytest.mark.parametrize(
    ("content", "warning", "n_pairs"), [("who,film\n1,2\n", "for a header", 1), ("ann,tea\nbob,jam\n", "for ids", 2)]
)
def test_a_doubtful_header_above_pairs_is_named(write, content, warning, n_pairs):
    with pytest.warns(UserWarning, match=f"line 1: took .* {warning}"):
        assert len(pairs(write(content, "pairs.csv"))) == n_pairs


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("who,what,rating\n1,2,5\n", "has 3 columns"),
        ("1,2\n3,4,5\n", "line 2: does not have exactly two cells"),
        ("1,2\n3,\n", "line 2: does not have exactly two cells"),
        ('{"user": 1, "item": null}', "line 1: is not a pair of ids"),
    ],
)
def test_faulty_pairs_are_named(write, refusal, content, cause):
    assert cause in refusal(write(content, "pairs"), pairs)


@pytest.mark.parametrize(
    "text",
    [
        "when,item_id,user_id\n2024-01-01,7,a\n,8,b\n",
        "Seen, by week\n\n# exported\nwhen;User;Item\n1;a;7\n# later\n2;b;8\n",
        '{"user": "a", "when": 1.5, "item": 7}\n{"user": "b", "item": 8}\n',
    ],
)
def test_pairs_are_found_by_name_among_other_columns_and_below_a_title(text, tmp_path):
    (tmp_path / "seen.txt").write_text(text)
    with pytest.warns(UserWarning, match="did not use 'when'"):
        ((queries, items),) = read_id_pairs(tmp_path / "seen.txt")
    assert (queries.tolist(), items.tolist()) == (["a", "b"], ["7", "8"])
