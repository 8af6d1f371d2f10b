"""The suite must fail a false declaration of each capability, and an effort that works backwards."""

import dataclasses
import math
import os
import signal
import sys

import numpy as np
import pytest

from softdraw import BoundedIndex, CandidateIndex, Capabilities
from softdraw.plugin import InputError, dense_search
from suite.subjects import Dense, Preferring


class MissesSometimes(Preferring):
    def preference(self, queries, scores):
        best = scores == scores.max(axis=1, keepdims=True)
        return np.where(best & (queries[:, :1] > 0.5), -np.inf, scores)


class Unseeded(Preferring):
    random = np.random.default_rng(0)

    def preference(self, queries, scores):
        return scores + self.random.random(len(self.features))


class TakesNoOptions(Dense):
    @classmethod
    def build(cls, features, context):
        context.with_defaults()
        return cls(features)


class TrustsItsOrder(Dense):
    """Saves an order of the rows, and searches in that order."""

    def __init__(self, features, order=None):
        self.features = features
        self.order = np.arange(len(features))[::-1] if order is None else order

    def search(self, queries, k):
        found = dense_search(self.features[self.order], queries, k)
        return found._replace(rows=self.order[found.rows])

    def save(self, folder):
        np.save(folder / "order.npy", self.order)

    @classmethod
    def load(cls, folder, features, context):
        order = np.load(folder / "order.npy")
        if not cls.accepts(order, len(features)):
            raise InputError("order.npy is damaged")
        return cls(features, order)

    @staticmethod
    def accepts(order, n_rows):
        return True


class ChecksOnlyShapes(TrustsItsOrder):
    @staticmethod
    def accepts(order, n_rows):
        return order.shape == (n_rows,)


class ChecksOnlyTheLargest(TrustsItsOrder):
    @staticmethod
    def accepts(order, n_rows):
        return order.shape == (n_rows,) and order.max() < n_rows


class ChecksAll(TrustsItsOrder):
    @staticmethod
    def accepts(order, n_rows):
        return order.shape == (n_rows,) and 0 <= order.min() <= order.max() < n_rows


class Crashes(ChecksOnlyShapes):
    def search(self, queries, k):
        if self.order.max() >= len(self.features):
            os.kill(os.getpid(), signal.SIGKILL)  # as native code that reads outside its memory would be
        return super().search(queries, k)


FALSE_CLAIMS = {
    "exact": (MissesSometimes, {"exact": True}, "order_and_scores", "declared exact missed a row"),
    "bounds": (Dense, {"bounds": True}, "loads", "does not define bounds"),
    "dense": (TrustsItsOrder, {"dense": True, "exact": True}, "dense_has_no_index", "saves files"),
    "checks_files": (TrustsItsOrder, {"checks_files": True}, "damaged_files", "search gives other answers"),
    "repeatable": (Unseeded, {"repeatable": True}, "repeatable_builds", "two builds with one seed differ"),
    "additive_error": (MissesSometimes, {"additive_error": 0.1}, "theorem_3_3_estimate_band", "too many columns"),
    "miss_rate": (
        MissesSometimes,
        {"additive_error": 1.0, "miss_rate": 0.001},
        "theorem_3_3_estimate_band",
        "too many columns",
    ),
    "check_options": (TakesNoOptions, {"check_options": {"depth": 3}}, "order_and_scores", "unknown key 'depth'"),
}


@pytest.mark.parametrize("capability", [field.name for field in dataclasses.fields(Capabilities)])
def test_a_false_declaration_of_each_capability_fails(registered, failures, capability):
    index_type, declared, check, reason = FALSE_CLAIMS[capability]
    assert reason in failures(registered(index_type, **declared), check)[check]


@pytest.mark.parametrize(
    ("index_type", "reason"),
    [
        (ChecksOnlyShapes, "search raises IndexError"),
        (ChecksOnlyTheLargest, "byte 0x80"),
        pytest.param(Crashes, "the process crashes", marks=pytest.mark.skipif(sys.platform != "linux", reason="fork")),
    ],
)
def test_files_that_are_checked_in_part_fail(registered, failures, index_type, reason):
    assert reason in failures(registered(index_type, checks_files=True), "damaged_files")["damaged_files"]


def test_files_that_are_checked_in_full_pass(registered, failures):
    assert failures(registered(ChecksAll, checks_files=True), "damaged_files") == {}


class ReadsRemovedRows(Preferring):
    """Its ranking depends on every row's features, which `load` reads again."""

    def preference(self, queries, scores):
        return scores + np.sin(self.features.sum() * np.arange(len(self.features)))

    def without(self, rows):
        return self


class ReadsHalfTheColumns(Preferring):
    reads_stored_features = True

    def __init__(self, features):
        self.features = features[:]
        self.n_columns = None if isinstance(features, np.ndarray) else features.shape[1] // 2

    def preference(self, queries, scores):
        return queries[:, : self.n_columns] @ self.features[:, : self.n_columns].T


class AbsorbsZeros(BoundedIndex):
    guarantee = "certified"

    def upper_bounds(self, queries):
        return queries @ self.features.T

    def absorbing(self, old_rows, features):
        return type(self)(features[:] * (old_rows >= 0)[:, None])


@pytest.mark.parametrize(
    ("index_type", "declared", "check"),
    [
        (MissesSometimes, {"dense": True}, "dense_has_no_index"),
        (ReadsRemovedRows, {}, "removed_rows"),
        (ReadsHalfTheColumns, {"exact": True}, "half_precision"),
        (AbsorbsZeros, {}, "absorbed_rows"),
    ],
)
def test_a_broken_optional_promise_fails(registered, failures, index_type, declared, check):
    assert list(failures(registered(index_type, **declared), check)) == [check]


class Shortlist(CandidateIndex):
    """Ranks by a noisy copy of the rows. Honest."""

    noise = 0.1

    def create(self, rows):
        self.rows = rows + self.noise * np.random.default_rng(0).standard_normal(rows.shape, np.float32)

    def candidates(self, queries, k, effort):
        return np.argsort(-queries @ self.rows.T)[:, : k + math.ceil(effort * k)]

    def write(self, folder):
        np.save(folder / "rows.npy", self.rows)

    def read(self, folder):
        self.rows = np.load(folder / "rows.npy")


class FewerCandidates(Shortlist):
    """With no noise its recall is 1 at any effort, so only the count shows the fault."""

    noise = 0.0

    def candidates(self, queries, k, effort):
        return super().candidates(queries, k, 1 / effort)


class FewerColumns(Shortlist):
    """It proposes as many rows at any effort, so only the recall shows the fault."""

    def candidates(self, queries, k, effort):
        return super().candidates(queries * (np.arange(self.width) < self.width / effort), k, 4.0)


class CostliestFirst(Dense):
    def search_settings(self):
        return [{"rows": 3000}, {"rows": 1000}]

    def with_settings(self, settings):
        return Dense(self.features[: settings["rows"]])


@pytest.mark.parametrize(
    ("index_type", "reason"),
    [(FewerCandidates, "fewer candidates"), (FewerColumns, "fewer of the best"), (CostliestFirst, "fewer of the best")],
)
def test_more_effort_that_does_less_fails(registered, failures, index_type, reason):
    assert reason in failures(registered(index_type), "effort_buys_accuracy")["effort_buys_accuracy"]


def test_more_effort_that_does_more_passes(registered, failures):
    assert failures(registered(Shortlist), "effort_buys_accuracy") == {}
