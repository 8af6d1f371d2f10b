"""The conformance suite rejects wrong structures, and the recursion rejects steps that break its rules."""

import contextlib

import numpy as np
import pytest

import softdraw
from softdraw._base.errors import PluginError
from softdraw_conformance import CheckFailure
from softdraw_conformance._runner import cases
from softdraw_plugins.structures.arborescence import Arborescence
from softdraw_plugins.structures.permutation import Permutation
from softdraw_plugins.structures.spanning_tree import SpanningTree
from structures.catalogue import Cells


class PrimAsSoftmaxes(softdraw.StructuredSampler):
    """Ordinary Prim, scored as if each frontier were a fresh race."""

    score_ndim = 2

    def key_mask(self, n):
        return np.triu(np.ones((n, n), bool), 1)

    def run(self, noise):
        winners = []
        for _ in range(len(noise) - 1):
            winners.append(max(self.frontier(len(noise), winners), key=noise.__getitem__))
        return [i * len(noise) + j for i, j in winners], winners

    def races(self, allowed, winners):
        return [self.frontier(len(allowed), winners[:step]) for step in range(len(winners))]

    def frontier(self, n, edges):
        inside = {0}.union(*edges)
        return [(min(i, j), max(i, j)) for i in inside for j in range(n) if j not in inside]


class WrongConditionalRate(Permutation):
    def conditional_noise(self, scores, trace, seed=None, **options):
        """Each minimum takes the winner's rate for the race's. The order, and so the replay, is still right."""
        steps = np.random.default_rng(seed).exponential(size=trace.shape)
        times = np.cumsum(steps / np.exp(np.take_along_axis(scores[..., None, :], trace, -1)), -1)
        return np.take_along_axis(-np.log(times), trace.argsort(-1), -1)


class WrongSignOfScore(Permutation):
    def trace_log_prob_grad(self, *arguments, **options):
        return -super().trace_log_prob_grad(*arguments, **options)


class WrongSignOfNoise(Permutation):
    def solve_batch(self, batch, noise):
        return super().solve_batch(batch, -noise)


class RepeatedItem(Permutation):
    def solve_batch(self, batch, noise):
        values, traces = super().solve_batch(batch, noise)
        return np.maximum(values, 1), traces


class Star(SpanningTree):
    def solve_batch(self, batch, noise):
        return super().solve_batch(batch, np.where(np.arange(noise.shape[1]) < batch.n, noise, -np.inf))

    def races(self, allowed, winners):
        return [winners[step:] for step in range(len(winners))]


class GreedyAsArgmax(Arborescence):
    def argmax_batch(self, batch):
        return self.solve_batch(batch, batch.scores)[0]


class CellsOfTheWrongWidth(Cells):
    """Its own dense form reads flat indices at the padded width, though they were made at the input's."""

    def indicators(self, values, n):
        return super().indicators(values, n)


@contextlib.contextmanager
def registered(target):
    plugin = softdraw.StructurePlugin("faulty", target)
    softdraw.register(plugin)
    try:
        yield
    finally:
        softdraw.unregister(plugin)


@pytest.mark.parametrize(
    ("target", "passes", "fails", "message"),
    [
        (
            PrimAsSoftmaxes,
            "score_is_the_gradient",
            "traces_follow_their_probabilities",
            "do not follow their distribution",
        ),
        (WrongConditionalRate, "conditional_noise_gives_its_trace", "conditional_noise_is_gumbel", "do not follow"),
        (WrongSignOfScore, "traces_follow_their_probabilities", "score_is_the_gradient", "finite differences"),
        (WrongSignOfNoise, "draws_are_valid", "traces_follow_their_probabilities", "do not follow their distribution"),
        (WrongSignOfNoise, "draws_are_valid", "estimators_are_unbiased", "is wrong"),
        (WrongSignOfNoise, "draws_are_valid", "winners_have_the_best_noise", "best noise"),
        (RepeatedItem, "score_is_the_gradient", "draws_are_valid", "not a valid structure"),
        (Star, "draws_are_valid", "winners_have_the_best_noise", "not the optimum"),
        (GreedyAsArgmax, "draws_are_valid", "argmax_has_the_highest_total", "highest total"),
        (CellsOfTheWrongWidth, "draws_are_valid", "padding_changes_nothing", "padding changes the dense form"),
    ],
)
def test_the_suite_rejects_a_subtle_fault(target, passes, fails, message):
    with registered(target):
        checks = {case.check.name: case for case in cases("faulty", 0)}
        checks[passes]()
        with pytest.raises(CheckFailure, match=message):
            checks[fails]()


def test_the_suite_passes_flat_indices_under_the_default_dense_form():
    with registered(Cells):
        (check,) = (case for case in cases("faulty", 0) if case.check.name == "padding_changes_nothing")
        check()


class Steps(softdraw.RecursiveSampler):
    """A permutation, to be broken one step at a time."""

    def stop(self, keys, state):
        return None if keys else []

    def split(self, keys, state):
        return [keys]

    def map(self, keys, state, winners):
        return set(keys) - set(winners), None

    def combine(self, result, keys, state, winners):
        return winners + result


def test_steps_alone_give_the_whole_interface():
    steps, built_in, scores = Steps(), Permutation(), np.array([[0, 1, -np.inf, 2], [1, 2, 3, 4]])
    drawn = steps.sample(scores, 5, seed=0, lengths=[4, 2])
    np.testing.assert_array_equal(drawn.value, built_in.sample(scores, 5, seed=0, lengths=[4, 2]).value)
    np.testing.assert_allclose(
        *(sampler.conditional_noise(scores, drawn.trace, 0, lengths=[4, 2]) for sampler in (steps, built_in))
    )
    for trace in ([0, 0, 1], [0, 1, -1]):
        with pytest.raises(softdraw.SoftdrawError, match="cannot have the trace"):
            steps.trace_log_prob([0, 1, 2], trace)
    assert sorted(steps.sample(np.zeros(1100)).value[0]) == list(range(1100))  # deeper than Python's stack


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ({"split": lambda self, keys, state: [keys, keys]}, "disjoint"),
        ({"split": lambda self, keys, state: [[9]]}, "live keys"),
        ({"map": lambda self, keys, state, winners: ([9], None)}, "cannot come back"),
        ({"map": lambda self, keys, state, winners: (keys, None)}, "without a race or a stop"),
        ({"combine": lambda self, result, *level: [0] * 9}, "value_shape"),
        ({"combine": lambda self, result, *level: [0.5]}, "integers"),
        (
            {
                "split": lambda self, keys, state: [keys] if state else [[key] for key in keys],
                "map": lambda self, keys, state, winners: (keys, True),
            },
            "past winners",
        ),
    ],
)
def test_steps_that_break_the_rules_are_named(steps, message):
    with pytest.raises(PluginError, match=message):
        type("Broken", (Steps,), steps)().sample(np.zeros(3))


@pytest.mark.parametrize(
    ("target", "message"), [(dict, "not a StructuredSampler"), (softdraw.RecursiveSampler, "does not define combine")]
)
def test_a_wrong_target_is_named(target, message):
    with registered(target), pytest.raises(PluginError, match=message):
        softdraw.structure("faulty")
