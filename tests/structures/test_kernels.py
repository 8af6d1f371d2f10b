"""The batched kernels against the general recursion, enumeration and independent solvers."""

import contextlib
import itertools

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

import softdraw
from softdraw import SoftdrawError, StructuredSampler
from softdraw._jit import elementary
from softdraw._structures.traces.leaders import noisy_top_k
from softdraw._structures.traces.likelihood import Likelihood
from structures.catalogue import enumerate_traces, every_sampler, make, random_scores


def assert_equal_to_the_recursion(sampler, noise, lengths=None):
    batch = sampler.as_batch(noise, lengths)
    try:
        values, traces = StructuredSampler.solve_batch(sampler, batch, batch.scores)
    except SoftdrawError:
        with pytest.raises(SoftdrawError):
            sampler.solve_batch(batch, batch.scores)
        return
    fast_values, fast_traces = sampler.solve_batch(batch, batch.scores)
    np.testing.assert_array_equal(fast_values, values)
    np.testing.assert_array_equal(fast_traces, traces)
    fast = Likelihood(batch, sampler.races_batch(batch, traces))
    general = Likelihood(batch, StructuredSampler.races_batch(sampler, batch, traces))
    np.testing.assert_allclose(fast.log_prob, general.log_prob, atol=1e-10)
    np.testing.assert_allclose(fast.gradient(), general.gradient(), atol=1e-12)


@every_sampler
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(2, 12),
    padding=st.integers(0, 2),
    scale=st.sampled_from([1, 30, 3000]),
    masked=st.sampled_from([0, 0.2, 0.6]),
)
def test_kernels_equal_the_recursion_on_the_same_noise(sampler, seed, n, padding, scale, masked):
    noise = scale * random_scores(sampler, n + padding, seed=seed)
    noise[np.random.default_rng(seed + 1).random(noise.shape) < masked] = -np.inf
    assert_equal_to_the_recursion(sampler, noise, n)


@every_sampler
def test_ties_go_to_the_first_key_in_both(sampler):
    tied = np.random.default_rng(0).integers(
        2, size=(10, *(20 if sampler.score_ndim == 1 else 7,) * sampler.score_ndim)
    )
    # Logarithms of times that are too far apart to be changed by subtraction, so that rounding breaks no tie.
    assert_equal_to_the_recursion(sampler, 1000.0 * tied)
    assert_equal_to_the_recursion(sampler, 0.0 * tied)


@pytest.mark.parametrize("k", [1, 32, 33, 60])
def test_top_k_is_a_stable_sort_on_either_path(k):
    noise = np.random.default_rng(0).normal(size=(5, 60)).round(1)
    value, _ = softdraw.structure("top_k", k=k).solve(noise)
    np.testing.assert_array_equal(value, np.argsort(-noise, kind="stable")[:, :k])


@every_sampler
@pytest.mark.parametrize("scale", [1, 100, 1e4])
def test_likelihood_equals_a_sum_of_log_softmaxes(sampler, scale):
    n = 9
    scores = scale * random_scores(sampler, n)
    trace = sampler.sample(np.zeros_like(scores), seed=0).trace[0]  # very unlikely under wide scores
    winners = [key if scores.ndim == 1 else divmod(key, n) for key in trace[trace >= 0].tolist()]
    log_prob, gradient = 0.0, np.zeros_like(scores)
    for winner, runners in zip(winners, sampler.races(sampler.key_mask(n), winners), strict=True):
        log_total = logsumexp([scores[key] for key in runners])
        log_prob += scores[winner] - log_total
        gradient[winner] += 1
        for key in runners:
            gradient[key] -= np.exp(scores[key] - log_total)
    assert sampler.trace_log_prob(scores, trace) == pytest.approx(log_prob, rel=1e-12)
    np.testing.assert_allclose(sampler.trace_log_prob_grad(scores, trace), gradient, atol=1e-10)


@every_sampler
def test_exactly_the_enumerated_traces_are_accepted(sampler):
    scores = random_scores(sampler, 3)
    traces, _, probabilities = enumerate_traces(sampler, scores)
    accepted = {}
    for trace in itertools.product(range(-1, scores.size), repeat=traces.shape[1]):
        with contextlib.suppress(SoftdrawError):
            accepted[trace] = np.exp(sampler.trace_log_prob(scores, trace))
    assert accepted == pytest.approx(dict(zip(map(tuple, traces.tolist()), probabilities, strict=True)))


@pytest.mark.parametrize(("n", "count"), [(10, 20), (50, 2)])
def test_trees_equal_the_optimum_of_networkx(n, count):
    rng, contractions = np.random.default_rng(n), 0
    for attempt in range(count):
        scores = rng.normal(size=(n, n))
        noise, root = 2 * (scores + scores.T) + rng.gumbel(size=(n, n)), attempt % n
        noise[rng.random((n, n)) < 0.1] = -np.inf
        arcs = [(i, j, np.exp(-noise[i, j])) for i, j in np.argwhere(noise > -np.inf).tolist()]

        graph = nx.Graph()
        graph.add_weighted_edges_from(arc for arc in arcs if arc[0] < arc[1])
        edges, _ = make("spanning_tree").solve(noise)
        assert sorted(edges.tolist()) == sorted(sorted(edge) for edge in nx.minimum_spanning_tree(graph).edges)

        graph = nx.DiGraph()
        graph.add_weighted_edges_from(arc for arc in arcs if arc[1] not in (arc[0], root))
        parents, trace = softdraw.structure("arborescence", root=root).solve(noise)
        due = {j: i for i, j in nx.minimum_spanning_arborescence(graph).edges}
        assert parents.tolist() == [due.get(j, -1) for j in range(n)]
        contractions += (trace >= 0).sum() - (n - 1)
    assert contractions > 2 * count


