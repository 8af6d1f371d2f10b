"""Choose the classes that a batch shares, by a running estimate of the softmax's mean mass on each.

The estimate affects only variance: whatever it holds, every possible class has a known, positive chance. All shapes
are fixed and no value is read back, so this runs on any device and compiles to one graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from softdraw.torch._softmax.parameters import Parameters

_UNIFORM_SHARE = 0.05
_SECANT_STEPS = 4
# Chances are whole numbers of 1 / _CERTAIN, so that their running sum is exact on devices without float64.
_CERTAIN = 1 << 30
# A class that is always drawn is averaged over about 1 / _RATE batches; a rare one moves by _MOST when it is.
_RATE = 0.05
_MOST = 0.3
_TARGET_RATE = 0.02
_MOST_TYPICAL = 1024
_TYPICAL_AT_ONCE = 64


class Candidates(NamedTuple):
    """Classes, and the chance that each had. A spare slot repeats a class with an infinite chance: no weight."""

    ids: Tensor
    chances: Tensor


def first_masses(parameters: Parameters) -> Tensor:
    """Return the softmax of a zero query."""
    weight = parameters.weight
    bias = parameters.bias
    logits = weight.new_zeros(len(weight), dtype=torch.float32) if bias is None else bias.detach().float()
    return logits.softmax(0).nan_to_num(0.0)


@torch.no_grad()
def typical_masses(parameters: Parameters, queries: Tensor) -> Tensor:
    """Return the mean softmax of `queries`, or of an even selection if there are many."""
    rows, bias = parameters.take_all(torch.float32)
    queries = queries[:: -(-len(queries) // _MOST_TYPICAL)].to(rows)
    total = torch.zeros_like(bias)
    for some in queries.split(_TYPICAL_AT_ONCE):  # type: ignore[no-untyped-call]
        total += (some @ rows.T + bias).softmax(1).sum(0)
    return (total / len(queries)).nan_to_num(0.0)


def draw(masses: Tensor, bias: Tensor | None, size: int, generator: torch.Generator | None) -> Candidates:
    """Include class i with chance min(1, c · q_i), in `size` slots, by systematic sampling."""
    n_classes = len(masses)
    device = masses.device
    if size >= n_classes:
        return Candidates(torch.arange(n_classes, device=device), torch.ones_like(masses))
    proposal = masses + _UNIFORM_SHARE / n_classes
    if bias is not None:
        proposal.masked_fill_(bias == -torch.inf, 0)
    # The sum of the chances is concave in c, so the secant method rises towards `size` and does not pass it.
    wanted = size * (1 - 1e-5) - n_classes / _CERTAIN
    scale = wanted / proposal.sum().clamp(min=1e-10)
    last_scale = last_total = torch.zeros_like(scale)
    capped = torch.empty_like(proposal)  # fresh arrays of this size cost more than the arithmetic
    for _ in range(_SECANT_STEPS):
        total = scale * torch.minimum(proposal, 1 / scale, out=capped).sum()
        step = (wanted - total) * (scale - last_scale) / (total - last_total).clamp(min=1e-2)
        last_scale = scale
        last_total = total
        scale = (scale + step).clamp(max=1e20)
    lengths = proposal.mul_(scale * _CERTAIN).clamp_(max=_CERTAIN).ceil_()
    ends = lengths.long().cumsum_(0)
    stride = ((ends[-1] + size - 1) // size).clamp(min=_CERTAIN)
    start = torch.randint(1 << 62, (), device=device, **({} if generator is None else {"generator": generator}))  # type: ignore[call-overload]
    points = start % stride + stride * torch.arange(size, device=device)
    ids = torch.searchsorted(ends, points.minimum(ends[-1] - 1), right=True)
    return Candidates(ids, (lengths[ids] / stride).masked_fill(points >= ends[-1], torch.inf))


def learn(masses: Tensor, candidates: Candidates, shares: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
    """Return the masses after a batch that gave `shares` of its estimated softmax to each target, then each candidate.

    A candidate moves towards the mass that the batch gave it. A target gains a little whether or not it was one, since
    training is about to raise it, and it must be drawn if it is ever to be lowered again.
    """
    ids, chances = candidates
    each = counted.float() / counted.sum().clamp(min=1)
    own = shares[: len(targets)].float()
    shared = shares[len(targets) :].float()
    seen = torch.zeros_like(masses).index_add_(0, targets, own)[ids] + shared * chances
    steps = (_RATE / chances).clamp(max=_MOST) * counted.any() * (seen - masses[ids])
    # A batch that overflowed teaches nothing, and nor does a spare slot.
    return masses.index_add(0, ids, steps.nan_to_num(0.0, 0.0, 0.0)).index_add_(0, targets, _TARGET_RATE * each)
