"""`trace_entropy` and `trace_kl` vary less than averages of log-probabilities. With `-s` this prints the ratios.

The least ratio is about 1.4. The log of a ratio has a standard error near 0.025, so false alarms are below 1e-9.
"""

import pytest
import torch

from softdraw.torch import Structure

N_SAMPLES = 4
COPIES = 8000
CASES = {
    "top_k": ((50,), {"k": 5}),
    "permutation": ((20,), {}),
    "binary_tree": ((20,), {}),
    "spanning_tree": ((10, 10), {}),
    "arborescence": ((10, 10), {}),
    "matching": ((10, 10), {}),
}


def plain(p, q):
    """Average the log-probabilities, and add the score-function term with a leave-one-out baseline."""
    drawn = p.draw((N_SAMPLES,))
    log_p = drawn.trace_log_prob
    cost = -log_p.detach() if q is None else log_p.detach() - q.trace_log_prob(drawn.trace)
    score_term = (cost - cost.mean(0)).detach() * (log_p - log_p.detach())
    return cost.mean(0) + score_term.sum(0) / (N_SAMPLES - 1)


def by_race(p, q, n_samples=N_SAMPLES):
    return p.trace_entropy(n_samples) if q is None else p.trace_kl(q, n_samples)


def without_baseline(p, q):
    return sum(by_race(p, q, 1) for _ in range(N_SAMPLES)) / N_SAMPLES


def variance_ratios(estimator, name):
    """Return the plain variances over the estimator's: entropy, its gradient, KL, its gradient in p and in q."""
    torch.manual_seed(0)
    shape, options = CASES[name]
    scores = [torch.randn(shape, dtype=torch.float64).expand(COPIES, *shape).requires_grad_() for _ in range(2)]
    p, q = (Structure(name, one, **options) for one in scores)

    def variances(estimates, sources):
        gradients = torch.autograd.grad(estimates.sum(), sources)
        return torch.stack([part.var(0).sum() for part in (estimates.detach(), *gradients)])

    entropy = variances(plain(p, None), scores[:1]) / variances(estimator(p, None), scores[:1])
    kl = variances(plain(p, q), scores) / variances(estimator(p, q), scores)
    return torch.cat([entropy, kl])


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_vary_less_than_the_plain_ones(name):
    ratios = variance_ratios(by_race, name)
    print(name, *(f"{ratio:.1f}" for ratio in ratios))
    assert ratios.min() > 1


def test_an_estimate_without_a_baseline_is_rejected():
    ratios = variance_ratios(without_baseline, "permutation")
    print("permutation without a baseline", *(f"{ratio:.3f}" for ratio in ratios))
    assert ratios.min() < 1
