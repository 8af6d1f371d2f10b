"""Attributes through changes, views and saves, and `match` on them."""

import decimal
import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import softdraw
from support.models import ROUTES, require_law
from support.shop import Policy, large_shop

COLUMNS = {
    "brand": ["a", "NA", None, ""],
    "price": [19.99, None, 5.0, 25.0],
    "stock": [3, 0, None, 2**60 + 1],
    "ad": [True, None, False, False],
}
LISTING = r"the model has 'brand' \(text\), 'price' \(numbers\), 'stock' \(numbers\), 'ad' \(booleans\)"


def model_with(attributes=COLUMNS, **arguments):
    return softdraw.LogLinear(np.eye(4), attributes=attributes, **arguments)


def listed(model):
    return {name: [None if pd.isna(one) else one for one in own.tolist()] for name, own in model.attributes.items()}


def matching(model, match):
    best = model.top(np.zeros(model.width), len(model), match=match, short="pad")
    return sorted(best.ids[: best.lengths].tolist())


def nullable_frame(columns):
    return pd.DataFrame({name: pd.array(values) for name, values in columns.items()})


def with_categories(columns):
    return nullable_frame(columns).astype({"brand": "category"})


@pytest.mark.parametrize("container", [dict, nullable_frame, with_categories, pl.DataFrame, pa.table])
def test_every_container_gives_the_same_attributes(container):
    model = model_with(container(COLUMNS))
    assert listed(model) == COLUMNS
    assert model.fingerprint == model_with().fingerprint


def test_attributes_are_a_read_only_copy():
    prices = np.arange(4.0)
    flags = np.ones(4, bool)
    model = model_with({"price": prices, "ad": flags})
    prices[0] = 9
    flags[0] = False
    assert listed(model) == {"price": [0, 1, 2, 3], "ad": [True] * 4}
    with pytest.raises(ValueError, match="read-only"):
        model.attributes["price"][0] = 9
    with pytest.raises(TypeError):
        model.attributes["price"] = prices
    assert softdraw.LogLinear(np.eye(2)).attributes == {}


