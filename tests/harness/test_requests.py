"""The whole request's baseline, and what is reported beside a ratio."""

import dataclasses
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from softdraw import LogLinear
from softdraw_benchmarks import synthetic
from softdraw_benchmarks.dense import DenseSoftmax
from softdraw_benchmarks.harness import load, racing
from softdraw_benchmarks.harness.fallbacks import Fallbacks
from softdraw_benchmarks.harness.standing_filter import StandingFilter


@pytest.fixture(scope="module")
def workload():
    return dataclasses.replace(synthetic.clustered(1500, 16, n_queries=6), bias=np.linspace(-2, 2, 1500))


@pytest.mark.parametrize("rows", [None, np.arange(0, 1500, 2)])
@pytest.mark.parametrize("which", [0, slice(None)])
def test_the_baseline_keeps_to_both_filters_and_reports_true_log_probabilities(workload, rows, which):
    logits = workload.queries.astype(float) @ workload.features.T + workload.bias
    seen = np.argsort(-logits)[:, :30]
    both = StandingFilter(LogLinear(workload.features, bias=workload.bias, seed=0), workload, rows, 0)
    for at, (slate, reported) in enumerate(zip(*both.dense((workload.queries[which], seen[which])), strict=True)):
        left = set(range(1500) if rows is None else rows) - set(seen[at])
        for item, value in zip(slate, reported, strict=True):
            assert value == pytest.approx(logits[at, item] - special.logsumexp(logits[at, list(left)]), abs=1e-4)
            left.remove(item)
    users = (workload.queries, seen)
    assert both.log_prob_error(users, *both.our_slates(users)) < 1e-3
    assert both.log_prob_error(users, *both.our_slates((workload.queries, seen[:, :1]))) > 0.1


def test_the_baseline_draws_plackett_luce_slates():
    """The false-alarm rate is 1e-9. Chances that ignore the first slot are rejected."""
    rows, chances, n = [3, 4, 600, 1100], np.array([0.1, 0.2, 0.3, 0.4]), 4000
    bias = np.full(1200, -np.inf)
    bias[[*rows, 7]] = np.log([*chances, 5])
    dense = DenseSoftmax(np.zeros((1200, 1), np.float32), bias)
    slates, _ = dense.slates(np.zeros((n, 1), np.float32), 2, [np.array([7])] * n)
    pairs = list(itertools.permutations(range(4), 2))
    counts = [(slates == [rows[a], rows[b]]).all(axis=1).sum() for a, b in pairs]
    right = np.array([chances[a] * chances[b] / (1 - chances[a]) for a, b in pairs])
    wrong = np.array([chances[a] * chances[b] for a, b in pairs])
    assert stats.chisquare(counts, n * right).pvalue > 1e-9 > stats.chisquare(counts, n * wrong / wrong.sum()).pvalue


def test_a_query_that_falls_back_counts_once():
    big = synthetic.clustered(20_000, 128, n_queries=3)
    model = LogLinear(big.features, backend="quantized", threads=1, seed=0)
    fallbacks = Fallbacks()
    fallbacks.watching(model.sample)(big.queries[0])
    assert fallbacks.share() == 0
    fallbacks.watching(lambda batch: model.sample(batch, allow=[1, 2], propensities=True))(big.queries)
    assert fallbacks.share() == 3 / 4


def test_only_the_routes_that_score_every_row_count_as_dense():
    fallbacks = Fallbacks()
    watched = fallbacks.watching(lambda route: SimpleNamespace(diagnostics=SimpleNamespace(route=route)))
    watched("pass")
    assert fallbacks.share() == 0
    watched(np.array(["index", "pass", "dense", "float64"]))
    assert fallbacks.share() == 2 / 5


@pytest.mark.parametrize("n", [5, 7, 8, 15, 100])
def test_an_interval_is_the_narrowest_with_its_confidence(n):
    low, high = racing.interval(range(n)[::-1])
    assert low + high == n - 1
    assert 2 * stats.binom.cdf(low, n, 0.5) <= 1 - racing.CONFIDENCE < 2 * stats.binom.cdf(low + 1, n, 0.5)


def test_too_few_rounds_give_their_range():
    assert [racing.interval(values) for values in ([2], [3, 1, 2])] == [(2, 2), (1, 3)]


def test_only_a_busy_spell_gives_a_warning(monkeypatch):
    monkeypatch.setattr(load, "_clocks", iter([(0, 0), (10, 15), (20, 16)]).__next__)
    monkeypatch.setattr(load.psutil, "cpu_count", lambda: 2)
    meter = load.LoadMeter()
    assert meter.warnings("then") == ["the machine was busy then: other work took 1.5 of its 2 cores"]
    assert meter.warnings("now") == []
