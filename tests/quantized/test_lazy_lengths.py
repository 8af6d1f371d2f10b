"""Light blocks get short codes or none, and their rows are still drawn right. False alarms are about 1e-9 a test."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from softdraw._loglinear.model import current_rows
from softdraw._race.bounds import Need, Scratch
from softdraw_plugins.quantized import bounds as module
from support.models import build, logits_of

WIDTH, N_TOPICS, TOPIC_SIZE, N_DRAWS = 128, 120, 256, 3000


@pytest.fixture(scope="module")
def planted():
    """Topics that a query likes less and less. Some hold a row of the usual length that points along it."""
    rng = np.random.default_rng(0)
    topics = rng.standard_normal((N_TOPICS, WIDTH)) / 4
    topics[:, 0] = np.linspace(0, -0.9, N_TOPICS)
    residuals = rng.standard_normal((N_TOPICS, TOPIC_SIZE, WIDTH))
    winners = np.arange(40, N_TOPICS, 4)
    residuals[winners, 0] = np.eye(WIDTH)[0]
    features = topics[:, None] + 0.6 * residuals / np.linalg.norm(residuals, axis=2, keepdims=True)
    features = features.reshape(-1, WIDTH).astype(np.float32)
    return features, build(features), 22 * np.eye(WIDTH)[0], winners * TOPIC_SIZE


def filled(model, theta, demand):
    bounded = current_rows(model).bounded
    layout = bounded.bounds.layout
    scratch = Scratch(layout.envelope(0, np.zeros(layout.n_rows, np.uint8)), bounded.bounds.workspace())
    bounded.bounds.fill(scratch, bounded.query(theta, 1.0), Need(0.0, demand))
    return bounded.bounds, scratch


def codes_by_row(bounds, scratch):
    by_slot = np.repeat(scratch.workspace.code_indexes, np.diff(bounds.layout.block_tiles) * 32)
    return by_slot[np.argsort(bounds.layout.slot_rows)[-bounds.layout.n_rows :]]


def test_more_draws_read_longer_codes_and_a_search_reads_them_whole(planted):
    _, model, theta, _ = planted
    one, many, search = (codes_by_row(*filled(model, theta, demand)) for demand in (1.7, 100.0, np.inf))
    assert one.min() == 0
    assert len(set(one)) >= 4
    assert (one <= many).all()
    assert one.mean() + 0.5 < many.mean() < search.min() == search.max()


def test_tightening_catches_up_with_a_fill_for_the_lower_level(planted):
    _, model, theta, _ = planted
    (bounds, light), (_, heavy) = filled(model, theta, 1.7), filled(model, theta, 1000.0)
    level, before = heavy.envelope.forecast.tight_to, codes_by_row(bounds, light)
    assert bounds.tighten(*light, level, 1e3, 1.0) == np.inf
    assert (codes_by_row(bounds, light) == before).all()
    assert 0 < bounds.tighten(*light, level, 1e3, np.inf) < np.inf
    assert codes_by_row(bounds, light).mean() == pytest.approx(codes_by_row(bounds, heavy).mean(), abs=0.2)


def light_winners(planted):
    """Return the planted rows that one draw bounds without their whole code, and their probability."""
    features, model, theta, winners = planted
    rungs = codes_by_row(*filled(model, theta, 1.7))
    light = winners[rungs[winners] < rungs.max()]
    assert len(set(rungs[light])) >= 3
    return light, special.softmax(logits_of(features, theta))[light].sum()


def is_drawn_as_due(model, theta, rows, chance):
    drawn = model.sample(np.tile(theta, (N_DRAWS, 1)), seed=0).ids
    return stats.binomtest(int(np.isin(drawn, rows).sum()), N_DRAWS, chance).pvalue > 1e-9


def test_winners_in_light_blocks_are_drawn_as_often_as_they_should_be(planted, monkeypatch):
    (_, model, theta, _), (light, chance) = planted, light_winners(planted)
    assert is_drawn_as_due(model, theta, light, chance)
    fill = module.QuantizedBounds.fill

    def trusting_the_guess(bounds, scratch, query, need):
        listed, envelope = fill(bounds, scratch, query, need), scratch.envelope
        is_light = scratch.workspace.code_indexes < scratch.workspace.code_indexes.max()
        for values in (envelope.block_flat, envelope.block_floor, envelope.block_mass[: len(is_light)]):
            values[is_light] -= 6
        return listed

    monkeypatch.setattr(module.QuantizedBounds, "fill", trusting_the_guess)
    assert not is_drawn_as_due(model, theta, light, chance)


def test_winners_in_light_blocks_count_in_z_and_are_found_by_a_search(planted):
    features, model, theta, _ = planted
    logits = logits_of(features, theta)
    found = model.log_partition(np.tile(theta, (400, 1)), seed=0)
    ratios = np.exp(found.value - special.logsumexp(logits))
    assert stats.ttest_1samp(ratios, 1.0).pvalue > 1e-9
    assert ratios.std() < 0.025
    assert stats.binomtest(int((np.abs(np.log(ratios)) < 2 * found.stderr).sum()), 400, 0.95, "less").pvalue > 1e-9
    assert model.top(theta, 20).ids.tolist() == np.argsort(-logits)[:20].tolist()


@pytest.mark.parametrize("code", [0, -2, -1], ids=["shortest", "whole", "record"])
def test_audit_sees_a_miss_in_any_one_code(planted, code):
    features, model, theta, _ = planted
    assert model.audit([theta]).max_tv < 1e-6
    unlucky = build(features)
    bounds = current_rows(unlucky).bounded.bounds
    slacks = bounds._codes.slacks.copy()
    slacks[code] *= -1 if code == -1 else 0.2
    if code == -1:
        bounds._setup = replace(bounds._setup, tail=slacks[code])
    else:
        bounds._setup.code_lengths.slack[1:] = slacks[:-1]
    assert unlucky.audit([theta]).max_tv > 1e-3
