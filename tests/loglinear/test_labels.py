"""pandas objects go by label where their labels are ids, by place where they cannot be, and are refused in between."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import softdraw

TEXT, NUMBERS = list("abcd"), [10, 20, 30, 40]
FLAGS = [False, False, True, True]


def four(ids):
    return softdraw.LogLinear(np.eye(4), ids=ids)


def possible(model, theta=(0, 0, 0, 0), **conditions):
    draws = model.top(theta, 4, short="pad", **conditions)
    slates = zip(np.atleast_2d(draws.ids).tolist(), np.atleast_1d(draws.lengths), strict=True)
    found = [sorted(ids[:length]) for ids, length in slates]
    return found if draws.ids.ndim == 2 else found[0]


@given(st.sampled_from([TEXT, NUMBERS]), st.permutations(range(4)))
def test_flags_go_by_their_labels_in_any_order(ids, order):
    flags = pd.Series(FLAGS, ids).iloc[order]
    model = four(ids)
    assert possible(model, allow=flags) == model.where(flags).ids.tolist() == ids[2:]
    assert possible(model, exclude=flags) == ids[:2]
    assert possible(model, np.zeros((2, 4)), allow=[flags, ~flags]) == [ids[2:], ids[:2]]
    assert possible(model, np.zeros((2, 4)), allow=pd.DataFrame([flags, ~flags])) == [ids[2:], ids[:2]]


def test_labelled_flags_outlive_the_order_and_may_name_some_items_or_unknown_ones():
    model, flags = four(TEXT), pd.Series(FLAGS, TEXT)
    model.remove(["a"])
    model.add(["e"], np.eye(4)[:1])
    assert possible(model, allow=flags) == ["c", "d"]
    assert possible(model, exclude=flags.iloc[2:]) == ["b", "e"]
    with pytest.raises(ValueError, match="'a', which is not an id"):
        possible(model, allow=~flags)
    assert possible(model, allow=~flags, unknown="ignore") == ["b"]


@given(st.sampled_from([TEXT, NUMBERS]), st.permutations(range(4)))
def test_biases_and_features_go_by_their_labels_in_any_order(ids, order):
    bias = pd.Series([1.0, 2, 3, 4], ids).iloc[order]
    features = pd.DataFrame(np.eye(4), ids).iloc[order[::-1]]
    built = softdraw.LogLinear(features, ids=ids, bias=bias)
    updated = softdraw.LogLinear(np.zeros((4, 4)), ids=ids)
    updated.update(ids, features, bias)
    grown = softdraw.LogLinear(np.eye(4)[:1], ids=ids[:1], bias=[1.0])
    grown.add(ids[1:], features, bias)
    for model in (built, updated, grown):
        assert model.bias.tolist() == [1, 2, 3, 4]
        assert np.array_equal(model.features, np.eye(4))


def test_a_bias_that_lacks_an_item_or_repeats_one_is_refused():
    with pytest.raises(ValueError, match="bias goes by its labels, but has no entry for the item 'd'"):
        softdraw.LogLinear(np.eye(4), ids=TEXT, bias=pd.Series(1.0, list("abcx")))
    with pytest.raises(ValueError, match="has 'a' twice"):
        four(TEXT).update(["a", "b"], bias=pd.Series(1.0, list("aab")))


@pytest.mark.parametrize("ids", [TEXT, NUMBERS, [1, 2, 3, 4], [0, 1, 2, 3]], ids=str)
@pytest.mark.parametrize("index", [range(4), [7, 5, 9, 6], list("wxyz"), pd.date_range("2020", periods=4)], ids=str)
def test_the_columns_of_one_frame_go_by_place(index, ids):
    items = pd.DataFrame({"id": ids, "factors": list(np.eye(4)), "bias": [1.0, 2, 3, 4], "in_stock": FLAGS}, index)
    model = softdraw.LogLinear(items["factors"], ids=items["id"], bias=items["bias"])
    assert model.bias.tolist() == [1, 2, 3, 4]
    assert possible(model, allow=items["in_stock"]) == ids[2:]
    users = pd.DataFrame({"factors": list(np.eye(4)), "seen": [[one] for one in ids]}, index)
    assert possible(model, users["factors"], allow=users["seen"]) == [[one] for one in ids]


@pytest.mark.parametrize(
    ("ids", "index"),
    [([3, 2, 1, 0], range(4)), (None, [3, 2, 1, 0]), (NUMBERS, [50, 30, 20, 10]), ([1, 2, 3, 4], [2, 3])],
    ids=["ids are row numbers in another order", "a sorted frame", "some labels are ids", "a filtered frame"],
)
def test_integer_labels_that_could_be_ids_or_row_numbers_are_refused(ids, index):
    flags = pd.Series(FLAGS[-len(index) :], index)
    with pytest.raises(ValueError, match=r"could be ids or row numbers.*rename_axis.*to_numpy"):
        possible(four(ids), allow=flags)
    with pytest.raises(ValueError, match="could be ids or row numbers"):
        softdraw.LogLinear(np.eye(4), ids=ids, bias=flags.astype(float))
    assert possible(four(ids), allow=flags.rename_axis("id"), unknown="ignore") == sorted(index[-2:])


def test_a_column_from_a_frame_that_was_since_sorted_is_refused():
    items = pd.DataFrame({"id": TEXT, "bias": [4.0, 3, 2, 1]})
    with pytest.raises(ValueError, match="bias and ids have the same labels in different orders"):
        softdraw.LogLinear(np.eye(4), ids=items["id"], bias=items["bias"].sort_values())


def test_a_boost_needs_ids_for_labels():
    assert four([1, 2, 3, 4]).top(np.zeros(4), 1, boost=pd.Series([0, 5.0, 0, 0], [4, 3, 2, 1])).ids == [3]
    assert four(None).top(np.zeros(4), 1, boost=pd.Series([0, 5.0, 0, 0])).ids == [1]
    with pytest.raises(ValueError, match="boost has row numbers for labels"):
        four([1, 2, 3, 4]).top(np.zeros(4), 1, boost=pd.Series([0, 5.0, 0, 0]), unknown="ignore")


@pytest.fixture(params=[["zoe", "ann", "max"], [2, 0, 1], [30, 10, 20]], ids=str)
def users(request):
    """Three users out of order. The first has seen a, the second b and the third c."""
    return pd.DataFrame({"user_id": request.param, "factors": list(np.zeros((3, 4))), "item_id": list("abc")})


def test_histories_go_by_the_labels_of_the_queries(users):
    theta = users.set_index("user_id")["factors"]
    histories = users.groupby("user_id")["item_id"].agg(list)
    assert possible(four(TEXT), theta, allow=histories) == [["a"], ["b"], ["c"]]
    assert possible(four(TEXT), theta, exclude=histories.drop(theta.index[1])) == [list("bcd"), TEXT, list("abd")]
    with pytest.raises(ValueError, match="allow goes by its labels, but has no entry for the query"):
        possible(four(TEXT), theta, allow=histories.iloc[1:])


def test_histories_are_refused_beside_queries_that_lack_their_labels(users):
    histories = users.groupby("user_id")["item_id"].agg(list)
    with pytest.raises(ValueError, match=r"exclude has labels.*but theta does not"):
        possible(four(TEXT), users["factors"], exclude=histories)
    with pytest.raises(ValueError, match=r"exclude has labels.*but theta does not"):
        possible(four(TEXT), np.zeros((3, 4)), exclude=histories.iloc[::-1])
    in_order = histories.reindex(users["user_id"]).to_numpy()
    assert possible(four(TEXT), users["factors"], allow=in_order) == [["a"], ["b"], ["c"]]


def test_every_argument_with_an_entry_for_each_query_goes_by_label():
    model, theta = four(TEXT), pd.DataFrame(np.eye(4)[:2], ["zoe", "ann"])
    own = {"temperature": [0.5, 2.0], "seed": [1, 2], "boost": [{"c": 1.0}, {"d": 2.0}]}
    labelled = {name: pd.Series(values, theta.index).sort_index() for name, values in own.items()}
    assert np.array_equal(model.sample(theta, 30, **labelled).logits, model.sample(theta, 30, **own).logits)
    slates = pd.DataFrame([["a"], ["b"]], theta.index)
    assert np.array_equal(model.log_prob(theta, slates.sort_index()).value, model.log_prob(theta, slates).value)
    perplexities = pd.Series([2.0, 3.0], theta.index)
    found, due = (model.temperature_for(theta, one, rtol=0) for one in (perplexities.sort_index(), [2.0, 3.0]))
    assert np.array_equal(found, due)


def test_dimensions_go_by_the_names_of_a_frames_columns(tmp_path):
    model = softdraw.LogLinear(pd.DataFrame({"price": [1.0, 0], "rating": [0.0, 1]}))
    model.add([2], pd.DataFrame({"rating": [0.25], "price": [0.5]}))
    model.compact()
    model.save(tmp_path)
    theta = pd.DataFrame({"rating": [4.0], "price": [0.0]})
    for one in (model, softdraw.load(tmp_path)):
        assert one.top(theta, 3).logits.tolist() == [one.top(theta.iloc[0], 3).logits.tolist()] == [[4, 1, 0]]
        assert one.top(theta.set_axis(["u", "v"], axis=1), 1).ids == [[0]]
        with pytest.raises(ValueError, match="theta has 'rating' where the model's features had 'price'"):
            one.top(theta.set_axis(["rating", "age"], axis=1), 1)


def test_a_null_among_integer_ids_is_named():
    with pytest.raises(ValueError, match="row 1"):
        softdraw.LogLinear(np.eye(3), ids=pd.Series([1, None, 3], dtype="Int64"))


@pytest.mark.parametrize("ids", [TEXT, [3, 1, 0, 2]], ids=str)
def test_a_mask_goes_by_place_only_in_the_order_of_the_models_own_frame(ids, tmp_path):
    items = pd.DataFrame({"id": ids, "in_stock": FLAGS}, index=[2, 0, 3, 1])
    softdraw.LogLinear(np.eye(4), ids=items["id"]).save(tmp_path)
    model = softdraw.load(tmp_path)
    assert possible(model, allow=items["in_stock"]) == sorted(ids[2:])
    with pytest.raises(ValueError, match=r"to_numpy\(\) to go by place"):
        possible(model, allow=items["in_stock"].iloc[::-1])


@pytest.mark.parametrize("index", [["40", "30", "20", "10"], pd.MultiIndex.from_product([[0], NUMBERS[::-1]])], ids=str)
def test_keys_that_are_no_ids_are_not_taken_by_place(index):
    with pytest.raises(ValueError, match="neither the items' ids nor the index of the frame"):
        possible(four(NUMBERS), allow=pd.Series(FLAGS, index))
    with pytest.raises(ValueError, match="neither the items' ids nor the index of the frame"):
        four(NUMBERS).update(NUMBERS, bias=pd.Series(1.0, index))


def test_ids_that_a_join_made_floats_are_still_ids():
    assert possible(four(NUMBERS), allow=pd.Series(FLAGS, [40.0, 30.0, 20.0, 10.0])) == [10, 20]


@pytest.mark.parametrize(("queries", "keys"), [(pd.Index([1, 0], name="user"), [0, 1]), ([7, 3], [3, 9])], ids=str)
def test_histories_whose_labels_and_places_disagree_are_refused(queries, keys):
    with pytest.raises(ValueError, match="same labels in different orders"):
        possible(four(TEXT), pd.DataFrame(np.zeros((2, 4)), queries), exclude=pd.Series([["a"], ["b"]], keys))


def test_a_batch_of_new_users_has_no_exclusions_and_ungrouped_pairs_are_refused():
    theta = pd.DataFrame(np.zeros((2, 4)), pd.Index(["new", "newer"], name="user"))
    clicks = pd.Series(["a", "b"], pd.Index(["ann", "zoe"], name="user"))
    assert possible(four(TEXT), theta, exclude=clicks.groupby(level=0).agg(list)) == [TEXT, TEXT]
    with pytest.raises(ValueError, match=r"groupby\(level=0\)"):
        possible(four(TEXT), theta.set_axis(clicks.index), allow=clicks)


@pytest.mark.parametrize("built_from", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("asked_with", [pd.DataFrame, pl.DataFrame])
def test_dimensions_go_by_name_in_any_library(built_from, asked_with):
    model = softdraw.LogLinear(built_from({"x": [1.0, 0], "y": [0.0, 1]}))
    assert model.top(asked_with({"y": [9.0], "x": [0.0]}), 1).ids == [[1]]


def test_an_off_policy_log_in_two_orders_is_refused():
    log = pd.DataFrame({"reward": np.arange(200) % 2, "logged": 0.5, "target": 0.1 + 0.8 * (np.arange(200) % 2)})
    with pytest.raises(ValueError, match="rewards and target_prob have the same labels in different orders"):
        softdraw.off_policy_value(log["reward"], log["logged"], log["target"].sort_values())
