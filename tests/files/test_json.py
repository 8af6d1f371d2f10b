"""Plain JSON: a mapping from ids to vectors, or a list of records."""

import gzip
import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softdraw import read_vectors
from softdraw._files import limits, lines
from softdraw._files.options import ReadOptions
from softdraw._files.read import read_batches
from softdraw._files.tables import json_stream

MAPPING = {"007": [0.5, 1], "é": [2, -1e-3]}
RECORDS = [{"id": one, "embedding": vector} for one, vector in MAPPING.items()]


@pytest.mark.parametrize("name", ["items.json", "items"])
@pytest.mark.parametrize(
    "content", [MAPPING, RECORDS, [{"id": one, "x": x, "y": y} for one, (x, y) in MAPPING.items()]]
)
@pytest.mark.parametrize(
    "save",
    [
        json.dumps,
        lambda content: json.dumps(content, indent=2, ensure_ascii=False).replace("\n", "\r\n").encode("utf-8-sig"),
        lambda content: gzip.compress(json.dumps(content, separators=(",", ":")).encode()),
    ],
)
def test_a_mapping_or_a_list_of_records(write, name, content, save):
    vectors = read_vectors(write(save(content), name))
    assert vectors.ids.tolist() == list(MAPPING)
    assert np.array_equal(vectors.features, np.float32(list(MAPPING.values())))


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ({"a": [0.5, 1.5]}, ["a"]),
        ({"id": [0.5, 1.5], "vector": [0.5, 1.5]}, ["id", "vector"]),
        ({"id": "a", "v": [0.5, 1.5]}, ["a"]),
        ({"embedding": [0.5, 1.5]}, [0]),
        ([[0.5, 1.5], [0.5, 1.5]], [0, 1]),
        ([{"id": 7.0, "v": [0.5, 1.5]}, {"id": 8, "v": [0.5, 1.5]}], [7, 8]),
    ],
)
def test_one_record_is_told_from_a_mapping(write, content, ids):
    vectors = read_vectors(write(json.dumps(content, indent=1), "items.json"))
    assert vectors.ids.tolist() == ids
    assert vectors.features.tolist() == [[0.5, 1.5]] * len(ids)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": [0.5], "b": null}', "record 2: the key 'b' has no list as its value"),
        ('{"a": [0.5], "b": "oops"}', "record 2: the key 'b' has no list as its value"),
        ('{"d0": {"a": 0.5}, "d1": {"a": 1.5}}', "JSON must be a list of records"),
        ('{"id": [1, 2], "x": [0.5, 1.5]}', "the key 'id' seems to be a column"),
        ('{"a": [0.5], "b": [0.5, 1]}', "record 2: the field 'vector' has 2 values, not 1"),
        ('{"a": ["0.5"]}', "record 1: the field 'vector' holds \"0.5\", not a number"),
        ('// saved\n{"a": [0.5]}', "line 1: is not valid JSON (Expecting value: '// saved')"),
        ('{"a": [0.5], "a": [1.5]}', "record 2: repeats the id 'a' of record 1"),
        ('{"a": [0.5],\n "b": [NaN]}', "record 2: value 1 of 1 is NaN"),
        ('{"a": [0.5],\n "b": [1.5]', "line 2: is not valid JSON (Expecting ',', not the end of the file)"),
        ('[{"v": [0.5]},\n]', "line 2: is not valid JSON (a comma follows the last entry)"),
        ('[{"v": [0.5]}]\n[{"v": [0.5]}]', "line 2: is not valid JSON (more follows"),
        ("[]", "holds no rows"),
        ("{}", "holds no rows"),
        ("", "is empty"),
        pytest.param(json.dumps({"a": [1] * 70_000}), "past the limit", id="wide"),
        pytest.param(json.dumps({"a" * 70_000: [1]}), "the id is past the limit", id="long id"),
        pytest.param("[" * 100_000, "is not valid JSON", id="deep"),
    ],
)
def test_damage_is_named(write, refusal, content, cause):
    assert cause in refusal(write(content, "items.json"))


@pytest.fixture
def small_reads(monkeypatch):
    monkeypatch.setattr(lines, "_CHUNK_LENGTH", 1000)
    monkeypatch.setattr(json_stream, "_LEAST_READ", 1000)
    monkeypatch.setattr(limits, "MAX_LINE_LENGTH", 10_000)


def test_the_limit_is_on_a_record_and_not_on_the_line(write, refusal, small_reads):
    assert len(read_vectors(write(json.dumps({f"w{row}": [0.5] for row in range(2000)}))).ids) == 2000
    # The end is not even text, so this shows that the refusal comes before it is read.
    assert "a record is past the limit" in refusal(write(b'{"a": [' + b"1, " * 100_000 + b"\xff"))


@pytest.mark.parametrize("as_mapping", [True, False])
def test_only_a_batch_is_held(write, small_reads, as_mapping):
    rows = {f"w{row}": [1] * 256 for row in range(3000)}
    path = write(json.dumps(rows if as_mapping else [{"id": one, "v": vector} for one, vector in rows.items()]))
    tracemalloc.start()
    try:
        assert sum(len(batch.ids) for batch in read_batches(path, ReadOptions(queries=True))) == 3000
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size
    finally:
        tracemalloc.stop()


@given(
    ids=st.lists(st.text(min_size=1, max_size=30), min_size=2, max_size=4, unique=True),
    value=st.floats(width=32, allow_nan=False, allow_infinity=False),
    length=st.integers(1, 40),
    indent=st.sampled_from([None, 1]),
    as_mapping=st.booleans(),
)
def test_the_result_does_not_depend_on_where_the_text_is_cut(tmp_path_factory, ids, value, length, indent, as_mapping):
    content = {one: [value, 1.5] for one in ids} if as_mapping else [{"id": one, "x": value, "y": 1.5} for one in ids]
    (path := tmp_path_factory.getbasetemp() / "cut.json").write_text(json.dumps(content, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_CHUNK_LENGTH", length)
        patch.setattr(json_stream, "_LEAST_READ", length)
        vectors = read_vectors(path)
    assert vectors.ids.tolist() == ids
    assert vectors.features.tolist() == [[value, 1.5]] * len(ids)
