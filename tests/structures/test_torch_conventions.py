"""Broadcasting, supports and validation as in `torch.distributions`, and use in Pyro."""

import itertools

import numpy as np
import pyro
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch.distributions import Distribution, Independent, kl_divergence

from softdraw.torch import BinaryTree, Matching, Permutation, Structure, TopK, surrogate_loss
from structures.catalogue import enumerate_traces, every_sampler, make, random_scores


@every_sampler
@given(shapes=mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=3, max_dims=3))
def test_arguments_broadcast_with_the_batch_axes(sampler, shapes):
    (batch, leading), axes = shapes
    scores = torch.tensor(random_scores(sampler, 4, *batch), requires_grad=True)
    noise, event = torch.tensor(random_scores(sampler, 4, *leading, seed=1)), (4,) * sampler.score_ndim
    value, trace = (torch.tensor(part) for part in sampler.solve(noise))
    distribution = Structure(sampler, scores)

    log_prob = distribution.trace_log_prob(trace)
    due = Structure(sampler, scores.expand(axes + event)).trace_log_prob(trace.expand(*axes, trace.shape[-1]))
    assert log_prob.shape == axes
    torch.testing.assert_close(log_prob, due)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), scores) for result in (log_prob, due)))
    assert torch.equal(distribution.support.check(value), torch.ones(axes, dtype=torch.bool))
    assert torch.equal(distribution.solve(noise)[0], value.expand(axes + distribution.event_shape))
    assert distribution.conditional_noise(trace, seed=0).shape == axes + event
    if sampler.score_ndim == 1:
        torch.testing.assert_close(distribution.log_prob(value), due)


@every_sampler
def test_the_support_is_exactly_the_enumerated_values(sampler):
    scores = random_scores(sampler, 4)
    if not isinstance(sampler, type(make("matching"))):  # a mask would give the enumeration dead ends
        scores[2 if scores.ndim == 1 else (0, 2)] = -np.inf
    distribution = Structure(sampler, torch.tensor(scores), lengths=4 if scores.ndim == 1 else 3)
    shape, own = distribution.event_shape, scores if scores.ndim == 1 else scores[:3, :3]
    digits = range(-1, 3) if len(shape) == 2 else range(-2, 5)
    candidates = torch.tensor(list(itertools.product(digits, repeat=shape.numel())))
    accepted = candidates[distribution.support.check(candidates.view(-1, *shape))]
    values = [np.ravel(value).tolist() for value in enumerate_traces(sampler, own)[1]]
    due = {(*value, *[-1] * (shape.numel() - len(value))) for value in values}
    assert set(map(tuple, accepted.tolist())) == due
    assert (distribution.support.is_discrete, distribution.support.event_dim) == (True, len(shape))


@pytest.mark.parametrize("label", ["top_k", "permutation", "binary_tree"])
def test_without_validation_every_array_has_a_probability_and_they_sum_to_one(label):
    scores = torch.tensor([[0.3, -torch.inf, 1], [0.5, 2, -1]], dtype=torch.float64, requires_grad=True)
    distribution = Structure(make(label), scores, validate_args=False)
    values = torch.tensor(list(itertools.product(range(-2, 4), repeat=distribution.event_shape[0])))[:, None]
    log_prob = distribution.log_prob(values)
    assert torch.equal(log_prob > -torch.inf, distribution.support.check(values))
    torch.testing.assert_close(log_prob.exp().sum(0), scores.new_ones(2))
    outside = log_prob[log_prob == -torch.inf]
    assert not torch.autograd.grad(outside.sum(), scores)[0].any()
    with pytest.raises(ValueError, match="outside the support"):
        Structure(make(label), scores, validate_args=True).log_prob(values)


def test_validation_follows_the_default_and_survives_expand(monkeypatch):
    repeated = torch.tensor([0, 0])
    with pytest.raises(ValueError, match="outside the support"):
        Permutation(torch.zeros(2)).expand((3,)).log_prob(repeated)
    assert TopK(torch.zeros(2), 2, validate_args=False).expand((3,)).log_prob(repeated).tolist() == [-np.inf] * 3
    monkeypatch.setattr(Distribution, "_validate_args", False)
    assert BinaryTree(torch.zeros(2)).log_prob(repeated) == -torch.inf
    with pytest.raises(ValueError, match="NaN"):
        Permutation(torch.tensor([0, torch.nan]))


