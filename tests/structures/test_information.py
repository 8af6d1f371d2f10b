"""`trace_entropy` and `trace_kl` against enumeration. `test_advice.py` tests them on random draws.

Here every possible set of draws is fed in and weighted by its probability, so the means are exact.
"""

import copy
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import softdraw
from softdraw._structures import information
from softdraw.torch import Arborescence, BinaryTree, Matching, Permutation, SpanningTree, Structure, TopK
from structures.catalogue import SAMPLERS, Cells, enumerate_traces, every_sampler, make, random_scores

INF = np.inf


class Spaced(softdraw.RecursiveSampler):
    """Positions of which no two are neighbours. Its traces differ in length, and its value is their number."""

    def stop(self, keys, state):
        return None if keys else [0]

    def split(self, keys, state):
        return [keys]

    def map(self, keys, state, winners):
        return [key for key in keys if abs(key - winners[0]) > 1], state

    def combine(self, result, keys, state, winners):
        return [result[0] + 1]

    def value_shape(self, n):
        return (1,)


class FirstTwo(Spaced):
    """One race, between the first two allowed keys."""

    def split(self, keys, state):
        return [keys[:2]]

    def map(self, keys, state, winners):
        return [], state


class Backwards(softdraw.StructuredSampler):
    """The best two items, in a trace that lists the second race before the first."""

    def trace_length(self, n):
        return 2

    def run(self, noise):
        winners = np.argsort(noise)[-2:].tolist()
        return winners, winners

    def races(self, allowed, winners):
        keys = np.flatnonzero(allowed).tolist()
        return [[key for key in keys if key != winners[1]], keys]


STRUCTURES = {
    **{label: make(label) for label in SAMPLERS},
    "padded": softdraw.structure("top_k", k=5, short="pad"),
    "spaced": Spaced(),
    "cells": Cells(),
    "backwards": Backwards(),
}
# Where the other distribution allows one more item, its traces are longer.
LISTS_EVERY_KEY = ("permutation", "binary_tree", "padded", "spaced")


def all_traces(sampler, scores):
    """Return each trace as a list of keys."""
    if isinstance(sampler, Backwards):
        return [list(pair) for pair in itertools.permutations(np.flatnonzero(scores > -INF).tolist(), 2)]
    traces = enumerate_traces(sampler, scores)[0].tolist()
    return [[key if scores.ndim == 1 else divmod(key, len(scores)) for key in trace if key >= 0] for trace in traces]


def log_probs(sampler, scores, traces):
    """Return each trace's log-probability from plain softmaxes, with no kernel."""
    allowed = (scores > -INF).numpy() & sampler.key_mask(len(scores))

    def log_prob(winners):
        races = zip(winners, sampler.races(allowed, winners), strict=True)
        return sum(torch.stack([scores[key] for key in race]).log_softmax(0)[race.index(won)] for won, race in races)

    return torch.stack([log_prob(winners) for winners in traces])


