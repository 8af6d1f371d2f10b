"""A layer's `sample` and `top`, as its weights change. Each statistical test has a false-alarm rate of 1e-9."""

import numpy as np
import pytest
import torch
from torch.nn.utils import prune

import softdraw
from softdraw.torch import IndexedLinear, log_prob
from softdraw.torch._softmax import drift as _drift
from softdraw_conformance._check import Violation
from support.layers import dense_logits, problem
from support.models import PATHS, require_law


def raise_a_few_rows(layer, queries):
    layer.weight.data[100:110] += 6 * queries[0] / queries[0].square().sum()  # which no version counter sees


def nudge_every_row(layer, queries):
    """Each logit moves by less than a loss would let pass as slack."""
    layer.weight.data[::2] += 0.2 * queries[0] / queries[0].square().sum()


def swap_biases(layer, queries):
    layer.bias.data[:40] = layer.bias.data[:40].roll(1) + 4


CHANGES = {
    "none": lambda layer, queries: None,
    "a few rows": raise_a_few_rows,
    "every other row": nudge_every_row,
    "a few biases": swap_biases,
    "pruning": lambda layer, queries: prune.l1_unstructured(layer, "weight", 0.5),
}


def changed_layer(change, backend="quantized", **options):
    layer, queries, _ = problem(backend=backend, **options)
    layer.refresh(seed=0)
    CHANGES[change](layer, queries)
    return layer, queries


def require_current_law(layer, queries):
    draws = layer.sample(queries[0], 200_000, seed=0)
    require_law(draws.ids, dense_logits(layer, queries[0]).detach().numpy())
    return draws


@pytest.mark.parametrize("backend", [*PATHS, "auto"])
@pytest.mark.parametrize("change", CHANGES)
def test_draws_and_rankings_follow_the_weights_as_they_are_now(change, backend):
    layer, queries = changed_layer(change, backend)
    before = [values.clone() for values in layer.parameters()]
    draws = require_current_law(layer, queries)
    uses_index = backend == "quantized" and change in ("none", "a few rows", "a few biases")
    assert draws.guarantee == ("certified" if uses_index else "exact")
    best = layer.top(queries, 20, exclude=[100])
    due = dense_logits(layer, queries).detach().index_fill(1, torch.tensor(100), -torch.inf).topk(20)
    np.testing.assert_array_equal(best.ids, due.indices)
    np.testing.assert_allclose(best.logits, due.values, atol=1e-9)
    torch.testing.assert_close(list(layer.parameters()), before, rtol=0, atol=0)


@pytest.mark.parametrize("change", ["a few rows", "every other row"])
def test_a_layer_that_trusts_its_stale_index_is_rejected(change, monkeypatch):
    layer, queries = changed_layer(change)
    monkeypatch.setattr(_drift, "squared_distances", lambda then, now, hashes: np.zeros(len(now)))
    with pytest.raises(Violation):
        require_current_law(layer, queries)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("change", ["a few rows", "every other row"])
def test_a_slates_propensities_are_those_that_log_prob_trains(change, dtype):
    layer, queries = changed_layer(change, dtype=dtype)
    conditions = {"replace": False, "temperature": 0.7, "exclude": torch.arange(50), "boost": {200: 3.0}, "rtol": 0}
    draws = layer.sample(queries.requires_grad_(), 5, propensities=True, seed=0, **conditions)
    found = log_prob(layer, queries, draws.ids, **conditions)
    np.testing.assert_allclose(found.detach(), draws.log_prob.value, atol=1e-4)


def test_draws_follow_pytorchs_generator_and_rankings_leave_it_alone():
    layer, queries = changed_layer("none")
    found = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        found.append(layer.sample(queries, 5).ids.tolist())
    assert found[0] == found[1] != found[2]
    state = torch.get_rng_state()
    layer.top(queries, 3)
    assert torch.equal(state, torch.get_rng_state())
    assert layer.sample(queries, 5, seed=range(8)).ids[3].tolist() == layer.sample(queries[3], 5, seed=3).ids.tolist()


def test_a_mixture_a_rule_and_an_empty_batch():
    layer, queries, _ = problem()
    mixture = softdraw.Mixture(queries[:2], [0.5, 0.5])
    draws = layer.sample(mixture, 6, replace=False, epsilon=0.1, rule=lambda so_far, ids: ids % 2 == 0, seed=0)
    assert (draws.ids % 2).tolist() == [0] * 6
    with pytest.raises(softdraw.SoftdrawError, match="which a layer does not have"):
        layer.top(queries, 3, at_most={"brand": 1})
    assert layer.top(queries[:0], 3).ids.shape == (0, 3)


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda layer: layer.to("meta"), "on the CPU to draw"),
        (lambda layer: layer.weight.data[7].fill_(np.nan), "weight row 7 holds NaN"),
        (lambda layer: layer.bias.data[7].fill_(np.inf), "bias row 7 is"),
        (lambda layer: layer.double().weight.data.add_(1e6), "subtract their mean"),
    ],
)
def test_a_layer_that_cannot_draw_says_why(backend, spoil, message):
    layer, queries = changed_layer("none", backend)
    spoil(layer)
    with pytest.raises(softdraw.SoftdrawError, match=message):
        layer.sample(queries)
    with pytest.raises(softdraw.SoftdrawError, match="queries has width 3"):
        IndexedLinear(4, 10).top(torch.zeros(3), 1)
