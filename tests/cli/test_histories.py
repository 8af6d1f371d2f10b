"""The layouts of --exclude-pairs, and how ids are matched across files."""

import json
import os
import threading
import tracemalloc
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.json as arrow_json
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softdraw
from cli.running import column, records, refusal, run
from softdraw._cli import query_options
from softdraw._cli.output import write_rows
from softdraw._files.options import ReadOptions
from softdraw._files.read import read_pairs

JOB = "sample items.csv --queries users.csv --slate -n 4 --short pad"
# Users and items share their ids, so that reading the columns backwards gives another answer and no error.
SEEN = {"0": set(), "1": {"2", "3"}, "2": {"0"}, "3": set()}
SERIES = ",0\n1,2\n1,3\n2,0\n"
ONE_PAIR = "user_id,item_id\n1,2\n"


@pytest.fixture(autouse=True)
def shop(in_user_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(query_options, "_QUERIES_A_BATCH", 2)
    for name in ("items.csv", "users.csv"):
        Path(name).write_text("id,x\n0,0.5\n1,0.5\n2,0.5\n3,0.5\n")


def left_out(flags, job=JOB):
    """Return the items that each user is not served."""
    rows = records(f"{job} {flags}")
    return {user: set(SEEN) - {str(row["id"]) for row in rows if str(row["query"]) == user} for user in SEEN}


def pairs_file(content, name="seen.txt"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return f"--exclude-pairs {name}"


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


NAMED = {
    "no header": "1,2\n1,3\n2,0\n",
    "blanks": "1 2\n1 3\n2 0\n",
    "items first": "item_id,visitor_id\n2,1\n3,1\n0,2\n",
    "one name": "recipe_id;user\n2;1\n3;1\n0;2\n",
    "floats": "user_id,item_id\n1.0,2.0\n1.0,3.0\n2.0,0.0\n",
    "some floats": "user_id,item_id\n1,2.0\n1.00,3\n2,0\n",
    "savetxt": "".join(f"{user:.18e} {item:.18e}\n" for user, item in [(1, 2), (1, 3), (2, 0)]),
    "exponents": "1E+00\t2E+00\n1E+00\t3.0E+00\n2E+00\t0\n",
    "zeros in front of the queries": "001,2\n01,3\n2,0\n",
    "a title and no header": "Seen\n1,2\n1,3\n2,0\n",
    "pandas' header": "0,1\n1,2\n1,3\n2,0\n",
    "pandas' index": ",0,1\n0,1,2\n1,1,3\n2,2,0\n",
    "index and names": ",user,item\n0,1,2\n1,1,3\n2,2,0\n",
    "MovieLens CSV": "userId,movieId,rating,timestamp\n1,2,3.5,9783\n1,3,4.0,9784\n2,0,1.0,9785\n",
    "RecBole": "user_id:token\titem_id:token\trating:float\n1\t2\t5\n1\t3\t4\n2\t0\t1\n",
    "RecBole sequences": "user_id:token\titem_id_list:token_seq\n1\t2 3\n2\t0\n",
    "goodbooks": "user_id,book_id,rating\n1,2,5\n1,3,4\n2,0,1\n",
    "Amazon CSV": "user_id,parent_asin,rating,timestamp\n1,2,5.0,9\n1,3,4.0,9\n2,0,1.0,9\n",
    "Amazon JSON": json_lines(
        {"reviewerID": "1", "asin": "2", "reviewerName": "ann", "helpful": [0, 0], "overall": 5.0},
        {"reviewerID": "1", "asin": "3", "style": {"Format:": "Paperback"}},
        {"reviewerID": "2", "asin": "0"},
    ),
    "titles and notes": "Seen, by week\n\n# exported\nwhen;User;Item\n;-;\nx;1;2\n# later\n;1;3\ny;2;0\nTotal;;\n",
    "padding and a repeated header": "\ufeffuser, item\r\n1, 2\r\n,\r\n1, 3\r\nuser, item\r\n2, 0\r\n",
    "JSON pairs": '["1", 2]\n[1, "3"]\n[2.0, 0]\n',
    "JSON records": json.dumps([{"user": 1, "item": 2}, {"item": 3, "user": 1}, {"user": 2, "item": 0}], indent=1),
    "JSON mapping": '{"1": [2, 3], "2": ["0"], "3": []}',
    "JSON lists": json_lines({"user_id": 1, "seen": [2, 3]}, {"user_id": 2, "seen": [0]}, {"user_id": 3, "seen": None}),
    "Python lists": "user_id,seen\n1,\"['2', '3']\"\n2,['0']\n3,[]\n",
    "NumPy lists": "user_id,item_id\n1,[2 3]\n2,[0]\n",
    "bars": "user,items\n1,2|3\n2,0\n3,\n",
}


@pytest.mark.parametrize("name", NAMED)
def test_layouts_that_need_no_flag(name):
    assert left_out(pairs_file(NAMED[name])) == SEEN


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("1\t2\t5\t9783\n1\t3\t4\t9784\n2\t0\t1\t9785\n", "0,1"),
        ("1::2::5::9783\n1::3::4::9784\n2::0::1::9785\n", "0,1"),
        ("2,1,5.0,9783\n3,1,4.0,9784\n0,2,1.0,9785\n", "1,0"),
        ("1 2 3\n2 0\n3\n", "0,1:"),
        ("0\n1 2 3\n2 0 0\n", "0,1:"),
        ("film,who\n2,1\n3,1\n0,2\n", "who,film"),
        ("film,who\n2,1\n3,1\n0,2\n", "1,0"),
        ("user_id,session_id,item_id\n1,0,2\n1,0,3\n2,3,0\n", "user_id,item_id"),
        ("user_id,order_id,wine_id\n1,0,2\n1,0,3\n2,3,0\n", "user_id,-1"),
        ('{"b": 2, "a": 1}\n{"b": 3, "a": 1}\n{"b": 0, "a": 2}\n', "a,b"),
    ],
)
def test_layouts_that_need_their_columns_chosen(content, columns):
    flag = pairs_file(content)
    assert "set --pairs-columns" in refusal(f"{JOB} {flag}")
    assert left_out(f"{flag} --pairs-columns {columns}") == SEEN


