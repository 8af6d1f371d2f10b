"""With `short="pad"`, an input with fewer than k allowed items gets them all. False alarms: about 1e-9 a test."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import softdraw
from softdraw._structures.estimators import ESTIMATORS
from softdraw.torch import Permutation, RelaxCritic, TopK, surrogate_loss
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from structures.catalogue import enumerated_gradient


def padded(k):
    return softdraw.structure("top_k", k=k, short="pad")


def test_one_short_input_fails_the_batch_unless_it_is_padded():
    scores = torch.tensor(np.random.default_rng(0).normal(size=(2, 8)))
    advice = r'only 3 are allowed \(batch entry 1\); short="pad" gives a shorter subset'
    with pytest.raises(softdraw.SoftdrawError, match=advice):
        TopK(scores, 5, lengths=[8, 3]).sample()

    law = TopK(scores, 5, lengths=[8, 3], short="pad")
    drawn = law.draw((4,), seed=[1, 2])
    assert torch.equal(drawn.value[:, :1], TopK(scores[:1], 5).sample((4,), seed=[1]))
    assert torch.equal(drawn.value[:, 1:, :3], Permutation(scores[1:, :3]).sample((4,), seed=[2]))
    assert (drawn.value[:, 1, 3:] == -1).all()
    torch.testing.assert_close(law.log_prob(drawn.value), drawn.trace_log_prob)
    assert torch.equal(law.solve(law.conditional_noise(drawn.trace, seed=0))[1], drawn.trace)
    assert law.support.check(drawn.value).all()
    assert law.marginals(30, seed=0).value[1].tolist() == [1] * 3 + [0] * 5
    assert law.mode[1].tolist() == [*scores[1, :3].argsort(descending=True).tolist(), -1, -1]


@given(
    k=st.sampled_from([1, 3, 40]),
    n=st.sampled_from([0, 2, 5, 70]),
    scale=st.sampled_from([1, 1000]),
    seed=st.integers(0, 2**32),
)
def test_each_input_is_a_top_k_of_as_many_items_as_it_has(k, n, scale, seed):
    rng = np.random.default_rng(seed)
    scores = np.where(rng.random((3, n)) < rng.random((3, 1)), scale * rng.normal(size=(3, n)), -np.inf)
    lengths = rng.integers(n + 1, size=3)
    drawn = padded(k).sample(scores, seed=[0, 1, 2], lengths=lengths)
    gradients = padded(k).trace_log_prob_grad(scores, drawn.trace, lengths=lengths)
    for index, length in enumerate(lengths):
        own = scores[index : index + 1, :length]
        count = min(k, np.isfinite(own).sum())
        assert (drawn.value[index, 0, count:] == -1).all()
        if count == 0:
            assert drawn.trace_log_prob[index] == 0
            assert not gradients[index].any()
            continue
        exact = softdraw.structure("top_k", k=count)
        due = exact.sample(own, seed=[index])
        np.testing.assert_array_equal(drawn.value[index, :, :count], due.value[0])
        np.testing.assert_allclose(drawn.trace_log_prob[index], due.trace_log_prob[0], atol=1e-9)
        np.testing.assert_allclose(
            gradients[index, :, :length], exact.trace_log_prob_grad(own, due.trace)[0], atol=1e-9
        )


@pytest.mark.parametrize("low", [-1.0, -1000.0])  # a wide range of scores takes another kernel
def test_a_value_may_end_only_when_the_items_run_out(low):
    scores = torch.tensor([[0, low, -torch.inf, -torch.inf], [0, low, 1, 2]], dtype=torch.float64)
    law = TopK(scores, 3, short="pad", validate_args=False)
    values = torch.cartesian_prod(*[torch.arange(-1, 4)] * 3)[:, None]
    log_prob = law.log_prob(values)
    assert (log_prob > -torch.inf).sum(0).tolist() == [2, 24]
    torch.testing.assert_close(log_prob.exp().sum(0), scores.new_ones(2))
    for early in ([0, -1, -1], [0, 1, -1]):
        with pytest.raises(softdraw.SoftdrawError, match="cannot have the trace"):
            law.trace_log_prob(torch.tensor(early))


def first_item(values):
    return values[..., 0] * 1.0


def require_unbiased(estimate):
    """`estimate` maps copies of one input, with 3 allowed items for k = 4, to their gradients."""
    scores = np.array([0.5, -np.inf, -0.3, 1.0, 0.2])
    due = np.append(enumerated_gradient(padded(4), scores[:4], first_item), 0)
    require_mean(estimate(np.tile(scores, (4000, 1)), np.full(4000, 4)), due, "the gradient", atol=1e-8)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_numpy_estimators_are_unbiased(estimator):
    require_unbiased(
        lambda scores, lengths: softdraw.estimate_gradient(
            padded(4), scores, first_item, estimator=estimator, lengths=lengths, seed=0
        )
    )


@pytest.mark.parametrize("estimator", [*ESTIMATORS, "relax"])
def test_the_torch_estimators_are_unbiased(estimator):
    def estimate(scores, lengths):
        torch.manual_seed(0)
        scores = torch.tensor(scores, requires_grad=True)
        critic = RelaxCritic((5,), dtype=torch.float64) if estimator == "relax" else None
        law = TopK(scores, 4, lengths=lengths, short="pad")
        surrogate_loss(law, first_item, estimator=estimator, critic=critic).sum().backward()
        return scores.grad

    require_unbiased(estimate)


def test_an_estimator_that_fills_up_from_the_padding_is_rejected():
    with pytest.raises(Violation):
        require_unbiased(lambda scores, lengths: softdraw.estimate_gradient(padded(4), scores, first_item, seed=0))


@pytest.mark.parametrize("short", ["skip", True, None])
def test_short_takes_two_words(short):
    with pytest.raises(softdraw.SoftdrawError, match='short must be "error" or "pad"'):
        TopK(torch.zeros(3), 2, short=short)
