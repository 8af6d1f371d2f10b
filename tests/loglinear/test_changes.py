"""Adding, removing and updating items. Every statistical test has a false-alarm rate of about 1e-9."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special

import softdraw
from softdraw_conformance._check import Violation
from softdraw_conformance._marginals import require_draw_marginals, require_slate_marginals
from support.models import ROUTES, build, catalogue, logits_of

pytestmark = pytest.mark.usefixtures("index_only")
BACKENDS = [status.name for status in softdraw.plugins() if status.kind == "backend"]


def changed(backend):
    features, _, queries = catalogue("uneven", 1500)
    theta, ids = queries[0], [f"item{row}" for row in range(1500)]
    model = build(features, backend, ids=ids)
    best = model.top(theta, 40).ids
    model.remove(best[:30])
    model.add(["new", "newer"], [theta * 5 / (theta @ theta), features[0]], bias=[0, 4])
    model.update(best[30:35], features[:5])
    model.update(best[35], bias=-np.inf)
    return model, theta, best


@pytest.mark.parametrize("backend", ROUTES)
def test_draws_and_estimates_follow_the_changed_catalogue(backend):
    model, theta, _ = changed(backend)
    guarantee, ids, logits = model.guarantee, model.ids, logits_of(model.features, theta, model.bias)
    for version in (4, 5):
        assert (model.version, model.guarantee, len(model)) == (version, guarantee, 1472)
        assert (model.ids == ids).all()
        require_draw_marginals(model, theta, logits, seed=0)
        require_slate_marginals(model, theta, logits, seed=0, n_slates=600)
        estimate, mean = model.log_partition(theta, seed=0), model.expectation(theta, seed=0)
        assert estimate.version == model.sample(theta).version == version
        assert estimate.value == pytest.approx(special.logsumexp(logits), abs=7 * estimate.stderr)
        assert (np.abs(mean.value - special.softmax(logits) @ model.features) <= 7 * mean.stderr + 1e-5).all()
        model.compact()
    with pytest.raises(Violation):  # the fault: a new item that is not drawn until the next rebuild
        require_draw_marginals(model, theta, logits, seed=0, exclude=["new"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_draws_new_items_and_never_removed_ones(backend):
    model, theta, best = changed(backend)
    drawn = model.sample(theta, 20_000, seed=0).ids
    assert not np.isin(drawn, [*best[:30], best[35]]).any()
    # Its weight is exact; on an approximate backend the others may lose a little.
    due = np.exp(model.log_prob(theta, "new", rtol=0).value)
    assert np.mean(drawn == "new") == pytest.approx(due, rel=0.3)


def test_sparse_columns_follow_the_order_of_ids():
    model = softdraw.LogLinear(np.zeros((4, 2)))
    model.remove([1])
    model.update([0], [[1, 1]])
    model.add(1, [2, 2])
    assert model.ids.tolist() == [0, 2, 3, 1]
    assert model.sample(np.zeros((4, 2)), allow=sparse.eye(4), columns=model.ids).ids.ravel().tolist() == [0, 2, 3, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model.add(["x", "a"], np.ones((2, 2))), "ids row 1 is 'a', which is already"),
        (lambda model: model.add(["x", "x"], np.ones((2, 2))), "ids row 1 repeats 'x'"),
        (lambda model: model.add([5], np.ones((1, 2))), "ids must be strings"),
        (lambda model: model.add(["x", "y"], [[1, 1], [np.nan, 1]]), "features row 1 holds NaN"),
        (lambda model: model.add(["x"], np.ones((1, 3))), "features has width 3"),
        (lambda model: model.add(["x"], np.ones((2, 2))), "2 rows for 1 ids"),
        (lambda model: model.add([], np.ones((2, 2))), "ids is empty"),
        (lambda model: model.add(["x"], np.ones((1, 2)), [np.inf]), r"bias row 0 is \+inf"),
        (lambda model: model.remove(["a", "z"]), "ids holds 'z'"),
        (lambda model: model.remove(["a", "b"]), "no possible item"),
        (lambda model: model.update(["a", "z"], bias=[1, 1]), "ids holds 'z'"),
        (lambda model: model.update(["a", "b"], bias=[-np.inf] * 2), "no possible item"),
        (lambda model: model.update(["a"]), "needs features, bias or attributes"),
    ],
)
def test_a_rejected_change_alters_nothing(change, message):
    model = softdraw.LogLinear(np.eye(2), ids=["a", "b"])
    before = model._shared.catalogue
    with pytest.raises(softdraw.SoftdrawError, match=message):
        change(model)
    assert model._shared.catalogue is before


def test_added_rows_are_copied_and_repeated_updates_do_not_pile_up():
    model, row = softdraw.LogLinear(np.eye(2)), np.ones((1, 2), np.float32)
    for _ in range(5):
        model.update([0], row)
    row[:] = 9
    assert model.features.tolist() == [[1, 1], [0, 1]]
    assert model._shared.catalogue.n_rows == 3


@pytest.mark.parametrize("backend", ROUTES)
def test_readers_see_one_version_or_the_next(backend):
    features, _, queries = catalogue("flat", 1000)
    model, done, mixtures = build(features, backend), threading.Event(), []
    model.update([0, 1], bias=[100, 100])

    def read():
        while not done.is_set():
            drawn = model.sample(queries, 2, replace=False)
            # Both favourites move in one change, so a result holds exactly its own version's pair.
            mixtures.append(set(drawn.ids.ravel()) != {2 * drawn.version - 2, 2 * drawn.version - 1})

    readers = [threading.Thread(target=read) for _ in range(3)]
    for reader in readers:
        reader.start()
    for first in range(0, 200, 2):
        model.update(range(first, first + 4), bias=[0, 0, 100, 100])
        model.sample(queries[0])
    done.set()
    for reader in readers:
        reader.join()
    assert mixtures
    assert not any(mixtures)


@given(st.lists(st.tuples(st.sampled_from(["put", "remove", "compact"]), st.integers(1, 9), st.integers(-5, 5))))
def test_any_run_of_changes_equals_a_dict(steps):
    items = {row: float(row) for row in range(4)}
    model = build([[value, 1] for value in items.values()])
    for step, key, value in steps:
        if step == "put":
            (model.update if key in items else model.add)([key], [[value, 1]])
            items[key] = value
        elif step == "compact":
            model.compact()
        elif key in items:
            model.remove(key)
            del items[key]
    assert model.ids.tolist() == list(items)
    np.testing.assert_allclose(
        model.log_prob([1, 0], list(items)).value, special.log_softmax(list(items.values())), atol=1e-6
    )
    assert sorted(model.sample([1, 0], len(items), replace=False).ids) == sorted(items)
