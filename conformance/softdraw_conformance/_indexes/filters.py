"""A filtered request over the backend, as a service makes it: a view, exclusions, a slate and its propensities."""

import dataclasses
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

import softdraw
from softdraw import IndexPlugin
from softdraw.plugin import Float64, Int64, derive_seed, generator
from softdraw.plugin.provisional.envelopes import only_route
from softdraw_conformance._check import Check, require
from softdraw_conformance._indexes.answers import gaussian, named_checks
from softdraw_conformance._indexes.trials import LARGEST_ERROR
from softdraw_conformance._marginals import drawn_rows, require_distinct, require_slate_law
from softdraw_conformance._statistics import require_mean

_N_BUILT = 6000
_N_ADDED = 60
_WIDTH = 24
_SHARES = (0.6, 0.1)
# Approximate slates are not tested for fit, so a few are enough.
_N_SLATES = 300
_N_APPROXIMATE_SLATES = 50
_SLATE_SIZE = 3
_TEMPERATURE = 0.8
_RTOL = 0.02
# The rounding of a propensity that was computed in full.
_ROUNDING = 1e-3


def filter_checks(plugin: IndexPlugin) -> list[Check]:
    return named_checks(plugin, filtered_requests)


@only_route("index")
def filtered_requests(plugin: IndexPlugin, seed: int) -> str:
    """The likeliest items are the ones removed and excluded, so a filter that is ignored shows at once."""
    random = generator(seed, "filters")
    features = gaussian(random, _N_BUILT + _N_ADDED, _WIDTH)
    bias = 0.5 * random.standard_normal(_N_BUILT + _N_ADDED)
    theta = 1.6 * random.standard_normal(_WIDTH) / np.sqrt(_WIDTH)
    bias[_N_BUILT:] += 2  # so that the few added items hold a fair share of the mass
    logits = (features @ theta + bias) / _TEMPERATURE
    options = dict(plugin.capabilities.check_options)
    model = softdraw.LogLinear(
        features[:_N_BUILT], bias=bias[:_N_BUILT], backend=plugin.name, options=options, threads=1, seed=seed
    )
    removed = np.argsort(-logits[:_N_BUILT])[:60:3]
    model.remove(removed)
    model.add(np.arange(_N_BUILT, len(features)), features[_N_BUILT:], bias[_N_BUILT:])
    logits[removed] = -np.inf
    n_slates = _N_APPROXIMATE_SLATES if model.guarantee == "approximate" else _N_SLATES
    for share in _SHARES:
        allowed = np.flatnonzero((random.random(len(logits)) < share) & (logits > -np.inf))
        view = model.where(allowed)
        best = allowed[np.argsort(-logits[allowed])]
        model.remove(best[:1])  # a view follows its model's changes
        logits[best[0]] = -np.inf
        excluded = [random.choice(best[1:13], number % 7, replace=False) for number in range(n_slates)]
        thetas = np.tile(theta, (n_slates, 1))
        given: dict[str, Any] = {"replace": False, "temperature": _TEMPERATURE, "exclude": excluded, "rtol": _RTOL}
        given["seed"] = derive_seed(seed, "filters", share)
        draws = view.sample(thetas, _SLATE_SIZE, propensities=model.guarantee != "approximate", **given)
        if draws.log_prob is None:  # approximate draws have no propensities, but the softmax can still be estimated
            draws = dataclasses.replace(draws, log_prob=view.log_prob(thetas, draws.ids, **given))
        _require_served(draws, allowed, logits, excluded, model.guarantee, derive_seed(seed, "bins", share), share)
    return f"{model.guarantee}; the filters hold"


def _require_served(
    draws: Any, allowed: Int64, logits: Float64, excluded: list[Int64], guarantee: str, seed: int, share: float
) -> None:
    """Require that `draws` keep to the filters, and to their guarantee."""
    left = np.tile(logits[allowed], (len(excluded), 1))
    for row, ids in zip(left, excluded, strict=True):
        row[np.searchsorted(allowed, ids)] = -np.inf
    outside = ~np.isin(draws.ids, allowed)
    require(not outside.any(), "an item outside the view was drawn", id=draws.ids.flat[outside.argmax()], share=share)
    slates = drawn_rows(SimpleNamespace(ids=allowed), draws, left, (len(excluded), _SLATE_SIZE))
    require_distinct(slates)
    # A small view may be scored in full, and then promise more than its model does.
    require(
        draws.guarantee in (guarantee, "exact"),
        "a view states the wrong guarantee",
        seen=draws.guarantee,
        due=guarantee,
    )
    errors = np.asarray(draws.log_prob.value) - _log_propensities(left, slates)
    if draws.guarantee == "approximate":
        typical = np.median(np.abs(errors))
        require(typical <= LARGEST_ERROR, "propensities are far from the truth", median_log_error=typical, share=share)
        return
    require_slate_law(slates, left, generator(seed, "filters"), share=share)
    worst = np.abs(errors).max()
    require(worst <= 10 * _RTOL, "a propensity is far from the truth", log_error=worst, rtol=_RTOL, share=share)
    # 1 / P is estimated without bias.
    require_mean(np.exp(-errors), 1.0, "true over stated propensities", atol=_ROUNDING, share=share)


def _log_propensities(logits: Float64, slates: Int64) -> Float64:
    """Return the log-probability of each slot, shape (B, k), given the slots before it."""
    left = logits.copy()
    each = np.arange(len(slates))
    found = []
    for rows in slates.T:
        found.append(left[each, rows] - special.logsumexp(left, axis=1))
        left[each, rows] = -np.inf
    return np.transpose(found)
