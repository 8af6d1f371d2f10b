"""Draws against the dense float64 law. Every statistical test has a false-alarm rate of about 1e-9."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

import softdraw
from softdraw._loglinear.model import current_rows
from softdraw._queries.queries import check_queries
from softdraw._race import routes
from softdraw._race.draw import Draw
from softdraw._race.kernels.arrivals import Drawn
from softdraw._race.planning import Execution
from softdraw._race.row_filter import NO_FILTER
from softdraw.plugin.provisional.envelopes import only_route
from softdraw_conformance._check import Violation
from softdraw_conformance._marginals import require_draw_marginals
from softdraw_conformance._statistics import require_uniform, require_within
from support.models import KINDS, ROUTES, build, catalogue, embed, from_logits, logits_of, require_law

pytestmark = pytest.mark.usefixtures("index_only")
each_path = pytest.mark.parametrize("backend", ROUTES)


@each_path
@pytest.mark.parametrize("kind", KINDS)
def test_draws_follow_the_softmax(backend, kind):
    features, bias, queries = catalogue(kind)
    model = build(features, backend, bias=bias)
    logits = logits_of(features, queries[0], bias, 0.9)
    require_draw_marginals(model, queries[0], logits, seed=1, temperature=0.9)
    # One draw a query takes other rounds than thousands do: it never scores most of the likely rows.
    require_law(model.sample(np.tile(queries[0], (2500, 1)), temperature=0.9, seed=2).ids, logits)
    assert model.sample(queries[0]).guarantee == ("exact" if backend == "naive" else "certified")


def test_the_test_rejects_bounds_that_are_too_low():
    features, _, queries = catalogue("uneven")
    model = build(features)
    bounds = model._shared.catalogue.base.bounds
    bounds._setup.code_lengths.slack[:] = 0
    with pytest.raises(Violation):
        require_draw_marginals(model, queries[0], logits_of(features, queries[0]), seed=1)


@each_path
def test_the_test_rejects_a_temperature_that_is_five_percent_off(backend):
    features, _, queries = catalogue("peaked")
    with pytest.raises(Violation):
        require_law(
            build(features, backend).sample(queries[0] * 1.05, 40_000, seed=1).ids, logits_of(features, queries[0])
        )


@pytest.mark.parametrize("width", [1, 2, 3, 15, 16, 17, 100, 777, pytest.param(4096, marks=pytest.mark.slow)])
def test_any_width(width):
    features, _, queries = catalogue("uneven", 600, width)
    require_law(build(features).sample(np.tile(queries[0], (40, 1)), 500, seed=0).ids, logits_of(features, queries[0]))


@each_path
def test_arrival_times_are_exponential_with_rate_z(backend):
    features, _, queries = catalogue("uneven")
    rows = current_rows(build(features, backend))
    with only_route("index"):
        found = rows.draw(check_queries(np.tile(queries[0], (1500, 1)), {}, 0, "", rows), 3, False, None)
    times = np.exp(found.noise - found.products + special.logsumexp(logits_of(features, queries[0])))
    gaps = np.diff(times, prepend=0)
    require_uniform(-np.expm1(-gaps), "gaps")
    with pytest.raises(Violation):
        require_uniform(-np.expm1(-1.25 * gaps), "gaps")


@pytest.mark.slow
@each_path
def test_there_is_no_cap_on_the_number_of_items(backend, monkeypatch):
    monkeypatch.setattr("softdraw_plugins.quantized.clusters._MAX_CLUSTERS", 4)
    features = np.zeros((2**24 + 3, 1), np.float32)
    features[2**24 + 1] = 60
    assert build(features, backend).sample([1.0], 20, seed=0).ids.tolist() == [2**24 + 1] * 20


@pytest.mark.slow
@each_path
def test_running_sums_do_not_stall(backend, monkeypatch):
    monkeypatch.setattr("softdraw_plugins.quantized.clusters._MAX_CLUSTERS", 4)
    features = np.repeat(np.float32([np.log(2), 0]), 2**23)[:, None]
    drawn = build(features, backend).sample([1.0], 30_000, seed=0).ids
    require_within((drawn >= 2**23).sum(), 30_000, 1 / 3, 1 / 3, "the second half")


def state_before(bits):
    """Undo SplitMix64's mixing, to find the state that gives these bits."""
    for shift, factor in ((31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1)):
        bits = (bits ^ bits >> shift ^ bits >> 2 * shift) * pow(factor, -1, 2**64) % 2**64
    return bits


