"""A top_k trace and a LogLinear slate have one law. Each test has a false-alarm rate of 1e-9."""

import numpy as np
import pytest

import softdraw
from softdraw._registry.discovery import registry
from softdraw.plugin import capabilities_of
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_fit
from structures.catalogue import enumerate_traces
from support.models import from_logits

BACKENDS = [
    name
    for name, plugin in registry().of_kind(softdraw.IndexPlugin).items()
    if capabilities_of(plugin).exact or capabilities_of(plugin).bounds
]
LOGITS, K, DRAWS = np.array([1.0, 0.5, 0, -0.5, -1]), 3, 2000


@pytest.mark.parametrize("backend", BACKENDS)
def test_slates_and_top_k_traces_have_one_law(backend):
    (model, theta), sampler = from_logits(LOGITS, backend), softdraw.structure("top_k", k=K)
    traces, _, _ = enumerate_traces(sampler, LOGITS)
    log_probs = sampler.trace_log_prob(LOGITS, traces)

    slates = model.sample(np.tile(theta, (DRAWS, 1)), K, replace=False, seed=0)
    assert slates.guarantee != "approximate"
    for drawn in (slates.ids, sampler.sample(LOGITS, DRAWS, seed=0).trace):
        counts = (drawn[:, None] == traces).all(2).sum(0)
        assert counts.sum() == DRAWS
        require_fit(counts, np.exp(log_probs), "slates")
        with pytest.raises(Violation):
            require_fit(counts, np.exp(sampler.trace_log_prob(LOGITS, traces[:, ::-1])), "reversed slates")
    for trace, log_prob in zip(traces[::10], log_probs[::10], strict=True):
        assert model.log_prob(theta, trace, replace=False, rtol=0).value.sum() == pytest.approx(log_prob, abs=1e-5)
