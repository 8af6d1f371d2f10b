"""A layer whose rows move after they are indexed. Each statistical test has a false-alarm rate of about 1e-9."""

import numpy as np
import pytest
import torch

from softdraw import SoftdrawError
from softdraw._race.weighted_sample import WeightedSample
from softdraw.plugin.provisional.envelopes import only_route
from softdraw.torch import IndexedLinear, cross_entropy, log_partition
from softdraw.torch._softmax import drift as _drift
from softdraw_conformance._check import Violation, require
from softdraw_conformance._statistics import require_mean
from support.layers import assert_same_gradients, dense_logits, dense_loss, problem


def shake(layer, noise):
    with torch.no_grad():
        layer.weight += noise * torch.randn(layer.weight.shape)


def require_good_to_rtol(layer, queries, targets, rtol=0.05):
    """Each loss is within 6.2 standard errors of the dense one, and their mean is off by at most rtol²."""
    with torch.no_grad():
        found = cross_entropy(layer, queries, targets, reduction="none", rtol=rtol)
        errors = found - dense_loss(layer, queries, targets, reduction="none")
    require(errors.abs().max() < 6.2 * rtol, "a loss is wrong", error=errors.abs().max().item())
    require_mean(errors, 0, "the loss's error", atol=rtol**2)


def layer_with_a_hidden_rise(n_noisy, n_affected, **options):
    """Many rows move far in columns that the queries ignore. 64 others move less, and now hold some queries' mass."""
    torch.manual_seed(0)
    layer = IndexedLinear(64, 50_000, backend="quantized", **options)
    queries = torch.zeros(128, 64)
    queries[:, 1:16] = torch.randn(128, 15)
    queries[:n_affected, 0] = 4
    layer.refresh()
    with torch.no_grad():
        layer.weight[64 : 64 + n_noisy, 16:] += 1.2 * torch.randn(n_noisy, 48)
        layer.weight[:64, 0] += 2
    return layer, queries, torch.randint(64, 50_000, (128,))


@pytest.mark.parametrize(("n_noisy", "n_affected"), [(45_000, 128), (45_000, 1), (15_000, 128), (15_000, 1)])
@pytest.mark.parametrize("auto_refresh", [True, False])
def test_a_few_risen_rows_are_found_among_many_that_moved_further(n_noisy, n_affected, auto_refresh):
    layer, queries, targets = layer_with_a_hidden_rise(n_noisy, n_affected, auto_refresh=auto_refresh)
    for _ in range(3):
        require_good_to_rtol(layer, queries, targets)


def test_a_layer_that_trusts_its_stale_index_is_rejected(monkeypatch):
    layer, queries, targets = layer_with_a_hidden_rise(15_000, 128)
    monkeypatch.setattr(_drift, "squared_distances", lambda then, now, hashes: np.zeros(len(now)))
    with pytest.raises(Violation):
        require_good_to_rtol(layer, queries, targets)


@pytest.mark.parametrize("auto_refresh", [True, False])
def test_the_loss_stays_right_when_every_row_has_moved(auto_refresh):
    torch.manual_seed(0)
    layer = IndexedLinear(64, 50_000, backend="quantized", auto_refresh=auto_refresh)
    layer.refresh()
    shake(layer, 0.1)
    require_good_to_rtol(layer, 4 * torch.randn(128, 64), torch.randint(50_000, (128,)))


@pytest.mark.parametrize("fall", [0.2, 1.0, 5.0])
def test_the_loss_stays_right_when_the_heavy_rows_fall_and_the_light_ones_rise(fall):
    torch.manual_seed(0)
    layer = IndexedLinear(64, 50_000, backend="quantized")
    with torch.no_grad():
        layer.bias[:5] = 12
        layer.refresh()
        layer.bias[:5] -= fall
        layer.bias[5:] += 0.2 * (torch.rand(49_995) < 0.5)
    require_good_to_rtol(layer, 3 * torch.randn(128, 64), torch.randint(50_000, (128,)))


