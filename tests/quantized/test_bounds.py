"""Every bound against the true logits. Statistical tests have a false-alarm rate of about 1e-9."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Event
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from softdraw import BuildContext
from softdraw._base.validate import checked_features, read_only
from softdraw._race.added import AddedRows
from softdraw._race.bounds import Need, Query, Scratch
from softdraw._race.inspection import bounds_by_depth, slot_bounds
from softdraw._race.kernels.screen import ERROR_BITS, TRAILER
from softdraw._race.kernels.stored_features import StoredFeatures
from softdraw_plugins.quantized import lengths
from softdraw_plugins.quantized.absorbing import absorbed_codes
from softdraw_plugins.quantized.bounds import QuantizedBounds
from softdraw_plugins.quantized.building import build_codes
from softdraw_plugins.quantized.codes import LINE, record_size, runs_of
from softdraw_plugins.quantized.lengths import MISS_RATE, lengths_for, tail_share
from softdraw_plugins.quantized.removal import RowSlots
from support.models import KINDS, build, catalogue, logits_of


def codes_of(features, seed=0, typical=None, miss_rate=MISS_RATE):
    return build_codes(
        *checked_features(features, "features"), BuildContext(seed=seed, typical_queries=typical), miss_rate
    )


def absorbed_codes_of(features, seed=0, typical=None, miss_rate=MISS_RATE):
    """Build on a third of the rows, and take in the others in two turns."""
    codes = codes_of(features[::3], seed, typical, miss_rate)
    rows = np.arange(len(features))
    for known, wanted in itertools.pairwise([rows[::3], rows[rows % 3 < 2], rows]):
        slots = np.full(len(rows), -1)
        slots[known] = RowSlots(codes, len(known)).of_rows
        codes = absorbed_codes(codes, slots[wanted], StoredFeatures.of(features[wanted]), threads=1)
    return codes


BOTH_WAYS = pytest.mark.parametrize("codes_of", [codes_of, absorbed_codes_of], ids=["built", "absorbed"])


def query_of(features, theta, scale=1.0):
    magnitude = np.linalg.norm(theta) * np.linalg.norm(features.astype(float), axis=1).max() * scale
    return Query(np.array(theta, float), scale, float(magnitude))


def never_declining(codes, features, bias=None):
    bounds = QuantizedBounds(codes, features, bias)
    bounds._setup = replace(bounds._setup, tolerable_norm=np.inf)
    return bounds


def row_bounds(bounds, theta, scale=1.0):
    """Each row's bounds: by its block's radius, by its signs at each length, and by its record."""
    return np.array(bounds_by_depth(bounds, query_of(bounds._features, theta, scale))[1:])


def filled(bounds, query, need):
    scratch = Scratch(bounds.layout.envelope(0, np.zeros(bounds.layout.n_rows, np.uint8)), bounds.workspace())
    assert bounds.fill(scratch, query, need) is not None
    return scratch


def by_row(bounds, envelope):
    return slot_bounds(envelope)[np.argsort(bounds.layout.slot_rows)[-bounds.layout.n_rows :]]


def require_sums_cover_their_parts(envelope):
    """A tile's share of its block's mass, which is its rate, must cover the rates of its rows."""
    by_tile = special.logsumexp(slot_bounds(envelope).reshape(-1, 32), axis=1)
    for block, (first, stop) in enumerate(itertools.pairwise(envelope.block_tiles)):
        due, mass = by_tile[first:stop], float(envelope.block_mass[block])
        whole = special.logsumexp(due)
        assert whole <= mass <= whole + 0.09 + 4e-6 * (abs(whole) + 255 * envelope.block_step[block]) or whole == mass
        if envelope.block_step[block] > 0:
            total, shares = float(envelope.block_shares[block]), envelope.tile_shares[first:stop].astype(float)
            assert sum(shares) <= total
            assert (shares / total >= np.exp(due - mass + 3e-4) - 1e-37).all()


@pytest.mark.parametrize("n", [15, 47, 303, 4095])
@pytest.mark.parametrize("rate", [0.01, 3.3e-7])
def test_the_tail_bound_holds_and_wastes_little(n, rate):
    exact = stats.beta.sf(tail_share(n, rate) ** 2, 0.5, (n - 1) / 2) / 2
    assert 0.8 * rate < exact <= rate


def test_the_stated_miss_rate_is_under_the_certified_one():
    assert MISS_RATE < 1e-6


@pytest.mark.parametrize("width", [1, 16, 40, 64, 100, 128, 300, 768, 4096])
def test_lengths_end_with_the_whole_code_and_fit_the_memory(width):
    padded = -(-width // 16) * 16
    found = lengths_for(width, padded)
    assert found[-1] == padded
    assert (np.diff(found, prepend=0) % 16 == 0).all()
    assert (len(found) > 1) == (width >= 64)
    assert len(found) == 1 or record_size(padded) + 4 + (found // 8 + 2).sum() <= 0.91 * width


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [1, 5, 48, 300])
@BOTH_WAYS
def test_bounds_hold_at_the_certified_rate(kind, width, codes_of):
    features, bias, queries = catalogue(kind, 1500, width)
    bounds = never_declining(codes_of(features, typical=queries[:4].astype(np.float32)), features, bias)
    lowest = [row_bounds(bounds, theta, 2.0).min(axis=0) for theta in queries]
    misses = np.sum(np.array(lowest) < [logits_of(features, theta, bias, 0.5) for theta in queries])
    assert misses <= stats.binom.isf(1e-9, 8 * 1500, MISS_RATE)


@pytest.mark.parametrize("kind", ["uneven", "lopsided"])
@BOTH_WAYS
def test_the_miss_rate_over_rotations_is_the_stated_one(kind, codes_of, monkeypatch):
    """For each code and for their union, at a rate high enough to measure. Index seeds are the independent units."""
    features, _, queries = catalogue(kind, 300, 128)
    logits, rate, n_codes = logits_of(features, queries[0]), 0.06, len(lengths_for(128, 128)) + 1

    def least_rates():
        rates = []
        for seed in range(100):
            missed = row_bounds(never_declining(codes_of(features, seed, None, rate), features), queries[0]) < logits
            rates.append([*missed.mean(axis=1), missed.any(axis=0).mean()])
        return np.mean(rates, axis=0) - stats.t.isf(1e-9, 99) * stats.sem(rates, axis=0)

    due = [0, *[rate / n_codes] * n_codes, rate]
    assert (least_rates() <= due).all()
    monkeypatch.setattr(lengths, "tail_share", lambda *given: tail_share(*given) / 8)
    monkeypatch.setattr(lengths, "_USUAL_AGREEMENT", -0.5)
    assert (least_rates()[-3:] > due[-3:]).all()


def test_a_short_code_is_missed_as_often_as_stated_by_the_row_that_it_suits_least():
    """The bound is the least line above a curve. Where they touch, it misses whenever the error's direction does."""
    width, n_seeds, rate = 128, 1500, 0.4
    features = np.float32([np.eye(width)[0], -np.eye(width)[0]])
    theta = 10 * (0.75 * np.eye(width)[0] + np.sqrt(1 - 0.75**2) * np.eye(width)[1])
    found = [
        row_bounds(never_declining(codes_of(features, seed, None, rate), features), theta) for seed in range(n_seeds)
    ]
    misses, n_codes = (np.array(found)[:, 1:, 0] < 7.5).sum(axis=0), len(found[0]) - 1
    assert (misses <= stats.binom.isf(1e-9, n_seeds, rate / n_codes)).all()
    assert misses[:-2].max() >= stats.binom.ppf(1e-9, n_seeds, rate / n_codes / 3)


