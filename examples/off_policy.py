"""Log slates from one policy, and recover another policy's value from the log with `off_policy_value`.

A slate's reward is its clicks. Here a click depends only on its slot and the item there, so all three kinds of weight
are valid: try --slots 10 with each, and see which leave enough of an effective sample. Needs only the base install.
"""

import click
import numpy as np

import softdraw

WIDTH = 32
N_USERS = 20
N_SIMULATED = 2_000


def true_value(features, queries, appeal, attention, random):
    """Return a policy's clicks a slate and their standard error, by simulating it with dense NumPy."""
    rewards = []
    for theta in queries:
        weights = np.exp(features @ theta)
        draws = random.choice(len(features), (N_SIMULATED, 100), p=weights / weights.sum())
        # Independent draws, with repeats skipped, are a Plackett-Luce slate.
        slates = [list(dict.fromkeys(row))[: len(attention)] for row in draws.tolist()]
        rewards.append(appeal[slates] @ attention)
    return np.mean(rewards), np.sqrt(np.var(rewards, axis=1).mean() / np.size(rewards))


def probabilities(model, queries, shown, weights, seed):
    """Return the probability of each whole slate, shape (n,), or of each prefix or position, shape (n, k)."""
    if weights == "position":
        return model.position_prob(queries, shown, seed=seed).value
    prefixes = np.exp(model.log_prob(queries, shown, replace=False, cumulative=True, seed=seed).value)
    return prefixes if weights == "prefix" else prefixes[:, -1]


@click.command(help=__doc__)
@click.option("--items", type=click.IntRange(1000), default=100_000, show_default=True)
@click.option("--slates", type=click.IntRange(2), default=5_000, show_default=True)
@click.option("--slots", type=click.IntRange(1, 20), default=3, show_default=True)
@click.option("--weights", type=click.Choice(["slate", "prefix", "position"]), default="prefix", show_default=True)
def main(items, slates, slots, weights):
    random = np.random.default_rng(0)
    features = random.standard_normal((items, WIDTH), np.float32)
    appeal = 1 / (1 + np.exp(1 - 2 * features[:, 0]))  # the chance of a click, which no policy is told
    attention = 0.7 ** np.arange(slots)
    logging = random.standard_normal((N_USERS, WIDTH)) * 1.5 / np.sqrt(WIDTH)
    proposed = logging + 0.5 * np.eye(WIDTH)[0]
    model = softdraw.LogLinear(features, seed=0)
    assert model.guarantee != "approximate", "an approximate backend's draws do not follow its probabilities"

    # Serve. What goes into the log is the user, the slate, the clicks and the probabilities.
    users = random.integers(N_USERS, size=slates)
    shown = model.sample(logging[users], slots, replace=False, seed=1).ids
    logged = probabilities(model, logging[users], shown, weights, seed=2)
    clicks = random.random(shown.shape) < appeal[shown] * attention

    # Evaluate, later, from the log alone.
    rewards = clicks.sum(axis=1) if weights == "slate" else clicks
    target = probabilities(model, proposed[users], shown, weights, seed=3)

    print(f"{'clicks a slate':<16}{'from the log':>17}{'true':>17}{'effective sample':>19}")
    for name, chances, queries in (("logging policy", logged, logging), ("new policy", target, proposed)):
        try:
            found = softdraw.off_policy_value(rewards, logged, chances)
        except softdraw.SoftdrawError as refusal:
            print(f"{name:<16}no estimate: {refusal}")
            continue
        truth, error = true_value(features, queries, appeal, attention, random)
        figures = f"{found.value:9.3f} ± {found.stderr:.3f}{truth:9.3f} ± {error:.3f}"
        print(f"{name:<16}{figures}{found.effective_sample_size:19.0f}")


if __name__ == "__main__":
    main()
