"""The suite must fail each faulty index, for the right reason, and pass those that keep their word."""

import itertools
import pickle
import threading
import time

import numpy as np
import pytest

from softdraw import Neighbors
from softdraw_conformance import run_checks
from softdraw_conformance._runner import cases
from suite.subjects import Dense, Preferring

C = 1.0
THEOREMS = ("theorem_3_1_exponential_maxima", "theorem_3_3_estimate_band", "theorem_3_4_probability_band")


class Favouring(Preferring):
    """Lets an unlikely row win whenever it is within c: no index with that c can raise their probability more."""

    def preference(self, queries, scores):
        logits = queries[:, :16] @ self.features[:, :16].T
        return scores + C * (logits < np.quantile(logits, 0.9, axis=1, keepdims=True))


class WorstAllowed(Preferring):
    """Returns the worst row within c: no index with that c can inflate the estimate more."""

    def preference(self, queries, scores):
        return np.where(scores >= scores.max(axis=1, keepdims=True) - C, -scores, -np.inf)


class RandomAnswers(Preferring):
    def preference(self, queries, scores):
        return np.random.default_rng(0).random(scores.shape)


class DroppedRow(Preferring):
    def preference(self, queries, scores):
        return np.where(np.arange(scores.shape[1]) == 700, -np.inf, scores)


class RarelyMissing(Preferring):
    def preference(self, queries, scores):
        best = scores == scores.max(axis=1, keepdims=True)
        return np.where(best & (queries[:, :1] > 0.7), scores - 0.3 * np.linalg.norm(queries, axis=1)[:, None], scores)


class WrongTemperature(Preferring):
    def preference(self, queries, scores):
        return scores + 0.05 * queries[:, :16] @ self.features[:, :16].T


class NegatedScores(Dense):
    def search(self, queries, k):
        rows, scores = super().search(queries, k)
        return Neighbors(rows, np.where(rows < 0, scores, -scores))


class WorstFirst(Dense):
    def search(self, queries, k):
        return Neighbors(*(part[:, ::-1] for part in super().search(queries, k)))


class PaddingAsItem(Dense):
    def search(self, queries, k):
        rows = super().search(queries, k).rows % len(self.features)
        return Neighbors(rows, np.take_along_axis(queries @ self.features.T, rows, axis=1))


class FinitePadding(Dense):
    def search(self, queries, k):
        rows, scores = super().search(queries, k)
        return Neighbors(rows, np.nan_to_num(scores))


class NarrowRows(Dense):
    def search(self, queries, k):
        rows, scores = super().search(queries, k)
        return Neighbors(rows.astype(np.int32), scores)


class ByCosine(Preferring):
    def preference(self, queries, scores):
        return scores / np.linalg.norm(self.features, axis=1)


class Untrainable(Dense):
    @classmethod
    def build(cls, features, context):
        if len(features) < 16 or features.shape[1] == 1 or not features.std():
            raise RuntimeError("cannot train\non this")
        return cls(features)


class Normalising(Dense):
    def search(self, queries, k):
        found = super().search(queries, k)
        queries /= np.linalg.norm(queries, axis=1, keepdims=True)
        return found


class Unseeded(Preferring):
    builds = itertools.count()

    def __init__(self, features):
        self.features, self.noise = features, np.random.default_rng(next(self.builds)).random(len(features))

    def preference(self, queries, scores):
        return scores + self.noise


class SharedScratch(Dense):
    def search(self, queries, k):
        self.caller = threading.get_ident()
        time.sleep(0.05)
        return super().search(queries if self.caller == threading.get_ident() else queries[::-1], k)


class MutatedBySettings(Dense):
    def with_settings(self, settings):
        other, self.features = Dense(self.features), self.features[:100]
        return other


class AbsolutePath(Dense):
    def save(self, folder):
        (folder / "data").touch()
        (folder / "path").write_text(str(folder / "data"))

    @classmethod
    def load(cls, folder, features, context):
        (folder / (folder / "path").read_text()).read_bytes()
        return cls(features)


class Pickling(Dense):
    def save(self, folder):
        (folder / "index").write_bytes(pickle.dumps({}))


