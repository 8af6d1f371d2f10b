"""Views, in each of their layouts, on every backend. False alarms are about 1e-9 a test."""

import copy
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special

import softdraw
from softdraw_conformance._check import Violation
from support.models import ROUTES, build, catalogue, logits_of, require_law

pytestmark = pytest.mark.usefixtures("indexed_views")
FEATURES, BIAS, QUERIES = catalogue("biased", n_rows=6000)


def layout(view):
    subset = view._current().subset
    if subset.bounded is None:
        return "mask" if subset.excluded is None else "list"
    return "codes" if len(subset.bounded.table.features.places) else "copy"


@pytest.mark.parametrize(
    ("backend", "share", "due"),
    [
        ("quantized", 0.99, "list"),
        ("quantized", 0.5, "codes"),
        ("quantized", 0.02, "codes"),
        ("naive", 0.6, "mask"),
        ("naive", 0.1, "copy"),
        ("projection", 0.6, "mask"),
        ("hskm", 0.1, "copy"),
    ],
)
def test_each_layout_has_the_law_of_its_items(backend, share, due, index_only):
    allowed = np.random.default_rng(0).random(6000) < share
    model = build(FEATURES, backend, bias=BIAS)
    view, logits = model.where(allowed), np.where(allowed, logits_of(FEATURES, QUERIES[0], BIAS), -np.inf)
    assert (layout(view), len(view), view.guarantee) == (due, allowed.sum(), model.guarantee)
    assert np.array_equal(view.ids, np.flatnonzero(allowed))
    draws = view.sample(np.tile(QUERIES[0], (200, 1)), 100, seed=0)
    assert (draws.guarantee, draws.fingerprint) == (model.guarantee, model.fingerprint)
    require_law(draws.ids, logits)
    with pytest.raises(Violation):
        require_law(draws.ids, 1.15 * logits)
    outside = np.flatnonzero(~allowed)[:1]
    found = view.log_prob(QUERIES[0], [*draws.ids[0, :1], *outside], rtol=0, exclude=outside).value
    assert found == pytest.approx([special.log_softmax(logits)[draws.ids[0, 0]], -np.inf])


def test_gathered_codes_give_each_row_the_bounds_that_it_had():
    from softdraw.plugin.provisional.envelopes import Query, bounds_by_depth

    bounds, rows = build(FEATURES, bias=BIAS)._shared.catalogue.base.bounds, np.arange(0, 6000, 3)
    query = Query(QUERIES[0], 1.0, 100.0)
    whole, subset = bounds_by_depth(bounds, query), bounds_by_depth(bounds.restricted(rows), query)
    whole, subset = np.array(whole)[:, rows], np.array(subset)
    assert np.array_equal(whole[-1], subset[-1])
    # Its signs' bound is rounded up to a byte, on a grid that depends on its block.
    possible = BIAS[rows] > -np.inf
    assert np.abs(whole[0] - subset[0])[possible].max() < 0.15


