"""Shapes, seeds, masks, extreme scores and errors."""

import contextlib
import pickle

import numpy as np
import pytest

import softdraw
from softdraw._base.errors import InputError
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_fit
from structures.catalogue import SAMPLERS, every_sampler, make, random_scores


@every_sampler
@pytest.mark.parametrize("batch", [(), (2, 3), (0,)])
def test_samples_come_after_the_batch_axes(sampler, batch):
    scores = random_scores(sampler, 5, *batch)
    drawn, event = sampler.sample(scores, 4, seed=0), (5,) * sampler.score_ndim
    assert drawn.value.shape == (*batch, 4, *sampler.value_shape(5))
    assert drawn.trace_log_prob.shape == (*batch, 4)
    assert drawn.guarantee == "exact"
    np.testing.assert_array_equal(sampler.trace_log_prob(scores, drawn.trace), drawn.trace_log_prob)
    np.testing.assert_array_equal(sampler.trace_log_prob(scores, drawn.trace[..., 1, :]), drawn.trace_log_prob[..., 1])
    assert sampler.trace_log_prob_grad(scores, drawn.trace).shape == (*batch, 4, *event)
    assert sampler.conditional_noise(scores, drawn.trace).shape == (*batch, 4, *event)
    assert sampler.to_dense(drawn.value, 5).shape[: len(batch) + 1] == (*batch, 4)


@every_sampler
def test_seeds(sampler):
    scores, seeds = random_scores(sampler, 8, 2, 2), np.array([[5, 6], [7, 8]])
    scores.flags.writeable = False

    def traces(seed, of=scores, using=sampler):
        return using.sample(of, 6, seed).trace

    np.testing.assert_array_equal(traces(1), traces(1, np.asfortranarray(scores), pickle.loads(pickle.dumps(sampler))))
    np.testing.assert_array_equal(traces(seeds)[1, 0], traces(7, scores[1, 0]))
    rng = np.random.default_rng(0)
    for first, second in ((1, 2), (None, None), (rng, rng)):
        assert not np.array_equal(traces(first), traces(second))
    assert not np.array_equal(*traces(1, np.stack([scores[0, 0]] * 2)))


@pytest.mark.parametrize("n", [3, 64])  # the larger takes the path that stores no noise
@pytest.mark.parametrize("barred", [-np.inf, -100.0])
@pytest.mark.parametrize("faulty", [False, True])
def test_a_second_draw_with_the_same_seed_is_independent_of_the_first(n, barred, faulty):
    """The faulty caller gives both draws generators in the same state, which do share their noise."""
    sampler, scores = softdraw.structure("top_k", k=1), np.full((3000, n), -200.0)
    scores[:, :3] = 0

    def draw(given):
        return sampler.sample(given, seed=np.random.default_rng(0) if faulty else 0).value[:, 0, 0]

    first = draw(scores)
    # A draw at lower odds for the first item would, under the same noise, never turn to that item.
    lowered = draw(scores - np.log(2) * (np.arange(n) == 0))
    scores[np.arange(3000), first] = barred
    second = draw(scores)
    with pytest.raises(Violation) if faulty else contextlib.nullcontext():
        require_fit(np.bincount(3 * first + second, minlength=9), (1 - np.eye(3)) / 6, "pages")
        require_fit(np.bincount(3 * first + lowered, minlength=9), np.outer([1, 1, 1], [1, 2, 2]) / 15, "pairs")


def test_masked_and_padded_items_leave_a_permutation_with_zero_gradient():
    sampler, scores = make("permutation"), np.array([[0, -np.inf, 1, 2], [1, 0, np.nan, np.inf], [-np.inf] * 4])
    drawn = sampler.sample(scores, 5, seed=0, lengths=[4, 2, 4])
    assert np.sort(drawn.value[:, 0]).tolist() == [[-1, 0, 2, 3], [-1, -1, 0, 1], [-1] * 4]
    gradient = sampler.trace_log_prob_grad(scores, drawn.trace, lengths=[4, 2, 4])
    assert np.isfinite(gradient).all()
    assert ((gradient != 0) == np.isfinite(scores)[:, None]).all()
    assert not drawn.trace_log_prob[2].any()


@every_sampler
@pytest.mark.parametrize("shift", [8e5, -8e5, 2.0**50])
def test_a_large_shift_changes_nothing(sampler, shift):
    scores = np.round(4 * random_scores(sampler, 7)) / 4
    near, far = sampler.sample(scores, 20, seed=0), sampler.sample(scores + shift, 20, seed=0)
    np.testing.assert_array_equal(far.trace, near.trace)
    np.testing.assert_array_equal(far.trace_log_prob, near.trace_log_prob)
    assert far.trace_log_prob.max() <= 0


@every_sampler
def test_widely_spread_scores_have_log_probability_zero(sampler):
    drawn = sampler.sample(8e5 * random_scores(sampler, 7), 3, seed=0)
    assert not drawn.trace_log_prob.any()


