"""The structure of highest total score, against enumeration and independent solvers."""

import contextlib

import networkx as nx
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

import softdraw
from softdraw._base.errors import InputError
from softdraw.torch import Permutation, Structure, TopK
from structures.catalogue import enumerate_traces, make, random_scores

SUMMED = ["top_k", "spanning_tree", "arborescence", "single_root", "matching"]


def total(sampler, scores, value):
    n = len(scores)
    return np.where((sampler.to_dense(value, n) > 0) & sampler.key_mask(n), scores, 0).sum(
        tuple(range(-scores.ndim, 0))
    )


@pytest.fixture(scope="module", params=SUMMED)
def enumerated(request):
    sampler = make(request.param)
    return sampler, np.unique(enumerate_traces(sampler, np.zeros((4,) * sampler.score_ndim))[1], axis=0)


@given(seed=st.integers(0, 2**32), masked=st.sampled_from([0, 0.3, 0.6]), digits=st.sampled_from([0, 9]))
def test_argmax_is_the_best_of_all_structures_or_none_exists(enumerated, seed, masked, digits):
    sampler, values = enumerated
    scores = random_scores(sampler, 4, seed=seed).round(digits)
    scores[np.random.default_rng(seed + 1).random(scores.shape) < masked] = -np.inf
    best = total(sampler, scores, values).max()
    if best == -np.inf:
        with pytest.raises(InputError, match=r"exists|needs|disconnected"):
            sampler.argmax(scores)
    else:
        found = sampler.argmax(scores)
        assert sampler.is_valid(found, (scores > -np.inf) & sampler.key_mask(4))
        assert total(sampler, scores, found) == pytest.approx(best, abs=1e-12)


def best_by_networkx(scores, sampler):
    graph = nx.DiGraph() if sampler.optimum != "spanning_tree" else nx.Graph()
    for i, j in np.argwhere(sampler.key_mask(len(scores)) & (scores > -np.inf)).tolist():
        # A penalty above any gain leaves the root with as few children as it can have.
        graph.add_edge(i, j, weight=scores[i, j] - 1000 * (sampler.optimum is None and i == sampler.root))
    tree = nx.minimum_spanning_arborescence if graph.is_directed() else nx.minimum_spanning_tree
    for *_, attributes in graph.edges(data=True):
        attributes["weight"] = 50 - attributes["weight"]
    return sum(scores[edge if graph.is_directed() else tuple(sorted(edge))] for edge in tree(graph).edges)


@pytest.mark.parametrize("label", ["spanning_tree", "arborescence", "single_root"])
def test_trees_equal_networkx(label):
    sampler = make(label)
    scores = random_scores(sampler, 12, 20)
    scores[::2] += 2 * scores[::2].swapaxes(1, 2)  # strong pairs make nested cycles
    scores[::3, 1] += 3  # and a strong root wants several children
    scores[np.random.default_rng(1).random(scores.shape) < 0.2] = -np.inf
    due = [best_by_networkx(one, sampler) for one in scores]
    for values, right in ((sampler.argmax(scores), True), (sampler.solve(scores)[0], label == "spanning_tree")):
        assert np.allclose([total(sampler, *pair) for pair in zip(scores, values, strict=True)], due) == right


def test_matchings_equal_scipy():
    scores = random_scores(make("matching"), 30, 20)
    scores[np.random.default_rng(1).random(scores.shape) < 0.5] = -np.inf
    due = [linear_sum_assignment(one, maximize=True)[1] for one in scores]
    np.testing.assert_array_equal(make("matching").argmax(scores), due)


@pytest.mark.parametrize("label", ["top_k", "permutation"])
def test_a_ranking_is_the_likeliest_value(label):
    scores = torch.tensor(random_scores(make(label), 5))
    _, values, probabilities = enumerate_traces(make(label), scores.numpy())
    distribution = TopK(scores, 2) if label == "top_k" else Permutation(scores)
    assert distribution.argmax.tolist() == distribution.mode.tolist() == values[probabilities.argmax()].tolist()


@pytest.mark.parametrize("label", [*SUMMED, "permutation"])
def test_padding_and_scale_change_nothing(label):
    sampler = make(label)
    scores, lengths = random_scores(sampler, 7, 3), [7, 2, 5]
    found = sampler.argmax(scores, lengths=lengths)
    for one, length, value in zip(scores, lengths, found, strict=True):
        alone = sampler.argmax(one[(slice(length),) * one.ndim])
        np.testing.assert_array_equal(value[: len(alone)], alone)
        assert (value[len(alone) :] == -1).all()
    for scaled in (scores * 1e-300, scores / np.abs(scores).max() * 1.7e308, scores + 1e6):
        np.testing.assert_array_equal(sampler.argmax(scaled, lengths=lengths), found)
    np.testing.assert_array_equal(Structure(sampler, torch.tensor(scores), lengths=lengths).argmax, found)
    assert sampler.argmax(scores[:0]).shape == (0, *sampler.value_shape(7))
    if label not in ("top_k", "single_root"):
        assert (sampler.argmax(scores, lengths=[0, 0, 0]) == -1).all()


@pytest.mark.parametrize("label", SUMMED)
def test_the_lowest_float32_masks_as_minus_infinity_does(label):
    sampler, compared = make(label), 0
    for seed in range(100):
        scores = random_scores(sampler, 7, seed=seed)
        masked = np.random.default_rng(seed + 1).random(scores.shape) < 0.6
        with contextlib.suppress(InputError):
            due = sampler.argmax(np.where(masked, -np.inf, scores))
            np.testing.assert_array_equal(sampler.argmax(np.where(masked, np.finfo("f4").min, scores)), due)
            compared += 1
    assert compared > 30


class Choice(softdraw.StructuredSampler):
    def run(self, noise):
        return [noise.argmax()], [noise.argmax()]

    def races(self, allowed, winners):
        return [np.flatnonzero(allowed)]


class BestChoice(Choice):
    def run_argmax(self, scores):
        if not len(scores):
            raise ValueError("nothing to choose")
        return [scores.argmax()]


def test_a_plugin_supplies_argmax_for_one_input():
    scores = torch.tensor([[1.0, 2, 3], [1, 2, 3]])
    assert Structure(BestChoice(), scores, lengths=[3, 2]).argmax[:, 0].tolist() == [2, 1]
    with pytest.raises(InputError, match=r"nothing to choose \(batch entry 1\)"):
        BestChoice().argmax(scores, lengths=[3, 0])


@pytest.mark.parametrize(("sampler", "why"), [(Choice(), "run_argmax"), (make("binary_tree"), "same total")])
def test_a_missing_argmax_says_why_and_what_to_use(sampler, why):
    with pytest.raises(NotImplementedError, match=f"no argmax.*{why}.*solve"):
        sampler.argmax(np.zeros(3))
    with pytest.raises(NotImplementedError, match=f"no argmax.*{why}.*greedy"):
        _ = Structure(sampler, torch.zeros(3)).argmax
