"""The loss over shared candidates. Each statistical test has a false-alarm rate of about 1e-9."""

import contextlib
import copy

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from softdraw.torch import IndexedLinear, cross_entropy
from softdraw.torch._softmax import dense as _dense
from softdraw.torch._softmax import proposal as _proposal
from softdraw_benchmarks.training.runs import sampled_softmax
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from support.layers import assert_same_gradients, dense_logits, dense_loss, gradients, problem


@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("kind", ["biased", "peaked"])
@pytest.mark.parametrize("size", [4000, 10**6])
def test_as_many_candidates_as_classes_give_the_dense_loss(kind, sparse, size):
    layer, queries, targets = problem(kind, dtype=torch.float64, sparse=sparse)
    targets[1], targets[2] = -100, targets[3]
    found = cross_entropy(layer, queries.requires_grad_(), targets, n_candidates=size, reduction="none")
    due = dense_loss(layer, queries, targets, reduction="none")
    torch.testing.assert_close(found, due)
    outer = torch.linspace(-1, 2, 8)
    assert_same_gradients((found * outer).sum(), (due * outer).sum(), [queries, *layer.parameters()], 1e-12)
    assert layer._index.model is None


def unweighted(*given, correct=_proposal.draw):
    ids, chances = correct(*given)
    return _proposal.Candidates(ids, torch.full_like(chances, len(ids) / len(given[0])))


def always_the_same(masses, bias, size, generator, correct=_proposal.draw):
    return correct(masses, bias, size, torch.Generator().manual_seed(0))


@pytest.mark.parametrize("fault", [None, unweighted, always_the_same])
def test_z_and_its_gradient_are_unbiased_while_the_proposal_learns(fault, monkeypatch):
    """exp(loss) is Ẑ / exp(a_target). Each draw is unbiased given those before, so their errors are uncorrelated."""
    layer, queries, targets = problem(n_classes=300, dtype=torch.float64)
    queries, targets = queries[:2].requires_grad_(), torch.stack([targets[0], layer.bias.argmax()])

    def ratios_and_slopes(losses):
        return [*losses.exp().tolist(), *gradients(losses.exp().sum(), queries)[0][:, 0].tolist()]

    if fault:
        monkeypatch.setattr(_proposal, "draw", fault)
    due = ratios_and_slopes(dense_loss(layer, queries, targets, reduction="none"))
    options = {"n_candidates": 40, "reduction": "none"}
    seeds = range(200 if fault else 600)
    found = [ratios_and_slopes(cross_entropy(layer, queries, targets, seed=seed, **options)) for seed in seeds]
    if fault:
        with pytest.raises(Violation):
            require_mean(found, due, "Z")
    else:
        require_mean(found, due, "Z")
        assert np.std(found, axis=0).min() > 0, "nothing was sampled"


@pytest.mark.parametrize("power", [0, 1, 3, 30])
def test_chances_fill_the_slots_and_skip_impossible_classes(power):
    masses, bias = torch.arange(1.0, 5001) ** -power, torch.zeros(5000)
    bias[::3] = -torch.inf
    ids, chances = _proposal.draw(masses / masses.sum(), bias, 500, torch.Generator().manual_seed(0))
    used = ids[chances.isfinite()]
    assert len(ids) == 500
    assert len(used.unique()) == len(used) >= 495
    assert bias[ids].eq(0).all()
    assert chances[chances.isfinite()].max() <= 1


def test_fewer_possible_classes_than_candidates_are_summed_exactly():
    layer, queries, targets = problem()
    with torch.no_grad():
        layer.bias[30:] = -torch.inf
    found = cross_entropy(layer, queries.requires_grad_(), targets, n_candidates=100, seed=0)
    due = dense_loss(layer, queries, targets)
    assert found.item() == pytest.approx(due.item(), rel=1e-6)
    assert_same_gradients(found, due, [queries, *layer.parameters()], 1e-5)


