"""Learn which k tokens of a text explain its label, from the labels alone.

Each text hides K keywords among filler, and its label is how many of them are positive. A selector draws K tokens,
and a classifier sees only those. Needs the extras `torch` and `bench`.
"""

import click
import torch
from matplotlib.figure import Figure
from torch import nn

from softdraw.torch import TopK, surrogate_loss

VOCABULARY = 300
KEYWORDS = 20
LENGTH = 40
K = 3
# Each estimator has the colour that estimator_variance.py gives it.
COLOURS = {"t_reinforce_plus": "tab:red", "e_reinforce_plus": "tab:green", "t_reinforce": "tab:orange"}


def make_texts(count):
    """Return tokens and labels. Tokens below KEYWORDS are the planted ones, and the odd ones are positive."""
    planted = torch.randint(KEYWORDS, (count, K))
    tokens = torch.cat([planted, torch.randint(KEYWORDS, VOCABULARY, (count, LENGTH - K))], 1)
    return tokens.gather(1, torch.rand(count, LENGTH).argsort(1)), (planted % 2).sum(1)


class Explainer(nn.Module):
    def __init__(self):
        super().__init__()
        self.importance = nn.Parameter(torch.zeros(VOCABULARY))
        self.embedding = nn.Parameter(0.1 * torch.randn(VOCABULARY, 8))
        self.classifier = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, K + 1))

    def loss(self, tokens, labels, estimator):
        selector = TopK(self.importance[tokens], K)

        def cross_entropy(chosen):
            seen = torch.einsum("sbt,btd->sbd", selector.to_dense(chosen), self.embedding[tokens])
            return -torch.distributions.Categorical(logits=self.classifier(seen)).log_prob(labels)

        return surrogate_loss(selector, cross_entropy, estimator=estimator).mean()

    def precision(self, tokens):
        """Return the share of drawn tokens that were planted."""
        chosen = TopK(self.importance[tokens], K).sample(seed=0)
        return (tokens.gather(1, chosen) < KEYWORDS).float().mean().item()


def train(estimator, steps):
    """Return the held-out precision after each step."""
    torch.manual_seed(0)
    model = Explainer()
    held_out, _ = make_texts(500)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
    precisions = []
    for _ in range(steps):
        optimiser.zero_grad()
        model.loss(*make_texts(64), estimator).backward()
        optimiser.step()
        precisions.append(model.precision(held_out))
    return precisions


@click.command(help=__doc__)
@click.option("--steps", type=click.IntRange(1), default=600, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False), default="explain_with_top_k.png", show_default=True)
def main(steps, plot):
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for estimator, colour in COLOURS.items():
        precisions = train(estimator, steps)
        axes.plot(precisions, color=colour, label=estimator)
        print(f"{estimator}: precision {precisions[-1]:.3f}")
    axes.axhline(K / LENGTH, color="grey", linestyle=":", label="chance")
    axes.set(xlabel="step", ylabel="precision against planted tokens", title=f"Choosing {K} of {LENGTH} tokens")
    figure.legend(loc="outside lower center", ncols=4)
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