def unrounded_bounds(codes, theta):
    """Each slot's bound at each length and then its record's, by plain NumPy, for an index with one cluster."""
    rotated, places, found = codes.query_map @ theta, 2 * (np.arange(32) % 16) + np.arange(32) // 16, []
    norm, width = np.linalg.norm(rotated), len(rotated)
    for runs, length, slack in zip(runs_of(codes.signs, codes.lengths), codes.lengths, codes.slacks, strict=False):
        scales = (runs[:, :LINE].copy().view(np.uint16)[:, places].astype(np.uint32) << 16).view(np.float32).ravel()
        packed = runs[:, LINE:].reshape(len(runs), -1, 32)[..., places].transpose(0, 2, 1).reshape(len(scales), -1)
        signs = 2.0 * np.unpackbits(packed, axis=1, bitorder="little") - 1
        found.append(scales * (signs @ rotated[:length] + slack * norm * np.sqrt(length)))
    records = codes.records[:-LINE].reshape(len(codes.slot_rows), -1)
    values = 2.0 * np.stack([records[:, :-TRAILER] & 15, records[:, :-TRAILER] >> 4], axis=2).reshape(-1, width) - 15
    factors = records[:, -TRAILER:-2].copy().view(np.float32)[:, 0]
    errors = factors * (factors.view(np.int32) & ERROR_BITS) * 15 * np.sqrt(width) / ERROR_BITS
    found.append(factors * (values @ rotated) + codes.slacks[-1] * norm * errors)
    return np.array(found) + codes.centres.decoded()[0] @ theta


