"""Recover the tree along which a signal spreads, from noisy readings at its vertices.

Each vertex copies its parent's reading, with a sign and some noise. The model draws an arborescence and predicts each
vertex from the parent that it drew; the tree's scores and the regression weights learn together from that error.
Needs the extras `torch` and `bench`.
"""

import click
import torch
from matplotlib.figure import Figure
from torch import nn

from softdraw.torch import Arborescence, surrogate_loss

VERTICES = 20
CORRELATION = 0.8


def make_readings(count):
    """Return each vertex's parent, with −1 at vertex 0, and (count, VERTICES) readings of unit variance."""
    order = [0, *(1 + torch.randperm(VERTICES - 1)).tolist()]
    parents = torch.full((VERTICES,), -1)
    readings = torch.randn(count, VERTICES)
    for place, vertex in enumerate(order[1:], 1):
        parents[vertex] = order[torch.randint(place, ())]
        inherited = CORRELATION * torch.randn(()).sign() * readings[:, parents[vertex]]
        readings[:, vertex] = inherited + (1 - CORRELATION**2) ** 0.5 * readings[:, vertex]
    return parents, readings


class TreeRegression(nn.Module):
    def __init__(self):
        super().__init__()
        self.scores = nn.Parameter(torch.zeros(VERTICES, VERTICES))
        self.weights = nn.Parameter(torch.zeros(VERTICES, VERTICES))

    def loss(self, readings):
        trees = Arborescence(self.scores)

        def squared_error(parents):
            predictions = readings @ (trees.to_dense(parents) * self.weights)
            return (predictions - readings).square().mean(1).sum(1)

        return surrogate_loss(trees, squared_error, n_samples=64)


@click.command(help=__doc__)
@click.option("--steps", type=click.IntRange(1), default=800, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False), default="latent_tree.png", show_default=True)
def main(steps, plot):
    torch.manual_seed(0)
    parents, readings = make_readings(2000)
    model = TreeRegression()
    optimiser = torch.optim.Adam(model.parameters(), lr=0.03)
    drawn_right = []
    greedy_right = []
    for _ in range(steps):
        optimiser.zero_grad()
        model.loss(readings[torch.randint(len(readings), (128,))]).backward()
        optimiser.step()
        trees = Arborescence(model.scores)
        drawn_right.append((trees.sample((20,)) == parents)[:, 1:].float().mean().item())
        greedy_right.append((trees.greedy == parents)[1:].float().mean().item())
    print(f"true arcs: {greedy_right[-1]:.3f} of the greedy tree, {drawn_right[-1]:.3f} of a drawn tree")

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    curves, matrix = figure.subplots(1, 2, width_ratios=(5, 4))
    curves.plot(greedy_right, label="greedy tree")
    curves.plot(drawn_right, label="drawn trees")
    curves.set(xlabel="step", ylabel="share of arcs that are true", title=f"A tree of {VERTICES} vertices")
    curves.legend()
    shares = trees.to_dense(trees.sample((1000,))).mean(0).numpy()
    figure.colorbar(matrix.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of draws")
    matrix.scatter(range(1, VERTICES), parents[1:], s=10, color="orange")
    ticks = range(0, VERTICES, 5)
    matrix.set(xlabel="child", ylabel="parent", xticks=ticks, yticks=ticks, title="Learned arcs; dots are true")
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
