"""Train a user tower from a log, by off-policy REINFORCE, and watch the true reward of the policy that it serves.

The items are frozen. A slate leaves out what its user has seen, and has at most two items from one topic. The same
training is run twice, with `softdraw.torch.log_prob` and with dense PyTorch. Needs the extras `torch` and `bench`.
"""

import time
from typing import NamedTuple

import click
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn import functional

import softdraw
import softdraw.torch

WIDTH = 64
N_TOPICS = 100
N_USERS = 2000
N_SEEN = 50
N_SLOTS = 5
CAP = 2
BATCH = 64
MAX_WEIGHT = 5.0


class Shop:
    """Items in topics, and users with histories. Only `click_chances` knows the users' true tastes."""

    def __init__(self, n_items):
        centres = torch.randn(N_TOPICS, WIDTH)
        self.topics = torch.randint(N_TOPICS, (n_items,))
        self.items = functional.normalize(centres[self.topics] + torch.randn(n_items, WIDTH))
        self.model = softdraw.LogLinear(self.items, attributes={"topic": self.topics.numpy()}, seed=0)
        # A profile has four hidden factors, and what they mean for clicks is for the tower to learn.
        self.profiles = torch.randn(N_USERS, 4)
        self._tastes = 12 * functional.normalize(self.profiles @ centres[:4])
        self.seen = torch.tensor(self.model.top(self._tastes, N_SEEN).ids)

    def rules(self, users):
        """Serving and training take the very same arguments."""
        return {"replace": False, "exclude": self.seen[users], "at_most": {"topic": CAP}}

    def click_chances(self, users, slates):
        return torch.sigmoid((self.items[slates] * self._tastes[users, None]).sum(-1) - 2)

    @torch.no_grad()
    def true_reward(self, tower):
        """Return the clicks that a slate from this tower earns, on average."""
        users = torch.arange(300)
        slates = self.model.sample(tower(self.profiles[users]), N_SLOTS, seed=0, **self.rules(users)).ids
        return self.click_chances(users, torch.tensor(slates)).sum(1).mean().item()


class Log(NamedTuple):
    users: Tensor
    slates: Tensor
    log_probs: Tensor
    clicks: Tensor


def serve(shop, tower, n_slates):
    users = torch.randint(N_USERS, (n_slates,))
    draws = shop.model.sample(tower(shop.profiles[users]), N_SLOTS, propensities=True, seed=1, **shop.rules(users))
    slates = torch.tensor(draws.ids)
    return Log(users, slates, torch.tensor(draws.log_prob.value), torch.bernoulli(shop.click_chances(users, slates)))


def softdraw_log_prob(shop, queries, users, slates):
    return softdraw.torch.log_prob(shop.model, queries, slates, rtol=0.1, **shop.rules(users))


def dense_log_prob(shop, queries, users, slates):
    """A slot's Z is the weight of the topics that are not yet full, and of the slate's own items that are left."""
    logits = queries @ shop.items.T
    weights = (logits - logits.detach().amax(1, keepdim=True)).exp()
    own = weights.gather(1, slates)
    others = weights.scatter(1, torch.cat([shop.seen[users], slates], 1), 0.0)
    by_topic = others.new_zeros(len(queries), N_TOPICS).index_add(1, shop.topics, others)
    picked = functional.one_hot(shop.topics[slates], N_TOPICS)
    is_open = picked.cumsum(1) - picked < CAP  # (slates, slots, topics)
    left_in_slate = (picked * own[..., None]).flip(1).cumsum(1).flip(1)
    return own.log() - (is_open * (by_topic[:, None] + left_in_slate)).sum(-1).log()


def new_tower():
    """It starts at 0, so the logging policy shows every allowed item with the same chance."""
    tower = nn.Linear(4, WIDTH)
    nn.init.zeros_(tower.weight)
    nn.init.zeros_(tower.bias)
    return tower


def train(shop, log, log_prob, steps):
    """Return the step and the true reward at the start and after each tenth, and the seconds that the steps took."""
    tower = new_tower()
    optimiser = torch.optim.Adam(tower.parameters(), lr=0.1)
    batches = torch.randint(len(log.users), (steps, BATCH), generator=torch.Generator().manual_seed(0))
    curve = [(0, shop.true_reward(tower))]
    seconds = 0.0
    for step, batch in enumerate(batches, 1):
        started = time.perf_counter()
        users = log.users[batch]
        log_probs = log_prob(shop, tower(shop.profiles[users]), users, log.slates[batch])
        # Each slot is weighted by how much likelier this policy is to fill it so than the logging policy was.
        weights = (log_probs.detach() - log.log_probs[batch]).exp().clamp(max=MAX_WEIGHT)
        advantages = log.clicks[batch] - log.clicks.mean()
        optimiser.zero_grad()
        (-(weights * advantages * log_probs).sum(1).mean()).backward()
        optimiser.step()
        seconds += time.perf_counter() - started
        if step % max(steps // 10, 1) == 0:
            curve.append((step, shop.true_reward(tower)))
    return curve, seconds


@click.command(help=__doc__)
@click.option("--items", type=click.IntRange(1000), default=300_000, show_default=True)
@click.option("--slates", type=click.IntRange(1), default=5000, show_default=True, help="In the log.")
@click.option("--steps", type=click.IntRange(1), default=100, show_default=True)
@click.option("--plot", type=click.Path(dir_okay=False), default="train_policy.png", show_default=True)
def main(items, slates, steps, plot):
    torch.manual_seed(0)
    shop = Shop(items)
    log = serve(shop, new_tower(), slates)
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, log_prob, style in (("softdraw", softdraw_log_prob, "C0-o"), ("dense", dense_log_prob, "k--")):
        curve, seconds = train(shop, log, log_prob, steps)
        print(f"{name}: clicks per slate rose from {curve[0][1]:.2f} to {curve[-1][1]:.2f}, in {seconds:.1f} s")
        axes.plot(*zip(*curve, strict=True), style, label=name)
    axes.set(xlabel="Training step", ylabel="True clicks per slate", title="A capped policy, trained from a log")
    axes.legend(loc="lower right")
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
