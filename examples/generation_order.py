"""Learn the order in which to generate a sentence, as a latent binary tree.

A decoder writes the root word, then each word's left and right child, given that word alone. The sentences come from
a grammar in which the verb picks its subject and object, but an adjective may stand in between, so left to right
is a poor order. A binary tree has one trace, so its log-probability is exact and can stand in an evidence bound.
Needs the extras `torch` and `bench`.
"""

import click
import torch
from matplotlib.figure import Figure
from torch import nn

from softdraw.torch import BinaryTree, surrogate_loss

VERBS = ["chases", "reads", "sails", "bakes"]
SUBJECTS = ["dog", "monk", "crew", "chef"]
OBJECTS = ["cat", "book", "boat", "bread"]
ADJECTIVES = ["old", "big", "good"]
WORDS = VERBS + SUBJECTS + OBJECTS + ADJECTIVES
NO_CHILD = len(WORDS)
LENGTH = 5


def make_sentences(count):
    """Return (count, LENGTH) words, padded with 0, and their lengths: [adjective] subject verb [adjective] object."""

    def usually(choice, options):
        return torch.where(torch.rand(count) < 0.9, choice, torch.randint(options, (count,)))

    verb = torch.randint(4, (count,))
    subject = usually(verb, 4)
    target = usually(verb, 4)
    first, second = torch.randint(12, len(WORDS), (2, count))
    words = torch.stack([first, 4 + subject, verb, second, 8 + target], 1)
    dropped = torch.rand(count, LENGTH) < torch.tensor([0.3, 0, 0, 0.3, 0])
    return words.masked_fill(dropped, 0).gather(1, dropped.argsort(dim=1, stable=True)), (~dropped).sum(1)


class TreeModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.priority = nn.Parameter(torch.zeros(len(WORDS)))
        self.root = nn.Parameter(torch.zeros(len(WORDS)))
        self.child = nn.Parameter(torch.zeros(2, len(WORDS), len(WORDS) + 1))

    def posterior(self, words, lengths):
        return BinaryTree(self.priority[words], lengths=lengths)

    def log_joint(self, words, lengths, arcs):
        """Return log p(sentence, tree), for trees in their dense form [parent, child]."""
        present = torch.arange(LENGTH) < lengths[:, None]
        total = (1 - arcs.sum(-2)) * self.root.log_softmax(0)[words]
        for side, table in zip((arcs.tril(), arcs.triu()), self.child.log_softmax(2), strict=True):
            total = total + (side * table[words[:, :, None], words[:, None]]).sum(-1)
            total = total + (1 - side.sum(-1)) * table[words, NO_CHILD]
        return (total * present).sum(-1)

    def learned_order_loss(self, words, lengths):
        trees = self.posterior(words, lengths)

        def negative_elbo(tree):
            # The gradient of log q itself has mean zero, so detaching it only removes noise.
            return trees.log_prob(tree).detach() - self.log_joint(words, lengths, trees.to_dense(tree))

        return surrogate_loss(trees, negative_elbo, n_samples=8).mean()

    def left_to_right_loss(self, words, lengths):
        chain = BinaryTree(-torch.arange(float(LENGTH)).expand(words.shape), lengths=lengths)
        return -self.log_joint(words, lengths, chain.to_dense(chain.greedy)).mean()


def train(loss, steps):
    """Return the model, and its loss at each step, on sentences that it has not yet been trained on."""
    torch.manual_seed(0)
    model = TreeModel()
    losses = []
    optimiser = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(steps):
        optimiser.zero_grad()
        value = loss(model, *make_sentences(256))
        value.backward()
        optimiser.step()
        losses.append(value.item())
    return model, losses


def draw_tree(axes, model):
    sentence = ["old", "monk", "reads", "big", "book"]
    parents = model.posterior(torch.tensor([WORDS.index(word) for word in sentence]), None).greedy.tolist()

    def depth(position):
        return 0 if parents[position] < 0 else 1 + depth(parents[position])

    for position, parent in enumerate(parents):
        if parent >= 0:
            axes.plot([parent, position], [-depth(parent), -depth(position)], color="grey")
        box = {"boxstyle": "round", "facecolor": "white"}
        axes.text(position, -depth(position), sentence[position], ha="center", va="center", bbox=box)
    axes.margins(0.15)
    axes.set(title="The learned order, from the top down")
    axes.set_axis_off()


@click.command(help=__doc__)
@click.option("--steps", type=click.IntRange(1), default=600, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False), default="generation_order.png", show_default=True)
def main(steps, plot):
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    curves, tree = figure.subplots(1, 2)
    for name, loss, colour in (
        ("left to right", TreeModel.left_to_right_loss, "grey"),
        ("learned", TreeModel.learned_order_loss, "tab:blue"),
    ):
        model, losses = train(loss, steps)
        curves.plot(losses, color=colour, label=name)
        print(f"{name}: {torch.tensor(losses[-50:]).mean():.2f} nats a sentence")
    curves.set(xlabel="step", ylabel="nats a sentence", title="Upper bound on −log p(sentence)")
    curves.legend(loc="upper right")
    draw_tree(tree, model)
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