def fused_step(scores):
    scores.grad = torch.ones_like(scores)
    torch.optim.Adam([scores], fused=True).step()


@pytest.mark.parametrize(
    "change", [fused_step, lambda scores: scores.data.add_(1), lambda scores: scores.detach().numpy().fill(-np.inf)]
)
@pytest.mark.parametrize(
    "use",
    [
        lambda law: law.sample(),
        lambda law: law.expand((2,)).draw(),
        lambda law: law.argmax,
        lambda law: law.greedy,
        lambda law: law.marginals(),
        lambda law: law.trace_entropy(2),
        lambda law: law.trace_kl(Permutation(torch.zeros(2, 3)), 2),
        lambda law: Permutation(torch.zeros(2, 3)).trace_kl(law, 2),
        lambda law: law.log_prob(torch.arange(3)),
        lambda law: law.trace_log_prob(torch.arange(3)),
        lambda law: law.conditional_noise(torch.arange(3)),
        lambda law: law.solve(torch.zeros(3)),
        lambda law: law.support.check(torch.arange(3)),
        lambda law: surrogate_loss(law, lambda value: value[..., 0]),
    ],
)
def test_a_distribution_whose_scores_have_changed_is_refused(change, use):
    scores = torch.zeros(3, requires_grad=True)
    stale, kept = Permutation(scores), Permutation(scores.clone())
    change(scores)
    use(kept)
    with pytest.raises(ValueError, match="changed in place since this Permutation was made"):
        use(stale)


def test_whole_floats_are_values():
    distribution = Permutation(torch.zeros(2), validate_args=False)
    values = torch.tensor([[1, 0], [1, 0.5], [torch.nan, 0], [torch.inf, 1]], dtype=torch.float16)
    assert distribution.support.check(values).tolist() == [True, False, False, False]
    assert distribution.log_prob(values).exp().tolist() == [0.5, 0, 0, 0]


def test_independent_sums_over_a_batch_axis():
    rankings = Permutation(torch.tensor(random_scores(make("permutation"), 5, 3)))
    joint, value = Independent(rankings, 1), torch.arange(5).expand(3, 5)
    assert joint.log_prob(value) == rankings.log_prob(torch.arange(5)).sum()
    assert joint.support.check(value).item() is True


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda law: law.mean, "marginals"),
        (lambda law: law.stddev, "marginals"),
        (lambda law: law.mode, "argmax"),
        (lambda law: law.entropy(), "trace_entropy"),
        (lambda law: law.perplexity(), "trace_entropy"),
        (lambda law: kl_divergence(law, law), "trace_kl"),
        (lambda law: law.log_prob(law.sample()), "trace_log_prob"),
        (lambda law: law.rsample(), "surrogate_loss"),
        (lambda law: law.enumerate_support(), "sample"),
        (lambda law: law.cdf(law.sample()), "marginals"),
        (lambda law: law.icdf(torch.tensor(0.5)), "solve"),
    ],
)
def test_what_has_no_closed_form_says_what_to_use(call, advice):
    with pytest.raises(NotImplementedError, match=f"Matching has no .*{advice}"):
        call(Matching(torch.zeros(3, 3)))


def test_a_latent_structure_in_pyro_gets_the_score_function_gradient():
    class Choice(TopK, TorchDistributionMixin):
        pass

    def program(scores):
        with pyro.plate("copies", 5):
            return pyro.sample("items", Choice(scores, 2))

    scores, prior = torch.tensor([0.0, 1, 2], requires_grad=True), torch.zeros(3)
    with pyro.poutine.seed(rng_seed=0):
        items = program(scores)
    with pyro.poutine.seed(rng_seed=0):
        loss = pyro.infer.Trace_ELBO(max_plate_nesting=1).differentiable_loss(
            lambda: program(prior), lambda: program(scores)
        )
    log_q, log_p = TopK(scores, 2).log_prob(items), TopK(prior, 2).log_prob(items)
    due = (log_q * (log_q - log_p).detach()).sum()
    assert items.shape == (5, 2)
    torch.testing.assert_close(torch.autograd.grad(loss, scores), torch.autograd.grad(due, scores))
