"""Log slates from one policy, and recover another policy's value from the log by inverse propensity scoring.

A slate's reward is its clicks. A click in a slot depends only on the item there, so it is weighted by the probability
of the slate up to that slot under the new policy, over the same under the logging one. Needs only the base install.
"""

import click
import numpy as np

import softdraw

WIDTH, N_USERS, N_SIMULATED = 32, 20, 2_000
ATTENTION = np.array([1.0, 0.7, 0.5])  # by slot


def true_value(features, queries, appeal, random):
    """Return a policy's clicks a slate and their standard error, by simulating it with dense NumPy."""
    rewards = []
    for theta in queries:
        weights = np.exp(features @ theta)
        draws = random.choice(len(features), (N_SIMULATED, 40), p=weights / weights.sum())
        # Independent draws, with repeats skipped, are a Plackett-Luce slate.
        slates = [list(dict.fromkeys(row))[: len(ATTENTION)] for row in draws.tolist()]
        rewards.append(appeal[slates] @ ATTENTION)
    return np.mean(rewards), np.sqrt(np.var(rewards, axis=1).mean() / np.size(rewards))


@click.command(help=__doc__)
@click.option("--items", type=click.IntRange(1000), default=100_000, show_default=True)
@click.option("--slates", type=click.IntRange(2), default=5_000, show_default=True)
def main(items, slates):
    random = np.random.default_rng(0)
    features = random.standard_normal((items, WIDTH), np.float32)
    appeal = 1 / (1 + np.exp(1 - 2 * features[:, 0]))  # the chance of a click, which no policy is told
    logging = random.standard_normal((N_USERS, WIDTH)) * 1.5 / np.sqrt(WIDTH)
    proposed = logging + 0.5 * np.eye(WIDTH)[0]
    model = softdraw.LogLinear(features)

    # Serve. What goes into the log is the user, the slate, the clicks and each prefix's inverse propensity.
    users = random.integers(N_USERS, size=slates)
    shown = model.sample(logging[users], len(ATTENTION), replace=False, seed=1).ids
    inverse = model.inverse_propensity(logging[users], shown, replace=False, rtol=0.05, seed=2)
    assert inverse.served, "an approximate backend's draws do not follow these propensities"
    clicks = random.random(shown.shape) < appeal[shown] * ATTENTION

    # Evaluate, later, from the log alone.
    log_chances = model.log_prob(proposed[users], shown, replace=False, cumulative=True, seed=3).value
    weighted = (np.exp(log_chances) * inverse.value * clicks).sum(axis=1)

    print(f"{'clicks a slate':<16}{'from the log':>17}{'true':>17}")
    for name, rewards, queries in (("logging policy", clicks.sum(axis=1), logging), ("new policy", weighted, proposed)):
        truth, truth_error = true_value(features, queries, appeal, random)
        error = rewards.std(ddof=1) / np.sqrt(slates)
        print(f"{name:<16}{rewards.mean():9.3f} ± {error:.3f}{truth:9.3f} ± {truth_error:.3f}")


if __name__ == "__main__":
    main()
