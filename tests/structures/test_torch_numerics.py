"""Noise in narrow dtypes, and forward-mode derivatives."""

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad

import softdraw
from softdraw.torch import Arborescence, Permutation, RelaxCritic, Structure, surrogate_loss
from structures.catalogue import every_sampler, random_scores


@every_sampler
@pytest.mark.parametrize(
    ("dtype", "shift", "low"),
    [
        (torch.bfloat16, 0, -torch.inf),
        (torch.float16, 0, -torch.inf),
        (torch.float32, 1e5, -torch.inf),  # coarse enough that plain rounding changes many traces
        (torch.float32, -1e5, -1e9),
        (torch.bfloat16, 0, torch.finfo(torch.bfloat16).min),
    ],
)
def test_conditional_noise_always_gives_its_trace(sampler, dtype, shift, low):
    scores = torch.tensor(random_scores(sampler, 12, 20) + shift).to(dtype)
    if sampler.score_ndim == 1 or low > -torch.inf:
        scores[..., 3:5] = low
    distribution = Structure(sampler, scores)
    trace = distribution.draw((20,), seed=0).trace
    noise = distribution.conditional_noise(trace, seed=1)
    assert noise.dtype == torch.float32
    assert torch.equal(distribution.solve(noise)[1], trace)
    exact = sampler.conditional_noise(scores, trace.transpose(0, 1), seed=1)
    np.testing.assert_allclose(noise.transpose(0, 1), exact, rtol=1e-5, atol=1e-5)


@every_sampler
@pytest.mark.parametrize(("shift", "low"), [(2.0**52, 0), (0, -1e30), (0, np.finfo(np.float32).min)])
def test_conditional_noise_in_numpy_gives_its_trace_beside_huge_scores(sampler, shift, low):
    scores = random_scores(sampler, 8, 10) + shift
    scores[..., 3:6] += low
    trace = sampler.sample(scores, 5, seed=0).trace
    np.testing.assert_array_equal(sampler.solve(sampler.conditional_noise(scores, trace, seed=1))[1], trace)


@pytest.mark.parametrize(("dtype", "gap"), [(torch.float32, 25), (torch.float64, 60), (torch.float64, 800)])
def test_conditional_noise_of_a_very_unlikely_trace_is_right_or_refused(dtype, gap):
    """Arc 0→1 enters the cycle 1⇄2 against odds of exp(−gap). What is left of its time is lost to rounding."""
    scores = torch.tensor([[0, 0, gap], [0, 0, gap], [0, 0, 0]], dtype=dtype)
    distribution, trace = Arborescence(scores), torch.tensor([7, 5, 1])
    n_refused = 0
    for seed in range(20):
        try:
            noise = distribution.conditional_noise(trace, seed=seed)
        except softdraw.SoftdrawError as error:
            n_refused += "cannot hold noise that gives this trace" in str(error)
        else:
            assert torch.equal(distribution.solve(noise)[1], trace)
            np.testing.assert_allclose(noise, distribution.sampler.conditional_noise(scores, trace, seed), atol=0.1)
    assert n_refused > 0


def test_a_long_ranking_keeps_its_order_though_float32_ties_it():
    distribution = Permutation(torch.zeros(20_000, dtype=torch.bfloat16))
    trace = distribution.draw(seed=0).trace
    plain = distribution.sampler.conditional_noise(distribution.scores, trace, seed=1).astype(np.float32)
    assert not torch.equal(distribution.solve(plain)[1], trace)
    assert torch.equal(distribution.solve(distribution.conditional_noise(trace, seed=1))[1], trace)


@pytest.mark.parametrize("critic_dtype", [torch.float32, torch.bfloat16])
def test_a_critic_gets_noise_as_wide_as_its_parameters(critic_dtype):
    scores, critic, seen = (
        torch.zeros(3, dtype=torch.bfloat16, requires_grad=True),
        RelaxCritic((3,)).to(critic_dtype),
        [],
    )
    critic.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].dtype))
    surrogate_loss(Permutation(scores), lambda value: value[..., 0], estimator="relax", critic=critic).backward()
    assert seen == [critic_dtype] * 2
    assert scores.grad.isfinite().all()


@every_sampler
@pytest.mark.parametrize("requires_grad", [False, True])
def test_forward_mode_agrees_with_reverse_mode(sampler, requires_grad):
    scores, tangent = (torch.tensor(random_scores(sampler, 5, 2, seed=seed)) for seed in (0, 1))
    drawn = Structure(sampler, scores, lengths=[5, 4]).draw((3,), seed=0)

    def outputs(scores):
        law = Structure(sampler, scores, lengths=[5, 4])
        yield law.draw((3,), seed=0).trace_log_prob
        yield law.expand((3, 2)).trace_log_prob(drawn.trace)
        yield law.conditional_noise(drawn.trace, seed=1)
        yield surrogate_loss(law, lambda value: value.flatten(2)[..., 1], seed=2)
        yield law.trace_entropy(3, seed=3)
        yield law.trace_kl(Structure(sampler, scores / 2, lengths=[5, 4]), 3, seed=3)
        if sampler.score_ndim == 1:
            yield law.log_prob(drawn.value)

    unread = tangent.clone()
    unread[1, 4] = torch.nan
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(scores.clone().requires_grad_(requires_grad), unread)
        pushed = [forward_ad.unpack_dual(output).tangent.detach() for output in outputs(dual)]
    for output, found in zip(outputs(scores.requires_grad_()), pushed, strict=True):
        weights = torch.tensor(np.random.default_rng(2).normal(size=output.shape))
        (pulled,) = torch.autograd.grad(output, scores, weights)
        torch.testing.assert_close((found * weights).sum(), (pulled * tangent).sum())


def test_reverse_mode_still_works_after_forward_mode():
    scores, value = torch.arange(3.0, requires_grad=True), torch.arange(3)
    with forward_ad.dual_level():
        log_prob = Permutation(forward_ad.make_dual(scores, torch.ones(3))).log_prob(value)
    due = Permutation(scores).log_prob(value)
    torch.testing.assert_close(torch.autograd.grad(log_prob, scores), torch.autograd.grad(due, scores))


def test_what_forward_mode_cannot_do_is_refused():
    scores = torch.arange(3.0, requires_grad=True)
    with forward_ad.dual_level():
        law = Permutation(forward_ad.make_dual(scores, torch.arange(3.0)))
        for second_order in (law.draw().trace_log_prob, forward_ad.unpack_dual(law.draw().trace_log_prob).tangent):
            with pytest.raises(NotImplementedError, match="first derivatives only"):
                torch.autograd.grad(second_order, scores)
        with torch.no_grad(), pytest.raises(NotImplementedError, match="no forward mode"):
            surrogate_loss(law, lambda value: value[..., 0], estimator="relax", critic=RelaxCritic((3,)))


@pytest.mark.parametrize(
    "transform",
    [torch.func.grad, torch.func.jacfwd, torch.func.vmap, lambda f: lambda x: torch.func.jvp(f, (x,), (x,))],
)
def test_torch_func_is_refused_by_name(transform):
    with pytest.raises(NotImplementedError, match=r"torch\.func"):
        transform(lambda scores: Permutation(scores).log_prob(torch.arange(3)).sum())(torch.zeros(2, 3))
