"""Time single calls of `softdraw.torch` against dense PyTorch doing the same, in alternating rounds.

Run `python -m softdraw_benchmarks.training.steps slates WORKLOAD`, `... evaluation WORKLOAD` or `... heads`.
A WORKLOAD is as for `softdraw bench`.
"""

import copy
import statistics
import time
from collections.abc import Callable

import click
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import softdraw
import softdraw.torch
from softdraw._base.threads import blas_threads
from softdraw._cli.file_options import FileOptions, QueryOptions
from softdraw_benchmarks.harness.sources import open_workload
from softdraw_benchmarks.workload import Workload

_ROUNDS = 7
_N_USERS = 64
_N_SEEN = 200
_N_SLOTS = 10
_EVALUATION_BATCH = 256
_HEADS = ("1000x64x64", "5000x128x256", "22000x128x32", "22000x128x256", "50000x256x256", "200000x128x256")


@click.group(help=__doc__)
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True, help="For both sides.")
@click.pass_context
def main(context: click.Context, threads: int) -> None:
    torch.set_num_threads(threads)
    context.with_resource(blas_threads(threads))
    _load_kernels()


@main.command()
@click.argument("workload")
def slates(workload: str) -> None:
    """Forward and backward through `log_prob` of a frozen model, with a history and a weight for each slot."""
    data = _open(workload)
    model = softdraw.LogLinear(
        data.features, bias=data.bias, typical_queries=data.typical, threads=torch.get_num_threads()
    )
    head = _head(data).requires_grad_(False)
    thetas = data.queries[:_N_USERS]
    seen = torch.tensor(model.top(thetas, _N_SEEN).ids)
    ids = torch.tensor(model.sample(thetas, _N_SLOTS, replace=False, exclude=seen, seed=0).ids)
    weights = torch.rand(ids.shape, generator=torch.Generator().manual_seed(0))

    def by_softdraw(queries: Tensor) -> Tensor:
        return softdraw.torch.log_prob(model, queries, ids, replace=False, exclude=seen)

    def by_dense(queries: Tensor) -> Tensor:
        own = (head.weight[ids] * queries[:, None]).sum(2) + (0 if head.bias is None else head.bias[ids])
        log_rest = head(queries).scatter_(1, torch.cat([seen, ids], 1), -torch.inf).logsumexp(1, keepdim=True)
        log_probs: Tensor = own - own.flip(1).logcumsumexp(1).flip(1).logaddexp(log_rest)
        return log_probs

    def gradient(log_prob: Callable[[Tensor], Tensor]) -> Tensor:
        queries = torch.tensor(thetas, requires_grad=True)
        return torch.autograd.grad((weights * log_prob(queries)).sum(), queries)[0]

    _report(lambda: gradient(by_softdraw), lambda: gradient(by_dense))
    due = gradient(by_dense)
    errors = gradient(by_softdraw) - due
    worst = (errors.norm(dim=1) / due.norm(dim=1)).max()
    click.echo(f"gradient error: {errors.norm() / due.norm():.1%} for the batch, {worst:.1%} for its worst query")


@main.command()
@click.argument("workload")
def evaluation(workload: str) -> None:
    """The default loss under `no_grad`, on a layer that has had no `refresh`."""
    data = _open(workload)
    head = _head(data)
    layer = softdraw.torch.IndexedLinear.from_linear(head)
    queries = torch.tensor(data.queries[:_EVALUATION_BATCH])
    with torch.no_grad():
        targets = torch.multinomial(head(queries).softmax(1), 1, generator=torch.Generator().manual_seed(0))[:, 0]

        def by_softdraw() -> Tensor:
            return softdraw.torch.cross_entropy(layer, queries, targets)

        def by_dense() -> Tensor:
            return functional.cross_entropy(head(queries), targets)

        click.echo(f"first call, with any build: {_seconds(by_softdraw):.2f} s")
        _report(by_softdraw, by_dense)
        click.echo(f"loss: {by_softdraw():.4f}, and dense {by_dense():.4f}")


