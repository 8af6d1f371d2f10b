"""Folders saved in format 1 open, hold what they held, and draw from the right law.

Seeded draws differ between CPUs and releases, so they are not compared. The law's false-alarm rate is 1e-9.
"""

import dataclasses

import numpy as np
import pytest

import softdraw
from storage.write_fixtures import BIAS, FEATURES, FIXTURES, N_ROWS, NEW_ROWS, NUMBERS, QUERIES, SETTINGS, WORDS
from support.models import logits_of, require_law

THETA = QUERIES[0]


def opened(name):
    model = softdraw.load(FIXTURES / name, verify=True)
    model._execution = dataclasses.replace(model._execution, dense_fallback=False)
    return model


def require_model(model, ids, features, bias):
    assert model.ids.tolist() == list(ids)
    assert np.array_equal(model.features, features)
    assert np.array_equal(model.bias, bias)
    row_of = {one: row for row, one in enumerate(ids)}
    rows = [row_of[one] for one in model.sample(THETA, 40_000, seed=0).ids.tolist()]
    require_law(rows, logits_of(features, THETA, bias))
    with pytest.raises(AssertionError, match="do not follow their law"):
        require_law(rows, logits_of(features, THETA, bias, temperature=1.15))


def test_naive():
    model = opened("naive")
    assert (model.backend, model.guarantee, model.version) == ("naive", "exact", 0)
    require_model(model, range(N_ROWS), FEATURES, np.zeros(N_ROWS))


def test_quantized_with_changes_and_settings(index_only):
    model = opened("quantized")
    assert (model.backend, model.guarantee, model.version, model._settings) == ("quantized", "approximate", 3, SETTINGS)
    features = np.concatenate([FEATURES[5:10], NEW_ROWS[2:], FEATURES[11:], NEW_ROWS[:2]])
    for one in (model, model._with_settings(None)):
        require_model(one, [*WORDS[5:], "new", "newer"], features, [*BIAS[5:], 2.0, 1.0])
    # Misread codes would give bounds that are too low.
    assert model._with_settings(None).audit(QUERIES).envelope_excess == 0


@pytest.mark.parametrize(("name", "ids", "bias"), [("hskm", NUMBERS, BIAS), ("lsh", range(N_ROWS), np.zeros(N_ROWS))])
def test_search_backends(name, ids, bias, index_only):
    model = opened(name)
    assert (model.backend, model.guarantee) == (name, "approximate")
    require_model(model, ids, FEATURES, bias)
    # Drawing searches most of so small a catalogue. A misread index would fail this narrow search.
    index, logits = model._shared.catalogue.base.index, logits_of(FEATURES, QUERIES, bias)[:, bias > -np.inf]
    queries = np.c_[QUERIES, np.ones(len(QUERIES))][:, : index.width].astype(np.float32)
    proposed = list(index.candidates(queries / np.linalg.norm(queries, axis=1, keepdims=True), 1, 0.25))
    assert max(map(len, proposed)) < N_ROWS / 3
    assert sum(row.argmax() in rows for row, rows in zip(logits, proposed, strict=True)) >= 13


def test_gumbel_mips():
    model = softdraw.load(FIXTURES / "gumbel", verify=True)
    assert repr(model) == "<GumbelMIPS of 40 x 8, n_samples=50, pool_factor=2, backend='naive'>"
    assert model.ids.tolist() == WORDS[:40]
    assert np.array_equal(model.features, FEATURES[:40])
    # Given its stored noise, a draw is the winner of one of the columns.
    (path,) = (FIXTURES / "gumbel").glob("data-*/augmented.npy")
    possible = np.flatnonzero(BIAS[:40] > -np.inf)
    winners = possible[(logits_of(FEATURES, THETA, BIAS)[possible, None] + np.load(path)[:, 9:]).argmax(axis=0)]
    rows = [WORDS.index(one) for one in model.sample(np.tile(THETA, (2000, 1)), seed=0).ids[:, 0]]
    with np.errstate(divide="ignore"):
        require_law(rows, np.log(np.bincount(winners, minlength=40)))
