"""Train a classifier over 200,000 classes with softdraw's cross-entropy and with the dense one, for equal times.

Classes follow Zipf's law, and an input is its class's prototype plus noise. Both runs start from the same parameters
and see the same stream of batches. The clock stops for the held-out loss, which is always computed in full.
Needs the extras `torch` and `bench`.
"""

import time

import click
import torch
from matplotlib.figure import Figure
from torch.nn import functional

import softdraw.torch

WIDTH = 128
N_TOPICS = 500
BATCH = 256
N_HELD_OUT = 1024
LEARNING_RATE = 0.1
N_CANDIDATES = 2048
N_CHECKS = 4


class Task:
    def __init__(self, n_classes):
        torch.manual_seed(0)
        topics = torch.randn(N_TOPICS, WIDTH)[torch.randint(N_TOPICS, (n_classes,))]
        self.prototypes = 3 * functional.normalize(topics + torch.randn(n_classes, WIDTH))
        self.frequencies = functional.normalize(1 / torch.arange(10.0, n_classes + 10), p=1, dim=0)
        self.cumulative = self.frequencies.double().cumsum(0)[:-1]
        self.held_out = self.batch(N_HELD_OUT, torch.Generator().manual_seed(1))

    def batch(self, size, generator):
        classes = torch.searchsorted(self.cumulative, torch.rand(size, dtype=torch.float64, generator=generator))
        return self.prototypes[classes] + 0.2 * torch.randn(size, WIDTH, generator=generator), classes


def dense_loss(layer, hidden, classes):
    return functional.cross_entropy(layer(hidden), classes)


def sampled_loss(layer, hidden, classes):
    return softdraw.torch.cross_entropy(layer, hidden, classes, n_candidates=N_CANDIDATES)


@torch.no_grad()
def held_out_loss(task, encoder, layer):
    batches = zip(*(part.split(BATCH) for part in task.held_out), strict=True)
    return torch.stack([dense_loss(layer, encoder(inputs), classes) for inputs, classes in batches]).mean().item()


def train(task, loss, seconds):
    """Return (seconds, steps, held-out loss) at the start and at each check."""
    torch.manual_seed(0)
    encoder = torch.nn.Linear(WIDTH, WIDTH)
    layer = softdraw.torch.IndexedLinear(WIDTH, len(task.prototypes), sparse=True)
    with torch.no_grad():
        encoder.weight.copy_(torch.eye(WIDTH))
        layer.bias.copy_(task.frequencies.log())
    # The loss is a mean, and a class's row is pulled by few of the batch's examples, so its rate is the larger.
    groups = [{"params": [layer.weight], "lr": LEARNING_RATE * BATCH}, {"params": [layer.bias, *encoder.parameters()]}]
    optimiser = torch.optim.SGD(groups, lr=LEARNING_RATE)
    stream = torch.Generator().manual_seed(2)
    elapsed = 0.0
    steps = 0
    curve = [(elapsed, steps, held_out_loss(task, encoder, layer))]
    while elapsed < seconds:
        started = time.perf_counter()
        inputs, classes = task.batch(BATCH, stream)
        optimiser.zero_grad()
        loss(layer, encoder(inputs), classes).backward()
        optimiser.step()
        elapsed = elapsed + time.perf_counter() - started
        steps = steps + 1
        if elapsed >= seconds * min(len(curve) / N_CHECKS, 1):
            curve.append((elapsed, steps, held_out_loss(task, encoder, layer)))
    return curve


@click.command(help=__doc__)
@click.option("--classes", type=click.IntRange(2), default=200_000, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.01), default=15.0, show_default=True, help="For each run.")
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False), default="large_softmax.png", show_default=True)
def main(classes, seconds, threads, plot):
    torch.set_num_threads(threads)
    task = Task(classes)
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    by_time, by_step = figure.subplots(1, 2, sharey=True)
    print("| loss | seconds | steps | held-out loss |\n|---|---|---|---|")
    for name, loss, colour in (("dense", dense_loss, "black"), ("softdraw", sampled_loss, "tab:blue")):
        curve = train(task, loss, seconds)
        for elapsed, steps, held_out in curve:
            print(f"| {name} | {elapsed:.1f} | {steps} | {held_out:.3f} |", flush=True)
        times, steps, losses = zip(*curve, strict=True)
        by_time.plot(times, losses, color=colour, marker="o", label=name)
        by_step.plot(steps, losses, color=colour, marker="o")
    by_time.set(xlabel="seconds of training", ylabel="held-out loss, nats")
    by_step.set(xlabel=f"steps of {BATCH} examples")
    figure.legend(loc="outside lower center", ncols=2)
    figure.suptitle(f"{classes:,} classes of width {WIDTH}")
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
