"""Each statistical test has a false-alarm rate of about 1e-9."""

import contextlib
import copy
import functools

import numpy as np
import pytest
import torch
from torch.nn import functional

import softdraw
from softdraw._loglinear.model import current_rows
from softdraw.plugin.provisional.envelopes import only_route
from softdraw.torch import IndexedLinear, cross_entropy, log_partition
from softdraw.torch._softmax import sampling as _sampling
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from support.layers import dense_logits, gradients, problem
from support.models import PATHS, build, catalogue, embed

UNTIL_THE_TEST_ENDS = contextlib.ExitStack()


@pytest.fixture(autouse=True)
def leave_index_only():
    with UNTIL_THE_TEST_ENDS:
        yield


def layer_of(features, bias, backend, dtype=None):
    """A layer that keeps to its first index, however stale it is and however cheap the dense product would be."""
    layer = IndexedLinear(*features.shape[::-1], bias is not None, backend=backend, dtype=dtype, auto_refresh=False)
    given = {"weight": features, "bias": bias}
    layer.load_state_dict({name: torch.tensor(values) for name, values in given.items() if values is not None})
    layer.refresh(seed=0)
    UNTIL_THE_TEST_ENDS.enter_context(only_route("index"))
    return layer


def setting(backend, kind="biased", dtype=None):
    features, bias, queries = catalogue(kind)
    targets = torch.arange(8) if bias is None else torch.tensor(np.flatnonzero(bias > -np.inf)[:8])
    return layer_of(features, bias, backend, dtype), torch.tensor(queries, dtype=dtype or torch.float32), targets


@pytest.mark.parametrize(
    ("backend", "rtol", "within"), [("naive", 0.05, 1e-5), ("quantized", 0, 1e-5), ("quantized", 0.003, 0.03)]
)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("fixed", [False, True])
def test_cross_entropy_and_its_gradients_match_the_dense_ones(backend, rtol, within, reduction, fixed):
    layer, queries, targets = setting(backend)
    queries, targets = queries.reshape(2, 4, -1).requires_grad_(), targets.reshape(2, 4)
    targets[0, 1] = -1
    inputs = [queries] if fixed else [queries, layer.weight, layer.bias]
    options = {"reduction": reduction, "ignore_index": -1}
    found = cross_entropy(layer._index.model if fixed else layer, queries, targets, rtol=rtol, seed=0, **options)
    due = functional.cross_entropy(dense_logits(layer, queries).transpose(1, 2), targets, **options)
    torch.testing.assert_close(found.double(), due, rtol=within / 5, atol=0)
    outer = torch.linspace(1, 2, due.numel()).reshape(due.shape)
    for ours, theirs in zip(*(gradients((loss * outer).sum(), *inputs) for loss in (found, due)), strict=True):
        assert (ours - theirs).norm() < within * theirs.norm()


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("fixed", [False, True])
def test_log_partition_and_its_gradients_match_the_dense_ones(backend, fixed):
    layer, queries, _ = setting(backend, "peaked")
    inputs = [queries.requires_grad_()] + ([] if fixed else [layer.weight])
    subject = layer._index.model if fixed else layer
    found, due = log_partition(subject, queries, rtol=0.003, seed=0), dense_logits(layer, queries).logsumexp(1)
    torch.testing.assert_close(found.double(), due, rtol=0, atol=0.02)
    for ours, theirs in zip(gradients(found.sum(), *inputs), gradients(due.sum(), *inputs), strict=True):
        assert (ours - theirs).norm() < 0.03 * theirs.norm()
    assert log_partition(subject, queries[0]).shape == ()


@pytest.mark.parametrize(
    ("copies", "rtol", "n_queries", "move"), [(1, 0.3, 1500, 1.0), (400, 0.1, 300, 1.0), (400, 0.1, 300, 0.24)]
)
def test_a_skewed_proposal_gives_the_dense_gradient_on_average(copies, rtol, n_queries, move, monkeypatch):
    """Five items, or five kinds, whose logits have changed. The faulty sampler drops its weights.

    After the small move the index still proposes them, and after the large one they are all scored.
    """
    features, bias, theta = embed(np.repeat([3.0, 1.0, -2.0, -3.5, -4.5], copies), n_rows=1000)
    layer, target = layer_of(features, bias, "quantized"), torch.tensor([copies])
    with torch.no_grad():
        layer.weight[: 5 * copies] += move * torch.tensor(
            np.outer(np.repeat([-1.0, 0.0, 0.9, 1.0, 1.0], copies), theta)
        )
    queries = torch.tensor(theta, dtype=torch.float32).repeat(n_queries, 1).requires_grad_()
    logits = dense_logits(layer, queries[:1])
    law = logits.softmax(1)[0].detach().numpy()
    due = gradients(functional.cross_entropy(logits, target), queries)[0][0].numpy() @ theta

    def require_dense_gradient():
        loss = cross_entropy(layer, queries, target.repeat(n_queries), reduction="sum", rtol=rtol, seed=0)
        found = gradients(loss, queries)[0].numpy() @ theta
        assert found.std() > 1e-4, "nothing was sampled"
        # Five items are summed in full, so only the copies have a ratio's bias, of order rtol².
        require_mean(found, due, "gradients", atol=1e-5 if copies == 1 else rtol**2)

    def unweighted(*given, correct=_sampling._normalised):
        terms = correct(*given)
        return terms._replace(shares=law[terms.rows])

    require_dense_gradient()
    monkeypatch.setattr(_sampling, "_normalised", unweighted)
    with pytest.raises(Violation):
        require_dense_gradient()


