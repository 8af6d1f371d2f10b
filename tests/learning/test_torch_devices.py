"""Losses, slates and structures on each device that this machine has: the CPU, and a CUDA GPU if there is one.

Each statistical test has a false-alarm rate of about 1e-9.
"""

import copy
import io

import pytest
import torch

import softdraw
from softdraw.torch import IndexedLinear, RelaxCritic, Structure, cross_entropy, log_prob, surrogate_loss
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from structures.catalogue import every_sampler, random_scores
from structures.derivatives import first_entry, with_derivatives
from support.layers import assert_same_gradients, dense_logits, dense_loss, problem

pytestmark = pytest.mark.parametrize("device", ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])


def problem_on(device, *given, **options):
    layer, queries, targets = problem(*given, **options)
    return layer.to(device), queries.to(device).requires_grad_(), targets.to(device)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.float16])
def test_candidates_give_nearly_the_dense_loss_and_gradients(device, dtype, sparse):
    layer, queries, targets = problem_on(device, dtype=dtype, sparse=sparse)
    targets[1] = -100
    loss = cross_entropy(layer, queries, targets, n_candidates=3000, seed=0)
    due = dense_loss(layer, queries, targets)
    assert loss.device == queries.device
    assert abs(loss - due) < 0.02
    assert_same_gradients(loss, due, [queries, *layer.parameters()], 0.02)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_keeps_the_loss_in_float32(device, dtype):
    layer, queries, targets = problem_on(device)
    with torch.autocast(device, dtype):
        loss = cross_entropy(layer, queries, targets, n_candidates=3000, seed=0)
        slots = log_prob(layer, queries, targets[:, None], rtol=0)
    assert loss.dtype == slots.dtype == torch.float32
    assert_same_gradients(loss, dense_loss(layer, queries, targets), [queries, *layer.parameters()], 0.05)
    assert_same_gradients(-slots.mean(), dense_loss(layer, queries, targets), [queries, *layer.parameters()], 1e-4)


def test_weights_and_smoothing_are_those_of_pytorch(device):
    layer, queries, targets = problem_on(device, "peaked")
    weights = torch.linspace(0.5, 2, 4000, device=device)
    due = dense_loss(layer, queries, targets, weight=weights.double(), label_smoothing=0.1)
    for mode in (layer.train, layer.eval):
        loss = cross_entropy(mode(), queries, targets, weight=weights, label_smoothing=0.1, n_candidates=4000)
        torch.testing.assert_close(loss.double(), due, rtol=1e-5, atol=0)


def test_candidates_estimate_z_without_bias(device):
    layer, queries, targets = problem_on(device)
    torch.manual_seed(0)
    losses = [cross_entropy(layer, queries / 4, targets, n_candidates=500, reduction="none") for _ in range(1000)]
    ratios = (torch.stack(losses) - dense_loss(layer, queries / 4, targets, reduction="none")).exp().detach().cpu()
    require_mean(ratios, 1.0, "Ẑ / Z", atol=1e-5)
    with pytest.raises(Violation):
        require_mean(ratios * 1.1, 1.0, "Ẑ / Z", atol=1e-5)


