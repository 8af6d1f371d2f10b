"""The suite must fail a search that is right only on small or ordinary catalogues, or that leans one way."""

import numpy as np
import pytest

from softdraw import Neighbors
from softdraw.plugin import dense_search
from suite.subjects import Dense, Preferring


class FirstRows(Dense):
    def search(self, queries, k):
        return dense_search(self.features[:2048], queries, k)


class SixteenBitRows(Dense):
    def search(self, queries, k):
        return dense_search(self.features[: 2**16], queries, k)


class WholeBlocksOnly(Dense):
    """Forgets the last rows of a large catalogue, which do not fill a block of 16."""

    def search(self, queries, k):
        n_rows = len(self.features)
        return dense_search(self.features[: n_rows - n_rows % 16 * (n_rows > 10_000)], queries, k)


class WholeTilesOnly(Dense):
    """Forgets the last rows of a large catalogue, which do not fill a tile of 64."""

    def search(self, queries, k):
        n_rows = len(self.features)
        return dense_search(self.features[: n_rows - n_rows % 64 * (n_rows > 2048)], queries, k)


class FirstColumns(Preferring):
    n_columns = 512

    def preference(self, queries, scores):
        return queries[:, : self.n_columns] @ self.features[:, : self.n_columns].T


class TenBitColumns(FirstColumns):
    n_columns = 1024


class SkipsQuietColumns(Preferring):
    def preference(self, queries, scores):
        typical = np.median(np.abs(self.features), axis=0)
        return (queries * (typical >= typical.max() / 50)) @ self.features.T


class CappedK(Dense):
    def search(self, queries, k):
        rows, scores = super().search(queries, k)
        kept = np.arange(k) < (512 if len(self.features) > 2000 else k)
        return Neighbors(np.where(kept, rows, -1), np.where(kept, scores, -np.inf))


class ShardQuota(Dense):
    """Takes a fair share of k from each run of 8,192 rows, with some to spare. Shuffled rows would never show that."""

    def search(self, queries, k):
        starts = range(0, len(self.features), 8192)
        parts = [
            dense_search(self.features[start : start + 8192], queries, 2 * k // len(starts) + 32) for start in starts
        ]
        rows = np.hstack(
            [np.where(part.rows < 0, -1, part.rows + start) for part, start in zip(parts, starts, strict=True)]
        )
        scores = np.hstack([part.scores for part in parts])
        best = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        return Neighbors(np.take_along_axis(rows, best, 1), np.take_along_axis(scores, best, 1))


class SixteenBitRowsOnDisk(Dense):
    @classmethod
    def load(cls, folder, features, context):
        return super().load(folder, features[: 2**16], context)


@pytest.mark.parametrize(
    ("index_type", "check"),
    [
        (FirstRows, "tall_catalogue"),
        (SixteenBitRows, "tall_catalogue"),
        (WholeBlocksOnly, "tall_catalogue"),
        (FirstColumns, "wide_catalogue"),
        (TenBitColumns, "wide_catalogue"),
        (SkipsQuietColumns, "search_is_exact[outlying_rows]"),
        (CappedK, "search_is_exact[tall]"),
        (ShardQuota, "search_is_exact[sorted_rows]"),
    ],
)
def test_a_false_claim_of_exactness_fails(registered, failures, index_type, check):
    assert "declared exact missed a row" in failures(registered(index_type, exact=True), check)[check]


@pytest.mark.parametrize(
    ("index_type", "check", "part"),
    [
        (FirstRows, "tall_catalogue", "first_row=4096"),
        (SixteenBitRows, "tall_catalogue", "first_row=65536"),
        (SixteenBitRowsOnDisk, "tall_catalogue", "answers change after save and load"),
        (WholeTilesOnly, "tall_catalogue", "first_row=69985"),
        (WholeBlocksOnly, "tall_catalogue", "rows=[70000]"),
        (FirstColumns, "wide_catalogue", "first_column=512"),
        (TenBitColumns, "wide_catalogue", "first_column=1024"),
    ],
)
def test_an_approximate_search_that_ignores_a_part_fails(registered, failures, index_type, check, part):
    assert part in failures(registered(index_type), check)[check]


class Leaning(Preferring):
    """Adds `lean` to the scores of stored-noise searches, which are those wider than 256 columns."""

    def preference(self, queries, scores):
        if queries.shape[1] <= 256:
            return scores
        return scores + self.lean(queries[:, :16] @ self.features[:, :16].T, self.features[:, :16])


def leaning(lean):
    return type("Leaning", (Leaning,), {"lean": staticmethod(lean)})


@pytest.mark.parametrize(
    ("lean", "way"),
    [
        (lambda logits, rows: 0.15 * logits, "higher logit"),
        (lambda logits, rows: -0.12 * logits, "lower logit"),
        (lambda logits, rows: 0.2 * np.linalg.norm(rows, axis=1), "higher length"),
        (lambda logits, rows: -np.linspace(0, 1, len(rows)), "lower row number"),
    ],
)
def test_a_tilt_that_a_measured_c_absorbs_fails(registered, failures, lean, way):
    checks = ("error_band", "theorem_3_3_estimate_band", "theorem_3_4_probability_band", "no_systematic_tilt")
    failed = failures(registered(leaning(lean)), *checks)
    assert list(failed) == ["no_systematic_tilt"]
    assert f"leans to rows of {way}" in failed["no_systematic_tilt"]


def test_misses_that_lean_no_way_pass(registered, failures):
    jitter = leaning(lambda logits, rows: 0.2 * np.random.default_rng(0).standard_normal(logits.shape))
    assert failures(registered(jitter), "error_band", "no_systematic_tilt") == {}


def test_a_tilt_within_a_declared_c_passes(registered, failures):
    name = registered(leaning(lambda logits, rows: 0.15 * logits), additive_error=1.0, miss_rate=0.01)
    assert failures(name, "theorem_3_3_estimate_band", "no_systematic_tilt") == {}
