"""Every bound against the true logits. Statistical tests have a false-alarm rate of about 1e-9."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from softdraw import BuildContext
from softdraw._base.validate import read_only
from softdraw._engine.added import AddedRows
from softdraw._engine.envelope import Query, Scratch
from softdraw_plugins.quantized import scan, tightening, tiles
from softdraw_plugins.quantized.bounds import MISS_RATE, QuantizedBounds, tail_share
from softdraw_plugins.quantized.codes import DEPTHS
from softdraw_plugins.quantized.index import QuantizedIndex
from support.models import KINDS, build, catalogue, logits_of


def codes_of(features, seed=0, typical=None):
    return QuantizedIndex.build(features, BuildContext(seed=seed, typical_queries=typical))._codes


def row_bounds(bounds, theta, scale=1.0, tail=None):
    """Each row's bound after the scan, and after tightening as far as it goes."""
    codes, work = bounds._codes, bounds.workspace()
    inputs = bounds._inputs if tail is None else bounds._inputs._replace(tail=tail)
    envelope = bounds.layout.envelope(0, np.zeros(bounds.layout.n_rows, np.uint8))
    magnitude = np.linalg.norm(theta) * np.linalg.norm(bounds._features.astype(float), axis=1).max() * scale
    tiles.prepare(codes, work, *Query(np.array(theta, float), scale, float(magnitude)), 0.0)
    scan.scan_blocks(codes, inputs, work, envelope, np.arange(len(codes.block_clusters)))
    slots = np.argsort(codes.slot_rows)[-bounds.layout.n_rows :]
    coarse = envelope.upper[slots]
    assert (envelope.upper[codes.slot_rows < 0] == -np.inf).all()
    require_sums_cover_their_parts(envelope)
    # A level just under the bounds takes tiles to two bits, and one far under takes them on to four.
    for level in (np.median(coarse[coarse > -np.inf]), -1e30):
        tightening.tighten(codes, inputs, work, envelope, float(level), 1e6, np.inf)
    assert (work.tile_levels[envelope.tile_mass[:-8] > -np.inf] == len(DEPTHS) - 1).all()
    require_sums_cover_their_parts(envelope)
    return coarse, envelope.upper[slots]


def require_sums_cover_their_parts(envelope):
    by_tile = special.logsumexp(envelope.upper.astype(float).reshape(-1, 32), axis=1)
    blocks = np.logaddexp.reduceat(envelope.tile_mass[:-8].astype(float), envelope.block_tiles[:-1])
    for stored, due in ((envelope.tile_mass[:-8], by_tile), (envelope.block_mass[:-8], blocks)):
        assert (stored >= due + 3e-4).all()
        assert (stored[due > -np.inf] <= (due + 0.08)[due > -np.inf] + 2e-6 * np.abs(due[due > -np.inf])).all()


@pytest.mark.parametrize("n", [15, 47, 303, 4095])
@pytest.mark.parametrize("rate", [0.01, 3.3e-7])
def test_the_tail_bound_holds_and_wastes_little(n, rate):
    exact = stats.beta.sf(tail_share(n, rate) ** 2, 0.5, (n - 1) / 2) / 2
    assert 0.8 * rate < exact <= rate


def test_the_stated_miss_rate_is_under_the_certified_one():
    assert MISS_RATE < 1e-6


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("width", [1, 5, 48, 300])
def test_bounds_hold_at_the_certified_rate(kind, width):
    features, bias, queries = catalogue(kind, 1500, width)
    bounds = QuantizedBounds(codes_of(features, typical=queries[:4].astype(np.float32)), features, bias)
    misses = sum(np.sum(row_bounds(bounds, theta, 2.0)[1] < logits_of(features, theta, bias, 0.5)) for theta in queries)
    assert misses <= stats.binom.isf(1e-9, 8 * 1500, MISS_RATE)


@pytest.mark.parametrize("kind", ["uneven", "lopsided"])
def test_the_miss_rate_over_rotations_is_the_stated_one(kind):
    """At a rate high enough to measure. Index seeds are the independent units."""
    features, _, queries = catalogue(kind, 300, 32)
    logits, rate, rates = logits_of(features, queries[0]), 0.06, []
    for seed in range(150):
        bounds = QuantizedBounds(codes_of(features, seed), features, None, rate)
        faulty = row_bounds(bounds, queries[0], tail=bounds._inputs.tail / 2)
        rates.append([np.mean(upper < logits) for upper in (*row_bounds(bounds, queries[0]), *faulty)])
    least = np.mean(rates, axis=0) - stats.t.isf(1e-9, 149) * stats.sem(rates, axis=0)
    assert (least[:2] <= [rate / 3, rate]).all()
    assert (least[2:] > [rate / 3, rate]).all()