def test_the_deepest_nest_of_cycles_fits():
    n = 30
    noise = -np.maximum.outer(np.arange(n), np.arange(n)) * 3.0 + np.random.default_rng(0).random((n, n)) / 10
    noise[0] = -200
    assert (make("arborescence").solve(noise)[1] >= 0).sum() == 2 * n - 3
    assert_equal_to_the_recursion(make("arborescence"), noise)


def test_vector_functions_match_the_library():
    rng = np.random.default_rng(0)
    exponents = np.concatenate([rng.uniform(-700, 700, 2000), rng.normal(size=2000)])
    np.testing.assert_allclose([elementary.vector_exp(x) for x in exponents], np.exp(exponents), rtol=1e-15)
    assert [elementary.vector_exp(x) for x in (0.0, -701.0, -1e300, -np.inf)] == [1, 0, 0, 0]
    values = np.concatenate([np.exp(exponents), 1 - np.logspace(-16, -1, 100)])
    np.testing.assert_allclose([elementary.vector_log(x) for x in values], np.log(values), rtol=1e-15)
    extremes = [elementary.open_uniform(np.uint64(bits)) for bits in (0, 2**64 - 1)]
    assert extremes == [2.0**-53, 1 - 2.0**-53]


@pytest.mark.parametrize("spread", [0.0, 1.0, 30.0, 1e5])
@pytest.mark.parametrize(("n", "k"), [(16, 1), (77, 3), (300, 16)])
def test_skipping_hopeless_keys_changes_no_top_k_draw(n, k, spread):
    scores = spread * np.random.default_rng(0).standard_normal((5, n))
    scores[0].sort()
    subsets, rankings = softdraw.structure("top_k", k=k), softdraw.structure("permutation")
    assert noisy_top_k(subsets.as_batch(scores, None), 1, 0, k) is not None
    drawn, whole = subsets.sample(scores, 400, seed=1), rankings.sample(scores, 400, seed=1).value
    np.testing.assert_array_equal(drawn.value, whole[..., :k])
    ordered = np.take_along_axis(scores[:, None], whole, 2)
    due = (ordered - np.logaddexp.accumulate(ordered[..., ::-1], 2)[..., ::-1])[..., :k].sum(2)
    np.testing.assert_allclose(drawn.trace_log_prob, due, atol=1e-8)


@pytest.mark.parametrize("label", ["top_k", "permutation"])
@given(seed=st.integers(0, 2**32), n=st.integers(4, 80), span=st.sampled_from([1, 100, 499, 501]))
def test_a_rankings_own_likelihood_equals_that_of_its_races(label, seed, n, span):
    sampler, scores = make(label), span * np.random.default_rng(seed).random((2, n))
    scores[0, :3], scores[1, 1] = [0, span, -np.inf], -np.inf
    traces = sampler.sample(np.where(scores > -np.inf, 0, scores), 3, seed).trace.reshape(6, -1)
    batch = sampler.as_batch(scores, None)
    due = Likelihood(batch, sampler.races_batch(batch, traces))
    for dtype, rtol in ((np.float64, 1e-12), (np.float32, 1e-7)):
        gradient = np.full((6, n), np.nan, dtype)
        np.testing.assert_allclose(sampler.log_prob_batch(batch, traces, gradient), due.log_prob, atol=1e-12)
        np.testing.assert_allclose(gradient, due.gradient(), rtol=rtol, atol=1e-12)


@given(seed=st.integers(0, 2**32), n=st.sampled_from([1, 7, 63, 64, 65]), scale=st.sampled_from([0, 1e-12, 1, 1e300]))
def test_a_permutation_is_a_stable_sort_where_float32_would_tie(seed, n, scale):
    rng = np.random.default_rng(seed)
    noise = np.where(rng.random((3, n)) < 0.2, -np.inf, 1 + scale * rng.normal(size=(3, n)))
    order = np.argsort(-noise, kind="stable")
    due = np.where(np.take_along_axis(noise, order, 1) > -np.inf, order, -1)
    np.testing.assert_array_equal(make("permutation").solve(noise)[0], due)


@pytest.mark.parametrize("place", [0, 9, 18])
@pytest.mark.parametrize(("fault", "name"), [(np.nan, "NaN"), (np.inf, r"\+inf")])
def test_a_fault_is_told_apart_from_scores_whose_sum_overflows(place, fault, name):
    scores = np.array([1e308] * 17 + [-np.inf, 0])
    assert make("top_k").argmax(scores).tolist() == [0, 1]
    scores[place] = fault
    with pytest.raises(SoftdrawError, match=rf"entry \[{place}\] is {name}"):
        make("top_k").argmax(scores)