@pytest.mark.parametrize("threads", [1, 2])
def test_a_view_of_gathered_codes_may_turn_to_the_dense_product(threads):
    view = softdraw.LogLinear(FEATURES, bias=BIAS, backend="quantized", threads=threads, seed=0).where(
        np.arange(0, 6000, 2)
    )
    logits = logits_of(FEATURES, QUERIES, BIAS)[:, ::2]
    require_law(view.sample(np.tile(QUERIES[0], (200, 1)), 100, seed=0).ids // 2, logits[0])
    due = special.softmax(logits, axis=1) @ FEATURES[::2]
    assert view.expectation(QUERIES, rtol=1e-3).value == pytest.approx(due, abs=1e-3)


STEPS = st.tuples(st.sampled_from(["add", "remove", "update", "compact"]), st.sets(st.integers(0, 49), min_size=1))
SOME_IDS = st.none() | st.sets(st.integers(0, 49))


@pytest.mark.parametrize(("backend", "text"), [("naive", True), ("quantized", False)])
@given(st.lists(st.tuples(SOME_IDS, SOME_IDS), min_size=1, max_size=3), st.lists(STEPS, max_size=5))
def test_nested_views_follow_every_change_by_id(backend, text, filters, steps):
    def named(numbers):
        return None if numbers is None else [f"item {one}" if text else one for one in sorted(numbers)]

    rng = np.random.default_rng(0)
    view = model = build(rng.standard_normal((40, 16)), backend, ids=named(range(40)), threads=1)
    passing = set(range(50))
    for allow, exclude in filters:
        view = view.where(named(allow), exclude=named(exclude), unknown="ignore")
        passing = (passing if allow is None else passing & allow) - (exclude or set())
    present = set(range(40))
    for change, numbers in [("compact", set()), *steps]:
        numbers = numbers - present if change == "add" else numbers & present - {min(present)}
        if change == "compact":
            model.compact()
        elif change == "remove":
            model.remove(named(numbers))
        else:
            getattr(model, change)(named(numbers), rng.standard_normal((len(numbers), 16)))
        present = present | numbers if change == "add" else present - numbers if change == "remove" else present
        kept = np.isin(model.ids, named(passing))
        assert set(model.ids.tolist()) == set(named(present))
        assert (view.ids.tolist(), len(view), view.version) == (model.ids[kept].tolist(), kept.sum(), model.version)
        best = view.top(QUERIES[0, :16], 50, short="pad")
        assert (
            best.ids[: best.lengths].tolist() == view.ids[np.argsort(-model.features[kept] @ QUERIES[0, :16])].tolist()
        )


@pytest.mark.parametrize("backend", ROUTES)
def test_a_positional_filter_covers_the_whole_model_unless_its_columns_are_named(backend):
    view = build(FEATURES, backend).where(np.arange(6000) % 3 == 0)
    due = 3 * (np.argsort(-logits_of(FEATURES[::3], QUERIES[0])[1::2])[:5] * 2 + 1)
    for barred, columns in ((np.arange(6000) % 2 == 0, None), (view.ids % 2 == 0, view.ids)):
        assert np.array_equal(view.top(QUERIES[0], 5, exclude=barred, columns=columns).ids, due)
        assert np.array_equal(view.top(QUERIES[0], 5, allow=sparse.csr_array(~barred[None]), columns=columns).ids, due)
        assert np.array_equal(view.where(~barred, columns=columns).top(QUERIES[0], 5).ids, due)


def test_a_view_does_not_see_later_changes_to_the_callers_mask():
    allowed = np.arange(6000) < 3000
    model = build(FEATURES)
    view = model.where(allowed)
    allowed[:] = True
    model.remove([0])
    model.compact()
    assert len(view) == 2999


@pytest.mark.parametrize("arguments", [{"allow": [7000]}, {"exclude": ["7"], "unknown": "ignore"}])
def test_a_bad_id_is_refused_when_the_view_is_made(arguments):
    with pytest.raises(ValueError, match="is not an id in the model"):
        build(FEATURES, "naive").where(**arguments)


def test_threads_share_a_view_while_its_model_changes():
    model = build(FEATURES, threads=1)
    view, best = model.where(np.arange(3000)), np.argsort(-logits_of(FEATURES[:3000], QUERIES[0]))

    def ask(seed):
        if seed % 10 == 5:
            model.remove([best[seed]])
            assert best[seed] not in view.top(QUERIES[0], 100).ids
        return view.sample(QUERIES[0], 10, replace=False, propensities=True, seed=seed).ids

    with ThreadPoolExecutor(4) as threads:
        assert np.max(list(threads.map(ask, range(80)))) < 3000
    assert len(view) == 2992


def test_a_view_takes_memory_in_proportion_to_its_rows():
    model = build(np.random.default_rng(0).standard_normal((60_000, 32), np.float32), threads=1)
    model.where(np.arange(500)).sample(QUERIES[0, :32], 5, replace=False)
    held = []
    for n_rows in (3000, 30_000):
        tracemalloc.start()
        view = model.where(np.arange(n_rows))
        view.sample(QUERIES[0, :32], 5, replace=False)
        held.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        del view
    assert held[0] < held[1] / 3
    assert held[1] < model.features.nbytes / 3


def test_a_view_goes_to_another_process_with_its_model():
    view = build(FEATURES, bias=BIAS).where(np.arange(3000))
    for other in (pickle.loads(pickle.dumps(view)), copy.deepcopy(view)):
        assert np.array_equal(other.sample(QUERIES, 5, seed=0).ids, view.sample(QUERIES, 5, seed=0).ids)
