"""`softdraw.torch.log_prob` against dense autograd. Each statistical test has a false-alarm rate of about 1e-9."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import softdraw
from softdraw._queries.probabilities import ItemProbabilities
from softdraw.plugin.provisional.envelopes import only_route
from softdraw.torch import IndexedLinear, cross_entropy, log_partition, log_prob
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from support.layers import assert_same_gradients, gradients
from support.models import ROUTES
from support.shop import Policy, Shop, large_shop, small_shop, within_budget

SHOP, THETAS = large_shop(12_000, 48)
SHOP.bias[::17] = -np.inf
THETAS = THETAS / 3
K = 4
PAD = np.iinfo(np.int64).min
FOR_ANY_SOURCE = {
    "plain": {},
    "with replacement": {"replace": True},
    "temperature": {"temperature": 0.6},
    "history": {"exclude": list(range(0, 12_000, 3)), "temperature": 1.5},
    "allow": {"allow": list(range(100, 6000))},
    "only the slate": {"allow": [1, 2, 3, 4]},
    "boost": {"boost": {1: 6.0, 2: -np.inf, 5: 3.0, 6: 9.0}, "exclude": [6], "temperature": 0.8},
}
FOR_FIXED_ROWS = {
    "match": {"match": {"price": slice(20, 70)}},
    "cap": {"at_most": {"topic": 1}},
    "epsilon": {"epsilon": 0.3, "temperature": 0.7},
    "epsilon with replacement": {"epsilon": 0.3, "replace": True},
    "truncated": {"top_k": 50},
    "all at once": {
        "at_most": {"topic": 2, "brand": 1},
        "slots": {1: {"ad": True}},
        "rule": within_budget(SHOP, 300),
        "match": {"price": slice(5, None)},
        "epsilon": 0.1,
        "boost": {1: 5.0},
        "temperature": 0.8,
    },
}
CASES = FOR_ANY_SOURCE | FOR_FIXED_ROWS
WEIGHTS = torch.tensor(np.random.default_rng(0).standard_normal((len(THETAS), K)))


@functools.cache
def model_on(route):
    return SHOP.model(route)


def dense_log_probs(shop, rows, bias, queries, slates, conditions):
    """Each slot from its definition, in float64 autograd. `Policy` says what the slot allows."""
    boosts = torch.zeros_like(bias)
    for item, amount in conditions.get("boost", {}).items():
        boosts[item] = amount
    found = []
    for query, slate in zip(queries.double(), slates.tolist(), strict=True):
        policy = Policy(shop, query.detach().numpy(), **conditions)
        logits = (rows @ query + bias + boosts) / policy.temperature
        for slot, item in enumerate(slate):
            allowed = policy.allowed(slate[:slot])
            competes = torch.from_numpy(allowed & (policy.logits[0] > -np.inf))
            softmax = logits.masked_fill(~competes, -torch.inf).softmax(0)[item]
            found.append(((1 - policy.epsilon) * softmax + policy.epsilon / allowed.sum()).log())
    return torch.stack(found).reshape(slates.shape)


def slates_under(case, dtype=torch.float64):
    conditions = {"replace": False} | CASES[case]
    slates = model_on("naive").sample(THETAS, K, seed=0, **conditions).ids
    if conditions["replace"]:
        slates[:, 2] = slates[:, 0]
    return torch.tensor(THETAS, dtype=dtype, requires_grad=True), torch.tensor(slates), conditions


def dense_for_fixed_rows(queries, slates, conditions):
    return dense_log_probs(
        SHOP, torch.tensor(SHOP.features).double(), torch.tensor(SHOP.bias), queries, slates, conditions
    )


def layer_of(shop, dtype=torch.float32, **options):
    layer = IndexedLinear(*shop.features.shape[::-1], dtype=dtype, **options)
    layer.load_state_dict({"weight": torch.tensor(shop.features), "bias": torch.tensor(shop.bias)})
    return layer


@pytest.mark.parametrize(("rtol", "within"), [(0, 1e-9), (0.025, 0.1)])
@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("case", CASES)
def test_a_models_values_and_gradients_are_the_dense_ones(case, route, rtol, within):
    queries, slates, conditions = slates_under(case)
    with only_route("pass" if route == "pass" else "index"):
        found = log_prob(model_on(route), queries, slates, rtol=rtol, seed=0, **conditions)
        plain = log_prob(model_on(route), queries.detach(), slates, rtol=rtol, seed=0, **conditions)
    due = dense_for_fixed_rows(queries, slates, conditions)
    for values in (found, plain):
        torch.testing.assert_close(values, due, rtol=0, atol=within)
    assert_same_gradients((WEIGHTS * found).sum(), (WEIGHTS * due).sum(), [queries], within)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("rules", [{}, {"at_most": {"topic": 1}, "epsilon": 0.2}])
@pytest.mark.parametrize("prices", [slice(0, 5), slice(0, 90)])
def test_a_view_gives_what_its_filter_does(route, rules, prices):
    view = model_on(route).where(match={"price": prices})
    queries = torch.tensor(THETAS, requires_grad=True)
    slates = torch.tensor(view.sample(THETAS, K, replace=False, seed=0, **rules).ids)
    found = log_prob(view, queries, slates, replace=False, rtol=0.01, seed=0, **rules)
    due = dense_for_fixed_rows(queries, slates, rules | {"match": {"price": prices}})
    torch.testing.assert_close(found, due, rtol=0, atol=0.06)
    assert_same_gradients((WEIGHTS * found).sum(), (WEIGHTS * due).sum(), [queries], 0.06)
    log_z = torch.tensor(view.log_partition(THETAS, rtol=0).value)
    torch.testing.assert_close(log_partition(view, queries, rtol=0), log_z)
    first = log_prob(view, queries, slates[:, :1], rtol=0)[:, 0]
    torch.testing.assert_close(cross_entropy(view, queries, slates[:, 0], rtol=0, reduction="none"), -first)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("n_moved", "rtol", "within"), [(0, 0, 1e-9), (0, 0.01, 0.06), (300, 0.01, 0.06), (12_000, 0.01, 0.06)]
)
@pytest.mark.parametrize("case", FOR_ANY_SOURCE)
def test_a_layers_values_and_gradients_are_the_dense_ones_however_stale_its_index(case, n_moved, rtol, within, sparse):
    queries, slates, conditions = slates_under(case)
    layer = layer_of(SHOP, torch.float64, backend="quantized", sparse=sparse)
    layer.refresh(seed=0)
    with torch.no_grad():
        layer.weight[:n_moved] += 0.1 * torch.randn(n_moved, 48, generator=torch.Generator().manual_seed(0))
    with only_route("index"):
        found = log_prob(layer, queries, slates, rtol=rtol, seed=0, **conditions)
    due = dense_log_probs(SHOP, layer.weight, layer.bias, queries, slates, conditions)
    torch.testing.assert_close(found, due, rtol=0, atol=within)
    (WEIGHTS * found).sum().backward(retain_graph=True)
    assert layer.weight.grad.is_sparse == layer.bias.grad.is_sparse == sparse
    assert_same_gradients((WEIGHTS * found).sum(), (WEIGHTS * due).sum(), [queries, *layer.parameters()], within)


@pytest.mark.parametrize("kind", ["model", "capped", "layer"])
def test_sampled_gradients_are_right_on_average(kind, monkeypatch):
    """The bias allowed is rtol². The faulty estimator leaves out E[x], or on a layer the temperature."""
    queries, slates, conditions = slates_under("cap" if kind == "capped" else "temperature")
    source = layer_of(SHOP, backend="quantized") if kind == "layer" else model_on("quantized")
    due = gradients((WEIGHTS * dense_for_fixed_rows(queries, slates, conditions))[0].sum(), queries)[0][0]
    many = queries.detach()[0].repeat(200, 1).requires_grad_()

    @only_route("index")
    def require_dense_gradient(**changed):
        found = log_prob(source, many, slates[0], rtol=0.1, seed=0, **conditions | changed)
        samples = gradients((WEIGHTS[0] * found).sum(), many)[0]
        require_mean(samples @ due / (due @ due), 1, "the gradient", atol=0.1**2)
        return samples

    assert require_dense_gradient().std(0).min() > 1e-5, "nothing was sampled"

    def without_the_mean(probabilities):
        return probabilities._named.features * probabilities._scales[:, None, None]

    monkeypatch.setattr(ItemProbabilities, "slot_gradients", without_the_mean)
    with pytest.raises(Violation):
        require_dense_gradient(**{"model": {}, "capped": {"at_most": None}, "layer": {"temperature": 1}}[kind])


TINY, TINY_THETAS = small_shop(40)


def tiny_sources():
    return {"model": TINY.model("naive"), "dense": layer_of(TINY), "indexed": layer_of(TINY, backend="quantized")}


@pytest.mark.parametrize("kind", ["model", "dense", "indexed"])
@pytest.mark.parametrize("replace", [False, True])
def test_padding_and_barred_items_leave_the_other_gradients_alone(kind, replace):
    source = tiny_sources()[kind]
    queries = torch.tensor(TINY_THETAS, dtype=torch.float32, requires_grad=True)
    conditions = {"replace": replace, "exclude": [[3], None, range(8)], "unknown": "ignore", "rtol": 0.001, "seed": 0}
    found = log_prob(source, queries, [[0, 3, 1, PAD], [20, 99, 2, 4], [PAD] * 4], **conditions)
    clean = log_prob(source, queries, [[0, 1], [2, 4], [PAD, PAD]], **conditions)
    assert found[0, 1] == found[1, 0] == found[1, 1] == -torch.inf
    assert found[0, 3] == found[2].abs().sum() == 0
    torch.testing.assert_close(torch.stack([found[0, [0, 2]], found[1, 2:]]), clean[:2], rtol=0, atol=0.01)
    inputs = [queries, *([] if kind == "model" else source.parameters())]
    assert_same_gradients(found.sum(), clean.sum(), inputs, 0.01)


@pytest.mark.parametrize("kind", ["model", "dense", "indexed"])
def test_shapes_and_conditions_for_each_query(kind):
    source = tiny_sources()[kind]
    queries = torch.tensor(np.tile(TINY_THETAS, (2, 1, 1)))
    ids = torch.tensor([[0, 1], [2, 3], [4, 5]]).repeat(2, 1, 1)
    temperature = torch.tensor([[0.5, 1, 2], [3, 1, 0.2]])
    histories = torch.tensor([[[6, PAD], [6, 7], [PAD, PAD]]]).repeat(2, 1, 1)
    allow = torch.ones(2, 3, 40, dtype=torch.bool)
    allow[1, 2, 0] = False
    conditions = {"temperature": temperature, "exclude": histories, "allow": allow}
    found = log_prob(source, queries, ids, replace=False, rtol=0.001, seed=0, **conditions)
    flat = {name: values.flatten(0, 1) for name, values in conditions.items()}
    due = TINY.model("naive").log_prob(queries.flatten(0, 1), ids.flatten(0, 1), replace=False, rtol=0, **flat).value
    np.testing.assert_allclose(found.detach().flatten(0, 1), due, atol=0.01)
    assert log_prob(source, queries[0, 0].bfloat16(), [1, 2]).dtype == torch.float32
    assert log_prob(source, queries[0, 0], [1, 2]).shape == (2,)
    assert log_prob(source, queries, [1, 2]).shape == (2, 3, 2)
    for gradient in (False, True):
        given = queries.clone().requires_grad_(gradient)
        assert log_prob(source, given[:0], ids[:0]).shape == (0, 3, 2)
        assert log_prob(source, given, ids[..., :0]).shape == (2, 3, 0)


@pytest.mark.parametrize("kind", ["dense", "indexed"])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize(
    "conditions",
    [
        {"temperature": 1e-4},
        {"temperature": 1e-10},
        {"boost": {0: 1e9}},
        {"boost": {0: 1e9, 1: 1e9, 6: 1e9}},
        {"boost": {0: 1e39}},
        {"boost": dict.fromkeys(range(8), -1e6)},
    ],
)
def test_a_float32_layer_gives_the_served_policy_under_huge_logits(kind, replace, conditions):
    sources = tiny_sources()
    queries = torch.tensor(TINY_THETAS, dtype=torch.float32, requires_grad=True)
    found, due = (
        log_prob(sources[name], queries, [0, 1, 2], replace=replace, rtol=0.001, seed=0, **conditions)
        for name in (kind, "model")
    )
    torch.testing.assert_close(found, due, rtol=1e-5, atol=0.005)
    assert_same_gradients(found[:, :2].sum(), due[:, :2].sum(), [queries], 0.005)


def test_a_model_speaks_in_its_ids_and_a_layer_runs_on_any_device():
    model = softdraw.LogLinear(np.eye(2), ids=["a", "b"])
    assert log_prob(model, torch.tensor([np.log(3), 0]), ["b", None]).tolist() == pytest.approx([np.log(0.25), 0])
    layer = IndexedLinear(4, 10, device="meta")
    queries = torch.zeros(2, 4, device="meta")
    log_prob(layer, queries, [1, 2], replace=False, exclude=[[3], [4]], boost={5: 1.0}).sum().backward()
    assert layer.weight.grad.is_meta


@given(
    slate=st.permutations(range(8)),
    length=st.integers(1, 8),
    temperature=st.sampled_from([0.05, 1.0, 30.0]),
    kind=st.sampled_from(["model", "dense"]),
)
def test_a_shift_of_every_row_changes_nothing_and_a_full_slates_last_slot_is_certain(slate, length, temperature, kind):
    found = []
    for shift in (0, 2):
        shop = Shop(TINY.features + np.float32(shift), TINY.bias, TINY.columns)
        source = shop.model("naive") if kind == "model" else layer_of(shop, torch.float64)
        queries = torch.tensor(TINY_THETAS, requires_grad=True)
        values = log_prob(source, queries, slate[:length], replace=False, temperature=temperature, rtol=0)
        assert values.max() <= 0
        assert length < 8 or not values[:, -1].any()
        found.append([values, *gradients(values.sum(), queries)])
    torch.testing.assert_close(found[0], found[1], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", ["model", "dense"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"source": torch.nn.Linear(32, 40)}, "source must be an IndexedLinear or a LogLinear"),
        ({"queries": torch.full((2, 32), np.nan)}, "holds NaN"),
        ({"ids": [[0], [1], [2]]}, r"ids must have shape \(2, k\)"),
        ({"ids": 1}, r"ids must have shape \(2, k\)"),
        ({"ids": {0, 1}}, "slate order"),
        ({"ids": [0, 40]}, "40"),
        ({"ids": [0, -1]}, "holds -1"),
        ({"queries": np.zeros((2, 32), np.float32)}, "not a ndarray"),
        ({"ids": [1, 1], "replace": False}, "repeats 1"),
        ({"temperature": 0}, "temperature must be above 0"),
        ({"temperature": torch.ones((), requires_grad=True)}, "divide the queries by it"),
        ({"boost": {1: torch.ones((), requires_grad=True)}}, "boost requires a gradient"),
        ({"exclude": [40]}, "40"),
        ({"rtol": -1}, "rtol must be"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_input_is_refused(kind, arguments, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        log_prob(**{"source": tiny_sources()[kind], "queries": torch.zeros(2, 32), "ids": [0, 1]} | arguments)


@pytest.mark.parametrize("condition", [{"at_most": {"brand": 1}}, {"match": {}}, {"epsilon": 0.1}, {"top_k": 3}])
def test_a_layer_refuses_what_it_would_ignore(condition):
    with pytest.raises(softdraw.SoftdrawError, match="but not for an IndexedLinear"):
        log_prob(layer_of(TINY), torch.zeros(32), [0], **condition)
    with pytest.raises(TypeError, match="unexpected keyword argument 'temprature'"):
        log_prob(layer_of(TINY), torch.zeros(32), [0], temprature=2)