@pytest.mark.parametrize("faulty", [False, True])
def test_z_stays_unbiased_however_stale_the_index(faulty, monkeypatch):
    layer, queries, _ = setting("quantized")
    with torch.no_grad():
        layer.weight.copy_(layer.weight.roll(1, 0))
        layer.bias.copy_(layer.bias.roll(7).clamp(max=2))  # some impossible classes become possible, and some not

    def rounding_up(weights, unit, start, *outputs, correct=_sampling._systematic_sample):
        return correct(weights, unit, 0.0, *outputs)

    if faulty:
        monkeypatch.setattr(_sampling, "_systematic_sample", rounding_up)
    due = dense_logits(layer, queries[0]).logsumexp(0)
    ratios = [(log_partition(layer, queries[0], rtol=0.1, seed=seed) - due).exp().item() for seed in range(300)]
    if faulty:
        with pytest.raises(Violation):
            require_mean(ratios, 1, "Z")
    else:
        require_mean(ratios, 1, "Z")


def test_a_row_that_the_index_thinks_hopeless_is_found_once_it_has_won():
    layer, queries, targets = setting("quantized", "peaked")
    with torch.no_grad():
        loser = dense_logits(layer, queries[0]).argmin()
        layer.weight[loser] *= -4
        layer.weight += 0.05 * torch.randn(layer.weight.shape, generator=torch.Generator().manual_seed(0))
    due = functional.cross_entropy(dense_logits(layer, queries[0]), targets[0])
    assert dense_logits(layer, queries[0]).softmax(0)[loser] > 0.9
    assert cross_entropy(layer, queries[0], targets[0], seed=0).item() == pytest.approx(due.item(), abs=0.05)


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.SparseAdam])
def test_sparse_gradients_train_the_rows(backend, kind):
    torch.manual_seed(0)
    layer, queries = IndexedLinear(16, 3000, backend=backend, sparse=True), torch.randn(8, 16)
    optimiser = kind(layer.parameters(), lr=2.0 if kind is torch.optim.SGD else 0.1)
    for step in range(12):
        if step == 6:
            layer.refresh(queries)
        optimiser.zero_grad()
        cross_entropy(layer, queries, torch.arange(8)).backward()
        assert layer.weight.grad.is_sparse
        assert layer.bias.grad.is_sparse
        optimiser.step()
    assert functional.cross_entropy(layer(queries), torch.arange(8)) < 0.5


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_dtypes(backend, dtype):
    layer, queries, targets = setting(backend, dtype=dtype)
    loss = cross_entropy(layer, queries.requires_grad_(), targets, rtol=0.003, seed=0)
    assert loss.dtype == (torch.float64 if dtype == torch.float64 else torch.float32)
    assert loss.item() == pytest.approx(
        functional.cross_entropy(dense_logits(layer, queries), targets).item(), abs=0.01
    )
    loss.backward()
    assert {queries.grad.dtype, layer.weight.grad.dtype, layer.bias.grad.dtype} == {dtype}


@pytest.mark.parametrize("backend", PATHS)
@pytest.mark.parametrize("fixed", [False, True])
def test_ignored_impossible_and_certain_targets(backend, fixed):
    layer, queries, _ = setting(backend)
    subject, ignored = layer._index.model if fixed else layer, torch.full((8,), -100)
    assert cross_entropy(subject, queries, ignored).isnan()
    cross_entropy(subject, queries.requires_grad_(), ignored, reduction="sum").backward()
    assert not queries.grad.any()
    assert log_partition(subject, queries[:0]).shape == (0,)
    assert cross_entropy(subject, queries[0], layer.bias.argmin()) == np.inf
    huge = 1e4 * queries.detach()
    logits = dense_logits(layer, huge)
    due = functional.cross_entropy(logits, logits.argmax(1), reduction="none")
    found = cross_entropy(subject, huge, logits.argmax(1), reduction="none")
    assert (due == 0).any()
    assert found[due == 0].eq(0).all()
    assert found.min() >= 0
    torch.testing.assert_close(found.double(), due, rtol=0, atol=1e-3 if backend == "naive" else 6.2 * 0.05)