def decoded(codes, level):
    """Each slot's scaled code at one depth, by plain NumPy."""
    depth, places = DEPTHS[level], 2 * (np.arange(32) % 16) + np.arange(32) // 16
    bits = np.unpackbits(codes.planes[:depth][..., places].transpose(0, 1, 3, 2), axis=-1, bitorder="little")
    values = np.tensordot(2.0 ** np.arange(depth)[::-1], 2.0 * bits - 1, 1)
    return (values * codes.factors[level, :, :, None]).reshape(len(codes.slot_rows), -1)


@pytest.mark.parametrize("width", [16, 300, 2064])
def test_the_querys_rounding_is_inside_the_bound(width):
    """With no slack for the codes' own error, a bound still covers the estimate made from the unrounded query."""
    features, _, queries = catalogue("uneven", 200, width)
    codes = codes_of(features)
    bounds, slots = QuantizedBounds(codes, features, None), np.argsort(codes.slot_rows)[-200:]
    for theta in queries[:3]:
        estimates = [
            decoded(codes, level)[slots] @ (codes.query_map @ theta) + codes.centres.decoded()[0] @ theta
            for level in range(3)
        ]
        coarse, fine = row_bounds(bounds, theta, tail=0.0)
        assert (coarse >= estimates[0]).all()
        assert (fine >= np.min(estimates, axis=0)).all()
        assert np.median(coarse - estimates[0]) < 0.03 * np.linalg.norm(theta) * np.linalg.norm(features, axis=1).mean()


@given(
    shape=st.tuples(st.integers(1, 150), st.integers(1, 40)),
    size=st.sampled_from([1e-20, 1e-3, 1.0, 1e9]),
    offset=st.sampled_from([0.0, 1e4]),
    spread=st.sampled_from([0.0, 1.0, 6.0]),
    seed=st.integers(0, 2**32),
)
def test_with_the_cauchy_schwarz_slack_no_bound_ever_misses(shape, size, offset, spread, seed):
    rng = np.random.default_rng(seed)
    scales = np.exp(spread * rng.uniform(-1, 1, (shape[0], 1))) * np.exp(spread * rng.uniform(-1, 0, shape[1]))
    features = ((rng.standard_normal(shape) * scales + offset) * size).astype(np.float32)
    bias = -np.abs(rng.standard_normal(shape[0])) * offset
    bounds = QuantizedBounds(codes_of(features, seed), features, bias)
    for theta in (rng.standard_normal(shape[1]), features[0] - features.mean(axis=0, dtype=float), np.zeros(shape[1])):
        theta = theta / size / (np.abs(theta).max() or 1)
        assert (row_bounds(bounds, theta, tail=1.0)[1] >= logits_of(features, theta, bias)).all()


@pytest.mark.parametrize("kind", ["biased", "uneven"])
def test_queries_that_share_a_scan_get_the_bounds_they_would_get_alone(kind):
    features, bias, queries = catalogue(kind, 6000)
    bounds = QuantizedBounds(codes_of(features), features, bias)
    assert bounds.together > 1
    asked = [Query(np.array(theta, float), 1.0, 100.0) for theta in queries[: bounds.together]]
    shared, alone = (
        [Scratch(bounds.layout.envelope(0, np.zeros(6000, np.uint8)), bounds.workspace()) for _ in asked]
        for _ in range(2)
    )
    bounds.fill_together(shared, asked, 0.0)
    for first, second, query in zip(shared, alone, asked, strict=True):
        assert bounds.fill(*second, query, 0.0) is not None
        for name in ("upper", "tile_mass", "block_mass", "block_flat"):
            np.testing.assert_array_equal(getattr(first.envelope, name), getattr(second.envelope, name))


@pytest.mark.parametrize("scale", [1e-3, 30.0, 1e4])
def test_sums_cover_their_parts_at_any_temperature(scale):
    features, bias, queries = catalogue("biased", 3000)
    bounds = QuantizedBounds(codes_of(features), features, bias - 500)
    assert (row_bounds(bounds, queries[0], scale)[1] >= logits_of(features, queries[0], bias - 500, 1 / scale)).all()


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
    spread, run_parts = [], module.run_parts
    monkeypatch.setattr(module, "_BYTES_A_THREAD", 1)
    monkeypatch.setattr(module, "run_parts", lambda parts: spread.append(len(parts)) or run_parts(parts))
    monkeypatch.setattr("softdraw._engine.solver._WORTH_A_THREAD", 0)
    for seed, theta in enumerate(queries):
        first, second = (model.sample(theta, 20, propensities=True, seed=seed) for model in (one, several))
        assert np.array_equal(first.ids, second.ids)
        assert np.array_equal(first.log_prob.value, second.log_prob.value)
    assert spread == [3] * 8
