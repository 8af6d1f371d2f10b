"""Structures as PyTorch distributions."""

import numpy as np
import pytest
import torch

from softdraw._base.errors import InputError
from softdraw.torch import Arborescence, BinaryTree, Matching, Permutation, SpanningTree, Structure, TopK
from structures.catalogue import every_sampler, make, random_scores


@every_sampler
def test_sample_axes_come_first_and_agree_with_numpy(sampler):
    scores, lengths = random_scores(sampler, 5, 2), [5, 3]
    distribution = Structure(sampler, torch.tensor(scores), lengths=torch.tensor(lengths))
    drawn, due = distribution.draw((3, 4), seed=0), sampler.sample(scores, 12, seed=0, lengths=lengths)
    assert drawn.value.shape == (3, 4, *distribution.batch_shape, *distribution.event_shape)
    for field in ("value", "trace", "trace_log_prob"):
        np.testing.assert_array_equal(getattr(drawn, field).flatten(0, 1).transpose(0, 1), getattr(due, field))
    assert torch.equal(distribution.sample((3, 4), seed=0), drawn.value)
    assert torch.equal(distribution.trace_log_prob(drawn.trace), drawn.trace_log_prob)
    value, trace = distribution.solve(distribution.conditional_noise(drawn.trace).nan_to_num(neginf=99))
    assert torch.equal(value, drawn.value)
    assert torch.equal(trace, drawn.trace)
    np.testing.assert_array_equal(distribution.greedy, sampler.solve(scores, lengths=lengths)[0])
    assert distribution.draw((0,)).value.shape == (0, 2, *distribution.event_shape)


@every_sampler
@pytest.mark.parametrize("scale", [1, 400])
def test_gradients_match_finite_differences(sampler, scale, monkeypatch):
    if scale > 1 and isinstance(sampler, type(make("arborescence"))):
        # These traces are so unlikely that no float64 noise gives them back, but its formula must still be smooth.
        monkeypatch.setattr(
            "softdraw.torch._structures.replay.round_keeping_traces", lambda sampler, batch, noise, *_: noise
        )
    scores = torch.tensor(scale * random_scores(sampler, 6, 2))
    scores[0].view(-1)[3] = -torch.inf
    trace = Structure(sampler, scores / scale, lengths=[6, 4]).draw((2,), seed=0).trace

    def outputs(offsets):
        distribution = Structure(sampler, scores + offsets, lengths=[6, 4])
        return distribution.trace_log_prob(trace), distribution.conditional_noise(trace, seed=1).nan_to_num(neginf=0)

    offsets = torch.zeros_like(scores, requires_grad=True)
    assert torch.autograd.gradcheck(outputs, offsets, fast_mode=True, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_masks_give_zero_gradient_in_every_dtype(dtype):
    scores = torch.tensor([[0, -torch.inf, 1, 2], [1, 0, torch.nan, 5]], dtype=dtype, requires_grad=True)
    distribution = Permutation(scores, lengths=[4, 2])
    drawn = distribution.draw(seed=0)
    assert drawn.trace_log_prob.dtype == distribution.to_dense(drawn.value).dtype == dtype
    drawn.trace_log_prob.sum().backward()
    assert scores.grad.isfinite().all()
    assert (scores.grad != 0).tolist() == [[True, False, True, True], [True, True, False, False]]


def test_each_class_draws_its_structure():
    vector, matrix = torch.tensor(random_scores(make("top_k"), 6)), torch.tensor(random_scores(make("matching"), 6))
    for label, distribution in {
        "top_k": TopK(vector, 2),
        "permutation": Permutation(vector),
        "binary_tree": BinaryTree(vector),
        "spanning_tree": SpanningTree(matrix),
        "matching": Matching(matrix),
        "single_root": Arborescence(matrix, root=1, single_root=True),
    }.items():
        assert isinstance(distribution, torch.distributions.Distribution)
        assert repr(distribution).startswith(type(distribution).__name__)
        drawn = distribution.draw((5,), seed=0)
        np.testing.assert_array_equal(drawn.value, make(label).sample(distribution.scores, 5, seed=0).value)
        if distribution.scores.ndim == 1:
            assert torch.equal(distribution.log_prob(drawn.value), drawn.trace_log_prob)
        else:
            with pytest.raises(NotImplementedError, match="sum over traces"):
                distribution.log_prob(drawn.value)


def test_the_global_seed_repeats_draws_and_expand_keeps_lengths():
    distribution = BinaryTree(torch.zeros(2, 20), lengths=[20, 9]).expand((3, 2))
    assert isinstance(distribution, BinaryTree)
    torch.manual_seed(0)
    first, second = distribution.draw(), distribution.sample()
    torch.manual_seed(0)
    assert torch.equal(distribution.sample(), first.value)
    assert not torch.equal(first.value, second)
    assert (first.value >= 0).sum(-1).tolist() == [[19, 8]] * 3
    assert torch.equal(distribution.log_prob(first.value), first.trace_log_prob)


def test_editing_a_result_does_not_change_the_gradient():
    scores = torch.arange(4.0, requires_grad=True)
    drawn = Permutation(scores).draw(seed=0)
    (before,) = torch.autograd.grad(drawn.trace_log_prob, scores, retain_graph=True)
    drawn.trace.fill_(10**9)
    assert torch.equal(torch.autograd.grad(drawn.trace_log_prob, scores)[0], before)


def test_a_second_derivative_is_refused():
    scores = torch.arange(4.0, requires_grad=True)
    (gradient,) = torch.autograd.grad(Permutation(scores).draw().trace_log_prob, scores, create_graph=True)
    with pytest.raises(NotImplementedError, match="first derivatives only"):
        gradient[0].backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Permutation([0.0, 1.0]), "floating-point tensor"),
        (lambda: Permutation(torch.arange(3)), "floating-point tensor"),
        (lambda: Structure(make("top_k"), torch.zeros(3), k=1), "options go with"),
        (lambda: Permutation(torch.zeros(3)).sample(4), "sample_shape must be a tuple"),
        (lambda: Permutation(torch.zeros(2, 3)).trace_log_prob(torch.arange(2)), r"end in shape \(3,\)"),
        (lambda: Permutation(torch.zeros(2, 3)).log_prob(torch.arange(3).expand(4, 3)), "do not broadcast"),
        (lambda: Permutation(torch.zeros(3), validate_args="no"), "validate_args must be"),
        (lambda: Permutation(torch.zeros(3)).marginals(0), "n_samples"),
        (lambda: Permutation(torch.zeros(3)).log_prob(torch.tensor([0, 0, 1])), "cannot have the trace"),
        (lambda: BinaryTree(torch.zeros(3)).log_prob(torch.tensor([2, -1, 1])), "not a binary tree"),
        (lambda: BinaryTree(torch.zeros(3)).log_prob(torch.tensor([1, 0, 7])), "not a binary tree"),
    ],
)
def test_bad_use_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
