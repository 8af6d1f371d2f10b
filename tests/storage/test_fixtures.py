"""Folders saved in each format open, hold what they held, and draw from the right law.

Seeded draws differ between CPUs and releases, so they are not compared. The law's false-alarm rate is 1e-9.
"""

import numpy as np
import pytest

import softdraw
from softdraw.plugin.provisional.envelopes import Query, bounds_by_depth
from softdraw_plugins.quantized.codes import LINE, record_size, runs_of
from storage.write_fixtures import (
    ATTRIBUTES,
    BIAS,
    FEATURES,
    FIXTURES,
    N_ROWS,
    NEW_ROWS,
    NUMBERS,
    QUERIES,
    SETTINGS,
    WIDE_FEATURES,
    WIDE_QUERIES,
    WORDS,
)
from support.models import kept_to_index, logits_of, require_law

THETA = QUERIES[0]


@pytest.fixture(params=["format-1", "format-2", "format-3"])
def saved(request):
    return FIXTURES / request.param


def opened(folder):
    model = softdraw.load(folder, verify=True)
    kept_to_index(model)
    return model


def require_model(model, ids, features, bias):
    assert model.ids.tolist() == list(ids)
    assert np.array_equal(model.features, features)
    assert np.array_equal(model.bias, bias)
    row_of = {one: row for row, one in enumerate(ids)}
    rows = [row_of[one] for one in model.sample(THETA, 40_000, seed=0).ids.tolist()]
    require_law(rows, logits_of(features, THETA, bias))
    with pytest.raises(AssertionError, match="do not follow their distribution"):
        require_law(rows, logits_of(features, THETA, bias, temperature=1.15))


def test_naive(saved):
    model = opened(saved / "naive")
    assert (model.backend, model.guarantee, model.version) == ("naive", "exact", 0)
    require_model(model, range(N_ROWS), FEATURES, np.zeros(N_ROWS))


def test_quantized_with_changes_and_settings(saved, index_only):
    model = opened(saved / "quantized")
    assert (model.backend, model.guarantee, model.version, model._settings) == ("quantized", "approximate", 3, SETTINGS)
    features = np.concatenate([FEATURES[5:10], NEW_ROWS[2:], FEATURES[11:], NEW_ROWS[:2]])
    for one in (model, model._with_settings(None)):
        require_model(one, [*WORDS[5:], "new", "newer"], features, [*BIAS[5:], 2.0, 1.0])
    # Misread codes would give bounds that are too low.
    assert model._with_settings(None).audit(QUERIES).envelope_excess == 0


def test_half_precision_text_ids_and_attributes(index_only):
    model = opened(FIXTURES / "format-3/shop")
    require_model(model, [*WORDS[1:], "new"], np.concatenate([FEATURES[1:], NEW_ROWS[:1]]), [*BIAS[1:], 2.0])
    assert model.attributes["brand"].tolist() == [*ATTRIBUTES["brand"][1:], "other"]
    assert model.attributes["ad"].tolist() == [*ATTRIBUTES["ad"][1:], True]
    np.testing.assert_array_equal(model.attributes["price"], [99.0, *ATTRIBUTES["price"][2:], 9.5])
    assert set(model.top(THETA, 2, match={"price": [99.0, 9.5]}, exclude=["é38", "é396"]).ids) == {"é1", "new"}


@pytest.mark.parametrize("folder", ["format-3/quantized-wide", "format-2/quantized-wide", "format-1-wide/quantized"])
def test_wide_quantized_and_its_upgrade(folder, index_only, tmp_path):
    model = opened(FIXTURES / folder)
    model.save(tmp_path / "again")
    for one in (model, opened(tmp_path / "again")):
        assert np.array_equal(one.features, WIDE_FEATURES)
        assert one.audit(WIDE_QUERIES).envelope_excess == 0
        require_law(one.sample(WIDE_QUERIES[0] / 2, 40_000, seed=0).ids, logits_of(WIDE_FEATURES, WIDE_QUERIES[0] / 2))
        is_old = "format-1" in folder
        assert one._shared.catalogue.base.index._codes.lengths.tolist() == ([64] if is_old else [32, 64])
        one.compact()
        assert (one._shared.catalogue.base.index._codes.lengths.tolist(), one.version) == ([32, 64], int(is_old))


def test_format_1_codes_are_read_as_a_new_build_would_write_them():
    old, new = (
        opened(FIXTURES / folder)._shared.catalogue.base.bounds
        for folder in ("format-1-wide/quantized", "format-2/quantized-wide")
    )
    first, second = (runs_of(one._codes.signs, one._codes.lengths)[-1] for one in (old, new))
    assert np.array_equal(first[:, LINE:], second[:, LINE:])
    first, second = (one._codes.records[:-LINE].reshape(-1, record_size(64))[:100].astype(int) for one in (old, new))
    # The two formats cut coordinates at slightly different steps.
    for shift in (0, 4):
        assert np.abs((first[:, :32] >> shift & 15) - (second[:, :32] >> shift & 15)).max() == 1
    logits = logits_of(WIDE_FEATURES, WIDE_QUERIES)
    for depth in (0, -1):  # the whole sign code, and the record
        first, second = (
            np.array([bounds_by_depth(one, Query(theta, 1.0, 100.0))[depth] for theta in WIDE_QUERIES]) - logits
            for one in (old, new)
        )
        assert first.mean() == pytest.approx(second.mean(), rel=0.1)


@pytest.mark.parametrize(("name", "ids", "bias"), [("hskm", NUMBERS, BIAS), ("lsh", range(N_ROWS), np.zeros(N_ROWS))])
def test_search_backends(name, ids, bias, saved, index_only):
    model = opened(saved / name)
    assert (model.backend, model.guarantee) == (name, "approximate")
    require_model(model, ids, FEATURES, bias)
    # Drawing searches most of so small a catalogue. A misread index would fail this narrow search.
    index, logits = model._shared.catalogue.base.index, logits_of(FEATURES, QUERIES, bias)[:, bias > -np.inf]
    queries = np.c_[QUERIES, np.ones(len(QUERIES))][:, : index.width].astype(np.float32)
    proposed = list(index.candidates(queries / np.linalg.norm(queries, axis=1, keepdims=True), 1, 0.25))
    assert max(map(len, proposed)) < N_ROWS / 3
    assert sum(row.argmax() in rows for row, rows in zip(logits, proposed, strict=True)) >= 13


def test_gumbel_mips(saved):
    model = softdraw.load(saved / "gumbel", verify=True)
    assert repr(model) == "<GumbelMIPS of 40 x 8, n_samples=50, pool_factor=2, backend='naive'>"
    assert model.ids.tolist() == WORDS[:40]
    assert np.array_equal(model.features, FEATURES[:40])
    # Given its stored noise, a draw is the winner of one of the columns.
    (path,) = (saved / "gumbel").glob("data-*/augmented.npy")
    possible = np.flatnonzero(BIAS[:40] > -np.inf)
    winners = possible[(logits_of(FEATURES, THETA, BIAS)[possible, None] + np.load(path)[:, 9:]).argmax(axis=0)]
    rows = [WORDS.index(one) for one in model.sample(np.tile(THETA, (2000, 1)), seed=0).ids[:, 0]]
    with np.errstate(divide="ignore"):
        require_law(rows, np.log(np.bincount(winners, minlength=40)))