@pytest.mark.parametrize("low", [-1e9, np.finfo(np.float32).min, -1.7e308])
def test_items_masked_by_a_huge_finite_score_are_still_shuffled(low):
    drawn = make("permutation").sample([low, 0, low, -low], 2000, seed=0)
    assert (drawn.value[:, :2] == [3, 1]).all()
    np.testing.assert_allclose(drawn.trace_log_prob, np.log(0.5))
    require_fit(np.bincount(drawn.value[:, 2] // 2, minlength=2), [0.5, 0.5], "orders")


@pytest.mark.parametrize("label", [label for label in SAMPLERS if label not in ("top_k", "single_root")])
@pytest.mark.parametrize("n", [0, 1])
def test_trivial_inputs_have_log_probability_zero(label, n):
    sampler = make(label)
    for scores in (random_scores(sampler, n), random_scores(sampler, 3)):
        drawn = sampler.sample(scores, lengths=n)
        assert drawn.trace_log_prob.tolist() == [0]
        assert (drawn.value >= 0).sum() == n * (label in ("permutation", "matching"))
        assert sampler.is_valid(sampler.sample(random_scores(sampler, n)).value[0], np.ones((n,) * scores.ndim, bool))
        assert not sampler.trace_log_prob_grad(scores, drawn.trace, lengths=n).round(12).any()
        assert not np.isnan(sampler.conditional_noise(scores, drawn.trace, lengths=n)).any()


def graph(n, *arcs):
    scores = np.full((n, n), -np.inf)
    scores[*np.transpose(arcs)] = np.arange(len(arcs), 0, -1) * 100
    return scores


@pytest.mark.parametrize(
    ("label", "scores", "message"),
    [
        ("top_k", [[0, 0], [0, -np.inf]], r"k=2 items, but only 1 are allowed \(batch entry 1\)"),
        ("top_k", [0], "k=2 items, but only 1"),
        ("spanning_tree", graph(4, (0, 1), (2, 3)), "disconnected.* vertices 0 and [23]"),
        ("arborescence", graph(3, (0, 1), (2, 1)), "root 0 cannot reach vertex 2"),
        ("arborescence", graph(4, (0, 1), (2, 3), (3, 2)), "root 0 cannot reach vertex [23]"),
        ("single_root", graph(3, (1, 0), (1, 2)), "no child of the root 1 can reach every other"),
        ("single_root", [[0]], "root is 1, but the graph has 1 vertices"),
        ("matching", graph(2, (0, 0), (1, 0)), "column 1 has no allowed cell"),
        ("matching", graph(2, (0, 0), (0, 1), (1, 0)), "dead end.* row 1"),
        ("permutation", [0, np.nan], r"entry \[1\] is NaN"),
        ("matching", [[0, 0], [np.inf, 0]], r"entry \[1, 0\] is \+inf"),
        ("matching", np.zeros((2, 3)), r"shape \(..., n, n\)"),
        ("permutation", 1.0, r"shape \(..., n\)"),
        ("permutation", ["a"], "real numbers"),
    ],
)
def test_an_infeasible_or_bad_input_says_why(label, scores, message):
    with pytest.raises(InputError, match=message):
        make(label).sample(scores, 3, seed=0)


def test_a_single_root_skips_children_that_would_strand_a_vertex():
    drawn = make("single_root").sample(graph(3, (1, 0), (1, 2), (2, 0)), seed=0)
    assert drawn.value.tolist() == [[2, -1, 1]]
    assert drawn.trace_log_prob.tolist() == [0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: softdraw.structure("tree"), "unknown structure 'tree': choose from top_k"),
        (lambda _: softdraw.structure("top_k"), "'k'.*its options are: k"),
        (lambda _: softdraw.structure("matching", k=1), "its options are: none"),
        (lambda _: softdraw.structure("top_k", k=0), "k must be a whole number"),
        (lambda _: softdraw.structure("arborescence", single_root="no"), "True or False"),
        (lambda sampler: sampler.sample([0, 1], 0), "n_samples"),
        (lambda sampler: sampler.sample([0, 1], lengths=3), "between 0 and 2"),
        (lambda sampler: sampler.sample([0, 1], lengths=1.5), "integers"),
        (lambda sampler: sampler.sample([[0, 1]], lengths=[1, 1]), "shape of the batch axes"),
        (lambda sampler: sampler.sample([[0, 1]], seed=[1, 2]), "2 values for 1"),
        (lambda sampler: sampler.trace_log_prob([0, 1], [0]), "trace must have shape"),
        (lambda sampler: sampler.trace_log_prob([0, 1], [0, 2]), "below 2"),
        (lambda sampler: sampler.trace_log_prob([0, -np.inf], [1, 0]), "entry 1, which is -inf"),
        (lambda sampler: sampler.to_dense([0, 2], 2), "out of range"),
        (lambda sampler: sampler.to_dense([0, -2], 2), "out of range"),
        (lambda sampler: sampler.to_dense([0, 1], 3), "must end in shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(softdraw.SoftdrawError, match=message):
        call(make("permutation"))


@pytest.mark.parametrize(
    ("label", "value", "ones"),
    [
        ("top_k", [2, 0], [[0], [2]]),
        ("permutation", [2, 0, -1], [[0, 2], [1, 0]]),
        ("spanning_tree", [[0, 2], [-1, -1]], [[0, 2], [2, 0]]),
        ("arborescence", [-1, 2, 0], [[0, 2], [2, 1]]),
        ("matching", [1, 2, 0], [[0, 1], [1, 2], [2, 0]]),
        ("binary_tree", [1, -1, 1], [[1, 0], [1, 2]]),
    ],
)
def test_dense_forms(label, value, ones):
    assert np.argwhere(make(label).to_dense(value, 3)).tolist() == ones


@pytest.mark.parametrize(
    ("label", "value"),
    [
        ("top_k", [1, 1]),
        ("permutation", [0, 1, 1, 2]),
        ("spanning_tree", [[0, 1], [0, 2], [1, 2]]),
        ("arborescence", [-1, 0, 3, 2]),
        ("single_root", [1, -1, 1, 2]),
        ("matching", [0, 1, 1, 2]),
        ("binary_tree", [2, -1, 1, 2]),
    ],
)
def test_validity_oracles_refuse_near_misses(label, value):
    sampler = make(label)
    assert not sampler.is_valid(np.array(value), sampler.key_mask(4))