@pytest.mark.parametrize("source", ["training", "refresh", "bias"])
def test_the_proposal_finds_the_mass_and_then_beats_sampled_softmax(source):
    torch.manual_seed(0)
    layer, law = IndexedLinear(16, 3000), (1 / torch.arange(1.0, 3001))[torch.randperm(3000)]

    def batch():
        queries = torch.cat([torch.ones(64, 1), torch.randn(64, 15)], 1)
        return queries.requires_grad_(), torch.multinomial(layer(queries).softmax(1), 1)[:, 0]

    def error(loss):
        batches = [batch() for _ in range(30)]
        pairs = [[gradients(one(layer, *given), given[0])[0] for one in (loss, dense_loss)] for given in batches]
        return np.mean([(ours - theirs).norm() / theirs.norm() for ours, theirs in pairs])

    with torch.no_grad():
        (layer.bias if source == "bias" else layer.weight[:, 0]).copy_(law.log())
    if source == "refresh":
        layer.refresh(batch()[0])
    for _ in range(150 if source == "training" else 0):
        cross_entropy(layer, *batch(), n_candidates=300).backward()
    learned = layer.state_dict()
    law = layer(batch()[0]).softmax(1).mean(0).detach()

    def without_learning(layer, queries, targets):
        layer.load_state_dict(learned)
        return cross_entropy(layer, queries, targets, n_candidates=300)

    ours = error(without_learning)
    assert ours < 0.8 * error(lambda *given: sampled_softmax(*given, distribution=law, size=300))


def test_only_a_backward_pass_in_training_mode_changes_the_proposal():
    layer, queries, targets = problem()

    def loss(seed=0):
        return cross_entropy(layer, queries, targets, n_candidates=100, seed=seed)

    first = loss()
    assert first == loss() != loss(seed=1)
    layer.eval()
    loss().backward()
    layer.train()
    with torch.inference_mode():
        loss()
    assert loss() == first
    loss().backward()
    assert loss() != first
    layer.load_state_dict(dict(layer.state_dict()))
    assert loss() == first


def selective_problem():
    """Each query puts its mass on a few classes of its own, as a language model does, so shared candidates miss it."""
    torch.manual_seed(0)
    layer = IndexedLinear(64, 50_000, sparse=False)
    queries = 5 * torch.randn(64, 64)
    with torch.no_grad():
        layer.weight *= 1.5
        targets = torch.multinomial(layer(queries).softmax(1), 1)[:, 0]
    return layer, queries, targets


@pytest.mark.parametrize("rtol", [None, 0.01])
@pytest.mark.parametrize("setting", ["eval", "no_grad", "inference_mode", "frozen"])
def test_outside_training_the_loss_is_good_to_rtol(setting, rtol):
    layer, queries, targets = selective_problem()
    options = {"n_candidates": 2048, "reduction": "none"} | ({} if rtol is None else {"rtol": rtol})
    rtol = rtol or 0.05
    due = dense_loss(layer, queries, targets, reduction="none").detach()
    in_training = cross_entropy(layer, queries, targets, **options).detach()
    assert (in_training - due).min() < -6.2 * 0.05, "candidates would pass this test"

    layer.train(setting != "eval").requires_grad_(setting != "frozen")
    with {"no_grad": torch.no_grad, "inference_mode": torch.inference_mode}.get(setting, contextlib.nullcontext)():
        errors = cross_entropy(layer, queries, targets, **options).detach() - due
    assert errors.abs().max() < 6.2 * rtol
    require_mean(errors, 0, "the loss's error", atol=rtol**2)


@pytest.mark.parametrize("training", [True, False])
def test_rtol_0_is_exact_with_candidates_too(training):
    layer, queries, targets = problem(dtype=torch.float64)
    found = cross_entropy(layer.train(training), queries.requires_grad_(), targets, n_candidates=100, rtol=0)
    due = dense_loss(layer, queries, targets)
    torch.testing.assert_close(found, due)
    assert_same_gradients(found, due, [queries, *layer.parameters()], 1e-12)


