"""Time a draw, its log-probability and its gradient together, once each baseline is seen to give the same answers."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from softdraw import SoftdrawError, structure
from softdraw.torch import Structure
from softdraw_benchmarks.structures import plain, tuned

Baseline = Callable[..., tuple[Tensor, Tensor]]
_CALLS_A_TURN = 3


@dataclass(frozen=True)
class Case:
    """A structure at one size, and the baselines to time it against."""

    name: str
    n: int
    baselines: Mapping[str, Baseline]
    options: Mapping[str, Any] = field(default_factory=dict)


CASES = (
    Case("top_k", 1000, {"plain": plain.top_k}, {"k": 10}),
    Case("permutation", 50, {"plain": plain.permutation}),
    Case("spanning_tree", 50, {"plain": plain.spanning_tree, "tuned": tuned.spanning_tree}),
    Case("arborescence", 50, {"plain": plain.arborescence}),
    Case("matching", 50, {"plain": plain.matching, "tuned": tuned.matching}),
    Case("binary_tree", 30, {"plain": plain.binary_tree, "tuned": tuned.binary_tree}),
)


def measure(case: Case, batch: int, turns: int) -> dict[str, float]:
    """Return the median seconds a batch of softdraw and of each baseline. They take turns, so drift hits all alike."""
    torch.manual_seed(0)
    scores = torch.randn(batch, *(case.n,) * structure(case.name, **case.options).score_ndim, requires_grad=True)
    require_agreement(case, scores[:10])

    def ours() -> Tensor:
        return Structure(case.name, scores, **case.options).draw().trace_log_prob

    def theirs(baseline: Baseline) -> Tensor:
        return baseline(scores, _perturbed(scores), **case.options)[1]

    steps = {"softdraw": ours} | {name: functools.partial(theirs, run) for name, run in case.baselines.items()}
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(turns):
        for name, step in steps.items():
            for call in range(_CALLS_A_TURN + 1):
                start = time.perf_counter()
                torch.autograd.grad(step().sum(), scores)
                if call:  # the first call of a turn warms the caches
                    seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def require_agreement(case: Case, scores: Tensor) -> None:
    """Raise unless each baseline gives softdraw's value, log-probability and gradient on the same noise."""
    scores = scores.detach().double().requires_grad_()
    noise = _perturbed(scores)
    distribution = Structure(case.name, scores, **case.options)
    value, trace = distribution.solve(noise)
    log_prob = distribution.trace_log_prob(trace)
    (gradient,) = torch.autograd.grad(log_prob.sum(), scores)
    for name, baseline in case.baselines.items():
        their_value, their_log_prob = baseline(scores, noise, **case.options)
        (their_gradient,) = torch.autograd.grad(their_log_prob.sum(), scores)
        close = torch.allclose(log_prob, their_log_prob) and torch.allclose(gradient, their_gradient)
        if not (close and torch.equal(value, their_value)):
            raise SoftdrawError(f"the {name} baseline of {case.name} disagrees with softdraw")


def _perturbed(scores: Tensor) -> Tensor:
    uniform = torch.rand_like(scores).clamp_min_(torch.finfo(scores.dtype).tiny)
    return scores.detach() - uniform.log_().neg_().log_()
