"""Compare the five gradient estimators, by their variance and by how fast they learn.

The task is to draw one spanning tree, a path. The loss is the number of other edges in the tree, and every estimator
calls it four times a step. Needs the extras `torch` and `bench`.
"""

import functools

import click
import torch
from matplotlib.figure import Figure

from softdraw.torch import RelaxCritic, SpanningTree, surrogate_loss

VERTICES = 10
RUNS = 32
ESTIMATORS = ("e_reinforce", "t_reinforce", "e_reinforce_plus", "t_reinforce_plus", "relax")


def wrong_edges(edges):
    return (edges[..., 1] - edges[..., 0] != 1).sum(-1)


def train(estimator, steps):
    """Return the mean loss and the estimate's summed variance at each step, over runs that share only the critic."""
    torch.manual_seed(0)
    scores = torch.zeros(RUNS, VERTICES, VERTICES, requires_grad=True)
    critic = RelaxCritic((VERTICES, VERTICES)) if estimator == "relax" else None
    optimiser = torch.optim.Adam([scores], lr=0.02)
    if critic is not None:
        optimiser.add_param_group({"params": critic.parameters(), "lr": 0.003})
    surrogate = functools.partial(surrogate_loss, loss=wrong_edges, estimator=estimator, critic=critic)
    losses = []
    variances = []
    for _ in range(steps):
        # A second estimate at the same scores: half the squared gap between the two is their variance.
        (other,) = torch.autograd.grad(surrogate(SpanningTree(scores)).sum(), scores)
        optimiser.zero_grad()
        loss = surrogate(SpanningTree(scores))
        loss.sum().backward()
        optimiser.step()
        losses.append(loss.mean().item())
        variances.append((scores.grad - other).square().sum().item() / (2 * RUNS))
    return torch.tensor(losses), torch.tensor(variances)


@click.command(help=__doc__)
@click.option("--steps", type=click.IntRange(1), default=600, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False), default="estimator_variance.png", show_default=True)
def main(steps, plot):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    spread, learning = figure.subplots(1, 2)
    for estimator in ESTIMATORS:
        losses, variances = train(estimator, steps)
        spread.plot(variances, linewidth=1)
        learning.plot(losses, linewidth=1, label=estimator)
        first = variances[:20].mean()
        last = variances[-20:].mean()
        print(
            f"{estimator}: variance {first:.3g} at first and {last:.3g} at last, final loss {losses[-20:].mean():.2f}"
        )
    spread.set(xlabel="step", ylabel="summed variance of the estimate", yscale="log", title="Variance")
    learning.set(xlabel="step", ylabel=f"wrong edges, of {VERTICES - 1}", title=f"Learning, mean of {RUNS} runs")
    figure.legend(loc="outside lower center", ncols=len(ESTIMATORS))
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
