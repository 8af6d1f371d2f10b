import numpy as np
import pytest

from backends.searching import build, gaussian, proposals
from softdraw._base.errors import InputError

FEATURES, QUERIES = gaussian(600), gaussian(8, seed=1)


def test_padding_is_not_row_zero():
    index = build("scann", FEATURES, leaves_to_search=1)
    for rows in proposals(index, QUERIES, 250):
        real = rows[rows >= 0]
        assert 0 < len(real) == len(set(real)) < 250


def test_row_zero_is_not_padding():
    features = np.vstack([5 * QUERIES[:1], FEATURES])
    assert 0 in proposals(build("scann", features), QUERIES[:1], 1)[0]


def test_oversized_options_are_clamped():
    index = build("scann", FEATURES, num_leaves=10**6, leaves_to_search=10**6, dimensions_per_block=99)
    assert all(set(rows) == set(range(600)) for rows in proposals(index, QUERIES, 299, effort=2))


def test_a_folder_with_pickled_ids_is_refused(tmp_path):
    index = build("scann", FEATURES)
    index.save(tmp_path)
    assert not list(tmp_path.glob("*.pkl"))
    (tmp_path / "scann_docids.pkl").write_bytes(b"never read")
    with pytest.raises(InputError, match="would unpickle"):
        type(index).load(tmp_path, FEATURES, index.context)
