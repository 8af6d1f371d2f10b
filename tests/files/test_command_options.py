import click
import numpy as np
import pytest
from click.testing import CliRunner

from softdraw._cli.file_options import file_options, query_options
from softdraw._files.options import ReadOptions
from softdraw._files.read import read_id_list, read_queries


@click.command()
@click.argument("path")
@file_options
@query_options()
def command(path, reading, queries):
    vectors = reading.read(path)
    return vectors, queries.path and queries.read(vectors.features.shape[1]), reading.given


def run(*arguments):
    return (
        CliRunner()
        .invoke(command, list(map(str, arguments)), standalone_mode=False, catch_exceptions=False)
        .return_value
    )


def test_flags_reach_the_reader(write, tmp_path):
    np.savez(tmp_path / "q.npz", a=np.zeros((1, 2)), b=np.ones((3, 2)))
    flags = ["--no-header", "--delimiter", "tab", "--id-column", "1", "--vector-columns", "2,3", "--bias-column", "0"]
    path = write("0.5\ta\t1\t2\n1.5\tb\t3\t4\n")
    vectors, queries, given = run(path, *flags, "--queries", tmp_path / "q.npz", "--queries-key", "b")
    assert vectors.ids.tolist() == ["a", "b"]
    assert vectors.features.tolist() == [[1, 2], [3, 4]]
    assert vectors.bias.tolist() == [0.5, 1.5]
    assert queries.features.tolist() == [[1, 1]] * 3
    assert set(given) == {flag for flag in flags if flag.startswith("--")}


def test_messages_name_the_flags(write, tmp_path):
    np.savez(archive := tmp_path / "q.npz", a=np.zeros((1, 3)), b=np.ones((3, 3)))
    path = write("a 1 2\n")
    for arguments, cause in [
        ([archive], "choose with --key"),
        ([path, "--queries", archive], "choose with --queries-key"),
        (
            [path, "--queries", archive, "--queries-key", "a"],
            "q.npz: the queries have width 3, but the model has width 2",
        ),
        ([path, "--queries-key", "a"], "--queries-key needs --queries"),
        ([path, "--header", "--no-header"], "not both"),
        ([archive, "--key", "b", "--ids", write("x\ny\n", "short")], "short: holds 2 ids, but .*q.npz has 3 rows"),
        ([archive, "--key", "b", "--ids", write("x\n\ny\nx\n", "twice")], "line 4: repeats the id 'x' of line 1"),
    ]:
        with pytest.raises(ValueError, match=cause):
            run(*arguments)


@pytest.mark.parametrize("content", ["1 2", "1,2\n", "[1, 2]", "1.0\n2.0\n", "q 1 2\n", "x,y\n1,2\n", "1,0;2,0"])
def test_one_query_in_text(write, content):
    assert run(write("a 1 2\n"), "--queries", write(content, "query"))[1].features.tolist() == [[1, 2]]


def test_queries_may_be_one_vector_or_repeat_an_id(write, tmp_path):
    np.save(tmp_path / "q.npy", np.array([1.0, 2.0]))
    assert read_queries(tmp_path / "q.npy").features.tolist() == [[1, 2]]
    assert read_queries(write("u,1,2\nu,3,4\n")).ids.tolist() == ["u", "u"]
    assert read_queries(write("u 1 2\nu 3 4\n")).features.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("ids.txt", "[PAD]\n007\na, b\x85\n"),
        ("ids.txt", "[PAD] \r\n\r\n007\r\na, b\x85".encode("utf-8-sig")),
        ("ids.csv", 'id\n[PAD]\n007\n"a, b\x85"\n'),
        ("ids.csv", '[PAD]\n007\n"a, b\x85"\n'),
        ("ids.csv", "Clicks\n\ntime;item_id\n1;[PAD]\n2;007\n3;a, b\x85\n"),
        ("ids.csv", ',0\n0,[PAD]\n1,007\n2,"a, b\x85"\n'),
        ("ids", '["[PAD]", "007", "a, b\\u0085"]'),
        ("vocab.json", '{"007": 1, "a, b\\u0085": 2, "[PAD]": 0}'),
    ],
)
def test_id_lists(write, name, content):
    path, ids = write(content, name), ["[PAD]", "007", "a, b\x85"]
    assert read_id_list(path).tolist() == ids
    assert run(write("0.5 1.5\n" * 3, "matrix"), "--ids", path)[0].ids.tolist() == ids


@pytest.mark.parametrize("name", ["ids.txt", "ids.csv", "ids.tsv"])
@pytest.mark.parametrize("ids", [["the", ",", '"'], ["1,000", "2,500", "3,750"]])
def test_a_line_for_each_row_is_an_id_whatever_marks_it_holds(write, name, ids):
    assert run(write("0.5 1.5\n" * 3, "matrix"), "--ids", write("\n".join(ids), name))[0].ids.tolist() == ids


def test_id_lists_keep_repeats_and_integer_types(write, tmp_path):
    np.save(tmp_path / "ids.npy", np.array([2**63 - 1, 5, 5]))
    assert read_id_list(tmp_path / "ids.npy").tolist() == [2**63 - 1, 5, 5]
    options = ReadOptions(of_ids="list", id_column="item_id")
    assert read_id_list(write("user_id,item_id\n1,a\n2,a\n"), options).tolist() == ["a", "a"]
    assert read_id_list(write("")).tolist() == []
    assert read_id_list(write("id,note\nNA,\nDE,\n", "countries.csv")).tolist() == ["NA", "DE"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ids.json", '["a",\n', "line 1: is not valid JSON"),
        ("ids.json", '["a", 1]', "item 1: the id is 1; ids must be all text or all whole numbers"),
        ("ids.json", '{"a": 0, "b": 2}', "every row from 0 once"),
        ("ids.csv", "a,b\nc,d\n", "unclear which column"),
        ("ids.csv", "id,x\na,1\n,2\n", "line 3: the id in column 'id' is empty"),
    ],
)
def test_bad_id_lists(write, refusal, name, content, cause):
    assert cause in refusal(write(content, name), read_id_list)