@pytest.mark.parametrize(
    "table",
    [
        {"item_id": [2, 3, 0], "user_id": [1, 1, 2]},
        {"user_id": [1.0, 1.0, 2.0], "item_id": [2.0, 3.0, 0.0]},
        {"user": ["1", "1", "2"], "when": pd.to_datetime([1, 2, 3]), "item": pd.Categorical(["2", "3", "0"])},
        {"user_id": [1, 2, 3], "history": [[2, 3], [0], None]},
        {"user_id": [1, 2], "item_id": [["2", "3"], ["0"]]},
        pd.DataFrame({"items": [[2, 3], [0]]}, pd.RangeIndex(1, 3, name="user_id")),
    ],
)
@pytest.mark.parametrize("job", [JOB, "sample rows.npy --queries rows.npy --slate -n 4 --short pad"])
def test_typed_columns_match_text_and_integer_ids(table, job):
    np.save("rows.npy", np.ones((4, 1)))
    pd.DataFrame(table).to_parquet("seen.parquet")
    assert left_out("--exclude-pairs seen.parquet", job) == SEEN
    assert left_out(pairs_file(NAMED["some floats"]), job) == SEEN


def test_a_model_whose_ids_were_floats_matches_whole_numbers():
    softdraw.LogLinear(np.ones((3, 1)), ids=["1.0", "2.0", "2.5"]).save("index")
    assert set(column(records("sample index --queries users.csv --exclude 1 2 -n 9"), "id")) == {"2.5"}


@pytest.mark.parametrize(("user", "item"), [("visitor", "tea"), ("u", "tea"), ("ann", "book"), ("Total", "tea")])
def test_a_pair_is_kept_although_one_of_its_ids_could_be_a_name(user, item):
    Path("items.csv").write_text(f"id,x\n{item},0.5\njam,0.5\n")
    Path("users.csv").write_text(f"id,x\n{user},0.5\n")
    flag = pairs_file(f"{user},{item}\nbob,jam\n")
    assert column(records(f"{JOB} {flag}"), "id") == ["jam"]


def test_a_query_id_that_ends_like_a_name_is_read_from_a_mapping():
    seen = {f"u{row}": [0] for row in range(20)} | {"dQwId": [0], "1": [2]}
    assert left_out(pairs_file(json.dumps(seen)))["1"] == {"2"}


def test_queries_that_differ_in_their_zeros_stay_apart():
    Path("users.csv").write_text("id,x\n01,0.5\n1,0.5\n")
    flag = pairs_file("01,2\n")
    assert column(records(f"{JOB} {flag} --allow 2"), "query") == ["1"]


