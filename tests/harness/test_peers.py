"""The peers of a request keep to the filters, and the harness reports their true errors. No test asserts a time."""

import dataclasses
import weakref

import numpy as np
import pytest
from scipy import special

from softdraw import LogLinear
from softdraw_benchmarks import synthetic
from softdraw_benchmarks.harness import operations, peers, reference, requests, tables
from softdraw_benchmarks.harness.peers import BFLOAT16, FAISS, Peers, faiss_selector, torch_bfloat16
from softdraw_benchmarks.harness.standing_filter import SLOTS, StandingFilter
from softdraw_benchmarks.performance import sections
from softdraw_conformance._check import Violation
from softdraw_conformance._statistics import require_fit

N_ROWS = 3000
# With fewer than 1,000 allowed, Faiss finds every row, and only float32 rounding is left.
ALLOWED = np.arange(0, N_ROWS, 4)


@pytest.fixture(scope="module", params=["no bias", "bias"])
def workload(request):
    plain = synthetic.clustered(N_ROWS, 15, n_queries=6)
    if request.param == "no bias":
        return plain
    bias = 100 + np.linspace(-2, 2, N_ROWS)
    bias[::7] = -np.inf
    return dataclasses.replace(plain, bias=bias)


def logits_of(workload):
    return workload.queries.astype(float) @ workload.features.T + (0 if workload.bias is None else workload.bias)


def ready(peer, workload, rows):
    standing = StandingFilter(LogLinear(workload.features, bias=workload.bias, seed=0), workload, rows, 0)
    return standing, Peers(workload, threads=1, seed=0).server(peer, standing)


def answers(peer, server, thetas, seen):
    if peer == BFLOAT16:
        return server((thetas, seen))
    slates, log_probs = zip(*map(server, zip(thetas, seen, strict=True)), strict=True)
    return np.vstack(slates), np.vstack(log_probs)


def true_log_probs(logits, rows, seen, slates):
    """Raises KeyError for an item that is not allowed, was seen or is repeated."""
    found = np.empty(slates.shape)
    for user, slate in enumerate(slates):
        left = set(rows) - set(seen[user])
        for slot, item in enumerate(slate):
            found[user, slot] = logits[user, item] - special.logsumexp(logits[user, list(left)])
            left.remove(item)
    return found


def measured(names, **given):
    events = operations.measure(synthetic.clustered(N_ROWS, 8, n_queries=4), 1, 0, names, repeats=1, **given)
    return {"status": "ok", "points": [event["point"] for event in events if "point" in event]}


def column(entry):
    return sections.operation_cells({"entries": [entry], "workload": {}}, list(requests.CASES))


# bfloat16 rounds the rows, the query and the product by up to 2⁻⁸ each, and no product is above 20.
@pytest.mark.parametrize(("peer", "tolerance"), [(FAISS, 1e-4), (BFLOAT16, 2 * 3 * 20 / 2**8)])
def test_a_peer_keeps_to_both_filters_and_its_error_is_reported_truly(workload, peer, tolerance, monkeypatch):
    monkeypatch.setattr(reference, "_VALUES_AT_ONCE", 1000)  # several pieces, as on a large catalogue
    monkeypatch.setattr(torch_bfloat16, "LOGITS_AT_ONCE", 4 * len(ALLOWED))
    logits = logits_of(workload)
    seen = np.argsort(-logits)[:, :200]
    standing, server = ready(peer, workload, ALLOWED)
    slates, reported = answers(peer, server, workload.queries, seen)
    assert slates.shape == (6, SLOTS)
    errors = reported - true_log_probs(logits, ALLOWED, seen, slates)
    assert np.abs(errors).max() < tolerance
    error = standing.log_prob_error((workload.queries, seen), slates, reported)
    assert error == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-9)
    assert error > 0


@pytest.mark.parametrize("peer", [FAISS, BFLOAT16])
def test_the_first_slot_follows_the_softmax_whatever_an_earlier_user_has_seen(workload, peer):
    """The false-alarm rate is 1e-9 for Faiss. With logits this small, bfloat16's rounding is far below the noise."""
    mild = dataclasses.replace(workload, queries=workload.queries / 4)
    rows = ALLOWED[:60]
    _, server = ready(peer, mild, rows)
    answers(peer, server, mild.queries[:1], rows[None, :30])
    slates, _ = answers(peer, server, np.tile(mild.queries[0], (2000, 1)), np.tile(rows[-5:], (2000, 1)))
    counts = np.bincount(slates[:, 0], minlength=N_ROWS)[rows[:-5]]
    logits = logits_of(mild)[0, rows[:-5]]
    assert counts.sum() == 2000
    require_fit(counts, special.softmax(logits), peer.name)
    with pytest.raises(Violation):
        require_fit(counts, special.softmax(0.5 * logits), "a sampler at the wrong temperature")


@pytest.mark.parametrize("cells", [None, 1])
def test_faiss_fills_a_slate_from_few_rows_and_overstates_their_probabilities(workload, monkeypatch, cells):
    monkeypatch.setattr(faiss_selector, "DEFAULT_K", 20)
    if cells is not None:  # one cell holds too few allowed rows for a slate
        monkeypatch.setattr(peers.FaissTopK, "cells_to_probe", lambda *_: cells)
    rows = ALLOWED[::5]
    logits = logits_of(workload)
    seen = np.argsort(-logits)[:, :200]
    slates, reported = answers(FAISS, ready(FAISS, workload, rows)[1], workload.queries, seen)
    errors = reported - true_log_probs(logits, rows, seen, slates)
    assert errors.min() > -1e-4
    assert errors.max() > 0.01


def test_a_peer_that_is_not_installed_or_is_skipped_is_named(monkeypatch):
    absent = requests.CASES["request_half"]._replace(peer=FAISS._replace(library="nowhere"))
    monkeypatch.setitem(requests.CASES, "request_half", absent)
    entry = measured(["request_half", "request_batch"], skipped_peers=[BFLOAT16.name])
    cells = column(entry)
    assert cells["a half allowed: Faiss with a selector"] == "absent: not installed"
    assert cells["batch of 64, a half allowed: PyTorch in bfloat16"] == "skipped"
    (line,) = tables.peer_troubles(entry, ["missing"])
    assert line.startswith("faiss-selector missing: needs nowhere")


def test_a_peer_that_cannot_be_built_leaves_softdraw_its_figures(monkeypatch):
    def refuse(*_):
        raise MemoryError("no room")

    monkeypatch.setattr(peers, "FaissTopK", refuse)
    entry = measured(["request_half", "request_tenth"])
    assert "; error " in column(entry)["a tenth allowed"]
    assert tables.peer_troubles(entry, ["failed"]) == ["faiss-selector failed: MemoryError: no room"]


def test_one_submatrix_is_alive_at_a_time_and_one_index_serves_the_single_requests(monkeypatch):
    submatrices = []
    indexes = []
    indexes_alive = []

    class WatchedFilter(StandingFilter):
        def __init__(self, *arguments):
            assert all(earlier() is None for earlier in submatrices)
            indexes_alive.append(sum(index() is not None for index in indexes))
            super().__init__(*arguments)
            submatrices.append(weakref.ref(self.allowed.features))

    class WatchedIndex(peers.FaissTopK):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            indexes.append(weakref.ref(self))

    monkeypatch.setattr(requests, "StandingFilter", WatchedFilter)
    monkeypatch.setattr(peers, "FaissTopK", WatchedIndex)
    measured(list(requests.CASES))
    assert len(indexes) == 1
    assert indexes_alive == [0, 0, 1, 1, 1, 0, 0]
