"""Filters, boosts and padded slates in the forms that people send, and fingerprints."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse

import softdraw
from support.models import ROUTES, build, catalogue, logits_of, require_law

each_path = pytest.mark.parametrize("backend", ROUTES)
THETAS = np.tile(np.arange(5.0), (2, 1))
MARKS = [True, False, False, True, True]


def five(**arguments):
    return softdraw.LogLinear(np.eye(5), **arguments)


def left(model, **conditions):
    found = model.top(THETAS, 5, short="pad", **conditions)
    return [sorted(ids[:length].tolist()) for ids, length in zip(found.ids, found.lengths, strict=True)]


@pytest.mark.parametrize(
    "form",
    [
        [[0], [2, 3]],
        ({0}, range(2, 4)),
        [np.array([0]), torch.tensor([3, 2])],
        np.array([[0, 0], [2, 3]]),
        torch.tensor([[0, 0], [2, 3]]),
        [[0, None], [2, 3]],
        pd.Series([[0], np.array([2, 3])], index=[7, 3]),
        pl.Series([[0], [2, 3]]),
        pa.array([[0], [2, 3]]),
        [[True, False, False, False, False], [2, 3]],
        sparse.csr_array(([1, 5, 2], ([0, 1, 1], [0, 2, 3])), (2, 5)),
    ],
    ids=lambda form: type(form).__name__,
)
def test_a_filter_for_each_query(form):
    assert left(five(), allow=form) == [[0], [2, 3]]
    assert left(five(), exclude=form) == [[1, 2, 3, 4], [0, 1, 4]]


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pl.Series, pa.array, torch.tensor, pd.array])
def test_a_mask_in_any_container(form):
    assert left(five(), allow=form(MARKS)) == [[0, 3, 4]] * 2
    assert five().where(exclude=form(MARKS)).ids.tolist() == [1, 2]


def test_a_user_with_no_history():
    histories = pd.Series({"ann": ["a"]}).reindex(["ann", "new"]).to_numpy()
    assert left(five(ids=list("abcde")), exclude=histories) == [list("bcde"), list("abcde")]
    assert left(five(), allow=[None, []]) == [[0, 1, 2, 3, 4], []]
    with pytest.raises(ValueError, match="allow for query 1 is nan"):
        left(five(ids=list("abcde")), allow=histories)


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"allow": np.array([0, 0, 0, 1, 1])}, "looks like a mask.*boolean"),
        ({"exclude": [0.0, 0.0, 0.0, 1.0, 1.0]}, "looks like a mask"),
        ({"exclude": np.eye(2, 5, dtype=np.uint8)}, "looks like a mask"),
        ({"exclude": {0: [3], 1: [4]}}, r"dict of collections.*one collection of ids for each query.*\[\[3\]"),
        ({"exclude": [[1], 2]}, "for query 1 is 2"),
        ({"exclude": [[1], [9]]}, "exclude holds 9"),
        ({"exclude": ["1"], "unknown": "ignore"}, "its ids are integers"),
        ({"exclude": MARKS, "columns": [1, 2]}, "columns must list 5 ids"),
        ({"boost": {9: 1.0}}, "boost holds 9"),
        ({"boost": {1: np.nan}}, "boost gives nan for 1"),
        ({"boost": [{1: 1.0}]}, "a list of 2"),
        ({"temperature": [1, 2, 3]}, r"one for each query in shape \(2,\)"),
        ({"temperature": [1, -2]}, "temperature must be a finite number"),
        ({"top_k": 0}, "top_k must be"),
        ({"top_p": 0}, "top_p must be above 0"),
        ({"min_p": 1.5}, "min_p must be from 0 to 1"),
        ({"unknown": "skip"}, 'unknown must be "error" or "ignore"'),
        ({"short": True}, 'short must be "error" or "pad"'),
    ],
)
def test_a_wrong_form_is_an_error_that_shows_the_right_one(conditions, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        five().sample(THETAS, **conditions)


def test_a_misspelt_argument_is_a_type_error():
    with pytest.raises(TypeError, match=r"log_prob\(\) got an unexpected keyword argument 'exlude'"):
        five().log_prob(THETAS, [1], exlude=[2])


def test_a_seed_may_be_fresh_for_some_queries():
    first, second = (five().sample(0 * THETAS, 50, seed=[7, None]).ids for _ in range(2))
    assert np.array_equal(first[0], second[0])
    assert not np.array_equal(first[1], second[1])


def test_columns_name_a_matrix_from_before_a_change(tmp_path):
    model, seen = five(), sparse.csr_array(np.array([[0, 1, 0, 0, 1], [0, 0, 1, 0, 0]]))
    model.remove([1])
    with warnings.catch_warnings(action="error"):
        assert left(model, exclude=seen, columns=range(5), unknown="ignore") == [[0, 2, 3], [0, 3, 4]]
        assert left(model, exclude=model.ids == 2) == [[0, 3, 4]] * 2
        model.add([1], np.eye(5)[[1]])
        assert left(model, exclude=seen, columns=range(5)) == [[0, 2, 3], [0, 1, 3, 4]]
    model.compact()
    model.save(tmp_path)
    for one in (model, softdraw.load(tmp_path)):
        with pytest.raises(ValueError, match=r"an earlier order.*columns="):
            left(one, exclude=seen)


def test_a_boost_may_be_a_series():
    assert five().top(THETAS[0], 2, boost=pd.Series({0: 3.5})).logits.tolist() == [4.0, 3.5]


@each_path
@pytest.mark.parametrize("as_mask", [True, False])
def test_a_long_filter_for_one_call(backend, as_mask, index_only):
    features, bias, queries = catalogue("biased", n_rows=20_000)
    logits = logits_of(features, queries[0], bias)
    allowed = (np.random.default_rng(0).random(20_000) < 0.5) & (logits < np.quantile(logits, 0.99))
    form = allowed if as_mask else np.tile(np.flatnonzero(allowed)[::-1], 2)
    draws = build(features, backend, bias=bias).sample(np.tile(queries[0], (200, 1)), 100, allow=form, seed=0)
    require_law(draws.ids, np.where(allowed, logits, -np.inf))


@each_path
@pytest.mark.parametrize(
    "ids", [np.arange(-1, 999), np.arange(1000, dtype=np.uint64) + 2**63, np.arange(1000).astype(str)]
)
def test_padding_is_no_item_and_can_be_passed_back(backend, ids):
    features, _, queries = catalogue("flat", n_rows=1000)
    model, thetas = build(features, backend, ids=ids), queries[:3]
    law = {"allow": [ids[:7], None, []], "short": "pad"}
    draws = model.sample(thetas, 10, replace=False, propensities=True, rtol=0, seed=0, **law)
    empty = np.arange(10) >= np.array([[7], [10], [0]])
    assert draws.lengths.tolist() == [7, 10, 0]
    assert set(draws.ids[0, :7].tolist()) == set(ids[:7].tolist())
    assert not set(draws.ids[empty].tolist()) & set(ids.tolist())
    assert (draws.logits[empty] == -np.inf).all()
    assert (draws.log_prob.value[empty] == 0).all()
    for slates in (draws.ids, draws.ids.tolist(), np.where(empty, None, draws.ids).tolist()):
        given = {"replace": False, "rtol": 0, **law}
        assert model.log_prob(thetas, slates, **given).value == pytest.approx(draws.log_prob.value)
        due = np.exp(-draws.log_prob.value.cumsum(axis=1))
        assert model.inverse_propensity(thetas, slates, **given).value == pytest.approx(due)
        places = model.position_prob(thetas, slates, rtol=0, **law).value
        assert (places[empty] == 1).all()
        assert ((places[~empty] > 0) & (places[~empty] < 1)).all()
        slopes = model.log_prob_grad(thetas, slates, **given).value
        unpadded = model.log_prob_grad(thetas[0], draws.ids[0, :7], replace=False, rtol=0, allow=ids[:7]).value
        assert slopes[[0, 2]] == pytest.approx(np.array([unpadded, 0 * unpadded]))
        assert model.top(thetas, 1000, exclude=slates, short="pad").lengths.tolist() == [993, 990, 1000]
    assert model.log_partition(thetas, **law).value[2] == -np.inf
    with pytest.raises(ValueError, match='only 7 distinct items are possible for query 0; short="pad"'):
        model.sample(thetas, 10, replace=False, allow=law["allow"])


def test_padding_cannot_index_an_array():
    with pytest.raises(IndexError):
        np.eye(5)[five().sample(THETAS[0], 6, replace=False, short="pad").ids]


def test_a_model_with_the_padding_as_an_id_serves_it_and_never_pads():
    model = softdraw.LogLinear(np.eye(2), ids=[-(2**63), 1])
    assert model.log_prob([0, 0], model.ids).value == pytest.approx(np.log([0.5, 0.5]))
    with pytest.raises(ValueError, match="cannot be padded"):
        model.top([0, 0], 3, short="pad")


@pytest.mark.parametrize("ids", [np.arange(1000), np.arange(1000).astype(str)])
def test_a_fingerprint_is_of_the_content_alone(ids, tmp_path):
    features, bias, _ = catalogue("biased", n_rows=1000)
    due = build(features, "naive", bias=bias, ids=ids).fingerprint
    changed = build(features[:900] * np.float32([1, -1] * 24), bias=bias[:900], ids=ids[:900], seed=5)
    changed.add(ids[900:], features[900:], np.zeros(100))
    changed.update(ids, features, bias)
    changed.save(tmp_path)
    loaded = softdraw.load(tmp_path)
    assert changed.fingerprint == loaded.fingerprint == loaded.sample(features[0]).fingerprint == due
    loaded.remove(ids[:1])
    loaded.compact()
    assert loaded.fingerprint == build(features[1:], "naive", bias=bias[1:], ids=ids[1:]).fingerprint
    nudged, flipped = features.copy(), features.copy()
    nudged[500, 7], flipped[3, [1, 3]] = np.nextafter(features[500, 7], 9), -features[3, [1, 3]]
    others = [(nudged, bias, ids), (flipped, bias, ids), (features, bias + 1, ids), (features, bias, ids[::-1])]
    assert len({due, *(build(rows, "naive", bias=b, ids=own).fingerprint for rows, b, own in others)}) == 5


def test_fingerprints_never_change():
    """Users keep them in their logs."""
    assert five().fingerprint == five(bias=-np.zeros(5), ids=range(5)).fingerprint == "a331234ec197cd53"
    assert five(ids=list("abcdé")).fingerprint == "3ef52fcc4b08abb2"
