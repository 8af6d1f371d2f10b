"""Marginals against enumeration, and their standard errors against the binomial law."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import softdraw
from softdraw._structures.traces import marginals
from softdraw.torch import Structure
from softdraw_plugins.structures.spanning_tree import SpanningTree
from structures.catalogue import enumerate_traces, every_sampler, random_scores

DRAWS = 40_000


def fits_the_enumeration(sampler, scores):
    """Exact binomial tests of every entry, which together raise a false alarm at a rate of at most 1e-9."""
    _, values, probabilities = enumerate_traces(sampler, scores)
    due = np.tensordot(probabilities, sampler.to_dense(values, len(scores)), 1).clip(0, 1)
    counts = np.rint(DRAWS * sampler.marginals(scores, DRAWS, seed=0).value)
    tail = np.minimum(stats.binom.cdf(counts, DRAWS, due), stats.binom.sf(counts - 1, DRAWS, due))
    return tail.min() > 1e-9 / (2 * due.size)


@every_sampler
def test_marginals_are_those_of_the_enumerated_law(sampler):
    assert fits_the_enumeration(sampler, random_scores(sampler, 4))


def test_a_sampler_that_is_a_tenth_too_cold_is_rejected():
    class Cold(SpanningTree):
        def as_batch(self, scores, lengths, name="scores"):
            return super().as_batch(1.1 * scores, lengths, name)

    assert not fits_the_enumeration(Cold(), random_scores(Cold(), 4))


@every_sampler
@given(seed=st.integers(0, 2**32), entries=st.integers(1, 400), per_input=st.booleans())
def test_marginals_are_the_mean_of_the_seeds_draws_in_any_chunks(sampler, seed, entries, per_input):
    scores, lengths = random_scores(sampler, 5, 2, seed=seed), [5, 3]
    seed = [seed, seed + 1] if per_input else seed
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(marginals, "_ENTRIES_A_CHUNK", entries)
        found = sampler.marginals(scores, 16, seed, lengths=lengths)
    due = sampler.to_dense(sampler.sample(scores, 16, seed, lengths=lengths).value, 5).mean(axis=1)
    np.testing.assert_array_equal(found.value, due)


class Counted(softdraw.StructuredSampler):
    """Input c holds its one item in exactly the first c draws, so that every possible count occurs."""

    run = races = None

    def __init__(self):
        self.drawn = 0

    def solve_batch(self, batch, noise):
        size = len(noise) // len(batch.scores)
        held = self.drawn + np.arange(size) < np.arange(len(batch.scores))[:, None]
        self.drawn += size
        return (np.where(held, 0, -1).reshape(-1, 1),) * 2


@pytest.mark.parametrize("n", [*range(30, 60, 3), 100, 1000])
def test_two_standard_errors_cover_every_probability_nine_times_in_ten(n):
    found = Counted().marginals(np.zeros((n + 1, 1)), n, seed=0)
    assert found.guarantee == "approximate"

    def least_coverage(stderr):
        # Coverage is least just outside the end of an interval.
        ends = np.concatenate([found.value - 2 * stderr - 1e-12, found.value + 2 * stderr + 1e-12]).ravel()
        p = ends[(ends > 0) & (ends < 1)]
        return (stats.binom.pmf(np.arange(n + 1)[:, None], n, p) * (abs(found.value - p) <= 2 * stderr)).sum(0).min()

    assert least_coverage(found.stderr) >= 0.9
    assert least_coverage(np.sqrt(found.value * (1 - found.value) / n)) < 0.1  # the usual formula fails near 0


@every_sampler
def test_torch_gives_the_same_estimate_in_float32(sampler):
    scores = torch.tensor(random_scores(sampler, 4, 2, 3)).bfloat16()
    found, due = Structure(sampler, scores).marginals(50, seed=0), sampler.marginals(scores, 50, seed=0)
    assert (found.value.dtype, found.stderr.dtype, found.guarantee) == (torch.float32, torch.float32, due.guarantee)
    np.testing.assert_allclose([found.value, found.stderr], [due.value, due.stderr], rtol=1e-6)
    assert sampler.marginals(scores[:0], 3).value.shape == (0, *due.value.shape[1:])
