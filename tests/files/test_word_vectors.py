import gzip
import struct
import tracemalloc

import numpy as np
import pytest

from softdraw import read_vectors
from softdraw._files import limits, rows, source

VALUES = np.array([[0.5, -1.25], [1.5, 2.0], [0.001, 3.5]], np.float32)
BODY = "king 0.5 -1.25\ncafé 1.5 2.0\n42 0.001 3.5\n"


def binary(words, values=VALUES, ending=b"\n"):
    records = (word + b" " + row.tobytes() + ending for word, row in zip(words, values, strict=True))
    return b"%d %d\n" % values.shape + b"".join(records)


@pytest.mark.parametrize("header", ["3 2\n", ""])
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", " \n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: ("\n" + text.replace("\n", "\n \n")).encode(),
        lambda text: text.replace(" ", "\t").encode(),
        lambda text: text.replace("king ", "king\t").replace("café ", "café\t").replace("42 ", "42\t").encode(),
        lambda text: text.replace(" ", "   ").encode(),
        lambda text: text.replace(".", ",").encode(),
        lambda text: text.rstrip().encode(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_untidy_text_reads_as_clean(write, header, save):
    vectors = read_vectors(write(save(header + BODY), "no-suffix"))
    assert vectors.ids.tolist() == ["king", "café", "42"]
    assert vectors.features.dtype == np.float32
    assert np.array_equal(vectors.features, VALUES)
    assert vectors.bias is None


@pytest.mark.parametrize("header", ["3 2\n", ""])
@pytest.mark.parametrize(
    "token",
    [". . .", "at a@b.c", "route 66", "\x85", "a\xa0b", "\u3000", "\u2028", " ", "#", '"', ",", "nan", "007", "1.5"],
)
def test_odd_tokens_are_kept(write, header, token):
    vectors = read_vectors(write(header + BODY.replace("king", token)))
    assert vectors.ids.tolist() == [token, "café", "42"]
    assert np.array_equal(vectors.features, VALUES)


def test_tokens_that_are_all_numbers_stay_text(write):
    assert read_vectors(write("2 2\n7 0.5 1.5\n3 1.5 2.5\n")).ids.tolist() == ["7", "3"]
    assert read_vectors(write("7 1\n3 2\n"), format="glove").ids.tolist() == ["7", "3"]


@pytest.mark.parametrize("content", ["3 2\na 0.5 -1.25\na 1.5 2\nb 0.001 3.5\n", binary([b"a", b"a", b"b"])])
def test_the_first_of_a_repeated_token_is_kept(write, content):
    with pytest.warns(UserWarning, match="(line 3|record 2): repeats the token 'a'"):
        vectors = read_vectors(write(content))
    assert vectors.ids.tolist() == ["a", "b"]
    assert np.array_equal(vectors.features, VALUES[[0, 2]])


@pytest.mark.parametrize("ending", [b"\n", b""])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_binary_is_recognised_without_its_name(write, ending, pack, monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_BYTES", 7)
    vectors = read_vectors(write(pack(binary([b"a", "é".encode(), b"1"], ending=ending)), "vectors.txt"))
    assert vectors.ids.tolist() == ["a", "é", "1"]
    assert np.array_equal(vectors.features, VALUES)


def test_binary_words_cut_inside_a_character_stay_distinct(write):
    with pytest.warns(UserWarning, match="record 2: .*not valid UTF-8"):
        vectors = read_vectors(write(binary([b"\xc3\xa9", b"a\xc3", b"a\xc4"])))
    assert vectors.ids.tolist() == ["é", "a\\xc3", "a\\xc4"]
    assert np.array_equal(vectors.features, VALUES)


def test_a_lost_byte_that_a_newline_hides_is_refused(write, refusal):
    whole = binary([b"aa", b"bb", b"cc"])
    assert "only some records end in a newline" in refusal(write(whole[:8] + whole[9:]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("4 2\n" + BODY, "promises 4 rows, but the file ends after 3"),
        ("2 2\n" + BODY, "line 4: the header promises 2 rows, but there are more"),
        ("3 3\n" + BODY, "line 2: has 2 values after 'king', not 3"),
        ("3 1\n" + BODY, "line 2: has 2 values after 'king', not 1"),
        (BODY + "x 0.5\n", "line 4: has 1 values after 'x', not 2"),
        (BODY + "x 0.5 0.5 0.5\n", "line 4: has 3 values"),
        ("x 0.5\n" + BODY, "line 1: has 1 values"),
        ("x 0.5 oops\n" + BODY, "line 1: value 2 is 'oops', not a number"),
        (BODY + "x 0.5 0.5y 0.5 0.5\n", "line 4: has 4 values"),
        (BODY + "x 1_0 1\n", "line 4: value 1 is '1_0'"),
        (BODY + "\nx 0.5 nan\n", "line 5: value 2 of 2 is NaN"),
        (BODY + "x 1e39 1\n", "too large for float32"),
        (BODY + "x 1 2\0\0\n", "line 4: holds a NUL"),
        ("0 2\n", "holds no vectors"),
        ("", "is empty"),
        ("999999999999 300\n" + BODY, "more than the file can hold"),
        (gzip.compress(b"999999999 300\na 1\n", mtime=0), "more than the file can hold"),
        (gzip.compress(BODY.encode(), mtime=0)[:-6], "gzip data is damaged"),
        (b"9999999999 2\n" + binary([b"a", b"b", b"c"])[4:], "more than the file can hold"),
        (binary([b"aaa", b"bbb", b"ccc"])[:-3], "record 3: the file ends here"),
        (binary([b"a", b"b", b"c"]) + b"d 1234", "record 4: the header promises 3 rows"),
        (binary([b"a", b"b", b"c"], VALUES * np.float32([1, np.inf])), "record 1: value 2 of 2 is infinite"),
        (struct.pack("<3i", 793712314, 12, 300), "fastText .bin"),
        (b"\x80\x04\x95" + bytes(20), "pickle"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (bytes(50), "NUL"),
    ],
)
def test_damage_is_named(write, refusal, content, cause):
    assert cause in refusal(write(content))


def test_limits_are_enforced(write, refusal, monkeypatch):
    assert "width of 200,000 is past the limit" in refusal(write("a" + " 1" * 200_000))
    assert "line 2: the id is past the limit" in refusal(write("a 1\n" + "b" * 70_000 + " 1\n"))
    monkeypatch.setattr(source, "available_bytes", lambda: 16)
    assert "more than the free memory" in refusal(write(BODY))
    monkeypatch.setattr(limits, "MAX_LINE_LENGTH", 1000)
    assert "line 1: is past the limit" in refusal(write(gzip.compress(b"a" * 10**6)))


@pytest.mark.parametrize("separator", [" ", ","])
def test_long_files_stream_in_order(write, monkeypatch, separator):
    """Memory is sampled as each batch arrives: some versions count a resize in place as a second copy in the peak."""
    n_rows, width, held, as_finite = 2500, 512, [], rows.as_finite
    tail = f"{separator}1" * (width - 1)
    path = write("".join(f"w{row}{separator}{row}{tail}\n" for row in range(n_rows)))
    read_vectors(write("a 1.5", "so-that-imports-are-not-counted"))

    def sampled(*arguments):
        held.append(tracemalloc.get_traced_memory()[0])
        return as_finite(*arguments)

    monkeypatch.setattr(rows, "as_finite", sampled)
    tracemalloc.start()
    try:
        vectors = read_vectors(path)
        held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert vectors.ids.tolist() == [f"w{row}" for row in range(n_rows)]
    assert np.array_equal(vectors.features[:, 0], np.arange(n_rows))
    assert len(held) > 20
    assert max(held) < 1.5 * vectors.features.nbytes
