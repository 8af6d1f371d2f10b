"""The reader's one rule: a table gives its true matrix, with a word for whatever was left out, or a clear error."""

import csv
import io
import json
import random
import warnings

import numpy as np
import pytest

from softdraw import SoftdrawError, read_vectors

SEPARATORS = [",", ";", "\t", "|", " ", ":"]
BROKEN = ["", "NA", "oops", "0.5x", "#DIV/0!", "-"]
EXTRAS = {
    "note": lambda row: "some words",
    "price": lambda row: f"{row}.99",
    "year": lambda row: "1999",
    "": lambda row: "",
}
N_TABLES = 30


def random_table(rng, within):
    """Return the names and the rows of a table, its ids and its matrix, and its extra columns.

    With `within` a separator, the vector is one cell. Extra columns come only with a header, since nothing else could
    tell them from values. For the same reason a headerless table's first row and width are never broken.
    """
    n_rows, width, has_header = rng.randint(4, 7), rng.randint(2, 5), rng.random() < 0.6
    values = [[f"{rng.uniform(-2, 2):.4f}" for _ in range(width)] for _ in range(n_rows)]
    matrix, pattern = np.array(values, np.float32), rng.choice(["w{}", "{}", "item {}", "a-{}"])
    ids = [pattern.format(7 * row + 11) for row in range(n_rows)]
    row, fault = rng.randrange(0 if has_header else 1, n_rows), rng.choice(["", "", "", "cell", "row", "short", "long"])
    if fault == "cell":
        values[row][rng.randrange(width)] = rng.choice(BROKEN)
    elif fault:
        values[row] = {"row": [rng.choice(BROKEN)] * width, "short": values[row][1:], "long": [*values[row], "0.25"]}[
            fault
        ]
    brackets = rng.choice(["{}", "{}", "[{}]"])
    names = ["id", *([rng.choice(["vector", "v"])] if within else (f"d{at}" for at in range(width)))]
    rows = [
        [one, *([brackets.format(within.join(own))] if within else own)] for one, own in zip(ids, values, strict=True)
    ]
    extras = rng.sample(sorted(EXTRAS), rng.randint(0, 2)) if has_header else []
    for name in extras:
        at = rng.choice([0, 1, 99]) if name == extras[0] else 0
        names.insert(at, name)
        for row, cells in enumerate(rows):
            cells.insert(at, EXTRAS[name](row))
    return names if has_header else None, rows, ids, None if fault else matrix, extras


def outcome(path):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return read_vectors(path), " ".join(str(one.message) for one in caught)
        except SoftdrawError as error:
            return None, str(error)


def check(path, ids, matrix, extras):
    """Return whether the file was read. If it was, then it was whole, and it was read right."""
    vectors, message = outcome(path)
    if vectors is None:
        assert message.startswith(str(path))
        assert message.isprintable()
        return False
    assert np.array_equal(vectors.features, matrix), path.read_text()
    assert vectors.ids.tolist() == ids, path.read_text()
    assert all(repr(name) in message for name in extras if name), path.read_text()
    return True


@pytest.mark.parametrize("within", [None, *SEPARATORS])
@pytest.mark.parametrize("between", SEPARATORS)
def test_a_text_table_is_read_right_or_refused(write, between, within):
    rng, n_whole, n_read = random.Random(f"{between}{within}"), 0, 0
    for _ in range(N_TABLES):
        names, rows, ids, matrix, extras = random_table(rng, within)
        csv.writer(text := io.StringIO(), delimiter=between).writerows([names, *rows] if names else rows)
        n_read += check(write(text.getvalue(), rng.choice(["table", "table.txt", "table.csv"])), ids, matrix, extras)
        n_whole += matrix is not None
    # Refusing everything would not do. But a colon parts only an id from its values, blanks lose an empty cell,
    # and a tab is taken for the delimiter wherever it stands.
    if ":" not in (between, within):
        assert n_read >= n_whole * (0.3 if between == " " or within == "\t" else 0.8)


@pytest.mark.parametrize("within", [None, ","])
def test_json_lines_are_read_right_or_refused(write, within):
    def typed(cell):
        try:
            return json.loads(cell)
        except ValueError:
            return cell or None

    rng = random.Random(0)
    for _ in range(4 * N_TABLES):
        names, rows, ids, matrix, extras = random_table(rng, within)
        if names and all(len(row) == len(names) for row in rows):
            objects = ({n: one if n == "id" else typed(one) for n, one in zip(names, row, strict=True)} for row in rows)
            path = write("\n".join(map(json.dumps, objects)), "table")
            assert check(path, ids, matrix, extras) == (matrix is not None)
