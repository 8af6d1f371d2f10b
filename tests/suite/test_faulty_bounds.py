"""The suite must fail bounds that miss more often than they claim, and pass those that miss no more often."""

import copy
import itertools

import numpy as np
import pytest
from scipy import stats

from softdraw import BoundedIndex
from softdraw.plugin.provisional import longest_row
from softdraw.plugin.provisional.envelopes import NO_ROWS, Bounds, DenseBounds
from softdraw_conformance._runner import cases
from softdraw_plugins.quantized.building import build_codes
from softdraw_plugins.quantized.index import QuantizedIndex
from suite.subjects import Dense


class Residuals(BoundedIndex):
    """The product over all but the last eight columns, plus Cauchy-Schwarz over those. Honest."""

    guarantee = "certified"

    def __init__(self, features, context):
        super().__init__(features)
        self.context = context
        self.lengths = self.stored(np.linalg.norm(features[:, -8:].astype(float), axis=1))

    @classmethod
    def build(cls, features, context):
        return cls(features, context)

    def stored(self, lengths):
        return lengths

    def upper_bounds(self, queries):
        rest = np.outer(np.linalg.norm(queries[:, -8:].astype(float), axis=1), self.lengths)
        return queries[:, :-8].astype(float) @ self.features[:, :-8].T + rest

    def save(self, folder):
        pass

    @classmethod
    def load(cls, folder, features, context):
        return cls(features, context)


class MedianLength(Residuals):
    def stored(self, lengths):
        return np.full_like(lengths, np.median(lengths))


class MedianPrincipalResidual(Residuals):
    """On ordinary rows, the slack of Cauchy-Schwarz hides that the median length stands for each row's own."""

    def __init__(self, features, context):
        super().__init__(features, context)
        self.axes = np.linalg.eigh(features.T.astype(float) @ features)[1][:, -24:]
        self.inside = features @ self.axes
        self.median = np.median(np.linalg.norm(features - self.inside @ self.axes.T, axis=1))

    def upper_bounds(self, queries):
        inside = queries @ self.axes
        return inside @ self.inside.T + self.median * np.linalg.norm(queries - inside @ self.axes.T, axis=1)[:, None]


class ClippedLongest(Residuals):
    """Wrong for one row in 20,000, which is hardly more than the claim allows on average."""

    def stored(self, lengths):
        return np.minimum(lengths, np.sort(lengths)[-2])


class SixteenBitRows(Residuals):
    def stored(self, lengths):
        return lengths[np.arange(len(lengths)) % 2**16]


class FirstColumns(Residuals):
    def upper_bounds(self, queries):
        return super().upper_bounds(queries * (np.arange(queries.shape[1]) < 1024))


class TrustsTypicalQueries(Residuals):
    def upper_bounds(self, queries):
        typical = self.context.typical_queries
        return super().upper_bounds(queries if typical is None else queries * typical.any(axis=0))


class LosesLengthsOnLoading(Residuals):
    @classmethod
    def load(cls, folder, features, context):
        return MedianLength(features, context)


class HonestOnlyWhenChecked(Residuals):
    def stored(self, lengths):
        return lengths if self.context.options else lengths / 2


class UnluckySeeds(Residuals):
    def stored(self, lengths):
        return lengths * (np.random.default_rng(self.context.seed).random() > 0.15)


class Noisy(Residuals):
    """Each row's bound is too low with probability `miss_rate`, independently of the other rows'."""

    miss_rate = 1e-6

    def upper_bounds(self, queries):
        noise = np.random.default_rng(self.context.seed).standard_normal(len(self.features))
        return queries.astype(float) @ self.features.T + noise + stats.norm.isf(self.miss_rate)


class TooNoisy(Noisy):
    miss_rate = 1e-4


class ThreeSigmaCodes(QuantizedIndex):
    @classmethod
    def build(cls, features, context):
        longest = longest_row(features, "features")
        return cls(build_codes(features, longest, context, miss_rate=0.02), features, context.threads)


@pytest.mark.parametrize(
    ("index_type", "check"),
    [
        (MedianPrincipalResidual, "bounds_hold[outlying_rows]"),
        (MedianLength, "bounds_hold[uneven_norms]"),
        (ClippedLongest, "bounds_hold[outlying_rows]"),
        (SixteenBitRows, "bounds_hold[tall]"),
        (FirstColumns, "bounds_hold[wide]"),
        (TrustsTypicalQueries, "bounds_hold[clustered]"),
        (LosesLengthsOnLoading, "bounds_after_loading"),
        (UnluckySeeds, "bounds_over_seeds"),
        (TooNoisy, "bounds_hold[tall]"),
        (ThreeSigmaCodes, "bounds_hold[uneven_norms]"),
    ],
)
def test_a_false_certificate_fails(registered, failures, index_type, check):
    assert '"certified" are too low too often' in failures(registered(index_type, bounds=True), check)[check]


def test_a_claim_must_hold_at_the_default_options(registered, failures):
    name = registered(HonestOnlyWhenChecked, bounds=True, check_options={"careful": True})
    assert "too low too often" in failures(name, "bounds_hold[uneven_norms]")["bounds_hold[uneven_norms]"]


class EightBits(BoundedIndex):
    """Rows rounded to 8 bits, plus Cauchy-Schwarz for the rounding. Honest."""

    guarantee = "exact"

    def __init__(self, features):
        super().__init__(features)
        steps = np.abs(features).max(axis=1, keepdims=True).astype(float) / 127
        self.rounded = np.round(features / steps) * steps
        self.errors = self.error_lengths(steps[:, 0], features.shape[1])

    def error_lengths(self, steps, width):
        return np.linalg.norm(self.features - self.rounded, axis=1)

    def query_lengths(self, queries):
        return np.linalg.norm(queries, axis=1)

    def upper_bounds(self, queries):
        return queries @ self.rounded.T + np.outer(self.query_lengths(queries), self.errors)


