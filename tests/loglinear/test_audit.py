"""`audit` and `tuned`. Statistical tests have a false-alarm rate of about 1e-9, and none asserts a time."""

import warnings

import numpy as np
import pytest
from scipy import special

import softdraw
from softdraw._evaluation import tuning
from softdraw._evaluation.audit import ExactLogits, dense_drawer, queries_for
from softdraw._evaluation.sketches import Sketches
from softdraw._evaluation.tuning_limits import Limits
from softdraw._indexes.dense_search import dense_search
from softdraw._loglinear.model import current_rows
from softdraw._race.inspection import bounds_by_depth
from softdraw_conformance._check import Violation
from support.models import build, catalogue, logits_of, require_law

pytestmark = [pytest.mark.usefixtures("index_only"), pytest.mark.filterwarnings("ignore:.*queries are too few")]
BACKENDS = [status.name for status in softdraw.plugins() if status.kind == "backend"]


class SkipsTheBest(softdraw.MIPSIndex):
    def __init__(self, features):
        self.features = features

    @classmethod
    def build(cls, features, context):
        return cls(features)

    def search(self, queries, k):
        return softdraw.Neighbors(*(part[:, 1:] for part in dense_search(self.features, queries, k + 1)))

    save = load = None


@pytest.fixture
def skipping():
    plugin = softdraw.IndexPlugin("skipping", SkipsTheBest)
    softdraw.register(plugin)
    yield "skipping"
    softdraw.unregister(plugin)


@pytest.fixture
def fewest_scanned_is_fastest(monkeypatch):
    def modelled(draws, queries):
        settings = [current_rows(draw.func.__self__).settings or {} for draw in draws]
        return [one.get("scan", 1.0) + 0.01 + 0.0005 * one.get("spread", 0.0) for one in settings]

    monkeypatch.setattr(tuning, "seconds_per_call", modelled)


