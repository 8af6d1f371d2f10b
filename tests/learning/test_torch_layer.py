"""IndexedLinear in the place of nn.Linear, and the loss's options against PyTorch's."""

from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize, prune

import softdraw
from softdraw.torch import IndexedLinear, cross_entropy, log_partition
from support.layers import MODES, assert_same_gradients, dense_loss, problem

FIXTURES = Path(__file__).parent / "fixtures"  # saved by release 0.1.0, and never regenerated
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


@pytest.mark.parametrize("bias", [True, False])
def test_from_linear_shares_the_parameters_and_draws_no_random_number(bias):
    head = nn.Linear(4, 10, bias, dtype=torch.float64).eval()
    state = torch.get_rng_state()
    layer = IndexedLinear.from_linear(head)
    assert torch.equal(state, torch.get_rng_state())
    assert list(map(id, layer.parameters())) == list(map(id, head.parameters()))
    assert (layer.sparse, layer.training) == (False, False)
    assert "sparse=True" in repr(IndexedLinear.from_linear(head, sparse=True))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: IndexedLinear.from_linear(nn.Embedding(3, 4)), "must be an nn.Linear"),
        (lambda: IndexedLinear.from_linear(nn.LazyLinear(3)), "not initialised"),
        (lambda: IndexedLinear.from_linear(prune.identity(nn.Linear(3, 4), "weight")), "convert first"),
        (lambda: IndexedLinear.from_linear(parametrizations.weight_norm(nn.Linear(3, 4))), "convert first"),
        (lambda: IndexedLinear(3, 4, sparse="no"), "sparse must be"),
        (lambda: IndexedLinear(3, 4, auto_refresh="no"), "auto_refresh must be"),
        (lambda: IndexedLinear(3, 4).refresh(torch.zeros(2, 5)), "typical_queries has width 5"),
    ],
)
def test_bad_input_is_refused(make, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        make()


def test_a_layer_made_on_meta_is_initialised_as_a_linear_one_is():
    layer = IndexedLinear(4, 10, device="meta").to_empty(device="cpu")
    torch.manual_seed(0)
    layer.reset_parameters()
    torch.manual_seed(0)
    torch.testing.assert_close(layer.state_dict(), nn.Linear(4, 10).state_dict())
    layer.refresh(torch.ones(2, 4))
    nn.Linear(4, 10).load_state_dict(layer.state_dict())
    layer.reset_parameters()
    assert layer._index.model is layer._masses is None


def test_a_critic_that_the_release_saved_still_loads():
    saved = torch.load(FIXTURES / "critic-0.1.0.pt", weights_only=False)
    torch.testing.assert_close(saved["critic"](saved["noise"]), saved["loss"])


@pytest.mark.parametrize("whole", [True, False])
def test_what_the_release_saved_still_loads(whole):
    saved, layer = torch.load(FIXTURES / "state-0.1.0.pt", weights_only=True), IndexedLinear(4, 12, sparse=True)
    if whole:
        layer = torch.load(FIXTURES / "layer-0.1.0.pt", weights_only=False)
    else:
        layer.load_state_dict(saved["state"])
    assert repr(layer) == "IndexedLinear(in_features=4, out_features=12, bias=True, sparse=True)"
    for mode in ({"rtol": 0.001}, {"n_candidates": 12}):
        loss = cross_entropy(layer, saved["queries"], saved["targets"], **mode)
        torch.testing.assert_close(loss, saved["loss"], rtol=0, atol=0.01)
        loss.backward()
        assert layer.weight.grad.is_sparse


@pytest.mark.parametrize(
    ("mode", "within"), [({"rtol": 0}, 1e-5), ({"n_candidates": 4000}, 1e-5), *((one, 0.03) for one in MODES.values())]
)
@pytest.mark.parametrize(("smoothing", "weighted"), [(0.2, False), (0, True), (0.2, True)])
@pytest.mark.parametrize("sparse", [True, False])
def test_label_smoothing_and_class_weights_are_those_of_pytorch(mode, within, smoothing, weighted, sparse):
    torch.manual_seed(0)
    layer, queries, targets = problem(sparse=sparse)
    with torch.no_grad():
        layer.bias.clamp_(min=-5)
    targets[2], weight = -100, 3 * torch.rand(4000, dtype=torch.float64) if weighted else None
    for reduction in ("mean", "sum", "none"):
        options = {"label_smoothing": smoothing, "weight": weight, "reduction": reduction}
        found = cross_entropy(layer, queries.requires_grad_(), targets, **options, **mode)
        due = dense_loss(layer, queries, targets, **options)
        torch.testing.assert_close(found.double(), due, rtol=within / 5, atol=0)
    assert_same_gradients(found.sum(), due.sum(), [queries, *layer.parameters()], within)
    cross_entropy(layer, queries, targets, label_smoothing=smoothing, **mode).backward()
    assert layer.weight.grad.is_sparse == layer.bias.grad.is_sparse == sparse


def test_smoothing_over_an_impossible_class_is_infinite_as_in_pytorch():
    layer, queries, targets = problem()
    targets[0] = layer.bias.argmin()
    options = {"label_smoothing": 0.1, "reduction": "none"}
    found = cross_entropy(layer, queries, targets, n_candidates=100, **options)
    assert torch.equal(found.double(), dense_loss(layer, queries, targets, **options))


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


# How each derives the parameters, and whether a sparse gradient passes through it.
DERIVED = {
    "pruned": (lambda layer: prune.l1_unstructured(layer, "weight", 0.5), True),
    "pruned bias": (lambda layer: prune.random_unstructured(layer, "bias", 0.5), True),
    "scaled": (lambda layer: parametrize.register_parametrization(layer, "weight", Doubled()), True),
    "weight norm": (parametrizations.weight_norm, False),
    "hooked weight norm": (nn.utils.weight_norm, False),
    "hooked spectral norm": (lambda layer: nn.utils.spectral_norm(layer, n_power_iterations=50), False),
}


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@each_mode
@pytest.mark.parametrize("kind", DERIVED)
def test_a_pruned_or_parametrised_weight_is_never_stale(kind, mode):
    torch.manual_seed(0)
    (layer, queries, targets), (derive, stays_sparse) = problem(sparse=True), DERIVED[kind]
    with torch.no_grad():
        layer.bias.clamp_(min=-5)
    derive(layer)
    cross_entropy(layer, queries, targets, **mode).backward()
    assert not stays_sparse or all(one.grad.is_sparse for one in layer.parameters())
    layer.eval()
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(1.5)
    found, log_z = cross_entropy(layer, queries, targets, **mode), log_partition(layer, queries, rtol=0)
    logits = layer(queries).double()
    due = functional.cross_entropy(logits, targets)
    assert found.item() == pytest.approx(due.item(), abs=0.05)
    torch.testing.assert_close(log_z.double(), logits.logsumexp(1), rtol=1e-5, atol=0)
    assert_same_gradients(found, due, list(layer.parameters()), 0.05)


def test_a_weight_set_by_an_unknown_hook_is_refused():
    layer, queries, targets = problem()
    layer.register_forward_pre_hook(lambda module, _: None)
    assert cross_entropy(layer, queries, targets, n_candidates=100).isfinite()
    raw = layer.weight
    del layer.weight
    layer.weight = 2 * raw
    with pytest.raises(softdraw.SoftdrawError, match="forward pre-hook"):
        cross_entropy(layer, queries, targets, n_candidates=100)
