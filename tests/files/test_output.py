import csv
import io
import json
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from softdraw._cli.output import write_blocks, write_rows

DIRECTION_MARKS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
TEXTS = st.text(st.sampled_from("=+-@ \t\r\n\x1b\x9b\"',;\ud800" + DIRECTION_MARKS) | st.characters(), max_size=8)


def written(rows, style, columns=("id", "logit")):
    write_rows(columns, rows, style, file := io.StringIO())
    return file.getvalue()


def test_a_table_is_aligned_on_the_screen():
    rows = [("king", np.float32(0.1)), ("東京", -12.5), ("\x1b[2J", None)]
    assert written(rows, "table").splitlines() == [
        "id       logit",
        "king       0.1",
        "東京     -12.5",
        "\\x1b[2J      -",
    ]


def test_json_is_strict_and_keeps_long_integers():
    rows = [(np.int64(2**63 - 1), np.nan), (np.int64(7), [-np.inf, np.float32(0.1)])]
    assert [json.loads(line) for line in written(rows, "json").splitlines()] == [
        {"id": "9223372036854775807", "logit": None},
        {"id": 7, "logit": [None, 0.1]},
    ]


def test_csv_guards_text_but_not_numbers():
    rows = [("=1+1", -1.5), (np.uint64(2**64 - 1), None), ("a,\u200cb", 2)]
    assert written(rows, "csv") == 'id,logit\n\'=1+1,-1.5\n18446744073709551615,\n"a,\u200cb",2\n'


def test_a_narrow_encoding_gets_escapes():
    write_rows(["id"], [["é"]], "table", file := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert file.buffer.getvalue() == b"id\n\\xe9\n"


@given(TEXTS)
def test_any_id_stays_inert(text):
    outputs = {style: written([(text, 1)], style) for style in ("table", "json", "csv")}
    for style, output in outputs.items():
        assert len(output.splitlines()) == (1 if style == "json" else 2)
        assert not any(unicodedata.category(one) == "Cc" or one in DIRECTION_MARKS for one in output.replace("\n", ""))
    assert json.loads(outputs["json"])["id"] == json.loads(json.dumps(text))
    assert len(list(csv.reader(io.StringIO(outputs["csv"])))[1]) == 2
    for delimiter in ",;":
        cells = list(csv.reader(io.StringIO(outputs["csv"]), delimiter=delimiter))[1]
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


@pytest.mark.parametrize("style", ["csv", "json"])
def test_blocks_are_written_as_their_rows_would_be(style):
    block = {
        "text": np.array(["=1", 'a,"{b}"', "é\x1b"], object),
        "small": np.array([-1, 0, 7]),
        "large": np.array([-(2**63), 0, 2**53]),
        "single": np.array([0.1, 1e-9, 3], np.float32),
        "double": np.array([0.1, -0.0, 1e-300]),
        "odd": np.array([np.nan, -np.inf, 1e300]),
        "flag": np.array([True, False, True]),
    }
    found = io.StringIO()
    due = io.StringIO()
    write_blocks([block, block], style, found)
    write_rows(list(block), list(zip(*block.values(), strict=True)) * 2, style, due)
    assert found.getvalue() == due.getvalue()
