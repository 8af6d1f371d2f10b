"""Train one task with each loss, from the same parameters and on the same stream of batches."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from softdraw.torch import IndexedLinear, cross_entropy
from softdraw_benchmarks.training.tasks import BATCH, Model, Task

N_CHECKS = 10
_TURNS_A_CHECK = 8
Loss = Callable[[IndexedLinear, Tensor, Tensor], Tensor]


class Check(NamedTuple):
    seconds: float
    steps: int
    loss: float


class Settings(NamedTuple):
    seconds: float
    n_candidates: int
    rtol: float
    clock: Callable[[], float]


def dense_loss(layer: IndexedLinear, hidden: Tensor, classes: Tensor) -> Tensor:
    return functional.cross_entropy(layer(hidden), classes)


def sampled_softmax(
    layer: IndexedLinear, hidden: Tensor, classes: Tensor, *, distribution: Tensor, size: int
) -> Tensor:
    """Draw the batch's negatives from `distribution`, with the logQ correction, and drop those that hit a target."""
    assert layer.bias is not None
    negatives = torch.multinomial(distribution, size, replacement=True)
    ids = torch.cat([classes, negatives])
    sizes = [len(classes), size]
    own_rows, rows = torch.split(functional.embedding(ids, layer.weight, sparse=True), sizes)
    own_biases, biases = torch.split(layer.bias.gather(0, ids, sparse_grad=True), sizes)
    own = (hidden * own_rows).sum(1) + own_biases
    others = hidden @ rows.T + (biases - (size * distribution[negatives]).log())
    others = others.masked_fill_(negatives == classes[:, None], -torch.inf)
    return -torch.cat([own[:, None], others], 1).log_softmax(1)[:, 0].mean()


def compare(task: Task, settings: Settings) -> dict[str, list[Check]]:
    """Return each loss's curve, on one thread."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        _warm_up()
        with torch.sparse.check_sparse_tensor_invariants(enable=False):  # type: ignore[no-untyped-call]
            losses = losses_for(task, settings.n_candidates, settings.rtol)
            return train(task, losses, settings.seconds, settings.clock)
    finally:
        torch.set_num_threads(threads)


def losses_for(task: Task, n_candidates: int, rtol: float) -> dict[str, Loss]:
    return {
        "dense": dense_loss,
        "sampled softmax": partial(sampled_softmax, distribution=task.frequencies, size=n_candidates),
        "n_candidates": partial(cross_entropy, n_candidates=n_candidates),
        "rtol": partial(cross_entropy, rtol=rtol),
    }


def train(task: Task, losses: dict[str, Loss], seconds: float, clock: Callable[[], float]) -> dict[str, list[Check]]:
    """Return each run's held-out loss at the start and after each tenth of the time.

    The runs take short turns, so that a change in the machine's speed falls on all alike.
    """
    runs = {name: _Run(task, loss, clock) for name, loss in losses.items()}
    start = next(iter(runs.values())).check()
    curves = {name: [start] for name in runs}
    for turn in range(1, N_CHECKS * _TURNS_A_CHECK + 1):
        for name, run in runs.items():
            run.train_until(seconds * turn / (N_CHECKS * _TURNS_A_CHECK))
            if turn % _TURNS_A_CHECK == 0 and run.steps > curves[name][-1].steps:
                curves[name].append(run.check())
    return curves


class _Run:
    def __init__(self, task: Task, loss: Loss, clock: Callable[[], float]) -> None:
        torch.manual_seed(0)
        self._task = task
        self._loss = loss
        self._clock = clock
        self._model = task.model()
        self._stream = torch.Generator().manual_seed(2)
        self.seconds = 0.0
        self.steps = 0

    def train_until(self, seconds: float) -> None:
        encoder, layer, optimiser = self._model
        while self.seconds < seconds:
            started = self._clock()
            inputs, classes = self._task.batch(BATCH, self._stream)
            optimiser.zero_grad()
            self._loss(layer, encoder(inputs), classes).backward()  # type: ignore[no-untyped-call]
            optimiser.step()
            self.seconds = self.seconds + self._clock() - started
            self.steps = self.steps + 1

    def check(self) -> Check:
        return Check(self.seconds, self.steps, _held_out_loss(self._task, self._model))


def lag(ours: list[Check], theirs: list[Check], seconds: float) -> tuple[float, float]:
    """Return how far `ours` is behind at equal times, in nats: at worst from the first tenth on, and at the end."""
    times = np.linspace(0, seconds, N_CHECKS + 1)[1:]
    first, second = (np.interp(times, *np.array(curve)[:, [0, 2]].T) for curve in (ours, theirs))
    return float((first - second).max()), float((first - second)[-1])


def _warm_up() -> None:
    """Numba compiles or loads its kernels on a first call, which is no part of training."""
    layer = IndexedLinear(16, 20_000, backend="quantized")
    for _ in range(2):
        cross_entropy(layer, 8 * torch.randn(64, 16), torch.arange(64)).backward()  # type: ignore[no-untyped-call]
        with torch.no_grad():
            layer.weight.add_(torch.randn_like(layer.weight))


@torch.no_grad()
def _held_out_loss(task: Task, model: Model) -> float:
    inputs, classes = task.held_out
    hidden = model.encoder(inputs)
    layer = model.layer
    assert layer.bias is not None
    # A few classes at a time, so that the logits stay in the cache.
    parts = zip(torch.split(layer.weight, 256), torch.split(layer.bias, 256), strict=True)
    log_z = torch.full((len(classes),), -torch.inf, dtype=torch.float64)
    for rows, bias in parts:
        log_z = log_z.logaddexp(functional.linear(hidden, rows, bias).logsumexp(1).double())
    return float((log_z - (hidden * layer.weight[classes]).sum(1) - layer.bias[classes]).mean())