def test_a_list_of_ids_may_be_only_a_header():
    Path("none.csv").write_text("item_id,reason\n")
    assert left_out("--exclude-file none.csv")["0"] == set()


def test_a_first_pair_of_0_and_1_can_be_kept():
    flag = pairs_file("0,1\n2,0\n")
    assert "as pandas' header; if it is a row, set --pairs-no-header" in run(f"{JOB} {flag}").stderr
    assert left_out(f"{flag} --pairs-no-header")["0"] == {"1"}


def test_pairs_in_another_encoding():
    flag = pairs_file(NAMED["items first"].encode("utf-16"))
    assert "set --pairs-encoding" in refusal(f"{JOB} {flag}")
    assert left_out(f"{flag} --pairs-encoding utf-16") == SEEN


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("user_id,item_id\n", "holds no rows, only a header"),
        ('{"1": []}', "holds no pairs"),
        ("user_id,item_id\nu1,2\n", "none of its query ids is in --queries, such as 'u1'"),
        ("user_id,item_id\n1,w2\n", "none of its items is in the model, such as 'w2'"),
    ],
)
def test_pairs_that_would_leave_out_nothing_fail_the_job_before_any_output(content, cause):
    Path("slates.csv").write_text("yesterday")
    line = f"{JOB} {pairs_file(content)} --unknown ignore"
    assert cause in refusal(line)
    assert cause in refusal(f"{line} -o slates.csv")
    assert Path("slates.csv").read_text() == "yesterday"


def test_the_only_query_with_pairs_may_come_last_in_a_pipe():
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_text, args=[Path("users.csv").read_text()], daemon=True)
    writer.start()
    assert left_out(pairs_file("3,1\n"), JOB.replace("users.csv", "pipe"))["3"] == {"1"}
    writer.join()


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("1,2\n1,3\n2,0,5\n", "", "line 3: has 3 cells, but the other rows have 2"),
        ("1 2\n1 3\n2 0 1\n", "--pairs-columns 0,1", "set --pairs-columns to '0,1:'"),
        ("1,2\n3,\n", "", "line 2: the id in column 1 is empty"),
        ("3,\n1,2\n1,3\n", "", "line 1: the id in column 1 is empty"),
        ("1,2\n1.23E+11,2\n", "", "holds '1.23E+11', but the ids of --queries are whole numbers"),
        ("1\n2\n", "", "has one column"),
        ("user_id,rating\n1,2\n", "", "set --pairs-columns"),
        ('{"user": 1, "item": null}', "", "line 1: the field 'item' is missing or null"),
        ('{"user": 1, "item": 2.5}', "", "line 1: the id is 2.5"),
        ("user,items\n1,[1 2 ... 3]\n", "", "line 2: the list was shortened"),
        ("1,2\nuser,item\n1,3\n", "", "line 1: this may be a row of data, or a title"),
        ("user,item\n1,2\n", "--pairs-columns user,book", "has no column 'book' for --pairs-columns"),
        ("user,item\n1,2\n", "--pairs-columns user,0", "chooses 'user' twice"),
        ("user,item\n1,2\n", "--pairs-columns user", "--pairs-columns must be QUERY,ITEM"),
        (b"PK\x05\x06" + bytes(18), "", "pairs are read from delimited text, JSON, Parquet or Arrow"),
    ],
)
def test_faulty_pairs_are_named(content, flags, cause):
    assert cause in refusal(f"{JOB} {pairs_file(content)} {flags}")


def test_the_flags_of_pairs_need_pairs():
    assert "--pairs-columns needs --exclude-pairs" in refusal(f"{JOB} --pairs-columns 0,1")


def test_queries_that_pairs_cannot_tell_apart_are_refused():
    Path("users.csv").write_text("id,x\n1,0.5\n1.0,0.5\n")
    assert "cannot tell the queries '1' and '1.0' apart" in refusal(f"{JOB} {pairs_file('1,2')}")


@pytest.mark.parametrize("flags", ["", "--unknown ignore"])
def test_an_id_with_decomposed_accents_is_explained(flags):
    Path("items.csv").write_text("id,x\ncafé,0.5\ntea,0.5\n", encoding="utf-8")
    flag = pairs_file(unicodedata.normalize("NFD", "user,item\n1,café\n1,tea\n"))
    assert r"'cafe\u0301', but the model has 'caf\xe9', with composed accents (Unicode NFC)" in refusal(
        f"{JOB} {flag} {flags}"
    )