def test_the_dense_loss_is_the_same_a_few_queries_at_a_time(monkeypatch):
    layer, queries, targets = problem(dtype=torch.float64)
    monkeypatch.setattr(_dense, "_LOGITS_AT_ONCE", 3 * 4000)
    found = cross_entropy(layer, queries, targets, rtol=0, reduction="none")
    torch.testing.assert_close(found, dense_loss(layer, queries, targets, reduction="none"))


@pytest.mark.parametrize("mode", [{"n_candidates": 40}, {"rtol": 0.3}], ids=["candidates", "index"])
def test_one_seed_for_every_batch_leaves_z_unbiased(mode):
    """The batches differ too little to change Z, so a stream that ignored them would repeat one error."""
    layer, queries, targets = problem(dtype=torch.float64)
    due = dense_loss(layer, queries[0], targets[0])
    losses = [cross_entropy(layer, queries[0] + 1e-12 * step, targets[0], seed=0, **mode) for step in range(600)]
    require_mean((torch.stack(losses) - due).exp().detach(), 1, "Z")


def test_activation_checkpointing_sees_the_same_candidates():
    layer, queries, targets = problem(sparse=False)
    twin = copy.deepcopy(layer)
    torch.manual_seed(0)
    cross_entropy(layer, queries, targets, n_candidates=100).backward()
    torch.manual_seed(0)
    checkpoint(cross_entropy, twin, queries, targets, n_candidates=100, use_reentrant=False).backward()
    assert torch.equal(layer.weight.grad, twin.weight.grad)


def test_a_batch_that_overflows_gives_nan_and_leaves_the_proposal_sound():
    layer, queries, targets = problem()
    loss = cross_entropy(layer, queries * torch.inf, targets, n_candidates=100)
    loss.backward()
    assert loss.isnan()
    assert cross_entropy(layer, queries, targets, n_candidates=100).isfinite()


def test_ignored_impossible_and_certain_targets():
    layer, queries, _ = problem()
    options, ignored = {"n_candidates": 100, "seed": 0}, torch.full((8,), -100)
    assert cross_entropy(layer, queries, ignored, **options).isnan()
    cross_entropy(layer, queries.requires_grad_(), ignored, reduction="sum", **options).backward()
    assert not queries.grad.any()
    assert cross_entropy(layer, queries[0], layer.bias.argmin(), **options) == np.inf
    huge = 1e4 * queries.detach()
    found = cross_entropy(layer, huge, dense_logits(layer, huge).argmax(1), reduction="none", **options)
    assert found.eq(0).all()
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        torch.autograd.grad(cross_entropy(layer, queries, layer.bias.topk(8)[1], **options), queries, create_graph=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_layers(dtype):
    layer, queries, targets = problem(dtype=dtype)
    loss = cross_entropy(layer, queries.requires_grad_(), targets, n_candidates=3000, seed=0)
    assert loss.dtype == torch.float32
    assert_same_gradients(loss, dense_loss(layer, queries, targets), [queries, *layer.parameters()], 0.02)


@pytest.mark.parametrize("seed", [None, 0])
def test_nothing_assumes_the_cpu(seed):
    """The meta device holds no values, so this fails on reading one back, or on a tensor made elsewhere."""
    layer, queries, targets = problem(sparse=False)
    cross_entropy(layer, queries, targets, n_candidates=100).backward()
    layer, queries, targets = layer.to("meta"), queries.to("meta").requires_grad_(), targets.to("meta")
    options = {"label_smoothing": 0.1, "weight": torch.ones(4000, device="meta"), "n_candidates": 100, "seed": seed}
    for _ in range(2):
        cross_entropy(layer, queries, targets, **options).backward()
    assert cross_entropy(layer.eval(), queries, targets, **options).is_meta
    layer.refresh()
    assert {one.device.type for one in (queries.grad, layer.weight.grad, layer._masses)} == {"meta"}
    assert layer._index.model is None