def test_the_audit_gives_the_law_that_the_draws_follow(skipping):
    features, _, queries = catalogue("uneven")
    model, logits = build(features, skipping), logits_of(features, queries[0])
    ranked = np.sort(logits)[::-1]
    served = np.where(logits == ranked[0], ranked[256], logits)
    report = model.audit(queries[:1])
    assert (
        report.mean_tv
        == report.max_tv
        == pytest.approx(np.abs(special.softmax(logits) - special.softmax(served)).sum() / 2, rel=1e-3)
    )
    assert report.envelope_excess == pytest.approx(ranked[0] - ranked[256], abs=1e-2)
    assert report.additive_error == pytest.approx(ranked[0] - ranked[1])
    assert report.recall == 0.99
    for count in (5, 20_000):  # by light proposals, and with the whole tail scored
        drawn = model.sample(np.tile(queries[0], (5000 // count or 5, 1)), count, seed=0)
        require_law(drawn.ids, served)
    assert drawn.guarantee == "approximate"
    with pytest.raises(Violation):
        require_law(drawn.ids, logits)


def test_tuning_says_when_no_settings_will_do(skipping):
    features, _, queries = catalogue("peaked")
    with pytest.raises(softdraw.SoftdrawError, match=r"no settings of backend 'skipping'.*max_tv=0.005"):
        build(features, skipping).tuned(np.tile(queries, (13, 1)))
    with pytest.raises(ValueError, match="at least 8"):
        build(features).tuned(queries[:3])


def test_settings_that_fail_on_half_of_the_queries_are_refused(skipping):
    features, _, queries = catalogue("peaked")
    chosen_on = np.random.default_rng(0).permutation(8)[:4]
    queries[chosen_on] = 0
    assert build(features, skipping).tuned(queries[np.tile(chosen_on, 25)]).backend == "skipping"
    with pytest.raises(softdraw.SoftdrawError, match="no settings"):
        build(features, skipping).tuned(np.tile(queries, (13, 1)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_can_be_audited_and_tuned(backend):
    features, bias, queries = catalogue("biased", 2000)
    model = build(features, backend, bias=bias)
    report = model.audit(queries)
    assert 0 <= report.mean_tv <= report.max_tv <= 1
    assert report.speedup > 0
    assert report.break_even_queries >= 0
    if model.guarantee != "approximate":
        assert (report.max_tv, report.additive_error, report.envelope_excess, report.recall) == (0, 0, 0, 1)
    tuned = model.tuned(np.tile(queries, (4, 1)), 0.02)
    assert tuned.audit(queries).mean_tv <= 0.02


@pytest.mark.usefixtures("fewest_scanned_is_fastest")
def test_a_tuned_model_is_approximate_within_its_limit_and_shares_the_catalogue():
    features, _, _ = catalogue("uneven", 20_000)
    queries = np.random.default_rng(1).standard_normal((96, 48))
    model = build(features)
    fast = model.tuned(queries[:64], max_tv=0.01)
    assert (fast.guarantee, model.guarantee) == ("approximate", "certified")
    assert fast._settings["scan"] < 0.5
    assert fast.audit(queries[64:]).mean_tv < 0.015
    assert not fast.log_partition(queries[0]).served
    model.add([-1], 1000 * queries[:1])
    assert fast.sample(queries[0]).ids.tolist() == [-1]


def errors_of(model, queries):
    """Each query's total variation before tightening, from all of its float64 logits."""
    rows = current_rows(model)
    return np.array(
        [ExactLogits(rows.bounded, one).law_error(rows.bounded)[0] for one in queries_for(rows, queries, 1.0)]
    )


@pytest.mark.usefixtures("fewest_scanned_is_fastest")
def test_one_outlying_query_does_not_decide_the_settings():
    features, _, _ = catalogue("flat")
    model, queries = build(features), np.random.default_rng(1).standard_normal((328, 48))
    given, unseen = queries[:128], queries[128:]
    usual = model.tuned(given)
    outliers = 100 * features[:200]
    given[0] = outliers[errors_of(usual, outliers).argmax()]
    assert errors_of(usual, given[:1]) > 0.9
    swayed = model.tuned(given)
    assert swayed._settings == usual._settings
    assert errors_of(swayed, unseen).mean() <= 0.005
    given[:8] = given[0]
    assert errors_of(model.tuned(given), given).mean() <= 0.005


@pytest.mark.usefixtures("fewest_scanned_is_fastest")
def test_a_limit_on_a_quantile_holds_on_unseen_queries():
    features, _, _ = catalogue("peaked")
    model, queries = build(features), 6 * np.random.default_rng(1).standard_normal((600, 48))
    given, unseen = queries[:200], queries[200:]
    assert np.quantile(errors_of(model.tuned(given, 0.05), unseen), 0.95) > 0.002
    careful = model.tuned(given, 0.05, max_quantile_tv=0.002)
    assert careful.guarantee == "approximate"
    assert np.quantile(errors_of(careful, unseen), 0.95) <= 0.002


def test_a_quantile_allows_the_exceptions_that_the_binomial_law_does():
    limits, allowed = Limits(1.0, 0.01, 0.95), 5  # of 200: at most 5 has chance 0.062, and at most 6 has 0.124
    assert limits.are_kept(0.02 * (np.arange(200) < allowed))
    assert not limits.are_kept(0.02 * (np.arange(200) <= allowed))


@pytest.mark.usefixtures("fewest_scanned_is_fastest")
def test_too_few_queries_never_give_an_approximate_model_and_bad_limits_are_errors():
    features, _, queries = catalogue("flat", 1000)
    model = build(features)
    with pytest.warns(UserWarning, match="kept the certified.*8 queries are too few.*0.005.*at least 100") as caught:
        assert model.tuned(queries).guarantee == "certified"
    assert caught[0].filename == __file__
    with pytest.raises(softdraw.SoftdrawError, match="at least 230"):
        build(features, "hskm").tuned(queries, 0.1, max_quantile_tv=0.1, quantile=0.99)
    with warnings.catch_warnings(action="error"):
        model.tuned(queries, 0.1)
        build(features, "naive").tuned(queries)
    for name, value in [("quantile", 1), ("quantile", 0), ("max_quantile_tv", -1)]:
        with pytest.raises(softdraw.SoftdrawError, match=f"^{name} must"):
            model.tuned(queries, **{name: value})


@pytest.mark.usefixtures("fewest_scanned_is_fastest")
def test_tuning_stops_at_settings_that_only_get_slower(monkeypatch):
    features, _, _ = catalogue("flat")
    model, measure, measured = build(features), Sketches.total_variation, []
    monkeypatch.setattr(Sketches, "total_variation", lambda *given: measured.append(1) or measure(*given))
    model.tuned(np.random.default_rng(1).standard_normal((100, 48)))
    assert 100 <= len(measured) < 100 * len(current_rows(model).bounded.bounds.settings()) / 3


@pytest.mark.parametrize("offset", [0, 1e5])
@pytest.mark.parametrize("resolution", [1e-3, 1e-9])
def test_sketches_measure_what_all_the_logits_do(offset, resolution):
    """Seven of the standard errors that a sketch promises: a false-alarm rate under 1e-9."""
    features, bias, queries = catalogue("biased", 9000)
    bias[0] = 1e30
    model = build(features + np.float32(offset), bias=bias)._with_settings({"scan": 0.02, "spread": -2.0})
    model.remove(np.arange(50))
    model.add([-1], features[:1] + np.float32(offset), [6.0])
    due = errors_of(model, queries)
    rows = current_rows(model)
    sketches = Sketches(rows, queries_for(rows, queries, 1.0), resolution)
    found = np.array([sketches.total_variation(at, rows.bounded) for at in range(len(queries))])
    margins = 7 * np.sqrt(resolution * due) + 1e-9
    assert (due > margins).any(), "a sketch that saw nothing would pass"
    assert (abs(found - due) <= margins).all()


@pytest.mark.parametrize(("depth", "other"), [(0, -1), (-1, 0)], ids=["signs", "record"])
def test_the_audit_sees_a_query_built_against_one_code(depth, other):
    features = np.random.default_rng(0).standard_normal((500, 128), dtype=np.float32) / np.float32(128**0.5)
    bias = np.where(np.arange(500) == 0, 4.0, 0.0)
    model = build(features, bias=bias)
    bounded = current_rows(model).bounded

    def first_rows_bounds(theta):
        return np.array(bounds_by_depth(bounded.bounds, bounded.query(theta, 1.0)))[:, 0] + bounded.table.shift

    # The slack is the same for θ and −θ, so their difference reads the row back as each depth has coded it.
    coded = np.array([first_rows_bounds(axis) - first_rows_bounds(-axis) for axis in np.eye(128)]).T / 2
    shallow, deep = (features[0] - coded)[[other, depth]]
    theta = deep - shallow * (deep @ shallow) / (shallow @ shallow)
    theta *= 12 / np.linalg.norm(theta)
    logits, bounds = logits_of(features, theta, bias), first_rows_bounds(theta)
    assert bounds[depth] < logits[0] < bounds[other]
    due = special.softmax(logits)[0] - special.softmax(np.append(bounds.min(), logits[1:]))[0]
    assert due > 0.01
    assert model.audit([theta]).max_tv == pytest.approx(due, rel=1e-3)


@pytest.mark.parametrize("scan", [0.0, 0.1])
def test_unscanned_clusters_are_covered_not_dropped(scan):
    features, bias, queries = catalogue("biased", 6000)
    model = build(features, bias=bias)._with_settings({"scan": scan, "spread": 6.0})
    assert model.audit(queries).max_tv < 1e-6
    logits = logits_of(features, queries[0], bias)
    require_law(model.sample(np.tile(queries[0], (1500, 1)), 2, seed=0).ids, logits)
    require_law(model.sample(queries[0], 40_000, seed=0).ids, logits)


def test_the_dense_baseline_draws_from_the_softmax():
    features, bias, queries = catalogue("biased", 1100, 4)
    draw = dense_drawer(current_rows(build(features, "naive", bias=bias)).catalogue, 0.5, np.random.default_rng(0))
    require_law([draw(queries[0]) for _ in range(4000)], logits_of(features, queries[0], bias, 0.5))