def require_exact_means(sampler, pair, length, n_samples):
    """Check both estimates and their gradients. `pair` stacks p's and q's scores, which are padded beyond `length`."""
    scores = torch.tensor(pair, requires_grad=True)
    own = scores[(slice(None), *(slice(length),) * sampler.score_ndim)]
    traces = all_traces(sampler, own[0].detach().numpy())
    log_p, log_q = (log_probs(sampler, one, traces) for one in own)
    due = [-(log_p.exp() * log_p).sum(), (log_p.exp() * (log_p - log_q)).sum()]

    rows = np.full((len(traces), sampler.trace_length(pair.shape[-1])), -1)
    for row, winners in zip(rows, traces, strict=True):
        row[: len(winners)] = sampler._flat(winners, pair.shape[-1])
    draws = np.array(list(itertools.product(range(len(traces)), repeat=n_samples)))
    chances = log_p.detach()[draws].sum(1).exp()
    scripted = copy.copy(sampler)
    scripted.draw_batch = lambda *arguments: (None, rows[draws.ravel()])
    p = Structure(scripted, scores[0], lengths=length).expand((len(draws),))
    q = Structure(scripted, scores[1], lengths=length)

    for estimates, exact in zip([p.trace_entropy(n_samples), p.trace_kl(q, n_samples)], due, strict=True):
        mean = chances @ estimates
        torch.testing.assert_close(mean, exact, rtol=1e-10, atol=1e-10)
        gradients = [torch.autograd.grad(result, scores, retain_graph=True) for result in (mean, exact)]
        torch.testing.assert_close(*gradients, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("label", STRUCTURES)
@pytest.mark.parametrize("case", ["plain", "masked and padded", "only p masked"])
@pytest.mark.parametrize("n_samples", [1, 2])
def test_values_and_gradients_have_the_enumerated_means(label, case, n_samples):
    sampler = STRUCTURES[label]
    length = 3 if label == "matching" else 4
    pair = random_scores(sampler, length + (case != "plain"), 2)
    if case != "plain":
        pair[:, length] = np.nan
        masked = slice(None) if case == "masked and padded" or label in LISTS_EVERY_KEY else 0
        # A single forbidden cell would give a matching dead ends; blocks do not.
        cells = [(0, 1), (0, 2), (1, 0), (2, 0)] if label == "matching" else [(0, 2)]
        for key in cells if sampler.score_ndim == 2 else [(1,)]:
            pair[(masked, *key)] = -INF
    require_exact_means(sampler, pair, length, n_samples)


def test_the_baseline_of_three_draws_keeps_the_means():
    require_exact_means(make("top_k"), random_scores(make("top_k"), 4, 2), 4, 3)


def test_the_enumeration_rejects_a_gradient_without_the_score_function_term(monkeypatch):
    monkeypatch.setattr(information, "_score_term", lambda *arguments: 0.0)
    with pytest.raises(AssertionError, match="not close"):
        require_exact_means(make("permutation"), random_scores(make("permutation"), 4, 2), 4, 2)


def value_and_gradients(sampler, pair, n_samples=3, **lengths):
    scores = torch.tensor(pair, requires_grad=True)
    p, q = (Structure(sampler, one, **lengths) for one in scores)
    entropy = p.trace_entropy(n_samples, seed=np.random.default_rng(0))
    kl = p.trace_kl(q, n_samples, seed=np.random.default_rng(0))
    gradients = [torch.autograd.grad(result.sum(), scores, retain_graph=True)[0] for result in (entropy, kl)]
    return entropy.detach(), kl.detach(), *gradients


@pytest.mark.parametrize("low", [-1e9, -1e30, np.finfo(np.float64).min])
def test_a_race_among_very_low_scores_keeps_its_digits(low):
    pair = np.array([[0.3, low, 1, low, low], [1, low, 0, low, low]])
    head = value_and_gradients(make("permutation"), pair[:, [0, 2]])
    entropy, kl, *gradients = value_and_gradients(make("permutation"), pair)
    torch.testing.assert_close(entropy, head[0] + np.log(6))
    torch.testing.assert_close(kl, head[1])
    for found, due in zip(gradients, head[2:], strict=True):
        torch.testing.assert_close(found[:, [0, 2]], due)
        assert found[:, [1, 3, 4]].abs().max() < 1e-12


@every_sampler
def test_huge_and_widely_spread_scores_change_nothing(sampler):
    pair = np.round(random_scores(sampler, 5, 2) * 8) / 8
    key = (slice(None), *(0, 2)[: sampler.score_ndim])
    pair[key] = -100
    spread = pair + 2.0**45
    spread[key] -= 10_000
    torch.testing.assert_close(value_and_gradients(sampler, spread), value_and_gradients(sampler, pair))


@every_sampler
@given(seed=st.integers(0, 2**32), scale=st.sampled_from([0, 1, 30, 1000]), n_samples=st.integers(1, 3))
def test_estimates_are_never_negative_and_a_shift_has_no_gradient(sampler, seed, scale, n_samples):
    pair = scale * random_scores(sampler, 5, 2, 3, seed=seed)
    pair[1, 0] = pair[0, 0]
    entropy, kl, entropy_gradient, kl_gradient = value_and_gradients(sampler, pair, n_samples, lengths=[5, 4, 2])
    assert entropy.min() >= -1e-12
    assert kl.min() == kl[0] == 0
    assert not kl_gradient[:, 0].any()
    for gradient in (entropy_gradient, kl_gradient):
        assert gradient.flatten(2).sum(2).abs().max() < 1e-8
        assert not gradient[:, 2, 2:].any()


@pytest.mark.parametrize("label", STRUCTURES)
def test_a_key_that_only_the_other_forbids_makes_that_input_infinite_however_unlikely(label):
    sampler = STRUCTURES[label]
    pair = random_scores(sampler, 4, 2, 2)
    key = (0, 2)[: sampler.score_ndim]
    pair[(0, 0, *key)] = -2000
    _, due, _, due_gradient = value_and_gradients(sampler, pair)
    pair[(1, 0, *key)] = -INF
    _, kl, _, gradient = value_and_gradients(sampler, pair)
    assert kl[0] == INF
    assert not gradient[:, 0].any()
    torch.testing.assert_close((kl[1], gradient[:, 1]), (due[1], due_gradient[:, 1]))


@pytest.mark.parametrize(
    ("sampler", "forbidden"),
    [*((STRUCTURES[label], 0) for label in LISTS_EVERY_KEY), (FirstTwo(), 1)],
    ids=[*LISTS_EVERY_KEY, "first two"],
)
def test_a_key_that_only_the_other_allows_can_make_a_trace_impossible(sampler, forbidden):
    pair = np.tile([0.0, 0, 50, 0], (2, 2, 1))  # `Spaced` takes key 2, and then only key 0 can follow
    pair[0, 1, forbidden] = -INF
    _, kl, _, gradient = value_and_gradients(sampler, pair)
    assert kl.tolist() == [0, INF]
    assert not gradient.any()


def test_a_key_that_never_races_may_be_forbidden():
    pair = random_scores(FirstTwo(), 4, 2)
    pair[1, 3] = -INF
    require_exact_means(FirstTwo(), pair, 4, 2)


def test_with_a_single_root_infinity_does_not_depend_on_the_draws():
    sampler = softdraw.structure("arborescence", single_root=True)
    pair = random_scores(sampler, 4, 2)
    pair[0, 0, 1] = 100  # every draw takes vertex 1 as the child, and then no arc into it races
    pair[1, 2, 1] = -INF
    assert value_and_gradients(sampler, pair)[1] == INF
    pair[0, 0, 2:] = -INF  # now no trace takes another child
    require_exact_means(sampler, pair, 4, 2)


def test_with_a_single_root_an_arc_to_an_impossible_child_may_be_forbidden():
    sampler = softdraw.structure("arborescence", single_root=True)
    pair = random_scores(sampler, 4, 2)
    pair[0, 3] = -INF
    pair[1, 0, 3] = -INF
    require_exact_means(sampler, pair, 4, 2)


@pytest.mark.parametrize("label", [label for label in STRUCTURES if label not in ("top_k", "backwards")])
@pytest.mark.parametrize(("batch", "n"), [(0, 3), (2, 0), (2, 3)])
def test_empty_batches_and_inputs_give_zeros(label, batch, n):
    pair = random_scores(STRUCTURES[label], n, 2, batch)
    entropy, kl, *gradients = value_and_gradients(STRUCTURES[label], pair, lengths=0)
    assert entropy.tolist() == kl.tolist() == [0] * batch
    assert not any(gradient.any() for gradient in gradients)


def test_batch_axes_broadcast_and_dtypes_promote():
    first = torch.tensor(random_scores(make("top_k"), 4, 2, 1), dtype=torch.bfloat16, requires_grad=True)
    second = torch.tensor(random_scores(make("top_k"), 4, 3, seed=1), dtype=torch.float32, requires_grad=True)
    kl = TopK(first, 1).trace_kl(TopK(second, 1), 1)
    due = (first.float().softmax(-1) * (first.float().log_softmax(-1) - second.log_softmax(-1))).sum(-1)
    torch.testing.assert_close(kl, due)
    gradients = [torch.autograd.grad(result.sum(), (first, second)) for result in (kl, due)]
    torch.testing.assert_close(*gradients, atol=0.01, rtol=0.02)
    assert TopK(first, 1).trace_entropy(1).dtype == torch.bfloat16


@pytest.mark.parametrize("method", ["trace_entropy", "trace_kl"])
def test_seeds_are_as_for_sample(method):
    scores = torch.tensor(random_scores(make("matching"), 5, 2))

    def estimate(scores, **seed):
        other = [Matching(torch.zeros(5, 5))] if method == "trace_kl" else []
        return getattr(Matching(scores), method)(*other, 2, **seed)

    with torch.random.fork_rng():
        torch.manual_seed(0)
        first, second = estimate(scores), estimate(scores)
        torch.manual_seed(0)
        assert torch.equal(estimate(scores), first)
    assert not torch.equal(first, second)
    assert estimate(scores, seed=[7, 8])[1] == estimate(scores[1:], seed=[8])[0]


class WithTable(Spaced):
    def __init__(self, costs):
        self.table = {"costs": [np.array(costs)]}


VECTORS = torch.zeros(2, 4)
MATRICES = torch.zeros(2, 4, 4)


def test_options_that_hold_arrays_are_compared_by_value():
    assert Structure(WithTable([1, 2]), VECTORS).trace_kl(Structure(WithTable([1, 2]), VECTORS), 1).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("p", "q", "cause"),
    [
        (Permutation(VECTORS), BinaryTree(VECTORS), "same kind, not Permutation and BinaryTree"),
        (TopK(VECTORS, 2), TopK(VECTORS, 3), "same k, not 2 and 3"),
        (TopK(VECTORS, 2), TopK(VECTORS, 2, short="pad"), "same short"),
        (Arborescence(MATRICES), Arborescence(MATRICES, root=1), "same root, not 0 and 1"),
        (Arborescence(MATRICES), Arborescence(MATRICES, single_root=True), "same single_root"),
        (Structure(WithTable([1, 2]), VECTORS), Structure(WithTable([1, 3]), VECTORS), "same table"),
        (SpanningTree(MATRICES), SpanningTree(torch.zeros(3, 3)), r"same size, not \(4, 4\) and \(3, 3\)"),
        (Permutation(VECTORS, lengths=[4, 3]), Permutation(VECTORS), r"same lengths, not 3 and 4 \(batch entry 1\)"),
        (Permutation(VECTORS), Permutation(torch.zeros(3, 4)), r"broadcast, not \(2,\) and \(3,\)"),
        (Permutation(VECTORS), VECTORS, "other must be a softdraw.torch structure, not a Tensor"),
    ],
)
def test_structures_that_do_not_match_are_refused(p, q, cause):
    with pytest.raises(softdraw.SoftdrawError, match=cause):
        p.trace_kl(q, 2)


@pytest.mark.parametrize("n_samples", [0, 1.5, (4,)])
def test_a_bad_number_of_samples_is_refused(n_samples):
    law = Permutation(VECTORS)
    with pytest.raises(softdraw.SoftdrawError, match="n_samples must be a whole number"):
        law.trace_entropy(n_samples)
    with pytest.raises(softdraw.SoftdrawError, match="n_samples must be a whole number"):
        law.trace_kl(law, n_samples)