@pytest.mark.parametrize("width", [16, 300, 2064, 4200])
def test_all_rounding_is_upwards_and_small(width):
    features, _, queries = catalogue("uneven", 200, width)
    codes = codes_of(features)
    bounds, slots = never_declining(codes, features), np.argsort(codes.slot_rows)[-200:]
    for theta in queries[:3]:
        ceiling, *found = row_bounds(bounds, theta)
        excess = found - np.fmin(unrounded_bounds(codes, theta)[:, slots], ceiling - 1e-4 * (1 + np.abs(ceiling)))
        assert (excess >= 0).all()
        assert (
            np.median(excess, axis=1) < 0.04 * np.linalg.norm(theta) * np.linalg.norm(features, axis=1).mean()
        ).all()


@BOTH_WAYS
@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 80)),
    size=st.sampled_from([1e-20, 1e-3, 1.0, 1e9]),
    offset=st.sampled_from([0.0, 1e4]),
    spread=st.sampled_from([0.0, 1.0, 6.0]),
    seed=st.integers(0, 2**32),
)
def test_with_the_cauchy_schwarz_slack_no_bound_ever_misses(codes_of, shape, size, offset, spread, seed):
    rng = np.random.default_rng(seed)
    scales = np.exp(spread * rng.uniform(-1, 1, (shape[0], 1))) * np.exp(spread * rng.uniform(-1, 0, shape[1]))
    features = ((rng.standard_normal(shape) * scales + offset) * size).astype(np.float32)
    bias = -np.abs(rng.standard_normal(shape[0])) * offset
    with mock.patch.object(lengths, "tail_share", return_value=1.0):
        bounds = never_declining(codes_of(features, seed), features, bias)
    for theta in (rng.standard_normal(shape[1]), features[0] - features.mean(axis=0, dtype=float), np.zeros(shape[1])):
        theta = theta / size / (np.abs(theta).max() or 1)
        logits = logits_of(features, theta, bias)
        assert (row_bounds(bounds, theta) >= logits).all()
        assert (by_row(bounds, filled(bounds, query_of(features, theta), Need(0.0, 2.0)).envelope) >= logits).all()