@main.command()
@click.argument("sizes", nargs=-1)
@click.option("--steps", "n_steps", type=click.IntRange(1), default=60, show_default=True)
def heads(sizes: tuple[str, ...], n_steps: int) -> None:
    """The default loss in a loop with AdamW, for heads of CLASSESxWIDTHxBATCH. Every build counts, but not AdamW."""
    click.echo(f"{'classes':>9}{'width':>7}{'batch':>7}{'softdraw, s':>13}{'dense, s':>10}{'time / dense':>14}")
    for size in sizes or _HEADS:
        try:
            n_classes, width, batch = map(int, size.split("x"))
        except ValueError:
            raise click.BadParameter(f"{size!r} is not CLASSESxWIDTHxBATCH, such as 22000x128x256") from None
        ours, theirs = _training_seconds(n_classes, width, batch, n_steps)
        click.echo(f"{n_classes:>9,}{width:>7}{batch:>7}{ours:>13.3f}{theirs:>10.3f}{ours / theirs:>14.2f}")


def _training_seconds(n_classes: int, width: int, batch: int, n_steps: int) -> list[float]:
    """Return the time that softdraw's loss and the dense one take, forward and backward, over the same batches."""
    torch.manual_seed(0)
    head = nn.Linear(width, n_classes)
    layer = softdraw.torch.IndexedLinear.from_linear(copy.deepcopy(head))
    optimiser = torch.optim.AdamW([*head.parameters(), *layer.parameters()], lr=0.01)
    prototypes = torch.randn(n_classes, width)
    losses: list[Callable[[Tensor, Tensor], Tensor]] = [
        lambda queries, targets: softdraw.torch.cross_entropy(layer, queries, targets),
        lambda queries, targets: functional.cross_entropy(head(queries), targets),
    ]
    seconds = [0.0, 0.0]
    for step in range(n_steps):
        targets = (n_classes ** torch.rand(batch)).long() - 1  # Zipf's law
        queries = (prototypes[targets] + torch.randn(batch, width)).requires_grad_()
        optimiser.zero_grad()
        for side in (step % 2, 1 - step % 2):
            started = time.perf_counter()
            losses[side](queries, targets).backward()  # type: ignore[no-untyped-call]
            seconds[side] += time.perf_counter() - started
        optimiser.step()
    return seconds


def _open(source: str) -> Workload:
    try:
        reading = FileOptions()
        return open_workload(source, reading, QueryOptions(None, reading.options), temperature=1.0, seed=0)
    except softdraw.SoftdrawError as error:
        raise click.BadParameter(str(error), param_hint="WORKLOAD") from None


def _head(data: Workload) -> nn.Linear:
    n_classes, width = data.features.shape
    head = nn.Linear(width, n_classes, bias=data.bias is not None)
    arrays = {"weight": data.features, "bias": data.bias}
    head.load_state_dict({name: torch.tensor(values) for name, values in arrays.items() if values is not None})
    return head


def _load_kernels() -> None:
    """Numba compiles or loads its kernels on a first call, and so does PyTorch. That is no part of a step."""
    layer = softdraw.torch.IndexedLinear(16, 20_000, backend="quantized")
    queries = 8 * torch.randn(64, 16, requires_grad=True)
    targets = torch.arange(64)
    with torch.no_grad():
        softdraw.torch.cross_entropy(layer, queries, targets)
        layer.weight.add_(1.0)
    loss = softdraw.torch.cross_entropy(layer, queries, targets) + functional.cross_entropy(layer(queries), targets)
    (loss + softdraw.torch.cross_entropy(layer, queries, targets, rtol=0)).backward()  # type: ignore[no-untyped-call]


def _seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def _report(ours: Callable[[], object], dense: Callable[[], object]) -> None:
    """The first round only warms the caches."""
    rounds = np.array([[_seconds(ours), _seconds(dense)] for _ in range(1 + _ROUNDS)])[1:]
    own_ms, dense_ms = 1e3 * np.median(rounds, axis=0)
    ratio = statistics.median(rounds[:, 1] / rounds[:, 0])
    click.echo(f"softdraw {own_ms:.0f} ms, dense {dense_ms:.0f} ms: {ratio:.1f} times as fast")


if __name__ == "__main__":
    main()
