"""Every estimator's mean against the enumerated gradient, at a false-alarm rate of 1e-9."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import softdraw
from softdraw._base.errors import InputError
from softdraw._structures.estimators import ESTIMATORS
from softdraw.torch import Permutation, RelaxCritic, Structure, surrogate_loss
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from structures.catalogue import enumerated_gradient, every_sampler, make, random_scores

COPIES = 12_000


def problem(sampler):
    """Return scores, a loss of values with any leading axes, and the gradient of its mean."""
    n = 3 if sampler.score_ndim == 2 else 4
    scores, shape = random_scores(sampler, n) / 2, sampler.value_shape(n)
    costs = np.random.default_rng(1).normal(size=shape)

    def loss(values):
        return 0.5 + np.cos(np.tensordot(np.asarray(values), costs, len(shape)))

    return scores, loss, enumerated_gradient(sampler, scores, loss)


def wavy_critic(ndim):
    return lambda noise: torch.sin(noise.flatten(-ndim).cumsum(-1) / 2).mean(-1) + 0.3


@every_sampler
def test_numpy_estimators_are_unbiased(sampler):
    scores, loss, due = problem(sampler)
    copies = np.broadcast_to(scores, (COPIES, *scores.shape))
    for name in ESTIMATORS:
        estimates = softdraw.estimate_gradient(sampler, copies, loss, estimator=name, n_samples=2, seed=0)
        require_mean(estimates, due, name)
    with pytest.raises(Violation):  # a leave-one-out estimate that is divided by N, not N − 1
        require_mean(estimates / 2, due, "a shrunken estimate")


@every_sampler
def test_surrogate_losses_are_unbiased(sampler):
    scores, loss, due = problem(sampler)
    for name in (*ESTIMATORS, "relax"):
        copies = torch.tensor(scores).expand(COPIES, *scores.shape).clone().requires_grad_()
        critic = wavy_critic(scores.ndim) if name == "relax" else None
        options = {"estimator": name, "n_samples": 2, "critic": critic, "seed": 0}
        surrogate_loss(Structure(sampler, copies), lambda x: torch.tensor(loss(x)), **options).sum().backward()
        require_mean(copies.grad, due, name)


@pytest.mark.parametrize("name", [*ESTIMATORS, "relax"])
def test_a_surrogate_has_the_value_and_the_own_gradient_of_the_loss(name):
    scores = torch.tensor([[0, -torch.inf, 1, 2], [1, 0, 2, torch.nan]], requires_grad=True)
    weight, critic, seen = torch.tensor(2.0, requires_grad=True), RelaxCritic((4,)), []

    def loss(order):
        seen.append(order[..., 0].float())
        return weight * seen[-1]

    options = {"estimator": name, "n_samples": 16, "critic": critic if name == "relax" else None, "seed": [1, 2]}
    distribution = Permutation(scores, lengths=[4, 3])
    surrogate = surrogate_loss(distribution, loss, **options)
    (surrogate * torch.tensor([1, 0])).sum().backward()
    assert len(seen) == 1
    torch.testing.assert_close(surrogate, 2 * seen[0].mean(0))
    torch.testing.assert_close(weight.grad, seen[0][:, 0].mean())
    assert (scores.grad != 0).tolist() == [[True, False, True, True], [False] * 4]
    assert scores.grad.isfinite().all()
    if name == "relax":
        assert all(parameter.grad.isfinite().all() for parameter in critic.parameters())
    with torch.no_grad():
        torch.testing.assert_close(surrogate_loss(distribution, loss, **options), surrogate)


@every_sampler
def test_the_critic_gets_the_gradient_of_the_squared_estimate(sampler):
    scores = torch.tensor(random_scores(sampler, 6, 3), requires_grad=True)

    def squared_norm_and_its_gradient(frequency):
        frequency, scores.grad = torch.tensor(frequency, dtype=torch.float64, requires_grad=True), None
        options = {"estimator": "relax", "n_samples": 1, "seed": 0}
        options["critic"] = lambda noise: wavy_critic(sampler.score_ndim)(frequency * noise)
        surrogate_loss(Structure(sampler, scores), lambda x: x.flatten(2)[..., -1], **options).sum().backward()
        return scores.grad.square().sum().item(), frequency.grad.item()

    (below, _), (_, gradient), (above, _) = (squared_norm_and_its_gradient(1 + step) for step in (-1e-6, 0.0, 1e-6))
    assert gradient == pytest.approx((above - below) / 2e-6, rel=1e-5)


def test_training_the_critic_cuts_the_variance():
    torch.manual_seed(0)
    scores, critic, variances = torch.zeros(200, 4, requires_grad=True), RelaxCritic((4,), hidden=16), []
    optimiser = torch.optim.SGD(critic.parameters(), lr=0.01)
    for _ in range(100):
        scores.grad = None
        optimiser.zero_grad()
        options = {"estimator": "relax", "critic": critic, "n_samples": 1}
        surrogate_loss(Permutation(scores), lambda order: 3 + order[..., 0], **options).mean().backward()
        optimiser.step()
        variances.append(scores.grad.var(0).sum())
    assert variances[-1] < variances[0] / 5


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (lambda x: x[..., 0], {"estimator": "best"}, "unknown estimator 'best'"),
        (lambda x: x[..., 0], {"n_samples": 1}, "at least 2"),
        (lambda x: x[..., 0], {"estimator": "relax"}, "'relax'"),
        (lambda x: x, {}, "number for each draw"),
        (lambda x: x[..., 0] * np.nan, {}, "NaN"),
    ],
)
def test_bad_use_is_named(loss, options, message):
    with pytest.raises(InputError, match=message):
        softdraw.estimate_gradient(make("permutation"), np.zeros(3), loss, **options)
    with pytest.raises(InputError, match=message):
        surrogate_loss(Permutation(torch.zeros(3)), loss, **options)


def test_without_torch_estimators_work_and_the_import_names_the_extra():
    script = """
import sys
sys.modules["torch"] = sys.modules["scipy"] = None
import softdraw
print(softdraw.estimate_gradient(softdraw.structure("top_k", k=1), [0, 1], lambda x: x[..., 0]).shape)
import softdraw.torch
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert result.stdout == "(2,)\n"
    assert "softdraw[torch]" in result.stderr.splitlines()[-1]


def test_a_critic_that_reads_the_model_trains_only_its_own_parameters():
    def gradients(shield):
        torch.manual_seed(0)
        encoder, decoder, critic = torch.nn.Linear(3, 4), torch.nn.Linear(4, 1), torch.nn.Linear(4, 1)
        scores = encoder(torch.randn(5, 3))
        law = Structure(make("top_k"), scores)
        surrogate_loss(
            law,
            lambda value: decoder(law.to_dense(value))[..., 0],
            estimator="relax",
            critic=lambda noise: critic(shield(decoder.weight) * (noise - shield(scores)).tanh())[..., 0],
        ).mean().backward()
        return [parameter.grad for module in (encoder, decoder, critic) for parameter in module.parameters()]

    found = gradients(lambda tensor: tensor)
    torch.testing.assert_close(found, gradients(torch.Tensor.detach))
    assert all(gradient.any() for gradient in found)
