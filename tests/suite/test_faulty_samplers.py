"""The suite must fail a sampler that is wrong above a correct index."""

import dataclasses

import numpy as np
import pytest

import softdraw
from softdraw._gumbel import model as gumbel_model
from softdraw._gumbel.noise_pool import NoisePool
from softdraw_conformance._check import Violation
from softdraw_conformance._marginals import require_draw_marginals, require_slate_marginals
from suite.subjects import Dense

LOGITS = np.append(2 * np.random.default_rng(0).standard_normal(99), -np.inf)


@dataclasses.dataclass
class Reference:
    """The Gumbel-max trick over `LOGITS`, with faults to switch on."""

    heat: float = 1.0
    noise_rows: int | None = None
    seeded: bool = True
    later_slots: str = "right"
    ids = np.array([f"item {row}" for row in range(100)], object)

    def sample(self, theta, n_samples, *, replace=True, seed):
        count = len(theta) * (n_samples if replace else 1)
        noise = np.random.default_rng(seed if self.seeded else 0).gumbel(size=(self.noise_rows or count, 100))
        perturbed = LOGITS / self.heat + np.resize(noise, (count, 100))
        rows = perturbed.argmax(axis=1).reshape(len(theta), -1) if replace else np.argsort(-perturbed)[:, :n_samples]
        if self.later_slots == "sorted":
            rows[:, 1:] = np.take_along_axis(rows[:, 1:], np.argsort(-LOGITS[rows[:, 1:]]), axis=1)
        if self.later_slots == "repeated":
            rows[-1, 2] = rows[-1, 0]
        if self.later_slots == "padded":
            rows[-1, 2] = -1
        return softdraw.Draws(self.ids[rows], LOGITS[rows], "exact")


@pytest.mark.parametrize("check", [require_draw_marginals, require_slate_marginals])
def test_a_correct_sampler_passes(check):
    assert check(Reference(), np.ones(1), LOGITS, seed=0) is None


@pytest.mark.parametrize(
    ("check", "fault", "reason"),
    [
        (require_draw_marginals, {"heat": 1.05}, "do not follow their distribution"),
        (require_draw_marginals, {"noise_rows": 1000}, "do not follow their distribution"),
        (require_draw_marginals, {"seeded": False}, "do not follow their distribution"),
        (require_slate_marginals, {"noise_rows": 100}, "do not follow their distribution"),
        (require_slate_marginals, {"later_slots": "sorted"}, "slot=1"),
        (require_slate_marginals, {"later_slots": "repeated"}, "holds an item twice"),
        (require_slate_marginals, {"later_slots": "padded"}, "impossible item"),
    ],
)
def test_a_faulty_sampler_fails(check, fault, reason):
    with pytest.raises(Violation, match=reason):
        check(Reference(**fault), np.ones(1), LOGITS, seed=0)


def test_a_temperature_error_in_loglinear_fails(monkeypatch, failures):
    sample = softdraw.LogLinear.sample

    def too_hot(self, *arguments, temperature=1.0, **options):
        draws = sample(self, *arguments, temperature=1.05 * temperature, **options)
        return dataclasses.replace(draws, logits=1.05 * draws.logits)

    monkeypatch.setattr(softdraw.LogLinear, "sample", too_hot)
    assert "do not follow their distribution" in failures("naive", "draw_marginals")["draw_marginals"]


def test_an_approximate_sampler_that_cannot_reach_some_items_fails(monkeypatch, registered, failures):
    sample = softdraw.LogLinear.sample
    monkeypatch.setattr(softdraw.LogLinear, "sample", lambda *given, **more: sample(*given, exclude=range(600), **more))
    failed = failures(registered(Dense), "draw_marginals", "slate_marginals")
    assert ["outside its band" in message for message in failed.values()] == [True, True]


def test_a_flattered_guarantee_fails(monkeypatch, registered, failures):
    sample = softdraw.LogLinear.sample
    monkeypatch.setattr(
        softdraw.LogLinear,
        "sample",
        lambda *given, **more: dataclasses.replace(sample(*given, **more), guarantee="exact"),
    )
    failed = failures(registered(Dense), "draw_marginals")
    assert "seen=exact, due=approximate" in failed["draw_marginals"]


def test_a_temperature_error_in_gumbel_mips_fails(monkeypatch, failures):
    winners = NoisePool.winners
    monkeypatch.setattr(NoisePool, "winners", lambda *given, **more: winners(*given[:3], 1.05 * given[3], **more))
    checks = ("theorem_3_1_exponential_maxima", "theorem_3_3_estimate_band")
    assert tuple(failures("naive", *checks)) == checks


def test_one_noise_column_stored_many_times_fails(monkeypatch, failures):
    augmented_rows = gumbel_model.augmented_rows

    def repeated(features, bias, n_columns, seed):
        rows = augmented_rows(features, bias, n_columns, seed).copy()
        rows[:, -n_columns:] = rows[:, -1:]
        return rows

    monkeypatch.setattr(gumbel_model, "augmented_rows", repeated)
    failed = failures("naive", "theorem_3_2_variance", "stored_noise_marginals")
    assert "does not have variance" in failed["theorem_3_2_variance"]
    assert "do not follow their distribution" in failed["stored_noise_marginals"]


def test_the_same_noise_in_every_build_fails(monkeypatch, failures):
    augmented_rows = gumbel_model.augmented_rows
    monkeypatch.setattr(gumbel_model, "augmented_rows", lambda *given: augmented_rows(*given[:3], 0))
    assert "does not have variance" in failures("naive", "theorem_3_2_variance")["theorem_3_2_variance"]


@pytest.mark.parametrize(
    ("chosen", "reason"),
    [
        (lambda columns: columns[:, [0, 0, 2, 3, 4, 5, 6, 7]], "searches=8, columns=7"),
        (lambda columns: np.hstack([columns, columns]), "searches=16, columns=8"),
        (lambda columns: np.arange(8)[None, :], "the same columns for two seeds"),
    ],
)
def test_reused_columns_fail(monkeypatch, failures, chosen, reason):
    winners = NoisePool.winners
    monkeypatch.setattr(NoisePool, "winners", lambda *given, **more: winners(*given[:2], chosen(given[2]), 1, **more))
    assert reason in failures("naive", "theorem_3_2_searches_a_call")["theorem_3_2_searches_a_call"]