@each_path
@pytest.mark.parametrize("distinct", [False, True])
@pytest.mark.parametrize("bits", [0, 2**64 - 1])
def test_an_impossible_item_is_never_drawn_even_by_an_extreme_uniform(backend, distinct, bits):
    logits = np.where(np.arange(1000) % 3 == 1, 0.0, -np.inf)
    logits[[4, 502, 997]] = 5.0
    model, theta = from_logits(logits, backend)
    rows = current_rows(model).bounded
    for position in range(1, 200):  # each of the stream's first uniforms in turn
        key = (state_before(bits) - position * 0x9E3779B97F4A7C15) % 2**64
        drawn = Drawn(np.zeros((1, 3), np.int64), *np.zeros((2, 1, 3)))
        draw = Draw(rows.query(theta, 1.0), NO_FILTER, key, distinct, None, False, drawn, 0)
        routes.run([draw], rows, Execution(threads=1, forced_route=model.kept_route))
        assert draw.n_drawn == 3
        assert (drawn.rows % 3 == 1).all()
        assert np.isfinite(drawn.noise).all()


def test_the_forced_uniforms_are_extreme_and_still_inside_the_interval():
    from softdraw._race.kernels.streams import uniform

    for bits, due in ((0, 2.0**-53), (2**64 - 1, 1 - 2.0**-53)):
        with np.errstate(over="ignore"):
            assert uniform.py_func(np.array([(state_before(bits) - 0x9E3779B97F4A7C15) % 2**64], np.uint64)) == due


@each_path
def test_a_far_tail_gets_its_share(backend):
    model, theta = from_logits(np.r_[0, np.full(262_144, -20.5)], backend)
    tail = 262_144 * np.exp(-20.5) / (1 + 262_144 * np.exp(-20.5))
    assert tail == pytest.approx(3.28e-4, rel=2e-3)
    require_within(np.count_nonzero(model.sample(theta, 2_000_000, seed=0).ids), 2_000_000, tail, tail, "the tail")


