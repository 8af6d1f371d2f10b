"""Round trips and random damage for each format that softdraw parses itself."""

import csv
import gzip
import io
import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from softdraw import SoftdrawError, read_vectors


def glove(ids, values):
    return "".join(
        f"{one} {' '.join(map(repr, row))}\n" for one, row in zip(ids, values.tolist(), strict=True)
    ).encode()


def word2vec(ids, values):
    return b"%d %d\n" % values.shape + glove(ids, values)


def word2vec_binary(ids, values):
    records = (one.encode() + b" " + row.tobytes() + b"\n" for one, row in zip(ids, values, strict=True))
    return b"%d %d\n" % values.shape + b"".join(records)


def table(ids, values, delimiter=","):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter)
    writer.writerow(["id", *(f"d{at}" for at in range(values.shape[1]))])
    writer.writerows([one, *row] for one, row in zip(ids, values.tolist(), strict=True))
    return text.getvalue().encode()


def list_table(ids, values):
    csv.writer(text := io.StringIO()).writerows([("id", "vector"), *zip(ids, values.tolist(), strict=True)])
    return text.getvalue().encode()


def json_lines(ids, values):
    rows = ({"id": one, "embedding": row} for one, row in zip(ids, values.tolist(), strict=True))
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode()


def fbin(ids, values):
    return np.uint32(values.shape).tobytes() + values.tobytes()


def fvecs(ids, values):
    return b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in values)


def npy(ids, values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


WRITERS = {
    "glove.vec": glove,
    "word2vec.txt": word2vec,
    "word2vec.bin": word2vec_binary,
    "word2vec.txt.gz": lambda ids, values: gzip.compress(word2vec(ids, values), mtime=0),
    "table.csv": table,
    "table.tsv": lambda ids, values: table(ids, values, "\t"),
    "lists.csv": list_table,
    "matrix.fvecs": fvecs,
    "matrix.npy": npy,
    "matrix.fbin": fbin,
    "rows.jsonl": json_lines,
}
LETTERS = st.sampled_from("0123456789.,;\"'#[]-e\x85\xa0") | st.characters(exclude_categories=["Cc", "Cs", "Cf", "Zs"])
IDS = st.lists(st.text(LETTERS, min_size=1, max_size=6), min_size=1, max_size=6, unique=True)
FLOATS = st.floats(width=32, allow_nan=False, allow_infinity=False)
WORDS = ["king", "café", "b7", "queen", "end"]
MATRIX = np.random.default_rng(0).standard_normal((5, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("properties")


@pytest.mark.parametrize("name", WRITERS)
@given(ids=IDS, width=st.integers(1, 5), data=st.data())
def test_round_trip(folder, name, ids, width, data):
    values = data.draw(arrays(np.float32, (len(ids), width), elements=FLOATS))
    (path := folder / name).write_bytes(WRITERS[name](ids, values))
    vectors = read_vectors(path)
    assert vectors.ids.tolist() == (list(range(len(ids))) if name.startswith("matrix") else ids)
    assert vectors.features.tobytes() == values.tobytes()


@pytest.mark.parametrize("name", WRITERS)
@given(data=st.data())
def test_a_damaged_byte_is_reported_or_stays_in_its_row(folder, name, data):
    whole = WRITERS[name](WORDS, MATRIX)
    at = data.draw(st.integers(0, len(whole) - 1))
    new = data.draw(st.sampled_from([b"", b" ", b"\n", b",", b'"', b"\t", b"9"]) | st.binary(min_size=1, max_size=1))
    (path := folder / name).write_bytes(whole[:at] + new + whole[at + data.draw(st.integers(0, 1)) :])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "Reading `.npy`")  # NumPy remarks on an oddly spaced header
        try:
            features, messages = np.array(read_vectors(path).features), []
        except SoftdrawError as error:
            features, messages = None, [str(error)]
    messages += [str(warning.message) for warning in caught]
    assert all(message.startswith(str(path)) and message.isprintable() for message in messages)
    if not messages:
        assert features.shape == MATRIX.shape
        assert (features != MATRIX).any(axis=1).sum() <= 1


@pytest.mark.parametrize("name", ["word2vec.bin", "word2vec.txt.gz", "matrix.npy", "matrix.fbin"])
def test_every_cut_is_refused_where_the_format_states_its_size(write, refusal, name):
    whole = WRITERS[name](WORDS, MATRIX).removesuffix(b"\n")
    for length in range(3, len(whole)):  # the first digit alone is a matrix of one value
        assert refusal(write(whole[:length], name))
