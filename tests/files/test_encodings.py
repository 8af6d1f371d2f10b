"""Text is UTF-8 unless `encoding` says otherwise. Nothing is detected."""

import pytest

from softdraw import read_vectors

LAYOUTS = {
    "table.csv": "id,x,y\n{},0.5,1.5\n",
    "words.txt": "{} 0.5 1.5\n",
    "rows.jsonl": '{{"id": "{}", "vector": [0.5, 1.5]}}\n',
}


def test_a_charset_named_in_the_text_changes_nothing(write):
    path = write("id,page,x,y\ncafé,<meta charset=windows-1252>,0.5,1.5\n", "table.csv")
    assert read_vectors(path, vector_columns="x,y").ids.tolist() == ["café"]


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    ("word", "encoding"),
    [("москва", "cp1251"), ("café", "cp1252"), ("café", "utf-16"), ("cafe", "utf-16-le"), ("café", "utf-32")],
)
def test_another_encoding_is_refused_until_it_is_named(write, refusal, name, word, encoding):
    path = write(LAYOUTS[name].format(word), name, encoding)
    assert "set encoding" in refusal(path)
    assert read_vectors(path, encoding=encoding).ids.tolist() == [word]


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("encoding", [None, "utf-8"])
def test_a_byte_order_mark_is_not_part_of_the_text(write, name, encoding):
    path = write(LAYOUTS[name].format("café"), name, "utf-8-sig")
    assert read_vectors(path, encoding=encoding).ids.tolist() == ["café"]


def test_a_late_fault_is_placed_on_its_line(write, refusal):
    rows = "".join(f"{row:0>200},0.5\n" for row in range(700))
    assert "line 701: is not valid UTF-8" in refusal(write(rows + "café,0.5\n", "table.csv", "cp1252"))