def test_a_frame_goes_by_label_if_its_labels_are_the_ids():
    frame = pd.DataFrame({"size": [4, 3, 2, 1]}, index=list("dcba"))
    model = model_with(frame, ids=list("abcd"))
    assert listed(model) == {"size": [1, 2, 3, 4]}
    model.update(["a", "d"], attributes=pd.DataFrame({"size": [40, 10]}, index=["d", "a"]))
    assert listed(model) == {"size": [10, 2, 3, 40]}
    with pytest.raises(softdraw.SoftdrawError, match="no entry for the item 'a'"):
        model_with(frame.iloc[:3], ids=list("abcd"))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (np.zeros((4, 2)), "a data frame or a dict of columns"),
        ({0: [1, 2, 3, 4]}, "named by text"),
        ({"a": [1, 2]}, r"attributes\['a'\] must have shape \(4,\)"),
        ({"a": [1, "2", 3, 4]}, "holds both"),
        ({"a": [1, True, 3, 4]}, "holds both"),
        ({"a": [["x"], ["y"], [], []]}, r"holds \[\], but an attribute holds one"),
        ({"a": np.arange(4).astype("M8[D]")}, "give dates as numbers"),
        ({"a": {0: "x"}}, "row order"),
        ({"a": [2**70, 1, 2, 3]}, "64 bits"),
        ({"a": [2**60 + 1, 0.5, 2, 3]}, "too large for a float"),
        (pd.DataFrame(np.eye(4)[:, :2], columns=["a", "a"]), "two columns named 'a'"),
    ],
)
def test_bad_attributes_are_refused(attributes, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        model_with(attributes)


@pytest.mark.parametrize(
    ("match", "due"),
    [
        ({"brand": "a"}, [0]),
        ({"brand": ["NA", "", "nobody's"]}, [1, 3]),
        ({"brand": []}, []),
        ({"price": slice(5, 19.99)}, [0, 2]),
        ({"price": slice(None, None)}, [0, 2, 3]),
        ({"price": slice(20, None)}, [3]),
        ({"price": decimal.Decimal("19.99")}, [0]),
        ({"price": range(30)}, [2, 3]),
        ({"price": slice(-(10**400), 10**400)}, [0, 2, 3]),
        ({"stock": 0}, [1]),
        ({"stock": np.array([3.0, 0.5])}, [0]),
        ({"stock": slice(0.5, np.inf)}, [0, 3]),
        ({"stock": [2**60, 2**70]}, []),
        ({"stock": 2**60 + 1}, [3]),
        ({"ad": False}, [2, 3]),
        ({"ad": np.True_}, [0]),
        ({"ad": False, "price": {25}}, [3]),
        ({}, [0, 1, 2, 3]),
    ],
)
def test_a_match_allows_the_items_that_pass_all_of_it(match, due):
    model = model_with()
    assert matching(model, match) == due
    assert model.where(match=match).ids.tolist() == due


def test_a_float32_price_equals_the_number_that_it_was_made_from():
    model = model_with({"price": np.array([19.99, 0.1, 7, 7], np.float32)})
    model.add([4], [[1, 0, 0, 0]], attributes={"price": [19.99]})
    assert matching(model, {"price": 19.99}) == matching(model, {"price": slice(19.99, 19.99)}) == [0, 4]


@pytest.mark.parametrize(
    ("match", "message"),
    [
        ({"colour": "red"}, f"names 'colour', which is not an attribute: {LISTING}"),
        ({"brand": 1}, f"gives 1 for 'brand', which holds text: {LISTING}"),
        ({"price": ["5"]}, f"gives '5' for 'price', which holds numbers: {LISTING}"),
        ({"ad": 1}, "gives 1 for 'ad', which holds booleans"),
        ({"stock": True}, "gives True for 'stock', which holds numbers"),
        ({"brand": slice("a", "b")}, "a slice takes two numbers"),
        ({"price": slice(0, 9, 2)}, "a slice takes two numbers"),
        ({"price": slice(np.nan, 9)}, "a missing value matches nothing"),
        ({"brand": None}, "a missing value matches nothing"),
        ({"price": {"gte": 5}}, "gives a dict for 'price'"),
        ({"price": (5, 20)}, r"a range or two values: write slice\(5, 20\) or \[5, 20\]"),
        ({"price": slice(20, 5)}, "runs backwards"),
        ("brand", "match must be"),
    ],
)
def test_a_bad_match_is_refused(match, message):
    model = model_with()
    with pytest.raises(softdraw.SoftdrawError, match=message):
        model.sample(np.zeros(4), match=match)
    with pytest.raises(softdraw.SoftdrawError, match=message):
        model.where(match=match)


@pytest.mark.parametrize("route", ROUTES)
def test_each_query_follows_the_softmax_over_its_own_match(route):
    """The false-alarm rate is 1e-9 for each query's draws, and for its log Z."""
    shop, thetas = large_shop(n_rows=4000)
    model = shop.model(route)
    matches = [{"brand": ["brand 1", "brand 2"], "price": slice(30, 90)}, None, {"ad": True}]
    given = {"match": matches, "temperature": 3.0, "exclude": [1, 2]}
    draws = model.sample(thetas, 3000, seed=0, **given)
    log_z = model.log_partition(thetas, seed=0, **given)
    for at, match in enumerate(matches):
        logits = Policy(shop, thetas[at], match=match, exclude=[1, 2]).logits[0] / 3
        require_law(draws.ids[at], logits)
        assert abs(log_z.value[at] - special.logsumexp(logits)) <= 6.5 * log_z.stderr[at] + 1e-9
    with pytest.raises(AssertionError):
        require_law(model.sample(thetas[2], 3000, temperature=3.0, seed=0).ids, logits)


def test_a_series_of_matches_goes_by_the_labels_of_the_queries():
    users = pd.DataFrame(np.zeros((2, 4)), index=["ann", "bo"])
    matches = pd.Series({"bo": {"brand": "a"}, "ann": {"stock": 0}})
    assert model_with().top(users, 1, match=matches).ids.tolist() == [[1], [0]]


def test_items_join_and_leave_a_view_as_their_attributes_change():
    model = model_with()
    view = model.where(match={"ad": False}).where(exclude=[3], match={"price": slice(None, 30)})
    assert view.ids.tolist() == [2]
    model.update([0, 2], attributes={"ad": [False, True]})
    model.add([7, 8], np.ones((2, 4)), attributes={"ad": False, "price": [1, None]})
    assert view.ids.tolist() == [0, 7]
    assert view.attributes["price"].tolist() == [19.99, 1]
    model.update([0], features=np.ones((1, 4)))
    model.update([7], bias=[1.0], attributes={"price": [31]})
    assert view.ids.tolist() == pickle.loads(pickle.dumps(view)).ids.tolist() == [0]
    model.compact()
    assert view.top(np.zeros(4), 1).ids.tolist() == [0]


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"colour": ["red"]}, LISTING),
        ({"brand": [5]}, "'brand' holds text, but was given numbers"),
        ({"stock": [0.5]}, "no type holds both"),
        ({"ad": [True, False]}, r"shape \(1,\)"),
    ],
)
def test_a_refused_change_loses_nothing(attributes, message):
    model = model_with()
    with pytest.raises(softdraw.SoftdrawError, match=message):
        model.add([9], np.ones((1, 4)), attributes=attributes)
    with pytest.raises(softdraw.SoftdrawError, match=message):
        model.update([0], attributes=attributes)
    assert (model.version, listed(model)) == (0, COLUMNS)