@pytest.mark.parametrize("scale", [1e-3, 1.0, 30.0, 1e4])
@pytest.mark.parametrize("demand", [0.01, 100.0])
def test_sums_cover_their_parts_at_any_temperature(scale, demand):
    features, bias, queries = catalogue("biased", 3000, 128)
    bounds = never_declining(codes_of(features), features, bias - 500)
    scratch = filled(bounds, query_of(features, queries[0], scale), Need(0.0, demand))
    logits = logits_of(features, queries[0], bias - 500, 1 / scale)
    assert (by_row(bounds, scratch.envelope) >= logits).all()
    require_sums_cover_their_parts(scratch.envelope)
    bounds.relax(*scratch, 2.5)
    assert (by_row(bounds, scratch.envelope) >= logits - 2.5 - 1e-6 * np.abs(logits)).all()
    require_sums_cover_their_parts(scratch.envelope)


@given(
    shape=st.tuples(st.integers(1, 60), st.integers(1, 70)),
    size=st.sampled_from([1e-20, 1.0, 1e9]),
    offset=st.sampled_from([0.0, 1e4]),
    seed=st.integers(0, 2**32),
)
def test_bounds_on_added_rows_never_miss_and_waste_little(shape, size, offset, seed):
    rng = np.random.default_rng(seed)
    rows = ((rng.standard_normal(shape) * np.exp(rng.uniform(-4, 0, (shape[0], 1))) + offset) * size).astype("f4")
    theta, bias = rng.standard_normal(shape[1]) / size, read_only(rng.standard_normal(shape[0]))
    magnitude = 2 * np.linalg.norm(theta) * np.linalg.norm(rows.astype(float), axis=1).max()
    found = AddedRows.none(rows).extended(rows, bias).bounds(Query(theta, 2.0, float(magnitude)), bias)
    slack = found - logits_of(rows, theta, bias, 0.5)
    assert (slack >= 0).all()
    assert slack.max() < 0.1 * shape[1]


def test_a_scan_spread_over_threads_gives_the_same_draws(monkeypatch):
    from softdraw_plugins.quantized import bounds as module

    features, bias, queries = catalogue("biased", n_rows=30_000)
    one, several = (build(features, bias=bias, threads=threads) for threads in (1, 3))
    spread, wake = [], module.wake_helpers
    monkeypatch.setattr(module, "_BYTES_A_THREAD", 1)
    monkeypatch.setattr(module, "wake_helpers", lambda count, *call: spread.append(count) or wake(count, *call))
    monkeypatch.setattr("softdraw._race.routes.WORTH_A_THREAD", 0)
    for seed, theta in enumerate(queries):
        first, second = (model.sample(theta, 20, propensities=True, seed=seed) for model in (one, several))
        assert np.array_equal(first.ids, second.ids)
        assert np.array_equal(first.log_prob.value, second.log_prob.value)
    assert spread == [2] * 8


@pytest.mark.parametrize("helpers", ["absent", "late", "eager"])
def test_bounds_do_not_depend_on_when_helpers_come(helpers, monkeypatch):
    from softdraw_plugins.quantized import bounds as module

    features, bias, queries = catalogue("biased", n_rows=60_000)
    bounds = build(features, bias=bias)._shared.catalogue.base.bounds
    scratch, calls, done = Scratch(bounds.layout.envelope(0, np.zeros(0, np.uint8)), bounds.workspace()), [], Event()

    def filled(theta, threads):
        bounds.fill(scratch, Query(theta, 1.0, 100.0), Need(demand=2.0, threads=threads))
        return slot_bounds(scratch.envelope), scratch.envelope.block_mass.copy()

    def pester():
        while not done.is_set():
            for function, *arguments in calls[:1]:
                function(*arguments)

    due = [filled(theta, 1) for theta in queries]
    monkeypatch.setattr(module, "_BYTES_A_THREAD", 1)
    monkeypatch.setattr(module, "wake_helpers", lambda count, *call: calls.append(call))
    with ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(pester) for _ in range(3 * (helpers == "eager"))]
        try:
            for number in range(200):
                assert all(map(np.array_equal, filled(queries[number % 8], 4), due[number % 8]))
                if helpers == "late":
                    function, *arguments = calls[-1]
                    function(*arguments)
        finally:
            done.set()
    assert [future.result() for future in futures] == [None] * len(futures)
    assert len(calls) == 200
