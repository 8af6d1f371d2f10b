"""A request that cannot fit in memory is refused with the limit, before anything is allocated."""

import tracemalloc

import numpy as np
import pytest
import torch

import softdraw
from softdraw._base import memory
from softdraw.torch import IndexedLinear, Permutation, RelaxCritic, Structure, TopK, surrogate_loss
from structures.catalogue import every_sampler, make, random_scores

HUGE = 10**12
STATES_THE_LIMIT = r"need .* of memory, but .* is available"


def no_loss(values):
    raise AssertionError("the loss was called")


@every_sampler
@pytest.mark.parametrize("count", [HUGE, 10**30, 10**400], ids=["1e12", "1e30", "1e400"])
@pytest.mark.parametrize(
    "call",
    [
        lambda sampler, scores, count: sampler.sample(scores, count),
        lambda sampler, scores, count: sampler.sample(scores[None][:0], count),
        lambda sampler, scores, count: softdraw.estimate_gradient(sampler, scores, no_loss, n_samples=count),
        lambda sampler, scores, count: Structure(sampler, scores).sample((count,)),
        lambda sampler, scores, count: Structure(sampler, scores).sample((0, count)),
        lambda sampler, scores, count: Structure(sampler, scores).draw((count, 2)),
        lambda sampler, scores, count: Structure(sampler, scores).expand((count,)),
        lambda sampler, scores, count: Structure(sampler, scores).trace_entropy(count),
        lambda sampler, scores, count: Structure(sampler, scores).trace_kl(Structure(sampler, scores), count),
        lambda sampler, scores, count: surrogate_loss(Structure(sampler, scores), no_loss, n_samples=count),
        lambda sampler, scores, count: surrogate_loss(
            Structure(sampler, scores), no_loss, n_samples=count, estimator="relax", critic=no_loss
        ),
    ],
)
def test_too_many_draws_are_refused(sampler, call, count):
    with pytest.raises(softdraw.SoftdrawError, match=STATES_THE_LIMIT):
        call(sampler, torch.tensor(random_scores(sampler, 40)), count)


def repeated(row, count=HUGE):
    """A view that takes no memory until it is copied."""
    return torch.as_tensor(row).expand(count, *np.shape(row))


@pytest.mark.parametrize(
    "call",
    [
        lambda: make("permutation").sample(repeated([0.0, 1.0])),
        lambda: make("permutation").solve(repeated([0.0, 1.0])),
        lambda: make("matching").argmax(repeated(torch.zeros(10**6), 10**6)),
        lambda: make("permutation").trace_log_prob([0, 1], repeated([0, 1])),
        lambda: make("permutation").to_dense(np.arange(2 * 10**6), 2 * 10**6),
        lambda: make("permutation").marginals(np.zeros(10**6)),
        lambda: make("top_k").to_dense([0, 1], HUGE),
        lambda: make("top_k").to_dense([0, 1], 10**30),
        lambda: make("top_k").trace_log_prob_grad(np.zeros(10**6), repeated([0, 1], 10**6)),
        lambda: make("top_k").conditional_noise(np.zeros(10**6), repeated([0, 1], 10**6)),
        lambda: softdraw.structure("top_k", k=40).sample(np.zeros(10**6), 10**6),
        lambda: softdraw.structure("top_k", k=HUGE).sample(np.zeros(3)),
        lambda: Permutation(repeated(torch.zeros(2, dtype=torch.bfloat16))),
        lambda: Permutation(torch.zeros(2)).log_prob(repeated([0, 1])),
        lambda: Permutation(torch.zeros(2)).solve(repeated([0.0, 1.0])),
        lambda: Permutation(torch.zeros(10**6, 2)).trace_log_prob(repeated([[0, 1]], 10**6)),
        lambda: TopK(torch.zeros(10**6, requires_grad=True), 2).log_prob(repeated([0, 1], 10**6)),
        lambda: RelaxCritic((10**6, 10**6)),
        lambda: IndexedLinear(64, HUGE),
    ],
)
def test_too_large_an_input_or_result_is_refused(call):
    with pytest.raises(softdraw.SoftdrawError, match=STATES_THE_LIMIT):
        call()


def test_marginals_of_endless_draws_are_refused():
    with pytest.raises(softdraw.SoftdrawError, match="at most 10,000,000,000"):
        make("permutation").marginals(np.zeros(9), HUGE)


def test_what_needs_little_memory_is_not_refused(monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda: 1e6)
    assert make("top_k").sample(np.zeros(20_000), 1000, seed=0).value.shape == (1000, 2)  # which stores no noise
    assert make("top_k").to_dense([0, 1], 10**6).sum() == 2
    assert IndexedLinear(64, HUGE, device="meta").weight.is_meta


@every_sampler
@pytest.mark.parametrize("method", ["sample", "conditional_noise"])
def test_the_stated_need_is_close_to_the_true_one(sampler, method, monkeypatch):
    scores = random_scores(sampler, 12 if sampler.score_ndim == 2 else 600)
    traces = sampler.sample(scores, 2000, seed=0).trace
    # Enough that the results dwarf whatever the process's other threads allocate meanwhile.
    n_samples = max(2000, 100_000 // traces.shape[-1])

    def call():
        return getattr(sampler, method)(scores, n_samples if method == "sample" else traces, 0)

    def set_limit(n_bytes):
        monkeypatch.setattr(memory, "available_bytes", lambda: n_bytes - tracemalloc.get_traced_memory()[0])

    call()
    monkeypatch.setattr("softdraw._base.room.UNCHECKED_BYTES", 0)
    monkeypatch.setattr(memory, "UNCHECKED_BYTES", 0)
    tracemalloc.start()
    try:
        call()
        peak = tracemalloc.get_traced_memory()[1]
        set_limit(1.5 * peak)
        call()
        set_limit(0.85 * peak)
        with pytest.raises(softdraw.SoftdrawError, match=STATES_THE_LIMIT):
            call()
    finally:
        tracemalloc.stop()
