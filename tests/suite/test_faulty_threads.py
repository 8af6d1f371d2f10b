"""The suite must fail scratch space that threads share, whatever their schedule, and pass one that a lock guards."""

import threading

import numpy as np
import pytest

from softdraw import BoundedIndex, Neighbors
from suite.subjects import Dense


class ReturnsItsBuffer(BoundedIndex):
    guarantee = "exact"

    def __init__(self, features):
        super().__init__(features)
        self.buffer = np.empty((64, len(features)), np.float32)

    def upper_bounds(self, queries):
        return np.matmul(queries, self.features.T, out=self.buffer[: len(queries)])


class CopiesItsBuffer(ReturnsItsBuffer):
    def upper_bounds(self, queries):
        bounds = super().upper_bounds(queries)
        return bounds.copy()


class LocksItsBuffer(CopiesItsBuffer):
    lock = threading.Lock()

    def upper_bounds(self, queries):
        with self.lock:
            return super().upper_bounds(queries)


class KeepsTheQueries(Dense):
    def search(self, queries, k):
        self.queries = queries
        return super().search(self.queries, k)


class ReusesItsAnswer(Dense):
    rows = np.empty((4, 100), np.int64)

    def search(self, queries, k):
        self.rows[:, :k], scores = super().search(queries, k)
        return Neighbors(self.rows[:, :k], scores)


@pytest.mark.parametrize(
    ("index_type", "check", "reason"),
    [
        (ReturnsItsBuffer, "interleaved_bounds", "a later call of upper_bounds overwrites"),
        (CopiesItsBuffer, "interleaved_bounds", "if a second thread asks for bounds"),
        (KeepsTheQueries, "interleaved_searches", "if a second thread searches"),
        (ReusesItsAnswer, "interleaved_searches", "a later search overwrites"),
    ],
)
def test_shared_scratch_space_fails(registered, failures, monkeypatch, index_type, check, reason):
    # None of these holds a lock, so a pause can last until the other call ends, however slow the machine.
    monkeypatch.setattr("softdraw_conformance._indexes.interleaving._LONGEST_PAUSE_SECONDS", None)
    assert reason in failures(registered(index_type), check)[check]


def test_scratch_space_under_a_lock_passes(registered, failures, monkeypatch):
    monkeypatch.setattr("softdraw_conformance._indexes.interleaving._LONGEST_PAUSE_SECONDS", 0.05)
    assert failures(registered(LocksItsBuffer), "interleaved_bounds", "interleaved_searches") == {}