def test_a_seed_repeats_the_candidates(device):
    layer, queries, targets = problem_on(device)
    first, again, other = (cross_entropy(layer, queries, targets, n_candidates=99, seed=seed) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("sparse", [False, True])
def test_a_layer_trains_and_then_serves_from_the_cpu(device, sparse):
    torch.manual_seed(0)
    layer = IndexedLinear(16, 3000, device=device, sparse=sparse)
    queries = torch.randn(16, 16, device=device)
    targets = torch.randint(3000, (16,), device=device)
    layer.refresh(queries)
    optimiser = (torch.optim.SparseAdam if sparse else torch.optim.AdamW)(layer.parameters(), lr=0.1)
    for _ in range(40):
        optimiser.zero_grad()
        cross_entropy(layer, queries, targets, n_candidates=256).backward()
        optimiser.step()
    assert dense_loss(layer, queries, targets) < 0.5

    saved = io.BytesIO()
    torch.save(layer.state_dict(), saved)
    saved.seek(0)
    loaded = IndexedLinear(16, 3000)
    loaded.load_state_dict(torch.load(saved, map_location="cpu", weights_only=True))
    for server in (loaded, layer.cpu()):
        assert server.top(queries.cpu(), 1).ids[:, 0].tolist() == targets.tolist()
        assert cross_entropy(server, queries.cpu(), targets.cpu(), n_candidates=256) < 0.5


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("sparse", [False, True])
def test_a_slate_with_conditions_on_the_device_has_the_dense_gradients(device, replace, sparse):
    layer, queries, targets = problem_on(device, sparse=sparse)
    ids = targets[:3].expand(8, 3)
    seen = targets[3:].expand(8, 5)
    allowed = torch.arange(4000, device=device) < 3000
    temperatures = torch.linspace(0.5, 2, 8, device=device)
    conditions = {"exclude": seen, "allow": allowed, "temperature": temperatures, "boost": {int(targets[1]): 2.0}}
    found = log_prob(layer, queries, ids, replace=replace, rtol=0, **conditions)

    boosts = torch.zeros(4000, device=device).index_fill(0, targets[1], 2.0)
    logits = (dense_logits(layer, queries) + boosts) / temperatures[:, None]
    logits = logits.masked_fill(~allowed, -torch.inf).scatter(1, seen, -torch.inf)
    slots = []
    for slot in range(3):
        slots.append(logits.log_softmax(1)[:, targets[slot]])
        logits = logits if replace else logits.index_fill(1, targets[slot], -torch.inf)
    due = torch.stack(slots, 1)
    torch.testing.assert_close(found.double(), due, rtol=0, atol=1e-4)
    assert_same_gradients(found.sum(), due.sum(), [queries, *layer.parameters()], 1e-4)


def test_histories_and_boosts_may_be_lists_of_the_devices_tensors(device):
    layer, queries, targets = problem_on(device)
    ids = targets[:2].expand(8, 2)
    histories = [targets[2 : 2 + at] for at in range(8)]
    boost = {int(targets[0]): torch.tensor(1.5, device=device)}
    found = log_prob(layer, queries, list(ids), exclude=histories, boost=boost, rtol=0)
    listed = {"exclude": [history.tolist() for history in histories], "boost": {int(targets[0]): 1.5}}
    torch.testing.assert_close(found, log_prob(layer, queries, ids.tolist(), rtol=0, **listed))


def test_a_tower_on_the_device_trains_against_a_model(device):
    layer, queries, targets = problem_on(device)
    model = softdraw.LogLinear(layer.weight.cpu(), bias=layer.bias.cpu())
    slots = log_prob(model, queries.cpu(), targets[:, None], rtol=0)
    for loss in (-slots.mean(), cross_entropy(model, queries.cpu(), targets.cpu(), rtol=0)):
        assert_same_gradients(loss, dense_loss(layer, queries, targets), [queries], 1e-4)


def test_targets_may_be_a_list_or_on_the_cpu(device):
    layer, queries, targets = problem_on(device)
    for given in (targets.tolist(), targets.cpu()):
        loss = cross_entropy(layer, queries, given, n_candidates=4000)
        torch.testing.assert_close(loss.double(), dense_loss(layer, queries, targets), rtol=1e-5, atol=0)


def every_result(sampler, dtype, device, critic):
    """Return the result of every method of a structure, and the gradients of those that have one."""
    torch.manual_seed(0)
    scores = torch.tensor(random_scores(sampler, 4, 2), dtype=dtype, device=device, requires_grad=True)
    lengths = torch.tensor([4, 3], device=device)
    critic = copy.deepcopy(critic).to(device)
    law = Structure(sampler, scores, lengths=lengths)
    drawn = law.draw((3,), seed=torch.tensor([5, 6], device=device))
    noise = law.conditional_noise(drawn.trace)
    marginals = law.marginals(30)
    results = [law.sample(), law.greedy, law.to_dense(drawn.value), *law.solve(noise), law.support.check(drawn.value)]
    results += [marginals.value, marginals.stderr]

    differentiable = [
        drawn.trace_log_prob,
        noise,
        law.trace_log_prob(drawn.trace),
        law.trace_entropy(2),
        law.trace_kl(Structure(sampler, scores / 2, lengths=lengths), 2),
        law.trace_kl(Structure(sampler, scores.cpu() / 2, lengths=[4, 3]), 2),
        surrogate_loss(law, first_entry),
        surrogate_loss(law, first_entry, estimator="e_reinforce"),
        surrogate_loss(law, first_entry, estimator="relax", critic=critic),
    ]
    if sampler.score_ndim == 1:
        differentiable.append(law.log_prob(drawn.value))
    return results + with_derivatives(differentiable, sampler, scores, critic)


@every_sampler
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_structure_gives_on_any_device_what_it_gives_on_the_cpu(device, sampler, dtype):
    critic = RelaxCritic((4,) * sampler.score_ndim)
    found = every_result(sampler, dtype, device, critic)
    assert {result.device.type for result in found} == {device}
    due = every_result(sampler, dtype, "cpu", critic)
    tolerance = 1e-4 if dtype == torch.float32 else 0.02
    torch.testing.assert_close(found, due, check_device=False, rtol=tolerance, atol=tolerance)


def test_a_model_refuses_a_list_of_tensors_that_are_not_on_the_cpu(device):
    elsewhere = torch.zeros(2, dtype=torch.int64, device="meta" if device == "cpu" else device)
    with pytest.raises(softdraw.SoftdrawError, match=r"ids .*Tensor\.cpu"):
        softdraw.LogLinear(torch.eye(3)).log_prob(torch.zeros(1, 3), [elsewhere])