@pytest.mark.parametrize("auto_refresh", [True, False])
def test_the_index_is_rebuilt_once_its_moved_rows_have_cost_enough(auto_refresh):
    torch.manual_seed(0)
    layer, queries, _ = problem(auto_refresh=auto_refresh)
    layer.refresh()
    index = layer._index.model
    shake(layer, 0.1)
    log_partition(layer, queries.repeat(512, 1), rtol=0.3)
    assert layer._index.model is index
    log_partition(layer, queries, rtol=0.3)
    assert (layer._index.model is not index) == auto_refresh


def test_a_few_moved_rows_are_scored_beside_the_index_and_get_their_gradients():
    torch.manual_seed(0)
    layer, queries, targets = problem()
    layer.refresh()
    index = layer._index.model
    with torch.no_grad():
        layer.weight[100:120] += queries[0] / 10
        layer.weight[targets[:4]] += queries[:4] / 10
    found = cross_entropy(layer, queries.requires_grad_(), targets, rtol=0.003, reduction="none")
    due = dense_loss(layer, queries, targets, reduction="none")
    torch.testing.assert_close(found.double(), due, rtol=0, atol=6.2 * 0.003)
    assert_same_gradients(found.sum(), due.sum(), [queries, *layer.parameters()], 0.03)
    assert layer._index.model is index
    assert layer._index.n_avoidable_logits == 3 * 8 * 24


def test_float64_rows_that_float32_cannot_hold_are_scored_as_they_are():
    torch.manual_seed(0)
    layer, queries, targets = problem(dtype=torch.float64)
    with torch.no_grad():
        layer.weight[:, 0] = 1.7e9 + 600 * torch.rand(4000, dtype=torch.float64)
    queries[:, 0] = 1 / 60
    found = cross_entropy(layer, queries, targets, reduction="none")
    torch.testing.assert_close(found, dense_loss(layer, queries, targets, reduction="none"), rtol=0, atol=1e-6)


def test_a_moved_row_that_overflows_is_an_error():
    layer, queries, _ = problem("peaked")
    layer.refresh()
    with torch.no_grad():
        layer.weight[3] = 1e37 * queries[0]
    with pytest.raises(SoftdrawError, match="a logit overflows"):
        log_partition(layer, queries)


@pytest.mark.parametrize("change", ["the heavy rows fall", "the possible classes change"])
def test_a_change_of_bias_alone_is_followed(change):
    torch.manual_seed(0)
    layer, queries, _ = problem()
    with torch.no_grad():
        layer.bias[:50] = 30
        layer.bias[50:] += -torch.inf if change == "the possible classes change" else 0
        layer.refresh()
        layer.bias[:50] = -torch.inf if change == "the possible classes change" else -30
        layer.bias[50:] = layer.bias[50:].nan_to_num(neginf=-5.0)
    due = dense_logits(layer, queries).logsumexp(1)
    torch.testing.assert_close(log_partition(layer, queries, rtol=0.05).double(), due, rtol=0, atol=6.2 * 0.05)


@pytest.mark.parametrize("faulty", [False, True])
def test_thinning_the_index_sample_leaves_z_unbiased(faulty, monkeypatch):
    layer, queries, _ = problem("peaked", auto_refresh=False)
    layer.refresh()

    def forgetful(*given, correct=WeightedSample.thinned):
        rows, log_counts = correct(*given)
        return rows, log_counts.clip(max=1)

    @only_route("index")
    def require_unbiased():
        found = log_partition(layer, queries[0].repeat(1000, 1), rtol=0.3, seed=0)
        require_mean((found - dense_logits(layer, queries[0]).logsumexp(0)).exp().detach(), 1, "Z")

    if faulty:
        monkeypatch.setattr(WeightedSample, "thinned", forgetful)
        with pytest.raises(Violation):
            require_unbiased()
    else:
        require_unbiased()