def assert_read_back(ids, suffix):
    """Serve each query half of the items, and then, with that output as its history, exactly the others."""
    vectors = [[1.0]] * len(ids)
    pq.write_table(pa.table({"id": ids, "v": vectors}), "both.parquet")
    line = "sample both.parquet --queries both.parquet --slate --short pad"
    run(f"{line} -n {len(ids) // 2} --seed 0 -o first.{suffix}")
    first = records(f"{line} -n {len(ids) // 2} --seed 0")
    second = records(f"{line} -n {len(ids)} --exclude-pairs first.{suffix}")
    for query in ids:
        assert sorted(row["id"] for row in first + second if row["query"] == query) == sorted(ids)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_our_own_output_is_read_back_with_the_same_ids(suffix):
    assert_read_back(
        ["-dQw4", "@bob", "=x", "'=x", "a\tb", "a\\tb", "a;=b", " pad ", "007", "[1]", "# c", "id"], suffix
    )


@given(st.lists(st.text("'=-;,\"\\tx0.\t\n []#é", min_size=1, max_size=5), min_size=2, max_size=4, unique=True))
def test_any_ids_survive_csv(ids):
    with Path("log.csv").open("w", encoding="utf-8") as file:
        write_rows(["query", "slot", "id", "logit"], [(f"q{one}", 0, one, 0.5) for one in ids], "csv", file)
    (pairs,) = read_pairs("log.csv", ReadOptions(of_ids="pairs"), lambda texts: np.zeros(len(texts), bool))
    assert (pairs.queries.tolist(), pairs.items.tolist()) == ([f"q{one}" for one in ids], ids)


def test_escapes_are_explained_once_the_other_columns_are_gone():
    Path("items.csv").write_text("id,x\n-dQw4,0.5\ntea,0.5\n")
    flag = pairs_file("query,id\n1,'-dQw4\n1,tea\n")
    assert "without the escapes of softdraw's CSV" in refusal(f"{JOB} {flag} --unknown ignore")


@pytest.mark.parametrize(
    "command", ["sample --slate -n 3 -o out.jsonl", "sample --slate -n 3 --json", "partition --json"]
)
def test_a_column_of_json_has_one_type(command):
    pq.write_table(pa.table({"id": [5, 6, 2**60], "v": [[1.0]] * 3}), "both.parquet")
    name, flags = command.split(" ", 1)
    if printed := run(f"{name} both.parquet --queries both.parquet {flags}").stdout:
        Path("out.jsonl").write_text(printed)
    table = arrow_json.read_json("out.jsonl")
    for name in {"query", "id"} & set(table.column_names):
        assert set(table[name].to_pylist()) == {"5", "6", str(2**60)}


@pytest.mark.parametrize("layout", ["{0},{1}\n", '{{"user": {0}, "items": [{1}, {1}]}}\n'])
def test_memory_is_flat_in_the_number_of_pairs(layout, monkeypatch):
    monkeypatch.setattr("softdraw._cli.histories._PAIRS_AT_ONCE", 1000)
    peaks = []
    for n_lines in (10, 6000, 24_000):  # the first only imports
        flag = pairs_file("".join(layout.format(row + 1, row % 4) for row in range(n_lines)))
        tracemalloc.start()
        try:
            assert left_out(flag)["2"] == {"1"}
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[2] < peaks[1] + 500_000


@pytest.mark.parametrize("command", ["sample --temperature 0", "partition"])
def test_the_columns_of_queries_are_matched_by_name(command):
    Path("items.csv").write_text("id,x,y\na,1,0\nb,0,2\n")
    Path("same.csv").write_text("id,x,y\nu,3,1\n")
    Path("swapped.csv").write_text("id,Y,X\nu,1,3\n")
    Path("others.csv").write_text("id,p,q\nu,3,1\n")
    Path("shifted.csv").write_text("id,y,z\nu,3,1\n")
    line = f"{command} items.csv --queries"
    due = records(line, "same.csv")
    assert records(line, "swapped.csv") == records(line, "others.csv") == due
    assert "set --queries-vector-columns" in refusal(line, "shifted.csv")
    assert records(line, "shifted.csv", "--queries-vector-columns", "y,z") == due
    run("build items.csv -o index")
    assert records(f"{command} index --queries same.csv") == records(f"{command} index --queries swapped.csv") == due
    softdraw.LogLinear([[1, 0], [0, 2]], ids=["a", "b"]).save("index")
    assert "which have no names; set --queries-vector-columns" in refusal(f"{command} index --queries swapped.csv")


