"""PyTorch's global settings and wrappers, and the routes that the default loss takes."""

import sys

import pytest
import torch
from torch import distributed, nn

import softdraw
from softdraw.torch import IndexedLinear, cross_entropy, log_partition, log_prob
from support.layers import assert_same_gradients, dense_loss, problem


def test_the_constructors_defaults_suit_adamw_and_clipping():
    torch.manual_seed(0)
    layer = IndexedLinear(16, 3000)
    queries = torch.randn(8, 16)
    optimiser = torch.optim.AdamW(layer.parameters(), lr=0.1)
    for _ in range(12):
        optimiser.zero_grad()
        cross_entropy(layer, queries, torch.arange(8)).backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 1.0)
        optimiser.step()
    assert dense_loss(layer, queries, torch.arange(8)) < 0.5


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_a_small_layer_gives_the_dense_loss_and_still_names_a_fault(reduction):
    torch.manual_seed(0)
    layer = IndexedLinear(8, 50)
    queries = torch.randn(2, 3, 8, requires_grad=True)
    targets = torch.tensor([[1, 2, -100], [3, 4, 5]])
    options = {"reduction": reduction, "label_smoothing": 0.1, "weight": torch.linspace(1, 2, 50, dtype=torch.float64)}
    found = cross_entropy(layer, queries, targets, **options)
    due = dense_loss(layer, queries.flatten(0, 1), targets.flatten(), **options)
    torch.testing.assert_close(
        found.double(), due.reshape(targets.shape if reduction == "none" else ()), rtol=1e-5, atol=0
    )
    assert_same_gradients(found.sum(), due.sum(), [queries, *layer.parameters()], 1e-5)

    ignored_nan = queries.detach().masked_fill((targets < 0)[..., None], torch.nan)
    cross_entropy(layer, ignored_nan, targets, reduction=reduction).sum().backward()
    assert layer.weight.grad.isfinite().all()
    with pytest.raises(softdraw.SoftdrawError, match="holds 50, but the classes are 0 to 49"):
        cross_entropy(layer, queries, targets.clamp(min=50), reduction=reduction)
    layer.weight.data[7, 0] = torch.inf
    with pytest.raises(softdraw.SoftdrawError, match="weight row 7 holds"):
        cross_entropy(layer, queries, targets, reduction=reduction)


@pytest.fixture
def one_thread():
    """The route depends on PyTorch's threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def test_no_index_is_built_while_every_row_moves_and_one_is_once_they_rest(one_thread, monkeypatch):
    monkeypatch.setattr("softdraw.torch._softmax.indexing._QUERIES_BEFORE_A_BUILD", 500)
    torch.manual_seed(0)
    layer = IndexedLinear(192, 100_000)
    queries = torch.randn(96, 192)
    targets = torch.arange(96)
    for _ in range(4):
        cross_entropy(layer, queries, targets)
        layer.weight.data *= -1
    assert layer._index.model is None
    with torch.no_grad():
        due = dense_loss(layer, queries, targets).item()
        for _ in range(7):
            assert layer._index.model is None
            assert cross_entropy(layer, queries, targets).item() == pytest.approx(due, abs=0.04)
    assert layer._index.model is not None


def test_a_large_batch_under_float16_autocast_learns_and_trains_as_in_float32():
    found = []
    for is_half in (False, True):
        torch.manual_seed(0)
        layer = IndexedLinear(4, 4000)
        nn.init.zeros_(layer.bias)
        queries = 0.01 * torch.randn(20_000, 4)
        with torch.autocast("cpu", torch.float16, enabled=is_half):
            loss = cross_entropy(layer, queries, torch.zeros(20_000, dtype=torch.int64), n_candidates=64, seed=0)
        loss.backward()
        found.append([layer._masses[1:], layer.bias.grad[1:], layer.weight.grad[1:]])
    for whole, half in zip(*found, strict=True):
        assert (half - whole).norm() < 0.003 * whole.norm()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("backend", ["auto", "quantized"])
def test_cpu_work_ignores_the_default_device(backend, sparse, tmp_path):
    def results():
        torch.manual_seed(0)
        layer.refresh(queries)
        layer.weight.data[:5] += 1
        model = softdraw.LogLinear(layer.weight, seed=0)
        losses = [
            *(cross_entropy(layer, queries, targets, **mode) for mode in ({}, {"rtol": 0}, {"n_candidates": 99})),
            cross_entropy(layer, queries, targets.tolist(), label_smoothing=0.1, reduction="none").nan_to_num(posinf=0),
            *(log_partition(source, queries) for source in (layer, model)),
            *(log_prob(source, queries, targets, exclude=[3999], boost={50: 1.0}) for source in (layer, model)),
        ]
        total = sum(loss.sum() for loss in losses)
        gradients = [one.to_dense() for one in torch.autograd.grad(total, [queries, *layer.parameters()])]
        drawn = [layer.sample(queries, 3).ids, layer.top(queries, 3).ids]
        return losses, gradients, drawn, softdraw.read_vectors(tmp_path / "rows.pt").features

    torch.save(torch.ones(3, 2), tmp_path / "rows.pt")
    found = []
    for device in ("cpu", "meta"):
        layer, queries, targets = problem(backend=backend, sparse=sparse)
        layer.bias.data.clamp_(min=-5)
        queries.requires_grad_()
        with torch.device(device):
            found.append(results())
    torch.testing.assert_close(
        *[(*tensors, [one.tolist() for one in drawn], rows.tolist()) for *tensors, drawn, rows in found]
    )


class Tower(nn.Module):
    def __init__(self, tied):
        super().__init__()
        self.words = nn.Embedding(50, 8)
        self.head = IndexedLinear(8, 50, bias=not tied)
        if tied:
            self.head.weight = self.words.weight

    def forward(self, words, loss=None):
        hidden = self.words(words)
        return hidden if loss is None else loss(self.head, hidden, words)


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@pytest.mark.parametrize(
    "loss",
    [
        cross_entropy,
        lambda *given: cross_entropy(*given, n_candidates=10),
        lambda layer, hidden, _: log_partition(layer, hidden).sum(),
        lambda *given: log_prob(*given).sum(),
    ],
)
def test_ddp_that_looks_for_unused_parameters_works_or_says_where_to_call_the_loss(loss, process_group):
    words = torch.arange(4)

    def outside(tower, **options):
        wrapped = nn.parallel.DistributedDataParallel(tower, **options)
        loss(tower.head, 2 * wrapped(words), words).backward()
        return tower.head.weight.grad

    with pytest.raises(softdraw.SoftdrawError, match="inside the wrapped module's forward"):
        outside(Tower(tied=False), find_unused_parameters=True)
    assert outside(Tower(tied=False)).any()
    assert outside(Tower(tied=True), find_unused_parameters=True).any()
    wrapped = nn.parallel.DistributedDataParallel(Tower(tied=False), find_unused_parameters=True)
    wrapped(words, loss).backward()
    assert wrapped.module.head.weight.grad.any()
