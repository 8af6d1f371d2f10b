"""Small laws whose exact values are known. Statistical tests have a false-alarm rate of 1e-9."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

import softdraw
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_fit
from structures.catalogue import enumerate_traces, make

TREE = make("spanning_tree")
EDGES = np.triu_indices(4, 1)
K4 = np.zeros((4, 4))
K4[EDGES] = np.log([1, 2, 3, 4, 5, 6])
K4_LAW = {
    "01 02 03": "7741/1005480",
    "01 02 13": "1061/89376",
    "01 02 23": "367/23275",
    "01 03 12": "6359/449820",
    "01 03 23": "317/12600",
    "01 12 13": "1423/39984",
    "01 12 23": "1586/37485",
    "01 13 23": "113/2016",
    "02 03 12": "7312/237405",
    "02 03 13": "4741/114912",
    "02 12 13": "2195/31654",
    "02 12 23": "332144/3561075",
    "02 13 23": "2851/23940",
    "03 12 13": "5615/51408",
    "03 12 23": "1264/8925",
    "03 13 23": "269/1440",
}


def named(edges):
    return " ".join(sorted(f"{i}{j}" for i, j in edges))


def tree_law(scores):
    traces, values, _ = enumerate_traces(TREE, scores)
    law = Counter()
    for value, probability in zip(values, np.exp(TREE.trace_log_prob(scores, traces)), strict=True):
        law[named(value)] += probability
    return len(traces), law


def away_from_vertex_0(edges):
    return (edges[..., 0] != 0).sum(-1)


def test_k4_has_96_traces_that_sum_to_the_exact_law():
    n_traces, law = tree_law(K4)
    assert n_traces == 96
    assert law == pytest.approx({tree: float(Fraction(exact)) for tree, exact in K4_LAW.items()}, rel=1e-13)


def test_k4_draws_follow_kruskal_and_not_gibbs():
    seen = Counter(named(value) for value in TREE.sample(K4, 20_000, seed=0).value.tolist())
    counts, kruskal = [seen[tree] for tree in K4_LAW], np.array([float(Fraction(p)) for p in K4_LAW.values()])
    gibbs = np.array([np.exp(sum(K4[int(i), int(j)] for i, j in tree.split())) for tree in K4_LAW]) / 556
    assert abs(gibbs - kruskal).sum() / 2 == pytest.approx(0.0586, abs=5e-5)
    require_fit(counts, kruskal, "trees")
    with pytest.raises(Violation, match="do not follow"):
        require_fit(counts, gibbs, "trees")


def test_equal_scores_favour_stars():
    assert sorted(tree_law(np.zeros((4, 4)))[1].values()) == pytest.approx([11 / 180] * 12 + [1 / 15] * 4)


def test_one_k4_trace_has_its_probability_and_score():
    trace = [2 * 4 + 3, 1 * 4 + 3, 0 * 4 + 1]
    assert np.exp(TREE.trace_log_prob(K4, trace)) == pytest.approx(1 / 63)
    score = TREE.trace_log_prob_grad(K4, trace)
    assert score[EDGES] == pytest.approx([0.71905, -0.56190, -0.84286, -0.45714, 0.42857, 0.71429], abs=1e-5)
    assert not np.tril(score).any()


def test_k4_gradient_and_the_order_of_variances():
    traces, values, probabilities = enumerate_traces(TREE, K4)
    losses, score = away_from_vertex_0(values), TREE.trace_log_prob_grad(K4, traces)[:, *EDGES]
    gradient = (probabilities * losses) @ score
    assert probabilities @ losses == pytest.approx(1.84561, abs=1e-5)
    assert gradient == pytest.approx([-0.06020, -0.07718, -0.07474, 0.05630, 0.06533, 0.09049], abs=1e-5)

    def exact_variance(scores):
        return probabilities @ ((losses[:, None] * scores - gradient) ** 2).sum(1)

    def simulated_variance(estimator, n_samples):
        copies = np.broadcast_to(K4, (50_000, 4, 4))
        options = {"estimator": estimator, "n_samples": n_samples, "seed": 0}
        return softdraw.estimate_gradient(TREE, copies, away_from_vertex_0, **options).var(0).sum()

    names = np.array([named(value) for value in values])
    same_tree = (names[:, None] == names) * probabilities
    by_tree, by_trace = exact_variance(same_tree @ score / same_tree.sum(1, keepdims=True)), exact_variance(score)
    by_noise = simulated_variance("e_reinforce", 1)
    assert (by_tree, by_trace) == pytest.approx((6.175, 7.200), abs=1e-3)
    assert by_tree < by_trace < by_noise
    # Each simulated variance has a standard error under 1%.
    assert by_noise == pytest.approx(20.9, rel=0.06)
    assert simulated_variance("t_reinforce", 4) == pytest.approx(1.800, rel=0.06)
    assert simulated_variance("t_reinforce_plus", 4) == pytest.approx(0.134, rel=0.06)


def test_three_vertex_arborescence():
    sampler, scores = make("arborescence"), np.log([[9, 1, 2], [9, 9, 3], [9, 4, 9]])
    traces, values, _ = enumerate_traces(sampler, scores)
    found = sorted(zip(values.tolist(), 25 * np.exp(sampler.trace_log_prob(scores, traces)), strict=True))
    assert [value for value, _ in found] == [[-1, 0, 0], [-1, 0, 1], [-1, 0, 1], [-1, 2, 0], [-1, 2, 0]]
    assert [share for _, share in found] == pytest.approx([2, 3, 4, 8, 8])
    _, counts = np.unique(sampler.sample(scores, 10_000, seed=0).value, axis=0, return_counts=True)
    require_fit(counts, np.array([2, 7, 16]) / 25, "arborescences")
