"""What the tests of devices compare besides a structure's plain results."""

import torch
from torch.autograd import forward_ad

from softdraw.torch import Structure


def first_entry(values):
    return values.flatten(2)[..., 1]


def with_derivatives(differentiable, sampler, scores, critic):
    """Return each result with its gradients in the scores and the critic, and then one forward-mode derivative."""
    results = []
    for result in differentiable:
        sources = [scores, *critic.parameters()]
        results += [result, *torch.autograd.grad(result.sum(), sources, materialize_grads=True)]
    with forward_ad.dual_level():
        dual = Structure(sampler, forward_ad.make_dual(scores, scores.detach()))
        results.append(forward_ad.unpack_dual(dual.draw().trace_log_prob + dual.trace_entropy(2)).tangent)
    return results