def test_a_fixed_model_speaks_in_ids():
    model = build(np.eye(2), "naive", ids=["a", "b"])
    assert cross_entropy(model, torch.tensor([[np.log(3), 0]]), ["b"]).item() == pytest.approx(np.log(4), rel=1e-5)


def test_seeds_copies_and_state():
    layer, queries, _ = setting("quantized")
    values = []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        values.append(log_partition(layer, queries, rtol=0.2).tolist())
    assert values[0] == values[1] != values[2]
    assert copy.deepcopy(layer)._index.model is None
    layer.load_state_dict(torch.nn.Linear(48, 4000).state_dict())
    assert layer._index.model is None


def test_the_index_follows_pytorchs_generator_or_the_seed_of_the_call_that_builds_it():
    def index_seed(torch_seed, build_it):
        layer, queries, _ = problem()
        torch.manual_seed(torch_seed)
        build_it(layer, queries)
        return current_rows(layer._index.model).catalogue.base.context.seed

    for unseeded in (log_partition, lambda layer, _: layer.refresh()):
        assert index_seed(0, unseeded) == index_seed(0, unseeded) != index_seed(1, unseeded)
    for seeded in (functools.partial(log_partition, seed=5), lambda layer, _: layer.refresh(seed=5)):
        assert index_seed(0, seeded) == index_seed(1, seeded)


def test_a_seeded_call_gives_the_same_result_whether_or_not_it_builds_the_index():
    layer, queries, _ = problem()
    first, second = (log_partition(layer, queries, rtol=0.2, seed=3) for _ in range(2))
    assert torch.equal(first, second)


def test_changed_weights_and_second_derivatives_fail_loudly():
    layer, queries, _ = setting("quantized")
    loss = log_partition(layer, queries.requires_grad_()).sum()
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.autograd.grad(loss, queries, create_graph=True, retain_graph=True)
    with torch.no_grad():
        layer.weight[3, 0] = np.nan
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    for rtol in (0, 0.1):
        with pytest.raises(softdraw.SoftdrawError, match="weight row 3 holds NaN"):
            log_partition(layer, queries, rtol=rtol)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"layer": torch.nn.Linear(3, 5)}, "IndexedLinear or a LogLinear"),
        ({"layer": IndexedLinear(3, 5).to("meta")}, "be on the CPU"),
        ({"queries": np.zeros((2, 3))}, "floating-point tensor"),
        ({"queries": torch.zeros(2, 3, device="meta")}, "dense CPU tensor"),
        ({"queries": torch.zeros(2, 4)}, r"shape \(..., 3\)"),
        ({"queries": torch.full((2, 3), np.nan)}, "holds NaN"),
        ({"target": [0]}, r"target must have shape \(2,\)"),
        ({"target": [0, 5]}, "holds 5, but the classes are 0 to 4"),
        ({"target": [0, -1]}, "holds -1"),
        ({"target": torch.zeros(2)}, "strings or integers"),
        ({"reduction": "max"}, "reduction must be"),
        ({"ignore_index": None}, "ignore_index must be"),
        ({"rtol": -1}, "rtol must be"),
        ({"n_candidates": 0}, "n_candidates must be"),
        ({"n_candidates": 2.5}, "n_candidates must be"),
        ({"n_candidates": 2, "target": [0, -1]}, "holds -1"),
        ({"n_candidates": 2, "seed": -1}, "seed must be"),
        ({"n_candidates": 2, "layer": IndexedLinear(3, 5, device="meta")}, "on meta, like the layer"),
        ({"n_candidates": 2, "layer": build(np.eye(3), "naive")}, "need an IndexedLinear"),
        ({"label_smoothing": 0.1, "layer": build(np.eye(3), "naive")}, "need an IndexedLinear"),
        ({"label_smoothing": 1.5}, "from 0 to 1"),
        ({"label_smoothing": -0.1}, "label_smoothing must be"),
        ({"weight": [1.0] * 5}, "weight must be a floating-point tensor"),
        ({"weight": torch.ones(4)}, r"weight must have shape \(5,\)"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        cross_entropy(**{"layer": IndexedLinear(3, 5), "queries": torch.zeros(2, 3), "target": [0, 1]} | arguments)