@pytest.mark.parametrize("header", ["org_id remap_id\n", ""])
def test_a_list_of_ids_with_two_columns_needs_its_column_chosen(header):
    np.save("rows.npy", np.ones((3, 1)))
    Path("item_list.txt").write_text(f"{header}8975 0\n1204 1\n5531 2\n")
    line = "info rows.npy --ids item_list.txt"
    assert "set --ids-id-column" in refusal(line)
    assert records(f"{line} --ids-id-column 0")[0]["first_ids"] == ["8975", "1204", "5531"]


@pytest.mark.parametrize(
    ("flag", "name", "content", "option", "due"),
    [
        ("--allow-file", "ids.csv", b"0\n2\n", "--allow-file-header", {"2"}),
        ("--allow-file", "ids.csv", b"0\n2\n", "--allow-file-no-header", {"0", "2"}),
        ("--exclude-file", "ids.txt", "0\n2\n".encode("utf-16"), "--exclude-file-encoding utf-16", {"1", "3"}),
        ("--ids", "ids.txt", b"item_id\nb\nc\nd\n", "--ids-no-header", {"item_id", "b", "c", "d"}),
    ],
)
def test_a_doubtful_list_of_ids_names_a_flag_that_settles_it(flag, name, content, option, due):
    Path(name).write_bytes(content)
    assert option.split()[0] in refusal(f"{JOB} {flag} {name}")
    assert set(column(records(f"{JOB} {flag} {name} {option}"), "id")) == due


@pytest.mark.parametrize(
    "content",
    [
        "# item_id,user_id\n2,1\n3,1\n0,2\n",
        "# item_id user_id\n2 1\n3 1\n0 2\n",
        'user_id,seen\n1,"2,3"\n2,0\n',
        "user_id,purchases\n1,2|3|99\n2,0\n",
        "1\t2 3\n2\t0\n",
        'user_id,array_agg\n1,"{2,3}"\n2,{0}\n3,{}\n',
    ],
)
def test_no_seen_item_is_lost_among_the_unknown_ones(content):
    assert left_out(f"{pairs_file(content)} --unknown ignore") == SEEN


def test_a_cell_is_one_item_if_the_model_has_it_and_otherwise_a_list():
    Path("items.csv").write_text("id,x\ngreen tea,0.5\ngreen,0.5\ntea,0.5\njam,0.5\n")
    for content, served in [
        ("user_id,products\n1,green tea\n", {"green", "tea", "jam"}),
        ('user_id,seen\n1,"[tea, jam]"\n', {"green tea", "green"}),
    ]:
        rows = records(f"{JOB} {pairs_file(content)}")
        assert {row["id"] for row in rows if row["query"] == "1"} == served


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("order_id,product_id,quantity\n1,2,1\n", "--pairs-columns"),
        ("id,product_id,rating\n1,2,5\n", "--pairs-columns"),
        ("user_id,n_items\n1,2\n", "--pairs-columns"),
        ("user_id,age\n1,2\n", "--pairs-columns"),
        ('{"user_id":1,"items":2,"history":[2,3]}\n', "--pairs-columns"),
        ('user_id,items\n1,"{2: 1, 3: 0}"\n', "is a dict"),
    ],
)
def test_a_column_that_may_not_hold_the_ids_is_not_taken_for_them(content, cause):
    assert cause in refusal(f"{JOB} --unknown ignore {pairs_file(content)}")


def test_positions_choose_the_columns_of_a_series():
    assert left_out(f"{pairs_file(SERIES)} --pairs-columns 0,1") == SEEN


@pytest.mark.parametrize("flag", ["--exclude-pairs", "--exclude-file", "--queries"])
def test_a_second_file_does_not_replace_the_first(flag):
    assert f"{flag} takes one file" in refusal(f"{JOB} {flag} users.csv {flag} items.csv")


def test_a_query_matches_without_its_leading_zeros_beside_others_that_are_words():
    Path("users.csv").write_text("id,x\n001,0.5\nguest,0.5\n")
    rows = records(f"{JOB} {pairs_file(ONE_PAIR)}")
    assert {row["id"] for row in rows if row["query"] == "001"} == {"0", "1", "3"}
