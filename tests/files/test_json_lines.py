import gzip

import numpy as np
import pytest

from softdraw import read_vectors

ROWS = '{"id": "007", "embedding": [0.5, 1]}\n{"embedding": [2, -1e-3], "id": "é"}\n'
VALUES = np.float32([[0.5, 1], [2, -1e-3]])


@pytest.mark.parametrize(
    "content",
    [
        ROWS,
        ROWS.replace("\n", "\r\n \r\n").encode("utf-8-sig"),
        gzip.compress(ROWS.encode(), mtime=0),
        ROWS.replace("[", '"[').replace("]", ']"'),
        '{"id": "007", "x": 0.5, "y": 1}\n{"id": "é", "x": 2, "y": -1e-3}',
    ],
)
def test_untidy_lines_read_as_clean(write, content):
    vectors = read_vectors(write(content, "rows"))
    assert vectors.ids.tolist() == ["007", "é"]
    assert np.array_equal(vectors.features, VALUES)


def test_integer_ids_biases_and_bare_vectors(write):
    vectors = read_vectors(write('{"id": 18446744073709551615, "v": [1], "b": -Infinity}'), bias_column="b")
    assert (vectors.ids.tolist(), vectors.bias.tolist()) == ([2**64 - 1], [-np.inf])
    assert np.array_equal(read_vectors(write("[0.5, 1]\n[2, -1e-3]", "rows.jsonl")).features, VALUES)


def test_a_field_that_first_appears_late_is_named(write):
    with pytest.warns(UserWarning, match="line 51: left out of the vector: 'text'"):
        assert len(read_vectors(write('{"v": [1]}\n' * 50 + '{"v": [1], "text": "a"}')).ids) == 51


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (ROWS[:-5], "line 2: is not valid JSON Lines"),
        (ROWS + '{"id": "c"}', "line 3: the field 'embedding' is missing or null"),
        (ROWS + '{"id": "c", "embedding": [1]}', "line 3: the field 'embedding' has 1 values, not 2"),
        (ROWS + '{"id": "c", "embedding": [1, true]}', "line 3: the field 'embedding' holds true, not a number"),
        (ROWS + '{"id": "c", "embedding": [1, NaN]}', "line 3: value 2 of 2 is NaN"),
        (ROWS + '{"id": "c", "embedding": [1, ' + "9" * 400 + "]}", "too large for float32"),
        (ROWS + '{"id": 7, "embedding": [1, 2]}', "line 3: the id is 7; ids must be all text or all whole numbers"),
        (ROWS + '{"id": "c", "id": "d", "embedding": [1, 2]}', "a field is repeated"),
        (ROWS * 2, "line 3: repeats the id '007' of line 1"),
        ('{"id": 1, "price": 9.5, "data": [{"v": [0.5]}]}', "column 'data' may hold the vectors"),
        (ROWS + "7", "line 3: is not an object or a list"),
        pytest.param('{"v": ' + "[" * 100_000, "is not valid JSON", id="deep"),
        pytest.param(f'{{"vector": {[1] * 70_000}}}', "past the limit", id="wide"),
    ],
)
def test_damage_is_named(write, refusal, content, cause):
    assert cause in refusal(write(content, "rows"))