class SixSigmas(EightBits):
    """A random query comes within six standard deviations of a row's error, but one along that error does not."""

    def error_lengths(self, steps, width):
        return super().error_lengths(steps, width) * min(1, 6 / np.sqrt(width))


class SixSigmasOfTheWorstCase(EightBits):
    def error_lengths(self, steps, width):
        return steps / 2 * min(1, 6 / np.sqrt(width))

    def query_lengths(self, queries):
        return np.abs(queries).sum(axis=1)


class SixSigmasCertified(SixSigmas):
    guarantee = "certified"


@pytest.mark.parametrize("index_type", [SixSigmas, SixSigmasOfTheWorstCase, SixSigmasCertified])
def test_a_bound_that_holds_only_for_random_queries_fails(registered, failures, index_type):
    assert "too low" in failures(registered(index_type), "bounds_at_worst_queries")["bounds_at_worst_queries"]


def test_a_bound_that_is_tight_at_its_worst_query_passes(registered, failures):
    assert failures(registered(EightBits), "bounds_at_worst_queries") == {}


class Products(Bounds):
    """Writes the logits themselves into the envelope, and again at each of three further depths. Honest."""

    guarantee, together = "exact", 2

    def __init__(self, features, bias):
        super().__init__(len(features))
        self.features, self.bias = features, np.zeros(len(features)) if bias is None else bias

    def logits(self, query, depth):
        return (self.features @ query.theta + self.bias) * query.scale

    def write(self, envelope, query, depth):
        envelope.block_flat[:], envelope.upper[: len(self.features)] = np.nan, self.logits(query, depth)

    def fill(self, scratch, query, need):
        self.write(scratch.envelope, query, 0)
        return NO_ROWS

    def depths(self, envelope, workspace, query):
        for depth in (1, 2, 3):
            self.write(envelope, query, depth)
            yield


class LowAtOneDepth(Products):
    def logits(self, query, depth):
        return super().logits(query, depth) - 0.01 * (depth == 2)


class TightensBeyondItsDepths(Products):
    def tighten(self, envelope, workspace, level, row_cost, allowance):
        envelope.upper[:] -= 0.01
        return 1.0


class BiasWithoutTemperature(Products):
    def logits(self, query, depth):
        return self.features @ query.theta * query.scale + self.bias


class LowBiasAsMask(Products):
    def logits(self, query, depth):
        return np.where(self.bias < -1000, -np.inf, super().logits(query, depth))


class NotANumber(Products):
    def logits(self, query, depth):
        return np.where(np.arange(len(self.bias)) == 700, np.nan, super().logits(query, depth))


class OneQueryForTheBatch(Products):
    def prepare(self, queries):
        return [queries[0]] * len(queries)

    def fill(self, scratch, query, need):
        return super().fill(scratch, need.prepared or query, need)


class LowForADraw(Products):
    def fill(self, scratch, query, need):
        return super().fill(scratch, query._replace(theta=0.9 * query.theta) if need.demand < 10 else query, need)


class TunedButStillExact(Products):
    def settings(self):
        return [{"lower": 0.1}]

    def with_settings(self, settings):
        changed = copy.copy(self)
        changed.bias = self.bias - settings["lower"]
        return changed


def index_with(make_bounds):
    return type("Subject", (Dense,), {"bounds": lambda self, bias: make_bounds(self.features, bias)})


@pytest.mark.parametrize(
    ("bounds_type", "number"),
    [
        (LowAtOneDepth, "depth=2"),
        (TightensBeyondItsDepths, "query=1"),
        (BiasWithoutTemperature, "bias=normal"),
        (LowBiasAsMask, "bias=masked"),
        (NotANumber, "row=700, bound=nan"),
        (OneQueryForTheBatch, "query=3"),
        (LowForADraw, "query=5"),
        (TunedButStillExact, "settings={'lower': 0.1}"),
    ],
)
def test_one_low_bound_fails_a_claim_of_exactness(registered, failures, bounds_type, number):
    check = "bounds_hold[clustered]"
    message = failures(registered(index_with(bounds_type), bounds=True), check)[check]
    assert '"exact" is too low' in message
    assert number in message


def test_bounds_that_decline_every_query_do_not_pass_unseen(registered, failures):
    name = registered(index_with(lambda features, bias: DenseBounds(len(features))), bounds=True)
    assert "decline every query" in failures(name, "bounds_are_offered")["bounds_are_offered"]


class Admitting(MedianLength):
    guarantee = "approximate"


@pytest.mark.parametrize("index_type", [Residuals, Noisy, Admitting, index_with(Products)])
def test_honest_bounds_pass(registered, failures, index_type):
    name = registered(index_type, bounds=True)
    checks = [case.check.name for case in cases(name, 0) if case.check.name.startswith("bounds_")]
    assert len(checks) == 13
    assert failures(name, *checks) == {}


def test_one_build_that_misses_everywhere_is_within_the_claim(registered, failures):
    """A certified index may do this under one seed in a million, which is far above the false-alarm rate."""
    builds = itertools.count()
    once = type("Once", (Residuals,), {"stored": lambda self, lengths: lengths * (next(builds) > 0)})
    assert failures(registered(once, bounds=True), "bounds_over_seeds") == {}
    assert next(builds) > 1
