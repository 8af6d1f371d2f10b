"""A whole request to a sharded model, against a dense float64 reference. False alarms are about 1e-9 a test."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special

import softdraw
from softdraw.distributed import ShardedLogLinear
from softdraw_conformance._check import Violation
from storage.write_fixtures import FIXTURES
from support.models import kept_to_index, require_law
from support.requests import Case, slot_log_probs


@pytest.fixture(scope="module", params=["naive", "quantized"])
def case(request, client):
    case = Case("naive")
    shards = np.split(case.features, [2500, 2510])
    with ShardedLogLinear(shards, client=client, bias=case.bias, ids=case.ids, backend=request.param, seed=0) as model:
        kept_to_index(model)
        case.local, case.view = case.view, model.where(exclude=case.barred).where(exclude=["gone"], unknown="ignore")
        yield case


def test_draws_follow_the_law_of_all_arguments_together(case):
    assert len(case.view) == len(case.local)
    draws = case.view.sample(case.thetas, 20_000, seed=0, **case.conditions)
    for rows, logits in zip(case.rows(draws.ids), case.logits(), strict=True):
        require_law(rows, logits)
    with pytest.raises(Violation):
        require_law(rows, 1.15 * logits)


@pytest.mark.parametrize("replace", [False, True])
def test_every_method_agrees_with_the_reference(case, replace):
    view, thetas, law, logits = case.view, case.thetas, case.conditions, case.logits()
    draws = view.sample(thetas, 10, replace=replace, propensities=True, seed=2, **law)
    due = np.array([slot_log_probs(*one, replace) for one in zip(logits, case.rows(draws.ids), strict=True)])
    p, given = special.softmax(logits, axis=1), {"replace": replace, "seed": 3, **law}
    pairs = [
        (draws.log_prob, due),
        (view.log_prob(thetas, draws.ids, **given), due),
        (view.inverse_propensity(thetas, draws.ids, **given), np.exp(-due if replace else -due.cumsum(axis=1))),
        (
            view.log_prob_grad(thetas, draws.ids, **given),
            case.local.log_prob_grad(thetas, draws.ids, rtol=0, **given).value,
        ),
        (
            view.position_prob(thetas, draws.ids, seed=3, **law),
            case.local.position_prob(thetas, draws.ids, rtol=0, **law).value,
        ),
        (view.log_partition(thetas, seed=3, **law), special.logsumexp(logits, axis=1)),
        (view.expectation(thetas, seed=3, **law), p @ case.features),
        (view.entropy(thetas, seed=3, **law), special.entr(p).sum(axis=1)),
    ]
    for estimate, truth in pairs:
        assert (np.abs(estimate.value - truth) <= 6.5 * estimate.stderr + 2e-6 * np.abs(truth) + 1e-9).all()
    assert np.array_equal(case.rows(view.top(thetas, 5, **law).ids), np.argsort(-logits, axis=1)[:, :5])


def test_temperature_for_is_the_local_models(case):
    found, due = (one.temperature_for(case.thetas[:1], 50, rtol=0) for one in (case.view, case.local))
    assert found == pytest.approx(due)


def test_numbered_shards_pad_and_have_the_local_fingerprint(exact, uneven):
    law = {"allow": [[1, 700, 745, 1199], None], "short": "pad", "temperature": [1, 2]}
    draws = exact.sample(uneven.queries[:2], 5, replace=False, propensities=True, seed=0, **law)
    assert (draws.lengths.tolist(), sorted(draws.ids[0, :3])) == ([3, 5], [1, 700, 1199])
    again = exact.log_prob(uneven.queries[:2], draws.ids, replace=False, **law)
    assert again.value == pytest.approx(draws.log_prob.value, abs=1e-5)
    assert draws.fingerprint == again.fingerprint == softdraw.LogLinear(uneven.features, bias=uneven.bias).fingerprint


@pytest.mark.parametrize(
    ("conditions", "message"),
    [({"top_k": 3}, "does not take top_k"), ({"exclude": [[1200]]}, "holds 1200"), ({"boost": {-1: 1}}, "holds -1")],
)
def test_refusals(exact, uneven, conditions, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        exact.sample(uneven.theta, **conditions)
    with pytest.raises(softdraw.SoftdrawError, match="allow holds 1200"):
        exact.where([1200])


@pytest.mark.parametrize("cut", [1, 2])
def test_a_huge_bias_in_one_shard_disturbs_no_other_item(client, cut):
    with ShardedLogLinear(np.split(np.array([[0.0], [0], [3]]), [cut]), client=client, bias=[1e300, 0, 0]) as model:
        slates = model.sample(np.ones((2000, 1)), 2, replace=False, seed=0).ids
        assert not slates[:, 0].any()
        require_law(slates[:, 1], np.array([-np.inf, 0, 3]))
        assert model.log_partition([1.0], exclude=[0]).value == pytest.approx(np.logaddexp(0, 3))


def test_a_folder_in_format_1_with_changed_shards_opens(client):
    with ShardedLogLinear.load(Path(__file__).parent / "fixtures/format-1", client=client) as model:
        best = model.top([1, 0], 7)
    assert best.ids.tolist() == list("edihcaf")
    assert best.logits.tolist() == [13, 8, 6.25, 4.25, 1, 0.5, 0.25]


def test_a_second_page_with_the_same_seed_is_not_skewed_across_shards(client):
    """Items 0 and 1 share a shard, so excluding one must also renew the other shard's noise. False alarms: 1e-9."""
    with ShardedLogLinear([np.ones((2, 1)), np.ones((1, 1))], client=client) as model:
        thetas, seeds = np.zeros((3000, 1)), range(3000)
        first = model.sample(thetas, seed=seeds).ids
        second = model.sample(thetas, seed=seeds, exclude=first).ids
    require_law(3 * first + second, np.where(np.eye(3).ravel(), -np.inf, 0.0))


@pytest.mark.parametrize("ids", [list("abcd"), [10, 20, 30, 40]], ids=str)
def test_labelled_flags_and_biases_go_by_label(client, ids):
    bias = pd.Series([4.0, 3, 2, 1], ids[::-1])
    for given in ({"ids": ids, "bias": bias}, {"ids": [ids[:2], ids[2:]], "bias": [bias.iloc[2:], bias.iloc[:2]]}):
        with ShardedLogLinear(np.split(np.eye(4), 2), client=client, **given) as model:
            best = model.top(np.zeros(4), 2, allow=bias < 2.5)
            assert (best.ids.tolist(), best.logits.tolist()) == (ids[1::-1], [2, 1])
            assert model.top(np.zeros(4), 1, allow=pd.Series([True, False, False, False])).ids == ids[:1]


def test_a_shard_that_still_holds_removed_items_is_saved_without_them(client, tmp_path):
    with ShardedLogLinear([FIXTURES / "format-2" / "quantized"], client=client) as model:
        model.save(tmp_path)
        with ShardedLogLinear.load(tmp_path, client=client) as loaded:
            assert loaded.fingerprint == model.fingerprint
