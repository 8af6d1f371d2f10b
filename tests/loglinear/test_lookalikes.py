"""A filter, a boost or a change that would mean something else than its author meant is an error."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import softdraw

TWO = np.zeros((2, 4))
PAIRS = {"user": [0, 1], "item": [2, 3]}


def four(ids="abcd", **arguments):
    return softdraw.LogLinear(np.eye(4), ids=ids and list(ids), **arguments)


@pytest.mark.parametrize(
    ("ids", "conditions", "advice"),
    [
        ("abcd", {"allow": {"a": True, "b": False}}, "if flag"),
        ("abcd", {"exclude": [{"a": 5, "b": 0}, {"c": 1}]}, "if flag"),
        (None, {"exclude": [0, 0, 5, 3]}, "!= 0"),
        (None, {"exclude": np.array([[0, 0, 2, 3], [1, 0, 0, 0]])}, "!= 0"),
        ("abcd", {"exclude": [0.0, 0.0, 4.5, 3.0]}, "!= 0"),
        ("abcd", {"exclude": "['a', 'b']"}, "literal_eval"),
        ("abcd", {"exclude": pd.Series(["[]", '["c"]'])}, "literal_eval"),
        ("abcd", {"exclude": ["['a' 'b']", None]}, "literal_eval"),
        ("abcd", {"exclude": ["{a,b}", "c"]}, "literal_eval"),
        ("abcd", {"exclude": ["a|b", "c"]}, "str.split"),
        ("abcd", {"exclude": [["a|b|gone"], ["c"]]}, "str.split"),
        (None, {"exclude": pd.Series([2, 3, 3]).value_counts()}, "the ids are its index"),
        ("abcd", {"exclude": ["c", "a b d"]}, "str.split"),
        (None, {"exclude": pd.DataFrame(PAIRS)}, "groupby"),
        (None, {"exclude": pl.DataFrame(PAIRS)}, "groupby"),
        (None, {"exclude": pa.table(PAIRS)}, "groupby"),
        (None, {"allow": pd.DataFrame(PAIRS)[["item"]]}, "one column"),
        ("abcd", {"boost": {"a": False}}, "exclude= bars"),
        ("abcd", {"boost": pd.Series({"a": True})}, "boosts are numbers"),
    ],
)
def test_a_lookalike_is_refused_with_the_right_form(ids, conditions, advice):
    with pytest.raises(softdraw.SoftdrawError, match=advice):
        four(ids).sample(TWO, unknown="ignore", **conditions)


def test_ids_that_only_resemble_lists_are_ids():
    model = four(["['a']", "a", "b", "a,b"])
    assert model.top(np.zeros(4), 1, allow="['a']").ids == ["['a']"]
    assert model.top(np.zeros(4), 1, allow=["a,b"]).ids == ["a,b"]
    for delisted in ("[UNK]", "(500) Days (2009)", "a b", "a, The"):
        assert len(model.where(exclude=[delisted], unknown="ignore")) == 4


def test_ids_with_repeats_are_still_ids():
    assert four(None).top(np.zeros(4), 2, exclude=[0, 0, 3]).ids.tolist() == [1, 2]
    assert four(None).top(np.zeros(4), 2, exclude=[1, 1, 3, 3]).ids.tolist() == [0, 2]


def test_a_mask_is_no_bias():
    with pytest.raises(softdraw.SoftdrawError, match="bias holds booleans"):
        four(bias=[True, True, False, True])


@pytest.mark.parametrize("form", [np.asarray, list, pd.Series, lambda mask: sparse.csr_array(mask[None])])
@pytest.mark.parametrize("saved_between", [False, True])
def test_a_mask_does_not_outlive_the_order_that_it_was_made_for(form, saved_between, tmp_path):
    model = four()
    made_for = model.ids
    mask = form(made_for != "c")
    model.remove(["a"])
    if saved_between:
        model.save(tmp_path)
        model = softdraw.load(tmp_path)
    model.add(["e"], np.eye(4)[:1])
    for one in (model, model.where(exclude=["e"])):
        with pytest.raises(softdraw.SoftdrawError, match="columns="):
            one.sample(np.zeros(4), allow=mask)
        with pytest.raises(softdraw.SoftdrawError, match="columns="):
            one.where(mask)
        assert one.where(mask, columns=made_for, unknown="ignore").ids.tolist() == ["b", "d"]
    assert model.where(form(model.ids != "c"), columns=model.ids).ids.tolist() == ["b", "d", "e"]


def test_a_mask_in_a_view_follows_the_whole_model():
    model = four()
    view = model.where(exclude=["a"])
    in_view_order = view.ids != "c"
    with pytest.raises(softdraw.SoftdrawError, match=r"4 items in the whole model.*columns=view.ids"):
        view.sample(np.zeros(4), allow=in_view_order)
    assert view.where(in_view_order, columns=view.ids).ids.tolist() == ["b", "d"]


def test_an_item_joins_a_model_with_biases_only_with_its_own():
    model = four(bias=np.log([0.4, 0.3, 0.2, 0.1]))
    with pytest.raises(softdraw.SoftdrawError, match="add needs bias="):
        model.add(["e"], np.eye(4)[:1])
    assert model.version == 0
    plain = four(bias=[0, 0, -np.inf, 0])
    plain.add(["e"], np.eye(4)[:1])
    plain.update(["a"], bias=[-3.0])
    with pytest.raises(softdraw.SoftdrawError, match="add needs bias="):
        plain.add(["f"], np.eye(4)[:1])
    plain.remove(["a"])
    plain.add(["f"], np.eye(4)[:1])
    assert plain.bias.tolist() == [0, -np.inf, 0, 0, 0]


@pytest.mark.parametrize("kind", ["tuned", "hskm"])
def test_an_approximate_model_gives_no_propensities(kind):
    rows = np.random.default_rng(0).standard_normal((600, 16))
    model = softdraw.LogLinear(rows, backend="hskm" if kind == "hskm" else "quantized", seed=0)
    if kind == "tuned":  # `tuned` chooses by timing, so name a setting
        model = model._with_settings({"scan": 0.0, "spread": 3.0})
    for one in (model, model.where(exclude=[0])):
        with pytest.raises(softdraw.SoftdrawError, match="propensities=True needs exact or certified draws"):
            one.sample(rows[0], propensities=True)
        with pytest.raises(softdraw.SoftdrawError, match="inverse_propensity needs exact or certified draws"):
            one.inverse_propensity(rows[0], [1])
        assert not one.log_prob(rows[0], [1]).served


@pytest.mark.parametrize("ids", [{0: True, 1: False}, pd.DataFrame(PAIRS), pd.Series([2, 3, 3]).value_counts()])
def test_a_lookalike_removes_nothing(ids):
    model = four(None)
    with pytest.raises(softdraw.SoftdrawError, match=r"ids (is a dict|is a table|holds counts)"):
        model.remove(ids)
    assert len(model) == 4
