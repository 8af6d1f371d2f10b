"""Work on CPU scores ignores PyTorch's default device. Anything made on "meta" would have no values."""

import pytest
import torch

import softdraw
from softdraw.torch import RelaxCritic, Structure, surrogate_loss
from structures.catalogue import every_sampler, random_scores
from structures.derivatives import first_entry, with_derivatives


@pytest.fixture
def use_meta():
    yield lambda: torch.set_default_device("meta")
    torch.set_default_device(None)


def everything(sampler, dtype):
    """Return the result of every method, and the gradients of those that have one."""
    torch.manual_seed(0)
    scores = torch.tensor(random_scores(sampler, 4, 2), dtype=dtype, device="cpu", requires_grad=True)
    law = Structure(sampler, scores, lengths=[4, 3], validate_args=False)
    critic = RelaxCritic(scores.shape[1:], device="cpu")
    drawn = law.draw((3,))
    noise = law.conditional_noise(drawn.trace)
    marginals = law.marginals(30)
    results = [law.sample(), law.greedy, law.expand((3, 2)).sample(), law.to_dense(drawn.value), *law.solve(noise)]
    results += [law.support.check(drawn.value.tolist()), marginals.value, marginals.stderr]
    if type(sampler).__name__ != "BinaryTree":
        results.append(law.argmax)

    differentiable = [
        drawn.trace_log_prob,
        noise,
        law.trace_log_prob(drawn.trace.tolist()),
        law.trace_entropy(2),
        law.trace_kl(Structure(sampler, scores / 2, lengths=[4, 3]).expand((3, 2)), 2),
        surrogate_loss(law, first_entry),
        surrogate_loss(law, first_entry, estimator="e_reinforce"),
        surrogate_loss(law, first_entry, estimator="relax", critic=critic),
        surrogate_loss(law, first_entry, estimator="relax", critic=lambda noise: noise.new_zeros(4, 2)),
    ]
    if sampler.score_ndim == 1:
        differentiable += [law.log_prob(drawn.value), law.log_prob(torch.zeros_like(drawn.value))]
    return results + with_derivatives(differentiable, sampler, scores, critic)


@every_sampler
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_default_device_changes_no_result(sampler, dtype, use_meta):
    due = everything(sampler, dtype)
    use_meta()
    found = everything(sampler, dtype)
    torch.set_default_device(None)
    torch.testing.assert_close(found, due, rtol=0, atol=0)


def test_a_critic_follows_the_default_as_any_module_does_and_says_when_that_is_the_wrong_device(use_meta):
    use_meta()
    critic = RelaxCritic((3,))
    assert all(parameter.is_meta for parameter in critic.parameters())
    with pytest.raises(softdraw.SoftdrawError, match=r"critic is on meta, but the noise is on cpu; .*device="):
        critic(torch.zeros(3, device="cpu"))