def test_a_save_has_no_value_of_a_removed_or_updated_item(tmp_path):
    model = model_with({"owner": ["first secret", "second secret", "kept", "kept"]})
    model.remove([0])
    model.update([1], attributes={"owner": "public"})
    model.save(tmp_path / "index")
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert listed(softdraw.load(tmp_path / "index")) == {"owner": ["public", "kept", "kept"]}


@pytest.mark.parametrize("damage", [{"kind": "date"}, {"kind": []}, {"n_texts": 1}, {"name": 5}])
def test_a_damaged_description_is_refused(tmp_path, damage):
    model_with().save(tmp_path)
    path = next(tmp_path.rglob("model.json"))
    record = json.loads(path.read_text())
    size = path.stat().st_size
    record["attributes"][0] |= damage
    path.write_text(json.dumps(record).ljust(size))
    with pytest.raises(softdraw.SoftdrawError, match="damaged"):
        softdraw.load(tmp_path, verify=False)


VALUES = st.fixed_dictionaries(
    {},
    optional={
        "brand": st.sampled_from([None, "a", "b", "é\0"]),
        "size": st.sampled_from([None, 1, -300, 2.5, 2**40]),
        "ad": st.sampled_from([None, True, False]),
    },
)
STEPS = st.tuples(st.sampled_from(["add", "update", "move", "remove", "compact", "reopen"]), st.integers(0, 9), VALUES)


@given(st.lists(STEPS, max_size=12))
def test_attributes_follow_their_items_through_any_history(steps):
    items = {name: {"brand": None, "size": 1, "ad": None} for name in ("x", "y")}
    model = softdraw.LogLinear(np.ones((2, 2)), ids=list(items), attributes=items["x"])
    for number, (step, pick, values) in enumerate(steps):
        name = list(items)[pick % len(items)]
        if step == "add":
            model.add(f"new {number}", [1, 1], attributes=values)
            items[f"new {number}"] = dict.fromkeys(items[name]) | values
        elif step in ("update", "move"):
            model.update(name, [1, 1] if step == "move" else None, attributes=values)
            items[name] = items[name] | values
        elif step == "remove" and len(items) > 1:
            model.remove([name])
            del items[name]
        elif step == "compact":
            model.compact()
        else:
            model = pickle.loads(pickle.dumps(model))

    due = {column: [values[column] for values in items.values()] for column in ("brand", "size", "ad")}
    assert listed(model) == due
    assert model.fingerprint == softdraw.LogLinear(model.features, ids=list(items), attributes=due).fingerprint
    assert model.fingerprint != softdraw.LogLinear(model.features, ids=list(items), attributes={"n": 0}).fingerprint
    assert matching(model, {"brand": "a"}) == sorted(name for name, own in items.items() if own["brand"] == "a")
