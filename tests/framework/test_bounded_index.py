"""One NumPy method makes a backend with the right law, and a false claim is an error. False alarms are 1e-9."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import special

import softdraw
from softdraw.plugin import PluginError
from softdraw.plugin.provisional.envelopes import Bounds
from softdraw_conformance._check import Violation
from suite.subjects import Dense
from support.models import build, catalogue, logits_of, require_law


class Loose(softdraw.BoundedIndex):
    guarantee = "exact"

    def upper_bounds(self, queries):
        return queries @ self.features.T + np.arange(len(self.features)) % 3


@pytest.fixture
def register():
    plugins = []

    def add(kind=Loose, declared=None, **members):
        capabilities = softdraw.Capabilities(**(declared or {}))
        plugins.append(softdraw.IndexPlugin("mine", type("Mine", (kind,), members), capabilities=capabilities))
        softdraw.register(plugins[-1])
        return "mine"

    yield add
    for plugin in plugins:
        softdraw.unregister(plugin)


@pytest.mark.parametrize("guarantee", ["exact", "certified"])
def test_core_supplies_bias_temperature_filters_changes_and_saving(register, guarantee, index_only, tmp_path):
    features, bias, queries = catalogue("biased")
    model = build(features[:-50], register(guarantee=guarantee), bias=bias[:-50])
    model.add(np.arange(3950, 4000), features[-50:], bias[-50:])
    logits = logits_of(features, queries[0], bias, 0.7)
    best = np.argsort(-logits)
    model.remove(best[:2])
    logits[best[:4]] = -np.inf
    law = {"temperature": 0.7, "exclude": best[2:4]}
    draws = model.sample(np.tile(queries[0], (200, 1)), 100, seed=0, **law)
    assert draws.guarantee == model.guarantee == guarantee
    require_law(draws.ids, logits)
    with pytest.raises(Violation):
        require_law(draws.ids, 1.1 * logits)
    estimate = model.log_partition(queries[0], seed=0, **law)
    assert abs(estimate.value - special.logsumexp(logits)) < 6.2 * estimate.stderr
    model.save(tmp_path)
    assert softdraw.load(tmp_path).top(queries[0], 20, **law).ids.tolist() == best[4:24].tolist()


def test_search_is_the_true_top_k():
    features, _, queries = catalogue("uneven")
    found = Loose(features).search(queries.astype(np.float32), 5)
    assert np.array_equal(found.rows, np.argsort(-logits_of(features, queries))[:, :5])


@pytest.mark.parametrize("slack", [0.0, np.inf])
def test_a_float32_product_or_no_knowledge_is_a_bound(register, slack):
    features, _, queries = catalogue("lopsided")
    model = build(features, register(upper_bounds=lambda self, queries: queries @ self.features.T + np.float32(slack)))
    require_law(model.sample(queries[0], 20_000, seed=0).ids, logits_of(features, queries[0]))


def test_a_query_with_its_own_seed_is_bounded_alone(register):
    sizes = []

    def upper_bounds(self, queries):
        sizes.append(len(queries))
        return queries @ self.features.T

    features, _, queries = catalogue("flat")
    model = build(features, register(upper_bounds=upper_bounds), threads=1)
    model.sample(np.tile(queries, (5, 1)), seed=range(40))
    assert set(sizes) == {1}
    model.sample(np.tile(queries, (5, 1)), seed=0)
    assert max(sizes) > 1


@pytest.mark.parametrize("method", ["sample", "top", "log_partition"])
def test_a_row_above_its_exact_bound_names_the_plugin(register, method):
    features, _, queries = catalogue("peaked")
    model = build(features, register(upper_bounds=lambda self, queries: queries @ self.features.T - 0.01))
    with pytest.raises(PluginError, match=r"backend 'mine' claims to be \"exact\", but the logit of row \d+ is 0\.0"):
        getattr(model, method)(queries[0], *([] if method == "log_partition" else [3]))


def test_so_does_a_row_that_an_exact_search_left_out(register):
    def search(self, queries, k):
        return softdraw.plugin.dense_search(self.features[:2000], queries, k)

    features, _, queries = catalogue("flat")
    with pytest.raises(PluginError, match="backend 'mine' claims"):
        build(features, register(Dense, guarantee="exact", search=search)).sample(queries[0], 1000, seed=0)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (np.zeros(4000), r"shape \(4000,\)"),
        (np.full((1, 4000), np.nan), "gave nan for row 0"),
        (np.full((1, 4000), -np.inf), "gave -inf for row 0"),
        (np.full((1, 4000), "1"), "must give real numbers"),
    ],
)
def test_an_answer_that_is_no_bound_is_refused(register, answer, message):
    features, _, queries = catalogue("flat")
    with pytest.raises(PluginError, match=f"backend 'mine'.*{message}"):
        build(features, register(upper_bounds=lambda self, queries: answer)).sample(queries[0])


@pytest.mark.parametrize("members", [{"guarantee": None}, {"guarantee": "good"}, {"bounds": lambda *_: Bounds(3)}])
def test_no_bounds_have_a_default_guarantee(register, members):
    assert not hasattr(softdraw.BoundedIndex, "guarantee")
    with pytest.raises(PluginError, match="must set guarantee"):
        softdraw.LogLinear(np.eye(3), backend=register(**members), seed=0)


@pytest.mark.parametrize(
    ("kind", "declared", "members", "guarantee"),
    [
        (Loose, {}, {}, "exact"),
        (Loose, {"bounds": True}, {}, "exact"),
        (Loose, {"bounds": True, "exact": True}, {}, "exact"),
        (Loose, {}, {"guarantee": "approximate"}, "approximate"),
        (Dense, {}, {"guarantee": "exact"}, "exact"),
        (Dense, {"exact": True}, {}, "exact"),
        (Dense, {}, {}, "approximate"),
    ],
)
def test_a_guarantee_is_stated_once(register, index_only, kind, declared, members, guarantee):
    features, _, queries = catalogue("flat")
    assert build(features, register(kind, declared, **members)).sample(queries[0], seed=0).guarantee == guarantee


@pytest.mark.parametrize(
    ("kind", "declared", "members", "message"),
    [
        (softdraw.BoundedIndex, {}, {"guarantee": "exact"}, "does not define upper_bounds$"),
        (softdraw.MIPSIndex, {}, {"search": Dense.search}, "does not define build, load, save$"),
        (softdraw.CandidateIndex, {}, {}, "does not define candidates, create, read, write$"),
        (Loose, {}, {"save": Dense.save}, "does not define load"),
        (Loose, {}, {"load": Dense.load}, "does not define save"),
        (Loose, {}, {"__init__": lambda self, features, axes: None}, "does not define build"),
        (Loose, {}, {"__init__": lambda self, features: None}, r"must call super\(\).__init__"),
        (Loose, {}, {"build": classmethod(lambda *_: None)}, "must return the index, not NoneType"),
        (Loose, {"exact": True}, {"guarantee": "certified"}, "remove exact=True"),
        (Dense, {}, {"guarantee": "certified"}, "does not define bounds"),
    ],
)
def test_an_incomplete_or_contradictory_class_is_refused(register, kind, declared, members, message):
    with pytest.raises(PluginError, match=message):
        softdraw.LogLinear(np.eye(3), backend=register(kind, declared, **members), seed=0)


def test_the_default_build_refuses_options(register):
    with pytest.raises(ValueError, match="unknown key 'depth'"):
        softdraw.LogLinear(np.eye(3), backend=register(), options={"depth": 3})


def test_the_default_save_reopens_in_another_process(register, tmp_path):
    features, bias, queries = catalogue("biased")
    model = softdraw.LogLinear(features, backend=register(), bias=bias, threads=1, seed=0)
    model.save(tmp_path)
    program = f"""
import softdraw
from framework.test_bounded_index import Loose
softdraw.register(softdraw.IndexPlugin("mine", Loose))
draws = softdraw.load({str(tmp_path)!r}, threads=1).sample({queries[0].tolist()}, 20, seed=0)
print(draws.guarantee, draws.ids.tolist())
"""
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1], capture_output=True, text=True
    )
    assert done.stdout == f"exact {model.sample(queries[0], 20, seed=0).ids.tolist()}\n", done.stderr


def test_another_package_cannot_become_auto(register):
    register()
    assert softdraw.LogLinear(np.eye(3)).backend == "naive"
