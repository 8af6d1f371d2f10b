"""The suite must fail a filtered request that is served wrongly, on an exact backend and on an approximate one."""

import dataclasses
from types import SimpleNamespace

import numpy as np
import pytest

import softdraw
from suite.subjects import Dense

CHECK = "filtered_requests"


def shifted(draws, nats):
    return dataclasses.replace(draws, log_prob=SimpleNamespace(value=draws.log_prob.value + nats))


def too_hot(view, *given, temperature, **more):
    """Draws at another temperature, but states the logits of the one asked for."""
    draws = view.sample(*given, temperature=1.5 * temperature, **more)
    return dataclasses.replace(draws, logits=1.5 * draws.logits)


def ignoring_exclusions(view, *given, exclude, **more):
    return view.sample(*given, **more)


def excluding_for_another_query(view, *given, exclude, **more):
    return view.sample(*given, exclude=exclude[::-1], **more)


def with_propensities_off_by(nats):
    return lambda view, *given, **more: shifted(view.sample(*given, **more), nats)


@pytest.mark.parametrize(
    ("sample", "exact", "reason"),
    [
        (ignoring_exclusions, False, "an impossible item was drawn"),
        (excluding_for_another_query, False, "an impossible item was drawn"),
        (too_hot, True, "do not follow their distribution"),
        (with_propensities_off_by(np.log(0.6)), True, "a propensity is far from the truth"),
        (with_propensities_off_by(0.02), True, "true over stated propensities is wrong"),
    ],
)
def test_a_faulty_view_fails(monkeypatch, registered, failures, sample, exact, reason):
    where = softdraw.LogLinear.where

    def faulty(model, allow):
        view = where(model, allow)
        return SimpleNamespace(sample=lambda *given, **more: sample(view, *given, **more), log_prob=view.log_prob)

    monkeypatch.setattr(softdraw.LogLinear, "where", faulty)
    assert reason in failures(registered(Dense, exact=exact), CHECK)[CHECK]


def test_wrong_probabilities_fail_on_an_approximate_backend(monkeypatch, registered, failures):
    log_prob = softdraw.View.log_prob

    def too_low(*given, **more):
        return SimpleNamespace(value=log_prob(*given, **more).value + np.log(0.1))

    monkeypatch.setattr(softdraw.View, "log_prob", too_low)
    assert "propensities are far from the truth" in failures(registered(Dense, exact=False), CHECK)[CHECK]


@pytest.mark.parametrize(
    ("method", "stand_in", "reason"),
    [
        ("where", lambda model, allow: model, "outside the view"),
        ("remove", lambda model, ids: None, "an impossible item was drawn"),
    ],
)
def test_an_ignored_view_or_removal_fails(monkeypatch, registered, failures, method, stand_in, reason):
    monkeypatch.setattr(softdraw.LogLinear, method, stand_in)
    assert reason in failures(registered(Dense), CHECK)[CHECK]