@each_path
def test_half_precision_rows_are_summed_in_full_precision(backend):
    row = embed([1.5])[0].astype(np.float16)
    model, theta = build(np.repeat(row, 131_072, axis=0), backend), embed([1.5])[2]
    require_law(model.sample(theta, 50_000, seed=0).ids // 1024, np.zeros(128))
    estimate = model.log_partition(theta, seed=0)
    assert estimate.value == pytest.approx(logits_of(row, theta)[0] + 11.7835, abs=1e-4 + 6 * estimate.stderr)


@each_path
@pytest.mark.parametrize("temperature", [1e-5, 1e-12, 1e-200, 5e-324, 0])
def test_a_tiny_temperature_gives_the_best_item(backend, temperature, monkeypatch):
    monkeypatch.undo()  # three rows are not worth bounding
    model = build([[2.9], [11.1], [-2.4]], backend)
    assert model.sample([1], 5, temperature=temperature).ids.tolist() == [1] * 5
    assert model.sample([1], 3, temperature=temperature, replace=False).ids.tolist() == [1, 0, 2]


@pytest.mark.parametrize("temperature", [1e-3, 1e-5, 0])
def test_a_tiny_temperature_on_the_index(temperature):
    features, _, queries = catalogue("uneven")
    drawn = build(features).sample(queries, temperature=temperature, seed=0)
    assert drawn.ids[:, 0].tolist() == logits_of(features, queries).argmax(axis=1).tolist()


@each_path
def test_temperature_zero_breaks_ties_evenly(backend):
    model, ties = build([[1.0], [3.0], [3.0], [0.0], [3.0]], backend), np.array([-np.inf, 0, 0, -np.inf, 0])
    require_law(model.sample([1], 3000, temperature=0, seed=0).ids, ties)
    require_law(model.sample(np.ones((600, 1)), 2, temperature=0, replace=False, seed=0).ids[:, 1], ties)


@each_path
def test_a_common_bias_changes_only_log_z(backend):
    features, bias, queries = catalogue("biased")
    bias = np.round(bias * 64) / 64  # so that adding 1e4 is exact
    plain, lifted = build(features, backend, bias=bias), build(features, backend, bias=bias + 1e4)
    logits = logits_of(features, queries[0], bias)
    draws = lifted.sample(queries[0], 40_000, seed=3)
    require_law(draws.ids, logits)
    np.testing.assert_allclose(draws.logits, logits[draws.ids] + 1e4, rtol=1e-14)
    due = plain.log_partition(queries, rtol=0).value + 1e4
    np.testing.assert_allclose(lifted.log_partition(queries, rtol=0).value, due, rtol=1e-14)
    estimate = lifted.log_partition(queries, seed=3)
    assert (np.abs(estimate.value - due) <= 6.5 * estimate.stderr).all()  # a false alarm in about 1e9


@each_path
def test_scores_are_logits_not_probabilities(backend):
    model, theta = from_logits([1, 0, -3], backend)
    counts = np.bincount(model.sample(theta, 100_000, seed=0).ids)
    due = np.array([0.721, 0.265, 0.013])
    require_within(counts, 100_000, due - 5e-4, due + 5e-4, "an item")


def test_a_long_row_far_from_every_cluster_gets_its_half():
    features, _, queries = catalogue("flat", 16_384, 16)
    theta, wins, misses = queries[0], 0, 0
    rest = special.logsumexp(logits_of(features[1:], theta))
    away = np.roll(theta, 1) - theta * (np.roll(theta, 1) @ theta) / (theta @ theta)
    features[0] = theta * rest / (theta @ theta) + 30 * away / np.linalg.norm(away)
    for seed in range(100):
        model = build(features, seed=seed, threads=1)
        wins += np.count_nonzero(model.sample(np.tile(theta, (20, 1)), seed=seed).ids == 0)
        estimate = model.log_partition(theta, seed=seed)
        assert estimate.value == pytest.approx(rest + np.log(2), abs=7 * estimate.stderr)
        misses += abs(estimate.value - rest - np.log(2)) > 2 * estimate.stderr
    require_within(wins, 2000, 0.5, 0.5, "the long row")
    require_within(misses, 100, 0, 0.07, "a miss by two standard errors")


@each_path
@pytest.mark.parametrize("scale", [1e-25, 1e15])
def test_the_scale_of_the_features_does_not_matter(backend, scale):
    features, _, queries = catalogue("uneven", 1000)
    features, temperature = features * np.float32(scale), 1.0 if scale > 1 else 1e-10
    theta = queries[0] * temperature / scale
    drawn = build(features, backend).sample(theta, 20_000, temperature=temperature, seed=0)
    require_law(drawn.ids, logits_of(features, theta, None, temperature))


@each_path
def test_a_zero_query_and_zero_rows_are_uniform(backend):
    require_law(build(catalogue("flat", 100)[0], backend).sample(np.zeros(48), 20_000, seed=0).ids, np.zeros(100))
    require_law(build(np.zeros((100, 48)), backend).sample(np.ones(48), 20_000, seed=0).ids, np.zeros(100))


@each_path
@given(
    shape=st.tuples(st.integers(1, 300), st.integers(1, 40)),
    strength=st.sampled_from([0.0, 0.1, 3.0, 100.0]),
    count=st.integers(1, 20),
    seed=st.integers(0, 2**32),
)
def test_a_slate_is_distinct_possible_and_carries_its_logits(backend, shape, strength, count, seed):
    rng = np.random.default_rng(seed)
    features, theta = rng.standard_normal(shape).astype(np.float32), strength * rng.standard_normal(shape[1])
    bias = np.r_[0, rng.choice([0, 5, -np.inf], shape[0] - 1)]
    count = min(count, np.isfinite(bias).sum())
    drawn = build(features, backend, bias=bias, seed=seed).sample(theta, count, replace=False, seed=seed)
    assert len(set(drawn.ids)) == count
    assert np.isfinite(drawn.logits).all()
    np.testing.assert_allclose(drawn.logits, logits_of(features, theta, bias)[drawn.ids], atol=1e-9)


@each_path
@pytest.mark.parametrize("kind", KINDS)
def test_top_gives_the_best_items_in_order(backend, kind):
    features, bias, queries = catalogue(kind)
    order = np.argsort(-logits_of(features, queries, bias), axis=1)
    model = build(features, backend, bias=bias)
    for k in (1, 10, 700):
        assert (model.top(queries, k).ids == order[:, :k]).all()
    assert (model.top(queries[0], 5, exclude=order[0, :3]).ids == order[0, 3:8]).all()


def test_shapes_and_ids():
    model = softdraw.LogLinear(np.eye(3) * 50, ids=["a", "b", "c"])
    assert model.sample([0, 1, 0]).ids.tolist() == ["b"]
    assert model.sample(np.eye(3), 2).ids.tolist() == [["a", "a"], ["b", "b"], ["c", "c"]]
    assert model.sample(np.empty((0, 3)), 4).ids.shape == (0, 4)
    assert model.log_partition(np.empty((0, 3))).value.shape == (0,)
    assert model.log_prob(np.empty((0, 3)), ["a"]).value.shape == (0, 1)
