"""A layer whose rows move after they are indexed. Each statistical test has a false-alarm rate of about 1e-9."""

import dataclasses

import pytest
import torch

from softdraw.torch import IndexedLinear, _stale_index, cross_entropy, log_partition
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from support.layers import dense_logits, dense_loss, problem


def shake(layer, noise):
    with torch.no_grad():
        layer.weight += noise * torch.randn(layer.weight.shape)


@pytest.mark.slow
@pytest.mark.parametrize("auto_refresh", [True, False])
def test_the_loss_stays_right_when_every_row_has_moved_unless_refreshing_is_off(auto_refresh):
    torch.manual_seed(0)
    layer = IndexedLinear(64, 50_000, auto_refresh=auto_refresh)
    queries, targets = 4 * torch.randn(128, 64), torch.randint(50_000, (128,))
    layer.refresh()
    index = layer._snapshot
    shake(layer, 0.1)
    errors = cross_entropy(layer, queries, targets, reduction="none") - dense_loss(
        layer, queries, targets, reduction="none"
    )
    assert (layer._snapshot is not index) == auto_refresh
    if auto_refresh:
        require_mean(errors.detach(), 0, "the loss's error", atol=0.05**2)
    else:
        assert errors.square().mean().sqrt() > 4 * 0.05


def test_slight_drift_or_a_few_moved_rows_cost_no_refresh():
    torch.manual_seed(0)
    layer, queries, targets = problem()
    layer.refresh()
    index = layer._snapshot
    shake(layer, 0.01)
    with torch.no_grad():
        layer.weight[100:120] += queries[0] / 10
    found = cross_entropy(layer, queries, targets, reduction="none")
    torch.testing.assert_close(
        found.double(), dense_loss(layer, queries, targets, reduction="none"), rtol=0, atol=6.2 * 0.05
    )
    assert layer._snapshot is index


@pytest.mark.parametrize("change", ["the heavy rows fall", "the possible classes change"])
def test_a_change_of_bias_alone_calls_for_a_refresh(change):
    torch.manual_seed(0)
    layer, queries, _ = problem()
    with torch.no_grad():
        layer.bias[:50] = 30
        layer.bias[50:] += -torch.inf if change == "the possible classes change" else 0
        layer.refresh()
        layer.bias[:50] = -torch.inf if change == "the possible classes change" else -30
        layer.bias[50:] = layer.bias[50:].nan_to_num(neginf=-5.0)
    due = dense_logits(layer, queries).logsumexp(1)
    torch.testing.assert_close(log_partition(layer, queries, rtol=0.05).double(), due, rtol=0, atol=6.2 * 0.1)


@pytest.mark.parametrize("faulty", [False, True])
def test_thinning_the_index_sample_leaves_z_unbiased(faulty, monkeypatch):
    layer, queries, _ = problem("peaked", auto_refresh=False)
    layer.refresh()
    layer._snapshot._execution = dataclasses.replace(layer._snapshot._execution, dense_fallback=False)

    def forgetful(*given, correct=_stale_index._thinned):
        rows, logits, log_counts = correct(*given)
        return rows, logits, log_counts.clip(max=1)

    def require_unbiased():
        found = log_partition(layer, queries[0].repeat(1000, 1), rtol=0.3, seed=0)
        require_mean((found - dense_logits(layer, queries[0]).logsumexp(0)).exp().detach(), 1, "Z")

    if faulty:
        monkeypatch.setattr(_stale_index, "_thinned", forgetful)
        with pytest.raises(Violation):
            require_unbiased()
    else:
        require_unbiased()