@pytest.mark.parametrize(
    ("index_type", "check", "reason"),
    [
        (RandomAnswers, "order_and_scores", "recall of the top 10 is too low"),
        (RandomAnswers, "error_band", "too wide to mean anything"),
        (DroppedRow, "every_row_is_found", "rows=[700]"),
        (NegatedScores, "order_and_scores", "not its row's inner product"),
        (WorstFirst, "order_and_scores", "not best first"),
        (NarrowRows, "order_and_scores", "wrong type or shape"),
        (PaddingAsItem, "padding_when_k_exceeds_n", "a row is returned twice"),
        (FinitePadding, "padding_when_k_exceeds_n", "padding must be"),
        (ByCosine, "uneven_norms", "recall of the top 10 is too low"),
        (Untrainable, "tiny_catalogues", "RuntimeError: cannot train on this"),
        (Untrainable, "narrow_and_odd_widths", "cannot train"),
        (Untrainable, "zero_rows_and_queries", "cannot train"),
        (Normalising, "inputs_are_untouched", "modified its queries"),
        (Unseeded, "repeatable_builds", "two builds with one seed differ"),
        (Unseeded, "save_move_and_load", "answers changed"),
        (SharedScratch, "threads", "several threads at once"),
        (MutatedBySettings, "search_settings", "changed the original index"),
        (AbsolutePath, "save_move_and_load", "FileNotFoundError"),
        (Pickling, "save_move_and_load", "wrote a pickle"),
    ],
)
def test_a_fault_fails_its_check(registered, failures, index_type, check, reason):
    assert reason in failures(registered(index_type), check)[check]


@pytest.mark.parametrize("index_type", [Favouring, WorstAllowed])
def test_an_index_that_errs_by_c_passes_at_c(registered, failures, index_type):
    assert failures(registered(index_type, additive_error=C), "error_band", *THEOREMS) == {}


@pytest.mark.parametrize(("index_type", "broken"), [(Favouring, THEOREMS[1:]), (WorstAllowed, THEOREMS[1:2])])
def test_an_index_that_errs_by_c_fails_at_half_of_c(registered, failures, index_type, broken):
    failed = failures(registered(index_type, additive_error=C / 2), *broken)
    assert tuple(failed) == broken
    assert all("c=0.5, delta=0" in message for message in failed.values())


def test_an_undeclared_c_is_measured_on_other_searches(registered):
    checks = {case.check.name: case for case in cases(registered(Favouring), 0)}
    assert 0.7 * C < float(checks["error_band"]().removeprefix("c=").partition(",")[0]) <= C
    assert "of 1536 searches" in checks["error_band"]()
    assert "of 2048 searches" in checks["theorem_3_3_estimate_band"]()
    assert "for information" in checks["error_at_default_settings"]()


@pytest.mark.parametrize("band", [{"additive_error": 1.1}, {"additive_error": 0.5, "miss_rate": 0.02}])
def test_a_declared_band_that_is_too_wide_fails(registered, failures, band):
    failed = failures(registered(Dense, **band), "error_band", *THEOREMS)
    assert ["too wide" in message for message in failed.values()] == [True] * 4


def test_a_false_claim_of_exactness_fails(registered, failures):
    failed = failures(registered(RarelyMissing, exact=True), "order_and_scores", "theorem_3_3_estimate_band")
    assert "declared exact missed a row" in failed["order_and_scores"]
    assert "too many columns" in failed["theorem_3_3_estimate_band"]


def test_a_false_claim_of_exactness_shows_in_the_draws(registered, failures):
    failed = failures(registered(RandomAnswers, exact=True), "draw_marginals", "slate_marginals")
    assert ["above its bound" in message for message in failed.values()] == [True, True]


def test_a_temperature_error_in_the_search_fails(registered, failures):
    assert failures(registered(WrongTemperature, additive_error=0.0), "theorem_3_3_estimate_band")


@pytest.mark.parametrize(("index_type", "capabilities"), [(Dense, {"exact": True}), (RarelyMissing, {})])
def test_an_honest_index_passes_everything(registered, index_type, capabilities):
    results = run_checks(registered(index_type, **capabilities))
    assert [str(result.failure) for result in results if result.failure] == []
    assert ("theorem_3_2_variance" in [result.check for result in results if not result.skipped]) == (
        "exact" in capabilities
    )
