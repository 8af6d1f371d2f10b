"""A variational autoencoder whose latent variable is an arborescence, trained with a KL term.

Each observation has a tree of its own, along which a signal spreads from vertex 0. Some arcs are much more common than
others. An encoder scores the arcs from the readings, and `trace_kl` ties it to a prior. The KL term's gradient trains
both, so the prior learns which arcs are common. A second run keeps the prior flat, for comparison.
Needs the extras `torch` and `bench`.
"""

import click
import torch
from matplotlib.figure import Figure
from torch import nn
from torch.distributions import Normal

from softdraw.torch import Arborescence, surrogate_loss

VERTICES = 8
CHANNELS = 4
CORRELATION = 0.8


def make_readings(trees, count):
    """Return (count, VERTICES) parents, and (count, VERTICES, CHANNELS) readings: the parent's, scaled, plus noise."""
    parents = trees.sample((count,))
    noise = torch.randn(count, VERTICES, CHANNELS)
    noise[:, 1:] *= (1 - CORRELATION**2) ** 0.5
    return parents, torch.linalg.solve(torch.eye(VERTICES) - CORRELATION * trees.to_dense(parents).mT, noise)


class TreeAutoencoder(nn.Module):
    def __init__(self, learn_prior):
        super().__init__()
        self.prior_scores = nn.Parameter(torch.zeros(VERTICES, VERTICES), requires_grad=learn_prior)
        self.arc_bias = nn.Parameter(torch.zeros(VERTICES, VERTICES))
        self.encoder = nn.Linear(2, 1, bias=False)
        self.gain = nn.Parameter(torch.tensor(0.5))
        self.log_noise = nn.Parameter(torch.tensor(0.0))

    def posterior(self, readings):
        """Score the arc i→j from the product of the two readings, and the size of the parent's."""
        products = readings @ readings.mT
        sizes = readings.square().sum(-1, keepdim=True).expand_as(products)
        return Arborescence(self.arc_bias + self.encoder(torch.stack([products, sizes], -1)).squeeze(-1))

    def negative_elbo(self, readings):
        """Return an upper bound on −log p(the other vertices' readings | the root's), for each observation."""
        posterior = self.posterior(readings)

        def reconstruction_loss(parents):
            predictions = self.gain * posterior.to_dense(parents).mT @ readings
            return -Normal(predictions, self.log_noise.exp()).log_prob(readings)[..., 1:, :].sum((-1, -2))

        # The traces' KL divergence is at least the trees', so the sum is still a bound.
        kl = posterior.trace_kl(Arborescence(self.prior_scores), n_samples=4)
        return surrogate_loss(posterior, reconstruction_loss, n_samples=8) + kl


def train(model, true_trees, steps):
    """Return the loss at each step, on observations that the model has not yet been trained on."""
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    losses = []
    for _ in range(steps):
        optimiser.zero_grad()
        _, readings = make_readings(true_trees, 64)
        loss = model.negative_elbo(readings).mean()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


@click.command(help=__doc__)
@click.option("--steps", type=click.IntRange(1), default=400, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False), default="tree_autoencoder.png", show_default=True)
def main(steps, plot):
    torch.manual_seed(0)
    true_trees = Arborescence(2 * torch.randn(VERTICES, VERTICES))
    parents, readings = make_readings(true_trees, 2000)
    true_shares = true_trees.marginals(5000).value

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    curves, arcs = figure.subplots(1, 2)
    for name, learn_prior, colour in (("flat prior", False, "grey"), ("learned prior", True, "tab:blue")):
        model = TreeAutoencoder(learn_prior)
        curves.plot(train(model, true_trees, steps), color=colour, label=name)
        with torch.no_grad():
            bound = model.negative_elbo(readings).mean()
            right = (model.posterior(readings).greedy == parents)[:, 1:].float().mean()
        print(f"{name}: {bound:.2f} nats an observation, true arcs {right:.3f}")
        arcs.scatter(true_shares, Arborescence(model.prior_scores).marginals(5000).value, s=12, color=colour)
    curves.set(xlabel="step", ylabel="nats an observation", title="The negative ELBO")
    figure.legend(loc="outside lower center", ncols=2)
    arcs.axline((0, 0), slope=1, color="grey", linewidth=0.5)
    arcs.set(xlabel="in the data", ylabel="under the prior", title="Each arc's probability")
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
