"""`audit` and `tuned`. Statistical tests have a false-alarm rate of about 1e-9, and none asserts a time."""

import numpy as np
import pytest
from scipy import special

import softdraw
from softdraw._loglinear import tuning
from softdraw._loglinear.audit import dense_drawer, measure_errors
from softdraw._loglinear.model import snapshot_of
from softdraw.plugin._dense_search import dense_search
from softdraw_conformance._check import Violation
from support.models import build, catalogue, logits_of, require_law

pytestmark = pytest.mark.usefixtures("index_only")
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
        return [(draw.func.__self__.settings or {}).get("scan", 1.0) + 0.01 for draw in draws]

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
        build(features, skipping).tuned(queries)
    with pytest.raises(ValueError, match="at least 8"):
        build(features).tuned(queries[:3])


def test_settings_that_fail_on_the_held_out_queries_are_refused(skipping):
    features, _, queries = catalogue("peaked")
    chosen_on = np.random.default_rng(0).permutation(8)[:4]
    queries[chosen_on] = 0
    assert build(features, skipping).tuned(queries[np.tile(chosen_on, 2)]).backend == "skipping"
    with pytest.raises(softdraw.SoftdrawError, match="no settings"):
        build(features, skipping).tuned(queries)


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
    assert measure_errors(snapshot_of(model.tuned(queries, 0.02)), queries).tv.mean() <= 0.02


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
    draw = dense_drawer(snapshot_of(build(features, "naive", bias=bias)).catalogue, 0.5, np.random.default_rng(0))
    require_law([draw(queries[0]) for _ in range(4000)], logits_of(features, queries[0], bias, 0.5))
