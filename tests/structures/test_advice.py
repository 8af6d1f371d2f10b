"""The code that the errors of `entropy` and `kl_divergence` offer, against enumeration. False alarms: about 1e-9."""

import pytest
import torch
from torch.distributions import kl_divergence

from softdraw._structures import information
from softdraw.torch import Structure
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_mean
from structures.catalogue import enumerate_traces, every_sampler, make, random_scores

COPIES = 1000
REFUSED = {"entropy": lambda p, q: p.entropy(), "kl": kl_divergence}


def advised(quantity, p, q):
    with pytest.raises(NotImplementedError) as refusal:
        REFUSED[quantity](p, q)
    return eval(str(refusal.value).split("`")[1], {"p": p, "q": q})


def plain_average(quantity, p, q):
    drawn = p.draw((16,))
    log_p = drawn.trace_log_prob
    return (-log_p if quantity == "entropy" else log_p - q.trace_log_prob(drawn.trace)).mean(0)


def value_and_gradients(estimate, scores):
    """Return a row for each copy: the estimate, then its gradient in p's scores and in q's."""
    (gradient,) = torch.autograd.grad(estimate.sum(), scores)
    return torch.cat([estimate.detach()[:, None], gradient.transpose(0, 1).flatten(1)], 1)


def require_unbiased(estimator, quantity, sampler):
    torch.manual_seed(0)
    scores = torch.tensor(random_scores(sampler, 4 if sampler.score_ndim == 1 else 3, 2, 1), requires_grad=True)
    traces = torch.tensor(enumerate_traces(sampler, scores[0, 0].detach().numpy())[0])[:, None]
    log_p, log_q = (Structure(sampler, one).trace_log_prob(traces) for one in scores)
    due = (log_p.exp() * (-log_p if quantity == "entropy" else log_p - log_q)).sum(0)

    copies = scores.repeat_interleave(COPIES, dim=1)
    found = estimator(quantity, Structure(sampler, copies[0]), Structure(sampler, copies[1]))
    require_mean(value_and_gradients(found, copies), value_and_gradients(due, scores)[0], quantity)


@every_sampler
@pytest.mark.parametrize("quantity", REFUSED)
def test_the_advised_estimate_has_the_enumerated_value_and_gradients(sampler, quantity):
    require_unbiased(advised, quantity, sampler)


@pytest.mark.parametrize("quantity", REFUSED)
def test_a_plain_average_of_log_probabilities_is_rejected(quantity):
    with pytest.raises(Violation):
        require_unbiased(plain_average, quantity, make("spanning_tree"))


@pytest.mark.parametrize("quantity", REFUSED)
def test_an_estimate_without_the_score_function_term_is_rejected(quantity, monkeypatch):
    monkeypatch.setattr(information, "_score_term", lambda *arguments: 0.0)
    with pytest.raises(Violation):
        require_unbiased(advised, quantity, make("spanning_tree"))
